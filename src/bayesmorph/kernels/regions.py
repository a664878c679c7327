"""Mean-field sweeps over a pyramid of byte planes, one for each class, and their starting scores."""

import numpy as np

from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, Vector
from bayesmorph.kernels.compiler import Array, helper, kernel
from bayesmorph.kernels.diagnosis import matches
from bayesmorph.kernels.learned import GROUP

LANES = simd.REGISTER_BYTES  # four registers of floats; more would spill

HALF = BYTE_LANES // 2
RUN = 2048  # pixels that a sweep scores at a time
HELD = RUN + BYTE_LANES  # the length of the rows that hold their scores


@kernel
def log_evidence(scores: Array, logits: bool, floor: float, trust: float, offsets: Array) -> None:
    """Turn float32 `scores` (classes, n) into `log(probability + floor) + offset`, in place.

    A pixel's scores are raised to the power `trust`, and scaled to sum to 1. All zeros favour no class.
    Only models of format version 1 use it.
    """
    classes, n = scores.shape
    for i in range(0, n, BYTE_LANES):
        total = simd.splat(np.float32(0), BYTE_LANES)
        top = total - 1e30
        for k in range(classes):
            score = simd.load(scores, k * n + i, BYTE_LANES)
            score = score if logits else simd.log(simd.maximum(score, 1e-37))
            simd.store(scores, k * n + i, score)
            top = simd.maximum(top, score)
        for k in range(classes):
            score = simd.exp((simd.load(scores, k * n + i, BYTE_LANES) - top) * trust)
            simd.store(scores, k * n + i, score)
            total += score
        share = 1.0 / total
        for k in range(classes):
            chance = simd.fma(simd.load(scores, k * n + i, BYTE_LANES), share, floor)
            simd.store(scores, k * n + i, simd.log(chance) + offsets[k])


@helper
def _rough_log2(x: Vector) -> Vector:
    """Return log2 to 0.01, from the bits of floats up to 1. What is not positive counts as tiny."""
    line = simd.convert(simd.reinterpret(simd.maximum(x, 0.0), np.int32), np.float32)
    fraction = simd.reinterpret((simd.reinterpret(x, np.int32) & 0x7FFFFF) | 0x3F800000, np.float32) - 1.0
    return simd.fma(fraction * (1.0 - fraction), 0.346, simd.fma(line, 2.0**-23, -127.0))


@kernel
def byte_evidence(scores: Array, logits: bool, steps_per_nat: float, evidence: Array, ids: Array) -> None:
    """Fill `evidence` from float32 `scores` (classes, n), and `ids` with the best class, from 1.

    The best class gets 255, and each other `steps_per_nat` less for each nat that it lies behind.
    """
    classes, n = scores.shape
    gain = np.float32(steps_per_nat * (1.0 if logits else np.log(2.0)))
    for i in range(0, n, LANES):
        top = simd.load(scores, i, LANES)
        best = simd.splat(np.uint8(0), LANES)
        for k in range(1, classes):
            top = simd.maximum(top, simd.load(scores, k * n + i, LANES))
        share = 1.0 / simd.maximum(top, 1e-37)
        for k in range(classes, 0, -1):
            score = simd.load(scores, (k - 1) * n + i, LANES)
            behind = score - top if logits else _rough_log2(score * share)
            level = simd.minimum(simd.maximum(simd.fma(behind, gain, 255.5), 0.5), 254.0)
            value = shuffles.as_bytes(simd.convert(simd.where(score == top, 255.0, level), np.int32))
            simd.store(evidence, (k - 1) * n + i, value)
            best = simd.where(value == 255, k, best)
        simd.store(ids, i, best)


@kernel
def add_logs(priors: Array, weight: float, ruled_out: float, scores: Array) -> None:
    """Add `weight * log(prior)` to padded float32 (classes, n), unless all of a pixel's priors are 0.

    The log of a prior of 0 is `ruled_out`.
    """
    classes, n = priors.shape
    for i in range(0, n if n < scores.shape[1] else scores.shape[1], LANES):
        top = simd.load(priors, i, LANES)
        for k in range(1, classes):
            top = simd.maximum(top, simd.load(priors, k * n + i, LANES))
        for k in range(classes):
            prior = simd.load(priors, k * n + i, LANES)
            at = k * scores.shape[1] + i
            log = simd.where(prior > 0.0, simd.log(simd.maximum(prior, 1e-37)), ruled_out)
            log = simd.where(top > 0.0, log, 0.0)
            simd.store(scores, at, simd.fma(log, weight, simd.load(scores, at, LANES)))


