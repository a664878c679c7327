"""Zarr stores: plain arrays, OME-Zarr images, and xarray's datasets."""

from pathlib import Path

from bayesmorph.core.guards import require
from bayesmorph.core.raster import Raster
from bayesmorph.io.formats import cf, ome_zarr, zarr_arrays
from bayesmorph.io.job import Job


def read(path: Path, variable: str | None) -> Raster:
    zarr = require("zarr", "scale")
    node = zarr.open(path.absolute(), mode="r")
    if isinstance(node, zarr.Array):
        return zarr_arrays.describe(path, node, zarr_arrays.axis_names(node))
    if ome_zarr.metadata(node) and "/" not in (variable or ""):
        return ome_zarr.read(path, node, variable)
    members = dict(node.members(max_depth=None))
    images = [
        name for name, each in members.items() if isinstance(each, zarr.Group) and ome_zarr.metadata(each)
    ]
    if images:
        return ome_zarr.read(path, members[cf.choose_variable(path, sorted(images), variable)], None)
    arrays = {name: each for name, each in members.items() if isinstance(each, zarr.Array)}
    if arrays and all(zarr_arrays.axis_names(each) or not each.ndim for each in arrays.values()):
        options = {"engine": "zarr", "consolidated": False, **cf.OPEN_OPTIONS}
        return cf.read(path, require("xarray", "scale").open_groups(path.absolute(), **options), variable)
    array = arrays[
        cf.choose_variable(path, sorted(n for n, each in arrays.items() if each.ndim > 1), variable)
    ]
    return zarr_arrays.describe(path, array, zarr_arrays.axis_names(array))


def write(path: Path, raster: Raster, job: Job) -> None:
    name, attributes, grid = cf.output(raster, job, "scale")
    zarr_arrays.to_the_end(grid.to_zarr, path, mode="w-", zarr_format=3, consolidated=False)
    zarr_arrays.write(path / name, raster, attributes, job)
