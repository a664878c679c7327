"""Laying an output out by the CF conventions, for NetCDF and Zarr."""

import re
from typing import Any

import numpy as np

from bayesmorph.grid.guards import require
from bayesmorph.grid.raster import Raster
from bayesmorph.inputs import cf
from bayesmorph.inputs.axes import axis_lengths, axis_steps, band_axis, spatial_axes, time_axis
from bayesmorph.inputs.cf_grid import IMPLIED_CRS
from bayesmorph.inputs.units import DEGREE
from bayesmorph.io.job import Job
from bayesmorph.io.stored import storable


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
