"""Gaussian smoothing that knows about masks and pixel sizes.

A blur's `sigma` is its standard deviation, counted in the smallest pixel size. Where a `max_radius` is given,
the Gaussian is cut off at that many pixels, however wide it is.
"""

import math
from functools import lru_cache

import numpy as np

from bayesmorph.core.image import Spacing
from bayesmorph.kernels import filters
from bayesmorph.kernels.compiler import Array, Triple

LEAST = 0.3  # a narrower Gaussian leaves a pixel as it is
# A Gaussian up to this wide ends at two deviations, which is quick and loses under a tenth of its width.
# A wider one ends at three.
NARROW = 2.0
FEWEST_TAPS = 3  # the kernel always reads so many

Taps = tuple[Array, Array, Array]  # for z, y and x


def _deviations(sigma: float, spacing: Spacing, ndim: int) -> list[float]:
    """Return the Gaussian's standard deviation along z, y and x, each in the pixels of that axis."""
    deviations = [sigma * min(spacing) / step for step in spacing]
    if ndim == 2:
        deviations[0] = 0.0
    return deviations


def _radius(deviation: float, max_radius: int | None) -> int:
    if deviation < LEAST:
        return 0
    radius = math.ceil(2 * deviation if deviation <= NARROW else 3 * deviation)
    return radius if max_radius is None else min(radius, max_radius)


def radii(sigma: float, spacing: Spacing, ndim: int, max_radius: int | None = None) -> Triple:
    """Return how many pixels a blur reaches along z, y and x."""
    z, y, x = (_radius(deviation, max_radius) for deviation in _deviations(sigma, spacing, ndim))
    return z, y, x


def _gaussian_taps(deviation: float, radius: int) -> Array:
    """Return the float32 weights of a Gaussian from its peak of 1 outwards, as `convolve` takes them."""
    taps = np.zeros(max(radius + 1, FEWEST_TAPS), np.float32)
    taps[0] = 1
    for step in range(1, radius + 1):
        taps[step] = math.exp(-0.5 * (step / deviation) ** 2)
    return taps


@lru_cache(maxsize=32)
def _taps(sigma: float, spacing: Spacing, ndim: int, max_radius: int | None) -> Taps:
    z, y, x = map(_gaussian_taps, _deviations(sigma, spacing, ndim), radii(sigma, spacing, ndim, max_radius))
    return z, y, x


@lru_cache(maxsize=8)
def _every_row(depth: int, rows: int) -> Array:
    """Return (z, y, 0) for each row of an image: the table that makes `filters.convolve` do them all."""
    return np.ascontiguousarray(np.indices((depth, rows, 1)).reshape(3, -1).T)


def convolve(image: Array, taps: Taps, out: Array, wanted: Array | None = None) -> None:
    """Fill `out` with the weighted sums around the pixels of a float32 (z, y, x) image, with zeros outside.

    `wanted` may pick some rows, as for `filters.convolve`.
    """
    depth, rows, columns = image.shape
    if wanted is None:
        wanted = _every_row(depth, rows)
    filters.convolve(image, taps, wanted, np.ones((1, columns), np.float32), out.reshape(-1, columns))


def _scales(used: Array, taps: Taps, wanted: Array) -> Array:
    """Return one over the weight that falls on used pixels, as (wanted rows, columns)."""
    weights = np.empty((len(wanted), used.shape[2]), np.float32)
    convolve(used, taps, weights, wanted)
    np.maximum(weights, 1e-6, out=weights)
    np.divide(1, weights, out=weights)
    return weights


def _without_middle(length: int, radius: int) -> Array:
    """Return the place of each index of an axis once all that lie `radius` from its ends have become one."""
    indices = np.arange(length)
    removed: Array = (indices - radius).clip(0, max(length - 2 * radius - 1, 0))
    return indices - removed


@lru_cache(maxsize=8)
def _unmasked_scales(
    shape: Triple, sigma: float, spacing: Spacing, ndim: int, max_radius: int | None
) -> tuple[Array, Array]:
    """Return the table of all rows, and their scales, that `filters.convolve` takes for an unmasked image.

    Away from the ends all rows weigh the same, so they share one row of scales.
    """
    reach = radii(sigma, spacing, ndim, max_radius)
    slices = _without_middle(shape[0], reach[0])
    rows = _without_middle(shape[1], reach[1])
    used = np.ones((slices[-1] + 1, rows[-1] + 1, shape[2]), np.float32)
    wanted = _every_row(*shape[:2]).copy()
    wanted[:, 2] = (slices[:, None] * used.shape[1] + rows).ravel()
    taps = _taps(sigma, spacing, ndim, max_radius)
    return wanted, _scales(used, taps, _every_row(*used.shape[:2]))


def smooth(
    bands: Array,
    valid: Array | None,
    sigma: float,
    spacing: Spacing,
    ndim: int,
    out: Array,
    rows: Array | slice = slice(None),
    max_radius: int | None = None,
) -> None:
    """Fill `out` with the weighted mean of the used pixels around each pixel of float32 (bands, z, y, x).

    Each band is contiguous, as are those of `out`. That may hold only some `rows`, by flat index in z and y.
    """
    taps = _taps(sigma, spacing, ndim, max_radius)
    shape = bands.shape[1:]
    if valid is None:
        wanted, scales = _unmasked_scales(shape, sigma, spacing, ndim, max_radius)
        wanted = wanted[rows]
    else:
        used = valid.astype(np.float32)
        wanted = _every_row(*shape[:2])[rows].copy()
        scales = _scales(used, taps, wanted)
        wanted[:, 2] = np.arange(len(wanted))
    for band, result in zip(bands, out, strict=True):
        source = band if valid is None else band * used
        filters.convolve(source, taps, wanted, scales, result.reshape(-1, shape[2]))
