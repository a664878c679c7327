"""Mean-field sweeps for the Potts model, on bytes.

A class's score at a pixel is its evidence, 0 to `EVIDENCE`, plus its neighbours' beliefs in it, 0 to `PULL`
in all. Beliefs are a ramp in the lead over the best other class, which stands in for the softmax.

The image passes through once, a *sheet* at a time: a row of a flat image or a slice of a volume. Each sweep
lags one sheet behind the last and keeps only three, so the work stays in cache.

`relax` serves every case. `relax_two_classes` gives the same labels for the commonest one, in well under
half the time.
"""

import numpy as np

from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.codegen.simd import Vector
from bayesmorph.kernels.compiler import Array, copy_row, helper, kernel
from bayesmorph.kernels.gaussian import minus_squared_distance

PULL = 112
EVIDENCE = 255 - PULL
MOST_LEAD = 127  # of one class over another, in a signed byte
NEAR_TAPS = 8
LANES = simd.REGISTER_BYTES  # of floats, which fill one register once they are bytes
WIDE = 2 * LANES  # halves the bookkeeping of the loop over the classes; more would spill


@helper
def _scaled_bytes(values: Vector, factor: int) -> Vector:
    """Return `values * factor // 256` for a vector of bytes, by way of 16-bit lanes."""
    pairs = simd.reinterpret(values, np.uint16)
    low = ((pairs & 255) * factor) >> 8
    high = ((pairs >> 8) * factor) & 0xFF00
    return simd.reinterpret(low | high, np.uint8)


@helper
def _store_evidence(
    source: Array, factors: Array, constants: Array, start: int, count: int, units: float, logs: Array,
    evidence: Array, at: int, classes: int,
) -> None:  # fmt: skip
    """Fill `evidence` (classes, length) from `at` on, for the `count` pixels of `source` from `start` on.

    Only a pixel's best class gets the full `EVIDENCE`. `logs` is scratch.
    """
    features, n = source.shape
    length = evidence.shape[1]
    lowest = simd.splat(np.float32(-np.inf), LANES)
    scale = np.float32(units)
    for x in range(0, count, LANES):
        # Rows do not fill whole vectors, so the last one of the source is read from further back.
        first = min(start + x, n - LANES)
        value = simd.load(source, first, LANES)
        top = lowest
        for k in range(np.uint64(classes)):
            if not len(factors):
                score = simd.load(source, np.int64(k) * n + first, LANES)
            elif features == 1:
                whitened = simd.fma(value, factors[k, 0, 0], factors[k, 0, 1])
                score = simd.fma(whitened, -whitened, constants[k])
            else:
                score = minus_squared_distance(simd.splat(constants[k], LANES), source, first, factors, k)
            simd.store(logs, np.int64(k) * LANES, score)
            top = simd.maximum(top, score)
        back = start + x - first
        if back:
            simd.store(logs, classes * LANES, top)
            top = simd.load(logs, classes * LANES + back, LANES)
        for k in range(classes):
            behind = simd.load(logs, k * LANES + back, LANES) - top
            level = simd.maximum(simd.fma(behind, scale, EVIDENCE), 0.5)
            simd.store(evidence, k * length + at + x, shuffles.as_bytes(simd.convert(level, np.int32)))


@helper
def _store_used(valid: Array, start: int, used: Array) -> None:
    """Fill `used` with 255 where the pixels from `start` on are `valid`, and 0 where they are not."""
    if len(valid):
        for x in range(len(used)):
            used[x] = 255 if valid[np.uint64(start + x)] else 0
    else:
        for x in range(len(used)):
            used[x] = 255


@helper
def _store_beliefs(
    scores: Array, classes: int, top: Vector, second: Vector, halves: Vector, slope: int, beliefs: Array,
    at: int, length: int,
) -> None:  # fmt: skip
    """Store each class's beliefs for a vector of pixels, given their `top` and `second` scores."""
    for k in range(classes):
        score = simd.load(scores, k * WIDE, WIDE)
        gap = top - simd.minimum(score, second)
        doubt = simd.subtract_saturated(halves, _scaled_bytes(gap, slope))
        simd.store(beliefs, at + k * length, simd.where(score == top, halves + halves - doubt, doubt))


