"""Mean-field sweeps for the Potts model, on bytes.

A class's score at a pixel is its evidence, 0 to `EVIDENCE`, plus its neighbours' beliefs in it, 0 to `PULL`
in all. Beliefs are a ramp in the lead over the best other class, which stands in for the softmax.

The image passes through once, a *sheet* at a time: a row of a flat image or a slice of a volume. Each sweep
lags one sheet behind the last and keeps only three, so the work stays in cache.
"""

import numpy as np

from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.codegen.simd import Vector
from bayesmorph.kernels.compiler import Array, copy_row, helper, kernel
from bayesmorph.kernels.gaussian import less_distance

PULL = 112
EVIDENCE = 255 - PULL
NEAR_TAPS = 8
LANES = simd.REGISTER_BYTES  # of floats, which fill one register once they are bytes
WIDE = 2 * LANES  # halves the bookkeeping of the loop over the classes; more would spill


@helper
def scaled_bytes(values: Vector, factor: int) -> Vector:
    """values * factor // 256 for bytes, by way of 16-bit lanes."""
    pairs = simd.reinterpret(values, np.uint16)
    return simd.reinterpret((((pairs & 255) * factor) >> 8) | (((pairs >> 8) * factor) & 0xFF00), np.uint8)


@helper
def _believe(
    scores: Array, classes: int, top: Vector, second: Vector, halves: Vector, slope: int, beliefs: Array,
    at: int, length: int,
) -> None:  # fmt: skip
    for k in range(classes):
        score = simd.load(scores, k * WIDE, WIDE)
        doubt = simd.subtract_saturated(halves, scaled_bytes(top - simd.minimum(score, second), slope))
        simd.store(beliefs, at + k * length, simd.where(score == top, halves + halves - doubt, doubt))


@helper
def _weigh(
    source: Array, factors: Array, constants: Array, start: int, count: int, units: float, logs: Array,
    evidence: Array, at: int, classes: int,
) -> None:  # fmt: skip
    """Fill `evidence` (classes, length) from `at` on, for `count` pixels. Only the best class gets it all."""
    (features, n), length = source.shape, evidence.shape[1]
    lowest, scale = simd.splat(np.float32(-np.inf), LANES), np.float32(units)
    for x in range(0, count, LANES):
        # Rows do not fill whole vectors, so the last one of the source is read from further back.
        first, top = min(start + x, n - LANES), lowest
        value = simd.load(source, first, LANES)
        for k in range(np.uint64(classes)):
            if not len(factors):
                score = simd.load(source, np.int64(k) * n + first, LANES)
            elif features == 1:
                white = simd.fma(value, factors[k, 0, 0], factors[k, 0, 1])
                score = simd.fma(white, -white, constants[k])
            else:
                score = less_distance(simd.splat(constants[k], LANES), source, first, factors, k)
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
def _mark(valid: Array, start: int, flags: Array) -> None:
    if len(valid):
        for x in range(len(flags)):
            flags[x] = 255 if valid[np.uint64(start + x)] else 0
    else:
        for x in range(len(flags)):
            flags[x] = 255


@helper
def _update(
    evidence: Array, live: Array, beliefs: Array, taps: Array, knobs: tuple[int, int, int], margin: int,
    target: int, scores: Array, ids: Array, classes: int, neighbours: int,
) -> None:  # fmt: skip
    """One sweep of one sheet. It writes beliefs at `target`; or, if that is negative, `ids` and any `scores`.

    `taps` says where the beliefs of so many `neighbours` are, the near ones first.
    """
    length, (half, slope, far_weight) = evidence.shape[1], knobs
    # Beliefs and ids are formed at once, so their scores can share one vector for each class.
    nothing, are_kept = simd.splat(np.uint8(0), WIDE), target < 0 and scores.shape[1] == length
    a, b, c, d, e, f, g, h = taps[0], taps[1], taps[2], taps[3], taps[4], taps[5], taps[6], taps[7]
    for i in range(margin, length - margin, WIDE):
        top = second = nothing
        best = nothing + 1
        first, step = (i, length) if are_kept else (0, WIDE)
        for k in range(classes):
            at = k * length + i
            score = simd.load(evidence, at, WIDE)
            if neighbours:
                score += simd.load(beliefs, at + a, WIDE) + simd.load(beliefs, at + b, WIDE)
                score += simd.load(beliefs, at + c, WIDE) + simd.load(beliefs, at + d, WIDE)
                score += simd.load(beliefs, at + e, WIDE) + simd.load(beliefs, at + f, WIDE)
                score += simd.load(beliefs, at + g, WIDE) + simd.load(beliefs, at + h, WIDE)
            if neighbours > NEAR_TAPS:
                weak = nothing
                for j in range(NEAR_TAPS, neighbours):
                    weak += simd.load(beliefs, at + taps[j], WIDE)
                score += scaled_bytes(weak, far_weight)
            simd.store(scores, first + k * step, score)
            best = simd.where(score > top, k + 1, best)
            second = simd.maximum(second, simd.minimum(top, score))
            top = simd.maximum(top, score)
        used = simd.load(live, i, WIDE)
        if target < 0:
            simd.store(ids, i, best & used)
        else:
            _believe(scores, classes, top, second, used & half, slope, beliefs, target + i, length)


