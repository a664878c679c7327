"""A network with one hidden layer of rectified units: training it, and running it on a pyramid.

A vector holds one quantity for `BYTE_LANES` pixels, and every array of numbers is float32.
"""

import numpy as np

from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, Vector
from bayesmorph.kernels.compiler import Array, helper, kernel

Triple = tuple[int, int, int]
BATCH = BYTE_LANES
HALF = BYTE_LANES // 2
REGISTER = 8  # lanes that every processor sums quickly
MOMENTUM, MEMORY = 0.8, 0.95  # Adam's two rates of decay


@helper
def _mixed(total: Vector, weights: Array, rows: Array, start: int, apart: int) -> Vector:
    """`total` plus the weighted sum of the vectors that lie `apart` in `rows`, from `start` on."""
    for j in range(np.uint64(len(weights))):
        total = simd.fma(simd.load(rows, start, BYTE_LANES), weights[j], total)
        start += apart
    return total


@helper
def _layer(weights: Array, inputs: Array, least: float, out: Array, at: int, apart: int) -> None:
    """`weights @ inputs`, but no less than `least`, as vectors that lie `apart` in `out`."""
    zero = simd.splat(np.float32(0), BYTE_LANES)
    for row in range(len(weights)):
        simd.store(
            out, at + row * apart, simd.maximum(_mixed(zero, weights[row], inputs, 0, BYTE_LANES), least)
        )


@helper
def _three_to_one(near: Vector, far: Vector) -> Vector:
    return simd.fma(far - near, 0.25, near)


@helper
def _flanks(at: int, factor: int, cells: int) -> tuple[int, int]:
    """The coarser cell that holds a place on an axis, and the next nearest."""
    if factor == 1:
        return at, at
    return at // 2, max(0, min(at // 2 + 2 * (at % 2) - 1, cells - 1))


@helper
def _blend_rows(
    coarse: Array, shape: Triple, factor: Triple, z: int, y: int, rows: Array, apart: int
) -> None:
    """Interpolate each unit's coarse rows at (z, y). Its row starts at 1, and repeats its ends."""
    (k, far_k), (j, far_j) = _flanks(z, factor[0], shape[0]), _flanks(y, factor[1], shape[1])
    width = shape[2]
    near, beside, deep = (k * shape[1] + j) * width, (far_j - j) * width, (far_k - k) * shape[1] * width
    for unit in range(len(coarse)):
        row = unit * apart
        for x in range(0, width, HALF):
            at = unit * coarse.shape[1] + near + x
            value = _three_to_one(simd.load(coarse, at, HALF), simd.load(coarse, at + beside, HALF))
            if factor[0] == 2:
                at += deep
                other = _three_to_one(simd.load(coarse, at, HALF), simd.load(coarse, at + beside, HALF))
                value = _three_to_one(value, other)
            simd.store(rows, row + 1 + x, value)
        rows[row], rows[row + width + 1] = rows[row + 1], rows[row + width]


@helper
def _stretched(rows: Array, row: int, x: int, factor: int) -> Vector:
    """A blended row, interpolated at the places from `x` on."""
    if factor == 1:
        return simd.load(rows, row + 1 + x, BYTE_LANES)
    at = row + x // 2
    middle = simd.load(rows, at + 1, HALF)
    even = _three_to_one(middle, simd.load(rows, at, HALF))
    return shuffles.interleave(even, _three_to_one(middle, simd.load(rows, at + 2, HALF)))


@kernel
def descend(
    coarse: Array,
    coarse_shape: Triple,
    factor: Triple,
    planes: Array,
    layout: Triple,
    shape: Triple,
    weights: Array,
    output: Array,
    out: Array,
) -> None:
    """Units' sums on one level: those of the level above, interpolated, plus `weights @ planes`.

    `layout` is where the `planes` have their first cell, and their steps along z and y. `coarse` and `out`
    have a flat row for each unit, with a vector to spare. Given an `output` layer, whose last column is its
    bias, the sums are rectified and `out` gets that layer's.
    """
    units, apart, length = len(weights), coarse_shape[2] + 2 * BYTE_LANES, out.shape[1]
    rows, hidden = (
        memory.zeros(units * apart, np.float32),
        memory.zeros((units + 1) * BYTE_LANES, np.float32),
    )
    simd.store(hidden, units * BYTE_LANES, simd.splat(np.float32(1), BYTE_LANES))
    for z in range(shape[0]):
        for y in range(shape[1]):
            _blend_rows(coarse, coarse_shape, factor, z, y, rows, apart)
            source, target = layout[0] + z * layout[1] + y * layout[2], (z * shape[1] + y) * shape[2]
            for x in range(0, shape[2], BYTE_LANES):
                for unit in range(units):
                    total = _stretched(rows, unit * apart, x, factor[2])
                    total = _mixed(total, weights[unit], planes, source + x, planes.shape[1])
                    if len(output):
                        simd.store(hidden, unit * BYTE_LANES, simd.maximum(total, 0.0))
                    else:
                        simd.store(out, unit * length + target + x, total)
                _layer(output, hidden, -np.inf, out, target + x, length)


