"""Gaussian smoothing that knows about masks and pixel sizes."""

import math
from functools import lru_cache

import numpy as np

from bayesmorph.core.image import Spacing, Triple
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


@lru_cache(maxsize=8)
def _every_row(depth: int, rows: int) -> Array:
    """As `filters.convolve` takes them, all with the first row of scales."""
    return np.ascontiguousarray(np.indices((depth, rows, 1)).reshape(3, -1).T)


def convolve(image: Array, taps: tuple[Array, Array, Array], out: Array, wanted: Array | None = None) -> None:
    """`filters.convolve` with no scaling, for the `wanted` rows of a (z, y, x) image, or for all."""
    depth, rows, columns = image.shape
    wanted = _every_row(depth, rows) if wanted is None else wanted
    filters.convolve(image, taps, wanted, np.ones((1, columns), np.float32), out.reshape(-1, columns))


def _scales(used: Array, taps: tuple[Array, Array, Array], wanted: Array) -> Array:
    """One over the weight that falls on used pixels, in the `wanted` rows."""
    convolve(used, taps, weights := np.empty((len(wanted), used.shape[2]), np.float32), wanted)
    scales: Array = np.divide(1, np.maximum(weights, 1e-6, out=weights), out=weights)
    return scales


@lru_cache(maxsize=8)
def _unmasked_scales(shape: Triple, sigma: float, spacing: Spacing, ndim: int) -> tuple[Array, Array]:
    """Every row, and the scales. Away from the ends all rows weigh the same, so one stands for them."""
    reach = radii(sigma, spacing, ndim)
    used = np.ones((min(shape[0], 2 * reach[0] + 1), min(shape[1], 2 * reach[1] + 1), shape[2]), np.float32)
    sheet, row = (
        np.arange(n) - (np.arange(n) - r).clip(0, n - m)
        for n, m, r in zip(shape[:2], used.shape, reach, strict=False)
    )
    wanted = _every_row(*shape[:2]).copy()
    wanted[:, 2] = (sheet[:, None] * used.shape[1] + row).ravel()
    return wanted, _scales(used, _taps(sigma, spacing, ndim), _every_row(*used.shape[:2]))


def smooth(
    bands: Array,
    valid: Array | None,
    sigma: float,
    spacing: Spacing,
    ndim: int,
    out: Array,
    rows: Array | slice = slice(None),
) -> None:
    """The weighted mean of the used pixels around each pixel of float32 (bands, z, y, x).

    Each band is contiguous, as are those of `out`. That may hold only some `rows`, by flat index in z and y.
    """
    taps, shape = _taps(sigma, spacing, ndim), bands.shape[1:]
    if valid is None:
        wanted, scales = _unmasked_scales(shape, sigma, spacing, ndim)
        wanted = wanted[rows]
    else:
        used, wanted = valid.astype(np.float32), _every_row(*shape[:2])[rows].copy()
        scales, wanted[:, 2] = _scales(used, taps, wanted), np.arange(len(wanted))
    for band, result in zip(bands, out, strict=True):
        source = band if valid is None else band * used
        filters.convolve(source, taps, wanted, scales, result.reshape(-1, shape[2]))
