"""A classifier's scores as log evidence."""

import numpy as np

from bayesmorph.kernels.codegen import shuffles, simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, Vector
from bayesmorph.kernels.compiler import Array, helper, kernel

LANES = simd.REGISTER_BYTES  # four registers of floats; more would spill


@kernel
def log_evidence(scores: Array, logits: bool, floor: float, trust: float, offsets: Array) -> None:
    """In place, for float32 (classes, n): `log(probability + floor) + offset`.

    A pixel's scores are raised to the power `trust`, and scaled to sum to 1. All zeros favour no class.
    Only models of format version 1 use it.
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


@helper
def _rough_log2(x: Vector) -> Vector:
    """To 0.01, from the bits of a float up to 1. It treats what is not positive as tiny."""
    line = simd.convert(simd.reinterpret(simd.maximum(x, 0.0), np.int32), np.float32)
    fraction = simd.reinterpret((simd.reinterpret(x, np.int32) & 0x7FFFFF) | 0x3F800000, np.float32) - 1.0
    return simd.fma(fraction * (1.0 - fraction), 0.346, simd.fma(line, 2.0**-23, -127.0))


@kernel
def byte_evidence(scores: Array, logits: bool, steps_per_nat: float, evidence: Array, ids: Array) -> None:
    """For float32 (classes, n): 255 for the best class, whose id is kept too, and less by each log ratio."""
    classes, n = scores.shape
    gain = np.float32(steps_per_nat * (1.0 if logits else np.log(2.0)))
    for i in range(0, n, LANES):
        top, best = simd.load(scores, i, LANES), simd.splat(np.uint8(0), LANES)
        for k in range(1, classes):
            top = simd.maximum(top, simd.load(scores, k * n + i, LANES))
        share = 1.0 / simd.maximum(top, 1e-37)
        for k in range(classes, 0, -1):
            score = simd.load(scores, (k - 1) * n + i, LANES)
            behind = score - top if logits else _rough_log2(score * share)
            level = simd.minimum(simd.maximum(simd.fma(behind, gain, 255.5), 0.5), 254.0)
            value = shuffles.as_bytes(simd.convert(simd.where(score == top, 255.0, level), np.int32))
            simd.store(evidence, (k - 1) * n + i, value)
            best = simd.where(value == 255, k, best)
        simd.store(ids, i, best)


@kernel
def add_logs(priors: Array, weight: float, ruled_out: float, scores: Array) -> None:
    """Add `weight * log(prior)` to padded float32 (classes, n), unless all of a pixel's priors are 0.

    The log of a prior of 0 is `ruled_out`.
    """
    classes, n = priors.shape
    for i in range(0, n if n < scores.shape[1] else scores.shape[1], LANES):
        top = simd.load(priors, i, LANES)
        for k in range(1, classes):
            top = simd.maximum(top, simd.load(priors, k * n + i, LANES))
        for k in range(classes):
            prior, at = simd.load(priors, k * n + i, LANES), k * scores.shape[1] + i
            log = simd.where(prior > 0.0, simd.log(simd.maximum(prior, 1e-37)), ruled_out)
            simd.store(
                scores, at, simd.fma(simd.where(top > 0.0, log, 0.0), weight, simd.load(scores, at, LANES))
            )
