"""The starts of the Gaussian fits: k-means, spanning trees and model-based agglomerative clustering.

Points are float32 (features, n), each with a weight.
"""

import numpy as np

from bayesmorph.kernels.classes import LANES, cheapest, class_sums, squared_distance
from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.compiler import Array, kernel


@kernel
def spread_centres(points: Array, counts: Array, draws: Array) -> Array:
    """Greedy k-means++: `draws[k]` holds a uniform number for each candidate for centre k."""
    (features, n), (classes, candidates) = points.shape, draws.shape
    centres, trial = memory.empty((classes, features), np.float64), memory.empty((1, features), np.float64)
    # The squared distance from the nearest centre: so far, with a candidate, and with the best candidate.
    length, blocks = (n + LANES - 1) // LANES * LANES, (n + LANES - 1) // LANES
    closest, mass = memory.empty(3 * length, np.float32), memory.zeros(blocks + 1, np.float64)
    now, tried, kept = 0, length, 2 * length
    for at in range(0, n, LANES):
        simd.store(closest, at, simd.splat(np.float32(1e25), LANES))
    for k in range(classes):
        for block in range(blocks):
            own = simd.load(closest, now + block * LANES, LANES) * simd.load_within(
                counts, block * LANES, LANES
            )
            mass[block + 1] = mass[block] + simd.total(own)
        least = np.inf
        for candidate in range(candidates):
            left, block, pick = draws[k, candidate] * mass[blocks], 0, 0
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
                nearer = simd.minimum(
                    squared_distance(points, at, trial, 0), simd.load(closest, now + at, LANES)
                )
                simd.store(closest, tried + at, nearer)
                costs = simd.fma(nearer, simd.load_within(counts, at, LANES), costs)
            if simd.total(costs) < least:
                least, tried, kept = float(simd.total(costs)), kept, tried
                for b in range(features):
                    centres[k, b] = trial[0, b]
        now, kept = kept, now
    return centres


@kernel
def lloyd(
    points: Array, counts: Array, centres: Array, most: int, tolerance: float
) -> tuple[Array, float, int]:
    """Move the centres in place, until the error falls by less than the share `tolerance`.

    Returns each point's centre, the weighted squared error, and the iterations, or `most` + 1 if unsettled.
    """
    (features, n), classes = points.shape, len(centres)
    free, before = memory.zeros(classes, np.float64), np.inf
    owners, _, error = cheapest(points, counts, centres, free)
    sums = class_sums(points, counts, owners, classes)
    for iteration in range(1, most + 1):
        if error >= before * (1 - tolerance):
            return owners, error, iteration
        for k in range(classes):
            for b in range(features if sums[k, 0] > 0.5 else 0):
                centres[k, b] = sums[k, 1 + b] / sums[k, 0]
        former, before = owners, error
        owners, _, error = cheapest(points, counts, centres, free)
        moves = 0
        for at in range(0, n, LANES):
            moved = simd.to_bits(simd.load_within(owners, at, LANES) != simd.load_within(former, at, LANES))
            moves += simd.count_bits(moved)
        if 4 * LANES * moves > classes * n:
            sums = class_sums(points, counts, owners, classes)
            continue
        # Few points have changed sides, and it is quicker to add up only those.
        for at in range(0, n, LANES):
            moved = simd.to_bits(simd.load_within(owners, at, LANES) != simd.load_within(former, at, LANES))
            while moved:
                i, moved = np.uint64(at + simd.lowest_bit(moved)), moved & (moved - np.uint64(1))
                old, new, count = former[i], owners[i], np.float64(counts[i])
                sums[old, 0] -= count
                sums[new, 0] += count
                for b in range(np.uint64(features)):
                    sums[old, b + np.uint64(1)] -= count * points[b, i]
                    sums[new, b + np.uint64(1)] += count * points[b, i]
    return owners, error, most + 1


@kernel
def distance(first: Array, second: Array) -> float:
    """How far, in any feature, a centre of either set lies from the nearest of the other."""
    most = 0.0
    for _ in range(2):
        for k in range(len(first)):
            least = np.inf
            for j in range(len(second)):
                gap = 0.0
                for b in range(first.shape[1]):
                    gap = abs(first[k, b] - second[j, b]) if abs(first[k, b] - second[j, b]) > gap else gap
                least = gap if gap < least else least
            most = least if least > most else most
        first, second = second, first
    return most


@kernel
def farthest(distances: Array, counts: Array) -> int:
    """The point that only a 2000th of the weight lies beyond. The very farthest may be alone.

    It spoils the `distances`.
    """
    left, place = 0.0, 0
    for at in range(0, len(counts), LANES):
        left += simd.total(simd.load_within(counts, at, LANES)) / 2000
    while left >= 0:
        top = np.float32(-1)
        for at in range(0, len(counts), LANES):
            if simd.any_lane(simd.load_within(distances, at, LANES) > top):
                for i in range(at, at + LANES if at + LANES < len(counts) else len(counts)):
                    if distances[i] > top and counts[i]:
                        top, place = distances[i], i
        left, distances[place] = left - counts[place], -1
    return place


