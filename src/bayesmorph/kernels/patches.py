"""Finding the small patches of a map, and joining them to their neighbours.

The map is flat, with a border of masked pixels (id 0) and a spare vector at each end. Its neighbours lie at
flat `steps`. On a periodic axis, `links` says which pixel each place of the border stands for; it is
otherwise empty.

A *run* is a stretch of a row with one id, and a patch is a set of runs in a union-find forest. `runs` has a
row for each. `index` has one for each 64 pixels: the bits of those that start a run, and how many runs start
before them.
"""

import numpy as np

from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array, helper, kernel

# The columns of `runs`. `NEXT` leads round all the runs of a patch. Its root is the first of them, and holds
# its size, which is counted only as far as the minimum.
START, PARENT, SIZE, NEXT = range(4)
GROWTH = 4  # of the size that each round of joining reaches: the smallest patches go first
LOYALTY = 7  # a pixel that was observed as a class counts as much as so many contacts with it
CONTACTS = 1 << 32  # more than any patch has: they only break ties between probabilities
FEW_CLASSES = 8  # among so few, asking each is quicker than listing those that a patch touches
SHORT_RUN = 8  # so many pixels are listed at once, which spares a branch on the length of most runs
ONE = np.uint64(1)


@helper
def _neighbour(pixel: int, step: int, links: Array) -> np.uint64:
    """Return the pixel a flat `step` on, or the one that its place in the border stands for."""
    other = np.uint64(pixel + step)
    return np.uint64(links[other]) if len(links) else other


@helper
def _root(index: Array, runs: Array, pixel: int | np.uint64) -> np.uint64:
    """Return the first run of a pixel's patch, and shorten the way there."""
    word = np.uint64(pixel) >> np.uint64(6)
    bit = np.uint64(pixel) & np.uint64(63)
    # The pixel's run is the last one that starts no later than it.
    run = index[word, 1] + np.uint64(simd.count_bits(index[word, 0] << (np.uint64(63) - bit))) - ONE
    root = runs[runs[run, PARENT], PARENT]  # most ways are no longer, so the loop seldom runs
    while runs[root, PARENT] != root:
        runs[root, PARENT] = runs[runs[root, PARENT], PARENT]
        root = runs[root, PARENT]
    runs[run, PARENT] = root
    return np.uint64(root)


@helper
def _unite(runs: Array, one: np.uint64, other: np.uint64, size: int) -> np.uint64:
    """Make one patch of those with these roots, and return its root."""
    root, later = min(one, other), max(one, other)
    if root != later:
        runs[later, PARENT] = root
        runs[root, SIZE] = min(np.int64(runs[root, SIZE]) + runs[later, SIZE], size)
        runs[root, NEXT], runs[later, NEXT] = runs[later, NEXT], runs[root, NEXT]
    return root


@helper
def _starts(ids: Array, at: int, has_runs: bool) -> np.uint64:
    """Return the bits of those of 64 pixels that start a run."""
    differs = simd.to_bits(simd.load(ids, at, BYTE_LANES) != simd.load(ids, at - 1, BYTE_LANES))
    return differs if has_runs else ~np.uint64(0)


@kernel
def find_runs(ids: Array, has_runs: bool, like: Array) -> tuple[Array, Array]:
    """Return the `index` and the `runs`, each a patch by itself. Without `has_runs`, each pixel is one.

    The runs get the type of `like`. A last one marks the end of the map.
    """
    words = len(ids) // BYTE_LANES
    index = memory.empty((words, 2), np.uint64)
    count = 0
    for word in range(words):
        bits = _starts(ids, word * BYTE_LANES, has_runs) if 0 < word < words - 1 else ONE
        index[word, 0] = bits
        index[word, 1] = count
        count += simd.count_bits(bits)
    runs = memory.empty((count, 4), like.dtype)
    before = run = np.uint64(0)
    for word in range(words):
        bits = index[word, 0]
        while bits:
            start = word * BYTE_LANES + simd.lowest_bit(bits)
            runs[run, START] = start
            runs[before, SIZE] = start - runs[before, START]
            runs[run, PARENT] = runs[run, NEXT] = run
            before = run
            run += ONE
            bits = simd.without_lowest_bit(bits)
    runs[before, SIZE] = BYTE_LANES
    return index, runs


