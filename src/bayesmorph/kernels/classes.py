"""Sums over points that each belong to one class. Points are float32 (features, n), and ids start at 0."""

import numpy as np

from bayesmorph.kernels.compiler import Array, kernel, summing_kernel


@summing_kernel
def class_sums(points: Array, weights: Array, ids: Array, classes: int) -> Array:
    """For each class, the sum of its weights, and then its weighted sum of each feature."""
    sums, own = np.empty((classes, 1 + len(points))), np.empty(len(ids), np.float32)
    for k in range(classes):
        total, label = np.float32(0), np.uint8(k)
        for i in range(len(ids)):
            own[i] = weights[i] if ids[i] == label else np.float32(0)
            total += own[i]
        sums[k, 0] = total
        for b in range(len(points)):
            total, band = np.float32(0), points[b]
            for i in range(len(ids)):
                total += own[i] * band[i]
            sums[k, 1 + b] = total
    return sums


@summing_kernel
def cheapest(points: Array, weights: Array, means: Array, costs: Array) -> tuple[Array, float]:
    """Each point's class of least squared distance plus cost, and the weighted sum of those distances."""
    n = points.shape[1]
    ids, least, trial = np.zeros(n, np.uint8), np.full(n, np.float32(1e30)), np.empty(n, np.float32)
    distances = np.zeros(n, np.float32)
    for k in range(len(means)):
        cost, label = np.float32(costs[k]), np.uint8(k)
        for b in range(len(points)):
            band, mean = points[b], np.float32(means[k, b])
            for i in range(n):
                trial[i] = (band[i] - mean) * (band[i] - mean) + (trial[i] if b else np.float32(0))
        for i in range(n):
            wins = trial[i] + cost < least[i]
            least[i], distances[i] = min(least[i], trial[i] + cost), trial[i] if wins else distances[i]
            ids[i] = label if wins else ids[i]
    error = np.float32(0)
    for i in range(n):
        error += weights[i] * distances[i]
    return ids, float(error)


@kernel
def profiles(positions: Array, ids: Array, rivals: Array, bins: int) -> Array:
    """For each class k, the histogram of `positions[k]` over its own points and those of `rivals[k]`."""
    counts, places = np.zeros((len(rivals), bins + 1), np.int32), np.empty(len(ids), np.uint8)
    for k in range(len(rivals)):
        own, rival, along, row = np.uint8(k), np.uint8(rivals[k]), positions[k], counts[k]
        for i in range(len(ids)):
            is_counted = (along[i] >= 0) & (along[i] < bins) & ((ids[i] == own) | (ids[i] == rival))
            places[i] = np.int32(along[i] if is_counted else np.float32(bins))
        for i in range(len(ids)):
            row[places[i]] += 1
    return counts[:, :bins]
