"""k-means, the start of the Gaussian fits. Points are float32 (bands, n), where n fills whole vectors."""

import numpy as np

from bayesmorph.kernels.codegen import simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, Vector
from bayesmorph.kernels.compiler import Array, helper, kernel


@helper
def squared_distance(points: Array, at: int, centre: Array) -> Vector:
    total = simd.splat(np.float32(0), BYTE_LANES)
    for b in range(len(points)):
        gap = simd.load(points, b * points.shape[1] + at, BYTE_LANES) - centre[b]
        total = simd.fma(gap, gap, total)
    return total


@kernel
def spread_centres(points: Array, counts: Array, draws: Array) -> Array:
    """Greedy k-means++: `draws[k]` holds a uniform number for each candidate for centre k."""
    bands, n = points.shape
    centres, trial = np.empty((len(draws), bands)), np.empty(bands)
    closest, mass = np.full(n, np.float32(1e25)), np.empty(n)
    for k in range(len(draws)):
        running = 0.0
        for i in range(n):
            running += counts[i] * closest[i]
            mass[i] = running
        least = np.inf
        for draw in draws[k]:
            pick, step = 0, n
            while step > 1:
                step = (step + 1) // 2
                if (
                    pick + step < n
                    and mass[pick + step - 1] <= draw * running
                    and mass[pick + step - 1] < running
                ):
                    pick += step
            for b in range(bands):
                trial[b] = points[b, pick]
            costs = simd.splat(np.float32(0), BYTE_LANES)
            for i in range(0, n, BYTE_LANES):
                nearer = simd.minimum(squared_distance(points, i, trial), simd.load(closest, i, BYTE_LANES))
                costs = simd.fma(nearer, simd.load(counts, i, BYTE_LANES), costs)
            if simd.total(costs) < least:
                least = float(simd.total(costs))
                for b in range(bands):
                    centres[k, b] = trial[b]
        for i in range(0, n, BYTE_LANES):
            nearer = simd.minimum(squared_distance(points, i, centres[k]), simd.load(closest, i, BYTE_LANES))
            simd.store(closest, i, nearer)
    return centres


@kernel
def nearest(points: Array, centres: Array) -> tuple[Array, Array]:
    """Each point's nearest centre, and its squared distance from it."""
    n = points.shape[1]
    owners, distances = np.empty(n, np.int32), np.empty(n, np.float32)
    for i in range(0, n, BYTE_LANES):
        owner, least = simd.splat(np.int32(0), BYTE_LANES), simd.splat(np.float32(np.inf), BYTE_LANES)
        for k in range(len(centres)):
            distance = squared_distance(points, i, centres[k])
            owner, least = simd.where(distance < least, k, owner), simd.minimum(distance, least)
        simd.store(owners, i, owner)
        simd.store(distances, i, least)
    return owners, distances


@kernel
def lloyd(points: Array, counts: Array, centres: Array, most: int) -> tuple[Array, float, int]:
    """Move the centres in place.

    Returns each point's centre, the weighted squared error, and the iterations, or `most` + 1 if unsettled.
    """
    (bands, n), classes = points.shape, len(centres)
    # Only the points that change sides are added up again. At first all belong to a spare class.
    sums, sizes = np.zeros((classes + 1, bands)), np.zeros(classes + 1)
    owners, error = np.full(n, np.int32(classes)), np.inf
    for iteration in range(most):
        former, (owners, distances) = owners, nearest(points, centres)
        errors = simd.splat(np.float32(0), BYTE_LANES)
        for at in range(0, n, BYTE_LANES):
            errors = simd.fma(simd.load(distances, at, BYTE_LANES), simd.load(counts, at, BYTE_LANES), errors)
            moved = simd.to_bits(simd.load(owners, at, BYTE_LANES) != simd.load(former, at, BYTE_LANES))
            while moved:
                i, moved = np.uint64(at + simd.lowest_bit(moved)), moved & (moved - np.uint64(1))
                old, new, count = np.uint64(former[i]), np.uint64(owners[i]), np.float64(counts[i])
                sizes[old], sizes[new] = sizes[old] - count, sizes[new] + count
                for b in range(bands):
                    sums[old, b] -= count * points[b, i]
                    sums[new, b] += count * points[b, i]
        before, error = error, float(simd.total(errors))
        if error >= before * (1 - 1e-4):
            return owners, error, iteration + 1
        for k in range(classes):
            for b in range(bands if sizes[k] > 0.5 else 0):
                centres[k, b] = sums[k, b] / sizes[k]
    return owners, error, most + 1


@kernel
def best_cuts(values: Array, counts: Array, classes: int) -> Array:
    """The centres of exact k-means on sorted, weighted `values`. Any spare ones repeat the last value."""
    n = len(values)
    sizes, sums = np.zeros(n + 1), np.zeros(n + 1)
    for i in range(n):
        sizes[i + 1], sums[i + 1] = sizes[i] + counts[i], sums[i] + np.float64(counts[i]) * values[i]
    # The least squared error is the greatest sum, over the classes, of sum² / size.
    used, best, starts = min(classes, n), np.full(n + 1, -np.inf), np.zeros((classes, n + 1), np.int64)
    best[0] = 0
    for k in range(used):
        for stop in range(n, k if k < used - 1 else n - 1, -1):
            top = -np.inf
            for start in range(max(k, starts[k - 1, stop] if k else 0), stop if k else 1):
                score = best[start] + (sums[stop] - sums[start]) ** 2 / (sizes[stop] - sizes[start])
                if score > top:
                    top, starts[k, stop] = score, start
            best[stop] = top
    centres, stop = np.full((classes, 1), np.float64(values[-1])), n
    for k in range(used - 1, -1, -1):
        start = starts[k, stop]
        centres[k, 0], stop = (sums[stop] - sums[start]) / (sizes[stop] - sizes[start]), start
    return centres
