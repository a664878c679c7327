"""Hidden Markov chains, `LANES` of them side by side.

Position `t * LANES + l` is step t of lane l. `used` is 1 at a pixel and 0 at a break, after which the chain
starts afresh from `initial`. Scores are float32 of shape (classes, positions).
"""

import numpy as np

from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.codegen.simd import Vector
from bayesmorph.kernels.compiler import Array, helper, kernel

LANES = 64
# Far below any two transitions together, so it changes no label, and it keeps the products off denormals.
LEAST_LOG_DENSITY = -40.0


@kernel
def gather(points: Array, valid: Array, places: Array, ordered: Array, used: Array) -> None:
    """Fill `ordered` with the points at `places`, and `used` with 0 at each break and 1 elsewhere.

    A place is a break if it is below 0, or is not `valid`. That array may be empty.
    """
    for i in range(len(places)):
        used[i] = places[i] >= 0
    if len(valid):
        for i in range(len(places)):
            used[i] *= valid[np.uint64(max(places[i], 0))]
    for b in range(len(points)):
        band, out = points[b], ordered[b]
        for i in range(len(places)):
            out[i] = band[np.uint64(max(places[i], 0))]


@helper
def _products(matrix: Array, row: int, vectors: Array, at: int) -> tuple[Vector, Vector, Vector, Vector]:
    """Return four rows of `matrix @ vectors[:, at : at + LANES]`, from `row` on. The last row may repeat.

    Four rows at once share the loads.
    """
    last = len(matrix) - 1
    a = matrix[row]
    b = matrix[min(row + 1, last)]
    c = matrix[min(row + 2, last)]
    d = matrix[min(row + 3, last)]
    first = second = third = fourth = simd.splat(np.float32(0), LANES)
    for j in range(len(vectors)):
        vector = simd.load(vectors, j * vectors.shape[1] + at, LANES)
        first = simd.fma(vector, a[j], first)
        second = simd.fma(vector, b[j], second)
        third = simd.fma(vector, c[j], third)
        fourth = simd.fma(vector, d[j], fourth)
    return first, second, third, fourth


@helper
def _linked(used: Array, at: int) -> Vector:
    """Return, for each lane, whether the step at `at` follows on from the one before."""
    before = simd.load(used, at - LANES, LANES) if at else simd.splat(np.float32(0), LANES)
    return simd.load(used, at, LANES) * before > 0


@kernel
def backward(scores: Array, used: Array, initial: Array, transitions: Array, wants_likelihood: bool) -> float:
    """Turn log densities into f_j(y_t) b_t(j), in place, scaled to a mean of 1 under `initial`.

    The posterior chain goes from i to j in proportion to a_ij times the result. Returns the log-likelihood
    if that is wanted, and else 0.
    """
    classes, n = scores.shape
    likelihood = simd.splat(np.float64(0), LANES)
    for at in range(n - LANES, -1, -LANES):
        after = at + LANES if at + LANES < n else 0  # the first step is linked to nothing
        linked = _linked(used, after)
        top = simd.load(scores, at, LANES)
        for k in range(1, classes):
            top = simd.maximum(top, simd.load(scores, k * n + at, LANES))
        total = simd.splat(np.float32(0), LANES)
        for row in range(0, classes, 4):
            for r, onward in enumerate(_products(transitions, row, scores, after)):
                if row + r < classes:
                    place = (row + r) * n + at
                    behind = simd.load(scores, place, LANES) - top
                    density = simd.exp(simd.maximum(behind, LEAST_LOG_DENSITY))
                    weight = simd.where(linked, density * onward, density)
                    simd.store(scores, place, weight)
                    total = simd.fma(weight, initial[np.uint64(row + r)], total)
        scale = 1.0 / total
        for k in range(classes):
            simd.store(scores, k * n + at, simd.load(scores, k * n + at, LANES) * scale)
        if wants_likelihood:
            gained = simd.where(simd.load(used, at, LANES) > 0, top + simd.log(total), 0.0)
            likelihood += simd.convert(gained, np.float64)
    return float(simd.total(likelihood))


