"""A sample of an image in feature space, what can be measured on it, and the residuals of a labelling."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesmorph.core.grid_pairs import FEWEST_PAIRS
from bayesmorph.core.image import Window
from bayesmorph.core.points import as_bands, smoothed_points
from bayesmorph.core.sample import quantile, spread, thinned
from bayesmorph.core.smoothing import radii, smooth
from bayesmorph.kernels.compiler import Array, Triple, read_only
from bayesmorph.kernels.summaries import pairs_around, rows_of
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.gaussians import Gaussians
from bayesmorph.methods.shared.separation import covariance, skewness, variance

MOST_PAIRS = 1 << 14
TAIL = 0.01  # the share of the values at each end that lies outside the bulk
TRIMMED_SIZE = 0.717  # the mean size of standard normal numbers, without their largest twentieth

FARTHEST = 4.0  # deviations at which a residual stops, so that a dead row does not pass for structure


class Pairs(NamedTuple):
    """The flat indices of both ends, and the number of the site that each pair lies around."""

    firsts: Array
    seconds: Array
    sites: Array


@dataclass(frozen=True, eq=False)
class FeatureSample:
    """`points` holds the `features` of every pixel of a window, padded for the kernels.

    Statistics are taken at the `sites`: flat indices of used pixels whose surroundings the window holds.
    Those of pairs of pixels are taken around up to `most_pairs` of them.
    """

    window: Window
    ndim: int
    features: Features
    points: Array
    sites: Array
    most_pairs: int = MOST_PAIRS
    _pairs: dict[int, Pairs] = field(default_factory=dict)  # it holds for any features, so copies share it
    _paired: dict[int, tuple[Array, Array]] = field(default_factory=dict, init=False)
    _noise: dict[int, float] = field(default_factory=dict, init=False)
    _blurred: dict[float, Array] = field(default_factory=dict, init=False)
    _smoothed: dict[tuple[float, Triple], "FeatureSample"] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, window: Window, ndim: int, features: Features, sites: Array, most_pairs: int = MOST_PAIRS
    ) -> "FeatureSample":
        return cls(window, ndim, features, _measured(window, features), sites, most_pairs)

    def with_features(self, features: Features) -> "FeatureSample":
        return replace(self, features=features, points=_measured(self.window, features))

    @property
    def bands(self) -> Array:
        return as_bands(self.points, self.window.shape)

    @cached_property
    def at_sites(self) -> Array:
        return self.points.take(self.sites, axis=1)

    @cached_property
    def covariance(self) -> Array:
        return covariance(self.at_sites)

    @cached_property
    def variance(self) -> float:
        """The variance at the sites, summed over the features."""
        return variance(self.at_sites)

    def with_all_pairs(self) -> "FeatureSample":
        return replace(self, most_pairs=len(self.sites), _pairs={})

    def pairs(self, lag: int) -> Pairs:
        """Return pairs of used pixels that are `lag` apart, around the sites. The axes take turns."""
        if lag not in self._pairs:
            shape, spacing, valid = self.window.shape, self.window.spacing, self.window.valid
            # Along a coarse axis, neighbours differ by more than the noise.
            axes = [axis for axis in range(3) if shape[axis] > lag and spacing[axis] < 2 * min(spacing)]
            lines = np.array([(math.prod(shape[axis + 1 :]), shape[axis]) for axis in axes], int)
            used = np.empty(0, bool) if valid is None else valid.reshape(-1)
            some = spread(self.most_pairs, len(self.sites))
            found = pairs_around(self.sites, some, lines.reshape(-1, 2), lag, read_only(used))
            self._pairs[lag] = Pairs(*found)
        return self._pairs[lag]

    def paired(self, lag: int) -> tuple[Array, Array]:
        """Return the (features, n) points at both ends of the pairs that are `lag` apart."""
        if lag not in self._paired:
            firsts, seconds, _ = self.pairs(lag)
            self._paired[lag] = self.points.take(firsts, axis=1), self.points.take(seconds, axis=1)
        return self._paired[lag]

    def differences(self, lag: int) -> Array:
        first, second = self.paired(lag)
        steps: Array = second - first
        return steps

    def noise_at(self, lag: int) -> float:
        """Return the noise's variance, summed over the features, from pairs `lag` apart off the edges."""
        if lag not in self._noise:
            squares = np.sort(np.square(self.differences(lag)).sum(axis=0))
            # The 70 % point of a chi-square is near its mean for any degrees of freedom. Among whole numbers
            # it would jump, so the values around it are averaged.
            around = squares[int(0.65 * len(squares)) : int(0.75 * len(squares)) + 1]
            self._noise[lag] = float(around.sum()) / max(len(around), 1) / 2.15
        return self._noise[lag]

    @property
    def noise(self) -> float:
        return self.noise_at(1)

    @property
    def noise_share(self) -> float:
        return min(1.0, self.noise / max(self.variance, 1e-12))

    def smoothed(self, sigma: float, max_radius: int | None = None) -> "FeatureSample":
        """Return the sample after a Gaussian blur of `sigma` pixels, cut off at any `max_radius`."""
        reach = radii(sigma, self.window.spacing, self.ndim, max_radius)
        if not any(reach):
            return self
        if (sigma, reach) not in self._smoothed:
            points = smoothed_points(self.points, self.window, sigma, self.ndim, max_radius)
            self._smoothed[sigma, reach] = replace(self, points=points)
        return self._smoothed[sigma, reach]

    def blurred_sites(self, sigma: float) -> Array:
        """Return `smoothed(sigma).at_sites`, but blur only the rows that have sites."""
        window = self.window
        reach = radii(sigma, window.spacing, self.ndim)
        if (sigma, reach) in self._smoothed or not any(reach):
            return self.smoothed(sigma).at_sites
        if sigma not in self._blurred:
            rows, places = rows_of(self.sites, window.shape[2])
            out = np.empty((len(self.points), len(rows) * window.shape[2]), np.float32)
            smooth(self.bands, window.valid, sigma, window.spacing, self.ndim, out, rows)
            self._blurred[sigma] = out.take(places, axis=1)
        return self._blurred[sigma]

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        return limits(self.at_sites)

    @cached_property
    def extremes(self) -> tuple[Array, Array]:
        """The least and the greatest value of each feature in the whole window."""
        return self.points.min(axis=1), self.points.max(axis=1)

    def within(self, low: Array, high: Array) -> "FeatureSample":
        """Return the sample with each feature held between its `low` and its `high`."""
        if (self.extremes[0] >= low).all() and (self.extremes[1] <= high).all():
            return self
        points = self.points.clip(low.astype(np.float32)[:, None], high.astype(np.float32)[:, None])
        return replace(self, points=points)

    def clipped(self) -> "FeatureSample":
        """Return the sample with every value held within the `limits`."""
        return self.within(*self.limits)

    def flattest(self, share: float) -> Array:
        """Return which sites are among the `share` with the least slope: the insides of regions."""
        used, shape = self.window.used, self.window.shape
        slopes = np.zeros(len(self.sites), np.float32)
        for axis in range(3):
            if shape[axis] <= 2:
                continue
            has_both = np.zeros(shape, bool)
            along = used.swapaxes(0, axis)
            has_both.swapaxes(0, axis)[1:-1] = along[:-2] & along[2:]
            step = math.prod(shape[axis + 1 :])
            before = self.points.take(self.sites - step, axis=1, mode="clip")
            after = self.points.take(self.sites + step, axis=1, mode="clip")
            slopes += np.where(has_both.take(self.sites), np.square(after - before).sum(axis=0), np.inf)
        flat: Array = slopes <= quantile(slopes, share)
        return flat


