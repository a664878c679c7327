"""Gaussian classes of the features, and their mixture, fitted by EM on a histogram or a sample."""

import math
from collections.abc import Sequence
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

BINS = 64
SAMPLE = 8192
TRIAL_SAMPLE = 2048
TRIAL_ITERATIONS = 16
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


@dataclass(frozen=True, eq=False)
class WeightedPoints:
    """Feature points, each standing for `counts` pixels. Both are padded to whole vectors."""

    points: Array
    counts: Array

    @classmethod
    def of(cls, points: Array, most: int = SAMPLE) -> "WeightedPoints":
        """The histogram of one feature, or a sample of several. `points` has no padding."""
        if len(points) > 1:
            kept = points.take(spread(most, points.shape[1]), axis=1)
            return cls(pad(kept), pad(ones(kept.shape[1])))
        both = kmeans.binned(np.sort(points[0]), BINS)
        return cls(both[:1], both[1])

    @property
    def size(self) -> float:
        return float(self.counts.sum())


@dataclass(frozen=True, eq=False)
class MixtureFit:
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


def equal_chunks(weighted: WeightedPoints, classes: int) -> Array:
    """The paper's start for one band: ids that cut the pixels, ranked by the first, into equal parts."""
    order, middles = np.argsort(weighted.points[0], kind="stable"), np.empty_like(weighted.counts)
    middles[order] = np.cumsum(weighted.counts[order]) - weighted.counts[order] / 2
    ids: Array = np.minimum(middles * classes / weighted.size, classes - 1).astype(int) + 1
    return ids


def k_means(weighted: WeightedPoints, classes: int, rng: np.random.Generator, tries: int = 1) -> Array:
    """The ids of the best of several runs."""
    runs = []
    for _ in range(tries):
        centres = kmeans.spread_centres(weighted.points, weighted.counts, rng.random((classes, 3)))
        runs.append(kmeans.lloyd(weighted.points, weighted.counts, centres, 30, SETTLED))
    ids: Array = min(runs, key=lambda run: run[1])[0].astype(int) + 1
    return ids


def from_ids(
    weighted: WeightedPoints, ids: Array, classes: int, floor: Array, shared: bool = True
) -> Gaussians:
    return Gaussians.from_moments(
        moments_of_ids(weighted.points, ids, classes, weighted.counts), shared, floor
    )


def run_em(
    weighted: WeightedPoints,
    start: Gaussians,
    shared: bool,
    floor: Array,
    most: int,
    anchor: Array | None = None,
) -> MixtureFit:
    """`anchor` holds moments, for each unit of the cloud's size, that join every M step."""
    fitted = Gaussians(start.weights.copy(), start.means.copy(), start.covariances.copy())
    extra = np.empty((0, 0, 0)) if anchor is None else anchor * weighted.size
    parameters = fitted.weights, fitted.means, fitted.covariances
    # A gain of a few nats is within the sampling error of the parameters.
    tolerance = 2.0 if len(floor) == 1 else 1e-3 * weighted.size
    outcome = gaussian.expectation_maximisation(
        weighted.points, weighted.counts, extra, shared, floor, *parameters, most, tolerance
    )
    return MixtureFit(fitted, shared, *outcome, weighted.size)


def fit_mixture(
    weighted: WeightedPoints,
    starts: Sequence[Gaussians],
    shared: bool | None,
    floor: Array,
    most: int,
    anchor: Array | None,
    trial_points: WeightedPoints | None = None,
) -> MixtureFit:
    """EM from the start that does best in a short trial, on `trial_cloud` if given.

    With `shared` None, BIC says whether classes share a covariance.
    """
    fits = []
    for choice in (True, False) if shared is None else (shared,):
        best = starts[0]
        if len(starts) > 1:
            short = min(most, TRIAL_ITERATIONS)
            trials = [
                run_em(trial_points or weighted, start, choice, floor, short, anchor) for start in starts
            ]
            best = max(trials, key=lambda trial: trial.log_likelihood).gaussians
        fits.append(run_em(weighted, best, choice, floor, most, anchor))
    return max(fits, key=lambda fit: fit.bic)
