"""`--each`: label the frames of a file in turn, and write them as one stack."""

import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from bayesmorph import io
from bayesmorph.api.following import DARK, contrast
from bayesmorph.api.timelapse import TimeLapse
from bayesmorph.cli.options import Options
from bayesmorph.cli.shared_model import OnDemand
from bayesmorph.cli.tasks import Outcome, Task
from bayesmorph.cli.terminal import Terminal
from bayesmorph.inputs.axes import spatial_shape
from bayesmorph.inputs.interpretation import as_measurements, interpret
from bayesmorph.inputs.values import plain_values
from bayesmorph.io.formats import open_raw
from bayesmorph.io.frames import Frames, spool_beside
from bayesmorph.io.job import Kind
from bayesmorph.io.vectors import is_vector
from bayesmorph.io.writing import Legend
from bayesmorph.results.colours import label_colours
from bayesmorph.results.report import Row
from bayesmorph.results.result import Model, Result

PROBED_FRAMES = 5  # spread over a film, they show how much contrast a lit frame has


def read_seeds_by_frame(path: Path, frames: Frames) -> dict[int, io.Raster] | None:
    """Return the seeds of each frame that has any, or None unless the file runs through the frames too."""
    if is_vector(path):
        return None
    stored = open_raw(path)
    frame_shape = spatial_shape(frames[0])
    if len(frames) == 1 or math.prod(stored.data.shape) != len(frames) * math.prod(frame_shape):
        return None
    if frames.axis in stored.axes:
        axis: int | str = frames.axis
    else:
        axis = frames.position(frames.grid(frames[0]), with_bands=False)
    drawn = io.read_frames(path, axis, channel_axis=None)
    seeds = {index: marks for index, marks in enumerate(drawn) if np.any(plain_values(marks, 0))}
    if not seeds:
        raise ValueError(f"{path} marks no pixel in any frame")
    return seeds


def one_by_one(frames: Frames, verb: Callable[..., Result], **keywords: Any) -> Iterator[tuple[int, Result]]:
    """Yield each frame's index and its own result. Warnings that differ only in figures are given once."""
    seen = set()
    for index, frame in enumerate(frames):
        with warnings.catch_warnings(record=True) as caught:
            result = verb(frame, **keywords)
        for warning in caught:
            wording = re.sub(r"-?\d[\d.e+-]*", "", str(warning.message))
            if wording not in seen:
                seen.add(wording)
                # The first frame's notes come again in the summary, and must read the same to be shown once.
                prefix = f"first in frame {index}: " if index else ""
                warnings.warn(f"{prefix}{warning.message}", warning.category, stacklevel=2)
        yield index, result


def followed(
    frames: Frames,
    segment: Callable[..., Result],
    fit: Callable[..., Model],
    seeds: Any = None,
    **keywords: Any,
) -> Iterator[tuple[int, Result]]:
    """Yield each frame's index and result, with one set of classes. A frame that was fitted comes first.

    `seeds` is a dict by frame; or else it marks the first frame that is lit, which is then the one fitted.
    """
    seeds_of = seeds if isinstance(seeds, dict) else {_first_lit(frames, keywords): seeds}
    fitted = sorted(seeds_of)
    model = _model_of_several(frames, fit, seeds_of, keywords) if len(fitted) > 1 else None
    nearest = [min(fitted, key=lambda each: abs(each - index)) for index in range(len(frames))]
    for origin in fitted:
        frame = frames[origin]
        start = None if model is None else model.apply(frame, warn=False, **keywords)
        first = segment(frame, seeds=seeds_of[origin], start=start, **keywords)
        yield origin, first
        # Each frame follows the nearest that was fitted, forwards or backwards.
        for run in range(origin + 1, len(frames)), range(origin - 1, -1, -1):
            lapse = TimeLapse(first, segment, seeded=seeds is not None)
            yield from ((at, lapse.apply(frames[at], **keywords)) for at in run if nearest[at] == origin)


