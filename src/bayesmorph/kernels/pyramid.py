"""Between pixels and a coarser grid of cells: pooling, interpolation, smoothing and derivatives.

Images are float32, with NaN where masked. A grid holds a value at the centre of each of its cells.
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
    """Add `count` rows of an image, from the flat index `start` on, to the `sums` and `counts` of columns.

    Unless `reach` is 0, each pixel counts as its absolute difference from the one that many places on.
    """
    columns = image.shape[2]
    for x in range(0, width, LANES):
        total = simd.load(sums, x, LANES)
        number = simd.load(counts, x, LANES)
        for at in range(start + x, start + x + count * columns, columns):
            value = simd.load_within(image, at, LANES)
            if reach:
                value = simd.absolute(value - simd.load_within(image, at + reach, LANES))
            total += simd.where(simd.is_number(value), value, 0.0)
            number += simd.where(simd.is_number(value), simd.splat(np.float32(1), LANES), 0.0)
        simd.store(sums, x, total)
        simd.store(counts, x, number)


@helper
def _clear(sums: Array, counts: Array, start: int) -> None:
    for x in range(np.uint64(start), np.uint64(len(sums))):
        sums[x] = counts[x] = 0


@helper
def _halve(values: Array, length: int) -> None:
    """Add the first `length` values in pairs, and put the sums at the front."""
    for x in range(0, length, LANES):
        even, odd = shuffles.deinterleave(simd.load(values, x, LANES))
        simd.store(values, x // 2, even + odd)


@helper
def _divide(sums: Array, counts: Array, out: Array) -> None:
    for x in range(len(out)):
        out[x] = sums[x] / counts[x]


@kernel
def pool(image: Array, step: Triple, cell: Triple, out: Array) -> None:
    """Fill `out` with each cell's mean of |pixel - the pixel a `step` on|, or of the pixels if that is zero.

    A cell without any is NaN. The cell's width is a power of two.
    """
    depth, rows, columns = image.shape
    dz, dy, dx = step
    reach = (dz * rows + dy) * columns + dx
    first, last = max(0, -dx), columns - max(0, dx)
    width = out.shape[2] * cell[2]
    sums = memory.zeros(width + LANES, np.float32)
    counts = memory.zeros(width + LANES, np.float32)
    for k in range(out.shape[0]):
        for j in range(out.shape[1]):
            top = max(j * cell[1], -dy)
            bottom = min((j + 1) * cell[1], rows, rows - dy)
            _clear(sums, counts, 0)
            for z in range(max(k * cell[0], -dz), min((k + 1) * cell[0], depth, depth - dz)):
                start = (z * rows + top) * columns + first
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
    """Return the two cells to blend for pixel `at` of an axis, and the share of the second."""
    place = (at % length + 0.5) * cells / length - 0.5
    below = max(0, min(int(place), cells - 2))
    return below, min(below + 1, cells - 1), np.float32(place - below)


@helper
def _interpolate_row(
    near: Array, far: Array, up: np.float32, low: Array, high: Array, share: Array, cells: Array, out: Array
) -> None:
    """Blend the same row of two slices of cells into the scratch `cells`, and interpolate that into `out`.

    `up` is the share of the `far` slice. `low`, `high` and `share` are `_between_centres` for each pixel.
    """
    for i in range(len(near)):
        cells[i] = near[i] + up * (far[i] - near[i])
    for x in range(len(out)):
        out[x] = cells[low[x]] + share[x] * (cells[high[x]] - cells[low[x]])


@kernel
def subtract_field(image: Array, grid: Array, shape: Triple, corners: Array, width: int) -> None:
    """Take a coarse `grid`, interpolated over `shape`, off patches that lie side by side in `image`.

    Each is `width` wide, gap included, and starts at one of `corners`.
    """
    low = memory.empty(width, np.uint32)
    high = memory.empty(width, np.uint32)
    share = memory.empty(width, np.float32)
    above = memory.empty(width, np.float32)
    below = memory.empty(width, np.float32)
    cells = memory.empty(grid.shape[2], np.float32)
    for patch in range(len(corners)):
        for x in range(width):
            low[x], high[x], share[x] = _between_centres(corners[patch, 2] + x, shape[2], grid.shape[2])
        for z in range(image.shape[0]):
            k, next_k, up = _between_centres(corners[patch, 0] + z, shape[0], grid.shape[0])
            held_j = -1  # the row of cells that `above` holds
            for y in range(image.shape[1]):
                j, next_j, down = _between_centres(corners[patch, 1] + y, shape[1], grid.shape[1])
                if j != held_j:
                    held_j = j
                    _interpolate_row(grid[k, j], grid[next_k, j], up, low, high, share, cells, above)
                    _interpolate_row(
                        grid[k, next_j], grid[next_k, next_j], up, low, high, share, cells, below
                    )
                pixels = image[z, y, patch * width :]
                for x in range(width):
                    pixels[x] -= above[x] + down * (below[x] - above[x])


@helper
def _greatest(first: Array, second: Array, share: np.float32, count: int, best: Array) -> None:
    """Fill the padded `best` with the row, from 1, that is greatest in `count` columns of a blend of two."""
    for x in range(0, count, LANES):
        top = simd.splat(np.float32(-np.inf), LANES)
        label = simd.splat(np.int32(1), LANES)
        for row in range(len(first)):
            at = row * first.shape[1] + x
            near = simd.load_within(first, at, LANES)
            value = near + share * (simd.load_within(second, at, LANES) - near)
            label = simd.where(value > top, row + 1, label)
            top = simd.maximum(value, top)
        simd.store(best, x, shuffles.as_bytes(label))


@helper
def _common_winners(winners: Array, k: int, next_k: int, j: int, next_j: int, out: Array) -> None:
    """Fill `out` with the winner that each cell and the next share in those four rows, or 0 if they vary."""
    a, b, c, d = winners[k, j], winners[k, next_j], winners[next_k, j], winners[next_k, next_j]
    # Products take the place of branches, so that the loops vectorise.
    for i in range(len(out)):
        out[i] = a[i] * ((a[i] == b[i]) & (a[i] == c[i]) & (a[i] == d[i]))
    for i in range(np.uint64(len(out) - 1)):
        out[i] *= out[i] == out[i + np.uint64(1)]


@kernel
def greatest_field(grids: Array, shape: Triple, corner: Triple, ids: Array) -> None:
    """Fill the box `ids` with the number, from 1, of the grid that is greatest once interpolated to `shape`.

    Between cells with one winner that is the answer, so only the other pixels, those in doubt, are
    interpolated.
    """
    fields, depth, rows, columns = grids.shape
    width = ids.shape[2]
    flat = grids.reshape(fields, -1)
    padded_winners = memory.empty(flat.shape[1] + LANES, np.uint8)
    _greatest(flat, flat, np.float32(0), flat.shape[1], padded_winners)
    winners = padded_winners[: flat.shape[1]].reshape(depth, rows, columns)
    # Of these three, row 0 is for every column of pixels, and row 1 for those in doubt.
    low = memory.empty((2, width), np.uint32)
    high = memory.empty((2, width), np.uint32)
    share = memory.empty((2, width), np.float32)
    for x in range(width):
        low[0, x], high[0, x], share[0, x] = _between_centres(corner[2] + x, shape[2], columns)
    ends = memory.zeros((2, fields, width), np.float32)  # each field at the rows of cells above and below
    doubtful = memory.empty(width, np.uint32)
    best = memory.empty(width + LANES, np.uint8)
    row_ids = memory.empty(width, np.uint8)
    cells = memory.empty(columns, np.float32)
    common = memory.empty(columns, np.uint8)
    count = 0
    for z in range(ids.shape[0]):
        k, next_k, up = _between_centres(corner[0] + z, shape[0], depth)
        held_j = -1
        for y in range(ids.shape[1]):
            j, next_j, down = _between_centres(corner[1] + y, shape[1], rows)
            if j != held_j:
                held_j = j
                _common_winners(winners, k, next_k, j, next_j, common)
                # Beyond the outermost centres a field runs on, and may overtake.
                is_inner = 0 < j < rows - 2 and 0 <= up <= 1
                count = 0
                for x in range(np.uint64(width)):
                    row_ids[x] = common[low[0, x]]
                    if not (row_ids[x] and is_inner and 0 <= share[0, x] <= 1):
                        doubtful[count] = x
                        low[1, count], high[1, count], share[1, count] = low[0, x], high[0, x], share[0, x]
                        count += 1
                for field in range(fields):
                    for end in range(2):
                        row = next_j if end else j
                        near, far = grids[field, k, row], grids[field, next_k, row]
                        _interpolate_row(
                            near, far, up, low[1], high[1], share[1], cells, ends[end, field, :count]
                        )
            _greatest(ends[0], ends[1], down, count, best)
            for i in range(np.uint64(count)):
                row_ids[doubtful[i]] = best[i]
            copy_row(row_ids, ids[z, y])


@helper
def _mean_of_present(planes: Array, at: int, steps: Array, weights: Array) -> Vector:
    """Return the weighted mean of the values at `steps` from a vector, leaving out those that are NaN."""
    total = present = simd.splat(np.float32(0), FLOAT_LANES)
    for j in range(np.uint64(len(steps))):
        value = simd.load(planes, at + steps[j], FLOAT_LANES)
        total = simd.where(simd.is_number(value), simd.fma(value, weights[j], total), total)
        present = simd.where(simd.is_number(value), present + weights[j], present)
    return total / present


@helper
def _fill_with_nan(plane: Array, start: int, stop: int) -> None:
    for at in range(start, stop):
        plane[at] = np.nan


@kernel
def soften(planes: Array, margin: int, steps: Array, weights: Array, out: Array) -> None:
    """Fill `out` with the weighted mean of the values at flat `steps` from each place of each plane.

    Values that are NaN are left out. The `margin` at each end of a plane comes out as NaN.
    """
    count, length = planes.shape
    last = length - BYTE_LANES - margin
    for plane in range(count):
        for at in range(plane * length + margin, plane * length + last, FLOAT_LANES):
            total = simd.splat(np.float32(0), FLOAT_LANES)
            for j in range(np.uint64(len(steps))):
                total = simd.fma(simd.load(planes, at + steps[j], FLOAT_LANES), weights[j], total)
            if simd.any_lane(simd.is_nan(total)):
                total = simd.where(simd.is_number(total), total, _mean_of_present(planes, at, steps, weights))
            simd.store(out, at, total)
        _fill_with_nan(out[plane], 0, margin)
        _fill_with_nan(out[plane], last, length)


@helper
def _rise(plane: Array, at: int, centre: Vector) -> Vector:
    """Return the values at `at` less the `centre`, and 0 where they are missing."""
    value = simd.load(plane, at, FLOAT_LANES)
    return simd.where(simd.is_number(value), value - centre, 0.0)


@kernel
def derivatives(plane: Array, margin: int, steps: Array, out: Array) -> None:
    """Fill three planes of `out`: the mean of the Hessian's eigenvalues, their deviation, and the slope.

    `steps` holds the flat step along each axis that counts.
    """
    length = len(plane)
    axes = len(steps)
    for at in range(margin, length - BYTE_LANES - margin, FLOAT_LANES):
        centre = simd.load(plane, at, FLOAT_LANES)
        trace = squares = slope = simd.splat(np.float32(0), FLOAT_LANES)
        for a in range(axes):
            step = steps[a]
            ahead = _rise(plane, at + step, centre)
            behind = _rise(plane, at - step, centre)
            trace += ahead + behind
            squares = simd.fma(ahead + behind, ahead + behind, squares)
            slope = simd.fma(ahead - behind, ahead - behind, slope)
            for b in range(a):
                other = steps[b]
                # Four times the mixed derivative, which the Hessian holds twice.
                mixed = _rise(plane, at + step + other, centre) + _rise(plane, at - step - other, centre)
                mixed -= _rise(plane, at + step - other, centre) + _rise(plane, at - step + other, centre)
                squares = simd.fma(mixed * 0.125, mixed, squares)
        mean = trace * (1 / axes)
        variance = simd.maximum(squares * (1 / axes) - mean * mean, 0.0)
        simd.store(out, at, mean)
        simd.store(out, length + at, simd.sqrt(variance))
        simd.store(out, 2 * length + at, simd.sqrt(slope) * 0.5)
