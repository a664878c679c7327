"""Indexing any kind of array by a list for each axis, as `np.ix_` does."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesmorph.core.windows import is_dask
from bayesmorph.kernels import summaries
from bayesmorph.kernels.compiler import Array, read_only

VALUES_IN_A_READ = 1 << 22


def crossings(array: Any, indices: Sequence[Array]) -> Any:
    """Each list is in order and has no repeats. A Dask array stays lazy."""
    if is_dask(array):
        for axis, along in enumerate(indices):
            array = array if len(along) == array.shape[axis] else np.take(array, along, axis)
        return array
    if isinstance(array, np.ndarray):
        return _in_memory(array, indices)
    out = np.empty([len(along) for along in indices], array.dtype)
    for place in itertools.product(*map(_runs, indices, _block(array))):
        wanted = [along[part] for along, part in zip(indices, place, strict=True)]
        values = np.asarray(array[tuple(slice(int(along[0]), int(along[-1]) + 1) for along in wanted)])
        out[place] = _in_memory(values, [along - along[0] for along in wanted])
    return out


def _in_memory(array: Array, indices: Sequence[Array]) -> Array:
    shape = tuple(map(len, indices))
    if shape == array.shape:
        return array
    order = np.argsort(array.strides, kind="stable")[::-1]
    if np.ma.isMaskedArray(array) or not array.transpose(order).flags.c_contiguous:
        return array[np.ix_(*indices)]
    if not array.flags.c_contiguous:
        return _in_memory(array.transpose(order), [indices[axis] for axis in order]).transpose(
            order.argsort()
        )
    # The last axes, if whole, are copied as one item.
    cut = max(axis for axis, length in enumerate(shape) if length < array.shape[axis])
    rows, size = np.zeros(1, int), array.itemsize * math.prod(shape[cut + 1 :])
    for axis in range(cut):
        rows = (rows[:, None] + indices[axis]).ravel() * array.shape[axis + 1]
    out = np.empty(len(rows) * shape[cut] * size + summaries.PICKED_BYTES, np.uint8)
    summaries.copy_runs(read_only(array.reshape(-1).view(np.uint8)), rows, indices[cut], size, out)
    return np.ndarray(shape, array.dtype, out)


def _block(array: Any) -> list[int]:
    """The shape of one read: a few of the stored blocks, or a part of one."""
    block = list(array.chunks or array.shape)
    while 2 * math.prod(block) <= VALUES_IN_A_READ and (short := np.less(block, array.shape)).any():
        block[int(np.where(short, block, np.inf).argmin())] *= 2
    while math.prod(block) > 4 * VALUES_IN_A_READ:
        block[int(np.argmax(block))] //= 2
    return block


def _runs(along: Array, block: int) -> list[slice]:
    """The stretches of a list that fall in one block each."""
    edges = [0, *(np.flatnonzero(np.diff(along // block)) + 1).tolist(), len(along)]
    return list(itertools.starmap(slice, itertools.pairwise(edges)))
