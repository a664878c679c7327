"""Counting the specks of a class map, and how alike its pixels are. The map is flat, with 0 where masked."""

import numpy as np

from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, Vector
from bayesmorph.kernels.compiler import Array, helper, kernel

TABLES = 4  # they take turns, since an increment must wait for the last one of the same count


@helper
def matches(ids: Array, at: int, steps: Array, wanted: Vector) -> Vector:
    """Return how many of the pixels at these flat `steps` from each of a vector's have the id `wanted`."""
    count = simd.splat(np.uint8(0), BYTE_LANES)
    for step in steps:
        simd.keep_rolled()
        count = simd.where(simd.load(ids, at + step, BYTE_LANES) == wanted, count + 1, count)
    return count


@kernel
def find_specks(ids: Array, steps: Array, flags: Array) -> tuple[Array, int, int]:
    """Return the places of the specks, how many pixels lie on an edge, and how many of those are alone.

    A speck lies on an edge, and has at most one neighbour of its class at the flat `steps`; a line's pixel
    has two. The first plane of `flags` gets 255 for the specks, and the second for all used pixels.
    """
    places = memory.empty(len(ids), np.int64)
    specks = edge_pixels = lone_pixels = 0
    nothing = simd.splat(np.uint8(0), BYTE_LANES)
    for i in range(0, len(ids), BYTE_LANES):
        own = simd.load(ids, i, BYTE_LANES)
        alike = matches(ids, i, steps, own)
        masked = matches(ids, i, steps, own ^ own)  # zeros, in the type of the ids
        on_edge = (own != 0) & (alike + masked < len(steps))
        edge_pixels += simd.count_bits(simd.to_bits(on_edge))
        lone_pixels += simd.count_bits(simd.to_bits(on_edge & (alike == 0)))
        is_speck = on_edge & (alike <= 1)
        simd.store(flags, i, simd.where(is_speck, 255, nothing))
        simd.store(flags, len(ids) + i, simd.where(own != 0, 255, nothing))
        bits = simd.to_bits(is_speck)
        while bits:
            places[specks] = i + simd.lowest_bit(bits)
            specks += 1
            bits = simd.without_lowest_bit(bits)
    return places[:specks], edge_pixels, lone_pixels


@kernel
def tally_pairs(ids: Array, steps: Array, wanted: Array, classes: int) -> Array:
    """Return how many pairs have class c at n of the flat `steps` and m times themselves, as [c, 3 * n + m].

    A pair is a `wanted` pixel and the next, if that is used. It counts only if less than a quarter of its
    surroundings are masked, or else they say too little. The counts come as `TABLES` tables, to be added up.
    """
    counts = memory.zeros((TABLES, classes, 3 * len(steps) + 3), np.int32)
    cells = memory.empty(BYTE_LANES, np.uint8)
    for i in range(0, len(ids), BYTE_LANES):
        left, right = simd.load(ids, i, BYTE_LANES), simd.load(ids, i + 1, BYTE_LANES)
        is_pair = (simd.load(wanted, i, BYTE_LANES) != 0) & (right != 0)
        masked = matches(ids, i, steps, left ^ left)  # zeros, in the type of the ids
        pairs = simd.to_bits(is_pair & (masked < len(steps) // 4))
        for c in range(np.uint64(classes if pairs else 0)):
            own = simd.splat(ids.dtype.type(c + 1), BYTE_LANES)
            cell = 3 * matches(ids, i, steps, own)
            cell = simd.where(left == own, cell + 1, cell)
            cell = simd.where(right == own, cell + 1, cell)
            simd.store(cells, 0, cell)
            # Most pairs lie far from the class or deep inside it, and those are counted all at once.
            far = pairs & simd.to_bits(cell == 0)
            deep = pairs & simd.to_bits(cell == 3 * len(steps) + 2)
            counts[0, c, 0] += simd.count_bits(far)
            counts[0, c, -1] += simd.count_bits(deep)
            others = pairs ^ far ^ deep
            while others:
                lane = np.uint64(simd.lowest_bit(others))
                counts[lane % np.uint64(TABLES), c, cells[lane]] += 1
                others = simd.without_lowest_bit(others)
    return counts


@kernel
def count_differing(ids: Array, step: int, between: int) -> tuple[int, int]:
    """Return how many pairs of used pixels, a flat `step` apart, differ; and how many there are.

    The pixel that is `between` places on from the first must be used too.
    """
    differing = pairs = 0
    for i in range(0, len(ids), BYTE_LANES):
        first, second = simd.load(ids, i, BYTE_LANES), simd.load(ids, i + step, BYTE_LANES)
        is_pair = (first != 0) & (second != 0) & (simd.load(ids, i + between, BYTE_LANES) != 0)
        pairs += simd.count_bits(simd.to_bits(is_pair))
        differing += simd.count_bits(simd.to_bits(is_pair & (first != second)))
    return differing, pairs
