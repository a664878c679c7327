"""ICM sweeps on labels held one bit to a pixel.

`planes[s, b]` is bit b of the labels of coding set s, the pixels with one parity of (z, y, x). It is a flat
run of 64-bit words, with masked (0) pixels around each row and slice, so that a neighbour of all the pixels
of a set is another set at a constant offset. `layout` is (first word, words in a row, words in a slice).
"""

from typing import Any

import numpy as np

from bayesmorph.kernels.codegen import gates, memory, shuffles, simd
from bayesmorph.kernels.codegen.gates import WORDS as WORDS
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array, Triple, helper, kernel

SPAN = 128  # pixels of a row that fill a word of each column parity
Patterns = tuple[Any, ...]  # one for each plane, in the type of the pixels


@kernel
def sweep(
    current: Array,
    observed: Array,
    bits: tuple[int, ...],
    near: tuple[tuple[int, ...], ...],
    far: tuple[tuple[int, ...], ...],
    ranks: tuple[int, ...],
    margin: int,
    changed: Array,
    repeats: int,
) -> bool:
    """Update each coding set in turn, up to `repeats` times, and return whether the last sweep changed any.

    The lengths of the tuples pick the circuit. `bits` holds the offset of each plane. For each set, `near`
    holds the offsets of the neighbours that line up with it, and `far` of those one bit to the side. Several
    `ranks` mean a plane for each of that many classes. `changed` is zeroed scratch: a byte for each `WORDS`
    words, and 128 to spare.
    """
    simd.align_stack()
    sets, depth, length = current.shape
    vectors = (length - 2 * margin) // WORDS
    due = np.ones(vectors + BYTE_LANES, np.uint8)
    is_changing = True
    for repeat in range(repeats):
        is_changing = False
        for s in range(sets):
            first = s * depth * length + margin
            first_flag = first // WORDS
            if repeat:
                # Only a vector with a neighbour that has changed can change again.
                for v in range(0, vectors, BYTE_LANES):
                    beside_change = simd.splat(np.uint8(0), BYTE_LANES)
                    for offset in near[s] + far[s]:
                        at = first_flag + v + offset // WORDS
                        beside_change |= simd.load(changed, at, BYTE_LANES)
                        beside_change |= simd.load(changed, at + 1, BYTE_LANES)
                    simd.store(due, v, beside_change)
            lined_up, aside = near[s], far[s]
            shift = 1 if s % 2 else 63
            for v in range(vectors):
                has_changed = due[v] != 0 and gates.update(
                    current, observed, first + v * WORDS, bits, lined_up, aside, shift, ranks
                )
                changed[first_flag + v] = has_changed
                is_changing |= has_changed
        if not is_changing:
            break
    return is_changing


@helper
def _row_start(sets: int, size: int, layout: Triple, z: int, y: int) -> int:
    """Return the first word of a row's even columns, where each coding set has `size` words."""
    first_word, row_words, slice_words = layout
    deep = sets // 8  # without neighbours in depth, slices need no parity
    coding_set = (z & deep) * 4 + (y & 1) * 2
    return coding_set * size + first_word + (z >> deep) * slice_words + (y >> 1) * row_words


@kernel
def pack(values: Array, masks: Patterns, targets: Patterns, planes: Array, layout: Triple) -> bool:
    """Set plane b where `value & masks[b] == targets[b]`, and return whether every pixel got a bit."""
    sets, depth, length = planes.shape
    words = planes.reshape(-1)
    slices, rows, columns = values.shape
    tail = memory.zeros(SPAN, values.dtype)
    missing = np.uint64(0)
    for z in range(slices):
        for y in range(rows):
            word = _row_start(sets, depth * length, layout, z, y)
            row = (z * rows + y) * columns
            for x in range(0, columns, SPAN):
                evens = odds = ~np.uint64(0)  # the bits that stand for pixels of this row
                if row + x + SPAN <= values.size:
                    pixels = simd.load(values, row + x, SPAN)
                    simd.prefetch(values, row + x)
                else:
                    for i in range(min(SPAN, columns - x)):
                        tail[i] = values[z, y, x + i]
                    pixels = simd.load(tail, 0, SPAN)
                if x + SPAN > columns:
                    evens >>= np.uint64(64 - (columns - x + 1) // 2)
                    odds = evens >> np.uint64((columns - x) % 2)
                even, odd = shuffles.deinterleave(pixels)
                even_left, odd_left = evens, odds
                for b in range(len(targets)):
                    even_bits = simd.to_bits((even & masks[b]) == targets[b]) & evens
                    odd_bits = simd.to_bits((odd & masks[b]) == targets[b]) & odds
                    words[np.uint64(word + b * length)] = even_bits
                    words[np.uint64(word + (depth + b) * length)] = odd_bits
                    even_left &= ~even_bits
                    odd_left &= ~odd_bits
                missing |= even_left | odd_left
                word += 1
    return bool(missing == 0)


@kernel
def unpack(planes: Array, layout: Triple, targets: Patterns, corner: Triple, out: Array) -> None:
    """Fill `out` with the box that starts at `corner`: the OR of `targets[b]` over each pixel's bits."""
    sets, depth, length = planes.shape
    words = planes.reshape(-1)
    slices, rows, columns = out.shape
    edge = memory.zeros(SPAN, out.dtype)
    nothing = simd.load(edge, 0, 64)
    for z in range(slices):
        for y in range(rows):
            word = _row_start(sets, depth * length, layout, z + corner[0], y + corner[1]) + corner[2] // SPAN
            row = (z * rows + y) * columns
            for x in range(-(corner[2] % SPAN), columns, SPAN):
                even = odd = nothing
                for b in range(len(targets)):
                    target = nothing | targets[b]
                    even_bits = words[np.uint64(word + b * length)]
                    odd_bits = words[np.uint64(word + (depth + b) * length)]
                    even |= simd.where(simd.from_bits(even_bits), target, 0)
                    odd |= simd.where(simd.from_bits(odd_bits), target, 0)
                pixels = shuffles.interleave(even, odd)
                # What spills past the end of a row is overwritten by the next.
                if x >= 0 and row + x + SPAN <= out.size:
                    simd.store(out, row + x, pixels)
                    simd.prefetch(out, row + x)
                else:
                    simd.store(edge, 0, pixels)
                    for i in range(max(0, -x), min(SPAN, columns - x)):
                        out[z, y, x + i] = edge[i]
                word += 1
