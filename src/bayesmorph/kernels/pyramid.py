"""Between pixels and a coarser grid of cells. Images are float32 (z, y, x), with NaN where masked.

Cells start at the first pixel, and the last ones may be cut short.
"""

import numpy as np

from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.compiler import Array, helper, kernel

LANES = simd.REGISTER_BYTES
Triple = tuple[int, int, int]


@helper
def _add_rows(
    image: Array, start: int, count: int, reach: int, width: int, sums: Array, counts: Array
) -> None:
    """Add up `count` rows from a flat index on: their pixels, or the sizes of the steps of a flat `reach`."""
    columns = image.shape[2]
    for x in range(0, width, LANES):
        total, number = simd.load(sums, x, LANES), simd.load(counts, x, LANES)
        for at in range(start + x, start + x + count * columns, columns):
            value = simd.load_within(image, at, LANES)
            if reach:
                value = simd.absolute(value - simd.load_within(image, at + reach, LANES))
            total += simd.where(value == value, value, 0.0)
            number += simd.where(value == value, simd.splat(np.float32(1), LANES), 0.0)
        simd.store(sums, x, total)
        simd.store(counts, x, number)


@helper
def _clear(sums: Array, counts: Array, start: int) -> None:
    for x in range(np.uint64(start), np.uint64(len(sums))):
        sums[x] = counts[x] = 0


@helper
def _halve(values: Array, length: int) -> None:
    for x in range(0, length, LANES):
        even, odd = shuffles.deinterleave(simd.load(values, x, LANES))
        simd.store(values, x // 2, even + odd)


@helper
def _divide(sums: Array, counts: Array, out: Array) -> None:
    for x in range(len(out)):
        out[x] = sums[x] / counts[x]


@kernel
def pool(image: Array, step: Triple, cell: Triple, out: Array) -> None:
    """Each cell's mean of |pixel - the pixel a `step` on|, or of the pixels if the step is zero.

    A cell without any is NaN. The cell's width is a power of two.
    """
    (depth, rows, columns), (dz, dy, dx) = image.shape, step
    first, last, width = max(0, -dx), columns - max(0, dx), out.shape[2] * cell[2]
    sums, counts = memory.zeros(width + LANES, np.float32), memory.zeros(width + LANES, np.float32)
    for k in range(out.shape[0]):
        for j in range(out.shape[1]):
            top, bottom = max(j * cell[1], -dy), min((j + 1) * cell[1], rows, rows - dy)
            _clear(sums, counts, 0)
            for z in range(max(k * cell[0], -dz), min((k + 1) * cell[0], depth, depth - dz)):
                start, reach = (z * rows + top) * columns + first, (dz * rows + dy) * columns + dx
                _add_rows(image, start, bottom - top, reach, last - first, sums[first:], counts[first:])
            _clear(sums, counts, last)  # the last vector ran on into the next row
            length = width
            while length > out.shape[2]:
                _halve(sums, length)
                _halve(counts, length)
                length //= 2
            _divide(sums, counts, out[k, j])
