"""Draw an image beside its labels before and after a change. A volume shows its middle slice.

python side_by_side.py IMAGE BEFORE AFTER OUT.png
"""

import sys

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

import bayesmorph

COLOURS = ["white", "#E69F00", "#009E73", "#0072B2", "#CC79A7", "#56B4E9", "#D55E00"]  # of labels 0 to 6


def middle_slice(raster):
    """Return one plane of a raster, as (rows, columns) or (rows, columns, bands)."""
    if raster.channel_axis is not None:
        return np.moveaxis(raster.data, raster.channel_axis, -1)
    if raster.data.ndim == 2:
        return raster.data
    depth = raster.axes.index("z")
    return raster.data.take(raster.data.shape[depth] // 2, depth)


def stretched(plane):
    """Return the plane from 0 to 1. Of more than three bands, the last three become blue, green and red."""
    if plane.ndim == 3 and plane.shape[-1] > 3:
        plane = plane[..., :-4:-1]
    low, high = np.percentile(plane, [1, 99])
    return ((plane - low) / (high - low)).clip(0, 1)


def draw_labels(panel, raster):
    labels = middle_slice(raster)
    panel.imshow(labels, ListedColormap(COLOURS), vmin=0, vmax=len(COLOURS) - 1, interpolation="nearest")
    names = raster.class_names or {}
    codes = np.unique(labels[labels > 0]).tolist()
    keys = [Patch(color=COLOURS[code], label=names.get(code, code)) for code in codes]
    panel.legend(handles=keys, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, frameon=False)


*paths, output_path = sys.argv[1:]
image, *results = map(bayesmorph.io.read, paths)
plane = middle_slice(image)

figure = Figure(figsize=(10, 0.8 + 3.2 * plane.shape[0] / plane.shape[1]), layout="constrained")
panels = figure.subplots(1, 3, subplot_kw={"xticks": [], "yticks": []})
panels[0].imshow(stretched(plane), "gray")
for panel, labels in zip(panels[1:], results, strict=True):
    draw_labels(panel, labels)
for panel, path in zip(panels, paths, strict=True):
    panel.set_title(path)
figure.savefig(output_path, dpi=100)
