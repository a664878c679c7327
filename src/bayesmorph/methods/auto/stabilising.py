"""Roots and logs: for noise or spread that grows with the level, and for colour without brightness."""

import math
from functools import cache

import numpy as np

from bayesmorph.core.sample import quantile, thinned
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.summaries import scaling
from bayesmorph.methods.shared.feature_sample import FeatureSample
from bayesmorph.methods.shared.features import MOST_FEATURES, Features, Stabiliser
from bayesmorph.methods.shared.separation import covariance, skewness

# A share of each band's range that is added first. It keeps the darkest values from being stretched far.
PEDESTAL = 0.01
SPECKLE_SKEWNESS = 0.7  # speckle has a long upper tail,
SPECKLE_LEFT = 0.3  # of which a log leaves less than this share,
SPECKLE_GROWTH = 0.75  # and grows as the level to the power of 1. The noise of counts has a power of 1/2.


def ranked(values: Array) -> Array:
    """Return (bands, n) values as floats with each band in order. Of many bands it takes fewer values."""
    some = values if len(values) <= MOST_FEATURES else thinned(values, 2048)
    return np.sort(some.astype(np.result_type(some, np.float32), order="C"), axis=1)


def stabilised(in_order: Array, kind: str) -> Features:
    """Return the "root" or "log" of the height above the darkest of some `ranked` values."""
    return _curved(in_order, f"shifted-{kind}", np.inf)


def hue(values: Array, in_order: Array) -> Features:
    """Return the differences between the logs of the bands. More or less light does not change them."""
    logs = _curved(in_order, "shifted-log", 0.0)
    contrasts = _contrasts(len(values)) / logs.scale
    between = covariance(logs.unpadded(values))
    spread = math.sqrt(max((contrasts @ between * contrasts).sum(axis=1).max(), 0))
    return logs.projected(contrasts / max(spread, 1e-3))


@cache
def _contrasts(bands: int) -> Array:
    """Return orthonormal rows that each sum to 0."""
    rows: Array = np.linalg.svd(np.ones((1, bands)))[2][1:]
    return rows


def _curved(in_order: Array, name: str, highest_origin: float) -> Features:
    """Return the features of a curve that starts at the darkest value, or at `highest_origin` if lower."""
    bands, count = in_order.shape
    low = np.minimum(in_order[:, count // 1000], highest_origin, dtype=float)
    high = in_order[:, -1 - count // 100]
    step = Stabiliser(name, np.array([low, np.where(high > low, high - low, 1.0) * PEDESTAL]))
    unscaled = Features((step,), np.zeros(bands), np.ones(bands), np.zeros(bands))
    curved = unscaled.unpadded(thinned(in_order, 1024))
    return Features((step,), *scaling(curved.astype(np.float64)))


def _noise_skewness(sample: FeatureSample, sigma: float) -> float:
    return skewness(sample.at_sites - sample.blurred_sites(sigma))


def is_speckled(sample: FeatureSample, sigma: float) -> bool:
    """Return whether the noise, which a blur of `sigma` removes, is like that of radar or ultrasound."""
    return _noise_skewness(sample, sigma) > SPECKLE_SKEWNESS and _noise_growth(sample) > SPECKLE_GROWTH


def _noise_growth(sample: FeatureSample) -> float:
    """Return the power of the level that the noise grows with, from the darkest quarter to the brightest."""
    first, second = (_brightness(sample.features, points) for points in sample.paired(1))
    quarter = len(first) // 4
    if not quarter:
        return 0.0
    order = np.argsort(first + second)
    levels = (first + second)[order] / 2 - quantile(first, 0.001)
    steps = np.abs(first - second)[order]
    dark_level, bright_level = levels[quarter // 2], levels[-1 - quarter // 2]
    dark_step, bright_step = quantile(steps[:quarter], 0.5), quantile(steps[-quarter:], 0.5)
    if min(dark_level, dark_step, bright_step) <= 0 or bright_level <= dark_level:
        return 0.0
    return math.log(bright_step / dark_step) / math.log(bright_level / dark_level)


def _brightness(features: Features, points: Array) -> Array:
    """Return the mean of some points' bands or, of principal components, the first."""
    brightness: Array = points.mean(axis=0) if features.matrix is None else points[0]
    return brightness


def removes_speckle(sample: FeatureSample, logs: FeatureSample, sigma: float) -> bool:
    """Return whether the logs of a sample have lost most of that tail."""
    return _noise_skewness(logs, sigma) < SPECKLE_LEFT * _noise_skewness(sample, sigma)