@helper
def _gather(rows: Array, batch: Array, out: Array, at: int) -> None:
    """A vector for each column of a `batch` of the rows."""
    for lane in range(BATCH):
        row, lanes = rows[batch[lane]], out[at + lane :]
        for j in range(np.uint64(len(row))):
            lanes[j * np.uint64(BATCH)] = row[j]


@helper
def _errors(scores: Array, wanted: Array) -> None:
    """In place: the softmax of the scores, less the probabilities that are `wanted`."""
    total = simd.splat(np.float32(0), BATCH)
    top = total - np.inf
    for at in range(0, len(scores), BATCH):
        top = simd.maximum(top, simd.load(scores, at, BATCH))
    for at in range(0, len(scores), BATCH):
        chance = simd.exp(simd.load(scores, at, BATCH) - top)
        simd.store(scores, at, chance)
        total += chance
    for at in range(0, len(scores), BATCH):
        simd.store(scores, at, simd.load(scores, at, BATCH) / total - simd.load(wanted, at, BATCH))


@helper
def _dot(left: Array, at: int, right: Array, other: int) -> float:
    sums = simd.splat(np.float32(0), REGISTER)
    for i in range(0, BATCH, REGISTER):
        sums = simd.fma(simd.load(left, at + i, REGISTER), simd.load(right, other + i, REGISTER), sums)
    return simd.total(sums)  # type: ignore[no-any-return]


@kernel
def _adam(layer: Array, errors: Array, inputs: Array, momenta: Array, power: float, rate: float) -> float:
    """One step of Adam, with one second moment, the `power`, for the whole layer. Returns the new one."""
    squares, (rows, columns) = np.float32(0), layer.shape
    for row in range(rows):
        for column in range(columns):
            slope, at = _dot(errors, row * BATCH, inputs, column * BATCH), np.uint64(row * columns + column)
            momenta[at] += np.float32(1 - MOMENTUM) * (slope - momenta[at])
            squares += slope * slope
    latest = float(squares) / layer.size
    power = MEMORY * power + (1 - MEMORY) * latest if power else latest
    step = np.float32(rate / (np.sqrt(power) + 1e-12))
    for row in range(np.uint64(rows)):
        for column in range(np.uint64(columns)):
            layer[row, column] -= step * momenta[row * np.uint64(columns) + column]
    return power


@kernel
def train(
    examples: Array,
    targets: Array,
    batches: Array,
    noise: Array,
    jumps: Array,
    rates: Array,
    hidden: Array,
    output: Array,
) -> None:
    """Lower the cross-entropy of two layers, in place.

    The `hidden` layer reads the last columns of the `examples`. The `output` layer reads the hidden units and
    the first columns. They share one column, which counts as 1. Step t takes the rows `batches[t]` of the
    examples and of their `targets`, which are probabilities, and adds the `noise` from `jumps[t]` on.
    """
    units, classes, columns = len(hidden), len(output), examples.shape[1]
    values = memory.zeros((units + columns) * BATCH, np.float32)
    inputs, blame = values[len(values) - hidden.shape[1] * BATCH :], memory.zeros(units * BATCH, np.float32)
    errors, wanted = memory.zeros(classes * BATCH, np.float32), memory.zeros(classes * BATCH, np.float32)
    momenta = memory.zeros(hidden.size, np.float32), memory.zeros(output.size, np.float32)
    zero, powers = simd.splat(np.float32(0), BATCH), (0.0, 0.0)
    for t in range(len(rates)):
        _gather(examples, batches[t], values, units * BATCH)
        _gather(targets, batches[t], wanted, 0)
        for j in range(columns):
            at = (units + j) * BATCH
            simd.store(
                values, at, simd.load(values, at, BATCH) + simd.load(noise, jumps[t] + j * BATCH, BATCH)
            )
        simd.store(inputs, 0, zero + 1.0)
        _layer(hidden, inputs, 0.0, values, 0, BATCH)
        _layer(output, values, -np.inf, errors, 0, BATCH)
        _errors(errors, wanted)
        for unit in range(units):
            is_active = simd.load(values, unit * BATCH, BATCH) > 0.0
            simd.store(
                blame,
                unit * BATCH,
                simd.where(is_active, _mixed(zero, output[:, unit], errors, 0, BATCH), 0.0),
            )
        powers = (
            _adam(hidden, blame, inputs, momenta[0], powers[0], rates[t]),
            _adam(output, errors, values, momenta[1], powers[1], rates[t]),
        )
