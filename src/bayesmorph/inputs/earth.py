"""What takes a model of the Earth, through pyproj: comparing reference systems, and areas on the ground."""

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


def pyproj() -> Any:
    return require("pyproj", "geo")


def crs_name(crs: str) -> str:
    # The first quoted word of well-known text is the system's name.
    return crs.split('"')[:2][-1]


def crs_unit(crs: Any) -> str | None:
    return standard_unit(crs.axis_info[0].unit_name) if crs.axis_info else None


def _on_map(geo: Georeference, rows: NDArray[Any], columns: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    a, b, c, d, e, f = geo.transform or ()
    rows, columns = np.meshgrid(rows, columns, indexing="ij")
    return a * columns + b * rows + c, d * columns + e * rows + f


def same_places(geo: Georeference, shape: tuple[int, int], other: str, tolerance: float) -> bool:
    """Whether the grid's coordinates mean the same places in another CRS, to a `tolerance` in pixels."""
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


@dataclass(frozen=True, eq=False)
class GroundAreas:
    """The area of a pixel, in `unit` squared, at evenly spread pixels from corner to corner of `shape`."""

    knots: NDArray[np.float64]
    shape: tuple[int, int]
    unit: str | None

    @classmethod
    def of(cls, geo: Georeference, shape: tuple[int, int], rows_first: bool) -> "GroundAreas":
        """`shape` is rows and columns. The result is in the array's order of axes."""
        a, b, _, d, e, _ = geo.transform or ()
        knots, unit = np.full((1, 1), abs(a * e - b * d)), geo.unit
        crs = pyproj().CRS(geo.crs) if geo.crs else None
        if crs and crs.geodetic_crs and (unit == DEGREE or unit in METRES):
            ground = _square_metres(geo, crs, shape) / METRES.get(unit, 1.0) ** 2
            ground[~np.isfinite(ground)] = 0 if unit == DEGREE else knots[0, 0]
            if unit == DEGREE or np.abs(ground / knots - 1).max() > _NEGLIGIBLE_DISTORTION:
                knots, unit = ground, "m" if unit == DEGREE else unit
        return cls(knots, shape, unit) if rows_first else cls(knots.T, (shape[1], shape[0]), unit)

    @property
    def constant(self) -> float | None:
        return float(self.knots[0, 0]) if self.knots.size == 1 else None

    def within(self, corner: tuple[int, int], shape: tuple[int, int]) -> NDArray[np.float64]:
        """The area of each pixel of a window."""

        def weights(axis: int) -> NDArray[np.float64]:
            count = self.knots.shape[axis]
            places = (corner[axis] + np.arange(shape[axis])) * (count - 1) / max(self.shape[axis] - 1, 1)
            return np.asarray(np.maximum(0, 1 - np.abs(places[:, None] - np.arange(count))))

        return weights(0) @ self.knots @ weights(1).T


def _square_metres(geo: Georeference, crs: Any, shape: tuple[int, int]) -> NDArray[np.float64]:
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
