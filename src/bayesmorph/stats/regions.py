"""A prior for the errors of a classifier, which come in clumps inside regions many pixels wide.

A class's score at a pixel is the pixel's own evidence, plus the beliefs of its nearest neighbours, plus those
of the region around it. The regions are a Potts field of their own, on a grid of cells, so that reaching far
costs little. A pixel of a thin line gets back what its neighbours and its region take from it.
"""

from dataclasses import dataclass, field

import numpy as np

from bayesmorph.grid.evidence import FULL, Evidence, Layout, depth_axis
from bayesmorph.grid.image import Image
from bayesmorph.grid.tiles import Tiling
from bayesmorph.grid.windows import Box
from bayesmorph.kernels import learned, regions
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array, aligned_empty, rounded_up
from bayesmorph.kernels.stencils import RADIUS, FlatLines, SolidLines
from bayesmorph.stats.potts import normalised

CELL_SWEEPS = 4
CELL_WEIGHTS = 77, 179  # in 256ths: of a cell's own evidence, and of the cells around it
BELIEFS, SCORES = False, True  # what a sweep writes
TOTAL = 250  # the weights' sum, in 256ths
LINE_REFUND = 0.6  # of the neighbours' weight: on a line they vote six to two against
TILE_BYTES = 6 << 20  # of one set of planes
_NO_PLANES, _NO_IDS = np.empty((0, 0, 0), np.uint8), np.empty((0, 0, 0), np.uint8)


def _neighbours(layout: Layout, level: int) -> tuple[int, ...]:
    """Flat steps to half of the neighbours. An axis has fewer of them where its step is long."""
    depth, rows, columns = (layout.spacing[axis] for axis in layout.order)
    z, y, x = (layout.step(*step, level) for step in ((1, 0, 0), (0, 1, 0), (0, 0, 1)))
    if max(rows, columns) > 2 * min(rows, columns):
        flat = (x, x, x, y) if rows > columns else (y, y, y, x)
    else:
        flat = x, y, y - x, y + x
    closeness = (layout.ndim - 2) * min(rows, columns) * 2**level / depth
    return flat + ((z, z, z, z) if closeness > 0.75 else (z, z, x, y) if closeness > 0.3 else ())


