"""Put one file on another's grid, and join files as bands."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.grid.guards import FileError, describe_shape, require
from bayesmorph.grid.raster import Raster
from bayesmorph.grid.windows import Joined, Mapped, Reoriented, Windowed, all_of, at_index, with_axis
from bayesmorph.inputs.origin import Origin, origin_of
from bayesmorph.io.axes import band_axis, spatial_axes, spatial_shape, with_geometry

# Coordinates stored as float32 are rounded, so grids match to within this share of a pixel.
_TOLERANCE = 0.05
Orientation = tuple[list[int], list[int]]


def without_bands(like: Raster, shape: Sequence[int]) -> Raster:
    """Where a file did not say which axis holds bands, take the one that a result's shape lacks."""
    if like.channel_axis is not ...:
        return like
    known = origin_of(like).spatial
    for axis in sorted(range(len(like.axes)), key=lambda axis: like.axes[axis] in known):
        candidate = replace(like, channel_axis=axis, origin=origin_of(like))
        if spatial_shape(candidate) == tuple(shape):
            return with_geometry(candidate)
    return replace(like, channel_axis=None)


def orientation(raster: Raster, like: Raster) -> Orientation:
    """Return the order and flips of spatial axes that put `raster` on the grid of `like`, or refuse."""
    shape, wanted = spatial_shape(raster), spatial_shape(like)
    found = None
    if len(shape) == len(wanted) and _same_crs(origin_of(raster), origin_of(like)):
        by_frames = origin_of(raster).frame and origin_of(like).frame
        found = _match_frames(raster, like) if by_frames else _match_coordinates(raster, like)
    if found is None or tuple(shape[axis] for axis in found[0]) != wanted:
        raise FileError(
            f"The grids differ: {_describe_grid(raster)}, but {_describe_grid(like)}. "
            "Resample one onto the other first."
        )
    return found


def is_present(values: NDArray[Any], nodata: float) -> NDArray[Any]:
    return np.asarray((values != nodata) & (values == values))


def join_as_bands(rasters: Sequence[Raster]) -> Raster:
    """Return a raw raster with the bands of all, on the grid of the first."""
    first = rasters[0]
    shared_nodata = len({(str(raster.nodata), raster.data.dtype) for raster in rasters}) == 1
    bands: list[Windowed] = []
    masks: list[Windowed] = []
    names: list[str] = []
    scale: list[float] = []
    offset: list[float] = []
    for raster in rasters:
        path, axis = raster.origin.paths[0], band_axis(raster)
        if raster.channel_axis is ...:
            raise FileError(f"Say which axis of {path} holds bands, if any: channel_axis= / --channel-axis.")
        order, flipped = orientation(raster, first)
        layers: list[Windowed] = [raster.data]
        if axis is not None:
            layers = [at_index(raster.data, axis, band) for band in range(raster.data.shape[axis])]
        for layer in layers:
            bands.append(with_axis(Reoriented(layer, order, flipped), 0))
            if raster.nodata is not None and not shared_nodata:
                masks.append(Mapped(partial(is_present, nodata=raster.nodata), bool, bands[-1]))
        if raster.mask is not None:
            masks.append(with_axis(Reoriented(raster.mask, order, flipped), 0))
        # File names would not do as band names: a model matches bands by name on the next scene.
        names.extend(raster.band_names or [""] * len(layers))
        scale.extend(raster.scale or [1.0] * len(layers))
        offset.extend(raster.offset or [0.0] * len(layers))
    packed = any(raster.scale for raster in rasters)
    paths = tuple(path for raster in rasters for path in raster.origin.paths)
    coordinates = first.origin.coordinates
    if coordinates is not None and isinstance(first.channel_axis, int):
        coordinates = coordinates.drop_dims(first.axes[first.channel_axis], errors="ignore")
    return Raster(
        Joined(bands, 0),
        ("band", *spatial_axes(first)),
        channel_axis=0,
        mask=all_of(masks),
        nodata=first.nodata if shared_nodata else None,
        band_names=tuple(names) if all(names) and len(set(names)) == len(names) else None,
        scale=tuple(scale) if packed else None,
        offset=tuple(offset) if packed else None,
        origin=replace(
            first.origin, paths=paths, spatial=spatial_axes(first), alpha=None, coordinates=coordinates
        ),
    )


