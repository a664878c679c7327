"""Put a mask, seeds, priors, a truth or another band on an image's grid, or refuse. Nothing is resampled."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import FileError, check_whole, describe_shape
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import BACKWARDS, FORWARDS, Picks, rearranged, without
from bayesmorph.inputs.axes import (
    axis_lengths,
    band_axis,
    describe_axes,
    fixed_at,
    source_name,
    spatial_axes,
    spatial_shape,
    unknown_axes,
    with_bands_along,
)
from bayesmorph.inputs.earth import crs_name, same_places
from bayesmorph.inputs.origin import origin_of
from bayesmorph.inputs.units import DEGREE

# Coordinates stored as float32 are rounded, so grids match to within this share of a pixel.
_TOLERANCE = 0.05
# A JPEG is black and white if its white reaches this level, and at most this share of all but black is grey.
_FAINTEST_WHITE, _MOST_GREY = 32, 0.2
Placement = tuple[list[int], list[Picks]]  # for each spatial axis of the image: which, and which positions


def onto(raster: Raster, like: Raster, name: str = "the other") -> Raster:
    """Return the raster on the spatial axes of `like`, with any bands last. `name` is for messages."""
    order, picks = placement(raster, like, name)
    bands = band_axis(raster)
    space = without(range(len(raster.axes)), bands)
    last = [] if bands is None else [bands]
    own = origin_of(raster)
    survey = own.survey and own.survey.rearranged(spatial_shape(raster), order, picks)
    return replace(
        raster,
        data=rearranged(raster.data, [*(space[axis] for axis in order), *last], picks),
        mask=None if raster.mask is None else rearranged(raster.mask, order, picks),
        axes=(*spatial_axes(like), *(raster.axes[axis] for axis in last)),
        channel_axis=None if bands is None else len(space),
        spacing=like.spacing,
        wrap=(),
        origin=replace(
            origin_of(like).without_values(), palette_is_for_display=own.palette_is_for_display, survey=survey
        ),
    )


def as_layer(raster: Raster, name: str, like: Raster, *, bands: bool = False) -> Raster:
    """Settle the axes of a mask, seeds or a truth, which have one band, or of priors, which have `bands`."""
    if bands:
        return _with_classes_as_bands(raster, like)
    if origin_of(raster).is_lossy:
        raster = as_two_levels(raster, name)
    axis = band_axis(raster)
    has_names = origin_of(raster).coordinates is not None
    if axis is None or (has_names and raster.axes[axis] in spatial_axes(like)):
        return with_bands_along(raster, None)
    if raster.data.shape[axis] == 1:
        return fixed_at(raster, axis, 0)
    if len(raster.axes) == len(spatial_axes(like)) and not raster.is_colour:
        # GeoTIFF holds the slices of a stack as bands.
        return with_bands_along(raster, None)
    raise FileError(
        f"{source_name(raster, name)} must have one band, but its axes are {describe_axes(raster)}."
    )


def _with_classes_as_bands(priors: Raster, like: Raster) -> Raster:
    """Take for the bands the last axis that is not known to be space."""
    if band_axis(priors) is not None:
        return priors
    origin = origin_of(priors)
    has_names = origin.coordinates is not None or bool(origin.spatial)
    others = [name for name in unknown_axes(priors) if name not in spatial_axes(like)]
    axis = priors.axes.index(others[-1]) if has_names and others else len(priors.axes) - 1
    return with_bands_along(priors, axis)


def as_two_levels(raster: Raster, name: str) -> Raster:
    """Return a black and white JPEG as 0 and 255, without the grey that it has gained around every edge."""
    axis = band_axis(raster)
    check_whole(Path(name), raster.data.shape, raster.data.dtype)
    values = np.asarray(raster.data[...])
    bands = () if axis is None else axis
    grey = values.max(axis=bands)
    top = int(grey.max())
    has_colours = (grey - values.min(axis=bands) > top / 2).any()
    bright = np.count_nonzero(grey > top / 4)
    in_between = np.count_nonzero((grey > top / 4) & (grey < top * 2 / 3))
    if has_colours or 0 < top < _FAINTEST_WHITE or in_between > _MOST_GREY * bright:
        raise FileError(
            f"{source_name(raster, name)} is a JPEG, which has blurred its classes. Save it as PNG or TIFF."
        )
    level = np.median(grey[grey > top / 2]) if top else 1
    white = np.where(grey > level / 2, np.uint8(255), np.uint8(0))
    origin = replace(raster.origin, is_lossy=False)
    return Raster(white, spatial_axes(raster), mask=raster.mask, spacing=raster.spacing, origin=origin)


def refuse_lossy_seeds(seeds: Raster) -> None:
    if origin_of(seeds).is_lossy:
        raise FileError(
            f"{source_name(seeds)} is a JPEG, which has blurred its codes. Save it as PNG or TIFF."
        )


def one_slice(stack: Raster, plane: Raster) -> tuple[Raster, int]:
    """Return the grid that a plane must match to serve every slice of a stack, and the axis across them."""
    names, geo = spatial_axes(stack), origin_of(stack).geo
    if origin_of(plane).coordinates is not None and set(spatial_axes(plane)) < set(names):
        within = spatial_axes(plane)
    else:
        within = (geo.row_axis, geo.column_axis) if geo else ("y", "x")
    across = next(axis for axis, name in enumerate(names) if name not in within)
    stand_in = np.broadcast_to(False, without(spatial_shape(stack), across))
    origin = origin_of(stack).at_index(names[across], 0)
    return Raster(stand_in, without(names, across), origin=origin), across


def placement(raster: Raster, like: Raster, name: str = "the other") -> Placement:
    """Return how the raster's axes and pixels line up with those of `like`, or refuse another grid."""
    own = origin_of(raster)
    found = None
    if len(spatial_axes(raster)) == len(spatial_axes(like)) and _same_crs(raster, like):
        if not (own.frame and origin_of(like).frame):
            found = _by_coordinates(raster, like, placed=False)
        elif _is_unrotated(raster) and _is_unrotated(like):
            found = _by_coordinates(raster, like, placed=True)
        else:
            found = _by_frames(raster, like)
    if found is not None:
        return found
    if not (own.paths or own.frame or own.has_coordinates):
        raise ValueError(
            f"{name} has shape {spatial_shape(raster)}, but the image's spatial axes have "
            f"{spatial_shape(like)}"
        )
    raise FileError(
        f"The grids differ: {_describe(raster, name)}, but {_describe(like, 'the image')}. "
        "Resample one onto the other first."
    )


