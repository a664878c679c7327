"""Gaussian smoothing that knows about masks and pixel sizes."""

import math
from functools import lru_cache

import numpy as np

from bayesmorph.grid.image import Spacing, Triple
from bayesmorph.kernels import filters
from bayesmorph.kernels.compiler import Array

LEAST = 0.3  # a narrower Gaussian leaves a pixel as it is
WIDEST = 4


def _deviations(sigma: float, spacing: Spacing, ndim: int) -> list[float]:
    """`sigma` counts in the smallest pixel size."""
    return [sigma * min(spacing) / step if axis >= 3 - ndim else 0.0 for axis, step in enumerate(spacing)]


def radii(sigma: float, spacing: Spacing, ndim: int) -> Triple:
    z, y, x = (min(math.ceil(2 * s), WIDEST) if s >= LEAST else 0 for s in _deviations(sigma, spacing, ndim))
    return z, y, x


@lru_cache(maxsize=32)
def _taps(sigma: float, spacing: Spacing, ndim: int) -> tuple[Array, Array, Array]:
    z, y, x = (
        np.array([math.exp(-0.5 * (i / max(s, LEAST)) ** 2) * (i <= r) for i in range(max(r, 2) + 1)], "f4")
        for r, s in zip(radii(sigma, spacing, ndim), _deviations(sigma, spacing, ndim), strict=True)
    )
    return z, y, x


def _scales(used: Array, taps: tuple[Array, Array, Array]) -> Array:
    """One over the weight that falls on used pixels, row by row."""
    unscaled = np.ones((1, used.shape[2]), np.float32), np.zeros(used.shape[:2], int)
    filters.convolve(used, taps, *unscaled, weights := np.empty_like(used))
    return np.divide(1, np.maximum(weights, 1e-6, out=weights), out=weights).reshape(-1, used.shape[2])


@lru_cache(maxsize=8)
def _unmasked_scales(shape: Triple, sigma: float, spacing: Spacing, ndim: int) -> tuple[Array, Array]:
    """Away from the ends all rows have the same weights, so one stands for them."""
    reach = radii(sigma, spacing, ndim)
    used = np.ones((min(shape[0], 2 * reach[0] + 1), min(shape[1], 2 * reach[1] + 1), shape[2]), np.float32)
    sheet, row = (
        np.arange(n) - (np.arange(n) - r).clip(0, n - m)
        for n, m, r in zip(shape[:2], used.shape, reach, strict=False)
    )
    return _scales(used, _taps(sigma, spacing, ndim)), sheet[:, None] * used.shape[1] + row


def smooth(bands: Array, valid: Array | None, sigma: float, spacing: Spacing, ndim: int, out: Array) -> None:
    """The weighted mean of the used pixels around each pixel of float32 (bands, z, y, x).

    Each band is contiguous, as are those of `out`.
    """
    taps, shape = _taps(sigma, spacing, ndim), bands.shape[1:]
    if valid is None:
        scales = _unmasked_scales(shape, sigma, spacing, ndim)
    else:
        used = valid.astype(np.float32)
        scales = _scales(used, taps), np.arange(shape[0] * shape[1]).reshape(shape[:2])
    for band, result in zip(bands, out, strict=True):
        filters.convolve(band if valid is None else band * used, taps, *scales, result)
