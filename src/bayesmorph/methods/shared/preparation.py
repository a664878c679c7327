"""Getting an image ready to segment: its usable bands, its seeds, and how many classes it can have."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayesmorph.core.image import Image, Window
from bayesmorph.core.sample import PixelSample, lattice, sample_pixels, search, used_pixels
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.contract import Fit, Measurements
from bayesmorph.methods.shared.features import Transform
from bayesmorph.methods.shared.gaps import gaps_note, with_gaps_filled
from bayesmorph.methods.shared.seeds import MOST_CLASSES, read_seeds

SAMPLED_PIXELS = 1 << 15  # a class of 0.1 % of the pixels gets about 30 of them
RARE_PIXELS = 64  # that join the sample from each search for other values


def _bands_with_values(image: Image) -> tuple[int, ...]:
    """Return the bands that have any value. One that is missing everywhere would mask every pixel."""

    def present(part: Image) -> Array:
        values, valid = part.values_and_validity()
        if valid is None:
            return np.ones(len(values), bool)
        return np.broadcast_to(valid.reshape(len(valid), -1).any(axis=1), len(values))

    if not image.may_lack_bands:
        return tuple(range(image.n_bands))
    found = present(image.load_strided(lattice(image.shape, 1024)))
    if not found.all() and found.any():
        # The lattice can miss a sparse band, but such a band would mask nearly every pixel too.
        found = present(image.load_strided(lattice(image.shape, 1 << 18)))
    return tuple(np.flatnonzero(found | ~found.any()).tolist())


def _varied_sample(image: Image, wanted: int) -> PixelSample:
    """Return the pixel sample. While it has fewer distinct values than `wanted`, others are searched for."""
    found = sample_pixels(image, SAMPLED_PIXELS)
    while len(found.places) < image.size:
        met = _distinct_values(found.values, wanted)
        if met.shape[1] >= wanted:
            break
        others = search(image, partial(_differs_from_all, met), RARE_PIXELS)
        if not len(others.places):
            break
        values = np.hstack([found.values, others.values])
        places = np.hstack([found.places, others.places])
        found = PixelSample(values, places)
    return found


def _differs_from_all(values: Array, window: Window) -> Array:
    """Return which used pixels of a window have none of some (bands, n) values."""
    differs = window.used.copy()
    for value in values.T.astype(float):
        differs &= ~window.equals(value)
    return differs


def _distinct_values(values: Array, enough: int) -> Array:
    """Return the different pixels among (bands, n) values, but no more than `enough`."""
    some = values[:, :: 1 + values.shape[1] // 256]
    places = {value: place for place, value in enumerate(some[0].tolist())}
    if len(places) >= enough:
        return some[:, list(places.values())[:enough]]
    found = values[:, :0]
    while values.shape[1] and found.shape[1] < enough:
        found = np.hstack([found, values[:, :1]])
        values = values.compress((values != values[:, :1]).any(axis=0), axis=1)
    return found


def _count_distinct(values: Array, enough: int) -> int:
    """Return how many different pixels there are, counted no further than `enough`."""
    return int(_distinct_values(values, enough).shape[1])


def _classes_of_priors(count: int, asked: int | None) -> int:
    if not 2 <= count <= MOST_CLASSES:
        raise ValueError(f"priors needs 2 to {MOST_CLASSES} classes on its last axis, not {count}")
    if asked not in (None, count):
        raise ValueError(f"priors has {count} classes on its last axis, but n_classes or seeds has {asked}")
    return count


def prepare(
    image: Image, n_classes: int | None, transform: Transform, seeds: Any, rng: int, fills: bool = False
) -> tuple[Measurements, list[str]]:
    """Return the problem to fit, and what the user should be told."""
    image = replace(image, bands=_bands_with_values(image))
    image = with_gaps_filled(image) if fills else image
    lost = gaps_note(image)
    if lost and not used_pixels(image, SAMPLED_PIXELS).places.size:
        raise ValueError(lost)
    wanted = n_classes or 2
    found = _varied_sample(image, wanted)
    varies = found.values.min(axis=1) < found.values.max(axis=1)
    if varies.any() and not varies.all():
        image = replace(image, bands=tuple(np.compress(varies, image.bands or ()).tolist()))
        found = PixelSample(found.values[varies], found.places)
        image = with_gaps_filled(image) if fills else image
    marked = None
    notes = [lost] if lost else []
    if seeds is not None:
        marked = read_seeds(image, seeds)
        codes = marked.codes
        if marked.hidden:
            notes.append(f"seeds {marked.hidden} lie only on masked pixels, so those classes are left out")
        if n_classes not in (None, len(codes)):
            raise ValueError(f"n_classes is {n_classes}, but seeds marks {len(codes)}; mark every class")
        n_classes = len(codes)
    if image.priors is not None:
        n_classes = _classes_of_priors(image.priors.shape[-1], n_classes)
    elif seeds is None:
        distinct = _count_distinct(found.values, wanted)
        if distinct < wanted:
            plural = "value" if distinct == 1 else "values"
            notes.append(f"the image has only {distinct} distinct {plural}, so it gets as many classes")
            n_classes = distinct
    return Measurements.of(image, found, transform, n_classes, marked, rng), notes


def fit_freely(problem: Measurements, fit: Callable[[Measurements], Fit]) -> Fit | None:
    """Return the `fit` without the seeds and priors, or None unless that gives as many classes as they."""
    count = problem.n_classes or 1
    if count == 1 or _count_distinct(problem.pixels.values, count) < count:
        return None
    found = fit(replace(problem, seeds=None, image=replace(problem.image, priors=None)))
    return found if found.classes == count else None


def border_note(corners: Array, values: Array, ids: Array) -> list[str]:
    """Return a note if a class is just the constant value that two of the image's `corners` have."""
    listed = corners.T.tolist()
    for corner in corners.T:
        if listed.count(corner.tolist()) < 2:
            continue
        border = (values == corner[:, None]).all(axis=0)
        owner = ids == np.bincount(ids[border], minlength=1).argmax()
        if border.sum() > 0.9 * owner.sum() > 0 and _count_distinct(values[:, ~owner], 16) == 16:
            return [constant_class_note(corner)]
    return []


def constant_class_note(measurements: Array) -> str:
    value = f"{float(measurements[0]):g}"
    return (
        f"one class is only a constant border of {value}; if it is not data, give nodata={value} (--nodata)"
    )
