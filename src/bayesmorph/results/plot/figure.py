"""The layout of the figure, and its pictures."""

import math
import os
import textwrap
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.colors import to_rgba, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from bayesmorph.core.image import Image
from bayesmorph.core.raster import Raster
from bayesmorph.kernels.compiler import Array
from bayesmorph.results import report
from bayesmorph.results.plot import charts
from bayesmorph.results.plot.planes import Section, is_in_colour
from bayesmorph.results.staging import atomic
from bayesmorph.results.text import printable
from bayesmorph.results.verbs import Verb

WIDTH = 13.0  # inches
MOST_IN_LEGEND = 20
MASKED, UNCHANGED, CHANGED = "#ffffff", "#dcdcdc", "#1a1a1a"
# Names come from users' files, so a dollar sign is not mathematics.
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 10, "axes.titlesize": 11}


class _NotebookFigure(Figure):
    """A notebook shows this without pyplot having been imported."""

    def _repr_png_(self) -> bytes:
        with matplotlib.rc_context(_STYLE):
            self.savefig(buffer := BytesIO(), format="png")
        return buffer.getvalue()


def check_format(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"Cannot draw {path}: end its name with .png, .pdf or .svg.")


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    check_format(Path(path))
    with matplotlib.rc_context(_STYLE), atomic(path) as staged:
        figure.savefig(staged, dpi=140)


@matplotlib.rc_context(_STYLE)
def draw(
    verb: Verb,
    summary: report.Summary,
    colours: Mapping[Any, str],
    raster: Raster,
    image: Image,
    sections: Sequence[Section],
    title: str | None,
    corrected: tuple[Array, Array] | None,
) -> Figure:
    aspects = [float(np.clip(section.aspect, 0.1, 3)) for section in sections]
    is_wide = len(sections) == 1 and aspects[0] < 0.6
    if is_wide:
        cells = [["input 0", "labels 0"], ["third 0", "chart"]]
        heights = [WIDTH / 2 * aspects[0] + 0.3, max(WIDTH / 2 * aspects[0] + 0.3, 3.0)]
    else:
        cells = [[f"{name} {at}" for name in ("input", "labels", "third")] for at in range(len(sections))]
        heights = [min(WIDTH / 3.3 * aspect, 5.5 if len(sections) == 1 else 3.8) + 0.3 for aspect in aspects]
        cells, heights = [*cells, ["chart"] * 3], [*heights, 2.8]
    figure = _NotebookFigure((WIDTH, sum(heights) + 1.5), layout="constrained")
    axes = figure.subplot_mosaic(cells, height_ratios=heights)  # type: ignore[arg-type]
    sample = np.hstack([section.values[:, section.valid] for section in sections])
    for at, (section, aspect) in enumerate(zip(sections, aspects, strict=True)):
        if shown := verb.input_as_classes(section.values, list(colours)):
            name, picture = shown[0], _coloured(shown[1], section.valid, colours)
        else:
            name, picture = _measured(section, sample, raster, image)
        _show(axes[f"input {at}"], picture, aspect, name, at)
        axes[f"input {at}"].set_ylabel(printable(section.name))
        labels = _coloured(section.labels, section.valid, colours)
        _show(axes[f"labels {at}"], labels, aspect, "Cleaned" if verb.keeps_values else "Labels", at)
        if section.doubt is None:
            _show_changes(axes[f"third {at}"], section, aspect, at, summary)
        else:
            _show_doubt(axes[f"third {at}"], axes[f"labels {at}"], section, aspect, at, len(colours))
    charts.draw(axes["chart"], summary, colours, raster, image, corrected)
    _legend(figure, summary, colours)
    lines = textwrap.wrap(report.sentence(summary), 150)
    figure.suptitle("\n".join([printable(title), *lines] if title else lines), fontsize=11)
    return figure


def _show(axes: Axes, picture: Array, aspect: float, title: str, row: int, **style: Any) -> Any:
    axes.set(xticks=[], yticks=[], title="" if row else title)
    axes.spines[:].set_color("#bbbbbb")
    # Colours are blended only where pixels are too small to see.
    style = {"interpolation": "auto" if max(picture.shape) > 600 else "nearest", **style}
    return axes.imshow(picture, extent=(0, 1, aspect, 0), interpolation_stage="rgba", **style)