@kernel
def find_small(
    ids: Array, index: Array, runs: Array, links: Array, earlier: Array, has_runs: bool, kept: Array,
    size: int,
) -> Array:  # fmt: skip
    """Unite the runs into patches, and return the first pixel of each that has fewer than `size`.

    `earlier` has a row for each neighbour that comes before a pixel: its flat step, and the part of that
    along the row. A patch with one of the pixels `kept` counts as large. Each run's parent ends as its root.
    """
    for at in range(BYTE_LANES, len(ids) - BYTE_LANES, BYTE_LANES):
        own = simd.load(ids, at, BYTE_LANES)
        used = simd.to_bits(own != 0)
        for k in range(len(earlier) if used else 0):
            step, sideways = earlier[k, 0], earlier[k, 1]
            # Two runs are united once: where their overlap starts, or where only their corners meet.
            here = _starts(ids, at + (sideways > 0), has_runs)
            there = _starts(ids, at + step + (sideways < 0), has_runs)
            alike = simd.to_bits(own == simd.load(ids, at + step, BYTE_LANES))
            bits = used & alike & (here & there if sideways else here | there)
            if len(links):  # which may lead anywhere, so each pixel is asked
                bits = used
            while bits:
                pixel = at + simd.lowest_bit(bits)
                other = _neighbour(pixel, step, links)
                if ids[other] == ids[np.uint64(pixel)]:
                    _unite(runs, _root(index, runs, pixel), _root(index, runs, other), size)
                bits = simd.without_lowest_bit(bits)
    for pixel in kept:
        runs[_root(index, runs, pixel), SIZE] = size
    seeds = memory.empty(len(runs), runs.dtype)
    count = 0
    for run in range(len(runs)):
        root = runs[runs[run, PARENT], PARENT]
        runs[run, PARENT] = root
        start = runs[run, START]
        # Each is written, and only a seed is counted, which spares a branch.
        seeds[np.uint64(count)] = start
        count += (root == run) & (runs[run, SIZE] < size) & (ids[start] != 0)
    return seeds[:count]


@kernel
def in_turns(seeds: Array, turns: Array, blocks: Array, count: int) -> tuple[Array, Array]:
    """Return the seeds sorted by `turns[row, blocks[column]]`, and where each of the `count` turns ends."""
    own = memory.empty(len(seeds), np.int64)
    places = memory.zeros(count + 1, np.int64)
    for i, seed in enumerate(seeds):
        row, column = divmod(seed - BYTE_LANES, len(blocks))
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
def _pixels(runs: Array, root: np.uint64, patch: Array) -> int:
    """List the pixels of a small patch, and return how many there are."""
    run = root
    count = 0
    while count < runs[root, SIZE]:
        start, stop = runs[run, START], runs[run + ONE, START]
        for i in range(0, stop - start, SHORT_RUN):
            simd.keep_rolled()
            for j in range(SHORT_RUN):
                patch[np.uint64(count + i + j)] = start + i + j
        count += np.int64(stop) - start
        run = np.uint64(runs[run, NEXT])
    return count


@helper
def _rim(ids: Array, steps: Array, links: Array, patch: Array, rim: Array) -> np.uint64:
    """List the used pixels around a patch, each as often as it is touched, and return how many."""
    own = ids[patch[0]]
    count = np.uint64(0)
    for pixel in patch:
        for step in steps:
            simd.keep_rolled()
            other = _neighbour(pixel, step, links)
            rim[count] = other
            count += np.uint64((ids[other] != own) & (ids[other] != 0))
    return count


@helper
def _count_contacts(ids: Array, rim: Array, votes: Array, rivals: Array) -> int:
    """Give each id a vote for each of its pixels in a rim. List the `rivals`, and return how many there are.

    Of few classes, all stay listed.
    """
    if len(rivals) <= FEW_CLASSES:
        for pixel in rim:
            simd.keep_rolled()
            votes[ids[pixel]] += 1
        return len(rivals) - 1
    count = 0
    for pixel in rim:
        simd.keep_rolled()
        other = ids[pixel]
        rivals[np.uint64(count)] = other
        count += votes[other] == 0
        votes[other] += 1
    return count


