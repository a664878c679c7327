"""Gathering a sample, and its statistics and least squares, which would each take NumPy several passes.

Points are float32 (features, n).
"""

import numpy as np

from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.compiler import Array, kernel, summing_kernel

PICKED_BYTES = 32

LANES = simd.REGISTER_BYTES
RIDGE = 1e-6  # of the first term's sum of squares: it lets terms repeat each other


@kernel
def copy_runs(stored: Array, rows: Array, columns: Array, size: int, out: Array) -> None:
    """Copy the items of `size` bytes at each flat index `row + column`. `out` has `PICKED_BYTES` to spare."""
    starts, lengths, runs = memory.empty(len(columns), np.int64), memory.zeros(len(columns), np.int64), 0
    for i in range(len(columns)):
        if not i or columns[i] != columns[i - 1] + 1:
            starts[runs], runs = columns[i] * size, runs + 1
        lengths[runs - 1] += size
    at = 0
    for row in rows:
        for run in range(np.uint64(runs)):
            start, length, done = row * size + starts[run], lengths[run], 0
            while done < length:
                simd.store(out, at + done, simd.load_within(stored, start + done, PICKED_BYTES))
                done += PICKED_BYTES
            at += length


@kernel
def pairs_around(
    sites: Array, some: Array, lines: Array, lag: int, valid: Array
) -> tuple[Array, Array, Array]:
    """The flat indices of both ends of a pair `lag` apart around `some` of the `sites`, and which those are.

    The axes take turns; `lines` holds the step and the length of each. `valid` may be empty.
    """
    found, count, turn = memory.empty((3, len(some)), np.int64), 0, 0
    for site in some[: len(some) * (len(lines) > 0)]:
        step, length, at = lines[turn, 0], lines[turn, 1], sites[np.uint64(site)]
        start, first = (
            np.int64(np.uint32(at) // np.uint32(step) % np.uint32(length)) - lag // 2,
            at - lag // 2 * step,
        )
        if (
            start >= 0
            and start + lag < length
            and (not len(valid) or (valid[first] and valid[first + lag * step]))
        ):
            found[0, count], found[1, count], found[2, count] = first, first + lag * step, site
            count += 1
        turn = turn + 1 if turn + 1 < len(lines) else 0
    return found[0, :count], found[1, :count], found[2, :count]


@kernel
def rows_of(places: Array, columns: int) -> tuple[Array, Array]:
    """The row of each run of flat `places`, and the flat places in an image of only those rows."""
    found, count, start = memory.empty((2, len(places)), np.int64), 0, -columns
    for i in range(len(places)):
        if not start <= places[i] < start + columns:
            found[0, count] = places[i] // columns
            start, count = found[0, count] * columns, count + 1
        found[1, i] = places[i] - start + (count - 1) * columns
    return found[0, :count], found[1]


@kernel
def scaling(ranked: Array) -> tuple[Array, Array, Array]:
    """The `centre`, `gain` and `floor` of `Features`, from a float64 sample with sorted bands."""
    (bands, n), found = ranked.shape, memory.empty((3, len(ranked)), np.float64)
    for b in range(bands):
        centre, width = ranked[b, n // 2], ranked[b, n - 1 - n // 50] - ranked[b, n // 50]
        # Even several per cent of wild values must not squeeze the rest to a point.
        most = 40 * (ranked[b, n - 1 - n // 5] - ranked[b, n // 5])
        width = most if most > 0 and most < width else width
        width = width or ranked[b, n - 1] - ranked[b, 0] or abs(centre) or 1.0
        # A few distinct values are the classes themselves, and their gaps are not rounding.
        rounding = width / 16
        for i in range(np.uint64(n - 1)):
            gap = ranked[b, i + np.uint64(1)] - ranked[b, i]
            rounding = gap if (gap > 0) & (gap < rounding) else rounding
        floor = (rounding * 4 / width) ** 2 / 12
        found[0, b], found[1, b], found[2, b] = centre, 4 / width, floor if floor > 1e-6 else 1e-6
    return found[0], found[1], found[2]


@summing_kernel
def variance_and_skewness(points: Array) -> tuple[float, float]:
    """The variance, summed over the features; and the largest skewness of any, without its sign."""
    n, variance, skewness = points.shape[1], 0.0, 0.0
    for b in range(len(points) if n else 0):
        mean = squares = cubes = np.float32(0)
        for i in range(np.uint64(n)):
            mean += points[b, i] - points[b, 0]  # which is exact for a constant
        mean = points[b, 0] + np.float32(mean / n)
        for i in range(np.uint64(n)):
            gap = points[b, i] - mean
            squares, cubes = squares + gap * gap, cubes + gap * gap * gap
        own = abs(cubes / n) / (squares / n + 1e-12) ** 1.5
        variance, skewness = variance + squares / n, own if own > skewness else skewness
    return variance, skewness


@kernel
def count_peaks(points: Array, places: Array, length: int, height: float) -> int:
    """How many values at `places` stand `height` above or below those on both sides, among `length`."""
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
    """`(first * weights) @ second.T`, for float32 rows."""
    n, sums = len(weights), memory.empty((len(first), len(second)), np.float64)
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
                total = simd.fma(
                    simd.load(weighted, at, LANES), simd.load_within(second, c * n + at, LANES), total
                )
            sums[r, c] = simd.total(total)
    return sums


@kernel
def solve(normal: Array, sums: Array) -> Array:
    """The float32 `sums @ inverse(normal)` for a symmetric matrix, by Gauss-Jordan elimination."""
    terms, fits = len(normal), len(sums)
    table, factors = memory.empty((terms, terms + fits), np.float64), memory.empty((fits, terms), np.float32)
    for r in range(terms):
        for c in range(terms + fits):
            table[r, c] = normal[r, c] if c < terms else sums[c - terms, r]
        table[r, r] += RIDGE * normal[0, 0] + 1e-12
    for pivot in range(terms):
        for r in range(terms):
            share = table[r, pivot] / table[pivot, pivot] * (r != pivot)
            for c in range(terms + fits):
                table[r, c] -= share * table[pivot, c]
    for r in range(terms):
        for fit in range(fits):
            factors[fit, r] = table[r, terms + fit] / table[r, r]
    return factors
