"""The compiler policy that every kernel shares."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.kernels.codegen import jit
from bayesmorph.kernels.codegen.jit import Function

Array = NDArray[Any]


def kernel(function: Function) -> Function:
    """Compile a serial loop that releases the GIL. Its arithmetic is the same wherever a tile starts."""
    return jit.cached(function)


def summing_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered so that they vectorise. For fitting only, never labelling."""
    return jit.cached(function, fastmath={"reassoc", "contract", "nsz"})


def helper(function: Function) -> Function:
    """Compile a piece of a kernel, to be inlined. It may take and return vectors, but make no array.

    It counts no references to its arrays, which would put atomic operations into the caller's loop.
    """
    return jit.inlined(function)


def read_only(array: Array) -> Array:
    """A view. Users' arrays may be writable or not, and a kernel would be compiled for each kind."""
    view = array.view()
    view.flags.writeable = False
    return view


@jit.also_in_kernels
def aligned(spare: Array) -> Array:
    """All but 64 of a flat array's items, starting on a cache line. A vector across two costs double."""
    skip = (64 - int(spare.ctypes.data % 64)) % 64 // spare.itemsize
    return spare[skip : skip + len(spare) - 64]


@jit.also_in_kernels
def aligned_zeros(size: int, dtype: Any) -> Array:
    return aligned(np.zeros(size + 64, dtype))


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    return aligned(np.empty(math.prod(shape) + 64, dtype)).reshape(shape)
