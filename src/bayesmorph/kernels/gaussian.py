"""Gaussian densities, their moments and EM.

Points are float32 of shape (bands, n), where n is a multiple of `FLOAT_LANES`.
"""

import numpy as np

from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, FLOAT_LANES, Vector
from bayesmorph.kernels.compiler import Array, helper, kernel, summing_kernel

CHUNK = 512  # points whose scores stay in the first cache
SPAN = 8  # iterations of EM between tests of convergence
EMPTY = 1e-3  # a class of less weight has no points


@kernel
def factorise(means: Array, covariances: Array, log_weights: Array) -> tuple[Array, Array]:
    """Return factors and constants such that log(weight * density) = constant - |factor @ (point, 1)|².

    The factors are (classes, bands, bands + 1). Each comes from the inverse of a Cholesky factor.
    """
    classes, bands = means.shape
    factors = memory.zeros((classes, bands, bands + 1), np.float32)
    constants = memory.empty(classes, np.float32)
    lower = memory.zeros((bands, bands), np.float64)
    inverse = memory.zeros((bands, bands), np.float64)
    for k in range(classes):
        constant = log_weights[k] - 0.5 * bands * np.log(2 * np.pi)
        for r in range(bands):
            least = 1e-9 * covariances[k, r, r]
            for c in range(r + 1):
                rest = covariances[k, r, c]
                for j in range(c):
                    rest -= lower[r, j] * lower[c, j]
                if c < r:
                    lower[r, c] = rest / lower[c, c]
                else:
                    lower[r, r] = np.sqrt(rest if rest > least else least)
            constant -= np.log(lower[r, r])
            shift = 0.0
            for c in range(r + 1):
                rest = 1.0 if r == c else 0.0
                for j in range(c, r):
                    rest -= lower[r, j] * inverse[j, c]
                inverse[r, c] = rest / lower[r, r]
                factors[k, r, c] = inverse[r, c] * np.sqrt(0.5)
                shift -= inverse[r, c] * means[k, c]
            factors[k, r, bands] = shift * np.sqrt(0.5)
        constants[k] = constant
    return factors, constants


@helper
def minus_squared_distance(score: Vector, points: Array, at: int, factors: Array, k: int) -> Vector:
    """Return `score - |factors[k] @ (point, 1)|²` for the vector of points from `at` on."""
    bands, n = points.shape
    for r in range(np.uint64(bands)):
        whitened = simd.fma(simd.load(points, at, score), factors[k, r, 0], factors[k, r, bands])
        for c in range(np.uint64(1), r + np.uint64(1)):
            whitened = simd.fma(simd.load(points, np.int64(c) * n + at, score), factors[k, r, c], whitened)
        score = simd.fma(whitened, -whitened, score)
    return score


@kernel
def log_densities(
    points: Array, start: int, count: int, factors: Array, constants: Array, out: Array
) -> None:
    """Fill `out[k, :count]` with class k's log(weight * density) at the points from `start` on."""
    wide = simd.splat(np.float32(0), BYTE_LANES)
    narrow = simd.splat(np.float32(0), FLOAT_LANES)
    bulk = count // BYTE_LANES * BYTE_LANES
    for k in range(len(constants)):
        at = k * out.shape[1]
        constant = constants[k]
        if len(points) == 1:
            slope, shift = factors[k, 0, 0], factors[k, 0, 1]
            for i in range(0, bulk, BYTE_LANES):
                whitened = simd.fma(simd.load(points, start + i, BYTE_LANES), slope, shift)
                simd.store(out, at + i, simd.fma(whitened, -whitened, constant))
        else:
            for i in range(0, bulk, BYTE_LANES):
                scores = minus_squared_distance(wide + constant, points, start + i, factors, k)
                simd.store(out, at + i, scores)
        for i in range(bulk, count, FLOAT_LANES):
            simd.store(out, at + i, minus_squared_distance(narrow + constant, points, start + i, factors, k))


@kernel
def classify(points: Array, factors: Array, constants: Array, ids: Array) -> None:
    """Fill `ids` with the most probable class of each point, counted from 1."""
    scores = memory.zeros(len(constants) * CHUNK, np.float32)
    first_class = simd.splat(ids.dtype.type(1), FLOAT_LANES)
    for start in range(0, len(ids), CHUNK):
        count = min(CHUNK, len(ids) - start)
        log_densities(points, start, count, factors, constants, scores.reshape(-1, CHUNK))
        for i in range(0, count, FLOAT_LANES):
            top = simd.load(scores, i, FLOAT_LANES)
            best = first_class
            for k in range(1, len(constants)):
                score = simd.load(scores, k * CHUNK + i, FLOAT_LANES)
                best = simd.where(score > top, k + 1, best)
                top = simd.maximum(top, score)
            simd.store(ids, start + i, best)


