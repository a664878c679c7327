"""Between pixels and a coarser grid of cells: pooling and interpolation.

Images are float32, with NaN where masked. A grid holds a value at the centre of each of its cells.
"""

import numpy as np

from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.codegen.simd import FLOAT_LANES, Vector
from bayesmorph.kernels.compiler import Array, Triple, helper, kernel

LANES = simd.REGISTER_BYTES
SPAN = 2 * FLOAT_LANES  # more cells than a vector of pixels lies among
# No rounding in an interpolation undoes a lead of this share, so it does not matter where a block starts.
CLEAR = 1e-3


@helper
def _column_sums(image: Array, slices: range, rows: range, x: int, reach: int) -> tuple[Vector, Vector]:
    """Return the sums and the counts of the numbers in a vector of columns, over some slices and rows.

    Unless `reach` is 0, each pixel counts as its absolute difference from the one that many places on.
    """
    total = count = simd.splat(np.float32(0), LANES)
    for z in slices:
        for y in rows:
            at = (z * image.shape[1] + y) * image.shape[2] + x
            value = simd.load_within(image, at, LANES)
            if reach:
                value = simd.absolute(value - simd.load_within(image, at + reach, LANES))
            total = simd.where(simd.is_number(value), total + value, total)
            count = simd.where(simd.is_number(value), count + 1.0, count)
    return total, count


@helper
def _in_pairs(values: Vector) -> Vector:
    """Return half as many lanes, each the sum of two that lay side by side."""
    even, odd = shuffles.deinterleave(values)
    return even + odd


