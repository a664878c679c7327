"""The steps of fitting a broad light under some classes. Points are float32 (features, n).

A point of class k lies at `means[k] + light * (direction + growth * means[k])`. Without growth the light is
an offset, and with it a gain.
"""

import numpy as np

from bayesmorph.kernels.classes import LANES
from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.codegen.simd import Vector
from bayesmorph.kernels.compiler import Array, helper, kernel

DIMMEST = 1 / 16  # of the greatest gain: what is darker still is black, and not a class in poor light
TWO_VECTORS = 2 * LANES


@helper
def _add(lanes: Array, row: int, weight: Vector, value: Vector) -> None:
    """Add `weight * value` to one of the vectors of running sums in `lanes`."""
    simd.store(lanes, row * LANES, simd.fma(weight, value, simd.load(lanes, row * LANES, LANES)))


@kernel
def class_lines(
    points: Array, used: Array, light: Array, means: Array, direction: Array, growth: float
) -> tuple[Array, Array]:
    """Return each point's nearest class, and a row of sums over the `used` points of each class.

    It holds those of 1, the squared error, the light and the point; then of the light times the last two.
    """
    features, n = points.shape
    classes = len(means)
    ids = memory.empty(n + LANES, np.int32)
    width = 4 + 2 * features
    lanes = memory.zeros(classes * width * LANES, np.float32)
    for at in range(0, n, LANES):
        here = simd.load_within(light, at, LANES)
        weight = simd.load_within(used, at, LANES)
        gain = here * growth + 1.0
        owner = simd.splat(np.int32(0), LANES)
        least = simd.splat(np.float32(np.inf), LANES)
        for k in range(classes):
            square = simd.splat(np.float32(0), LANES)
            for b in range(features):
                gap = simd.load_within(points, b * n + at, LANES) - here * direction[b] - gain * means[k, b]
                square = simd.fma(gap, gap, square)
            owner = simd.where(square < least, k, owner)
            least = simd.minimum(square, least)
        simd.store(ids, at, owner)
        for k in range(classes):
            own = simd.where(owner == k, weight, 0.0)
            _add(lanes, k * width, own, own)
            _add(lanes, k * width + 1, own, least)
            _add(lanes, k * width + 2, own, here)
            _add(lanes, k * width + 3 + features, own * here, here)
            for b in range(features):
                value = simd.load_within(points, b * n + at, LANES)
                _add(lanes, k * width + 3 + b, own, value)
                _add(lanes, k * width + 4 + features + b, own * here, value)
    sums = memory.empty((classes, width), np.float64)
    for k in range(classes):
        for column in range(width):
            sums[k, column] = simd.total(simd.load(lanes, (k * width + column) * LANES, LANES))
    return ids, sums


@helper
def _variation(sums: Array, k: int) -> float:
    """Return the sum of the squares of the light about its mean in a class."""
    features = (sums.shape[1] - 4) // 2
    found: float = sums[k, 3 + features] - sums[k, 2] * sums[k, 2] / (sums[k, 0] + 1e-6)
    return found if found > 1e-20 else 1e-20


@helper
def _covariation(sums: Array, k: int, b: int) -> float:
    """Return the sum of the products of the light and a feature about their means in a class."""
    features = (sums.shape[1] - 4) // 2
    found: float = sums[k, 4 + features + b] - sums[k, 2] * sums[k, 3 + b] / (sums[k, 0] + 1e-6)
    return found


@helper
def _pooled_line(sums: Array, means: Array, b: int) -> tuple[float, float]:
    """Return a feature's slope on the light, pooled over the classes, and the mean that this slope is for."""
    total = slope = middle = 0.0
    for k in range(len(means)):
        total += _variation(sums, k)
        slope += _covariation(sums, k, b)
        middle += _variation(sums, k) * means[k, b]
    return slope / total, middle / total


@kernel
def growth_of_lines(sums: Array, means: Array) -> tuple[float, float]:
    """Return how much steeper the line of a brighter class is, and the standard error of that."""
    classes, features = means.shape
    leverage = 1e-30
    steeper = noise = 0.0
    for b in range(features):
        _, middle = _pooled_line(sums, means, b)
        for k in range(classes):
            offset = means[k, b] - middle
            own = _variation(sums, k) * offset * offset
            leverage += own
            steeper += offset * _covariation(sums, k, b)
            noise += own * (sums[k, 1] / (sums[k, 0] + 1e-6) + 1e-9) / features
    return steeper / leverage, np.sqrt(noise) / leverage


@kernel
def fit_lines(sums: Array, growth: float, means: Array, direction: Array) -> None:
    """Set the `direction` and the `means` that fit best under a growth. An empty class keeps its mean."""
    classes, features = means.shape
    for b in range(features):
        slope, middle = _pooled_line(sums, means, b)
        direction[b] = slope - growth * middle
        for k in range(classes):
            if sums[k, 0] > 0.5:
                own_slope = direction[b] + growth * means[k, b]
                means[k, b] = (sums[k, 3 + b] - own_slope * sums[k, 2]) / sums[k, 0]


