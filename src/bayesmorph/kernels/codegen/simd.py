"""Vectors as values in Numba kernels.

LLVM vectorises simple loops by itself, but widens bytes to 64 bits and gives up on loops over a list of
neighbours. A kernel that needs more loads `lanes` numbers at once, and works on them with the usual
operators. A vector keeps its type, and a scalar beside it takes that type. LLVM splits a vector into as many
registers as the processor needs, so the code is portable.

`load` and `store` index the flat buffer of a C-contiguous array, and check no bounds.
"""

from functools import partial
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from bayesmorph.kernels.codegen import llvm
from bayesmorph.kernels.codegen.llvm import VectorType, address, intrinsic, repeat, shuffle
from bayesmorph.kernels.compiler import helper

Vector = Any
BYTE_LANES = 64
FLOAT_LANES = 16
REGISTER_BYTES = 64 if llvm.host_has("avx512f") else 32
PREFETCHED_BYTES = 6144


def minimum(left: Vector, right: Vector) -> Vector:
    """Return the smaller in each lane; `right` where either is NaN."""


def maximum(left: Vector, right: Vector) -> Vector:
    """Return the larger in each lane; `right` where either is NaN."""


def subtract_saturated(left: Vector, right: Vector) -> Vector:
    """Return the difference, held within the range of the integer type."""


def _emit_extreme(symbol: str, builder: Any, vector: VectorType, left: Any, right: Any) -> Any:
    return builder.select(llvm.compare(symbol, builder, vector, left, right), left, right)


def _emit_saturated(builder: Any, vector: VectorType, left: Any, right: Any) -> Any:
    return llvm.call_on_vectors(builder, f"{vector.sign}sub.sat", [left, right])


llvm.lanewise(minimum, partial(_emit_extreme, "<"))
llvm.lanewise(maximum, partial(_emit_extreme, ">"))
llvm.lanewise(subtract_saturated, _emit_saturated)


def _lane_count(array: Any, lanes: Any) -> int | None:
    """Return how many numbers `load` reads for arguments of these types, or None if they do not suit."""
    if array.layout != "C":
        return None
    if isinstance(lanes, VectorType):
        return lanes.lanes
    if isinstance(lanes, types.IntegerLiteral):
        return int(lanes.literal_value)
    return 8 * BYTE_LANES // array.dtype.bitwidth if lanes == types.none else None


@intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Return the numbers from a flat index on.

    `lanes` is a constant, or a vector with as many, or None for those that fill 64 bytes.
    """
    count = _lane_count(array, lanes)
    if count is None:
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(address(context, builder, array, values[0], values[1], count), align=1)

    return VectorType(array.dtype, count)(array, types.intp, lanes), lower


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector of the array's own type from a flat index on."""
    if vector.dtype != array.dtype or array.layout != "C":
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = address(context, builder, array, values[0], values[1], vector.lanes)
        builder.store(values[2], pointer, align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, vector), lower


