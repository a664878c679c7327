"""ICM sweeps on the log densities of the measurements."""

import numpy as np

from bayesmorph.kernels import simd
from bayesmorph.kernels.compiler import Array, helper, kernel
from bayesmorph.kernels.simd import BYTE_LANES, Vector


@helper
def _best(
    labels: Array, at: int, offsets: tuple[int, ...], scores: Array, place: int, beta: np.float32
) -> Vector:
    """The class with the greatest log density + β × neighbours."""
    top, best = simd.splat(np.float32(-np.inf), BYTE_LANES), simd.splat(np.uint8(1), BYTE_LANES)
    for k in range(len(scores)):
        votes = simd.splat(np.uint8(0), BYTE_LANES)
        for offset in offsets:
            votes = simd.where(simd.load(labels, at + offset, BYTE_LANES) == k + 1, votes + 1, votes)
        density = simd.load(scores, k * scores.shape[1] + place, BYTE_LANES)
        score = simd.fma(simd.convert(votes, np.float32), beta, density)
        best, top = simd.where(score > top, k + 1, best), simd.maximum(score, top)
    return best


@kernel
def sweep(
    labels: Array, offsets: tuple[int, ...], scores: Array, columns: int, deep: int, beta: float
) -> None:
    """Update each coding set of `labels` in turn.

    `labels` is (z, y, x) with a masked (0) border, which it has along z only if `deep`, and rows filled with
    0 to whole vectors. `scores` is (classes, pixels + `BYTE_LANES`), for the bare image of `columns` columns.
    """
    slices, rows, width = labels.shape[0] - 2 * deep, labels.shape[1] - 2, labels.shape[2]
    for parity in range(4):
        for z in range(parity >> 1, slices, 2):
            for y in range(parity & 1, rows, 2):
                row, first = ((z + deep) * (rows + 2) + y + 1) * width + 1, (z * rows + y) * columns
                for odd in range(2):
                    due = simd.from_bits(np.uint64(0x5555555555555555) << np.uint64(odd))
                    for x in range(0, columns, BYTE_LANES):
                        before = simd.load(labels, row + x, BYTE_LANES)
                        best = _best(labels, row + x, offsets, scores, first + x, np.float32(beta))
                        simd.store(labels, row + x, simd.where(due & (before != 0), best, before))
