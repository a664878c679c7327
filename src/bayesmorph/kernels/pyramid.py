"""Between pixels and a coarser grid of cells: pooling, interpolation, smoothing and derivatives.

Images are float32, with NaN where masked.
"""

import numpy as np

from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, FLOAT_LANES, Vector
from bayesmorph.kernels.compiler import Array, copy_row, helper, kernel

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


@helper
def _between_centres(at: int, length: int, cells: int) -> tuple[int, int, np.float32]:
    """The two cells to blend for a pixel of an axis, and the share of the second."""
    place = (at % length + 0.5) * cells / length - 0.5
    below = max(0, min(int(place), cells - 2))
    return below, min(below + 1, cells - 1), np.float32(place - below)


@helper
def _spread(
    near: Array, far: Array, up: np.float32, low: Array, high: Array, share: Array, cells: Array, out: Array
) -> None:
    """Blend two rows of cells into the scratch `cells`, and interpolate that at each pixel."""
    for i in range(len(near)):
        cells[i] = near[i] + up * (far[i] - near[i])
    for x in range(len(out)):
        out[x] = cells[low[x]] + share[x] * (cells[high[x]] - cells[low[x]])


@kernel
def subtract_field(
    image: Array, grid: Array, shape: tuple[int, int, int], corners: Array, width: int
) -> None:
    """Take a coarse `grid`, interpolated over `shape`, off patches that lie side by side.

    Each is `width` wide, gap included, and starts at one of `corners`.
    """
    low, high, share = (
        memory.empty(width, np.uint32),
        memory.empty(width, np.uint32),
        memory.empty(width, np.float32),
    )
    above, below = memory.empty(width, np.float32), memory.empty(width, np.float32)
    cells = memory.empty(grid.shape[2], np.float32)
    for patch in range(len(corners)):
        for x in range(width):
            low[x], high[x], share[x] = _between_centres(corners[patch, 2] + x, shape[2], grid.shape[2])
        for z in range(image.shape[0]):
            (k, next_k, up), known = _between_centres(corners[patch, 0] + z, shape[0], grid.shape[0]), -1
            for y in range(image.shape[1]):
                j, next_j, down = _between_centres(corners[patch, 1] + y, shape[1], grid.shape[1])
                if j != known:
                    _spread(grid[k, j], grid[next_k, j], up, low, high, share, cells, above)
                    _spread(grid[k, next_j], grid[next_k, next_j], up, low, high, share, cells, below)
                    known = j
                pixels = image[z, y, patch * width :]
                for x in range(width):
                    pixels[x] -= above[x] + down * (below[x] - above[x])


@helper
def _greatest(first: Array, second: Array, share: np.float32, count: int, best: Array) -> None:
    """For `count` columns: which row, from 1, is greatest in a blend of two arrays. `best` is padded."""
    for x in range(0, count, LANES):
        top, label = simd.splat(np.float32(-np.inf), LANES), simd.splat(np.int32(1), LANES)
        for row in range(len(first)):
            near = simd.load_within(first, row * first.shape[1] + x, LANES)
            value = near + share * (simd.load_within(second, row * first.shape[1] + x, LANES) - near)
            top, label = simd.maximum(value, top), simd.where(value > top, row + 1, label)
        simd.store(best, x, shuffles.as_bytes(label))


@helper
def _agree(winners: Array, k: int, next_k: int, j: int, next_j: int, out: Array) -> None:
    """The winner of each cell and the next in those four rows, or 0 if they differ."""
    a, b, c, d = winners[k, j], winners[k, next_j], winners[next_k, j], winners[next_k, next_j]
    for i in range(len(out)):
        out[i] = a[i] * ((a[i] == b[i]) & (a[i] == c[i]) & (a[i] == d[i]))
    for i in range(np.uint64(len(out) - 1)):
        out[i] *= out[i] == out[i + np.uint64(1)]


