"""Between pixels and a coarser grid of cells. Images are float32 (z, y, x), with NaN where masked.

Cells start at the first pixel, and the last ones may be cut short.
"""

import numpy as np

from bayesmorph.kernels.compiler import Array, helper, kernel

Triple = tuple[int, int, int]


@helper
def _add_values(row: Array, sums: Array, counts: Array) -> None:
    for x in range(len(row)):
        is_there = row[x] == row[x]
        sums[x] += row[x] if is_there else np.float32(0)
        counts[x] += np.float32(1) if is_there else np.float32(0)


@helper
def _add_differences(row: Array, other: Array, sums: Array, counts: Array) -> None:
    for x in range(len(row)):
        size = abs(row[x] - other[x])
        sums[x] += size if size == size else np.float32(0)
        counts[x] += np.float32(1) if size == size else np.float32(0)


@helper
def _halve(values: Array, length: int) -> None:
    for x in range(np.uint64(length // 2)):
        values[x] = values[x + x] + values[x + x + np.uint64(1)]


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
    sums, counts = np.empty(width, np.float32), np.empty(width, np.float32)
    for k in range(out.shape[0]):
        for j in range(out.shape[1]):
            for x in range(width):
                sums[x] = counts[x] = 0
            for z in range(max(k * cell[0], -dz), min((k + 1) * cell[0], depth, depth - dz)):
                for y in range(max(j * cell[1], -dy), min((j + 1) * cell[1], rows, rows - dy)):
                    if dz or dy or dx:
                        here, there = image[z, y, first:last], image[z + dz, y + dy, first + dx :]
                        _add_differences(here, there, sums[first:], counts[first:])
                    else:
                        _add_values(image[z, y], sums, counts)
            length = width
            while length > out.shape[2]:
                _halve(sums, length)
                _halve(counts, length)
                length //= 2
            _divide(sums, counts, out[k, j])
