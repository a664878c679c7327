"""The picked layers as plain or lazy arrays, which a job reads off the main thread."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np

import bayesmorph
from bayesmorph.core.windows import Box
from bayesmorph.inputs.units import in_one_unit
from bayesmorph.napari import files
from bayesmorph.napari.grid import Grid, Role, Roles, lies_at, placement

CHUNK_BYTES = 1 << 23  # a view waits for each chunk that it touches, and Dask's default is 16 times this
LARGEST_LOADED_FRAME = 1 << 24  # pixels; the window waits for a frame when the slider moves


def ids(layers: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(layer.unique_id for layer in layers)


@dataclass(frozen=True)
class _Boxes:
    """What Dask needs of an array, for values that come from `read(box)`."""

    read: Callable[[Box], Any]
    shape: tuple[int, ...]
    dtype: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, box: Box) -> Any:
        return np.asarray(self.read(box))


def from_boxes(read: Callable[[Box], Any], shape: tuple[int, ...], dtype: Any, chunks: Any = None) -> Any:
    """Return the array whose values in a box are `read(box)`. Its store's `chunks` are merged if small."""
    sizes = da.core.normalize_chunks("auto", shape, CHUNK_BYTES, np.dtype(dtype), chunks)
    return with_chunks(read, sizes, dtype)


def with_chunks(read: Callable[[Box], Any], chunks: tuple[tuple[int, ...], ...], dtype: Any) -> Any:
    """Return an array as `from_boxes` does, but each box is exactly one of these chunks."""
    boxes = _Boxes(read, tuple(map(sum, chunks)), np.dtype(dtype))
    # With a getter of our own, Dask does not fuse the viewer's indices into the boxes.
    return da.from_array(boxes, chunks, name=False, getitem=_Boxes.__getitem__, meta=np.ndarray)


def as_lazy(array: Any) -> Any:
    """Return a NumPy, Zarr or HDF5 array as a Dask one, without a copy."""
    if isinstance(array, da.Array):
        return array
    return from_boxes(array.__getitem__, array.shape, array.dtype, getattr(array, "chunks", None))