def _same_crs(raster: Raster, like: Raster) -> bool:
    own, target = origin_of(raster).geo, origin_of(like).geo
    if not (own and target and own.crs and target.crs) or own.crs == target.crs:
        return True
    sizes = axis_lengths(like)
    return same_places(target, (sizes[target.row_axis], sizes[target.column_axis]), own.crs, _TOLERANCE)


def _is_unrotated(raster: Raster) -> bool:
    geo = origin_of(raster).geo
    return geo is not None and geo.centres(geo.row_axis, 1) is not None


def _by_frames(raster: Raster, like: Raster) -> Placement | None:
    """Match each axis of `like` with one of the raster that makes the same move, or the opposite one."""
    frame, target = raster.origin.frame, like.origin.frame
    if len(frame.start) != len(target.start):
        return None
    names, shape = spatial_axes(raster), spatial_shape(raster)
    tolerance = _TOLERANCE * min(np.linalg.norm(move) for move in target.moves.values())
    order: list[int] = []
    picks: list[Picks] = []
    start = frame.start
    for wanted, length in zip(spatial_axes(like), spatial_shape(like), strict=True):
        unused = [axis for axis in range(len(names)) if axis not in order and shape[axis] == length]
        for axis in unused:
            direction = _direction(frame.moves.get(names[axis]), target.moves.get(wanted), tolerance / length)
            if direction is not None:
                break
        else:
            return None
        if direction is BACKWARDS:
            start = start + frame.moves[names[axis]] * (length - 1)
        order.append(axis)
        picks.append(direction)
    return (order, picks) if np.linalg.norm(start - target.start) <= tolerance else None


def _direction(move: NDArray[Any] | None, wanted: NDArray[Any] | None, tolerance: Any) -> slice | None:
    """Return which way to read an axis for its move to be the wanted one. Axes such as time make no move."""
    if move is None or wanted is None:
        return FORWARDS if move is wanted else None
    if np.linalg.norm(move - wanted) <= tolerance:
        return FORWARDS
    return BACKWARDS if np.linalg.norm(move + wanted) <= tolerance else None


