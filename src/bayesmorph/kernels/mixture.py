"""EM for Gaussians that share one covariance. Points are float32 (features, n), each with a count.

That covariance is the points' own less that of the means, so a step needs only the classes' first moments.
"""

import numpy as np

from bayesmorph.kernels.classes import LANES
from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.compiler import Array, kernel
from bayesmorph.kernels.summaries import solve


@kernel
def discriminants(sums: Array, second_moments: Array) -> Array:
    """Return the M step: each class's log posterior, but for a constant, as a row (intercept, slopes...).

    A row of `sums` holds a class's size and its sum of each feature. `second_moments` is the mean of the
    points' outer products.
    """
    classes, features = len(sums), len(second_moments)
    size = 0.0
    for k in range(classes):
        size += sums[k, 0]
    means = memory.empty((classes, features), np.float64)
    within = memory.empty((features, features), np.float64)
    for r in range(features):
        for k in range(classes):
            means[k, r] = sums[k, 1 + r] / (sums[k, 0] + 1e-9)
        for c in range(features):
            within[r, c] = second_moments[r, c]
            for k in range(classes):
                within[r, c] -= means[k, r] * sums[k, 1 + c] / size
    slopes = solve(within, means)
    lines = memory.empty((classes, 1 + features), np.float64)
    for k in range(classes):
        lines[k, 0] = np.log(sums[k, 0] / size + 1e-30)
        for b in range(features):
            lines[k, 0] -= slopes[k, b] * means[k, b] / 2
            lines[k, 1 + b] = slopes[k, b]
    return lines


@kernel
def expected_sums(points: Array, counts: Array, lines: Array, sums: Array) -> tuple[Array, float]:
    """Set the classes' `sums` by the E step under some `discriminants`.

    Returns each point's likeliest class, and the largest share by which any class's size has changed.
    """
    features, n = points.shape
    classes = len(lines)
    ids = memory.empty(n + LANES, np.uint8)
    odds = memory.empty(classes * LANES, np.float32)
    lanes = memory.zeros(classes * (1 + features) * LANES, np.float32)
    for at in range(0, n, LANES):
        top = simd.splat(np.float32(-np.inf), LANES)
        owner = simd.splat(np.int32(0), LANES)
        for k in range(classes):
            score = simd.splat(np.float32(lines[k, 0]), LANES)
            for b in range(features):
                score = simd.fma(simd.load_within(points, b * n + at, LANES), lines[k, 1 + b], score)
            simd.store(odds, k * LANES, score)
            owner = simd.where(score > top, k, owner)
            top = simd.maximum(score, top)
        simd.store(ids, at, shuffles.as_bytes(owner))
        total = simd.splat(np.float32(0), LANES)
        for k in range(classes):
            share = simd.exp(simd.load(odds, k * LANES, LANES) - top)
            simd.store(odds, k * LANES, share)
            total += share
        weight = simd.load_within(counts, at, LANES) / total
        for k in range(classes):
            share = simd.load(odds, k * LANES, LANES) * weight
            row = k * (1 + features) * LANES
            simd.store(lanes, row, simd.load(lanes, row, LANES) + share)
            for b in range(features):
                row += LANES
                value = simd.load_within(points, b * n + at, LANES)
                simd.store(lanes, row, simd.fma(share, value, simd.load(lanes, row, LANES)))
    change = 0.0
    for k in range(classes):
        before = sums[k, 0]
        for column in range(1 + features):
            sums[k, column] = simd.total(simd.load(lanes, (k * (1 + features) + column) * LANES, LANES))
        moved = abs(sums[k, 0] - before) / (before + 1)
        change = moved if moved > change else change
    return ids[:n], change
