"""Smoothing and derivatives on the planes of a pyramid. They are float32, with NaN where masked."""

import numpy as np

from bayesmorph.kernels.codegen import simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, FLOAT_LANES, Vector
from bayesmorph.kernels.compiler import Array, helper, kernel


@helper
def _mean_of_present(planes: Array, at: int, steps: Array, weights: Array) -> Vector:
    """Return the weighted mean of the values at `steps` from a vector, leaving out those that are NaN."""
    total = present = simd.splat(np.float32(0), FLOAT_LANES)
    for j in range(np.uint64(len(steps))):
        value = simd.load(planes, at + steps[j], FLOAT_LANES)
        total = simd.where(simd.is_number(value), simd.fma(value, weights[j], total), total)
        present = simd.where(simd.is_number(value), present + weights[j], present)
    return total / present


@helper
def _fill_with_nan(plane: Array, start: int, stop: int) -> None:
    for at in range(start, stop):
        plane[at] = np.nan


@kernel
def soften(planes: Array, margin: int, steps: Array, weights: Array, out: Array) -> None:
    """Fill `out` with the weighted mean of the values at flat `steps` from each place of each plane.

    Values that are NaN are left out. The `margin` at each end of a plane comes out as NaN.
    """
    count, length = planes.shape
    last = length - BYTE_LANES - margin
    for plane in range(count):
        for at in range(plane * length + margin, plane * length + last, FLOAT_LANES):
            total = simd.splat(np.float32(0), FLOAT_LANES)
            for j in range(np.uint64(len(steps))):
                total = simd.fma(simd.load(planes, at + steps[j], FLOAT_LANES), weights[j], total)
            if simd.any_lane(simd.is_nan(total)):
                total = simd.where(simd.is_number(total), total, _mean_of_present(planes, at, steps, weights))
            simd.store(out, at, total)
        _fill_with_nan(out[plane], 0, margin)
        _fill_with_nan(out[plane], last, length)


@helper
def _rise(plane: Array, at: int, centre: Vector) -> Vector:
    """Return the values at `at` less the `centre`, and 0 where they are missing."""
    value = simd.load(plane, at, FLOAT_LANES)
    return simd.where(simd.is_number(value), value - centre, 0.0)


@kernel
def derivatives(plane: Array, margin: int, steps: Array, out: Array) -> None:
    """Fill three planes of `out`: the mean of the Hessian's eigenvalues, their deviation, and the slope.

    `steps` holds the flat step along each axis that counts.
    """
    length = len(plane)
    axes = len(steps)
    for at in range(margin, length - BYTE_LANES - margin, FLOAT_LANES):
        centre = simd.load(plane, at, FLOAT_LANES)
        trace = squares = slope = simd.splat(np.float32(0), FLOAT_LANES)
        for a in range(axes):
            step = steps[a]
            ahead = _rise(plane, at + step, centre)
            behind = _rise(plane, at - step, centre)
            trace += ahead + behind
            squares = simd.fma(ahead + behind, ahead + behind, squares)
            slope = simd.fma(ahead - behind, ahead - behind, slope)
            for b in range(a):
                other = steps[b]
                # Four times the mixed derivative, which the Hessian holds twice.
                mixed = _rise(plane, at + step + other, centre) + _rise(plane, at - step - other, centre)
                mixed -= _rise(plane, at + step - other, centre) + _rise(plane, at - step + other, centre)
                squares = simd.fma(mixed * 0.125, mixed, squares)
        mean = trace * (1 / axes)
        variance = simd.maximum(squares * (1 / axes) - mean * mean, 0.0)
        simd.store(out, at, mean)
        simd.store(out, length + at, simd.sqrt(variance))
        simd.store(out, 2 * length + at, simd.sqrt(slope) * 0.5)
