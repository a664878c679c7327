"""The CF conventions, which NetCDF and Zarr share: variables, coordinates, fill values and packing."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.grid.guards import FileError, require
from bayesmorph.grid.raster import Raster, regular_step
from bayesmorph.grid.windows import Mapped, Windowed
from bayesmorph.inputs.origin import DEGREE, Georeference, Origin, spans_globe, standard_unit
from bayesmorph.io.axes import band_axis, spatial_axes
from bayesmorph.io.job import Job
from bayesmorph.io.stored import Sliceable

OPEN_OPTIONS = {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False, "cache": False}
_ROLE_WORDS = {
    "x": {"x", "lon", "longitude", "rlon", "projection_x_coordinate", "degrees_east", "degree_east"},
    "y": {"y", "lat", "latitude", "rlat", "projection_y_coordinate", "degrees_north", "degree_north"},
    "z": {"z", "depth", "height", "altitude", "lev", "level", "air_pressure"},
    "band": {"band", "bands", "channel", "c", "class", "wavelength"},
}
_GRID_ATTRIBUTES = ("grid_mapping", "coordinates", "_ARRAY_DIMENSIONS")
_STORAGE_ATTRIBUTES = ("_FillValue", "scale_factor", "add_offset", "_Unsigned", "actual_range")


def choose_variable(path: Path, names: list[str], variable: str | None) -> str:
    if variable in names or (variable is None and len(names) == 1):
        return variable or names[0]
    if not names:
        raise FileError(f"{path} holds no variable with two or more axes.")
    raise FileError(f"{path} holds {', '.join(names)}. Pick one with variable= / --variable.")


def describe(path: Path, dataset: Any, variable: str | None) -> Raster:
    """Return the raw raster of one variable of an xarray Dataset opened with `OPEN_OPTIONS`."""
    bounds = {v.attrs.get(key) for v in dataset.variables.values() for key in ("bounds", "climatology")}
    names = [
        name
        for name, each in dataset.data_vars.items()
        if each.ndim >= 2 and each.dtype.kind in "biuf" and name not in bounds
    ]
    array = dataset[choose_variable(path, names, variable)]
    attributes, encoding = array.attrs, array.encoding
    data: Windowed = Sliceable(path, array.variable, encoding.get("chunksizes") or encoding.get("chunks"))
    stored = data.dtype
    if str(attributes.get("_Unsigned")).lower() == "true" and stored.kind == "i":
        data = Mapped(np.asarray, f"u{stored.itemsize}", data)
    elif attributes.get("dtype") == "bool":
        data = Mapped(np.asarray, bool, data)
    nodata, mask = _missing(data, stored, attributes)
    packed = "scale_factor" in attributes or "add_offset" in attributes
    origin = describe_grid(array, dataset)
    kept = {k: v for k, v in attributes.items() if k not in (*_GRID_ATTRIBUTES, *_STORAGE_ATTRIBUTES)}
    return Raster(
        data,
        tuple(array.dims),
        next((at for at, name in enumerate(array.dims) if _role(array, name) == "band"), None),
        mask=mask,
        nodata=nodata,
        scale=(_number(attributes.get("scale_factor", 1)),) if packed else None,
        offset=(_number(attributes.get("add_offset", 0)),) if packed else None,
        origin=replace(origin, name=array.name, attributes=kept),
    )


def _number(value: Any) -> float:
    return float(np.ravel(value)[0])


def _missing(
    data: Windowed, stored: np.dtype[Any], attributes: Mapping[str, Any]
) -> tuple[float | None, Windowed | None]:
    def as_data(value: Any) -> list[Any]:
        return list(np.ravel(value).astype(stored).astype(data.dtype).tolist())

    given = [attributes[key] for key in ("_FillValue", "missing_value") if key in attributes]
    fills = list(dict.fromkeys(as_data([v for each in given for v in np.ravel(each).tolist() if v == v])))
    limits = [attributes.get("valid_min"), attributes.get("valid_max")]
    limits = list(attributes["valid_range"]) if np.size(attributes.get("valid_range", ())) == 2 else limits
    # Against the convention, some files give the range of packed integers as unpacked floats.
    low, high = (
        None
        if limit is None or (stored.kind != "f" and np.asarray(limit).dtype.kind == "f")
        else as_data(limit)[0]
        for limit in limits
    )
    nodata = fills[0] if fills else None
    if len(fills) < 2 and low is None and high is None:
        return nodata, None
    return nodata, Mapped(partial(_is_allowed, fills=fills, low=low, high=high), bool, data)


def _is_allowed(values: NDArray[Any], fills: list[float], low: float | None, high: float | None) -> Any:
    """Rule out what nodata and NaN do not already."""
    refused = np.isin(values, fills[1:])
    if low is not None:
        refused |= values < low
    if high is not None:
        refused |= values > high
    return ~refused | np.isin(values, fills[:1])


def _words(array: Any, name: str) -> set[str]:
    attributes = array[name].attrs
    return {name.lower(), *(str(attributes.get(key)).lower() for key in ("axis", "standard_name", "units"))}


def _role(array: Any, name: str) -> str | None:
    return next((role for role, words in _ROLE_WORDS.items() if words & _words(array, name)), None)


def describe_grid(array: Any, dataset: Any) -> Origin:
    """Read the geometry of an xarray DataArray from the coordinates in its Dataset."""
    roles = {name: _role(array, name) for name in array.dims}
    mapping_name = array.attrs.get("grid_mapping") or array.encoding.get("grid_mapping") or "spatial_ref"
    mapping = dataset[mapping_name].attrs if mapping_name in dataset.variables else {}
    coordinates = array.coords.to_dataset().drop_vars(mapping_name, errors="ignore")
    for name in [coordinate.attrs.get("bounds") for coordinate in coordinates.coords.values()]:
        if name in dataset.variables:
            coordinates = coordinates.assign_coords({name: dataset[name].variable})
    coordinates = coordinates.compute().drop_encoding()
    if mapping:
        coordinates = coordinates.assign_coords({mapping_name: ((), np.int32(0), mapping)})
        coordinates.attrs = {"grid_mapping": mapping_name}

    steps, signed, periodic = {}, {}, []
    for name in array.dims:
        if roles[name] in ("x", "y", "z") and name in array.coords:
            geographic = bool(_words(array, name) & {"lon", "longitude", "lat", "latitude"})
            unit = standard_unit(array[name].attrs.get("units")) or (DEGREE if geographic else None)
            if step := regular_step(array[name].values):
                steps[name], signed[name] = (abs(step), unit), step
                if roles[name] == "x" and unit == DEGREE and spans_globe(step, array.sizes[name]):
                    periodic.append(name)
    plane = [name for role in "yx" for name in array.dims if roles[name] == role]
    depth = [name for name in array.dims if roles[name] == "z" and array.sizes[name] > 1]
    geo = _georeference(array, plane, signed, steps, mapping) if len(plane) == 2 else None
    return Origin(
        spatial=(*depth, *plane) if len(plane) == 2 else (),
        steps=steps,
        periodic=tuple(periodic),
        geo=geo,
        coordinates=coordinates if coordinates.coords else None,
    )


def _georeference(
    array: Any, plane: list[str], signed: dict[str, float], steps: dict[str, Any], mapping: Mapping[str, Any]
) -> Georeference | None:
    y, x = plane
    crs, unit = mapping.get("crs_wkt") or mapping.get("spatial_ref"), steps.get(x, (None, None))[1]
    if y in signed and x in signed:
        # A projection is in metres even where its coordinates are stored in kilometres.
        size = 1000 if crs and unit == "km" else 1
        left, top = (float(array[name].values[0]) - signed[name] / 2 for name in (x, y))
        transform = tuple(size * term for term in (signed[x], 0.0, left, 0.0, signed[y], top))
    elif "GeoTransform" in mapping and not (x in array.coords and y in array.coords):
        c, a, b, f, d, e = map(float, mapping["GeoTransform"].split())
        transform = (a, b, c, d, e, f)
    else:
        return None
    if not crs and unit == DEGREE and mapping.get("grid_mapping_name") in (None, "latitude_longitude"):
        crs = "EPSG:4326"
    return Georeference(y, x, crs, transform, unit) if crs or mapping else None


def output_coordinates(raster: Raster, job: Job, extra: str) -> Any:
    """Return an xarray Dataset of the coordinates to write; its attributes belong on the variable."""
    xarray, origin = require("xarray", extra), raster.origin
    job.warn_if_placed(raster, keeps=["geo", "coordinates"])
    if origin.geo and (origin.geo.gcps or origin.geo.rpcs):
        job.warn_lost("georeference by control points", ".tif")
    if origin.coordinates is None:
        grid = _coordinates_from_geometry(xarray, raster)
    else:
        ends = {each.attrs.get("bounds") for each in origin.coordinates.coords.values()}
        kept = [n for n, each in origin.coordinates.coords.items() if set(each.dims) <= set(raster.axes)]
        if job.kind == "probabilities":
            # The input's own classes, if it has any, need not be these.
            kept = [name for name in kept if "class" not in origin.coordinates[name].dims]
        kept += [n for k in kept if (n := origin.coordinates[k].attrs.get("bounds")) in origin.coordinates]
        grid = origin.coordinates.drop_vars(set(origin.coordinates.coords) - set(kept)).copy()
        grid = grid.reset_coords([name for name in kept if name in ends])
    bands = band_axis(raster)
    if bands is not None and raster.band_names:
        grid = grid.assign_coords({raster.axes[bands]: np.array(raster.band_names, object)})
    for each in grid.variables.values():
        each.attrs = {k: v for k, v in each.attrs.items() if k not in ("bounds", "climatology") or v in grid}
        if each.dtype.kind == "f" and np.isnan(each.attrs.get("_FillValue", np.nan)):
            each.attrs.pop("_FillValue", None)
            each.encoding = {"_FillValue": None}
    auxiliary = [name for name in grid.coords if name not in grid.dims]
    grid = grid.reset_coords()
    grid.attrs = {**grid.attrs, **({"coordinates": " ".join(auxiliary)} if auxiliary else {})}
    return grid


def _coordinates_from_geometry(xarray: Any, raster: Raster) -> Any:
    geo, sizes = raster.origin.geo, dict(zip(raster.axes, raster.data.shape, strict=True))
    if geo is None or geo.transform is None:
        units = {"units": raster.unit} if raster.unit else {}
        steps = zip(spatial_axes(raster), raster.spacing or (), strict=False)
        return xarray.Dataset(coords={n: (n, np.arange(sizes[n]) * step, units) for n, step in steps})
    a, b, c, d, e, f = geo.transform
    mapping = {"GeoTransform": " ".join(repr(float(term)) for term in (c, a, b, f, d, e))}
    if geo.crs:
        mapping |= {"crs_wkt": geo.crs, "spatial_ref": geo.crs}
    coordinates: dict[str, Any] = {"spatial_ref": ((), np.int32(0), mapping)}
    if b == d == 0:
        for name, axis, start, step, angle, unit in (
            (geo.column_axis, "x", c, a, "longitude", "degrees_east"),
            (geo.row_axis, "y", f, e, "latitude", "degrees_north"),
        ):
            attributes = {"standard_name": f"projection_{axis}_coordinate", "units": geo.unit or ""}
            if geo.unit == DEGREE:
                attributes = {"standard_name": angle, "units": unit}
            centres = start + step * (np.arange(sizes[name]) + 0.5)
            coordinates[name] = (name, centres, attributes | {"axis": axis.upper()})
    return xarray.Dataset(coords=coordinates, attrs={"grid_mapping": "spatial_ref"})


def output_variable(raster: Raster, job: Job) -> tuple[str, Windowed, dict[str, Any]]:
    """Return the name, values and attributes of the variable to write."""
    attributes, data = dict(raster.origin.attributes), raster.data
    if not {"valid_range", "valid_min", "valid_max", "missing_value"} & set(attributes):
        job.warn_if_masked(raster)
    if raster.scale and raster.offset:
        if len(set(raster.scale)) > 1 or len(set(raster.offset)) > 1:
            raise ValueError(f"{job.target} cannot hold a scale for each band. Write .tif.")
        attributes |= {"scale_factor": raster.scale[0], "add_offset": raster.offset[0]}
    if data.dtype in (bool, np.float16):
        data = Mapped(np.asarray, np.uint8 if data.dtype == bool else np.float32, data)
    return (
        raster.origin.name or ("probabilities" if job.kind == "probabilities" else "labels"),
        data,
        attributes,
    )


def output_chunks(raster: Raster) -> tuple[int, ...]:
    side, bands = 512 if len(spatial_axes(raster)) == 2 else 64, band_axis(raster)
    return tuple(1 if axis == bands else min(side, n) for axis, n in enumerate(raster.data.shape))
