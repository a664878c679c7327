"""From measurements to features in one pass, whatever their layout, with the very same rounding in each.

Each kernel reads n pixels as `(value - centre) * gain`, and then applies a `Finish`. It fills the float32
`out` (features, n and more), whose rows hold whole vectors. The result is finite even where a value is not.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesmorph.kernels.codegen import shuffles, simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, FLOAT_LANES, Vector
from bayesmorph.kernels.compiler import Array, aligned_zeros, helper, kernel

CHUNK = 4 * BYTE_LANES
HELD = CHUNK + FLOAT_LANES  # rows a power of two apart would fight for one place in the cache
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


@kernel
def _finish(held: Array, count: int, finish: Finish, out: Array, start: int) -> None:
    """Turn the first `count` columns of `held` into those of `out` from `start` on."""
    curve, centre, gain, matrix = finish
    bands, length, last = len(held), out.shape[1], len(matrix) - 1
    for b in range(bands if curve or last < 0 else 0):
        for i in range(0, count, BYTE_LANES):
            value = simd.load(held, b * HELD + i, BYTE_LANES)
            if curve:
                value = simd.maximum(value, 0.0) + 1.0
                value = simd.sqrt(value) if curve == ROOT else simd.log(value)
                value = _bounded((value - centre[b]) * gain[b])
            if last < 0:
                simd.store(out, b * length + start + i, value)
            else:
                simd.store(held, b * HELD + i, value)
    for i in range(0, count, BYTE_LANES):
        # Three features at a time share the loads.
        for one in range(0, last + 1, 3):
            two, three = min(one + 1, last), min(one + 2, last)
            first = second = third = simd.splat(np.float32(0), BYTE_LANES)
            for b in range(bands):
                value = simd.load(held, b * HELD + i, BYTE_LANES)
                first = simd.fma(value, matrix[np.uint64(one), b], first)
                second = simd.fma(value, matrix[np.uint64(two), b], second)
                third = simd.fma(value, matrix[np.uint64(three), b], third)
            simd.store(out, one * length + start + i, first)
            simd.store(out, two * length + start + i, second)
            simd.store(out, three * length + start + i, third)


@helper
def _hold(band: Array, middle: Any, factor: Any, held: Array) -> None:
    far = np.float32(FAR)
    for i in range(len(band)):
        value = np.float32((type(middle)(band[i]) - middle) * factor)
        value = value if value > -far else -far
        held[i] = value if value < far else far


@kernel
def of_bands(
    memory: Array, step: int, n: int, centre: Array, gain: Array, finish: Finish, out: Array
) -> None:
    """For contiguous bands of `n` values, which start `step` apart in the flat `memory`."""
    held = aligned_zeros(len(centre) * HELD, np.float32).reshape(-1, HELD)
    for start in range(0, n, CHUNK):
        count = min(CHUNK, n - start)
        for b in range(len(centre)):
            first = b * step + start
            for pair in range(CHUNK * memory.itemsize // (2 * BYTE_LANES)):
                simd.prefetch(memory, first + pair * (2 * BYTE_LANES // memory.itemsize))
            _hold(memory[first : first + count], centre[b], gain[b], held[b])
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
    spare, scaling = aligned_zeros(rows * HELD, np.float32), np.zeros((2, rows), np.float32)
    held = spare.reshape(rows, HELD)[:bands]
    for b in range(bands):
        scaling[0, b], scaling[1, b] = centre[b], gain[b]
    safe = n - FLOAT_LANES - 2  # a read may run on into the next two records
    for start in range(0, n, CHUNK):
        done = 0
        while done < CHUNK and start + done <= safe:
            at = (start + done) * bands
            for pair in range((bands * records.itemsize + 7) // 8):
                simd.prefetch(records, at + pair * (2 * BYTE_LANES // records.itemsize))
            for first in range(0, bands, len(like)):
                fields = shuffles.load_records(records, at + first, bands, like)
                for field in range(len(like)):
                    row = np.uint64(first + field)
                    value = _bounded((fields[field] - scaling[0, row]) * scaling[1, row])
                    simd.store(spare, (first + field) * HELD + done, value)
            done += FLOAT_LANES
        for b in range(bands if done < CHUNK else 0):
            _hold(records[start + done : start + CHUNK, b], centre[b], gain[b], held[b, done:])
        _finish(held, min(CHUNK, n - start), finish, out, start)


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
