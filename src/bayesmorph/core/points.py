"""Pixels as the kernels take them: float32 (features, n), with each row padded to whole vectors."""

import math
from functools import lru_cache

import numpy as np

from bayesmorph.core.image import Window
from bayesmorph.core.smoothing import radii, smooth
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array, aligned_empty, rounded_up


def padded_length(n: int) -> int:
    """Return the length of a row that holds `n` points in whole vectors.

    It is never a multiple of half a page, since such rows would compete for one place in the cache.
    """
    length = rounded_up(n, BYTE_LANES)
    return length if length % 512 else length + BYTE_LANES


def empty_points(rows: int, n: int) -> Array:
    """Return room for float32 (rows, n), with zeros added to each row to fill whole vectors."""
    points = aligned_empty((rows, padded_length(n)), np.float32)
    points[:, n:] = 0
    return points


def pad(array: Array) -> Array:
    """Return a float32 copy of an array, with zeros added to the last axis to fill whole vectors."""
    n = array.shape[-1]
    padded = aligned_empty((*array.shape[:-1], padded_length(n)), np.float32)
    padded[..., :n] = array
    padded[..., n:] = 0
    return padded


@lru_cache(maxsize=16)
def ones(n: int) -> Array:
    """Return the weights of `n` points that count alike. The array is shared, so nothing may write to it."""
    return np.ones(n, np.float32)


def as_bands(points: Array, shape: tuple[int, ...]) -> Array:
    """Return a view of a window's padded points as (features, z, y, x)."""
    return points[:, : math.prod(shape)].reshape(-1, *shape)


def smoothed_points(
    points: Array, window: Window, sigma: float, ndim: int, max_radius: int | None = None
) -> Array:
    """Return a window's padded points after `smooth`; the very same array if the blur changes nothing."""
    if not any(radii(sigma, window.spacing, ndim)):
        return points
    out = empty_points(len(points), math.prod(window.shape))
    bands, blurred = as_bands(points, window.shape), as_bands(out, window.shape)
    smooth(bands, window.valid, sigma, window.spacing, ndim, blurred, max_radius=max_radius)
    return out
