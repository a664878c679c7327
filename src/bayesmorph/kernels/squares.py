"""Least squares with a few terms. BLAS and LAPACK take several times as long for such thin matrices."""

import numpy as np

from bayesmorph.kernels.codegen import memory, simd
from bayesmorph.kernels.compiler import Array, kernel

LANES = simd.REGISTER_BYTES
RIDGE = 1e-6  # of the first term's sum of squares: it lets terms repeat each other


@kernel
def products(first: Array, weights: Array, second: Array) -> Array:
    """`(first * weights) @ second.T`, for float32 rows."""
    n, sums = len(weights), memory.empty((len(first), len(second)), np.float64)
    weighted = memory.empty(n + LANES, np.float32)
    for r in range(len(first)):
        for at in range(0, n, LANES):
            product = simd.load_within(first, r * n + at, LANES) * simd.load_within(weights, at, LANES)
            simd.store(weighted, at, product)
        for c in range(len(second)):
            if c < r and first is second:
                sums[r, c] = sums[c, r]
                continue
            total = simd.splat(np.float32(0), LANES)
            for at in range(0, n, LANES):
                total = simd.fma(
                    simd.load(weighted, at, LANES), simd.load_within(second, c * n + at, LANES), total
                )
            sums[r, c] = simd.total(total)
    return sums


@kernel
def solve(normal: Array, sums: Array) -> Array:
    """The float32 `sums @ inverse(normal)` for a symmetric matrix, by Gauss-Jordan elimination."""
    terms, fits = len(normal), len(sums)
    table, factors = memory.empty((terms, terms + fits), np.float64), memory.empty((fits, terms), np.float32)
    for r in range(terms):
        for c in range(terms + fits):
            table[r, c] = normal[r, c] if c < terms else sums[c - terms, r]
        table[r, r] += RIDGE * normal[0, 0] + 1e-12
    for pivot in range(terms):
        for r in range(terms):
            share = table[r, pivot] / table[pivot, pivot] * (r != pivot)
            for c in range(terms + fits):
                table[r, c] -= share * table[pivot, c]
    for r in range(terms):
        for fit in range(fits):
            factors[fit, r] = table[r, terms + fit] / table[r, r]
    return factors
