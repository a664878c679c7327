"""The work behind each button. A job yields its outcomes as they are ready, the labels first."""

import copy
import functools
import html
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import bayesmorph
from bayesmorph.napari import files
from bayesmorph.napari.history import History, Marks, Settings, Step
from bayesmorph.napari.labeller import Labeller, as_levels, remembering
from bayesmorph.napari.source import Source
from bayesmorph.napari.strokes import Painting
from bayesmorph.results.verbs import Segment

MOST_PROBABILITIES = 1 << 25  # held at once; a larger image gets its uncertainty as it is viewed


@dataclass(frozen=True, eq=False)
class Request:
    """An image with all that the panel says about it. `colormap` is that of its strokes."""

    source: Source
    strokes: Painting
    colormap: Any
    history: History
    n_classes: int | None
    min_size: int | None
    names: Mapping[int, str]

    @functools.cached_property
    def snapshot(self) -> Painting:
        """The strokes as they were when the job began."""
        return self.strokes.snapshot()

    @functools.cached_property
    def marks(self) -> Marks:
        return Marks.of(self.snapshot)

    @property
    def settings(self) -> Settings:
        return Settings(self.source.mask_id, self.min_size)

    def segment(self, frame: int, start: bayesmorph.Result | None = None) -> bayesmorph.Result:
        """Return a frame's result from its strokes, as a correction of `start` if that is given."""
        seeds = self.snapshot.on(self.source, frame)
        return bayesmorph.segment(self.source.raster(frame), seeds=seeds, start=start, min_size=self.min_size)

    def record(self, results: dict[int, bayesmorph.Result], model: bayesmorph.Model, is_taught: bool) -> Step:
        """Add a step with the present strokes to the history, and return it."""
        step = Step(self.marks, self.settings, results, model, is_taught)
        self.history.add(step)
        return step


@dataclass(frozen=True, eq=False)
class Labels:
    """An array for each of the source's levels, one frame's result, and the model of its measurements."""

    source: Source
    suffix: str
    colormap: Any
    levels: list[Any]
    result: bayesmorph.Result
    model: bayesmorph.Model | None


@dataclass(frozen=True, eq=False)
class Report:
    """Text for the panel, and the colour that its table gives each class."""

    html: str
    colours: dict[Any, str]


@dataclass(frozen=True, eq=False)
class Uncertainty:
    source: Source
    levels: list[Any]


Outcome = Labels | Report | Uncertainty


def segment(*requests: Request) -> Iterator[Outcome]:
    """Start afresh: learn one model from the strokes of all the requests, or else from the frame on view."""
    painted = [request for request in requests if request.snapshot.frames]
    if not painted:
        request = requests[-1]
        frame = request.source.frame_on_view
        result = bayesmorph.segment(
            request.source.raster(frame), request.n_classes, min_size=request.min_size
        )
        yield from _shown(request, request.record({frame: result}, result.model, is_taught=False))
    elif len({code for request in painted for code in request.marks.classes}) == 1:
        yield Report("<p>Now pick another label, and paint a second class.</p>", {})
    else:
        yield from _taught(painted)


def _taught(requests: Sequence[Request]) -> Iterator[Outcome]:
    """Yield the outcomes of one model for all frames that have strokes."""
    examples = [(request, frame) for request in requests for frame in request.snapshot.frames]
    if len(examples) == 1:
        request, frame = examples[0]
        result = request.segment(frame)
        yield from _shown(request, request.record({frame: result}, result.model, is_taught=True))
        return
    model = bayesmorph.fit(
        [request.source.raster(frame) for request, frame in examples],
        seeds=[request.snapshot.on(request.source, frame) for request, frame in examples],
        min_size=requests[0].min_size,
    )
    for request in requests:
        results = {
            frame: request.segment(frame, start=model.apply(request.source.raster(frame), warn=False))
            for frame in request.snapshot.frames
        }
        yield from _shown(request, request.record(results, model, is_taught=True))


