"""Gaussian classes of the features, and their mixture, fitted by EM on a histogram or a sample."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from bayesmorph.core.codes import id_type
from bayesmorph.core.points import ones, pad
from bayesmorph.core.sample import spread
from bayesmorph.kernels import gaussian, kmeans
from bayesmorph.kernels.compiler import Array, aligned_empty
from bayesmorph.methods.shared.schema import CLASSES, FEATURES, Facts, Numbers, require, stored

BINS = 64  # of equal count, and as many of equal width, in the histogram of one feature
SAMPLE = 8192  # points that stand for several features
TRIAL_SAMPLE = 2048  # the same, when comparing starts
SETTLED = 1e-4  # k-means stops when its error falls by less than this share


@stored("gaussians")
@dataclass(frozen=True, eq=False)
class Gaussians:
    """`weights` (K,), `means` (K, D) and `covariances` (K, D, D). Points are as `Features` gives them."""

    weights: Annotated[Array, Numbers((CLASSES,), 0)]
    means: Annotated[Array, Numbers((CLASSES, FEATURES))]
    covariances: Annotated[Array, Numbers((CLASSES, FEATURES, FEATURES))]

    def check_stored(self, facts: Facts) -> None:
        require(self.weights.any(), "needs a weight above 0")
        require((self.covariances.diagonal(0, 1, 2) > 0).all(), "needs positive variances")

    @classmethod
    def from_moments(
        cls, sums: Array, shared: bool, floor: Array, before: "Gaussians | None" = None
    ) -> "Gaussians":
        """Return the M step's classes for `sums`, as `gaussian.moments` gives them.

        The variances `floor` are added to every covariance. A class without pixels keeps its mean from
        `before`.
        """
        classes, bands = len(sums), len(floor)
        means = np.zeros((classes, bands)) if before is None else before.means.copy()
        fitted = cls(np.empty(classes), means, np.empty((classes, bands, bands)))
        gaussian.maximise(sums, shared, floor, fitted.weights, fitted.means, fitted.covariances)
        return fitted

    @classmethod
    def spherical(cls, means: Array) -> "Gaussians":
        """Return classes of equal weight and unit variance, of which the most probable is the nearest."""
        classes, features = means.shape
        return cls(np.full(classes, 1 / classes), means, np.array([np.eye(features)] * classes))

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def factors(self) -> tuple[Array, Array]:
        """The factors and constants from which the kernels compute log(weight * density)."""
        return gaussian.factorise(self.means, self.covariances, np.log(self.weights))

    @cached_property
    def linear_log_odds(self) -> tuple[float, float] | None:
        """The slope and intercept of the second class's log odds, as a function of the feature.

        It is None unless there are two classes, with one feature and one variance.
        """
        if self.means.shape != (2, 1) or self.covariances[0, 0, 0] != self.covariances[1, 0, 0]:
            return None
        first_mean, second_mean = self.means[:, 0].tolist()
        first_weight, second_weight = self.weights.tolist()
        slope = (second_mean - first_mean) / float(self.covariances[0, 0, 0])
        return slope, math.log(second_weight / first_weight) - slope * (first_mean + second_mean) / 2

    def whitening(self) -> Array:
        """Return the matrix that makes a shared covariance the identity."""
        return np.linalg.inv(np.linalg.cholesky(self.covariances[0]))

    def discriminants(self) -> Array:
        """Return the K - 1 directions, as rows, in which classes with a shared covariance differ."""
        whitening = self.whitening()
        _, _, directions = np.linalg.svd((self.means - self.means[0]) @ whitening.T)
        matrix: Array = directions[: max(1, len(self) - 1)] @ whitening
        return matrix

    def projected(self, matrix: Array) -> "Gaussians":
        """Return the classes of the features `matrix @ points`."""
        return Gaussians(self.weights, self.means @ matrix.T, matrix @ self.covariances @ matrix.T)

    def unweighted(self) -> "Gaussians":
        """Return the same densities with weights of 1, for use under another prior than the mixture's."""
        return replace(self, weights=np.ones(len(self)))

    def take(self, order: Array) -> "Gaussians":
        return Gaussians(self.weights[order], self.means[order], self.covariances[order])

    def sorted(self) -> "Gaussians":
        """Return the classes in the order of their means in the first feature."""
        return self.take(np.argsort(self.means[:, 0], kind="stable"))

    def log_densities(self, points: Array) -> Array:
        """Return log(weight * density) for each class and point, as float32 (K, n)."""
        scores = aligned_empty((len(self), points.shape[1]), np.float32)
        gaussian.log_densities(points, 0, points.shape[1], *self.factors, scores)
        return scores

    def posterior(self, points: Array) -> Array:
        """Return each class's probability at each point, as float32 (K, n)."""
        scores = self.log_densities(points)
        gaussian.softmax(scores, np.ones(points.shape[1], np.float32))
        return scores

    def classify(self, points: Array) -> Array:
        """Return the most probable class of each point, counted from 1."""
        ids = np.empty(points.shape[1], id_type(len(self)))
        gaussian.classify(points, *self.factors, ids)
        return ids

    def n_parameters(self, shared: bool) -> int:
        """Return the number of free weights, means and covariance entries."""
        classes, features = len(self), int(self.means.shape[1])
        covariances = 1 if shared else classes
        return classes - 1 + classes * features + covariances * features * (features + 1) // 2


