"""Writing LLVM instructions: what the intrinsics of the other modules are made of."""

from collections.abc import Callable, Iterable
from typing import Any, cast

from llvmlite import ir
from numba import extending
from numba.core import cgutils, registry


def intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], extending.intrinsic(prefer_literal=True)(typer))


def target_has(context: Any, feature: str) -> bool:
    """Whether the processor that a kernel is being compiled for has one of LLVM's features."""
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


def host_has(feature: str) -> bool:
    """The same while types are inferred, when there is no context yet."""
    return target_has(registry.cpu_target.target_context, feature)


def call(builder: Any, name: str, arguments: list[Any], result: Any = None) -> Any:
    """Call `llvm.<name>`. Its result is like its first argument, unless a type is given."""
    signature = ir.FunctionType(result or arguments[0].type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), arguments)


def call_on_vectors(builder: Any, name: str, arguments: list[Any], result: Any = None) -> Any:
    """The same for a function that is overloaded on the type of its vectors."""
    vector = arguments[0].type
    return call(builder, f"{name}.v{vector.count}{vector.element.intrinsic_name}", arguments, result)


def any_bit(builder: Any, vector: Any) -> Any:
    lane = vector.type.element
    return builder.icmp_unsigned("!=", call_on_vectors(builder, "vector.reduce.or", [vector], lane), lane(0))


def shuffle(builder: Any, order: Iterable[int], first: Any, second: Any = None) -> Any:
    """Those lanes of one vector, or of two end to end."""
    lanes = list(order)
    return builder.shuffle_vector(first, second or first, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, ir.IntType(32)(0))
    return shuffle(builder, [0] * lanes, one)


def transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """For a square whose side is a power of two: ever larger blocks are swapped across the diagonal."""
    rows, n = list(rows), len(rows)
    for side in (1 << bit for bit in range(n.bit_length() - 1)):
        upper = [lane + (n - side) * bool(lane & side) for lane in range(n)]
        for i in (i for i in range(n) if not i & side):
            pair = rows[i], rows[i + side]
            rows[i] = shuffle(builder, upper, *pair)
            rows[i + side] = shuffle(builder, [lane + side for lane in upper], *pair)
    return rows


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any, lanes: int) -> Any:
    """A pointer to the vector at a flat index of an array."""
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return builder.bitcast(first, ir.VectorType(context.get_data_type(kind.dtype), lanes).as_pointer())


def load_first(builder: Any, pointer: Any, count: Any) -> Any:
    """A vector of which at most `count` lanes are read. The others are 0."""
    kind = pointer.type.pointee
    result = cgutils.alloca_once(builder, kind)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(kind.count)), True) as (whole, part):
        with whole:
            builder.store(builder.load(pointer, align=1), result)
        with part:
            spare = cgutils.alloca_once(builder, kind)
            builder.store(kind(None), spare)
            size = builder.ptrtoint(builder.gep(kind.element.as_pointer()(None), [count]), count.type)
            cgutils.raw_memcpy(builder, spare, pointer, size, 1)
            builder.store(builder.load(spare), result)
    return builder.load(result)


def ternary_logic(builder: Any, vectors: list[Any], table: int) -> Any:
    """AVX-512's gate of up to three vectors of words. The first is the highest bit of the table's index."""
    given = vectors or [ir.VectorType(ir.IntType(64), 8)(None)]
    return call(builder, "x86.avx512.pternlog.q.512", [*(given * 3)[:3], ir.IntType(32)(table)])


def pack_bytes(builder: Any, vector: Any) -> Any:
    """AVX2's narrowing of 32 int32. It works within each half of a register, so the order is mended last."""
    words, shorts, octets = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (32, 16, 8))
    a, b, c, d = (shuffle(builder, range(i, i + 8), vector) for i in range(0, 32, 8))
    pairs = [call(builder, "x86.avx2.packssdw", pair, shorts) for pair in ([a, b], [c, d])]
    mixed = builder.bitcast(call(builder, "x86.avx2.packuswb", pairs, octets), words)
    return builder.bitcast(shuffle(builder, (0, 4, 1, 5, 2, 6, 3, 7), mixed), octets)


def fields_of_bytes(builder: Any, quads: list[Any], fields: int) -> list[Any]:
    """Each field as floats, from four vectors of 16 bytes that each start with four records.

    No byte leaves its 16, so one instruction both picks and widens it.
    """
    halves = [shuffle(builder, range(32), *quads[i : i + 2]) for i in (0, 2)]
    whole, words, floats = shuffle(builder, range(64), *halves), ir.IntType(32), []
    for field in range(fields):
        picks = [64 if lane % 4 else lane // 16 * 16 + lane % 16 // 4 * fields + field for lane in range(64)]
        widened = builder.bitcast(shuffle(builder, picks, whole, whole.type(None)), ir.VectorType(words, 16))
        floats.append(builder.sitofp(widened, ir.VectorType(ir.FloatType(), 16)))
    return floats


def shuffle_bytes(context: Any, builder: Any, table: Any, indices: Any) -> Any:
    """`table[indices % 16]` in 32 or 64 lanes. LLVM recognises the last way on other processors."""
    lanes = indices.type.count
    if lanes == 64 and target_has(context, "avx512vbmi"):
        return call(builder, "x86.avx512.permvar.qi.512", [table, indices])
    indices = builder.and_(indices, indices.type([15] * lanes))
    if target_has(context, "avx2"):
        parts = (
            [shuffle(builder, range(i, i + 32), each) for each in (table, indices)]
            for i in range(0, lanes, 32)
        )
        return shuffle(builder, range(lanes), *(call(builder, "x86.avx2.pshuf.b", part) for part in parts))
    entries, found = shuffle(builder, range(16), table), indices.type(None)
    for lane in map(ir.IntType(32), range(lanes)):
        entry = builder.extract_element(entries, builder.extract_element(indices, lane))
        found = builder.insert_element(found, entry, lane)
    return found
