"""False rims: a blurred edge between two classes passes through the values of a third."""

import numpy as np

from bayesmorph.features.residuals import Residuals, interior
from bayesmorph.kernels import filters
from bayesmorph.kernels.compiler import Array

WIDTH = 3
MOST_CLASSES = 16


def intermediates(means: Array) -> Array:
    """`[a, m, b]`, by id: whether a blend of classes a and b can pass for class m."""
    to_middle, across = means[None, :, None] - means[:, None, None], means[None, None] - means[:, None, None]
    span = np.maximum(np.square(across).sum(axis=-1), 1e-12)
    along = (to_middle * across).sum(axis=-1) / span
    aside = np.square(to_middle).sum(axis=-1) / span - along**2
    return np.pad((along > 0.05) & (along < 0.95) & (aside < 0.1), (1, 0))


def has_rims(ids: Array, means: Array, residuals: Residuals) -> bool:
    """Blurred edges, regions wider than a rim, and a class that lies between two others."""
    is_blurred = 0.15 < residuals.edge_blur < 0.5 and residuals.interior > 0.6
    if not (is_blurred and 2 < len(means) <= MOST_CLASSES and intermediates(means).any()):
        return False
    # A class that is thin everywhere is real: there is nothing else for it to be.
    inner, every = (
        np.bincount(x.ravel(), minlength=len(means) + 1)[1:] for x in (ids * interior(ids, 2), ids)
    )
    return bool((inner > 0.05 * every).all())


def dissolved(ids: Array, points: Array, means: Array, between: Array) -> Array:
    filters.dissolve_rims(ids, points, means, between, WIDTH, out := ids.copy())
    return out