def moments_of_ids(points: Array, ids: Array, classes: int, counts: Array | None = None) -> Array:
    """Return `gaussian.moments` for points that each belong to one class, or (id 0) to none."""
    shares = np.zeros((classes, points.shape[1]), np.float32)
    shares[:, : ids.size] = ids.reshape(-1) == np.arange(1, classes + 1)[:, None]
    return gaussian.moments(points, shares if counts is None else shares * counts)


def anchored(moments: Array, anchor: Array | None, pixels: float) -> Array:
    """Return the moments of so many pixels plus those of the seeds, which `anchor` holds for one pixel."""
    return moments if anchor is None else moments + anchor * pixels


@dataclass(frozen=True, eq=False)
class WeightedPoints:
    """Feature points, each standing for `counts` pixels. Both are padded to whole vectors."""

    points: Array
    counts: Array

    @classmethod
    def of(cls, points: Array, most: int = SAMPLE) -> "WeightedPoints":
        """Return the histogram of one feature, or a sample of several. `points` has no padding."""
        if len(points) > 1:
            kept = points.take(spread(most, points.shape[1]), axis=1)
            return cls(pad(kept), pad(ones(kept.shape[1])))
        means, counts = kmeans.binned(np.sort(points[0]), BINS)
        return cls(means[None], counts)

    @property
    def size(self) -> float:
        return float(self.counts.sum())


@dataclass(frozen=True, eq=False)
class MixtureFit:
    """The outcome of EM on so many `pixels`. `shared` says whether the classes have one covariance."""

    gaussians: Gaussians
    shared: bool
    log_likelihood: float
    iterations: int
    converged: bool
    pixels: float

    @property
    def bic(self) -> float:
        """Twice the log Bayes factor, approximately. Larger is better."""
        return 2 * self.log_likelihood - self.gaussians.n_parameters(self.shared) * math.log(self.pixels)


def from_ids(
    weighted: WeightedPoints, ids: Array, classes: int, floor: Array, shared: bool = True
) -> Gaussians:
    """Return the classes that are estimated from an id for each point."""
    moments = moments_of_ids(weighted.points, ids, classes, weighted.counts)
    return Gaussians.from_moments(moments, shared, floor)


def run_em(
    weighted: WeightedPoints,
    start: Gaussians,
    shared: bool,
    floor: Array,
    max_iterations: int,
    anchor: Array | None = None,
) -> MixtureFit:
    """Return the mixture that EM reaches from `start`. The `anchor` joins each M step, as in `anchored`."""
    fitted = Gaussians(start.weights.copy(), start.means.copy(), start.covariances.copy())
    seed_moments = np.empty((0, 0, 0)) if anchor is None else anchor * weighted.size
    # A few nats are within the sampling error of the parameters.
    tolerance = 2.0 if len(floor) == 1 else 1e-3 * weighted.size
    log_likelihood, iterations, converged = gaussian.expectation_maximisation(
        weighted.points, weighted.counts, seed_moments, shared, floor,
        fitted.weights, fitted.means, fitted.covariances, max_iterations, tolerance,
    )  # fmt: skip
    return MixtureFit(fitted, shared, log_likelihood, iterations, converged, weighted.size)
