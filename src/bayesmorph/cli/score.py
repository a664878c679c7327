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
  bayesmorph score classes.tif survey.geojson --class-field crop
  bayesmorph score cover.tif points.gpkg --class-field truth --stratified --table areas.csv"""
)
@click.argument("labels", type=options.PATH)
@click.argument("truth", type=options.PATH)
@options.flag("--match", "Pair the labels with the true classes so that the most pixels agree.")
@options.flag(
    "--stratified", "TRUTH was drawn in each class, as by `sample`: estimate the areas, with margins."
)
@options.class_field
@options.legend
@options.mask
@options.label_nodata
@options.single("--truth-nodata", "VALUE", options.number, "The code of a pixel without a truth.")
@options.flag("--baddeley", "Add Baddeley's Δ, a distance between shapes, for each class.")
@options.spacing
@click.option("--variable", metavar="NAME", help="The NetCDF or Zarr variable of TRUTH.")
@options.file("--table", "Write each class's scores as CSV.")
@options.overwrite
@options.as_json
@options.quiet
def score(
    labels: Path,
    truth: Path,
    mask: Path | None,
    layer: str | None,
    class_field: str | None,
    variable: str | None,
    legend: Any,
    table: Path | None,
    overwrite: bool,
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
    from bayesmorph.cli.files import with_legend
    from bayesmorph.cli.terminal import Terminal
    from bayesmorph.io.tables import check_table

    if table:
        legend_paths = legend.paths if legend else ()
        check_table(table, overwrite, filter(None, (labels, truth, mask, *legend_paths)))
    terminal = Terminal(quiet, as_json)
    with terminal.listening(), terminal.progress("Scoring"):
        found = with_legend(io.read(labels), legend)
        used = mask and io.read_aligned(mask, found, layer=layer)
        true = io.read_onto(truth, found, variable=variable, class_field=class_field, layer=layer)
        if keywords["stratified"] and class_field and not true.origin.survey:
            raise ValueError(
                f"--stratified needs points, but {truth} holds other shapes; see `bayesmorph sample`"
            )
        scores = bayesmorph.metrics.score(found, true, mask=used, **keywords)
        if table:
            io.write_table(table, _rows(scores), overwrite=overwrite)
    terminal.table(_area_table(scores) if "stratified" in scores else _class_table(scores))
    if max(len(scores["confusion"]["labels"]), len(scores["classes"])) <= report.MOST_ROWS:
        terminal.table(_confusion_table(scores, found.class_names or {}))
    terminal.say(_sentence(scores))
    have_same_codes = set(scores["confusion"]["labels"]) == set(scores["confusion"]["truth"])
    if not (have_same_codes or scores["matching"] or keywords["stratified"]):
        terminal.note("the two maps have different codes; --match pairs them")
    if class_field and true.class_names and not (found.class_names or keywords["match"]):
        terminal.note(f"{labels} does not name its classes, so the truth's count from 1 in sorted order")
    terminal.json(scores)


def _counted(scores: dict[str, Any]) -> str:
    """Return the word for what the scores count."""
    return "points" if "points" in scores else "pixels"


def _rows(scores: dict[str, Any]) -> list[report.Row]:
    rows = []
    for entry in scores["classes"]:
        row = {"label": entry["label"], "name": entry.get("name", ""), _counted(scores): entry["pixels"]}
        row |= {key: value for key, value in entry.items() if key != "pixels"}
        if "stratified" in scores:
            row["unit"] = scores["stratified"]["unit"]
        rows.append(row)
    return rows


def _with_margin(share: float | None, margin: float) -> str:
    return "–" if share is None else f"{100 * share:.1f} ± {100 * margin:.1f} %"


def _area_table(scores: dict[str, Any]) -> report.Table:
    unit, step = report.handy_unit(scores["stratified"]["unit"], scores["stratified"]["area"])
    mapped_title = f"mapped ({unit})" if unit else "mapped"
    rows = []
    for entry in report.listed_classes(scores):
        mapped = report.number(entry["mapped_area"] / step)
        area = report.number(entry["estimated_area"] / step)
        margin = report.number(entry["area_margin"] / step)
        users = _with_margin(entry["users_accuracy"], entry["users_margin"])
        producers = _with_margin(entry["producers_accuracy"], entry["producers_margin"])
        rows.append([report.class_name(entry), mapped, f"{area} ± {margin}", users, producers])
    return report.Table(["class", mapped_title, "estimated", "user's", "producer's"], rows)


def _sentence(scores: dict[str, Any]) -> str:
    if "stratified" in scores:
        right = _with_margin(scores["stratified"]["accuracy"], scores["stratified"]["accuracy_margin"])
        basis = f"{scores['pixels']:,} {_counted(scores)}"
        return f"By {basis}, {right} of the map is right. The margins are for 95 % confidence."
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
    header = ["truth \\ label", *(names.get(label, str(label)) for label in confusion["labels"])]
    # With --stratified the classes go on with those that only the map has, which have no row here.
    true_classes = zip(scores["classes"], confusion["counts"], strict=False)
    rows = [[report.class_name(entry), *map(report.number, counts)] for entry, counts in true_classes]
    return report.Table(header, rows)
