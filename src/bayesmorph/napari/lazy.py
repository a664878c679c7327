"""Dask arrays, which napari computes as they are viewed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

Box = tuple[slice, ...]
CHUNK_BYTES = 1 << 23  # a view waits for each chunk that it touches, and Dask's default is 16 times this


@dataclass(frozen=True)
class _Boxes:
    read: Callable[[Box], Any]
    shape: tuple[int, ...]
    dtype: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, box: Box) -> Any:
        return np.asarray(self.read(box))


def from_boxes(read: Callable[[Box], Any], shape: tuple[int, ...], dtype: Any, chunks: Any = None) -> Any:
    """The array whose values in a box are `read(box)`. Its store's `chunks` are merged if small."""
    sizes = da.core.normalize_chunks("auto", shape, CHUNK_BYTES, np.dtype(dtype), chunks)
    return with_chunks(read, sizes, dtype)


def with_chunks(read: Callable[[Box], Any], chunks: tuple[tuple[int, ...], ...], dtype: Any) -> Any:
    """As `from_boxes`, where each box is exactly one of these chunks."""
    boxes = _Boxes(read, tuple(map(sum, chunks)), np.dtype(dtype))
    # With a getter of our own, Dask does not fuse the viewer's indices into the boxes.
    return da.from_array(boxes, chunks, name=False, getitem=_Boxes.__getitem__, meta=np.ndarray)


def as_lazy(array: Any) -> Any:
    """A NumPy, Zarr or HDF5 array as a Dask one, without a copy."""
    if isinstance(array, da.Array):
        return array
    return from_boxes(array.__getitem__, array.shape, array.dtype, getattr(array, "chunks", None))
