"""Shapes that lie on an image's grid, as the pixels that they mark."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import require
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Box, Windowed, indices, mapped
from bayesmorph.inputs.axes import axis_lengths, spatial_axes
from bayesmorph.inputs.earth import PixelMap
from bayesmorph.inputs.origin import Survey, origin_of
from bayesmorph.inputs.shapes import LINE, POINT, POLYGON, Geometries, Parts, Shapes, joined, place, shapely

BLOCK = 1024  # Shapes are drawn in fixed blocks, so that rounding does not depend on the window.
_SHORT = 3  # pixels; a slim polygon within this size is a spot, and a longer one a strip


def _slim_polygons(polygons: Parts, shape: tuple[int, int]) -> tuple[Parts, Parts]:
    """Return a point for each spot that holds no pixel's centre, and the core of each narrow strip."""
    library = shapely()
    # A convex polygon whose area is over half its perimeter always holds a centre.
    slim = polygons[library.area(polygons.geometries) <= library.length(polygons.geometries) / 2]
    slim = slim.as_parts(library.make_valid(slim.geometries, method="structure"))
    slim = slim.as_parts(library.intersection(slim.geometries, library.box(0, 0, shape[1], shape[0])))
    slim = slim.of_dimension(POLYGON)
    bounds = library.bounds(slim.geometries)
    is_strip = (bounds[:, 2:] - bounds[:, :2]).max(axis=1) > _SHORT
    is_strip &= library.is_empty(library.buffer(slim.geometries, -0.499))
    strips, spots = slim[is_strip], slim[~is_strip]
    half_widths = library.area(strips.geometries) / library.length(strips.geometries)
    cores = strips.as_parts(library.buffer(strips.geometries, -0.9 * half_widths))

    middles = library.point_on_surface(spots.geometries)
    x, y = (np.floor(library.get_coordinates(middles)) + 0.5).T
    has_centre = np.zeros(len(middles), bool)
    for right, down in itertools.product((-1, 0, 1), repeat=2):
        has_centre |= library.contains_xy(spots.geometries, x + right, y + down)
    return replace(spots, geometries=middles)[~has_centre], cores


