"""K-means: its random start, Lloyd's algorithm, and the exact solution for one feature.

Points are float32 (features, n), each with a weight.
"""

import numpy as np

from bayesmorph.kernels.classes import LANES, cheapest, class_sums, squared_distance
from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.compiler import Array, helper, kernel


@kernel
def spread_centres(points: Array, counts: Array, draws: Array) -> Array:
    """Return centres by greedy k-means++. `draws[k]` has a uniform number for each candidate for centre k."""
    features, n = points.shape
    classes, candidates = draws.shape
    centres = memory.empty((classes, features), np.float64)
    trial = memory.empty((1, features), np.float64)
    blocks = (n + LANES - 1) // LANES
    length = blocks * LANES
    # The squared distance from the nearest centre: so far, with a candidate, and with the best candidate.
    closest = memory.empty(3 * length, np.float32)
    now, tried, kept = 0, length, 2 * length
    mass = memory.zeros(blocks + 1, np.float64)  # the weighted sum of the first, before each block
    for at in range(0, n, LANES):
        simd.store(closest, at, simd.splat(np.float32(1e25), LANES))
    for k in range(classes):
        for block in range(blocks):
            squares = simd.load(closest, now + block * LANES, LANES)
            own = squares * simd.load_within(counts, block * LANES, LANES)
            mass[block + 1] = mass[block] + simd.total(own)
        least = np.inf
        for candidate in range(candidates):
            # A point is drawn in proportion to its mass: first its block, and then within that.
            left = draws[k, candidate] * mass[blocks]
            block = pick = 0
            while mass[block + 1] <= left and mass[block + 1] < mass[blocks]:
                block += 1
            left -= mass[block]
            for i in range(block * LANES, n if block == blocks - 1 else (block + 1) * LANES):
                pick = i if left >= 0 and counts[i] * closest[now + i] > 0 else pick
                left -= counts[i] * closest[now + i]
            for b in range(features):
                trial[0, b] = points[b, pick]
            costs = simd.splat(np.float32(0), LANES)
            for at in range(0, n, LANES):
                to_trial = squared_distance(points, at, trial, 0)
                nearer = simd.minimum(to_trial, simd.load(closest, now + at, LANES))
                simd.store(closest, tried + at, nearer)
                costs = simd.fma(nearer, simd.load_within(counts, at, LANES), costs)
            if simd.total(costs) < least:
                least = float(simd.total(costs))
                tried, kept = kept, tried
                for b in range(features):
                    centres[k, b] = trial[0, b]
        now, kept = kept, now
    return centres


@helper
def _moved(owners: Array, former: Array, at: int) -> np.uint64:
    """Return a word with a bit for each point of the vector at `at` that has changed its centre."""
    differs = simd.load_within(owners, at, LANES) != simd.load_within(former, at, LANES)
    return np.uint64(simd.to_bits(differs))


@kernel
def lloyd(
    points: Array, counts: Array, centres: Array, most: int, tolerance: float
) -> tuple[Array, float, int]:
    """Move the centres in place, until the error falls by less than the share `tolerance`.

    Returns each point's centre, the weighted squared error, and the iterations, or `most` + 1 if unsettled.
    """
    features, n = points.shape
    classes = len(centres)
    no_costs = memory.zeros(classes, np.float64)
    before = np.inf
    owners, _, error = cheapest(points, counts, centres, no_costs)
    sums = class_sums(points, counts, owners, classes)
    for iteration in range(1, most + 1):
        if error >= before * (1 - tolerance):
            return owners, error, iteration
        for k in range(classes):
            for b in range(features if sums[k, 0] > 0.5 else 0):
                centres[k, b] = sums[k, 1 + b] / sums[k, 0]
        former = owners
        before = error
        owners, _, error = cheapest(points, counts, centres, no_costs)
        moves = 0
        for at in range(0, n, LANES):
            moves += simd.count_bits(_moved(owners, former, at))
        if 4 * LANES * moves > classes * n:
            sums = class_sums(points, counts, owners, classes)
            continue
        # Few points have changed sides, and it is quicker to add up only those.
        for at in range(0, n, LANES):
            moved = _moved(owners, former, at)
            while moved:
                i = np.uint64(at + simd.lowest_bit(moved))
                moved = simd.without_lowest_bit(moved)
                old, new = former[i], owners[i]
                count = np.float64(counts[i])
                sums[old, 0] -= count
                sums[new, 0] += count
                for b in range(np.uint64(features)):
                    sums[old, b + np.uint64(1)] -= count * points[b, i]
                    sums[new, b + np.uint64(1)] += count * points[b, i]
    return owners, error, most + 1


@kernel
def binned(ranked: Array, bins: int) -> Array:
    """Return the means and counts of sorted values, between so many edges of equal count and of equal width.

    The first kind resolves the bulk, and the second the tails. Spare bins are 0.
    """
    n = len(ranked)
    out = memory.zeros((2, 2 * bins), np.float32)
    by_count = by_width = 1  # the number of the next edge of each kind
    used = start = 0
    total = 0.0
    width = (np.float64(ranked[-1]) - ranked[0]) / (bins - 1)
    edge = ranked[0]
    for i in range(n + 1):
        if i == n or ranked[np.uint64(i)] >= edge:
            if i:
                out[0, used] = total / (i - start)
                out[1, used] = i - start
                used += 1
                total = 0.0
                start = i
            if i == n:
                break
            while by_count < bins and ranked[by_count * n // bins] <= ranked[i]:
                by_count += 1
            while by_width < bins and np.float32(ranked[0] + by_width * width) <= ranked[i]:
                by_width += 1
            edge = np.float32(ranked[0] + by_width * width if by_width < bins else np.inf)
            if by_count < bins and ranked[by_count * n // bins] < edge:
                edge = ranked[by_count * n // bins]
        total += ranked[np.uint64(i)]
    return out


@kernel
def best_cuts(values: Array, counts: Array, classes: int) -> Array:
    """Return the centres of exact k-means on sorted `values`, which end at a count of 0.

    Spare centres repeat the last value.
    """
    n = 0
    sizes = memory.zeros(len(values) + 1, np.float64)  # both are running totals
    sums = memory.zeros(len(values) + 1, np.float64)
    while n < len(values) and counts[n]:
        sizes[n + 1] = sizes[n] + counts[n]
        sums[n + 1] = sums[n] + np.float64(counts[n]) * values[n]
        n += 1
    # The least squared error is the greatest sum, over the classes, of sum² / size.
    used = classes if classes < n else n
    # For the values before `stop` in classes 0 to k, `best[stop]` is that sum, and class k starts at
    # `starts[k + 1, stop]`.
    best = memory.zeros(n + 1, np.float64)
    starts = memory.zeros((classes + 1, n + 1), np.int64)
    for k in range(used):
        for stop in range(n, k if k < used - 1 else n - 1, -1):
            top = -np.inf
            # With one class more, the last starts no earlier.
            first = starts[k, stop] if starts[k, stop] > k else k
            for start in range(np.uint64(first), np.uint64(stop if k else 1)):
                score = best[start] + (sums[stop] - sums[start]) ** 2 / (sizes[stop] - sizes[start])
                if score > top:
                    top = score
                    starts[k + 1, stop] = start
            best[stop] = top
    centres = memory.empty((classes, 1), np.float64)
    stop = n
    for k in range(classes - 1, -1, -1):
        centres[k, 0] = values[n - 1]
        if k < used:
            start = starts[k + 1, stop]
            centres[k, 0] = (sums[stop] - sums[start]) / (sizes[stop] - sizes[start])
            stop = start
    return centres
