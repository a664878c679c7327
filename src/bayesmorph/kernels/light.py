"""The steps of fitting a broad light under some classes. Points are float32 (features, n).

A point of class k lies at `means[k] + light * (direction + growth * means[k])`. Without growth the light is
an offset, and with it a gain.
"""

import numpy as np

from bayesmorph.kernels.classes import LANES
from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.codegen.simd import Vector
from bayesmorph.kernels.compiler import Array, helper, kernel


@helper
def _add(lanes: Array, row: int, weight: Vector, value: Vector) -> None:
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


@kernel
def light_of_each(points: Array, used: Array, ids: Array, lines: Array) -> tuple[Array, Array]:
    """Return the light that best explains each point by itself, and that estimate's weight.

    `lines[k]` holds the intercept, the coefficient of each feature, and the weight for the points of class k.
    """
    features, n = points.shape
    lights = memory.empty(n + LANES, np.float32)
    weights = memory.empty(n + LANES, np.float32)
    for at in range(0, n, LANES):
        owner = simd.load(ids, at, LANES)
        light = weight = simd.splat(np.float32(0), LANES)
        for k in range(len(lines)):
            total = simd.splat(np.float32(lines[k, 0]), LANES)
            for b in range(features):
                total = simd.fma(simd.load_within(points, b * n + at, LANES), lines[k, 1 + b], total)
            light = simd.where(owner == k, total, light)
            weight = simd.where(owner == k, lines[k, 1 + features], weight)
        simd.store(lights, at, light)
        simd.store(weights, at, weight * simd.load_within(used, at, LANES))
    return lights[:n], weights[:n]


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
