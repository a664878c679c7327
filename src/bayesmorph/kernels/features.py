"""From measurements to features in one pass, whatever their layout, with the very same rounding in each.

Each kernel reads n pixels as `(value - centre) * gain`, and then applies a `Finish`. It fills the float32
`out` (features, n and more), whose rows hold whole vectors. The result is finite even where a value is not.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, FLOAT_LANES, Vector
from bayesmorph.kernels.compiler import Array, helper, kernel

HELD_VALUES = 4096  # in a chunk of pixels, so that its bands stay in the first cache
LEAST_CHUNK = 4 * BYTE_LANES
HALF = BYTE_LANES // 2
FAR = 1e6  # values stop here, so that their squares stay finite
STRAIGHT, ROOT, LOG = range(3)


class Finish(NamedTuple):
    """What follows the first scaling of the bands.

    A `curve` other than `STRAIGHT` is applied to 1 + the positive part, which is then scaled again by this
    `centre` and `gain`. Last comes the `matrix`, unless it is empty.
    """

    curve: int
    centre: Array
    gain: Array
    matrix: Array


@helper
def _bounded(value: Vector) -> Vector:
    """Return each lane held within `FAR` of 0. NaN gives `-FAR`."""
    return simd.minimum(simd.maximum(value, -FAR), FAR)


@helper
def _chunk(bands: int) -> tuple[int, int]:
    """Return the pixels in a chunk, and the length of the rows that hold its bands.

    The rows are a little longer, since rows a power of two apart would compete for one place in the cache.
    """
    pixels = max(HELD_VALUES // bands // BYTE_LANES * BYTE_LANES, LEAST_CHUNK)
    return pixels, pixels + FLOAT_LANES


@helper
def _project(held: Array, at: int, matrix: Array, out: Array, start: int) -> None:
    """Store `matrix @ held[:, at : at + HALF]` in the columns of `out` from `start` on."""
    bands, held_length = held.shape
    length = out.shape[1]
    row = 0
    while row < len(matrix):
        first = second = third = simd.splat(np.float32(0), HALF)
        # Three features at a time share the loads, since many bands come from the second cache.
        if row + 2 < len(matrix):
            for b in range(np.uint64(bands)):
                value = simd.load(held, np.int64(b) * held_length + at, HALF)
                first = simd.fma(value, matrix[np.uint64(row), b], first)
                second = simd.fma(value, matrix[np.uint64(row + 1), b], second)
                third = simd.fma(value, matrix[np.uint64(row + 2), b], third)
            simd.store(out, row * length + start, first)
            simd.store(out, (row + 1) * length + start, second)
            simd.store(out, (row + 2) * length + start, third)
            row += 3
        else:
            for b in range(np.uint64(bands)):
                value = simd.load(held, np.int64(b) * held_length + at, HALF)
                first = simd.fma(value, matrix[np.uint64(row), b], first)
            simd.store(out, row * length + start, first)
            row += 1


@helper
def _feature(value: Vector, centre: Any, gain: Any, curve: int, middle: float, factor: float) -> Vector:
    """Return a vector of one band as float32, before any matrix. `value` has the type of `centre` and `gain`.

    `middle` and `factor` are the centre and gain that follow a `curve`.
    """
    value = _bounded(simd.convert((value - centre) * gain, np.float32))
    if curve == STRAIGHT:
        return value
    value = simd.maximum(value, 0.0) + 1.0
    curved = simd.sqrt(value) if curve == ROOT else simd.log(value)
    return _bounded((curved - middle) * factor)


@kernel
def of_bands(
    stored: Array, step: int, n: int, centre: Array, gain: Array, finish: Finish, out: Array
) -> None:
    """Fill `out` from contiguous bands of `n` values, which start `step` apart in the flat `stored`."""
    curve, middles, factors, matrix = finish
    chunk, held_length = _chunk(len(centre))
    held = memory.zeros((len(centre), held_length), np.float32)
    # Without a matrix, the bands go straight to the output.
    target = held if len(matrix) else out
    for start in range(0, n, chunk):
        count = chunk if start + chunk < n else n - start
        column = 0 if len(matrix) else start
        for b in range(len(centre)):
            first = b * step + start
            at = b * target.shape[1] + column
            shift, scale = centre[b], gain[b]
            middle, factor = middles[b], factors[b]
            for i in range(0, count, HALF):
                simd.prefetch(stored, first + i)
                value = simd.convert(simd.load_within(stored, first + i, HALF), centre.dtype.type)
                simd.store(target, at + i, _feature(value, shift, scale, curve, middle, factor))
        if len(matrix):
            for i in range(0, count, HALF):
                _project(held, i, matrix, out, start + i)


@helper
def _count_bands(records: Array, unrolled: tuple[int, ...]) -> int:
    """Return the number of bands, as a constant where the kernel is compiled for just that many."""
    return int(records.shape[1]) if len(unrolled) == FLOAT_LANES else len(unrolled)


@helper
def _read_records(
    records: Array, unrolled: tuple[int, ...], start: int, count: int, centre: Array, gain: Array,
    finish: Finish, tail: Array, out: Array, column: int,
) -> None:  # fmt: skip
    """Fill `count` columns of `out` from `column` on, with the records from `start` on, before any matrix.

    A read may run on past its records, so the last ones are first copied to the scratch `tail`.
    """
    n = len(records)
    bands = _count_bands(records, unrolled)
    curve, middles, factors, _ = finish
    for i in range(0, count, FLOAT_LANES):
        source, at = records, (start + i) * bands
        if start + i + len(tail) > n:
            for row in range(np.uint64(n - start - i)):
                for b in range(np.uint64(bands)):
                    tail[row, b] = records[np.uint64(start + i) + row, b]
            source, at = tail, 0
        # Each prefetch covers two cache lines, which is 8 bytes of each record.
        simd.prefetch(source, at)
        for pair in range(1, (bands * records.itemsize + 7) // 8):
            simd.prefetch(source, at + pair * (2 * BYTE_LANES // records.itemsize))
        for group in range((bands + len(unrolled) - 1) // len(unrolled)):
            first = group * len(unrolled)
            fields = shuffles.load_records(source, at + first, bands, unrolled)
            for field in range(len(unrolled)):
                if first + field < bands:
                    band = np.uint64(first + field)
                    value = _feature(
                        fields[field], centre[band], gain[band], curve, middles[band], factors[band]
                    )
                    simd.store(out, (first + field) * out.shape[1] + column + i, value)


@kernel
def of_records(
    records: Array, unrolled: tuple[int, ...], centre: Array, gain: Array, finish: Finish, out: Array
) -> None:
    """Fill `out` from contiguous (n, bands) records, whose values fit a float32.

    The kernel is compiled for the length of `unrolled`. That is the number of bands. Or it is `FLOAT_LANES`,
    and eight or more bands are read so many at a time.
    """
    n = len(records)
    bands = _count_bands(records, unrolled)
    matrix = finish.matrix
    chunk, held_length = _chunk(bands)
    held = memory.zeros((bands, held_length), np.float32)
    tail = memory.zeros((FLOAT_LANES + shuffles.OVERRUN, bands), records.dtype)
    target = held if len(matrix) else out
    for start in range(0, n, chunk):
        count = chunk if start + chunk < n else n - start
        column = 0 if len(matrix) else start
        _read_records(records, unrolled, start, count, centre, gain, finish, tail, target, column)
        if len(matrix):
            for i in range(0, count, HALF):
                _project(held, i, matrix, out, start + i)


@kernel
def all_finite(values: Array) -> bool:
    """Return whether all of some contiguous float32 or float64 values are finite."""
    # A value less itself is 0 if it is finite, and else NaN.
    lanes = 2 * BYTE_LANES // values.itemsize
    done = len(values) // lanes * lanes
    for i in range(0, done, lanes):
        first = simd.load(values, i, None)
        second = simd.load(values, i + lanes // 2, None)
        simd.prefetch(values, i)
        if simd.any_lane(simd.is_nan((first - first) + (second - second))):
            return False
    difference = 0.0
    for i in range(done, len(values)):
        difference += values[i] - values[i]
    return difference == 0
