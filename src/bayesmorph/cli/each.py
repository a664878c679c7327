"""`--each`: label the frames of a file in turn, and write them as one stack."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from bayesmorph import io
from bayesmorph.api.timelapse import TimeLapse
from bayesmorph.cli.options import Options
from bayesmorph.cli.tasks import Task
from bayesmorph.cli.terminal import Terminal
from bayesmorph.inputs.interpretation import as_measurements, interpret
from bayesmorph.io.frames import Frames, spool_beside
from bayesmorph.io.job import Kind
from bayesmorph.io.writing import Legend
from bayesmorph.results.result import Result
from bayesmorph.video import is_blank


class Following:
    """Stands in for `segment`: it fits the first frame that varies, and then follows those classes."""

    def __init__(self, segment: Callable[..., Result]) -> None:
        self._segment = segment
        self._lapse: TimeLapse | None = None

    def __call__(self, frame: io.Raster, *, seeds: Any = None, **keywords: Any) -> Result | None:
        if self._lapse is not None:
            return self._lapse.apply(frame, **keywords)
        reading = {name: keywords.get(name) for name in ("mask", "nodata", "spacing", "wrap")}
        if is_blank(as_measurements(interpret(frame, ..., **reading)).image):
            return None
        first = self._segment(frame, seeds=seeds, **keywords)
        self._lapse = TimeLapse(first, self._segment, seeded=seeds is not None)
        return first


def label_each(
    frames: Frames,
    label: Callable[[io.Raster], Result | None],
    task: Task,
    options: Options,
    terminal: Terminal,
) -> tuple[Result, dict[str, Any]]:
    """Write the labels and probabilities. Returns the first result, and the summary of them all."""
    first, pixels = None, defaultdict[Any, list[int]](lambda: [0] * len(frames))
    names: dict[Any, dict[str, str]] = {}
    outputs: dict[Kind | None, Path | None] = {None: task.labels, "probabilities": task.probabilities}
    paths = {kind: path for kind, path in outputs.items() if path}
    with ExitStack() as stack:
        spools = {kind: stack.enter_context(spool_beside(path, len(frames))) for kind, path in paths.items()}
        with terminal.progress(f"Labelling {task.source.name}") as advance:
            for index, frame in enumerate(frames):
                if (result := label(frame)) is None:
                    continue
                if first is None:
                    first, grid = result, frames.grid(result.source)
                    for blank in range(index if task.probabilities else 0):
                        spools["probabilities"].put(blank, result.probabilities() * np.nan)
                if task.probabilities and result.classes != first.classes:
                    raise ValueError(
                        f"frame {index} has other classes than the first, so their probabilities cannot "
                        "share a file"
                    )
                for kind, spool in spools.items():
                    spool.put(index, result.probabilities() if kind else result.labels)
                for entry in result.summary()["classes"]:
                    pixels[entry["label"]][index] = entry["pixels"]
                    if "name" in entry:
                        names[entry["label"]] = {"name": entry["name"]}
                advance(index + 1, len(frames))
        if first is None:
            raise ValueError(
                f"no frame of {task.source} has pixels that differ, so there is nothing to classify"
            )
        for kind, path in paths.items():
            legend = Legend(kind).completed_by(first)
            with terminal.progress(f"Writing {path.name}") as advance:
                io.write(
                    path,
                    spools[kind].stacked(frames.position(grid, with_bands=legend.kind == "cleaned")),
                    like=grid,
                    overwrite=options.overwrite,
                    creation_options=options.co,
                    memory=options.memory,
                    progress=advance,
                    **vars(legend),
                )
    summary = {key: value for key, value in first.summary().items() if not key.endswith("_pixels")}
    classes = [
        {"label": code, **names.get(code, {}), "pixels": sum(counts), "pixels_by_frame": counts}
        for code, counts in pixels.items()
    ]
    return first, summary | {"classes": classes, "frames": len(frames)}
