"""What each pixel says for each class, as planes of bytes laid out for the sweeps of a region prior."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesmorph.core.codes import look_up
from bayesmorph.core.image import Spacing, Window, whole
from bayesmorph.core.windows import Box
from bayesmorph.kernels import regions
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array, Triple, aligned_empty, rounded_up
from bayesmorph.kernels.stencils import RADIUS

FULL = 255
NATS = 3.0  # the most that one pixel's scores can say: a classifier's zero is not certainty


def depth_axis(spacing: Spacing, ndim: int) -> int:
    """Return the axis along which a volume is sliced: that of the longest step."""
    return spacing.index(max(spacing)) if ndim == 3 else 0


def take_off(handicaps: Array, cells: Array) -> None:
    """Lower each class's evidence by its handicap. The last serves any further classes."""
    if handicaps.any():
        for_each = handicaps.take(np.arange(len(cells)), mode="clip")
        # NumPy's minimum is quick only between arrays, so each amount fills a row.
        amounts = np.rint(FULL * for_each).astype(np.uint8)[:, None, None].repeat(cells.shape[2], axis=2)
        cells -= np.minimum(cells, amounts)


class Layout:
    """A (z, y, x) window as a plane of rows: its slices follow one another, each with a border of zeros.

    The planes can be halved `levels` times. At level l they hold cells with a side of 2**l pixels.
    """

    def __init__(self, shape: Triple, spacing: Spacing, ndim: int, levels: int) -> None:
        self.shape = shape
        self.spacing = spacing
        self.ndim = ndim
        depth = depth_axis(spacing, ndim)
        # Which of z, y and x the slices, the rows and the columns run along.
        self.order = [depth, *(axis for axis in range(3) if axis != depth)]
        self._sides = [shape[axis] for axis in self.order]
        self._to_zyx = 0, *(1 + self.order.index(axis) for axis in range(3))
        slices, rows, columns = self._sides

        # The border is one of the largest cells, and wider than any stencil's radius.
        border = max(2**levels, RADIUS + 1)
        self.slice_rows = rounded_up(rows + border, border)
        self.columns = rounded_up(columns + border, BYTE_LANES)
        if self.columns % 512 == 0:  # such rows would fight for one place in the cache
            self.columns += BYTE_LANES
        # A volume ends with an empty slice.
        self.rows = (slices + ndim - 2) * self.slice_rows
        if self.columns < BYTE_LANES * border:  # whole vectors must cover all but the last row of cells
            self.rows = rounded_up(self.rows, border**2)
        self._margin = (RADIUS * (ndim - 2) * self.slice_rows + border) * self.columns

    def empty(self, classes: int, level: int = 0, dtype: Any = np.uint8) -> Array:
        """Return planes of cells. Kernels may read the zeros that lie before and after them."""
        shape = classes, self.rows >> level, self.columns >> level
        flat = aligned_empty((math.prod(shape) + 2 * self._margin,), dtype)
        flat[: self._margin] = 0
        flat[-self._margin :] = 0
        return flat[self._margin : -self._margin].reshape(shape)

    def zeros(self, classes: int, dtype: Any = np.uint8) -> Array:
        """Return planes of pixels that are all 0."""
        planes = self.empty(classes, 0, dtype)
        planes[...] = 0
        return planes

    def _slices(self, planes: Array, level: int) -> Array:
        """Return a view of planes as (classes, slices, rows, columns), each slice with its border."""
        slices = self._sides[0]
        rows = self.slice_rows >> level
        return planes[:, : slices * rows].reshape(len(planes), slices, rows, -1)

    def inside(self, planes: Array) -> Array:
        """Return a view of the pixels, as (classes, z, y, x)."""
        _, rows, columns = self._sides
        pixels = self._slices(planes, 0)[:, :, :rows, :columns]
        return pixels.transpose(self._to_zyx)

    def plane(self, ids: Array) -> Array:
        """Return (z, y, x) ids as one plane."""
        plane = self.zeros(1, ids.dtype)
        self.inside(plane)[0] = ids
        return plane

    def halved(self, planes: Array, level: int) -> Array:
        """Return the cells of a `level`, as the means of those of the level below."""
        cells = self.empty(len(planes), level)
        regions.halve(planes, cells)
        return cells

    def pooled(self, planes: Array, level: int) -> Array:
        """Return the cells of a `level`, as the means of their pixels."""
        for coarser in range(1, level + 1):
            planes = self.halved(planes, coarser)
        return planes

    def doubled(self, cells: Array, level: int) -> Array:
        """Return the planes of a `level`, interpolated from the cells of the level above."""
        planes = self.empty(len(cells), level)
        regions.double(cells, planes)
        return planes

    def passed_down(self, beliefs: Array, level: int) -> Array:
        """Return the beliefs with which a `level` starts, from those of the level above."""
        finer = self.doubled(beliefs, level)
        self.clear_border(finer, level)
        return finer

    def clear_border(self, planes: Array, level: int) -> None:
        """Set to 0 the cells of a `level` that hold no pixel of the window."""
        slices, rows, columns = self._sides
        stacked = self._slices(planes, level)
        stacked[:, :, math.ceil(rows / 2**level) :] = 0
        stacked[:, :, :, math.ceil(columns / 2**level) :] = 0
        planes[:, slices * stacked.shape[2] :] = 0

    def step(self, z: int, y: int, x: int, level: int = 0) -> int:
        """Return the flat offset of so many slices, rows and columns."""
        return (z * (self.slice_rows >> level) + y) * (self.columns >> level) + x