@helper
def _sweep_sheet(
    evidence: Array, used: Array, beliefs: Array, taps: Array, pull: tuple[int, int, int], margin: int,
    target: int, scores: Array, ids: Array, classes: int, neighbours: int,
) -> None:  # fmt: skip
    """Sweep one sheet, and write its beliefs at `target`; or, if that is negative, `ids` and any `scores`.

    `taps` says where the beliefs of so many `neighbours` are, the near ones first.
    """
    length = evidence.shape[1]
    half, slope, far_weight = pull
    zeros = simd.splat(np.uint8(0), WIDE)
    # Beliefs and ids are formed at once, so scores that are not kept can share one vector for each class.
    keeps_scores = target < 0 and scores.shape[1] == length
    a, b, c, d, e, f, g, h = taps[0], taps[1], taps[2], taps[3], taps[4], taps[5], taps[6], taps[7]
    for i in range(margin, length - margin, WIDE):
        top = second = zeros
        best = zeros + 1
        first, step = (i, length) if keeps_scores else (0, WIDE)
        for k in range(classes):
            at = k * length + i
            score = simd.load(evidence, at, WIDE)
            if neighbours:
                score += simd.load(beliefs, at + a, WIDE) + simd.load(beliefs, at + b, WIDE)
                score += simd.load(beliefs, at + c, WIDE) + simd.load(beliefs, at + d, WIDE)
                score += simd.load(beliefs, at + e, WIDE) + simd.load(beliefs, at + f, WIDE)
                score += simd.load(beliefs, at + g, WIDE) + simd.load(beliefs, at + h, WIDE)
            if neighbours > NEAR_TAPS:
                far = zeros
                for j in range(NEAR_TAPS, neighbours):
                    far += simd.load(beliefs, at + taps[j], WIDE)
                score += _scaled_bytes(far, far_weight)
            simd.store(scores, first + k * step, score)
            best = simd.where(score > top, k + 1, best)
            second = simd.maximum(second, simd.minimum(top, score))
            top = simd.maximum(top, score)
        is_used = simd.load(used, i, WIDE)
        if target < 0:
            simd.store(ids, i, best & is_used)
        else:
            _store_beliefs(scores, classes, top, second, is_used & half, slope, beliefs, target + i, length)


@helper
def _belief_slot(sweep: int, sheet: int) -> int:
    """Return which block of `beliefs` holds a sheet after a sweep. Block 0 stays empty."""
    return 1 + 3 * sweep + sheet % 3


@helper
def _find_taps(
    steps: Array, shape: tuple[int, int, int], sweep: int, sheet: int, size: int, taps: Array, first: int
) -> None:
    """Fill `taps` from `first` on with where the sweep before left the beliefs that are `steps` away.

    A neighbour outside the image gets the empty block. Each block has `size` bytes.
    """
    sheets, rows, columns = shape
    for j in range(len(steps)):
        other, down, along = sheet + steps[j, 0], steps[j, 1], steps[j, 2]
        if 0 <= other < sheets and (rows > 1 or down == 0):
            taps[first + j] = _belief_slot(sweep - 1, other) * size + down * (columns + 1) + along
        else:
            taps[first + j] = 0


