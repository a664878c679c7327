"""`segment` on a video file."""

import itertools
from contextlib import ExitStack
from typing import Any

from bayesmorph import io, video
from bayesmorph.cli.files import read_layers
from bayesmorph.cli.options import Options
from bayesmorph.cli.tasks import Outcome, Task, check_side_outputs
from bayesmorph.cli.terminal import Terminal
from bayesmorph.core.codes import encode
from bayesmorph.core.image import Image
from bayesmorph.io.formats import video as videos
from bayesmorph.results import report
from bayesmorph.results.statistics import ClassStatistics

_FOR_IMAGES = (
    "add_band",
    "bands",
    "variable",
    "select",
    "each",
    "spacing",
    "wrap",
    "probabilities",
    "co",
    "scheduler",
    "priors",
    "shared_model",
)


def _refuse_options_for_images(options: Options) -> None:
    for name in _FOR_IMAGES:
        value = getattr(options, name)
        if value is not False and value not in (None, (), {}):  # an axis may be 0, which equals False
            raise ValueError(f"--{name.replace('_', '-')} does not apply to a video")


def segment_video(task: Task, options: Options, terminal: Terminal, **settings: Any) -> Outcome:
    """Label a video with the `settings` of `Segmenter`, write the outputs, and return what to report."""
    _refuse_options_for_images(options)
    io.check_output(task.labels, options.overwrite, task.inputs, image=False)
    check_side_outputs(task, options.overwrite, task.inputs)
    colours = options.legend.colours if options.legend else {}
    by_frame = []
    with io.together(), ExitStack() as stack:
        clip = stack.enter_context(videos.read(task.source))
        sinks = [stack.enter_context(videos.write_labels(task.labels, clip, options.overwrite, colours))]
        if task.preview:
            preview = videos.write_preview(task.preview, clip, options.overwrite, colours)
            sinks.append(stack.enter_context(preview))
        advance = stack.enter_context(terminal.progress(f"Labelling {task.source.name}"))
        first = next(clip.frames)
        settings |= read_layers(task, options, io.Raster(first[0], ("y", "x")))
        segmenter = video.Segmenter(
            channel_axis=0, nodata=options.nodata, threads=options.threads, **settings
        )
        for done, frame in enumerate(itertools.chain([first], clip.frames), 1):
            labels = segmenter.label(frame)
            for sink in sinks:
                sink(labels)
            if options.table:
                ids, codes = encode(labels[None], labels[None] != 0)
                by_frame.append(ClassStatistics.measured(ids, codes, Image(frame, 0).window()))
            advance(done, clip.count)
        summary = segmenter.summary()
        assert segmenter.first is not None
        fitted = segmenter.first.with_legend(options.legend)
        if task.plot:
            fitted.plot(task.plot, title=f"{task.source.name}, first frame")
        if task.model:
            fitted.model.save(task.model, overwrite=options.overwrite)
    for entry in summary["classes"]:
        if entry["label"] in fitted.class_names:
            entry["name"] = fitted.class_names[entry["label"]]
    titles = report.mean_titles(len(first), None)
    return Outcome(summary, fitted.colours(), _rows(by_frame, summary, titles))


def _rows(by_frame: list[ClassStatistics], summary: report.Summary, titles: list[str]) -> list[report.Row]:
    """Return a row for each frame and each of the summary's classes."""
    rows: list[report.Row] = []
    for frame, found in enumerate(by_frame):
        classes = [
            entry | {"pixels": found.pixels.get(entry["label"], 0)} | found.describe(entry["label"], True)
            for entry in summary["classes"]
        ]
        rows += ({"frame": frame} | row for row in report.class_rows(classes, summary["axes"], titles))
    return rows
