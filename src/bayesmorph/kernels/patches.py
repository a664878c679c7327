"""Finding the small patches of a map, and joining them to their neighbours.

The map is flat, with a border of masked pixels (id 0), and its neighbours lie at flat `steps`. On a periodic
axis, `links` says which pixel each place of the border stands for; it is otherwise empty.
"""

import numpy as np

from bayesmorph.kernels.codegen import memory
from bayesmorph.kernels.compiler import Array, helper, kernel

# What is known of a pixel's patch. Patches only ever grow, so LARGE stays true.
UNSEEN, SMALL, LARGE, FLOODED = range(4)
GROWTH = 4  # of the size that each round of joining reaches: the smallest patches go first
LOYALTY = 7  # a pixel that was observed as a class counts as much as so many contacts with it
CONTACTS = 1 << 32  # more than any patch has: they only break ties between probabilities


@helper
def _flood(ids: Array, states: Array, steps: Array, links: Array, limit: int, patch: Array) -> int:
    """List the patch of `patch[0]`, give its pixels their state, and return its size, or `limit` if no less.

    Only a flood to the end of `patch` shows that it is large.
    """
    own, count, done, is_large = ids[patch[0]], 1, 0, False
    states[patch[0]] = FLOODED
    while done < count < limit and not is_large:
        for step in steps:
            other = np.uint64(patch[done] + step)
            other = np.uint64(links[other]) if len(links) else other
            if ids[other] == own and states[other] != FLOODED and count < limit:
                if states[other] == LARGE:
                    is_large = True
                    break
                states[other], patch[count] = FLOODED, other
                count += 1
        done += 1
    for i in range(count):
        states[patch[i]] = LARGE if is_large or count == len(patch) else SMALL
    return limit if is_large else count


@kernel
def find_small(ids: Array, states: Array, steps: Array, links: Array, starts: Array, size: int) -> Array:
    """Of the `starts`, the first in each patch of less than `size`. All pixels of those become SMALL."""
    patch, seeds, count = memory.empty(size, np.int64), memory.empty(len(starts), starts.dtype), 0
    for start in starts:
        patch[0] = start
        if states[start] == UNSEEN and _flood(ids, states, steps, links, size, patch) < size:
            seeds[count] = start
            count += 1
    return seeds[:count]


@helper
def _likeliest_neighbour(
    ids: Array, steps: Array, links: Array, patch: Array, observed: Array, places: Array, logs: Array,
    contacts: Array, touched: Array,
) -> int:  # fmt: skip
    """The id that the patch should take, or 0 if it touches none. A tie goes to the first one met."""
    own, count = ids[patch[0]], 0
    for pixel in patch:
        for step in steps:
            other = ids[links[pixel + step] if len(links) else pixel + step]
            if other != own and other != 0:
                touched[count] = other
                count += contacts[other] == 0
                contacts[other] += 1
    best, most = 0, -1
    for other in touched[:count]:
        score, contacts[other] = contacts[other], 0
        for pixel in patch[: len(patch) * (count > 1)]:
            if len(observed):
                score += LOYALTY * (observed[pixel] == other)
            else:
                score += CONTACTS * logs[_place_of(pixel, places), other - 1]
        if score > most:
            best, most = other, score
    return best


@helper
def _place_of(value: int, ascending: Array) -> int:
    low, high = 0, len(ascending) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ascending[middle] < value else (low, middle)
    return low


@kernel
def join_small(
    ids: Array, states: Array, steps: Array, links: Array, seeds: Array, ends: Array, size: int, classes: int,
    observed: Array, places: Array, logs: Array,
) -> None:  # fmt: skip
    """Give the patch of each seed a neighbour's id, again and again, until it has `size` pixels or is alone.

    The seeds come in groups, which stop at `ends`. The neighbour is chosen by its contacts and the `observed`
    ids; or, if those are empty, by the `logs` (places, classes) of the probabilities at the small pixels.
    """
    patch, first = memory.empty(size, np.int64), 0
    contacts, touched = memory.zeros(classes + 1, np.int64), memory.empty(classes + 1, np.int64)
    for end in ends:
        limit = 1
        while limit < size:
            limit = min(limit * GROWTH, size)
            for seed in seeds[first:end]:
                patch[0] = seed
                while states[seed] != LARGE:
                    count = _flood(ids, states, steps, links, limit, patch)
                    if count == limit:
                        break
                    chosen = _likeliest_neighbour(
                        ids, steps, links, patch[:count], observed, places, logs, contacts, touched
                    )
                    if not chosen:
                        break
                    for pixel in patch[:count]:
                        ids[pixel] = chosen
        first = end
