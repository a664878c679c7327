"""The steps of the search for plainly separate groups of values. Points are float32 (features, n)."""

import numpy as np

from bayesmorph.kernels.classes import cheapest, class_sums
from bayesmorph.kernels.codegen import memory
from bayesmorph.kernels.compiler import Array, kernel


@kernel
def rises_around(points: Array, size: int, valid: Array, places: Array, offsets: Array) -> Array:
    """Return the (features, offsets, places) rise from each place to the one at each flat offset.

    It is NaN where that is masked, or lies outside the first `size` points. `valid` may be empty.
    """
    rises = memory.empty((len(points), len(offsets), len(places)), np.float32)
    for b in range(len(points)):
        for move in range(len(offsets)):
            for i in range(np.uint64(len(places))):
                other = places[i] + offsets[move]
                is_there = 0 <= other < size and (not len(valid) or valid[np.uint64(other)])
                here = points[b, np.uint64(places[i])]
                rises[b, move, i] = points[b, np.uint64(other)] - here if is_there else np.nan
    return rises


@kernel
def steps_and_slopes(rises: Array, scales: Array, usual_step: float) -> tuple[Array, Array]:
    """Return each place's largest step beyond the usual one, and its steepest slope, from `rises_around`.

    A slope is the geometric mean of the fall on one side and the rise on the other. Each offset's opposite
    lies as far from the other end of their list. The features are multiplied by `scales`.
    """
    features, moves, n = rises.shape
    found = memory.zeros((4, n), np.float32)
    steps, slopes, squares, crossed = found[0], found[1], found[2], found[3]
    for move in range(moves):
        for b in range(features):
            ahead, behind = rises[b, move], rises[b, moves - 1 - move]
            scale = scales[b] * scales[b]
            for i in range(n):
                squares[i] += ahead[i] * ahead[i] * scale
                crossed[i] -= ahead[i] * behind[i] * scale
        for i in range(n):
            steps[i] = squares[i] if squares[i] > steps[i] else steps[i]
            slopes[i] = crossed[i] if crossed[i] > slopes[i] else slopes[i]
            squares[i] = crossed[i] = 0
    for i in range(n):
        beyond = np.sqrt(steps[i]) - np.float32(usual_step)
        steps[i] = beyond if beyond > 0 else 0
        slopes[i] = np.sqrt(slopes[i])
    return steps, slopes


@kernel
def quiet_variances(ranked: Array, rounding: Array) -> Array:
    """Return the noise's variance in each row, from sorted sizes of differences that may end in NaN.

    Most of them may span edges. A fifth of the differences of Gaussian noise are below a twelfth of the
    largest, so those count, or any within 1.5 steps of `rounding`. A row of NaN gives infinity.
    """
    variances = memory.empty(len(ranked), np.float64)
    for b in range(len(ranked)):
        sizes = ranked[b]
        n = len(sizes)
        while n and sizes[n - 1] != sizes[n - 1]:
            n -= 1
        total = 0.0
        count = 0
        while count < n and (sizes[count] <= 12 * sizes[n // 5] or sizes[count] <= 1.5 * rounding[b]):
            total += sizes[count] * sizes[count]
            count += 1
        variances[b] = total / count / 2 if count else np.inf
    return variances


@kernel
def least_gap(means: Array) -> float:
    """Return the least distance between two of some (groups, features) means, or infinity."""
    least = np.inf
    for k in range(len(means)):
        for j in range(k):
            square = 0.0
            for b in range(means.shape[1]):
                square += (means[k, b] - means[j, b]) ** 2
            least = square if square < least else least
    return float(np.sqrt(least))


@kernel
def flat_groups(
    points: Array, seeds: Array, least: Array, sampled: int
) -> tuple[Array, Array, Array, Array, float, int]:
    """Group the points that are flat, which are those at least their own `least` away from all `seeds`.

    Returns each point's nearest seed; each group's size and mean; each point's distance from the nearest
    mean; a feature's deviation among the first `sampled` flat points; and the farthest flat point, or -1.
    """
    count, features = seeds.shape
    free = memory.zeros(count, np.float64)
    ids, squares, _ = cheapest(points, least, seeds, free)
    is_flat = memory.empty(len(least), np.float32)
    farthest = -1
    most = np.float32(0)
    for i in range(len(least)):
        is_flat[i] = squares[i] >= least[i] * least[i]
        if squares[i] * is_flat[i] > most:
            farthest, most = i, squares[i]
    sums = class_sums(points, is_flat, ids, count)
    sizes = memory.empty(count, np.float64)
    means = memory.empty((count, features), np.float64)
    for k in range(count):
        sizes[k] = sums[k, 0]
        for b in range(features):
            means[k, b] = sums[k, 1 + b] / sizes[k] if sizes[k] else seeds[k, b]
    errors = cheapest(points, least, means, free)[1]
    total = 0.0
    flat = 1e-9
    for i in range(sampled):
        total += errors[i] * is_flat[i]
        flat += is_flat[i]
    for i in range(len(errors)):
        errors[i] = np.sqrt(errors[i])
    return ids, sizes, means, errors, np.sqrt(total / flat / features), farthest


@kernel
def with_level_around(points: Array, seeds: Array, place: int, reach: float) -> Array:
    """Return the seeds and one more: the mean of the points within `reach` of one, at the rim of its group.

    None is taken from more than half of the way to the nearest seed.
    """
    count, features = seeds.shape
    found = memory.empty((count + 1, features), np.float64)
    most = reach * reach
    for k in range(count):
        square = 0.0
        for b in range(features):
            found[k, b] = seeds[k, b]
            found[count, b] = points[b, place]
            square += (points[b, place] - seeds[k, b]) ** 2
        most = square / 4 if square / 4 < most else most
    is_near = memory.empty(points.shape[1], np.float32)
    ids, squares, _ = cheapest(points, points[0], found[count:], memory.zeros(1, np.float64))
    for i in range(len(squares)):
        is_near[i] = squares[i] <= most
    sums = class_sums(points, is_near, ids, 1)
    for b in range(features):
        found[count, b] = sums[0, 1 + b] / sums[0, 0]
    return found
