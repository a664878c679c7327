"""`segment` on a video file."""

import itertools
from contextlib import ExitStack
from typing import Any

import numpy as np

from bayesmorph import io, video
from bayesmorph.cli.options import Options
from bayesmorph.cli.running import Outcome
from bayesmorph.cli.tasks import Task, check_side_outputs
from bayesmorph.cli.terminal import Terminal
from bayesmorph.io.formats import video as files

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


def segment_video(task: Task, options: Options, terminal: Terminal, **settings: Any) -> Outcome:
    for name in _FOR_IMAGES:
        value = getattr(options, name)
        if value is not False and value not in (None, (), {}):  # an axis may be 0, which equals False
            raise ValueError(f"--{name.replace('_', '-')} does not apply to a video")
    io.check_output(task.labels, options.overwrite, task.inputs, image=False)
    check_side_outputs(task, options.overwrite, task.inputs)
    with io.together(), ExitStack() as stack:
        clip = stack.enter_context(files.read(task.source))
        sinks = [stack.enter_context(files.write_labels(task.labels, clip, options.overwrite))]
        if task.preview:
            sinks.append(stack.enter_context(files.write_preview(task.preview, clip, options.overwrite)))
        advance = stack.enter_context(terminal.progress(f"Labelling {task.source.name}"))
        first = next(clip.frames)
        grid = io.Raster(np.empty(first.shape[1:], bool), ("y", "x"))
        mask = task.mask and io.read_aligned(task.mask, grid, layer=options.layer)
        seeds = task.seeds and io.read_seeds(
            task.seeds, grid, class_field=options.class_field, layer=options.layer
        )
        segmenter = video.Segmenter(
            channel_axis=0, mask=mask, seeds=seeds, nodata=options.nodata, threads=options.threads, **settings
        )
        for done, frame in enumerate(itertools.chain([first], clip.frames), 1):
            labels = segmenter.label(frame)
            for sink in sinks:
                sink(labels)
            advance(done, clip.count)
        summary = segmenter.summary()
        assert segmenter.first is not None
        if task.plot:
            segmenter.first.plot(task.plot, title=f"{task.source.name}, first frame")
        if task.model:
            segmenter.first.model.save(task.model, overwrite=options.overwrite)
    return summary, segmenter.first.colours()
