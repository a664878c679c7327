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

TRIES = 6  # starts of k-means among several features, at most
CLOSE = 1.05  # of the least error: starts that come so near on a sample may be better on all the points
ROUGHLY = 1e-3  # the same as `SETTLED`, for a trial
DECIDING = 2  # iterations on all the points, to choose among those
ALIKE = 0.05  # centres this near are the same, among features that span about 4
_DRAWS = np.random.default_rng(0).random((TRIES, 255, 3))

MOST_COUNTED = 32
CLASS_VALLEY = 1.2  # the depth of a valley that parts two classes, as the log of the peaks over its floor
MANY = 16  # clusters
PATIENCE = 3  # counts in a row that part no more clusters from the rest, after which no more are tried


@dataclass(frozen=True, eq=False)
class Clusters:
    """The `centres` of some `points`, and the `ids` of those, from 0. `converged` is false at the cap."""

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
    """Return each of the (features, n) points' nearest centre, from 0, and its squared distance from that."""
    points = np.ascontiguousarray(points)
    centres = np.ascontiguousarray(centres)
    return cheapest(points, ones(points.shape[1]), centres, np.zeros(len(centres)))[:2]


class Clusterer:
    """Finds clusters among float32 (features, n) `points`, and keeps them for each number of classes.

    Differences below the variances `resolution` count for nothing.
    """

    def __init__(self, points: Array, resolution: Array, most_iterations: int = 30) -> None:
        self.points = np.ascontiguousarray(points)
        self.resolution = resolution
        self._most = most_iterations
        self._found: dict[int, Clusters] = {}
        self._most_clustered: dict[int, Clusters] = {}

    @cached_property
    def _trial(self) -> tuple[Array, Array]:
        """The points on which starts are tried, and their weights: one feature's histogram, or a sample."""
        if len(self.points) == 1:
            both = kmeans.binned(np.sort(self.points[0]), BINS)
            return both[:1], both[1]
        some = self.points.take(spread(TRIAL_SAMPLE, self.points.shape[1]), axis=1)
        return some, ones(some.shape[1])

    @cached_property
    def _ordered_trial(self) -> tuple[Array, Array]:
        """The same, with a sample taken in order of the first feature, however the image is turned."""
        if len(self.points) == 1:
            return self._trial
        order = np.argsort(self.points[0])
        some = self.points.take(order.take(spread(TRIAL_SAMPLE, len(order))), axis=1)
        return some, ones(some.shape[1])

    def from_centres(self, centres: Array) -> Clusters:
        """Return the clusters that Lloyd's algorithm reaches from some (classes, features) centres."""
        centres = np.array(centres, float, order="C")
        weights = ones(self.points.shape[1])
        ids, _, iterations = kmeans.lloyd(self.points, weights, centres, self._most, SETTLED)
        converged = iterations <= self._most
        return Clusters(self.points, self.resolution, centres, ids, min(iterations, self._most), converged)

    def _from_trial(self, centres: Array) -> Clusters:
        """Return the clusters of all points, from centres that have settled on the trial's."""
        if len(self.points) > 1:
            return self.from_centres(centres)
        # A histogram stands well for all of them.
        return Clusters(self.points, self.resolution, centres, nearest(self.points, centres)[0], 1, True)

    def k_means(self, classes: int) -> Clusters:
        """Return the clusters of least squared error: exactly for one feature, or from several starts."""
        if classes not in self._found:
            self._found[classes] = self._from_trial(self._trial_centres(classes))
        return self._found[classes]

    def _trial_centres(self, classes: int) -> Array:
        """Return the centres of the best start on the trial's points. Among many, its sample decides it."""
        points, counts = self._ordered_trial if classes > 2 else self._trial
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
        for centres, error in zip(starts, errors, strict=True):
            if error <= CLOSE * min(errors) and not any(_are_alike(centres, other) for other in close):
                close.append(centres)
        if len(close) == 1:
            return close[0]
        every = ones(self.points.shape[1])
        return min(close, key=lambda centres: kmeans.lloyd(self.points, every, centres, DECIDING, SETTLED)[1])

    def with_far_point(self, classes: int) -> Array:
        """Return the centres of one class fewer, and a point far from those, as (classes, features)."""
        fewer = self._trial_centres(classes - 1)
        points, counts = self._trial if len(self.points) == 1 else (self.points, ones(self.points.shape[1]))
        distances = cheapest(points, counts, fewer, np.zeros(len(fewer)))[1]
        return np.concatenate([fewer, points[None, :, kmeans.farthest(distances, counts)]])

    def most_clustered(self, classes: int) -> Clusters:
        """Return `k_means`, or the clusters from a far point if those gain more over a single Gaussian.

        Least squares would rather halve a large class than keep a small one.
        """
        if classes not in self._most_clustered:
            best = self.k_means(classes)
            if classes > 1:
                centres = self.with_far_point(classes)
                kmeans.lloyd(*self._trial, centres, self._most, SETTLED)
                if not _are_alike(centres, best.centres):
                    best = max(best, self._from_trial(centres), key=lambda found: found.separation.gain)
            self._most_clustered[classes] = best
        return self._most_clustered[classes]

    def as_mixture(self, centres: Array) -> Clusters:
        """Return the clusters that EM reaches from some centres, with one covariance and unequal shares.

        A rare class then keeps clear of another's tail.
        """
        weighted = WeightedPoints(*map(pad, self._trial))
        start = from_ids(weighted, nearest(weighted.points, centres)[0] + 1, len(centres), self.resolution)
        fit = run_em(weighted, start, True, self.resolution, 10 * self._most)
        ids = fit.gaussians.classify(pad(self.points))[: self.points.shape[1]] - np.uint8(1)
        return Clusters(self.points, self.resolution, fit.gaussians.means, ids, fit.iterations, fit.converged)


def _are_alike(first: Array, second: Array) -> bool:
    return kmeans.distance(first, second) <= ALIKE


def count_clusters(clusterer: Clusterer) -> tuple[int, list[dict[str, Any]]]:
    """Return the most clusters that all have a valley around them, or 1; and each count's shallowest."""
    found = 1
    table = []
    most_parted = 0
    last_rise = 1
    # Along one feature, a few clusters of many classes show no valley, but some of many clusters do.
    if len(clusterer.points) == 1 and max(clusterer.k_means(MANY).separation.valleys) > CLASS_VALLEY:
        last_rise = MANY - PATIENCE
    for classes in range(2, MOST_COUNTED + 1):
        valleys = clusterer.k_means(classes).separation.valleys
        table.append({"n_classes": classes, "valley": min(valleys)})
        parted = sum(valley > CLASS_VALLEY for valley in valleys)
        if parted == classes:
            found = classes
        if parted > most_parted:
            most_parted = parted
            last_rise = max(last_rise, classes)
        if classes >= last_rise + PATIENCE:
            break
    return found, table