@intrinsic
def load_within(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Return what `load` does, with 0 in the lanes past the array's end."""
    count = _lane_count(array, lanes)
    if count is None:
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left = builder.sub(context.make_array(array)(context, builder, values[0]).nitems, values[1])
        return llvm.load_first(builder, address(context, builder, array, values[0], values[1], count), left)

    return VectorType(array.dtype, count)(array, types.intp, lanes), lower


@intrinsic
def store_within(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector as `store` does, but for the lanes past the array's end."""
    if vector.dtype != array.dtype or array.layout != "C":
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left = builder.sub(context.make_array(array)(context, builder, values[0]).nitems, values[1])
        pointer = address(context, builder, array, values[0], values[1], vector.lanes)
        llvm.store_first(builder, pointer, left, values[2])
        return context.get_dummy_value()

    return types.none(array, types.intp, vector), lower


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
    """Return a vector with the scalar in each of `lanes` (a constant) lanes."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    scalar = types.unliteral(scalar)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return repeat(builder, values[0], lanes.literal_value)

    return VectorType(scalar, lanes.literal_value)(scalar, lanes), lower


@intrinsic
def register_of_bytes(_: Any) -> Any:
    """Return a vector of zeros that fills one register: 64 bytes with AVX-512, and else 32."""
    result = VectorType(types.uint8, REGISTER_BYTES)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_value_type(result)(None)

    return result(), lower


@intrinsic
def lanes_of(_: Any, vector: Any) -> Any:
    """Return the number of lanes in a vector."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return ir.IntType(64)(vector.lanes)

    return types.intp(vector), lower


@intrinsic
def align_stack(_: Any) -> Any:
    """Start the kernel's stack on a cache line, so that vectors spilled from registers straddle none."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        slot = cgutils.alloca_once(builder, ir.IntType(8))
        slot.align = BYTE_LANES
        builder.asm(ir.FunctionType(ir.VoidType(), [slot.type]), "", "r", [slot], side_effect=True)
        return context.get_dummy_value()

    return types.none(), lower


@intrinsic
def keep_rolled(_: Any) -> Any:
    """Keep LLVM from unrolling the loop that this is in, unless its count is a constant.

    A loop of a few turns would only get slower by it, and slower to compile.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # LLVM takes empty assembly for a call, and leaves a loop with a call alone.
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        return context.get_dummy_value()

    return types.none(), lower


@intrinsic
def where(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    """Return `yes` in the lanes where the condition holds, and `no` in the others. One may be a scalar."""
    vector = llvm.common_vector(yes, no)
    if vector is None:
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        choices = llvm.as_vectors(context, builder, vector, (yes, no), values[1:])
        return builder.select(values[0], *choices)

    return vector(condition, yes, no), lower


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend`, in one instruction where there is one."""
    vector = cast(VectorType, llvm.common_vector(left, right, addend))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = llvm.as_vectors(context, builder, vector, signature.args, values)
        return llvm.call_on_vectors(builder, "fmuladd", operands)

    return vector(left, right, addend), lower


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Return each lane as another type, such as `np.float32`. Floats are truncated, and must be in range."""
    result = VectorType(dtype.instance_type, vector.lanes)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return llvm.converted(context, builder, values[0], vector, result)

    return result(vector, dtype), lower


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    """Return the square root of each float lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return llvm.call_on_vectors(builder, "sqrt", values)

    return vector(vector), lower


@intrinsic
def absolute(_: Any, vector: Any) -> Any:
    """Return each float lane without its sign."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return llvm.call_on_vectors(builder, "fabs", values)

    return vector(vector), lower


@intrinsic
def is_number(_: Any, floats: Any) -> Any:
    """Return, for each lane, whether it is not NaN."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fcmp_ordered("==", values[0], values[0])

    return VectorType(types.boolean, floats.lanes)(floats), lower


@intrinsic
def is_nan(_: Any, floats: Any) -> Any:
    """Return, for each lane, whether it is NaN."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fcmp_unordered("!=", values[0], values[0])

    return VectorType(types.boolean, floats.lanes)(floats), lower


@intrinsic
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """Return the same bits as lanes of another type."""
    lane = dtype.instance_type
    result = VectorType(lane, vector.lanes * vector.dtype.bitwidth // lane.bitwidth)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(vector, dtype), lower


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes, in their own type."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        add = builder.fadd if vector.is_float else builder.add
        sums = values[0]
        half = vector.lanes // 2
        while half:
            sums = add(shuffle(builder, range(half), sums), shuffle(builder, range(half, 2 * half), sums))
            half //= 2
        return builder.extract_element(sums, ir.IntType(32)(0))

    return vector.dtype(vector), lower


@intrinsic
def least(_: Any, vector: Any) -> Any:
    """Return the least lane of a vector of unsigned integers."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return llvm.call_on_vectors(builder, "vector.reduce.umin", values, values[0].type.element)

    return vector.dtype(vector), lower


@intrinsic
def to_bits(_: Any, condition: Any) -> Any:
    """Return up to 64 booleans as the bits of a word, which is 0 if none is true."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(condition.lanes)), ir.IntType(64))

    return types.uint64(condition), lower


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """Return the place of the lowest bit that is set in a word."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.int64(types.uint64), lower


@intrinsic
def without_lowest_bit(_: Any, word: Any) -> Any:
    """Return a word with the lowest of its set bits cleared."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.and_(values[0], builder.sub(values[0], ir.IntType(64)(1)))

    return types.uint64(types.uint64), lower


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    """Return how many bits of a word are set."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(*values)

    return types.int64(types.uint64), lower


@intrinsic
def any_lane(_: Any, condition: Any) -> Any:
    """Return whether any of a vector of booleans is true."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return llvm.any_bit(builder, *values)

    return types.boolean(condition), lower


@intrinsic
def from_bits(_: Any, word: Any) -> Any:
    """Return the bits of a word as a vector of 64 booleans."""
    result = VectorType(types.boolean, 64)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(types.uint64), lower


@helper
def clip(x: Vector, low: float | np.float32, high: float | np.float32) -> Vector:
    """Return each lane held between two limits. NaN gives `high`."""
    return maximum(minimum(x, high), low)


@helper
def exp(x: Vector) -> Vector:
    """Return e**x for float32 lanes up to 80, to 6 digits."""
    # The result is 2**(x / log 2). Lanes below -60 count as -60, to keep off denormals.
    x = maximum(x, -60.0) * 1.4426950408889634
    rounded = x + 12582912.0  # 1.5 * 2**23 leaves the nearest integer in the low bits
    fraction = x - (rounded - 12582912.0)
    # A polynomial gives 2**fraction, and the integer is added to its exponent.
    power = fma(fraction, 1.3400432e-3, 9.6760367e-3)
    power = fma(power, fraction, 5.5503272e-2)
    power = fma(power, fraction, 0.24022107)
    power = fma(power, fraction, 0.69314719)
    power = fma(power, fraction, 1.0)
    exponent = reinterpret(rounded, np.int32) << 23
    return reinterpret(reinterpret(power, np.int32) + exponent, np.float32)


@helper
def log(x: Vector) -> Vector:
    """Return the natural logarithm of positive, normal float32 lanes, to 6 digits."""
    bits = reinterpret(x, np.int32)
    exponent = (bits - 0x3F3504F3) >> 23  # leaves a mantissa between 1/sqrt(2) and sqrt(2)
    mantissa = reinterpret(bits - (exponent << 23), np.float32)
    # log(mantissa) = 2 (s + s³/3 + s⁵/5 + ...)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    square = s * s
    series = fma(fma(fma(square, 2 / 7, 2 / 5), square, 2 / 3), square, 2.0)
    return fma(convert(exponent, np.float32), 0.6931471805599453, s * series)
