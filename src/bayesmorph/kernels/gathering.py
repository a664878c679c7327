"""Picking a sample's pixels, where NumPy would take them one at a time."""

import numpy as np

from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.compiler import Array, kernel

LANES = 32


@kernel
def copy_runs(stored: Array, rows: Array, columns: Array, size: int, out: Array) -> None:
    """Copy the items of `size` bytes at each flat index `row + column`. `out` has `LANES` bytes to spare."""
    starts, lengths, runs = memory.empty(len(columns), np.int64), memory.zeros(len(columns), np.int64), 0
    for i in range(len(columns)):
        if not i or columns[i] != columns[i - 1] + 1:
            starts[runs], runs = columns[i] * size, runs + 1
        lengths[runs - 1] += size
    at = 0
    for row in rows:
        for run in range(np.uint64(runs)):
            start, length, done = row * size + starts[run], lengths[run], 0
            while done < length:
                simd.store(out, at + done, simd.load_within(stored, start + done, LANES))
                done += LANES
            at += length


@kernel
def pairs_around(
    sites: Array, some: Array, lines: Array, lag: int, valid: Array
) -> tuple[Array, Array, Array]:
    """The flat indices of both ends of a pair `lag` apart around `some` of the `sites`, and which those are.

    The axes take turns; `lines` holds the step and the length of each. `valid` may be empty.
    """
    found, count, turn = memory.empty((3, len(some)), np.int64), 0, 0
    for site in some[: len(some) * (len(lines) > 0)]:
        step, length, at = lines[turn, 0], lines[turn, 1], sites[np.uint64(site)]
        start, first = (
            np.int64(np.uint32(at) // np.uint32(step) % np.uint32(length)) - lag // 2,
            at - lag // 2 * step,
        )
        if (
            start >= 0
            and start + lag < length
            and (not len(valid) or (valid[first] and valid[first + lag * step]))
        ):
            found[0, count], found[1, count], found[2, count] = first, first + lag * step, site
            count += 1
        turn = turn + 1 if turn + 1 < len(lines) else 0
    return found[0, :count], found[1, :count], found[2, :count]


@kernel
def rows_of(places: Array, columns: int) -> tuple[Array, Array]:
    """The row of each run of flat `places`, and the flat places in an image of only those rows."""
    found, count, start = memory.empty((2, len(places)), np.int64), 0, -columns
    for i in range(len(places)):
        if not start <= places[i] < start + columns:
            found[0, count] = places[i] // columns
            start, count = found[0, count] * columns, count + 1
        found[1, i] = places[i] - start + (count - 1) * columns
    return found[0, :count], found[1]
