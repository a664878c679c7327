"""Finding a variable and its coordinates among the groups of a NetCDF, HDF5 or Zarr file."""

import json
import posixpath
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from bayesmorph.grid.guards import FileError, require
from bayesmorph.grid.raster import Raster
from bayesmorph.inputs import cf
from bayesmorph.inputs.cf_grid import mapping_path
from bayesmorph.inputs.dataarrays import image_variables
from bayesmorph.io.stored import Sliceable

OPEN_OPTIONS = {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False, "cache": False}


def choose_variable(path: Path, names: list[str], variable: str | None) -> str:
    variable = variable and variable.strip("/")
    if variable in names or (variable is None and len(names) == 1):
        return variable or names[0]
    if not names:
        raise FileError(f"{path} holds no variable with two or more axes.")
    raise FileError(f"{path} holds {', '.join(names)}. Pick one with variable= / --variable.")


def read(path: Path, groups: Mapping[str, Any], variable: str | None) -> Raster:
    """Return the raw raster of one variable. `groups` is from xarray's `open_groups`, with `OPEN_OPTIONS`."""
    tree = {PurePosixPath("/", name.lstrip("/")): dataset for name, dataset in groups.items()}
    names = [str(group / name)[1:] for group, dataset in tree.items() for name in image_variables(dataset)]
    at_root = [name for name in names if "/" not in name]
    names = at_root if len(at_root) == 1 and variable is None else names
    place = PurePosixPath("/", choose_variable(path, names, variable))
    array = _as_plain_hdf5(tree[place.parent][place.name])
    grid = _coordinates(array, partial(_find, tree, place))
    # Bounds have an axis that the array lacks.
    own = {name: each.variable for name, each in grid.coords.items() if set(each.dims) <= set(array.dims)}
    chunks = array.encoding.get("chunksizes") or array.encoding.get("chunks")
    raster = cf.describe(array.assign_coords(own), Sliceable(path, array.variable, chunks))
    grid.attrs = raster.origin.coordinates.attrs
    tags = {key: value for key, value in tree[PurePosixPath("/")].attrs.items() if isinstance(value, str)}
    return replace(raster, origin=replace(raster.origin, coordinates=grid, tags=(tags,)))


def _find(tree: Mapping[PurePosixPath, Any], start: PurePosixPath, name: str) -> Any:
    """A variable by its path, or else the nearest of that name on the way up to the root. None if none."""
    for group in start.parents:
        place = PurePosixPath(posixpath.normpath(group / name))
        if place.parent in tree and place.name in tree[place.parent].variables:
            return tree[place.parent].variables[place.name]
    return None


def _coordinates(array: Any, find: Callable[[str], Any]) -> Any:
    """A Dataset of the array's coordinates, decoded and in memory, with their bounds and the grid mapping."""
    xarray = require("xarray", "netcdf")

    def fitting(names: Iterable[str]) -> dict[str, Any]:
        found = {name: each for name in names if (each := find(name)) is not None}
        return {
            name: each
            for name, each in found.items()
            if all(array.sizes.get(axis, length) == length for axis, length in each.sizes.items())
        }

    given = fitting([*array.dims, *array.coords])
    given |= fitting(each.attrs["bounds"] for each in given.values() if "bounds" in each.attrs)
    grid = xarray.decode_cf(xarray.Dataset(coords=given), decode_times=False, decode_timedelta=False)
    if (mapping := find(mapping_path(array))) is not None:
        grid = grid.assign_coords({posixpath.basename(mapping_path(array)): ((), np.int32(0), mapping.attrs)})
    return grid.compute().drop_encoding()


def _as_plain_hdf5(array: Any) -> Any:
    """An HDF5 dataset that NetCDF did not write has no default fill value, and may have ilastik's tags."""
    if array.dims[0].startswith("phony_dim"):
        array.encoding.pop(cf.FROM_NETCDF, None)
    if "axistags" not in array.attrs:
        return array
    names = [axis["key"] for axis in json.loads(array.attrs.pop("axistags"))["axes"]]
    return array.rename(dict(zip(array.dims, names, strict=True)))
