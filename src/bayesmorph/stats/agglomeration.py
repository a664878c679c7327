"""The start of a multiband mixture (Forbes and Raftery, §3.4): model-based agglomerative clustering."""

import numpy as np

from bayesmorph.grid.points import pad
from bayesmorph.grid.sample import spread
from bayesmorph.kernels import agglomeration
from bayesmorph.kernels.compiler import Array
from bayesmorph.stats.gaussians import Gaussians, moments_of_ids

SINGLE_POINTS = 200
TREE_POINTS = 1024
GROUPS = 64
LONG_EDGES = 16  # cut beyond those that the classes need, since outliers take some
RIDGE = 0.02  # of the sample's variance


def tree_groups(points: Array, size: int, long_edges: int) -> Array:
    """Ids of pieces of the minimum spanning tree: it is cut at its longest edges, and below `size` points."""
    n = points.shape[1]
    order, parents, lengths = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.float32)
    agglomeration.spanning_tree(pad(points), order, parents, lengths)
    # The root's edge is infinite, so it is always among these.
    heads = set(np.argsort(-lengths, kind="stable")[: long_edges + 1].tolist())
    edges, sizes = list(zip(order.tolist(), parents[order].tolist(), strict=True)), [1] * n
    for point, parent in reversed(edges):
        if point in heads or sizes[point] >= size:
            heads.add(point)
        else:
            sizes[parent] += sizes[point]
    head_of = list(range(n))
    for point, parent in edges:
        head_of[point] = point if point in heads else head_of[parent]
    return np.unique(head_of, return_inverse=True)[1] + 1


def agglomerate(points: Array, classes: int, floor: Array, on_tree: bool) -> Gaussians:
    """Cluster a sample of (features, n) points, from single points or from pieces of their spanning tree."""
    most = max(TREE_POINTS if on_tree else SINGLE_POINTS, classes)
    sample = np.ascontiguousarray(points[:, spread(most, points.shape[1])])
    n = sample.shape[1]
    groups = tree_groups(sample, n // GROUPS, classes + LONG_EDGES) if on_tree else np.arange(1, n + 1)
    sums, owners = moments_of_ids(pad(sample), groups, groups.max()), np.empty(groups.max(), np.int64)
    agglomeration.merge(sums, RIDGE * sample.var(axis=1).mean() + floor, classes, owners)
    ids = np.unique(owners, return_inverse=True)[1][groups - 1] + 1
    return Gaussians.from_moments(moments_of_ids(pad(sample), ids, classes), False, floor)
