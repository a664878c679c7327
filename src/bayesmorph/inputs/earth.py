"""What takes pyproj: moving between reference systems, and areas on the ground."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import require
from bayesmorph.inputs.origin import Georeference
from bayesmorph.inputs.units import DEGREE, METRES, standard_unit

# Within this, as in UTM and national grids, users expect a pixel to have its nominal area.
_NEGLIGIBLE_DISTORTION = 0.01
# Rows and columns at which areas are computed. Between them, a world map in Mercator errs by under 0.3 %.
_KNOTS = (129, 33)
_SMALL_MOVE = 0.01  # of a pixel
_LATTICE = 64  # cells along each side of an image, whose corners show where it lies in another CRS
# An edge is moved in pieces of at most so many pixels, and of such a share of the image's side.
_PIECE_PIXELS, _PIECE_SHARE = 16, 1 / 256


def pyproj() -> Any:
    return require("pyproj", "geo")


def crs_name(crs: str) -> str:
    # The first quoted word of well-known text is the system's name.
    return crs.split('"')[1] if '"' in crs else crs


def crs_unit(crs: Any) -> str | None:
    return standard_unit(crs.axis_info[0].unit_name) if crs.axis_info else None


def _on_map(geo: Georeference, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[np.float64]:
    """Return x and y, as (2, rows, columns), where each row crosses each column."""
    return np.moveaxis(geo.to_map(np.dstack(np.meshgrid(columns, rows))), -1, 0)


def same_places(geo: Georeference, shape: tuple[int, int], other: str, tolerance: float) -> bool:
    """Say whether a grid's coordinates mean the same places in another CRS, to a `tolerance` in pixels."""
    own, theirs = pyproj().CRS(geo.crs), pyproj().CRS(other)
    if own.equals(theirs, ignore_axis_order=True):
        return True
    if geo.transform is None or not (own.geodetic_crs and theirs.geodetic_crs):
        return False
    x, y = _on_map(geo, *(np.linspace(0.5, length - 0.5, 3) for length in shape))
    moved = pyproj().Transformer.from_crs(own, theirs, always_xy=True).transform(x, y)
    across, along = moved[0] - x, moved[1] - y
    # The corners of a geostationary image are in space.
    on_earth = np.isfinite(across)
    if own.is_geographic:
        across[on_earth] = (across[on_earth] + 180) % 360 - 180
    pixel = np.linalg.norm(np.reshape(geo.transform, (2, 3))[:, :2], axis=0).min()
    return bool(on_earth.any() and np.hypot(across, along)[on_earth].max() <= tolerance * pixel)


class PixelMap:
    """Between an image's columns and rows, and x and y in a `crs`, which is the image's own if None.

    Points are (n, 2) arrays, with NaN for one that the other system cannot hold.

    Attributes
    ----------
    is_affine
        Whether straight lines stay straight.
    is_in_degrees
        Whether x is a longitude. Those from `from_pixels` are within 180° of the image's middle.
    lattice
        Points in the `crs` that are spread evenly over the image, as (rows, columns, 2).
    footprint
        Bounds in the `crs` that hold all of the image, or None if there are none to be sure of.
    short_length
        A length in the `crs` over which a line hardly bends on the image.
    """

    def __init__(self, geo: Georeference, shape: tuple[int, int], crs: str | None) -> None:
        self.geo, self.shape = geo, shape
        self.crs = crs if geo.crs else None
        self.is_affine = self.crs is None or same_places(geo, shape, self.crs, 1e-4)
        self.is_in_degrees = geo.unit == DEGREE
        self._own_middle = geo.to_map(np.divide(shape[::-1], 2))
        self._middle = self._own_middle[0]
        if not self.is_affine:
            own = pyproj().CRS(geo.crs)
            method = own.coordinate_operation.method_name if own.coordinate_operation else ""
            # A cylindrical map may run on past the date line.
            runs_on = bool(re.search("Mercator|Cylindrical", method))
            self._move = pyproj().Transformer.from_crs(crs, own, always_xy=True, force_over=runs_on)
            self.is_in_degrees = crs_unit(pyproj().CRS(crs)) == DEGREE
            self._middle = np.nan_to_num(self._moved(self._own_middle[None], "INVERSE")[0, 0])
        sides = (np.linspace(0, length, _LATTICE + 1) for length in shape[::-1])
        corners = np.dstack(np.meshgrid(*sides))
        self.lattice = self.from_pixels(corners.reshape(-1, 2)).reshape(corners.shape)
        steps = np.abs([np.diff(self.lattice, axis=0), np.diff(self.lattice, axis=1).swapaxes(0, 1)])
        self.footprint = self._footprint(steps.max(axis=(0, 1, 2)))
        pixel_sizes = np.linalg.norm(steps, axis=-1) * _LATTICE / np.reshape(shape, (2, 1, 1))
        pixel_sizes = pixel_sizes[np.isfinite(pixel_sizes)]
        piece = min(_PIECE_PIXELS, _PIECE_SHARE * max(shape))
        self.short_length = piece * float(np.median(pixel_sizes)) if pixel_sizes.size else np.inf

    def _footprint(self, margin: NDArray[np.float64]) -> tuple[float, ...] | None:
        """Return the lattice's bounds, with a margin for what lies between its points, even a pole."""
        low = self.lattice.min(axis=(0, 1)) - margin
        high = self.lattice.max(axis=(0, 1)) + margin
        if self.is_in_degrees and not self.is_affine:
            # These ignore NaN, which comes of an image that reaches off the Earth. The ends overlap, so that
            # no pixel's centre lies on a cut that was made here.
            low = np.fmax(low, [self._middle - 181, -90])
            high = np.fmin(high, [self._middle + 181, 90])
        return (*low, *high) if np.isfinite([low, high]).all() else None

    def _moved(self, points: NDArray[Any], direction: str) -> NDArray[np.float64]:
        moved = np.column_stack(self._move.transform(*points.T, direction=direction))
        moved[~np.isfinite(moved).all(axis=1)] = np.nan
        return moved

    def to_pixels(self, points: NDArray[Any]) -> NDArray[np.float64]:
        if not self.is_affine:
            points = self._moved(points, "FORWARD")
            if self.geo.unit == DEGREE:
                points[:, 0] = _nearest_turn(points[:, 0], self._own_middle[0])
        # A point on the border of two pixels must not change sides by rounding.
        return self.geo.to_pixels(points).round(6)

    def from_pixels(self, pixels: NDArray[Any]) -> NDArray[np.float64]:
        points = self.geo.to_map(pixels)
        if self.is_affine:
            return points
        points = self._moved(points, "INVERSE")
        if self.is_in_degrees:
            points[:, 0] = _nearest_turn(points[:, 0], self._middle)
        if self.geo.unit != DEGREE:
            # Some projections give a place even for the corners of the map that are off the Earth.
            points[~(np.abs(self.to_pixels(points) - pixels) < 1).all(axis=1)] = np.nan
        return points


