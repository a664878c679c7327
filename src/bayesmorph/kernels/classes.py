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
    n, error = points.shape[1], np.float32(0)
    ids, trial = np.zeros(n, np.uint8), np.empty(n, np.float32)
    least, distances = np.full(n, np.float32(1e30)), np.zeros(n, np.float32)
    for k in range(len(means)):
        cost, label = np.float32(costs[k]), np.uint8(k)
        for i in range(n):
            trial[i] = 0
        for b in range(len(points)):
            band, mean = points[b], np.float32(means[k, b])
            for i in range(n):
                trial[i] += (band[i] - mean) * (band[i] - mean)
        # Arithmetic, since a conditional store does not vectorise well.
        for i in range(n):
            wins = trial[i] + cost < least[i]
            least[i] = min(least[i], trial[i] + cost)
            distances[i] += np.float32(wins) * (trial[i] - distances[i])
            ids[i] = max(ids[i], np.uint8(wins * label))
    for i in range(n):
        error += weights[i] * distances[i]
    return ids, float(error)


@summing_kernel
def scatter(points: Array, ids: Array, means: Array) -> Array:
    """The sums of the products of the points' differences from the means of their classes."""
    rest, sums = np.empty(points.shape, np.float32), np.empty((len(points), len(points)))
    for b in range(len(points)):
        band, own = points[b], rest[b]
        for i in range(len(ids)):
            own[i] = band[i]
        for k in range(len(means)):
            mean, label = np.float32(means[k, b]), np.uint8(k)
            for i in range(len(ids)):
                own[i] -= np.float32(ids[i] == label) * mean
        for a in range(b + 1):
            total, other = np.float32(0), rest[a]
            for i in range(len(ids)):
                total += own[i] * other[i]
            sums[a, b] = sums[b, a] = total
    return sums


@kernel
def profiles(points: Array, ids: Array, rivals: Array, slopes: Array, shifts: Array, bins: int) -> Array:
    """For each class k, the histogram of `slopes[k] @ point + shifts[k]` over its points and its rival's.

    Two classes that are each other's rivals must have mirrored positions.
    """
    counts, places = np.zeros((len(rivals), bins + 1), np.int32), np.empty(len(ids), np.uint8)
    along = np.empty(len(ids), np.float32)
    for k in range(len(rivals)):
        own, rival, row, shift = np.uint8(k), np.uint8(rivals[k]), counts[k], np.float32(shifts[k])
        if rival < own and rivals[rival] == own:
            for j in range(bins):
                row[j] = counts[rival, bins - 1 - j]  # the same points, seen from the other end
            continue
        for i in range(len(ids)):
            along[i] = shift
        for b in range(len(points)):
            band, slope = points[b], np.float32(slopes[k, b])
            for i in range(len(ids)):
                along[i] += slope * band[i]
        for i in range(len(ids)):
            is_counted = (along[i] >= 0) & (along[i] < bins) & ((ids[i] == own) | (ids[i] == rival))
            places[i] = np.int32(along[i] if is_counted else np.float32(bins))
        for i in range(len(ids)):
            row[places[i]] += 1
    return counts[:, :bins]
