"""`write`: decide what an output keeps of its input, and hand it to the format."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from bayesmorph.grid import blanks
from bayesmorph.grid.guards import DEFAULT_MEMORY, byte_size, describe_shape
from bayesmorph.grid.raster import Raster
from bayesmorph.grid.windows import Mapped, Windowed, is_dask, windowed
from bayesmorph.inputs.origin import Origin, origin_of
from bayesmorph.io.alignment import without_bands
from bayesmorph.io.axes import band_axis, spatial_axes, spatial_shape
from bayesmorph.io.formats import choose_writer, gdal_writer, refuse_lossy_format
from bayesmorph.io.job import Job, Kind, Progress
from bayesmorph.results.colours import class_colours
from bayesmorph.results.staging import PathLike, atomic, check_target

# A window computed on demand costs several times its input and output: a halo, and working copies.
_WORKING_COPIES = 4
_SAMPLE_SIDE = 48


def check_output(
    path: PathLike,
    overwrite: bool = False,
    inputs: Iterable[PathLike] = (),
    *,
    image: bool = True,
    like: Raster | None = None,
    creation_options: Mapping[str, object] | None = None,
) -> None:
    """Raise now what `write` would raise about the path, so that no work is wasted.

    Pass `image=False` for a file that `write` will not make, such as a plot or a model.
    """
    target = Path(path)
    origin = Origin() if like is None else origin_of(like)
    if image:
        refuse_lossy_format(target)
        choose_writer(target, origin, gdal_writer.checked_options(creation_options))
    check_target(target, overwrite, [*inputs, *origin.paths])


def write(
    path: PathLike,
    array: Any,
    *,
    like: Raster | None = None,
    kind: Kind | None = None,
    nodata: float | None = None,
    overwrite: bool = False,
    creation_options: Mapping[str, object] | None = None,
    band_names: Sequence[str] | None = None,
    colours: Mapping[int, str] | None = None,
    memory: int | None = None,
    progress: Progress | None = None,
    compute: Callable[[Any], object] = lambda stores: stores.compute(),
) -> None:
    """Write labels or probabilities on the grid of `like`, in the format that the suffix names.

    Parameters
    ----------
    array
        A NumPy, xarray or Dask array, or any object with `shape`, `dtype` and indexing by slices.
    like
        The input, from `read`. Its georeference, affine, coordinates and spacing carry over.
    kind
        `"classes"` have a colour table. `"cleaned"` keeps the input's nodata, mask, palette, units and
        packing. `"probabilities"` are float32 with the classes last. By default, an extra last axis of
        floats means probabilities, and an array that mostly equals the input is cleaned.
    nodata
        The value to tag as missing, in place of the one that `kind` implies; NaN tags no class. For classes
        the default is the label of masked pixels if the array is a result's own `labels`, and else 0.
    overwrite
        Whether an existing output may be replaced. The input never is.
    creation_options
        GDAL's creation options. Lossy ones are refused.
    band_names
        A name for each band, such as the classes of the probabilities.
    colours
        A "#rrggbb" for some codes, in place of the colour table's, such as `result.colours()`.
    memory
        The budget in bytes for computing and holding one window; 512 MiB by default.
    progress
        Called with the number of windows done and their total.
    compute
        Dask's workers write a Dask array to Zarr themselves. This is called with the Dask array whose blocks
        do the writing, and must return only when all are computed.
    """
    if kind is not None and kind not in get_args(Kind):
        raise ValueError(f"kind must be one of {', '.join(get_args(Kind))}, not {kind!r}.")
    if like is not None and not isinstance(like, Raster):
        raise TypeError(f"like must be what bayesmorph.io.read returns, not {type(like).__name__}.")
    if not (hasattr(array, "shape") and hasattr(array, "dtype")):
        raise TypeError(f"Cannot write a {type(array).__name__}: pass an array, such as result.labels.")
    check_output(path, overwrite, like=like, creation_options=creation_options)
    blank = blanks.recall(array)
    if like is not None and hasattr(array, "dims") and set(array.dims) <= set(like.axes):
        array = array.transpose(*like.axes, missing_dims="ignore")
    data = windowed(array)
    if data.dtype.kind not in "biuf" or not data.size:
        raise ValueError(f"Cannot write {describe_shape(data.shape)} values of type {data.dtype}.")
    kind = kind or _infer_kind(data, like)
    nodata = blank if nodata is None and kind == "classes" else nodata
    like = like or _implied_grid(array, kind)
    raster = _describe_output(data, replace(like, origin=origin_of(like)), kind, nodata)
    if band_names is not None:
        raster = _name_bands(raster, band_names)
    if colours and raster.palette:
        chosen: dict[int, Any] = {code: (*bytes.fromhex(text[1:]), 255) for code, text in colours.items()}
        raster = replace(raster, palette={**raster.palette, **chosen})

    target, options = Path(path), gdal_writer.checked_options(creation_options)
    pixel_bytes = sum(byte_size(each.shape, each.dtype) for each in (data, like.data))
    pixel_bytes = math.ceil(pixel_bytes / math.prod(spatial_shape(raster)))
    pixels = (memory or DEFAULT_MEMORY) // (_WORKING_COPIES * pixel_bytes)
    values = array.data if hasattr(array, "dims") else array
    job = Job(target, kind, options, pixels, progress, values if is_dask(values) else None, compute)
    with atomic(target, overwrite=overwrite, inputs=raster.origin.paths) as staged:
        choose_writer(target, raster.origin, options)(staged, raster, job)


def _infer_kind(data: Windowed, like: Raster | None) -> Kind:
    floats = data.dtype.kind == "f"
    if like is None:
        return "probabilities" if floats and data.ndim > 2 else "classes"
    alike = data.shape == like.data.shape and data.dtype == like.data.dtype.newbyteorder("=")
    if alike and _mostly_equal(data, like):
        return "cleaned"
    if floats and data.shape[:-1] == spatial_shape(without_bands(like, data.shape[:-1])):
        return "probabilities"
    return "classes"


def _mostly_equal(data: Windowed, like: Raster) -> bool:
    source = windowed(like.data)
    if isinstance(getattr(data, "array", None), np.ndarray) and isinstance(like.data, np.ndarray):
        boxes = [tuple(slice(None, None, max(1, n // 256)) for n in data.shape)]
    else:
        # A strided sample would compute every label, so look at a few patches.
        boxes = [
            tuple(
                slice(start := max(0, n - _SAMPLE_SIDE) * at // 4, start + _SAMPLE_SIDE) for n in data.shape
            )
            for at in range(5)
        ]
    ours, theirs = (np.concatenate([each[box].ravel() for box in boxes]) for each in (data, source))
    same = (ours == theirs) | ((ours != ours) & (theirs != theirs))
    # A background of zeros equals the zeros of unclassified pixels, whatever the verb was.
    return bool(same[ours != 0].mean() > 0.5 if ours.any() else same.mean() > 0.5)


def _implied_grid(array: Any, kind: Kind) -> Raster:
    """Describe an array that comes without an input file; an xarray brings its own coordinates."""
    bands = len(array.shape) - 1 if kind == "probabilities" else None
    count = len(array.shape) - (bands is not None)
    if count not in (2, 3):
        raise ValueError(f"An image has two or three spatial axes, but the shape is {tuple(array.shape)}.")
    if hasattr(array, "dims") and hasattr(array, "coords"):
        from bayesmorph.io.formats import cf

        origin = cf.describe_grid(array, array.coords.to_dataset())
        return Raster(array, tuple(map(str, array.dims)), bands, origin=origin)
    return Raster(array, ("z", "y", "x")[-count:] + ("class",) * (bands is not None), bands)


def _describe_output(data: Windowed, like: Raster, kind: Kind, nodata: float | None) -> Raster:
    shape = data.shape[:-1] if kind == "probabilities" else data.shape
    like = without_bands(like, shape)
    expected = tuple(like.data.shape) if kind == "cleaned" else spatial_shape(like)
    if shape != expected:
        raise ValueError(
            f"An array of {describe_shape(data.shape)} does not fit the input's grid of "
            f"{describe_shape(expected)} as {kind}. Check like= and kind=."
        )
    if kind == "cleaned":
        mask = None if like.mask is None else windowed(like.mask)
        return replace(like, data=data, mask=mask, nodata=like.nodata if nodata is None else nodata)
    origin = replace(like.origin, alpha=None, name=None, attributes={})
    grid = Raster(data, spatial_axes(like), spacing=like.spacing, unit=like.unit, origin=origin)
    if kind == "probabilities":
        data = Mapped(np.asarray, np.float32, data)
        return replace(grid, data=data, axes=(*grid.axes, "class"), channel_axis=len(shape), nodata=np.nan)
    if nodata is not None and math.isnan(nodata) and data.dtype.kind != "f":
        return replace(grid, palette=_class_palette(data.dtype, None))
    nodata = 0 if nodata is None else nodata
    limits = np.iinfo(data.dtype.name) if data.dtype.kind in "iu" else None
    if limits and not limits.min <= nodata <= limits.max:
        raise ValueError(f"Labels of type {data.dtype} cannot hold nodata={nodata}.")
    return replace(grid, nodata=nodata, palette=_class_palette(data.dtype, nodata))


def _class_palette(dtype: np.dtype[Any], nodata: float | None) -> dict[int, tuple[int, int, int, int]] | None:
    if dtype not in (np.uint8, np.uint16):
        return None
    # Code 1 takes the first colour, as in plots, which leaves the last for code 0.
    colours = np.roll(class_colours(np.iinfo(dtype).max + 1), 1, axis=0).tolist()
    palette = {code: (red, green, blue, 255) for code, (red, green, blue) in enumerate(colours)}
    return palette if nodata is None else palette | {int(nodata): (0, 0, 0, 0)}


def _name_bands(raster: Raster, names: Sequence[str]) -> Raster:
    axis = band_axis(raster)
    count = 1 if axis is None else raster.data.shape[axis]
    if len(names) != count:
        raise ValueError(f"band_names has {len(names)} names for {count} bands.")
    return replace(raster, band_names=tuple(map(str, names)))
