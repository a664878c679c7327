"""The starts of the Gaussian fits: k-means, spanning trees and model-based agglomerative clustering.

Points are float32 (features, n), each with a weight.
"""

import numpy as np

from bayesmorph.kernels.classes import LANES, cheapest, class_sums, squared_distance
from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.compiler import Array, kernel

CUTS = 254  # bins of the histogram in which a class is split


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
def own_residuals(points: Array, ids: Array, centres: Array, label: int) -> tuple[Array, Array]:
    """Return one class's points less its centre, with 0 for all others; and their scatter matrix.

    The rows of the first are padded to whole vectors.
    """
    features, n = points.shape
    length = n + LANES
    own = memory.empty((features, length), np.float32)
    scatter = memory.empty((features, features), np.float64)
    for r in range(features):
        for at in range(0, n, LANES):
            rest = simd.load_within(points, r * n + at, LANES) - centres[label, r]
            simd.store(own, r * length + at, simd.where(simd.load_within(ids, at, LANES) == label, rest, 0.0))
        simd.store(own, r * length + n, simd.splat(np.float32(0), LANES))
        for c in range(r + 1):
            total = simd.splat(np.float32(0), LANES)
            for at in range(0, n, LANES):
                other = simd.load(own, c * length + at, LANES)
                total = simd.fma(simd.load(own, r * length + at, LANES), other, total)
            scatter[r, c] = scatter[c, r] = simd.total(total)
    return own, scatter


@kernel
def best_cut(own: Array, ids: Array, label: int, axis: Array) -> tuple[float, float, float]:
    """Return the greatest fall in squared error from cutting a class's `own_residuals` across an axis.

    The other two results say where the means of the parts lie on it.
    """
    n = len(ids)
    along = memory.empty(n + LANES, np.float32)
    reach = np.float32(1e-9)
    for at in range(0, n, LANES):
        place = simd.splat(np.float32(0), LANES)
        for b in range(len(axis)):
            place = simd.fma(simd.load(own, b * own.shape[1] + at, LANES), axis[b], place)
        simd.store(along, at, place)
        while simd.any_lane(simd.absolute(place) > reach):
            reach *= np.float32(1.25)

    # The bins lie symmetrically about the mean, and a spare one takes the points of other classes.
    width = 2 * reach / (CUTS - 1)
    bins = memory.empty(n + LANES, np.uint8)
    for at in range(0, n, LANES):
        places = simd.convert(simd.fma(simd.load(along, at, LANES), 1 / width, CUTS / 2), np.int32)
        is_own = simd.load_within(ids, at, LANES) == label
        simd.store(bins, at, simd.where(is_own, shuffles.as_bytes(places), CUTS))
    counts = memory.zeros((4, CUTS + 1), np.int32)  # one row would wait for each store in a run
    for i in range(np.uint64(n)):
        counts[i & np.uint64(3), bins[i]] += 1

    size = whole = 0.0
    for j in range(CUTS):
        counts[0, j] += counts[1, j] + counts[2, j] + counts[3, j]
        size += counts[0, j]
        whole += counts[0, j] * (j + 0.5 - CUTS / 2) * width
    best = 0.0, 0.0, 0.0
    below = total_below = 0.0
    for j in range(CUTS):
        below += counts[0, j]
        total_below += counts[0, j] * (j + 0.5 - CUTS / 2) * width
        if counts[0, j] and below < size:
            low = total_below / below
            high = (whole - total_below) / (size - below)
            fall = (high - low) ** 2 * below * (size - below) / size
            if fall > best[0]:
                best = fall, low, high
    return best


@kernel
def far_group(points: Array, counts: Array, centres: Array, ids: Array, squares: Array, far: Array) -> Array:
    """Return the (1, features) mean of those `far` points that one of them draws best from their `centres`.

    Each is tried half way to its centre, since in many bands noise keeps even a group's own points apart.
    """
    features = len(points)
    mean = memory.empty((1, features), np.float64)
    totals = memory.empty(features, np.float64)
    most = -1.0
    for i in far:
        saved = weight = 0.0
        for b in range(features):
            totals[b] = 0
        for j in far:
            saving = squares[j]
            for b in range(features):
                saving -= (points[b, j] - (points[b, i] + centres[ids[i], b]) / 2) ** 2
            saving = counts[j] * saving if saving > 0 else 0.0
            saved += saving if i != j else saving * (1 - 1 / counts[j])  # a lone point is no group
            weight += saving
            for b in range(features):
                totals[b] += saving * points[b, j]
        if saved > most:
            most = saved
            for b in range(features):
                mean[0, b] = totals[b] / weight if weight else points[b, i]
    return mean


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
