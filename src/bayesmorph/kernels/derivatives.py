"""Smoothing and derivatives on flat float32 arrays with a border, and with NaN there and where masked.

Each array has `BYTE_LANES` to spare at its end. `margin` is the flat index of the first pixel.
"""

import numpy as np

from bayesmorph.kernels.codegen import simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, FLOAT_LANES, Vector
from bayesmorph.kernels.compiler import Array, helper, kernel


@kernel
def soften(planes: Array, margin: int, steps: Array, weights: Array, out: Array) -> None:
    """The weighted mean of the values that are there, at flat `steps` from each place of each plane."""
    count, length = planes.shape
    last, zero = length - BYTE_LANES - margin, simd.splat(np.float32(0), FLOAT_LANES)
    for plane in range(count):
        for at in range(plane * length + margin, plane * length + last, FLOAT_LANES):
            total = zero
            for j in range(np.uint64(len(steps))):
                total = simd.fma(simd.load(planes, at + steps[j], FLOAT_LANES), weights[j], total)
            if simd.any_lane((total == total) ^ 1):
                total = simd.where(total == total, total, _mean_of_present(planes, at, steps, weights))
            simd.store(out, at, total)
        _blank(out[plane], 0, margin)
        _blank(out[plane], last, length)


@helper
def _mean_of_present(planes: Array, at: int, steps: Array, weights: Array) -> Vector:
    total = present = simd.splat(np.float32(0), FLOAT_LANES)
    for j in range(np.uint64(len(steps))):
        value = simd.load(planes, at + steps[j], FLOAT_LANES)
        total = simd.where(value == value, simd.fma(value, weights[j], total), total)
        present = simd.where(value == value, present + weights[j], present)
    return total / present


@helper
def _blank(plane: Array, start: int, stop: int) -> None:
    for at in range(start, stop):
        plane[at] = np.nan


@helper
def _rise(plane: Array, at: int, centre: Vector) -> Vector:
    """From the centre to a neighbour; none to one that is missing."""
    value = simd.load(plane, at, FLOAT_LANES)
    return simd.where(value == value, value - centre, 0.0)


@kernel
def derivatives(plane: Array, margin: int, steps: Array, out: Array) -> None:
    """Along the axes with these flat `steps`: the Hessian's mean eigenvalue, their spread, and the slope."""
    length, axes, zero = len(plane), len(steps), simd.splat(np.float32(0), FLOAT_LANES)
    for at in range(margin, length - BYTE_LANES - margin, FLOAT_LANES):
        centre, trace, squares, slope = simd.load(plane, at, FLOAT_LANES), zero, zero, zero
        for a in range(axes):
            step = steps[a]
            ahead, behind = _rise(plane, at + step, centre), _rise(plane, at - step, centre)
            trace += ahead + behind
            squares = simd.fma(ahead + behind, ahead + behind, squares)
            slope = simd.fma(ahead - behind, ahead - behind, slope)
            for b in range(a):
                other = steps[b]
                twist = _rise(plane, at + step + other, centre) + _rise(plane, at - step - other, centre)
                twist -= _rise(plane, at + step - other, centre) + _rise(plane, at - step + other, centre)
                squares = simd.fma(twist * 0.125, twist, squares)
        mean = trace * (1 / axes)
        simd.store(out, at, mean)
        simd.store(out, length + at, simd.sqrt(simd.maximum(squares * (1 / axes) - mean * mean, 0.0)))
        simd.store(out, 2 * length + at, simd.sqrt(slope) * 0.5)
