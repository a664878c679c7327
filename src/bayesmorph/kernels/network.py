"""Learning from strokes: a network with one hidden layer of rectified units, and a local correction.

A vector holds one quantity for `BYTE_LANES` pixels, and every array of numbers is float32.
"""

import numpy as np

from bayesmorph.kernels.codegen import memory, shuffles, simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES, FLOAT_LANES, Vector
from bayesmorph.kernels.compiler import Array, Triple, helper, kernel

BATCH = BYTE_LANES
HALF = BYTE_LANES // 2
REGISTER = 8  # lanes that every processor sums quickly
NOISE_STRIDE = 7919  # from the noise of one step to that of the next: a prime, so that none recurs soon
MOMENTUM, MEMORY = 0.8, 0.95  # Adam's two rates of decay


@helper
def _mixed(total: Vector, weights: Array, rows: Array, start: int, apart: int) -> Vector:
    """Return `total` plus the weighted sum of the vectors that lie `apart` in `rows`, from `start` on."""
    for j in range(np.uint64(len(weights))):
        total = simd.fma(simd.load(rows, start, BYTE_LANES), weights[j], total)
        start += apart
    return total


@helper
def _layer(weights: Array, inputs: Array, least: float, out: Array, at: int, apart: int) -> None:
    """Write `weights @ inputs`, but no less than `least`, as vectors that lie `apart` in `out`."""
    zero = simd.splat(np.float32(0), BYTE_LANES)
    for row in range(len(weights)):
        total = _mixed(zero, weights[row], inputs, 0, BYTE_LANES)
        simd.store(out, at + row * apart, simd.maximum(total, least))


@helper
def _three_to_one(near: Vector, far: Vector) -> Vector:
    """Return the value a quarter of the way from `near` to `far`."""
    return simd.fma(far - near, 0.25, near)


@helper
def _flanks(at: int, factor: int, cells: int) -> tuple[int, int]:
    """Return the coarser cell that holds a place on an axis, and the next nearest."""
    if factor == 1:
        return at, at
    return at // 2, max(0, min(at // 2 + 2 * (at % 2) - 1, cells - 1))


@helper
def _blend_rows(
    coarse: Array, shape: Triple, factor: Triple, z: int, y: int, rows: Array, apart: int
) -> None:
    """Interpolate each unit's coarse rows at (z, y). Its row starts at 1, and repeats its ends."""
    k, far_k = _flanks(z, factor[0], shape[0])
    j, far_j = _flanks(y, factor[1], shape[1])
    width = shape[2]
    near = (k * shape[1] + j) * width
    beside = (far_j - j) * width
    deep = (far_k - k) * shape[1] * width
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
        rows[row] = rows[row + 1]
        rows[row + width + 1] = rows[row + width]


@helper
def _stretched(rows: Array, row: int, x: int, factor: int) -> Vector:
    """Return a blended row, interpolated at the places from `x` on."""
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
    """Write the units' sums on one level: those of the level above, interpolated, plus `weights @ planes`.

    `layout` is where the `planes` have their first cell, and their steps along z and y. `coarse` and `out`
    have a flat row for each unit, with a vector to spare. Given an `output` layer, whose last column is its
    bias, the sums are rectified and `out` gets that layer's.
    """
    units = len(weights)
    apart = coarse_shape[2] + 2 * BYTE_LANES
    length = out.shape[1]
    rows = memory.zeros(units * apart, np.float32)
    hidden = memory.zeros((units + 1) * BYTE_LANES, np.float32)
    simd.store(hidden, units * BYTE_LANES, simd.splat(np.float32(1), BYTE_LANES))
    for z in range(shape[0]):
        for y in range(shape[1]):
            _blend_rows(coarse, coarse_shape, factor, z, y, rows, apart)
            source = layout[0] + z * layout[1] + y * layout[2]
            target = (z * shape[1] + y) * shape[2]
            for x in range(0, shape[2], BYTE_LANES):
                for unit in range(units):
                    total = _stretched(rows, unit * apart, x, factor[2])
                    total = _mixed(total, weights[unit], planes, source + x, planes.shape[1])
                    if len(output):
                        simd.store(hidden, unit * BYTE_LANES, simd.maximum(total, 0.0))
                    else:
                        simd.store(out, unit * length + target + x, total)
                _layer(output, hidden, -np.inf, out, target + x, length)


@kernel
def likeliest(scores: Array, ids: Array) -> None:
    """Fill flat `ids` with the row, from 1, that is greatest in (classes, n) scores of whole vectors."""
    classes, length = scores.shape
    for at in range(0, len(ids), HALF):
        top = simd.load(scores, at, HALF)
        best = simd.splat(np.int32(1), HALF)
        for row in range(1, classes):
            score = simd.load(scores, row * length + at, HALF)
            best = simd.where(score > top, row + 1, best)
            top = simd.maximum(score, top)
        simd.store(ids, at, shuffles.as_bytes(best))


