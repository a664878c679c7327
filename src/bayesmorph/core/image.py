"""An input in one form: any array with its mask, read a window at a time.

Inside the package every image has three axes, (z, y, x); a flat one has a single slice.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from bayesmorph.core.windows import Box, crossings, inserted, is_dask
from bayesmorph.kernels.compiler import Array, Triple, read_only
from bayesmorph.kernels.features import all_finite

Spacing = tuple[float, ...]


def box_shape(box: Box) -> Triple:
    z, y, x = (part.stop - part.start for part in box)
    return z, y, x


def whole(shape: Sequence[int]) -> Box:
    """Return the box that covers an array of this shape."""
    return tuple(slice(0, length) for length in shape)


def fetch(requests: Sequence[tuple[Any, tuple[Any, ...]]]) -> list[Array]:
    """Return `array[index]` for each pair, in memory. Dask arrays share one computation."""
    parts = [array[index] for array, index in requests]
    distinct = {id(array): array for array, _ in requests}
    if any(map(is_dask, distinct.values())):
        import dask

        parts = list(dask.compute(*parts))
    return parts


def unpacked(values: Array, packing: Array | None) -> Array:
    """Return stored (bands, n) values as measurements. `packing` holds each band's scale and offset."""
    return values if packing is None else values * packing[:, :1] + packing[:, 1:]


@dataclass(frozen=True, eq=False)
class Window:
    """Pixels in memory: `values` is (bands, z, y, x), and `valid` is None where all are used.

    A predictor labels the `core`; the rest is its halo. The window starts at `origin` in the whole image.
    """

    values: Array
    valid: Array | None
    core: Box
    origin: Triple = (0, 0, 0)
    spacing: Spacing = (1.0, 1.0, 1.0)
    packing: Array | None = None
    periods: Triple = (0, 0, 0)  # as in `Tiling`
    seeds: Array | None = None  # (z, y, x)
    priors: Array | None = None  # (classes, z, y, x)

    @property
    def shape(self) -> Triple:
        _, z, y, x = self.values.shape
        return z, y, x

    @property
    def corner(self) -> Triple:
        """Where the core starts in the window."""
        z, y, x = (part.start for part in self.core)
        return z, y, x

    @property
    def used(self) -> Array:
        """Whether each pixel is used, as an array even where all are."""
        return np.ones(self.shape, bool) if self.valid is None else self.valid

    def flat(self) -> Array:
        """Return the stored values as (bands, n). Interleaved bands stay so, which is the quicker copy."""
        if len(self.values) > 1 and self.values.strides[0] == self.values.itemsize:
            return self.values.transpose(1, 2, 3, 0).reshape(-1, len(self.values)).T
        return self.values.reshape(len(self.values), -1)

    def equals(self, measurements: Array) -> Array:
        """Return which pixels, as (z, y, x), have exactly these measurements: one for each band."""
        bands = unpacked(self.flat(), self.packing)
        wanted = list(measurements)
        if np.can_cast(bands.dtype, np.int32):
            # Beside a float, every value would be converted.
            wanted = [int(each) if each.is_integer() else each for each in wanted]
        # Band by band: a reduction across interleaved bands is many times slower.
        same: Array = reduce(np.logical_and, map(np.equal, bands, wanted))
        return same.reshape(self.shape)

    def at(self, places: Array) -> Array:
        """Return the measurements at some flat indices, as (bands, n)."""
        flat = self.flat()
        is_interleaved = flat.strides[0] < flat.strides[1] and len(flat) > 1
        found = flat.T.take(places, axis=0).T if is_interleaved else flat.take(places, axis=1)
        return unpacked(np.ascontiguousarray(found), self.packing)

    def pixels(self, wanted: Array | None = None) -> Array:
        """Return the measurements at the used pixels, or the `wanted` ones, as (bands, n)."""
        flat = self.flat()
        if wanted is None:
            wanted = self.valid
        if wanted is not None:
            flat = flat.compress(wanted.ravel(), axis=1)
        return unpacked(flat, self.packing)


