"""The Potts model on labels: how neighbours split into classes, ICM sweeps, and Swendsen-Wang draws."""

import numpy as np

from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, Vector
from bayesmorph.kernels.compiler import Array, helper, kernel
from bayesmorph.kernels.graphs import root_of, unite
from bayesmorph.kernels.tables import empty_slots, find, scramble

LANES = simd.REGISTER_BYTES
Offsets = tuple[int, ...]  # the flat steps to a pixel's neighbours, in reading order
_IS_ODD = np.arange(LANES, dtype=np.uint8) % 2


@helper
def _uniform(labels: Array, centres: Array, offsets: Offsets, at: int) -> np.uint64:
    """Return a word with a bit for each used centre from `at` on that equals all of its neighbours."""
    own = simd.load(centres, at, BYTE_LANES)
    alike = own != 0
    for offset in offsets:
        alike &= simd.load(labels, at + offset, BYTE_LANES) == own
    return np.uint64(simd.to_bits(alike))


@helper
def _most_cases(classes: int, neighbours: int) -> float:
    """Return how many ways there are to choose a centre's class, and its neighbours' in no order."""
    ways = 1.0 * classes
    for j in range(1, min(classes, neighbours) + 1):
        ways *= (max(classes, neighbours) + j) / j
    return ways


@kernel
def neighbour_splits(
    labels: Array, centres: Array, offsets: Offsets, classes: int
) -> tuple[Array, Array, Array]:
    """Return, for each distinct case: its pixels, the neighbours equal to the centre, and the split.

    `splits[case, u]` is the number of classes that have u neighbours. The arrays are flat with a masked (0)
    border, and `BYTE_LANES` more zeros at the end. Pixels with centre 0 are left out.
    """
    neighbours = len(offsets)
    # With few classes there are few cases, and a small table stays in cache.
    most = int(min(len(labels), _most_cases(classes, neighbours) + 2))
    slots = empty_slots(most)
    keys = memory.empty(most, np.uint64)
    pixels = memory.zeros(most, np.int64)
    example = memory.empty(most, np.int64)
    hashes = memory.empty(classes + 1, np.uint64)
    for label in range(classes + 1):
        hashes[label] = scramble(label)
    cases = inner_pixels = 0
    for start in range(offsets[-1], len(labels) - offsets[-1] - BYTE_LANES, BYTE_LANES):
        # Most pixels lie inside regions. They are one case, which is counted without a look-up.
        uniform = _uniform(labels, centres, offsets, start)
        others = simd.to_bits(simd.load(centres, start, BYTE_LANES) != 0) & ~uniform
        inner_pixels += simd.count_bits(uniform)
        while others:
            at = start + simd.lowest_bit(others)
            others = simd.without_lowest_bit(others)
            key = np.uint64(centres[np.uint64(at)])
            for offset in offsets:
                key += hashes[labels[np.uint64(at + offset)]]
            slot = find(keys, slots, key)
            if not slots[slot]:
                keys[cases] = key
                example[cases] = at
                cases += 1
                slots[slot] = cases
            pixels[slots[slot] - np.uint64(1)] += 1

    # Cases that differ only in the names of their labels are one.
    slots = empty_slots(cases)
    votes = memory.zeros(classes + 1, np.int64)
    weights = memory.zeros(cases + 1, np.float64)
    equal = memory.zeros(cases + 1, np.int64)
    splits = memory.zeros((cases + 1, neighbours + 1), np.float64)
    merged = 0
    for case in range(cases):
        at = example[case]
        for offset in offsets:
            votes[labels[at + offset]] += 1
        equal[merged] = votes[centres[at]]
        votes[0] = 0
        key = np.uint64(equal[merged])
        for u in range(neighbours + 1):
            splits[merged, u] = 0
        splits[merged, 0] = classes
        for offset in offsets:
            u = votes[labels[at + offset]]
            if u:
                key += scramble(u)
                splits[merged, u] += 1
                splits[merged, 0] -= 1
                votes[labels[at + offset]] = 0
        slot = find(keys, slots, key)
        if not slots[slot]:
            keys[merged] = key
            merged += 1
            slots[slot] = merged
        weights[slots[slot] - np.uint64(1)] += pixels[case]
    if inner_pixels:
        weights[merged] = inner_pixels
        equal[merged] = neighbours
        for u in range(neighbours):
            splits[merged, u] = 0
        splits[merged, 0] = classes - 1
        splits[merged, neighbours] = 1
        merged += 1
    return weights[:merged], equal[:merged], splits[:merged]


