"""Spanning trees and model-based agglomerative clustering. Points are float32 (features, n)."""

import numpy as np

from bayesmorph.kernels.classes import LANES, squared_distance
from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.compiler import Array, kernel


@kernel
def spanning_tree(points: Array, order: Array, parents: Array, lengths: Array) -> None:
    """Fill in the `order` in which the points join the tree, and each one's parent and squared edge.

    This is Prim's algorithm from point 0. Only `points` is padded to whole vectors.
    """
    n = len(order)
    nearest = memory.empty(n, np.float32)  # the squared distance to the tree, of the points outside it
    distance = memory.empty(points.shape[1], np.float32)
    centre = memory.empty((1, len(points)), np.float64)
    newest = 0
    for i in range(n):
        nearest[i] = np.inf
        parents[i] = 0
        lengths[i] = -1.0  # until it joins
    for step in range(n):
        order[step] = newest
        lengths[newest] = nearest[newest]
        nearest[newest] = np.inf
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
                least = nearest[i]
                newest = i


@kernel
def _cost(sums: Array, one: int, other: int, ridge: Array, lower: Array) -> float:
    """Return n log det(covariance) of two groups together, or of one if they are the same.

    The covariance includes bands + 2 made-up points with the variances `ridge`, so a single point has one.
    `lower` is scratch for its factors, L D Lᵀ.
    """
    bands = len(ridge)
    share = 0.5 if one == other else 1.0
    a, b = sums[one], sums[other]
    count = share * (a[0, 0] + b[0, 0])
    weight = count + bands + 2
    determinant = 1.0
    for r in range(bands):
        mean = share * (a[0, r + 1] + b[0, r + 1]) / count
        for c in range(r + 1):
            rest = share * (a[r + 1, c + 1] + b[r + 1, c + 1] - mean * (a[0, c + 1] + b[0, c + 1]))
            rest += (bands + 2) * ridge[r] if r == c else 0.0
            for j in range(c):
                rest -= lower[r, j] * lower[j, c]
            # L below the diagonal, its rows scaled by the pivots above it, and the pivots' reciprocals on it.
            if c < r:
                lower[r, c] = rest * lower[c, c]
                lower[c, r] = rest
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
    lower = memory.empty((len(ridge), len(ridge)), np.float64)
    costs = memory.empty(groups, np.float64)
    losses = memory.empty((groups, groups), np.float64)  # from merging each pair, below the diagonal
    flat = sums.reshape(groups, -1)
    for g in range(groups):
        owners[g] = g
        costs[g] = _cost(sums, g, g, ridge, lower)
        for h in range(g):
            losses[g, h] = _cost(sums, g, h, ridge, lower) - costs[g] - costs[h]
    for _ in range(groups - classes):
        least = np.inf
        gone = kept = groups
        for g in range(groups):
            for h in range(g if owners[g] == g else 0):
                if losses[g, h] < least:
                    least = losses[g, h]
                    gone, kept = g, h
        for i in range(flat.shape[1]):
            flat[kept, i] += flat[gone, i]
        costs[kept] += costs[gone] + least
        for g in range(groups):
            owners[g] = kept if owners[g] == gone else owners[g]
            losses[g, gone] = np.inf
            if owners[g] == g and g != kept:
                together = _cost(sums, g, kept, ridge, lower)
                losses[max(g, kept), min(g, kept)] = together - costs[g] - costs[kept]
