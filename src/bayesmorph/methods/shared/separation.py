"""Covariances of float32 (features, n) points: their axes, and how well a split into classes stands out."""

import math
from functools import cached_property

import numpy as np

from bayesmorph.core.points import ones
from bayesmorph.core.sample import quantile
from bayesmorph.kernels import classes as kernels
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.gaussian import factorise
from bayesmorph.kernels.summaries import products, variance_and_skewness

VALLEY = 0.5  # a depth at which two classes are really there


def inverse_root(square: Array) -> Array:
    """Return a matrix that whitens a covariance. A direction with next to no variance is not blown up."""
    variances, axes = np.linalg.eigh(square)
    matrix: Array = (axes / np.sqrt(variances.clip(0) + 1e-3 * variances[-1] + 1e-30)).T[::-1]
    return matrix


def whitening(steps: Array, total: Array, floor: Array) -> Array:
    """Return the matrix that makes the noise in `steps` round, and a `total` covariance about 1."""
    if steps.shape[1] < 8 * len(steps):
        return np.eye(len(steps))
    sizes = np.square(steps).sum(axis=0)
    is_off_edges = (sizes <= quantile(sizes, 0.8)).astype(np.float32)
    matrix = inverse_root(products(steps, is_off_edges, steps) / (0.8 * len(sizes)) + np.diag(2 * floor))
    scaled: Array = matrix / math.sqrt(max((matrix @ total * matrix).sum(axis=1).max(), 1e-12))
    return scaled


def principal_axes(square: Array) -> Array:
    """Return a covariance's axes as rows of unit length, in order of their falling variance."""
    if len(square) == 1:
        return np.ones((1, 1))
    axes = np.linalg.eigh(square)[1].T[::-1]
    signed: Array = axes * np.where(axes.sum(axis=1, keepdims=True) < 0, -1, 1)
    return signed


class Separation:
    """The classes' `shares` and `means`, and the covariances of the points: `total`, and `within` classes.

    `points` is float32 (features, n), and `ids` uint8 from 0. An empty class has the mean 0. Differences of
    less than `resolution`, a variance for each feature, count for nothing.

    `minority` is the share outside the largest class, and `entropy` what it takes to name a point's class.
    `gain` is what the classes save over one Gaussian, less that entropy, in nats for each point. No linear
    change of the features affects it, and cutting one Gaussian in two makes it negative.
    """

    def __init__(self, points: Array, ids: Array, classes: int, resolution: Array | None = None) -> None:
        self._points, self._ids = np.ascontiguousarray(points), ids
        self._resolution = np.zeros(len(points)) if resolution is None else resolution
        self.shares, self.means, covariances = kernels.scatter(
            self._points, ones(len(ids)), ids, classes, self._resolution
        )
        self.total, self.within = covariances[0], covariances[1]
        factors, (log_total, log_within) = _factorised(covariances)
        self._whitening = factors[1]
        shares = self.shares.tolist()
        self.minority: float = 1 - max(shares)
        self.entropy = -math.fsum([share * math.log(share) for share in shares if share])
        self.gain = log_within - log_total - self.entropy

    @property
    def variance_within(self) -> float:
        """The variance within the classes, summed over the features."""
        return _trace(self.within)

    @property
    def explained(self) -> float:
        """The share of the variance that lies between the classes."""
        return 1 - self.variance_within / _trace(self.total)

    @cached_property
    def valleys(self) -> list[float]:
        """For each class and the nearest other: the log of the lower peak over the valley between them."""
        if len(self.means) == 1:
            return [0.0]
        rivals, counts = self._profiles
        return list(kernels.valleys(counts, rivals, self.means, self._resolution).tolist())

    @cached_property
    def _profiles(self) -> tuple[Array, Array]:
        return kernels.profiles(self._points, self._ids, self.means, self._whitening)

    @property
    def cuts_a_peak(self) -> bool:
        """Whether the density bulges between the means of two classes, as it does within one peak."""
        if len(self.means) == 1:
            return False
        counts = self._profiles[1]
        middle = kernels.BINS // 2
        to_mean = kernels.BINS_BETWEEN // 2
        places = middle - to_mean, middle, middle + to_mean
        own, midway, other = (counts[:, place - 1 : place + 2].sum(axis=1) for place in places)
        return bool((2 * midway > own + other).any())


def _factorised(covariances: Array) -> tuple[Array, list[float]]:
    """Return what whitens each of some covariances, and the log of its Gaussian's density at the peak."""
    origins = np.zeros(covariances.shape[:2])
    factors, log_peaks = factorise(origins, covariances, np.zeros(len(origins)))
    return factors, log_peaks.tolist()


def covariance(points: Array) -> Array:
    """Return the covariance of float32 (features, n) points."""
    features, n = points.shape
    ids = np.zeros(n, np.uint8)
    total: Array = kernels.scatter(np.ascontiguousarray(points), ones(n), ids, 1, np.zeros(features))[2][0]
    return total


def variance(points: Array) -> float:
    """Return the variance of (features, n) points, summed over the features."""
    return variance_and_skewness(np.ascontiguousarray(points))[0]


def skewness(points: Array) -> float:
    """Return the largest skewness of any feature, without its sign."""
    return variance_and_skewness(np.ascontiguousarray(points, np.float32))[1]


def _trace(square: Array) -> float:
    """Return a matrix's trace. NumPy's own takes several times as long for so few numbers."""
    return math.fsum(square.diagonal().tolist())
