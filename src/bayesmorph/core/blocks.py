"""Running a local function over a Dask image, block by block, each with the halo that it needs."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from bayesmorph.core.image import Image, whole, wrapped_runs
from bayesmorph.core.tiles import Tiling, within
from bayesmorph.core.windows import Box, between, index_along, inserted, is_dask, replaced, without
from bayesmorph.kernels.compiler import Array, rounded_up

HALOS_IN_A_BLOCK = 4
LARGEST_BLOCK = 1 << 27  # bytes of input and output, as in Dask's own chunks
Parts = Sequence[Sequence[slice]]  # for each of z, y and x, the stretch that each block has
BANDS, CLASSES = -1, -2  # in Dask's indices, the axes that every block has whole


def _lengths(parts: Sequence[slice]) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in parts)


def _along_three_axes(chunks: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Return the chunks of the spatial axes, with a single slice for a flat image."""
    return list(chunks) if len(chunks) == 3 else [(1,), *chunks]


def _cores(image: Image, tiling: Tiling, value_bytes: int) -> Parts:
    """Return the blocks: the input's chunks, unless those are mostly halo or too large to hold."""
    chunks = _along_three_axes(without(image.data.chunks, image.channel_axis))
    least = [
        max(HALOS_IN_A_BLOCK * halo, align) for halo, align in zip(tiling.halo, tiling.align, strict=True)
    ]
    sides = [min(rounded_up(least[axis], max(chunks[axis])), image.shape[axis]) for axis in range(3)]
    most_pixels = LARGEST_BLOCK // (image.pixel_bytes + value_bytes)
    while math.prod(sides) > most_pixels:
        free = [axis for axis in range(3) if sides[axis] >= 2 * least[axis]]
        if not free:
            break
        axis = max(free, key=lambda axis: sides[axis] / (1 + tiling.halo[axis]))
        sides[axis] = math.ceil(sides[axis] / 2)
    cores = []
    for lengths, side, length in zip(chunks, sides, image.shape, strict=True):
        starts = itertools.accumulate(lengths, initial=0) if side == max(lengths) else range(0, length, side)
        # The set drops the repeated edge of an empty chunk.
        cores.append(between(sorted({*starts, length})))
    return cores


def _windows(cores: Parts, image: Image, tiling: Tiling) -> Parts:
    """Return the blocks with their halos."""
    return [
        [tiling.around(replaced(whole(image.shape), axis, part), image)[axis] for part in parts]
        for axis, parts in enumerate(cores)
    ]


def _chunked_by_window(array: Any, axes: Sequence[int], windows: Parts) -> Any:
    """Return a Dask array with a chunk for each window. Going an axis at a time keeps the graph small."""
    for axis, parts in zip(axes, windows, strict=True):
        if tuple(array.chunks[axis]) == _lengths(parts) and parts[0].start == 0:
            continue
        pieces = []
        for part in parts:
            runs = [array[index_along(axis, run)] for run in wrapped_runs(part, array.shape[axis])]
            pieces.append(da.concatenate(runs, axis).rechunk({axis: -1}, method="tasks"))
        array = da.concatenate(pieces, axis)
    return array


@dataclass(frozen=True, eq=False)
class _Task:
    """What Dask calls for each block. `template` is the image without its `layers` arrays.

    The arguments are the block's number along each spatial axis, then those arrays, and then any others.
    """

    function: Callable[..., Array]
    template: Image
    ndim: int
    layers: int
    cores: Parts
    windows: Parts

    def __call__(self, *arguments: Array) -> Array:
        numbers = [int(number[0]) for number in arguments[: self.ndim]]
        if self.ndim == 2:
            numbers.insert(0, 0)
        core = tuple(self.cores[axis][number] for axis, number in enumerate(numbers))
        window = tuple(self.windows[axis][number] for axis, number in enumerate(numbers))
        arrays = arguments[self.ndim :]
        image = self.template.holding(arrays[: self.layers], [part.start for part in window])
        found = self.function(image, within(core, window), *arrays[self.layers :])
        return found[0] if self.ndim == 2 else found


def _blockwise(
    function: Callable[..., Array], image: Image, cores: Parts, tiling: Tiling, *others: Any, **layout: Any
) -> Any:
    """Return the Dask array of `function(part of the image, box in that part, *blocks of the others)`.

    `layout` holds the keywords that tell `dask.array.blockwise` the result's chunks and type.
    """
    windows = _windows(cores, image, tiling)
    spatial_windows = windows[-image.ndim :]
    space = tuple(range(image.ndim))
    data = image.data
    data_axes = data_index = space
    if image.channel_axis is not None:
        data = data.rechunk({image.channel_axis: -1})
        data_axes = without(range(data.ndim), image.channel_axis)
        data_index = inserted(space, image.channel_axis, BANDS)

    operands: list[Any] = []
    for axis, parts in enumerate(spatial_windows):
        operands += [da.arange(len(parts), chunks=1), (axis,)]
    operands += [_chunked_by_window(data, data_axes, spatial_windows), data_index]
    for companion in image.companions:
        classes = companion.shape[image.ndim :]
        if not is_dask(companion):
            companion = as_dask(companion, (*without(data.chunks, image.channel_axis), *classes))
        index = (*space, CLASSES) if classes else space
        operands += [_chunked_by_window(companion, space, spatial_windows), index]
    for other in others:
        operands += [other, space]

    layers = 1 + len(image.companions)
    template = image.holding([np.empty(0)] * layers)
    task = _Task(function, template, image.ndim, layers, cores, windows)
    index = (*space, *layout.get("new_axes", ()))
    return da.blockwise(
        task, index, *operands, concatenate=True, align_arrays=False, token="bayesmorph", **layout
    )


def as_dask(array: Any, chunks: Any) -> Any:
    """Return anything with slicing as a Dask array, without reading or hashing it."""
    meta = np.empty((0,) * len(array.shape), array.dtype)
    return da.from_array(array, chunks, name=False, asarray=False, fancy=False, meta=meta)


def map_pixels(
    function: Callable[[Image, Box], Array], image: Image, tiling: Tiling, dtype: Any, extra: tuple[int, ...]
) -> Any:
    """Return the Dask array of `function(part of the image, box in it)`, which gives (z, y, x, *extra)."""
    cores = _cores(image, tiling, np.dtype(dtype).itemsize * math.prod(extra))
    lengths = [_lengths(parts) for parts in cores[-image.ndim :]]
    return _blockwise(
        function,
        image,
        cores,
        tiling,
        adjust_chunks=dict(enumerate(lengths)),
        new_axes=dict(enumerate(extra, image.ndim)),
        meta=np.empty((0,) * (image.ndim + len(extra)), dtype),
    )


def _boxed(function: Callable[..., object], *arguments: Any) -> Array:
    """Return a function's result as the one item of an array, as Dask needs of a block."""
    return np.full((1, 1, 1), function(*arguments), object)


def summarise(
    function: Callable[[Image, Box, Array], object], image: Image, tiling: Tiling, values: Any
) -> Any:
    """Return a Dask array of `function(part of the image, box, block)`, one for each block of `values`.

    With the `tiling` that made `values`, it shares their windows, and keeps no chunk in memory any longer.
    """
    cores = [between(itertools.accumulate(each, initial=0)) for each in _along_three_axes(values.chunks)]
    return _blockwise(
        partial(_boxed, function),
        image,
        cores,
        tiling,
        values,
        adjust_chunks=dict.fromkeys(range(image.ndim), 1),
        meta=np.empty((0,) * image.ndim, object),
    )
