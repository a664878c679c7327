"""Where the pixels of an xarray DataArray are, by the CF conventions and the habits of xarray's users."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.inputs.axes import TIME_NAMES
from bayesmorph.inputs.earth import crs_unit, pyproj
from bayesmorph.inputs.origin import Georeference, Origin, spans_globe
from bayesmorph.inputs.units import DEGREE, METRES, Step, standard_unit

IMPLIED_CRS = "EPSG:4326"  # of a longitude and latitude that name none
# Attributes that place an array: CF's, stackstac's and odc's, and that of GDAL's Zarr driver.
GRID_ATTRIBUTES = ("grid_mapping", "crs", "crs_wkt", "transform", "res", "AREA_OR_POINT", "_CRS")
_LONGITUDE = {"lon", "longitude", "degrees_east"}
_LATITUDE = {"lat", "latitude", "degrees_north"}
_ANGLES = _LONGITUDE | _LATITUDE
_ROTATED = {"rlon", "grid_longitude"}
_PRESSURES = {"pa", "hpa", "mbar", "millibar", "millibars", "dbar"}
_UNEVENNESS = 0.02  # of a step, which rounding to float32 may cause
_ELLIPSOID = {"semi_major_axis", "earth_radius", "horizontal_datum_name"}
_ROLE_WORDS = {
    "x": {"x", "geox", "column", "projection_x_coordinate", *_LONGITUDE, *_ROTATED},
    "y": {"y", "geoy", "row", "rlat", "grid_latitude", "projection_y_coordinate", *_LATITUDE},
    "z": {"z", "geoz", "slice", "depth", "height", "altitude", "lev", "level", "air_pressure"},
    "band": {"band", "bands", "channel", "channels", "c", "class", "wavelength", "rgb", "variable"},
    "time": set(TIME_NAMES),
}


def numbers(attribute: Any) -> list[Any]:
    """Return the numbers in an attribute, which some writers give as text; none if it holds other things."""
    if isinstance(attribute, str):
        attribute = attribute.split()
    elif isinstance(attribute, Iterable) and not isinstance(attribute, np.ndarray):
        attribute = list(attribute)
    try:
        values = np.ravel(attribute)
        # Adding zero fails for what is no number.
        values = values.astype(float) if values.dtype.kind == "U" else values + 0
        return list(values.tolist())
    except (TypeError, ValueError):
        return []


def _coordinate(array: Any, name: str) -> Any:
    """Return the variable that places an axis: its own, or else a longitude or latitude along it. Or None."""
    variables = array.coords.variables
    own = variables.get(name)
    if own is not None and (own.dims != (name,) or _stated_words(own) or own.dtype.kind not in "iu"):
        return own
    for other, variable in variables.items():
        if variable.dims == (name,) and {str(other).lower(), *_stated_words(variable)} & _ANGLES:
            return variable if _stated_words(variable) else own
    return own


def _stated_words(variable: Any) -> set[str]:
    """Return what a coordinate's attributes say that it is, in the spelling of `_ROLE_WORDS`."""
    if variable is None:
        return set()
    attributes = {**variable.encoding, **variable.attrs}
    words = {
        str(attributes[key]).lower()
        for key in ("axis", "standard_name", "_CoordinateAxisType")
        if key in attributes
    }
    units = str(attributes.get("units", "")).strip().lower()
    if re.fullmatch(r"degrees?[_ ]?e(ast)?", units):
        words.add("degrees_east")
    if re.fullmatch(r"degrees?[_ ]?n(orth)?", units):
        words.add("degrees_north")
    if " since " in units or "calendar" in attributes or variable.dtype.kind == "M":
        words.add("time")
    if "positive" in attributes or units in _PRESSURES:
        words.add("z")
    return words


def _words(array: Any, name: str) -> set[str]:
    """Return an axis's name, and what its coordinate's attributes say that it is."""
    return {str(name).lower(), *_stated_words(_coordinate(array, name))}


def role(array: Any, name: str) -> str | None:
    """Return "x", "y", "z", "band" or "time" for an axis, or None. Its attributes outrank its name."""
    for words in _stated_words(_coordinate(array, name)), {str(name).lower()}:
        for found, known in _ROLE_WORDS.items():
            if words & known:
                return found
    return None


