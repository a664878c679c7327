"""A classifier's scores as log evidence."""

import numpy as np

from bayesmorph.kernels.codegen import simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array, kernel


@kernel
def log_evidence(scores: Array, logits: bool, floor: float, trust: float, offsets: Array) -> None:
    """In place, for float32 (classes, n): `log(probability + floor) + offset`.

    A pixel's scores are raised to the power `trust`, and scaled to sum to 1. All zeros favour no class.
    """
    classes, n = scores.shape
    for i in range(0, n, BYTE_LANES):
        total = simd.splat(np.float32(0), BYTE_LANES)
        top = total - 1e30
        for k in range(classes):
            score = simd.load(scores, k * n + i, BYTE_LANES)
            score = score if logits else simd.log(simd.maximum(score, 1e-37))
            simd.store(scores, k * n + i, score)
            top = simd.maximum(top, score)
        for k in range(classes):
            score = simd.exp((simd.load(scores, k * n + i, BYTE_LANES) - top) * trust)
            simd.store(scores, k * n + i, score)
            total += score
        share = 1.0 / total
        for k in range(classes):
            chance = simd.fma(simd.load(scores, k * n + i, BYTE_LANES), share, floor)
            simd.store(scores, k * n + i, simd.log(chance) + offsets[k])
