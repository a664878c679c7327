"""Splitting feature points into classes before any spatial model, and judging how clustered a split is."""

from dataclasses import dataclass

import numpy as np

from bayesmorph.kernels.compiler import Array
from bayesmorph.stats.gaussians import Gaussians, moments_of_ids
from bayesmorph.stats.mixture import WeightedPoints, k_means, run_em

SPARE_GROUPS = 4
APART = 2.5  # the `separation` of classes that hardly overlap


@dataclass(frozen=True, eq=False)
class Partition:
    """The moments of each class (see `gaussian.moments`), and the least variance of each feature."""

    sums: Array
    floor: Array

    @classmethod
    def by_k_means(
        cls, weighted: WeightedPoints, classes: int, floor: Array, rng: np.random.Generator, tries: int
    ) -> "Partition":
        return cls(
            moments_of_ids(weighted.points, k_means(weighted, classes, rng, tries), classes, weighted.counts),
            floor,
        )

    @classmethod
    def by_merging(
        cls, weighted: WeightedPoints, classes: int, floor: Array, rng: np.random.Generator
    ) -> "Partition":
        """Too many groups, merged in the way that keeps them most clustered. A rare class survives this."""
        found = cls.by_k_means(weighted, classes + SPARE_GROUPS, floor, rng, 1)
        while len(found.sums) > classes:
            means = found.gaussians().means
            every = np.argwhere(~np.tri(len(means), dtype=bool))
            pairs = every[
                np.argsort(np.square(means[every[:, 0]] - means[every[:, 1]]).sum(axis=1), kind="stable")
            ]
            found = max((found._merged(a, b) for a, b in pairs[:12]), key=lambda each: each.clustering)
        return found

    def refined(self, weighted: WeightedPoints) -> "Partition":
        """After EM with a shared covariance."""
        ids = run_em(weighted, self.gaussians(), True, self.floor, 30).gaussians.classify(weighted.points)
        return Partition(moments_of_ids(weighted.points, ids, len(self.sums), weighted.counts), self.floor)

    def _merged(self, a: int, b: int) -> "Partition":
        sums = np.delete(self.sums, b, axis=0)
        sums[a] += self.sums[b]
        return Partition(sums, self.floor)

    def gaussians(self, shared: bool = True) -> Gaussians:
        return Gaussians.from_moments(self.sums, shared, self.floor)

    @property
    def clustering(self) -> float:
        """What the classes gain over one Gaussian, in nats for each pixel, less the cost of naming them.

        No change of scale affects it. Cutting one Gaussian in two makes it negative.
        """
        within, whole = (
            self.gaussians(),
            Partition(self.sums.sum(axis=0, keepdims=True), self.floor).gaussians(),
        )
        sizes = np.linalg.slogdet([whole.covariances[0], within.covariances[0]])[1]
        return float((sizes[0] - sizes[1]) / 2 + within.weights @ np.log(within.weights))

    @property
    def separation(self) -> float:
        """The smallest distance between two means, in units of the two classes' deviations added up."""
        classes = self.gaussians(shared=False)
        gaps = classes.means[:, None] - classes.means
        spreads = np.sqrt((gaps @ classes.covariances * gaps).sum(axis=-1))
        ratios = np.square(gaps).sum(axis=-1) / np.maximum(spreads + spreads.T, 1e-300)
        return float(ratios[np.triu_indices(len(classes), 1)].min(initial=np.inf))