def is_on_earth(coordinates: Any) -> bool:
    """Say whether a Dataset of coordinates, or None, has a projection, or latitudes along some axis."""
    if coordinates is None:
        return False
    latitudes = [name for name in coordinates.coords if _words(coordinates, name) & _LATITUDE]
    return "grid_mapping" in coordinates.attrs or any(coordinates[name].ndim for name in latitudes)


def mapping_path(array: Any) -> str:
    """Return the variable that holds the projection. The long form lists several: `crs: x y  b: lat lon`."""
    text = str(array.attrs.get("grid_mapping") or array.encoding.get("grid_mapping") or "spatial_ref")
    words = text.replace(":", ": ").replace(" :", ":").split()
    name = words[0].removesuffix(":")
    for word in words:
        if word in array.dims:
            return name
        name = word[:-1] if word.endswith(":") else name
    return words[0].removesuffix(":")


def describe_grid(array: Any) -> Origin:
    """Return where an array's pixels lie. Its grid mapping must be a coordinate, as it is from rioxarray."""
    roles = {name: role(array, name) for name in array.dims}
    coordinates = array.coords.to_dataset()
    mapping_name = posixpath.basename(mapping_path(array))
    mapping = coordinates[mapping_name].attrs if mapping_name in coordinates else {}
    coordinates.attrs = {"grid_mapping": mapping_name} if mapping else {}
    of_space = {name: _step(array, name) for name in array.dims if roles[name] not in ("band", "time")}
    signed = {name: step for name, step in of_space.items() if step}
    plane = [name for wanted in "yx" for name in array.dims if roles[name] == wanted]
    depth = [name for name in array.dims if roles[name] == "z" and array.sizes[name] > 1]
    geo = _georeference(array, plane, signed, mapping) if len(plane) == 2 else None
    steps = {name: (abs(size), unit) for name, (size, unit) in signed.items()}
    if geo:
        # A step in kilometres stays so. One in radians, or in no stated unit, takes the projection's.
        lengths = [name for name, (_, unit) in steps.items() if unit in METRES]
        steps |= {name: step for name, step in geo.steps().items() if name not in lengths}
    periodic = [
        name
        for name, (size, unit) in steps.items()
        if roles[name] == "x" and unit == DEGREE and spans_globe(size, array.sizes[name])
    ]
    return Origin(
        spatial=(*depth, *plane) if len(plane) == 2 else (),
        time=next((name for name in array.dims if roles[name] == "time"), None),
        steps=steps,
        periodic=tuple(periodic),
        geo=geo,
        coordinates=coordinates,
    )


def _step(array: Any, name: str) -> Step | None:
    """Return the signed step of an axis's coordinate, or None unless it is evenly spaced."""
    coordinate = _coordinate(array, name)
    if coordinate is None or coordinate.dtype.kind not in "iuf":
        return None
    is_angle = _words(array, name) & _ANGLES
    unit = standard_unit(coordinate.attrs.get("units")) or (DEGREE if is_angle else None)
    # Longitudes may start anywhere, and jump by a turn.
    step = _regular_step(np.unwrap(coordinate.values, period=360) if unit == DEGREE else coordinate.values)
    return (step, unit) if step else None


def _regular_step(coordinates: NDArray[Any]) -> float | None:
    """Return the signed step between coordinates, if they are evenly spaced but for rounding."""
    if coordinates.size < 2:
        return None
    even, step = np.linspace(float(coordinates[0]), float(coordinates[-1]), coordinates.size, retstep=True)
    return float(step) if step and np.abs(coordinates - even).max() <= _UNEVENNESS * abs(step) else None


