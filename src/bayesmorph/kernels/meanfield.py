"""Mean-field sweeps for the Potts model, on bytes.

A class's score at a pixel is its evidence, 0 to `EVIDENCE`, plus its neighbours' beliefs in it, 0 to `PULL`
in all. Beliefs are a ramp in the lead over the best other class, which stands in for the softmax.

The image passes through once, a *sheet* at a time: a row of a flat image or a slice of a volume. Each sweep
lags one sheet behind the last and keeps only three, so the work stays in cache.
"""

import numpy as np

from bayesmorph.kernels.codegen import simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, FLOAT_LANES, Vector
from bayesmorph.kernels.compiler import Array, aligned_zeros, helper, kernel
from bayesmorph.kernels.gaussian import log_densities

PULL = 112
EVIDENCE = 255 - PULL
CHUNK = 512
NEAR_TAPS = 8
WIDE = 2 * simd.REGISTER_BYTES  # halves the bookkeeping of the loop over the classes; more would spill


@helper
def _scaled(values: Vector, factor: int) -> Vector:
    """values * factor // 256 for bytes, by way of 16-bit lanes."""
    pairs = simd.reinterpret(values, np.uint16)
    return simd.reinterpret((((pairs & 255) * factor) >> 8) | (((pairs >> 8) * factor) & 0xFF00), np.uint8)


@helper
def _quantise(
    scores: Array, start: int, count: int, units: float, evidence: Array, at: int, length: int
) -> None:
    """Log scores as evidence. Only the best class gets the full amount."""
    classes, n = scores.shape
    for i in range(0, count, BYTE_LANES):
        top = simd.load(scores, start + i, BYTE_LANES)
        for k in range(1, classes):
            top = simd.maximum(top, simd.load(scores, k * n + start + i, BYTE_LANES))
        for k in range(classes):
            behind = simd.load(scores, k * n + start + i, BYTE_LANES) - top
            level = simd.convert(simd.maximum(simd.fma(behind, units, EVIDENCE), 0.0), np.int32)
            simd.store(evidence, at + k * length + i, simd.convert(level, np.uint8))


@helper
def _believe(
    scores: Array, first: int, step: int, classes: int, top: Vector, second: Vector, live: Vector,
    half: int, slope: int, beliefs: Array, at: int, length: int,
) -> None:  # fmt: skip
    halves = live & half
    for k in range(classes):
        score = simd.load(scores, first + k * step, WIDE)
        doubt = simd.subtract_saturated(halves, _scaled(top - simd.minimum(score, second), slope))
        simd.store(beliefs, at + k * length, simd.where(score == top, halves + halves - doubt, doubt))


@kernel
def _weigh(
    source: Array, factors: Array, constants: Array, valid: Array, sheet: int, rows: int, columns: int,
    units: float, scratch: Array, evidence: Array, live: Array, margin: int,
) -> None:  # fmt: skip
    """Fill one sheet's `evidence` (classes, length), and `live`, which is 255 at its used pixels."""
    classes, length = evidence.shape
    for row in range(rows):
        start, at = (sheet * rows + row) * columns, margin + row * (columns + 1)
        for x in range(0, columns, CHUNK):
            count = min(CHUNK, columns - x)
            # Rows do not fill whole vectors, so the last ones of the source are read from further back.
            back = max(
                0, start + x + (count + FLOAT_LANES - 1) // FLOAT_LANES * FLOAT_LANES - source.shape[1]
            )
            if len(factors):
                log_densities(source, start + x - back, count + back, factors, constants, scratch)
            else:
                for k in range(classes):
                    for i in range(0, count + back, FLOAT_LANES):
                        given = simd.load(source, k * source.shape[1] + start + x - back + i, FLOAT_LANES)
                        simd.store(scratch, k * scratch.shape[1] + i, given)
            _quantise(scratch, back, count, units, evidence, at + x, length)
        used, flags = valid[start : start + columns], live[at : at + columns]
        if len(valid):
            for x in range(columns):
                flags[x] = 255 if used[x] else 0
        else:
            for x in range(columns):
                flags[x] = 255


