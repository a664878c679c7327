"""A folder of images, one for each slice of a volume."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.guards import FileError
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import FORWARDS, Box, Windowed, windowed
from bayesmorph.inputs.alignment import placement
from bayesmorph.inputs.axes import band_axis, describe_axes, spatial_axes, spatial_shape
from bayesmorph.io.arranging import arrange
from bayesmorph.io.stored import Stored

Opener = Callable[[Path], Raster]


def list_files(folder: Path) -> list[Path]:
    """Return the visible files in natural order: s2 before s10."""

    def key(path: Path) -> list[Any]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name.lower())]

    return sorted((p for p in sorted(folder.iterdir()) if p.is_file() and p.name[0] != "."), key=key)


def _open_slice(path: Path, opener: Opener) -> Raster:
    raster = arrange(opener(path))
    if len(spatial_shape(raster)) != 2:
        raise FileError(f"{path} is not one slice: its axes are {describe_axes(raster)}. Read it by itself.")
    return raster


def _storage(raster: Raster) -> str:
    return f"{raster.data.dtype} ({describe_axes(raster)})"


def _meaning(raster: Raster) -> tuple[Any, ...]:
    return str(raster.nodata), raster.scale, raster.offset, raster.palette, raster.mask is None


class _Slices(Stored):
    """Opens a file only to read it, since a folder may hold more files than a process can keep open."""

    def __init__(self, files: Sequence[Path], opener: Opener, first: Raster, *, masks: bool) -> None:
        self.files, self.opener, self.masks = [path.absolute() for path in files], opener, masks
        self.storage, self.meaning = _storage(first), _meaning(first)
        self.grid = Raster(
            _Shape(first.data.shape), first.axes, first.channel_axis, origin=replace(first.origin, alpha=None)
        )
        layer = self._layer(first)
        super().__init__(files[0].parent, (len(files), *layer.shape), layer.dtype, (1, *layer.chunks))

    def _layer(self, raster: Raster) -> Windowed:
        order, picks = placement(raster, self.grid)
        if order != [0, 1] or any(each is not FORWARDS for each in picks):
            raise FileError(f"{raster.origin.paths[0]} is turned differently from {self.files[0]}.")
        return windowed(raster.mask if self.masks else raster.data)

    def read(self, box: Box) -> NDArray[Any]:
        planes = []
        for path in self.files[box[0]]:
            raster = _open_slice(path, self.opener)
            if _storage(raster) != self.storage:
                raise FileError(
                    f"The slices differ: {path} is {_storage(raster)}, but {self.files[0]} is "
                    f"{self.storage}. Move out the files that are not slices."
                )
            if _meaning(raster) != self.meaning:
                raise FileError(f"{path} differs from {self.files[0]} in nodata, scale, palette or alpha.")
            planes.append(self._layer(raster)[box[1:]])
        return np.stack(planes)


class _Shape:
    """Stands for the first slice's values, of which only the shape is needed."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape


def read(files: Sequence[Path], opener: Opener) -> Raster:
    first = _open_slice(files[0], opener)
    bands = band_axis(first)
    # Maps in one folder are as likely to be bands or dates as to be depths.
    depth = () if first.origin.geo or first.origin.has_coordinates else ("z",)
    # That GDAL decoded the slices does not make the stack a map, whose layers would be written as bands.
    driver = first.origin.driver if first.origin.geo else None
    origin = replace(
        first.origin, paths=tuple(files), spatial=(*depth, *spatial_axes(first)), alpha=None, driver=driver
    )
    return replace(
        first,
        data=_Slices(files, opener, first, masks=False),
        mask=None if first.mask is None else _Slices(files, opener, first, masks=True),
        axes=("z" if depth else "file", *first.axes),
        channel_axis=None if bands is None else bands + 1,
        band_names=None if bands is None else first.band_names,
        origin=origin,
    )
