"""Look-ups and tallies of whole numbers."""

import numpy as np

from bayesmorph.kernels.compiler import Array, helper, kernel

CHUNK = 4096  # stays in the first-level cache
FEW = 16  # up to here, a vector pass for each entry beats a look-up for each pixel


@helper
def scramble(value: int) -> np.uint64:
    """A 64-bit hash whose sums hardly ever collide."""
    mixed = (np.uint64(value) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


@helper
def _slot(keys: Array, slots: Array, key: np.uint64) -> np.uint64:
    """Where in `slots` (0, or 1 + an index into `keys`) a key is, or would go."""
    last = np.uint64(len(slots) - 1)
    slot = ((np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(40)) & last
    while slots[slot] and keys[slots[slot] - np.uint64(1)] != key:
        slot = (slot + np.uint64(1)) & last
    return slot


@helper
def _empty_slots(entries: int) -> Array:
    size = 64
    while size < 2 * entries:
        size *= 2
    return np.zeros(size, np.uint32)


@kernel
def encode(values: Array, valid: Array, codes: Array, known: int, ids: Array) -> int:
    """Give each value 1 + its place in `codes[:known]`, and 0 where `valid` (which may be empty) is false.

    New values are appended to `codes` as they come. Returns how many there are then, or -1 if too many.
    """
    slots = _empty_slots(len(codes))
    for k in range(known):
        slots[_slot(codes, slots, codes[k])] = k + 1
    for start in range(0, len(values), CHUNK):
        chunk, out, used = (
            values[start : start + CHUNK],
            ids[start : start + CHUNK],
            valid[start : start + CHUNK],
        )
        for i in range(len(out)):
            out[i] = 0
        for k in range(known if known <= FEW else 0):
            code, number = codes[k], ids.dtype.type(k + 1)
            for i in range(len(chunk)):
                out[i] = number if chunk[i] == code else out[i]
        unknown = False
        if len(used):
            for i in range(len(out)):
                unknown |= used[i] & (out[i] == 0)
                out[i] *= used[i]
        else:
            for i in range(len(out)):
                unknown |= out[i] == 0
        for i in range(len(chunk) if unknown else 0):
            if len(used) and not used[i]:
                continue
            slot = _slot(codes, slots, chunk[i])
            if not slots[slot]:
                if known == len(codes):
                    return -1
                codes[known] = chunk[i]
                known += 1
                slots[slot] = known
            out[i] = slots[slot]
    return known


@kernel
def look_up(indices: Array, table: Array, out: Array) -> None:
    """`out = table[indices]`, fast where the table has few steps."""
    steps, count = np.empty(FEW, indices.dtype), 0
    for k in range(1, len(table)):
        if table[k] != table[k - 1]:
            steps[min(count, FEW - 1)] = k
            count += 1
    if count > FEW:
        for i in range(len(indices)):
            out[i] = table[indices[i]]
        return
    for start in range(0, len(indices), CHUNK):
        chunk, part, first = indices[start : start + CHUNK], out[start : start + CHUNK], table[0]
        for i in range(len(part)):
            part[i] = first
        for k in range(count):
            step, entry = steps[k], table[steps[k]]
            for i in range(len(chunk)):
                part[i] = entry if chunk[i] >= step else part[i]


@kernel
def histogram(indices: Array, size: int) -> Array:
    counts = np.zeros(size, np.int64)
    for i in range(len(indices)):
        counts[indices[i]] += 1
    return counts


@kernel
def class_moments(values: Array, ids: Array, means: Array, squares: Array) -> None:
    """Fill the zeroed `means` and `squares` (the sums of squared deviations) for each id."""
    counts, firsts = np.zeros(len(means)), np.zeros(len(means))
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


@kernel
def neighbour_splits(
    labels: Array, centres: Array, offsets: Array, classes: int
) -> tuple[Array, Array, Array]:
    """How the neighbours of each pixel split into labels: all that a Potts criterion needs.

    The arrays are flat with a masked (0) border; pixels with centre 0 are left out. For each distinct case it
    gives the number of pixels, the neighbours equal to the centre, and in `splits[case, u]` the number of
    classes that have u neighbours.
    """
    reach, most = offsets[-1], len(labels)
    # With few classes there are few cases, and a small table stays in cache.
    bound = 1.0 * classes
    for j in range(1, min(classes, len(offsets)) + 1):
        bound *= (max(classes, len(offsets)) + j) / j
    most = int(min(most, bound + 2))
    slots, keys = _empty_slots(most), np.empty(most, np.uint64)
    pixels, example = np.zeros(most, np.int64), np.empty(most, np.int64)
    hashes, sums, cases = np.empty(len(labels), np.uint64), np.empty(CHUNK // 4, np.uint64), 0
    for i in range(len(labels)):
        hashes[i] = scramble(labels[i])
    for start in range(reach, len(labels) - reach, len(sums)):
        own = centres[start : min(start + len(sums), len(labels) - reach)]
        for i in range(len(own)):
            sums[i] = own[i]
        for offset in offsets:
            around = hashes[start + offset :]
            for i in range(len(own)):
                sums[i] += around[i]
        for i in range(len(own)):
            if own[i]:
                slot = _slot(keys, slots, sums[i])
                if not slots[slot]:
                    keys[cases], example[cases] = sums[i], start + i
                    cases += 1
                    slots[slot] = cases
                pixels[slots[slot] - np.uint64(1)] += 1

    # Cases that differ only in the names of their labels are one.
    slots, merged, votes = _empty_slots(cases), 0, np.zeros(classes + 1, np.int64)
    weights, equal = np.zeros(cases), np.zeros(cases, np.int64)
    splits = np.zeros((cases, len(offsets) + 1))
    for case in range(cases):
        at = example[case]
        for offset in offsets:
            votes[labels[at + offset]] += 1
        votes[0], equal[merged] = 0, votes[centres[at]]
        key = np.uint64(equal[merged])
        for u in range(len(offsets) + 1):
            splits[merged, u] = 0 if u else classes
        for offset in offsets:
            u = votes[labels[at + offset]]
            if u:
                key += scramble(u)
                splits[merged, u] += 1
                splits[merged, 0] -= 1
                votes[labels[at + offset]] = 0
        slot = _slot(keys, slots, key)
        if not slots[slot]:
            keys[merged] = key
            merged += 1
            slots[slot] = merged
        weights[slots[slot] - np.uint64(1)] += pixels[case]
    return weights[:merged], equal[:merged], splits[:merged]
