"""The Potts model's statistics: how the neighbours of pixels split into labels, and Swendsen-Wang draws."""

import numpy as np

from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array, helper, kernel
from bayesmorph.kernels.tables import empty_slots, find, scramble


@helper
def _uniform(labels: Array, centres: Array, offsets: tuple[int, ...], at: int) -> np.uint64:
    """A bit for each used centre from `at` on that equals all of its neighbours."""
    own = simd.load(centres, at, BYTE_LANES)
    alike = own != 0
    for offset in offsets:
        alike &= simd.load(labels, at + offset, BYTE_LANES) == own
    return np.uint64(simd.to_bits(alike))


@kernel
def neighbour_splits(
    labels: Array, centres: Array, offsets: tuple[int, ...], classes: int
) -> tuple[Array, Array, Array]:
    """For each distinct case: its pixels, the neighbours equal to the centre, and the split.

    `splits[case, u]` is the number of classes that have u neighbours. The arrays are flat with a masked (0)
    border, and `BYTE_LANES` more zeros at the end. Pixels with centre 0 are left out.
    """
    # With few classes there are few cases, and a small table stays in cache.
    bound = 1.0 * classes
    for j in range(1, min(classes, len(offsets)) + 1):
        bound *= (max(classes, len(offsets)) + j) / j
    most = int(min(len(labels), bound + 2))
    slots, keys = empty_slots(most), memory.empty(most, np.uint64)
    pixels, example = memory.zeros(most, np.int64), memory.empty(most, np.int64)
    hashes, cases, inner = memory.empty(classes + 1, np.uint64), 0, 0
    for label in range(classes + 1):
        hashes[label] = scramble(label)
    for start in range(offsets[-1], len(labels) - offsets[-1] - BYTE_LANES, BYTE_LANES):
        # Most pixels lie inside regions. They are one case, which is counted without a look-up.
        uniform = _uniform(labels, centres, offsets, start)
        others = simd.to_bits(simd.load(centres, start, BYTE_LANES) != 0) & ~uniform
        inner += simd.count_bits(uniform)
        while others:
            at, others = start + simd.lowest_bit(others), others & (others - np.uint64(1))
            key = np.uint64(centres[np.uint64(at)])
            for offset in offsets:
                key += hashes[labels[np.uint64(at + offset)]]
            slot = find(keys, slots, key)
            if not slots[slot]:
                keys[cases], example[cases] = key, at
                cases += 1
                slots[slot] = cases
            pixels[slots[slot] - np.uint64(1)] += 1

    # Cases that differ only in the names of their labels are one.
    slots, merged, votes = empty_slots(cases), 0, memory.zeros(classes + 1, np.int64)
    weights, equal = memory.zeros(cases + 1, np.float64), memory.zeros(cases + 1, np.int64)
    splits = memory.zeros((cases + 1, len(offsets) + 1), np.float64)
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
        slot = find(keys, slots, key)
        if not slots[slot]:
            keys[merged] = key
            merged += 1
            slots[slot] = merged
        weights[slots[slot] - np.uint64(1)] += pixels[case]
    if inner:
        weights[merged], equal[merged] = inner, len(offsets)
        for u in range(len(offsets) + 1):
            splits[merged, u] = (u == len(offsets)) if u else classes - 1
        merged += 1
    return weights[:merged], equal[:merged], splits[:merged]


@helper
def _root(parents: Array, site: int) -> int:
    while parents[site] != site:
        parents[site] = parents[parents[site]]
        site = parents[site]
    return site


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
            one, other = _root(parents, first[e]), _root(parents, second[e])
            parents[max(one, other)] = min(one, other)
    for site in range(len(labels)):
        labels[site] = colours[_root(parents, site)]
    equal = 0
    for e in range(len(first)):
        equal += labels[first[e]] == labels[second[e]]
    return equal
