"""Small filters on (z, y, x) arrays, for what a Potts model of white noise does not cover."""

import numpy as np

from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, FLOAT_LANES, Vector
from bayesmorph.kernels.compiler import Array, helper, kernel

LANES = simd.REGISTER_BYTES // 4  # of floats, in one register
WIDE = 4 * LANES  # for a loop over the taps, whose bookkeeping they share
STRIP = 1024  # columns, of which the rows that a filter spans stay in the first cache


@helper
def _sum_of_five(lines: tuple[Vector, ...], taps: tuple[float, float, float]) -> Vector:
    """Return the sum of five vectors under `taps`, which run from the middle one outwards."""
    a, b, c, d, e = lines
    return simd.fma(a + e, taps[2], simd.fma(b + d, taps[1], taps[0] * c))


@helper
def _across_five(rows: Array, y: int, x: int, taps: tuple[float, float, float]) -> Vector:
    """Return the weighted sum of the five rows around `y`, for the vector of columns from `x` on."""
    step = rows.shape[1]
    at = y * step + x
    a, b = simd.load(rows, at - 2 * step, LANES), simd.load(rows, at - step, LANES)
    d, e = simd.load(rows, at + step, LANES), simd.load(rows, at + 2 * step, LANES)
    return _sum_of_five((a, b, simd.load(rows, at, LANES), d, e), taps)


@helper
def _along_five(before: Vector, here: Vector, after: Vector, taps: tuple[float, float, float]) -> Vector:
    """Return the weighted sums along a row at the middle one of three vectors."""
    a, b = shuffles.straddling(before, here, -2), shuffles.straddling(before, here, -1)
    d, e = shuffles.straddling(here, after, 1), shuffles.straddling(here, after, 2)
    return _sum_of_five((a, b, here, d, e), taps)


@helper
def _five_by_five(
    rows: Array, y: int, left: int, along_y: Array, along_x: Array, scale: Array, out: Array
) -> None:
    """Fill the strip of row `y` that starts at `left`, for the usual size of filter, within the registers.

    The row has two before it and three after it, and holds a vector or more.
    """
    down = along_y[0], along_y[1], along_y[2]
    along = along_x[0], along_x[1], along_x[2]
    zeros = simd.splat(np.float32(0), LANES)
    last = (len(out) - 1) // LANES * LANES
    # The last vector runs on into the next row.
    ending = simd.where(simd.load_within(scale, last, LANES) > 0, _across_five(rows, y, last, down), 0.0)
    before = _across_five(rows, y, left - LANES, down) if left else zeros
    here = _across_five(rows, y, left, down) if left < last else ending
    for x in range(left, min(left + STRIP, last), LANES):
        after = _across_five(rows, y, x + LANES, down) if x + LANES < last else ending
        simd.store(out, x, _along_five(before, here, after, along) * simd.load(scale, x, LANES))
        before, here = here, after
    if last < left + STRIP:
        sums = _along_five(before, here, zeros, along)
        simd.store_within(out, last, sums * simd.load_within(scale, last, LANES))


@helper
def _load_row(rows: Array, y: int, x: int) -> Vector:
    """Return a vector of row `y` from column `x` on. It is 0 if there is no such row."""
    if 0 <= y < len(rows):
        return simd.load_within(rows, y * rows.shape[1] + x, WIDE)
    return simd.splat(np.float32(0), WIDE)


@helper
def _across_rows(rows: Array, y: int, taps: Array, out: Array) -> None:
    """Fill `out` with the weighted sum of the rows around `y`, however many `taps` there are."""
    for x in range(0, out.size, WIDE):
        total = taps[0] * _load_row(rows, y, x)
        for step in range(1, len(taps)):
            pair = _load_row(rows, y - step, x) + _load_row(rows, y + step, x)
            total = simd.fma(pair, taps[step], total)
        simd.store_within(out, x, total)


