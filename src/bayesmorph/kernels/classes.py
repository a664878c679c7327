"""Sums over points that each belong to one class. Points are float32 (features, n), and ids start at 0.

A vector may run on past the end of a row. Its `weights` are then 0.
"""

import numpy as np

from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.codegen.simd import Vector
from bayesmorph.kernels.compiler import Array, helper, kernel

LANES = simd.REGISTER_BYTES
# The histogram between two means has ten bins, and runs on for three and a half beyond each.
BINS = 17
BINS_BETWEEN = 10
SMOOTHING = (1.5, 1.0, 0.25)  # the binomial weights of a bin and of those beside it
CHANCE = 8  # points added to each smoothed bin, so that a handful makes no valley


@helper
def squared_distance(points: Array, at: int, centres: Array, k: int) -> Vector:
    """Return the squared distance from centre k to the vector of points from `at` on."""
    total = simd.splat(np.float32(0), LANES)
    for b in range(np.uint64(len(points))):
        gap = simd.load_within(points, np.int64(b) * points.shape[1] + at, LANES) - centres[np.uint64(k), b]
        total = simd.fma(gap, gap, total)
    return total


@kernel
def cheapest(points: Array, weights: Array, means: Array, costs: Array) -> tuple[Array, Array, float]:
    """Return each point's class of least squared distance plus cost, that least, and their weighted sum."""
    n = len(weights)
    errors = simd.splat(np.float32(0), LANES)
    ids = memory.empty(n + LANES, np.uint8)
    distances = memory.empty(n + LANES, np.float32)
    for at in range(0, n, LANES):
        owner = simd.splat(np.int32(0), LANES)
        least = simd.splat(np.float32(np.inf), LANES)
        for k in range(len(means)):
            total = squared_distance(points, at, means, k) + costs[np.uint64(k)]
            owner = simd.where(total < least, k, owner)
            least = simd.minimum(total, least)
        simd.store(ids, at, shuffles.as_bytes(owner))
        simd.store(distances, at, least)
        errors = simd.fma(least, simd.load_within(weights, at, LANES), errors)
    return ids[:n], distances[:n], float(simd.total(errors))


@kernel
def class_sums(points: Array, weights: Array, ids: Array, classes: int) -> Array:
    """Return a row for each class: the sum of its weights, and then its weighted sum of each feature."""
    n = len(weights)
    nothing = simd.splat(np.float32(0), LANES)
    sums = memory.empty((classes, 1 + len(points)), np.float64)
    own_weights = memory.empty(n + LANES, np.float32)
    for k in range(classes):
        total = nothing
        for at in range(0, n, LANES):
            is_own = simd.convert(simd.load_within(ids, at, LANES), np.int32) == k
            weight = simd.where(is_own, simd.load_within(weights, at, LANES), 0.0)
            simd.store(own_weights, at, weight)
            total += weight
        sums[k, 0] = simd.total(total)
        for b in range(len(points)):
            total = nothing
            for at in range(0, n, LANES):
                weight = simd.load(own_weights, at, LANES)
                total = simd.fma(weight, simd.load_within(points, b * n + at, LANES), total)
            sums[k, 1 + b] = simd.total(total)
    return sums


@helper
def _subtract_means(points: Array, ids: Array, means: Array, feature: int, out: Array, start: int) -> None:
    """Store one feature of each point, less its class's mean, in `out` from a flat `start` on.

    Up to a vector more is overwritten.
    """
    n = len(ids)
    for at in range(0, n, LANES):
        own = simd.convert(simd.load_within(ids, at, LANES), np.int32)
        mean = simd.splat(np.float32(means[0, feature]), LANES)
        for k in range(np.uint64(1), np.uint64(len(means))):
            mean = simd.where(own == k, means[k, feature], mean)
        simd.store(out, start + at, simd.load_within(points, feature * n + at, LANES) - mean)


