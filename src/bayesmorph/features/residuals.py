"""What a labelling leaves unexplained, which tells whether the textbook model holds."""

from dataclasses import dataclass

import numpy as np

from bayesmorph.features.sample import FeatureSample
from bayesmorph.grid.sample import thinned
from bayesmorph.kernels.compiler import Array
from bayesmorph.stats.gaussians import Gaussians
from bayesmorph.stats.separation import skewness

FEWEST_PAIRS = 64
FARTHEST = 4.0  # deviations at which a residual stops, so that a dead row does not pass for structure


def interior(ids: Array, reach: int = 1) -> Array:
    """Where no other class lies within `reach` along an axis."""
    inside: Array = ids != 0
    for axis in range(3):
        labels, flags = ids.swapaxes(0, axis), inside.swapaxes(0, axis)
        for step in range(1, min(reach + 1, len(labels))):
            here, there = labels[:-step], labels[step:]
            calm = (here == there) | (here == 0) | (there == 0)
            flags[:-step] &= calm
            flags[step:] &= calm
    return inside


def interior_share(ids: Array) -> float:
    return int(np.count_nonzero(interior(ids))) / int(np.count_nonzero(ids))


def correlation(first: Array, second: Array) -> float:
    """Between paired (features, n) values. Too few pairs show none."""
    if first.shape[1] < FEWEST_PAIRS:
        return 0.0
    middle = (first + second).sum(axis=1, keepdims=True) / (2 * first.shape[1])
    first, second = first - middle, second - middle
    return float(2 * np.vdot(first, second) / max(np.vdot(first, first) + np.vdot(second, second), 1e-12))


def deviation(values: Array) -> Array:
    """Of (features, n) values around 0, as if they were Gaussian. The largest twentieth is left out."""
    sizes = np.sort(np.abs(thinned(values, 1024)), axis=1)
    deviations: Array = sizes[:, : max(1, 19 * sizes.shape[1] // 20)].mean(axis=1, dtype=float) / 0.717
    return deviations


def calm_correlation(first: Array, second: Array) -> float:
    """Of residuals, with those of a few bright objects held near the rest."""
    if first.shape[1] < FEWEST_PAIRS:
        return 0.0
    limit = (3 * deviation(first)[:, None]).astype(first.dtype)
    return correlation(first.clip(-limit, limit), second.clip(-limit, limit))


@dataclass(frozen=True)
class Residuals:
    """Of each pixel from its class's mean, in units of that class's spread.

    `correlation` is between neighbours inside regions, and `size_correlation` the same for their sizes. Both
    are 0 for white noise.
    """

    correlation: float
    size_correlation: float
    skewness: float

    @classmethod
    def of(cls, sample: FeatureSample, ids: Array, gaussians: Gaussians) -> "Residuals":
        inside, labels, factors = interior(ids).reshape(-1), ids.reshape(-1), gaussians.factors[0] * 2**0.5

        def whitened(pixels: Array) -> Array:
            values, own = sample.points.take(pixels, axis=1), labels.take(pixels).astype(np.intp) - 1
            if len(values) == 1:
                values = values * factors[:, 0, 0].take(own) + factors[:, 0, 1].take(own)
            elif (factors[:, :, :-1] == factors[0, :, :-1]).all():
                values = factors[0, :, :-1] @ values + factors[:, :, -1].T.take(own, axis=1)
            else:
                for k, factor in enumerate(factors):
                    values[:, own == k] = factor[:, :-1] @ values[:, own == k] + factor[:, -1:]
            return values.clip(-FARTHEST, FARTHEST)

        firsts, seconds, _ = sample.pairs(1)
        both = inside.take(firsts) & inside.take(seconds)
        first, second = whitened(firsts.compress(both)), whitened(seconds.compress(both))
        sizes = (np.sqrt(np.square(each).sum(axis=0, keepdims=True)) for each in (first, second))
        return cls(correlation(first, second), correlation(*sizes), skewness(whitened(sample.sites)))
