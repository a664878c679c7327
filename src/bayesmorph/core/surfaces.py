"""Smooth surfaces through weighted values on a grid of equal cells over an image."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from bayesmorph.core.image import Spacing, Triple
from bayesmorph.core.points import ones
from bayesmorph.core.sample import quantile
from bayesmorph.core.smoothing import convolve
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.summaries import products, solve

ROBUST_ROUNDS = 4
REACH = 4.5  # deviations, where a weight is 1 / 25,000


@lru_cache(maxsize=8)
def quadratic_terms(grid: Triple) -> Array:
    """As float32 (terms, cells)."""
    axes = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in grid), indexing="ij")
    factors = [np.ones_like(axes[0]), *(axis for axis, n in zip(axes, grid, strict=True) if n > 1)]
    return np.array([(a * b).ravel() for a, b in itertools.combinations_with_replacement(factors, 2)])


class Blur:
    """A Gaussian with a peak of 1 and these `deviations`, in cells, on (rows, cells) values of a grid."""

    def __init__(self, grid: Triple, deviations: Sequence[float], wrap: Sequence[bool]) -> None:
        # Axes of one cell go first, since long rows are the quickest.
        axes, taps = sorted(range(3), key=lambda axis: grid[axis] > 1), []
        self._grid, self._margins = [grid[axis] for axis in axes], []
        for axis in axes:
            radius = min(int(REACH * deviations[axis]), (grid[axis] - 1) // (1 + wrap[axis]))
            steps = np.arange(max(radius, 2) + 1, dtype=np.float32)
            taps.append(np.exp(steps * steps * np.float32(-0.5 / deviations[axis] ** 2)) * (steps <= radius))
            self._margins.append(radius * wrap[axis])
        self._taps = taps[0], taps[1], taps[2]

    def __call__(self, values: Array) -> Array:
        grids, (z, y, x) = values.reshape(-1, *self._grid), self._margins
        if z or y or x:
            grids = np.pad(grids, [(0, 0), (z, z), (y, y), (x, x)], "wrap")
        out, (_, depth, rows, columns) = np.empty_like(grids), grids.shape
        for each, result in zip(grids, out, strict=True):
            convolve(each, self._taps, result)
        return out[:, z : depth - z, y : rows - y, x : columns - x].reshape(len(values), -1)


class Smoother:
    """The least-squares quadratic of (rows, cells) values, plus any `blur` of the rest.

    The blur leaves out the cell itself, whose noise would otherwise come back as part of the surface.
    """

    def __init__(self, terms: Array, blur: Blur | None, weights: Array) -> None:
        self._terms, self._blur, self._weights = terms, blur, weights
        self._normal = products(terms, weights, terms)
        if blur:
            self._around = blur(weights[None]) - weights + 1e-3 * weights.max()

    def weighted(self, weights: Array) -> "Smoother":
        return Smoother(self._terms, self._blur, weights)

    def __call__(self, values: Array) -> Array:
        surface: Array = solve(self._normal, products(values, self._weights, self._terms)) @ self._terms
        if self._blur:
            rest = (values - surface) * self._weights
            surface += (self._blur(rest) - rest) / self._around
        return surface


@lru_cache(maxsize=8)
def smoother(shape: Triple, spacing: Spacing, wrap: tuple[bool, ...], grid: Triple, width: float) -> Smoother:
    """For cells of an image that count alike, with a blur over `width` pixels unless that is 0."""
    sides = [n * step / cells for n, step, cells in zip(shape, spacing, grid, strict=True)]
    blur = Blur(grid, [max(width * min(spacing) / side, 1) for side in sides], wrap) if width else None
    return Smoother(quadratic_terms(grid), blur, ones(math.prod(grid)))


def quadratic_by_steps(values: Array, grid: Triple, firsts: Array, seconds: Array) -> Array:
    """The quadratic, but for a constant, that fits the small steps between pairs of (rows, cells) values.

    Large steps are edges, and count for little. So a large object does not tilt it, as it does least squares.
    """
    terms = quadratic_terms(grid)[1:]
    rises, steps = (each.take(seconds, axis=1) - each.take(firsts, axis=1) for each in (terms, values))
    weights = ones(len(firsts))
    for _ in range(ROBUST_ROUNDS):
        factors = solve(products(rises, weights, rises), products(steps, weights, rises))
        misses = np.square(steps - factors @ rises).sum(axis=0)
        typical = 4 * quantile(misses, 0.5) + np.float32(1e-12)
        weights = np.square(typical / (typical + misses))
    surface: Array = factors @ terms
    return surface