@dataclass(frozen=True, eq=False)
class Source:
    """Layers as one image. `levels` runs from fine to coarse, with a (time, *space, channels) array a layer.

    `has_alpha` says which layers are RGBA, and `position` is the (time, *space) pixel on view. `stored` is
    what their file says. `mask(source, frame, level)` is not 0 where a pixel is used.
    """

    name: str
    layer_ids: tuple[Any, ...]
    grid: Grid
    levels: list[list[Any]]
    has_alpha: tuple[bool, ...]
    spacing: tuple[float, ...] | None
    unit: str | None
    position: tuple[int, ...]
    stored: bayesmorph.Raster | None
    mask: Callable[["Source", int, int], Any] | None = None
    mask_id: Any = None

    @classmethod
    def of(cls, layers: Sequence[Any], roles: Roles, dims: Any) -> "Source":
        """Return the source of some layers, at the place that the viewer's `dims` show."""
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
        pixel = _pixel_on_view(first, dims).clip(0, np.subtract(grid.shape, 1))
        frame = pixel[roles.index(Role.TIME)] if Role.TIME in roles else 0
        stored = files.description(first)
        spacing, unit = _pixel_size(first, grid.spatial_axes)
        if spacing is None and stored is not None:
            spacing, unit = _stored_pixel_size(stored, grid.spatial_axes)
        return cls(
            name=" + ".join(layer.name for layer in layers),
            layer_ids=ids(layers),
            grid=grid,
            levels=levels,
            has_alpha=tuple(getattr(layer, "rgb", False) and layer.data.shape[-1] == 4 for layer in layers),
            spacing=spacing,
            unit=unit,
            position=(int(frame), *pixel[grid.spatial_axes].tolist()),
            stored=stored if len({layer.source.path for layer in layers}) == 1 else None,
        )

    @property
    def is_lazy(self) -> bool:
        """Whether a frame's raster is. A lazy time-lapse of small frames is loaded a frame at a time."""
        has_small_frames = self.n_frames > 1 and math.prod(self.shape()) <= LARGEST_LOADED_FRAME
        is_in_memory = isinstance(self.levels[0][0], np.ndarray)
        return len(self.levels) > 1 or not (is_in_memory or has_small_frames)

    @property
    def n_frames(self) -> int:
        return len(self.levels[0][0])

    @property
    def frame_on_view(self) -> int:
        return self.position[0]

    def shape(self, level: int = 0) -> tuple[int, ...]:
        """Return the spatial shape of a level."""
        return tuple(self.levels[level][0].shape[1:-1])

    def raster(self, frame: int, level: int = 0) -> bayesmorph.Raster:
        """Return one frame at one level, with its mask and all that is known of its values."""
        channels, masks = [], []
        for layer, has_alpha in zip(self.levels[level], self.has_alpha, strict=True):
            array = layer[frame] if self.is_lazy else np.asanyarray(layer[frame])
            channels.append(array[..., :3] if has_alpha else array)
            if has_alpha:
                masks.append(array[..., 3] > 0)
        if self.mask is not None:
            masks.append(self.mask(self, frame, level) != 0)
        data = channels[0] if len(channels) == 1 else np.concatenate(channels, -1)
        spacing = self.spacing
        if level:
            spacing = tuple(np.divide(self.shape(), self.shape(level)) * (spacing or 1))
        axes = ("z", "y", "x")[-len(self.shape()) :]
        mask = functools.reduce(np.logical_and, masks) if masks else None
        raster = bayesmorph.Raster(data, (*axes, "channel"), len(axes), mask, spacing=spacing, unit=self.unit)
        if data.shape[-1] == 1:
            raster = replace(raster, data=data[..., 0], axes=axes, channel_axis=None)
        if self.stored is not None:
            raster = replace(raster, nodata=self.stored.nodata)
            if len(self.stored.scale or ()) in (1, data.shape[-1]):
                raster = replace(raster, scale=self.stored.scale, offset=self.stored.offset)
        return raster

    def lazily(self) -> "Source":
        return replace(self, levels=[list(map(as_lazy, level)) for level in self.levels])


def _pixel_on_view(layer: Any, dims: Any) -> Any:
    """Return the layer's pixel at the sliders' position. The viewer may count in another layer's units."""
    point = dims.point[-layer.ndim :]
    if dims.units is not None:
        units = zip(point, dims.units[-layer.ndim :], layer.units, strict=True)
        point = [(place * shared).m_as(own) for place, shared, own in units]
    return np.rint(layer.world_to_data(point)).astype(int)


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
    """Return the spacing along those axes, and its unit. An uncalibrated layer has neither."""
    corners = [layer.data_to_world(np.eye(layer.ndim)[axis]) for axis in axes]
    steps = np.subtract(corners, layer.data_to_world(np.zeros(layer.ndim)))
    unit = layer.units[axes[-1]]
    has_lengths = all(layer.units[axis].is_compatible_with("metre") for axis in axes)
    if has_lengths:
        steps[:, axes] *= [(1 * layer.units[axis]).m_as(unit) for axis in axes]
    # Under shear a step counts only as far as it leads away from the later axes. The product is the volume.
    heights = np.abs(np.linalg.qr(steps[::-1].T)[1].diagonal())[::-1]
    spacing = tuple(heights.tolist())
    if has_lengths:
        return spacing, f"{unit:~}"
    if np.allclose(spacing, 1):
        return None, None
    return spacing, None


def _stored_pixel_size(
    stored: bayesmorph.Raster, axes: Sequence[int]
) -> tuple[tuple[float, ...] | None, str | None]:
    """Return the spacing that a layer's file gives those axes, and its unit; or neither."""
    steps = [stored.origin.steps.get(stored.axes[axis]) for axis in axes]
    if None in steps:
        return None, None
    return in_one_unit(steps) or (None, None)