@dataclass(frozen=True, eq=False)
class RegionPrior:
    """`near` and `wide` weigh the neighbours and the region, where a pixel's fullest evidence weighs 1.

    Cells have a side of 2**`level`. `handicaps` are taken off each class's evidence in the cells; the last
    serves any further classes. A line with gaps holds out against a region that weighs up to `faint_lines`;
    at 0 it is no line. In the probabilities, the fullest evidence is worth `nats`.
    """

    near: float
    wide: float = 0.0
    level: int = 1
    sweeps: int = 2
    faint_lines: float = 0.0
    handicaps: Array = field(default_factory=lambda: np.zeros(1))
    nats: float = 1.0

    @property
    def weights(self) -> tuple[int, int, int]:
        """Of the evidence, the neighbours and the region, in 256ths. The evidence always breaks a tie."""
        unit = TOTAL / (1 + self.near + self.wide)
        return max(2, round(unit)), int(unit * self.near), int(unit * self.wide)

    def tiling(self, image: Image, classes: int) -> Tiling:
        cell, across, along = 1, RADIUS, RADIUS
        if self.weights[2]:  # one more sweep blurs the cells, and interpolation reads one more cell
            cell, along = 2**self.level, CELL_SWEEPS + 1
            across = (along + 1) * cell
        halo, align = [self.sweeps + across] * 3, [cell] * 3
        depth = depth_axis(image.spacing, image.ndim)
        halo[depth], align[depth] = (self.sweeps + along) * (image.ndim - 2), 1
        # The borders of narrow slices are most of their planes.
        layout = Layout(image.shape, image.spacing, image.ndim)
        filled = image.size / (layout.rows * layout.columns)
        pixels = int(TILE_BYTES / max(classes, 4) * filled * (1 if image.ndim == 2 else 1.6))
        return Tiling((halo[0], halo[1], halo[2]), (align[0], align[1], align[2]), pixels)

    def label(self, evidence: Evidence, box: Box) -> Array:
        """The ids of a box: the best class, from 1, and 0 where masked."""
        ids = evidence.layout.empty(1, dtype=evidence.ids.dtype)
        self._solve(evidence, box, _NO_PLANES, ids)
        return evidence.layout.inside(ids)[0, box[0], box[1], box[2]]

    def probabilities(self, evidence: Evidence, box: Box) -> Array:
        """The posterior of a box, as float32 (classes, z, y, x)."""
        scores = evidence.layout.empty(len(evidence.planes))
        self._solve(evidence, box, scores, _NO_IDS)
        inside = evidence.layout.inside(scores)[:, box[0], box[1], box[2]]
        return normalised(np.multiply(inside, np.float32(self.nats / self.weights[0]), order="C"))

    def _solve(self, evidence: Evidence, box: Box, scores: Array, ids: Array) -> None:
        layout, planes, weights = evidence.layout, evidence.planes, self.weights[:2]
        start, stop = 0, planes[0].size
        if layout.ndim == 2:  # the rest of the halo serves only the cells
            start = max(0, box[1].start - self.sweeps) * layout.columns
            stop = min(stop, (box[1].stop + self.sweeps) * layout.columns)
        pull = self._pull_of_regions(evidence) if self.weights[2] else layout.zeros(len(planes))
        if weights[1]:
            self._refund_lines(evidence, start, stop, pull)
        beliefs, steps = planes, _neighbours(layout, 0)
        for _ in range(self.sweeps - 1):
            before, beliefs = beliefs, layout.empty(len(planes))
            beliefs[:, -2:] = 0  # the first row of the next class reads these, even if the sweep stops short
            regions.sweep(planes, before, pull, steps, weights, BELIEFS, start, stop, beliefs, _NO_IDS)
        regions.sweep(planes, beliefs, pull, steps, weights, SCORES, start, stop, scores, ids)

    def _pull_of_regions(self, evidence: Evidence) -> Array:
        """Pool the evidence in cells, let them settle among themselves, and interpolate their beliefs."""
        layout, classes = evidence.layout, len(evidence.planes)
        cells = layout.pooled(evidence.planes, self.level)
        if self.handicaps.any():
            handicaps = np.rint(FULL * self.handicaps.take(np.arange(classes), mode="clip"))
            regions.take_off(cells, handicaps.astype(np.uint8))
        beliefs, steps, wide = cells, _neighbours(layout, self.level), self.weights[2]

        def swept(own: Array, around: Array, weights: tuple[int, int], raw: bool) -> Array:
            out = layout.empty(classes, self.level)
            stop = out[0].size // BYTE_LANES * BYTE_LANES
            regions.sweep(own, around, _NO_PLANES, steps, weights, raw, 0, stop, out, _NO_IDS)
            out[:, -1] = 0  # the sweep may stop short of this row of the border
            return out

        for _ in range(CELL_SWEEPS):
            beliefs = swept(cells, beliefs, CELL_WEIGHTS, BELIEFS)
        return layout.interpolated(swept(beliefs, beliefs, (wide // 8, wide - wide // 8), SCORES), self.level)

    def _refund_lines(self, evidence: Evidence, start: int, stop: int, pull: Array) -> None:
        layout, (own, near, wide) = evidence.layout, self.weights
        plain = wide + int(LINE_REFUND * near)
        faint = plain - wide + int(min(wide, own * self.faint_lines)) if self.faint_lines else 0
        stencil = (FlatLines if layout.ndim == 2 else SolidLines)(layout.step(1, 0, 0), layout.columns)
        reach = rounded_up(RADIUS * layout.step(layout.ndim - 2, 1, 1), BYTE_LANES)
        strip = rounded_up(stop - start, regions.STRIPS * BYTE_LANES) // regions.STRIPS
        marks = aligned_empty((strip + 2 * reach,), np.uint8)
        lines = aligned_empty((2, len(marks)), np.uint8)
        for k, plane in enumerate(pull):
            regions.mark_strips(evidence.ids, k + 1, start - reach, strip, marks)
            learned.count_bits(marks, stencil, reach, reach + strip, lines)
            regions.add_to_marked(lines, reach, strip, (plain, faint), plane.reshape(-1)[start:])