@kernel
def forward(scores: Array, used: Array, initial: Array, transitions: Array, transposed: Array) -> None:
    """Turn the result of `backward` into posterior marginals, in place, by following the posterior chain."""
    classes, n = scores.shape
    leaving = memory.zeros((classes, LANES), np.float32)
    for at in range(0, n, LANES):
        linked = _linked(used, at)
        before = max(at - LANES, 0)
        for row in range(0, classes, 4):
            for r, onward in enumerate(_products(transitions, row, scores, at)):
                if row + r < classes:
                    share = simd.load(scores, (row + r) * n + before, LANES) / onward
                    simd.store(leaving, (row + r) * LANES, simd.maximum(share, 1e-20))
        for row in range(0, classes, 4):
            for r, carried in enumerate(_products(transposed, row, leaving, 0)):
                if row + r < classes:
                    place = (row + r) * n + at
                    arriving = simd.where(linked, carried, initial[np.uint64(row + r)])
                    simd.store(scores, place, simd.load(scores, place, LANES) * arriving)


@kernel
def draw(
    weights: Array, used: Array, initial: Array, transitions: Array, uniforms: Array, shares: Array
) -> Array:
    """Draw a path from the posterior, given the `weights` from `backward`.

    Adds 1 to `shares[k]` wherever the path has class k. Returns the (classes, classes) counts of its
    transitions.
    """
    classes, n = weights.shape
    pairs = memory.zeros((classes, classes), np.float64)
    cumulative = memory.empty((classes, LANES), np.float32)
    states = memory.zeros(LANES, np.int32)
    # Each lane's row of the transitions is copied only when its class changes. Class -1 is a fresh start.
    priors = memory.empty((classes, LANES), np.float32)
    previous = np.full(LANES, np.int32(-2))
    for at in range(0, n, LANES):
        before = simd.where(_linked(used, at), simd.load(states, 0, LANES), -1)
        stale = simd.to_bits(before != simd.load(previous, 0, LANES))
        simd.store(previous, 0, before)
        while stale:
            lane = simd.lowest_bit(stale)
            stale = simd.without_lowest_bit(stale)
            prior = initial if previous[lane] < 0 else transitions[previous[lane]]
            for j in range(classes):
                priors[j, lane] = prior[j]

        total = simd.splat(np.float32(0), LANES)
        for j in range(classes):
            weight = simd.load(weights, j * n + at, LANES)
            total = simd.fma(simd.load(priors, j * LANES, LANES), weight, total)
            simd.store(cumulative, j * LANES, total)
        target = total * simd.load(uniforms, at, LANES)
        state = simd.splat(np.int32(0), LANES)
        for j in range(classes - 1):
            state = simd.where(simd.load(cumulative, j * LANES, LANES) <= target, state + 1, state)
        simd.store(states, 0, state)

        for j in range(classes):
            drawn = simd.where(state == j, simd.load(used, at, LANES), 0.0)
            simd.store(shares, j * n + at, simd.load(shares, j * n + at, LANES) + drawn)
            pairs[j, j] += simd.count_bits(simd.to_bits((state == j) & (before == j)))
        changed = simd.to_bits((state != before) & (before >= 0))
        while changed:
            lane = simd.lowest_bit(changed)
            changed = simd.without_lowest_bit(changed)
            pairs[previous[lane], states[lane]] += 1
    return pairs


@kernel
def scatter_best(posterior: Array, places: Array, ids: Array) -> None:
    """Set `ids` at each of the `places` to its most probable class, counted from 1."""
    classes, n = posterior.shape
    chosen = memory.empty(n, np.uint8)
    for at in range(0, n, LANES):
        top = simd.load(posterior, at, LANES)
        best = simd.splat(np.uint8(1), LANES)
        for k in range(1, classes):
            value = simd.load(posterior, k * n + at, LANES)
            best = simd.where(value > top, k + 1, best)
            top = simd.maximum(value, top)
        simd.store(chosen, at, best)
    for i in range(n):
        if places[i] >= 0:
            ids[np.uint64(places[i])] = chosen[i]


@kernel
def scatter_sum(posterior: Array, places: Array, totals: Array) -> None:
    """Add the `posterior` of each position to `totals` (classes, pixels) at its place."""
    for k in range(len(posterior)):
        own, total = posterior[k], totals[k]
        for i in range(len(places)):
            if places[i] >= 0:
                total[np.uint64(places[i])] += own[i]
