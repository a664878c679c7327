"""The picked layers as plain or lazy arrays, which a job reads off the main thread."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np

import bayesmorph
from bayesmorph.napari.grid import Grid, Role, Roles, lies_at, placement

Box = tuple[slice, ...]
CHUNK_BYTES = 1 << 23  # a view waits for each chunk that it touches, and Dask's default is 16 times this

LARGEST_LOADED_FRAME = 1 << 24  # pixels; the window waits for a frame when the slider moves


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


@dataclass(frozen=True, eq=False)
class Source:
    """`levels` runs from the finest to the coarsest, each with a (time, *space, channels) array a layer.

    `has_alpha` says which layers are RGBA. `position` is the (time, *space) pixel on view.
    """

    name: str
    layer_ids: tuple[Any, ...]
    grid: Grid
    levels: list[list[Any]]
    has_alpha: tuple[bool, ...]
    spacing: tuple[float, ...] | None
    unit: str | None
    position: tuple[int, ...]

    @classmethod
    def of(cls, layers: Sequence[Any], roles: Roles, world_point: Sequence[float]) -> "Source":
        first = layers[0]
        for other in layers[1:]:
            _check_same_grid(first, other)
        grid = Grid.of(first, roles)
        pyramids = [_pyramid(layer) for layer in layers]
        is_lazy = any(not isinstance(pyramid[0], np.ndarray) for pyramid in pyramids)
        levels = [
            [grid.arrange(as_lazy(array) if is_lazy else array) for array in level]
            for level in zip(*pyramids, strict=True)
        ]
        pixel = np.clip(np.rint(first.world_to_data(world_point)), 0, np.subtract(grid.shape, 1)).astype(int)
        frame = pixel[roles.index(Role.TIME)] if Role.TIME in roles else 0
        return cls(
            " + ".join(layer.name for layer in layers),
            tuple(layer.unique_id for layer in layers),
            grid,
            levels,
            tuple(getattr(layer, "rgb", False) and layer.data.shape[-1] == 4 for layer in layers),
            *_pixel_size(first, grid.spatial_axes),
            (int(frame), *pixel[grid.spatial_axes].tolist()),
        )

    @property
    def is_lazy(self) -> bool:
        """Whether a frame's raster is. A lazy time-lapse of small frames is loaded a frame at a time."""
        has_small_frames = self.n_frames > 1 and math.prod(self.shape()) <= LARGEST_LOADED_FRAME
        return len(self.levels) > 1 or not (isinstance(self.levels[0][0], np.ndarray) or has_small_frames)

    @property
    def n_frames(self) -> int:
        return len(self.levels[0][0])

    @property
    def frame_on_view(self) -> int:
        return self.position[0]

    def shape(self, level: int = 0) -> tuple[int, ...]:
        """The spatial shape."""
        return tuple(self.levels[level][0].shape[1:-1])

    def raster(self, frames: Sequence[int], level: int = 0) -> bayesmorph.Raster:
        """One frame, or several joined along their first axis."""
        arrays = [joined([layer[t] for t in frames], 0) for layer in self.levels[level]]
        arrays = arrays if self.is_lazy else list(map(np.asanyarray, arrays))
        pairs = list(zip(arrays, self.has_alpha, strict=True))
        data = joined([array[..., :3] if has_alpha else array for array, has_alpha in pairs], -1)
        opaque = [array[..., 3] > 0 for array, has_alpha in pairs if has_alpha]
        axes = ("z", "y", "x")[-len(self.shape()) :]
        has_bands, spacing = data.shape[-1] > 1, self.spacing
        if level:
            spacing = tuple(np.divide(self.shape(), self.shape(level)) * (spacing or 1))
        return bayesmorph.Raster(
            data if has_bands else data[..., 0],
            (*axes, "channel") if has_bands else axes,
            len(axes) if has_bands else None,
            mask=functools.reduce(np.logical_and, opaque) if opaque else None,
            spacing=spacing,
            unit=self.unit,
        )

    def lazily(self) -> "Source":
        return replace(self, levels=[list(map(as_lazy, level)) for level in self.levels])


def joined(arrays: Sequence[Any], axis: int) -> Any:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis)


def _pyramid(layer: Any) -> list[Any]:
    arrays = list(layer.data) if layer.multiscale else [layer.data]
    bare = [array.data if hasattr(array, "dims") else array for array in arrays]  # from within xarray
    return list(map(as_lazy, bare)) if layer.multiscale else bare


def _check_same_grid(first: Any, other: Any) -> None:
    shapes = [layer.level_shapes[:, : layer.ndim].tolist() for layer in (first, other)]
    if shapes[0] != shapes[1]:
        first_shape, other_shape = (", ".join(str(tuple(level)) for level in each) for each in shapes)
        raise ValueError(f"channels must have one shape, but the layers have {first_shape} and {other_shape}")
    if not lies_at(other, placement(first)):
        raise ValueError("channels must lie on one another, but the layers differ in scale or position")


def _pixel_size(layer: Any, axes: Sequence[int]) -> tuple[tuple[float, ...] | None, str | None]:
    """The spacing along those axes, and its unit. An uncalibrated layer has neither."""
    origin, unit = layer.data_to_world(np.zeros(layer.ndim)), layer.units[axes[-1]]
    steps = [np.subtract(layer.data_to_world(np.eye(layer.ndim)[axis]), origin) for axis in axes]
    sizes = [float(np.linalg.norm(step)) * layer.units[axis] for step, axis in zip(steps, axes, strict=True)]
    if all(size.check("[length]") for size in sizes):
        return tuple(size.m_as(unit) for size in sizes), f"{unit:~}"
    spacing = tuple(size.magnitude for size in sizes)
    return None if np.allclose(spacing, 1) else spacing, None
