"""Vectors as values in Numba kernels.

LLVM vectorises simple loops by itself, but widens bytes to 64 bits and gives up on loops over a list of
neighbours. A kernel that needs more loads `lanes` numbers at once, and works on them with the usual
operators. A vector keeps its type, and a scalar beside it takes that type. LLVM splits a vector into as many
registers as the processor needs, so the code is portable.

`load` and `store` index the flat buffer of a C-contiguous array, and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from bayesmorph.kernels.codegen import llvm
from bayesmorph.kernels.codegen.llvm import address, intrinsic, repeat, shuffle
from bayesmorph.kernels.compiler import helper

Vector = Any
BYTE_LANES = 64
FLOAT_LANES = 16
REGISTER_BYTES = 64 if llvm.host_has("avx512f") else 32
PREFETCHED_BYTES = 6144


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)

    @property
    def sign(self) -> str:
        return "s" if getattr(self.dtype, "signed", False) else "u"


@extending.register_model(VectorType)
class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _as_vectors(context: Any, builder: Any, vector: VectorType, kinds: Any, values: Any) -> list[Any]:
    return [
        value
        if isinstance(kind, VectorType)
        else repeat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _common(*kinds: Any) -> VectorType | None:
    vectors = {kind for kind in kinds if isinstance(kind, VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _lanewise(function: Callable[..., Any], emit: Callable[..., Any], result: Any = None) -> None:
    """Teach a Python function of two operands to work on vectors."""

    def typer(left: Any, right: Any) -> Any:
        vector = _common(left, right)
        return vector and VectorType(result or vector.dtype, vector.lanes)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = cast(VectorType, _common(*signature.args))
        return emit(builder, vector, *_as_vectors(context, builder, vector, signature.args, values))

    extending.type_callable(function)(lambda context: typer)
    for operands in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        extending.lower_builtin(function, *operands)(lower)


def _instruction(unsigned: str, signed: str, floating: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: VectorType, left: Any, right: Any) -> Any:
        name = floating if vector.is_float else signed if vector.sign == "s" else unsigned
        return getattr(builder, name)(left, right)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: VectorType, left: Any, right: Any) -> Any:
        integers = builder.icmp_signed if vector.sign == "s" else builder.icmp_unsigned
        return (builder.fcmp_ordered if vector.is_float else integers)(symbol, left, right)

    return emit


def _extreme(symbol: str) -> Callable[..., Any]:
    return lambda builder, vector, a, b: builder.select(_comparison(symbol)(builder, vector, a, b), a, b)


def _saturating(name: str) -> Callable[..., Any]:
    return lambda builder, vector, a, b: llvm.call_on_vectors(builder, f"{vector.sign}{name}.sat", [a, b])


def subtract_saturated(left: Vector, right: Vector) -> Vector:
    """The difference, held within the range of the integer type."""


for _name, _instructions in {
    "add": ("add", "add", "fadd"),
    "sub": ("sub", "sub", "fsub"),
    "mul": ("mul", "mul", "fmul"),
    "truediv": ("", "", "fdiv"),
    "and_": ("and_", "and_", ""),
    "or_": ("or_", "or_", ""),
    "xor": ("xor", "xor", ""),
    "lshift": ("shl", "shl", ""),
    "rshift": ("lshr", "ashr", ""),
}.items():
    _lanewise(getattr(operator, _name), _instruction(*_instructions))
    _lanewise(getattr(operator, "i" + _name.rstrip("_")), _instruction(*_instructions))
for _name, _symbol in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _lanewise(getattr(operator, _name), _comparison(_symbol), types.boolean)


extending.type_callable(operator.neg)(lambda _: lambda floats: _common(floats))
extending.lower_builtin(operator.neg, VectorType)(lambda context, builder, _, values: builder.fneg(*values))


def minimum(left: Vector, right: Vector) -> Vector:
    """The smaller in each lane; `right` where either is NaN."""


def maximum(left: Vector, right: Vector) -> Vector:
    """The larger in each lane; `right` where either is NaN."""


_lanewise(minimum, _extreme("<"))
_lanewise(maximum, _extreme(">"))
_lanewise(subtract_saturated, _saturating("sub"))


@intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The numbers from a flat index on. `lanes` is a constant, a vector with as many, or None: 64 bytes."""
    count = lanes.lanes if isinstance(lanes, VectorType) else getattr(lanes, "literal_value", None)
    count = 8 * BYTE_LANES // array.dtype.bitwidth if lanes == types.none else count
    if count is None or array.layout != "C":
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(address(context, builder, array, values[0], values[1], count), align=1)

    return VectorType(array.dtype, count)(array, types.intp, lanes), lower


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    if vector.dtype != array.dtype or array.layout != "C":
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(
            values[2], address(context, builder, array, values[0], values[1], vector.lanes), align=1
        )
        return context.get_dummy_value()

    return types.none(array, types.intp, vector), lower


