"""`read`: choose the format, settle the axes, join several files as bands, and load or stream the values."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bayesmorph.core.guards import DEFAULT_MEMORY, MAX_WHOLE_BYTES, FileError, byte_size
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Joined, Reoriented, Windowed, all_of, with_axis
from bayesmorph.inputs.alignment import as_layer, as_two_levels, one_slice, onto, refuse_lossy_seeds
from bayesmorph.inputs.axes import (
    ChannelAxis,
    band_axis,
    band_count,
    find_axis,
    spatial_axes,
    spatial_shape,
    with_bands_along,
    without_bands,
)
from bayesmorph.inputs.dataarrays import raster_of
from bayesmorph.inputs.drawing import DrawnShapes, draw
from bayesmorph.inputs.shapes import Shapes
from bayesmorph.inputs.values import plain_values, present_pixels
from bayesmorph.io.arranging import arrange
from bayesmorph.io.formats import open_raw
from bayesmorph.io.frames import Frames
from bayesmorph.io.stored import load, loaded
from bayesmorph.io.vectors import classes_of, is_vector, read_shapes
from bayesmorph.results.legend import ClassLegend, as_legend
from bayesmorph.results.staging import PathLike

Lazy = bool | Literal["auto"]
# Labelling needs room beside the image, so "auto" loads only what takes this share of the budget.
_LOADED_SHARE = 0.25


def join_as_bands(rasters: Sequence[Raster]) -> Raster:
    """Return a raster, not yet settled, with the bands of all on the grid of the first."""
    first = rasters[0]
    shares_nodata = len({(str(raster.nodata), raster.data.dtype) for raster in rasters}) == 1
    bands: list[Windowed] = []
    masks: list[Windowed] = []
    names: list[str] = []
    scale: list[float] = []
    offset: list[float] = []
    nodata: list[float] = []
    for source in rasters:
        if source.channel_axis is ...:
            path = source.origin.paths[0]
            raise FileError(f"Say which axis of {path} holds bands, if any: channel_axis= / --channel-axis.")
        raster = onto(source, first)
        count = band_count(raster)
        bands.append(with_axis(raster.data, 0) if raster.channel_axis is None else _bands_first(raster.data))
        masks.append(raster.mask if shares_nodata or raster.nodata is None else present_pixels(raster))
        # File names would not do as band names: a model matches bands by name on the next scene.
        names.extend(raster.band_names or [""] * count)
        scale.extend(raster.scale or [1.0] * count)
        offset.extend(raster.offset or [0.0] * count)
        nodata.extend([np.nan if raster.nodata is None else raster.nodata] * count)
    has_own_masks = any(raster.mask is not None for raster in rasters)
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
        nodata=first.nodata if shares_nodata else None,
        band_names=tuple(names) if all(names) and len(set(names)) == len(names) else None,
        scale=tuple(scale) if packed else None,
        offset=tuple(offset) if packed else None,
        origin=replace(
            first.origin,
            paths=paths,
            spatial=spatial_axes(first),
            alpha=None,
            band_nodata=() if shares_nodata or has_own_masks else tuple(nodata),
            coordinates=coordinates,
            tags=(),
            notes=tuple(note for raster in rasters for note in raster.origin.notes),
        ),
    )


def _bands_first(data: Windowed) -> Windowed:
    return Reoriented(data, [data.ndim - 1, *range(data.ndim - 1)])


def read(
    path: PathLike | Sequence[PathLike],
    *,
    bands: int | str | Sequence[int | str] | None = None,
    variable: str | None = None,
    channel_axis: ChannelAxis = ...,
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
        The NetCDF or Zarr variable, the series or scene, or the GDAL subdataset.
    channel_axis
        The name or index of the axis of bands, or None for a volume, where the file does not say.
    select
        An index, from 0, for each axis to fix: `{"t": 0}`.
    lazy
        Whether to leave the values in the file, to be read in windows. `"auto"` does so when the image is
        large beside `memory`. Formats that cannot be streamed, such as PNG, are always decoded whole.
    memory
        The budget in bytes for `lazy="auto"`; 512 MiB by default.
    """
    if lazy not in (True, False, "auto"):
        raise ValueError(f"lazy must be True, False or 'auto', not {lazy!r}.")
    raster, _ = _open(path, bands, variable, channel_axis, select, each=None)
    return raster if _stays_in_file(raster.data, lazy, memory) else loaded(raster, raster.origin.paths[0])


def read_frames(
    path: PathLike | Sequence[PathLike],
    each: int | str,
    *,
    bands: int | str | Sequence[int | str] | None = None,
    variable: str | None = None,
    channel_axis: ChannelAxis = ...,
    select: Mapping[str, int] | None = None,
) -> Frames:
    """Open a file to go through one axis, such as "t", a `Raster` at a time. The keywords are `read`'s."""
    stack, axis = _open(path, bands, variable, channel_axis, select, each)
    return Frames(stack, str(axis))


