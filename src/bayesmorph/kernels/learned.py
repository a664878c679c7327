"""A log-linear prior on the counts of a stencil.

A *plane* is a flat, padded image of bytes in which bit c marks the pixels of one of eight classes. So one run
of the stencil's circuit counts for all eight, and gives bytes in which bit c is a bit of class c's count.
With four classes or fewer, the image is cut into strips, which share the bits of one plane.
"""

import numpy as np

from bayesmorph.kernels.codegen import gates, memory, shuffles, simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, FLOAT_LANES, Vector
from bayesmorph.kernels.compiler import Array, helper, kernel, rounded_up
from bayesmorph.kernels.stencils import Stencil

GROUP = 8  # classes in one plane
MOST_BITS = 64  # of any stencil
_MARKS = np.resize(1 << np.arange(GROUP, dtype=np.uint8), BYTE_LANES)
_CHOICES = np.arange(BYTE_LANES) >> np.arange(4)[:, None] & 1  # which of four bits each lane of a table has


@kernel
def mark(ids: Array, start: int, first: int, classes: int, strip: int, plane: Array) -> None:
    """Fill the plane from the `ids` at `start` on, for so many classes from the id `first`.

    Any spare bits go to further strips of the ids, which lie `strip` apart.
    """
    for i in range(0, len(plane), BYTE_LANES):
        found = simd.splat(np.uint8(0), BYTE_LANES)
        for j in range(GROUP // classes):
            labels = simd.load(ids, start + i + j * strip, BYTE_LANES)
            bit = simd.convert(labels - first, np.uint8) + j * classes
            marks = shuffles.by_nibble(simd.load(_MARKS, 0, BYTE_LANES), bit)
            found |= simd.where((labels >= first) & (labels - first < classes), marks, 0)
        simd.store(plane, i, found)


@kernel
def count_bits(plane: Array, stencil: Stencil, start: int, stop: int, bits: Array) -> None:
    """Fill `bits[:, start:stop]` with the stencil's counts in a plane: a row for each bit of each term."""
    for i in range(start, stop, BYTE_LANES):
        gates.count(plane, i, stencil, bits, i, bits.shape[1])


@kernel
def gather_counts(bits: Array, places: Array, terms: Array, shifts: Array, counts: Array) -> None:
    """Add up the bits at `places` into the zeroed `counts` (classes, terms, places).

    Row j of `bits` is bit `shifts[j]` of term `terms[j]`.
    """
    picked = memory.empty(len(places), np.uint8)
    for j in range(len(terms)):
        row = bits[j]
        for i in range(len(places)):
            picked[i] = row[places[i]]
        for c in range(len(counts)):
            total = counts[c, terms[j]]
            mask = np.uint8(1 << c)
            value = np.uint8(1 << shifts[j])
            for i in range(len(places)):
                total[i] += value if picked[i] & mask else np.uint8(0)


def tabulate(weights: Array) -> tuple[Array, Array]:
    """Return `weighed` and `tables` for `contest`, from the bits' whole `weights`, less those of 0."""
    bits = np.flatnonzero(weights)
    weighed, kept = np.zeros((2, rounded_up(len(bits), 4)), int)
    weighed[: len(bits)] = bits * BYTE_LANES
    kept[: len(bits)] = weights[bits]
    return weighed, (kept.reshape(-1, 4) @ _CHOICES).astype(np.uint8)


@helper
def _swapped(low: Vector, high: Vector, by: int, kept: int) -> tuple[Vector, Vector]:
    """Return both after a step of a transposition: each keeps half of its bits, and gets the other's."""
    new_low = (low & kept) | ((high << by) & ~kept)
    new_high = ((low >> by) & kept) | (high & ~kept)
    return new_low, new_high


@helper
def _nibbles(bits: Array, places: Array, first: int, part: int, like: Vector) -> tuple[Vector, ...]:
    """Return four bits of each class, side by side. Vector c has class c's, and above them class c + 4's."""
    a = simd.reinterpret(simd.load(bits, places[np.uint64(first)] + part, like), np.uint32)
    b = simd.reinterpret(simd.load(bits, places[np.uint64(first + 1)] + part, like), np.uint32)
    c = simd.reinterpret(simd.load(bits, places[np.uint64(first + 2)] + part, like), np.uint32)
    d = simd.reinterpret(simd.load(bits, places[np.uint64(first + 3)] + part, like), np.uint32)
    a, b = _swapped(a, b, 1, 0x55555555)
    c, d = _swapped(c, d, 1, 0x55555555)
    a, c = _swapped(a, c, 2, 0x33333333)
    b, d = _swapped(b, d, 2, 0x33333333)
    return a, b, c, d


@helper
def _weight(table: Vector, nibbles: Vector) -> Vector:
    """Return the table's entry for the lower four bits of each byte."""
    return shuffles.by_nibble(table, simd.reinterpret(nibbles, np.uint8))


@helper
def _weigh(bits: Array, places: Array, tables: Array, classes: int, part: int, sums: Array) -> None:
    """Add up each class's weights, four bits at a time, for a register of lanes from `part` on."""
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = simd.register_of_bytes()
    for four in range(len(tables)):
        a, b, c, d = _nibbles(bits, places, 4 * four, part, s0)
        table = simd.load(tables, four * BYTE_LANES, s0)
        s0 += _weight(table, a)
        s1 += _weight(table, b)
        s2 += _weight(table, c)
        s3 += _weight(table, d)
        if classes > 4:
            s4 += _weight(table, a >> 4)
            s5 += _weight(table, b >> 4)
        if classes > 6:
            s6 += _weight(table, c >> 4)
            s7 += _weight(table, d >> 4)
    for k, total in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
        simd.store(sums, k * BYTE_LANES + part, total)


@kernel
def contest(
    plane: Array, stencil: Stencil, start: int, strip: int, weighed: Array, tables: Array, presence: int,
    guard: int, offsets: Array, first: int, observed: Array, loyalties: Array, evidence: Array,
    best: Array, winners: Array, scores: Array,
) -> None:  # fmt: skip
    """Let the plane's classes, which have the ids from `first` on, challenge the `winners` so far.

    A score is a class's offset, plus the weights of its bits, plus its loyalty where it is the `observed`
    class. Each of `tables` holds the sums for four of the `weighed` bits. They wrap round, so weights may be
    negative. Any other class needs the bit `presence`, and the observed one wins if it has the bit `guard`,
    unless those are negative.

    `evidence` is added to each class's scores, `best` keeps the winners' between planes, and `scores` gets
    all; any of these may be empty.
    """
    simd.align_stack()
    bits = memory.zeros(MOST_BITS * BYTE_LANES, np.uint8)
    sums = memory.zeros(GROUP * BYTE_LANES, np.uint8)
    nothing = simd.splat(np.uint8(0), BYTE_LANES)
    classes = len(offsets)
    strips = GROUP // classes
    for i in range(start, start + strip, BYTE_LANES):
        gates.count(plane, i, stencil, bits, 0, BYTE_LANES)
        present = simd.load(bits, presence * BYTE_LANES, BYTE_LANES) if presence >= 0 else nothing + 255
        safe = simd.load(bits, guard * BYTE_LANES, BYTE_LANES) if guard >= 0 else nothing
        for part in range(0, BYTE_LANES, simd.lanes_of(simd.register_of_bytes())):
            _weigh(bits, weighed, tables, strips * classes, part, sums)
        for j in range(strips):
            at = i + j * strip
            winner = seen = simd.load(observed, at, BYTE_LANES)
            top = nothing
            if first > 1:
                top = simd.load(best, at, BYTE_LANES)
                winner = simd.load(winners, at, BYTE_LANES)
            for c in range(classes):
                bit = j * classes + c
                is_seen = seen == first + c
                score = simd.load(sums, bit * BYTE_LANES, BYTE_LANES) + offsets[c]
                if len(evidence):
                    score += simd.load(evidence, c * evidence.shape[1] + at, BYTE_LANES)
                loyal = simd.where((safe & (1 << bit)) != 0, 255, score + loyalties[c])
                if len(scores):
                    simd.store(scores, c * scores.shape[1] + at, simd.where(is_seen, loyal, score))
                score = simd.where(is_seen, loyal, simd.where((present & (1 << bit)) != 0, score, 0))
                winner = simd.where((score > top) | (is_seen & (score == top)), first + c, winner)
                top = simd.maximum(top, score)
            if len(best):
                simd.store(best, at, top)
            simd.store(winners, at, simd.where(seen == 0, 0, winner))


@helper
def _counts_of(counts: Array, c: int, term: int, at: int) -> Vector:
    """Return a vector of `counts[c, term, at:]`, as floats."""
    _, terms, n = counts.shape
    return simd.convert(simd.load(counts, (c * terms + term) * n + at, FLOAT_LANES), np.float32)


@kernel
def predict(counts: Array, likelihoods: Array, weights: Array, offsets: Array, slopes: Array) -> float:
    """Return the log-likelihood of what was observed, and fill `slopes` with those of each pixel's.

    `likelihoods` (classes, pixels) holds the chance of each pixel's observed class, given each true one.
    `slopes` has a row for each weight, then one for each of the first offsets.
    """
    classes, _, n = counts.shape
    terms = len(weights)
    odds = memory.empty((classes, FLOAT_LANES), np.float32)
    nothing = simd.splat(np.float32(0), FLOAT_LANES)
    logs = simd.splat(np.float64(0), FLOAT_LANES)
    for i in range(0, n, FLOAT_LANES):
        top = nothing - 1e30
        for c in range(classes):
            score = nothing + offsets[c]
            for t in range(terms):
                score = simd.fma(_counts_of(counts, c, t, i), weights[t], score)
            simd.store(odds, c * FLOAT_LANES, score)
            top = simd.maximum(top, score)
        total = joint = nothing
        for c in range(classes):
            value = simd.exp(simd.maximum(simd.load(odds, c * FLOAT_LANES, FLOAT_LANES) - top, -30.0))
            simd.store(odds, c * FLOAT_LANES, value)
            total += value
            joint = simd.fma(value, simd.load(likelihoods, c * n + i, FLOAT_LANES), joint)
        share = 1.0 / total
        given = 1.0 / joint
        logs += simd.convert(simd.log(joint * share), np.float64)
        for c in range(classes):
            # The slope along a class's score is its posterior less its prior.
            gain = simd.load(likelihoods, c * n + i, FLOAT_LANES) * given - share
            surprise = simd.load(odds, c * FLOAT_LANES, FLOAT_LANES) * gain
            simd.store(odds, c * FLOAT_LANES, surprise)
            if terms + c < len(slopes):
                simd.store(slopes, (terms + c) * n + i, surprise)
        for t in range(terms):
            slope = nothing
            for c in range(classes):
                count = _counts_of(counts, c, t, i)
                slope = simd.fma(count, simd.load(odds, c * FLOAT_LANES, FLOAT_LANES), slope)
            simd.store(slopes, t * n + i, slope)
    return float(simd.total(logs))
