"""The options that commands share."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from bayesmorph.results.legend import ClassLegend

Decorator = Callable[[Any], Any]
PATH = click.Path(path_type=Path, readable=False)


@dataclass(frozen=True)
class ConfusionFile:
    """A confusion matrix, and the `path` that it was read from, which no output may replace."""

    matrix: Any
    path: Path


@dataclass(frozen=True)
class Options:
    """The values of `labelling_options`, and then of the options that only some commands have."""

    files: tuple[Path, ...]
    add_band: tuple[Path, ...]
    bands: list[str] | None
    variable: str | None
    channel_axis: int | str | EllipsisType | None
    select: dict[str, int]
    each: int | str | None
    mask: Path | None
    layer: str | None
    nodata: float | None
    spacing: list[float] | None
    wrap: list[int | str] | None
    probabilities: Path | None
    plot: Path | None
    table: Path | None
    legend: "ClassLegend | None"
    co: dict[str, str]
    overwrite: bool
    out_dir: Path | None
    out_suffix: str | None
    threads: int | None
    memory: int | None
    scheduler: str | None
    as_json: bool
    quiet: bool
    save_model: Path | None = None
    shared_model: bool = False
    class_field: str | None = None
    reference: Path | None = None
    confusion: ConfusionFile | None = None
    priors: tuple[Path, ...] = ()
    seeds: Path | None = None
    preview: Path | None = None
    model: Path | None = None

    def __post_init__(self) -> None:
        if self.class_field and not (self.seeds or self.reference):
            raise click.UsageError("--class-field is for the shapes of --seeds or --reference.")

    @classmethod
    def taken_from(cls, values: dict[str, Any]) -> "Options":
        """Return the shared options, and leave only the command's own in `values`."""
        return cls(**{field.name: values.pop(field.name) for field in fields(cls) if field.name in values})

    @property
    def shared_inputs(self) -> list[Path]:
        """The files that are read once for all the tasks. No output may replace them."""
        paths = list(self.legend.paths) if self.legend else []
        if self.confusion:
            paths.append(self.confusion.path)
        if self.model:
            paths.append(self.model)
        return paths

    @property
    def for_reading(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("bands", "variable", "channel_axis", "select")}

    @property
    def for_verbs(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("nodata", "spacing", "wrap", "threads")}

    @property
    def for_writing(self) -> dict[str, Any]:
        return {"overwrite": self.overwrite, "creation_options": self.co, "memory": self.memory}


def number(text: str) -> float:
    """Return the number in a text. Whole ones stay exact, however large; "#rrggbb" is a colour's code."""
    for parse in int, float, lambda text: int(text.replace("#", "0x"), 0):
        try:
            return parse(text)
        except ValueError:
            continue
    raise ValueError(f"{text!r} is not a number.")


def code_or_name(text: str) -> float | str:
    """Return a class's code or, if the text is no finite number, the text as its name."""
    try:
        return number(text) if re.search(r"[\d#]", text) else text
    except ValueError:
        return text


def axis(text: str) -> int | str:
    return int(text) if re.fullmatch(r"-?\d+", text) else text


def channel_axis(text: str | None) -> int | str | EllipsisType | None:
    """Return the verbs' keyword: an axis, None for "none", or `...` where the option is not given."""
    if text is None:
        return ...
    return None if text.lower() == "none" else axis(text)


def byte_count(text: str) -> int:
    found = re.fullmatch(r"(\d+\.?\d*) ?([kmgt])i?b?", text.lower())
    if found is None or float(found[1]) == 0:
        raise ValueError(f"{text!r} is not a size such as 512M or 4G.")
    power = 1 + "kmgt".index(found[2])
    return int(float(found[1]) * 1024**power)


def _read_legend(name: str) -> "ClassLegend":
    from bayesmorph.io import read_legend

    return read_legend(name)


def _read_confusion(name: str) -> ConfusionFile:
    from bayesmorph.io.confusion import read_confusion

    path = Path(name)
    return ConfusionFile(read_confusion(path), path)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError(f"{text!r} is not of the form NAME=VALUE.")
    return name.strip(), value.strip()


