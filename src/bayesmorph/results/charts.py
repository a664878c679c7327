"""The figure's chart. It is drawn from the summary, so it serves every method."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayesmorph.core.image import Image
from bayesmorph.core.raster import Raster
from bayesmorph.core.sample import sample_pixels
from bayesmorph.kernels.compiler import Array
from bayesmorph.results import report
from bayesmorph.results.report import printable
from bayesmorph.results.sections import is_in_colour

BINS = 100
MOST_TICKS = 16


def band_names(raster: Raster, image: Image) -> list[str]:
    """Return the name, or else the number, of each band in use."""
    is_rgb = image.n_bands == 3 and is_in_colour(raster, image)
    names = ("red", "green", "blue") if is_rgb else raster.band_names
    return [
        printable(names[band]) if names else str(band + 1) for band in image.bands or range(image.n_bands)
    ]


def draw(
    axes: Axes,
    summary: report.Summary,
    colours: Mapping[Any, str],
    raster: Raster,
    image: Image,
    corrected: tuple[Array, Array] | None,
) -> None:
    """Draw the classes' sizes, spectra or histogram. `corrected` is some unshaded values and their labels."""
    axes.spines[["top", "right"]].set_visible(False)
    classes = [entry for entry in report.listed_classes(summary) if entry.get("mean") is not None]
    names = band_names(raster, image)
    if not classes:
        _sizes(axes, summary, colours)
    elif len(names) > 1:
        _spectra(axes, classes, colours, names)
    elif corrected is not None:
        values, labels = corrected
        members = [(entry["label"], values[labels == entry["label"]]) for entry in summary["classes"]]
        even = [
            {"label": label, "pixels": len(own), "mean": own.mean(), "std": own.std()}
            for label, own in members
            if len(own)
        ]
        _histogram(axes, values, {"classes": even}, colours)
        axes.set_title("The histogram without the shading, with a Gaussian fitted to each class")
    else:
        # From the whole of a volume, like the classes' statistics: its middle slices are not typical.
        _histogram(axes, sample_pixels(image, 1 << 18).values[0].astype(float), summary, colours)


def _sizes(axes: Axes, summary: report.Summary, colours: Mapping[Any, str]) -> None:
    classes = report.listed_classes(summary)
    names = [report.class_name(entry) for entry in classes]
    pixels = [entry["pixels"] for entry in classes]
    axes.bar(names, pixels, color=[colours[entry["label"]] for entry in classes], edgecolor="#777777")
    axes.set(title="The size of each class", xlabel="class", ylabel="pixels")
    axes.yaxis.set_major_formatter("{x:,.0f}")
    if sum(map(len, names)) > 50:
        axes.tick_params("x", labelrotation=90)


def _spectra(axes: Axes, classes: Sequence[Any], colours: Mapping[Any, str], names: Sequence[str]) -> None:
    places = np.arange(len(names))
    marker = "o" if len(names) <= MOST_TICKS else None
    for entry in classes:
        mean, std = np.array(entry["mean"], float), np.array(entry["std"], float)
        colour = colours[entry["label"]]
        axes.fill_between(places, mean - std, mean + std, color=colour, alpha=0.15, linewidth=0)
        axes.plot(places, mean, color=colour, marker=marker, markersize=4)
    step = math.ceil(len(names) / MOST_TICKS)
    ticks = [name if len(name) <= 14 else f"{name[:13]}…" for name in names[::step]]
    axes.set_xticks(places[::step], ticks, rotation=30 if sum(map(len, ticks)) > 80 else 0)
    axes.set(title="Each class's mean and standard deviation", xlabel="band", ylabel="value")


def _edges(values: Array) -> Array:
    """Return the edges of bins that each hold as many levels, since uneven ones would draw a comb."""
    low, high = np.percentile(values, [0.05, 99.95], method="nearest")
    if low == high:
        low, high = values.min(), values.max()
    levels = np.unique(values)
    step = np.median(np.diff(levels)) if len(levels) > 1 else abs(low) / BINS or 1.0
    width = step * max(1, round((high - low) / step / BINS))
    edges: Array = low - step / 2 + width * np.arange(int((high - low + step / 2) / width) + 2)
    return edges


def _histogram(axes: Axes, values: Array, summary: report.Summary, colours: Mapping[Any, str]) -> None:
    edges = _edges(values)
    heights = np.histogram(values, edges)[0] / len(values) / np.diff(edges)
    axes.stairs(heights, edges, fill=True, color="#d5d5d5")
    grid = np.linspace(edges[0], edges[-1], 600)
    total = report.used_pixels(summary)
    mixture = np.zeros_like(grid)
    for entry in summary["classes"]:
        if entry["pixels"]:
            mean, std = np.ravel(entry["mean"])[0], np.ravel(entry["std"])[0]
            # A class of one value is drawn as narrow as a bin.
            std = max(std, (edges[1] - edges[0]) / math.sqrt(math.tau))
            normal = np.exp(-(((grid - mean) / std) ** 2) / 2) / (std * math.sqrt(math.tau))
            density = entry["pixels"] / total * normal
            axes.plot(grid, density, color=colours[entry["label"]], linewidth=2)
            mixture += density
    axes.plot(grid, mixture, color="black", linewidth=0.8, linestyle="--")
    # One spike, such as a constant background, must not flatten the rest.
    bulk = np.sort(heights)[-min(3, len(heights))]
    if heights.max() > 4 * bulk > 0:
        axes.set_ylim(top=2 * bulk)
    axes.set_ylim(bottom=0)
    axes.set(title="The histogram, with a Gaussian fitted to each class", xlabel="value", ylabel="density")