@helper
def _mean(left: Vector, right: Vector) -> Vector:
    """Return the mean of two vectors of bytes, rounded up, which processors do in one instruction."""
    return simd.convert((simd.convert(left, np.uint16) + simd.convert(right, np.uint16) + 1) >> 1, np.uint8)


@helper
def _plus(left: Vector, right: Vector) -> Vector:
    """Return the sum, held at 255. LLVM makes one instruction of this."""
    return left + simd.minimum(right, left ^ 255)


@helper
def _blend(left: Vector, left_weight: int, right: Vector, right_weight: int) -> Vector:
    """Return the sum under weights in 256ths, by way of 16-bit lanes."""
    a, b = simd.reinterpret(left, np.uint16), simd.reinterpret(right, np.uint16)
    low = (a & 255) * left_weight + (b & 255) * right_weight
    high = (a >> 8) * left_weight + (b >> 8) * right_weight
    return simd.reinterpret((low >> 8) | (high & 0xFF00), np.uint8)


@helper
def _mean_of_pair(planes: Array, at: int, step: int) -> Vector:
    """Return the mean of the vectors a `step` before and after `at`."""
    return _mean(simd.load(planes, at - step, BYTE_LANES), simd.load(planes, at + step, BYTE_LANES))


@helper
def _mean_of_eight(planes: Array, at: int, steps: tuple[int, ...]) -> Vector:
    """Return the mean of the vectors at both signs of the first four `steps` from `at`."""
    return _mean(
        _mean(_mean_of_pair(planes, at, steps[0]), _mean_of_pair(planes, at, steps[1])),
        _mean(_mean_of_pair(planes, at, steps[2]), _mean_of_pair(planes, at, steps[3])),
    )


@kernel
def halve(fine: Array, coarse: Array) -> None:
    """Fill `coarse` with the mean of each 2×2 block of `fine`."""
    classes, rows, columns = coarse.shape
    for row in range(classes * rows):
        for x in range(0, columns, HALF):
            at = 4 * row * columns + 2 * x
            both = _mean(simd.load(fine, at, BYTE_LANES), simd.load(fine, at + 2 * columns, BYTE_LANES))
            even, odd = shuffles.deinterleave(both)
            simd.store(coarse, row * columns + x, _mean(even, odd))


@helper
def _three_to_one(near: Vector, far: Vector) -> Vector:
    """Return the bytes a quarter of the way from `near` to `far`."""
    return _mean(near, _mean(near, far))


@helper
def _between_rows(planes: Array, near: int, far: int) -> Vector:
    """Return half a vector, a quarter of the way from the cells at `near` to those at `far`."""
    return _three_to_one(simd.load(planes, near, HALF), simd.load(planes, far, HALF))


@helper
def _interpolated(cells: Array, row: int, column: int) -> Vector:
    """Return a vector of pixels between the centres of their 2×2 cells. `row` counts through all planes."""
    columns = cells.shape[2]
    near = (row >> 1) * columns + (column >> 1)
    far = near + (columns if row & 1 else -columns)
    middle = _between_rows(cells, near, far)
    even = _three_to_one(middle, _between_rows(cells, near - 1, far - 1))
    odd = _three_to_one(middle, _between_rows(cells, near + 1, far + 1))
    return shuffles.interleave(even, odd)


@kernel
def double(coarse: Array, fine: Array) -> None:
    """Fill `fine` by interpolating between the centres of its 2×2 cells."""
    classes, rows, columns = fine.shape
    for row in range(classes * rows):
        for column in range(0, columns, BYTE_LANES):
            simd.store(fine, row * columns + column, _interpolated(coarse, row, column))


@helper
def _score(
    evidence: Array, beliefs: Array, pull: Array, steps: tuple[int, ...], weights: tuple[int, int],
    first: int, count: int, scores: Array, top: Array, mass: Array,
) -> None:  # fmt: skip
    """Fill the `scores` of so many pixels of one class, and update each pixel's `top` score and `mass`.

    The mass is the total evidence. Narrower `beliefs` are those of 2×2 cells, and are interpolated.
    """
    columns = evidence.shape[2]
    row, column = divmod(first, columns)
    for i in range(0, count, BYTE_LANES):
        if beliefs.shape[2] < columns:
            around = _interpolated(beliefs, row, column)
            column += BYTE_LANES
            if column == columns:
                row += 1
                column = 0
        else:
            around = _mean_of_eight(beliefs, first + i, steps)
            if len(steps) > 4:
                around = _mean(around, _mean_of_eight(beliefs, first + i, steps[-4:]))
        own = simd.load(evidence, first + i, BYTE_LANES)
        score = _blend(own, weights[0], around, weights[1])
        if len(pull):
            score = _plus(score, simd.load(pull, first + i, BYTE_LANES))
        simd.store(scores, i, score)
        simd.store(top, i, simd.maximum(simd.load(top, i, BYTE_LANES), score))
        simd.store(mass, i, _plus(simd.load(mass, i, BYTE_LANES), own))


