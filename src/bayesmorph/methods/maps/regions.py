"""The region prior, for a classifier's errors, which come in clumps inside regions many pixels wide.

`clean` applies it to a class map, and `refine` to a classifier's scores.
"""

from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np

from bayesmorph.core.codes import MOST_CODES, id_type, look_up
from bayesmorph.core.image import Image, Window, whole
from bayesmorph.core.tiles import Tiling, split
from bayesmorph.core.windows import Box
from bayesmorph.kernels import learned, regions
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array, aligned_empty, rounded_up
from bayesmorph.kernels.stencils import RADIUS, FlatLines, SolidLines
from bayesmorph.kernels.tables import histogram
from bayesmorph.methods.maps.evidence import FULL, MOST_LEVELS, Evidence, Layout, depth_axis
from bayesmorph.methods.maps.scores import Scores
from bayesmorph.methods.shared.class_map import (
    CONFUSED,
    FOR_EACH_CODE,
    MOST_PASSES,
    ProtectedClasses,
    Restorer,
)
from bayesmorph.methods.shared.potts import normalised
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.schema import FINITE, Facts, Ndim, Number, Numbers, StoredAs, Whole, stored

CELL_SWEEPS = 4
CELL_WEIGHTS = 77, 179  # in 256ths: of a cell's own evidence, and of the cells around it
BELIEFS, SCORES = False, True  # what a sweep writes
TOTAL = 250  # the weights' sum, in 256ths
LINE_REFUND = 0.6  # of the neighbours' weight: on a line they vote six to two against
TILE_BYTES = 6 << 20  # of one set of planes
_NO_PLANES, _NO_IDS = np.empty((0, 0, 0), np.uint8), np.empty((0, 0, 0), np.uint8)

MANY_CLASSES = 16  # beyond these, it pays to leave out those that a window lacks
CACHED_SCORES = 1 << 19  # so many floats are turned into evidence at a time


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


@stored("region_prior")
@dataclass(frozen=True, eq=False)
class RegionPrior:
    """`near` and `wide` weigh the neighbours and the region, where a pixel's fullest evidence weighs 1.

    Cells have a side of 2**`level`. `handicaps` are taken off each class's evidence in the cells; the last
    serves any further classes. A line with gaps holds out against a region that weighs up to `faint_lines`;
    at 0 it is no line. In the probabilities, the fullest evidence is worth `nats`.
    """

    near: Annotated[float, Number(0, FINITE)]
    wide: Annotated[float, Number(0, FINITE)] = 0.0
    level: Annotated[int, Whole(1, MOST_LEVELS)] = 1
    sweeps: Annotated[int, Whole(1, MOST_PASSES)] = 2
    faint_lines: Annotated[float, Number(0, 1e6)] = 0.0
    handicaps: Annotated[Array, Numbers((FOR_EACH_CODE,), 0, 1)] = field(default_factory=lambda: np.zeros(1))
    nats: Annotated[float, Number(0, 1e6)] = 1.0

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


def map_evidence(ids: Array, classes: int, window: Window, ndim: int, known: Array | None = None) -> Evidence:
    """A pixel speaks for its own class alone; or, among the first ids, as `known[class, observed]` says."""
    table = np.eye(classes, classes + 1, 1, np.uint8) * np.uint8(FULL)
    if known is not None:
        table[: len(known), 1 : len(known) + 1] = known
    return Evidence.of_ids(ids, table, window.spacing, ndim)


@stored("map_in_regions", role="restorer")
@dataclass(frozen=True, eq=False)
class MapInRegions(Restorer):
    """`classes` is how many the sample had. `evidence` is the table that a confusion matrix gave, if any."""

    prior: RegionPrior
    ndim: Ndim
    classes: Annotated[int, Whole(1, MOST_CODES)]
    evidence: Annotated[Array | None, Numbers((CONFUSED, CONFUSED), 0, FULL, ("uint8",))] = None

    def tiling(self, image: Image) -> Tiling:
        # Of very many classes, a tile seldom has more than a quarter.
        return self.prior.tiling(image, min(self.classes, max(MANY_CLASSES, self.classes // 4)))

    def restore(self, ids: Array, classes: int, window: Window, out: Array) -> None:
        if classes <= MANY_CLASSES or self.evidence is not None:
            evidence = map_evidence(ids, classes, window, self.ndim, self.evidence)
            out[...] = self.prior.label(evidence, window.core)
            return
        # A class that no pixel has can never win. The others keep their order, which breaks ties.
        present = np.union1d(0, np.flatnonzero(histogram(ids.reshape(-1), classes + 1))).astype(ids.dtype)
        count = max(len(present) - 1, 1)
        places = np.searchsorted(present, np.arange(classes + 1)).astype(id_type(count))
        look_up(ids, places, fewer := np.empty(ids.shape, places.dtype))
        prior = replace(self.prior, handicaps=self.prior.handicaps.take(present[-count:] - 1, mode="clip"))
        look_up(prior.label(map_evidence(fewer, count, window, self.ndim), window.core), present, out)

    def posterior(self, ids: Array, classes: int, window: Window) -> Array:
        return self.prior.probabilities(
            map_evidence(ids, classes, window, self.ndim, self.evidence), window.core
        )


@stored("scores_in_regions", role="predictor", verb="refine")
@dataclass(frozen=True, eq=False)
class ScoresInRegions(Predictor):
    """The scores are raised to the power `trust`. `protected` is true for each class that must not change."""

    scores: Annotated[Scores, StoredAs("scale")]
    trust: Annotated[float, Number(0, 1e6)]
    prior: RegionPrior
    ndim: Ndim
    protected: ProtectedClasses

    def check_stored(self, facts: Facts) -> None:
        facts.agree("classes", max(2, facts["bands"]))

    def tiling(self, image: Image) -> Tiling:
        return self.prior.tiling(image, len(self.protected))

    def adapted(self, image: Image) -> "ScoresInRegions":
        self.scores.check(image)
        return self

    def _evidence(self, window: Window) -> tuple[Evidence, Array | None]:
        """Also the core's protected ids, and 0 elsewhere. Such pixels neither change nor vote."""
        classes = len(self.protected)
        evidence = Evidence.blank(Layout(window.shape, window.spacing, self.ndim), classes)
        for box in split(whole(window.shape), Tiling(pixels=CACHED_SCORES // classes)):
            part = replace(window, values=window.values[:, box[0], box[1], box[2]], valid=None)
            evidence.write(box, self.scores.read(part), self.scores.logits, self.trust)
        if window.valid is not None:
            evidence.keep(window.valid)
        fixed = evidence.protect(self.protected) if self.protected.any() else None
        return evidence, None if fixed is None else fixed[window.core]

    def label(self, window: Window, out: Array) -> None:
        evidence, fixed = self._evidence(window)
        out[...] = self.prior.label(evidence, window.core)
        if fixed is not None:
            out |= fixed

    def probabilities(self, window: Window) -> Array:
        evidence, fixed = self._evidence(window)
        posterior = self.prior.probabilities(evidence, window.core)
        if fixed is not None:
            posterior[self.protected] = 0
            posterior /= np.maximum(posterior.sum(axis=0), 1e-30)
            posterior[:, fixed != 0] = fixed[fixed != 0] == np.arange(1, len(posterior) + 1)[:, None]
        return posterior
