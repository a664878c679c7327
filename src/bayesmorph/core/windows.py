"""Arrays that are read a window at a time: views of them, and indexing them by a list for each axis."""

import itertools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Box = tuple[slice, ...]
FORWARDS, BACKWARDS = slice(None), slice(None, None, -1)
Picks = slice | NDArray[np.intp]  # one of those two, or any positions along an axis

VALUES_IN_A_READ = 1 << 22


def is_dask(array: Any) -> bool:
    """Return whether an array is Dask's, without importing Dask."""
    return hasattr(array, "dask") and hasattr(array, "chunks")


def indices(part: slice) -> range:
    """Return the indices of a slice that has a start and a stop."""
    return range(part.start, part.stop, part.step or 1)


def as_slice(run: range) -> slice:
    """Return the tightest forward slice over the members of a range that is not empty."""
    first, last = sorted((run[0], run[-1]))
    return slice(first, last + 1, abs(run.step) if len(run) > 1 else 1)


def between(edges: Iterable[int]) -> list[slice]:
    """Return the slices from each edge to the next."""
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def index_along(axis: int, item: Any) -> tuple[Any, ...]:
    """Return the index that has `item` at one axis, and takes the other axes whole."""
    return (slice(None),) * axis + (item,)


def inserted(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis:])


