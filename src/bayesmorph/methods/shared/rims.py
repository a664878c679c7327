"""False rims: a blurred edge between two classes passes through the values of a third."""

import numpy as np

from bayesmorph.kernels import filters
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.feature_sample import FeatureSample, interior, interior_share
from bayesmorph.methods.shared.gaussians import Gaussians, moments_of_ids

WIDTH = 3
MOST_CLASSES = 16
BLEND = 2.0  # how much further from their mean, in squares, rims lie than the insides of regions


def intermediates(means: Array) -> Array:
    """Return a table whose `[a, m, b]`, by id, says whether a blend of classes a and b can pass for m."""
    to_middle = means[None, :, None] - means[:, None, None]
    across = means[None, None] - means[:, None, None]
    span = np.maximum(np.square(across).sum(axis=-1), 1e-12)
    along = (to_middle * across).sum(axis=-1) / span
    aside = np.square(to_middle).sum(axis=-1) / span - along**2
    return np.pad((along > 0.05) & (along < 0.95) & (aside < 0.1), (1, 0))


def are_possible(means: Array) -> bool:
    return 2 < len(means) <= MOST_CLASSES and bool(intermediates(means).any())


def has_rims(sample: FeatureSample, ids: Array, means: Array) -> bool:
    """Return whether a sample has blurred edges, wide regions, and a class that lies between two others."""
    if not are_possible(means) or interior_share(ids) < 0.6:
        return False
    if not 0.15 < _edge_blur(sample, ids, means) < 0.5:
        return False
    # A class that is thin everywhere is real: there is nothing else for it to be.
    sizes = np.bincount(ids.ravel(), minlength=len(means) + 1)[1:]
    inner_sizes = np.bincount(_inner_ids(ids).ravel(), minlength=len(means) + 1)[1:]
    return bool((inner_sizes > 0.05 * sizes).all()) and _are_blends(sample, ids, means)


def _inner_ids(ids: Array) -> Array:
    """Return the ids, with 0 for the pixels that lie near enough to an edge to be mixed by it."""
    inner: Array = ids * interior(ids, 2)
    return inner


def _are_blends(sample: FeatureSample, ids: Array, means: Array) -> bool:
    """Return whether the rims run through all values between two classes. A real layer stays at its own."""
    flat, points = ids.reshape(-1), sample.points
    on_rims = np.flatnonzero(dissolved(ids, points, means, intermediates(means)) != ids)
    if not len(on_rims):
        return False
    inside = np.flatnonzero(_inner_ids(ids))

    def errors(places: Array) -> Array:
        own_means = means[flat[places] - 1].T
        squares: Array = np.square(points[:, places] - own_means).sum(axis=0)
        return squares

    return bool(np.median(errors(on_rims)) > BLEND * np.median(errors(inside)))


def _edge_blur(sample: FeatureSample, ids: Array, means: Array) -> float:
    """Return how far pixels beside an edge lie towards the class across it: 0 if edges are sharp."""
    pairs = sample.pairs(1)
    first = ids.take(pairs.firsts).astype(np.intp) - 1
    second = ids.take(pairs.seconds).astype(np.intp) - 1
    across = means[second] - means[first]
    expected = np.vdot(across, across)
    return float(1 - np.vdot(sample.differences(1).T, across) / expected) / 2 if expected else 0.0


def pure_means(sample: FeatureSample, ids: Array, classes: Gaussians) -> Array:
    """Return the classes' means over the pixels that no edge has mixed."""
    sums = moments_of_ids(sample.points, _inner_ids(ids), len(classes))
    return Gaussians.from_moments(sums, True, sample.features.floor, classes).means


def dissolved(ids: Array, points: Array, means: Array, between: Array) -> Array:
    """Return the ids with each pixel of a rim joined to the nearer class beside it."""
    out = ids.copy()
    filters.dissolve_rims(ids, points, means, between, WIDTH, out)
    return out
