"""Gaussian classes in the space of the features."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmorph.grid.codes import id_type
from bayesmorph.kernels import gaussian
from bayesmorph.kernels.compiler import Array, aligned_empty


@dataclass(frozen=True, eq=False)
class Gaussians:
    """`weights` (K,), `means` (K, D) and `covariances` (K, D, D). Points are as `Features` gives them."""

    weights: Array
    means: Array
    covariances: Array

    @classmethod
    def from_moments(
        cls, sums: Array, shared: bool, floor: Array, before: "Gaussians | None" = None
    ) -> "Gaussians":
        """The M step. A class without pixels keeps its mean from `before`."""
        classes, bands = len(sums), len(floor)
        means = np.zeros((classes, bands)) if before is None else before.means.copy()
        fitted = cls(np.empty(classes), means, np.empty((classes, bands, bands)))
        gaussian.maximise(sums, shared, floor, fitted.weights, fitted.means, fitted.covariances)
        return fitted

    @classmethod
    def round(cls, means: Array) -> "Gaussians":
        """Classes of equal weight and unit variance, of which the most probable is the nearest."""
        return cls(
            np.full(len(means), 1 / len(means)), means, np.array([np.eye(means.shape[1])] * len(means))
        )

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def factors(self) -> tuple[Array, Array]:
        """What the kernels need for log(weight * density)."""
        return gaussian.factorise(self.means, self.covariances, np.log(self.weights))

    @cached_property
    def line(self) -> tuple[float, float] | None:
        """The slope and shift of the second class's log odds, for two with one feature and one variance."""
        if self.means.shape != (2, 1) or self.covariances[0, 0, 0] != self.covariances[1, 0, 0]:
            return None
        (first, second), (one, other) = self.means[:, 0].tolist(), self.weights.tolist()
        slope = (second - first) / float(self.covariances[0, 0, 0])
        return slope, math.log(other / one) - slope * (first + second) / 2

    def whitening(self) -> Array:
        """The matrix that makes a shared covariance the identity."""
        return np.linalg.inv(np.linalg.cholesky(self.covariances[0]))

    def discriminants(self) -> Array:
        """The K - 1 directions, as rows, in which classes with a shared covariance differ."""
        white = self.whitening()
        matrix: Array = (
            np.linalg.svd((self.means - self.means[0]) @ white.T)[2][: max(1, len(self) - 1)] @ white
        )
        return matrix

    def projected(self, matrix: Array) -> "Gaussians":
        return Gaussians(self.weights, self.means @ matrix.T, matrix @ self.covariances @ matrix.T)

    def unweighted(self) -> "Gaussians":
        """The densities alone, for a prior that is not the mixture's."""
        return replace(self, weights=np.ones(len(self)))

    def take(self, order: Array) -> "Gaussians":
        return Gaussians(self.weights[order], self.means[order], self.covariances[order])

    def sorted(self) -> "Gaussians":
        return self.take(np.argsort(self.means[:, 0], kind="stable"))

    def log_densities(self, points: Array) -> Array:
        """log(weight * density), as float32 (K, n)."""
        scores = aligned_empty((len(self), points.shape[1]), np.float32)
        gaussian.log_densities(points, 0, points.shape[1], *self.factors, scores)
        return scores

    def posterior(self, points: Array) -> Array:
        scores = self.log_densities(points)
        gaussian.softmax(scores, np.ones(points.shape[1], np.float32))
        return scores

    def classify(self, points: Array) -> Array:
        """The most probable class of each point, from 1."""
        ids = np.empty(points.shape[1], id_type(len(self)))
        gaussian.classify(points, *self.factors, ids)
        return ids

    def n_parameters(self, shared: bool) -> int:
        classes, bands = len(self), int(self.means.shape[1])
        return classes - 1 + classes * bands + (1 if shared else classes) * bands * (bands + 1) // 2


def moments_of_ids(points: Array, ids: Array, classes: int, counts: Array | None = None) -> Array:
    """`gaussian.moments` for points that each belong to one class, or (id 0) to none."""
    shares = np.zeros((classes, points.shape[1]), np.float32)
    shares[:, : ids.size] = ids.reshape(-1) == np.arange(1, classes + 1)[:, None]
    return gaussian.moments(points, shares if counts is None else shares * counts)
