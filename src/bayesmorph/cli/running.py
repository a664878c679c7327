"""What segment, clean, refine and apply share: from each input file to its outputs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import click

from bayesmorph import io
from bayesmorph.cli import workers
from bayesmorph.cli.each import followed, one_by_one, read_seeds_by_frame, write_each
from bayesmorph.cli.options import Options
from bayesmorph.cli.shared_model import fit_shared
from bayesmorph.cli.tasks import Outcome, Task, check_side_outputs, plan
from bayesmorph.cli.terminal import Terminal, describe, report_failure
from bayesmorph.core.windows import windowed
from bayesmorph.io.formats import open_raw
from bayesmorph.io.formats.video import is_video
from bayesmorph.io.reading import Lazy
from bayesmorph.results import report
from bayesmorph.results.result import Model, Result

Attempt = tuple[Outcome | str, list[str]]  # the outcome or the reason for failing, and any warnings
_SILENT = Terminal(quiet=True, as_json=False)


def _read_priors(paths: tuple[Path, ...], memory: int | None) -> io.Raster:
    """Return the priors from a file for each class, or from one that has an axis of classes."""
    if len(paths) > 1:
        return io.read(paths, channel_axis=None, lazy="auto", memory=memory)
    stored = open_raw(paths[0], None)
    long_axes = [axis for axis, length in enumerate(stored.data.shape) if length > 1]
    # NIfTI calls its fourth axis time, and NumPy does not say.
    is_unsaid = len(long_axes) == 4 and not isinstance(stored.channel_axis, int)
    return io.read(paths[0], channel_axis=long_axes[-1] if is_unsaid else ..., lazy="auto", memory=memory)


@dataclass
class Runner:
    """`verb(raster, **keywords)` gives a result. `on_video` stands in for all of that where IN is a video."""

    verb: Callable[..., Result]
    options: Options
    seeds: Path | None = None
    preview: Path | None = None
    model_file: Path | None = None
    on_video: Callable[[Task, Options, Terminal], Outcome] | None = None
    # `segment` numbers each image's classes anew, so --shared-model and --each need one model.
    fit: Callable[..., Model] | None = None
    _shared: Model | None = None
    _is_model_saved: bool = False

    def run(self) -> None:
        options = self.options
        terminal = Terminal(options.quiet, options.as_json)
        tasks = plan(options, self.seeds, self.preview)
        if options.scheduler:
            workers.check_outputs(tasks)
        with workers.connect(options.scheduler) if options.scheduler else nullcontext():
            if options.out_dir is not None:
                return self._run_batch(tasks, terminal)
            with terminal.listening():
                outcome = self._process(tasks[0], terminal)
        self._write_table({tasks[0].source: outcome.rows}, {})
        terminal.summary(outcome.summary, outcome.colours)
        terminal.json(outcome.summary)

    def _write_table(self, rows: dict[Path, list[report.Row]], failures: dict[Path, str]) -> None:
        """Write each input's rows, or the reason why it failed, if a table was asked for."""
        if self.options.table is None:
            return
        table = []
        for source, own in rows.items():
            table += [{"input": str(source)} | row for row in own or [{}]]
        columns = report.as_columns(table)
        columns["error"] = [failures.get(Path(source), "") for source in columns["input"]]
        io.write_table(self.options.table, columns, overwrite=self.options.overwrite)

    def _run_batch(self, tasks: list[Task], terminal: Terminal) -> None:
        options = self.options
        rows: dict[Path, list[report.Row]] = {task.source: [] for task in tasks}
        failures: dict[Path, str] = {}
        if options.shared_model and self.fit and options.each is None:
            with terminal.listening(), terminal.progress("Fitting"):
                self._shared = fit_shared(self.fit, tasks, options, self._read, self._keywords)
        # The first file loads or compiles the kernels for all the workers.
        first = self._attempt(tasks[0], terminal)
        with self._attempts(tasks, terminal) as attempts:
            for task, (outcome, notes) in zip(tasks, chain([first], attempts), strict=True):
                prefix = f"{task.source}: "
                for note in notes:
                    terminal.note(prefix + note)
                if isinstance(outcome, str):
                    failures[task.source] = outcome
                    report_failure(outcome if str(task.source) in outcome else prefix + outcome)
                    terminal.json({"input": str(task.source), "error": outcome}, one_line=True)
                    continue
                terminal.say(f"{task.source} → {task.labels}", "bold")
                terminal.summary(outcome.summary, outcome.colours, prefix)
                rows[task.source] = outcome.rows
                terminal.json(
                    {"input": str(task.source), "output": str(task.labels)} | outcome.summary, one_line=True
                )
        self._write_table(rows, failures)
        if failures:
            report_failure(f"{len(failures)} of {report.counted(len(tasks), 'input')} failed")
            raise click.exceptions.Exit(1)

    def _attempts(self, tasks: list[Task], terminal: Terminal) -> AbstractContextManager[Iterator[Attempt]]:
        """Return a context that gives the attempts at all tasks but the first, in order."""
        options = self.options
        if workers.are_many_and_small(tasks):
            terminal.shows_progress = False  # A bar takes longer to draw than such a file to label.
            count = workers.process_count(tasks, options.threads)
            if count > 1 and not (options.scheduler or options.shared_model):
                worker = replace(self, options=replace(options, threads=1, files=()), on_video=None)
                return workers.in_processes(
                    worker._attempt_in_worker, lambda why: (why, []), tasks[1:], count
                )
        return nullcontext(self._attempt(task, terminal) for task in tasks[1:])

    def _attempt_in_worker(self, task: Task, may_overwrite: bool) -> Attempt:
        runner = replace(self, options=replace(self.options, overwrite=True)) if may_overwrite else self
        return runner._attempt(task, _SILENT)

    def _attempt(self, task: Task, terminal: Terminal) -> Attempt:
        notes: list[str] = []
        try:
            with terminal.listening(notes.append):
                return self._process(task, terminal), notes
        except Exception as error:
            return describe(error), notes

    def _process(self, task: Task, terminal: Terminal) -> Outcome:
        options = self.options
        if is_video(task.source):
            if self.on_video is None:
                raise ValueError(f"{task.source} is a video, which only `bayesmorph segment` takes")
            return self.on_video(task, options, terminal)
        if task.preview:
            raise ValueError(f"--preview is for a video, but {task.source} is an image; use --plot")
        task = replace(task, model=None) if self._is_model_saved else task
        inputs = [*task.inputs, *filter(None, [self.model_file])]
        for path in filter(None, (task.labels, task.probabilities)):
            io.check_output(path, options.overwrite, inputs)
        check_side_outputs(task, options.overwrite, inputs)
        if options.each is not None:
            return self._process_frames(task, terminal)
        with terminal.progress(f"Fitting {task.source.name}"):
            raster = self._read(task)
            self._check_outputs(task, raster)
            # Even of an image in memory, the labels and probabilities are then made a window at a time.
            data = workers.spread(raster) if options.scheduler else windowed(raster.data)
            verb = self.verb
            if self._shared:
                verb, task = self._shared.apply, replace(task, seeds=None)
            result = verb(replace(raster, data=data), **self._keywords(task, raster))
            result = result.with_legend(options.legend)
        with io.together():
            self._write(task, result, terminal)
            self._write_side_outputs(task, result, terminal)
            outcome = Outcome(result.summary(), result.colours(), result.table() if options.table else [])
        if options.shared_model:
            self._shared = self._shared or result.model
            self._is_model_saved = True
        return outcome

    def _read(self, task: Task) -> io.Raster:
        lazy: Lazy = True if self.options.scheduler else "auto"
        return io.read([task.source, *task.added], lazy=lazy, memory=self.options.memory, **self._reading)

    def _process_frames(self, task: Task, terminal: Terminal) -> Outcome:
        options = self.options
        if options.scheduler or options.shared_model:
            raise ValueError("--each goes with neither --scheduler nor --shared-model")
        assert options.each is not None
        frames = io.read_frames([task.source, *task.added], options.each, **self._reading)
        self._check_outputs(task, frames.stack)
        seeds = task.seeds and read_seeds_by_frame(task.seeds, frames)
        if seeds:
            keywords = self._keywords(replace(task, seeds=None), frames[0]) | {"seeds": seeds}
        else:
            keywords = self._keywords(task, frames[0])
        if self.fit is not None:
            results = followed(frames, self.verb, self.fit, **keywords)
        else:
            results = one_by_one(frames, self.verb, **keywords)
        with io.together():
            first, outcome = write_each(frames, results, task, options, terminal)
            self._write_side_outputs(task, first, terminal)
        return outcome

    @property
    def _reading(self) -> dict[str, Any]:
        return {name: getattr(self.options, name) for name in ("bands", "variable", "channel_axis", "select")}

    def _check_outputs(self, task: Task, raster: io.Raster) -> None:
        for path in filter(None, (task.labels, task.probabilities)):
            io.check_output(path, self.options.overwrite, like=raster, creation_options=self.options.co)
        check_side_outputs(task, self.options.overwrite, raster.origin.paths)

    def _keywords(self, task: Task, raster: io.Raster) -> dict[str, Any]:
        options = self.options
        keywords = {name: getattr(options, name) for name in ("nodata", "spacing", "wrap", "threads")}
        if task.mask:
            keywords["mask"] = io.read_aligned(task.mask, raster, layer=options.layer)
        if task.seeds:
            keywords["seeds"] = io.read_seeds(
                task.seeds,
                raster,
                class_field=options.class_field,
                layer=options.layer,
                legend=options.legend,
            )
        if task.priors:
            keywords["priors"] = _read_priors(task.priors, options.memory)
        return keywords

    def _write(self, task: Task, result: Result, terminal: Terminal) -> None:
        options = self.options

        def write(path: Path, kind: Any, persist: Callable[[Any], Any]) -> None:
            with terminal.progress(f"Writing {path.name}") as advance:
                io.write(
                    path,
                    result,
                    kind=kind,
                    overwrite=options.overwrite,
                    creation_options=options.co,
                    memory=options.memory,
                    progress=advance,
                    compute=partial(workers.finish, persist=persist, advance=advance),
                )

        write(task.labels, None, result.persist_with_summary)
        if task.probabilities:
            write(task.probabilities, "probabilities", lambda array: array.persist())

    def _write_side_outputs(self, task: Task, result: Result, terminal: Terminal) -> None:
        if task.plot:
            with terminal.progress(f"Drawing {task.plot.name}"):
                result.plot(task.plot, title=task.source.name)
        if task.model:
            result.model.save(task.model, overwrite=self.options.overwrite)
