"""One mean-field sweep between two classes of a flat image: the commonest case of `meanfield.relax`.

One signed byte holds the second class's lead in evidence, and another half its lead in belief. So this gives
the same labels in well under half the time.
"""

import numpy as np

from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.compiler import Array, copy_row, helper, kernel
from bayesmorph.kernels.meanfield import LANES, scaled_bytes

MOST_LEAD = 127


@helper
def _weigh(
    values: Array, valid: Array, start: int, columns: int, line: tuple[float, float], ramp: tuple[int, int],
    leads: Array, beliefs: Array,
) -> None:  # fmt: skip
    slope, shift, (half, steepness) = np.float32(line[0]), np.float32(line[1] + 128), ramp
    for x in range(0, columns, LANES):
        level = simd.fma(simd.load_within(values, start + x, LANES), slope, shift)
        level = simd.minimum(simd.maximum(level, 128 - MOST_LEAD), 127 + MOST_LEAD)
        byte = shuffles.as_bytes(simd.convert(level, np.int32))
        # Evidence is rounded down, so its lead is rounded away from 0.
        is_second = byte > 127
        lead = simd.where(is_second, byte - 127, 128 - byte)
        belief = simd.minimum(scaled_bytes(lead, steepness), half)
        if len(valid):
            belief = simd.where(simd.load_within(valid, start + x, LANES) != 0, belief, 0)
        simd.store(leads, x, simd.where(is_second, lead, 0 - lead))
        simd.store(beliefs, LANES + x, simd.where(is_second, belief, 0 - belief))
    beliefs[LANES + columns] = 0


@helper
def _decide(
    leads: Array, above: Array, beside: Array, below: Array, first: int, count: int, ids: Array
) -> None:
    for x in range(0, count, LANES):
        at = LANES + first + x
        pull = simd.load(beside, at - 1, LANES) + simd.load(beside, at + 1, LANES)
        for step in range(-1, 2):
            pull += simd.load(above, at + step, LANES) + simd.load(below, at + step, LANES)
        lead = simd.reinterpret(simd.load(leads, first + x, LANES), np.int8)
        is_second = lead > simd.reinterpret(0 - pull - pull, np.int8)
        simd.store(ids, x, simd.convert(is_second, np.uint8) + 1)


@kernel
def relax(
    values: Array, valid: Array, shape: tuple[int, int], line: tuple[float, float], ramp: tuple[int, int],
    corner: tuple[int, int], ids: Array,
) -> None:  # fmt: skip
    """Fill `ids` for the box that starts at `corner`, from the flat `values` of an image of that `shape`.

    The lead in evidence is a `line` (slope, shift) in the values. `ramp` is half a full belief, and its slope
    in 256ths; it must level off within `MOST_LEAD`. `valid` holds bytes, and may be empty.
    """
    rows, columns = shape
    top, left = corner
    height, width = ids.shape
    length = (columns // LANES + 4) * LANES
    # Three rows take turns, and a fourth stays empty.
    leads, beliefs = memory.empty((3, length), np.uint8), memory.zeros((4, length), np.uint8)
    found = memory.empty(length, np.uint8)
    for front in range(max(top - 1, 0), top + height + 1):
        if front < rows:
            _weigh(values, valid, front * columns, columns, line, ramp, leads[front % 3], beliefs[front % 3])
        if front > top:
            y = front - 1
            above, below = beliefs[(y - 1) % 3 if y else 3], beliefs[front % 3 if front < rows else 3]
            _decide(leads[y % 3], above, beliefs[y % 3], below, left, width, found)
            for x in range(0, width if len(valid) else 0, LANES):
                used = simd.load_within(valid, y * columns + left + x, LANES) != 0
                simd.store(found, x, simd.where(used, simd.load(found, x, LANES), 0))
            copy_row(found, ids[y - top])
