"""`read`: choose the format, settle the axes, and load the values or leave them in the file."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bayesmorph.grid.guards import (
    DEFAULT_MEMORY,
    MAX_WHOLE_BYTES,
    byte_size,
)
from bayesmorph.grid.raster import Raster
from bayesmorph.grid.windows import Windowed
from bayesmorph.inputs.alignment import as_layer, one_slice, onto
from bayesmorph.inputs.axes import (
    AxisChoice,
    arrange,
    band_axis,
    find_axis,
    spatial_shape,
    with_bands_along,
    without_bands,
)
from bayesmorph.inputs.values import plain_values
from bayesmorph.io.formats import open_raw
from bayesmorph.io.frames import Frames
from bayesmorph.io.joining import join_as_bands
from bayesmorph.io.stored import load, loaded
from bayesmorph.results.staging import PathLike

Lazy = bool | Literal["auto"]
# Labelling needs room beside the image, so "auto" loads only what takes this share of the budget.
_LOADED_SHARE = 0.25


def read(
    path: PathLike | Sequence[PathLike],
    *,
    bands: int | str | Sequence[int | str] | None = None,
    variable: str | None = None,
    channel_axis: AxisChoice = ...,
    select: Mapping[str, int] | None = None,
    lazy: Lazy = False,
    memory: int | None = None,
) -> Raster:
    """Read an image with its mask, axes, spacing and georeference.

    Parameters
    ----------
    path
        A file, a Zarr store, or a folder of slices. Several paths on one grid are read as bands.
    bands
        The bands to keep, by name or by number from 1.
    variable
        The NetCDF or Zarr variable, the TIFF or DICOM series, or the GDAL subdataset.
    channel_axis
        The name or index of the axis of bands, or None for a volume, where the file does not say.
    select
        An index, from 0, for each axis to fix: `{"t": 0}`.
    lazy
        Whether to leave the values in the file, to be read in windows. `"auto"` does so when the image is
        large beside `memory`. PNG, JPEG, NIfTI and DICOM are always decoded whole.
    memory
        The budget in bytes for `lazy="auto"`; 512 MiB by default.
    """
    if lazy not in (True, False, "auto"):
        raise ValueError(f"lazy must be True, False or 'auto', not {lazy!r}.")
    raster = _open(path, bands, variable, channel_axis, select, None)[0]
    return raster if _stays_in_file(raster.data, lazy, memory) else loaded(raster, raster.origin.paths[0])


def read_frames(
    path: PathLike | Sequence[PathLike],
    each: int | str,
    *,
    bands: int | str | Sequence[int | str] | None = None,
    variable: str | None = None,
    channel_axis: AxisChoice = ...,
    select: Mapping[str, int] | None = None,
) -> Frames:
    """Open a file to go through one axis, such as "t", a `Raster` at a time. The keywords are `read`'s."""
    stack, axis = _open(path, bands, variable, channel_axis, select, each)
    return Frames(stack, str(axis))


def _open(
    path: PathLike | Sequence[PathLike],
    bands: int | str | Sequence[int | str] | None,
    variable: str | None,
    channel_axis: AxisChoice,
    select: Mapping[str, int] | None,
    each: int | str | None,
) -> tuple[Raster, str | None]:
    """Return the raster, with its values still in the files, and the name of the axis `each`."""
    paths = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(one) for one in path]
    if not paths:
        raise ValueError("There is no file to read: the list of paths is empty.")
    bands = [bands] if isinstance(bands, int | str) else bands
    parts = [open_raw(one, variable) for one in paths]
    axis = None if each is None else parts[0].axes[find_axis(parts[0], each, "--each")]
    if len(parts) == 1:
        return arrange(parts[0], bands, channel_axis, select, axis), axis
    joined = join_as_bands([arrange(part, None, channel_axis, select, axis) for part in parts])
    return arrange(joined, bands, each=axis), axis


def read_aligned(
    path: PathLike,
    like: Raster,
    *,
    fill: float | None = 0,
    variable: str | None = None,
    lazy: Lazy | None = None,
) -> Any:
    """Read a mask, seeds or true labels as an array on the spatial grid of `like`.

    A file whose coordinates run the other way, or in another order, is turned to match. A file on another
    grid is refused, but for a single plane of a stack. The values are unpacked, and those that the file marks
    as missing get `fill` unless that is None. Unless `lazy` says otherwise, the result is windowed when
    `like` is.
    """
    raster = read(path, variable=variable, lazy=True)
    if _is_grey_as_colour(raster):
        raster = read(path, variable=variable, bands=1, lazy=True)
    grid = without_bands(like, spatial_shape(raster))
    raster = as_layer(raster, str(path), grid)
    if len(raster.axes) < len(spatial_shape(grid)):
        grid = one_slice(grid, raster)[0]
    values = plain_values(onto(raster, grid), fill)
    if _stays_in_file(values, not isinstance(like.data, np.ndarray) if lazy is None else lazy, None):
        return values
    return load(Path(path), values)


def read_onto(path: PathLike, like: Raster, *, variable: str | None = None) -> Raster:
    """Read a second image whole, with its mask and nodata, turned to the grid of `like` or refused."""
    raster = read(path, variable=variable, lazy=True)
    raster = with_bands_along(raster, band_axis(raster))
    return loaded(onto(raster, without_bands(like, spatial_shape(raster))), Path(path))


def _is_grey_as_colour(raster: Raster) -> bool:
    """Drawing programs save a black and white mask as RGB."""
    if not raster.is_colour:
        return False
    values = load(raster.origin.paths[0], raster.data)
    return bool((values.min(band_axis(raster)) == values.max(band_axis(raster))).all())


def _stays_in_file(data: Windowed, lazy: Lazy, memory: int | None) -> bool:
    if lazy != "auto":
        return bool(lazy)
    return byte_size(data.shape, data.dtype) > min(
        _LOADED_SHARE * (memory or DEFAULT_MEMORY), MAX_WHOLE_BYTES
    )
