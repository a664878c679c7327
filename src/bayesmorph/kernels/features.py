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
def _feature(value: Vector, centre: Any, gain: Any, curve: int, middle: float, factor: float) -> Vector:
    """One band before any matrix. `value` has the type of `centre` and `gain`."""
    value = _bounded(simd.convert((value - centre) * gain, np.float32))
    if not curve:
        return value
    value = simd.maximum(value, 0.0) + 1.0
    return _bounded(((simd.sqrt(value) if curve == ROOT else simd.log(value)) - middle) * factor)


@kernel
def of_bands(
    stored: Array, step: int, n: int, centre: Array, gain: Array, finish: Finish, out: Array
) -> None:
    """For contiguous bands of `n` values, which start `step` apart in the flat `stored`."""
    (curve, middles, factors, matrix), (chunk, apart) = finish, _chunk(len(centre))
    held = memory.zeros((len(centre), apart), np.float32)
    target, length = (held, apart) if len(matrix) else (out, out.shape[1])
    for start in range(0, n, chunk):
        count = chunk if start + chunk < n else n - start
        for b in range(len(centre)):
            first, at = b * step + start, b * length + (0 if len(matrix) else start)
            shift, scale, middle, factor = centre[b], gain[b], middles[b], factors[b]
            for i in range(0, count, HALF):
                simd.prefetch(stored, first + i)
                value = simd.convert(simd.load_within(stored, first + i, HALF), centre.dtype.type)
                simd.store(target, at + i, _feature(value, shift, scale, curve, middle, factor))
        for i in range(0, count if len(matrix) else 0, HALF):
            _project(held, i, matrix, out, start + i)


@helper
def _read_records(
    records: Array, like: tuple[int, ...], start: int, count: int, centre: Array, gain: Array, finish: Finish,
    tail: Array, out: Array, place: int,
) -> None:  # fmt: skip
    """Fill `count` columns of `out` from `place` on. A read may run on, so the last are made from `tail`."""
    n, bands = len(records), records.shape[1] if len(like) == FLOAT_LANES else len(like)
    curve, middles, factors, _ = finish
    for i in range(0, count, FLOAT_LANES):
        source, at = records, (start + i) * bands
        if start + i + len(tail) > n:
            for row in range(np.uint64(n - start - i)):
                for b in range(np.uint64(bands)):
                    tail[row, b] = records[np.uint64(start + i) + row, b]
            source, at = tail, 0
        simd.prefetch(source, at)
        for pair in range(1, (bands * records.itemsize + 7) // 8):
            simd.prefetch(source, at + pair * (2 * BYTE_LANES // records.itemsize))
        for group in range((bands + len(like) - 1) // len(like)):
            first = group * len(like)
            fields = shuffles.load_records(source, at + first, bands, like)
            for field in range(len(like)):
                if first + field < bands:
                    band = np.uint64(first + field)
                    value = _feature(
                        fields[field], centre[band], gain[band], curve, middles[band], factors[band]
                    )
                    simd.store(out, (first + field) * out.shape[1] + place + i, value)


@kernel
def of_records(
    records: Array, like: tuple[int, ...], centre: Array, gain: Array, finish: Finish, out: Array
) -> None:
    """For contiguous (n, bands) whose values fit a float32. It is compiled for the length of `like`.

    That is the number of bands. Or it is `FLOAT_LANES`, and eight or more bands are read so many at a time.
    """
    n, bands = len(records), records.shape[1] if len(like) == FLOAT_LANES else len(like)
    matrix, (chunk, apart) = finish.matrix, _chunk(bands)
    held, tail = (
        memory.zeros((bands, apart), np.float32),
        memory.zeros((FLOAT_LANES + shuffles.OVERRUN, bands), records.dtype),
    )
    target = held if len(matrix) else out
    for start in range(0, n, chunk):
        count = chunk if start + chunk < n else n - start
        _read_records(
            records, like, start, count, centre, gain, finish, tail, target, 0 if len(matrix) else start
        )
        for i in range(0, count if len(matrix) else 0, HALF):
            _project(held, i, matrix, out, start + i)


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