@helper
def _halve(values: Array, length: int) -> None:
    """Add the first `length` values in pairs, and put the sums at the front."""
    for x in range(0, length, LANES):
        simd.store(values, x // 2, _in_pairs(simd.load(values, x, LANES)))


@kernel
def pool(image: Array, steps: Array, cell: Triple, out: Array) -> None:
    """Fill a grid of `out` for each of the `steps`, with each cell's mean of |pixel - the pixel a step on|.

    A step of zero gives the mean of the pixels. A cell without any is NaN. Its width is a power of two.
    """
    depth, rows, columns = image.shape
    _, slices_of_cells, rows_of_cells, cells = out.shape
    width = cells * cell[2]
    sums = memory.zeros(width + LANES, np.float32)
    counts = memory.zeros(width + LANES, np.float32)
    places = memory.empty(LANES, np.int32)
    for lane in range(LANES):
        places[lane] = lane
    # All the steps are taken while a row of cells is in the cache.
    for k in range(slices_of_cells):
        for j in range(rows_of_cells):
            for step in range(len(steps)):
                dz, dy, dx = steps[step, 0], steps[step, 1], steps[step, 2]
                reach = (dz * rows + dy) * columns + dx
                some_slices = range(max(k * cell[0], -dz), min((k + 1) * cell[0], depth, depth - dz))
                some_rows = range(max(j * cell[1], -dy), min((j + 1) * cell[1], rows, rows - dy))
                first, last = max(0, -dx), columns - max(0, dx)
                for x in range(0, width, LANES):
                    total, count = _column_sums(image, some_slices, some_rows, x, reach)
                    if x < first or x + LANES > last:
                        # At the ends of a row, a vector runs on into another row.
                        place = simd.load(places, 0, LANES) + x
                        is_inside = (place >= first) & (place < last)
                        total = simd.where(is_inside, total, 0.0)
                        count = simd.where(is_inside, count, 0.0)
                    if cell[2] == 1:
                        simd.store(sums, x, total)
                        simd.store(counts, x, count)
                    else:
                        simd.store(sums, x // 2, _in_pairs(total))
                        simd.store(counts, x // 2, _in_pairs(count))
                length = width // 2
                while length > cells:
                    _halve(sums, length)
                    _halve(counts, length)
                    length //= 2
                means = out[step, k, j]
                for x in range(0, cells, FLOAT_LANES):
                    mean = simd.load(sums, x, FLOAT_LANES) / simd.load(counts, x, FLOAT_LANES)
                    simd.store_within(means, x, mean)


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
def _blend_slices(grids: Array, k: int, next_k: int, up: np.float32, cells: Array, winners: Array) -> None:
    """Fill `cells` (fields, n) with a blend of two slices, and `winners` with the greatest field in each.

    Winners count from 1, and a cell without a clear one gets 0. `up` is the share of the second slice.
    """
    fields, depth, rows, columns = grids.shape
    size = rows * columns
    for at in range(0, size, LANES):
        top = second = simd.splat(np.float32(-np.inf), LANES)
        label = simd.splat(np.int32(1), LANES)
        for field in range(fields):
            near = simd.load_within(grids, (field * depth + k) * size + at, LANES)
            far = simd.load_within(grids, (field * depth + next_k) * size + at, LANES)
            value = near + up * (far - near)
            simd.store(cells, field * cells.shape[1] + at, value)
            label = simd.where(value > top, field + 1, label)
            second = simd.maximum(second, simd.minimum(value, top))
            top = simd.maximum(value, top)
        is_clear = top - second > CLEAR * simd.absolute(top)
        simd.store(winners, at, shuffles.as_bytes(simd.where(is_clear, label, 0)))


@helper
def _common_winner(winners: Array, above: int, below: int, count: int) -> int:
    """Return the winner of `count` cells from both `above` and `below` on, or 0 if they differ."""
    winner = winners[np.uint64(above)]
    differ = (simd.load(winners, above, SPAN) != winner) | (simd.load(winners, below, SPAN) != winner)
    return 0 if simd.to_bits(differ) & np.uint64((1 << count) - 1) else int(winner)


@helper
def _interpolate_block(
    cells: Array, above: int, below: int, count: int, weights: Array, starts: Array, rises: Array
) -> None:
    """For each field, store a block's pixels at the row of cells `above`, and their rise to that `below`.

    The pixels lie among `count` cells, and `weights` holds a vector for each of those.
    """
    for field in range(len(cells)):
        upper = lower = simd.splat(np.float32(0), FLOAT_LANES)
        for i in range(count):
            simd.keep_rolled()
            weight = simd.load(weights, i * FLOAT_LANES, FLOAT_LANES)
            upper = simd.fma(weight, cells[field, np.uint64(above + i)], upper)
            lower = simd.fma(weight, cells[field, np.uint64(below + i)], lower)
        simd.store(starts, field * FLOAT_LANES, upper)
        simd.store(rises, field * FLOAT_LANES, lower - upper)


@helper
def _label_two_rows(
    starts: Array, rises: Array, first: np.float32, second: np.float32
) -> tuple[Vector, Vector]:
    """Return the numbers of the fields that are greatest in `start + share * rise`, for two shares."""
    top = other_top = simd.splat(np.float32(-np.inf), FLOAT_LANES)
    label = other_label = number = simd.splat(np.int32(1), FLOAT_LANES)
    for at in range(0, starts.size, FLOAT_LANES):
        simd.keep_rolled()
        start, rise = simd.load(starts, at, FLOAT_LANES), simd.load(rises, at, FLOAT_LANES)
        value, other = simd.fma(rise, first, start), simd.fma(rise, second, start)
        label = simd.where(value > top, number, label)
        other_label = simd.where(other > other_top, number, other_label)
        top = simd.maximum(value, top)
        other_top = simd.maximum(other, other_top)
        number += 1
    return simd.convert(label, np.uint8), simd.convert(other_label, np.uint8)


@helper
def _weigh_blocks(left: int, width: int, length: int, columns: int, spans: Array, weights: Array) -> None:
    """Say how each block of the `width` pixels from `left` on is interpolated from a row of cells.

    `spans` gets its first cell, the number of cells, and whether any pixel lies beyond the outermost centres.
    """
    for x in range(width):
        block, lane = x // FLOAT_LANES, x % FLOAT_LANES
        low, high, share = _between_centres(left + x, length, columns)
        if not lane:
            spans[block, 0] = low
        first = spans[block, 0]
        spans[block, 1] = high + 1 - first
        spans[block, 2] |= not 0 <= share <= 1
        weights[block, low - first, lane] += 1 - share
        weights[block, high - first, lane] += share


@kernel
def greatest_field(grids: Array, shape: Triple, corner: Triple, ids: Array) -> None:
    """Fill the box `ids` with the number, from 1, of the grid that is greatest once interpolated to `shape`.

    It goes by blocks: a vector of columns, in the rows between two rows of cells. Among cells with one winner
    that is the answer, so only the other blocks are interpolated.
    """
    fields, depth, rows, columns = grids.shape
    _, height, width = ids.shape
    blocks = (width + FLOAT_LANES - 1) // FLOAT_LANES
    spans = memory.zeros((blocks, 3), np.int64)
    weights = memory.zeros((blocks, FLOAT_LANES * columns // shape[2] + 3, FLOAT_LANES), np.float32)
    _weigh_blocks(corner[2], width, shape[2], columns, spans, weights)
    cells = memory.empty((fields, rows * columns + LANES), np.float32)
    winners = memory.empty(rows * columns + LANES + SPAN, np.uint8)
    starts = memory.empty((fields, FLOAT_LANES), np.float32)
    rises = memory.empty((fields, FLOAT_LANES), np.float32)
    downs = memory.zeros(height + 1, np.float32)
    for z in range(len(ids)):
        k, next_k, up = _between_centres(corner[0] + z, shape[0], depth)
        _blend_slices(grids, k, next_k, up, cells, winners)
        top = 0
        while top < height:
            # The rows from `top` to `bottom` lie between the same two rows of cells.
            j, next_j, _ = _between_centres(corner[1] + top, shape[1], rows)
            bottom = top
            while bottom < height:
                own_j, _, downs[bottom] = _between_centres(corner[1] + bottom, shape[1], rows)
                if own_j != j:
                    break
                bottom += 1
            # Beyond the outermost centres a field runs on, and may overtake.
            is_inner = downs[top] >= 0 and downs[bottom - 1] <= 1
            for block in range(blocks):
                first, count = spans[block, 0], spans[block, 1]
                x = block * FLOAT_LANES
                above, below = j * columns + first, next_j * columns + first
                winner = _common_winner(winners, above, below, count)
                if winner and is_inner and not spans[block, 2]:
                    for y in range(top, bottom):
                        simd.store_within(ids[z, y], x, simd.splat(np.uint8(winner), FLOAT_LANES))
                    continue
                _interpolate_block(cells, above, below, count, weights[block], starts, rises)
                for y in range(top, bottom, 2):
                    upper, lower = _label_two_rows(starts, rises, downs[y], downs[y + 1])
                    simd.store_within(ids[z, y], x, upper)
                    if y + 1 < bottom:
                        simd.store_within(ids[z, y + 1], x, lower)
            top = bottom