@intrinsic
def load_within(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """As `load` for a constant count of `lanes`, from an index in the array. Those past its end are 0."""
    if not isinstance(lanes, types.IntegerLiteral) or array.layout != "C":
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left = builder.sub(context.make_array(array)(context, builder, values[0]).nitems, values[1])
        return llvm.load_first(builder, address(context, builder, array, values[0], values[1], count), left)

    return VectorType(array.dtype, count := lanes.literal_value)(array, types.intp, lanes), lower


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to fetch the `2 * BYTE_LANES` bytes that a stream reaches `PREFETCHED_BYTES` after a flat index.

    The processor's own prefetch stops at the end of each page. Going past the array does no harm.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number = ir.IntType(32)
        place = builder.bitcast(address(context, builder, array, values[0], values[1], 1), cgutils.voidptr_t)
        for ahead in PREFETCHED_BYTES, PREFETCHED_BYTES + BYTE_LANES:
            arguments = [builder.gep(place, [number(ahead)]), number(0), number(3), number(1)]
            llvm.call(builder, "prefetch.p0", arguments, ir.VoidType())
        return context.get_dummy_value()

    return types.none(array, types.intp), lower


@intrinsic
def splat(_: Any, scalar: Any, lanes: Any) -> Any:
    """The scalar in each of `lanes` (a constant) lanes."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    scalar = types.unliteral(scalar)
    return (
        VectorType(scalar, lanes.literal_value)(scalar, lanes),
        lambda context, builder, signature, values: repeat(builder, values[0], lanes.literal_value),
    )


@intrinsic
def register_of_bytes(_: Any) -> Any:
    """Zeros in 64 lanes with AVX-512, and else in 32: for a loop whose vectors would not fit in registers."""
    result = VectorType(types.uint8, REGISTER_BYTES)
    return result(), lambda context, builder, signature, values: context.get_value_type(result)(None)


@intrinsic
def lanes_of(_: Any, vector: Any) -> Any:
    return types.intp(vector), lambda context, builder, signature, values: ir.IntType(64)(vector.lanes)


@intrinsic
def align_stack(_: Any) -> Any:
    """For a kernel that runs out of registers, whose spilled vectors might else straddle cache lines."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        slot = cgutils.alloca_once(builder, ir.IntType(8))
        slot.align = BYTE_LANES
        builder.asm(ir.FunctionType(ir.VoidType(), [slot.type]), "", "r", [slot], side_effect=True)
        return context.get_dummy_value()

    return types.none(), lower


@intrinsic
def where(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    vector = _common(yes, no)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        choices = _as_vectors(context, builder, cast(VectorType, vector), (yes, no), values[1:])
        return builder.select(values[0], *choices)

    return vector and (vector(condition, yes, no), lower)


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend, in one instruction where there is one."""
    vector = cast(VectorType, _common(left, right, addend))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return llvm.call_on_vectors(
            builder, "fmuladd", _as_vectors(context, builder, vector, signature.args, values)
        )

    return vector(left, right, addend), lower


def converted(context: Any, builder: Any, value: Any, vector: VectorType, result: VectorType) -> Any:
    if result == vector:
        return value
    widens = result.dtype.bitwidth > getattr(vector.dtype, "bitwidth", 1)
    if vector.is_float:
        name = ("fpext" if widens else "fptrunc") if result.is_float else f"fpto{result.sign}i"
    elif result.is_float:
        name = f"{vector.sign}itofp"
    else:
        name = ("sext" if vector.sign == "s" else "zext") if widens else "trunc"
    return getattr(builder, name)(value, context.get_value_type(result))


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Each lane as another type, such as `np.float32`. Floats are truncated, and must be in range."""
    result = VectorType(dtype.instance_type, vector.lanes)
    return (
        result(vector, dtype),
        lambda context, builder, _, values: converted(context, builder, values[0], vector, result),
    )


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return vector(vector), lambda context, builder, _, values: llvm.call_on_vectors(builder, "sqrt", values)


@intrinsic
def absolute(_: Any, vector: Any) -> Any:
    return vector(vector), lambda context, builder, _, values: llvm.call_on_vectors(builder, "fabs", values)


@intrinsic
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as lanes of another type."""
    lane = dtype.instance_type
    result = VectorType(lane, vector.lanes * vector.dtype.bitwidth // lane.bitwidth)
    return (
        result(vector, dtype),
        lambda context, builder, signature, values: builder.bitcast(
            values[0], context.get_value_type(result)
        ),
    )


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, in their own type."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums, half = values[0], vector.lanes // 2
        while half:
            halves = (shuffle(builder, range(i, i + half), sums) for i in (0, half))
            sums, half = (builder.fadd if vector.is_float else builder.add)(*halves), half // 2
        return builder.extract_element(sums, ir.IntType(32)(0))

    return vector.dtype(vector), lower


@intrinsic
def least(_: Any, vector: Any) -> Any:
    """The least lane of unsigned integers."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return llvm.call_on_vectors(builder, "vector.reduce.umin", values, values[0].type.element)

    return vector.dtype(vector), lower


@intrinsic
def to_bits(_: Any, condition: Any) -> Any:
    """Up to 64 booleans as the bits of a word. It is 0 if none is true."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(condition.lanes)), ir.IntType(64))

    return types.uint64(condition), lower


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The place of the lowest bit that is set."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.int64(types.uint64), lower


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, values: builder.ctpop(*values)


@intrinsic
def any_lane(_: Any, condition: Any) -> Any:
    return types.boolean(condition), lambda context, builder, signature, values: llvm.any_bit(
        builder, *values
    )


@intrinsic
def from_bits(_: Any, word: Any) -> Any:
    result = VectorType(types.boolean, 64)
    return (
        result(types.uint64),
        lambda context, builder, signature, values: builder.bitcast(
            values[0], context.get_value_type(result)
        ),
    )


@helper
def exp(x: Vector) -> Vector:
    """e**x for float32 lanes up to 80, to 6 digits. Lanes below -60 count as -60, to keep off denormals."""
    x = maximum(x, -60.0) * 1.4426950408889634
    rounded = x + 12582912.0  # 1.5 * 2**23 leaves the nearest integer in the low bits
    f = x - (rounded - 12582912.0)
    power = fma(f, 1.3400432e-3, 9.6760367e-3)
    power = fma(fma(fma(fma(power, f, 5.5503272e-2), f, 0.24022107), f, 0.69314719), f, 1.0)
    return reinterpret(reinterpret(power, np.int32) + (reinterpret(rounded, np.int32) << 23), np.float32)


@helper
def log(x: Vector) -> Vector:
    """The natural logarithm of positive, normal float32 lanes, to 6 digits."""
    bits = reinterpret(x, np.int32)
    exponent = (bits - 0x3F3504F3) >> 23  # leaves a mantissa between 1/sqrt(2) and sqrt(2)
    mantissa = reinterpret(bits - (exponent << 23), np.float32)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    square = s * s
    series = fma(fma(fma(square, 2 / 7, 2 / 5), square, 2 / 3), square, 2.0)
    return fma(convert(exponent, np.float32), 0.6931471805599453, s * series)
