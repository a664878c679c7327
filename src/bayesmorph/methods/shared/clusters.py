"""Clustering points by k-means, and counting the clusters. The result does not depend on chance."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesmorph.core.points import ones, pad
from bayesmorph.core.sample import spread
from bayesmorph.kernels import kmeans
from bayesmorph.kernels.classes import cheapest, class_sums
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.gaussians import BINS, SETTLED, TRIAL_SAMPLE, WeightedPoints, from_ids, run_em
from bayesmorph.methods.shared.separation import Separation

TRIES = 6
CLOSE = 1.05  # of the least error: starts that come so near on a sample may be better on all the points
ROUGHLY = 1e-3  # the same as `SETTLED`, for a trial
DECIDING = 2  # iterations on all the points, to choose among those
ALIKE = 0.05  # centres this near are the same, among features that span about 4
_DRAWS = np.random.default_rng(0).random((TRIES, 255, 3))

MOST_CLASSES = 32
CLASS_VALLEY = 1.0  # a valley must be e times lower than the peaks on both sides
MANY = 16  # too few clusters for many classes may show no valley
PATIENCE = 4  # counts in a row without such valleys, after which no more are tried


@dataclass(frozen=True, eq=False)
class Clusters:
    """The `centres`, each point's nearest from 0, and whether the cap on the `iterations` was not needed."""

    points: Array
    resolution: Array
    centres: Array
    ids: Array
    iterations: int
    converged: bool

    @cached_property
    def separation(self) -> Separation:
        return Separation(self.points, self.ids, len(self.centres), self.resolution)


def nearest(points: Array, centres: Array) -> tuple[Array, Array]:
    """Each of the (features, n) points' nearest centre, from 0, and its squared distance from that."""
    points, centres = np.ascontiguousarray(points), np.ascontiguousarray(centres)
    return cheapest(points, ones(points.shape[1]), centres, np.zeros(len(centres)))[:2]


class Clusterer:
    """For float32 (features, n) `points`. Differences below the variances `resolution` count for nothing."""

    def __init__(self, points: Array, resolution: Array, most_iterations: int = 30) -> None:
        self.points, self.resolution, self._most = np.ascontiguousarray(points), resolution, most_iterations
        self._found: dict[int, Clusters] = {}
        self._with_rare: dict[int, Clusters] = {}

    @cached_property
    def _trial(self) -> tuple[Array, Array]:
        """Weighted points on which starts are tried: a histogram of one feature, or a sample of several."""
        if len(self.points) == 1:
            both = kmeans.binned(np.sort(self.points[0]), BINS)
            return both[:1], both[1]
        some = self.points.take(spread(TRIAL_SAMPLE, self.points.shape[1]), axis=1)
        return some, ones(some.shape[1])

    def from_centres(self, centres: Array) -> Clusters:
        centres = np.array(centres, float, order="C")
        ids, _, iterations = kmeans.lloyd(
            self.points, ones(self.points.shape[1]), centres, self._most, SETTLED
        )
        outcome = min(iterations, self._most), iterations <= self._most
        return Clusters(self.points, self.resolution, centres, ids, *outcome)

    def _polished(self, centres: Array) -> Clusters:
        """From centres that have settled on the trial's points. A histogram stands well for all of them."""
        if len(self.points) > 1:
            return self.from_centres(centres)
        return Clusters(self.points, self.resolution, centres, nearest(self.points, centres)[0], 1, True)

    def k_means(self, classes: int) -> Clusters:
        if classes not in self._found:
            self._found[classes] = self._polished(self._best_start(classes))
        return self._found[classes]

    def _best_start(self, classes: int) -> Array:
        points, counts = self._trial
        if classes == 1:
            sums = class_sums(points, counts, np.zeros(len(counts), np.uint8), 1)
            mean: Array = sums[:, 1:] / sums[0, 0]
            return mean
        if len(points) == 1:
            return kmeans.best_cuts(points[0], counts, classes)
        # More classes have more ways to go wrong.
        starts = [kmeans.spread_centres(points, counts, each[:classes]) for each in _DRAWS[: 2 * classes - 1]]
        errors = [kmeans.lloyd(points, counts, centres, self._most, ROUGHLY)[1] for centres in starts]
        # A near tie is the sample's chance, so all the points decide it.
        close: list[Array] = []
        for each, error in zip(starts, errors, strict=True):
            if error <= CLOSE * min(errors) and not any(_are_alike(each, other) for other in close):
                close.append(each)
        if len(close) == 1:
            return close[0]
        every = ones(self.points.shape[1])
        return min(close, key=lambda centres: kmeans.lloyd(self.points, every, centres, DECIDING, SETTLED)[1])

    def with_rare_class(self, classes: int) -> Clusters:
        """From one class fewer and a point far from those. k-means would rather halve a large class.

        If that leads to the clusters of `k_means`, it returns the very same.
        """
        if classes not in self._with_rare:
            self._with_rare[classes] = self._from_far_point(self.k_means(classes))
        return self._with_rare[classes]

    def _from_far_point(self, usual: Clusters) -> Clusters:
        fewer = self._best_start(len(usual.centres) - 1)
        points, counts = self._trial if len(self.points) == 1 else (self.points, ones(self.points.shape[1]))
        misses = cheapest(points, counts, fewer, np.zeros(len(fewer)))[1]
        centres = np.concatenate([fewer, points[None, :, kmeans.farthest(misses, counts)]])
        kmeans.lloyd(*self._trial, centres, self._most, SETTLED)
        if _are_alike(centres, usual.centres):
            return usual
        rare = self._polished(centres)
        return usual if _are_alike(rare.centres, usual.centres) else rare

    def most_clustered(self, classes: int) -> Clusters:
        """Of those two, the one that gains more over a single Gaussian."""
        usual = self.k_means(classes)
        rare = usual if classes == 1 else self.with_rare_class(classes)
        return rare if rare is not usual and rare.separation.gain > usual.separation.gain else usual

    def as_mixture(self, start: Clusters) -> Clusters:
        """By EM with one covariance and unequal shares, so a rare class keeps clear of another's tail."""
        classes, weighted = len(start.centres), WeightedPoints(*map(pad, self._trial))
        first = from_ids(weighted, nearest(weighted.points, start.centres)[0] + 1, classes, self.resolution)
        fit = run_em(weighted, first, True, self.resolution, 10 * self._most)
        ids = fit.gaussians.classify(pad(self.points))[: self.points.shape[1]] - np.uint8(1)
        return Clusters(self.points, self.resolution, fit.gaussians.means, ids, fit.iterations, fit.converged)


def _are_alike(first: Array, second: Array) -> bool:
    return kmeans.distance(first, second) <= ALIKE


def count_clusters(clusterer: Clusterer) -> tuple[int, list[dict[str, Any]]]:
    """The most clusters that all have a valley around them, or 1; and the shallowest valley at each count."""
    # Where there are many classes, some of as many clusters stand clear.
    are_many = max(clusterer.k_means(MANY).separation.valleys) > CLASS_VALLEY
    found, table = 1, []
    for classes in range(2, MOST_CLASSES + 1):
        valley = min(clusterer.k_means(classes).separation.valleys)
        table.append({"n_classes": classes, "valley": valley})
        if valley > CLASS_VALLEY:
            found = classes
        elif classes >= max(found + PATIENCE, MANY * are_many):
            break
    return found, table
