"""An input as one code for each pixel, whether it came as codes, packed, as colours or as a stack."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bayesmorph.core.windows import (
    Box,
    Windowed,
    index_along,
    inserted,
    is_dask,
    mapped,
    repeated,
    windowed,
    with_axis,
    without,
)
from bayesmorph.inputs.axes import time_axis, with_bands_along
from bayesmorph.inputs.dataarrays import is_data_array
from bayesmorph.inputs.interpretation import Input
from bayesmorph.inputs.values import Packing
from bayesmorph.kernels.compiler import Array

STEP_BETWEEN_DATES = 1.25  # in pixels: a little more than 1, so that each date is a slice


@dataclass(frozen=True)
class ColourCodes:
    """Turns the bands along `axis` into one code for each pixel, and back. A lazy array stays lazy."""

    axis: int
    bands: int
    dtype: np.dtype[Any]

    @property
    def code_type(self) -> type[np.unsignedinteger]:
        return np.uint32 if self.bands * self.dtype.itemsize <= 4 else np.uint64

    @property
    def shifts(self) -> list[int]:
        return [8 * self.dtype.itemsize * band for band in reversed(range(self.bands))]

    def code_of_grey(self, value: float) -> int:
        return sum(int(value) << shift for shift in self.shifts)

    def pack(self, colours: Any) -> Any:
        if not (isinstance(colours, np.ndarray) or is_dask(colours)):
            return _Packed(self, windowed(colours))
        if isinstance(colours, np.ndarray):
            colours = np.asarray(colours)  # without the mask of a masked array
        bands = np.moveaxis(colours, self.axis, 0)
        return sum(bands[band].astype(self.code_type) << shift for band, shift in enumerate(self.shifts))

    def unpack(self, codes: Any) -> Any:
        if isinstance(codes, Windowed):
            return _Unpacked(self, codes)
        return np.stack([(codes >> shift).astype(self.dtype) for shift in self.shifts], self.axis)


class _Packed(Windowed):
    def __init__(self, codes: ColourCodes, source: Windowed) -> None:
        super().__init__(
            without(source.shape, codes.axis), codes.code_type, without(source.chunks, codes.axis)
        )
        self.codes, self.source = codes, source

    def window(self, box: Box) -> Array:
        return np.asarray(self.codes.pack(self.source[inserted(box, self.codes.axis, slice(None))]))


class _Unpacked(Windowed):
    def __init__(self, codes: ColourCodes, source: Windowed) -> None:
        shape = inserted(source.shape, codes.axis, codes.bands)
        super().__init__(shape, codes.dtype, shape)
        self.codes, self.source = codes, source

    def window(self, box: Box) -> Array:
        axis = self.codes.axis
        colours: Array = self.codes.unpack(self.source[without(box, axis)])
        return np.asarray(colours[index_along(axis, box[axis])])


def as_stack(given: Input) -> Input:
    """Return the input with bands that are no colours, such as a map for each year, as a volume's slices."""
    image = given.image
    axis = image.channel_axis
    if axis is None or image.n_bands == 1 or given.raster.is_colour:
        return given
    # Bands that the user has pointed out are colours too, unless they are dates.
    if given.bands_are_named and given.raster.axes[axis] != time_axis(given.raster):
        return given
    if image.ndim == 3:
        raise ValueError(
            f"a volume of classes has one band or is RGB, but this has {image.n_bands}; select one"
        )
    spacing, wrap = list(image.spacing[1:]), list(image.wrap[1:])
    spacing.insert(axis, STEP_BETWEEN_DATES * max(spacing))
    wrap.insert(axis, False)
    masks = tuple(repeated(mask, axis, image.n_bands) for mask in image.masks)
    stack = replace(image, channel_axis=None, masks=masks, spacing=tuple(spacing), wrap=tuple(wrap))
    return replace(given, image=stack, raster=with_bands_along(given.raster, None), with_bands=given)


def as_class_map(given: Input) -> Input:
    """Return the input as one code for each pixel. A colour of an RGB map becomes the code 0xRRGGBB."""
    image = given.image
    axis = image.channel_axis
    dtype = np.dtype(image.data.dtype)
    if dtype.itemsize > 8:
        raise TypeError(f"a class map's codes must fit in 64 bits, not {dtype}")
    packing = Packing.of(given.raster) if image.n_bands == 1 else None
    if packing:
        return _as_unpacked_codes(given, packing)
    if axis is None:
        if dtype.isnative or not image.in_memory:
            return given
        return replace(given, restore=lambda labels: labels.astype(dtype))
    if image.n_bands == 1:
        return replace(given, restore=partial(_with_band_axis, axis=axis))
    if image.n_bands > 4 or dtype.kind != "u" or dtype.itemsize > 2:
        raise ValueError(
            f"a class map has one band or is RGB, but this has {image.n_bands} of {dtype}; use segment"
        )
    colours = ColourCodes(axis, image.n_bands, dtype)
    # Here nodata is a colour: a class may well have one band at that value.
    blanks = tuple(colours.code_of_grey(value) for value in image.nodata)
    hidden = [~np.ma.getmaskarray(image.data).any(axis)] if np.ma.isMaskedArray(image.data) else []
    flat = replace(
        image, data=colours.pack(image.data), channel_axis=None, masks=(*image.masks, *hidden), nodata=blanks
    )
    raster = replace(given.raster, is_colour=image.n_bands == 3)
    return replace(given, image=flat, raster=raster, restore=colours.unpack)


def _as_unpacked_codes(given: Input, packing: Packing) -> Input:
    """Return a packed map with its scaled values as the codes. A DataArray's labels are packed again."""
    nodata = tuple(value for value in given.image.nodata if value != packing.missing)
    image = replace(given.image, data=mapped(packing.unpack, float, given.image.data), nodata=nodata)
    plain = as_class_map(replace(given, image=image, raster=replace(given.raster, scale=None, offset=None)))
    # A writer tells packed values from codes by their type, which it cannot for float64.
    if is_data_array(given.original) or packing.dtype == np.float64:
        return replace(
            given,
            image=plain.image,
            restore=lambda labels: plain.restore(mapped(packing.pack, packing.dtype, labels)),
        )
    return replace(plain, raster=given.raster)


def _with_band_axis(labels: Any, axis: int) -> Any:
    return with_axis(labels, axis) if isinstance(labels, Windowed) else np.expand_dims(labels, axis)