def _nearest_turn(longitudes: NDArray[Any], middle: float) -> NDArray[np.float64]:
    return np.asarray(longitudes + 360 * np.rint((middle - longitudes) / 360))


@dataclass(frozen=True, eq=False)
class GroundAreas:
    """The area of a pixel, in `unit` squared, at evenly spread pixels from corner to corner of `shape`."""

    knots: NDArray[np.float64]
    shape: tuple[int, int]
    unit: str | None

    @classmethod
    def of(cls, geo: Georeference, shape: tuple[int, int], rows_first: bool) -> "GroundAreas":
        """Return the areas for a map of so many rows and columns, in the array's order of axes."""
        a, b, _, d, e, _ = geo.transform or ()
        knots = np.full((1, 1), abs(a * e - b * d))
        unit = geo.unit
        crs = pyproj().CRS(geo.crs) if geo.crs else None
        if crs and crs.geodetic_crs and (unit == DEGREE or unit in METRES):
            ground = _square_metres(geo, crs, shape) / METRES.get(unit, 1.0) ** 2
            ground[~np.isfinite(ground)] = 0 if unit == DEGREE else knots[0, 0]
            if unit == DEGREE or np.abs(ground / knots - 1).max() > _NEGLIGIBLE_DISTORTION:
                knots = ground
                unit = "m" if unit == DEGREE else unit
        return cls(knots, shape, unit) if rows_first else cls(knots.T, (shape[1], shape[0]), unit)

    @property
    def constant(self) -> float | None:
        return float(self.knots[0, 0]) if self.knots.size == 1 else None

    def within(self, corner: tuple[int, int], shape: tuple[int, int]) -> NDArray[np.float64]:
        """Return the area of each pixel of a window."""

        def weights(axis: int) -> NDArray[np.float64]:
            count = self.knots.shape[axis]
            places = (corner[axis] + np.arange(shape[axis])) * (count - 1) / max(self.shape[axis] - 1, 1)
            return np.asarray(np.maximum(0, 1 - np.abs(places[:, None] - np.arange(count))))

        return weights(0) @ self.knots @ weights(1).T


def _square_metres(geo: Georeference, crs: Any, shape: tuple[int, int]) -> NDArray[np.float64]:
    """Return the area of the pixel at each knot, from its sides in the Earth's Cartesian space."""
    base = crs.geodetic_crs
    # The axes of a rotated pole are no latitude and longitude, but they measure the globe as well.
    to_degrees = pyproj().Transformer.from_crs(crs, base, always_xy=True)
    degrees = np.rad2deg(base.axis_info[0].unit_conversion_factor)
    radii = f"+a={base.ellipsoid.semi_major_metre} +b={base.ellipsoid.semi_minor_metre}"
    to_space = pyproj().Transformer.from_pipeline(f"+proj=cart {radii}")
    rows, columns = (np.linspace(0.5, n - 0.5, min(n, most)) for n, most in zip(shape, _KNOTS, strict=True))

    def in_space(down: float, right: float) -> NDArray[np.float64]:
        longitude, latitude = to_degrees.transform(*_on_map(geo, rows + down, columns + right))
        return np.dstack(to_space.transform(longitude * degrees, latitude * degrees, np.zeros_like(latitude)))

    with np.errstate(invalid="ignore"):
        down = in_space(_SMALL_MOVE, 0) - in_space(-_SMALL_MOVE, 0)
        right = in_space(0, _SMALL_MOVE) - in_space(0, -_SMALL_MOVE)
        return np.asarray(np.linalg.norm(np.cross(down, right), axis=-1) / (2 * _SMALL_MOVE) ** 2)
