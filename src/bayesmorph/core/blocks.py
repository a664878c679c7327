"""Running a local function over a Dask image, block by block, each with the halo that it needs."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from bayesmorph.core.image import Image, whole, wrapped_runs
from bayesmorph.core.tiles import Tiling, within
from bayesmorph.core.windows import Box, is_dask, replaced
from bayesmorph.kernels.compiler import Array

HALOS_IN_A_BLOCK = 4
LARGEST_BLOCK = 1 << 27  # bytes of input and output, as in Dask's own chunks
Parts = Sequence[Sequence[slice]]


def _between(edges: Iterable[int]) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def _cores(image: Image, tiling: Tiling, value_bytes: int) -> Parts:
    """The blocks along z, y and x: the input's chunks, unless those are mostly halo or too large to hold."""
    chunks = [each for axis, each in enumerate(image.data.chunks) if axis != image.channel_axis]
    chunks = [(1,), *chunks][-3:]
    least = [
        max(HALOS_IN_A_BLOCK * halo, align) for halo, align in zip(tiling.halo, tiling.align, strict=True)
    ]
    sides = [max(each) * math.ceil(side / max(each)) for each, side in zip(chunks, least, strict=True)]
    sides = list(map(min, sides, image.shape))
    pixels = LARGEST_BLOCK // (image.pixel_bytes + value_bytes)
    while math.prod(sides) > pixels and (free := [a for a in range(3) if sides[a] >= 2 * least[a]]):
        axis = max(free, key=lambda a: sides[a] / (1 + tiling.halo[a]))
        sides[axis] = math.ceil(sides[axis] / 2)
    cores = []
    for each, side, length in zip(chunks, sides, image.shape, strict=True):
        starts = itertools.accumulate(each, initial=0) if side == max(each) else range(0, length, side)
        cores.append(_between(sorted({*starts, length})))
    return cores


def _windows(cores: Parts, image: Image, tiling: Tiling) -> Parts:
    return [
        [tiling.around(replaced(whole(image.shape), axis, part), image)[axis] for part in parts]
        for axis, parts in enumerate(cores)
    ]


def _stretched(array: Any, axes: Sequence[int], windows: Parts) -> Any:
    """An array with a chunk for each window. Going an axis at a time keeps the graph small."""
    for axis, parts in zip(axes, windows, strict=True):
        if list(array.chunks[axis]) == [part.stop - part.start for part in parts] and not parts[0].start:
            continue
        pieces = []
        for part in parts:
            runs = [array[(slice(None),) * axis + (run,)] for run in wrapped_runs(part, array.shape[axis])]
            pieces.append(da.concatenate(runs, axis).rechunk({axis: -1}, method="tasks"))
        array = da.concatenate(pieces, axis)
    return array


@dataclass(frozen=True, eq=False)
class _Task:
    """Its arguments: a block's number along each spatial axis, the image's arrays, and any others."""

    function: Callable[..., Array]
    template: Image
    ndim: int
    layers: int
    cores: Parts
    windows: Parts

    def __call__(self, *arguments: Array) -> Array:
        numbers = [0, *(int(number[0]) for number in arguments[: self.ndim])][-3:]
        core, window = (
            tuple(parts[n] for parts, n in zip(each, numbers, strict=True))
            for each in (self.cores, self.windows)
        )
        arrays = arguments[self.ndim :]
        image = self.template.holding(arrays[: self.layers], [part.start for part in window])
        found = self.function(image, within(core, window), *arrays[self.layers :])
        return found[0] if self.ndim == 2 else found


def _blockwise(
    function: Callable[..., Array], image: Image, cores: Parts, windows: Parts, *others: Any, **layout: Any
) -> Any:
    space, used = tuple(range(image.ndim)), windows[-image.ndim :]
    axes = [axis for axis in range(image.data.ndim) if axis != image.channel_axis]
    data = image.data if image.channel_axis is None else image.data.rechunk({image.channel_axis: -1})
    chunks = tuple(data.chunks[axis] for axis in axes)
    pairs: list[Any] = [(da.arange(len(parts), chunks=1), (axis,)) for axis, parts in enumerate(used)]
    pairs.append(
        (_stretched(data, axes, used), [axes.index(a) if a in axes else -1 for a in range(data.ndim)])
    )
    for each in image.companions:
        classes = each.shape[image.ndim :]
        each = each if is_dask(each) else as_dask(each, (*chunks, *classes))
        pairs.append((_stretched(each, space, used), (*space, *[-2] * len(classes))))
    pairs += [(each, space) for each in others]
    count = 1 + len(image.companions)
    task = _Task(function, image.holding([np.empty(0)] * count), image.ndim, count, cores, windows)
    index = (*space, *layout.get("new_axes", ()))
    return da.blockwise(
        task,
        index,
        *itertools.chain(*pairs),
        concatenate=True,
        align_arrays=False,
        token="bayesmorph",
        **layout,
    )


def as_dask(array: Any, chunks: Any) -> Any:
    """Anything with slicing as a Dask array, without reading or hashing it."""
    meta = np.empty((0,) * len(array.shape), array.dtype)
    return da.from_array(array, chunks, name=False, asarray=False, fancy=False, meta=meta)


def map_pixels(
    function: Callable[[Image, Box], Array], image: Image, tiling: Tiling, dtype: Any, extra: tuple[int, ...]
) -> Any:
    """A Dask array of `function(part of the image, box in that part)`, which gives (z, y, x, *extra)."""
    cores = _cores(image, tiling, np.dtype(dtype).itemsize * math.prod(extra))
    lengths = [tuple(part.stop - part.start for part in parts) for parts in cores[-image.ndim :]]
    return _blockwise(
        function,
        image,
        cores,
        _windows(cores, image, tiling),
        adjust_chunks=dict(enumerate(lengths)),
        new_axes=dict(enumerate(extra, image.ndim)),
        meta=np.empty((0,) * (image.ndim + len(extra)), dtype),
    )


def _boxed(function: Callable[..., object], *arguments: Any) -> Array:
    return np.full((1, 1, 1), function(*arguments), object)


def summarise(
    function: Callable[[Image, Box, Array], object], image: Image, tiling: Tiling, values: Any
) -> Any:
    """A Dask array of one object for each block of `values`: `function(part of the image, box, block)`.

    With the `tiling` that made `values`, it shares their windows, and keeps no chunk in memory any longer.
    """
    cores = [_between(itertools.accumulate(each, initial=0)) for each in [(1,), *values.chunks][-3:]]
    return _blockwise(
        partial(_boxed, function),
        image,
        cores,
        _windows(cores, image, tiling),
        values,
        adjust_chunks=dict.fromkeys(range(image.ndim), 1),
        meta=np.empty((0,) * image.ndim, object),
    )
