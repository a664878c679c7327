"""A broad light under several classes, fitted by alternating least squares.

A site of class k lies at `means[k] + light * (direction + growth * means[k])`, where the light is a quadratic
in its place. So an offset is only a gain without growth, and the two need no separate fits.
"""

from dataclasses import replace

import numpy as np

from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.light import class_lines, light_of_each
from bayesmorph.kernels.summaries import leading_axis, products
from bayesmorph.methods.shared.shading import Shading
from bayesmorph.methods.shared.shading_estimation import DIMMEST, ShadingEstimator

ROUNDS = 25  # at most; a strong gain under five classes takes over ten
SETTLED = 2e-3  # they end when the error changes by less than this share
SLIGHT_GAIN = 0.05  # a gain that varies less over the image is taken for an offset
SURE = 5.0  # standard errors that a growth must reach: a few objects say little about it


def fit_light(sites: ShadingEstimator, start: Shading, means: Array, is_gain: bool | None) -> Shading:
    """Return the broad shading under classes, from their `means` without a first offset, the `start`.

    It is a gain if that is asked for, or if the brighter classes prove to be shaded more.
    """
    field = start.grid.reshape(len(start.grid), -1)
    direction = leading_axis(products(field, sites.used, field))
    light = np.dot(direction.astype(np.float32), field)
    growth = error = 0.0
    for _ in range(ROUNDS):
        ids, sums = class_lines(sites.values, sites.used, light, means, direction, growth)
        before, error = error, float(sums[:, 1].sum())
        if abs(error - before) <= SETTLED * before:
            break
        lines = _Lines(sums, means)
        if is_gain is not False:
            growth = _next_growth(lines, light, growth)
        direction = lines.direction(growth)
        slopes = direction + growth * means
        light, means = _next_light(sites, ids, lines.intercepts(slopes), slopes, light, growth)

    if not growth and not is_gain:
        return sites.on_grid(start, direction.astype(np.float32)[:, None] * light)
    growth = max(growth, _growth_limits(light)[0])
    gain = 1 + np.float32(growth) * light
    return sites.on_grid(replace(start, black=-direction / growth), np.maximum(gain, DIMMEST * gain.max()))


class _Lines:
    """The regression of each class's points on the light, from the sums of `class_lines`."""

    def __init__(self, sums: Array, means: Array) -> None:
        features = means.shape[1]
        self._means = means
        self._sizes = sums[:, :1] + 1e-6
        self._noise = sums[:, 1] / self._sizes[:, 0] + 1e-9
        self._averages = sums[:, 2 : 3 + features] / self._sizes
        around = sums[:, 3 + features :] - sums[:, 2:3] * self._averages
        self._variations = np.maximum(around[:, 0], 1e-20)
        self._covariations = around[:, 1:]
        self._total = float(self._variations.sum())
        self._middle = self._variations @ means / self._total

    def growth(self) -> tuple[float, float]:
        """Return how much steeper the line of a brighter class is, and the standard error of that."""
        offsets = self._means - self._middle
        leverages = self._variations * np.square(offsets).sum(axis=1)
        total = float(leverages.sum()) + 1e-30
        noise = float(leverages @ self._noise) / offsets.shape[1]
        return float(np.vdot(offsets, self._covariations)) / total, noise**0.5 / total

    def direction(self, growth: float) -> Array:
        """Return the slope that a class with the mean 0 would have."""
        slope: Array = self._covariations.sum(axis=0) / self._total - growth * self._middle
        return slope

    def intercepts(self, slopes: Array) -> Array:
        """Return the means of the classes where the light is 0. An empty class keeps its own."""
        fitted = self._averages[:, 1:] - slopes * self._averages[:, :1]
        return np.where(self._sizes > 0.5, fitted, self._means)


def _next_growth(lines: _Lines, light: Array, before: float) -> float:
    """Return the growth of the lines, or 0 as long as they have not shown any."""
    growth, standard_error = lines.growth()
    growth -= SURE * standard_error
    if not before and growth <= 0:
        return 0.0
    least, most = _growth_limits(light)
    return min(max(growth, least), most) if before or growth > least else 0.0


def _growth_limits(light: Array) -> tuple[float, float]:
    """Return the growth that gives the slightest gain, and that which gives the dimmest."""
    low, high = float(light.min()), float(light.max())
    return SLIGHT_GAIN / (high - low + 1e-6), 1.25 * (1 - DIMMEST) / (DIMMEST * high - low + 1e-6)


def _next_light(
    sites: ShadingEstimator, ids: Array, means: Array, slopes: Array, before: Array, growth: float
) -> tuple[Array, Array]:
    """Return the light that best explains the sites, with a mean of 0; and the classes' means under it."""
    weights = np.square(slopes).sum(axis=1, keepdims=True) + 1e-12
    intercepts = -(slopes * means).sum(axis=1, keepdims=True)
    lines = np.concatenate([intercepts / weights, slopes / weights, weights], axis=1)
    estimates, weight = light_of_each(sites.values, sites.used, ids, lines)
    smooth = sites.smoother(0.0)
    if growth:
        # One Gauss-Newton step in the log of the gain.
        gain = 1 + np.float32(growth) * before
        gain = np.maximum(gain, DIMMEST * gain.max())
        logs = np.log(gain) + ((1 + np.float32(growth) * estimates) / gain - 1).clip(-1, 1)
        logs = smooth.weighted(weight * gain * gain)(logs[None])[0]
        top = min(float(logs.max(where=sites.used > 0, initial=-np.inf)), -np.log(DIMMEST))
        light = np.expm1(logs.clip(top + np.log(DIMMEST), top), dtype=np.float32) / np.float32(growth)
    else:
        light = smooth(estimates[None])[0]
    level = float(light @ sites.used) / sites.count
    light -= level
    return light, means + level * slopes
