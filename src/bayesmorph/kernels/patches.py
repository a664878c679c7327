"""Finding the small patches of a map, and joining them to their neighbours.

The map is flat, with a border of masked pixels (id 0), and its neighbours lie at flat `steps`. On a periodic
axis, `links` says which pixel each place of the border stands for; it is otherwise empty.
"""

import numpy as np

from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.compiler import Array, helper, kernel

# What is known of a pixel's patch. A state r between SMALL and LARGE says that the patch is too large for
# round r of the joining. Patches only ever grow, so a state stays true.
UNSEEN, FLOODED, SMALL, LARGE = 0, 1, 2, 255
GROWTH = 4  # of the size that each round of joining reaches: the smallest patches go first
LOYALTY = 7  # a pixel that was observed as a class counts as much as so many contacts with it
CONTACTS = 1 << 32  # more than any patch has: they only break ties between probabilities


@helper
def _neighbour(pixel: int, step: int, links: Array) -> np.uint64:
    other = np.uint64(pixel + step)
    return np.uint64(links[other]) if len(links) else other


@helper
def _flood(
    ids: Array, states: Array, steps: tuple[int, ...], links: Array, limit: int, enough: int, patch: Array
) -> int:
    """List the patch of `patch[0]`, and return its size; or 0 if it has `limit` pixels or more.

    In that case the listed pixels get the state `enough` or a higher one, and else `SMALL`.
    """
    own = ids[patch[0]]
    states[patch[0]] = FLOODED
    count, done, known = 1, 0, 0
    while done < count < limit and known < enough:
        pixel = patch[np.uint64(done)]
        done += 1
        # Whether a neighbour belongs is a toss-up, so all are asked before anything branches on it.
        joining = np.uint64(0)
        for bit in range(len(steps)):
            other = _neighbour(pixel, steps[bit], links)
            joining |= np.uint64((ids[other] == own) & (states[other] != FLOODED)) << np.uint64(bit)
        while joining:
            other = _neighbour(pixel, steps[simd.lowest_bit(joining)], links)
            joining &= joining - np.uint64(1)
            known = max(known, states[other])
            if states[other] != FLOODED:  # on a short periodic axis, two steps may lead to one pixel
                states[other] = FLOODED
                patch[np.uint64(count)] = other
                count += 1
    is_small = count < limit and known < enough
    state = SMALL if is_small else max(known, enough)
    for i in range(np.uint64(count)):
        states[np.uint64(patch[i])] = state
    return count if is_small else 0


@kernel
def find_small(
    ids: Array, states: Array, steps: tuple[int, ...], links: Array, starts: Array, size: int
) -> Array:
    """Return the first of the `starts` in each patch of less than `size`. Their pixels become SMALL."""
    patch = memory.empty(size + len(steps), np.int64)
    seeds = memory.empty(len(starts), starts.dtype)
    count = 0
    for start in starts:
        if states[start] == UNSEEN:
            patch[0] = seeds[count] = start
            count += _flood(ids, states, steps, links, size, LARGE, patch) > 0
    return seeds[:count]


@kernel
def in_turns(seeds: Array, turns: Array, blocks: Array, count: int) -> tuple[Array, Array]:
    """Return the seeds sorted by `turns[row, blocks[column]]`, and where each of the `count` turns ends."""
    own = memory.empty(len(seeds), np.int64)
    places = memory.zeros(count + 1, np.int64)
    for i, seed in enumerate(seeds):
        row, column = divmod(seed, len(blocks))
        own[i] = turns[row, blocks[column]]
        places[own[i] + 1] += 1
    for turn in range(count):
        places[turn + 1] += places[turn]
    ordered = memory.empty(len(seeds), seeds.dtype)
    for i, seed in enumerate(seeds):
        ordered[places[own[i]]] = seed
        places[own[i]] += 1
    return ordered, places[:count]


@helper
def _touched(
    ids: Array, steps: tuple[int, ...], links: Array, patch: Array, contacts: Array, touched: Array
) -> int:
    """List the ids that a patch touches, as they are met, count their `contacts`, and return how many."""
    own = ids[patch[0]]
    contacts[0] = contacts[own] = 1  # so that they are never listed
    count = 0
    for pixel in patch:
        for step in steps:
            other = ids[_neighbour(pixel, step, links)]
            touched[np.uint64(count)] = other
            count += contacts[other] == 0
            contacts[other] += 1
    contacts[own] = 0
    return count


@helper
def _place_of(value: int, ascending: Array) -> int:
    low, high = 0, len(ascending) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ascending[middle] < value else (low, middle)
    return low


@helper
def _likeliest(
    patch: Array, touched: Array, contacts: Array, observed: Array, places: Array, logs: Array
) -> int:
    """Return the best of the `touched` ids, the first in a tie, or 0 if none. It clears `contacts`."""
    if len(touched) > 1:
        for pixel in patch:
            if len(observed):
                contacts[observed[pixel]] += LOYALTY * (contacts[observed[pixel]] > 0)
            else:
                place = _place_of(pixel, places)
                for other in touched:
                    contacts[other] += CONTACTS * logs[place, other - 1]
    best, most = 0, 0
    for other in touched:
        if contacts[other] > most:
            best, most = other, contacts[other]
        contacts[other] = 0
    return best


@kernel
def join_small(
    ids: Array, states: Array, steps: tuple[int, ...], links: Array, seeds: Array, ends: Array,
    size: int, classes: int, observed: Array, places: Array, logs: Array,
) -> None:  # fmt: skip
    """Give the patch of each seed a neighbour's id, again and again, until it has `size` pixels or is alone.

    The seeds come in groups, which stop at `ends`. The neighbour is chosen by its contacts and the `observed`
    ids; or, if those are empty, by the `logs` (places, classes) of the probabilities at the small pixels.
    """
    patch = memory.empty(size + len(steps), np.int64)
    contacts = memory.zeros(classes + 1, np.int64)
    touched = memory.empty(classes + 1, np.int64)
    first = 0
    for end in ends:
        limit, enough = 1, SMALL
        while limit < size:
            limit = min(limit * GROWTH, size)
            enough = LARGE if limit == size else enough + 1
            for seed in seeds[first:end]:
                patch[0] = seed
                while states[seed] < enough:
                    pixels = patch[: _flood(ids, states, steps, links, limit, enough, patch)]
                    if not len(pixels):
                        break
                    others = touched[: _touched(ids, steps, links, pixels, contacts, touched)]
                    chosen = _likeliest(pixels, others, contacts, observed, places, logs)
                    if not chosen:
                        break
                    for pixel in pixels:
                        ids[pixel] = chosen
        first = end