@kernel
def light_of_each(
    points: Array, used: Array, ids: Array, light: Array, means: Array, direction: Array, growth: float
) -> tuple[Array, Array]:
    """Return the (1, n) light that best explains each point by itself, and that estimate's weight.

    With growth it is the log of the gain, one Gauss-Newton step on from the `light` so far.
    """
    features, n = points.shape
    classes = len(means)
    slopes = memory.empty((classes, features), np.float64)
    squares = memory.zeros(classes, np.float64)
    for k in range(classes):
        for b in range(features):
            slopes[k, b] = direction[b] + growth * means[k, b]
            squares[k] += slopes[k, b] * slopes[k, b] + 1e-12
    found = memory.empty((1, n), np.float32)
    weights = memory.empty(n, np.float32)
    for at in range(0, n, LANES):
        owner = simd.load(ids, at, LANES)
        best = weight = simd.splat(np.float32(0), LANES)
        for k in range(classes):
            along = simd.splat(np.float32(0), LANES)
            for b in range(features):
                rest = simd.load_within(points, b * n + at, LANES) - means[k, b]
                along = simd.fma(rest, slopes[k, b] / squares[k], along)
            best = simd.where(owner == k, along, best)
            weight = simd.where(owner == k, squares[k], weight)
        if growth:
            gain = simd.maximum(simd.fma(simd.load_within(light, at, LANES), growth, 1.0), DIMMEST)
            step = simd.fma(best, growth, 1.0) / gain - 1.0
            best = simd.log(gain) + simd.clip(step, -1.0, 1.0)
            weight *= gain * gain
        simd.store_within(found, at, best)
        simd.store_within(weights, at, weight * simd.load_within(used, at, LANES))
    return found, weights


@kernel
def to_light(
    surface: Array, used: Array, means: Array, direction: Array, growth: float
) -> tuple[float, float]:
    """Turn a `surface` through `light_of_each` into a light with the mean 0, and move the `means` to suit.

    Returns its least and its greatest value at the `used` points. A gain ends at `DIMMEST` of its greatest.
    """
    n = len(surface)
    top = -np.log(DIMMEST)
    if growth:
        brightest = _extremes(surface, used)[1]
        top = brightest if brightest < top else top
    sums = counts = simd.splat(np.float32(0), LANES)
    for at in range(0, n, LANES):
        light = simd.load_within(surface, at, LANES)
        if growth:
            gain = simd.exp(simd.clip(light, top + np.log(DIMMEST), top))
            light = (gain - 1.0) * (1 / growth)
            simd.store_within(surface, at, light)
        weight = simd.load_within(used, at, LANES)
        sums = simd.fma(light, weight, sums)
        counts += weight
    level = simd.total(sums) / simd.total(counts)
    for i in range(n):
        surface[i] -= level
    for k in range(len(means)):
        for b in range(len(direction)):
            means[k, b] += level * (direction[b] + growth * means[k, b])
    return _extremes(surface, used)


@helper
def _extremes(values: Array, used: Array) -> tuple[float, float]:
    """Return the least and the greatest of the `used` values."""
    lows = simd.splat(np.float32(np.inf), LANES)
    highs = simd.splat(np.float32(-np.inf), LANES)
    for at in range(0, len(values), LANES):
        is_used = simd.load_within(used, at, LANES) > 0.0
        value = simd.where(is_used, simd.load_within(values, at, LANES), np.nan)
        lows = simd.minimum(value, lows)
        highs = simd.maximum(value, highs)
    lanes = memory.scratch(TWO_VECTORS, np.float32)
    simd.store(lanes, 0, lows)
    simd.store(lanes, LANES, highs)
    low, high = lanes[0], lanes[LANES]
    for lane in range(LANES):
        low = lanes[lane] if lanes[lane] < low else low
        high = lanes[LANES + lane] if lanes[LANES + lane] > high else high
    return float(low), float(high)


@kernel
def step_errors(steps: Array, factors: Array, rises: Array) -> Array:
    """Return the squares of `steps - factors @ rises`, summed over the rows, which fill whole vectors."""
    features, n = steps.shape
    errors = memory.empty(n, np.float32)
    for at in range(0, n, LANES):
        total = simd.splat(np.float32(0), LANES)
        for b in range(features):
            gap = simd.load(steps, b * n + at, LANES)
            for term in range(len(rises)):
                gap = simd.fma(simd.load(rises, term * n + at, LANES), -factors[b, term], gap)
            total = simd.fma(gap, gap, total)
        simd.store(errors, at, total)
    return errors
