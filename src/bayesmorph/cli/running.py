"""What segment, clean, refine and apply share: from each input file to its outputs."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from bayesmorph import io
from bayesmorph.cli import workers
from bayesmorph.cli.each import followed, one_by_one, read_seeds_by_frame, write_each
from bayesmorph.cli.files import read_input, read_layers, with_legend
from bayesmorph.cli.options import Options
from bayesmorph.cli.shared_model import fit_shared
from bayesmorph.cli.tasks import Attempt, Outcome, Task, check_side_outputs, plan
from bayesmorph.cli.terminal import Terminal, describe, report_failure
from bayesmorph.core.windows import windowed
from bayesmorph.io.formats.video import is_video
from bayesmorph.results import report
from bayesmorph.results.result import Model, Result

_SILENT = Terminal(quiet=True, as_json=False)


@dataclass
class Runner:
    """`verb(raster, **keywords)` gives a result. `on_video` stands in for all of that where IN is a video."""

    verb: Callable[..., Result]
    options: Options
    on_video: Callable[[Task, Options, Terminal], Outcome] | None = None
    # `segment` numbers each image's classes anew, so --shared-model and --each need one model.
    fit: Callable[..., Model] | None = None
    _shared: Model | None = None
    _is_model_saved: bool = False

    def run(self) -> None:
        """Label the input, or each one of a batch, and report what came of it."""
        options = self.options
        terminal = Terminal(options.quiet, options.as_json)
        tasks = plan(options)
        if options.scheduler:
            workers.check_outputs(tasks)
        with workers.connect(options.scheduler) if options.scheduler else nullcontext():
            if options.out_dir is not None:
                self._run_batch(tasks, terminal)
                return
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
                self._shared = fit_shared(self.fit, tasks, options)
        with closing(self._attempts(tasks, terminal)) as attempts:
            for task, (outcome, notes) in zip(tasks, attempts, strict=True):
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

    def _attempts(self, tasks: list[Task], terminal: Terminal) -> Generator[Attempt, None, None]:
        """Yield what came of each task, in order."""
        options = self.options
        # The first file loads or compiles the kernels for all the workers.
        yield self._attempt(tasks[0], terminal)
        processes = 1
        if workers.are_many_and_small(tasks):
            terminal.shows_progress = False  # A bar takes longer to draw than such a file to label.
            processes = workers.process_count(tasks, options.threads)
        if processes == 1 or options.scheduler or options.shared_model:
            yield from (self._attempt(task, terminal) for task in tasks[1:])
            return
        worker = replace(self, options=replace(options, threads=1, files=()), on_video=None)
        with closing(workers.Pool(worker._attempt_in_worker, tasks[1:], processes)) as pool:
            yield from pool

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
        if self._is_model_saved:
            task = replace(task, model=None)
        self._check_outputs(task, [*task.inputs, *options.shared_inputs])
        if options.each is not None:
            return self._process_frames(task, options.each, terminal)
        with terminal.progress(f"Fitting {task.source.name}"):
            raster = self._opened(task, read_input(task, options))
            verb = self.verb
            if self._shared:
                verb = self._shared.apply
                task = replace(task, seeds=None, reference=None)
            keywords = options.for_verbs | read_layers(task, options, raster)
            # Even of an image in memory, the labels and probabilities are then made a window at a time.
            data = workers.in_chunks(raster) if options.scheduler else windowed(raster.data)
            result = verb(replace(raster, data=data), **keywords).with_legend(options.legend)
        with io.together():
            self._write(task, result, terminal)
            self._write_side_outputs(task, result, terminal)
            outcome = Outcome(result.summary(), result.colours(), result.table() if options.table else [])
        if options.shared_model:
            self._shared = self._shared or result.model
            self._is_model_saved = True
        return outcome

    def _process_frames(self, task: Task, axis: int | str, terminal: Terminal) -> Outcome:
        options = self.options
        if options.scheduler or options.shared_model:
            raise ValueError("--each goes with neither --scheduler nor --shared-model")
        frames = io.read_frames([task.source, *task.added], axis, **options.for_reading)
        frames = replace(frames, stack=self._opened(task, frames.stack))
        keywords = options.for_verbs
        if task.seeds and (seeds := read_seeds_by_frame(task.seeds, frames)):
            keywords["seeds"] = seeds
            task = replace(task, seeds=None)
        keywords |= read_layers(task, options, frames[0])
        if self.fit is not None:
            results = followed(frames, self.verb, self.fit, **keywords)
        else:
            results = one_by_one(frames, self.verb, **keywords)
        with io.together():
            first, outcome = write_each(frames, results, task, options, terminal)
            self._write_side_outputs(task, first, terminal)
        return outcome

    def _opened(self, task: Task, raster: io.Raster) -> io.Raster:
        """Return the input as the verb takes it, once the outputs are known to suit it."""
        self._check_outputs(task, raster.origin.paths, like=raster, creation_options=self.options.co)
        return raster if self.fit else with_legend(raster, self.options.legend)

    def _check_outputs(self, task: Task, inputs: Sequence[Path], **keywords: Any) -> None:
        for path in task.images:
            io.check_output(path, self.options.overwrite, inputs, **keywords)
        check_side_outputs(task, self.options.overwrite, inputs)

    def _write(self, task: Task, result: Result, terminal: Terminal) -> None:
        def write(path: Path, kind: Any, persist: Callable[[Any], Any]) -> None:
            with terminal.progress(f"Writing {path.name}") as advance:
                finish = partial(workers.finish, persist=persist, advance=advance)
                io.write(
                    path, result, kind=kind, progress=advance, compute=finish, **self.options.for_writing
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
