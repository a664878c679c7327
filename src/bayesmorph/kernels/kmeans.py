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
def lloyd(points: Array, counts: Array, centres: Array, most: int) -> tuple[Array, float]:
    """Move the centres in place. Returns each point's centre and the weighted squared error."""
    (bands, n), classes = points.shape, len(centres)
    # Only the points that change sides are added up again. At first all belong to a spare class.
    sums, sizes = np.zeros((classes + 1, bands)), np.zeros(classes + 1)
    owners, error = np.full(n, np.int32(classes)), np.inf
    for _ in range(most):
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
            break
        for k in range(classes):
            for b in range(bands if sizes[k] > 0.5 else 0):
                centres[k, b] = sums[k, b] / sizes[k]
    return owners, error


@kernel
def members_by_cell(points: Array, cells: Array, field: Array, centres: Array) -> tuple[Array, Array, float]:
    """Take `field[:, cell]` off each of the points that have `cells`, and give it to the nearest centre.

    Returns each centre's number of points in each cell, its sum of corrected points, and the squared error.
    """
    bands, corrected = len(points), np.zeros(points.shape, np.float32)
    for b in range(bands):
        for i in range(len(cells)):
            corrected[b, i] = points[b, i] - field[b, cells[i]]
    (owners, distances), error = nearest(corrected, centres), 0.0
    members, sums = np.zeros((len(centres), field.shape[1])), np.zeros(centres.shape)
    for i in range(len(cells)):
        owner = np.uint64(owners[i])
        members[owner, cells[i]] += 1
        error += distances[i]
        for b in range(bands):
            sums[owner, b] += corrected[b, i]
    return members, sums, error
