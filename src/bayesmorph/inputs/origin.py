"""What a file says about its grid, kept so that a result can be written on the same one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Picks, Windowed
from bayesmorph.inputs.units import Step

LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])  # DICOM and ITK count to the left and the back; NIfTI the other way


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

    def steps(self) -> dict[str, Step]:
        if self.transform is None:
            return {}
        a, b, _, d, e, _ = self.transform
        return {self.row_axis: (math.hypot(b, e), self.unit), self.column_axis: (math.hypot(a, d), self.unit)}

    def to_map(self, pixels: NDArray[Any]) -> NDArray[np.float64]:
        """Return x and y for each column and row. Both arrays have the pair on their last axis."""
        matrix = np.reshape(self.transform or (), (2, 3))
        return np.asarray(pixels @ matrix[:, :2].T + matrix[:, 2])

    def to_pixels(self, points: NDArray[Any]) -> NDArray[np.float64]:
        """Return the column and row for each x and y."""
        matrix = np.reshape(self.transform or (), (2, 3))
        return np.asarray((points - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T)

    def centres(self, axis: str, length: int) -> NDArray[np.float64] | None:
        """Return the x of each column or the y of each row; None if the grid is rotated."""
        if self.transform is None or axis not in (self.row_axis, self.column_axis):
            return None
        a, b, c, d, e, f = self.transform
        start, step = (c, a) if axis == self.column_axis else (f, e)
        return None if b or d else start + step * (np.arange(length) + 0.5)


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


@dataclass(frozen=True)
class Coarser:
    """One axis of a pyramid's level. Its `step` and its first pixel's `start` are in the image's pixels."""

    length: int
    step: float
    start: float


@dataclass(frozen=True, eq=False)
class Survey:
    """Points with their true `codes`. Several may share a pixel, which an image of them cannot show.

    `pixels` is (spatial axes, points) of indices. `outside` counts the further points that miss the image.
    """

    pixels: NDArray[np.intp]
    codes: NDArray[Any]
    outside: int

    def rearranged(self, shape: Sequence[int], order: Sequence[int], picks: Sequence[Picks]) -> "Survey":
        """Return the survey on an image of that `shape`, once it has been `rearranged` likewise."""
        pixels = np.empty_like(self.pixels)
        for row, axis, picked in zip(pixels, order, picks, strict=True):
            kept = np.arange(shape[axis])[picked]
            new_index = np.full(shape[axis], -1)
            new_index[kept] = np.arange(len(kept))
            row[:] = new_index[self.pixels[axis]]
        inside = (pixels >= 0).all(axis=0)
        return Survey(pixels[:, inside], self.codes[inside], self.outside + int(np.count_nonzero(~inside)))


@dataclass(frozen=True, eq=False)
class Origin:
    """The part of a `Raster` that users do not handle. Axes go by name.

    Attributes
    ----------
    paths
        The files read, which no output may replace.
    spatial, periodic
        The axes that the file calls spatial, and those that wrap.
    time
        The axis that the file calls time, whatever its name.
    steps, starts
        The size and unit of a step along an axis, and the first pixel's place on it, counted in steps.
    pyramid
        The coarser levels that the file holds of the image.
    geo, scanner, coordinates
        The georeference; the frame in a scanner's RAS space; for what came through xarray, a Dataset of
        its coordinates.
    header, driver
        The NIfTI or MRC header; the GDAL driver.
    ends_in_alpha, alpha
        Whether the last band of a raw raster is opacity; and that band, shaped like the mask, once it is
        split off.
    band_nodata
        Each band's nodata, or NaN, if they differ and the raster's mask marks nothing else.
    name, attributes, tags, attribute_table
        What describes the values: the variable's name; its attributes, such as `units`; GDAL's tags of the
        file and then of each band; and GDAL's attribute table as XML.
    palette_is_for_display
        Whether the palette is a viewer's look-up table, so that the values are measurements.
    has_zero_background
        Whether zeros around the subject stand for nodata, as they do in NIfTI.
    is_lossy
        Whether the values were compressed as JPEG, which blurs the edges of a mask.
    survey
        The points that the raster was drawn from.
    notes
        What the user should know of how it was read.
    """

    paths: tuple[Path, ...] = ()
    spatial: tuple[str, ...] = ()
    steps: Mapping[str, Step] = field(default_factory=dict)
    periodic: tuple[str, ...] = ()
    geo: Georeference | None = None
    scanner: Frame | None = None
    coordinates: Any = None
    header: Any = None
    driver: str | None = None
    alpha: Windowed | None = None
    band_nodata: tuple[float, ...] = ()
    name: str | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    starts: Mapping[str, float] = field(default_factory=dict)
    ends_in_alpha: bool = False
    tags: tuple[Mapping[str, str], ...] = ()
    attribute_table: str | None = None
    palette_is_for_display: bool = False
    has_zero_background: bool = False
    time: str | None = None
    pyramid: tuple[Mapping[str, Coarser], ...] = ()
    is_lossy: bool = False
    survey: Survey | None = None
    notes: tuple[str, ...] = ()

    @property
    def has_coordinates(self) -> bool:
        return self.coordinates is not None and bool(self.coordinates.coords)

    @property
    def frame(self) -> Frame | None:
        return Frame.from_georeference(self.geo) if self.geo and self.geo.transform else self.scanner

    def without_values(self) -> "Origin":
        """Return the origin of other values on the same grid."""
        return replace(
            self,
            alpha=None,
            band_nodata=(),
            name=None,
            attributes={},
            tags=(),
            attribute_table=None,
            palette_is_for_display=False,
            is_lossy=False,
            survey=None,
        )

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


_NOWHERE = Origin()


def origin_of(raster: Raster) -> Origin:
    return raster.origin if isinstance(raster.origin, Origin) else _NOWHERE


def with_origin(raster: Raster, **changes: Any) -> Raster:
    """Return the raster with some fields of its origin replaced."""
    return replace(raster, origin=replace(raster.origin, **changes))


def with_notes(raster: Raster, *notes: str) -> Raster:
    """Return the raster with further notes for the user, which a result's summary repeats."""
    return with_origin(raster, notes=(*raster.origin.notes, *notes))
