"""Small filters on (z, y, x) arrays, for what a Potts model of white noise does not cover."""

import numpy as np

from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, FLOAT_LANES, Vector
from bayesmorph.kernels.compiler import Array, helper, kernel


@helper
def _sum_of_five(lines: tuple[Array, ...], taps: Array, scale: Array, out: Array) -> None:
    """Fill `out` with the sum of five lines under the first three `taps`, times `scale` unless it is empty.

    Five is the usual number, and one pass over them is the quickest.
    """
    a, b, c, d, e = lines
    middle, near, far = taps[0], taps[1], taps[2]
    if len(scale):
        for i in range(len(out)):
            out[i] = (middle * c[i] + near * (b[i] + d[i]) + far * (a[i] + e[i])) * scale[i]
    else:
        for i in range(len(out)):
            out[i] = middle * c[i] + near * (b[i] + d[i]) + far * (a[i] + e[i])


@helper
def _add_pair(first: Array, second: Array, weight: float, out: Array) -> None:
    for i in range(len(out)):
        out[i] += weight * (first[i] + second[i])


@helper
def _across_rows(rows: Array, at: int, taps: Array, zeros: Array, out: Array) -> None:
    """Fill `out` with the weighted sum of the rows around `at`. `zeros` stands for a row beyond the ends."""
    n = len(rows)
    a = rows[at - 2] if at > 1 else zeros
    b = rows[at - 1] if at > 0 else zeros
    d = rows[at + 1] if at + 1 < n else zeros
    e = rows[at + 2] if at + 2 < n else zeros
    _sum_of_five((a, b, rows[at], d, e), taps, zeros[:0], out)
    for step in range(3, len(taps)):
        before = rows[at - step] if at >= step else zeros
        after = rows[at + step] if at + step < n else zeros
        _add_pair(before, after, taps[step], out)


@helper
def _along_row(padded: Array, taps: Array, scale: Array, total: Array, out: Array) -> None:
    """Fill `out` with the weighted sums along a row, times `scale`. The row is padded by the taps' radius."""
    radius = len(taps) - 1
    line = padded[radius - 2 :]
    lines = line, line[1:], line[2:], line[3:], line[4:]
    if radius == 2:
        return _sum_of_five(lines, taps, scale, out)
    _sum_of_five(lines, taps, scale[:0], total)
    for step in range(3, radius + 1):
        _add_pair(padded[radius - step :], padded[radius + step :], taps[step], total)
    for i in range(len(out)):
        out[i] = total[i] * scale[i]


@kernel
def convolve(
    image: Array, taps: tuple[Array, Array, Array], wanted: Array, scales: Array, out: Array
) -> None:
    """Fill `out` (wanted rows, columns) with a separable filter of a float32 image, with zeros outside it.

    Each axis's `taps` run from the centre outwards, and zeros make them three or more. For each row of `out`,
    `wanted` holds its z, its y and the row of `scales` that multiplies it.
    """
    depth, rows, columns = image.shape
    along_z, along_y, along_x = taps
    radius = len(along_x) - 1
    is_deep = along_z[1] > 0
    blended_rows = rows if is_deep else 0
    blended = memory.empty(blended_rows * columns, np.float32)
    zeros = memory.zeros(rows * columns if is_deep else columns, np.float32)
    padded = memory.zeros(columns + 2 * radius, np.float32)
    total = memory.empty(columns, np.float32)
    middle = padded[radius : radius + columns]
    sheets = image.reshape(depth, -1)
    sheet = blended.reshape(blended_rows, columns)
    z = -1
    for row in range(len(out)):
        if wanted[row, 0] != z:
            z = wanted[row, 0]
            if is_deep:
                _across_rows(sheets, z, along_z, zeros, blended)
            else:
                sheet = image[z]
        _across_rows(sheet, wanted[row, 1], along_y, zeros, middle)
        _along_row(padded, along_x, scales[wanted[row, 2]], total, out[row])


@helper
def _levelled(padded: Array, at: int, offsets: Array, height: float) -> Vector:
    """Return a vector of pixels, with each spike set to its second highest, or second lowest, neighbour."""
    value = simd.load(padded, at, FLOAT_LANES)
    count = simd.splat(np.float32(0), FLOAT_LANES)
    highest = high = count - np.inf
    lowest = low = count + np.inf
    for j in range(np.uint64(len(offsets))):
        # Masked pixels are NaN, which `minimum` and `maximum` pass over.
        other = simd.load(padded, at + offsets[j], FLOAT_LANES)
        high = simd.maximum(simd.minimum(highest, other), high)
        highest = simd.maximum(other, highest)
        low = simd.minimum(simd.maximum(lowest, other), low)
        lowest = simd.minimum(other, lowest)
        count = simd.where(simd.is_number(other), count + 1.0, count)
    is_spike = (count >= 3.0) & ((value > high + height) | (value < low - height))
    return simd.where(is_spike, simd.where(value > high, high, low), value)


@kernel
def despike(padded: Array, offsets: Array, height: float, out: Array) -> int:
    """Level each pixel that stands `height` clear of all its neighbours but one. Returns how many there were.

    A pixel of a line has two neighbours like it, and stays. The arrays are flat, with a border and a vector
    to spare. `padded` has NaN there and at masked pixels, which come out as 0.
    """
    spikes = 0
    for at in range(offsets[-1], len(padded) - offsets[-1] - FLOAT_LANES, FLOAT_LANES):
        left = simd.load(padded, at - 1, FLOAT_LANES)
        value = simd.load(padded, at, FLOAT_LANES)
        right = simd.load(padded, at + 1, FLOAT_LANES)
        # Nearly every pixel is cleared by the two beside it.
        is_level = (left <= value + height) & (left >= value - height)
        is_level &= (right <= value + height) & (right >= value - height)
        if simd.any_lane(simd.is_number(value) & (is_level ^ 1)):
            levelled = _levelled(padded, at, offsets, height)
            spikes += simd.count_bits(simd.to_bits(levelled != value))
            value = levelled
        simd.store(out, at, simd.where(simd.is_number(value), value, 0.0))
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