@kernel
def softmax(scores: Array, weights: Array) -> float:
    """Turn log `scores` (classes, n) into probabilities times `weights`, in place.

    Returns the weighted sum of the logs of the totals, which for a mixture is its log-likelihood.
    """
    classes, n = scores.shape
    evidence = simd.splat(np.float64(0), FLOAT_LANES)
    for i in range(0, n, FLOAT_LANES):
        top = simd.load(scores, i, FLOAT_LANES)
        for k in range(1, classes):
            top = simd.maximum(top, simd.load(scores, k * n + i, FLOAT_LANES))
        total = simd.splat(np.float32(0), FLOAT_LANES)
        for k in range(classes):
            odds = simd.exp(simd.load(scores, k * n + i, FLOAT_LANES) - top)
            simd.store(scores, k * n + i, odds)
            total += odds
        weight = simd.load(weights, i, FLOAT_LANES)
        evidence += simd.convert((top + simd.log(total)) * weight, np.float64)
        weight /= total
        for k in range(classes):
            simd.store(scores, k * n + i, simd.load(scores, k * n + i, FLOAT_LANES) * weight)
    return float(simd.total(evidence))


@summing_kernel
def moments(points: Array, shares: Array) -> Array:
    """Return each class's sum of `share * outer((1, point), (1, point))`: (classes, bands + 1, bands + 1)."""
    bands, n = points.shape
    sums = memory.zeros((len(shares), bands + 1, bands + 1), np.float64)
    weighted = memory.empty(CHUNK, np.float64)
    for start in range(0, n, CHUNK):
        for k in range(len(shares)):
            share = shares[k, start : start + CHUNK]
            count = 0.0
            for i in range(len(share)):
                count += share[i]
            sums[k, 0, 0] += count
            for r in range(bands):
                band = points[r, start : start + CHUNK]
                first = 0.0
                for i in range(len(band)):
                    weighted[i] = np.float64(share[i]) * band[i]
                    first += weighted[i]
                sums[k, 0, r + 1] = sums[k, r + 1, 0] = sums[k, 0, r + 1] + first
                for c in range(r + 1):
                    other = points[c, start : start + CHUNK]
                    second = 0.0
                    for i in range(len(other)):
                        second += weighted[i] * other[i]
                    sums[k, r + 1, c + 1] = sums[k, c + 1, r + 1] = sums[k, r + 1, c + 1] + second
    return sums


@kernel
def maximise(
    sums: Array, shared: bool, floor: Array, weights: Array, means: Array, covariances: Array
) -> None:
    """Set the weights, means and covariances from the `moments`: the M step. An empty class keeps its mean.

    Each covariance gains the variances `floor`, and a few points' worth of the pooled one, so none collapses.
    """
    classes, bands = means.shape
    pooled = memory.zeros((bands, bands), np.float64)
    total = 0.0
    for k in range(classes):
        count = sums[k, 0, 0] + 1e-6
        total += count
        for r in range(bands):
            if count > EMPTY:
                means[k, r] = sums[k, 0, r + 1] / sums[k, 0, 0]
            for c in range(r + 1):
                scatter = sums[k, r + 1, c + 1] - sums[k, 0, r + 1] * means[k, c] if count > EMPTY else 0.0
                covariances[k, r, c] = scatter
                pooled[r, c] += scatter
    for k in range(classes):
        count = sums[k, 0, 0] + 1e-6
        weights[k] = count / total
        for r in range(bands):
            for c in range(r + 1):
                value = pooled[r, c] / total
                if not shared:
                    value = (covariances[k, r, c] + bands * value) / (count + bands)
                if r == c:
                    value += floor[r]
                covariances[k, r, c] = covariances[k, c, r] = value


@helper
def _has_converged(gain: float, earlier_gain: float, iteration: int, tolerance: float) -> bool:
    """Return whether EM may stop, from its gains in log-likelihood over the last two spans of iterations."""
    if gain < tolerance / 16:
        return True
    if iteration <= 2 * SPAN or gain >= tolerance:
        return False
    # If the gains shrink geometrically, those still to come add up to gain² / (earlier_gain - gain).
    return gain * gain < tolerance * (earlier_gain - gain) < np.inf


@kernel
def expectation_maximisation(
    points: Array,
    counts: Array,
    anchor: Array,
    shared: bool,
    floor: Array,
    weights: Array,
    means: Array,
    covariances: Array,
    most: int,
    tolerance: float,
) -> tuple[float, int, bool]:
    """Fit a mixture in place. Returns its log-likelihood, the iterations and whether it converged.

    `anchor` holds moments that join every M step. Small gains on a plateau add up, so it stops only when the
    gain that is still to come, extrapolated from two spans of iterations, is below `tolerance`.
    """
    shares = memory.empty((len(weights), points.shape[1]), np.float32)
    log_weights = memory.empty(len(weights), np.float64)
    likelihood = 0.0
    earlier = -np.inf
    earlier_gain = np.inf
    for iteration in range(most):
        for k in range(len(weights)):
            log_weights[k] = np.log(weights[k])
        factors, constants = factorise(means, covariances, log_weights)
        log_densities(points, 0, points.shape[1], factors, constants, shares)
        likelihood = softmax(shares, counts)
        if iteration % SPAN == 0:
            gain = likelihood - earlier
            if _has_converged(gain, earlier_gain, iteration, tolerance):
                return likelihood, iteration, True
            earlier = likelihood
            earlier_gain = gain
        sums = moments(points, shares)
        flat, extra = sums.reshape(-1), anchor.reshape(-1)
        for i in range(len(extra)):
            flat[i] += extra[i]
        maximise(sums, shared, floor, weights, means, covariances)
    return likelihood, most, False
