"""Shapes and their classes from GeoJSON, a GeoPackage, a shapefile, a CSV of points or a GeoDataFrame."""

import itertools
import json
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import FileError, decoding, require
from bayesmorph.inputs.earth import pyproj
from bayesmorph.inputs.shapes import Shapes, is_geo_data_frame, shapely
from bayesmorph.inputs.values import codes_by_name
from bayesmorph.io.tables import WHOLE_NUMBER, find_column, read_sheet, tidy

# How the files that GDAL reads start. It goes by the content, and would follow a disguised file's links.
_SIGNATURES = {".gpkg": b"SQLite format 3", ".shp": b"\0\0'\n"}
_GEOJSON = (".geojson", ".json")
_TABLES = (".csv", ".tsv")
_DEGREES = "EPSG:4326"
# The titles of a table's columns of coordinates, with the CRS that they imply. The first pair found is used.
_COORDINATE_TITLES = (
    ("longitude|long|lon|lng|decimallongitude", "latitude|lat|decimallatitude", _DEGREES),
    ("x|easting|point_x|xcoord", "y|northing|point_y|ycoord", None),
)
_QUPATH_FIELD = "classification"
_TOTAL = re.compile(r"(grand )?total:?|sum:?", re.IGNORECASE)
_MOST_LISTED = 20


def is_vector(source: Any) -> bool:
    """Say whether a path or an object holds shapes. A GeoPackage may hold a raster instead."""
    if is_geo_data_frame(source):
        return True
    suffix = Path(source).suffix.lower()
    if suffix != ".gpkg":
        return suffix in (*_SIGNATURES, *_GEOJSON, *_TABLES)
    try:
        return bool(_layers(Path(source)))
    except FileError:
        return False


def read_shapes(source: Any, layer: str | None, field: str | None = None, *, classes: bool = False) -> Shapes:
    """Return the shapes of a file or a GeoDataFrame and, if their `classes` are wanted, the `field`."""
    if is_geo_data_frame(source):
        if not classes:
            return Shapes.of_frame(source)
        fields = [name for name in getattr(source, "columns", ()) if name != source.geometry.name]
        name = fields[_find_field("The GeoDataFrame", fields, field)]
        return Shapes.of_frame(source, source[name].to_numpy(object, na_value=None))
    path = Path(source)
    if path.suffix.lower() in _TABLES:
        return _read_table(path, field, classes)
    if path.suffix.lower() in _GEOJSON:
        return _read_geojson(path, field, classes)
    return _read_with_gdal(path, layer, field, classes)


def _wrong_suffix(path: Path) -> FileError:
    return FileError(f"{path} is not what its suffix says: give GeoJSON, a GeoPackage or a shapefile.")


def _layers(path: Path) -> list[str]:
    pyogrio = require("pyogrio", "geo")
    signature = _SIGNATURES[path.suffix.lower()]
    with path.open("rb") as file:
        if file.read(len(signature)) != signature:
            raise _wrong_suffix(path)
    with decoding(path):
        return [name for name, geometry in pyogrio.list_layers(path) if geometry]


def _listed(names: Sequence[Any]) -> str:
    shown = ", ".join(map(repr, names[:_MOST_LISTED]))
    return shown if len(names) <= _MOST_LISTED else f"{shown}, …"


def _find_field(name: str, fields: list[str], field: str | None) -> int:
    """Return the index of the field that holds the class. Its name may be in other capitals."""
    wanted = field or _QUPATH_FIELD
    if wanted in fields:
        return fields.index(wanted)
    alike = [at for at, each in enumerate(fields) if str(each).strip().lower() == wanted.lower()]
    if len(alike) == 1:
        return alike[0]
    missing = "" if field is None else f"has no field {field!r}, but "
    held = f"has the fields {_listed(fields)}" if fields else "has no fields at all"
    raise FileError(
        f"{name} {missing}{held}. Name the one that holds the class: class_field= / --class-field."
    )


