"""A log-linear prior on the counts of a stencil.

A *plane* is a flat, padded image of bytes in which bit c marks the pixels of one of eight classes. So one run
of the stencil's circuit counts for all eight, and gives bytes in which bit c is a bit of class c's count.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from bayesmorph.kernels import simd
from bayesmorph.kernels.circuits import Traced
from bayesmorph.kernels.compiler import Array, aligned_zeros, kernel
from bayesmorph.kernels.simd import BYTE_LANES, FLOAT_LANES
from bayesmorph.kernels.stencils import Stencil

GROUP = 8


@simd.intrinsic
def _count(_: Any, plane: Any, at: Any, stencil: Any, bits: Any, start: Any, step: Any) -> Any:
    """Run the stencil on the vector at `at`, and store its bits `step` apart from `start` on."""
    word = ir.IntType(64)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        slice_step, row_step = (builder.extract_value(values[2], i) for i in (0, 1))

        first = context.make_array(bits)(context, builder, values[3]).data

        @cache
        def tap(z: int, y: int, x: int) -> Traced:
            row = builder.add(builder.mul(slice_step, word(z)), builder.mul(row_step, word(y)))
            index = builder.add(builder.add(values[1], row), word(x))
            pointer = simd.address(context, builder, plane, values[0], index, BYTE_LANES)
            return Traced(builder, builder.load(pointer, align=1))

        wires = [wire for number in stencil.instance_class.terms(tap).values() for wire in number]
        end = builder.block
        for place, wire in enumerate(wires):
            # Stored as soon as it is known, a bit frees its register.
            builder.position_after(wire.value)
            index = builder.add(values[4], builder.mul(values[5], word(place)))
            pointer = builder.bitcast(builder.gep(first, [index]), wire.value.type.as_pointer())
            builder.store(wire.value, pointer, align=1)
        builder.position_at_end(end)
        return context.get_dummy_value()

    return types.none(plane, types.intp, stencil, bits, types.intp, types.intp), lower


@kernel
def mark(ids: Array, first: int, plane: Array) -> bool:
    """The plane of the eight ids from `first` on. Says whether any occurs."""
    seen = simd.splat(np.uint8(0), BYTE_LANES)
    for i in range(0, len(ids), BYTE_LANES):
        labels, marks = simd.load(ids, i, BYTE_LANES) - first, simd.splat(np.uint8(0), BYTE_LANES)
        for c in range(GROUP):
            marks = simd.where(labels == c, 1 << c, marks)
        marks = simd.where(simd.load(ids, i, BYTE_LANES) == 0, 0, marks)
        simd.store(plane, i, marks)
        seen |= marks
    return bool(simd.to_bits(seen != 0))


@kernel
def count_bits(plane: Array, stencil: Stencil, start: int, stop: int, bits: Array) -> None:
    """Fill `bits[:, start:stop]`."""
    for i in range(start, stop, BYTE_LANES):
        _count(plane, i, stencil, bits, i, bits.shape[1])


@kernel
def gather_counts(bits: Array, places: Array, terms: Array, shifts: Array, counts: Array) -> None:
    """Add up the bits at `places` into the zeroed `counts` (classes, terms, places)."""
    picked = np.empty(len(places), np.uint8)
    for j in range(len(terms)):
        row = bits[j]
        for i in range(len(places)):
            picked[i] = row[places[i]]
        for c in range(len(counts)):
            total, mask, value = counts[c, terms[j]], np.uint8(1 << c), np.uint8(1 << shifts[j])
            for i in range(len(places)):
                total[i] += value if picked[i] & mask else np.uint8(0)


@kernel
def contest(
    plane: Array, stencil: Stencil, start: int, stop: int, weights: Array, presence: int, guard: int,
    offsets: Array, first: int, observed: Array, loyalties: Array, best: Array, winners: Array,
    scores: Array,
) -> None:  # fmt: skip
    """Let the plane's classes, which have the ids from `first` on, challenge the `winners` so far.

    A score is a class's offset, plus the `weights` of its bits, plus its loyalty where it is the
    `observed` class. The sums wrap round, so weights may be negative. Any other class
    needs the bit `presence`, and the observed one wins if it has the bit `guard`, unless those are negative.
    `best` keeps the winners' scores between planes, and `scores` gets all; either may be empty.
    """
    simd.align_stack()
    bits, classes = aligned_zeros(len(weights) * BYTE_LANES, np.uint8), len(offsets)
    nothing = simd.splat(np.uint8(0), BYTE_LANES)
    # Bits of no weight are left out, and the others' weights are spread over the lanes once.
    places, lanes, active = np.empty(len(weights), np.int64), aligned_zeros(len(bits), np.uint8), 0
    for j in range(len(weights)):
        places[active] = j * BYTE_LANES
        simd.store(lanes, active * BYTE_LANES, nothing + weights[j])
        active += weights[j] != 0
    sums = aligned_zeros((GROUP + 1) * BYTE_LANES, np.uint8)
    for i in range(start, stop, BYTE_LANES):
        _count(plane, i, stencil, bits, 0, BYTE_LANES)
        seen, top, winner = simd.load(observed, i, BYTE_LANES), nothing, simd.load(observed, i, BYTE_LANES)
        if first > 1:
            top, winner = simd.load(best, i, BYTE_LANES), simd.load(winners, i, BYTE_LANES)
        present = simd.load(bits, presence * BYTE_LANES, BYTE_LANES) if presence >= 0 else nothing + 255
        safe = simd.load(bits, guard * BYTE_LANES, BYTE_LANES) if guard >= 0 else nothing
        # Three classes at a time share the loads.
        for c in range(0, classes, 3):
            one = two = three = nothing
            masks = nothing + (1 << c), nothing + (2 << c), nothing + (4 << c)
            for j in range(np.uint64(active)):
                bit = simd.load(bits, places[j], BYTE_LANES)
                weight = simd.load(lanes, np.int64(j) * BYTE_LANES, BYTE_LANES)
                one = simd.where((bit & masks[0]) != 0, one + weight, one)
                two = simd.where((bit & masks[1]) != 0, two + weight, two)
                three = simd.where((bit & masks[2]) != 0, three + weight, three)
            simd.store(sums, c * BYTE_LANES, one)
            simd.store(sums, (c + 1) * BYTE_LANES, two)
            simd.store(sums, (c + 2) * BYTE_LANES, three)
        for c in range(classes):
            score, is_seen = simd.load(sums, c * BYTE_LANES, BYTE_LANES) + offsets[c], seen == first + c
            loyal = simd.where((safe & (1 << c)) != 0, 255, score + loyalties[c])
            if len(scores):
                simd.store(scores, c * scores.shape[1] + i, simd.where(is_seen, loyal, score))
            score = simd.where(is_seen, loyal, simd.where((present & (1 << c)) != 0, score, 0))
            winner = simd.where((score > top) | (is_seen & (score == top)), first + c, winner)
            top = simd.maximum(top, score)
        if len(best):
            simd.store(best, i, top)
        simd.store(winners, i, simd.where(seen == 0, 0, winner))


@kernel
def predict(
    counts: Array, observed: Array, weights: Array, offsets: Array, chances: Array, slopes: Array
) -> None:
    """The prior's `chances` of each pixel's `observed` class (from 0), and the `slopes` of their logs.

    `slopes` has a row for each weight, then one for each of the first offsets.
    """
    (classes, _, n), terms = counts.shape, len(weights)
    odds = np.empty((classes, FLOAT_LANES), np.float32)
    nothing = simd.splat(np.float32(0), FLOAT_LANES)
    for i in range(0, n, FLOAT_LANES):
        top, seen = nothing - 1e30, simd.load(observed, i, FLOAT_LANES)
        for c in range(classes):
            score = nothing + offsets[c]
            for t in range(terms):
                count = simd.load(counts, (c * counts.shape[1] + t) * n + i, FLOAT_LANES)
                score = simd.fma(simd.convert(count, np.float32), weights[t], score)
            simd.store(odds, c * FLOAT_LANES, score)
            top = simd.maximum(top, score)
        total = own = nothing
        for c in range(classes):
            value = simd.exp(simd.maximum(simd.load(odds, c * FLOAT_LANES, FLOAT_LANES) - top, -30.0))
            simd.store(odds, c * FLOAT_LANES, value)
            total, own = total + value, simd.where(seen == c, value, own)
        share = 1.0 / total
        simd.store(chances, i, own * share)
        for c in range(classes):
            surprise = (
                simd.where(seen == c, nothing + 1.0, 0.0)
                - simd.load(odds, c * FLOAT_LANES, FLOAT_LANES) * share
            )
            simd.store(odds, c * FLOAT_LANES, surprise)
            if terms + c < len(slopes):
                simd.store(slopes, (terms + c) * n + i, surprise)
        for t in range(terms):
            slope = nothing
            for c in range(classes):
                count = simd.convert(
                    simd.load(counts, (c * counts.shape[1] + t) * n + i, FLOAT_LANES), np.float32
                )
                slope = simd.fma(count, simd.load(odds, c * FLOAT_LANES, FLOAT_LANES), slope)
            simd.store(slopes, t * n + i, slope)