@helper
def _next_candidate(labels: Array, at: int, offsets: Offsets, likeliest: Array, place: int, last: int) -> int:
    """Return the first id after `last` that could win in some lane, or a number above 255 if none could.

    Only a neighbour's id or the likeliest one can win. Without `likeliest`, every id is tried.
    """
    if not len(likeliest):
        return last + 1
    # Ids up to the last wrap round to the far end.
    gaps = simd.load(likeliest, place, LANES) - (last + 1)
    for offset in offsets:
        gaps = simd.minimum(gaps, simd.load(labels, at + offset, LANES) - (last + 1))
    return last + 1 + int(simd.least(gaps))


@helper
def _conditional_modes(
    labels: Array, at: int, offsets: Offsets, scores: Array, likeliest: Array, place: int, beta: np.float32
) -> Vector:
    """Return, for a vector of pixels, the id with the greatest log density + β × neighbours."""
    top = simd.splat(np.float32(-np.inf), LANES)
    best = simd.splat(np.int32(1), LANES)
    label = _next_candidate(labels, at, offsets, likeliest, place, 0)
    while label <= len(scores):
        votes = simd.splat(np.uint8(0), LANES)
        for offset in offsets:
            votes = simd.where(simd.load(labels, at + offset, LANES) == label, votes + 1, votes)
        density = simd.load(scores, (label - 1) * scores.shape[1] + place, LANES)
        score = simd.fma(simd.convert(votes, np.float32), beta, density)
        best = simd.where(score > top, label, best)
        top = simd.maximum(score, top)
        label = _next_candidate(labels, at, offsets, likeliest, place, label)
    return shuffles.as_bytes(best)


@kernel
def icm_sweep(
    labels: Array, offsets: Offsets, scores: Array, likeliest: Array, columns: int, deep: int, beta: float
) -> None:
    """Update each coding set of `labels` in turn, from the log densities `scores`.

    `labels` is (z, y, x) with a masked (0) border, which it has along z only if `deep`, and rows filled with
    0 to whole vectors. `scores` is (classes, pixels + `LANES`), for the bare image of `columns` columns.
    `likeliest` holds the best id at each of those places; if it is empty, every class is tried.
    """
    slices = labels.shape[0] - 2 * deep
    rows = labels.shape[1] - 2
    width = labels.shape[2]
    weight = np.float32(beta)
    for parity in range(4):
        for z in range(parity >> 1, slices, 2):
            for y in range(parity & 1, rows, 2):
                row = ((z + deep) * (rows + 2) + y + 1) * width + 1
                first = (z * rows + y) * columns
                for odd in range(2):
                    is_due = simd.load(_IS_ODD, 0, LANES) == odd
                    # A vector is stored a step late, since a load that overlaps a fresh store waits for it.
                    pending = simd.load(labels, row, LANES)
                    pending_at = row
                    for x in range(0, columns, LANES):
                        before = simd.load(labels, row + x, LANES)
                        best = _conditional_modes(
                            labels, row + x, offsets, scores, likeliest, first + x, weight
                        )
                        simd.store(labels, pending_at, pending)
                        pending = simd.where(is_due & (before != 0), best, before)
                        pending_at = row + x
                    simd.store(labels, pending_at, pending)


@kernel
def swendsen_wang(labels: Array, first: Array, second: Array, bonds: Array, colours: Array) -> int:
    """Join the equal pairs that have a bond, and give each cluster the colour of its first site.

    Pair e is the sites `first[e]` and `second[e]`. Returns how many pairs are equal afterwards.
    """
    parents = memory.empty(len(labels), np.int64)
    for site in range(len(labels)):
        parents[site] = site
    for e in range(len(first)):
        if bonds[e] and labels[first[e]] == labels[second[e]]:
            unite(first[e], second[e], parents)
    for site in range(len(labels)):
        labels[site] = colours[root_of(site, parents)]
    equal = 0
    for e in range(len(first)):
        equal += labels[first[e]] == labels[second[e]]
    return equal
