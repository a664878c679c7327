"""What a file says about its grid, kept so that a result can be written on the same one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.grid.raster import Raster
from bayesmorph.grid.windows import Windowed

DEGREE = "degree"
_UNIT_SPELLINGS = {
    "m": ("metre", "metres", "meter", "meters"),
    "km": ("kilometre", "kilometres", "kilometer", "kilometers"),
    "mm": ("millimetre", "millimeter"),
    "µm": ("um", "μm", "\\u00b5m", "micron", "microns", "micrometer", "micrometre"),
    "nm": ("nanometer", "nanometre"),
    None: ("", "unknown", "pixel", "pixels"),
}


def standard_unit(unit: str | None) -> str | None:
    spelling = (unit or "").lower()
    if spelling.startswith(DEGREE):
        return DEGREE
    return next((name for name, others in _UNIT_SPELLINGS.items() if spelling in others), unit)


def spans_globe(step: float, length: int) -> bool:
    return abs(abs(step) * length - 360) < abs(step) / 4


@dataclass(frozen=True, eq=False)
class Georeference:
    """A place on the Earth. `transform` takes (column, row) of a pixel's corner to x, y, as in rasterio."""

    row_axis: str
    column_axis: str
    crs: str | None = None
    transform: tuple[float, ...] | None = None
    unit: str | None = None
    gcps: tuple[Any, ...] = ()
    rpcs: Any = None


@dataclass(frozen=True, eq=False)
class Frame:
    """Where pixels lie: the centre of the first, and the move that one step along each axis makes."""

    start: NDArray[np.float64]
    moves: Mapping[str, NDArray[np.float64]]

    @classmethod
    def from_affine(cls, affine: NDArray[Any], axes: str) -> "Frame":
        return cls(affine[:3, 3], {name: affine[:3, column] for column, name in enumerate(axes)})

    @classmethod
    def from_georeference(cls, geo: Georeference) -> "Frame":
        matrix = np.reshape(geo.transform or (), (2, 3))
        return cls(matrix @ [0.5, 0.5, 1], {geo.row_axis: matrix[:, 1], geo.column_axis: matrix[:, 0]})


@dataclass(frozen=True, eq=False)
class Origin:
    """The part of a `Raster` that only readers and writers use. Axes go by name.

    Attributes
    ----------
    paths
        The files read, which no output may replace.
    spatial, steps, periodic
        The axes that the file calls spatial; the size and unit of a step; the axes that wrap.
    geo, scanner, coordinates
        The georeference; the frame in a scanner's RAS space; an xarray Dataset of coordinates.
    header, driver
        The NIfTI header; the GDAL driver.
    alpha
        The alpha band, shaped like the mask.
    name, attributes
        The variable's name, and what describes its values, such as `units`.
    """

    paths: tuple[Path, ...] = ()
    spatial: tuple[str, ...] = ()
    steps: Mapping[str, tuple[float, str | None]] = field(default_factory=dict)
    periodic: tuple[str, ...] = ()
    geo: Georeference | None = None
    scanner: Frame | None = None
    coordinates: Any = None
    header: Any = None
    driver: str | None = None
    alpha: Windowed | None = None
    name: str | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def frame(self) -> Frame | None:
        return Frame.from_georeference(self.geo) if self.geo and self.geo.transform else self.scanner

    def heading(self, axis: str) -> tuple[int, bool] | None:
        """Return the world axis that an array axis follows most closely, and whether it runs the same way."""
        if self.frame is None or axis not in self.frame.moves:
            return None
        move = self.frame.moves[axis]
        nearest = int(np.abs(move).argmax())
        return nearest, bool(move[nearest] > 0)

    def at_index(self, axis: str, index: int) -> "Origin":
        """Return the origin of one slice across an axis."""
        geo, scanner, coordinates = self.geo, self.scanner, self.coordinates
        if geo and axis in (geo.row_axis, geo.column_axis):
            geo = None
        if scanner and axis in scanner.moves:
            scanner = replace(scanner, start=scanner.start + index * scanner.moves[axis])
        if coordinates is not None:
            coordinates = coordinates.isel({axis: index}, missing_dims="ignore")
        return replace(self, geo=geo, scanner=scanner, coordinates=coordinates)


def origin_of(raster: Raster) -> Origin:
    return raster.origin if isinstance(raster.origin, Origin) else Origin()
