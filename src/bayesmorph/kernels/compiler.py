"""The compiler policy that every kernel shares."""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.kernels.codegen import jit
from bayesmorph.kernels.codegen.jit import Function
from bayesmorph.kernels.codegen.memory import CACHE_LINE

Array = NDArray[Any]
Triple = tuple[int, int, int]


def kernel(function: Function) -> Function:
    """Compile a serial loop that releases the GIL. Its arithmetic is the same wherever a tile starts."""
    return jit.cached(function)


def summing_kernel(function: Function) -> Function:
    """Compile a kernel whose sums may be reordered, so that they vectorise. Labelling must not use one."""
    return jit.cached(function, fastmath={"reassoc", "contract", "nsz"})


def helper(function: Function) -> Function:
    """Compile a piece of a kernel, to be inlined. It may take and return vectors, but make no array.

    It counts no references to its arrays, which would put atomic operations into the caller's loop.
    """
    return jit.inlined(function)


@helper
def copy_row(source: Array, out: Array) -> None:
    """Fill `out` from the start of `source`. Numba's assignment to a slice is slow to compile and to run."""
    for i in range(len(out)):
        out[i] = source[i]


def rounded_up(count: int, multiple: int) -> int:
    """Return the least multiple of `multiple` that is at least `count`."""
    return -(count // -multiple) * multiple


def read_only(array: Array) -> Array:
    """Return a view that cannot be written to, so that one compiled kernel serves both kinds of array."""
    view = array.view()
    view.flags.writeable = False
    return view


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return a new array that starts on a cache line."""
    spare = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(spare.data))  # NumPy is slower to tell
    return np.ndarray(shape, dtype, spare, -address % CACHE_LINE)


def aligned_zeros(size: int, dtype: Any) -> Array:
    """Return a flat array of zeros that starts on a cache line."""
    array = aligned_empty((size,), dtype)
    array.fill(0)
    return array
