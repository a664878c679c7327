"""The CF conventions in NetCDF, HDF5 and Zarr files: finding a variable, and laying an output out."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from bayesmorph.core.guards import FileError, require
from bayesmorph.core.raster import Raster
from bayesmorph.inputs import cf
from bayesmorph.inputs.axes import axis_lengths, axis_steps, band_axis, spatial_axes, time_axis
from bayesmorph.inputs.cf_grid import IMPLIED_CRS, mapping_path
from bayesmorph.inputs.dataarrays import image_variables
from bayesmorph.inputs.units import DEGREE
from bayesmorph.io.job import Job
from bayesmorph.io.stored import Sliceable, storable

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


def output(raster: Raster, job: Job, extra: str) -> tuple[str, dict[str, Any], Any]:
    """Return the name and attributes of the variable to write, and an xarray Dataset of all the rest."""
    attributes = {k: v for k, v in raster.origin.attributes.items() if np.asarray(v).dtype.kind in "iufUS"}
    if not {*cf.RANGE_ATTRIBUTES, "missing_value"} & set(attributes):
        job.warn_if_masked(raster)
    if raster.scale and raster.offset:
        job.refuse_packing_by_band(raster)
        attributes |= {"scale_factor": raster.scale[0], "add_offset": raster.offset[0]}
    if raster.class_names:
        attributes["flag_values"] = np.array(list(raster.class_names)).astype(storable(raster.data).dtype)
        attributes["flag_meanings"] = " ".join(
            "_".join(n.split()) or "_" for n in raster.class_names.values()
        )
    grid = _output_coordinates(raster, job, require("xarray", extra))
    tags = {
        key: value
        for each in raster.origin.tags[:1]
        for key, value in each.items()
        if re.fullmatch(r"[a-zA-Z][\w.-]*", key)
    }
    attributes, grid.attrs = attributes | grid.attrs, tags | {"Conventions": "CF-1.9"}
    name = raster.origin.name or ("probabilities" if job.kind == "probabilities" else "labels")
    return str(name), attributes, grid


def _output_coordinates(raster: Raster, job: Job, xarray: Any) -> Any:
    """Its attributes belong on the variable."""
    origin, geo = raster.origin, raster.origin.geo
    job.warn_if_placed(raster, keeps=["geo", "coordinates"])
    if geo and (geo.gcps or geo.rpcs):
        job.warn_lost("georeference by control points", ".tif")
    grid = _kept_coordinates(raster, job) if origin.has_coordinates else xarray.Dataset()
    is_placed = "grid_mapping" in grid.attrs or (geo and geo.crs == IMPLIED_CRS)
    if geo and geo.transform and not is_placed:
        grid = grid.assign_coords(_map_coordinates(raster)).assign_attrs(grid_mapping="spatial_ref")
    elif not origin.has_coordinates:
        sizes = axis_lengths(raster)
        for name, (step, unit) in axis_steps(raster).items():
            places = (origin.starts.get(name, 0) + np.arange(sizes[name])) * step
            grid = grid.assign_coords({name: (name, places, {"units": unit} if unit else {})})
    bands = band_axis(raster)
    if bands is not None and raster.band_names:
        grid = grid.assign_coords({raster.axes[bands]: np.array(raster.band_names, object)})
    for each in grid.variables.values():
        each.attrs = {k: v for k, v in each.attrs.items() if k not in ("bounds", "climatology") or v in grid}
        if each.dtype.kind == "f" and np.isnan(each.attrs.get("_FillValue", np.nan)):
            each.attrs.pop("_FillValue", None)
            each.encoding = {"_FillValue": None}
    auxiliary = [name for name in grid.coords if name not in grid.dims]
    return grid.reset_coords().assign_attrs({"coordinates": " ".join(auxiliary)} if auxiliary else {})


def _kept_coordinates(raster: Raster, job: Job) -> Any:
    given = raster.origin.coordinates
    # The input's own classes, if it has any, need not be those of the probabilities.
    axes = set(raster.axes) - ({"class"} if job.kind == "probabilities" else set())
    kept = [
        name
        for name, each in given.coords.items()
        if set(each.dims) <= axes
        and (
            each.dtype != object
            or all(isinstance(v, str) or hasattr(v, "calendar") for v in each.values.flat)
        )
    ]
    ends = [end for name in kept if (end := given[name].attrs.get("bounds")) in given]
    return given.drop_vars(set(given.coords) - {*kept, *ends}).drop_encoding().reset_coords(ends)


def _map_coordinates(raster: Raster) -> dict[str, Any]:
    geo, sizes = raster.origin.geo, axis_lengths(raster)
    a, b, c, d, e, f = geo.transform
    mapping = {"GeoTransform": " ".join(repr(float(term)) for term in (c, a, b, f, d, e))}
    if geo.crs:
        mapping |= {"crs_wkt": geo.crs, "spatial_ref": geo.crs}
    coordinates: dict[str, Any] = {"spatial_ref": ((), np.int32(0), mapping)}
    for name, axis, angle, unit in (
        (geo.column_axis, "x", "longitude", "degrees_east"),
        (geo.row_axis, "y", "latitude", "degrees_north"),
    ):
        attributes = {"standard_name": f"projection_{axis}_coordinate", "units": geo.unit or ""}
        if geo.unit == DEGREE:
            attributes = {"standard_name": angle, "units": unit}
        if (centres := geo.centres(name, sizes[name])) is not None:
            coordinates[name] = (name, centres, attributes | {"axis": axis.upper()})
    return coordinates


def output_chunks(raster: Raster) -> tuple[int, ...]:
    space = [name for name in spatial_axes(raster) if name != time_axis(raster)]
    side = 512 if len(space) == 2 else 64
    return tuple(
        min(side, n) if name in space else 1 for name, n in zip(raster.axes, raster.data.shape, strict=True)
    )
