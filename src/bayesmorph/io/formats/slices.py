"""A folder of images, one for each slice of a volume, in the order of the numbers in their names."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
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
# A date, perhaps with a time, is one counter.
_DATE = re.compile(r"(?<!\d)(19|20)\d\d[-_.](0\d|1[0-2])([-_.][0-3]\d([t_ -]\d\d([-_.:]?\d\d){1,2})?)?(?!\d)")
_DECIMAL, _WHOLE = re.compile(r"([-+]?\d+(?:\.\d+)?)"), re.compile(r"([-+]?\d+)")
# The axis that a counter stands for, by the word before it.
_COUNTERS = {"z": "z|slice|plane|section", "t": "t|tp|time|frame", "c": "c|ch|chan|channel|w"}


def list_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))


def _split_names(files: Sequence[Path], number: re.Pattern[str]) -> list[tuple[Any, ...]]:
    """Return each name as its texts and numbers in turn, starting with a text."""
    stems = [_DATE.sub(lambda date: re.sub(r"\D", "", date[0]), path.stem.lower()) for path in files]
    names = [number.split(stem) for stem in stems]
    for at in range(1, max(map(len, names)), 2):
        having = [name for name in names if at < len(name)]
        # A dash that all names have is a hyphen, as in "slice-1"; unless it stands apart, as in "z_-1".
        is_hyphen = all(name[at].startswith("-") and name[at - 1][-1:] not in "_ =(" for name in having)
        is_hyphen |= at > 1 and all(name[at].startswith("-") and not name[at - 1] for name in having)
        for name in having:
            name[at] = abs(float(name[at])) if is_hyphen else float(name[at])
    return [tuple(name) for name in names]


def _laid_out(files: Sequence[Path], is_map: bool) -> tuple[NDArray[Any], tuple[str, ...]]:
    """Return the files in an array with an axis for each counter, and those axes' names if there are two."""
    names = _split_names(files, _DECIMAL)
    if len(set(names)) < len(names):
        names = _split_names(files, _WHOLE)  # as where 1.10 follows 1.9
    order = sorted(range(len(files)), key=names.__getitem__)
    names = [names[at] for at in order]
    ordered = np.array([files[at] for at in order])
    _refuse_shared_numbers(ordered, names, is_map)
    if len({name[::2] for name in names}) > 1:
        return ordered, ()
    columns = {at: [name[at] for name in names] for at in range(1, len(names[0]), 2)}
    counters = {at: column for at, column in columns.items() if len(set(column)) > 1}
    # Numbers that move together, such as an index and a position, count the same thing.
    if all(column in (sorted(column), sorted(column, reverse=True)) for column in counters.values()):
        return ordered, ()
    axes = tuple(_axis_of_counter(names[0][at - 1]) for at in counters)
    shape = [len(set(column)) for column in counters.values()]
    if "" in axes or len(set(axes)) < len(axes) or np.prod(shape) != len(files):
        raise FileError(
            f"The names in {files[0].parent}, such as {ordered[-1].name}, have several counters. They can be "
            "axes only if each follows z, t or c, and no file is missing. Or give each stack its own folder."
        )
    return ordered.reshape(shape), axes


def _refuse_shared_numbers(files: NDArray[Any], names: Sequence[tuple[Any, ...]], is_map: bool) -> None:
    """Refuse slices that only a word tells apart, as where a folder holds a stack for each dye."""
    by_numbers = defaultdict(list)
    for path, name in zip(files, names, strict=True):
        by_numbers[name[1::2]].append(path.name)
    by_numbers.pop((), None)
    shared = [group for group in by_numbers.values() if len(group) > 1]
    # Of a satellite's bands, one pair may, as B8 and B8A do.
    if len(by_numbers) > 1 and len(shared) > (1 if is_map else 0):
        raise FileError(
            f"{shared[0][0]} and {shared[0][1]} in {files[0].parent} have the same number, so they are no "
            "slices of one stack. Put each stack in a folder of its own."
        )


