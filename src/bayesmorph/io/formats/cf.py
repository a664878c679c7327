"""The CF conventions in NetCDF, HDF5 and Zarr files: finding a variable, and laying an output out."""

import math
import posixpath
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from bayesmorph.core.guards import require
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Windowed
from bayesmorph.inputs.axes import axes_without_time, axis_lengths, axis_steps, band_axis, unnamed_axes
from bayesmorph.inputs.cf_grid import IMPLIED_CRS, mapping_path
from bayesmorph.inputs.dataarrays import (
    HEEDED_ATTRIBUTES,
    RANGE_ATTRIBUTES,
    describe,
    flag_attributes,
    image_variables,
)
from bayesmorph.inputs.earth import pyproj
from bayesmorph.inputs.origin import Georeference, Origin, with_origin
from bayesmorph.inputs.units import DEGREE
from bayesmorph.io.formats.choice import choose_image
from bayesmorph.io.job import Job
from bayesmorph.io.stored import Sliceable, storable

_WEB_MERCATOR = 3857
_UDUNITS: dict[str | None, str] = {"µm": "um", "µs": "us", "Å": "angstrom", "in": "inch"}
OPEN_OPTIONS = {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False, "cache": False}


def read(path: Path, groups: Mapping[str, Any], variable: str | None) -> Raster:
    """Return the raster of one variable. `groups` is from xarray's `open_groups`, with `OPEN_OPTIONS`."""
    tree = {PurePosixPath("/", name.lstrip("/")): dataset for name, dataset in groups.items()}
    places = [group / name for group, dataset in tree.items() for name in image_variables(dataset)]
    names = [str(each).removeprefix("/") for each in places]
    place = PurePosixPath("/", choose_image(path, names, variable))
    array = tree[place.parent][place.name]
    grid = _coordinates(array, partial(_find, tree, place))
    # Bounds have an axis that the array lacks.
    own = {name: each.variable for name, each in grid.coords.items() if set(each.dims) <= set(array.dims)}
    chunks = array.encoding.get("chunksizes") or array.encoding.get("chunks")
    raster = describe(array.assign_coords(own), Sliceable(path, array.variable, chunks))
    grid.attrs = raster.origin.coordinates.attrs
    tags = {key: value for key, value in tree[PurePosixPath("/")].attrs.items() if isinstance(value, str)}
    return with_origin(raster, coordinates=grid, tags=(tags,))


def _find(tree: Mapping[PurePosixPath, Any], start: PurePosixPath, name: str) -> Any:
    """Return a variable by its path, or else the nearest of that name on the way up to the root; or None."""
    for group in start.parents:
        place = PurePosixPath(posixpath.normpath(group / name))
        if place.parent in tree and place.name in tree[place.parent].variables:
            return tree[place.parent].variables[place.name]
    return None


def _coordinates(array: Any, find: Callable[[str], Any]) -> Any:
    """Return a Dataset of the array's coordinates, decoded and loaded, with bounds and grid mapping."""
    xarray = require("xarray", "netcdf")

    def fitting(names: Iterable[str]) -> dict[str, Any]:
        """Return those of the named variables that exist, and whose axes are as long as the array's."""
        found = {name: variable for name in names if (variable := find(name)) is not None}
        return {
            name: each
            for name, each in found.items()
            if all(array.sizes.get(axis, length) == length for axis, length in each.sizes.items())
        }

    given = fitting([*array.dims, *array.coords])
    given |= fitting(each.attrs["bounds"] for each in given.values() if "bounds" in each.attrs)
    grid = xarray.decode_cf(xarray.Dataset(coords=given), decode_times=False, decode_timedelta=False)
    place = mapping_path(array)
    mapping = find(place)
    if mapping is not None:
        grid = grid.assign_coords({posixpath.basename(place): ((), np.int32(0), mapping.attrs)})
    return grid.compute().drop_encoding()


def read_array(
    data: Windowed, axes: Sequence[str], attributes: Mapping[str, Any], extra: str, coordinates: Any = None
) -> Raster:
    """Return the raster of an array that xarray did not open, by the same conventions."""
    if not coordinates and axes == unnamed_axes(data.ndim) and HEEDED_ATTRIBUTES.isdisjoint(attributes):
        # There is nothing to interpret, and importing xarray would double the time of a short command.
        return Raster(data, tuple(axes), origin=Origin(attributes=attributes))
    stand_in = np.broadcast_to(np.zeros((), data.dtype), data.shape)
    array = require("xarray", extra).DataArray(stand_in, coordinates, axes, attrs=attributes)
    return describe(array, data)


