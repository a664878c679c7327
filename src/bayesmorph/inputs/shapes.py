"""Points, lines and polygons, and where they lie on an image's grid.

An edge is straight in the shapes' own CRS, so it is cut into short pieces before it is moved to the image. A
polygon that this would tear, as across the seam of a world map, is found the other way round: each pixel's
centre is moved to the polygon's CRS.
"""

import itertools
import sys
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import FileError, require
from bayesmorph.inputs.cf_grid import is_on_earth
from bayesmorph.inputs.earth import PixelMap, crs_name, pyproj
from bayesmorph.inputs.origin import Georeference, Origin

Geometries = NDArray[Any]  # of Shapely's
POINT, LINE, POLYGON = 0, 1, 2  # Shapely's dimensions
_FIRST_COLLECTION_TYPE = 4  # Shapely's ids of types, from MultiPoint on
# These lengths are in pixels.
_MOST_BEND = 0.1  # of a short piece of an edge; beyond it a polygon is drawn by the pixels' centres
_STRAIGHT = 0.01  # A line that bends less is drawn as if it had not been cut.
# A cap round a pole has a slit along the date line, which may run exactly through the pixels' centres.
_OFF_CENTRE = np.array([7e-5, 3e-5])
_CITY_IN_DEGREES = 2  # Shapes in degrees that were taken for pixels would mostly span less.


def shapely() -> Any:
    return require("shapely", "geo")


def is_geo_data_frame(value: object) -> bool:
    geopandas = sys.modules.get("geopandas")
    return geopandas is not None and isinstance(value, geopandas.GeoDataFrame | geopandas.GeoSeries)


@dataclass(frozen=True, eq=False)
class Shapes:
    """Geometries that are not empty, the `name` of their source, and the `values` of one of their fields.

    `crs` is None if the source states none. It `is_implied` by GeoJSON, whose coordinates should be degrees,
    although annotation tools write pixels in it.
    """

    name: str
    geometries: Geometries
    crs: str | None
    values: NDArray[Any] | None = None
    is_implied: bool = False

    @classmethod
    def of(cls, name: str, geometries: Geometries, crs: str | None, values: Any = None) -> "Shapes":
        """Leave out the features without a shape, and take an undefined CRS for none."""
        is_shape = shapely().get_num_coordinates(geometries) > 0
        if not is_shape.any():
            raise FileError(f"{name} holds no shapes.")
        if not is_shape.all():
            empty = np.count_nonzero(~is_shape)
            warnings.warn(f"{empty} of the {len(is_shape)} features in {name} have no shape", stacklevel=2)
        if crs and crs_name(crs).lower().startswith("undefined"):
            crs = None
        return cls(name, geometries[is_shape], crs, None if values is None else values[is_shape])

    @classmethod
    def of_frame(cls, frame: Any, values: Any = None) -> "Shapes":
        """Take the shapes of a GeoDataFrame or a GeoSeries."""
        crs = frame.crs.to_wkt() if frame.crs else None
        return cls.of(f"the {type(frame).__name__}", np.asarray(frame.geometry.array), crs, values)

    def could_be_degrees(self) -> bool:
        left, bottom, right, top = shapely().total_bounds(self.geometries)
        return bool(left >= -360 and right <= 360 and bottom >= -90.001 and top <= 90.001)


def _pixel_map(shapes: Shapes, origin: Origin, shape: tuple[int, int]) -> PixelMap:
    """Return the map between the shapes' coordinates and the pixels, or refuse if there is none."""
    geo = origin.geo
    is_stated = shapes.crs is not None and not shapes.is_implied
    if geo is None and is_on_earth(origin.coordinates):
        raise FileError(
            f"The image's coordinates are not an even grid, so the shapes in {shapes.name} cannot be drawn "
            "on it. Give an image of them on the same grid, or regrid the image."
        )
    if geo is None and not is_stated:
        _check_not_degrees(shapes)
        return PixelMap(Georeference("y", "x", transform=(1, 0, 0, 0, 1, 0)), shape, None)
    if geo is None or geo.transform is None or (is_stated and not geo.crs):
        raise FileError(
            f"{shapes.name} lies on a map, but the image has no CRS and grid to place it by. "
            "If its coordinates are pixels, save it without a CRS."
        )
    try:
        return PixelMap(geo, shape, shapes.crs)
    except pyproj().exceptions.ProjError:
        raise FileError(
            f"PROJ knows no way from the CRS of {shapes.name} to the image's. Check that both are right."
        ) from None


def _check_not_degrees(shapes: Shapes) -> None:
    """Refuse coordinates that fall in a pixel or two, if they are finer than anyone draws."""
    points = shapely().get_coordinates(shapes.geometries)
    if not shapes.could_be_degrees() or not 0 < np.ptp(points, axis=0).max() < _CITY_IN_DEGREES:
        return
    doubt = f"the coordinates in {shapes.name} look like degrees, but the image has no georeference"
    if np.abs(points - points.round(2)).max() > 1e-6:
        raise FileError(f"Cannot place the shapes: {doubt}. Give the georeferenced image.")
    warnings.warn(f"{doubt}, so they were taken for pixels", stacklevel=2)


