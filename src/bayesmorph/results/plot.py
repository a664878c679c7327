"""The figure of `Result.plot`: its layout, and its pictures."""

# ruff: noqa: E402

import math
import os
import textwrap
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

from bayesmorph.core.guards import require

require("matplotlib", "plot")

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
from bayesmorph.results import charts, report
from bayesmorph.results.report import printable
from bayesmorph.results.sections import Section, is_in_colour
from bayesmorph.results.staging import atomic
from bayesmorph.results.verbs import Verb

WIDTH = 13.0  # inches
MOST_IN_LEGEND = 20
MASKED, UNCHANGED, CHANGED = "#ffffff", "#dcdcdc", "#1a1a1a"
# Names come from users' files, so a dollar sign is not mathematics.
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 10, "axes.titlesize": 11}


class _NotebookFigure(Figure):
    """A notebook shows this without pyplot having been imported."""

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        with matplotlib.rc_context(_STYLE):
            self.savefig(buffer, format="png")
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
    """Return the figure: a row of pictures for each section, and a chart. `corrected` is for the chart."""
    aspects = [float(np.clip(section.aspect, 0.1, 3)) for section in sections]
    cells, heights = _layout(aspects)
    figure = _NotebookFigure((WIDTH, sum(heights) + 1.5), layout="constrained")
    axes = figure.subplot_mosaic(cells, height_ratios=heights)  # type: ignore[arg-type]
    sample = np.hstack([section.values[:, section.valid] for section in sections])
    for at, (section, aspect) in enumerate(zip(sections, aspects, strict=True)):
        if as_classes := verb.input_as_classes(section.values, list(colours)):
            name, class_map = as_classes
            picture = _coloured(class_map, section.valid, colours)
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


def _layout(aspects: list[float]) -> tuple[list[list[str]], list[float]]:
    """Return the names of the panels in each row, and each row's height in inches."""
    if len(aspects) == 1 and aspects[0] < 0.6:  # a wide image, which gets two panels to a row
        height = WIDTH / 2 * aspects[0] + 0.3
        return [["input 0", "labels 0"], ["third 0", "chart"]], [height, max(height, 3.0)]
    tallest = 5.5 if len(aspects) == 1 else 3.8
    cells = [[f"input {row}", f"labels {row}", f"third {row}"] for row in range(len(aspects))]
    heights = [min(WIDTH / 3.3 * aspect, tallest) + 0.3 for aspect in aspects]
    return [*cells, ["chart"] * 3], [*heights, 2.8]


def _show(axes: Axes, picture: Array, aspect: float, title: str, row: int, **style: Any) -> Any:
    axes.set(xticks=[], yticks=[], title="" if row else title)
    axes.spines[:].set_color("#bbbbbb")
    # Colours are blended only where pixels are too small to see.
    style = {"interpolation": "auto" if max(picture.shape) > 600 else "nearest", **style}
    return axes.imshow(picture, extent=(0, 1, aspect, 0), interpolation_stage="rgba", **style)


def _coloured(labels: Array, valid: Array, colours: Mapping[Any, str]) -> Array:
    """Return the RGBA picture of a class map."""
    codes, places = np.unique(labels, return_inverse=True)
    table = to_rgba_array([colours.get(code, MASKED) for code in codes.tolist()])
    return np.where(valid[..., None], table[places.reshape(labels.shape)], to_rgba(MASKED))


def _measured(section: Section, sample: Array, raster: Raster, image: Image) -> tuple[str, Array]:
    """Return a title and a stretched RGB picture: grey for one or two bands, or else three of the bands."""
    count = len(section.values)
    names = charts.band_names(raster, image)
    if count == 3 and is_in_colour(raster, image):
        bands, title = [0, 1, 2], "Input"
    elif count < 3:
        bands, title = [0] * 3, "Input" if count == 1 else f"Input: band {names[0]}"
    else:
        # A spectrum usually starts at the blue end.
        bands = [0, 1, 2] if count == 3 else [(2 * part + 1) * count // 6 for part in (2, 1, 0)]
        title = f"Input: bands {', '.join(names[band] for band in bands)} as RGB"
    values = sample[bands].astype(float) if sample.size else np.zeros((3, 1))
    # True colours are stretched together, to keep their hue.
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
    height, width = section.share
    title = "Uncertainty"
    if section.share != (1, 1):
        title = "Uncertainty inside the frame"
        corner = (1 - width) / 2, aspect * (1 - height) / 2
        labels.add_patch(Rectangle(corner, width, aspect * height, fill=False, edgecolor="black"))
    shades = matplotlib.colormaps["magma"].with_extremes(bad=MASKED)
    style = {"cmap": shades, "vmin": 0, "vmax": 0.5}
    drawn = _show(axes, section.doubt, aspect * height / width, title, row, **style)
    if not row:
        bar = axes.inset_axes((1.03, 0, 0.04, 1))
        extend = "max" if classes > 2 else "neither"
        axes.figure.colorbar(drawn, cax=bar, extend=extend, label="1 − highest probability")


def _legend(figure: Figure, summary: report.Summary, colours: Mapping[Any, str]) -> None:
    classes = report.listed_classes(summary, MOST_IN_LEGEND)
    total = report.used_pixels(summary)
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
    rows = math.ceil(len(handles) / 8)
    columns = math.ceil(len(handles) / rows)
    figure.legend(handles=handles, loc="outside lower center", ncols=columns, frameon=False)
