"""`write`: gather what is known about an output, and hand it to the format."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from bayesmorph.grid.guards import DEFAULT_MEMORY, byte_size, describe_shape
from bayesmorph.grid.raster import Raster
from bayesmorph.grid.windows import is_dask, windowed
from bayesmorph.inputs.axes import spatial_shape
from bayesmorph.inputs.dataarrays import as_raster, is_data_array
from bayesmorph.inputs.origin import Origin, origin_of
from bayesmorph.io import outputs
from bayesmorph.io.formats import choose_writer, gdal_writer, refuse_lossy_format
from bayesmorph.io.job import Job, Kind, Progress
from bayesmorph.results.staging import PathLike, atomic, check_target

# A window computed on demand costs several times its input and output: a halo, and working copies.
_WORKING_COPIES = 4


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
    class_names: Mapping[int, str] | None = None,
    memory: int | None = None,
    progress: Progress | None = None,
    compute: Callable[[Any], object] = lambda stores: stores.compute(),
) -> None:
    """Write a result on the grid of its input, in the format that the suffix names.

    Parameters
    ----------
    array
        A `Result`, which brings all that the other keywords describe. Or bare values: a NumPy, xarray or Dask
        array, or any object with `shape`, `dtype` and indexing by slices.
    like
        The input, from `read`. Its georeference, affine, coordinates and spacing carry over.
    kind
        `"classes"` have a colour table. `"cleaned"` keeps the input's nodata, mask, palette, class names,
        tags, units and packing. `"probabilities"` are float32 with the classes last; a `Result` then writes
        its own. Bare values are probabilities if they are floats with an extra last axis, and else classes.
    nodata
        The value to tag as missing; NaN tags no class. For bare classes the default is the value that a
        DataArray declares, or else one that stands at the missing pixels of `like` and nowhere else.
    overwrite
        Whether an existing output may be replaced. The input never is.
    creation_options
        GDAL's creation options. Lossy ones are refused.
    band_names
        A name for each band, such as the classes of the probabilities.
    colours
        A "#rrggbb" for some codes, in place of the colour table's.
    class_names
        A name for some codes.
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
    legend = outputs.Legend(kind, nodata, band_names, colours, class_names)
    # Importing the class to ask would import the compiler.
    if hasattr(array, "masked_label"):
        like = like or outputs.source_of(array)
        check_output(path, overwrite, like=like, creation_options=creation_options)
        legend = legend.completed_by(array)
        array = array.probabilities() if kind == "probabilities" else array.labels
    kind, nodata = legend.kind, legend.nodata
    if not (hasattr(array, "shape") and hasattr(array, "dtype")):
        raise TypeError(f"Cannot write a {type(array).__name__}: pass a result or an array.")
    if np.dtype(array.dtype).kind not in "biuf" or 0 in array.shape:
        raise ValueError(f"Cannot write {describe_shape(array.shape)} values of type {array.dtype}.")
    check_output(path, overwrite, like=like, creation_options=creation_options)
    values = array
    if is_data_array(array):
        if like is not None and set(array.dims) <= set(like.axes):
            array = array.transpose(*like.axes, missing_dims="ignore")
        declared = as_raster(array)
        values, nodata = declared.data, declared.nodata if nodata is None else nodata
    kind = kind or outputs.kind_by_shape(array, like)
    grid = outputs.fitted_to(like or outputs.own_grid(array, kind), tuple(array.shape), kind)
    values = outputs.as_stored(values, grid, kind)

    target, options, data = Path(path), gdal_writer.checked_options(creation_options), windowed(values)
    pixel_bytes = sum(byte_size(each.shape, each.dtype) for each in (data, grid.data))
    pixel_bytes = math.ceil(pixel_bytes / math.prod(spatial_shape(grid)))
    pixels = (memory or DEFAULT_MEMORY) // (_WORKING_COPIES * pixel_bytes)
    job = Job(
        target, kind, options, pixels, progress, values if is_dask(values) else None, compute, legend.colours
    )
    if kind == "classes" and nodata is None and like is not None:
        nodata = outputs.label_of_missing_pixels(data, grid, job)
    raster = legend.added_to(outputs.describe(data, grid, kind, nodata))
    with atomic(target, overwrite=overwrite, inputs=raster.origin.paths) as staged:
        choose_writer(target, raster.origin, options)(staged, raster, job)
