"""Look-ups and tallies of whole numbers."""

import numpy as np

from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.compiler import Array, helper, kernel
from bayesmorph.kernels.hashing import empty_slots, find

FEW = 16  # up to here, a comparison of vectors for each entry beats a look-up for each pixel
LANES = 128


@helper
def _encode_known(values: Array, valid: Array, codes: Array, known: int, ids: Array, at: int) -> bool:
    """Encode a vector, and say whether all of its values were known."""
    pixels, found = simd.load(values, at, LANES), simd.splat(ids.dtype.type(0), LANES)
    for k in range(np.uint64(known)):
        found = simd.where(pixels == codes[k], k + np.uint64(1), found)
    simd.prefetch(values, at)
    settled = found  # as numbers: without AVX-512, a vector of booleans is slow to carry past a branch
    if len(valid):
        used = simd.load(valid, at, LANES) != 0
        found, settled = simd.where(used, found, 0), simd.where(used, found, 1)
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
    """`out = table[indices]`, fast where the table has few steps."""
    steps, count = memory.empty(FEW, indices.dtype), 0
    for k in range(1, len(table)):
        if table[k] != table[k - 1]:
            steps[min(count, FEW - 1)] = k
            count += 1
    done = len(indices) // LANES * LANES if count <= FEW else 0
    for at in range(0, done, LANES):
        part, found = simd.load(indices, at, LANES), simd.splat(table[0], LANES)
        for k in range(np.uint64(count)):
            found = simd.where(part >= steps[k], table[steps[k]], found)
        simd.store(out, at, found)
        simd.prefetch(indices, at)
        simd.prefetch(out, at)
    for i in range(np.uint64(done), np.uint64(len(indices))):
        out[i] = table[indices[i]]


@kernel
def histogram(indices: Array, size: int) -> Array:
    counts = memory.zeros(size, np.int64)
    for i in range(len(indices)):
        counts[indices[i]] += 1
    return counts


@kernel
def class_moments(values: Array, ids: Array, means: Array, squares: Array) -> None:
    """Fill the zeroed `means` and `squares` (the sums of squared deviations) for each id."""
    counts, firsts = memory.zeros(len(means), np.float64), memory.zeros(len(means), np.float64)
    for i in range(len(ids)):
        k = ids[i]
        # Measured from a member of the class, so that a large mean costs no digits.
        if counts[k] == 0:
            firsts[k] = values[i]
        deviation = values[i] - firsts[k]
        counts[k] += 1
        means[k] += deviation
        squares[k] += deviation * deviation
    for k in range(1, len(means)):
        shift = means[k] / max(counts[k], 1)
        means[k], squares[k] = firsts[k] + shift, max(squares[k] - shift * means[k], 0)