def _georeference(
    array: Any, plane: list[str], signed: Mapping[str, Step], mapping: Mapping[str, Any]
) -> Georeference | None:
    y, x = plane
    stored_unit = signed[x][1] if x in signed else None
    crs = _crs(array, mapping, stored_unit)
    unit = crs_unit(crs) if crs else stored_unit
    stated = _stated_transform(array, mapping)
    if y in signed and x in signed:
        width, height = signed[x][0], signed[y][0]
        left, top = (float(_coordinate(array, name).values[0]) for name in (x, y))
        if "GeoTransform" in mapping or not _are_corners(left, top, width, height, stated):
            left, top = left - width / 2, top - height / 2
        factor = _unit_factor(unit, stored_unit, crs)
        transform = tuple(factor * term for term in (width, 0.0, left, 0.0, height, top))
    elif stated and not (x in array.coords and y in array.coords):
        transform = stated
    else:
        return None
    if crs:
        return Georeference(y, x, crs.to_wkt(), transform, unit)
    is_rotated = _words(array, x) & _ROTATED or _is_projected(mapping)
    if unit == DEGREE and not is_rotated:
        return Georeference(y, x, IMPLIED_CRS, transform, unit)
    return Georeference(y, x, None, transform, unit) if mapping or stated else None


def _is_projected(mapping: Mapping[str, Any]) -> bool:
    return bool(mapping.get("grid_mapping_name", "latitude_longitude") != "latitude_longitude")


def _stated_transform(array: Any, mapping: Mapping[str, Any]) -> tuple[float, ...] | None:
    """Return the transform in the attributes, in rasterio's order of terms, or None."""
    of_gdal = numbers(mapping.get("GeoTransform"))
    if len(of_gdal) == 6:
        c, a, b, f, d, e = of_gdal
        return a, b, c, d, e, f
    of_affine = numbers(array.attrs.get("transform"))  # which may have a third row
    return tuple(of_affine[:6]) if len(of_affine) in (6, 9) else None


def _are_corners(left: float, top: float, width: float, height: float, stated: Any) -> bool:
    """Say whether the coordinates are pixels' corners, as stackstac's are, by the `stated` transform."""
    if stated is None or not np.allclose([abs(width), abs(height)], [abs(stated[0]), abs(stated[4])]):
        return False
    pixels = np.array([(left - stated[2]) / width, (top - stated[5]) / height])
    return bool(np.abs(pixels - np.rint(pixels)).max() < 0.25)


def _unit_factor(unit: str | None, stored_unit: str | None, crs: Any) -> float:
    """Return the factor that takes coordinates from their stored unit to that of the CRS."""
    if crs and stored_unit in ("rad", "radian", "radians"):
        # A geostationary satellite's scan angles, which PROJ takes times its height.
        return float(crs.to_cf().get("perspective_point_height", np.rad2deg(1)))
    return METRES[stored_unit] / METRES[unit] if unit in METRES and stored_unit in METRES else 1.0


def _crs(array: Any, mapping: Mapping[str, Any], stored_unit: str | None) -> Any:
    """Return a pyproj CRS, or None if there is none that PROJ knows."""
    attributes = array.attrs
    gdal = attributes.get("_CRS", {})
    texts = (
        *(mapping.get(key) for key in ("crs_wkt", "spatial_ref")),
        *(attributes.get(key) for key in ("crs_wkt", "crs")),
        *(gdal.get(key) for key in ("wkt", "url")),
    )
    sources: list[Any] = [str(text) for text in texts if text]
    if _is_projected(mapping) or _ELLIPSOID & set(mapping):
        # Tuples and plain values, since the terms are the key of a cache.
        terms = {key: tuple(v) if np.ndim(v) else np.asarray(v).item() for key, v in mapping.items()}
        # CF gives these in the coordinates' unit, and PROJ takes metres.
        for key in {"false_easting", "false_northing"} & set(terms):
            terms[key] = float(np.ravel(terms[key])[0]) * METRES.get(stored_unit, 1.0)
        sources.append(tuple(terms.items()))
    return next(filter(None, map(_parsed, sources)), None)


@lru_cache(32)
def _parsed(source: str | tuple[tuple[str, Any], ...]) -> Any:
    """Return the CRS of a text or of CF's terms, or None. PROJ may search for a good part of a second."""
    with suppress(pyproj().exceptions.CRSError, KeyError):
        return pyproj().CRS(source) if isinstance(source, str) else pyproj().CRS.from_cf(dict(source))
    return None