def _same_crs(one: Origin, other: Origin) -> bool:
    if not (one.geo and other.geo and one.geo.crs and other.geo.crs) or one.geo.crs == other.geo.crs:
        return True
    crs = require("rasterio.crs", "geo").CRS
    first, second = crs.from_user_input(one.geo.crs), crs.from_user_input(other.geo.crs)
    # PROJ's parameters ignore names and the order of the axes, which do not move a pixel.
    return bool(first == second or (first.to_dict() and first.to_proj4() == second.to_proj4()))


def _match_frames(raster: Raster, like: Raster) -> Orientation | None:
    frame, target = raster.origin.frame, like.origin.frame
    if len(frame.start) != len(target.start):
        return None
    names, shape = spatial_axes(raster), spatial_shape(raster)
    tolerance = _TOLERANCE * min(np.linalg.norm(move) for move in target.moves.values())
    order: list[int] = []
    flipped, start = [], frame.start
    for position, wanted in enumerate(spatial_axes(like)):
        move = target.moves.get(wanted)
        for axis, sign in ((a, s) for a in range(len(names)) if a not in order for s in (1, -1)):
            own = frame.moves.get(names[axis])
            if move is None and own is None:
                break
            if move is None or own is None:
                continue
            if np.linalg.norm(sign * own - move) * shape[axis] <= tolerance:
                if sign < 0:
                    flipped.append(position)
                    start = start + own * (shape[axis] - 1)
                break
        else:
            return None
        order.append(axis)
    return (order, flipped) if np.linalg.norm(start - target.start) <= tolerance else None


def _match_coordinates(raster: Raster, like: Raster) -> Orientation | None:
    names, wanted = spatial_axes(raster), spatial_axes(like)
    own, target = origin_of(raster).coordinates, origin_of(like).coordinates
    order, flipped = list(range(len(names))), []
    if own is None or target is None:
        return order, []
    if set(names) == set(wanted):
        order = [names.index(name) for name in wanted]
    for position, name in enumerate(wanted):
        if name in target.coords and names[order[position]] in own.coords:
            values, expected = own[names[order[position]]].values, target[name].values
            if not _same_values(values, expected):
                if not _same_values(values[::-1], expected):
                    return None
                flipped.append(position)
    return order, flipped


def _same_values(values: NDArray[Any], expected: NDArray[Any]) -> bool:
    if values.shape != expected.shape or expected.dtype.kind != "f" or expected.size < 2:
        return np.array_equal(values, expected)
    return bool(np.abs(values - expected).max() <= _TOLERANCE * np.abs(np.diff(expected)).min())


def _describe_grid(raster: Raster) -> str:
    def vector(values: NDArray[Any]) -> str:
        return f"({', '.join(f'{value:.9g}' for value in values)})"

    origin = origin_of(raster)
    text = f"{origin.paths[0] if origin.paths else 'the image'} is {describe_shape(spatial_shape(raster))}"
    if frame := origin.frame:
        text += f" from {vector(frame.start)} in steps of {' and '.join(map(vector, frame.moves.values()))}"
    elif origin.coordinates is not None:
        for name in spatial_axes(raster):
            if name in origin.coordinates.coords:
                text += f", {name} {origin.coordinates[name].values[0]} to "
                text += str(origin.coordinates[name].values[-1])
    if origin.geo and origin.geo.crs:
        # The first quoted word of well-known text is the system's name.
        text += " in " + origin.geo.crs.split('"')[:2][-1]
    return text