@kernel
def _update(
    evidence: Array, live: Array, beliefs: Array, taps: Array, alone: bool, knobs: tuple[int, int, int],
    margin: int, target: int, scores: Array, ids: Array,
) -> None:  # fmt: skip
    """One sweep of one sheet. It writes beliefs at `target`; or, if that is negative, `scores` and `ids`.

    `taps` says where the neighbours' beliefs are, the near ones first. `alone` leaves them out.
    """
    classes, length = evidence.shape
    half, slope, far_weight = knobs
    nothing = simd.splat(np.uint8(0), WIDE)
    a, b, c, d, e, f, g, h = taps[0], taps[1], taps[2], taps[3], taps[4], taps[5], taps[6], taps[7]
    for i in range(margin, length - margin, WIDE):
        top = second = nothing
        best = nothing + 1
        # Beliefs are formed at once, so their scores can share one vector for each class.
        first, step = (i, length) if target < 0 else (0, WIDE)
        for k in range(classes):
            at = k * length + i
            score = simd.load(evidence, at, WIDE)
            if not alone:
                score += simd.load(beliefs, at + a, WIDE) + simd.load(beliefs, at + b, WIDE)
                score += simd.load(beliefs, at + c, WIDE) + simd.load(beliefs, at + d, WIDE)
                score += simd.load(beliefs, at + e, WIDE) + simd.load(beliefs, at + f, WIDE)
                score += simd.load(beliefs, at + g, WIDE) + simd.load(beliefs, at + h, WIDE)
            if not alone and len(taps) > NEAR_TAPS:
                weak = nothing
                for j in range(NEAR_TAPS, len(taps)):
                    weak += simd.load(beliefs, at + taps[j], WIDE)
                score += _scaled(weak, far_weight)
            simd.store(scores, first + k * step, score)
            best = simd.where(score > top, k + 1, best)
            second = simd.maximum(second, simd.minimum(top, score))
            top = simd.maximum(top, score)
        used = simd.load(live, i, WIDE)
        if target < 0:
            simd.store(ids, i, best & used)
        else:
            _believe(scores, 0, WIDE, classes, top, second, used, half, slope, beliefs, target + i, length)


@kernel
def relax(
    source: Array, factors: Array, constants: Array, valid: Array, shape: tuple[int, int, int], units: float,
    near: Array, far: Array, knobs: tuple[int, int, int], sweeps: int, corner: tuple[int, int, int],
    ids: Array, scores: Array,
) -> None:  # fmt: skip
    """Fill `ids`, and `scores` (classes first) unless it is empty, for the box that starts at `corner`.

    `shape` is (sheets, rows, columns). `source` holds the points of the Gaussians with these `factors` and
    `constants` or, if there are no factors, the log scores themselves; a nat counts `units`. `valid` may be
    empty. `near` and `far` list the (sheet, row, column) steps to neighbours of full and of lesser weight.
    `knobs` is (half a full belief, the ramp's slope, the lesser weight), the last two in 256ths.
    """
    (sheets, rows, columns), classes = shape, len(constants)
    margin = ((columns + 1) // WIDE + 2) * WIDE if rows > 1 else WIDE
    length = 2 * margin + (rows * (columns + 1) + WIDE - 1) // WIDE * WIDE
    size = classes * length
    evidence = aligned_zeros((sweeps + 1) * size, np.uint8).reshape(sweeps + 1, classes, length)
    live = aligned_zeros((sweeps + 1) * length, np.uint8).reshape(sweeps + 1, length)
    # Three sheets for each sweep, after one that stays empty.
    beliefs = aligned_zeros((1 + 3 * sweeps) * size, np.uint8)
    scratch = aligned_zeros(classes * (CHUNK + 2 * BYTE_LANES), np.float32).reshape(classes, -1)
    sheet_scores, sheet_ids = (
        aligned_zeros(size, np.uint8).reshape(classes, -1),
        aligned_zeros(length, np.uint8),
    )
    taps = np.zeros(NEAR_TAPS + len(far), np.int64)
    for front in range(sheets + sweeps):
        if front < sheets:
            slot = front % (sweeps + 1)
            _weigh(
                source, factors, constants, valid, front, rows, columns, units, scratch, evidence[slot],
                live[slot], margin,
            )  # fmt: skip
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
            _update(
                evidence[slot], live[slot], beliefs, taps, sweep == 0, knobs, margin, target, sheet_scores,
                sheet_ids,
            )  # fmt: skip
            for row in range(ids.shape[1] if target < 0 else 0):
                at = margin + (corner[1] + row) * (columns + 1) + corner[2]
                _copy(sheet_ids[at:], ids[sheet - corner[0], row])
                for k in range(len(scores)):
                    _copy(sheet_scores[k, at:], scores[k, sheet - corner[0], row])


@helper
def _copy(source: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = source[i]
