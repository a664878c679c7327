"""A Labels layer's strokes as the seeds of a source."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesmorph.napari import source as lazy
from bayesmorph.napari.grid import Grid, Role, Roles, lies_at, placement
from bayesmorph.napari.source import Source, joined

LONGEST_SIDE = 8192  # napari paints only on a layer that is whole in memory, and slowly past one texture


def _plane_step(image: Any, roles: Roles) -> int:
    sides = [size for size, role in zip(image.data.shape, roles, strict=False) if role == Role.PLANE]
    return math.ceil(int(max(sides)) / LONGEST_SIDE)


def canvas(image: Any, roles: Roles) -> Grid:
    """The grid to paint on: the image's, or a coarser one for a very large image."""
    return Grid.of(image, roles, _plane_step(image, roles))


@dataclass(frozen=True, eq=False)
class Strokes:
    """`painted` views the layer as (time, *space, channels). Its pixels are `steps` of the image's."""

    painted: Any
    steps: tuple[int, ...]

    @classmethod
    def of(cls, layer: Any, image: Any, roles: Roles) -> "Strokes":
        """The layer may be on the image's `canvas`, or on all of the image's own pixels."""
        grid, shape, own_shape = canvas(image, roles), layer.data.shape, image.data.shape[: image.ndim]
        if shape not in (grid.shape, own_shape):
            raise ValueError(
                f"the strokes have shape {shape}, but the image has {own_shape}; "
                "set Strokes to none, and press Paint"
            )
        if not lies_at(layer, grid.keywords if shape == grid.shape else placement(image)):
            raise ValueError("the strokes must lie on the image, but the layers differ in scale or position")
        step = _plane_step(image, roles) if shape == grid.shape else 1
        steps = tuple(step if roles[axis] == Role.PLANE else 1 for axis in grid.spatial_axes)
        return cls(grid.arrange(layer.data), steps)

    @cached_property
    def frames(self) -> list[int]:
        """Those that have strokes."""
        return [t for t, frame in enumerate(self.painted) if frame.any()]

    def has_one_class(self) -> bool:
        codes = {code for t in self.frames for code in np.unique(self.painted[t][self.painted[t] != 0])}
        return len(codes) == 1

    def seeds(self, source: Source, frames: Sequence[int]) -> Any:
        """Those of `source.raster(frames)`. In memory they are a copy, as the user goes on painting."""
        shape, dtype = source.shape(), self.painted.dtype
        if source.is_lazy:
            return joined([lazy.from_boxes(partial(self._read, t), shape, dtype) for t in frames], 0)
        return joined([self._read(t, tuple(slice(0, size) for size in shape)) for t in frames], 0)

    def _read(self, frame: int, box: lazy.Box) -> Any:
        pairs = list(zip(box, self.steps, strict=True))
        covering = tuple(slice(part.start // step, -(-part.stop // step)) for part, step in pairs)
        codes = self.painted[frame][covering].max(axis=-1)
        for axis, (part, step) in enumerate(pairs):
            if step > 1:
                codes = codes.take(np.arange(part.start, part.stop) // step - part.start // step, axis)
        return codes