@kernel
def residuals(points: Array, ids: Array, means: Array) -> Array:
    """Return each point less the mean of its class."""
    # The spare rows take the last vector's overrun.
    rest = memory.empty((len(points) + 1 + LANES // max(len(ids), 1), len(ids)), np.float32)
    for b in range(len(points)):
        _subtract_means(points, ids, means, b, rest, b * len(ids))
    return rest[: len(points)]


@kernel
def scatter(points: Array, ones: Array, ids: Array, classes: int, floor: Array) -> tuple[Array, Array, Array]:
    """Return the classes' shares and means, and the covariances of the points: in all, and within classes.

    Those two gain the variances `floor`. An empty class has the mean 0.
    """
    features, n = points.shape
    sums = class_sums(points, ones, ids, classes)
    shares = memory.empty(classes, np.float64)
    means = memory.empty((classes, features), np.float64)
    middle = memory.zeros(features, np.float64)
    covariances = memory.empty((2, features, features), np.float64)
    length = n + LANES
    rest = memory.empty((features, length), np.float32)
    for b in range(features):
        for k in range(classes):
            shares[k] = sums[k, 0] / n
            means[k, b] = sums[k, 1 + b] / sums[k, 0] if sums[k, 0] else 0.0
            middle[b] += shares[k] * means[k, b]
        _subtract_means(points, ids, means, b, rest, b * length)
        simd.store(rest, b * length + n, simd.splat(np.float32(0), LANES))
        for a in range(b + 1):
            total = simd.splat(np.float32(0), LANES)
            for at in range(0, n, LANES):
                other = simd.load(rest, a * length + at, LANES)
                total = simd.fma(simd.load(rest, b * length + at, LANES), other, total)
            within = simd.total(total) / n + floor[b] * (a == b)
            between = 0.0
            for k in range(classes):
                between += shares[k] * (means[k, a] - middle[a]) * (means[k, b] - middle[b])
            covariances[0, a, b] = covariances[0, b, a] = within + between
            covariances[1, a, b] = covariances[1, b, a] = within
    return shares, means, covariances


@kernel
def profiles(points: Array, ids: Array, means: Array, whitening: Array) -> tuple[Array, Array]:
    """Return each class's nearest rival, and the histogram of both their points on the way to that.

    The way runs from mean to mean. Distances are those after the lower triangle of `whitening`.
    """
    features, n = points.shape
    classes = len(means)
    white = memory.zeros((classes, features), np.float64)  # the means, whitened
    slopes = memory.empty(features, np.float64)
    rivals = memory.zeros(classes, np.int64)
    places = memory.empty(n + LANES, np.uint8)
    counts = memory.zeros((classes, 4, BINS + 1), np.int32)  # one row would wait for each store in a run
    for k in range(classes):
        for r in range(features):
            for b in range(r + 1):
                white[k, r] += whitening[r, b] * means[k, b]
    for k in range(classes):
        least = np.inf
        for j in range(classes):
            distance = 1e-12
            for r in range(features):
                distance += (white[j, r] - white[k, r]) ** 2
            if j != k and distance < least:
                least = distance
                rivals[k] = j
        rival = rivals[k]
        if rival < k and rivals[rival] == k:
            for j in range(BINS):
                counts[k, 0, j] = counts[rival, 0, BINS - 1 - j]  # the same points, seen from the other end
            continue
        # A point's bin is `shift + slopes @ point`. A spare bin takes those outside, and other classes.
        shift = (BINS - BINS_BETWEEN) / 2
        for b in range(features):
            slopes[b] = 0
            for r in range(b, features):
                slopes[b] += whitening[r, b] * (white[rival, r] - white[k, r]) * BINS_BETWEEN / least
            shift -= slopes[b] * means[k, b]
        for at in range(0, n, LANES):
            along = simd.splat(np.float32(shift), LANES)
            own = simd.load_within(ids, at, LANES)
            for b in range(np.uint64(features)):
                along = simd.fma(simd.load_within(points, np.int64(b) * n + at, LANES), slopes[b], along)
            place = simd.convert(simd.where(along >= 0.0, simd.minimum(along, BINS), BINS), np.int32)
            simd.store(places, at, simd.where((own == k) | (own == rival), shuffles.as_bytes(place), BINS))
        for i in range(np.uint64(n)):
            counts[np.uint64(k), i & np.uint64(3), places[i]] += 1
        for j in range(BINS):
            counts[k, 0, j] += counts[k, 1, j] + counts[k, 2, j] + counts[k, 3, j]
    return rivals, counts[:, 0, :BINS]


@kernel
def valleys(counts: Array, rivals: Array, means: Array, resolution: Array) -> Array:
    """Return the log of the lower peak over the deepest dip, in each smoothed histogram of `profiles`."""
    depths = memory.empty(len(counts), np.float64)
    smooth = memory.empty(BINS, np.float64)
    for k in range(len(counts)):
        for j in range(BINS):
            smooth[j] = CHANCE
            for other in range(max(j - 2, 0), min(j + 3, BINS)):
                smooth[j] += SMOOTHING[abs(other - j)] * counts[k, other]
        ratio = 1.0
        left = 0.0  # the highest bin so far
        for j in range(BINS):
            left = smooth[j] if smooth[j] > left else left
            for beyond in range(j, BINS):
                peak = smooth[beyond] if smooth[beyond] < left else left
                ratio = peak / smooth[j] if peak > ratio * smooth[j] else ratio
        # Rounding makes a comb. No valley is deeper than between two Gaussians as wide as the resolution.
        deepest = -np.log(2.0)
        for b in range(len(resolution)):
            deepest += (means[rivals[k], b] - means[k, b]) ** 2 / resolution[b] / 8
        depths[k] = np.log(ratio) if np.log(ratio) < deepest else deepest * (deepest > 0)
    return depths
