"""An open-addressed table of whole numbers. `slots` holds 0, or 1 + an index into `keys`."""

import numpy as np

from bayesmorph.kernels.codegen import memory
from bayesmorph.kernels.compiler import Array, helper, kernel

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio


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
