"""Hash tables, look-ups and tallies of whole numbers."""

import numpy as np

from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.compiler import Array, helper, kernel

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio

FEW = 16  # up to here, a comparison of vectors for each entry beats a look-up for each pixel
LANES, DOUBLES = 128, 8


@helper
def scramble(value: int) -> np.uint64:
    """A 64-bit hash whose sums hardly ever collide."""
    mixed = (np.uint64(value) + np.uint64(1)) * GOLDEN
    return (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


@helper
def find(keys: Array, slots: Array, key: np.uint64) -> np.uint64:
    """Where in `slots` a key is, or would go."""
    last = np.uint64(len(slots) - 1)
    slot = ((np.uint64(key) * GOLDEN) >> np.uint64(40)) & last
    while slots[slot] and keys[slots[slot] - np.uint64(1)] != key:
        slot = (slot + np.uint64(1)) & last
    return slot


@kernel
def empty_slots(entries: int) -> Array:
    size = 64
    while size < 2 * entries:
        size *= 2
    return memory.zeros(size, np.uint32)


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


@helper
def _add_class(values: Array, ids: Array, label: int, sums: Array) -> None:
    """Put one class's count, deviations and squares into `sums`, whose last entry they deviate from."""
    nothing = simd.splat(np.float64(0), DOUBLES)
    count = total = squares = nothing
    for at in range(0, len(ids), DOUBLES):
        is_own = simd.convert(simd.load_within(ids, at, DOUBLES), np.int64) == label
        deviation = simd.where(is_own, simd.load_within(values, at, DOUBLES) - sums[3], 0.0)
        count, total = count + simd.where(is_own, nothing + 1.0, 0.0), total + deviation
        squares = simd.fma(deviation, deviation, squares)
    sums[0], sums[1], sums[2] = simd.total(count), simd.total(total), simd.total(squares)


@kernel
def class_moments(values: Array, ids: Array, means: Array, squares: Array) -> None:
    """Fill `means` and `squares` (the sums of squared deviations) for each id from 1."""
    # Measured from a member of the class, so that a large mean costs no digits.
    sums, is_few = memory.zeros((len(means), 4), np.float64), len(means) <= FEW // 2
    for label in range(1, len(means) if is_few else 0):
        for at in range(0, len(ids), DOUBLES):
            members = simd.to_bits(simd.load_within(ids, at, DOUBLES) == label)
            if members:
                sums[label, 3] = values[at + simd.lowest_bit(members)]
                _add_class(values, ids, label, sums[label])
                break
    for i in range(0 if is_few else len(ids)):
        k = ids[i]
        if sums[k, 0] == 0:
            sums[k, 3] = values[i]
        deviation = values[i] - sums[k, 3]
        sums[k, 0] += 1
        sums[k, 1] += deviation
        sums[k, 2] += deviation * deviation
    for k in range(1, len(means)):
        shift = sums[k, 1] / (sums[k, 0] + (sums[k, 0] == 0))
        spread = sums[k, 2] - shift * sums[k, 1]
        means[k], squares[k] = sums[k, 3] + shift, 0.0 if spread < 0 else spread