@kernel
def add_bumps(
    looks: Array, centres: Array, heights: Array, across: Array, along: Array, spans: Array, out: Array
) -> None:
    """Add bumps to the (classes, n) values of some rows of pixels. Each bump is Gaussian in the `looks`.

    `looks` is (bands, n), `centres` (bumps, bands) and `heights` (bumps, classes). A bump fades with place
    by the product of `across` (bumps, rows) and `along` (bumps, columns), which is 0 outside the columns of
    its `spans` (bumps, 2). `looks`, `along` and `out` have a vector to spare, in which `along` is 0.
    """
    width = along.shape[1] - FLOAT_LANES
    for row in range(across.shape[1]):
        for bump in range(len(centres)):
            if across[bump, row] == 0:
                continue
            for x in range(spans[bump, 0], spans[bump, 1], FLOAT_LANES):
                at = row * width + x
                squares = simd.splat(np.float32(0), FLOAT_LANES)
                for band in range(len(looks)):
                    gap = simd.load(looks, band * looks.shape[1] + at, FLOAT_LANES) - centres[bump, band]
                    squares = simd.fma(gap, gap, squares)
                nearness = simd.load(along, bump * along.shape[1] + x, FLOAT_LANES) * across[bump, row]
                # The cut-off keeps the products clear of denormal numbers, which are slow.
                weight = simd.exp(simd.minimum(squares, 50.0) * -0.5) * nearness
                for k in range(len(out)):
                    to = k * out.shape[1] + at
                    simd.store(out, to, simd.fma(weight, heights[bump, k], simd.load(out, to, FLOAT_LANES)))


@helper
def _gather(rows: Array, batch: Array, out: Array) -> None:
    """Write a vector for each column of a `batch` of the rows."""
    for lane in range(BATCH):
        row = rows[batch[lane]]
        lanes = out[lane:]
        for j in range(np.uint64(len(row))):
            lanes[j * np.uint64(BATCH)] = row[j]


@helper
def _add(vectors: Array, more: Array, start: int) -> None:
    """Add to the `vectors` as many from `more`, from `start` on."""
    for at in range(0, len(vectors), BATCH):
        simd.store(vectors, at, simd.load(vectors, at, BATCH) + simd.load(more, start + at, BATCH))


@helper
def _errors(scores: Array, wanted: Array) -> None:
    """Replace the scores by their softmax, less the probabilities that are `wanted`."""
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
    """Return the dot product of the vectors that start `at` in `left` and at `other` in `right`."""
    sums = simd.splat(np.float32(0), REGISTER)
    for i in range(0, BATCH, REGISTER):
        sums = simd.fma(simd.load(left, at + i, REGISTER), simd.load(right, other + i, REGISTER), sums)
    return simd.total(sums)  # type: ignore[no-any-return]


@kernel
def _adam(layer: Array, errors: Array, inputs: Array, momenta: Array, power: float, rate: float) -> float:
    """Take one step of Adam, and return the new `power`: one second moment that serves the whole layer."""
    rows, columns = layer.shape
    squares = np.float32(0)
    for row in range(rows):
        for column in range(columns):
            slope = _dot(errors, row * BATCH, inputs, column * BATCH)
            at = np.uint64(row * columns + column)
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
    offsets: Array,
    targets: Array,
    batches: Array,
    noise: Array,
    rates: Array,
    hidden: Array,
    output: Array,
) -> None:
    """Lower the cross-entropy of two layers, in place. The last column of each is its bias.

    Step t takes the rows `batches[t]` of the examples, of the `offsets` that are added to their scores, and
    of their `targets`, which are probabilities. It adds a stretch of the `noise` to the examples.
    """
    units = len(hidden)
    # The inputs and the units' activities end in a vector of ones, for the bias.
    inputs = memory.zeros(hidden.shape[1] * BATCH, np.float32)
    active = memory.zeros(output.shape[1] * BATCH, np.float32)
    zero = simd.splat(np.float32(0), BATCH)
    simd.store(inputs, len(inputs) - BATCH, zero + 1.0)
    simd.store(active, len(active) - BATCH, zero + 1.0)
    features = inputs[: len(inputs) - BATCH]
    errors = memory.zeros(len(output) * BATCH, np.float32)
    gathered = memory.zeros(len(output) * BATCH, np.float32)
    unit_errors = memory.zeros(units * BATCH, np.float32)
    hidden_momenta = memory.zeros(hidden.size, np.float32)
    output_momenta = memory.zeros(output.size, np.float32)
    hidden_power = output_power = 0.0

    for t in range(len(rates)):
        _gather(examples, batches[t], features)
        _add(features, noise, t * NOISE_STRIDE % (len(noise) - len(features)))
        _layer(hidden, inputs, 0.0, active, 0, BATCH)
        _layer(output, active, -np.inf, errors, 0, BATCH)
        _gather(offsets, batches[t], gathered)
        _add(errors, gathered, 0)
        _gather(targets, batches[t], gathered)
        _errors(errors, gathered)
        for unit in range(units):
            passed_back = _mixed(zero, output[:, unit], errors, 0, BATCH)
            is_active = simd.load(active, unit * BATCH, BATCH) > 0.0
            simd.store(unit_errors, unit * BATCH, simd.where(is_active, passed_back, 0.0))
        hidden_power = _adam(hidden, unit_errors, inputs, hidden_momenta, hidden_power, rates[t])
        output_power = _adam(output, errors, active, output_momenta, output_power, rates[t])
