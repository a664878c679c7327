"""The roles of a raster's axes, and the spacing and names that follow from them."""

from collections.abc import Sequence
from dataclasses import replace

from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import all_along, repeated, without
from bayesmorph.inputs.origin import origin_of
from bayesmorph.inputs.units import Step, in_one_unit

TIME_NAMES = ("t", "time")


def unnamed_axes(count: int) -> tuple[str, ...]:
    return ("y", "x") if count == 2 else tuple(f"dim_{axis}" for axis in range(count))


def band_axis(raster: Raster) -> int | None:
    return raster.channel_axis if isinstance(raster.channel_axis, int) else None


def band_count(raster: Raster) -> int:
    axis = band_axis(raster)
    return 1 if axis is None else int(raster.data.shape[axis])


def axis_lengths(raster: Raster) -> dict[str, int]:
    return dict(zip(raster.axes, raster.data.shape, strict=True))


def spatial_axes(raster: Raster) -> tuple[str, ...]:
    return without(raster.axes, band_axis(raster))


def spatial_shape(raster: Raster) -> tuple[int, ...]:
    return without(raster.data.shape, band_axis(raster))


def time_axis(raster: Raster) -> str | None:
    """The axis that is taken for depth although it is time. Of four axes beside the bands, one must be."""
    names = spatial_axes(raster)
    found = [name for name in names if name.lower() in TIME_NAMES]
    if len(names) == 4:
        found += [name for name in names if name not in origin_of(raster).spatial]
    return found[0] if found and len(names) > 2 else None


def standard_axes(raster: Raster) -> str:
    """A letter of "tczyx" for each axis, for the formats that know no other names."""
    time = time_axis(raster)
    space = [name for name in spatial_axes(raster) if name != time]
    letters = dict(zip(space, "zyx"[-len(space) :], strict=True))
    return "".join(letters.get(name, "t" if name == time else "c") for name in raster.axes)


def axis_steps(raster: Raster) -> dict[str, Step]:
    """The step along each axis where it is known, even if there is no spacing for them all."""
    names = spatial_axes(raster)
    if raster.spacing:
        return {name: (size, raster.unit) for name, size in zip(names, raster.spacing, strict=True)}
    return {name: step for name, step in origin_of(raster).steps.items() if name in names}


def describe_axes(raster: Raster) -> str:
    return ", ".join(f"{name}: {n}" for name, n in zip(raster.axes, raster.data.shape, strict=True))


def with_geometry(raster: Raster) -> Raster:
    """Fill in spacing and wrap, which depend on the roles of the axes."""
    origin, names = origin_of(raster), spatial_axes(raster)
    known = raster.channel_axis is not ... and set(names) <= set(origin.steps) and not time_axis(raster)
    spacing, unit = (known and in_one_unit([origin.steps[name] for name in names])) or (None, None)
    wrap = tuple(raster.axes.index(name) for name in names if name in origin.periodic)
    return replace(raster, spacing=spacing, unit=unit, wrap=wrap)


def with_band_names(raster: Raster) -> Raster:
    """Name the bands by their coordinate if it is text: numbers and dates change from scene to scene."""
    coordinates, axis = origin_of(raster).coordinates, band_axis(raster)
    if raster.band_names or axis is None or coordinates is None or raster.axes[axis] not in coordinates:
        return raster
    names = coordinates[raster.axes[axis]].values.tolist()
    if not all(isinstance(name, str | bytes) for name in names):
        return raster
    return replace(raster, band_names=tuple(n.decode() if isinstance(n, bytes) else n for n in names))


def with_bands_along(raster: Raster, axis: int | None) -> Raster:
    """Settle the axis of the bands of a raster anew, and all that follows from it."""
    if axis == raster.channel_axis:
        return raster
    mask, old = raster.mask, band_axis(raster)
    if mask is not None and old is not None:
        mask = repeated(mask, old, raster.data.shape[old])
    if mask is not None and axis is not None:
        mask = all_along(mask, axis)
    settled = with_band_names(replace(raster, channel_axis=axis, mask=mask, band_names=None))
    if raster.spacing is not None and len(raster.spacing) == len(spatial_axes(settled)):
        return settled
    return with_geometry(settled) if origin_of(raster).steps else replace(settled, spacing=None)


def without_bands(like: Raster, shape: Sequence[int]) -> Raster:
    """Where a file did not say which axis holds bands, take the one that a result's shape lacks."""
    if like.channel_axis is not ...:
        return like
    known = origin_of(like).spatial
    for axis in sorted(range(len(like.axes)), key=lambda axis: like.axes[axis] in known):
        if without(like.data.shape, axis) == tuple(shape):
            return with_bands_along(like, axis)
    return with_bands_along(like, None)