def correct(request: Request) -> Iterator[Outcome]:
    """Mend the last result by the strokes since. After an undo or a redo, bring back the result of then."""
    marks, history = request.marks, request.history
    if known := history.made_with(marks, request.settings):
        yield from _shown(request, known)
        return
    earlier = history.before(marks)
    # While strokes are still naming the classes, each new one changes what the others mean.
    if earlier is None or not marks.places or (earlier.is_taught and marks.classes - earlier.marks.classes):
        yield from segment(request)
        return
    labeller = Labeller(request.source, earlier.results, earlier.is_taught)
    frames = marks.changed_frames(earlier.marks) if earlier.settings == request.settings else [*marks.places]
    # Without a minimum size, a correction keeps that of its start. So one that was taken off is set to 1.
    mender = replace(request, min_size=1) if earlier.settings.min_size and not request.min_size else request
    corrected = {frame: mender.segment(frame, start=labeller.result_at(frame, 0)) for frame in frames}
    step = request.record(earlier.results | corrected, corrected[frames[-1]].model, earlier.is_taught)
    yield from _shown(request, step)


def apply(request: Request, model: bayesmorph.Model) -> Iterator[Outcome]:
    """Label the image with a model. Strokes can then correct the result."""
    frame = request.source.frame_on_view
    result = model.apply(request.source.raster(frame))
    yield from _shown(request, request.record({frame: result}, model, is_taught=False))


def apply_to_folder(model: bayesmorph.Model, paths: list[Path], folder: Path) -> Iterator[Outcome]:
    """Label files one by one, and report after each."""
    written = 0
    remarks = ""
    for path, (is_written, notes) in zip(paths, files.label_files(model, paths, folder), strict=True):
        written += is_written
        subject = path.name if is_written else f"{path.name} failed"
        for note in notes:
            remark = html.escape(f"{subject}: {note}")
            remarks += f"<p>{remark}</p>"
        yield Report(f"<p>Labelled {written} of {len(paths)} files.</p>{remarks}", {})


def clean(source: Source, colormap: Any, verb: Any) -> Iterator[Outcome]:
    """Clean each frame and level by itself, with `verb`: `bayesmorph.clean`, or a model's `apply`."""
    result_at = remembering(lambda frame, level: verb(source.raster(frame, level)))
    levels = as_levels(source, lambda frame, level: result_at(frame, level).labels)
    result = result_at(source.frame_on_view, 0)
    yield Labels(source, "cleaned", colormap, levels, result, None)
    yield _report(source, source.frame_on_view, result)


def _shown(request: Request, step: Step) -> Iterator[Outcome]:
    """Yield the labels, the report and the uncertainty of a step."""
    source = request.source
    labeller = Labeller(source, step.results, seeded=bool(step.marks.places) or step.is_taught)
    frame = labeller.nearest_reference(source.frame_on_view)
    result = copy.copy(step.results[frame])  # so that the names stay out of the history
    result.model = _named(result.model, request.names)
    levels = as_levels(source, lambda frame, level: labeller.result_at(frame, level).labels)
    yield Labels(source, "classes", request.colormap, levels, result, _named(step.model, request.names))
    yield _report(source, frame, result)
    is_large = math.prod(source.shape()) * len(result.classes) > MOST_PROBABILITIES
    if is_large and source.n_frames == 1 and not source.is_lazy:
        lazy = source.lazily()
        labeller = Labeller(lazy, {frame: result.model.apply(lazy.raster(frame), warn=False)})
    levels = as_levels(labeller.source, lambda frame, level: _uncertainty(labeller.result_at(frame, level)))
    yield Uncertainty(source, levels)
    labeller.warm_up()


def _named(model: bayesmorph.Model, names: Mapping[int, str]) -> bayesmorph.Model:
    """Return the model with these names for its classes, over any that it has."""
    verb = model.kind
    if not names or not isinstance(verb, Segment):
        return model
    return replace(model, kind=verb.named({**verb.names_by_code, **names}))


def _report(source: Source, frame: int, result: bayesmorph.Result) -> Report:
    heading = f"<p>In frame {frame}:</p>" if source.n_frames > 1 else ""
    # Lazy labels have no table, and their colours could cost a pass.
    return Report(heading + result._repr_html_(), {} if source.is_lazy else result.colours())


def _uncertainty(result: bayesmorph.Result) -> Any:
    """Return one less the probability of each pixel's likeliest class; 0 where it is masked."""
    planes = np.moveaxis(result.probabilities(), -1, 0)
    return np.nan_to_num(1 - functools.reduce(np.maximum, planes))
