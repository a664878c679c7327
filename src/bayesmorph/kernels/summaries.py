"""Gathering a sample, and its statistics and least squares, which would each take NumPy several passes.

Points are float32 (features, n).
"""

import numpy as np

from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.codegen.simd import FLOAT_LANES
from bayesmorph.kernels.compiler import Array, helper, kernel, summing_kernel

PICKED_BYTES = 32  # copied at a time
LANES = simd.REGISTER_BYTES
CLIP = 3.75  # mean sizes, which are three deviations of a Gaussian
CLIPPING_ROUNDS = 4
POWER_STEPS = 24  # an axis that takes more has a rival that is nearly as good
RIDGE = 1e-6  # of the first term's sum of squares: it lets terms repeat each other


@kernel
def copy_runs(stored: Array, rows: Array, columns: Array, size: int, out: Array) -> None:
    """Copy the items of `size` bytes at each flat index `row + column`. `out` has `PICKED_BYTES` to spare."""
    starts = memory.empty(len(columns), np.int64)
    lengths = memory.zeros(len(columns), np.int64)
    runs = 0
    for i in range(len(columns)):
        if not i or columns[i] != columns[i - 1] + 1:
            starts[runs] = columns[i] * size
            runs += 1
        lengths[runs - 1] += size
    at = 0
    for row in rows:
        for run in range(np.uint64(runs)):
            start = row * size + starts[run]
            length = lengths[run]
            done = 0
            while done < length:
                simd.store(out, at + done, simd.load_within(stored, start + done, PICKED_BYTES))
                done += PICKED_BYTES
            at += length


