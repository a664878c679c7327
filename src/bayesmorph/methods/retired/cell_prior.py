"""The region prior of format 2, in which cells of one size pull on the pixels."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from bayesmorph.core.image import Image, Window
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.maps import regions
from bayesmorph.methods.maps.evidence import Evidence, Layout, take_off
from bayesmorph.methods.maps.regions import LINE_REFUND, SCORES, TOTAL, RegionPrior
from bayesmorph.methods.shared.schema import FINITE, Number, StoredAs, Whole, stored

CELL_SWEEPS = 4
CELL_WEIGHTS = 77, 179  # in 256ths: of a cell's own evidence, and of the cells around it


@stored("region_prior")
@dataclass(frozen=True, eq=False)
class CellPrior(RegionPrior):
    """The region, in cells with a side of 2**`levels`, weighs `wide`.

    A line with gaps holds out against a region that weighs up to `faint_lines`; at 0 it is no line.
    """

    levels: Annotated[int, Whole(1, 3), StoredAs("level")] = 1
    faint_lines: Annotated[float, Number(0, 1e6)] = 0.0  # type: ignore[assignment]
    wide: Annotated[float, Number(0, FINITE)] = 0.0

    @property
    def _unit(self) -> float:
        return TOTAL / (1 + self.near + self.wide)

    @property
    def weights(self) -> tuple[int, int]:
        return max(2, round(self._unit)), int(self._unit * self.near)

    def layout(self, grid: Window | Image, ndim: int) -> Layout:
        # The blurred cells spill into the border, so it must be two of them wide.
        return Layout(grid.shape, grid.spacing, ndim, self.levels + 1)

    def tiling(self, image: Image, classes: int) -> Tiling:
        tiling = super().tiling(image, classes)
        # The cells are swept, blurred once more, and interpolated from one cell further.
        across = self.sweeps + (CELL_SWEEPS + 2) * 2**self.levels
        along = 0 if image.ndim == 2 else self.sweeps + CELL_SWEEPS + 1
        z, y, x = (along if side == 1 else across for side in tiling.align)
        return replace(tiling, halo=(z, y, x))

    def first_beliefs(self, evidence: Evidence) -> Array:
        return evidence.planes

    def pull(self, evidence: Evidence, start: int, stop: int) -> Array:
        own, near = self.weights
        wide = int(self._unit * self.wide)
        pull = self._pull_of_cells(evidence, wide) if wide else evidence.layout.zeros(len(evidence.planes))
        if near:
            refund = int(LINE_REFUND * near)
            faint = refund + int(min(wide, own * self.faint_lines)) if self.faint_lines else 0
            pull += np.minimum(regions.on_lines(evidence, start, stop, (refund + wide, faint)), ~pull)
        return pull

    def _pull_of_cells(self, evidence: Evidence, wide: int) -> Array:
        """Return the interpolated beliefs of cells that pool the evidence and settle among themselves."""
        layout = evidence.layout
        cells = layout.pooled(evidence.planes, self.levels)
        take_off(self.handicaps, cells)
        beliefs = regions.swept_cells(layout, self.levels, cells, cells, CELL_WEIGHTS, CELL_SWEEPS)
        blur = wide // 8, wide - wide // 8
        pull = regions.swept_cells(layout, self.levels, beliefs, beliefs, blur, 1, SCORES)
        for level in reversed(range(self.levels)):
            # To the next class these lie just above the image, where the first class has zeros.
            pull[:, -1] = pull[:, -2, -1] = 0
            pull = layout.doubled(pull, level)
        return pull