@helper
def _along_row(padded: Array, taps: Array, scale: Array, out: Array) -> None:
    """Fill `out` with the weighted sums along a row, times `scale`. The row is padded by the taps' radius."""
    radius = len(taps) - 1
    for x in range(0, len(out), WIDE):
        at = radius + x
        total = taps[0] * simd.load(padded, at, WIDE)
        for step in range(1, len(taps)):
            simd.keep_rolled()
            pair = simd.load(padded, at - step, WIDE) + simd.load(padded, at + step, WIDE)
            total = simd.fma(pair, taps[step], total)
        simd.store_within(out, x, total * simd.load_within(scale, x, WIDE))


@kernel
def convolve(
    image: Array, taps: tuple[Array, Array, Array], wanted: Array, scales: Array, out: Array
) -> None:
    """Fill `out` (wanted rows, columns) with a separable filter of a float32 image, with zeros outside it.

    Each axis's `taps` run from the centre outwards, and zeros make them three or more. For each row of `out`,
    `wanted` holds its z, its y and the row of the positive `scales` that multiplies it.
    """
    depth, rows, columns = image.shape
    along_z, along_y, along_x = taps
    radius = len(along_x) - 1
    is_deep = along_z[1] > 0
    is_usual = len(along_y) == len(along_x) == 3 and columns >= LANES
    blended = memory.empty((rows if is_deep else 0, columns), np.float32)
    padded = memory.zeros(columns + 2 * radius + WIDE, np.float32)
    first = 0
    while first < len(out):
        # The rows from `first` to `last` lie in one slice.
        z = wanted[first, 0]
        last = first + 1
        while last < len(out) and wanted[last, 0] == z:
            last += 1
        if is_deep:
            _across_rows(image.reshape(depth, -1), z, along_z, blended)
        sheet = blended if is_deep else image[z]
        for left in range(0, columns, STRIP):
            for row in range(first, last):
                y, scale = wanted[row, 1], scales[wanted[row, 2]]
                if is_usual and 2 <= y < rows - 3:
                    _five_by_five(sheet, y, left, along_y, along_x, scale, out[row])
                elif not left:
                    _across_rows(sheet, y, along_y, padded[radius : radius + columns])
                    _along_row(padded, along_x, scale, out[row])
        first = last


@helper
def _levelled(padded: Array, at: int, offsets: Array, height: float) -> Vector:
    """Return a vector of pixels, with each spike set to its second highest, or second lowest, neighbour."""
    value = simd.load(padded, at, FLOAT_LANES)
    count = simd.splat(np.float32(0), FLOAT_LANES)
    highest = high = count - np.inf
    lowest = low = count + np.inf
    for j in range(np.uint64(len(offsets))):
        simd.keep_rolled()
        # Masked pixels are NaN, which `minimum` and `maximum` pass over.
        other = simd.load(padded, at + offsets[j], FLOAT_LANES)
        high = simd.maximum(simd.minimum(highest, other), high)
        highest = simd.maximum(other, highest)
        low = simd.minimum(simd.maximum(lowest, other), low)
        lowest = simd.minimum(other, lowest)
        count = simd.where(simd.is_number(other), count + 1.0, count)
    is_spike = (count >= 3.0) & ((value > high + height) | (value < low - height))
    return simd.where(is_spike, simd.where(value > high, high, low), value)


@helper
def _hold_sheet(sheet: Array, valid: Array, held: Array, at: int) -> None:
    """Copy a sheet's rows from `at` on, one place apart, with NaN where they are not `valid`."""
    rows, columns = sheet.shape
    for y in range(rows):
        row = held[at + y * (columns + 1) :][:columns]
        for x in range(0, columns, FLOAT_LANES):
            value = simd.load_within(sheet, y * columns + x, FLOAT_LANES)
            if valid.size:
                value = simd.where(simd.load_within(valid, y * columns + x, FLOAT_LANES) != 0, value, np.nan)
            simd.store_within(row, x, value)


@helper
def _may_be_spikes(held: Array, at: int, before: int, after: int, height: float) -> bool:
    """Return whether a vector may hold a spike. Nearly always, four neighbours rule that out."""
    value = simd.load(held, at, FLOAT_LANES)
    a, b = simd.load(held, at - 1, FLOAT_LANES), simd.load(held, at + before, FLOAT_LANES)
    c, d = simd.load(held, at + 1, FLOAT_LANES), simd.load(held, at + after, FLOAT_LANES)
    is_low_enough = (value <= simd.maximum(b, a) + height) & (value <= simd.maximum(d, c) + height)
    is_high_enough = (value >= simd.minimum(b, a) - height) & (value >= simd.minimum(d, c) - height)
    return bool(simd.any_lane(simd.is_number(value) & ((is_low_enough & is_high_enough) ^ 1)))


