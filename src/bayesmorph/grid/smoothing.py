"""Gaussian smoothing that knows about masks and pixel sizes."""

import math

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


def smooth(bands: Array, valid: Array | None, sigma: float, spacing: Spacing, ndim: int, out: Array) -> None:
    """The weighted mean of the used pixels around each pixel of float32 (bands, z, y, x).

    Each band is contiguous, as are those of `out`.
    """
    reach, (depth, rows, columns) = radii(sigma, spacing, ndim), bands.shape[1:]
    z, y, x = (
        np.exp(-0.5 * (np.arange(r + 1) / max(s, LEAST)) ** 2).astype(np.float32)
        for r, s in zip(reach, _deviations(sigma, spacing, ndim), strict=True)
    )
    if valid is None:
        # Away from the ends all rows have the same weights, so one stands for them.
        used = np.ones((min(depth, 2 * reach[0] + 1), min(rows, 2 * reach[1] + 1), columns), np.float32)
    else:
        used = valid.astype(np.float32)
    sheet, row = (
        np.arange(n) - (np.arange(n) - r).clip(0, n - m)
        for n, m, r in zip((depth, rows), used.shape, reach, strict=False)
    )
    unscaled = np.ones((1, columns), np.float32), np.zeros(used.shape[:2], int)
    filters.convolve(used, (z, y, x), *unscaled, weights := np.empty_like(used))
    scales = (1 / np.maximum(weights, 1e-6)).reshape(-1, columns), sheet[:, None] * used.shape[1] + row
    for band, result in zip(bands, out, strict=True):
        filters.convolve(band if valid is None else band * used, (z, y, x), *scales, result)
