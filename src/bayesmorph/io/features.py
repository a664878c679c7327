"""Writing shapes with a table of their attributes, for a GIS or for QuPath."""

import json
import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bayesmorph.core.guards import encoding, require
from bayesmorph.inputs.earth import crs_name, pyproj
from bayesmorph.inputs.shapes import Geometries, shapely
from bayesmorph.io.tables import Columns
from bayesmorph.results.staging import atomic

_DRIVERS = {".gpkg": "GPKG", ".shp": "ESRI Shapefile", ".geojson": "GeoJSON", ".json": "GeoJSON"}


def is_feature_file(path: Path) -> bool:
    """Say whether a path has the suffix of a vector format that can be written."""
    return path.suffix.lower() in _DRIVERS


def write_features(
    path: Path,
    geometries: Geometries,
    geometry_type: str,
    table: Columns,
    crs: str | None,
    overwrite: bool,
    colours: Mapping[int, str] | None = None,
) -> None:
    """Write a feature for each row. With the `colours` of its labels, QuPath takes each for a detection."""
    driver = _DRIVERS[path.suffix.lower()]
    with atomic(path, overwrite=overwrite) as staged:
        if driver == "GeoJSON":
            if crs is None:
                _write_plain_geojson(staged, geometries, table, colours)
                return
            crs = _by_authority(crs, path)
        pyogrio = require("pyogrio", "geo")
        with encoding(path, pyogrio.errors.DataSourceError), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.raw.write(
                staged,
                shapely().to_wkb(geometries),
                list(table.values()),
                list(table),
                driver=driver,
                geometry_type=geometry_type,
                crs=crs,
                promote_to_multi=geometry_type.startswith("Multi"),
            )


def _by_authority(crs: str, path: Path) -> str:
    """Return a CRS as a code such as "EPSG:32633". GeoJSON drops any other, and then passes for degrees."""
    authority = pyproj().CRS(crs).to_authority()
    if authority is None:
        raise ValueError(f"{path} cannot hold the CRS {crs_name(crs)!r}, which has no code. Write .gpkg.")
    return ":".join(authority)


def _write_plain_geojson(
    path: Path, geometries: Geometries, table: Columns, colours: Mapping[int, str] | None
) -> None:
    rows = zip(*(np.asarray(column, object) for column in table.values()), strict=True)
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        separator = "\n"
        for geometry, row in zip(shapely().to_geojson(geometries), rows, strict=True):
            # JSON has no NaN.
            properties = {title: cell for title, cell in zip(table, row, strict=True) if not _is_nan(cell)}
            if colours is not None:
                properties |= _qupath_properties(properties, colours)
            file.write(f'{separator}{{"type": "Feature", "geometry": {geometry}, ')
            file.write(f'"properties": {json.dumps(properties)}}}')
            separator = ",\n"
        file.write("\n]}\n")


def _is_nan(cell: Any) -> bool:
    return isinstance(cell, float) and math.isnan(cell)


def _qupath_properties(row: Mapping[str, Any], colours: Mapping[int, str]) -> dict[str, Any]:
    """Return an object's kind, class and measurements under the keys that QuPath reads."""
    label = row["label"]
    return {
        "objectType": "detection",
        "classification": {
            "name": row.get("name") or str(label),
            "color": list(bytes.fromhex(colours[label][1:])),
        },
        "measurements": {title: float(cell) for title, cell in row.items() if not isinstance(cell, str)},
    }