@dataclass(frozen=True)
class Output:
    """The `name` and `attributes` of the variable to write, and the `grid`: an xarray Dataset of the rest."""

    name: str
    attributes: Mapping[str, Any]
    grid: Any


def output(raster: Raster, job: Job, extra: str) -> Output:
    origin = raster.origin
    usual_name = "probabilities" if job.kind == "probabilities" else "labels"
    name = re.sub(r"\W", "_", str(origin.name or usual_name))
    attributes = {
        key: value for key, value in origin.attributes.items() if np.asarray(value).dtype.kind in "iufUS"
    }
    if "standard_name" not in attributes:
        attributes.setdefault("long_name", "class probability" if job.kind == "probabilities" else "class")
    if job.kind == "probabilities":
        attributes["units"] = "1"
    if not {*RANGE_ATTRIBUTES, "missing_value"} & set(attributes):
        job.warn_if_masked(raster)
    if raster.scale and raster.offset:
        job.refuse_packing_by_band(raster)
        attributes |= {"scale_factor": raster.scale[0], "add_offset": raster.offset[0]}
    if raster.class_names:
        attributes |= flag_attributes(raster.class_names, storable(raster.data).dtype)
    grid = _output_coordinates(raster, job, require("xarray", extra))
    attributes |= grid.attrs
    tags = origin.tags[0] if origin.tags else {}
    kept = {key: value for key, value in tags.items() if re.fullmatch(r"[a-zA-Z]\w*", key, re.ASCII)}
    history = "\n".join(filter(None, [kept.get("history"), f"{name} written by bayesmorph"]))
    grid.attrs = {"title": name, **kept, "history": history, "Conventions": "CF-1.9"}
    return Output(name, attributes, grid)


def _output_coordinates(raster: Raster, job: Job, xarray: Any) -> Any:
    """Return a Dataset of the coordinates. Its attributes belong on the variable."""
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
            grid = grid.assign_coords({name: (name, places, {"units": _udunits(unit)} if unit else {})})
    bands = band_axis(raster)
    if bands is not None and raster.band_names:
        # CF wants numbers in a coordinate that has its axis's name.
        axis = raster.axes[bands]
        if axis in grid.coords and grid[axis].dtype.kind in "OUS":
            grid = grid.drop_vars(axis)
        grid = grid.assign_coords({f"{axis}_name": (axis, np.array(raster.band_names, object))})
    implied = _implied_attributes(raster, grid)
    for name, each in grid.variables.items():
        each.attrs = implied.get(name, {}) | each.attrs
        _tidy_coordinate(each, name, grid)
    auxiliary = [name for name in grid.coords if name not in (*grid.dims, grid.attrs.get("grid_mapping"))]
    return grid.reset_coords().assign_attrs({"coordinates": " ".join(auxiliary)} if auxiliary else {})


def _implied_attributes(raster: Raster, grid: Any) -> dict[str, dict[str, Any]]:
    """Return what CF wants said of the coordinates that the input left to their names or to a WKT."""
    geo, time = raster.origin.geo, raster.origin.time
    implied: dict[str, dict[str, Any]] = {}
    if time in grid.coords:
        holds_dates = grid[time].dtype.kind in "MO" or " since " in grid[time].attrs.get("units", "")
        if holds_dates:
            implied[time] = {"standard_name": "time"}
    if geo is None or geo.crs is None:
        return implied
    mapping_name = grid.attrs.get("grid_mapping")
    mapping = grid[mapping_name].attrs if mapping_name else {}
    if mapping_name and "grid_mapping_name" not in mapping:
        mapping = _grid_mapping(geo.crs)
        implied[mapping_name] = mapping
    for name, attributes in _axis_attributes(geo, mapping).items():
        # With another coordinate along its axis, this one is a mere index.
        has_another = any(each.dims == (name,) for other, each in grid.coords.items() if other != name)
        if name in grid.coords and not has_another:
            implied[name] = attributes
    return implied


