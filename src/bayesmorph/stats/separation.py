"""How well a split of some points into classes stands out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmorph.kernels import classes as kernels
from bayesmorph.kernels.compiler import Array

# The histogram between two means has ten bins, and runs on for three and a half beyond each.
BINS, BINS_BETWEEN = 17, 10
CHANCE = 4  # points added to each smoothed bin, so that a handful makes no valley
_SMOOTHING = 2 * np.eye(BINS) + np.eye(BINS, k=1) + np.eye(BINS, k=-1)


def shares_and_means(points: Array, ids: Array, classes: int) -> tuple[Array, Array]:
    """Of float32 (features, n) points, by their uint8 ids from 0. An empty class has the mean 0."""
    sums = kernels.class_sums(points, np.ones(len(ids), np.float32), ids, classes)
    return sums[:, 0] / len(ids), sums[:, 1:] / np.maximum(sums[:, :1], 1)


@dataclass(frozen=True, eq=False)
class Separation:
    """The classes' `shares` and `means`, and the covariance of all the points and that `within` classes.

    Differences of less than `resolution`, a variance for each feature, count for nothing.
    """

    points: Array
    ids: Array
    resolution: Array
    shares: Array
    means: Array
    total: Array
    within: Array

    @classmethod
    def of(cls, points: Array, ids: Array, classes: int, resolution: Array) -> "Separation":
        shares, means = shares_and_means(points, ids, classes)
        within = kernels.scatter(points, ids, means) / len(ids) + np.diag(resolution)
        offsets = means - shares @ means
        return cls(points, ids, resolution, shares, means, within + (offsets.T * shares) @ offsets, within)

    @cached_property
    def gain(self) -> float:
        """What the classes gain over one Gaussian, in nats for each point, less the cost of naming them.

        No linear change of the features affects it. Cutting one Gaussian in two makes it negative.
        """
        sizes = np.linalg.slogdet([self.total, self.within])[1]
        return float((sizes[0] - sizes[1]) / 2 + self.shares @ np.log(np.maximum(self.shares, 1e-30)))

    @property
    def explained(self) -> float:
        """The share of the variance that lies between the classes."""
        return float(1 - self.within.trace() / self.total.trace())

    @cached_property
    def valleys(self) -> Array:
        """For each class and the nearest other: the log of the lower peak over the valley between them."""
        if len(self.means) == 1:
            return np.zeros(1)
        gaps, own = self.means - self.means[:, None], np.arange(len(self.means))
        normals = gaps @ np.linalg.inv(self.within)
        distances = (gaps * normals).sum(axis=-1)
        distances[own, own] = np.inf
        rivals = distances.argmin(axis=1)
        slopes = BINS_BETWEEN * normals[own, rivals] / np.maximum(distances[own, rivals, None], 1e-12)
        shifts = (BINS - BINS_BETWEEN) / 2 - (slopes * self.means).sum(axis=1)
        counts = kernels.profiles(self.points, self.ids, rivals, slopes, shifts, BINS) @ _SMOOTHING + CHANCE
        left, right = np.maximum.accumulate(counts, 1), np.maximum.accumulate(counts[:, ::-1], 1)[:, ::-1]
        # Rounding makes a comb. No valley is deeper than between two Gaussians as wide as the resolution.
        deepest = (np.square(gaps[own, rivals]) / self.resolution).sum(axis=1) / 8 - np.log(2)
        depths: Array = np.minimum(np.log((np.minimum(left, right) / counts).max(axis=1)), deepest.clip(0))
        return depths