def _model_of_several(
    frames: Frames, fit: Callable[..., Model], seeds_of: dict[int, Any], keywords: dict[str, Any]
) -> Model:
    """Return the model that the seeds of several frames teach together."""
    indices = list(seeds_of)
    keywords = dict(keywords)
    keywords["masks"] = [keywords.pop("mask", None)] * len(indices)
    if "priors" in keywords:
        keywords["priors"] = [keywords["priors"]] * len(indices)
    images = OnDemand(len(indices), lambda at: frames[indices[at]])
    return fit(images, seeds=list(seeds_of.values()), **keywords)


def _first_lit(frames: Frames, keywords: dict[str, Any]) -> int:
    """Return the index of the first frame that shows more than darkness or noise; or 0 if none does."""
    reading = {name: keywords.get(name) for name in ("mask", "nodata", "spacing", "wrap")}

    def contrast_of(index: int) -> float:
        given = as_measurements(interpret(frames[index], ..., **reading))
        return float(contrast(given.image).max())

    probes = np.unique(np.linspace(0, len(frames) - 1, PROBED_FRAMES).astype(int))
    dark = DARK * np.median([contrast_of(index) for index in probes.tolist()])
    return next((index for index in range(len(frames)) if contrast_of(index) > dark), 0)


def write_each(
    frames: Frames, results: Iterable[tuple[int, Result]], task: Task, options: Options, terminal: Terminal
) -> tuple[Result, Outcome]:
    """Write the labels and probabilities, in any order. Return the first result, and the outcome of all."""
    outputs: dict[Kind | None, Path | None] = {None: task.labels, "probabilities": task.probabilities}
    paths = {kind: path for kind, path in outputs.items() if path}
    first = None
    classes: dict[Any, dict[str, Any]] = {}
    rows: list[Row] = []
    with ExitStack() as stack:
        spools = {kind: stack.enter_context(spool_beside(path, len(frames))) for kind, path in paths.items()}
        with terminal.progress(f"Labelling {task.source.name}") as advance:
            for done, (index, unnamed) in enumerate(results, 1):
                result = unnamed.with_legend(options.legend)
                first = first or result
                if task.probabilities and result.classes != first.classes:
                    raise ValueError(
                        f"frame {index} has other classes than the first, so their probabilities cannot "
                        "share a file"
                    )
                for kind, spool in spools.items():
                    spool.put(index, result.probabilities() if kind == "probabilities" else result.labels)
                _count(classes, result, index, len(frames))
                if options.table:
                    rows += ({"frame": index} | row for row in result.table())
                advance(done, len(frames))
        assert first is not None
        grid = frames.grid(first.source)
        for kind, path in paths.items():
            legend = Legend(kind).completed_by(first)
            values = spools[kind].stacked(frames.position(grid, with_bands=legend.kind == "cleaned"))
            with terminal.progress(f"Writing {path.name}") as advance:
                io.write(path, values, like=grid, progress=advance, **options.for_writing, **vars(legend))
    summary = {key: value for key, value in first.summary().items() if not key.endswith("_pixels")}
    summary |= {"classes": list(classes.values()), "frames": len(frames)}
    colours = first.legend.colours_over(label_colours(list(classes))) | first.colours()
    return first, Outcome(summary, colours, sorted(rows, key=lambda row: row["frame"]))


def _count(classes: dict[Any, dict[str, Any]], result: Result, index: int, frames: int) -> None:
    """Add a frame's result to the entries of the summary, which are kept by label."""
    for found in result.summary()["classes"]:
        if found["label"] not in classes:
            entry = {key: found[key] for key in ("label", "name") if key in found}
            classes[found["label"]] = entry | {"pixels": 0, "pixels_by_frame": [0] * frames}
        classes[found["label"]]["pixels"] += found["pixels"]
        classes[found["label"]]["pixels_by_frame"][index] = found["pixels"]
