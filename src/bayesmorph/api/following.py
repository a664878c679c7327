"""Following the brightness of a set of classes from frame to frame, for time-lapses and for video."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesmorph.core.image import Image, unpacked
from bayesmorph.core.sample import lattice, quantile
from bayesmorph.kernels.compiler import Array
from bayesmorph.results.statistics import ClassStatistics

SAMPLED_PIXELS = 4096
PAIRS = 1 << 18  # that contrast is measured on; so many meet even a few small objects
LAG = 2  # pixels; a camera's noise is often shared by next neighbours, but seldom by those further off
CHANCE = 4  # standard errors of a correlation, which noise alone does not reach
MOST_CHANCE = 0.2  # as a correlation, so that a tiny frame can still show contrast
SETTLED = 0.03  # a rescaling that moves no class by this share of their range is as good as the last
TRACE = 0.05  # a class with less than this share of its first pixels may be only errors
DARK = 0.05  # of the contrast of a frame that shows the classes; fixed patterns and hot pixels have less


def contrast(image: Image, points: int = PAIRS) -> Array:
    """Return for each band the standard deviation of what pixels `LAG` apart share. Noise alone gives 0."""
    depth, height, width = image.shape
    lag = min(LAG, width - 1)
    z, y, x = lattice((depth, height, width - lag), points)
    left = image.load_strided((z, y, x)).window()
    right = image.load_strided((z, y, slice(x.start + lag, x.stop + lag, x.step))).window()
    both = left.used & right.used
    if not both.any():
        return np.zeros(len(left.values))
    pairs = np.array([left.pixels(both), right.pixels(both)], float)
    pairs -= pairs[:1, :, :1].copy()  # so that a constant band gives exactly 0
    pairs -= pairs.mean(axis=2, keepdims=True)
    covariance = pairs.prod(axis=0).mean(axis=1)
    by_chance = pairs.var(axis=2).mean(axis=0) * min(CHANCE / math.sqrt(both.sum()), MOST_CHANCE)
    return np.sqrt(np.where(covariance > by_chance, covariance, 0))


@dataclass(frozen=True, eq=False)
class Classes:
    """The `pixels` of each class in a frame, their (bands, classes) `means`, and each band's `noise`."""

    pixels: Array
    means: Array
    noise: Array

    @classmethod
    def of(cls, found: ClassStatistics, codes: Sequence[int], bands: int) -> "Classes":
        """Return the classes with these codes. One that was not `found` has no pixels, and means of 0."""
        pixels = np.array([found.pixels.get(code, 0) for code in codes])
        moments = [found.moments.get(code, np.zeros((2, bands))) for code in codes]
        means, squares = np.transpose(moments, (1, 2, 0))
        return cls(pixels, means, np.sqrt(squares.sum(axis=1) / max(pixels.sum(), 1)))

    def rescaled(self, rescaling: Array) -> "Classes":
        return replace(self, means=unpacked(self.means, rescaling), noise=self.noise * rescaling[:, 0])

    @property
    def level(self) -> Array:
        """Each band's mean over the whole frame."""
        return np.asarray(self.means @ self.pixels / max(self.pixels.sum(), 1))

    @property
    def contrast(self) -> Array:
        """Each band's standard deviation over the whole frame, without the noise."""
        squares = (self.means - self.level[:, None]) ** 2
        return np.asarray(np.sqrt(squares @ self.pixels / max(self.pixels.sum(), 1)))


@dataclass(frozen=True, eq=False)
class Follower:
    """The `rescaling` that gives a frame's classes their `fitted` means: a gain and offset for each band."""

    fitted: Classes
    rescaling: Array

    @classmethod
    def starting_at(cls, found: Classes, rescaling: Array | None = None) -> "Follower":
        """Return the follower for the classes of a frame that the model suits under that rescaling."""
        if rescaling is None:
            rescaling = np.tile([1.0, 0.0], (len(found.noise), 1))
        return cls(found.rescaled(rescaling), rescaling)

    def is_in_range(self, sample: Array) -> bool:
        """Return whether the rescaling puts the middle of a (bands, n) sample among the classes."""
        means = self.fitted.means[:, self.fitted.pixels > 0]
        low = means.min(axis=1) - self.fitted.noise
        high = means.max(axis=1) + self.fitted.noise
        gain, offset = self.rescaling.T
        middle = quantile(sample, 0.5) * gain + offset
        return bool(((low <= middle) & (middle <= high)).all())

    def is_featureless(self, image: Image) -> bool:
        """Return whether a frame has next to no contrast: it is dark, or it shows one class alone."""
        faint = DARK * self.fitted.contrast / self.rescaling[:, 0]
        # A small sample is enough to show that most frames do have contrast.
        return all((contrast(image, points) <= faint).all() for points in (SAMPLED_PIXELS, PAIRS))

    def after_a_jump(self, sample: Array) -> "Follower":
        """Return the follower that suits a (bands, n) sample if its classes have the fitted shares."""
        own = sample.std(axis=1, dtype=float)
        wanted = np.hypot(self.fitted.contrast, self.fitted.noise)
        gain = np.divide(wanted, own, out=np.ones(len(own)), where=own * wanted > 0)
        offset = self.fitted.level - gain * sample.mean(axis=1, dtype=float)
        return replace(self, rescaling=np.column_stack([gain, offset]))

    def following(self, found: Classes, weight: float = 1) -> "Follower":
        """Return the follower moved, by `weight` of the way, to suit the classes that a frame has."""
        present = (found.pixels > TRACE * self.fitted.pixels) & (self.fitted.pixels > 0)
        if not present.any():
            return self
        own, wanted = found.means[:, present], self.fitted.means[:, present]
        wanted_apart = wanted - wanted.mean(axis=1, keepdims=True)
        shared = (own * wanted_apart).sum(axis=1)
        # Only a band in which the classes differ, and in the same way, shows its gain.
        shows_gain = (shared > 0) & (np.ptp(wanted, axis=1) > self.fitted.noise / 2)
        gain = self.rescaling[:, 0].copy()
        np.divide((wanted_apart**2).sum(axis=1), shared, out=gain, where=shows_gain)
        best = np.column_stack([gain, wanted.mean(axis=1) - gain * own.mean(axis=1)])
        return replace(self, rescaling=self.rescaling + weight * (best - self.rescaling))

    def is_settled(self, earlier: "Follower", found: Classes) -> bool:
        """Return whether this follower and an earlier one put a frame's classes at about the same means."""
        moves = unpacked(found.means, self.rescaling - earlier.rescaling)[:, found.pixels > 0]
        span = np.ptp(self.fitted.means[:, self.fitted.pixels > 0], axis=1)
        return bool((abs(moves) <= SETTLED * np.maximum(span, self.fitted.noise)[:, None]).all())
