"""New centres for k-means, without chance: from cutting a class in two, or from a group far from all.

Points are float32 (features, n), and ids start at 0.
"""

import numpy as np

from bayesmorph.kernels.classes import LANES, cheapest
from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.compiler import Array, copy_row, helper, kernel
from bayesmorph.kernels.summaries import leading_axis

CUTS = 254  # bins of the histogram in which a class is split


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
def split_centres(points: Array, ids: Array, centres: Array, count: int) -> Array:
    """Return the centres after the `count` cuts, of a class across a principal axis, that gain the most.

    The new centres come last.
    """
    classes, features = centres.shape
    falls = memory.zeros(classes, np.float64)
    halves = memory.zeros((classes, 2, features), np.float64)  # from their class's centre
    for k in range(classes):
        own, scatter = own_residuals(points, ids, centres, k)
        for _ in range(2):
            axis = leading_axis(scatter)
            fall, low, high = best_cut(own, ids, k, axis)
            if fall > falls[k]:
                falls[k] = fall
                for b in range(features):
                    halves[k, 0, b] = low * axis[b]
                    halves[k, 1, b] = high * axis[b]
            # No cut gains more than the scatter along its axis, so the second is seldom worth a look.
            if _deflate(scatter, axis) <= falls[k]:
                break

    found = memory.empty((classes + count, features), np.float64)
    for k in range(classes):
        copy_row(centres[k], found[k])
    for new in range(classes, classes + count):
        best = _place_of_greatest(falls)
        falls[best] = -1
        for b in range(features):
            found[best, b] = centres[best, b] + halves[best, 0, b]
            found[new, b] = centres[best, b] + halves[best, 1, b]
    return found


@helper
def _deflate(scatter: Array, axis: Array) -> float:
    """Take what lies along a principal axis out of a scatter matrix, and return the trace that is left."""
    along = 0.0
    for r in range(len(axis)):
        for c in range(len(axis)):
            along += axis[r] * scatter[r, c] * axis[c]
    trace = 0.0
    for r in range(len(axis)):
        for c in range(len(axis)):
            scatter[r, c] -= along * axis[r] * axis[c]
        trace += scatter[r, r]
    return trace


@helper
def _place_of_greatest(values: Array) -> int:
    best = 0
    for i in range(len(values)):
        if values[i] > values[best]:
            best = i
    return best


@helper
def _rank_farthest(squares: Array, counts: Array, far: Array) -> int:
    """Fill `far` with the places of the greatest `squares`, in order, until their counts reach its length.

    Returns how many places that takes.
    """
    size = 0
    least = np.float32(-1)
    for i in range(len(squares)):
        if squares[i] > least and counts[i]:
            size += size < len(far)
            place = size - 1
            while place and squares[far[place - 1]] < squares[i]:
                far[place] = far[place - 1]
                place -= 1
            far[place] = i
            if size == len(far):
                least = squares[far[size - 1]]
    used = 0
    total = 0.0
    while used < size and total < len(far):
        total += counts[far[used]]
        used += 1
    return used


@kernel
def with_far_group(points: Array, counts: Array, centres: Array, among: int) -> Array:
    """Return the centres and one more: the mean of those far points that one of them draws best from theirs.

    It looks `among` so many of the farthest. Each is tried half way to its centre, since in many bands noise
    keeps even a group's own points apart.
    """
    classes, features = centres.shape
    ids, squares, _ = cheapest(points, counts, centres, memory.zeros(classes, np.float64))
    far = memory.empty(among, np.int64)
    far = far[: _rank_farthest(squares, counts, far)]
    found = memory.zeros((classes + 1, features), np.float64)
    for k in range(classes):
        copy_row(centres[k], found[k])
    totals = memory.empty(features, np.float64)
    most = -1.0
    for i in far:
        saved = weight = 0.0
        for b in range(features):
            totals[b] = 0
        for j in far:
            saving = float(squares[j])
            for b in range(features):
                saving -= float(points[b, j] - (points[b, i] + centres[ids[i], b]) / 2) ** 2
            count = float(counts[j])
            saving = count * saving if saving > 0 else 0.0
            saved += saving if i != j else saving * (1 - 1 / count)  # a lone point is no group
            weight += saving
            for b in range(features):
                totals[b] += saving * points[b, j]
        if saved > most:
            most = saved
            for b in range(features):
                found[classes, b] = totals[b] / weight if weight else points[b, i]
    return found
