"""Clustering points by k-means. The result depends neither on their order nor on chance."""

from dataclasses import dataclass

import numpy as np

from bayesmorph.grid.points import pad
from bayesmorph.kernels import kmeans
from bayesmorph.kernels.classes import cheapest
from bayesmorph.kernels.compiler import Array
from bayesmorph.stats.mixture import TRIAL_SAMPLE, WeightedPoints, from_ids, run_em
from bayesmorph.stats.separation import Separation

TRIES = 6
_DRAWS = np.random.default_rng(0).random((TRIES, 255, 3))


@dataclass(frozen=True, eq=False)
class Clusters:
    """The `centres`, each point's nearest from 0, and whether the cap on the `iterations` was not needed."""

    centres: Array
    ids: Array
    iterations: int
    converged: bool


class Clusterer:
    """For float32 (features, n) `points`. Differences below the variances `resolution` count for nothing."""

    def __init__(self, points: Array, resolution: Array, most_iterations: int = 30) -> None:
        self.points, self.resolution, self._most = np.ascontiguousarray(points), resolution, most_iterations
        ordered = points
        if len(points) > 1:
            ordered = points.take(np.argsort(points[np.argmax(points.var(axis=1))]), axis=1)
        self._weighted = WeightedPoints.of(ordered, TRIAL_SAMPLE)
        self._ones, self._found = np.ones(points.shape[1], np.float32), dict[int, Clusters]()

    def _settled(self, starts: list[Array]) -> Clusters:
        runs = [
            (kmeans.lloyd(self._weighted.points, self._weighted.counts, each, self._most), each)
            for each in starts
        ]
        (_, _, iterations), centres = min(runs, key=lambda run: run[0][1])
        ids = cheapest(self.points, self._ones, centres, np.zeros(len(centres)))[0]
        return Clusters(centres, ids, min(iterations, self._most), iterations <= self._most)

    def k_means(self, classes: int) -> Clusters:
        if classes not in self._found:
            self._found[classes] = self._settled(self._starts(classes))
        return self._found[classes]

    def _starts(self, classes: int) -> list[Array]:
        points, counts = self._weighted.points, self._weighted.counts
        if len(points) == 1:
            bins = np.count_nonzero(counts)
            return [kmeans.best_cuts(points[0, :bins], counts[:bins], classes)]
        # More classes have more ways to go wrong.
        return [kmeans.spread_centres(points, counts, draws[:classes]) for draws in _DRAWS[: 2 * classes - 1]]

    def from_centres(self, centres: Array) -> Clusters:
        return self._settled([np.array(centres, float, order="C")])

    def with_rare_class(self, classes: int) -> Clusters:
        """From one class fewer and a point far from those. k-means would rather halve a large class."""
        fewer = self.k_means(classes - 1)
        misses = kmeans.nearest(pad(self.points), fewer.centres)[1][: len(fewer.ids)]
        rank = len(misses) - 1 - len(misses) // 2000  # not the very worst, which may be alone
        far = self.points[:, np.argmax(misses == np.partition(misses, rank)[rank])]
        return self.from_centres(np.vstack([fewer.centres, far]))

    def most_clustered(self, classes: int) -> Clusters:
        """Of those two, the one that gains more over a single Gaussian."""
        if classes == 1:
            return self.k_means(classes)
        usual, rare = self.k_means(classes), self.with_rare_class(classes)
        if np.abs(np.sort(usual.centres, axis=0) - np.sort(rare.centres, axis=0)).max() <= 0.05:
            return usual
        return rare if self.separation(rare).gain > self.separation(usual).gain else usual

    def as_mixture(self, start: Clusters) -> Clusters:
        """By EM with one covariance and unequal shares, so a rare class keeps clear of another's tail."""
        classes, weighted = len(start.centres), self._weighted
        first = from_ids(
            weighted, kmeans.nearest(weighted.points, start.centres)[0] + 1, classes, self.resolution
        )
        fit = run_em(weighted, first, True, self.resolution, 10 * self._most)
        ids = fit.gaussians.classify(pad(self.points))[: self.points.shape[1]] - np.uint8(1)
        return Clusters(fit.gaussians.means, ids, fit.iterations, fit.converged)

    def separation(self, clusters: Clusters) -> Separation:
        return Separation.of(self.points, clusters.ids, len(clusters.centres), self.resolution)
