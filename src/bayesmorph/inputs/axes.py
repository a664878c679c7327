"""The role of each axis of a raster: space, bands, or fixed at one index. Files and arrays both come here.

A raster is *settled* once its mask has the spatial axes only, its scale and offset have an entry for each
band, and its spacing and wrap are filled in. A format's reader leaves all that to `settled`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import EllipsisType
from typing import Any

import numpy as np

from bayesmorph.core.guards import FileError
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Taken, all_along, at_index, repeated, windowed, without, without_axis
from bayesmorph.inputs.origin import origin_of
from bayesmorph.inputs.units import Step, in_one_unit

Axis = int | str
ChannelAxis = Axis | EllipsisType | None
TIME_NAMES = ("t", "time")
CHANNEL_OPTION = "channel_axis= / --channel-axis"


def unnamed_axes(count: int) -> tuple[str, ...]:
    return ("y", "x") if count == 2 else tuple(f"dim_{axis}" for axis in range(count))


def band_axis(raster: Raster) -> int | None:
    return raster.channel_axis if isinstance(raster.channel_axis, int) else None


def band_count(raster: Raster) -> int:
    axis = band_axis(raster)
    return 1 if axis is None else int(raster.data.shape[axis])


def bands_differ_in_packing(raster: Raster) -> bool:
    return len(set(raster.scale or ())) > 1 or len(set(raster.offset or ())) > 1


def axis_lengths(raster: Raster) -> dict[str, int]:
    return dict(zip(raster.axes, raster.data.shape, strict=True))


def spatial_axes(raster: Raster) -> tuple[str, ...]:
    return without(raster.axes, band_axis(raster))


def spatial_shape(raster: Raster) -> tuple[int, ...]:
    return without(raster.data.shape, band_axis(raster))


def unknown_axes(raster: Raster) -> list[str]:
    """Return the axes that the file calls neither space nor bands."""
    return [name for name in spatial_axes(raster) if name not in origin_of(raster).spatial]


def time_axis(raster: Raster) -> str | None:
    """Return the axis that is taken for depth although it is time. Of four beside the bands, one must be."""
    names = spatial_axes(raster)
    found = [name for name in names if name.lower() in TIME_NAMES or name == origin_of(raster).time]
    if len(names) == 4:
        found += unknown_axes(raster)
    return found[0] if found and len(names) > 2 else None


def axes_without_time(raster: Raster) -> list[str]:
    """Return the spatial axes, less any that is time."""
    time = time_axis(raster)
    return [name for name in spatial_axes(raster) if name != time]


def standard_axes(raster: Raster) -> str:
    """Return a letter of "tczyx" for each axis, for the formats that know no other names."""
    time = time_axis(raster)
    space = axes_without_time(raster)
    letters = dict(zip(space, "zyx"[-len(space) :], strict=True))
    return "".join(letters.get(name, "t" if name == time else "c") for name in raster.axes)


def axis_steps(raster: Raster) -> dict[str, Step]:
    """Return the step along each axis where it is known, even if there is no spacing for them all."""
    names = spatial_axes(raster)
    if raster.spacing:
        return {name: (size, raster.unit) for name, size in zip(names, raster.spacing, strict=True)}
    return {name: step for name, step in origin_of(raster).steps.items() if name in names}


def describe_axes(raster: Raster) -> str:
    return ", ".join(f"{name}: {length}" for name, length in zip(raster.axes, raster.data.shape, strict=True))


def source_name(raster: Raster, otherwise: str = "the image") -> str:
    """Return the path of the raster's file for a message, or `otherwise` if it is from no file."""
    paths = origin_of(raster).paths
    return str(paths[0]) if paths else otherwise


def find_axis(raster: Raster, axis: Axis, option: str) -> int:
    """Return the index of the axis that a user gave to an `option`, by name or by index."""
    count = len(raster.axes)
    if isinstance(axis, int | np.integer) and not isinstance(axis, bool) and -count <= axis < count:
        return int(axis) % count
    if axis in raster.axes:
        return raster.axes.index(axis)
    for index, name in enumerate(raster.axes):
        is_time = axis in TIME_NAMES and name == origin_of(raster).time
        if is_time or str(name).lower() == str(axis).lower():
            return index
    raise FileError(
        f"{source_name(raster)} has no axis {axis!r} for {option}; its axes are {describe_axes(raster)}."
    )


def find_band_axis(raster: Raster, choice: Axis | None) -> int | None:
    """Return the index of the axis that a user gave as `channel_axis`."""
    if choice is None:
        return None
    axis = find_axis(raster, choice, CHANNEL_OPTION)
    geo = origin_of(raster).geo
    if geo and raster.axes[axis] in (geo.row_axis, geo.column_axis):
        raise FileError(
            f"Axis {raster.axes[axis]} of {source_name(raster)} is on the map; it cannot be bands."
        )
    return axis


def map_arrays(raster: Raster, view: Callable[[Any, tuple[str, ...]], Any]) -> Raster:
    """Replace the data, the mask and the alpha band by `view(array, the names of its axes)`."""

    def viewed(array: Any) -> Any:
        if array is None:
            return None
        has_every_axis = len(array.shape) == len(raster.axes)
        return view(array, raster.axes if has_every_axis else spatial_axes(raster))

    origin = replace(origin_of(raster), alpha=viewed(origin_of(raster).alpha))
    return replace(raster, data=viewed(raster.data), mask=viewed(raster.mask), origin=origin)


