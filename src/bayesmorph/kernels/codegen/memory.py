"""New arrays in kernels. They start on a cache line, since a vector across two costs double.

`np.empty` and `np.zeros` would each be compiled anew for every type and number of axes, which took a sixth of
the first run.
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
    sizes = list(shape) if isinstance(shape, types.BaseTuple) else [shape]
    result = types.Array(dtype.dtype, len(sizes), "C")

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = cgutils.unpack_tuple(builder, values[0]) if isinstance(shape, types.BaseTuple) else values[:1]
        lengths = [context.cast(builder, *each, types.intp) for each in zip(given, sizes, strict=True)]
        item = context.get_data_type(result.dtype)
        strides = [context.get_constant(types.intp, context.get_abi_sizeof(item))]
        for length in lengths[::-1]:
            strides.insert(0, builder.mul(strides[0], length))
        owner = context.nrt.meminfo_alloc_aligned(builder, strides[0], CACHE_LINE)
        data, array = context.nrt.meminfo_data(builder, owner), context.make_array(result)(context, builder)
        if is_zeroed:
            cgutils.memset(builder, data, strides[0], 0)
        arrayobj.populate_array(
            array, builder.bitcast(data, item.as_pointer()), lengths, strides[1:], strides[-1], owner
        )
        return array._getvalue()

    return result(shape, dtype), lower


empty: Callable[[Any, Any], NDArray[Any]] = intrinsic(
    lambda _, shape, dtype: _allocation(shape, dtype, False)
)
zeros: Callable[[Any, Any], NDArray[Any]] = intrinsic(lambda _, shape, dtype: _allocation(shape, dtype, True))
