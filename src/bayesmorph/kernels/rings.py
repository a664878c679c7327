"""Putting the pieces of closed outlines in order."""

import numpy as np

from bayesmorph.kernels.codegen import memory
from bayesmorph.kernels.compiler import Array, kernel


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
            order[listed], rings[listed] = item, ring
            listed += 1
            item = successors[item]
        ring += 1
    return order, rings
