"""The work behind each button. A job yields its outcomes as they are ready, the labels first."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import bayesmorph
from bayesmorph.napari.frames import ArrayAt, as_levels, remembering
from bayesmorph.napari.source import Source
from bayesmorph.napari.strokes import Strokes

MOST_PROBABILITIES = 1 << 25  # held at once; a larger image gets its uncertainty as it is viewed
# Gives the result of a frame at a level.
ResultAt = Callable[[int, int], bayesmorph.Result]


@dataclass(frozen=True, eq=False)
class Labels:
    """An array for each of the source's levels, and the result of the frame on view."""

    levels: list[Any]
    result: bayesmorph.Result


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
        fitted = bayesmorph.segment(source.raster([source.frame_on_view]), n_classes)
        yield from _measured(source, fitted.model, {source.frame_on_view: fitted})
    elif strokes.has_one_class():
        yield Report("<p>Now pick another label, and paint a second class.</p>", {})
    else:
        frames = strokes.frames
        fitted = bayesmorph.segment(source.raster(frames), seeds=strokes.seeds(source, frames))
        if len(frames) == 1:
            yield from _measured(source, fitted.model, {frames[0]: fitted})
        else:
            rows = source.shape()[0]
            labels = {t: fitted.labels[at * rows : (at + 1) * rows] for at, t in enumerate(frames)}
            yield from _measured(source, fitted.model, {}, labels)


def apply(source: Source, model: bayesmorph.Model) -> Iterator[Outcome]:
    if model.verb == "clean":
        yield from _labelled(source, _applying(source, model), {})
    else:
        yield from _measured(source, model, {})


def clean(source: Source, nodata: float | None) -> Iterator[Outcome]:
    """Each frame and level is cleaned by a fit of its own."""
    cleaned = remembering(lambda t, level: bayesmorph.clean(source.raster([t], level), nodata=nodata))
    yield from _labelled(source, cleaned, {})


def _applying(source: Source, model: bayesmorph.Model) -> ResultAt:
    return remembering(lambda t, level: model.apply(source.raster([t], level)))


def _unless_known(known: dict[int, Any], compute: ArrayAt) -> ArrayAt:
    """`known` has some frames of the finest level."""
    return lambda t, level: known[t] if t in known and not level else compute(t, level)


def _measured(
    source: Source, model: bayesmorph.Model, results: dict[int, Any], labels: dict[int, Any] | None = None
) -> Iterator[Outcome]:
    """The outcomes of a model of measurements, whose fit gave some frames' `results`, or just `labels`."""
    result_at = _unless_known(results, _applying(source, model))
    yield from _labelled(source, result_at, labels or {})
    floats = math.prod(source.shape()) * len(result_at(source.frame_on_view, 0).classes)
    if floats > MOST_PROBABILITIES and not source.is_lazy:
        source = source.lazily()
        result_at = _applying(source, model)
    yield Uncertainty(as_levels(source, lambda t, level: _uncertainty(result_at(t, level))))


def _labelled(source: Source, result_at: ResultAt, known: dict[int, Any]) -> Iterator[Outcome]:
    result = result_at(source.frame_on_view, 0)
    yield Labels(as_levels(source, _unless_known(known, lambda t, level: result_at(t, level).labels)), result)
    heading = f"<p>In frame {source.frame_on_view}:</p>" if source.n_frames > 1 else ""
    # Lazy labels have no table, and their colours could cost a pass.
    yield Report(heading + result._repr_html_(), {} if source.is_lazy else result.colours())


def _uncertainty(result: bayesmorph.Result) -> Any:
    """One less the probability of a pixel's likeliest class; 0 where it is masked."""
    planes = np.moveaxis(result.probabilities(), -1, 0)
    return np.nan_to_num(1 - functools.reduce(np.maximum, planes))
