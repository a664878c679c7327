"""Smooth surfaces through weighted values on a grid of equal cells over an image."""

import itertools
from functools import lru_cache

import numpy as np

from bayesmorph.grid.image import Image, Triple
from bayesmorph.grid.points import ones
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.squares import products, solve

ROBUST_ROUNDS = 4


@lru_cache(maxsize=8)
def quadratic_terms(grid: Triple) -> Array:
    """As float32 (terms, cells)."""
    axes = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in grid), indexing="ij")
    factors = [np.ones_like(axes[0]), *(axis for axis, n in zip(axes, grid, strict=True) if n > 1)]
    return np.array([(a * b).ravel() for a, b in itertools.combinations_with_replacement(factors, 2)])


@lru_cache(maxsize=32)
def blur_matrix(cells: int, sigma: float, wraps: bool) -> Array:
    """A Gaussian with a peak of 1 along one axis. Its tails never reach 0, so every cell gets some weight."""
    apart = np.abs(np.subtract.outer(np.arange(cells), np.arange(cells)))
    deviations = np.minimum((np.minimum(apart, cells - apart) if wraps else apart) / sigma, 9)
    matrix: Array = np.exp(-0.5 * deviations**2)
    return matrix


def blurred(values: Array, matrices: list[Array]) -> Array:
    """(rows, cells) values, with a `blur_matrix` for each of z, y and x."""
    z, y, x = matrices
    across = y @ values.reshape(-1, len(z), len(y), len(x)) @ x
    result: Array = z @ across.reshape(len(values), len(z), -1) if len(z) > 1 else across
    return result.reshape(len(values), -1)


class Smoother:
    """The least-squares quadratic of (rows, cells) values, plus the mean of the rest over `width` pixels.

    That mean leaves out the cell itself, whose noise would otherwise come back as part of the surface.
    """

    def __init__(self, image: Image, grid: Triple, width: float, weights: Array) -> None:
        self._terms, self._blurs = quadratic_terms(grid), list[Array]()
        for cells, length, step, wraps in zip(grid, image.shape, image.spacing, image.wrap, strict=True):
            if width:
                sigma = max(width * min(image.spacing) / step * cells / length, 1)
                # The floor keeps products clear of denormal numbers, which are slow.
                self._blurs.append(np.maximum(blur_matrix(cells, sigma, wraps), 1e-6).astype(np.float32))
        self.weigh(weights)

    def weigh(self, weights: Array) -> None:
        self._weights, self._normal = weights, products(self._terms, weights, self._terms)
        if self._blurs:
            self._around = blurred(weights[None], self._blurs) - weights + 1e-3 * weights.max()

    def __call__(self, values: Array) -> Array:
        surface: Array = solve(self._normal, products(values, self._weights, self._terms)) @ self._terms
        if self._blurs:
            rest = (values - surface) * self._weights
            surface += (blurred(rest, self._blurs) - rest) / self._around
        return surface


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
        typical = 4 * np.sort(misses)[len(misses) // 2] + np.float32(1e-12)
        weights = np.square(typical / (typical + misses))
    surface: Array = factors @ terms
    return surface
