"""Points, lines and polygons from a vector file, drawn on an image's grid."""

import itertools
import warnings
from codecs import BOM_UTF8
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import FileError, decoding, require
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Box, Windowed, indices, mapped
from bayesmorph.inputs.axes import spatial_axes, spatial_shape
from bayesmorph.inputs.earth import crs_name, pyproj
from bayesmorph.inputs.origin import Georeference, origin_of
from bayesmorph.inputs.units import DEGREE

# How each format's files start. GDAL goes by the content, and would follow a disguised file's links.
SIGNATURES = {".geojson": b"{", ".json": b"{", ".gpkg": b"SQLite format 3", ".shp": b"\0\0'\n"}
BLOCK = 1024  # Shapes are drawn in fixed blocks, so that rounding does not depend on the window.
_MOST_LISTED = 20


def is_vector(path: Path) -> bool:
    """A GeoPackage may hold a raster instead."""
    if path.suffix.lower() != ".gpkg":
        return path.suffix.lower() in SIGNATURES
    try:
        return bool(_layers(path))
    except FileError:
        return False


def _layers(path: Path) -> list[str]:
    pyogrio = require("pyogrio", "geo")
    with path.open("rb") as file:
        if not file.read(1024).removeprefix(BOM_UTF8).lstrip().startswith(SIGNATURES[path.suffix.lower()]):
            raise FileError(f"{path} is not what its suffix says: give GeoJSON, a GeoPackage or a shapefile.")
    with decoding(path):
        return [name for name, geometry in pyogrio.list_layers(path) if geometry]


def _listed(names: Any) -> str:
    return ", ".join(map(repr, names[:_MOST_LISTED])) + ", …" * (len(names) > _MOST_LISTED)