@dataclass(frozen=True, eq=False)
class Evidence:
    """`planes` hold `FULL` for the class that a pixel favours, less for the others, and 0 where it is masked.

    `ids` is one more plane, with that class, from 1.
    """

    layout: Layout
    planes: Array
    ids: Array

    @classmethod
    def blank(cls, layout: Layout, classes: int) -> "Evidence":
        """Return evidence of which `write` has yet to fill every pixel."""
        planes = layout.empty(classes)
        layout.clear_border(planes, 0)
        return cls(layout, planes, layout.zeros(1))

    @classmethod
    def of_map(cls, layout: Layout, ids: Array, classes: int, known: Array | None = None) -> "Evidence":
        """Return the evidence of a map's (z, y, x) ids, where a pixel speaks for its own class alone.

        Among the first ids, `known[true, observed]` says otherwise, if it is given.
        """
        table = np.eye(classes, classes + 1, 1, np.uint8) * np.uint8(FULL)
        if known is not None:
            table[: len(known), 1 : len(known) + 1] = known
        evidence = cls(layout, layout.empty(classes), layout.plane(ids))
        for row, plane in zip(table, evidence.planes, strict=True):
            look_up(evidence.ids, row, plane)
        return evidence

    @classmethod
    def of_scores(
        cls, layout: Layout, scores: Array, logits: bool, trust: float, window: Window
    ) -> "Evidence":
        """Return the evidence of a whole window's scores, which are as `write` takes them."""
        evidence = cls.blank(layout, len(scores))
        evidence.write(whole(window.shape), scores, logits, trust)
        if window.valid is not None:
            evidence.keep(window.valid)
        return evidence

    def pyramid(self, levels: int, handicaps: Array) -> list[Array]:
        """Return the planes, and the cells of so many levels, less the classes' `handicaps`."""
        pyramid = [self.planes]
        for level in range(1, levels + 1):
            pyramid.append(self.layout.halved(pyramid[-1], level))
            if level == 1:
                take_off(handicaps, pyramid[1])
        return pyramid

    def write(self, box: Box, scores: Array, logits: bool, trust: float) -> None:
        """Fill a box from its probabilities or logits, as padded float32 (classes, n).

        Probabilities may be on any scale. They are raised to the power `trust`.
        """
        planes = aligned_empty(scores.shape, np.uint8)
        ids = aligned_empty((1, scores.shape[1]), np.uint8)
        regions.byte_evidence(scores, logits, trust * FULL / NATS, planes, ids)
        for source, target in (planes, self.planes), (ids, self.ids):
            part = self.layout.inside(target)[:, *box]
            part[...] = source[:, : part[0].size].reshape(part.shape)

    def keep(self, used: Array) -> None:
        """Mask all but the `used` pixels."""
        flags = self.layout.plane(used.view(np.uint8))
        np.multiply(self.planes, flags, out=self.planes)
        np.multiply(self.ids, flags, out=self.ids)

    def protect(self, protected: Array) -> Array:
        """Take out these classes, and mask the pixels that favour them. Return the ids that those had."""
        ids = self.layout.inside(self.ids)[0]
        table = np.arange(len(protected) + 1, dtype=np.uint8) * np.append(False, protected)
        fixed = np.empty(ids.shape, np.uint8)
        look_up(ids, table, fixed)
        self.keep(fixed == 0)
        self.planes[protected] = 0
        return fixed
