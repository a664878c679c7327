"""What users pass in (NumPy, xarray, Dask or a Raster) as an Image, and results back in the same kind."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesmorph.core.codes import representable
from bayesmorph.core.image import Image
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import mapped, repeated, without
from bayesmorph.inputs.alignment import as_layer, one_slice, onto, refuse_lossy_seeds
from bayesmorph.inputs.axes import Axis as Axis
from bayesmorph.inputs.axes import ChannelAxis as ChannelAxis
from bayesmorph.inputs.axes import (
    axis_lengths,
    band_axis,
    find_axis,
    find_band_axis,
    settled,
    spatial_axes,
    time_axis,
    with_bands_along,
)
from bayesmorph.inputs.dataarrays import (
    as_bands,
    as_data_array,
    declare_nodata,
    is_data_array,
    is_dataset,
    raster_of,
)
from bayesmorph.inputs.drawing import draw
from bayesmorph.inputs.earth import GroundAreas
from bayesmorph.inputs.origin import origin_of, with_notes
from bayesmorph.inputs.shapes import Shapes, is_geo_data_frame
from bayesmorph.inputs.values import Packing, plain_values

MOST_BANDS = 2048


@dataclass(frozen=True, eq=False)
class Input:
    """An image, the Raster that describes it, and the object that it came as."""

    image: Image
    raster: Raster
    original: Any
    nodata: tuple[float, ...] = ()  # as the user gave it
    # How `clean` gets from its labels back to the input's form.
    restore: Callable[[Any], Any] = lambda labels: labels
    bands_are_named: bool = False  # by the user, where no file said what they are
    with_bands: "Input | None" = None  # for a stack of maps: the same, before its bands became slices

    @property
    def dates(self) -> int | None:
        """Which of z, y and x runs from one map of a stack to the next, if any."""
        if self.with_bands:
            return self.with_bands.image.channel_axis
        name = time_axis(self.raster)
        return self.spatial_axes.index(name) if self.image.ndim == 3 and name in self.spatial_axes else None

    @property
    def spatial_axes(self) -> list[str]:
        return list(spatial_axes(self.raster))

    def on_grid(self, name: str, layer: Any, *, bands: bool = False, every_slice: bool = False) -> Any:
        """Return the values of a mask, seeds or priors lined up with the image, and 0 where missing.

        With `bands` they have one more axis, which comes out last. With `every_slice` a plane serves a stack.
        """
        if is_geo_data_frame(layer):
            if name != "mask":
                raise TypeError(f"{name} must be an image; draw shapes with bayesmorph.io.read_seeds")
            layer = draw(Shapes.of_frame(layer), self.raster).mask()
            layer = replace(layer, data=np.asarray(layer.data)) if self.image.in_memory else layer
        is_bare = not (is_data_array(self.original) or isinstance(self.original, Raster))
        if is_bare and is_data_array(layer) and layer.indexes:
            raise ValueError(f"{name} has coordinates but the image has none to match; pass {name}.values")
        raster = raster_of(name, layer)
        if name == "seeds":
            refuse_lossy_seeds(raster)
        raster = as_layer(raster, name, self.raster, bands=bands)
        if every_slice and len(raster.axes) == 2 and self.image.ndim == 3:
            plane, across = one_slice(self.raster, raster)
            values = plain_values(onto(raster, plane, name), 0)
            return repeated(values, across, self.image.spatial_shape[across])
        return plain_values(onto(raster, self.raster, name), 0)

    def with_priors(self, priors: Any) -> "Input":
        if priors is None:
            return self
        values = priors.data if isinstance(priors, Raster) else priors
        if len(getattr(values, "shape", ())) == self.image.ndim:
            raise ValueError("priors needs a band for each class: the image's spatial axes, and one more")
        return replace(self, image=replace(self.image, priors=self.on_grid("priors", priors, bands=True)))

    def like_input(
        self,
        array: Any,
        keep_values: bool = False,
        classes: Sequence[Any] | None = None,
        nodata: float = math.nan,
    ) -> Any:
        """Return a result as the kind of array that came in. `classes` names its extra last axis."""
        if keep_values:
            array = self.restore(array)
        if is_data_array(self.original):
            if keep_values:
                array = self.original.copy(data=mapped(np.asarray, self.original.dtype, array))
                nodata = next(iter(representable(self.nodata, array.dtype)), math.nan)
            else:
                array = as_data_array(array, self.original, self.spatial_axes, classes)
            declare_nodata(array, nodata)
        elif keep_values and np.ma.isMaskedArray(self.original):
            return np.ma.array(array, mask=self.original.mask.copy(), fill_value=self.original.fill_value)
        return array

    def like_measurements(self, array: Any) -> Any:
        """Return floats with the input's own axes, bands included, as the kind of array that came in."""
        if not is_data_array(self.original):
            return array
        return as_data_array(array, self.original, self.raster.axes)

    @cached_property
    def ground(self) -> GroundAreas | None:
        """The areas of a map's pixels, unless the user's spacing has replaced its own."""
        raster = self.raster
        geo = origin_of(raster).geo
        if not (geo and geo.transform and self.image.ndim == 2 and raster.spacing):
            return None
        if settled(raster).spacing != raster.spacing:
            return None
        lengths = axis_lengths(raster)
        shape = lengths[geo.row_axis], lengths[geo.column_axis]
        return GroundAreas.of(geo, shape, rows_first=self.spatial_axes[0] == geo.row_axis)

    def describe(self) -> dict[str, Any]:
        raster = self.raster
        bands = band_axis(raster)
        return {
            "shape": list(self.image.spatial_shape),
            "spatial": self.spatial_axes,
            "bands": None if bands is None else raster.axes[bands],
            "spacing": None if raster.spacing is None else list(raster.spacing),
            "unit": raster.unit,
            "size_unit": self.ground.unit if self.ground else raster.unit,
            "wrap": [raster.axes[axis] for axis in raster.wrap],
        }