def parsed(name: str, metavar: str, parse: Callable[[Any], Any], help: str, **more: Any) -> Decorator:
    """Return an option whose value goes through `parse`, which raises ValueError for a wrong one.

    `name` holds Click's declarations between spaces, such as "--set settings".
    """

    def callback(context: click.Context, parameter: click.Parameter, value: Any) -> Any:
        try:
            return parse(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return click.option(*name.split(), metavar=metavar, callback=callback, help=help, **more)


def single(name: str, metavar: str, parse: Callable[[str], Any], help: str) -> Decorator:
    """Return an option for one value. It is None if not given."""
    return parsed(name, metavar, lambda text: None if text is None else parse(text), help)


def listed(name: str, metavar: str, parse: Callable[[str], Any], help: str) -> Decorator:
    """Return an option for values between commas, which may be repeated. It is None if not given."""

    def items(texts: tuple[str, ...]) -> list[Any] | None:
        if not texts:
            return None
        return [parse(item.strip()) for item in ",".join(texts).split(",") if item]

    return parsed(name, metavar, items, help, multiple=True)


def pairs(name: str, metavar: str, parse: Callable[[str], Any], help: str) -> Decorator:
    """Return an option for NAME=VALUE, which may be repeated. Its value is a dict."""

    def entries(texts: tuple[str, ...]) -> dict[str, Any]:
        return {key: parse(value) for key, value in map(_pair, texts)}

    return parsed(name, metavar, entries, help, multiple=True)


def file(name: str, help: str, **more: Any) -> Decorator:
    return click.option(name, type=PATH, metavar="FILE", help=help, **more)


def flag(name: str, help: str) -> Decorator:
    return click.option(*name.split(), is_flag=True, help=help)


def combined(*decorators: Decorator) -> Decorator:
    """Return one decorator that adds all of these options, in this order."""

    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def method(names: str) -> Decorator:
    return combined(
        click.option("--method", default="auto", metavar="NAME", help=f"One of auto (the default), {names}."),
        pairs(
            "--set settings",
            "NAME=VALUE",
            str,
            "A setting of the method. Repeatable; a wrong name lists them.",
        ),
    )


segment_method = method("mixture, morphology, icm, chain, meanfield")
strength = click.option(
    "--strength", type=float, default=1.0, help="Scales the smoothing: 1 by default, 0 for none."
)
spacing = listed(
    "--spacing", "Z,Y,X", float, "The pixel size along each spatial axis, in place of the file's."
)
mask = combined(
    file("--mask", "Use only the pixels where this file is not 0, or that its shapes cover."),
    click.option("--layer", metavar="NAME", help="The layer of a vector file that has several."),
)
select = pairs("--select", "AXIS=INDEX", int, "Take one index, from 0, of an axis. Repeatable.")
label_nodata = single("--nodata", "VALUE", number, "The code of a missing label.")
class_field = click.option(
    "--class-field", metavar="NAME", help="The attribute of a vector file that holds the class."
)
priors = file(
    "--priors",
    "Each class's prior probability at each pixel, such as an atlas: a band or volume for each class. "
    "Repeat it for a file for each.",
    multiple=True,
)
missing = click.option(
    "--missing",
    type=click.Choice(["mask", "fill"]),
    help="Leave a pixel that lacks some bands unlabelled (mask), or label it from the others (fill).",
)
legend = single("--legend", "FILE", _read_legend, "A CSV file with each class's code, name and colour.")
overwrite = flag("--overwrite", "Replace outputs that exist. An input is never replaced.")
threads = click.option(
    "--threads", type=click.IntRange(1), metavar="N", help="How many to use; all cores by default."
)
as_json = flag("--json as_json", "Print the summary as JSON.")
quiet = flag("--quiet -q", "Print only errors, warnings and --json.")
fitting_options = combined(
    file("--save-model", "Save the model as JSON, for `bayesmorph apply`."),
    flag("--shared-model", "In a batch, use one model for all the inputs, so that the classes agree."),
)
labelling_options = combined(
    click.argument("files", nargs=-1, required=True, type=PATH, metavar="IN OUT"),
    file("--add-band", "More bands, on the same grid. Repeatable.", multiple=True),
    listed("--bands", "LIST", str, "The bands to use, by name or by number from 1."),
    click.option("--variable", metavar="NAME", help="The NetCDF or Zarr variable, or the series, to read."),
    parsed(
        "--channel-axis",
        "AXIS",
        channel_axis,
        "The axis of the bands, by name or index; 'none' for a volume.",
    ),
    select,
    single(
        "--each", "AXIS", axis, "Label each index of this axis, such as t, in turn. A class keeps its number."
    ),
    mask,
    single("--nodata", "VALUE", number, "The value that marks a missing pixel."),
    spacing,
    listed("--wrap", "AXES", axis, "The periodic axes, in place of the file's."),
    file("--probabilities", "Also write each class's probability, on the same grid."),
    file("--plot", "Draw the result as .png, .pdf or .svg."),
    file("--table", "Write a CSV row for each input, frame and class: its size, share and means."),
    legend,
    pairs("--co", "NAME=VALUE", str, "A GDAL creation option. Repeatable."),
    overwrite,
    click.option(
        "--out-dir",
        type=PATH,
        metavar="DIR",
        help="Run a batch: every argument is an input. In any FILE, {name} stands for the input's name.",
    ),
    click.option(
        "--out-suffix", metavar=".EXT", help="The format of a batch's outputs; by default the input's."
    ),
    threads,
    single(
        "--memory", "SIZE", byte_count, "The budget for pixels, 512M by default. Larger files are streamed."
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run on a Dask cluster. OUT must be .zarr."),
    as_json,
    quiet,
)


protect = listed(
    "--protect", "CLASSES", code_or_name, "The codes or names of classes that neither shrink nor grow."
)
min_size = single(
    "--min-size",
    "SIZE",
    str,
    "Join smaller patches to a neighbour. In pixels, or an area or volume such as 0.5ha or 20mm3.",
)
connectivity = single(
    "--connectivity", "N", int, "The neighbours that join a patch: 8 or 4, and in a volume 26 or 6."
)
confusion = single(
    "--confusion",
    "FILE",
    _read_confusion,
    "The classifier's confusion matrix, as CSV with a row for each true class.",
)
reference = combined(
    file("--reference", "True classes, as points, polygons or a raster. They choose how far to smooth."),
    class_field,
)