def _axis_attributes(geo: Georeference, mapping: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Return the attributes of the coordinates of a map's columns and rows."""
    found = {}
    for name, axis, angle, unit in (
        (geo.column_axis, "x", "longitude", "degrees_east"),
        (geo.row_axis, "y", "latitude", "degrees_north"),
    ):
        attributes = {"standard_name": f"projection_{axis}_coordinate", "units": _udunits(geo.unit)}
        if mapping.get("grid_mapping_name") == "rotated_latitude_longitude":
            attributes = {"standard_name": f"grid_{angle}", "units": "degrees"}
        elif geo.unit == DEGREE:
            attributes = {"standard_name": angle, "units": unit}
        found[name] = attributes | {"axis": axis.upper()}
    return found


def _tidy_coordinate(variable: Any, name: str, grid: Any) -> None:
    """Give a coordinate a description, and neither a fill value of NaN nor a link to bounds that are gone."""
    attributes = dict(variable.attrs)
    for key in "bounds", "climatology":
        if key in attributes and attributes[key] not in grid:
            del attributes[key]
    if variable.dtype.kind == "f" and np.isnan(attributes.get("_FillValue", np.nan)):
        attributes.pop("_FillValue", None)
        variable.encoding = {"_FillValue": None}
    if name in grid.coords and "standard_name" not in attributes:
        attributes.setdefault("long_name", name)
    variable.attrs = attributes


def _udunits(unit: str | None) -> str:
    """Return a unit as CF spells it."""
    return _UDUNITS.get(unit, unit or "1").replace(" ", "_")


def _kept_coordinates(raster: Raster, job: Job) -> Any:
    def can_be_written(coordinate: Any) -> bool:
        if coordinate.dtype != object:
            return True
        return all(isinstance(value, str) or hasattr(value, "calendar") for value in coordinate.values.flat)

    given = raster.origin.coordinates
    # The input's own classes, if it has any, need not be those of the probabilities.
    axes = set(raster.axes) - ({"class"} if job.kind == "probabilities" else set())
    kept = [name for name, each in given.coords.items() if set(each.dims) <= axes and can_be_written(each)]
    bounds = [given[name].attrs.get("bounds") for name in kept]
    bounds = [name for name in bounds if name in given]
    dropped = set(given.coords) - {*kept, *bounds}
    return given.drop_vars(dropped).drop_encoding().reset_coords(bounds)


def _map_coordinates(raster: Raster) -> dict[str, Any]:
    geo = raster.origin.geo
    sizes = axis_lengths(raster)
    a, b, c, d, e, f = geo.transform
    mapping = {"GeoTransform": " ".join(repr(float(term)) for term in (c, a, b, f, d, e))}
    if geo.crs:
        mapping |= _grid_mapping(geo.crs) | {"crs_wkt": geo.crs, "spatial_ref": geo.crs}
    coordinates: dict[str, Any] = {"spatial_ref": ((), np.int32(0), mapping)}
    for name, attributes in _axis_attributes(geo, mapping).items():
        centres = geo.centres(name, sizes[name])
        if centres is not None:
            coordinates[name] = (name, centres, attributes)
    return coordinates


def _grid_mapping(wkt: str) -> dict[str, Any]:
    """Return CF's own description of a CRS, which is empty for a projection that CF does not know."""
    crs = pyproj().CRS(wkt)
    if crs.to_epsg() == _WEB_MERCATOR:
        crs = pyproj().CRS("+proj=merc +R=6378137")  # the same map, in terms that CF has
    with warnings.catch_warnings(action="ignore"):
        mapping: dict[str, Any] = crs.to_cf()
    if mapping.get("grid_mapping_name") == "polar_stereographic" and "standard_parallel" in mapping:
        mapping.setdefault("latitude_of_projection_origin", math.copysign(90, mapping["standard_parallel"]))
    if mapping.get("grid_mapping_name") == "mercator" and "scale_factor_at_projection_origin" in mapping:
        mapping.pop("standard_parallel", None)  # CF takes one or the other
    return mapping


def output_chunks(raster: Raster) -> tuple[int, ...]:
    space = axes_without_time(raster)
    side = 512 if len(space) == 2 else 64
    return tuple(
        min(side, n) if name in space else 1 for name, n in zip(raster.axes, raster.data.shape, strict=True)
    )
