"""ICM sweeps on the log densities of the measurements."""

import numpy as np

from bayesmorph.kernels.codegen import shuffles, simd
from bayesmorph.kernels.codegen.simd import Vector
from bayesmorph.kernels.compiler import Array, helper, kernel

LANES = simd.REGISTER_BYTES
Offsets = tuple[int, ...]
_IS_ODD = np.arange(LANES, dtype=np.uint8) % 2


@helper
def _next_candidate(labels: Array, at: int, offsets: Offsets, likeliest: Array, place: int, last: int) -> int:
    """The first id after `last` that could win in a lane: a neighbour's, or the likeliest. Else over 255."""
    if not len(likeliest):
        return last + 1
    # Ids up to the last wrap round to the far end.
    gaps = simd.load(likeliest, place, LANES) - (last + 1)
    for offset in offsets:
        gaps = simd.minimum(gaps, simd.load(labels, at + offset, LANES) - (last + 1))
    return last + 1 + int(simd.least(gaps))


@helper
def _best(
    labels: Array, at: int, offsets: Offsets, scores: Array, likeliest: Array, place: int, beta: np.float32
) -> Vector:
    """The class with the greatest log density + β × neighbours."""
    top, best = simd.splat(np.float32(-np.inf), LANES), simd.splat(np.int32(1), LANES)
    label = _next_candidate(labels, at, offsets, likeliest, place, 0)
    while label <= len(scores):
        votes = simd.splat(np.uint8(0), LANES)
        for offset in offsets:
            votes = simd.where(simd.load(labels, at + offset, LANES) == label, votes + 1, votes)
        density = simd.load(scores, (label - 1) * scores.shape[1] + place, LANES)
        score = simd.fma(simd.convert(votes, np.float32), beta, density)
        best, top = simd.where(score > top, label, best), simd.maximum(score, top)
        label = _next_candidate(labels, at, offsets, likeliest, place, label)
    return shuffles.as_bytes(best)


@kernel
def sweep(
    labels: Array, offsets: Offsets, scores: Array, likeliest: Array, columns: int, deep: int, beta: float
) -> None:
    """Update each coding set of `labels` in turn.

    `labels` is (z, y, x) with a masked (0) border, which it has along z only if `deep`, and rows filled with
    0 to whole vectors. `scores` is (classes, pixels + `LANES`), for the bare image of `columns` columns.
    `likeliest` holds the best id at each of those places; if it is empty, every class is tried.
    """
    slices, rows, width = labels.shape[0] - 2 * deep, labels.shape[1] - 2, labels.shape[2]
    for parity in range(4):
        for z in range(parity >> 1, slices, 2):
            for y in range(parity & 1, rows, 2):
                row, first = ((z + deep) * (rows + 2) + y + 1) * width + 1, (z * rows + y) * columns
                for odd in range(2):
                    due, kept = simd.load(_IS_ODD, 0, LANES) == odd, row
                    updated = simd.load(labels, row, LANES)
                    for x in range(0, columns, LANES):
                        before = simd.load(labels, row + x, LANES)
                        best = _best(labels, row + x, offsets, scores, likeliest, first + x, np.float32(beta))
                        # Stored a step late, since a load that overlaps a fresh store has to wait for it.
                        simd.store(labels, kept, updated)
                        updated, kept = simd.where(due & (before != 0), best, before), row + x
                    simd.store(labels, kept, updated)