@dataclass(frozen=True, eq=False)
class Shapes:
    """Shapely `geometries` in a `crs`, if the file states one, and the `values` of one of their fields."""

    path: Path
    geometries: NDArray[Any]
    crs: str | None
    values: NDArray[Any] | None

    @classmethod
    def read(cls, path: Path, layer: str | None, field: str | None, *, needs_field: bool) -> "Shapes":
        pyogrio, shapely, layers = require("pyogrio", "geo"), require("shapely", "geo"), _layers(path)
        if len(layers) > 1 and layer not in layers:
            raise FileError(f"{path} has the layers {_listed(layers)}. Pick one with layer= / --layer.")
        with decoding(path):
            about, _, encoded, columns = pyogrio.raw.read(
                path, layer=layers[0] if len(layers) == 1 else layer, force_2d=True, datetime_as_string=True
            )
            geometries = shapely.from_wkb([] if encoded is None else encoded, on_invalid="fix")
        is_shape, fields = shapely.get_num_coordinates(geometries) > 0, about["fields"].tolist()
        if not is_shape.any():
            raise FileError(f"{path} holds no shapes.")
        if empty := np.count_nonzero(~is_shape):
            warnings.warn(f"{empty} of the {len(is_shape)} features in {path} have no shape", stacklevel=2)
        if needs_field and field not in fields:
            missing = "" if field is None else f"has no field {field!r}, but "
            held = f"has the fields {_listed(fields)}" if fields else "has no fields at all"
            raise FileError(
                f"{path} {missing}{held}. Name the one that holds the class: class_field= / --class-field."
            )
        values = columns[fields.index(field)][is_shape] if needs_field else None
        return cls(path, geometries[is_shape], about["crs"], values)

    def classes(self, known: Mapping[int, str]) -> tuple[NDArray[np.int64], dict[int, str]]:
        """Each shape's code, and the codes' names. Texts that are not `known` count on, in sorted order."""
        assert self.values is not None
        texts = [
            "" if value is None or value != value else normalize("NFC", str(value).strip())
            for value in self.values.tolist()
        ]
        if blank := texts.count(""):
            raise FileError(
                f"In {self.path}, {blank} of {len(texts)} shapes have no class. Fill it in, or delete them."
            )
        if self.values.dtype.kind not in "biuf" and not all(
            text.removeprefix("-").isdecimal() for text in texts
        ):
            codes = {name: code for code, name in known.items()}
            codes |= zip(sorted(set(texts) - set(codes)), itertools.count(max(known, default=0) + 1))
            return np.array([codes[text] for text in texts]), {codes[text]: text for text in set(texts)}
        numbers = self.values if self.values.dtype.kind in "biuf" else np.array(texts, float)
        if (odd := numbers[(numbers % 1 != 0) | (np.abs(numbers) > 2**53)]).size:
            raise FileError(f"The classes in {self.path} must be whole numbers or text, not {odd[0]:g}.")
        return numbers.astype(np.int64), {}

    def in_pixels(self, geo: Georeference | None) -> NDArray[Any]:
        """The geometries with x as the column and y as the row, from the image's corner.

        One that the image's CRS cannot hold becomes None.
        """
        # GeoJSON is taken for longitude and latitude by default, but annotation tools write pixels in it.
        is_placed = self.crs is not None and not self.path.suffix.lower().endswith("json")
        if geo is None and not is_placed:
            return self.geometries
        if geo is None or geo.transform is None or (is_placed and not geo.crs):
            raise FileError(f"{self.path} lies on a map, but the image has no CRS and grid to place it by.")
        matrix, transformer = np.reshape(geo.transform, (2, 3)), None
        if self.crs and geo.crs:
            transformer = pyproj().Transformer.from_crs(self.crs, geo.crs, always_xy=True)

        shapely = require("shapely", "geo")
        points, owners = shapely.get_coordinates(self.geometries, return_index=True)
        points = np.column_stack(transformer.transform(*points.T)) if transformer else points
        lost = owners[~np.isfinite(points).all(axis=1)]
        pixels = (np.nan_to_num(points, posinf=0, neginf=0) - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T
        moved: NDArray[Any] = shapely.set_coordinates(self.geometries.copy(), pixels)
        moved[lost] = None
        return moved


class Drawing(Windowed):
    """At each pixel the number of the last shape that covers it, or 0. The shapes are in pixels."""

    def __init__(self, geometries: NDArray[Any], numbers: NDArray[Any], shape: tuple[int, int]) -> None:
        super().__init__(shape, np.int32, (BLOCK, BLOCK))
        self.geometries, self.numbers = geometries, numbers
        self.bounds = require("shapely", "geo").bounds(geometries)

    def window(self, box: Box) -> NDArray[Any]:
        rows, columns = (np.array(indices(part)) for part in box)
        out = np.empty((len(rows), len(columns)), self.dtype)
        for j, i in itertools.product(set((rows // BLOCK).tolist()), set((columns // BLOCK).tolist())):
            down = slice(*rows.searchsorted([j * BLOCK, (j + 1) * BLOCK]))
            across = slice(*columns.searchsorted([i * BLOCK, (i + 1) * BLOCK]))
            block = _drawn_block(self, j * BLOCK, i * BLOCK)
            out[down, across] = block[rows[down] % BLOCK][:, columns[across] % BLOCK]
        return out


# A fit reads many small windows, and neighbouring tiles share their blocks.
@lru_cache(maxsize=8)
def _drawn_block(drawing: Drawing, top: int, left: int) -> NDArray[Any]:
    block = np.zeros(np.minimum(BLOCK, np.subtract(drawing.shape, (top, left))), drawing.dtype)
    low, high = drawing.bounds[:, :2], drawing.bounds[:, 2:]
    if (near := ((high >= (left, top)) & (low <= (left + BLOCK, top + BLOCK))).all(axis=1)).any():
        require("rasterio.features", "geo").rasterize(
            zip(drawing.geometries[near], drawing.numbers[near].tolist(), strict=True),
            out=block,
            transform=require("rasterio", "geo").Affine.translation(left, top),
        )
    return block


def draw(shapes: Shapes, like: Raster, codes: NDArray[Any]) -> Raster:
    """A windowed raster on one plane of `like`: each shape's code, and 0 with the mask False elsewhere."""
    shapely, geo = require("shapely", "geo"), origin_of(like).geo
    sizes = dict(zip(spatial_axes(like), spatial_shape(like), strict=True))
    unplaced = ("y", "x") if {"y", "x"} <= set(sizes) else tuple(sizes)[-2:]
    axes = (geo.row_axis, geo.column_axis) if geo else unplaced
    shape, geometries = (sizes[axes[0]], sizes[axes[1]]), shapes.in_pixels(geo)
    numbers = np.arange(1, len(geometries) + 1)
    if geo and geo.transform and geo.unit == DEGREE:
        # A grid's longitudes may start anywhere.
        turn = np.linalg.solve(np.reshape(geo.transform, (2, 3))[:, :2], [360, 0])
        turns = [shapely.transform(geometries, lambda points, n=n: points + n * turn) for n in (-1, 0, 1)]
        geometries, numbers = np.column_stack(turns).ravel(), numbers.repeat(3)
    hits = np.isfinite(shapely.bounds(geometries)).all(axis=1)
    hits[hits] = shapely.intersects(shapely.box(0, 0, shape[1], shape[0]), geometries[hits])
    _report_misses(shapes, len(np.unique(numbers[hits])), geo, shape)
    geometries, numbers = geometries[hits], numbers[hits]
    # A polygon marks the pixels whose centres it holds, so one smaller than a pixel might mark none.
    tiny = (shapely.get_dimensions(geometries) == 2) & (shapely.area(geometries) < 1)
    geometries[tiny] = shapely.centroid(geometries[tiny])
    drawing, table = Drawing(geometries, numbers, shape), np.concatenate([np.zeros(1, codes.dtype), codes])
    origin = replace(origin_of(like).without_values(), paths=(shapes.path,))
    return Raster(
        mapped(table.take, table.dtype, drawing), axes, mask=mapped(np.asarray, bool, drawing), origin=origin
    )


def _report_misses(shapes: Shapes, hits: int, geo: Georeference | None, shape: tuple[int, int]) -> None:
    def extent(corners: NDArray[Any], crs: str | None) -> str:
        (left, bottom), (right, top) = corners.min(axis=0), corners.max(axis=0)
        system = f" in {crs_name(crs)}" if crs else ""
        return f"x {left:.9g} to {right:.9g}, y {bottom:.9g} to {top:.9g}{system}"

    if not hits:
        corners = np.array(list(itertools.product((0, shape[1]), (0, shape[0]), [1])))
        matrix = np.reshape(geo.transform, (2, 3)) if geo and geo.transform else np.eye(2, 3)
        own = require("shapely", "geo").total_bounds(shapes.geometries).reshape(2, 2)
        theirs = extent(own, shapes.crs if geo else None)
        its = extent(corners @ matrix.T, geo.crs if geo else "pixels")
        raise FileError(
            f"The shapes in {shapes.path} miss the image: they span {theirs}, but it spans {its}. "
            "Check that both state the right CRS."
        )
    if (count := len(shapes.geometries)) > hits:
        warnings.warn(f"{count - hits} of the {count} shapes in {shapes.path} miss the image", stacklevel=2)
