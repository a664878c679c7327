"""One array of a Zarr store, in whichever layout the store is."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from bayesmorph.core.guards import require
from bayesmorph.core.raster import Raster
from bayesmorph.inputs.axes import band_axis, unnamed_axes
from bayesmorph.inputs.origin import Origin
from bayesmorph.io.formats import cf
from bayesmorph.io.job import Job
from bayesmorph.io.stored import Sliceable, storable


def axis_names(array: Any) -> tuple[str, ...]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS", ())
    return tuple(names) if all(names) else ()


def describe(path: Path, array: Any, axes: tuple[str, ...]) -> Raster:
    axes = axes or unnamed_axes(array.ndim)
    origin = Origin(spatial=tuple(name for name in axes if name in ("z", "y", "x")))
    bands = next((at for at, name in enumerate(axes) if name in ("c", "band", "channel", "class")), None)
    stated = (array.attrs.get(key) for key in ("_FillValue", "missing_value"))
    nodata = next((value for value in stated if isinstance(value, int | float)), None)
    return Raster(Sliceable(path, array, array.chunks), axes, bands, nodata=nodata, origin=origin)


def to_the_end(write: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Let a call finish before Ctrl-C takes effect.

    Zarr writes from a thread of its own, which would carry on and make the folder again after its removal.
    """
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(write, *arguments, **keywords).result()


def write(path: Path, raster: Raster, attributes: Mapping[str, Any], job: Job) -> None:
    data, chunks = storable(raster.data), cf.output_chunks(raster)
    fill = np.array(raster.nodata or 0).astype(data.dtype).item()
    if raster.nodata is not None and not np.isnan(fill):
        # xarray expects a float's _FillValue in an encoding of its own.
        attributes = {"missing_value" if data.dtype.kind == "f" else "_FillValue": fill, **attributes}
    stored = to_the_end(
        require("zarr", "scale").create_array,
        path,
        shape=data.shape,
        dtype=data.dtype,
        chunks=chunks,
        fill_value=fill,
        dimension_names=raster.axes,
        attributes={key: np.asarray(value).tolist() for key, value in attributes.items()},
    )
    if job.deferred is None:
        for box, values in job.windows(data, chunks, band_axis(raster)):
            to_the_end(stored.__setitem__, box, values)
        return
    # No two blocks may share a stored chunk.
    sides = [
        math.ceil(side / chunk) * chunk for side, chunk in zip(job.deferred.chunksize, chunks, strict=True)
    ]
    blocks, done = job.deferred.rechunk(tuple(sides), method="tasks"), np.empty((0,) * data.ndim, bool)
    dask = require("dask", "scale")
    workers = dask.config.get("num_workers", None) or require("dask.system", "scale").CPU_COUNT
    # Dask's own pool would not wait for the blocks under way either.
    with ThreadPoolExecutor(workers) as pool, dask.config.set(pool=dask.config.get("pool", pool)):
        job.compute(blocks.map_blocks(_store, str(path.absolute()), chunks=(1,) * data.ndim, meta=done))


def _store(values: Any, path: str, block_info: Any = None) -> Any:
    # Opening by name fails on a worker that cannot see the store; a pickled array would start another.
    stored = require("zarr", "scale").open_array(path, mode="r+")
    stored[tuple(slice(*ends) for ends in block_info[0]["array-location"])] = values
    return np.ones((1,) * values.ndim, bool)
