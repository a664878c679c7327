"""What is painted in a Labels layer, as the seeds or the mask of a source."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bayesmorph.core.image import whole
from bayesmorph.core.windows import Box
from bayesmorph.napari.grid import Grid, Role, Roles, lies_at, placement
from bayesmorph.napari.source import Source, from_boxes

LONGEST_SIDE = 8192  # napari paints only on a layer that is whole in memory, and slowly past one texture


def _plane_step(image: Any, roles: Roles) -> int:
    """Return how many of the image's pixels a pixel of its canvas spans, along each axis of the plane."""
    sides = [size for size, role in zip(image.data.shape, roles, strict=False) if role == Role.PLANE]
    return math.ceil(int(max(sides)) / LONGEST_SIDE)


def canvas(image: Any, roles: Roles) -> Grid:
    """Return the grid to paint on: the image's, or a coarser one for a very large image."""
    return Grid.of(image, roles, _plane_step(image, roles))


@dataclass(frozen=True, eq=False)
class Painting:
    """A Labels layer as (*space, channels) `frames`, by index. Its pixels are `steps` of the image's."""

    frames: dict[int, Any]
    steps: tuple[int, ...]

    @classmethod
    def of(cls, layer: Any, image: Any, roles: Roles, name: str) -> "Painting":
        """Return a view of a layer that lies on the image's `canvas` or on its own pixels.

        A mask may also be one plane, which serves them all. `name` is "strokes" or "mask".
        """
        grid = canvas(image, roles)
        own_shape = image.data.shape[: image.ndim]
        painted = layer.data
        step = 1
        if painted.shape == grid.shape:
            step = _plane_step(image, roles)
            lies_on_it = lies_at(layer, grid.keywords)
        elif painted.shape == own_shape:
            lies_on_it = lies_at(layer, placement(image))
        elif name == "mask" and painted.shape == own_shape[-2:]:
            painted = np.broadcast_to(painted, own_shape)
            corners = [[0] * (image.ndim - 2) + corner for corner in ([0, 0], [0, 1], [1, 0])]
            lies_on_it = all(
                np.allclose(layer.data_to_world(at[-2:]), image.data_to_world(at)[-2:]) for at in corners
            )
        else:
            raise ValueError(
                f"the layer of the {name} has shape {painted.shape}, but the image has {own_shape}; "
                f"set {name.title()} to none, or pick another"
            )
        if not lies_on_it:
            raise ValueError(f"the {name} must lie on the image, but the layers differ in scale or position")
        steps = tuple(step if roles[axis] == Role.PLANE else 1 for axis in grid.spatial_axes)
        return cls(dict(enumerate(grid.arrange(painted))), steps)

    def snapshot(self) -> "Painting":
        """Return a copy of the frames that have strokes, as the user goes on painting."""
        return replace(self, frames={t: frame.copy() for t, frame in self.frames.items() if frame.any()})

    def on(self, source: Source, frame: int, level: int = 0) -> Any:
        """Return a frame's codes on a level of the source, and as lazy as that."""
        shape = source.shape(level)
        zooms = np.divide(source.shape(), shape) / self.steps
        read = partial(_resampled, self.frames[frame], zooms.tolist())
        if source.is_lazy:
            return from_boxes(read, shape, self.frames[frame].dtype)
        return read(whole(shape))


def _resampled(painted: Any, zooms: list[float], box: Box) -> Any:
    """Return the codes in a box of another grid, whose pixels are `zooms` times as large as those painted."""
    nearest = [
        ((np.arange(part.start, part.stop) + 0.5) * zoom).astype(int)
        for part, zoom in zip(box, zooms, strict=True)
    ]
    codes = painted[tuple(slice(each[0], each[-1] + 1) for each in nearest)].max(axis=-1)
    for axis, zoom in enumerate(zooms):
        if zoom != 1:
            codes = codes.take(nearest[axis] - nearest[axis][0], axis)
    return codes
