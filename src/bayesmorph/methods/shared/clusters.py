"""Clustering points by k-means, and counting the clusters. Neither chance nor their order has a say."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesmorph.core.points import ones
from bayesmorph.core.sample import spread
from bayesmorph.kernels import divisive, kmeans
from bayesmorph.kernels.classes import cheapest, class_sums
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.mixture import discriminants, expected_sums
from bayesmorph.kernels.summaries import products
from bayesmorph.methods.shared.gaussians import BINS, SETTLED, TRIAL_SAMPLE
from bayesmorph.methods.shared.separation import Separation

SPLIT_AT_ONCE = 8  # one class in so many is split in the same step, or many classes would take too long
TANGLED = 5  # classes, from which splitting alone often ends in a poor local optimum
STEADY_SHARES = 0.01  # EM stops when no class's size changes by this share
ALIKE = 0.1  # centres this near are the same, among features that span about 4
FAR_SHARE = 1 / 256  # of the points: the farthest from their classes, among which a rare one is looked for

MOST_COUNTED = 32
CLASS_VALLEY = 1.2  # the depth of a valley that parts two classes, as the log of the peaks over its floor
MANY = 16  # clusters
PATIENCE = 3  # counts in a row that part no more clusters from the rest, after which no more are tried


@dataclass(frozen=True, eq=False)
class Clusters:
    """The `centres` of some `points`, the `ids` of those from 0, and any squared `error` of k-means.

    `converged` is false at the cap on the `iterations`.
    """

    points: Array
    resolution: Array
    centres: Array
    ids: Array
    error: float = math.nan
    iterations: int = 1
    converged: bool = True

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
        self._ones = ones(self.points.shape[1])
        self._most_iterations = most_iterations
        self._grown: dict[int, Clusters] = {}
        self._improved: dict[int, Clusters] = {}
        self._far_starts: dict[int, Array] = {}
        self._most_clustered: dict[int, Clusters] = {}

    @cached_property
    def _summary(self) -> tuple[Array, Array]:
        """Fewer points that stand for all, and their weights: one feature's histogram, or a sample."""
        if len(self.points) == 1:
            both = kmeans.binned(np.sort(self.points[0]), BINS)
            return both[:1], both[1]
        some = self.points.take(spread(TRIAL_SAMPLE, self.points.shape[1]), axis=1)
        return some, ones(some.shape[1])

    def around(self, centres: Array) -> Clusters:
        """Return the clusters of the points that are nearest to each of some (classes, features) centres."""
        ids, _, error = cheapest(self.points, self._ones, centres, np.zeros(len(centres)))
        return Clusters(self.points, self.resolution, centres, ids, error)

    def from_centres(self, centres: Array) -> Clusters:
        """Return the clusters that Lloyd's algorithm reaches from some (classes, features) centres."""
        centres = np.array(centres, float, order="C")
        ids, error, iterations = kmeans.lloyd(
            self.points, self._ones, centres, self._most_iterations, SETTLED
        )
        converged = iterations <= self._most_iterations
        iterations = min(iterations, self._most_iterations)
        return Clusters(self.points, self.resolution, centres, ids, error, iterations, converged)

    def grown(self, classes: int) -> Clusters:
        """Return the clusters of least squared error for one feature, or those from splitting fewer."""
        if classes not in self._grown:
            if classes == 1:
                ids = np.zeros(self.points.shape[1], np.uint8)
                sums = class_sums(self.points, self._ones, ids, 1)
                found = Clusters(self.points, self.resolution, sums[:, 1:] / len(ids), ids)
            elif len(self.points) == 1:
                values, counts = self._summary
                found = self.around(kmeans.best_cuts(values[0], counts, classes))
            else:
                more = max(1, classes // SPLIT_AT_ONCE)
                found = self._split(self.grown(classes - more), more)
            self._grown[classes] = found
        return self._grown[classes]

    def k_means(self, classes: int) -> Clusters:
        """Return the `grown` clusters, improved for as long as a split and a merge lessen their error."""
        if len(self.points) == 1 or not TANGLED <= classes <= MOST_COUNTED:
            return self.grown(classes)
        if classes not in self._improved:
            best = self.grown(classes)
            while (other := self._merged(self._split(best, 1))).error < (1 - 10 * SETTLED) * best.error:
                best = other
            self._improved[classes] = best
        return self._improved[classes]

    def _split(self, clusters: Clusters, count: int) -> Clusters:
        """Return the clusters after the `count` splits that lessen the error most."""
        return self.from_centres(divisive.split_centres(self.points, clusters.ids, clusters.centres, count))

    def _merged(self, clusters: Clusters) -> Clusters:
        """Return the clusters after the merge that adds least to the error, as in Ward's method."""
        centres = clusters.centres
        sizes = np.bincount(clusters.ids, minlength=len(centres)) + 1e-9
        costs = np.square(centres[:, None] - centres).sum(axis=-1) / (1 / sizes[:, None] + 1 / sizes)
        np.fill_diagonal(costs, np.inf)
        pair = list(divmod(int(costs.argmin()), len(centres)))
        joined = sizes[pair] @ centres[pair] / sizes[pair].sum()
        return self.from_centres(np.vstack([np.delete(centres, pair, axis=0), joined]))

    def with_far_group(self, classes: int) -> Array:
        """Return the centres of one class fewer, and of some points that lie far from those together."""
        if classes not in self._far_starts:
            if len(self.points) == 1:
                points, counts = self._summary
                centres = kmeans.best_cuts(points[0], counts, classes - 1)
            else:
                points, counts = self.points, self._ones
                centres = self.grown(classes - 1).centres
            among = int(FAR_SHARE * self.points.shape[1]) + 1
            self._far_starts[classes] = divisive.with_far_group(points, counts, centres, among)
        return self._far_starts[classes]

    def most_clustered(self, classes: int) -> Clusters:
        """Return `k_means`, or the clusters from a far group if those gain more over a single Gaussian.

        Least squares would rather halve a large class than keep a small one.
        """
        if classes not in self._most_clustered:
            best = self.k_means(classes)
            if classes > 1:
                centres = self.with_far_group(classes).copy()
                kmeans.lloyd(*self._summary, centres, self._most_iterations, SETTLED)
                if _any_is_new(centres, best.centres):
                    other = self.around(centres) if len(self.points) == 1 else self.from_centres(centres)
                    best = max(best, other, key=lambda found: found.separation.gain)
            self._most_clustered[classes] = best
        return self._most_clustered[classes]

    def as_mixture(self, centres: Array) -> Clusters:
        """Return the clusters that EM reaches from some centres, with one covariance and unequal shares.

        A rare class then keeps clear of another's tail.
        """
        points, counts = self._summary if len(self.points) == 1 else (self.points, self._ones)
        second_moments = products(points, counts, points) / self.points.shape[1] + np.diag(self.resolution)
        sums = class_sums(points, counts, nearest(points, centres)[0], len(centres))
        iterations = 0
        change = math.inf
        while change > STEADY_SHARES and iterations < 2 * self._most_iterations:
            lines = discriminants(sums, second_moments)
            ids, change = expected_sums(points, counts, lines, sums)
            iterations += 1
        if len(self.points) == 1:
            ids, _ = expected_sums(self.points, self._ones, lines, sums.copy())
        means = np.where(sums[:, :1] > 0.5, sums[:, 1:] / (sums[:, :1] + 1e-9), centres)
        converged = change <= STEADY_SHARES
        return Clusters(self.points, self.resolution, means, ids, math.nan, iterations, converged)


def _any_is_new(centres: Array, known: Array) -> bool:
    """Return whether any of some centres lies apart from all that are `known`."""
    others = known.tolist()
    return any(all(math.dist(centre, other) > ALIKE for other in others) for centre in centres.tolist())


def count_clusters(clusterer: Clusterer) -> tuple[int, list[dict[str, Any]]]:
    """Return the most clusters that all have a valley around them, or 1; and each count's shallowest."""
    found = 1
    table = []
    most_parted = 0
    last_rise = 1
    # Along one feature, a few clusters of many classes show no valley, but some of many clusters do.
    if len(clusterer.points) == 1 and max(clusterer.grown(MANY).separation.valleys) > CLASS_VALLEY:
        last_rise = MANY - PATIENCE
    for classes in range(2, MOST_COUNTED + 1):
        valleys = clusterer.grown(classes).separation.valleys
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