@kernel
def pairs_around(
    sites: Array, some: Array, lines: Array, lag: int, valid: Array
) -> tuple[Array, Array, Array]:
    """Return the flat indices of both ends of pairs that are `lag` apart, and the number of each pair's site.

    One pair is tried around each of `sites[some]`. The axes take turns, and `lines` holds the flat step and
    the length of each. `valid` may be empty.
    """
    found = memory.empty((3, len(some)), np.int64)
    count = turn = 0
    if len(lines):
        for site in some:
            step, length = lines[turn, 0], lines[turn, 1]
            turn = turn + 1 if turn + 1 < len(lines) else 0
            at = sites[np.uint64(site)]
            # Division is quicker in 32 bits.
            start = np.int64(np.uint32(at) // np.uint32(step) % np.uint32(length)) - lag // 2
            if start < 0 or start + lag >= length:
                continue
            first = at - lag // 2 * step
            second = first + lag * step
            if not len(valid) or (valid[first] and valid[second]):
                found[0, count] = first
                found[1, count] = second
                found[2, count] = site
                count += 1
    return found[0, :count], found[1, :count], found[2, :count]


@kernel
def rows_of(places: Array, columns: int) -> tuple[Array, Array]:
    """Return the row of each run of flat `places`, and the flat places in an image of only those rows."""
    rows = memory.empty(len(places), np.int64)
    new_places = memory.empty(len(places), np.int64)
    count = 0
    start = -columns
    for i in range(len(places)):
        if not start <= places[i] < start + columns:
            rows[count] = places[i] // columns
            start = rows[count] * columns
            count += 1
        new_places[i] = places[i] - start + (count - 1) * columns
    return rows[:count], new_places


@helper
def _bulk_width(ranked: Array) -> float:
    """Return the range of the middle 96 % of some sorted values; never 0."""
    n = len(ranked)
    width: float = ranked[n - 1 - n // 50] - ranked[n // 50]
    # Even several per cent of wild values must not squeeze the rest to a point.
    most = 40 * (ranked[n - 1 - n // 5] - ranked[n // 5])
    if 0 < most < width:
        width = most
    if not width:
        width = ranked[n - 1] - ranked[0]
    if not width:
        width = abs(ranked[n // 2])
    return width or 1.0


@kernel
def scaling(ranked: Array) -> tuple[Array, Array, Array]:
    """Return the `centre`, `gain` and `floor` of `Features`, from a float64 sample with sorted bands.

    The bulk of each band gets a width of 4. Its floor is the variance that rounding adds.
    """
    bands, n = ranked.shape
    centres = memory.empty(bands, np.float64)
    gains = memory.empty(bands, np.float64)
    floors = memory.empty(bands, np.float64)
    for b in range(bands):
        width = _bulk_width(ranked[b])
        # A few distinct values are the classes themselves, and their gaps are not rounding.
        rounding = width / 16
        for i in range(np.uint64(n - 1)):
            gap = ranked[b, i + np.uint64(1)] - ranked[b, i]
            rounding = gap if (gap > 0) & (gap < rounding) else rounding
        floor = (rounding * 4 / width) ** 2 / 12
        centres[b] = ranked[b, n // 2]
        gains[b] = 4 / width
        floors[b] = floor if floor > 1e-6 else 1e-6
    return centres, gains, floors


@summing_kernel
def variance_and_skewness(points: Array) -> tuple[float, float]:
    """Return the variance, summed over the features; and the largest skewness of any, without its sign."""
    n = points.shape[1]
    variance = skewness = 0.0
    if not n:
        return variance, skewness
    for b in range(len(points)):
        mean = squares = cubes = np.float32(0)
        for i in range(np.uint64(n)):
            mean += points[b, i] - points[b, 0]  # which is exact for a constant
        mean = points[b, 0] + np.float32(mean / n)
        for i in range(np.uint64(n)):
            gap = points[b, i] - mean
            squares = squares + gap * gap
            cubes = cubes + gap * gap * gap
        own = abs(cubes / n) / (squares / n + 1e-12) ** 1.5
        variance += squares / n
        if own > skewness:
            skewness = own
    return variance, skewness


@kernel
def clipped_correlation(values: Array, ids: Array, steps: Array, weights: Array) -> tuple[float, float]:
    """Return the correlation of the values that are `steps` apart and have one id, and the number of pairs.

    `weights` has a padded row for each step. Values are held within `CLIP` times their mean size, in rounds.
    """
    limit = np.float32(np.inf)
    pairs = mean = product = square = 0.0
    for _ in range(CLIPPING_ROUNDS):
        counts = sums = sizes = crossed = squares = simd.splat(np.float32(0), FLOAT_LANES)
        for axis in range(len(steps)):
            for at in range(0, len(values) - steps[axis], FLOAT_LANES):
                other = at + steps[axis]
                is_alike = simd.load_within(ids, at, FLOAT_LANES) == simd.load_within(ids, other, FLOAT_LANES)
                weight = simd.load(weights, axis * weights.shape[1] + at, FLOAT_LANES)
                weight = simd.where(is_alike, weight, 0.0)
                first = simd.clip(simd.load_within(values, at, FLOAT_LANES), -limit, limit)
                second = simd.clip(simd.load_within(values, other, FLOAT_LANES), -limit, limit)
                counts += weight
                sums = simd.fma(weight, first + second, sums)
                sizes = simd.fma(weight, simd.absolute(first) + simd.absolute(second), sizes)
                crossed = simd.fma(weight, first * second, crossed)
                squares = simd.fma(weight, first * first + second * second, squares)
        pairs = simd.total(counts) + 1e-9
        limit = np.float32(CLIP * simd.total(sizes) / (2 * pairs))
        mean = simd.total(sums) / (2 * pairs)
        product = simd.total(crossed) / pairs
        square = simd.total(squares) / (2 * pairs)
    return (product - mean * mean) / (square - mean * mean + 1e-6 * square + 1e-16), pairs


@kernel
def leading_axis(scatter: Array) -> Array:
    """Return the leading unit eigenvector of a covariance by power iteration, with a positive sum."""
    features = len(scatter)
    axis = memory.zeros(features, np.float64)
    image = memory.empty(features, np.float64)
    widest = 0
    for b in range(features):
        if scatter[b, b] > scatter[widest, widest]:
            widest = b
    axis[widest] = 1
    for _ in range(POWER_STEPS if scatter[widest, widest] > 0 else 0):
        square = total = 0.0
        for r in range(features):
            image[r] = 0
            for c in range(features):
                image[r] += scatter[r, c] * axis[c]
            square += image[r] * image[r]
            total += image[r]
        length = -np.sqrt(square) if total < 0 else np.sqrt(square)
        for b in range(features):
            axis[b] = image[b] / length
    return axis


@kernel
def count_peaks(points: Array, places: Array, length: int, height: float) -> int:
    """Return how many values at `places` stand `height` above or below those on both sides.

    Each row of `points` has `length` values before its padding.
    """
    count = 0
    for b in range(len(points)):
        for i in range(np.uint64(len(places))):
            if 0 < places[i] < length - 1:
                here = points[b, np.uint64(places[i])]
                left = here - points[b, np.uint64(places[i] - 1)]
                right = here - points[b, np.uint64(places[i] + 1)]
                count += ((left > height) & (right > height)) | ((left < -height) & (right < -height))
    return count


@kernel
def products(first: Array, weights: Array, second: Array) -> Array:
    """Return `(first * weights) @ second.T` as float64, for float32 rows."""
    n = len(weights)
    sums = memory.empty((len(first), len(second)), np.float64)
    weighted = memory.empty(n + LANES, np.float32)
    for r in range(len(first)):
        for at in range(0, n, LANES):
            product = simd.load_within(first, r * n + at, LANES) * simd.load_within(weights, at, LANES)
            simd.store(weighted, at, product)
        for c in range(len(second)):
            if c < r and first is second:
                sums[r, c] = sums[c, r]
                continue
            total = simd.splat(np.float32(0), LANES)
            for at in range(0, n, LANES):
                other = simd.load_within(second, c * n + at, LANES)
                total = simd.fma(simd.load(weighted, at, LANES), other, total)
            sums[r, c] = simd.total(total)
    return sums


@kernel
def solve(normal: Array, sums: Array) -> Array:
    """Return `sums @ inverse(normal)` as float32, for a symmetric matrix, by Gauss-Jordan elimination."""
    terms, fits = len(normal), len(sums)
    table = memory.empty((terms, terms + fits), np.float64)
    for r in range(terms):
        for c in range(terms + fits):
            table[r, c] = normal[r, c] if c < terms else sums[c - terms, r]
        table[r, r] += RIDGE * normal[0, 0] + 1e-12
    for pivot in range(terms):
        for r in range(terms):
            if r == pivot:
                continue
            share = table[r, pivot] / table[pivot, pivot]
            for c in range(terms + fits):
                table[r, c] -= share * table[pivot, c]
    factors = memory.empty((fits, terms), np.float32)
    for r in range(terms):
        for fit in range(fits):
            factors[fit, r] = table[r, terms + fit] / table[r, r]
    return factors
