"""Mean-field sweeps for the Potts model, on bytes.

A class's score at a pixel is its evidence, 0 to `EVIDENCE`, plus its neighbours' beliefs in it, 0 to `PULL`
in all. Beliefs are a ramp in the lead over the best other class, which stands in for the softmax.

The image passes through once, a *sheet* at a time: a row of a flat image or a slice of a volume. Each sweep
lags one sheet behind the last and keeps only three, so the work stays in cache.

`weigh` finds the evidence, and `relax` sweeps. `relax_two_classes` does both for the commonest case, and
gives the same labels in half the time.
"""

import numpy as np

from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.codegen.simd import Vector
from bayesmorph.kernels.compiler import Array, Triple, copy_row, helper, kernel
from bayesmorph.kernels.gaussian import minus_squared_distance

PULL = 112
EVIDENCE = 255 - PULL
MOST_LEAD = 127  # of one class over another, in a signed byte
LANES = simd.REGISTER_BYTES  # of floats, which fill one register once they are bytes
WIDE = 4 * LANES  # of bytes, which share the bookkeeping of a loop over the classes; more would spill
MOST_LOGS = 255 * LANES  # a vector for each class


@helper
def _scaled_bytes(values: Vector, factor: int) -> Vector:
    """Return `values * factor // 256` for a vector of bytes, by way of 16-bit lanes."""
    pairs = simd.reinterpret(values, np.uint16)
    low = ((pairs & 255) * factor) >> 8
    high = ((pairs >> 8) * factor) & 0xFF00
    return simd.reinterpret(low | high, np.uint8)


@helper
def _are_diagonal(factors: Array) -> bool:
    """Return whether no Gaussian has features that vary together."""
    for k in range(len(factors)):
        for row in range(factors.shape[1]):
            for column in range(row):
                if factors[k, row, column]:
                    return False
    return True


@helper
def _diagonal_score(
    points: Array, features: int, at: int, factors: Array, constants: Array, k: int
) -> Vector:
    """Return class k's log density at a vector of points, where its features do not vary together."""
    score = simd.splat(constants[k], LANES)
    for f in range(np.uint64(features)):
        value = simd.load(points, np.int64(f) * points.shape[1] + at, LANES)
        whitened = simd.fma(value, factors[k, f, f], factors[k, f, np.uint64(features)])
        score = simd.fma(whitened, -whitened, score)
    return score


