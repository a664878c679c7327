"""A sample of an image in feature space, and what can be measured on it without a model."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesmorph.features.transforms import Features
from bayesmorph.grid.image import Window
from bayesmorph.grid.points import as_bands, smoothed_points
from bayesmorph.grid.sample import quantile, spread
from bayesmorph.grid.smoothing import radii, smooth
from bayesmorph.kernels.compiler import Array, read_only
from bayesmorph.kernels.gathering import pairs_around, rows_of
from bayesmorph.stats.separation import covariance, variance

MOST_PAIRS = 1 << 14
TAIL = 0.01  # the share of the values at each end that lies outside the bulk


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
    _smoothed: dict[float, "FeatureSample"] = field(default_factory=dict, init=False)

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
        """At the sites, summed over the features."""
        return variance(self.at_sites)

    def with_all_pairs(self) -> "FeatureSample":
        return replace(self, most_pairs=len(self.sites), _pairs={})

    def pairs(self, lag: int) -> Pairs:
        """Used pixels that are `lag` apart, around the sites. The axes take turns."""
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
        """The features at both ends of those pairs."""
        if lag not in self._paired:
            firsts, seconds, _ = self.pairs(lag)
            self._paired[lag] = self.points.take(firsts, axis=1), self.points.take(seconds, axis=1)
        return self._paired[lag]

    def differences(self, lag: int) -> Array:
        first, second = self.paired(lag)
        steps: Array = second - first
        return steps

    def noise_at(self, lag: int) -> float:
        """The noise variance, summed over the features, from those pairs that no edge parts."""
        if lag not in self._noise:
            squares = np.square(self.differences(lag)).sum(axis=0)
            # The 70 % point of a chi-square is near its mean for any degrees of freedom.
            self._noise[lag] = float(quantile(squares, 0.7)) / 2.15 if len(squares) else 0.0
        return self._noise[lag]

    @property
    def noise(self) -> float:
        return self.noise_at(1)

    @property
    def noise_share(self) -> float:
        return min(1.0, self.noise / max(self.variance, 1e-12))

    def smoothed(self, sigma: float) -> "FeatureSample":
        if sigma not in self._smoothed:
            points = smoothed_points(self.points, self.window, sigma, self.ndim)
            if points is self.points:
                return self
            self._smoothed[sigma] = replace(self, points=points)
        return self._smoothed[sigma]

    def blurred_sites(self, sigma: float) -> Array:
        """`smoothed(sigma).at_sites`, blurring no more than the rows that have sites."""
        window = self.window
        if sigma in self._smoothed or not any(radii(sigma, window.spacing, self.ndim)):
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
        """Of each feature, over the whole window."""
        return self.points.min(axis=1), self.points.max(axis=1)

    def within(self, low: Array, high: Array) -> "FeatureSample":
        """With each feature held between those."""
        if (self.extremes[0] >= low).all() and (self.extremes[1] <= high).all():
            return self
        return replace(
            self, points=self.points.clip(*(end.astype(np.float32)[:, None] for end in (low, high)))
        )

    def calmed(self) -> "FeatureSample":
        """With every value held within the `limits`."""
        return self.within(*self.limits)

    def flattest(self, share: float) -> Array:
        """Which sites lie where the slope is least: the insides of regions."""
        used, shape = self.window.used.reshape(-1), self.window.shape
        slopes = np.zeros(len(self.sites), np.float32)
        for axis in np.flatnonzero(np.array(shape) > 2):
            step = math.prod(shape[axis + 1 :])
            inside = (self.sites // step % shape[axis] - 1) % shape[axis] < shape[axis] - 2
            before, after = self.sites - step * inside, self.sites + step * inside
            rise = np.square(self.points.take(after, axis=1) - self.points.take(before, axis=1)).sum(axis=0)
            slopes += np.where(inside & used[before] & used[after], rise, np.inf)
        flat: Array = slopes <= quantile(slopes, share)
        return flat


def _measured(window: Window, features: Features) -> Array:
    points = features(window)
    if window.valid is not None:
        as_bands(points, window.shape)[...] *= window.valid
    return points


def limits(points: Array) -> tuple[Array, Array]:
    """As far beyond the bulk of (features, n) points as it is wide. A bulk of one value sets none."""
    ranked = np.sort(points.take(spread(2048, points.shape[1]), axis=1), axis=1)
    tail = int(TAIL * ranked.shape[1])
    low, high = ranked[:, tail], ranked[:, -1 - tail]
    width = np.where(high > low, high - low, np.float32(1e7))
    return low - width, high + width
