"""A root or log that evens out noise which grows with the level, as speckle and photon noise do."""

from dataclasses import replace

import numpy as np

from bayesmorph.features.residuals import skewness
from bayesmorph.features.sample import FeatureSample
from bayesmorph.features.transforms import MOST_FEATURES, Features, Stabiliser
from bayesmorph.grid.sample import thinned
from bayesmorph.kernels.compiler import Array

PEDESTAL = {"root": 0.05, "log": 0.01}  # of a band's range: keeps the darkest values from being stretched far


def stabilised(values: Array, kind: str) -> Features:
    """The features of a (bands, n) sample after a "root" or a "log"."""
    values = thinned(values, 8192 if len(values) <= MOST_FEATURES else 2048)
    low, high = np.quantile(values.astype(float), [0.001, 0.99], axis=1)
    step = Stabiliser(
        f"shifted-{kind}", np.array([low, np.where(high > low, high - low, 1.0) * PEDESTAL[kind]])
    )
    nothing = np.zeros(len(values))
    curved = Features((step,), nothing, nothing + 1, nothing).of_values(values)[:, : values.shape[1]]
    return replace(Features.fit(curved, None), steps=(step,))


def stabiliser_for(view: FeatureSample) -> str:
    """A log for speckle, a root for spectra whose noise grows with their level, else none.

    One band otherwise stays as it is, since a blurred edge lies midway in the values as they were measured.
    """
    growth = _noise_growth(view)
    if len(view.bands) > 1:
        return "root" if growth > 0.25 else "none"
    is_speckle = growth > 0.75 and skewness(view.subsampled - view.smoothed(1.5).subsampled) > 0.7
    return "log" if is_speckle else "none"


def _noise_growth(view: FeatureSample) -> float:
    """The power of the level that the noise grows with: 0 if it is even, 1/2 for counts, 1 for speckle."""
    subsample = view.subsample
    if len(subsample.firsts) < 256:
        return 0.0
    # Cut to principal components, the bands' brightness is the first of them.
    brightness = view.points.mean(axis=0) if view.features.matrix is None else view.points[0]
    first, second = brightness[subsample.firsts[::2]], brightness[subsample.seconds[::2]]
    order = np.argsort(first + second)
    levels, steps = (first + second)[order] / 2, np.abs(first - second)[order]
    darkest, quarter = (
        np.partition(first, len(first) // 1000)[len(first) // 1000],
        len(order) // 4,
    )
    dark, bright = (
        (np.median(levels[part]) - darkest, np.median(steps[part]))
        for part in (slice(quarter), slice(-quarter, None))
    )
    if min(*dark, *bright) <= 0 or bright[0] < 1.2 * dark[0]:
        return 0.0
    return float(np.log(bright[1] / dark[1]) / np.log(bright[0] / dark[0]))
