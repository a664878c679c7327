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


def smooth(bands: Array, valid: Array | None, sigma: float, spacing: Spacing, ndim: int) -> Array:
    """The weighted mean of the used pixels around each pixel of float32 (bands, z, y, x)."""
    reach = radii(sigma, spacing, ndim)
    if not any(reach):
        return bands
    taps = [
        np.exp(-0.5 * (np.arange(-r, r + 1) / max(s, LEAST)) ** 2).astype(np.float32)
        for r, s in zip(reach, _deviations(sigma, spacing, ndim), strict=True)
    ]

    def convolved(image: Array, out: Array) -> Array:
        filters.convolve(np.ascontiguousarray(image, np.float32), taps[0], taps[1], taps[2], out)
        return out

    depth, rows, columns = bands.shape[1:]
    if valid is None:
        # Away from the ends all rows have the same weights, so one stands for them.
        few = np.ones((min(depth, 2 * reach[0] + 1), min(rows, 2 * reach[1] + 1), columns), np.float32)
        z, y = (
            np.arange(n) - (np.arange(n) - r).clip(0, n - m)
            for n, m, r in zip((depth, rows), few.shape, reach, strict=False)
        )
        weights = (1 / convolved(few, np.empty_like(few)))[z[:, None], y]
    else:
        weights = 1 / np.maximum(convolved(valid, np.empty(valid.shape, np.float32)), 1e-6)
    out = np.empty(bands.shape, np.float32)
    for band, result in zip(bands, out, strict=True):
        convolved(band if valid is None else band * valid, result)
        result *= weights
    return out
