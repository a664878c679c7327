"""Vectors as a type in Numba, and the LLVM instructions that the other modules' intrinsics are made of.

An intrinsic is a function that Numba calls with the types of the arguments. It returns a signature, and a
function `lower` that writes the instructions. Its docstring describes it as a kernel sees it.
"""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, cast

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, registry

_UNALIGNED = ir.IntType(32)(1)


class VectorType(types.Type):  # type: ignore[misc]
    """Numba's type for `lanes` numbers of one `dtype`."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)

    @property
    def sign(self) -> str:
        """The letter that LLVM's names have for signed or for unsigned lanes."""
        return "s" if getattr(self.dtype, "signed", False) else "u"


@extending.register_model(VectorType)
class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Declare an intrinsic. It sees a constant argument as a literal type."""
    return cast(Callable[..., Any], extending.intrinsic(prefer_literal=True)(typer))


def target_has(context: Any, feature: str) -> bool:
    """Return whether the processor that a kernel is being compiled for has one of LLVM's features."""
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


def host_has(feature: str) -> bool:
    """Return `target_has` for this process, where there is no context yet."""
    return target_has(registry.cpu_target.target_context, feature)


def call(builder: Any, name: str, arguments: list[Any], result: Any = None) -> Any:
    """Call `llvm.<name>`. Its result is like its first argument, unless a type is given."""
    signature = ir.FunctionType(result or arguments[0].type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), arguments)


def call_on_vectors(builder: Any, name: str, arguments: list[Any], result: Any = None) -> Any:
    """Call `llvm.<name>`, where that is overloaded on the type of its vectors."""
    vector = arguments[0].type
    return call(builder, f"{name}.v{vector.count}{vector.element.intrinsic_name}", arguments, result)


def any_bit(builder: Any, vector: Any) -> Any:
    """Return whether any lane of a vector of integers is not 0."""
    lane = vector.type.element
    return builder.icmp_unsigned("!=", call_on_vectors(builder, "vector.reduce.or", [vector], lane), lane(0))


def shuffle(builder: Any, order: Iterable[int], first: Any, second: Any = None) -> Any:
    """Return the lanes in `order` of one vector, or of two end to end."""
    lanes = list(order)
    return builder.shuffle_vector(first, second or first, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    """Return a vector with the scalar in each lane."""
    one = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, ir.IntType(32)(0))
    return shuffle(builder, [0] * lanes, one)


def transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Return the columns of a square of vectors, whose side is a power of two."""
    rows = list(rows)
    n = len(rows)
    # Ever larger blocks are swapped across the diagonal.
    side = 1
    while side < n:
        upper = [lane + n - side if lane & side else lane for lane in range(n)]
        lower = [lane + side for lane in upper]
        for i in range(n):
            if not i & side:
                pair = rows[i], rows[i + side]
                rows[i] = shuffle(builder, upper, *pair)
                rows[i + side] = shuffle(builder, lower, *pair)
        side *= 2
    return rows


def converted(context: Any, builder: Any, value: Any, vector: VectorType, result: VectorType) -> Any:
    """Return a `value` of the type `vector`, with each lane converted to that of `result`."""
    if result == vector:
        return value
    widens = result.dtype.bitwidth > getattr(vector.dtype, "bitwidth", 1)
    if vector.is_float and result.is_float:
        name = "fpext" if widens else "fptrunc"
    elif vector.is_float:
        name = f"fpto{result.sign}i"
    elif result.is_float:
        name = f"{vector.sign}itofp"
    elif widens:
        name = "sext" if vector.sign == "s" else "zext"
    else:
        name = "trunc"
    return getattr(builder, name)(value, context.get_value_type(result))


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any, lanes: int) -> Any:
    """Return a pointer to the vector at a flat index of an array, whose Numba type is `kind`."""
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return builder.bitcast(first, ir.VectorType(context.get_data_type(kind.dtype), lanes).as_pointer())


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    """Return booleans that are true in the first `count` of so many lanes: in none, if it is negative."""
    number = ir.IntType(32)
    limit = repeat(builder, builder.trunc(call(builder, "smax.i64", [count, count.type(0)]), number), lanes)
    return builder.icmp_signed("<", ir.VectorType(number, lanes)(list(range(lanes))), limit)


def _masked(builder: Any, name: str, kind: Any, arguments: list[Any], result: Any) -> Any:
    """Call LLVM's masked load or store of a `kind` of vector. It touches no memory in the other lanes."""
    return call(builder, f"masked.{name}.v{kind.count}{kind.element.intrinsic_name}.p0", arguments, result)