def _channel_axis(raster: Raster, asked: ChannelAxis, spacing: Sequence[float] | None) -> int | None:
    if asked is not ...:
        return find_band_axis(raster, asked)
    if raster.channel_axis is not ...:
        return raster.channel_axis
    if len(raster.axes) < 3 or (len(raster.axes) == 3 and spacing is not None and len(spacing) == 3):
        return None
    time = time_axis(raster)
    in_turn = f"; --each {time} labels one time after another" if time else ""
    raise ValueError(
        f"cannot tell which axis of shape {tuple(raster.data.shape)} ({', '.join(raster.axes)}) holds bands: "
        "give channel_axis (--channel-axis), or channel_axis=None (--channel-axis none) for a volume"
        f"{in_turn}"
    )


def _check_shape(shape: tuple[int, ...], bands: int | None) -> None:
    ndim = len(without(shape, bands))
    if ndim not in (2, 3):
        raise ValueError(
            f"an image needs 2 or 3 spatial axes, but shape {shape} has {ndim}; "
            "give a single row as shape (1, n), and name an axis of bands with channel_axis"
        )
    if 0 in shape:
        raise ValueError(f"the image has no pixels: its shape is {shape}")
    if bands is not None and shape[bands] > MOST_BANDS:
        raise ValueError(f"the limit is {MOST_BANDS} bands, not {shape[bands]}; is channel_axis right?")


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
    original = as_bands(original) if is_dataset(original) else original
    raster = raster_of("the image", original)
    data = raster.data
    if channel_axis is ... and raster.channel_axis is ...:
        channel_axis = unknown_axis
    bands = _channel_axis(raster, channel_axis, spacing)
    _check_shape(tuple(data.shape), bands)
    spatial = without(range(len(data.shape)), bands)
    is_named = channel_axis is not ... and (raster.channel_axis is ... or is_data_array(original))
    raster = with_bands_along(raster, bands)
    spacing = raster.spacing if spacing is None else spacing
    steps = None if spacing is None else _checked_spacing(spacing, len(spatial))
    periodic = raster.wrap
    if wrap is not None:
        axes = [wrap] if isinstance(wrap, int | str | np.integer) else wrap
        periodic = tuple(find_axis(raster, axis, "wrap= / --wrap") for axis in axes)
    if bands in periodic:
        raise ValueError("wrap names the axis of the bands; only a spatial axis can be periodic")
    if nodata is not None and not isinstance(nodata, int | float | np.number):
        raise TypeError(f"nodata must be a number, not {nodata!r}")
    origin = origin_of(raster)
    if origin.has_zero_background and not (nodata is None and mask is None):
        origin = replace(origin, has_zero_background=False)
    raster = replace(raster, spacing=steps, wrap=periodic, origin=origin)
    missing = [value for value in (nodata, raster.nodata) if value is not None and not math.isnan(value)]
    # An Image always has three axes, so a plane gets a depth: its smaller step, and no wrap.
    image = Image(
        data,
        bands,
        nodata=tuple(value.item() if isinstance(value, np.number) else value for value in missing),
        band_nodata=() if bands is None or raster.mask is None else origin.band_nodata,
        spacing=(1.0,) * 3 if steps is None else (min(steps), *steps)[-3:],
        wrap=(False, *(axis in periodic for axis in spatial))[-3:],
    )
    found = Input(image, raster, original, () if nodata is None else (nodata,), bands_are_named=is_named)
    masks = [
        found.on_grid("mask", each, every_slice=True) for each in (raster.mask, mask) if each is not None
    ]
    return replace(found, image=replace(image, masks=tuple(masks))) if masks else found