def _coloured(labels: Array, valid: Array, colours: Mapping[Any, str]) -> Array:
    codes, places = np.unique(labels, return_inverse=True)
    table = to_rgba_array([colours.get(code, MASKED) for code in codes.tolist()])
    return np.where(valid[..., None], table[places.reshape(labels.shape)], to_rgba(MASKED))


def _measured(section: Section, sample: Array, raster: Raster, image: Image) -> tuple[str, Array]:
    """Grey for one or two bands, and otherwise three as red, green and blue, each stretched."""
    count, names = len(section.values), charts.band_names(raster, image)
    if count == 3 and is_in_colour(raster, image):
        bands, title = [0, 1, 2], "Input"
    elif count < 3:
        bands, title = [0] * 3, "Input" if count == 1 else f"Input: band {names[0]}"
    else:
        # A spectrum usually starts at the blue end.
        bands = [0, 1, 2] if count == 3 else [(2 * part + 1) * count // 6 for part in (2, 1, 0)]
        title = f"Input: bands {', '.join(names[band] for band in bands)} as RGB"
    values = sample[bands].astype(float) if sample.size else np.zeros((3, 1))
    axis = None if title == "Input" else 1
    low, high = np.percentile(values, [1, 99], axis)
    low, high = np.where(high > low, (low, high), (values.min(axis), values.max(axis)))
    shown = np.where(section.valid, section.values[bands], 0).transpose(1, 2, 0).astype(float)
    stretched = ((shown - low) / np.where(high > low, high - low, 1)).clip(0, 1)
    return textwrap.shorten(title, 60), np.where(section.valid[..., None], stretched, 1.0)


def _show_changes(axes: Axes, section: Section, aspect: float, row: int, summary: report.Summary) -> None:
    picture = _coloured(section.labels != section.values[0], section.valid, {False: UNCHANGED, True: CHANGED})
    share = report.percent(summary["changed_pixels"], report.used_pixels(summary))
    _show(axes, picture, aspect, f"Changed, in black: {share}", row)


def _show_doubt(axes: Axes, labels: Axes, section: Section, aspect: float, row: int, classes: int) -> None:
    assert section.doubt is not None
    (height, width), title = section.share, "Uncertainty"
    if section.share != (1, 1):
        corner, title = ((1 - width) / 2, aspect * (1 - height) / 2), "Uncertainty inside the frame"
        labels.add_patch(Rectangle(corner, width, aspect * height, fill=False, edgecolor="black"))
    shades = matplotlib.colormaps["magma"].with_extremes(bad=MASKED)
    style = {"cmap": shades, "vmin": 0, "vmax": 0.5}
    drawn = _show(axes, section.doubt, aspect * height / width, title, row, **style)
    if not row:
        bar = axes.inset_axes((1.03, 0, 0.04, 1))
        extend = "max" if classes > 2 else "neither"
        axes.figure.colorbar(drawn, cax=bar, extend=extend, label="1 − highest probability")


def _legend(figure: Figure, summary: report.Summary, colours: Mapping[Any, str]) -> None:
    classes, total = (
        report.listed_classes(summary, MOST_IN_LEGEND),
        report.used_pixels(summary),
    )
    handles = [
        Patch(
            facecolor=colours[entry["label"]],
            edgecolor="#777777",
            label=f"{report.class_name(entry)}: {report.percent(entry['pixels'], total)}",
        )
        for entry in classes
    ]
    if len(classes) < len(colours):
        handles.append(Patch(visible=False, label=f"and {len(colours) - len(classes)} smaller"))
    if summary["masked_pixels"]:
        handles.append(Patch(facecolor=MASKED, edgecolor="#777777", label="masked"))
    columns = math.ceil(len(handles) / math.ceil(len(handles) / 8))
    figure.legend(handles=handles, loc="outside lower center", ncols=columns, frameon=False)