def load_first(builder: Any, pointer: Any, count: Any) -> Any:
    """Return the vector at a pointer, reading at most `count` lanes. The others are 0."""
    kind = pointer.type.pointee
    result = cgutils.alloca_once(builder, kind)
    is_whole = builder.icmp_signed(">=", count, count.type(kind.count))
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            builder.store(builder.load(pointer, align=1), result)
        with part:
            arguments = [pointer, _UNALIGNED, _first_lanes(builder, count, kind.count), kind(None)]
            builder.store(_masked(builder, "load", kind, arguments, kind), result)
    return builder.load(result)


def store_first(builder: Any, pointer: Any, count: Any, vector: Any) -> None:
    """Write at most `count` lanes of a vector to a pointer."""
    kind = vector.type
    is_whole = builder.icmp_signed(">=", count, count.type(kind.count))
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            builder.store(vector, pointer, align=1)
        with part:
            arguments = [vector, pointer, _UNALIGNED, _first_lanes(builder, count, kind.count)]
            _masked(builder, "store", kind, arguments, ir.VoidType())


def ternary_logic(builder: Any, vectors: list[Any], table: int) -> Any:
    """Return AVX-512's gate of up to three vectors of words. The first is the highest bit of the index."""
    given = vectors or [ir.VectorType(ir.IntType(64), 8)(None)]
    # The table ignores the inputs that are repeated to make three.
    inputs = [given[i % len(given)] for i in range(3)]
    return call(builder, "x86.avx512.pternlog.q.512", [*inputs, ir.IntType(32)(table)])


def can_pack(context: Any, lanes: int) -> bool:
    """Return whether the processor has what `truncated` and `pack_bytes` need for so many lanes."""
    return target_has(context, "avx2" if lanes == 32 else "avx512bw")


def _quarters(builder: Any, vector: Any) -> list[Any]:
    lanes = vector.type.count // 4
    return [shuffle(builder, range(i * lanes, (i + 1) * lanes), vector) for i in range(4)]


def truncated(builder: Any, floats: Any) -> Any:
    """Return 32 or 64 floats as int32, by x86's own rule: what does not fit gives the least integer."""
    lanes = floats.type.count // 4
    words = ir.VectorType(ir.IntType(32), lanes)
    if lanes == 8:
        name, options = "x86.avx.cvtt.ps2dq.256", []
    else:
        # These options ask for all lanes, and for the usual treatment of exceptions.
        name, options = "x86.avx512.mask.cvttps2dq.512", [words(None), ir.IntType(16)(-1), ir.IntType(32)(4)]
    parts = [call(builder, name, [part, *options], words) for part in _quarters(builder, floats)]
    halves = [shuffle(builder, range(2 * lanes), *parts[i : i + 2]) for i in (0, 2)]
    return shuffle(builder, range(4 * lanes), *halves)


