"""The steps that `segment` and `fit` share: reading some of their keywords, and making a fit a model."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from bayesmorph.core.codes import id_type
from bayesmorph.core.sample import thinned
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.contract import Fit, SegmentMethod
from bayesmorph.results.result import Model
from bayesmorph.results.verbs import Segment

MOST_PAIRS = 5  # that a note lists
ORDERING_PIXELS = 1 << 14  # enough to tell which class is the brighter, unless one is rare


def check_takes_priors(settings: SegmentMethod, priors: Any) -> None:
    """Refuse priors for a method that would ignore them."""
    if priors is not None and settings.name != "auto":
        raise ValueError(f'only method="auto" takes priors, not {settings.name!r}')


def first_draw(rng: int | np.random.Generator | None) -> int:
    """Return the whole number that seeds every random draw of a fit."""
    if isinstance(rng, int):
        return _first_draw_of_seed(rng)
    return int(np.random.default_rng(rng).integers(1 << 31))


@lru_cache(maxsize=8)
def _first_draw_of_seed(seed: int) -> int:
    """Return a seed's first draw. It is kept, since a new generator takes a hundredth of a small fit."""
    return first_draw(np.random.default_rng(seed))


def names_in(seeds: Any) -> dict[int, str]:
    """Return the names that seeds give their codes. Only a `Raster` has any."""
    return dict(getattr(seeds, "class_names", None) or {})


def codes_of(fit: Fit, seeds_codes: Array | None, has_priors: bool) -> Array:
    """Return the label of each of the predictor's ids."""
    if seeds_codes is not None:
        return seeds_codes[fit.supervision.order] if fit.supervision else seeds_codes
    labels = np.arange(1, fit.classes + 1, dtype=id_type(fit.classes))
    if has_priors:
        return labels
    # The classes are ordered by their means. One that the sample lacks keeps its place.
    assert fit.labelled is not None
    values, ids = fit.labelled
    first_band = values[0]
    if len(ids) > ORDERING_PIXELS and _has_every_class(thinned(ids, ORDERING_PIXELS), fit.classes):
        ids, first_band = thinned(ids, ORDERING_PIXELS), thinned(first_band, ORDERING_PIXELS)
    counts = np.bincount(ids, minlength=fit.classes + 1)[1:]
    sums = np.bincount(ids, first_band.astype(float), fit.classes + 1)[1:]
    met = np.flatnonzero(counts)
    darkest_first = met[np.argsort(sums[met] / counts[met], kind="stable")]
    labels[darkest_first] = met + 1
    return labels


def _has_every_class(ids: Array, classes: int) -> bool:
    return bool(np.bincount(ids, minlength=classes + 1)[1:].all())


def code_table(codes: Array) -> Array:
    """Return the codes after the 0 that masked pixels get."""
    return np.concatenate([np.zeros(1, codes.dtype), codes])


def model_of(
    fit: Fit, verb: Segment, ndim: int, method: str, names: Mapping[int, str], notes: list[str]
) -> Model:
    """Return the model, with the classes' `names` and how the seeds fared. Each note is also a warning."""
    codes = verb.codes[1:]
    class_names = tuple(map(names.get, codes.tolist())) if names else None
    verb = replace(verb, names=class_names, held_out=None)
    notes = [*notes, *fit.notes]
    details = {}
    if fit.supervision:
        accuracies = fit.supervision.accuracies()
        if any(accuracy is not None for accuracy in accuracies):
            verb = replace(verb, held_out=accuracies)
        details["confused"] = np.sort(codes)[fit.supervision.confused()].tolist()
        if details["confused"]:
            notes.append(_confusion_note(details["confused"], names))
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return Model(verb, ndim, fit.predictor, fit.report(method, notes) | details)


def _confusion_note(pairs: list[list[int]], names: Mapping[int, str]) -> str:
    shown = ", ".join(
        " and ".join(str(names.get(code, code)) for code in pair) for pair in pairs[:MOST_PAIRS]
    )
    if len(pairs) > MOST_PAIRS:
        shown += f", and {len(pairs) - MOST_PAIRS} more pairs"
    return f"the seeds do not tell apart classes {shown}; mark more of them, or merge them"