@kernel
def relax(
    source: Array, factors: Array, constants: Array, valid: Array, shape: tuple[int, int, int], units: float,
    near: Array, far: Array, pull: tuple[int, int, int], sweeps: int, corner: tuple[int, int, int],
    ids: Array, scores: Array, unrolled: tuple[int, ...],
) -> None:  # fmt: skip
    """Fill `ids`, and `scores` (classes first) unless it is empty, for the box that starts at `corner`.

    `shape` is (sheets, rows, columns). `source` holds the points of the Gaussians with these `factors` and
    `constants` or, if there are no factors, the log scores themselves; a nat counts `units`. `valid` may be
    empty. `near` and `far` list the (sheet, row, column) steps to neighbours of full and of lesser weight.
    `pull` is (half a full belief, the ramp's slope, the lesser weight), the last two in 256ths.

    The kernel is compiled for as many classes as `unrolled` is long, and no far neighbours. If that tuple is
    empty, it serves any number of both.
    """
    sheets, rows, columns = shape
    classes = len(unrolled) or len(constants)
    neighbours = NEAR_TAPS if len(unrolled) else NEAR_TAPS + len(far)
    # A sheet is flat, with an unused pixel after each row, and a margin at each end.
    margin = ((columns + 1) // WIDE + 2) * WIDE if rows > 1 else WIDE
    length = 2 * margin + (rows * (columns + 1) + WIDE - 1) // WIDE * WIDE
    size = classes * length
    evidence = memory.zeros((sweeps + 1, classes, length), np.uint8)
    used = memory.zeros((sweeps + 1, length), np.uint8)
    beliefs = memory.zeros((1 + 3 * sweeps) * size, np.uint8)
    logs = memory.zeros((classes + 2) * LANES, np.float32)
    sheet_scores = memory.zeros((classes, length if len(scores) else WIDE), np.uint8)
    sheet_ids = memory.zeros(length, np.uint8)
    taps = memory.zeros(NEAR_TAPS + len(far), np.int64)
    for front in range(sheets + sweeps):
        if front < sheets:
            slot = front % (sweeps + 1)
            for row in range(rows):
                start = (front * rows + row) * columns
                at = margin + row * (columns + 1)
                _store_evidence(
                    source, factors, constants, start, columns, units, logs, evidence[slot], at, classes
                )
                if len(valid) or front <= sweeps:
                    _store_used(valid, start, used[slot, at : at + columns])
        # Sweep 0 has only the evidence to go by.
        for sweep in range(max(0, front - sheets + 1), min(front, sweeps) + 1):
            sheet = front - sweep
            to_come = sweeps - sweep
            if not corner[0] - to_come <= sheet < corner[0] + len(ids) + to_come:
                continue
            _find_taps(near, shape, sweep, sheet, size, taps, 0)
            _find_taps(far, shape, sweep, sheet, size, taps, NEAR_TAPS)
            target = _belief_slot(sweep, sheet) * size if to_come else -1
            slot = sheet % (sweeps + 1)
            _sweep_sheet(
                evidence[slot], used[slot], beliefs, taps, pull, margin, target, sheet_scores, sheet_ids,
                classes, neighbours if sweep else 0,
            )  # fmt: skip
            if to_come:
                continue
            for row in range(ids.shape[1]):
                at = margin + (corner[1] + row) * (columns + 1) + corner[2]
                copy_row(sheet_ids[at:], ids[sheet - corner[0], row])
                for k in range(len(scores)):
                    copy_row(sheet_scores[k, at:], scores[k, sheet - corner[0], row])


@helper
def _store_leads(
    values: Array, valid: Array, start: int, columns: int, line: tuple[float, float], ramp: tuple[int, int],
    leads: Array, beliefs: Array,
) -> None:  # fmt: skip
    """For one row, store the second class's lead in evidence, and half its lead in belief, as signed bytes.

    The beliefs start a vector into their row.
    """
    slope = np.float32(line[0])
    shift = np.float32(line[1] + 128)
    half, steepness = ramp
    for x in range(0, columns, LANES):
        level = simd.fma(simd.load_within(values, start + x, LANES), slope, shift)
        level = simd.minimum(simd.maximum(level, 128 - MOST_LEAD), 127 + MOST_LEAD)
        byte = shuffles.as_bytes(simd.convert(level, np.int32))
        # Evidence is rounded down, so its lead is rounded away from 0.
        is_second = byte > 127
        lead = simd.where(is_second, byte - 127, 128 - byte)
        belief = simd.minimum(_scaled_bytes(lead, steepness), half)
        if len(valid):
            belief = simd.where(simd.load_within(valid, start + x, LANES) != 0, belief, 0)
        simd.store(leads, x, simd.where(is_second, lead, 0 - lead))
        simd.store(beliefs, LANES + x, simd.where(is_second, belief, 0 - belief))
    beliefs[LANES + columns] = 0


@helper
def _label_row(
    leads: Array, above: Array, beside: Array, below: Array, first: int, count: int, ids: Array
) -> None:
    """Fill `ids` for `count` pixels from column `first` on, from their leads and three rows of beliefs."""
    for x in range(0, count, LANES):
        at = LANES + first + x
        pull = simd.load(beside, at - 1, LANES) + simd.load(beside, at + 1, LANES)
        for step in range(-1, 2):
            pull += simd.load(above, at + step, LANES) + simd.load(below, at + step, LANES)
        lead = simd.reinterpret(simd.load(leads, first + x, LANES), np.int8)
        is_second = lead > simd.reinterpret(0 - pull - pull, np.int8)
        simd.store(ids, x, simd.convert(is_second, np.uint8) + 1)


@kernel
def relax_two_classes(
    values: Array, valid: Array, shape: tuple[int, int], line: tuple[float, float], ramp: tuple[int, int],
    corner: tuple[int, int], ids: Array,
) -> None:  # fmt: skip
    """Fill `ids` for the box that starts at `corner`, by one sweep over the flat `values` of a 2-D image.

    The lead in evidence is a `line` (slope, shift) in the values. `ramp` is half a full belief, and its slope
    in 256ths; it must level off within `MOST_LEAD`. `valid` holds bytes, and may be empty.
    """
    rows, columns = shape
    top, left = corner
    height, width = ids.shape
    length = (columns // LANES + 4) * LANES
    # Three rows take turns, and a fourth stays empty.
    leads = memory.empty((3, length), np.uint8)
    beliefs = memory.zeros((4, length), np.uint8)
    row_ids = memory.empty(length, np.uint8)
    for front in range(max(top - 1, 0), top + height + 1):
        if front < rows:
            slot = front % 3
            _store_leads(values, valid, front * columns, columns, line, ramp, leads[slot], beliefs[slot])
        if front <= top:
            continue
        y = front - 1
        above = beliefs[(y - 1) % 3 if y else 3]
        below = beliefs[front % 3 if front < rows else 3]
        _label_row(leads[y % 3], above, beliefs[y % 3], below, left, width, row_ids)
        if len(valid):
            for x in range(0, width, LANES):
                is_used = simd.load_within(valid, y * columns + left + x, LANES) != 0
                simd.store(row_ids, x, simd.where(is_used, simd.load(row_ids, x, LANES), 0))
        copy_row(row_ids, ids[y - top])