def pack_bytes(builder: Any, vector: Any) -> Any:
    """Return 32 lanes of int32 as bytes by AVX2's narrowing, or 64 by AVX-512's. Negatives give 0."""
    lanes = vector.type.count
    name = "x86.avx2.{}" if lanes == 32 else "x86.avx512.{}.512"
    words, shorts, octets = (ir.VectorType(ir.IntType(bits), 8 * lanes // bits) for bits in (32, 16, 8))
    a, b, c, d = _quarters(builder, vector)
    pairs = [call(builder, name.format("packssdw"), pair, shorts) for pair in ([a, b], [c, d])]
    mixed = builder.bitcast(call(builder, name.format("packuswb"), pairs, octets), words)
    # Narrowing works within each 16 bytes of a register, so the order is mended last.
    order = [word for quarter in range(4) for word in range(quarter, words.count, 4)]
    return builder.bitcast(shuffle(builder, order, mixed), octets)


def fields_of_bytes(builder: Any, quads: list[Any], fields: int) -> list[Any]:
    """Return 16 floats for each field, from four vectors of 16 bytes that each start with four records.

    No byte leaves its 16, so one instruction both picks and widens it.
    """
    halves = [shuffle(builder, range(32), *quads[i : i + 2]) for i in (0, 2)]
    whole = shuffle(builder, range(64), *halves)
    zeros = whole.type(None)
    floats = []
    for field in range(fields):
        picks = []
        for record in range(16):
            quad, place = divmod(record, 4)
            picks += [16 * quad + place * fields + field, 64, 64, 64]  # lane 64 is the first of the zeros
        widened = builder.bitcast(shuffle(builder, picks, whole, zeros), ir.VectorType(ir.IntType(32), 16))
        floats.append(builder.sitofp(widened, ir.VectorType(ir.FloatType(), 16)))
    return floats


def shuffle_bytes(context: Any, builder: Any, table: Any, indices: Any) -> Any:
    """Return `table[indices % 16]` in 32 or 64 lanes."""
    lanes = indices.type.count
    if lanes == 64 and target_has(context, "avx512vbmi"):
        return call(builder, "x86.avx512.permvar.qi.512", [table, indices])
    indices = builder.and_(indices, indices.type([15] * lanes))
    if target_has(context, "avx2"):
        parts = []
        for start in range(0, lanes, 32):
            operands = [shuffle(builder, range(start, start + 32), each) for each in (table, indices)]
            parts.append(call(builder, "x86.avx2.pshuf.b", operands))
        return shuffle(builder, range(lanes), *parts)
    # On other processors, LLVM recognises this as a look-up.
    entries = shuffle(builder, range(16), table)
    found = indices.type(None)
    for lane in map(ir.IntType(32), range(lanes)):
        entry = builder.extract_element(entries, builder.extract_element(indices, lane))
        found = builder.insert_element(found, entry, lane)
    return found


def common_vector(*kinds: Any) -> VectorType | None:
    """Return the one type of vector among some types; None if they have none, or several."""
    vectors = {kind for kind in kinds if isinstance(kind, VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def as_vectors(context: Any, builder: Any, vector: VectorType, kinds: Any, values: Any) -> list[Any]:
    """Return some `values` of those `kinds`, with each scalar repeated to make such a `vector`."""
    found = []
    for kind, value in zip(kinds, values, strict=True):
        if not isinstance(kind, VectorType):
            value = repeat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
        found.append(value)
    return found


def lanewise(function: Callable[..., Any], emit: Callable[..., Any], result: Any = None) -> None:
    """Teach a Python function of two operands to work on vectors, by `emit(builder, type, left, right)`.

    Its lanes have the type of the operands, unless a `result` is given.
    """

    def typer(left: Any, right: Any) -> Any:
        vector = common_vector(left, right)
        if vector is None:
            return None
        return VectorType(result or vector.dtype, vector.lanes)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = cast(VectorType, common_vector(*signature.args))
        return emit(builder, vector, *as_vectors(context, builder, vector, signature.args, values))

    extending.type_callable(function)(lambda context: typer)
    for operands in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        extending.lower_builtin(function, *operands)(lower)


def compare(symbol: str, builder: Any, vector: VectorType, left: Any, right: Any) -> Any:
    """Return the booleans of a comparison such as "<". It is false where a float is NaN."""
    if vector.is_float:
        return builder.fcmp_ordered(symbol, left, right)
    if vector.sign == "s":
        return builder.icmp_signed(symbol, left, right)
    return builder.icmp_unsigned(symbol, left, right)


def _arithmetic(names: dict[str, str], builder: Any, vector: VectorType, left: Any, right: Any) -> Any:
    name = names["f" if vector.is_float else vector.sign]
    return getattr(builder, name)(left, right)


# Each operator's instruction for unsigned, signed and float lanes.
_ARITHMETIC = {
    "add": {"u": "add", "s": "add", "f": "fadd"},
    "sub": {"u": "sub", "s": "sub", "f": "fsub"},
    "mul": {"u": "mul", "s": "mul", "f": "fmul"},
    "truediv": {"f": "fdiv"},
    "and": {"u": "and_", "s": "and_"},
    "or": {"u": "or_", "s": "or_"},
    "xor": {"u": "xor", "s": "xor"},
    "lshift": {"u": "shl", "s": "shl"},
    "rshift": {"u": "lshr", "s": "ashr"},
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def _negate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.fneg(*values)


def _declare_operators() -> None:
    """Teach Python's operators to work on vectors. Only floats can be negated."""
    for name, instructions in _ARITHMETIC.items():
        lanewise(getattr(operator, f"__{name}__"), partial(_arithmetic, instructions))
        lanewise(getattr(operator, f"__i{name}__"), partial(_arithmetic, instructions))
    for name, symbol in _COMPARISONS.items():
        lanewise(getattr(operator, name), partial(compare, symbol), types.boolean)
    extending.type_callable(operator.neg)(lambda context: lambda floats: common_vector(floats))
    extending.lower_builtin(operator.neg, VectorType)(_negate)


_declare_operators()