@helper
def _believe(scores: Array, top: Array, mass: Array, raw: bool, out: Array, first: int, count: int) -> None:
    """Fill `out` from `first` on with one class's beliefs, as `sweep` defines them, or its `raw` scores."""
    for i in range(0, count, BYTE_LANES):
        value = simd.load(scores, i, BYTE_LANES)
        if not raw:
            behind = simd.load(top, i, BYTE_LANES) - value
            twice = _plus(behind, behind)
            value = simd.subtract_saturated(simd.load(mass, i, BYTE_LANES), _plus(twice, twice))
        simd.store(out, first + i, value)


@kernel
def sweep(
    evidence: Array, beliefs: Array, pull: Array, steps: tuple[int, ...], weights: tuple[int, int],
    raw: bool, start: int, stop: int, out: Array, ids: Array,
) -> None:  # fmt: skip
    """Score each class from `start` to `stop` of its plane, and fill `out` and `ids`, unless they are empty.

    A score is the `pull`, if any, plus the `evidence` and the mean of the neighbours' `beliefs`, with
    `weights` in 256ths. The neighbours are at both signs of four `steps`, or eight. `out` gets new beliefs:
    the pixel's total evidence, less four times the way to the best score, which stands in for the softmax;
    or the `raw` scores. `ids` gets the best class, from 1, and 0 where there is no evidence.
    """
    classes = len(evidence)
    size = evidence[0].size
    # A class at a time, on runs that stay in the cache: all at once, their rows would fight for it.
    held = memory.zeros((classes + 2, HELD), np.uint8)
    top, mass = held[classes], held[classes + 1]
    nothing = simd.splat(np.uint8(0), BYTE_LANES)
    for first in range(start, stop, RUN):
        count = min(RUN, stop - first)
        for i in range(0, count, BYTE_LANES):
            simd.store(top, i, nothing)
            simd.store(mass, i, nothing)
        for k in range(classes):
            _score(evidence, beliefs, pull, steps, weights, k * size + first, count, held[k], top, mass)
        for k in range(classes if len(out) else 0):
            _believe(held[k], top, mass, raw, out, k * size + first, count)
        for i in range(0, count if len(ids) else 0, BYTE_LANES):
            best = simd.splat(ids.dtype.type(0), BYTE_LANES)
            highest = simd.load(top, i, BYTE_LANES)
            for k in range(classes, 0, -1):
                best = simd.where(simd.load(held, (k - 1) * HELD + i, BYTE_LANES) == highest, k, best)
            simd.store(ids, first + i, simd.where(simd.load(mass, i, BYTE_LANES) == 0, 0, best))


@kernel
def fill_marked(marks: Array, start: int, strip: int, amounts: tuple[int, int], plane: Array) -> None:
    """Undo `learned.mark` of one class: a flat plane gets the amount of each row of `marks` that is set."""
    nothing = simd.splat(np.uint8(0), BYTE_LANES)
    for i in range(0, strip, BYTE_LANES):
        first = simd.load(marks, start + i, BYTE_LANES)
        second = simd.load(marks, marks.shape[1] + start + i, BYTE_LANES)
        for j in range(GROUP):
            amount = simd.where((first & (1 << j)) != 0, amounts[0], nothing)
            amount = simd.where((second & (1 << j)) != 0, amounts[1], amount)
            simd.store(plane, j * strip + i, amount)


@kernel
def find_sheets(ids: Array, steps: Array, start: int, stop: int, votes: int, sheets: Array) -> None:
    """Write an id other than 0 into `sheets` where `votes` of the pixels at these flat `steps` have it.

    It must be the pixel's own, or that of more than half of them, which Boyer and Moore's vote finds.
    """
    for i in range(start, stop, BYTE_LANES):
        leader = lead = simd.splat(ids.dtype.type(0), BYTE_LANES)
        for step in steps:
            other = simd.load(ids, i + step, BYTE_LANES)
            leader = simd.where(lead == 0, other, leader)
            lead = simd.where(other == leader, lead + 1, lead - 1)
        own = simd.load(ids, i, BYTE_LANES)
        found = simd.load(sheets, i, BYTE_LANES)
        found = simd.where((own != 0) & (matches(ids, i, steps, own) >= votes), own, found)
        is_most = matches(ids, i, steps, leader) >= max(votes, len(steps) // 2 + 1)
        simd.store(sheets, i, simd.where((leader != 0) & is_most, leader, found))
