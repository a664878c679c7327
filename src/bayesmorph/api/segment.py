"""Measurements to classes."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from bayesmorph import methods
from bayesmorph.core.codes import id_type
from bayesmorph.core.sample import thinned
from bayesmorph.inputs.interpretation import (
    Axis,
    ChannelAxis,
    as_measurements,
    interpret,
    without_zero_background,
)
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared import preparation
from bayesmorph.methods.shared.contract import Fit, Measurements, SegmentMethod, check_number
from bayesmorph.methods.shared.features import Transform
from bayesmorph.methods.shared.min_size import MinimumSize
from bayesmorph.methods.shared.seeds import MOST_CLASSES
from bayesmorph.results.result import Model, Result
from bayesmorph.results.verbs import Bands, Ranges, Segment

MOST_PAIRS = 5  # that a note lists


def segment(
    image: Any,
    n_classes: int | None = None,
    *,
    method: str | SegmentMethod = "auto",
    channel_axis: ChannelAxis = ...,
    transform: Transform = None,
    seeds: Any = None,
    priors: Any = None,
    min_size: int | str | None = None,
    connectivity: int | None = None,
    mask: Any = None,
    nodata: float | None = None,
    spacing: Sequence[float] | None = None,
    wrap: Axis | Sequence[Axis] | None = None,
    rng: int | np.random.Generator | None = 0,
    threads: int | None = None,
) -> Result:
    """Turn measurements into classes.

    Parameters
    ----------
    image
        A NumPy, xarray or Dask array, or a `Raster`, with 2 or 3 spatial axes and perhaps one of bands.
    n_classes
        From 1 to 255. None estimates it.
    method
        "auto", "mixture", "morphology", "icm", "chain" or "meanfield", or that method's settings.
    channel_axis
        The axis of the bands, or None for none. Three axes need it unless metadata or `spacing` settles it.
    transform
        "log", "sqrt", an exponent, "standardize-bands" or "standardize-pixels", or several in order.
    seeds
        An array of the spatial shape, 0 except where it marks a pixel with its class's code. With the default
        method a marked pixel keeps its code. A `Raster`'s class names carry over.
    priors
        Each class's prior probability at each pixel, such as an atlas. The classes come last.
    min_size, connectivity
        As for `clean`. A patch that holds a marked pixel stays.
    mask
        True where a pixel is used. NaN, infinity and `nodata` in any band mask a pixel too.
    nodata
        The value that marks a missing pixel.
    spacing
        The pixel size along each spatial axis, in array order.
    wrap
        The periodic axes.
    rng
        The seed of every random draw.
    threads
        How many to use; all cores by default. The labels do not depend on it.

    Returns
    -------
    Result
        Its labels are 1 to K in order of their mean in the first band, or of the priors; or the seeds'
        codes. They are 0 where masked.
    """
    settings = methods.resolve("segment", method)
    check_number("n_classes", n_classes, 1, MOST_CLASSES, whole=True)
    given = without_zero_background(
        as_measurements(interpret(image, channel_axis, mask, nodata, spacing, wrap))
    ).with_priors(priors)
    if priors is not None and settings.name != "auto":
        raise ValueError(f'only method="auto" takes priors, not {settings.name!r}')
    smallest = MinimumSize(min_size, given, connectivity)
    drawn = None if seeds is None else given.on_grid("seeds", seeds)
    seed = _first_draw(rng) if isinstance(rng, int) else _first_draw.__wrapped__(rng)
    problem, notes = preparation.prepare(given.image, n_classes and int(n_classes), transform, drawn, seed)
    fit = settings.fit_segment(problem)
    notes += fit.notes
    codes, named = _codes(problem, fit), getattr(seeds, "class_names", None) or {}
    names = tuple(named.get(code) for code in codes.tolist()) if named else None
    fit = smallest.on_classes(fit, codes)
    held_out, details = None, {}
    if fit.supervision:
        given = replace(given, image=replace(given.image, seeds=drawn))
        held_out, confused = fit.supervision.accuracies(), np.sort(codes)[fit.supervision.confused()].tolist()
        details = {"confused": confused}
        notes += [_confusion_note(confused, named)] if confused else []
    elif fit.labelled and not fit.notes:
        notes += preparation.border_note(problem.pixels.values[:, [0, -1]], *fit.labelled)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    table = np.concatenate([np.zeros(1, codes.dtype), codes])
    bands, ranges = Bands.of(given, problem.image.bands), Ranges.of(problem.pixels.values)
    verb = Segment(table, bands, ranges, names, held_out, priors is not None)
    model = Model(verb, given.image.ndim, fit.predictor, fit.report(settings.name, notes) | details)
    return Result(model, given, threads)


@lru_cache(maxsize=16)
def _first_draw(rng: int | np.random.Generator | None) -> int:
    """Cached for a whole number only, which always gives the same draw. Making a generator is slow."""
    return int(np.random.default_rng(rng).integers(1 << 31))


def _codes(problem: Measurements, fit: Fit) -> Array:
    """The label of each of the predictor's ids."""
    if problem.seeds is not None:
        return problem.seeds.codes[fit.supervision.order] if fit.supervision else problem.seeds.codes
    if problem.image.priors is not None:
        return np.arange(1, fit.classes + 1, dtype=id_type(fit.classes))
    assert fit.labelled is not None
    return _ordered_by_mean(fit.classes, *fit.labelled)


def _confusion_note(pairs: list[list[int]], names: Mapping[int, str]) -> str:
    shown = [" and ".join(str(names.get(code, code)) for code in pair) for pair in pairs[:MOST_PAIRS]]
    rest = f", and {len(pairs) - MOST_PAIRS} more pairs" * (len(pairs) > MOST_PAIRS)
    return f"the seeds do not tell apart classes {', '.join(shown)}{rest}; mark more of them, or merge them"


def _ordered_by_mean(classes: int, values: Array, ids: Array) -> Array:
    """The label of each id. A class that the sample lacks keeps its place."""
    ids, first_band = thinned(ids, 8192), thinned(values[0], 8192)
    counts = np.bincount(ids, minlength=classes + 1)[1:]
    sums = np.bincount(ids, first_band.astype(float), classes + 1)[1:]
    labels, met = np.arange(1, classes + 1, dtype=id_type(classes)), np.flatnonzero(counts)
    labels[met[np.argsort(sums[met] / counts[met], kind="stable")]] = met + 1
    return labels
