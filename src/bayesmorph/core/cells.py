"""Coarse grids of equal cells over an image: pooling into them, smooth surfaces on them, and enlarging them.

A grid holds a value at the centre of each cell. For features that vary slowly, a cell's sides are powers of
two. With windows aligned to those, the cells are the same in every tiling.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from bayesmorph.core.image import Spacing
from bayesmorph.core.points import ones
from bayesmorph.core.smoothing import FEWEST_TAPS, convolve
from bayesmorph.core.windows import Box
from bayesmorph.kernels import cells as kernels
from bayesmorph.kernels.compiler import Array, Triple
from bayesmorph.kernels.summaries import products, solve

REACH = 4.5  # deviations, where a weight is 1 / 25,000
_ORIGIN = np.zeros((1, 3), int)


@lru_cache
def cell_sides(side: int, spacing: Spacing, ndim: int) -> Triple:
    """Return the sides, in pixels, of a cell that is about `side` of the smallest pixels long every way."""
    powers = np.rint(np.log2(side * min(spacing) / np.array(spacing))).clip(0)
    z, y, x = (int(2**power) for power in powers)
    return (z if ndim == 3 else 1), y, x


def grid_shape(shape: Sequence[int], cell: Triple) -> Triple:
    """Return how many cells cover an image along each axis."""
    z, y, x = (math.ceil(length / side) for length, side in zip(shape, cell, strict=True))
    return z, y, x


def pooled(image: Array, cell: Triple) -> Array:
    """Return each cell's mean of a float32 (z, y, x) image.

    NaN marks a masked pixel, and a cell that has nothing else.
    """
    out = np.empty(grid_shape(image.shape, cell), np.float32)
    kernels.pool(image, _ORIGIN, cell, out[None])
    return out


def pool_differences(image: Array, cell: Triple, steps: Array, out: Array) -> None:
    """Fill a grid of `out` as `pooled` does, with the absolute differences over each of (n, 3) `steps`."""
    kernels.pool(image, steps, cell, out)


def subtract_enlarged(bands: Array, grids: Array, shape: Triple, corners: Array) -> None:
    """Take `grids`, interpolated linearly over an image of `shape`, off `bands` in place.

    Both are (features, z, y, x). The bands hold patches of the image side by side, which start at `corners`.
    """
    for band, grid in zip(bands, np.ascontiguousarray(grids, np.float32), strict=True):
        kernels.subtract_field(band, grid, shape, corners, band.shape[2] // len(corners))


def enlarge(grids: Array, shape: Triple, corners: Array, bands: Array) -> Array:
    """Fill `bands` with what `subtract_enlarged` would take off them, and return them."""
    bands[...] = 0
    subtract_enlarged(bands, -grids, shape, corners)
    return bands


def _covered(grids: Array, cell: Triple) -> Triple:
    """Return the shape in pixels that the cells of (features, z, y, x) grids cover."""
    z, y, x = (count * side for count, side in zip(grids.shape[1:], cell, strict=True))
    return z, y, x


def interpolate(grids: Array, cell: Triple, bands: Array) -> None:
    """Fill (features, z, y, x) `bands` linearly from the values at the centres of their cells."""
    enlarge(grids, _covered(grids, cell), _ORIGIN, bands)


def greatest(grids: Array, cell: Triple, box: Box, ids: Array) -> None:
    """Fill `ids` with the number, from 1, of the grid that is greatest in a box after `interpolate`."""
    z, y, x = (part.start for part in box)
    kernels.greatest_field(grids, _covered(grids, cell), (z, y, x), ids)


@lru_cache(maxsize=8)
def quadratic_terms(grid: Triple) -> Array:
    """Return the terms of a quadratic in the cells' coordinates, 1 first, as float32 (terms, cells)."""
    axes = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in grid), indexing="ij")
    factors = [np.ones_like(axes[0])]
    factors += [axis for axis, n in zip(axes, grid, strict=True) if n > 1]
    return np.array([(a * b).ravel() for a, b in itertools.combinations_with_replacement(factors, 2)])


class Blur:
    """Sums (rows, cells) values of a grid under a Gaussian with a peak of 1 and `deviations` in cells."""

    def __init__(self, grid: Triple, deviations: Sequence[float], wrap: Sequence[bool]) -> None:
        # Axes of one cell go first, since long rows are the quickest.
        axes = sorted(range(3), key=lambda axis: grid[axis] > 1)
        self._grid = [grid[axis] for axis in axes]
        self._margins = []
        taps = []
        for axis in axes:
            farthest = (grid[axis] - 1) // 2 if wrap[axis] else grid[axis] - 1
            radius = min(int(REACH * deviations[axis]), farthest)
            # Saved models estimate their shading with these weights, which are rounded as float32.
            steps = np.arange(max(radius + 1, FEWEST_TAPS), dtype=np.float32)
            weights = np.exp(steps * steps * np.float32(-0.5 / deviations[axis] ** 2))
            weights[radius + 1 :] = 0
            taps.append(weights)
            self._margins.append(radius if wrap[axis] else 0)
        self._taps = taps[0], taps[1], taps[2]

    def __call__(self, values: Array) -> Array:
        grids = values.reshape(-1, *self._grid)
        z, y, x = self._margins
        if z or y or x:
            grids = np.pad(grids, [(0, 0), (z, z), (y, y), (x, x)], "wrap")
        out = np.empty_like(grids)
        for grid, result in zip(grids, out, strict=True):
            convolve(grid, self._taps, result)
        _, depth, rows, columns = out.shape
        return out[:, z : depth - z, y : rows - y, x : columns - x].reshape(len(values), -1)


class Smoother:
    """Fits a surface to weighted (rows, cells) values: a quadratic by least squares, plus a blur of the rest.

    The `blur` may be None. It leaves out the cell itself, whose noise would otherwise come back as part of
    the surface.
    """

    def __init__(self, terms: Array, blur: Blur | None, weights: Array) -> None:
        self._terms, self._blur, self._weights = terms, blur, weights
        self._normal = products(terms, weights, terms)
        if blur:
            self._weights_around = blur(weights[None]) - weights + 1e-3 * weights.max()

    def weighted(self, weights: Array) -> "Smoother":
        """Return the same smoother with other weights for the cells."""
        return Smoother(self._terms, self._blur, weights)

    def __call__(self, values: Array) -> Array:
        factors = solve(self._normal, products(values, self._weights, self._terms))
        surface: Array = factors @ self._terms
        if self._blur:
            rest = (values - surface) * self._weights
            surface += (self._blur(rest) - rest) / self._weights_around
        return surface


@lru_cache(maxsize=8)
def smoother(shape: Triple, spacing: Spacing, wrap: tuple[bool, ...], grid: Triple, width: float) -> Smoother:
    """Return a smoother for cells of an image that count alike. It blurs by `width` pixels, unless 0."""
    blur = None
    if width:
        sides = [n * step / cells for n, step, cells in zip(shape, spacing, grid, strict=True)]
        blur = Blur(grid, [max(width * min(spacing) / side, 1) for side in sides], wrap)
    return Smoother(quadratic_terms(grid), blur, ones(math.prod(grid)))
