"""Order statistics of a sliding window.

Images are flat, and a window is a list of flat offsets. Each kernel fills `out[start:stop]`, which must be at
least `LANES` long, and reads `source` at every offset from there.
"""

from typing import Any

import numpy as np

from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.codegen.memory import CACHE_LINE
from bayesmorph.kernels.codegen.simd import BYTE_LANES, Vector
from bayesmorph.kernels.compiler import Array, helper, kernel

Three = tuple[Vector, Vector, Vector]
LANES = 128
CHUNK = 2048  # the first pass of a chunk stays in the first-level cache


@helper
def _line_before(out: Array, start: int) -> int:
    """Return the last index up to `start` that begins a cache line. Stores from there on are cheapest."""
    into_line = int(out.ctypes.data % CACHE_LINE) // out.itemsize
    return int(start - (into_line + start) % (CACHE_LINE // out.itemsize))


@kernel
def pad(
    image: Array, slices: Array, rows: Array, columns: Array, left: int, outside: Any, out: Array
) -> None:
    """Fill the flat `out` with the pixels at these indices, and with `outside` where one is negative.

    Unless `left` is negative, the `columns` from there on are a whole row, which is copied as it is.
    """
    copied = image.shape[2] if left >= 0 else 0
    at = 0
    for z in slices:
        for y in rows:
            row = image[max(z, 0), max(y, 0)]
            target = out[at : at + len(columns)]
            at += len(columns)
            if z < 0 or y < 0:
                for x in range(len(columns)):
                    target[x] = outside
                continue
            for x in range(np.uint64(copied)):
                target[np.uint64(left) + x] = row[x]
            for x in range(len(columns) - copied):
                place = np.uint64(x if x < left else x + copied)
                target[place] = row[np.uint64(columns[place])] if columns[place] >= 0 else outside


@helper
def _better(a: Vector, b: Vector, largest: bool) -> Vector:
    """Return the larger in each lane if the `largest` is sought, and else the smaller."""
    return simd.maximum(a, b) if largest else simd.minimum(a, b)


@helper
def _extreme_pass(
    source: Array, first: int, count: int, offsets: Array, largest: bool, out: Array, to: int,
    stream: Array, ahead: int,
) -> None:  # fmt: skip
    """Fill `count` places of `out` from `to` on, with the extremes over `offsets` from `first` on.

    Meanwhile it prefetches `stream` from `ahead` on.
    """
    for step in range(0, count, LANES):
        i = min(step, count - LANES)
        best = simd.load(source, first + i + offsets[0], LANES)
        simd.prefetch(stream, ahead + i)
        for j in range(np.uint64(1), np.uint64(len(offsets))):
            best = _better(best, simd.load(source, first + i + offsets[j], LANES), largest)
        simd.store(out, to + i, best)


@kernel
def extreme(
    source: Array, out: Array, start: int, stop: int, across: Array, along: Array, largest: bool
) -> None:
    """Fill `out` with the extreme over every sum of an offset `across` rows and a symmetric one `along`."""
    half = along[-1]
    columns = memory.zeros(CHUNK + 2 * half, source.dtype)
    for step in range(_line_before(out, start), stop, CHUNK):
        first = max(start, min(step, stop - LANES))
        count = min(CHUNK, stop - first)
        _extreme_pass(
            source, first - half, count + 2 * half, across, largest, columns, 0, source, first + across[-1]
        )
        _extreme_pass(columns, half, count, along, largest, out, first, out, first)


@helper
def _column_extreme(source: Array, at: int, across: tuple[int, ...], largest: bool) -> Vector:
    """Return the extremes over the offsets `across` rows, for the vector at `at`."""
    best = simd.load(source, at + across[0], None)
    for j in range(1, len(across)):
        best = _better(best, simd.load(source, at + across[j], None), largest)
    return best


@kernel
def box_extreme(
    source: Array,
    out: Array,
    start: int,
    stop: int,
    across: tuple[int, ...],
    along: tuple[int, ...],
    largest: bool,
) -> None:
    """Do as `extreme` for a small box, whose columns stay in the registers. It is compiled for each size."""
    lanes = BYTE_LANES // source.itemsize
    first = _line_before(out, start) + lanes
    a = _column_extreme(source, first + along[0], across, largest)
    for at in range(first, stop - 2 * lanes, lanes):
        b = _column_extreme(source, at + along[0] + lanes, across, largest)
        for columns in shuffles.slid(a, b, along):
            a = _better(a, columns, largest)
        simd.store(out, at, a)
        simd.prefetch(source, at + across[-1])
        simd.prefetch(out, at)
        a = b
    # The vectors at both ends lie off the cache lines.
    for at in start, stop - 2 * lanes, stop - lanes:
        a = _column_extreme(source, at, across, largest)
        for offset in along:
            a = _better(a, _column_extreme(source, at + offset, across, largest), largest)
        simd.store(out, at, a)


@helper
def _in_order(a: Vector, b: Vector, c: Vector) -> Three:
    """Return the least, the middle and the greatest of three vectors, lane by lane."""
    low, high = simd.minimum(a, b), simd.maximum(a, b)
    return simd.minimum(low, c), simd.maximum(low, simd.minimum(high, c)), simd.maximum(high, c)


@helper
def _columns(source: Array, at: int, row: int) -> Three:
    """Return the least, the middle and the greatest of each column of three, for the vector at `at`."""
    above = simd.load(source, at - row, None)
    below = simd.load(source, at + row, None)
    return _in_order(above, simd.load(source, at, None), below)


@helper
def _median(lows: Three, middles: Three, highs: Three) -> Vector:
    """Return the median of nine values, from the least, middle and greatest of each of three columns."""
    greatest_low = _in_order(*lows)[2]
    middle = _in_order(*middles)[1]
    least_high = _in_order(*highs)[0]
    return _in_order(greatest_low, middle, least_high)[1]


@kernel
def median_of_nine(source: Array, out: Array, start: int, stop: int, row: int) -> None:
    """Fill `out` with the median of 3×3. Each column of three is sorted once, and serves three windows."""
    lanes = BYTE_LANES // source.itemsize
    first = _line_before(out, start) + lanes
    a = _columns(source, first - 1, row)
    for at in range(first, stop - 2 * lanes, lanes):
        b = _columns(source, at - 1 + lanes, row)
        lows = shuffles.slid(a[0], b[0], a)
        middles = shuffles.slid(a[1], b[1], a)
        highs = shuffles.slid(a[2], b[2], a)
        simd.store(out, at, _median(lows, middles, highs))
        simd.prefetch(source, at + row)
        simd.prefetch(out, at)
        a = b
    for at in start, stop - 2 * lanes, stop - lanes:
        a, b, c = _columns(source, at - 1, row), _columns(source, at, row), _columns(source, at + 1, row)
        simd.store(out, at, _median((a[0], b[0], c[0]), (a[1], b[1], c[1]), (a[2], b[2], c[2])))


@kernel
def select(
    source: Array, out: Array, start: int, stop: int, above: tuple[int, ...], others: tuple[int, ...]
) -> None:
    """Fill `out` with the value that has `len(above)` larger ones in the window `above + others`.

    The kernel is compiled for each pair of lengths.
    """
    lanes = BYTE_LANES // source.itemsize
    for at in range(_line_before(out, start), stop, lanes):
        shuffles.select_rank(source, out, max(start, min(at, stop - lanes)), above, others)


@kernel
def threshold(
    source: Array, out: Array, start: int, stop: int, offsets: Array, weights: Array, rank: int, bits: int
) -> None:
    """Fill `out` with the largest value such that the pixels at or above it weigh at least `rank`, or 0.

    Its `bits` bits are found one at a time, so a binary image takes one count. The sums have the type of the
    weights.
    """
    for step in range(_line_before(out, start), stop, LANES):
        at = max(start, min(step, stop - LANES))
        simd.prefetch(source, at + offsets[-1])
        simd.prefetch(out, at)
        best = simd.splat(source.dtype.type(0), LANES)
        for bit in range(bits - 1, -1, -1):
            trial = best | (np.uint64(1) << np.uint64(bit))
            weight = simd.splat(weights.dtype.type(0), LANES)
            for j in range(np.uint64(len(offsets))):
                reaches = simd.load(source, at + offsets[j], LANES) >= trial
                weight = simd.where(reaches, weight + weights[j], weight)
            best = simd.where(weight >= rank, trial, best)
        simd.store(out, at, best)
