"""Apply the keywords of `read` to what a format's reader found, which has every axis of the file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bayesmorph.core.guards import FileError
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Mapped, all_of, at_index
from bayesmorph.inputs import axes
from bayesmorph.inputs.axes import CHANNEL_OPTION, ChannelAxis, band_axis, band_count, fixed_at
from bayesmorph.inputs.origin import with_origin

_SELECT_OPTION = "select={AXIS: INDEX} / --select AXIS=INDEX"


def arrange(
    raster: Raster,
    bands: Sequence[int | str] | None = None,
    channel_axis: ChannelAxis = ...,
    select: Mapping[str, int] | None = None,
    each: str | None = None,
) -> Raster:
    """Return a settled raster with two or three spatial axes, at most one of bands, and that of `each`."""
    raster = split_alpha(raster, bands or ())
    for name, index in (select or {}).items():
        axis = axes.find_axis(raster, name, _SELECT_OPTION)
        length = raster.data.shape[axis]
        if not -length <= index < length:
            raise FileError(
                f"Axis {name} runs from 0 to {length - 1}, so {_SELECT_OPTION} cannot take {index}."
            )
        raster = fixed_at(raster, axis, index % length)
    if channel_axis is not ...:
        raster = axes.with_band_axis(raster, axes.find_band_axis(raster, channel_axis))
    if each is not None and axes.find_axis(raster, each, "--each") == raster.channel_axis:
        raster = axes.with_band_axis(raster, None)
    raster = _without_single_axes(raster, each)
    is_stated = channel_axis is not ...
    if not is_stated:
        raster = _without_single_band(raster)
        unknown = [name for name in axes.unknown_axes(raster) if name != each]
        if bands is not None and raster.channel_axis is None and len(unknown) == 1:
            raster = axes.with_band_axis(raster, raster.axes.index(unknown[0]))
            is_stated = True
    raster = _as_image(raster, each, is_stated)
    if bands is not None:
        raster = _with_chosen_bands(raster, bands)
    return axes.settled(_without_single_band(raster))


def split_alpha(raster: Raster, wanted: Sequence[int | str] = ()) -> Raster:
    """Move a band of opacity out of the data, to be the mask, unless it is one of the `wanted` bands."""
    axis = band_axis(raster)
    if axis is None or not raster.origin.ends_in_alpha:
        return raster
    raster = with_origin(raster, ends_in_alpha=False)
    count = band_count(raster)
    names_of_last = {str(count), *(raster.band_names or ())[-1:]}
    if names_of_last & set(map(str, wanted)):
        return replace(raster, palette=None, is_colour=False)
    alpha = at_index(raster.data, axis, count - 1)
    rest = axes.with_only_bands(raster, range(count - 1))
    mask = all_of([axes.settled(rest).mask, Mapped(np.asarray, bool, alpha)])
    return replace(rest, mask=mask, is_colour=raster.is_colour, origin=replace(rest.origin, alpha=alpha))


def _without_single_band(raster: Raster) -> Raster:
    axis = band_axis(raster)
    return fixed_at(raster, axis, 0) if axis is not None and band_count(raster) == 1 else raster


def _without_single_axes(raster: Raster, each: str | None) -> Raster:
    """Drop the axes of length one that have no role, and then any that leave too many for an image."""
    knows_plane = len(raster.origin.spatial) >= 2
    # NIfTI holds a film of one slice as x, y, z and t.
    for name in (*reversed(axes.unknown_axes(raster)), *reversed(raster.origin.spatial)):
        is_surplus = len(set(axes.spatial_axes(raster)) - {each}) > 3
        has_no_role = knows_plane and name not in raster.origin.spatial
        is_single = name in axes.spatial_axes(raster) and axes.axis_lengths(raster)[name] == 1
        if is_single and name != each and (is_surplus or has_no_role):
            raster = fixed_at(raster, raster.axes.index(name), 0)
    return raster


def _as_image(raster: Raster, each: str | None, is_stated: bool) -> Raster:
    """Refuse axes that make no image. If a third may be depth or bands, leave that for the user to say."""
    space = set(axes.spatial_axes(raster)) - {each}
    bands = band_axis(raster)
    found = f"{axes.source_name(raster)} has the axes {axes.describe_axes(raster)}"
    if len(space) < 2:
        raise FileError(f"{found}, but an image needs two or three spatial axes.")
    if len(space) > 3:
        or_bands = f", or name the axis of the bands with {CHANNEL_OPTION}" if bands is None else ""
        raise FileError(
            f"{found}, which is too many. Go through one with --each, or fix it with {_SELECT_OPTION}"
            f"{or_bands}."
        )
    is_known = is_stated or space <= set(raster.origin.spatial)
    if is_known or len(space) == 2 or 1 in axes.spatial_shape(raster):
        return raster
    if bands is None:
        return replace(raster, channel_axis=...)
    if axes.time_axis(raster) in space:
        raise FileError(
            f"{found}. Label every time with --each, pick one with {_SELECT_OPTION}, or take time as "
            f"depth by giving {raster.axes[bands]} to {CHANNEL_OPTION}."
        )
    return raster


def _with_chosen_bands(raster: Raster, bands: Sequence[int | str]) -> Raster:
    path = axes.source_name(raster)
    if raster.channel_axis is ...:
        raise FileError(f"Say which axis of {path} holds the bands, with {CHANNEL_OPTION}.")
    names = axes.band_names(raster) or ()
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
    if raster.channel_axis is None:
        return raster
    return axes.with_only_bands(replace(raster, band_names=names or None), chosen)
