"""The work behind each button. A job yields its outcomes as they are ready, the labels first."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import bayesmorph
from bayesmorph.napari.labeller import ArrayAt, Labeller, as_levels, remembering
from bayesmorph.napari.source import Source
from bayesmorph.napari.strokes import Strokes

MOST_PROBABILITIES = 1 << 25  # held at once; a larger image gets its uncertainty as it is viewed


@dataclass(frozen=True, eq=False)
class Labels:
    """An array for each of the source's levels, one frame's result, and the model of its measurements."""

    levels: list[Any]
    result: bayesmorph.Result
    model: bayesmorph.Model | None


@dataclass(frozen=True, eq=False)
class Report:
    """The table and the sentence, and the colour that the table gives each class."""

    html: str
    colours: dict[Any, str]


@dataclass(frozen=True, eq=False)
class Uncertainty:
    levels: list[Any]


Outcome = Labels | Report | Uncertainty


def segment(source: Source, n_classes: int | None, strokes: Strokes | None) -> Iterator[Outcome]:
    """Fit on the frames that have strokes, or else on the frame on view."""
    if strokes is None or not strokes.frames:
        frames, seeds = [source.frame_on_view], None
    elif strokes.has_one_class():
        yield Report("<p>Now pick another label, and paint a second class.</p>", {})
        return
    else:
        frames, seeds, n_classes = strokes.frames, strokes.seeds(source, strokes.frames), None
    fitted = bayesmorph.segment(source.raster(frames), n_classes, seeds=seeds)
    yield from _measured(Labeller(source, fitted.model, frames, fitted, seeded=seeds is not None))


def apply(source: Source, model: bayesmorph.Model) -> Iterator[Outcome]:
    yield from _measured(Labeller(source, model, [source.frame_on_view]))


def clean(source: Source, nodata: float | None, model: bayesmorph.Model | None = None) -> Iterator[Outcome]:
    """Without a model, each frame and level is cleaned by a fit of its own."""
    verb = bayesmorph.clean if model is None else model.apply
    result_at = remembering(lambda t, level: verb(source.raster([t], level), nodata=nodata))
    frame = source.frame_on_view
    yield from _labelled(source, lambda t, level: result_at(t, level).labels, frame, result_at(frame, 0))


def _measured(labeller: Labeller) -> Iterator[Outcome]:
    source = labeller.source
    frame = labeller.nearest_reference(source.frame_on_view)
    result = labeller.result_at(frame, 0)
    yield from _labelled(source, labeller.labels_at, frame, result, labeller.model)
    is_large = math.prod(source.shape()) * len(result.classes) > MOST_PROBABILITIES
    if is_large and source.n_frames == 1 and not source.is_lazy:
        labeller = Labeller(source.lazily(), labeller.model, [frame])
    yield Uncertainty(as_levels(labeller.source, lambda t, level: _uncertainty(labeller.result_at(t, level))))
    labeller.warm_up()


def _labelled(
    source: Source,
    labels_at: ArrayAt,
    frame: int,
    result: bayesmorph.Result,
    model: bayesmorph.Model | None = None,
) -> Iterator[Outcome]:
    yield Labels(as_levels(source, labels_at), result, model)
    heading = f"<p>In frame {frame}:</p>" if source.n_frames > 1 else ""
    # Lazy labels have no table, and their colours could cost a pass.
    yield Report(heading + result._repr_html_(), {} if source.is_lazy else result.colours())


def _uncertainty(result: bayesmorph.Result) -> Any:
    """One less the probability of a pixel's likeliest class; 0 where it is masked."""
    planes = np.moveaxis(result.probabilities(), -1, 0)
    return np.nan_to_num(1 - functools.reduce(np.maximum, planes))