def fixed_at(raster: Raster, axis: int, index: int) -> Raster:
    """Return the raster at one index of an axis, which it then lacks."""
    name = raster.axes[axis]
    channel_axis = raster.channel_axis
    if axis == channel_axis:
        if band_count(raster) > 1:
            raster = with_only_bands(raster, [index])
        index = 0
        channel_axis = None
    elif isinstance(channel_axis, int) and axis < channel_axis:
        channel_axis -= 1

    def cut(array: Any, names: tuple[str, ...]) -> Any:
        if name not in names:
            return array
        place = names.index(name)
        if array.shape[place] == 1:
            return without_axis(array, place)
        return at_index(windowed(array), place, index)

    raster = map_arrays(raster, cut)
    origin = raster.origin.at_index(name, index)
    return replace(raster, axes=without(raster.axes, axis), channel_axis=channel_axis, origin=origin)


def with_only_bands(raster: Raster, chosen: Sequence[int]) -> Raster:
    """Return a windowed raster of the `chosen` bands, which count from 0."""
    axis = band_axis(raster)
    assert axis is not None

    def picked(values: Any) -> Any:
        # Until the raster is settled, one entry may stand for all bands.
        return values and tuple(values[min(band, len(values) - 1)] for band in chosen)

    raster = map_arrays(
        raster, lambda array, names: Taken(array, axis, chosen) if names == raster.axes else array
    )
    origin = raster.origin
    coordinates = origin.coordinates
    if coordinates is not None:
        coordinates = coordinates.isel({raster.axes[axis]: list(chosen)}, missing_dims="ignore")
    tags = origin.tags[:1] + picked(origin.tags[1:])  # The first are the file's own.
    return replace(
        raster,
        band_names=picked(raster.band_names),
        scale=picked(raster.scale),
        offset=picked(raster.offset),
        is_colour=raster.is_colour and list(chosen) == [0, 1, 2],
        origin=replace(origin, coordinates=coordinates, tags=tags, band_nodata=picked(origin.band_nodata)),
    )


def with_band_axis(raster: Raster, axis: int | None) -> Raster:
    """Name the axis of the bands. One that had that role becomes space. The result is not yet settled."""
    old = band_axis(raster)
    if old is not None and old != axis:
        if bands_differ_in_packing(raster):
            raise FileError(
                f"The bands of {source_name(raster)} differ in scale, so they cannot be a volume."
            )
        count = band_count(raster)
        raster = map_arrays(
            raster, lambda array, names: array if names == raster.axes else repeated(array, old, count)
        )
        scale = raster.scale and raster.scale[:1]
        offset = raster.offset and raster.offset[:1]
        origin = replace(raster.origin, band_nodata=())
        raster = replace(raster, scale=scale, offset=offset, band_names=None, is_colour=False, origin=origin)
    return replace(raster, channel_axis=axis, band_names=raster.band_names if old == axis else None)


def band_names(raster: Raster) -> tuple[str, ...] | None:
    """Return the bands' names, or their coordinate if it is text: numbers and dates change with the scene."""
    coordinates = origin_of(raster).coordinates
    axis = band_axis(raster)
    if raster.band_names or axis is None or coordinates is None:
        return raster.band_names
    for key in raster.axes[axis], f"{raster.axes[axis]}_name":
        names = coordinates[key].values.tolist() if key in coordinates and coordinates[key].ndim == 1 else []
        if names and all(isinstance(name, str | bytes) for name in names):
            return tuple(name.decode() if isinstance(name, bytes) else name for name in names)
    return None


def settled(raster: Raster) -> Raster:
    """Fill in all that follows from the roles of the axes."""
    origin = origin_of(raster)
    names = spatial_axes(raster)
    spacing = unit = None
    if raster.channel_axis is not ... and set(names) <= set(origin.steps) and not time_axis(raster):
        spacing, unit = in_one_unit([origin.steps[name] for name in names]) or (None, None)
    wrap = tuple(raster.axes.index(name) for name in names if name in origin.periodic)
    raster = replace(raster, spacing=spacing, unit=unit, wrap=wrap, band_names=band_names(raster))
    axis = band_axis(raster)
    if axis is None:
        return raster
    if raster.mask is not None and len(raster.mask.shape) == len(raster.axes):
        raster = replace(raster, mask=all_along(raster.mask, axis))
    if raster.scale and raster.offset and len(raster.scale) == len(raster.offset) == 1:
        count = band_count(raster)
        raster = replace(raster, scale=raster.scale * count, offset=raster.offset * count)
    return raster


def with_bands_along(raster: Raster, axis: int | None) -> Raster:
    """Settle a raster anew, with its bands along another axis. A spacing that still fits is kept."""
    if axis == raster.channel_axis:
        return raster
    changed = settled(with_band_axis(raster, axis))
    if raster.spacing is not None and len(raster.spacing) == len(spatial_axes(changed)):
        return replace(changed, spacing=raster.spacing, unit=raster.unit, wrap=raster.wrap)
    return changed if origin_of(raster).steps else replace(changed, unit=raster.unit, wrap=raster.wrap)


def without_bands(like: Raster, shape: Sequence[int]) -> Raster:
    """Where a file did not say which axis holds bands, take the one that a result's `shape` lacks."""
    if like.channel_axis is not ...:
        return like
    for name in (*unknown_axes(like), *like.axes):
        axis = like.axes.index(name)
        if without(like.data.shape, axis) == tuple(shape):
            return with_bands_along(like, axis)
    return with_bands_along(like, None)
