"""Moving the lanes of vectors about, and sorting vectors by a network."""

from collections.abc import Iterator
from typing import Any

from numba import types

from bayesmorph.kernels.codegen import llvm, simd
from bayesmorph.kernels.codegen.llvm import address, intrinsic, shuffle
from bayesmorph.kernels.codegen.simd import BYTE_LANES, FLOAT_LANES, VectorType, converted

OVERRUN = 4


@intrinsic
def deinterleave(_: Any, vector: Any) -> Any:
    """The even lanes and the odd lanes."""
    result = types.UniTuple(VectorType(vector.dtype, vector.lanes // 2), 2)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = [shuffle(builder, range(i, vector.lanes, 2), values[0]) for i in (0, 1)]
        return context.make_tuple(builder, result, halves)

    return result(vector), lower


@intrinsic
def interleave(_: Any, even: Any, odd: Any) -> Any:
    order = [lane + half * even.lanes for lane in range(even.lanes) for half in (0, 1)]
    return (
        VectorType(even.dtype, 2 * even.lanes)(even, odd),
        lambda context, builder, signature, values: shuffle(builder, order, *values),
    )


@intrinsic
def slid(_: Any, first: Any, second: Any, like: Any) -> Any:
    """The vectors that start 0, 1, ... lanes into the first and run on into the second: as many as `like`."""
    result = types.UniTuple(first, len(like))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [shuffle(builder, range(i, i + first.lanes), *values[:2]) for i in range(len(like))]
        return context.make_tuple(builder, result, vectors)

    return result(first, second, like), lower


@intrinsic
def by_nibble(_: Any, table: Any, indices: Any) -> Any:
    """`table[indices % 16]` for 32 or 64 bytes. The table's 16 entries repeat to fill its lanes."""
    return indices(table, indices), lambda context, builder, _, values: llvm.shuffle_bytes(
        context, builder, *values
    )


@intrinsic
def as_bytes(_: Any, vector: Any) -> Any:
    """32 or 64 lanes of int32 that lie within 0 to 255. With AVX2, LLVM's own way takes thrice the steps."""
    result = VectorType(types.uint8, vector.lanes)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if vector.lanes == 32 and llvm.target_has(context, "avx2"):
            return llvm.pack_bytes(builder, values[0])
        return converted(context, builder, values[0], vector, result)

    return result(vector), lower


@intrinsic
def load_records(_: Any, array: Any, index: Any, step: Any, like: Any) -> Any:
    """`FLOAT_LANES` records as float32: a tuple as long as `like`, with a vector for each field.

    If there are as many fields as lanes, the records start `step` apart. Else they follow one another.
    It may read up to `OVERRUN` records more.
    """
    fields, size = len(like), len(like) * FLOAT_LANES
    result = types.UniTuple(VectorType(types.float32, FLOAT_LANES), fields)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def read(at: Any, lanes: int) -> Any:
            return builder.load(address(context, builder, array, values[0], at, lanes), align=1)

        def as_floats(vector: Any) -> Any:
            return converted(context, builder, vector, VectorType(array.dtype, FLOAT_LANES), result.dtype)

        if fields == FLOAT_LANES:
            starts = (
                builder.add(values[1], builder.mul(values[2], values[2].type(i))) for i in range(fields)
            )
            vectors = llvm.transposed(builder, [as_floats(read(at, fields)) for at in starts])
        elif array.dtype == types.uint8 and fields <= 4:
            quads = [
                read(builder.add(values[1], values[1].type(at)), 16) for at in range(0, size, 4 * fields)
            ]
            vectors = llvm.fields_of_bytes(builder, quads, fields)
        else:
            whole = read(values[1], size)
            vectors = [as_floats(shuffle(builder, range(i, size, fields), whole)) for i in range(fields)]
        return context.make_tuple(builder, result, vectors)

    return result(array, types.intp, types.intp, like), lower


def sorting_network(size: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge exchange: the pairs to put in order, one after another, to sort `size` values."""
    top = run = 1 << (size - 1).bit_length() >> 1
    while run:
        span, phase, gap = top, 0, run
        while gap:
            yield from ((i, i + gap) for i in range(size - gap) if i & run == phase)
            span, phase, gap = span // 2, run, span - run
        run //= 2


@llvm.intrinsic
def select_rank(_: Any, source: Any, out: Any, at: Any, above: Any, others: Any) -> Any:
    """Sort a register of windows and store one rank. LLVM drops the comparisons that it does not need."""
    lanes = BYTE_LANES * 8 // source.dtype.bitwidth
    vector = simd.VectorType(source.dtype, lanes)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        offsets = [builder.extract_value(values[i], j) for i in (3, 4) for j in range(len(signature.args[i]))]
        places = (builder.add(values[2], offset) for offset in offsets)
        wires = [
            builder.load(llvm.address(context, builder, source, values[0], i, lanes), align=1) for i in places
        ]
        larger, smaller = (
            context.get_function(f, vector(vector, vector)) for f in (simd.maximum, simd.minimum)
        )
        for i, j in sorting_network(len(wires)):
            pair = wires[i], wires[j]
            wires[i], wires[j] = larger(builder, pair), smaller(builder, pair)
        builder.store(
            wires[len(above)], llvm.address(context, builder, out, values[1], values[2], lanes), align=1
        )
        return context.get_dummy_value()

    return types.none(source, out, types.intp, above, others), lower