def as_measurements(given: Input) -> Input:
    """Read packed values in their units, and a palette's indices as their colours."""
    raster, image = given.raster, given.image
    if raster.palette is not None and image.n_bands == 1 and not raster.origin.palette_is_for_display:
        colours = np.zeros((3, max(raster.palette) + 1), np.uint8)
        colours[:, list(raster.palette)] = np.array(list(raster.palette.values()))[:, :3].T
        image = replace(image, palette=colours[:1] if (colours == colours[0]).all() else colours)
    elif raster.scale is not None or raster.offset is not None:
        packing = np.empty((image.n_bands, 2))
        packing[:, 0] = raster.scale or 1.0
        packing[:, 1] = raster.offset or 0.0
        image = replace(image, packing=None if (packing == (1, 0)).all() else packing)
    return given if image is given.image else replace(given, image=image)


def without_zero_background(given: Input) -> Input:
    """Mask the zeros of a scan that has them in most of its corners, as a skull-stripped brain does."""
    image, raster = given.image, given.raster
    if not raster.origin.has_zero_background or image.nodata:
        return given
    ends = tuple(slice(0, length, max(length - 1, 1)) for length in image.shape)
    corners = image.load_strided(ends).window().flat()
    packing = Packing.of(raster)
    are_zero = ((packing.unpack(corners) if packing else corners) == 0).all(axis=0)
    if are_zero.mean() < 0.5:
        return given
    note = "the zeros around the subject were masked; to classify them, give nodata=nan (--nodata nan)"
    image = replace(image, blank=(corners[0, are_zero.argmax()].item(),))
    return replace(given, image=image, raster=with_notes(raster, note))


def as_scores(given: Input) -> Input:
    """Read values as scores. A nodata that is a possible score, such as 0, must fill every band to mask."""
    image = as_measurements(given).image
    most = np.inf if np.dtype(image.data.dtype).kind in "iu" else 100
    blank = tuple(value for value in image.nodata if 0 <= value <= most)
    nodata = tuple(value for value in image.nodata if value not in blank)
    return replace(given, image=replace(image, nodata=nodata, blank=blank))
