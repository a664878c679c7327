"""Zarr stores that follow xarray's layout, and plain Zarr arrays."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from bayesmorph.core.guards import require
from bayesmorph.core.raster import Raster
from bayesmorph.inputs.axes import band_axis, unnamed_axes
from bayesmorph.io.formats import cf
from bayesmorph.io.formats.choice import choose_variable
from bayesmorph.io.job import Job
from bayesmorph.io.stored import Sliceable, storable
from bayesmorph.results.staging import is_zarr_store


def enclosing_stores(path: Path) -> list[Path]:
    """Return the path, and then each group above it, as far as the root of the store."""
    stores = [path.resolve()]
    while stores[-1].parent != stores[-1] and is_zarr_store(stores[-1].parent):
        stores.append(stores[-1].parent)
    return stores


def read(path: Path, variable: str | None) -> Raster:
    zarr = require("zarr", "scale")
    node = zarr.open(path.absolute(), mode="r")
    if isinstance(node, zarr.Array):
        root = enclosing_stores(path)[-1]
        if root == path.resolve() or not _axis_names(node):
            return _read_array(path, node)
        # Its coordinates and projection are beside it.
        return read(root, path.resolve().relative_to(root).as_posix())
    arrays = {name: each for name, each in node.members(max_depth=None) if isinstance(each, zarr.Array)}
    if arrays and all(_axis_names(each) or not each.ndim for each in arrays.values()):
        options = {"engine": "zarr", "consolidated": False, **cf.OPEN_OPTIONS}
        groups = require("xarray", "scale").open_groups(path.absolute(), **options)
        return cf.read(path, groups, variable)
    images = sorted(name for name, each in arrays.items() if each.ndim > 1)
    return _read_array(path, arrays[choose_variable(path, images, variable)])


def _axis_names(array: Any) -> tuple[str, ...]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS", ())
    return tuple(names) if all(names) else ()


def _read_array(path: Path, array: Any) -> Raster:
    attributes = dict(array.attrs)
    if array.metadata.zarr_format == 2 and "scale_factor" in attributes and array.fill_value is not None:
        attributes.setdefault("_FillValue", array.fill_value)  # where xarray keeps it in that format
    axes = _axis_names(array) or unnamed_axes(array.ndim)
    return cf.read_array(Sliceable(path, array, array.chunks), axes, attributes, "scale")


def write(path: Path, raster: Raster, job: Job) -> None:
    output = cf.output(raster, job, "scale")
    to_the_end(output.grid.to_zarr, path, mode="w-", zarr_format=3, consolidated=False)
    write_array(path / output.name, raster, output.attributes, job)


def to_the_end(write: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Let a call finish before Ctrl-C takes effect.

    Zarr writes from a thread of its own, which would carry on and make the folder again after its removal.
    """
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(write, *arguments, **keywords).result()


def write_array(path: Path, raster: Raster, attributes: Mapping[str, Any], job: Job) -> Any:
    """Write the values as one array of a store, and return that array."""
    data = storable(raster.data)
    chunks = cf.output_chunks(raster)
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
    else:
        _write_with_dask(path, chunks, job)
    return stored


def _write_with_dask(path: Path, chunks: tuple[int, ...], job: Job) -> None:
    # No two blocks may share a stored chunk.
    sides = [
        math.ceil(side / chunk) * chunk for side, chunk in zip(job.deferred.chunksize, chunks, strict=True)
    ]
    blocks = job.deferred.rechunk(tuple(sides), method="tasks")
    meta = np.empty((0,) * blocks.ndim, bool)
    dask = require("dask", "scale")
    workers = dask.config.get("num_workers", None) or require("dask.system", "scale").CPU_COUNT
    # Dask's own pool would not wait for the blocks under way either.
    with ThreadPoolExecutor(workers) as pool, dask.config.set(pool=dask.config.get("pool", pool)):
        job.compute(blocks.map_blocks(_store, str(path.absolute()), chunks=(1,) * blocks.ndim, meta=meta))


def _store(values: Any, path: str, block_info: Any = None) -> Any:
    # Opening by name fails on a worker that cannot see the store; a pickled array would start another.
    stored = require("zarr", "scale").open_array(path, mode="r+")
    stored[tuple(slice(*ends) for ends in block_info[0]["array-location"])] = values
    return np.ones((1,) * values.ndim, bool)
