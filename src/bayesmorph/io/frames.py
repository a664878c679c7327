"""A file with one axis more than an image has, such as time: read a frame at a time, and written likewise."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Reoriented, Windowed, inserted, without
from bayesmorph.inputs.axes import band_axis, fixed_at, settled, spatial_axes, with_bands_along
from bayesmorph.io.stored import RawFile, loaded


@dataclass(frozen=True)
class Frames:
    """`stack` holds every frame, still in its file, along its `axis`. Each is loaded in turn."""

    stack: Raster
    axis: str

    def __len__(self) -> int:
        return int(self.stack.data.shape[self.stack.axes.index(self.axis)])

    def __getitem__(self, index: int) -> Raster:
        index = range(len(self))[index]  # As in a list, it may count from the end, but not lie past it.
        frame = fixed_at(self.stack, self.stack.axes.index(self.axis), index)
        return loaded(settled(frame), self.stack.origin.paths[0])

    def __iter__(self) -> Iterator[Raster]:
        return (self[index] for index in range(len(self)))

    def grid(self, frame: Raster) -> Raster:
        """Return the stack with what was settled about a frame: its axis of bands, spacing and nodata."""
        bands = band_axis(frame)
        in_stack = None
        if bands is not None and frame.axes[bands] in self.stack.axes:
            in_stack = self.stack.axes.index(frame.axes[bands])
        stack = with_bands_along(self.stack, in_stack)
        steps = {
            name: (size, frame.unit)
            for name, size in zip(spatial_axes(frame), frame.spacing or (), strict=False)
        }
        origin = replace(stack.origin, steps={**stack.origin.steps, **steps})
        return replace(stack, spacing=None, nodata=frame.nodata, origin=origin)

    def position(self, grid: Raster, *, with_bands: bool) -> int:
        """Return where the frames' axis comes in an output."""
        return without(grid.axes, None if with_bands else band_axis(grid)).index(self.axis)


class Spool:
    """Frames kept on disk until all are there, since most formats cannot be written in their order."""

    def __init__(self, path: Path, count: int) -> None:
        self._path, self._count = path, count
        self._file: RawFile | None = None

    def put(self, index: int, values: NDArray[Any]) -> None:
        """Store one frame. A frame that is never put holds zeros."""
        self._file = self._file or RawFile.append_to(self._path, (self._count, *values.shape), values.dtype)
        if self._file.shape[1:] != values.shape:
            raise ValueError(f"frame {index} has other classes than the first, so they cannot share a file")
        whole_frame = [slice(0, length) for length in values.shape]
        self._file[(slice(index, index + 1), *whole_frame)] = values[None]

    def stacked(self, axis: int) -> Windowed:
        assert self._file is not None
        return Reoriented(self._file, inserted(range(1, self._file.ndim), axis, 0))


@contextmanager
def spool_beside(output: Path, count: int) -> Iterator[Spool]:
    """Yield a spool in the output's folder. The system's temporary one is often small, or is memory."""
    with tempfile.TemporaryDirectory(suffix=".partial", prefix=".", dir=output.parent) as folder:
        yield Spool(Path(folder, "frames"), count)
