"""The marginal Gaussian mixture, fitted by EM on a histogram or a sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesmorph.grid.points import ones, pad
from bayesmorph.grid.sample import spread
from bayesmorph.kernels import gaussian, kmeans
from bayesmorph.kernels.compiler import Array
from bayesmorph.stats.gaussians import Gaussians, moments_of_ids

BINS = 64
SAMPLE = 8192
TRIAL_SAMPLE = 2048
TRIAL_ITERATIONS = 16
SETTLED = 1e-4  # k-means stops when its error falls by less than this share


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