def _axis_of_counter(text: str) -> str:
    """Return the axis that the text before a number names, or "" if it names none."""
    for axis, words in _COUNTERS.items():
        if re.search(rf"(^|[^a-z])({words})[_ =]?$", text):
            return axis
    return ""


def _open_slice(path: Path, opener: Opener) -> Raster:
    raster = arrange(opener(path))
    if len(spatial_shape(raster)) != 2:
        raise FileError(f"{path} is not one slice: its axes are {describe_axes(raster)}. Read it by itself.")
    return raster


def _storage(raster: Raster) -> str:
    return f"{raster.data.dtype} ({describe_axes(raster)})"


def _meaning(raster: Raster) -> tuple[Any, ...]:
    """Return what the slices must share for their values to mean the same."""
    palette = None if raster.origin.palette_is_for_display else raster.palette
    return str(raster.nodata), raster.scale, raster.offset, palette, raster.mask is None


class _Slices(Stored):
    """The values, or the `masks`, of an array of files.

    It opens a file only to read it, since a folder may hold more files than a process can keep open.
    """

    def __init__(self, files: NDArray[Any], opener: Opener, first: Raster, *, masks: bool) -> None:
        self.files, self.opener, self.masks = files, opener, masks
        self.first = files.flat[0]
        self.storage = _storage(first)
        self.meaning = _meaning(first)
        origin = replace(first.origin, alpha=None)
        without_values = SimpleNamespace(shape=first.data.shape)
        self.grid = Raster(without_values, first.axes, first.channel_axis, origin=origin)
        layer = self._layer(first)
        chunks = (*(1 for _ in files.shape), *layer.chunks)
        super().__init__(self.first.parent, (*files.shape, *layer.shape), layer.dtype, chunks)

    def _layer(self, raster: Raster) -> Windowed:
        order, picks = placement(raster, self.grid)
        if order != [0, 1] or any(each is not FORWARDS for each in picks):
            raise FileError(f"{raster.origin.paths[0]} is turned differently from {self.first}.")
        return windowed(raster.mask if self.masks else raster.data)

    def read(self, box: Box) -> NDArray[Any]:
        files = self.files[box[: self.files.ndim]]
        planes = []
        for path in files.flat:
            raster = _open_slice(path, self.opener)
            if _storage(raster) != self.storage:
                raise FileError(
                    f"The slices differ: {path} is {_storage(raster)}, but {self.first} is "
                    f"{self.storage}. Move out the files that are not slices."
                )
            if _meaning(raster) != self.meaning:
                raise FileError(f"{path} differs from {self.first} in nodata, scale, palette or alpha.")
            planes.append(self._layer(raster)[box[self.files.ndim :]])
        return np.reshape(planes, (*files.shape, *planes[0].shape))


def read(paths: Sequence[Path], opener: Opener) -> Raster:
    first = _open_slice(paths[0], opener)
    is_map = bool(first.origin.geo or first.origin.has_coordinates)
    files, axes = _laid_out([path.absolute() for path in paths], is_map)
    first = _open_slice(files.flat[0], opener)
    # Maps in one folder are as likely to be bands or dates as to be depths.
    axes = axes or (("file",) if is_map else ("z",))
    bands = band_axis(first)
    if bands is not None:
        bands += len(axes)
    elif "c" in axes:
        bands = axes.index("c")
    origin = replace(
        first.origin,
        paths=tuple(files.flat),
        spatial=("z", *spatial_axes(first)) if "z" in axes else spatial_axes(first),
        alpha=None,
        # That GDAL decoded the slices does not make the stack a map, whose layers would be written as bands.
        driver=first.origin.driver if first.origin.geo else None,
    )
    return replace(
        first,
        data=_Slices(files, opener, first, masks=False),
        mask=None if first.mask is None else _Slices(files, opener, first, masks=True),
        axes=(*axes, *first.axes),
        channel_axis=bands,
        band_names=None if first.channel_axis is None else first.band_names,
        origin=origin,
    )