@dataclass(frozen=True, eq=False)
class Image:
    """An array with all that says which of its pixels are used, and what they measure.

    `data` and `masks` are arrays of any kind, in the user's order of axes. `bands` picks the bands in use.
    `spacing` and `wrap` have three entries. An image may be a part of a larger one, which then has its first
    pixel at `origin`.
    """

    data: Any
    channel_axis: int | None = None
    masks: tuple[Any, ...] = ()
    nodata: tuple[float, ...] = ()
    blank: tuple[float, ...] = ()  # like nodata, but only where every band has the value
    band_nodata: tuple[float, ...] = ()  # each band's own nodata, if they differ; the first mask marks them
    excluded: Array | None = None  # a measurement for each band in use; a pixel that has them all is masked
    spacing: Spacing = (1.0, 1.0, 1.0)
    wrap: tuple[bool, ...] = (False, False, False)
    bands: tuple[int, ...] | None = None
    origin: Triple = (0, 0, 0)
    packing: Array | None = None  # (bands, 2): scale and offset
    palette: Array | None = field(default=None, repr=False)  # (3, indices): the colours to measure
    seeds: Any = None  # of the spatial shape: the codes that marked pixels keep, and 0 elsewhere
    priors: Any = None  # of the spatial shape, and then the classes
    # Takes stored (bands, n) values, where they are present, and their packing. Returns them without gaps.
    filler: Callable[[Array, Array, Array | None], Array] | None = None

    @property
    def companions(self) -> tuple[Any, ...]:
        """The arrays that are read along with the data. Each has the spatial axes first."""
        return (*self.masks, *(each for each in (self.seeds, self.priors) if each is not None))

    @cached_property
    def spatial_shape(self) -> tuple[int, ...]:
        return tuple(int(n) for axis, n in enumerate(self.data.shape) if axis != self.channel_axis)

    @cached_property
    def ndim(self) -> int:
        return len(self.spatial_shape)

    @cached_property
    def shape(self) -> Triple:
        z, y, x = (1, *self.spatial_shape)[-3:]
        return z, y, x

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def n_bands(self) -> int:
        """The number of bands, used or not."""
        if self.palette is not None:
            return len(self.palette)
        return 1 if self.channel_axis is None else int(self.data.shape[self.channel_axis])

    @property
    def pixel_bytes(self) -> int:
        """The bytes that one pixel takes in the data and its companions."""
        beside = (each.dtype.itemsize * math.prod(each.shape[self.ndim :]) for each in self.companions)
        return int(np.dtype(self.data.dtype).itemsize * self.n_bands + sum(beside))

    @property
    def may_lack_bands(self) -> bool:
        """Whether a pixel can have some bands and lack others."""
        marks_gaps = bool(self.nodata or self.band_nodata) or self.data.dtype.kind == "f"
        return self.n_bands > 1 and (marks_gaps or type(self.data) is not np.ndarray)

    @property
    def in_memory(self) -> bool:
        return all(isinstance(array, np.ndarray) for array in (self.data, *self.companions))

    def _requests(self, box: Box) -> list[tuple[Any, tuple[Any, ...]]]:
        """Return the data and each companion, with the index that reads a box of it."""
        index = with_bands = box[3 - self.ndim :]
        if self.channel_axis is not None:
            with_bands = inserted(index, self.channel_axis, slice(None))
        return [(self.data, with_bands), *[(each, index) for each in self.companions]]

    def _joined(self, parts: Sequence[Sequence[Array]], axis: int) -> list[Array]:
        """Return the data and its companions, from parts of them that lie end to end along z, y or x."""
        if len(parts) == 1:
            return list(parts[0])
        spatial_axis = data_axis = axis - (3 - self.ndim)
        if self.channel_axis is not None and spatial_axis >= self.channel_axis:
            data_axis += 1
        data, *companions = zip(*parts, strict=True)
        join = np.ma.concatenate if any(map(np.ma.isMaskedArray, data)) else np.concatenate
        return [join(data, data_axis), *(np.concatenate(each, spatial_axis) for each in companions)]

    def _fetch(self, boxes: Sequence[Box]) -> list[list[Array]]:
        """Return the data and its companions in each box, in memory."""
        arrays = fetch([request for box in boxes for request in self._requests(box)])
        for_a_box = 1 + len(self.companions)
        return [arrays[i : i + for_a_box] for i in range(0, len(arrays), for_a_box)]

    def holding(self, arrays: Sequence[Array], origin: Sequence[int] = (0, 0, 0)) -> "Image":
        """Return a part of this image, whose data and companions are `arrays`."""
        data, *companions = arrays
        priors = None if self.priors is None else companions.pop()
        seeds = None if self.seeds is None else companions.pop()
        z, y, x = origin
        return replace(
            self,
            data=data,
            masks=tuple(companions),
            seeds=seeds,
            priors=priors,
            wrap=(False, False, False),
            origin=(z, y, x),
        )

    def without(self, measurements: Array) -> "Image":
        """Return the image with the pixels of that value masked."""
        return replace(self, excluded=measurements)

    def load(self, box: Box) -> "Image":
        """Return a box of the image, in memory. It may run past the ends of a periodic axis."""
        origin = [start + part.start for start, part in zip(self.origin, box, strict=True)]
        if not any(self.wrap):
            return self.holding(fetch(self._requests(box)), origin)
        runs = [wrapped_runs(part, length) for part, length in zip(box, self.shape, strict=True)]
        parts = self._fetch(list(itertools.product(*runs)))
        for axis in 2, 1, 0:
            count = len(runs[axis])
            parts = [self._joined(parts[i : i + count], axis) for i in range(0, len(parts), count)]
        return self.holding(parts[0], origin)

    def load_strided(self, box: Box) -> "Image":
        """Return a box of the image whose slices have steps, in memory."""
        return self.holding(fetch(self._requests(box)))

    def take(self, lines: Sequence[Array]) -> "Image":
        """Return, in memory, the pixels where some slices, rows and columns cross. Each list is in order."""
        index = with_bands = tuple(lines[3 - self.ndim :])
        if self.channel_axis is not None:
            with_bands = inserted(index, self.channel_axis, np.arange(self.data.shape[self.channel_axis]))
        arrays = [crossings(self.data, with_bands)]
        for each in self.companions:
            classes = [np.arange(length) for length in each.shape[self.ndim :]]
            arrays.append(crossings(each, [*index, *classes]))
        return self.holding(fetch([(array, (...,)) for array in arrays]))

    def gather(self, boxes: Sequence[Box]) -> Window:
        """Return a window that holds some boxes of one height and depth, side by side."""
        return self.holding(self._joined(self._fetch(boxes), 2)).window()

    def window(self, core: Box | None = None) -> Window:
        """Return all of an image that is in memory as a window.

        A pixel that lacks any band is masked; with a `filler`, only one that lacks them all.
        """
        values, valid = self.values_and_validity()
        packing = self.packing
        if packing is not None and self.bands is not None:
            packing = packing[list(self.bands)]
        masks = list(self.masks)
        if self.filler is not None and self.band_nodata:
            present = self._differs_from_band_nodata()
            masks[0] = masks[0] | ~present.all(axis=0)
            valid = _both(valid, present[list(self.bands or range(self.n_bands))])
        if self.filler is not None and valid is not None and len(valid) > 1:
            bands = len(values)
            values = self.filler(values.reshape(bands, -1), valid.reshape(bands, -1), packing)
            valid = np.any(valid, axis=0, keepdims=True)
        for mask in masks:
            valid = _both(valid, np.ma.filled(mask, False).astype(bool, copy=False)[None])
        if valid is not None:
            valid = np.asarray(valid.all(axis=0)) if len(valid) > 1 else valid[0]
            valid = None if valid.all() else np.ascontiguousarray(valid).reshape(self.shape)
        window = Window(
            values.reshape(len(values), *self.shape),
            valid,
            core or whole(self.shape),
            self.origin,
            self.spacing,
            packing,
            seeds=None if self.seeds is None else self.seeds.reshape(self.shape),
            priors=None if self.priors is None else np.moveaxis(self.priors, -1, 0).reshape(-1, *self.shape),
        )
        if self.excluded is None:
            return window
        return replace(window, valid=window.used & ~window.equals(self.excluded))

    def _differs_from_band_nodata(self) -> Array:
        """Return where each band, in use or not, has a number other than its own nodata; bands first."""
        bands = np.moveaxis(self.data, self.channel_axis or 0, 0)
        pairs = zip(bands, self.band_nodata, strict=True)
        return np.array([np.isfinite(band) & (band != nodata) for band, nodata in pairs])

    def values_and_validity(self) -> tuple[Array, Array | None]:
        """Return the bands in use, bands first, and where each value is present: None if everywhere."""
        if self.channel_axis is None:
            values = self.data[None]
        else:
            others = (axis for axis in range(self.data.ndim) if axis != self.channel_axis)
            values = self.data.transpose(self.channel_axis, *others)
        if self.bands is not None and self.palette is None and self.bands != tuple(range(len(values))):
            values = values[list(self.bands)]
        valid = None
        if np.ma.isMaskedArray(values):
            valid = ~np.ma.getmaskarray(values)
            values = np.ma.getdata(values)
        values = np.asarray(values, values.dtype.newbyteorder("="))
        if values.dtype.kind == "f" and (finite := _where_finite(values)) is not None:
            valid = _both(valid, finite)
        for missing in self.nodata:
            if values.dtype.kind in "iu" and missing % 1 == 0:
                # Against an int, integers are compared in their own type, which is quicker.
                missing = int(missing)
            with np.errstate(over="ignore"):
                valid = _both(valid, values != missing)
        for missing in self.blank:
            valid = _both(valid, (values != missing).any(axis=0, keepdims=True))
        if self.palette is not None:
            colours = self.palette if self.bands is None else self.palette[list(self.bands)]
            values = colours.take(values[0], axis=1, mode="clip")
        return values, valid


def _where_finite(values: Array) -> Array | None:
    """Return where some floats are finite, or None if everywhere.

    If they lie together in memory, in any order, a kernel first looks for any that is not.
    """
    stored = values.transpose(np.argsort(values.strides)[::-1])
    # A tile of separate bands is a long run in each.
    has_long_runs = not stored.flags.c_contiguous and stored[0].size >= 1 << 14
    runs = list(stored) if has_long_runs else [stored]
    suits_kernel = values.itemsize in (4, 8) and runs[0].flags.c_contiguous
    if suits_kernel and all(all_finite(read_only(run.reshape(-1))) for run in runs):
        return None
    finite: Array = np.isfinite(values)
    return None if finite.all() else finite


def _both(first: Array | None, second: Array) -> Array:
    """Return where two masks are both true. None stands for a mask that is true everywhere."""
    return second if first is None else first & second


def wrapped_runs(part: slice, length: int) -> list[slice]:
    """Return the stretches of an axis that a range covers, in order, when it wraps round."""
    runs = []
    for start in range(part.start // length * length, part.stop, length):
        runs.append(slice(max(part.start - start, 0), min(part.stop - start, length)))
    return runs
