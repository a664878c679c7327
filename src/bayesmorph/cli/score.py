from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

import bayesmorph
from bayesmorph.cli import options
from bayesmorph.results import report

_HEADINGS = {
    "iou": "IoU",
    "users_accuracy": "user's",
    "producers_accuracy": "producer's",
    "f1": "F1",
    "baddeley": "Δ",
}


@click.command(
    epilog="""\b
Examples:
  bayesmorph score cleaned.tif truth.tif
  bayesmorph score classes.tif truth.png --match --truth-nodata 0 --json
  bayesmorph score classes.tif survey.geojson --class-field crop"""
)
@click.argument("labels", type=options.PATH)
@click.argument("truth", type=options.PATH)
@options.flag("--match", "Pair the labels with the true classes so that the most pixels agree.")
@options.class_field
@options.mask
@options.single("--nodata", "VALUE", options.number, "The code of a missing label.")
@options.single("--truth-nodata", "VALUE", options.number, "The code of a pixel without a truth.")
@options.flag("--baddeley", "Add Baddeley's Δ, a distance between shapes, for each class.")
@options.spacing
@click.option("--variable", metavar="NAME", help="The NetCDF or Zarr variable of TRUTH.")
@options.as_json
@options.quiet
def score(
    labels: Path,
    truth: Path,
    mask: Path | None,
    layer: str | None,
    class_field: str | None,
    variable: str | None,
    as_json: bool,
    quiet: bool,
    **keywords: Any,
) -> None:
    """Compare a class map with the truth.

    Prints the wrong pixels and kappa; each class's intersection over union (IoU), user's and producer's
    accuracy and F1; and the confusion matrix. Only pixels that both files have are scored. If TRUTH holds
    points, each counts once.
    """
    from bayesmorph import io
    from bayesmorph.cli.terminal import Terminal

    terminal = Terminal(quiet, as_json)
    with terminal.listening(), terminal.progress("Scoring"):
        found = io.read(labels)
        used = mask and io.read_aligned(mask, found, layer=layer)
        true = io.read_onto(truth, found, variable=variable, class_field=class_field, layer=layer)
        scores = bayesmorph.metrics.score(found, true, mask=used, **keywords)
    terminal.table(_class_table(scores))
    if max(len(scores["confusion"]["labels"]), len(scores["classes"])) <= report.MOST_ROWS:
        terminal.table(_confusion_table(scores, found.class_names or {}))
    terminal.say(_sentence(scores))
    if not scores["matching"] and set(scores["confusion"]["labels"]) != set(scores["confusion"]["truth"]):
        terminal.note("the two maps have different codes; --match pairs them")
    if class_field and true.class_names and not (found.class_names or keywords["match"]):
        terminal.note(f"{labels} does not name its classes, so the truth's count from 1 in sorted order")
    terminal.json(scores)


def _counted(scores: dict[str, Any]) -> str:
    return "points" if "points" in scores else "pixels"


def _sentence(scores: dict[str, Any]) -> str:
    sentence = (
        f"{scores['wrong_pixels']:,} of {scores['pixels']:,} {_counted(scores)} are wrong "
        f"({scores['wrong_percent']:.2f} %), and the mean IoU is {scores['mean_iou']:.3f}."
    )
    return sentence if scores["kappa"] is None else f"{sentence} Kappa is {scores['kappa']:.3f}."


def _class_table(scores: dict[str, Any]) -> report.Table:
    classes = report.listed_classes(scores)
    columns = {"true class": [report.class_name(entry) for entry in classes]}
    if scores["matching"] is not None:
        label_of = {pair["truth"]: pair["label"] for pair in scores["matching"]}
        columns["label"] = [str(label_of.get(entry["label"], "–")) for entry in classes]
    for key, heading in {"pixels": _counted(scores), **_HEADINGS}.items():
        if key in classes[0]:
            columns[heading] = [report.number(entry[key]) for entry in classes]
    return report.Table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def _confusion_table(scores: dict[str, Any], names: Mapping[int, str]) -> report.Table:
    confusion = scores["confusion"]
    rows = zip(confusion["labels"], confusion["counts"], strict=True)
    header = ["label \\ truth", *map(report.class_name, scores["classes"])]
    return report.Table(
        header, [[names.get(label, str(label)), *map(report.number, counts)] for label, counts in rows]
    )
