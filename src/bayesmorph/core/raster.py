"""An array together with what its file says about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any


@dataclass(frozen=True, eq=False)
class Raster:
    """What `bayesmorph.io.read` returns, and every verb takes.

    Attributes
    ----------
    data
        The stored values, still packed: two or three spatial axes and at most one axis of bands. A NumPy
        array or, for a file read in windows, an object with `shape`, `dtype` and indexing by a tuple of
        slices (steps included) that returns a NumPy array and is safe to call from several threads.
    axes
        A name for each axis of `data`.
    channel_axis
        The axis of the bands; None where there is none; `...` where the file does not say.
    mask
        True where a pixel is used. It has the spatial shape, and is of the same kind as `data`.
    nodata
        The stored value that marks a missing pixel, in any band.
    spacing, unit
        The pixel size along each spatial axis, in array order, and its unit.
    wrap
        The periodic axes of `data`.
    band_names
        A name for each band.
    scale, offset
        For each band, measurement = stored value * scale + offset.
    palette
        The RGBA colour, 0 to 255, of each stored index.
    is_colour
        Whether the bands are red, green and blue, so that `clean` can take each colour as a class.
    origin
        What a writer needs to put a result on the same grid. It belongs to `bayesmorph.io`.
    class_names
        The name of each code of a class map.
    """

    data: Any
    axes: tuple[str, ...]
    channel_axis: int | EllipsisType | None = None
    mask: Any = None
    nodata: float | None = None
    spacing: tuple[float, ...] | None = None
    unit: str | None = None
    wrap: tuple[int, ...] = ()
    band_names: tuple[str, ...] | None = None
    scale: tuple[float, ...] | None = None
    offset: tuple[float, ...] | None = None
    palette: Mapping[int, tuple[int, int, int, int]] | None = field(default=None, repr=False)
    is_colour: bool = False
    origin: Any = field(default=None, repr=False)
    class_names: Mapping[int, str] | None = field(default=None, repr=False)
