"""Give each axis of a file its role: space, bands, or fixed at one index.

A format's reader returns a raw `Raster`: windowed data with every axis of the file, and a mask and alpha
with as many axes, of length one along the bands where all bands share them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import EllipsisType
from typing import Any

import numpy as np

from bayesmorph.core.guards import FileError
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import AllAlong, Mapped, Taken, Windowed, all_along, all_of, at_index, without
from bayesmorph.inputs.axes import (
    band_axis,
    band_count,
    describe_axes,
    spatial_axes,
    spatial_shape,
    time_axis,
    with_band_names,
    with_geometry,
)

AxisChoice = int | str | EllipsisType | None
_CHANNEL_OPTION = "channel_axis= / --channel-axis"
_SELECT_OPTION = "select={AXIS: INDEX} / --select AXIS=INDEX"


def map_masks(raster: Raster, view: Callable[[Windowed], Windowed]) -> Raster:
    """Apply a view to the mask and the alpha band."""
    mask, alpha = (None if layer is None else view(layer) for layer in (raster.mask, raster.origin.alpha))
    return replace(raster, mask=mask, origin=replace(raster.origin, alpha=alpha))


def split_alpha(raster: Raster, wanted: Sequence[int | str] = ()) -> Raster:
    """Move a raw raster's band of opacity out of the data, to be the mask, unless it is a `wanted` band."""
    axis, origin = band_axis(raster), replace(raster.origin, ends_in_alpha=False)
    if axis is None or not raster.origin.ends_in_alpha:
        return raster
    count, names = raster.data.shape[axis], raster.band_names
    if {str(count), *(names or ())[-1:]} & set(map(str, wanted)):
        return replace(raster, palette=None, is_colour=False, origin=origin)
    alpha = Taken(raster.data, axis, [count - 1])
    rest = _take_bands(replace(raster, origin=origin), axis, range(count - 1))
    mask = all_of([rest.mask and AllAlong(rest.mask, axis), Mapped(np.asarray, bool, alpha)])
    return replace(rest, mask=mask, is_colour=raster.is_colour, origin=replace(rest.origin, alpha=alpha))


def arrange(
    raster: Raster,
    bands: Sequence[int | str] | None = None,
    channel_axis: AxisChoice = ...,
    select: Mapping[str, int] | None = None,
    each: str | None = None,
) -> Raster:
    """Turn a raw raster into one with two or three spatial axes, at most one of bands, and that of `each`."""
    raster = split_alpha(raster, bands or ())
    for name, index in (select or {}).items():
        raster = _fix(raster, find_axis(raster, name, _SELECT_OPTION), index)
    if channel_axis is not ...:
        raster = _set_band_axis(raster, channel_axis)
    if each is not None and find_axis(raster, each, "--each") == raster.channel_axis:
        raster = _set_band_axis(raster, None)
    raster = _drop_single_axes(raster, each)
    raster = _settle_roles(raster, each, stated=channel_axis is not ..., wants_bands=bands is not None)
    if bands is not None:
        raster = _pick_bands(raster, bands)
    axis = band_axis(raster)
    if axis is not None:
        if raster.data.shape[axis] == 1:
            raster = _fix(raster, axis, 0)
        else:
            raster = map_masks(raster, partial(all_along, axis=axis))
    return with_geometry(raster)


def at_frame(stack: Raster, axis: str, index: int) -> Raster:
    """One index of the axis that `arrange` kept for `each`."""
    place, bands, origin = stack.axes.index(axis), band_axis(stack), stack.origin.at_index(axis, index)
    frame = replace(
        stack,
        data=at_index(stack.data, place, index),
        axes=without(stack.axes, place),
        channel_axis=stack.channel_axis if bands is None else bands - (place < bands),
        origin=origin,
    )
    return with_geometry(
        map_masks(frame, partial(at_index, axis=spatial_axes(stack).index(axis), index=index))
    )


def find_axis(raster: Raster, axis: int | str, option: str) -> int:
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
    new = None if choice is None else find_axis(raster, choice, _CHANNEL_OPTION)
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


def _drop_single_axes(raster: Raster, each: str | None) -> Raster:
    for axis in reversed(range(len(raster.axes))):
        surplus = len(raster.origin.spatial) >= 2 or len(spatial_axes(raster)) > 3 + (each is not None)
        has_role = axis == band_axis(raster) or raster.axes[axis] in (*raster.origin.spatial, each)
        if surplus and not has_role and raster.data.shape[axis] == 1:
            raster = _fix(raster, axis, 0)
    return raster


def _settle_roles(raster: Raster, each: str | None, *, stated: bool, wants_bands: bool) -> Raster:
    space, channel = [name for name in spatial_axes(raster) if name != each], band_axis(raster)
    unknown = [name for name in space if name not in raster.origin.spatial]
    start = f"{raster.origin.paths[0]} has the axes {describe_axes(raster)}"
    if len(space) < 2:
        raise FileError(f"{start}, but an image needs two or three spatial axes.")
    if channel is not None and raster.data.shape[channel] == 1 and not stated:
        return _settle_roles(_fix(raster, channel, 0), each, stated=stated, wants_bands=wants_bands)
    if wants_bands and channel is None and len(unknown) == 1 and not stated:
        return _settle_roles(_set_band_axis(raster, unknown[0]), each, stated=True, wants_bands=True)
    if len(space) > 3 and (
        flat := [at for at, n in enumerate(raster.data.shape) if n == 1 and raster.axes[at] in space]
    ):
        # NIfTI holds a film of one slice as x, y, z and t.
        return _settle_roles(_fix(raster, flat[-1], 0), each, stated=stated, wants_bands=wants_bands)
    if len(space) > 3:
        or_bands = f", or name the axis of the bands with {_CHANNEL_OPTION}" if channel is None else ""
        raise FileError(
            f"{start}, which is too many. Go through one with --each, or fix it with {_SELECT_OPTION}"
            f"{or_bands}."
        )
    if len(space) == 3 and unknown and not stated and 1 not in spatial_shape(raster):
        if channel is None:
            return replace(raster, channel_axis=...)
        if time_axis(raster) in space:
            raise FileError(
                f"{start}. Label every time with --each, pick one with {_SELECT_OPTION}, or take time as "
                f"depth by giving {raster.axes[channel]} to {_CHANNEL_OPTION}."
            )
    if channel is None:
        return raster
    count = raster.data.shape[channel]
    scale, offset = (v * count if v and len(v) == 1 else v for v in (raster.scale, raster.offset))
    return with_band_names(replace(raster, scale=scale, offset=offset))


def _pick_bands(raster: Raster, bands: Sequence[int | str]) -> Raster:
    path, axis, names = raster.origin.paths[0], band_axis(raster), raster.band_names or ()
    if raster.channel_axis is ...:
        raise FileError(f"Say which axis of {path} holds the bands, with {_CHANNEL_OPTION}.")
    count = band_count(raster)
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
    tags = raster.origin.tags[:1] + pick(raster.origin.tags[1:])
    return replace(
        raster,
        data=Taken(raster.data, axis, chosen),
        band_names=pick(raster.band_names),
        scale=pick(raster.scale),
        offset=pick(raster.offset),
        is_colour=raster.is_colour and list(chosen) == [0, 1, 2],
        origin=replace(raster.origin, coordinates=coordinates, tags=tags),
    )