def _warn_of_long_edges(shapes: Shapes, parts: Geometries) -> None:
    """Warn of an edge such as 179° to -179°, whose author may not have meant it to run round the Earth."""
    points, owners = shapely().get_coordinates(_outlines(parts)[0], return_index=True)
    spans = np.abs(np.diff(points[:, 0]))[owners[1:] == owners[:-1]]
    if ((spans > 270) & (spans < 360)).any():
        warnings.warn(
            f"an edge in {shapes.name} runs the long way round the Earth; to cross the date line, cut the "
            "shape there, or count its longitudes on past 180",
            stacklevel=2,
        )


def _single_parts(geometries: Geometries) -> tuple[Geometries, NDArray[np.intp]]:
    """Return the points, lines and polygons in any collections, and the index of each one's geometry."""
    owners = np.arange(len(geometries))
    while (shapely().get_type_id(geometries) >= _FIRST_COLLECTION_TYPE).any():
        geometries, within = shapely().get_parts(geometries, return_index=True)
        owners = owners[within]
    kept = shapely().get_num_coordinates(geometries) > 0
    return geometries[kept], owners[kept]


def _valid_parts(shapes: Shapes) -> tuple[Geometries, NDArray[np.intp]]:
    """Return the single parts, with a ring that crosses itself as the areas that it encloses."""
    parts, owners = _single_parts(shapes.geometries)
    if not np.isfinite(shapely().get_coordinates(parts)).all():
        raise FileError(f"{shapes.name} has coordinates that are not numbers. Mend or delete those shapes.")
    is_invalid = ~shapely().is_valid(parts)
    parts = parts.copy()
    parts[is_invalid] = shapely().make_valid(parts[is_invalid], method="structure")
    parts, within = _single_parts(parts)
    return parts, owners[within]


def _outlines(parts: Geometries) -> tuple[Geometries, NDArray[np.intp]]:
    """Return the lines and the polygons' rings, and the index of each one's part."""
    rings, ring_owners = shapely().get_rings(parts, return_index=True)
    lines = np.flatnonzero(shapely().get_dimensions(parts) == LINE)
    return np.concatenate([rings, parts[lines]]), np.concatenate([ring_owners, lines])


@dataclass(frozen=True, eq=False)
class Parts:
    """Geometries, each with the number, from 1, of the part that it came from."""

    geometries: Geometries
    numbers: NDArray[np.intp]

    def __getitem__(self, chosen: Any) -> "Parts":
        return Parts(self.geometries[chosen], self.numbers[chosen])

    def as_parts(self, geometries: Geometries) -> "Parts":
        """Return the single parts of other geometries, one for each of these."""
        parts, owners = _single_parts(geometries)
        return Parts(parts, self.numbers[owners])

    def of_dimension(self, dimension: int) -> "Parts":
        return self[shapely().get_dimensions(self.geometries) == dimension]

    def touching(self, left: float, top: float, right: float, bottom: float) -> "Parts":
        return self[shapely().intersects(shapely().box(left, top, right, bottom), self.geometries)]


def joined(*groups: Parts) -> Parts:
    """Return all in the order of their numbers, which is the order to draw them in."""
    numbers = np.concatenate([group.numbers for group in groups])
    geometries = np.concatenate([group.geometries for group in groups])
    return Parts(geometries, numbers)[np.argsort(numbers, kind="stable")]


def _near_the_image(parts: Geometries, pixels: PixelMap) -> Parts:
    """Return what lies in the image's footprint, with longitudes turned to its side of the globe."""
    numbered = Parts(parts, np.arange(1, len(parts) + 1))
    copies = [numbered]
    for turn in (-360, 360) if pixels.is_in_degrees else ():
        turned = shapely().transform(parts, lambda points, turn=turn: points + np.array([turn, 0]))
        copies.append(replace(numbered, geometries=turned))
    if pixels.footprint is None:
        return numbered
    near = joined(*copies).touching(*pixels.footprint)
    if pixels.is_affine:
        return near
    footprint = shapely().box(*pixels.footprint)
    is_inside = shapely().covers(footprint, near.geometries)
    crossing = near[~is_inside]
    return joined(near[is_inside], crossing.as_parts(shapely().intersection(crossing.geometries, footprint)))


