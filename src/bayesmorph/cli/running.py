"""What segment, clean, refine and apply share: from each input file to its outputs."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from bayesmorph import io
from bayesmorph.cli import cluster
from bayesmorph.cli.failures import describe, report_failure
from bayesmorph.cli.options import Options
from bayesmorph.cli.tasks import Task, check_side_outputs, plan
from bayesmorph.cli.terminal import Terminal
from bayesmorph.grid.windows import windowed
from bayesmorph.io.formats.video import is_video
from bayesmorph.results import report
from bayesmorph.results.result import Model, Result

Outcome = tuple[dict[str, Any], dict[Any, str]]  # the summary, and the classes' colours


@dataclass
class Runner:
    """`verb(raster, **keywords)` gives a result. `on_video` stands in for all of that where IN is a video."""

    verb: Callable[..., Result]
    options: Options
    seeds: Path | None = None
    preview: Path | None = None
    model_file: Path | None = None
    on_video: Callable[[Task, Options, Terminal], Outcome] | None = None
    _shared: Model | None = None

    def run(self) -> None:
        options, terminal = self.options, Terminal(self.options.quiet, self.options.as_json)
        tasks, is_batch, failures = plan(options, self.seeds, self.preview), options.out_dir is not None, 0
        if options.scheduler:
            cluster.check_outputs(tasks)
        with cluster.connect(options.scheduler) if options.scheduler else nullcontext():
            for task in tasks:
                prefix = f"{task.source}: " if is_batch else ""
                paths = {"input": str(task.source), "output": str(task.labels)} if is_batch else {}
                try:
                    with terminal.listening(prefix):
                        summary, colours = self._process(task, terminal)
                except Exception as error:
                    if not is_batch:
                        raise
                    failures += 1
                    reason = describe(error)
                    report_failure(reason if str(task.source) in reason else prefix + reason)
                    terminal.json({"input": str(task.source), "error": reason}, one_line=True)
                    continue
                if is_batch:
                    terminal.say(f"{task.source} → {task.labels}", "bold")
                terminal.summary(summary, colours, prefix)
                terminal.json(paths | summary, one_line=is_batch)
        if failures:
            report_failure(f"{failures} of {report.counted(len(tasks), 'input')} failed")
            raise click.exceptions.Exit(1)

    def _process(self, task: Task, terminal: Terminal) -> Outcome:
        options = self.options
        if is_video(task.source):
            if self.on_video is None:
                raise ValueError(f"{task.source} is a video, which only `bayesmorph segment` takes")
            return self.on_video(task, options, terminal)
        if task.preview:
            raise ValueError(f"--preview is for a video, but {task.source} is an image; use --plot")
        task = replace(task, model=None) if self._shared else task
        inputs = [*task.inputs, *filter(None, [self.model_file])]
        images = list(filter(None, (task.labels, task.probabilities)))
        for path in images:
            io.check_output(path, options.overwrite, inputs)
        check_side_outputs(task, options.overwrite, inputs)
        with terminal.progress(f"Fitting {task.source.name}"):
            raster = self._read(task)
            for path in images:
                io.check_output(path, options.overwrite, like=raster, creation_options=options.co)
            check_side_outputs(task, options.overwrite, raster.origin.paths)
            result = self._fit(task, raster)
        with io.together():
            self._write(task, result, terminal)
            outcome = result.summary(), result.colours()
        if options.shared_model:
            self._shared = self._shared or result.model
        return outcome

    def _read(self, task: Task) -> io.Raster:
        options = self.options
        return io.read(
            [task.source, *task.added],
            bands=options.bands,
            variable=options.variable,
            channel_axis=options.channel_axis,
            select=options.select,
            lazy=True if options.scheduler else "auto",
            memory=options.memory,
        )

    def _fit(self, task: Task, raster: io.Raster) -> Result:
        options = self.options
        keywords = {name: getattr(options, name) for name in ("nodata", "spacing", "wrap", "threads")}
        if task.mask:
            keywords["mask"] = io.read_aligned(task.mask, raster)
        if task.seeds and not self._shared:
            keywords["seeds"] = io.read_aligned(task.seeds, raster)
        # Even of an image in memory, the labels and probabilities are then made a window at a time.
        data = cluster.spread(raster) if options.scheduler else windowed(raster.data)
        verb = self._shared.apply if self._shared else self.verb
        return verb(replace(raster, data=data), **keywords)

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
                    compute=partial(cluster.finish, persist=persist, advance=advance),
                )

        write(task.labels, None, result.persist_with_summary)
        if task.probabilities:
            write(task.probabilities, "probabilities", lambda array: array.persist())
        if task.plot:
            with terminal.progress(f"Drawing {task.plot.name}"):
                result.plot(task.plot, title=task.source.name)
        if task.model:
            result.model.save(task.model, overwrite=options.overwrite)