def _open(
    path: PathLike | Sequence[PathLike],
    bands: int | str | Sequence[int | str] | None,
    variable: str | None,
    channel_axis: ChannelAxis,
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
    path: Any,
    like: Any,
    *,
    fill: float | None = 0,
    variable: str | None = None,
    layer: str | None = None,
    lazy: Lazy | None = None,
) -> Any:
    """Read a mask, seeds or true labels as an array on the spatial grid of `like`, a Raster or a DataArray.

    A file whose coordinates run the other way, or in another order, is turned to match. A file on another
    grid is refused, but for a single plane of a stack. The values are unpacked, and those that the file marks
    as missing get `fill` unless that is None. Unless `lazy` says otherwise, the result is windowed when
    `like` is. A vector file, one `layer` of it, or a GeoDataFrame gives True on its shapes.
    """
    like = raster_of("like", like)
    if is_vector(path):
        shapes = read_shapes(path, layer)
        name, raster = shapes.name, draw(shapes, like).mask()
    else:
        name, raster = str(path), read(path, variable=variable, lazy=True)
    if _is_grey_as_colour(raster):
        raster = read(path, variable=variable, bands=1, lazy=True)
    grid = without_bands(like, spatial_shape(raster))
    raster = as_layer(raster, name, grid)
    if len(raster.axes) < len(spatial_shape(grid)):
        grid, _ = one_slice(grid, raster)
    values = plain_values(onto(raster, grid), fill)
    if lazy is None:
        lazy = not isinstance(like.data, np.ndarray)
    return values if _stays_in_file(values, lazy, None) else load(Path(name), values)


def read_seeds(
    path: Any,
    like: Any,
    *,
    class_field: str | None = None,
    layer: str | None = None,
    legend: ClassLegend | None = None,
) -> Raster:
    """Read marked pixels, from an image, a vector file or a GeoDataFrame, for `segment(like, seeds=...)`.

    Shapes take their codes from their `class_field`. If it holds text, that gives the `class_names`. A text
    gets its code in the `legend`; others count on in sorted order. The result is windowed when `like` is.
    """
    like = raster_of("like", like)
    if not is_vector(path):
        _refuse_class_field(path, class_field)
        marks = read(path, lazy=True)
        refuse_lossy_seeds(marks)
        values = read_aligned(path, like)
        axes = spatial_axes(without_bands(like, values.shape))[-values.ndim :]
        return Raster(values, axes, class_names=marks.class_names)
    shapes = read_shapes(path, layer, class_field, classes=True)
    codes, names = classes_of(shapes, as_legend(legend).names)
    if codes.min() < 1:
        raise FileError(
            f"The codes of seeds must be above 0, but {shapes.name} has {codes.min()}. Renumber them."
        )
    drawn = _draw_classes(shapes, like)
    _warn_of_classes(drawn.codes_without_pixels(codes), names, shapes)
    raster = replace(drawn.raster(codes), mask=None, class_names=names or None)
    return loaded(raster, Path(shapes.name)) if isinstance(like.data, np.ndarray) else raster


def read_onto(
    path: Any,
    like: Any,
    *,
    variable: str | None = None,
    class_field: str | None = None,
    layer: str | None = None,
    lazy: bool = False,
) -> Raster:
    """Read a second image, whole unless `lazy`, with its mask and nodata, on the grid of `like`, or refuse.

    A vector file or a GeoDataFrame gives its `class_field` on its shapes, and is masked elsewhere. A text
    there gets the code that has that name in `like`; other texts count on from its last, in sorted order.
    `metrics.score` counts each of its points, even where several share a pixel.
    """
    like = raster_of("like", like)
    if is_vector(path):
        shapes = read_shapes(path, layer, class_field, classes=True)
        codes, names = classes_of(shapes, like.class_names or {})
        drawn = _draw_classes(shapes, like)
        survey = drawn.survey(codes)
        lost = np.setdiff1d(codes, survey.codes).tolist() if survey else drawn.codes_without_pixels(codes)
        _warn_of_classes(lost, names, shapes)
        name, raster = shapes.name, drawn.raster(codes)
        raster = replace(raster, class_names=names or None, origin=replace(raster.origin, survey=survey))
    else:
        _refuse_class_field(path, class_field)
        name, raster = str(path), read(path, variable=variable, lazy=True)
        raster = with_bands_along(raster, band_axis(raster))
        if raster.origin.is_lossy and (raster.channel_axis is None or _is_grey_as_colour(raster)):
            raster = as_two_levels(raster, name)
    raster = onto(raster, without_bands(like, spatial_shape(raster)))
    return raster if lazy else loaded(raster, Path(name))


def _draw_classes(shapes: Shapes, like: Raster) -> DrawnShapes:
    if len(spatial_axes(like)) > 2 and like.channel_axis is not ...:
        raise FileError(
            f"The shapes in {shapes.name} are flat, and do not say which slice of a volume they mark."
        )
    return draw(shapes, like)


def _warn_of_classes(lost: list[int], names: Mapping[int, str], shapes: Shapes) -> None:
    if lost:
        listed = ", ".join(repr(names.get(code, code)) for code in lost)
        warnings.warn(
            f"these classes in {shapes.name} mark no pixel, as their shapes miss the image or lie under "
            f"later ones: {listed}",
            stacklevel=3,
        )


def _refuse_class_field(path: PathLike, class_field: str | None) -> None:
    if class_field is not None:
        raise FileError(f"class_field= / --class-field is for a vector file, but {path} is an image.")


def _is_grey_as_colour(raster: Raster) -> bool:
    """Say whether a colour picture holds only greys, as a mask from a drawing program does."""
    if not raster.is_colour:
        return False
    values = load(raster.origin.paths[0], raster.data)
    return bool((values.min(band_axis(raster)) == values.max(band_axis(raster))).all())


def _stays_in_file(data: Windowed, lazy: Lazy, memory: int | None) -> bool:
    if lazy != "auto":
        return bool(lazy)
    most = min(_LOADED_SHARE * (memory or DEFAULT_MEMORY), MAX_WHOLE_BYTES)
    return byte_size(data.shape, data.dtype) > most
