"""Hidden Markov chains, `LANES` of them side by side.

Position `t * LANES + l` is step t of lane l. `used` is 1 at a pixel and 0 at a break, after which the chain
starts afresh from `initial`. Scores are float32 of shape (classes, positions).
"""

import numpy as np

from bayesmorph.kernels import simd
from bayesmorph.kernels.compiler import Array, helper, kernel
from bayesmorph.kernels.simd import Vector

LANES = 32
# Far below any two transitions together, so it changes no label, and it keeps the products off denormals.
LEAST_LOG_DENSITY = -40.0


@kernel
def gather(points: Array, valid: Array, places: Array, ordered: Array, used: Array) -> None:
    """Order the points by `places`. One below 0, or not `valid` (which may be empty), is a break."""
    for i in range(len(places)):
        used[i] = places[i] >= 0
    for i in range(len(places) if len(valid) else 0):
        used[i] *= valid[np.uint64(max(places[i], 0))]
    for b in range(len(points)):
        band, out = points[b], ordered[b]
        for i in range(len(places)):
            out[i] = band[np.uint64(max(places[i], 0))]


@helper
def _product(matrix: Array, row: int, vectors: Array, at: int) -> Vector:
    """The sum over j of `matrix[row, j] * vectors[j, at : at + LANES]`."""
    total = simd.load(vectors, at, LANES) * matrix[np.uint64(row), 0]
    for j in range(1, len(vectors)):
        vector = simd.load(vectors, j * vectors.shape[1] + at, LANES)
        total = simd.fma(vector, matrix[np.uint64(row), np.uint64(j)], total)
    return total


@helper
def _linked(used: Array, at: int) -> Vector:
    """Whether the step at `at` follows on from the one before."""
    before = simd.load(used, at - LANES, LANES) if at else simd.splat(np.float32(0), LANES)
    return simd.load(used, at, LANES) * before > 0


@kernel
def backward(scores: Array, used: Array, initial: Array, transitions: Array) -> float:
    """Turn log densities into f_j(y_t) b_t(j), scaled to a mean of 1 under `initial`.

    Returns the log-likelihood. The posterior chain goes from i to j in proportion to a_ij times the result.
    """
    classes, n = scores.shape
    likelihood = simd.splat(np.float64(0), LANES)
    for at in range(n - LANES, -1, -LANES):
        here = simd.load(used, at, LANES) > 0
        after = at + LANES if at + LANES < n else 0  # the first step is linked to nothing
        linked = _linked(used, after)
        top = simd.load(scores, at, LANES)
        for k in range(1, classes):
            top = simd.maximum(top, simd.load(scores, k * n + at, LANES))
        total = simd.splat(np.float32(0), LANES)
        for k in range(classes):
            density = simd.exp(simd.maximum(simd.load(scores, k * n + at, LANES) - top, LEAST_LOG_DENSITY))
            weight = simd.where(linked, density * _product(transitions, k, scores, after), density)
            simd.store(scores, k * n + at, weight)
            total = simd.fma(weight, initial[np.uint64(k)], total)
        scale = 1.0 / total
        for k in range(classes):
            simd.store(scores, k * n + at, simd.load(scores, k * n + at, LANES) * scale)
        likelihood += simd.convert(simd.where(here, top + simd.log(total), 0.0), np.float64)
    return float(simd.total(likelihood))


@kernel
def forward(scores: Array, used: Array, initial: Array, transitions: Array, transposed: Array) -> None:
    """Turn the result of `backward` into posterior marginals, by following the posterior chain."""
    classes, n = scores.shape
    leaving = np.empty((classes, LANES), np.float32)
    for at in range(0, n, LANES):
        linked, before = _linked(used, at), max(at - LANES, 0)
        for i in range(classes):
            share = simd.load(scores, i * n + before, LANES) / _product(transitions, i, scores, at)
            simd.store(leaving, i * LANES, simd.maximum(share, 1e-20))
        for j in range(classes):
            arriving = simd.where(linked, _product(transposed, j, leaving, 0), initial[np.uint64(j)])
            simd.store(scores, j * n + at, simd.load(scores, j * n + at, LANES) * arriving)


@kernel
def draw(
    weights: Array, used: Array, initial: Array, transitions: Array, uniforms: Array, shares: Array
) -> Array:
    """Draw a path from the posterior, given the `weights` from `backward`.

    Adds 1 to `shares[k]` wherever the path has class k, and returns its count of each transition.
    """
    classes, n = weights.shape
    pairs = np.zeros((classes, classes, LANES), np.float32)
    running = np.empty((classes, LANES), np.float32)
    state = simd.splat(np.float32(0), LANES)
    for at in range(0, n, LANES):
        before = simd.where(_linked(used, at), state, -1.0)
        total = state = simd.splat(np.float32(0), LANES)
        for j in range(classes):
            prior = simd.splat(initial[np.uint64(j)], LANES)
            for i in range(classes):
                prior = simd.where(before == i, transitions[np.uint64(i), np.uint64(j)], prior)
            total = simd.fma(prior, simd.load(weights, j * n + at, LANES), total)
            simd.store(running, j * LANES, total)
        target = total * simd.load(uniforms, at, LANES)
        for j in range(classes - 1):
            state = simd.where(simd.load(running, j * LANES, LANES) <= target, state + 1.0, state)
        for j in range(classes):
            drawn = simd.where(state == j, simd.load(used, at, LANES), 0.0)
            simd.store(shares, j * n + at, simd.load(shares, j * n + at, LANES) + drawn)
            for i in range(classes):
                cell = (i * classes + j) * LANES
                simd.store(pairs, cell, simd.load(pairs, cell, LANES) + simd.where(before == i, drawn, 0.0))
    return pairs


@kernel
def scatter_best(posterior: Array, places: Array, ids: Array) -> None:
    """Give each place its most probable class, from 1."""
    classes, n = posterior.shape
    chosen = np.empty(n, np.uint8)
    for at in range(0, n, LANES):
        top, best = simd.load(posterior, at, LANES), simd.splat(np.uint8(1), LANES)
        for k in range(1, classes):
            value = simd.load(posterior, k * n + at, LANES)
            best, top = simd.where(value > top, k + 1, best), simd.maximum(value, top)
        simd.store(chosen, at, best)
    for i in range(n):
        if places[i] >= 0:
            ids[np.uint64(places[i])] = chosen[i]


@kernel
def scatter_sum(posterior: Array, places: Array, totals: Array) -> None:
    for k in range(len(posterior)):
        own, total = posterior[k], totals[k]
        for i in range(len(places)):
            if places[i] >= 0:
                total[np.uint64(places[i])] += own[i]
