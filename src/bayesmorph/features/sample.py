"""A sample of patches in feature space, and what can be measured on it without a model."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmorph.features.shading import Shading
from bayesmorph.features.transforms import Features
from bayesmorph.grid.image import Window
from bayesmorph.grid.points import as_bands, smoothed_points
from bayesmorph.grid.sample import PatchSample, spread
from bayesmorph.kernels.compiler import Array
from bayesmorph.stats.mixture import WeightedPoints

PROBES = 16_384


@dataclass(frozen=True, eq=False)
class Subsample:
    """Some used pixels of a sample, by flat index, and pairs of them that are next to each other."""

    pixels: Array
    firsts: Array
    seconds: Array

    @classmethod
    def of(cls, window: Window, lag: int = 1) -> "Subsample":
        used = window.used.reshape(-1)
        everywhere = np.flatnonzero(used)
        pixels = everywhere[spread(PROBES if len(window.values) == 1 else PROBES // 2, len(everywhere))]
        firsts, seconds = [pixels[:0]], [pixels[:0]]
        # Along a coarse axis, neighbours differ by more than the noise.
        axes = [a for a in range(3) if window.shape[a] > lag and window.spacing[a] < 2 * min(window.spacing)]
        for turn, axis in enumerate(axes):
            step, some = math.prod(window.shape[axis + 1 :]), pixels[turn :: len(axes)]
            some = some[some // step % window.shape[axis] + lag < window.shape[axis]]
            firsts.append(some[used[some + lag * step]])
            seconds.append(firsts[-1] + lag * step)
        return cls(pixels, np.concatenate(firsts), np.concatenate(seconds))


@dataclass(frozen=True, eq=False)
class FeatureSample:
    """`points` holds the `features` of every pixel of the sample's window, padded for the kernels."""

    sample: PatchSample
    ndim: int
    features: Features
    points: Array
    subsample: Subsample

    @classmethod
    def of(
        cls, sample: PatchSample, ndim: int, features: Features, subsample: Subsample | None = None
    ) -> "FeatureSample":
        window, points = sample.window, features(sample.window)
        as_bands(points, window.shape)[...] *= window.used
        return cls(sample, ndim, features, points, subsample or Subsample.of(window))

    @property
    def window(self) -> Window:
        return self.sample.window

    @property
    def bands(self) -> Array:
        return as_bands(self.points, self.window.shape)

    @cached_property
    def subsampled(self) -> Array:
        return self.points.take(self.subsample.pixels, axis=1)

    @cached_property
    def weighted_points(self) -> WeightedPoints:
        return WeightedPoints.of(self.subsampled, 4096)

    def differences(self, subsample: Subsample | None = None) -> Array:
        subsample = subsample or self.subsample
        result: Array = self.points.take(subsample.seconds, axis=1) - self.points.take(
            subsample.firsts, axis=1
        )
        return result

    @cached_property
    def noise(self) -> float:
        return self._noise_at(self.subsample)

    @cached_property
    def pairs_two_apart(self) -> Subsample:
        """Pairs that are two pixels apart."""
        return Subsample.of(self.window, 2)

    @property
    def coarseness(self) -> float:
        """How much more pixels differ at a distance of two than of one: 1 for white noise."""
        return self._noise_at(self.pairs_two_apart) / self.noise if self.noise else 1.0

    def _noise_at(self, subsample: Subsample) -> float:
        """The noise variance, summed over the features, from those pairs that no edge parts."""
        squares = np.square(self.differences(subsample)).sum(axis=0)
        if not len(squares):
            return 0.0
        # The 70 % point of a chi-square is near its mean for any degrees of freedom.
        return float(np.partition(squares, int(0.7 * len(squares)))[int(0.7 * len(squares))]) / 2.15

    @property
    def noise_share(self) -> float:
        return min(1.0, self.noise / max(float(self.subsampled.var(axis=1).sum()), 1e-12))

    def smoothed(self, sigma: float) -> "FeatureSample":
        return replace(self, points=smoothed_points(self.points, self.window, sigma, self.ndim))

    def projected(self, matrix: Array) -> "FeatureSample":
        points = matrix.astype(np.float32) @ self.points
        return replace(self, features=self.features.projected(matrix), points=points)

    def copy(self) -> "FeatureSample":
        """To change in place, before anything is measured on it."""
        return replace(self, points=self.points.copy())

    def without(self, shading: Shading) -> "FeatureSample":
        shading.subtract((even := self.copy()).bands, self.sample.corners)
        return even

    def whitening(self) -> Array:
        """The matrix that makes the noise equal and independent in all features, and their spread about 1."""
        steps = self.differences(self.pairs_two_apart).astype(float)
        if steps.shape[1] < 8 * len(steps):
            return np.eye(len(steps))
        sizes = np.square(steps).sum(axis=0)
        calm = steps[:, sizes <= np.quantile(sizes, 0.8)]
        noise = calm @ calm.T / calm.shape[1] + np.diag(2 * self.features.floor)
        variances, axes = np.linalg.eigh(noise)
        matrix = (axes / np.sqrt(variances + 1e-4 * variances[-1])) @ axes.T
        result: Array = matrix / math.sqrt(max((matrix @ self.subsampled).var(axis=1).max(), 1e-12))
        return result

    def flattest(self, share: float) -> Array:
        """The features of those probed pixels where the slope is least: the insides of regions."""
        pixels, used, shape = self.subsample.pixels, self.window.used.reshape(-1), self.window.shape
        slopes = np.zeros(len(pixels), np.float32)
        for axis in np.flatnonzero(np.array(shape) > 2):
            step = math.prod(shape[axis + 1 :])
            inside = (pixels // step % shape[axis] - 1) % shape[axis] < shape[axis] - 2
            before, after = pixels - step * inside, pixels + step * inside
            rise = np.square(self.points.take(after, axis=1) - self.points.take(before, axis=1)).sum(axis=0)
            slopes += np.where(inside & used[before] & used[after], rise, np.inf)
        return self.subsampled[:, slopes <= np.sort(slopes)[int(share * len(slopes))]]
