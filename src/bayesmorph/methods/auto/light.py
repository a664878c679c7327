"""A broad light under several classes, fitted by alternating least squares.

A site of class k lies at `means[k] + light * (direction + growth * means[k])`. Without growth the light is an
offset, which is a quadratic in the site's place. With growth it is a gain, whose log is such a quadratic.
"""

from dataclasses import replace

import numpy as np

from bayesmorph.kernels import light as kernels
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.light import DIMMEST
from bayesmorph.kernels.summaries import leading_axis, products
from bayesmorph.methods.shared.shading import Shading
from bayesmorph.methods.shared.shading_estimation import ShadingEstimator

ROUNDS = 25  # at most; a strong gain under five classes takes over ten
SETTLED = 2e-3  # they end when the error changes by less than this share
SLIGHT_GAIN = 0.05  # a gain that varies less over the image is taken for an offset
SURE = 5.0  # standard errors that a growth must reach: a few objects say little about it
OVERSHOOT = 1.25  # of the growth at which the gain gets to `DIMMEST`; a strong vignette's corners lie below


def fit_light(estimator: ShadingEstimator, start: Shading, means: Array, is_gain: bool | None) -> Shading:
    """Return the broad shading under classes, from their `means` without a first offset, the `start`.

    It is a gain if that is asked for, or if the brighter classes prove to be shaded more.
    """
    values, used = estimator.values, estimator.used
    field = start.grid.reshape(len(start.grid), -1)
    direction = leading_axis(products(field, used, field))
    light = np.dot(direction.astype(np.float32), field)
    means = means.copy()
    growth = error = 0.0
    extremes = kernels.to_light(light, used, means, direction, growth)
    smooth = estimator.smoother(0.0)
    for _ in range(ROUNDS):
        ids, sums = kernels.class_lines(values, used, light, means, direction, growth)
        before = error
        error = sum(sums[:, 1].tolist())
        if abs(error - before) <= SETTLED * before:
            break
        if is_gain is not False:
            growth = _next_growth(*kernels.growth_of_lines(sums, means), extremes, growth)
        kernels.fit_lines(sums, growth, means, direction)
        each, weights = kernels.light_of_each(values, used, ids, light, means, direction, growth)
        light = (smooth.weighted(weights) if growth else smooth)(each)[0]
        extremes = kernels.to_light(light, used, means, direction, growth)

    if not growth and not is_gain:
        return estimator.on_grid(start, direction.astype(np.float32)[:, None] * light)
    growth = max(growth, _growth_limits(*extremes)[0])
    gain = 1 + np.float32(growth) * light
    dimmest = np.float32(DIMMEST * (1 + growth * extremes[1]))
    return estimator.on_grid(replace(start, black=-direction / growth), np.maximum(gain, dimmest))


def _next_growth(growth: float, standard_error: float, extremes: tuple[float, float], before: float) -> float:
    """Return an estimate of the growth within its limits, or 0 as long as none has been sure."""
    growth -= SURE * standard_error
    least, most = _growth_limits(*extremes)
    return min(max(growth, least), most) if before or growth > least else 0.0


def _growth_limits(low: float, high: float) -> tuple[float, float]:
    """Return the least and the greatest growth for a light that runs from `low` to `high`."""
    return SLIGHT_GAIN / (high - low + 1e-6), OVERSHOOT * (1 - DIMMEST) / (DIMMEST * high - low + 1e-6)