class Drawing(Windowed):
    """At each pixel the number of the last part that marks it, or 0.

    The `plain` parts and the `strips`, which mark every pixel that they touch, are in pixels. The `torn`
    polygons are in their own CRS.
    """

    def __init__(self, plain: Parts, strips: Parts, torn: Parts, pixels: PixelMap) -> None:
        super().__init__(pixels.shape, np.int32, (BLOCK, BLOCK))
        self.plain, self.strips, self.torn, self.pixels = plain, strips, torn, pixels

    def window(self, box: Box) -> NDArray[Any]:
        rows, columns = (np.array(indices(part)) for part in box)
        out = np.empty((len(rows), len(columns)), self.dtype)
        for top in np.unique(rows // BLOCK * BLOCK).tolist():
            down = slice(*rows.searchsorted([top, top + BLOCK]))
            for left in np.unique(columns // BLOCK * BLOCK).tolist():
                across = slice(*columns.searchsorted([left, left + BLOCK]))
                block = _drawn_block(self, top, left)
                out[down, across] = block[rows[down] - top][:, columns[across] - left]
        return out

    def marked_blocks(self) -> Iterator[tuple[tuple[int, int], NDArray[np.intp]]]:
        """Yield the corner of each block that a part may mark, and the numbers of those parts."""
        for top, left in itertools.product(*(range(0, length, BLOCK) for length in self.shape)):
            near = self.plain.touching(left, top, left + BLOCK, top + BLOCK)
            if len(near.numbers) or len(self.torn.numbers):
                yield (top, left), np.concatenate([near.numbers, self.torn.numbers])


def _as_geojson(parts: Geometries) -> Iterator[dict[str, Any]]:
    """Yield each point, line or polygon as a dict. Shapely's own way takes longer than drawing them."""
    library = shapely()
    points = zip(*library.get_coordinates(parts).T.tolist(), strict=True)
    ring_lengths = iter(library.get_num_coordinates(library.get_rings(parts)).tolist())
    kinds = (
        library.get_dimensions(parts),
        library.get_num_points(parts),
        library.get_num_interior_rings(parts),
    )
    for dimension, length, holes in np.transpose(kinds).tolist():
        if dimension == POINT:
            yield {"type": "Point", "coordinates": next(points)}
        elif dimension == LINE:
            yield {"type": "LineString", "coordinates": list(itertools.islice(points, length))}
        else:
            rings = [list(itertools.islice(points, next(ring_lengths))) for _ in range(1 + holes)]
            yield {"type": "Polygon", "coordinates": rings}


# A fit reads many small windows, and neighbouring tiles share their blocks.
@lru_cache(maxsize=8)
def _drawn_block(drawing: Drawing, top: int, left: int) -> NDArray[Any]:
    height, width = np.minimum(BLOCK, np.subtract(drawing.shape, (top, left)))
    block = np.zeros((height, width), drawing.dtype)
    for group, all_touched in (drawing.plain, False), (drawing.strips, True):
        near = group.touching(left, top, left + width, top + height)
        if len(near.numbers):
            drawn = require("rasterio.features", "geo").rasterize(
                zip(_as_geojson(near.geometries), near.numbers.tolist(), strict=True),
                block.shape,
                transform=require("rasterio", "geo").Affine.translation(left, top),
                all_touched=all_touched,
                dtype=block.dtype,
            )
            np.maximum(block, drawn, out=block)
    if len(drawing.torn.numbers):
        centres = np.dstack(np.meshgrid(left + np.arange(width), top + np.arange(height))) + 0.5
        x, y = drawing.pixels.from_pixels(centres.reshape(-1, 2)).T
        for polygon, number in zip(drawing.torn.geometries, drawing.torn.numbers, strict=True):
            west, south, east, north = polygon.bounds
            inside = np.flatnonzero((x >= west) & (x <= east) & (y >= south) & (y <= north))
            inside = inside[shapely().intersects_xy(polygon, x[inside], y[inside])]
            block.flat[inside] = np.maximum(block.flat[inside], number)
    return block


@dataclass(frozen=True, eq=False)
class DrawnShapes:
    """A `drawing` on the plane of `like` whose rows and columns are the `axes`.

    `owners` gives the index of each part's shape, and `is_point` its kind.
    """

    like: Raster
    axes: tuple[str, str]
    drawing: Drawing
    owners: NDArray[np.intp]
    is_point: NDArray[np.bool]

    def raster(self, codes: NDArray[Any]) -> Raster:
        """Return each shape's code on its pixels, windowed, and 0 with the mask False elsewhere."""
        table = np.concatenate([np.zeros(1, codes.dtype), codes[self.owners]])
        data = mapped(table.take, table.dtype, self.drawing)
        origin = replace(origin_of(self.like).without_values(), paths=())
        return Raster(data, self.axes, mask=mapped(np.asarray, bool, self.drawing), origin=origin)

    def mask(self) -> Raster:
        return replace(self.raster(np.ones(self.owners.max() + 1, bool)), mask=None)

    def codes_without_pixels(self, codes: NDArray[Any]) -> list[int]:
        """Return the codes whose shapes all miss the image, or lie under later ones."""
        of_part = codes[self.owners]
        missing = np.unique(codes)
        for (top, left), numbers in self.drawing.marked_blocks():
            if np.isin(of_part[numbers - 1], missing).any():
                pixel_counts = np.bincount(_drawn_block(self.drawing, top, left).ravel())
                shown = np.flatnonzero(pixel_counts[1:])
                missing = np.setdiff1d(missing, of_part[shown])
        return list(missing.tolist())

    def survey(self, codes: NDArray[Any]) -> Survey | None:
        """Return every point, and every pixel that the other shapes mark. None if there is no point."""
        if not self.is_point.any():
            return None
        plain = self.drawing.plain
        of_part = codes[self.owners]
        points = plain[self.is_point[plain.numbers - 1]]
        # A grid that spans over 360° may hold a point twice.
        _, firsts = np.unique(points.numbers, return_index=True)
        points = points[firsts]
        x, y = shapely().get_coordinates(points.geometries).T
        places = [np.floor([y, x]).astype(np.intp)]
        numbers = [points.numbers]
        others = plain[~self.is_point[plain.numbers - 1]]
        areas = Drawing(others, self.drawing.strips, self.drawing.torn, self.drawing.pixels)
        for corner, _ in areas.marked_blocks():
            block = _drawn_block(areas, *corner)
            places.append((np.argwhere(block) + corner).T)
            numbers.append(block[block > 0])
        outside = np.count_nonzero(self.is_point) - len(points.numbers)
        return Survey(np.hstack(places), of_part[np.concatenate(numbers) - 1], int(outside))


def plane_axes(like: Raster) -> tuple[str, str]:
    """Return the axes that are the rows and the columns of the plane in which shapes lie."""
    geo = origin_of(like).geo
    if geo:
        return geo.row_axis, geo.column_axis
    names = spatial_axes(like)
    return ("y", "x") if {"y", "x"} <= set(names) else (names[-2], names[-1])


def draw(shapes: Shapes, like: Raster) -> DrawnShapes:
    """Draw shapes on one plane of an image. It warns if some miss the image, and refuses if all do."""
    axes = plane_axes(like)
    lengths = axis_lengths(like)
    placed = place(shapes, origin_of(like), (lengths[axes[0]], lengths[axes[1]]))
    spots, strips = _slim_polygons(placed.in_pixels.of_dimension(POLYGON), placed.pixels.shape)
    drawing = Drawing(joined(placed.in_pixels, spots), strips, placed.torn, placed.pixels)
    return DrawnShapes(like, axes, drawing, placed.owners, placed.dimensions == POINT)
