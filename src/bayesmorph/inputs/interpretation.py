"""What users pass in (NumPy, xarray, Dask or a Raster) as an Image, and results back in the same kind."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import EllipsisType
from typing import Any

import numpy as np

from bayesmorph.grid.image import Image
from bayesmorph.grid.raster import Raster
from bayesmorph.grid.rgb import ColourCodes
from bayesmorph.grid.windows import Windowed, is_dask, with_axis
from bayesmorph.inputs.dataarrays import aligned, as_data_array, as_raster, band_names, is_data_array

MOST_BANDS = 2048
Axis = int | str
ChannelAxis = Axis | EllipsisType | None


@dataclass(frozen=True, eq=False)
class Input:
    """An image, the Raster that describes it, and the object that it came as."""

    image: Image
    raster: Raster
    original: Any
    # How `clean` gets from its labels back to the input's form.
    restore: Callable[[Any], Any] = lambda labels: labels

    @property
    def spatial_axes(self) -> list[str]:
        return [name for axis, name in enumerate(self.raster.axes) if axis != self.raster.channel_axis]

    def on_grid(self, name: str, array: Any) -> Any:
        """A mask or seeds, checked against the image and lined up with it."""
        if isinstance(array, Raster):
            array = array.data
        if is_data_array(array):
            array = aligned(name, array, self.original, self.spatial_axes)
        array = _as_array(name, array)
        if tuple(array.shape) != self.image.spatial_shape:
            raise ValueError(
                f"{name} has shape {tuple(array.shape)}, but the image's spatial axes have "
                f"{self.image.spatial_shape}"
            )
        return array

    def dress(self, array: Any, keep_values: bool = False, classes: Sequence[Any] | None = None) -> Any:
        """A result as the kind of array that came in. `classes` names its extra last axis."""
        if keep_values:
            array = self.restore(array)
        if is_data_array(self.original):
            return as_data_array(array, self.original, self.spatial_axes, keep_values, classes)
        if keep_values and np.ma.isMaskedArray(self.original):
            return np.ma.array(array, mask=self.original.mask.copy(), fill_value=self.original.fill_value)
        return array

    def describe(self) -> dict[str, Any]:
        raster = self.raster
        return {
            "shape": list(self.image.spatial_shape),
            "spatial": self.spatial_axes,
            "bands": raster.axes[raster.channel_axis] if isinstance(raster.channel_axis, int) else None,
            "spacing": None if raster.spacing is None else list(raster.spacing),
            "unit": raster.unit,
            "wrap": [raster.axes[axis] for axis in raster.wrap],
        }


def _as_array(name: str, array: Any) -> Any:
    is_windowed = is_dask(array) or (hasattr(array, "chunks") and hasattr(array, "shape"))
    if isinstance(array, str | bytes) or hasattr(array, "__fspath__"):
        raise TypeError(f"{name} must be an array, not a path; open a file with bayesmorph.io.read")
    if not is_windowed:
        array = array if np.ma.isMaskedArray(array) else np.asarray(array)
    if np.dtype(array.dtype).kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def _axis_index(name: str, axis: Axis, names: Sequence[str]) -> int:
    if isinstance(axis, str) and axis in names:
        return names.index(axis)
    if isinstance(axis, int | np.integer) and not isinstance(axis, bool) and -len(names) <= axis < len(names):
        return int(axis) % len(names)
    raise ValueError(f"{name} is {axis!r}, but the axes are {', '.join(names)} (0 to {len(names) - 1})")


def _channel_axis(raster: Raster, asked: ChannelAxis, spacing: Sequence[float] | None) -> int | None:
    if asked is not ...:
        return None if asked is None else _axis_index("channel_axis", asked, raster.axes)
    if raster.channel_axis is not ...:
        return raster.channel_axis
    if len(raster.axes) < 3 or (len(raster.axes) == 3 and spacing is not None and len(spacing) == 3):
        return None
    raise ValueError(
        f"cannot tell which axis of shape {tuple(raster.data.shape)} ({', '.join(raster.axes)}) holds bands: "
        "give channel_axis (--channel-axis), or channel_axis=None (--channel-axis none) for a volume"
    )


def _checked_spacing(spacing: Sequence[float], ndim: int) -> tuple[float, ...]:
    steps = tuple(float(step) for step in np.atleast_1d(spacing))
    if len(steps) != ndim or not all(0 < step < math.inf for step in steps):
        raise ValueError(
            f"spacing needs a positive size for each of the {ndim} spatial axes, not {spacing!r}"
        )
    return steps


def interpret(
    original: Any,
    channel_axis: ChannelAxis,
    mask: Any,
    nodata: float | None,
    spacing: Sequence[float] | None,
    wrap: Axis | Sequence[Axis] | None,
    unknown_axis: ChannelAxis = ...,
) -> Input:
    """Settle the axes and masks. Keywords outrank metadata, and `unknown_axis` comes last."""
    if isinstance(original, Raster):
        raster = original
    elif is_data_array(original):
        raster = as_raster(original)
    else:
        data = _as_array("the image", original)
        raster = Raster(data, tuple(f"axis {axis}" for axis in range(len(data.shape))), ...)
    data = _as_array("the image", raster.data)
    if channel_axis is ... and raster.channel_axis is ...:
        channel_axis = unknown_axis
    bands = _channel_axis(raster, channel_axis, spacing)
    spatial = [axis for axis in range(len(data.shape)) if axis != bands]
    if len(spatial) not in (2, 3):
        raise ValueError(
            f"an image needs 2 or 3 spatial axes, but shape {tuple(data.shape)} has {len(spatial)}; "
            "give a single row as shape (1, n), and name an axis of bands with channel_axis"
        )
    if 0 in data.shape:
        raise ValueError(f"the image has no pixels: its shape is {tuple(data.shape)}")
    if bands is not None and data.shape[bands] > MOST_BANDS:
        raise ValueError(f"the limit is {MOST_BANDS} bands, not {data.shape[bands]}; is channel_axis right?")
    if spacing is None and raster.spacing is not None and len(raster.spacing) == len(spatial):
        spacing = raster.spacing
    steps = None if spacing is None else _checked_spacing(spacing, len(spatial))
    periodic = raster.wrap
    if wrap is not None:
        axes = [wrap] if isinstance(wrap, int | str | np.integer) else wrap
        periodic = tuple(_axis_index("wrap", axis, raster.axes) for axis in axes)
    if bands in periodic:
        raise ValueError("wrap names the axis of the bands; only a spatial axis can be periodic")
    if nodata is not None and not isinstance(nodata, int | float | np.number):
        raise TypeError(f"nodata must be a number, not {nodata!r}")
    raster = replace(raster, channel_axis=bands, spacing=steps, wrap=periodic)
    if is_data_array(original) and bands is not None:
        raster = replace(raster, band_names=band_names(original, bands))
    missing = [value for value in (nodata, raster.nodata) if value is not None and value == value]
    image = Image(
        data,
        bands,
        nodata=tuple(value.item() if isinstance(value, np.number) else value for value in missing),
        spacing=(1.0,) * 3 if steps is None else (min(steps), *steps)[-3:],
        wrap=(False, *(axis in periodic for axis in spatial))[-3:],
    )
    found = Input(image, raster, original)
    masks = tuple(found.on_grid("mask", each) for each in (raster.mask, mask) if each is not None)
    return replace(found, image=replace(image, masks=masks))


def as_measurements(given: Input) -> Input:
    """Read packed values in their units, and a palette's indices as their colours."""
    raster, image = given.raster, given.image
    if raster.palette is not None and image.n_bands == 1:
        colours = np.zeros((3, max(raster.palette) + 1), np.uint8)
        colours[:, list(raster.palette)] = np.array(list(raster.palette.values()))[:, :3].T
        image = replace(image, palette=colours[:1] if (colours == colours[0]).all() else colours)
    elif raster.scale is not None or raster.offset is not None:
        packing = np.empty((image.n_bands, 2))
        packing[:, 0], packing[:, 1] = raster.scale or 1.0, raster.offset or 0.0
        image = replace(image, packing=None if (packing == (1, 0)).all() else packing)
    return replace(given, image=image)


def as_scores(given: Input) -> Input:
    """A nodata value that is also a possible score, such as 0, must fill every band to mask a pixel."""
    image = as_measurements(given).image
    most = np.inf if np.dtype(image.data.dtype).kind in "iu" else 100
    blank = tuple(value for value in image.nodata if 0 <= value <= most)
    nodata = tuple(value for value in image.nodata if value not in blank)
    return replace(given, image=replace(image, nodata=nodata, blank=blank))


def as_class_map(given: Input) -> Input:
    """One code for each pixel. Each colour of an RGB map becomes a code such as 0xRRGGBB."""
    image, axis = given.image, given.image.channel_axis
    dtype = np.dtype(image.data.dtype)
    if dtype.itemsize > 8:
        raise TypeError(f"a class map's codes must fit in 64 bits, not {dtype}")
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
    return replace(given, image=flat, restore=colours.unpack)


def _with_band_axis(labels: Any, axis: int) -> Any:
    return with_axis(labels, axis) if isinstance(labels, Windowed) else np.expand_dims(labels, axis)
