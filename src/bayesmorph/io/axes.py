"""Give each axis of a file its role: space, bands, or fixed at one index.

A format's reader returns a raw `Raster`: windowed data with every axis of the file, and a mask and alpha
with as many axes, of length one along the bands where all bands share them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import EllipsisType
from typing import Any

from bayesmorph.grid.guards import FileError
from bayesmorph.grid.raster import Raster
from bayesmorph.grid.windows import AllAlong, Taken, Windowed, at_index, nonzero, without

AxisChoice = int | str | EllipsisType | None
_CHANNEL_OPTION = "channel_axis= / --channel-axis"
_SELECT_OPTION = "select={AXIS: INDEX} / --select AXIS=INDEX"


def band_axis(raster: Raster) -> int | None:
    return raster.channel_axis if isinstance(raster.channel_axis, int) else None


def spatial_axes(raster: Raster) -> tuple[str, ...]:
    return without(raster.axes, band_axis(raster))


def spatial_shape(raster: Raster) -> tuple[int, ...]:
    return without(raster.data.shape, band_axis(raster))


def describe_axes(raster: Raster) -> str:
    return ", ".join(f"{name}: {n}" for name, n in zip(raster.axes, raster.data.shape, strict=True))


def map_masks(raster: Raster, view: Callable[[Windowed], Windowed]) -> Raster:
    """Apply a view to the mask and the alpha band."""
    mask, alpha = (None if layer is None else view(layer) for layer in (raster.mask, raster.origin.alpha))
    return replace(raster, mask=mask, origin=replace(raster.origin, alpha=alpha))


def split_alpha(raster: Raster, band: int) -> Raster:
    """Move one band of a raw raster out of the data, to be the mask."""
    axis = band_axis(raster)
    assert axis is not None
    alpha = Taken(raster.data, axis, [band])
    rest = _take_bands(raster, axis, without(range(raster.data.shape[axis]), band))
    origin = replace(raster.origin, alpha=alpha)
    return replace(rest, mask=nonzero(alpha), is_colour=raster.is_colour, origin=origin)


def arrange(
    raster: Raster,
    bands: Sequence[int | str] | None = None,
    channel_axis: AxisChoice = ...,
    select: Mapping[str, int] | None = None,
) -> Raster:
    """Turn a raw raster into one with two or three spatial axes and at most one of bands."""
    for name, index in (select or {}).items():
        raster = _fix(raster, _find_axis(raster, name, _SELECT_OPTION), index)
    if channel_axis is not ...:
        raster = _set_band_axis(raster, channel_axis)
    raster = _drop_single_axes(raster)
    raster = _settle_roles(raster, stated=channel_axis is not ..., wants_bands=bands is not None)
    if bands is not None:
        raster = _pick_bands(raster, bands)
    axis = band_axis(raster)
    if axis is not None:
        if raster.data.shape[axis] == 1:
            raster = _fix(raster, axis, 0)
        else:
            raster = map_masks(raster, partial(_shared_by_bands, axis=axis))
    return with_geometry(raster)


def with_geometry(raster: Raster) -> Raster:
    """Fill in spacing and wrap, which depend on the roles of the axes."""
    steps = [raster.origin.steps.get(name) for name in spatial_axes(raster)]
    known = raster.channel_axis is not ... and all(steps) and len({unit for _, unit in steps}) == 1
    return replace(
        raster,
        spacing=tuple(float(size) for size, _ in steps) if known else None,
        unit=steps[0][1] if known else None,
        wrap=tuple(raster.axes.index(n) for n in spatial_axes(raster) if n in raster.origin.periodic),
    )


def _shared_by_bands(layer: Windowed, axis: int) -> Windowed:
    return at_index(AllAlong(layer, axis) if layer.shape[axis] > 1 else layer, axis, 0)


def _find_axis(raster: Raster, axis: int | str, option: str) -> int:
    count = len(raster.axes)
    if not isinstance(axis, str) and -count <= axis < count:
        return int(axis) % count
    for index, name in enumerate(raster.axes):
        if name.lower() == str(axis).lower():
            return index
    raise FileError(
        f"{raster.origin.paths[0]} has no axis {axis!r} for {option}; its axes are {describe_axes(raster)}."
    )


def _fix(raster: Raster, axis: int, index: int) -> Raster:
    name, length, channel = raster.axes[axis], raster.data.shape[axis], band_axis(raster)
    if not -length <= index < length:
        raise FileError(f"Axis {name} runs from 0 to {length - 1}, so {_SELECT_OPTION} cannot take {index}.")
    index %= length
    if axis == channel and length > 1:
        return _fix(_take_bands(raster, axis, [index]), axis, 0)
    raster = map_masks(raster, partial(at_index, axis=axis, index=index))
    return replace(
        raster,
        data=at_index(raster.data, axis, index),
        axes=without(raster.axes, axis),
        channel_axis=None if channel is None or channel == axis else channel - (axis < channel),
        origin=raster.origin.at_index(name, index),
    )


def _set_band_axis(raster: Raster, choice: int | str | None) -> Raster:
    old, origin = band_axis(raster), raster.origin
    new = None if choice is None else _find_axis(raster, choice, _CHANNEL_OPTION)
    if new is not None and origin.geo and raster.axes[new] in (origin.geo.row_axis, origin.geo.column_axis):
        raise FileError(f"Axis {raster.axes[new]} of {origin.paths[0]} is on the map; it cannot be bands.")
    if old is not None and old != new and raster.data.shape[old] > 1:
        if any(len(set(values or ())) > 1 for values in (raster.scale, raster.offset)):
            raise FileError(f"The bands of {origin.paths[0]} differ in scale, so they cannot be a volume.")
        repeats = [0] * raster.data.shape[old]
        raster = map_masks(raster, lambda mask: Taken(mask, old, repeats) if mask.shape[old] == 1 else mask)
        scale, offset = (values and values[:1] for values in (raster.scale, raster.offset))
        raster = replace(raster, scale=scale, offset=offset, band_names=None, is_colour=False)
    return replace(raster, channel_axis=new)


def _drop_single_axes(raster: Raster) -> Raster:
    for axis in reversed(range(len(raster.axes))):
        surplus = len(raster.origin.spatial) >= 2 or len(spatial_axes(raster)) > 3
        has_role = axis == band_axis(raster) or raster.axes[axis] in raster.origin.spatial
        if surplus and not has_role and raster.data.shape[axis] == 1:
            raster = _fix(raster, axis, 0)
    return raster


def _settle_roles(raster: Raster, *, stated: bool, wants_bands: bool) -> Raster:
    space, channel = spatial_axes(raster), band_axis(raster)
    unknown = [name for name in space if name not in raster.origin.spatial]
    start = f"{raster.origin.paths[0]} has the axes {describe_axes(raster)}"
    if len(space) < 2:
        raise FileError(f"{start}, but an image needs two or three spatial axes.")
    if channel is not None and raster.data.shape[channel] == 1 and not stated:
        return _settle_roles(_fix(raster, channel, 0), stated=stated, wants_bands=wants_bands)
    if wants_bands and channel is None and len(unknown) == 1 and not stated:
        return _settle_roles(_set_band_axis(raster, unknown[0]), stated=True, wants_bands=True)
    if len(space) > 3:
        or_bands = f", or name the axis of the bands with {_CHANNEL_OPTION}" if channel is None else ""
        raise FileError(f"{start}, which is too many. Fix one with {_SELECT_OPTION}{or_bands}.")
    if len(space) == 3 and unknown and not stated and 1 not in spatial_shape(raster):
        if channel is None:
            return replace(raster, channel_axis=...)
        if {"t", "time"} & set(unknown):
            raise FileError(
                f"{start}. Pick a time with {_SELECT_OPTION}, or take time as depth by giving "
                f"{raster.axes[channel]} to {_CHANNEL_OPTION}."
            )
    if channel is None:
        return raster
    count = raster.data.shape[channel]
    scale, offset = (v * count if v and len(v) == 1 else v for v in (raster.scale, raster.offset))
    names = raster.band_names or _names_from_coordinate(raster.origin.coordinates, raster.axes[channel])
    return replace(raster, scale=scale, offset=offset, band_names=names)


def _names_from_coordinate(coordinates: Any, axis: str) -> tuple[str, ...] | None:
    if coordinates is None or axis not in coordinates or coordinates[axis].dtype.kind not in "OSTU":
        return None
    return tuple(n.decode() if isinstance(n, bytes) else str(n) for n in coordinates[axis].values)


def _pick_bands(raster: Raster, bands: Sequence[int | str]) -> Raster:
    path, axis, names = raster.origin.paths[0], band_axis(raster), raster.band_names or ()
    if raster.channel_axis is ...:
        raise FileError(f"Say which axis of {path} holds the bands, with {_CHANNEL_OPTION}.")
    count = 1 if axis is None else raster.data.shape[axis]
    chosen = []
    for band in bands:
        if band in names:
            chosen.append(names.index(band))
        elif str(band).isdecimal() and 1 <= int(band) <= count:
            chosen.append(int(band) - 1)
        else:
            named = f", or {', '.join(names)}" if names else ""
            raise FileError(f"{path} has no band {band!r}; bands= / --bands takes 1 to {count}{named}.")
    if not chosen:
        raise FileError("bands= / --bands names no band. Leave it out to read them all.")
    return raster if axis is None else _take_bands(raster, axis, chosen)


def _take_bands(raster: Raster, axis: int, chosen: Sequence[int]) -> Raster:
    def pick(values: Any) -> Any:
        return values and tuple(values[min(band, len(values) - 1)] for band in chosen)

    raster = map_masks(raster, lambda layer: Taken(layer, axis, chosen) if layer.shape[axis] > 1 else layer)
    coordinates = raster.origin.coordinates
    if coordinates is not None:
        coordinates = coordinates.isel({raster.axes[axis]: list(chosen)}, missing_dims="ignore")
    return replace(
        raster,
        data=Taken(raster.data, axis, chosen),
        band_names=pick(raster.band_names),
        scale=pick(raster.scale),
        offset=pick(raster.offset),
        is_colour=raster.is_colour and list(chosen) == [0, 1, 2],
        origin=replace(raster.origin, coordinates=coordinates),
    )