def _read_with_gdal(path: Path, layer: str | None, field: str | None, classes: bool) -> Shapes:
    pyogrio = require("pyogrio", "geo")
    layers = _layers(path)
    if len(layers) > 1 and layer not in layers:
        raise FileError(f"{path} has the layers {_listed(layers)}. Pick one with layer= / --layer.")
    layer = layers[0] if len(layers) == 1 else layer
    with decoding(path):
        about, _, encoded, columns = pyogrio.raw.read(path, layer, force_2d=True, datetime_as_string=True)
        geometries = shapely().from_wkb([] if encoded is None else encoded, on_invalid="fix")
    values = None
    if classes and len(geometries):
        values = columns[_find_field(str(path), about["fields"].tolist(), field)]
    return Shapes.of(str(path), geometries, about["crs"], values)


def _read_geojson(path: Path, field: str | None, classes: bool) -> Shapes:
    """Read it without GDAL, which drops a faulty feature in silence, and cannot tell if a CRS is stated."""
    content = path.read_bytes()
    with decoding(path):
        try:
            document = json.loads(content, object_hook=_with_arrays)
        except json.JSONDecodeError as error:
            if error.doc[: error.pos].strip():
                raise
            raise _wrong_suffix(path) from None
        if isinstance(document, list):
            document = {"features": document}  # as QuPath exports it
        # A file may also be one feature, or a bare geometry.
        as_feature = document if "geometry" in document else {"geometry": document}
        features = document.get("features", [as_feature])
        with np.errstate(invalid="ignore"):
            parsed = [_geometry(path, number, each) for number, each in enumerate(features, 1)]
            geometries = shapely().force_2d(np.array(parsed, object))
        properties = [feature.get("properties") or {} for feature in features]
        crs = _stated_crs(document.get("crs"))
    values = None
    if classes and features:
        fields = list(dict.fromkeys(name for each in properties for name in each))
        name = fields[_find_field(str(path), fields, field)]
        values = np.fromiter((each.get(name) for each in properties), object)
    shapes = Shapes.of(str(path), geometries, crs, values)
    if crs not in (None, _DEGREES):
        return shapes
    if not shapes.could_be_degrees():
        return replace(shapes, crs=None)
    return replace(shapes, crs=_DEGREES, is_implied=crs is None)


def _with_arrays(member: dict[str, Any]) -> dict[str, Any]:
    """Return a JSON object with any rings as arrays. A list for each point slows the garbage collector."""
    with suppress(LookupError, TypeError, ValueError):  # A faulty shape is reported with its number.
        if member.get("type") == "Polygon":
            member["coordinates"] = list(map(np.array, member["coordinates"]))
        elif member.get("type") == "MultiPolygon":
            member["coordinates"] = [list(map(np.array, rings)) for rings in member["coordinates"]]
    return member


def _geometry(path: Path, number: int, feature: Mapping[str, Any]) -> Any:
    """Return a feature's geometry, or None if it states that it has none."""
    library = shapely()
    try:
        return feature["geometry"] and library.geometry.shape(feature["geometry"])
    except (AttributeError, LookupError, TypeError, ValueError, library.errors.ShapelyError) as error:
        raise FileError(
            f"Feature {number} of {path} is no GeoJSON shape ({error}). Mend or delete it."
        ) from None


def _stated_crs(member: Mapping[str, Any] | None) -> str | None:
    """Return the CRS in the member that GeoJSON had before 2016, and that GIS programs still write."""
    if not member:
        return None
    named = member["properties"]
    crs = pyproj().CRS(named.get("name") or named["code"])
    return _DEGREES if crs.equals(_DEGREES, ignore_axis_order=True) else str(crs.to_wkt())