@kernel
def despike(image: Array, valid: Array, steps: Array, height: float) -> int:
    """Level in place each pixel that stands `height` clear of all its neighbours but one. Returns how many.

    A pixel of a line has two neighbours like it, and stays. The `image` is (sheets, rows, columns), as are
    the `steps` to the neighbours and the bytes `valid`, which may have no rows. Masked pixels come out as 0.
    """
    sheets, rows, columns = image.shape
    # Three sheets take turns to be held as they were, within a border of NaN. A fourth is all NaN.
    margin = ((columns + 1) // FLOAT_LANES + 2) * FLOAT_LANES
    size = 2 * margin + (rows * (columns + 1)) // FLOAT_LANES * FLOAT_LANES
    held = memory.empty(4 * size, np.float32)
    for at in range(len(held)):
        held[at] = np.nan
    offsets = memory.empty(len(steps), np.int64)
    spikes = 0
    for front in range(sheets + 1):
        if front < sheets:
            _hold_sheet(image[front], valid[front], held, front % 3 * size + margin)
        if not front:
            continue
        sheet = front - 1
        first = sheet % 3 * size
        before = ((sheet - 1) % 3 if sheet else 3) * size - first
        after = (front % 3 if front < sheets else 3) * size - first
        for j in range(len(steps)):
            across = 0 if not steps[j, 0] else before if steps[j, 0] < 0 else after
            offsets[j] = across + steps[j, 1] * (columns + 1) + steps[j, 2]
        for y in range(rows):
            row = image[sheet, y]
            for x in range(0, columns, FLOAT_LANES):
                at = first + margin + y * (columns + 1) + x
                value = simd.load(held, at, FLOAT_LANES)
                if _may_be_spikes(held, at, before, after, height):
                    levelled = _levelled(held, at, offsets, height)
                    in_row = np.uint64((1 << min(columns - x, FLOAT_LANES)) - 1)
                    spikes += simd.count_bits(simd.to_bits(levelled != value) & in_row)
                    value = levelled
                simd.store_within(row, x, simd.where(simd.is_number(value), value, 0.0))
    return spikes


@kernel
def dissolve_rims(ids: Array, points: Array, means: Array, between: Array, width: int, out: Array) -> None:
    """Give a pixel of class m, with classes a and b `width` away on either side, to the nearer of those two.

    That is done only where `between[a, m, b]`, which is indexed by id. `out` starts as a copy of `ids`.
    """
    depth, rows, columns = ids.shape
    flat, result = ids.reshape(-1), out.reshape(-1)
    all_differ = memory.empty(ids.size + BYTE_LANES, np.uint8)
    for step, length in (rows * columns, depth), (columns, rows), (1, columns):
        reach = step * width
        if length <= 2 * width:
            continue
        before, here, after = flat, flat[reach:], flat[2 * reach :]
        for i in range(len(after)):
            all_differ[i] = (before[i] != here[i]) & (after[i] != here[i]) & (before[i] != after[i])
        for i in range(BYTE_LANES):
            all_differ[len(after) + i] = 0
        for start in range(0, len(after), BYTE_LANES):
            waiting = simd.to_bits(simd.load(all_differ, start, BYTE_LANES) != 0)
            while waiting:
                i = start + simd.lowest_bit(waiting)
                waiting = simd.without_lowest_bit(waiting)
                a, b = before[i], after[i]
                at = i + reach
                if between[a, here[i], b] and width <= at // step % length < length - width:
                    lead = 0.0
                    for band in range(len(points)):
                        lead += (points[band, at] - means[b - 1, band]) ** 2
                        lead -= (points[band, at] - means[a - 1, band]) ** 2
                    result[at] = a if lead >= 0 else b