def replaced(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def without(items: Sequence[Any], axis: int | None) -> tuple[Any, ...]:
    return tuple(item for index, item in enumerate(items) if index != axis)


class Windowed(ABC):
    """A read-only array with NumPy's basic indexing. `chunks` is the shape of a stored block."""

    def __init__(self, shape: Sequence[int], dtype: DTypeLike, chunks: Sequence[int]) -> None:
        self.shape = tuple(map(int, shape))
        self.dtype = np.dtype(dtype).newbyteorder("=")
        self.chunks = tuple(max(1, min(int(c), n)) for c, n in zip(chunks, self.shape, strict=True))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @abstractmethod
    def window(self, box: Box) -> NDArray[Any]:
        """Return the values in one forward, bounded and non-empty slice for each axis."""

    def __getitem__(self, key: Any) -> NDArray[Any]:
        parts = list(key) if isinstance(key, tuple) else [key]
        # The axes that an ellipsis stands for, or else those left at the end, are taken whole.
        gap = next((at for at, part in enumerate(parts) if part is ...), len(parts))
        parts[gap : gap + 1] = [slice(None)] * (self.ndim - len(without(parts, gap)))
        if len(parts) != self.ndim:
            raise IndexError(f"Too many indices for an array with {self.ndim} axes.")
        runs, shape = [], []
        for part, length in zip(parts, self.shape, strict=True):
            if isinstance(part, slice):
                runs.append(range(length)[part])
                shape.append(len(runs[-1]))
            else:
                index = range(length)[operator.index(part)]
                runs.append(range(index, index + 1))
        if 0 in shape:
            return np.empty(shape, self.dtype)
        values = np.asarray(self.window(tuple(map(as_slice, runs))), self.dtype)
        directions = tuple(BACKWARDS if run.step < 0 else FORWARDS for run in runs)
        return values[directions].reshape(shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)

    def __repr__(self) -> str:
        return f"<windowed array: shape {self.shape}, {self.dtype}, blocks {self.chunks}>"


class Wrapped(Windowed):
    """Anything with a shape, a dtype and slicing: NumPy, Dask, or labels computed on demand."""

    def __init__(self, array: Any) -> None:
        super().__init__(array.shape, array.dtype, array.shape)
        self.array = array

    def window(self, box: Box) -> NDArray[Any]:
        index = tuple(slice(part.start, part.stop) if part.step == 1 else part for part in box)
        return np.asarray(self.array[index])


class Reshaped(Windowed):
    """A view with axes of length one added or removed."""

    def __init__(self, source: Windowed, shape: Sequence[int]) -> None:
        if [n for n in shape if n != 1] != [n for n in source.shape if n != 1]:
            raise ValueError(f"values stored as {source.shape} cannot be read as {tuple(shape)}")
        chunks = (c for c, n in zip(source.chunks, source.shape, strict=True) if n != 1)
        super().__init__(shape, source.dtype, [1 if n == 1 else next(chunks) for n in shape])
        self.source = source

    def window(self, box: Box) -> NDArray[Any]:
        parts = (part for part, n in zip(box, self.shape, strict=True) if n != 1)
        values = self.source[tuple(slice(None) if n == 1 else next(parts) for n in self.source.shape)]
        return values.reshape([len(indices(part)) for part in box])


class Reoriented(Windowed):
    """A view with the axes in `order`, and then those in `flipped` reversed."""

    def __init__(self, source: Windowed, order: Sequence[int], flipped: Sequence[int] = ()) -> None:
        super().__init__([source.shape[a] for a in order], source.dtype, [source.chunks[a] for a in order])
        self.source, self.order, self.flipped = source, tuple(order), tuple(flipped)

    def window(self, box: Box) -> NDArray[Any]:
        parts = [
            as_slice(range(n)[::-1][part]) if axis in self.flipped else part
            for axis, (part, n) in enumerate(zip(box, self.shape, strict=True))
        ]
        values = self.source[tuple(parts[self.order.index(axis)] for axis in range(self.ndim))]
        return np.flip(values.transpose(self.order), self.flipped)


class Taken(Windowed):
    """A view of the chosen positions along one axis."""

    def __init__(self, source: Windowed, axis: int, chosen: Sequence[int]) -> None:
        super().__init__(replaced(source.shape, axis, len(chosen)), source.dtype, source.chunks)
        self.source, self.axis, self.chosen = source, axis, list(chosen)

    def window(self, box: Box) -> NDArray[Any]:
        block = self.source.chunks[self.axis]
        pieces = []
        for _, group in itertools.groupby(self.chosen[box[self.axis]], lambda index: index // block):
            wanted = np.array(list(group))
            values = self.source[replaced(box, self.axis, slice(wanted.min(), wanted.max() + 1))]
            pieces.append(values.take(wanted - wanted.min(), self.axis))
        return np.concatenate(pieces, self.axis)


class Joined(Windowed):
    """Several arrays end to end along one axis."""

    def __init__(self, sources: Sequence[Windowed], axis: int) -> None:
        self.starts = [0, *itertools.accumulate(source.shape[axis] for source in sources)]
        dtype = np.result_type(*{source.dtype for source in sources})
        super().__init__(replaced(sources[0].shape, axis, self.starts[-1]), dtype, sources[0].chunks)
        self.sources, self.axis = list(sources), axis

    def window(self, box: Box) -> NDArray[Any]:
        out = np.empty([len(indices(part)) for part in box], self.dtype)
        wanted = np.array(indices(box[self.axis]))
        edges = itertools.pairwise(np.searchsorted(wanted, self.starts))
        for source, start, (first, last) in zip(self.sources, self.starts, edges, strict=False):
            if first < last:
                part = slice(wanted[first] - start, wanted[last - 1] - start + 1, box[self.axis].step)
                out[index_along(self.axis, slice(first, last))] = source[replaced(box, self.axis, part)]
        return out


class Mapped(Windowed):
    """A picklable function applied value by value to arrays of one shape."""

    def __init__(self, function: Callable[..., Any], dtype: DTypeLike, *sources: Windowed) -> None:
        super().__init__(sources[0].shape, dtype, sources[0].chunks)
        self.function, self.sources = function, sources

    def window(self, box: Box) -> NDArray[Any]:
        return np.asarray(self.function(*(source[box] for source in self.sources)))


class AllAlong(Windowed):
    """Whether every value along one axis is true. The axis stays, with length one."""

    def __init__(self, source: Windowed, axis: int) -> None:
        super().__init__(replaced(source.shape, axis, 1), bool, source.chunks)
        self.source, self.axis = source, axis

    def window(self, box: Box) -> NDArray[Any]:
        values = self.source[replaced(box, self.axis, slice(None))]
        return np.asarray(values.all(self.axis, keepdims=True))


def windowed(array: Any) -> Windowed:
    """Return any array as a `Windowed` one."""
    return array if isinstance(array, Windowed) else Wrapped(array)


def with_axis(source: Windowed, axis: int) -> Windowed:
    """Return a view with a new axis of length one."""
    return Reshaped(source, inserted(source.shape, axis, 1))


def at_index(source: Windowed, axis: int, index: int) -> Windowed:
    """Return a view at one index of an axis. An axis of length one stands for every index."""
    if source.shape[axis] > 1:
        source = Taken(source, axis, [index])
    return Reshaped(source, without(source.shape, axis))


def _has_numpy_functions(array: Any) -> bool:
    return isinstance(array, np.ndarray) or is_dask(array)


# The functions below take NumPy, Dask or windowed arrays, and give one that is as lazy.


def mapped(function: Callable[..., Any], dtype: DTypeLike, *arrays: Any) -> Any:
    """Return a picklable function applied value by value to arrays of one shape."""
    if not all(map(_has_numpy_functions, arrays)):
        return Mapped(function, dtype, *map(windowed, arrays))
    if not any(map(is_dask, arrays)):
        return np.asanyarray(function(*arrays), dtype)
    import dask.array

    axes = tuple(range(arrays[0].ndim))
    operands: list[Any] = []
    for array in arrays:
        operands += [dask.array.asanyarray(array), axes]
    meta = np.empty((0,) * len(axes), dtype)
    return dask.array.blockwise(partial(mapped, function, dtype), axes, *operands, meta=meta)


def rearranged(array: Any, order: Sequence[int], picks: Sequence[Picks]) -> Any:
    """Return the array with its axes in `order`, and then along each only the positions that it `picks`."""
    if _has_numpy_functions(array):
        array = array.transpose(order)
        for axis, chosen in enumerate(picks):
            array = array[index_along(axis, chosen)]
        return array
    flipped = [axis for axis, chosen in enumerate(picks) if chosen is BACKWARDS]
    array = Reoriented(windowed(array), order, flipped)
    for axis, chosen in enumerate(picks):
        if not isinstance(chosen, slice):
            array = Taken(array, axis, chosen.tolist())
    return array


def repeated(array: Any, axis: int, count: int) -> Any:
    """Return the array repeated `count` times along a new axis."""
    if not _has_numpy_functions(array):
        return Taken(with_axis(windowed(array), axis), axis, [0] * count)
    return np.broadcast_to(array[index_along(axis, np.newaxis)], inserted(array.shape, axis, count))


def without_axis(array: Any, axis: int) -> Any:
    """Return the array without one of its axes, which has length one."""
    return array.squeeze(axis) if _has_numpy_functions(array) else at_index(windowed(array), axis, 0)


def all_along(mask: Any, axis: int) -> Any:
    """Return whether every value along one axis is true. That axis goes."""
    if mask.shape[axis] == 1:
        return without_axis(mask, axis)
    if _has_numpy_functions(mask):
        return mask.all(axis)
    return without_axis(AllAlong(windowed(mask), axis), axis)


def all_of(masks: Sequence[Any]) -> Any:
    """Return where all the masks that are not None are true; None if there is none."""
    given = [mask for mask in masks if mask is not None]
    return reduce(partial(mapped, np.logical_and, bool), given) if given else None


def crossings(array: Any, lists: Sequence[NDArray[Any]]) -> Any:
    """Return `array[np.ix_(*lists)]`, for lists in order and without repeats. A Dask array stays lazy."""
    if is_dask(array):
        for axis, along in enumerate(lists):
            if len(along) < array.shape[axis]:
                array = np.take(array, along, axis)
        return array
    if isinstance(array, np.ndarray):
        return _crossings_in_memory(array, lists)
    out = np.empty([len(along) for along in lists], array.dtype)
    for place in itertools.product(*map(_runs_in_blocks, lists, _read_shape(array))):
        wanted = [along[part] for along, part in zip(lists, place, strict=True)]
        box = tuple(slice(int(along[0]), int(along[-1]) + 1) for along in wanted)
        out[place] = _crossings_in_memory(np.asarray(array[box]), [along - along[0] for along in wanted])
    return out


def _crossings_in_memory(array: NDArray[Any], lists: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Return the `crossings` of a NumPy array. A kernel copies them if it is contiguous in any order."""
    # Imported here, so that reading and writing files needs no compiler.
    from bayesmorph.kernels.compiler import read_only
    from bayesmorph.kernels.summaries import PICKED_BYTES, copy_runs

    shape = tuple(map(len, lists))
    if shape == array.shape:
        return array
    order = np.argsort(array.strides, kind="stable")[::-1]
    if np.ma.isMaskedArray(array) or not array.transpose(order).flags.c_contiguous:
        found: NDArray[Any] = array[np.ix_(*lists)]
        return found
    if not array.flags.c_contiguous:
        found = _crossings_in_memory(array.transpose(order), [lists[axis] for axis in order])
        return found.transpose(order.argsort())
    # The last axes, if whole, are copied as one item.
    last_cut = max(axis for axis, length in enumerate(shape) if length < array.shape[axis])
    item_bytes = array.itemsize * math.prod(shape[last_cut + 1 :])
    rows = np.zeros(1, int)
    for axis in range(last_cut):
        rows = (rows[:, None] + lists[axis]).ravel() * array.shape[axis + 1]
    out = np.empty(len(rows) * shape[last_cut] * item_bytes + PICKED_BYTES, np.uint8)
    copy_runs(read_only(array.reshape(-1).view(np.uint8)), rows, lists[last_cut], item_bytes, out)
    return np.ndarray(shape, array.dtype, out)


def _read_shape(array: Any) -> list[int]:
    """Return the shape of one read: a few of the stored blocks, or a part of one."""
    sides = list(array.chunks or array.shape)
    while 2 * math.prod(sides) <= VALUES_IN_A_READ:
        can_grow = [axis for axis, side in enumerate(sides) if side < array.shape[axis]]
        if not can_grow:
            break
        sides[min(can_grow, key=sides.__getitem__)] *= 2
    while math.prod(sides) > 4 * VALUES_IN_A_READ:
        sides[sides.index(max(sides))] //= 2
    return sides


def _runs_in_blocks(along: NDArray[Any], side: int) -> list[slice]:
    """Return the stretches of a list of indices that each fall in one block of that side."""
    changes = np.flatnonzero(np.diff(along // side)) + 1
    return between([0, *changes.tolist(), len(along)])