def _read_table(path: Path, field: str | None, classes: bool) -> Shapes:
    needed = "one column each for longitude and latitude, or for x and y in the image's CRS"
    sheet = read_sheet(path, _coordinate_columns, needed)
    found = _coordinate_columns(sheet.titles)
    assert found is not None
    columns, crs = found
    values = None
    if classes:
        of_class = _find_field(str(path), sheet.titles, field)
        values = np.array([row[of_class] for row in sheet.rows.values()], object)
    points = np.empty((len(sheet.rows), 2))
    for point, (number, row) in zip(points, sheet.rows.items(), strict=True):
        line = f"Line {number} of {path}"
        if _TOTAL.fullmatch(row[0].strip()):
            raise FileError(f"{line} is a total, not a point. Delete it.")
        for axis, column in enumerate(columns):
            point[axis] = _coordinate(row[column], sheet.delimiter, line, sheet.titles[column])
    return Shapes.of(str(path), shapely().points(points), crs, values)


def _coordinate_columns(titles: list[str]) -> tuple[tuple[int, int], str | None] | None:
    """Return the two columns of coordinates and the CRS that they imply, or None if there are none."""
    for x, y, crs in _COORDINATE_TITLES:
        across, down = find_column(titles, x), find_column(titles, y)
        if across is not None and down is not None:
            return (across, down), crs
    return None


def _coordinate(cell: str, delimiter: str, line: str, title: str) -> float:
    # Where commas do not part the cells, they are decimal commas.
    text = cell if delimiter == "," else cell.replace(",", ".")
    text = text.replace("−", "-")  # the minus sign of typeset text
    with suppress(ValueError):
        if math.isfinite(float(text)):
            return float(text)
    raise FileError(f"{line} has {cell!r} for {title.strip()}. Give a plain number, or delete the line.")


def _class_text(value: Any) -> str:
    """Return a field's value as text, empty if it is missing. QuPath nests a class's name in an object."""
    if isinstance(value, str) and value.startswith("{") and value.endswith("}") and '"name' in value:
        value = json.loads(value)
    if isinstance(value, Mapping):
        value = value.get("name") or ": ".join(value.get("names", ()))
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(int(value))
    return tidy(str(value))


def _warn_of_spellings(names: Sequence[str], source: str) -> None:
    """Point out names that may be one class typed in two ways. They may also be two, as Qa and QA are."""
    first_spelling: dict[str, str] = {}
    for name in names:
        other = first_spelling.setdefault(normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name:
            warnings.warn(f"{other!r} and {name!r} in {source} are taken for two classes", stacklevel=2)


def classes_of(shapes: Shapes, known: Mapping[int, str]) -> tuple[NDArray[Any], dict[int, str]]:
    """Return each shape's code, and the codes' names. Names that are not `known` count on, sorted."""
    assert shapes.values is not None
    values = shapes.values.tolist()
    texts = [_class_text(value) for value in values]
    if "" in texts:
        raise FileError(
            f"In {shapes.name}, {texts.count('')} of {len(texts)} shapes have no class. "
            "Fill it in, or delete them."
        )
    distinct = sorted(set(texts))
    codes = {text: int(found[1]) for text in distinct if (found := WHOLE_NUMBER.fullmatch(text))}
    others = [text for text in distinct if text not in codes or abs(codes[text]) > 2**53]
    if others and all(isinstance(value, int | float) for value in values):
        raise FileError(f"The classes in {shapes.name} must be whole numbers or text, not {others[0]}.")
    names = {}
    if others:
        if codes:
            warnings.warn(
                f"the class {others[0]!r} in {shapes.name} is no whole number, so its other classes, such as "
                f"{next(iter(codes))!r}, are names and not codes",
                stacklevel=2,
            )
        _warn_of_spellings(distinct, shapes.name)
        codes = codes_by_name(distinct, known)
        new = [text for text in distinct if text not in codes]
        codes |= zip(new, itertools.count(max(known, default=0) + 1))
        names = {code: text for text, code in codes.items()}
    lowest, highest = min(codes.values()), max(codes.values())
    smallest = np.result_type(np.min_scalar_type(lowest), np.min_scalar_type(highest))
    # Of a signed type and uint64, NumPy makes a float.
    dtype = smallest if smallest.kind in "iu" else np.dtype(np.int64)
    return np.array([codes[text] for text in texts], dtype), names
