"""Windowed arrays that live in files: bounded reads, shared handles, and raw binary layouts."""

import itertools
import os
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bayesmorph.core.guards import FileError, byte_size, check_plausible, check_whole, decoding
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Box, Mapped, Windowed, Wrapped, indices

PIECE_BYTES = 16 * 2**20


def load(path: Path, array: Windowed) -> NDArray[Any]:
    check_whole(path, array.shape, array.dtype)
    with decoding(path):
        return np.ascontiguousarray(array[...])


def loaded(raster: Raster, source: Path) -> Raster:
    """Return the raster with its values in memory, and without a mask that hides nothing."""
    data = load(source, raster.data)
    mask = None if raster.mask is None else load(source, raster.mask)
    if mask is not None and mask.all():
        mask = None
    alpha = None if raster.origin.alpha is None else Wrapped(load(source, raster.origin.alpha))
    return replace(raster, data=data, mask=mask, origin=replace(raster.origin, alpha=alpha))


def storable(data: Windowed) -> Windowed:
    """Return booleans as bytes and half floats as float32, since few formats have them."""
    if data.dtype in (bool, np.float16):
        return Mapped(np.asarray, np.uint8 if data.dtype == bool else np.float32, data)
    return data


def runs_by_block(part: slice, block: int) -> Iterator[tuple[slice, range]]:
    """Split a slice at multiples of `block`, giving each run's place in the result and its indices."""
    run = indices(part)
    done = 0
    while done < len(run):
        edge = (run[done] // block + 1) * block
        piece = range(run[done], min(edge, run.stop), run.step)
        yield slice(done, done + len(piece)), piece
        done += len(piece)


class Stored(Windowed):
    """An array in a file. Any window is read in small pieces that share no block."""

    def __init__(self, path: Path, shape: Sequence[int], dtype: DTypeLike, chunks: Sequence[int]) -> None:
        check_plausible(path, shape)
        super().__init__(shape, dtype, chunks)
        check_whole(path, self.chunks, dtype)
        self.path = path.absolute()

    @abstractmethod
    def read(self, box: Box) -> NDArray[Any]:
        """Return the values in a box without steps."""

    def pieces(self, box: Box) -> Iterator[tuple[Box, Box]]:
        """Yield each piece's place in the window and the box in the file that spans it."""
        blocks_left = max(1, PIECE_BYTES // byte_size(self.chunks, self.dtype))
        runs = []
        for part, chunk in zip(box[::-1], self.chunks[::-1], strict=True):
            spanned = (part.stop - 1) // chunk - part.start // chunk + 1
            # A step longer than a block skips blocks, which a wider piece would decode for nothing.
            blocks = 1 if (part.step or 1) > chunk else min(spanned, blocks_left)
            blocks_left //= blocks
            side = part.stop if blocks == spanned else blocks * chunk
            runs.append(list(runs_by_block(part, side)))
        for piece in itertools.product(*runs[::-1]):
            in_window = tuple(place for place, _ in piece)
            in_file = tuple(slice(run[0], run[-1] + 1) for _, run in piece)
            yield in_window, in_file

    def window(self, box: Box) -> NDArray[Any]:
        steps = tuple(slice(None, None, part.step) for part in box)
        with decoding(self.path):
            out = np.empty([len(indices(part)) for part in box], self.dtype)
            for place, span in self.pieces(box):
                out[place] = self.read(span)[steps]
        return out


class Handles:
    """Open copies of one file, each lent to one thread at a time. Pickling keeps only how to open it.

    `name` is what the library opens, where that is not the path.
    """

    def __init__(self, opener: Callable[[Any], Any], path: Path, name: str | None = None) -> None:
        self.opener, self.path, self.name = opener, path.absolute(), name
        # Kept by process, because a forked child would share its parent's file positions.
        self.idle: dict[int, list[Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Handles, (self.opener, self.path, self.name)

    @contextmanager
    def borrow(self) -> Iterator[Any]:
        idle = self.idle.setdefault(os.getpid(), [])
        try:
            handle = idle.pop()
        except IndexError:
            handle = self.opener(self.name or self.path)
            weakref.finalize(self, handle.close)
        try:
            yield handle
        finally:
            idle.append(handle)


class Sliceable(Stored):
    """A library's own lazy array, already picklable and safe across threads."""

    def __init__(self, path: Path, array: Any, chunks: Sequence[int] | None) -> None:
        super().__init__(path, array.shape, array.dtype, chunks or row_chunks(array.shape))
        self.array = array

    def read(self, box: Box) -> NDArray[Any]:
        return np.asarray(self.array[box])


def row_chunks(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the block for an uncompressed layout: a row, with a short last axis counted as part of it."""
    whole = 2 if len(shape) > 2 and shape[-1] < 16 else 1
    return (1,) * (len(shape) - whole) + tuple(shape[-whole:])


class RawFile(Stored):
    """Values in C order from a byte offset. Each piece is mapped afresh, so pages do not pile up."""

    def __init__(self, path: Path, shape: Sequence[int], dtype: DTypeLike, offset: int = 0) -> None:
        super().__init__(path, shape, dtype, row_chunks(shape))
        self.stored_dtype, self.offset = np.dtype(dtype), offset
        needed = offset + byte_size(shape, dtype)
        found = path.stat().st_size
        if found < needed:
            raise FileError(f"{path} is truncated: it has {found:,} of the {needed:,} bytes that it claims.")

    @classmethod
    def append_to(cls, path: Path, shape: Sequence[int], dtype: DTypeLike) -> "RawFile":
        # Real zeros claim the space now: a full disk under a mapping would kill the process.
        size = byte_size(shape, dtype)
        with path.open("ab") as file:
            offset = file.tell()
            for done in range(0, size, PIECE_BYTES):
                file.write(bytes(min(PIECE_BYTES, size - done)))
        return cls(path, shape, dtype, offset)

    def read(self, box: Box) -> NDArray[Any]:
        return np.memmap(self.path, self.stored_dtype, "r", self.offset, self.shape)[box]

    def __setitem__(self, box: Box, values: NDArray[Any]) -> None:
        for place, span in self.pieces(box):
            np.memmap(self.path, self.stored_dtype, "r+", self.offset, self.shape)[span] = values[place]
