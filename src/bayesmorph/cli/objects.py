"""The commands that take a finished class map: `objects` and `sample`."""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from bayesmorph.cli import options
from bayesmorph.results import report

_reading_options = options.combined(
    options.legend,
    options.mask,
    options.label_nodata,
    click.option("--variable", metavar="NAME", help="The NetCDF or Zarr variable of LABELS."),
    options.select,
    options.overwrite,
    options.as_json,
    options.quiet,
)


def _read(path: Path, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the labels, and the keywords that the `_reading_options` stand for."""
    from bayesmorph import io

    labels = io.read(path, variable=given["variable"], select=given["select"], lazy=True)
    return labels, {
        "legend": given["legend"],
        "mask": given["mask"] and io.read_aligned(given["mask"], labels, layer=given["layer"]),
        "nodata": given["nodata"],
    }


@click.command(
    epilog="""\b
Examples:
  bayesmorph objects labels.tif nuclei.csv --classes 2 --split --image cells.tif
  bayesmorph objects cover.tif lakes.gpkg --classes water
  bayesmorph objects phases.tif pores.tif --classes 1 --connectivity 6"""
)
@click.argument("labels", type=options.PATH)
@click.argument("out", type=options.PATH)
@options.listed("--classes", "CLASSES", options.code_or_name, "Codes or names; by default all but 0.")
@options.file("--image", "Measurements on the same grid: add each object's mean in each band.")
@options.flag("--split", "Part round objects that touch.")
@options.connectivity
@options.spacing
@_reading_options
def objects(
    labels: Path,
    out: Path,
    classes: list[Any] | None,
    image: Path | None,
    split: bool,
    connectivity: int | None,
    spacing: list[float] | None,
    **given: Any,
) -> None:
    """Number and measure the connected patches of a class map.

    OUT gets a row for each object if it is .csv, a polygon with that row if it is .gpkg, .geojson or .shp,
    and the numbered objects if it is an image.
    """
    from bayesmorph import io
    from bayesmorph.cli.terminal import Terminal
    from bayesmorph.reports import measuring

    measuring.check_output(out, given["overwrite"], list(filter(None, (labels, image, given["mask"]))))
    terminal = Terminal(given["quiet"], given["as_json"])
    with terminal.listening(), terminal.progress(f"Measuring {labels.name}"):
        raster, keywords = _read(labels, given)
        found = measuring.objects(
            raster,
            classes,
            image=image and io.read(image, select=given["select"], lazy=True),
            split=split,
            connectivity=connectivity,
            spacing=spacing,
            **keywords,
        )
        found.write(out, overwrite=given["overwrite"])
    summary = found.summary()
    if len(found):
        terminal.table(report.object_table(summary))
    terminal.say(f"Found {report.counted(len(found), 'object')}.")
    terminal.json(summary)


@click.command(
    epilog="""\b
Examples:
  bayesmorph sample cover.tif points.gpkg --per-class 50
  bayesmorph sample cover.tif points.gpkg --per-class 75 --count forest=300
  bayesmorph score cover.tif points.gpkg --class-field truth --stratified"""
)
@click.argument("labels", type=options.PATH)
@click.argument("points", type=options.PATH)
@click.option("--per-class", type=int, required=True, metavar="N", help="The points in each class.")
@options.pairs("--count counts", "CLASS=N", int, "Another number for one class. Repeatable.")
@click.option("--rng", type=click.IntRange(0), default=0, metavar="N", help="The seed of the draw.")
@_reading_options
def sample(
    labels: Path, points: Path, per_class: int, counts: dict[str, int], rng: int, **given: Any
) -> None:
    """Draw random points in each class of a map, to check it by.

    POINTS is .gpkg, .geojson, .shp or .csv. Fill in its field `truth`, and give it to `bayesmorph score
    --stratified`.
    """
    from bayesmorph.cli.terminal import Terminal
    from bayesmorph.reports import areas

    areas.check_output(points, given["overwrite"], list(filter(None, (labels, given["mask"]))))
    terminal = Terminal(given["quiet"], given["as_json"])
    with terminal.listening(), terminal.progress(f"Sampling {labels.name}"):
        raster, keywords = _read(labels, given)
        by_class = {options.code_or_name(text): count for text, count in counts.items()}
        drawn = areas.sample(raster, per_class, counts=by_class, rng=rng, **keywords)
        drawn.write(points, overwrite=given["overwrite"])
    in_class = Counter(drawn.table["label"].tolist())
    classes = report.counted(len(in_class), "class", "classes")
    terminal.say(
        f"Drew {report.counted(in_class.total(), 'point')} in {classes}. Fill in their field 'truth'."
    )
    entries = [{"label": label, "points": count} for label, count in sorted(in_class.items())]
    terminal.json({"points": in_class.total(), "classes": entries})
