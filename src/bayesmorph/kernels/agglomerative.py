"""Spanning trees and model-based agglomerative clustering. Points are float32 (features, n)."""

import numpy as np

from bayesmorph.kernels.classes import LANES, squared_distance
from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.compiler import Array, kernel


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
