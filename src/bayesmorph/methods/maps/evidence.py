"""What each pixel says for each class, as planes of bytes laid out for the sweeps of a region prior."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesmorph.core.codes import look_up
from bayesmorph.core.image import Spacing, Triple, Window, whole
from bayesmorph.core.windows import Box
from bayesmorph.kernels import regions
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array, aligned_empty, rounded_up
from bayesmorph.kernels.regions import byte_evidence
from bayesmorph.kernels.stencils import RADIUS

FULL = 255
MOST_LEVELS = 3
BORDER = 2 << MOST_LEVELS  # two of the largest cells, so that nothing spills from one edge to the other
NATS = 3.0  # the most that one pixel's scores can say: a classifier's zero is not certainty


def depth_axis(spacing: Spacing, ndim: int) -> int:
    """The axis along which a volume is sliced: that of the longest step."""
    return int(np.argmax(spacing)) if ndim == 3 else 0


@dataclass(frozen=True)
class Layout:
    """A (z, y, x) window as a plane of rows: its slices follow one another, each with a border of zeros."""

    shape: Triple
    spacing: Spacing
    ndim: int

    @cached_property
    def order(self) -> list[int]:
        """Which of z, y and x the slices, the rows and the columns run along."""
        depth = depth_axis(self.spacing, self.ndim)
        return [depth, *(axis for axis in range(3) if axis != depth)]

    @cached_property
    def slice_rows(self) -> int:
        return rounded_up(self.shape[self.order[1]] + BORDER, BORDER // 2)

    @cached_property
    def columns(self) -> int:
        """No multiple of 512: such rows would fight for one place in the cache."""
        columns = rounded_up(self.shape[self.order[2]] + BORDER, BYTE_LANES)
        return columns if columns % 512 else columns + BYTE_LANES

    @cached_property
    def rows(self) -> int:
        """A volume ends with an empty slice. Whole vectors cover all but the last row of any cells."""
        is_wide = self.columns >> MOST_LEVELS >= BYTE_LANES
        rows = (self.shape[self.order[0]] + self.ndim - 2) * self.slice_rows
        return rows if is_wide else rounded_up(rows, BYTE_LANES)

    def empty(self, classes: int, level: int = 0, dtype: Any = np.uint8) -> Array:
        """Planes with cells of side 2**level. Kernels may read the zeros that lie before and after them."""
        shape = classes, self.rows >> level, self.columns >> level
        reach = (RADIUS * (self.ndim - 2) * self.slice_rows + BORDER) * self.columns
        margin = rounded_up(reach, BYTE_LANES)
        flat = aligned_empty((math.prod(shape) + 2 * margin,), dtype)
        flat[:margin] = flat[-margin:] = 0
        return flat[margin:-margin].reshape(shape)

    def zeros(self, classes: int, dtype: Any = np.uint8) -> Array:
        planes = self.empty(classes, 0, dtype)
        planes[...] = 0
        return planes

    def inside(self, planes: Array) -> Array:
        """A view of the pixels, as (classes, z, y, x)."""
        slices, rows, columns = (self.shape[axis] for axis in self.order)
        stacked = planes[:, : slices * self.slice_rows].reshape(len(planes), slices, self.slice_rows, -1)
        return stacked[:, :, :rows, :columns].transpose(0, *(1 + self.order.index(axis) for axis in range(3)))

    def plane(self, ids: Array) -> Array:
        plane = self.zeros(1, ids.dtype)
        self.inside(plane)[0] = ids
        return plane

    def pooled(self, planes: Array, level: int) -> Array:
        """The means over cells of side 2**level."""
        for coarser in range(1, level + 1):
            regions.halve(planes, planes := self.empty(len(planes), coarser))
        return planes

    def interpolated(self, cells: Array, level: int) -> Array:
        """The way back to pixels."""
        for finer in reversed(range(level)):
            # To the next class these lie just above the image, where the first class has zeros.
            cells[:, -1] = cells[:, -2, -1] = 0
            regions.double(cells, cells := self.empty(len(cells), finer))
        return cells

    def step(self, z: int, y: int, x: int, level: int = 0) -> int:
        """The flat offset of so many slices, rows and columns."""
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
        return cls(layout, layout.zeros(classes), layout.zeros(1))

    @classmethod
    def of_ids(cls, ids: Array, table: Array, spacing: Spacing, ndim: int) -> "Evidence":
        """A map's (z, y, x) ids. `table[c, id]` is what a pixel with that id says for class c."""
        layout = Layout(ids.shape, spacing, ndim)
        found = cls(layout, layout.empty(len(table)), layout.plane(ids))
        for row, plane in zip(table, found.planes, strict=True):
            look_up(found.ids, row, plane)
        return found

    @classmethod
    def of_scores(cls, scores: Array, logits: bool, trust: float, window: Window, ndim: int) -> "Evidence":
        """A whole window's scores, as `write` takes them."""
        evidence = cls.blank(Layout(window.shape, window.spacing, ndim), len(scores))
        evidence.write(whole(window.shape), scores, logits, trust)
        if window.valid is not None:
            evidence.keep(window.valid)
        return evidence

    def write(self, box: Box, scores: Array, logits: bool, trust: float) -> None:
        """Fill a box from its probabilities or logits, as padded float32 (classes, n).

        Probabilities may be on any scale. They are raised to the power `trust`.
        """
        planes, ids = aligned_empty(scores.shape, np.uint8), aligned_empty((1, scores.shape[1]), np.uint8)
        byte_evidence(scores, logits, trust * FULL / NATS, planes, ids)
        for source, target in (planes, self.planes), (ids, self.ids):
            part = self.layout.inside(target)[:, box[0], box[1], box[2]]
            part[...] = source[:, : part[0].size].reshape(part.shape)

    def keep(self, used: Array) -> None:
        """Mask all but the `used` pixels."""
        flags = self.layout.plane(used.view(np.uint8))
        np.multiply(self.planes, flags, out=self.planes)
        np.multiply(self.ids, flags, out=self.ids)

    def protect(self, protected: Array) -> Array:
        """Take out these classes, and mask the pixels that favour them. Returns the ids that those had."""
        ids = self.layout.inside(self.ids)[0]
        table = np.arange(len(protected) + 1, dtype=np.uint8) * np.append(False, protected)
        look_up(ids, table, fixed := np.empty(ids.shape, np.uint8))
        self.keep(fixed == 0)
        self.planes[protected] = 0
        return fixed

    def cell_shares(self) -> Array:
        """The classes' shares of the evidence in the largest cells that are mostly used, classes first."""
        cells = self.layout.pooled(self.planes, MOST_LEVELS).reshape(len(self.planes), -1)
        used = self.layout.pooled(
            np.multiply(self.ids != 0, np.uint8(FULL), out=self.layout.empty(1)), MOST_LEVELS
        )
        cells = cells[:, used.reshape(-1) >= 0.75 * FULL]
        shares: Array = cells / cells.sum(axis=0)
        return shares