@kernel
def weigh(
    source: Array, factors: Array, constants: Array, units: float, evidence: Array,
    each_class: tuple[int, ...], each_feature: tuple[int, ...],
) -> None:  # fmt: skip
    """Fill `evidence` (classes, n and more), in which a nat counts `units`. Only a best class gets all.

    `source` holds the points of the Gaussians with these `factors` and `constants` or, if there are no
    factors, the log scores themselves. The kernel is compiled for as many classes and features as the last
    two tuples are long. An empty one serves any number.
    """
    classes = len(each_class) or len(evidence)
    features = len(each_feature) or len(source)
    n = source.shape[1]
    is_diagonal = _are_diagonal(factors)
    logs = memory.scratch(MOST_LOGS, np.float32)
    scale = np.float32(units)
    for at in range(0, n, LANES):
        simd.prefetch(source, at)
        simd.prefetch(source, at + LANES // 2)
        top = simd.splat(np.float32(-np.inf), LANES)
        for k in range(np.uint64(classes)):
            if not len(factors):
                score = simd.load(source, np.int64(k) * n + at, LANES)
            elif is_diagonal:
                score = _diagonal_score(source, features, at, factors, constants, k)
            else:
                score = minus_squared_distance(simd.splat(constants[k], LANES), source, at, factors, k)
            simd.store(logs, np.int64(k) * LANES, score)
            top = simd.maximum(top, score)
        for k in range(classes):
            behind = simd.load(logs, k * LANES, LANES) - top
            place = k * evidence.shape[1] + at
            simd.store(evidence, place, shuffles.floor_to_bytes(simd.fma(behind, scale, EVIDENCE)))


@helper
def _store_used(valid: Array, start: int, used: Array) -> None:
    """Fill `used` with 255 where the pixels from `start` on are `valid`, and 0 where they are not."""
    for x in range(len(used)):
        used[x] = 255 if not len(valid) or valid[np.uint64(start + x)] else 0


@helper
def _column_sum(beliefs: Array, rows: Triple, at: int) -> Vector:
    """Return the sum of a vector of beliefs in each of three rows, which start at these places."""
    above, beside, below = rows
    outer = simd.load(beliefs, above + at, LANES) + simd.load(beliefs, below + at, LANES)
    return outer + simd.load(beliefs, beside + at, LANES)


@helper
def _add_eight_around(evidence: Array, start: int, beliefs: Array, rows: Triple, scores: Array) -> None:
    """Fill one class's `scores` in a row: the evidence from `start` on, plus the beliefs of the 8 around.

    Each column of three is summed once, and serves three pixels.
    """
    before = simd.splat(np.uint8(0), LANES)
    here = _column_sum(beliefs, rows, 0)
    for x in range(0, len(scores), LANES):
        simd.keep_rolled()
        after = _column_sum(beliefs, rows, x + LANES)
        square = shuffles.straddling(before, here, -1) + here + shuffles.straddling(here, after, 1)
        own = simd.load(beliefs, rows[1] + x, LANES)
        simd.store(scores, x, simd.load(evidence, start + x, LANES) - own + square)
        before, here = here, after


@helper
def _sum_at_taps(beliefs: Array, at: int, taps: Array, has_neighbour: Array, x: int) -> Vector:
    """Return the sum of the beliefs at some `taps` from `at`, for the pixels of a sheet from `x` on."""
    total = simd.splat(np.uint8(0), WIDE)
    for j in range(np.uint64(len(taps))):
        simd.keep_rolled()
        offset, along = taps[j, 0], taps[j, 1]
        found = simd.load(beliefs, at + x + offset, WIDE)
        if along:
            found &= simd.load(has_neighbour, x + (along > 0), WIDE)
        total += found
    return total


@helper
def _add_at_taps(
    evidence: Array, start: int, beliefs: Array, at: int, near: Array, far: Array, far_weight: int,
    has_neighbour: Array, scores: Array,
) -> None:  # fmt: skip
    """Fill one class's `scores` in a sheet: the evidence from `start` on, plus the neighbours' beliefs.

    The taps `near` and `far` hold each neighbour's offset from `at` in `beliefs`, and its step along the row.
    """
    for x in range(0, len(scores), WIDE):
        score = simd.load(evidence, start + x, WIDE) + _sum_at_taps(beliefs, at, near, has_neighbour, x)
        if len(far):
            score += _scaled_bytes(_sum_at_taps(beliefs, at, far, has_neighbour, x), far_weight)
        simd.store(scores, x, score)


@helper
def _store_beliefs(
    scores: Array, start: int, used: Array, half: int, slope: int, beliefs: Array, margin: int
) -> None:
    """Fill a sheet's `beliefs` past the `margin` from the `scores` at `start`; with 0 where not `used`."""
    classes, n = scores.shape
    for x in range(0, len(used), WIDE):
        top = simd.load(scores, start + x, WIDE)
        second = simd.splat(np.uint8(0), WIDE)
        for k in range(1, classes):
            simd.keep_rolled()
            score = simd.load(scores, k * n + start + x, WIDE)
            second = simd.maximum(second, simd.minimum(top, score))
            top = simd.maximum(top, score)
        halves = simd.load(used, x, WIDE) & half
        for k in range(classes):
            simd.keep_rolled()
            score = simd.load(scores, k * n + start + x, WIDE)
            gap = top - simd.minimum(score, second)
            doubt = simd.subtract_saturated(halves, _scaled_bytes(gap, slope))
            belief = simd.where(score == top, halves + halves - doubt, doubt)
            simd.store(beliefs, k * beliefs.shape[1] + margin + x, belief)


@helper
def _store_ids(scores: Array, start: int, used: Array, ids: Array, target: Array) -> None:
    """Fill a sheet's `ids` with the classes of the best `scores` at `start`; with 0 where not `used`.

    Meanwhile the memory that follows their `target` is fetched, which the next sheets are copied to.
    """
    classes, n = scores.shape
    for x in range(0, len(used), WIDE):
        top = simd.load(scores, start + x, WIDE)
        best = simd.splat(np.uint8(1), WIDE)
        for k in range(1, classes):
            simd.keep_rolled()
            score = simd.load(scores, k * n + start + x, WIDE)
            best = simd.where(score > top, k + 1, best)
            top = simd.maximum(top, score)
        simd.store(ids, x, best & simd.load(used, x, WIDE))
        simd.prefetch(target, x)
        simd.prefetch(target, x + WIDE // 2)


@helper
def _belief_slot(sweep: int, sheet: int, sheets: int) -> int:
    """Return which block of `beliefs` holds a sheet after a sweep. Outside the image, it is an empty one."""
    return 1 + 3 * sweep + sheet % 3 if 0 <= sheet < sheets else 0


@kernel
def relax(
    evidence: Array, valid: Array, shape: Triple, steps: Array, near: int,
    pull: Triple, sweeps: int, corner: Triple, ids: Array, scores: Array,
) -> None:  # fmt: skip
    """Fill `ids`, and `scores` (classes first) unless it is empty, for the box that starts at `corner`.

    `shape` is (sheets, rows, columns). `evidence` is from `weigh`, with `WIDE` to spare in each row. `valid`
    may be empty. `steps` lists the (sheet, row, column) steps to the neighbours. The first `near` have the
    full weight; if they are 8, they are those of a flat image. `pull` is (half a full belief, the ramp's
    slope, the weight of the other neighbours), the last two in 256ths.
    """
    sheets, rows, columns = shape
    half, slope, far_weight = pull
    classes = len(evidence)
    pixels = rows * columns
    length = (pixels + WIDE - 1) // WIDE * WIDE
    # Each class's beliefs in a sheet have a margin of zeros at both ends, for the longest step.
    margin = LANES
    for j in range(len(steps)):
        simd.keep_rolled()
        margin = max(margin, (steps[j, 1] * columns // LANES + 1) * LANES)
    beliefs = memory.zeros((1 + 3 * sweeps, classes, length + 2 * margin), np.uint8)
    used = memory.zeros((sweeps + 1, length), np.uint8)
    sums = memory.empty((classes, length), np.uint8)
    sheet_ids = memory.empty(length, np.uint8)
    taps = memory.empty((len(steps), 2), np.int64)
    # This is 255 where a pixel has a neighbour on its left, and so the pixel before has one on its right.
    has_neighbour = memory.zeros(length + 1, np.uint8)
    for x in range(0, pixels, WIDE):
        simd.store(has_neighbour, x, simd.splat(np.uint8(255), WIDE))
    for row in range(rows + 1):
        simd.keep_rolled()
        has_neighbour[row * columns] = 0
    for front in range(sheets + sweeps):
        if front < sheets and (len(valid) or front <= sweeps):
            _store_used(valid, front * pixels, used[front % (sweeps + 1), :pixels])
        for sweep in range(max(0, front - sheets + 1), min(front, sweeps) + 1):
            sheet = front - sweep
            to_come = sweeps - sweep
            if not corner[0] - to_come <= sheet < corner[0] + len(ids) + to_come:
                continue
            # Sweep 0 has only the evidence to go by.
            found = sums if sweep else evidence
            start = 0 if sweep else sheet * pixels
            if sweep:
                size = beliefs[0].size
                above = size * _belief_slot(sweep - 1, sheet - 1, sheets)
                beside = size * _belief_slot(sweep - 1, sheet, sheets)
                below = size * _belief_slot(sweep - 1, sheet + 1, sheets)
                for j in range(0 if near == 8 else len(steps)):
                    simd.keep_rolled()
                    block = above if steps[j, 0] < 0 else below if steps[j, 0] > 0 else beside
                    taps[j, 0] = block + steps[j, 1] * columns + steps[j, 2]
                    taps[j, 1] = steps[j, 2]
                for k in range(classes):
                    own = k * evidence.shape[1] + sheet * pixels
                    at = k * beliefs.shape[2] + margin
                    if near == 8:
                        around = above + at, beside + at, below + at
                        _add_eight_around(evidence, own, beliefs, around, sums[k])
                    else:
                        _add_at_taps(
                            evidence, own, beliefs, at, taps[:near], taps[near:], far_weight,
                            has_neighbour, sums[k],
                        )  # fmt: skip
            is_used = used[sheet % (sweeps + 1)]
            if to_come:
                target = beliefs[_belief_slot(sweep, sheet, sheets)]
                _store_beliefs(found, start, is_used, half, slope, target, margin)
                continue
            _store_ids(found, start, is_used, sheet_ids, ids[sheet - corner[0]])
            for row in range(ids.shape[1]):
                at = (corner[1] + row) * columns + corner[2]
                copy_row(sheet_ids[at:], ids[sheet - corner[0], row])
                for k in range(len(scores)):
                    copy_row(found[k, start + at :], scores[k, sheet - corner[0], row])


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
        byte = shuffles.floor_to_bytes(simd.minimum(level, 127 + MOST_LEAD))
        byte = simd.maximum(byte, 128 - MOST_LEAD)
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
def _label_row(leads: Array, beliefs: Array, rows: Triple, ids: Array) -> None:
    """Fill a row of `ids` from its leads and three rows of beliefs."""
    before = _column_sum(beliefs, rows, -LANES)
    here = _column_sum(beliefs, rows, 0)
    for x in range(0, len(ids), LANES):
        after = _column_sum(beliefs, rows, x + LANES)
        square = shuffles.straddling(before, here, -1) + here + shuffles.straddling(here, after, 1)
        against = simd.load(beliefs, rows[1] + x, LANES) - square
        lead = simd.reinterpret(simd.load(leads, x, LANES), np.int8)
        is_second = lead > simd.reinterpret(against + against, np.int8)
        simd.prefetch(ids, x)
        simd.store_within(ids, x, simd.convert(is_second, np.uint8) + 1)
        before, here = here, after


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
    for front in range(max(top - 1, 0), top + height + 1):
        if front < rows:
            slot = front % 3
            _store_leads(values, valid, front * columns, columns, line, ramp, leads[slot], beliefs[slot])
        if front <= top:
            continue
        y = front - 1
        first = LANES + left
        above = first + length * ((y - 1) % 3 if y else 3)
        beside = first + length * (y % 3)
        below = first + length * (front % 3 if front < rows else 3)
        row = ids[y - top]
        _label_row(leads[y % 3, left:], beliefs, (above, beside, below), row)
        if len(valid):
            for x in range(np.uint64(width)):
                row[x] = row[x] if valid[np.uint64(y * columns + left) + x] else 0
