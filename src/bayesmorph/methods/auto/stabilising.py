"""Roots and logs: for noise or spread that grows with the level, and for colour without brightness."""

import math
from functools import cache

import numpy as np

from bayesmorph.core.sample import thinned
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.summaries import scaling
from bayesmorph.methods.shared.feature_sample import FeatureSample
from bayesmorph.methods.shared.features import Features, Stabiliser
from bayesmorph.methods.shared.separation import covariance, skewness

# Of a band's range: it keeps the darkest values from being stretched far.
PEDESTAL = {"root": 0.05, "log": 0.01, "hue": 0.02}
# Speckle's noise grows as the level itself, and has a long upper tail. Counts give a power of 1/2.
SPECKLE_GROWTH, SPECKLE_SKEWNESS = 0.75, 0.7


def stabilised(ranked: Array, kind: str) -> Features:
    """The "root" or "log" of the height above the darkest of a (bands, n) sample with sorted bands."""
    return _curved(ranked, f"shifted-{kind}", PEDESTAL[kind], np.inf)


def hue(values: Array, ranked: Array) -> Features:
    """The differences between the logs of the bands. More or less light does not change them."""
    logs = _curved(ranked, "shifted-log", PEDESTAL["hue"], 0.0)
    contrasts = _contrasts(len(values)) / logs.scale
    between = covariance(logs.of_values(values)[:, : values.shape[1]])
    spread = math.sqrt(max((contrasts @ between * contrasts).sum(axis=1).max(), 0))
    return logs.projected(contrasts / max(spread, 1e-3))


@cache
def _contrasts(bands: int) -> Array:
    """Orthonormal rows that each sum to 0."""
    rows: Array = np.linalg.svd(np.ones((1, bands)))[2][1:]
    return rows


def _curved(ranked: Array, name: str, pedestal: float, highest_origin: float) -> Features:
    count, nothing = ranked.shape[1], np.zeros(len(ranked))
    low, high = (
        np.minimum(ranked[:, count // 1000], highest_origin, dtype=float),
        ranked[:, -1 - count // 100],
    )
    step = Stabiliser(name, np.array([low, np.where(high > low, high - low, 1.0) * pedestal]))
    ranked = thinned(ranked, 1024)
    curved = Features((step,), nothing, nothing + 1, nothing).of_values(ranked)[:, : ranked.shape[1]]
    return Features((step,), *scaling(curved.astype(np.float64)))


def noise_skewness(sample: FeatureSample, sigma: float) -> float:
    return skewness(sample.at_sites - sample.blurred_sites(sigma))


def is_speckled(sample: FeatureSample, sigma: float) -> bool:
    """Whether the noise is like that of radar power or ultrasound."""
    return noise_skewness(sample, sigma) > SPECKLE_SKEWNESS and _noise_growth(sample) > SPECKLE_GROWTH


def _noise_growth(sample: FeatureSample) -> float:
    """The power of the level that the noise grows with."""
    # Cut to principal components, the bands' brightness is the first of them.
    first, second = (
        each.mean(axis=0) if sample.features.matrix is None else each[0] for each in sample.paired(1)
    )
    if len(first) < 256:
        return 0.0
    order, quarter = np.argsort(first + second), len(first) // 4
    levels, steps = (first + second)[order] / 2, np.abs(first - second)[order]
    darkest = np.partition(first, len(first) // 1000)[len(first) // 1000]
    dark, bright = (
        (levels[part][quarter // 2] - darkest, np.sort(steps[part])[quarter // 2])
        for part in (slice(quarter), slice(-quarter, None))
    )
    if min(*dark, *bright) <= 0 or bright[0] < 1.2 * dark[0]:
        return 0.0
    return float(np.log(bright[1] / dark[1]) / np.log(bright[0] / dark[0]))