def _in_pixels(near: Parts, pixels: PixelMap) -> tuple[Parts, Parts]:
    """Return the shapes in pixels; and apart, still in their own CRS, the polygons that would be torn."""
    if pixels.is_affine:
        return replace(near, geometries=shapely().transform(near.geometries, pixels.to_pixels)), near[:0]
    dense = shapely().segmentize(near.geometries, pixels.short_length)
    outlines, outline_owners = _outlines(dense)
    points, lines = shapely().get_coordinates(outlines, return_index=True)
    is_piece = lines[1:] == lines[:-1]
    owners = outline_owners[lines[1:][is_piece]]
    moved = pixels.to_pixels(points)
    starts, ends = moved[:-1][is_piece], moved[1:][is_piece]
    middles = pixels.to_pixels((points[:-1] + points[1:])[is_piece] / 2)
    bends = np.linalg.norm(middles - (starts + ends) / 2, axis=1)
    dimensions = shapely().get_dimensions(dense)
    is_line = dimensions == LINE
    is_polygon = dimensions == POLYGON

    # Across a seam, the middle of a piece lies at one of its ends. NaN fails both comparisons.
    is_unbroken = bends <= np.maximum(np.linalg.norm(ends - starts, axis=1) / 4, _MOST_BEND)
    is_sound = np.where(is_line[owners], is_unbroken, bends <= _MOST_BEND)
    is_torn = np.zeros(len(dense), bool)
    is_torn[owners[~is_sound]] = True
    spots = pixels.to_pixels(shapely().get_coordinates(shapely().point_on_surface(near.geometries)))
    is_placed = np.isfinite(spots).all(axis=1)
    is_torn |= ~is_placed
    whole = np.full(len(dense), None)
    whole[~is_torn] = shapely().transform(dense[~is_torn], pixels.to_pixels)
    whole[is_line] = shapely().simplify(whole[is_line], _STRAIGHT, preserve_topology=False)
    whole[is_polygon] = shapely().transform(whole[is_polygon], lambda points: points + _OFF_CENTRE)
    # A ring round the far pole of a projection comes out inside out.
    is_torn |= is_polygon & ~(shapely().distance(whole, shapely().points(np.nan_to_num(spots))) < 1)

    # A torn line keeps its unbroken pieces.
    is_kept = is_unbroken & is_torn[owners] & is_line[owners]
    pieces = shapely().linestrings(np.stack([starts, ends], axis=1)[is_kept])
    torn = is_torn & is_polygon
    placed = joined(
        replace(near, geometries=whole)[~is_torn],
        Parts(pieces, near.numbers[owners[is_kept]]),
        Parts(shapely().points(spots[torn & is_placed]), near.numbers[torn & is_placed]),
    )
    return placed, near[torn]


@dataclass(frozen=True, eq=False)
class Placed:
    """The parts that touch an image, `in_pixels`; but the `torn` polygons are still in their own CRS.

    For every part, in the order of their numbers, `owners` has the index of its shape, and `dimensions` says
    whether it is a point, a line or a polygon.
    """

    pixels: PixelMap
    in_pixels: Parts
    torn: Parts
    owners: NDArray[np.intp]
    dimensions: NDArray[Any]


def place(shapes: Shapes, origin: Origin, shape: tuple[int, int]) -> Placed:
    """Move shapes to an image of so many rows and columns, and report those that miss it."""
    pixels = _pixel_map(shapes, origin, shape)
    parts, owners = _valid_parts(shapes)
    if pixels.is_in_degrees:
        _warn_of_long_edges(shapes, parts)
    moved, torn = _in_pixels(_near_the_image(parts, pixels), pixels)
    # A point on the right or lower border lies in the next pixel, which the image lacks.
    moved = moved.touching(0, 0, shape[1] - 1e-9, shape[0] - 1e-9)
    x, y = pixels.lattice.reshape(-1, 2).T
    is_seen = np.array([shapely().intersects_xy(polygon, x, y).any() for polygon in torn.geometries], bool)
    on_image = np.concatenate([moved.numbers, torn.numbers[is_seen]])
    hits = np.unique(owners[on_image - 1])
    _report_misses(shapes, len(hits), pixels)
    return Placed(pixels, moved, torn, owners, shapely().get_dimensions(parts))


class ShapesMissError(FileError):
    """None of the shapes lies on the image."""


def _report_misses(shapes: Shapes, hits: int, pixels: PixelMap) -> None:
    def extent(corners: NDArray[Any], crs: str | None) -> str:
        left, bottom = corners.min(axis=0)
        right, top = corners.max(axis=0)
        system = f" in {crs_name(crs)}" if crs else ""
        return f"x {left:.9g} to {right:.9g}, y {bottom:.9g} to {top:.9g}{system}"

    count = len(shapes.geometries)
    if not hits:
        corners = np.array(list(itertools.product((0, pixels.shape[1]), (0, pixels.shape[0]))))
        of_image = extent(pixels.geo.to_map(corners), pixels.geo.crs)
        of_shapes = extent(shapely().total_bounds(shapes.geometries).reshape(2, 2), pixels.crs)
        raise ShapesMissError(
            f"The shapes in {shapes.name} miss the image: they span {of_shapes}, but it spans {of_image}. "
            "Check that both state the right CRS."
        )
    if hits < count:
        warnings.warn(f"{count - hits} of the {count} shapes in {shapes.name} miss the image", stacklevel=2)
