"""The pairs of used cells of a grid that lie some way apart along an axis."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from bayesmorph.core.points import padded_length
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.summaries import clipped_correlation

FEWEST_PAIRS = 64  # fewer show no correlation


@dataclass(frozen=True, eq=False)
class GridPairs:
    """`weights[a, cell]` is 1 where a flat cell is paired with the one `steps[a]` further on, and else 0.

    Its rows are padded to whole vectors.
    """

    steps: Array
    weights: Array

    @classmethod
    def of(cls, used: Array, lag: int) -> "GridPairs":
        """Return the pairs of a grid's `used` cells that are `lag` apart."""
        whole = _of_whole_grid(used.shape, lag)
        if used.all():
            return whole
        flat = used.reshape(-1)
        weights = whole.weights.copy()
        for step, row in zip(whole.steps.tolist(), weights, strict=True):
            row[: used.size - step] *= flat[:-step] & flat[step:]
        return cls(whole.steps, weights)

    @classmethod
    def of_halves(cls, count: int) -> "GridPairs":
        """Return the pairs of each of `count` values with its like among the `count` that follow."""
        return _of_whole_grid((2 * count,), count)

    @cached_property
    def count(self) -> int:
        return int(self.weights.sum())

    def each_axis(self) -> list["GridPairs"]:
        return [GridPairs(step[None], row[None]) for step, row in zip(self.steps, self.weights, strict=True)]

    def differences(self, values: Array) -> Array:
        """Return the rise of (rows, cells) values over each pair, in rows like the flat `weights`."""
        rows, cells = values.shape
        rises = np.empty((rows, *self.weights.shape), np.float32)
        for axis, step in enumerate(self.steps.tolist()):
            np.subtract(values[:, step:], values[:, :-step], out=rises[:, axis, : cells - step])
            rises[:, axis, cells - step :] = 0
        return rises.reshape(rows, -1)

    def correlation(self, values: Array, ids: Array | None = None) -> float:
        """Return the correlation of the cells' residual `values`, over the pairs whose ends have one id.

        Those of a few bright objects are held near the rest.
        """
        ids = np.zeros(len(values), np.uint8) if ids is None else ids
        found, pairs = clipped_correlation(np.asarray(values, np.float32), ids, self.steps, self.weights)
        return found if pairs >= FEWEST_PAIRS else 0.0


@lru_cache(maxsize=16)
def _of_whole_grid(shape: tuple[int, ...], lag: int) -> GridPairs:
    axes = [axis for axis, length in enumerate(shape) if length > lag]
    cells = math.prod(shape)
    weights = np.zeros((len(axes), padded_length(cells)), np.float32)
    for axis, row in zip(axes, weights, strict=True):
        row[:cells].reshape(shape).swapaxes(0, axis)[:-lag] = 1
    return GridPairs(np.array([lag * math.prod(shape[axis + 1 :]) for axis in axes], int), weights)