@helper
def _likeliest(patch: Array, rivals: Array, votes: Array, observed: Array, rows: Array, logs: Array) -> int:
    """Add a patch's own votes for the ids that it touches, and return the id with the most; or 0 in a tie.

    Only the ids with the most keep any votes.
    """
    for pixel in patch:
        simd.keep_rolled()
        if len(observed):
            votes[observed[pixel]] += LOYALTY * (votes[observed[pixel]] > 0)
        else:
            for other in rivals:
                simd.keep_rolled()
                votes[other] += CONTACTS * logs[rows[pixel], other - 1] * (votes[other] > 0)
    most = 0
    for other in rivals:
        simd.keep_rolled()
        most = max(most, votes[other])
    best = leaders = 0
    for other in rivals:
        simd.keep_rolled()
        leads = votes[other] == most
        votes[other] = leads
        best += other * leads
        leaders += leads
    return best * (leaders == 1)


@helper
def _first_met(ids: Array, steps: Array, links: Array, votes: Array, queue: Array) -> int:
    """Return the first id with votes that a flood from `queue[0]` meets. It masks what it floods."""
    own = ids[queue[0]]
    ids[queue[0]] = 0
    done = 0
    count = 1
    while done < count:
        for step in steps:
            simd.keep_rolled()
            other = _neighbour(queue[done], step, links)
            if votes[ids[other]]:
                return int(np.int64(ids[other]))
            if ids[other] == own:
                ids[other] = 0
                queue[count] = other
                count += 1
        done += 1
    return 0


@helper
def _take_id(
    ids: Array, index: Array, runs: Array, patch: Array, rim: Array, chosen: int, size: int
) -> np.uint64:
    """Give a patch the `chosen` id, unite it with those of its rim that have it too, and return the root."""
    for pixel in patch:
        simd.keep_rolled()
        ids[pixel] = chosen
    count = np.uint64(0)
    for pixel in rim:
        simd.keep_rolled()
        rim[count] = pixel
        count += np.uint64(ids[pixel] == chosen)
    root = _root(index, runs, patch[0])
    for pixel in rim[:count]:
        root = _unite(runs, root, _root(index, runs, pixel), size)
    return root


@kernel
def join_small(
    ids: Array, index: Array, runs: Array, links: Array, steps: Array, seeds: Array, ends: Array,
    size: int, classes: int, observed: Array, rows: Array, logs: Array,
) -> None:  # fmt: skip
    """Give the patch of each seed a neighbour's id, again and again, until it has `size` pixels or is alone.

    The seeds come in groups, which stop at `ends`. The neighbour is chosen by its contacts and the `observed`
    ids; or, if those are empty, by `logs[rows[pixel], class]`, which are of the probabilities. In a tie, the
    one nearest to the seed wins.
    """
    patch_space = memory.empty(size + SHORT_RUN, runs.dtype)
    rim_space = memory.empty(size * len(steps), runs.dtype)
    queue = memory.empty(size, runs.dtype)
    votes = memory.zeros(classes + 1, np.int64)
    rival_space = memory.empty(classes + 1, ids.dtype)
    for k in range(classes):
        rival_space[k] = k + 1
    first = 0
    for end in ends:
        limit = 1
        while limit < size:
            limit = min(limit * GROWTH, size)
            for seed in seeds[first:end]:
                root = _root(index, runs, seed)
                while runs[root, SIZE] < limit:
                    patch = patch_space[: _pixels(runs, root, patch_space)]
                    rim = rim_space[: _rim(ids, steps, links, patch, rim_space)]
                    if not len(rim):  # it is alone for good
                        runs[root, SIZE] = size
                        break
                    rivals = rival_space[: _count_contacts(ids, rim, votes, rival_space)]
                    chosen = _likeliest(patch, rivals, votes, observed, rows, logs)
                    if not chosen:
                        queue[0] = seed
                        chosen = _first_met(ids, steps, links, votes, queue)
                    for other in rivals:
                        votes[other] = 0
                    root = _take_id(ids, index, runs, patch, rim, chosen, size)
        first = end
