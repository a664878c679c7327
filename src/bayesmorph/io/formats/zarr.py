"""Zarr stores: plain arrays, OME-Zarr images, and xarray's datasets."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from bayesmorph.grid.guards import require
from bayesmorph.grid.raster import Raster
from bayesmorph.inputs.origin import Origin, standard_unit
from bayesmorph.io.axes import band_axis
from bayesmorph.io.formats import cf
from bayesmorph.io.formats.npy import unnamed_axes
from bayesmorph.io.job import Job
from bayesmorph.io.stored import Sliceable


def read(path: Path, variable: str | None) -> Raster:
    zarr = require("zarr", "scale")
    node = zarr.open(path.absolute(), mode="r")
    if isinstance(node, zarr.Array):
        return _describe_array(path, node, _axis_names(node))
    if pyramids := node.attrs.get("ome", node.attrs).get("multiscales"):
        return _describe_ome(path, node, pyramids[0], variable)
    arrays = dict(node.arrays())
    if arrays and "/" not in (variable or "") and all(_axis_names(a) or not a.ndim for a in arrays.values()):
        xarray = require("xarray", "scale")
        dataset = xarray.open_dataset(path.absolute(), engine="zarr", consolidated=False, **cf.OPEN_OPTIONS)
        return cf.describe(path, dataset, variable)
    members = node.members(max_depth=None)
    names = sorted(name for name, each in members if isinstance(each, zarr.Array) and each.ndim >= 2)
    array = node[cf.choose_variable(path, names, variable)]
    return _describe_array(path, array, _axis_names(array))


def _axis_names(array: Any) -> tuple[str, ...]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS", ())
    return tuple(names) if all(names) else ()


def _describe_array(path: Path, array: Any, axes: tuple[str, ...], steps: Any = None) -> Raster:
    axes = axes or unnamed_axes(array.ndim)
    origin = Origin(spatial=tuple(name for name in axes if name in ("z", "y", "x")), steps=steps or {})
    bands = next((at for at, name in enumerate(axes) if name in ("c", "band", "channel", "class")), None)
    return Raster(Sliceable(path, array, array.chunks), axes, bands, origin=origin)


def _describe_ome(path: Path, group: Any, pyramid: Any, variable: str | None) -> Raster:
    levels = {level["path"]: level for level in pyramid["datasets"]}
    name = cf.choose_variable(path, list(levels), variable or next(iter(levels)))
    axes = [{"name": each} if isinstance(each, str) else each for each in pyramid.get("axes", "tczyx")]
    changes = [
        change for part in (levels[name], pyramid) for change in part.get("coordinateTransformations", ())
    ]
    scales = [change["scale"] for change in changes if "scale" in change]
    steps = {
        axis["name"]: (math.prod(scale[at] for scale in scales), standard_unit(axis.get("unit")))
        for at, axis in enumerate(axes)
        if scales and axis.get("type") == "space"
    }
    return _describe_array(path, group[name], tuple(axis["name"] for axis in axes), steps)


def write(path: Path, raster: Raster, job: Job) -> None:
    zarr = require("zarr", "scale")
    name, data, attributes = cf.output_variable(raster, job)
    grid, chunks = cf.output_coordinates(raster, job, "scale"), cf.output_chunks(raster)
    attributes, grid.attrs = attributes | grid.attrs, {}
    fill = np.array(raster.nodata or 0).astype(data.dtype).item()
    if raster.nodata is not None and not np.isnan(fill):
        # xarray expects a float's _FillValue in an encoding of its own.
        attributes.setdefault("missing_value" if data.dtype.kind == "f" else "_FillValue", fill)
    grid.to_zarr(path, mode="w-", zarr_format=3, consolidated=False)
    stored = zarr.open_group(path, mode="r+").create_array(
        name,
        shape=data.shape,
        dtype=data.dtype,
        chunks=chunks,
        fill_value=fill,
        dimension_names=raster.axes,
        attributes={key: np.asarray(value).tolist() for key, value in attributes.items()},
    )
    if job.deferred is None:
        for box, values in job.windows(data, chunks, band_axis(raster)):
            stored[box] = values
        return
    # No two blocks may share a stored chunk.
    sides = [
        math.ceil(side / chunk) * chunk for side, chunk in zip(job.deferred.chunksize, chunks, strict=True)
    ]
    blocks, done = job.deferred.rechunk(tuple(sides), method="tasks"), np.empty((0,) * data.ndim, bool)
    job.compute(blocks.map_blocks(_store, str(path.absolute() / name), chunks=(1,) * data.ndim, meta=done))


def _store(values: Any, path: str, block_info: Any = None) -> Any:
    # Opening by name fails on a worker that cannot see the store; a pickled array would start another.
    stored = require("zarr", "scale").open_array(path, mode="r+")
    stored[tuple(slice(*ends) for ends in block_info[0]["array-location"])] = values
    return np.ones((1,) * values.ndim, bool)
