"""Hash tables, look-ups and tallies of whole numbers.

A hash table is an array of keys in order of arrival, and one of slots. A slot holds 1 + a key's index, or 0.
"""

import numpy as np

from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.compiler import Array, helper, kernel

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio

FEW = 16  # up to here, a comparison of vectors for each entry beats a look-up for each pixel
LANES = 128
DOUBLES = 8  # the lanes of a vector of float64


@helper
def scramble(value: int) -> np.uint64:
    """Return a 64-bit hash of a number. Sums of such hashes hardly ever collide."""
    mixed = (np.uint64(value) + np.uint64(1)) * GOLDEN
    return (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


@helper
def find(keys: Array, slots: Array, key: np.uint64) -> np.uint64:
    """Return where in `slots` a key is, or would go."""
    last = np.uint64(len(slots) - 1)
    slot = ((np.uint64(key) * GOLDEN) >> np.uint64(40)) & last
    while slots[slot] and keys[slots[slot] - np.uint64(1)] != key:
        slot = (slot + np.uint64(1)) & last
    return slot


@kernel
def empty_slots(entries: int) -> Array:
    """Return the slots of a hash table for so many entries: a power of two, of which half stay free."""
    size = 64
    while size < 2 * entries:
        size *= 2
    return memory.zeros(size, np.uint32)


@helper
def _encode_known(values: Array, valid: Array, codes: Array, known: int, ids: Array, at: int) -> bool:
    """Store the ids of the vector at `at`, and return whether all of its used values were known."""
    pixels = simd.load(values, at, LANES)
    found = simd.splat(ids.dtype.type(0), LANES)
    for k in range(np.uint64(known)):
        found = simd.where(pixels == codes[k], k + np.uint64(1), found)
    simd.prefetch(values, at)
    settled = found  # as numbers: without AVX-512, a vector of booleans is slow to carry past a branch
    if len(valid):
        used = simd.load(valid, at, LANES) != 0
        settled = simd.where(used, found, 1)
        found = simd.where(used, found, 0)
    simd.store(ids, at, found)
    return bool(simd.least(settled))


@kernel
def encode(values: Array, valid: Array, codes: Array, known: int, ids: Array) -> int:
    """Give each value 1 + its place in `codes[:known]`, and 0 where `valid` (which may be empty) is false.

    New values are appended to `codes` as they come. Returns how many there are then, or -1 if too many.
    """
    slots = empty_slots(len(codes))
    for k in range(known):
        slots[find(codes, slots, codes[k])] = k + 1
    for start in range(0, len(values), LANES):
        stop = min(start + LANES, len(values))
        if known <= FEW and stop - start == LANES and _encode_known(values, valid, codes, known, ids, start):
            continue
        for i in range(np.uint64(start), np.uint64(stop)):
            if len(valid) and not valid[i]:
                ids[i] = 0
                continue
            slot = find(codes, slots, values[i])
            if not slots[slot]:
                if known == len(codes):
                    return -1
                codes[known] = values[i]
                known += 1
                slots[slot] = known
            ids[i] = slots[slot]
    return known


@kernel
def look_up(indices: Array, table: Array, out: Array) -> None:
    """Fill `out` with `table[indices]`. It is quickest where the table changes its value at few steps."""
    steps = memory.empty(FEW, indices.dtype)
    count = 0
    for k in range(1, len(table)):
        if table[k] != table[k - 1]:
            steps[min(count, FEW - 1)] = k
            count += 1
    done = len(indices) // LANES * LANES if count <= FEW else 0
    for at in range(0, done, LANES):
        part = simd.load(indices, at, LANES)
        found = simd.splat(table[0], LANES)
        for k in range(np.uint64(count)):
            found = simd.where(part >= steps[k], table[steps[k]], found)
        simd.store(out, at, found)
        simd.prefetch(indices, at)
        simd.prefetch(out, at)
    for i in range(np.uint64(done), np.uint64(len(indices))):
        out[i] = table[indices[i]]


@kernel
def histogram(indices: Array, size: int) -> Array:
    """Return how often each index below `size` occurs."""
    counts = memory.zeros(size, np.int64)
    for i in range(len(indices)):
        counts[indices[i]] += 1
    return counts


# The columns of a class's sums. Deviations count from a member's value, so that a large mean costs no digits.
COUNT, DEVIATIONS, SQUARES, MEMBER = range(4)


@helper
def _sum_one_class(values: Array, ids: Array, label: int, sums: Array) -> None:
    """Fill one class's row of sums, in a pass over vectors of the pixels."""
    for at in range(0, len(ids), DOUBLES):
        members = simd.to_bits(simd.load_within(ids, at, DOUBLES) == label)
        if members:
            sums[MEMBER] = values[at + simd.lowest_bit(members)]
            break
    else:
        return
    zeros = simd.splat(np.float64(0), DOUBLES)
    count = total = squares = zeros
    for at in range(0, len(ids), DOUBLES):
        is_own = simd.convert(simd.load_within(ids, at, DOUBLES), np.int64) == label
        deviation = simd.where(is_own, simd.load_within(values, at, DOUBLES) - sums[MEMBER], 0.0)
        count += simd.where(is_own, zeros + 1.0, 0.0)
        total += deviation
        squares = simd.fma(deviation, deviation, squares)
    sums[COUNT] = simd.total(count)
    sums[DEVIATIONS] = simd.total(total)
    sums[SQUARES] = simd.total(squares)


@helper
def _sum_all_classes(values: Array, ids: Array, sums: Array) -> None:
    """Fill every class's row of sums, a pixel at a time."""
    for i in range(len(ids)):
        k = ids[i]
        if sums[k, COUNT] == 0:
            sums[k, MEMBER] = values[i]
        deviation = values[i] - sums[k, MEMBER]
        sums[k, COUNT] += 1
        sums[k, DEVIATIONS] += deviation
        sums[k, SQUARES] += deviation * deviation


@kernel
def class_moments(values: Array, ids: Array, means: Array, squares: Array) -> None:
    """Fill `means` and `squares` (the sums of squared deviations) for each id from 1."""
    sums = memory.zeros((len(means), 4), np.float64)
    if len(means) <= FEW // 2:
        for label in range(1, len(means)):
            _sum_one_class(values, ids, label, sums[label])
    else:
        _sum_all_classes(values, ids, sums)
    for k in range(1, len(means)):
        shift = sums[k, DEVIATIONS] / sums[k, COUNT] if sums[k, COUNT] else 0.0
        spread = sums[k, SQUARES] - shift * sums[k, DEVIATIONS]
        means[k] = sums[k, MEMBER] + shift
        squares[k] = 0.0 if spread < 0 else spread