@kernel
def relax(
    source: Array, factors: Array, constants: Array, valid: Array, shape: tuple[int, int, int], units: float,
    near: Array, far: Array, knobs: tuple[int, int, int], sweeps: int, corner: tuple[int, int, int],
    ids: Array, scores: Array, like: tuple[int, ...],
) -> None:  # fmt: skip
    """Fill `ids`, and `scores` (classes first) unless it is empty, for the box that starts at `corner`.

    `shape` is (sheets, rows, columns). `source` holds the points of the Gaussians with these `factors` and
    `constants` or, if there are no factors, the log scores themselves; a nat counts `units`. `valid` may be
    empty. `near` and `far` list the (sheet, row, column) steps to neighbours of full and of lesser weight.
    `knobs` is (half a full belief, the ramp's slope, the lesser weight), the last two in 256ths.
    It is compiled for as many classes as `like` is long, and no far neighbours; or for any, if that is empty.
    """
    (sheets, rows, columns), classes = shape, len(like) or len(constants)
    margin = ((columns + 1) // WIDE + 2) * WIDE if rows > 1 else WIDE
    length = 2 * margin + (rows * (columns + 1) + WIDE - 1) // WIDE * WIDE
    size = classes * length
    evidence = memory.zeros((sweeps + 1, classes, length), np.uint8)
    live = memory.zeros((sweeps + 1, length), np.uint8)
    # Three sheets for each sweep, after one that stays empty.
    beliefs = memory.zeros((1 + 3 * sweeps) * size, np.uint8)
    logs = memory.zeros((classes + 2) * LANES, np.float32)
    sheet_scores, sheet_ids = (
        memory.zeros((classes, length if len(scores) else WIDE), np.uint8),
        memory.zeros(length, np.uint8),
    )
    taps = memory.zeros(NEAR_TAPS + len(far), np.int64)
    for front in range(sheets + sweeps):
        slot = front % (sweeps + 1)
        for row in range(rows if front < sheets else 0):
            start, at = (front * rows + row) * columns, margin + row * (columns + 1)
            _weigh(source, factors, constants, start, columns, units, logs, evidence[slot], at, classes)
            if len(valid) or front <= sweeps:
                _mark(valid, start, live[slot, at : at + columns])
        for sweep in range(max(0, front - sheets + 1), min(front, sweeps) + 1):
            sheet = front - sweep
            if not corner[0] - (sweeps - sweep) <= sheet < corner[0] + len(ids) + (sweeps - sweep):
                continue
            for j in range(len(near) + len(far)):
                step = near[j] if j < len(near) else far[j - len(near)]
                other = sheet + step[0]
                kept = 3 * sweep - 2 + other % 3 if 0 <= other < sheets and (rows > 1 or step[1] == 0) else 0
                place = kept * size + (step[1] * (columns + 1) + step[2] if kept else 0)
                taps[j if j < len(near) else j - len(near) + NEAR_TAPS] = place
            target = (1 + 3 * sweep + sheet % 3) * size if sweep < sweeps else -1
            slot = sheet % (sweeps + 1)
            neighbours = NEAR_TAPS + (0 if len(like) else len(far))
            _update(
                evidence[slot], live[slot], beliefs, taps, knobs, margin, target, sheet_scores, sheet_ids,
                classes, neighbours if sweep else 0,
            )  # fmt: skip
            for row in range(ids.shape[1] if target < 0 else 0):
                at = margin + (corner[1] + row) * (columns + 1) + corner[2]
                copy_row(sheet_ids[at:], ids[sheet - corner[0], row])
                for k in range(len(scores)):
                    copy_row(sheet_scores[k, at:], scores[k, sheet - corner[0], row])
