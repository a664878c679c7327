"""New arrays in kernels. They start on a cache line, since a vector across two costs double.

`np.empty` and `np.zeros` would each be compiled anew for every type and number of axes, which would take a
sixth of the first run.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.np import arrayobj
from numpy.typing import NDArray

from bayesmorph.kernels.codegen.llvm import intrinsic

CACHE_LINE = 64


def _allocation(shape: Any, dtype: Any, is_zeroed: bool) -> Any:
    """Return the signature and the code generator of an intrinsic that makes an array."""
    is_tuple = isinstance(shape, types.BaseTuple)
    sizes = list(shape) if is_tuple else [shape]
    result = types.Array(dtype.dtype, len(sizes), "C")

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = cgutils.unpack_tuple(builder, values[0]) if is_tuple else values[:1]
        lengths = [context.cast(builder, *each, types.intp) for each in zip(given, sizes, strict=True)]
        item = context.get_data_type(result.dtype)
        strides = [context.get_constant(types.intp, context.get_abi_sizeof(item))]
        for length in reversed(lengths):
            strides.insert(0, builder.mul(strides[0], length))
        size = strides.pop(0)
        owner = context.nrt.meminfo_alloc_aligned(builder, size, CACHE_LINE)
        data = context.nrt.meminfo_data(builder, owner)
        if is_zeroed:
            cgutils.memset(builder, data, size, 0)
        array = context.make_array(result)(context, builder)
        first = builder.bitcast(data, item.as_pointer())
        arrayobj.populate_array(array, first, lengths, strides, strides[-1], owner)
        return array._getvalue()

    return result(shape, dtype), lower


def _empty(_: Any, shape: Any, dtype: Any) -> Any:
    return _allocation(shape, dtype, is_zeroed=False)


def _zeros(_: Any, shape: Any, dtype: Any) -> Any:
    return _allocation(shape, dtype, is_zeroed=True)


empty: Callable[[Any, Any], NDArray[Any]] = intrinsic(_empty)
zeros: Callable[[Any, Any], NDArray[Any]] = intrinsic(_zeros)


def _scratch(_: Any, most: Any, dtype: Any) -> Any:
    """Return a flat array of the constant length `most` on the stack, which must not leave its kernel.

    Where all its indices are constants, it is held in registers.
    """
    if not isinstance(most, types.IntegerLiteral):
        return None
    result = types.Array(dtype.dtype, 1, "C")

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        item = context.get_data_type(result.dtype)
        first = cgutils.alloca_once(builder, item, most.literal_value)
        first.align = CACHE_LINE
        size = context.get_constant(types.intp, context.get_abi_sizeof(item))
        array = context.make_array(result)(context, builder)
        arrayobj.populate_array(array, first, [size.type(most.literal_value)], [size], size, None)
        return array._getvalue()

    return result(most, dtype), lower


scratch: Callable[[int, Any], NDArray[Any]] = intrinsic(_scratch)
