"""Which files a command reads and writes, settled before any work is done."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from bayesmorph import io
from bayesmorph.cli.options import Options
from bayesmorph.io.formats import output_suffix, split_suffix
from bayesmorph.io.tables import check_table
from bayesmorph.results.report import Row, counted


@dataclass(frozen=True)
class Task:
    """The files that are read and written for one input."""

    source: Path
    added: tuple[Path, ...]
    mask: Path | None
    seeds: Path | None
    reference: Path | None
    priors: tuple[Path, ...]
    labels: Path
    probabilities: Path | None
    plot: Path | None
    model: Path | None
    preview: Path | None

    @property
    def inputs(self) -> list[Path]:
        layers = filter(None, (self.mask, self.seeds, self.reference, *self.priors))
        return [self.source, *self.added, *layers]

    @property
    def images(self) -> list[Path]:
        """The outputs that lie on the input's grid."""
        return list(filter(None, (self.labels, self.probabilities)))

    @property
    def side_outputs(self) -> list[Path]:
        return list(filter(None, (self.plot, self.model, self.preview)))

    @property
    def outputs(self) -> list[Path]:
        return self.images + self.side_outputs


@dataclass(frozen=True)
class Outcome:
    """What came of a task: the summary, the classes' colours, and the rows for --table."""

    summary: dict[str, Any]
    colours: dict[Any, str]
    rows: list[Row]


Attempt = tuple[Outcome | str, list[str]]  # the outcome or the reason for failing, and any warnings


def plan(options: Options) -> list[Task]:
    """Return a task for each input, or refuse outputs that would clash. It makes a batch's folder."""
    files, folder = options.files, options.out_dir
    if folder is None and len(files) != 2:
        raise click.UsageError(
            f"Give one input and one output, not {counted(len(files), 'path')}. "
            "More bands come by --add-band, and a batch by --out-dir."
        )
    if folder is None and (options.shared_model or options.out_suffix):
        raise click.UsageError("--shared-model and --out-suffix are for a batch, which needs --out-dir.")

    def task(source: Path) -> Task:
        name = split_suffix(source)[0]

        def named(path: Path) -> Path:
            return Path(str(path).replace("{name}", name))

        if folder is None:
            labels = files[1]
        else:
            suffix = options.out_suffix or _suffix_for(source)
            if suffix[0].isalnum():  # "tif", but neither ".tif" nor "_labels.tif"
                suffix = f".{suffix}"
            labels = folder / (name + suffix)
        return Task(
            source=source,
            added=tuple(map(named, options.add_band)),
            mask=options.mask and named(options.mask),
            seeds=options.seeds and named(options.seeds),
            reference=options.reference and named(options.reference),
            priors=tuple(map(named, options.priors)),
            labels=labels,
            probabilities=options.probabilities and named(options.probabilities),
            plot=options.plot and named(options.plot),
            model=options.save_model and named(options.save_model),
            preview=options.preview and named(options.preview),
        )

    tasks = list(map(task, files[:1] if folder is None else files))
    _refuse_clashes(tasks, options)
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
    if options.table:
        check_table(options.table, options.overwrite)
    return tasks


def _suffix_for(source: Path) -> str:
    try:
        return output_suffix(source)
    except OSError:  # reported when its turn comes, so that the rest go on
        return ".tif"


def _refuse_clashes(tasks: Sequence[Task], options: Options) -> None:
    inputs = {path.resolve() for task in tasks for path in task.inputs}
    inputs.update(path.resolve() for path in options.shared_inputs)
    if options.shared_model:
        tasks = [tasks[0], *(replace(task, model=None) for task in tasks[1:])]  # It is saved once.
    outputs = Counter(path.resolve() for task in tasks for path in task.outputs)
    if options.table:
        outputs[options.table.resolve()] += 1
    for path, count in outputs.items():
        if path in inputs:
            raise ValueError(f"Writing {path} would change an input. Choose another output.")
        if count > 1:
            advice = "The inputs need distinct names, and each FILE to write needs {name} in its own."
            raise ValueError(f"{count} outputs would go to {path}. {advice if len(tasks) > 1 else ''}")


def check_side_outputs(task: Task, overwrite: bool, inputs: Sequence[Path]) -> None:
    for path in task.side_outputs:
        io.check_output(path, overwrite, inputs, image=False)
    if task.plot:
        from bayesmorph.results import plot

        plot.check_format(task.plot)