@kernel
def greatest_field(
    grids: Array, shape: tuple[int, int, int], corner: tuple[int, int, int], ids: Array
) -> None:
    """Which of the coarse `grids`, interpolated over `shape`, is greatest in a box. The first is 1.

    Between cells with one winner that is the answer, so only the other pixels are interpolated.
    """
    (fields, depth, rows, columns), width = grids.shape, ids.shape[2]
    flat, spare = grids.reshape(fields, -1), memory.empty(grids[0].size + LANES, np.uint8)
    _greatest(flat, flat, np.float32(0), flat.shape[1], spare)
    winners = spare[: flat.shape[1]].reshape(depth, rows, columns)
    # The first row is for every column of pixels, and the second for those in doubt.
    low, high = memory.empty((2, width), np.uint32), memory.empty((2, width), np.uint32)
    share, ends = memory.empty((2, width), np.float32), memory.zeros((2, fields, width), np.float32)
    best, plain = memory.empty(width + LANES, np.uint8), memory.empty(width, np.uint8)
    cells, agreed = memory.empty(columns, np.float32), memory.empty(columns, np.uint8)
    doubtful, count = memory.empty(width, np.uint32), 0
    for x in range(width):
        low[0, x], high[0, x], share[0, x] = _between_centres(corner[2] + x, shape[2], columns)
    for z in range(ids.shape[0]):
        (k, next_k, up), known = _between_centres(corner[0] + z, shape[0], depth), -1
        for y in range(ids.shape[1]):
            j, next_j, down = _between_centres(corner[1] + y, shape[1], rows)
            if j != known:
                _agree(winners, k, next_k, j, next_j, agreed)
                # Beyond the outermost centres a field runs on, and may overtake.
                known, count, is_inner = j, 0, 0 < j < rows - 2 and 0 <= up <= 1
                for x in range(np.uint64(width)):
                    plain[x] = agreed[low[0, x]]
                    if not (plain[x] and is_inner and 0 <= share[0, x] <= 1):
                        doubtful[count], share[1, count] = x, share[0, x]
                        low[1, count], high[1, count] = low[0, x], high[0, x]
                        count += 1
                for end in range(2 * fields):
                    grid, row, out = grids[end // 2], next_j if end % 2 else j, ends[end % 2, end // 2]
                    _spread(
                        grid[k, row], grid[next_k, row], up, low[1], high[1], share[1], cells, out[:count]
                    )
            _greatest(ends[0], ends[1], down, count, best)
            for i in range(np.uint64(count)):
                plain[doubtful[i]] = best[i]
            copy_row(plain, ids[z, y])


@kernel
def soften(planes: Array, margin: int, steps: Array, weights: Array, out: Array) -> None:
    """The weighted mean of the values that are there, at flat `steps` from each place of each plane."""
    count, length = planes.shape
    last, zero = length - BYTE_LANES - margin, simd.splat(np.float32(0), FLOAT_LANES)
    for plane in range(count):
        for at in range(plane * length + margin, plane * length + last, FLOAT_LANES):
            total = zero
            for j in range(np.uint64(len(steps))):
                total = simd.fma(simd.load(planes, at + steps[j], FLOAT_LANES), weights[j], total)
            if simd.any_lane((total == total) ^ 1):
                total = simd.where(total == total, total, _mean_of_present(planes, at, steps, weights))
            simd.store(out, at, total)
        _blank(out[plane], 0, margin)
        _blank(out[plane], last, length)


@helper
def _mean_of_present(planes: Array, at: int, steps: Array, weights: Array) -> Vector:
    total = present = simd.splat(np.float32(0), FLOAT_LANES)
    for j in range(np.uint64(len(steps))):
        value = simd.load(planes, at + steps[j], FLOAT_LANES)
        total = simd.where(value == value, simd.fma(value, weights[j], total), total)
        present = simd.where(value == value, present + weights[j], present)
    return total / present


@helper
def _blank(plane: Array, start: int, stop: int) -> None:
    for at in range(start, stop):
        plane[at] = np.nan


@helper
def _rise(plane: Array, at: int, centre: Vector) -> Vector:
    """From the centre to a neighbour; none to one that is missing."""
    value = simd.load(plane, at, FLOAT_LANES)
    return simd.where(value == value, value - centre, 0.0)


@kernel
def derivatives(plane: Array, margin: int, steps: Array, out: Array) -> None:
    """Along the axes with these flat `steps`: the Hessian's mean eigenvalue, their spread, and the slope."""
    length, axes, zero = len(plane), len(steps), simd.splat(np.float32(0), FLOAT_LANES)
    for at in range(margin, length - BYTE_LANES - margin, FLOAT_LANES):
        centre, trace, squares, slope = simd.load(plane, at, FLOAT_LANES), zero, zero, zero
        for a in range(axes):
            step = steps[a]
            ahead, behind = _rise(plane, at + step, centre), _rise(plane, at - step, centre)
            trace += ahead + behind
            squares = simd.fma(ahead + behind, ahead + behind, squares)
            slope = simd.fma(ahead - behind, ahead - behind, slope)
            for b in range(a):
                other = steps[b]
                twist = _rise(plane, at + step + other, centre) + _rise(plane, at - step - other, centre)
                twist -= _rise(plane, at + step - other, centre) + _rise(plane, at - step + other, centre)
                squares = simd.fma(twist * 0.125, twist, squares)
        mean = trace * (1 / axes)
        simd.store(out, at, mean)
        simd.store(out, length + at, simd.sqrt(simd.maximum(squares * (1 / axes) - mean * mean, 0.0)))
        simd.store(out, 2 * length + at, simd.sqrt(slope) * 0.5)
