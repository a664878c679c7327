"""The compiler policy that every kernel shares."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _compile(function: Function, **options: Any) -> Function:
    compiled = numba.njit(function, **_OPTIONS, **options)
    # With no writable folder for the cache, compile in every process.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile a serial loop that releases the GIL. Its arithmetic is the same wherever a tile starts.

    The cache does not notice a change to a callee in another file: delete `__pycache__` after one.
    """
    return _compile(function)


def summing_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered so that they vectorise. For fitting only, never labelling."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})


def helper(function: Function) -> Function:
    """Compile a piece of a kernel, to be inlined. It may take and return vectors, but make no array.

    It counts no references to its arrays, which would put atomic operations into the caller's loop.
    """
    options = {"no_cpython_wrapper": True, "forceinline": True, "_nrt": False}
    return cast(Function, numba.njit(function, **_OPTIONS, **options))


def read_only(array: Array) -> Array:
    """A view. Users' arrays may be writable or not, and a kernel would be compiled for each kind."""
    view = array.view()
    view.flags.writeable = False
    return view


def aligned(spare: Array) -> Array:
    """All but 64 of a flat array's items, starting on a cache line. A vector across two costs double."""
    skip = (64 - int(spare.ctypes.data % 64)) % 64 // spare.itemsize
    return spare[skip : skip + len(spare) - 64]


def aligned_zeros(size: int, dtype: Any) -> Array:
    return aligned(np.zeros(size + 64, dtype))


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    return aligned(np.empty(math.prod(shape) + 64, dtype)).reshape(shape)


# These two work in Python and in kernels.
register_jitable(aligned)
register_jitable(aligned_zeros)
