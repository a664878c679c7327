"""From measurements to features in one pass, whatever their layout, with the very same rounding in each.

Each kernel reads n pixels as `(value - centre) * gain`, and then applies a `Finish`. It fills the float32
`out` (features, n and more), whose rows hold whole vectors. The result is finite even where a value is not.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, FLOAT_LANES, Vector
from bayesmorph.kernels.compiler import Array, helper, kernel

HELD_VALUES, LEAST_CHUNK = 4096, 4 * BYTE_LANES  # the bands of a chunk stay in the first cache
HALF = BYTE_LANES // 2
FAR = 1e6  # values stop here, so that their squares stay finite
STRAIGHT, ROOT, LOG = range(3)


class Finish(NamedTuple):
    """A `curve` of 1 + the positive part, with a second `centre` and `gain`; then any `matrix`."""

    curve: int
    centre: Array
    gain: Array
    matrix: Array


@helper
def _bounded(value: Vector) -> Vector:
    return simd.minimum(simd.maximum(value, -FAR), FAR)


@helper
def _chunk(bands: int) -> tuple[int, int]:
    """The pixels in one, and the length of its rows. A power of two apart, they would fight for the cache."""
    pixels = max(HELD_VALUES // bands // BYTE_LANES * BYTE_LANES, LEAST_CHUNK)
    return pixels, pixels + FLOAT_LANES


@helper
def _project(held: Array, at: int, matrix: Array, out: Array, start: int) -> None:
    """Three features at a time share the loads, since many bands come from the second cache."""
    (bands, apart), length, one = held.shape, out.shape[1], 0
    while one < len(matrix):
        first = second = third = simd.splat(np.float32(0), HALF)
        if one + 2 < len(matrix):
            for b in range(np.uint64(bands)):
                value = simd.load(held, np.int64(b) * apart + at, first)
                first = simd.fma(value, matrix[np.uint64(one), b], first)
                second = simd.fma(value, matrix[np.uint64(one + 1), b], second)
                third = simd.fma(value, matrix[np.uint64(one + 2), b], third)
            simd.store(out, (one + 1) * length + start, second)
            simd.store(out, (one + 2) * length + start, third)
        else:
            for b in range(np.uint64(bands)):
                first = simd.fma(
                    simd.load(held, np.int64(b) * apart + at, first), matrix[np.uint64(one), b], first
                )
        simd.store(out, one * length + start, first)
        one += 3 if one + 2 < len(matrix) else 1


@helper
def _finish(held: Array, count: int, finish: Finish, out: Array, start: int) -> None:
    """Turn the first `count` columns of `held` into those of `out` from `start` on."""
    curve, centre, gain, matrix = finish
    bands, apart = held.shape
    for b in range(bands if curve or not len(matrix) else 0):
        target, at = (held, b * apart) if len(matrix) else (out, b * out.shape[1] + start)
        middle, factor = centre[b], gain[b]
        for i in range(0, count, FLOAT_LANES):
            value = simd.load(held, b * apart + i, FLOAT_LANES)
            if curve:
                value = simd.maximum(value, 0.0) + 1.0
                value = simd.sqrt(value) if curve == ROOT else simd.log(value)
                value = _bounded((value - middle) * factor)
            simd.store(target, at + i, value)
    for i in range(0, count if len(matrix) else 0, HALF):
        _project(held, i, matrix, out, start + i)


@helper
def _hold(band: Array, middle: Any, factor: Any, held: Array) -> None:
    far = np.float32(FAR)
    for i in range(len(band)):
        value = np.float32((type(middle)(band[i]) - middle) * factor)
        value = value if value > -far else -far
        held[i] = value if value < far else far


@kernel
def of_bands(
    stored: Array, step: int, n: int, centre: Array, gain: Array, finish: Finish, out: Array
) -> None:
    """For contiguous bands of `n` values, which start `step` apart in the flat `stored`."""
    chunk, apart = _chunk(len(centre))
    held = memory.zeros((len(centre), apart), np.float32)
    for start in range(0, n, chunk):
        count = min(chunk, n - start)
        for b in range(len(centre)):
            first = b * step + start
            for pair in range(chunk * stored.itemsize // (2 * BYTE_LANES)):
                simd.prefetch(stored, first + pair * (2 * BYTE_LANES // stored.itemsize))
            _hold(stored[first : first + count], centre[b], gain[b], held[b])
        _finish(held, count, finish, out, start)


@kernel
def of_records(
    records: Array, like: tuple[int, ...], centre: Array, gain: Array, finish: Finish, out: Array
) -> None:
    """For contiguous (n, bands) whose values fit a float32. It is compiled for the length of `like`.

    That is the number of bands. Or it is `FLOAT_LANES`, and eight or more bands are read so many at a time.
    """
    n, bands = len(records), records.shape[1] if len(like) == FLOAT_LANES else len(like)
    rows = (bands + len(like) - 1) // len(like) * len(like)
    chunk, apart = _chunk(bands)
    spare, scaling = memory.zeros((rows, apart), np.float32), memory.zeros((2, rows), np.float32)
    held = spare[:bands]
    for b in range(bands):
        scaling[0, b], scaling[1, b] = centre[b], gain[b]
    safe = n - FLOAT_LANES - 2  # a read may run on into the next two records
    for start in range(0, n, chunk):
        done = 0
        while done < chunk and start + done <= safe:
            at = (start + done) * bands
            for pair in range((bands * records.itemsize + 7) // 8):
                simd.prefetch(records, at + pair * (2 * BYTE_LANES // records.itemsize))
            for first in range(0, bands, len(like)):
                fields = shuffles.load_records(records, at + first, bands, like)
                for field in range(len(like)):
                    row = np.uint64(first + field)
                    value = _bounded((fields[field] - scaling[0, row]) * scaling[1, row])
                    simd.store(spare, (first + field) * apart + done, value)
            done += FLOAT_LANES
        for b in range(bands if done < chunk else 0):
            _hold(records[start + done : start + chunk, b], centre[b], gain[b], held[b, done:])
        _finish(held, min(chunk, n - start), finish, out, start)


@kernel
def all_finite(values: Array) -> bool:
    """For contiguous float32 or float64. The difference of anything else from itself is NaN."""
    lanes = 2 * BYTE_LANES // values.itemsize
    done = len(values) // lanes * lanes
    for i in range(0, done, lanes):
        first, second = simd.load(values, i, None), simd.load(values, i + lanes // 2, None)
        simd.prefetch(values, i)
        if simd.any_lane(((first - first) + (second - second) == 0.0) ^ 1):
            return False
    difference = 0.0
    for i in range(done, len(values)):
        difference += values[i] - values[i]
    return difference == 0