def _measured(window: Window, features: Features) -> Array:
    points = features(window)
    if window.valid is not None:
        as_bands(points, window.shape)[...] *= window.valid
    return points


def limits(points: Array) -> tuple[Array, Array]:
    """Return limits that lie as far beyond the bulk of (features, n) points as that is wide.

    A bulk of one value sets no limits.
    """
    ranked = np.sort(points, axis=1)
    tail = int(TAIL * ranked.shape[1])
    low, high = ranked[:, tail], ranked[:, -1 - tail]
    width = np.where(high > low, high - low, np.float32(1e7))
    return low - width, high + width


def interior(ids: Array, reach: int = 1) -> Array:
    """Return which pixels have no other class within `reach` along an axis."""
    inside: Array = ids != 0
    for axis in range(3):
        labels, flags = ids.swapaxes(0, axis), inside.swapaxes(0, axis)
        for step in range(1, min(reach + 1, len(labels))):
            here, there = labels[:-step], labels[step:]
            agree = (here == there) | (here == 0) | (there == 0)
            flags[:-step] &= agree
            flags[step:] &= agree
    return inside


def interior_share(ids: Array) -> float:
    return int(np.count_nonzero(interior(ids))) / int(np.count_nonzero(ids))


def correlation(first: Array, second: Array) -> float:
    """Return the correlation of paired (features, n) values, or 0 if there are too few pairs."""
    if first.shape[1] < FEWEST_PAIRS:
        return 0.0
    middle = (first + second).sum(axis=1, keepdims=True) / (2 * first.shape[1])
    first, second = first - middle, second - middle
    return float(2 * np.vdot(first, second) / max(np.vdot(first, first) + np.vdot(second, second), 1e-12))


def deviation(values: Array) -> Array:
    """Return each feature's deviation around 0, as if Gaussian, without its largest twentieth."""
    sizes = np.sort(np.abs(thinned(values, 1024)), axis=1)
    kept = max(1, 19 * sizes.shape[1] // 20)
    deviations: Array = sizes[:, :kept].mean(axis=1, dtype=float) / TRIMMED_SIZE
    return deviations


@dataclass(frozen=True)
class Residuals:
    """Statistics of how pixels differ from their classes' means, in units of each class's spread.

    `correlation` is between neighbours inside regions, and `size_correlation` the same for their sizes. Both
    are 0 for white noise.
    """

    correlation: float
    size_correlation: float
    skewness: float

    @classmethod
    def of(cls, sample: FeatureSample, ids: Array, gaussians: Gaussians) -> "Residuals":
        inside = interior(ids).reshape(-1)
        labels = ids.reshape(-1)
        factors = gaussians.factors[0] * 2**0.5

        def whitened(pixels: Array) -> Array:
            values = sample.points.take(pixels, axis=1)
            own = labels.take(pixels).astype(np.intp) - 1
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
        first = whitened(firsts.compress(both))
        second = whitened(seconds.compress(both))
        sizes = (np.sqrt(np.square(each).sum(axis=0, keepdims=True)) for each in (first, second))
        return cls(correlation(first, second), correlation(*sizes), skewness(first) if first.size else 0.0)