def _by_coordinates(raster: Raster, like: Raster, *, placed: bool) -> Placement | None:
    """Match each axis apart. Where both are `placed` on the Earth, their georeferences decide."""
    names = spatial_axes(raster)
    order = _paired_axes(raster, like)
    own, target = origin_of(raster), origin_of(like)
    picks = []
    for axis, wanted, length in zip(order, spatial_axes(like), spatial_shape(like), strict=True):
        values, expected = _positions(raster, names[axis], placed), _positions(like, wanted, placed)
        is_as_long = spatial_shape(raster)[axis] == length
        # Only coordinates name single pixels, so that some can be picked out of a larger grid.
        if values is None or expected is None or not (is_as_long or own.has_coordinates):
            found: Picks | None = FORWARDS if is_as_long else None
        else:
            step, unit = target.steps.get(wanted, (None, None))
            is_longitude = unit == DEGREE and not (target.geo and wanted == target.geo.row_axis)
            found = _find(expected, values, is_longitude, step if length == 1 else None)
        if found is None:
            return None
        picks.append(found)
    return order, picks


def _paired_axes(raster: Raster, like: Raster) -> list[int]:
    """Pair the axes by their place on the map, or by names that their maker chose, or else in order."""
    own, target = origin_of(raster), origin_of(like)
    names, wanted = spatial_axes(raster), spatial_axes(like)
    pairs = {}
    if own.geo and target.geo:
        pairs = {target.geo.row_axis: own.geo.row_axis, target.geo.column_axis: own.geo.column_axis}
    elif own.coordinates is not None:
        pairs = {name: name for name in wanted if name in names}
    rest = (name for name in names if name not in pairs.values())
    return [names.index(pairs.get(name) or next(rest)) for name in wanted]


def _positions(raster: Raster, axis: str, placed: bool) -> NDArray[Any] | None:
    """Return the coordinate of each pixel along an axis, or None if the raster has none."""
    origin = origin_of(raster)
    length = axis_lengths(raster)[axis]
    centres = origin.geo.centres(axis, length) if origin.geo else None
    if origin.has_coordinates and axis in origin.coordinates.coords and (centres is None or not placed):
        return np.asarray(origin.coordinates[axis].values)
    if axis in origin.starts:
        return np.asarray((origin.starts[axis] + np.arange(length)) * origin.steps[axis][0])
    return centres


def _find(
    expected: NDArray[Any], values: NDArray[Any], is_longitude: bool, step: float | None
) -> Picks | None:
    """Return where each of the expected coordinates is among the values, or None if one is not."""
    if np.array_equal(values, expected):
        return FORWARDS
    if values.dtype.kind in "iuf" and expected.dtype.kind in "iuf":
        values, expected = values.astype(float), expected.astype(float)
        slack = _TOLERANCE * (step or min(np.abs(np.diff(expected)), default=0))
        if is_longitude:
            values, expected = ((each - expected[0] + slack) % 360 for each in (values, expected))
        order = np.argsort(values, kind="stable")
        ranks = np.searchsorted(values, expected - slack, sorter=order)
        found = order[ranks.clip(max=len(order) - 1)]
        found[~(np.abs(values[found] - expected) <= slack)] = -1
    else:
        places = {value: place for place, value in enumerate(values)}
        found = np.array([places.get(value, -1) for value in expected])
    if found.min() < 0:
        return None
    for view in FORWARDS, BACKWARDS:
        if np.array_equal(found, np.arange(len(values))[view]):
            return view
    return np.asarray(found)


def _describe(raster: Raster, name: str) -> str:
    def vector(values: Sequence[float] | NDArray[Any]) -> str:
        return f"({', '.join(f'{value:.9g}' for value in values)})"

    origin = origin_of(raster)
    text = f"{source_name(raster, name)} is {describe_shape(spatial_shape(raster))}"
    if frame := origin.frame:
        text += f" from {vector(frame.start)} in steps of {' and '.join(map(vector, frame.moves.values()))}"
    else:
        for axis in spatial_axes(raster):
            if (positions := _positions(raster, axis, placed=False)) is not None:
                text += f", {axis} {positions[0]} to {positions[-1]}"
    return f"{text} in {crs_name(origin.geo.crs)}" if origin.geo and origin.geo.crs else text
