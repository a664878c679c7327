"""Items that are linked: their connected groups, and the cycles of a permutation."""

import numpy as np

from bayesmorph.kernels.codegen import memory
from bayesmorph.kernels.compiler import Array, helper, kernel


@helper
def root_of(item: int, parents: Array) -> int:
    """Return the root of an item's tree, and halve the path to it."""
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


@helper
def unite(first: int, second: int, parents: Array) -> None:
    """Join the trees of two items. The lower root becomes the root of both."""
    one, other = root_of(first, parents), root_of(second, parents)
    parents[max(one, other)] = min(one, other)


@kernel
def _number_groups(firsts: Array, seconds: Array, count: int) -> Array:
    """Return the connected group, from 0, of each of `count` items. Links join `firsts` to `seconds`."""
    parents = memory.empty(count, np.int64)
    for item in range(count):
        parents[item] = item
    for link in range(len(firsts)):
        unite(firsts[link], seconds[link], parents)
    # A parent comes before its children, so it has been replaced by its group when they look it up.
    groups = 0
    for item in range(count):
        if parents[item] == item:
            parents[item] = groups
            groups += 1
        else:
            parents[item] = parents[parents[item]]
    return parents


def groups_of(links: list[Array], count: int) -> Array:
    """Return the group of each of `count` items, which `links`, each (2, n), join.

    Groups count from 0 in the order of their first items.
    """
    firsts, seconds = np.concatenate([np.empty((2, 0), np.int64), *links], axis=1)
    return _number_groups(np.ascontiguousarray(firsts), np.ascontiguousarray(seconds), count)


@kernel
def follow_rings(successors: Array) -> tuple[Array, Array]:
    """Return the items of a permutation, cycle after cycle, and the number of the cycle of each in that list.

    A cycle starts at its lowest item, and the cycles come in the order of those.
    """
    order = memory.empty(len(successors), np.int64)
    rings = memory.empty(len(successors), np.int64)
    is_listed = memory.zeros(len(successors), np.uint8)
    listed = ring = 0
    for first in range(len(successors)):
        item = first
        if is_listed[item]:
            continue
        while not is_listed[item]:
            is_listed[item] = 1
            order[listed] = item
            rings[listed] = ring
            listed += 1
            item = successors[item]
        ring += 1
    return order, rings