@kernel
def binned(ranked: Array, bins: int) -> Array:
    """The means and the counts of sorted values, between so many edges of equal count and of equal width.

    The first kind resolves the bulk, and the second the tails. Spare bins are 0.
    """
    n, out = len(ranked), memory.zeros((2, 2 * bins), np.float32)
    by_count, by_width, used, total, start = 1, 1, 0, 0.0, 0
    width, edge = (np.float64(ranked[-1]) - ranked[0]) / (bins - 1), ranked[0]
    for i in range(n + 1):
        if i == n or ranked[np.uint64(i)] >= edge:
            if i:
                out[0, used], out[1, used] = total / (i - start), i - start
                used, total, start = used + 1, 0.0, i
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
    """The centres of exact k-means on sorted `values`, up to a count of 0. Spare ones repeat the last."""
    n = 0
    sizes, sums = memory.zeros(len(values) + 1, np.float64), memory.zeros(len(values) + 1, np.float64)
    while n < len(values) and counts[n]:
        sizes[n + 1], sums[n + 1] = sizes[n] + counts[n], sums[n] + np.float64(counts[n]) * values[n]
        n += 1
    # The least squared error is the greatest sum, over the classes, of sum² / size.
    used = classes if classes < n else n
    best, starts = memory.zeros(n + 1, np.float64), memory.zeros((classes + 1, n + 1), np.int64)
    for k in range(used):
        for stop in range(n, k if k < used - 1 else n - 1, -1):
            top, first = -np.inf, starts[k, stop] if starts[k, stop] > k else k
            for start in range(np.uint64(first), np.uint64(stop if k else 1)):
                score = best[start] + (sums[stop] - sums[start]) ** 2 / (sizes[stop] - sizes[start])
                if score > top:
                    top, starts[k + 1, stop] = score, start
            best[stop] = top
    centres, stop = memory.empty((classes, 1), np.float64), n
    for k in range(classes - 1, -1, -1):
        centres[k, 0] = values[n - 1]
        if k < used:
            start = starts[k + 1, stop]
            centres[k, 0], stop = (sums[stop] - sums[start]) / (sizes[stop] - sizes[start]), start
    return centres


@kernel
def spanning_tree(points: Array, order: Array, parents: Array, lengths: Array) -> None:
    """Prim's algorithm from point 0: the `order` of joining, and each point's parent and squared edge.

    Only `points` is padded to whole vectors.
    """
    n = len(order)
    nearest, distance = memory.empty(n, np.float32), memory.empty(points.shape[1], np.float32)
    centre, newest = memory.empty((1, len(points)), np.float64), 0
    for i in range(n):
        nearest[i], parents[i], lengths[i] = np.inf, 0, -1.0
    for step in range(n):
        order[step], lengths[newest], nearest[newest] = newest, nearest[newest], np.inf
        for b in range(len(points)):
            centre[0, b] = points[b, newest]
        for i in range(0, n, LANES):
            simd.store(distance, i, squared_distance(points, i, centre, 0))
        for i in range(n):
            closer = (lengths[i] < 0) & (distance[i] < nearest[i])
            parents[i] = newest if closer else parents[i]
            nearest[i] = distance[i] if closer else nearest[i]
        least = np.float32(np.inf)
        for i in range(n):
            if nearest[i] < least:
                least, newest = nearest[i], i


@kernel
def _cost(sums: Array, one: int, other: int, ridge: Array, lower: Array) -> float:
    """n log det(covariance) of two groups together, or of one if they are the same.

    The covariance includes bands + 2 made-up points with the variances `ridge`, so a single point has one.
    """
    bands, share = len(ridge), 0.5 if one == other else 1.0
    a, b = sums[one], sums[other]
    count = share * (a[0, 0] + b[0, 0])
    weight, determinant = count + bands + 2, 1.0
    for r in range(bands):
        mean = share * (a[0, r + 1] + b[0, r + 1]) / count
        for c in range(r + 1):
            rest = share * (a[r + 1, c + 1] + b[r + 1, c + 1] - mean * (a[0, c + 1] + b[0, c + 1]))
            rest += (bands + 2) * ridge[r] if r == c else 0.0
            for j in range(c):
                rest -= lower[r, j] * lower[j, c]
            # L below the diagonal, its rows scaled by the pivots above it, and the pivots' reciprocals on it.
            if c < r:
                lower[c, r], lower[r, c] = rest, rest * lower[c, c]
            else:
                pivot = max(rest, ridge[r])
                lower[r, r] = 1 / pivot
                determinant *= pivot / (weight * ridge[r])
    return float(weight * np.log(determinant))


@kernel
def merge(sums: Array, ridge: Array, classes: int, owners: Array) -> None:
    """Merge the two groups that lose the least classification likelihood, until `classes` are left.

    `sums` holds each group's moments, and is changed. `owners[g]` becomes the group that took in group g.
    """
    groups = len(sums)
    lower, costs, losses = (
        memory.empty((len(ridge), len(ridge)), np.float64),
        memory.empty(groups, np.float64),
        memory.empty((groups, groups), np.float64),
    )
    flat = sums.reshape(groups, -1)
    for g in range(groups):
        owners[g], costs[g] = g, _cost(sums, g, g, ridge, lower)
        for h in range(g):
            losses[g, h] = _cost(sums, g, h, ridge, lower) - costs[g] - costs[h]
    for _ in range(groups - classes):
        least, gone, kept = np.inf, groups, groups
        for g in range(groups):
            for h in range(g if owners[g] == g else 0):
                if losses[g, h] < least:
                    least, gone, kept = losses[g, h], g, h
        for i in range(flat.shape[1]):
            flat[kept, i] += flat[gone, i]
        costs[kept] += costs[gone] + least
        for g in range(groups):
            owners[g] = kept if owners[g] == gone else owners[g]
            losses[g, gone] = np.inf
            if owners[g] == g and g != kept:
                losses[max(g, kept), min(g, kept)] = (
                    _cost(sums, g, kept, ridge, lower) - costs[g] - costs[kept]
                )
