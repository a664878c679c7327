"""Moving the lanes of vectors about, and sorting vectors by a network."""

from collections.abc import Iterator
from typing import Any

from numba import types
from numba.core import cgutils

from bayesmorph.kernels.codegen import llvm, simd
from bayesmorph.kernels.codegen.llvm import VectorType, address, converted, intrinsic, shuffle
from bayesmorph.kernels.codegen.simd import BYTE_LANES, FLOAT_LANES

OVERRUN = 4  # the records that `load_records` may read past its own


@intrinsic
def deinterleave(_: Any, vector: Any) -> Any:
    """Return two vectors: the even lanes and the odd lanes."""
    result = types.UniTuple(VectorType(vector.dtype, vector.lanes // 2), 2)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = [shuffle(builder, range(i, vector.lanes, 2), values[0]) for i in (0, 1)]
        return context.make_tuple(builder, result, halves)

    return result(vector), lower


@intrinsic
def interleave(_: Any, even: Any, odd: Any) -> Any:
    """Return one vector with these as its even and its odd lanes."""
    order = [lane + half * even.lanes for lane in range(even.lanes) for half in (0, 1)]

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return shuffle(builder, order, *values)

    return VectorType(even.dtype, 2 * even.lanes)(even, odd), lower


@intrinsic
def slid(_: Any, first: Any, second: Any, like: Any) -> Any:
    """Return the vectors that start 0, 1, ... lanes into the first and run on into the second.

    There are as many as the tuple `like` is long.
    """
    result = types.UniTuple(first, len(like))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [shuffle(builder, range(i, i + first.lanes), *values[:2]) for i in range(len(like))]
        return context.make_tuple(builder, result, vectors)

    return result(first, second, like), lower


@intrinsic
def straddling(_: Any, first: Any, second: Any, start: Any) -> Any:
    """Return the vector that runs from lane `start` of the first on into the second.

    `start` is a constant. A negative one counts from the end.
    """
    if not isinstance(start, types.IntegerLiteral):
        return None
    lane = start.literal_value % first.lanes

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return shuffle(builder, range(lane, lane + first.lanes), *values[:2])

    return first(first, second, start), lower


@intrinsic
def by_nibble(_: Any, table: Any, indices: Any) -> Any:
    """Return `table[indices % 16]` for 32 or 64 bytes. The table's 16 entries repeat to fill its lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return llvm.shuffle_bytes(context, builder, *values)

    return indices(table, indices), lower


@intrinsic
def as_bytes(_: Any, vector: Any) -> Any:
    """Return 32 or 64 lanes of int32, which must lie within 0 to 255, as bytes."""
    result = VectorType(types.uint8, vector.lanes)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # On x86, LLVM's own way takes thrice the steps.
        if llvm.can_pack(context, vector.lanes):
            return llvm.pack_bytes(builder, values[0])
        return converted(context, builder, values[0], vector, result)

    return result(vector), lower


@intrinsic
def floor_to_bytes(_: Any, vector: Any) -> Any:
    """Return 32 or 64 float32 lanes, which must be below 256, rounded down. Negatives and NaN give 0."""
    words = VectorType(types.int32, vector.lanes)
    result = VectorType(types.uint8, vector.lanes)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if llvm.can_pack(context, vector.lanes):
            return llvm.pack_bytes(builder, llvm.truncated(builder, values[0]))
        positive = context.get_function(simd.maximum, vector(vector, vector))
        floats = positive(builder, (values[0], values[0].type(None)))
        return converted(context, builder, converted(context, builder, floats, vector, words), words, result)

    return result(vector), lower


@intrinsic
def load_records(_: Any, array: Any, index: Any, step: Any, like: Any) -> Any:
    """Return `FLOAT_LANES` records as float32: a tuple as long as `like`, with a vector for each field.

    If there are as many fields as lanes, the records start `step` apart. Else they follow one another.
    It may read up to `OVERRUN` records more.
    """
    fields = len(like)
    size = fields * FLOAT_LANES
    result = types.UniTuple(VectorType(types.float32, FLOAT_LANES), fields)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        records, first, apart, _ = values
        number = first.type

        def read(offset: Any, lanes: int) -> Any:
            pointer = address(context, builder, array, records, builder.add(first, offset), lanes)
            return builder.load(pointer, align=1)

        def as_floats(vector: Any) -> Any:
            return converted(context, builder, vector, VectorType(array.dtype, FLOAT_LANES), result.dtype)

        if fields == FLOAT_LANES:
            rows = [as_floats(read(builder.mul(apart, number(i)), fields)) for i in range(fields)]
            vectors = llvm.transposed(builder, rows)
        elif array.dtype == types.uint8 and fields <= 4:
            quads = [read(number(offset), 16) for offset in range(0, size, 4 * fields)]
            vectors = llvm.fields_of_bytes(builder, quads, fields)
        else:
            whole = read(number(0), size)
            vectors = [as_floats(shuffle(builder, range(i, size, fields), whole)) for i in range(fields)]
        return context.make_tuple(builder, result, vectors)

    return result(array, types.intp, types.intp, like), lower


def sorting_network(size: int) -> Iterator[tuple[int, int]]:
    """Yield the pairs to put in order, one after another, to sort `size` values.

    This is Batcher's merge exchange.
    """
    top = (1 << (size - 1).bit_length()) // 2  # the greatest power of two below the size
    run = top
    while run:
        span = top
        phase = 0
        gap = run
        while gap:
            yield from ((i, i + gap) for i in range(size - gap) if i & run == phase)
            gap = span - run
            span //= 2
            phase = run
        run //= 2


@intrinsic
def select_rank(_: Any, source: Any, out: Any, at: Any, above: Any, others: Any) -> Any:
    """Sort the windows `above + others` of the vector at `at`, and store the values of rank `len(above)`.

    LLVM drops the comparisons that this rank does not need.
    """
    lanes = BYTE_LANES * 8 // source.dtype.bitwidth
    vector = VectorType(source.dtype, lanes)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pixels, result, index, first_offsets, other_offsets = values
        offsets = cgutils.unpack_tuple(builder, first_offsets, len(above))
        offsets += cgutils.unpack_tuple(builder, other_offsets, len(others))
        wires = []
        for offset in offsets:
            pointer = address(context, builder, source, pixels, builder.add(index, offset), lanes)
            wires.append(builder.load(pointer, align=1))
        larger = context.get_function(simd.maximum, vector(vector, vector))
        smaller = context.get_function(simd.minimum, vector(vector, vector))
        for i, j in sorting_network(len(wires)):
            pair = wires[i], wires[j]
            wires[i], wires[j] = larger(builder, pair), smaller(builder, pair)
        builder.store(wires[len(above)], address(context, builder, out, result, index, lanes), align=1)
        return context.get_dummy_value()

    return types.none(source, out, types.intp, above, others), lower
