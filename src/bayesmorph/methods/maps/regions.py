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
from bayesmorph.methods.maps.evidence import FULL, Evidence, Layout, depth_axis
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
from bayesmorph.methods.shared.schema import (
    FINITE,
    Facts,
    IfAbsent,
    Ndim,
    Number,
    Numbers,
    Part,
    StoredAs,
    Whole,
    stored,
)

# At each level. The finest cells cost most, and have least left to do.
CELL_SWEEPS = {1: 1, 2: 3, 3: 4, 4: 5}
MOST_LEVELS = max(CELL_SWEEPS)
TOTAL = 250  # the sum of a sweep's weights, in 256ths
LINE_REFUND = 0.6  # of the neighbours' weight: on a line they vote six to two against
MOST_REFUND = 6  # times the evidence: above any default, so lines give way only to a high strength
TILE_BYTES = 6 << 20  # of one set of planes
MANY_CLASSES = 16  # beyond these, it pays to leave out those that a window lacks
CACHED_SCORES = 1 << 19  # so many floats are turned into evidence at a time

BELIEFS, SCORES = False, True  # what a sweep writes
NO_PLANES = np.empty((0, 0, 0), np.uint8)


def _neighbours(layout: Layout, level: int) -> tuple[int, ...]:
    """Return the flat steps to half of the neighbours. An axis has fewer of them where its step is long."""
    depth, height, width = [layout.spacing[axis] for axis in layout.order]
    z, y, x = layout.step(1, 0, 0, level), layout.step(0, 1, 0, level), 1
    if height > 2 * width:
        within = x, x, x, y
    elif width > 2 * height:
        within = y, y, y, x
    else:
        within = x, y, y - x, y + x
    closeness = min(height, width) * 2**level / depth
    if layout.ndim == 2 or closeness <= 0.3:
        return within
    return (*within, z, z, z, z) if closeness > 0.75 else (*within, z, z, x, y)


def _weights(near: float) -> tuple[int, int]:
    """Return the weights of the evidence and of the neighbours, in 256ths. The evidence breaks any tie."""
    unit = TOTAL / (1 + near)
    return max(2, round(unit)), int(unit * near)


def swept_cells(
    layout: Layout, level: int, cells: Array, beliefs: Array, weights: tuple[int, int], sweeps: int,
    raw: bool = BELIEFS,
) -> Array:  # fmt: skip
    """Return the beliefs of some `cells` of evidence after so many more sweeps, or their `raw` scores."""
    steps = _neighbours(layout, level)
    stop = cells[0].size // BYTE_LANES * BYTE_LANES
    outs = [layout.empty(len(cells), level) for _ in range(min(sweeps, 2))]
    for sweep in range(sweeps):
        before = beliefs
        beliefs = outs[sweep % 2]
        regions.sweep(cells, before, NO_PLANES, steps, weights, raw, 0, stop, beliefs, NO_PLANES)
        beliefs[:, -1] = 0  # the sweep may stop short of this row of the border
    return beliefs


@stored("potts_pyramid", role="region_prior")
@dataclass(frozen=True, eq=False)
class RegionPrior:
    """A Potts prior, solved by mean field from coarse cells down to the pixels.

    The neighbours weigh `near`, where a pixel's fullest evidence weighs 1. The largest cells have a side of
    2**`levels`. `handicaps` are taken off each class's evidence in the cells; the last serves any further
    classes. Lines hold out against their neighbours, and with `faint_lines` so do those with gaps. In the
    probabilities, the fullest evidence is worth `nats`.
    """

    near: Annotated[float, Number(0, FINITE)]
    levels: Annotated[int, Whole(0, MOST_LEVELS)] = 0
    sweeps: Annotated[int, Whole(1, MOST_PASSES)] = 1
    faint_lines: bool = False
    handicaps: Annotated[Array, Numbers((FOR_EACH_CODE,), 0, 1)] = field(default_factory=lambda: np.zeros(1))
    nats: Annotated[float, Number(0, 1e6)] = 1.0

    def layout(self, grid: Window | Image, ndim: int) -> Layout:
        """Return the layout that the evidence of a window needs."""
        return Layout(grid.shape, grid.spacing, ndim, self.levels)

    def tiling(self, image: Image, classes: int) -> Tiling:
        # At each level, every sweep reads one cell further, and so does the interpolation.
        levels = range(1, self.levels + 1)
        across = sum((CELL_SWEEPS[level] + 1) * 2**level for level in levels)
        along = sum(CELL_SWEEPS[level] for level in levels)
        halo = [self.sweeps + max(across, RADIUS)] * 3
        align = [2**self.levels] * 3
        depth = depth_axis(image.spacing, image.ndim)
        halo[depth] = 0 if image.ndim == 2 else self.sweeps + max(along, RADIUS)
        align[depth] = 1
        # The borders of narrow slices are most of their planes.
        layout = self.layout(image, image.ndim)
        filled = image.size / (layout.rows * layout.columns)
        pixels = int(TILE_BYTES / max(classes, 2) * filled * (image.ndim - 1))
        return Tiling((halo[0], halo[1], halo[2]), (align[0], align[1], align[2]), pixels)

    def among(self, ids: Array) -> "RegionPrior":
        """Return the prior for only some of the `ids`, which start with 0."""
        return replace(self, handicaps=self.handicaps.take(ids[1:] - 1, mode="clip"))

    def label(self, evidence: Evidence, box: Box) -> Array:
        """Return the ids of a box: the best class, from 1, and 0 where masked."""
        ids = evidence.layout.empty(1, dtype=evidence.ids.dtype)
        self._solve(evidence, box, NO_PLANES, ids)
        inside: Array = evidence.layout.inside(ids)[0][box]
        return inside

    def probabilities(self, evidence: Evidence, box: Box) -> Array:
        """Return the posterior of a box, as float32 (classes, z, y, x)."""
        scores = evidence.layout.empty(len(evidence.planes))
        self._solve(evidence, box, scores, NO_PLANES)
        inside = evidence.layout.inside(scores)[:, *box]
        return normalised(np.multiply(inside, np.float32(self.nats / self.weights[0]), order="C"))

    @property
    def weights(self) -> tuple[int, int]:
        """The weights of the evidence and of the neighbours among the pixels, in 256ths."""
        return _weights(self.near)

    def _solve(self, evidence: Evidence, box: Box, scores: Array, ids: Array) -> None:
        """Fill the box in the planes of `scores` and of `ids`, unless they are empty."""
        layout, planes = evidence.layout, evidence.planes
        start, stop = 0, planes[0].size
        if layout.ndim == 2:  # the rest of the halo serves only the cells
            start = max(0, box[1].start - self.sweeps) * layout.columns
            stop = min(stop, (box[1].stop + self.sweeps) * layout.columns)
        beliefs = self.first_beliefs(evidence)
        pull = self.pull(evidence, start, stop)
        steps = _neighbours(layout, 0)
        for _ in range(self.sweeps - 1):
            before = beliefs
            beliefs = layout.empty(len(planes))
            beliefs[:, -2:] = 0  # the first row of the next class reads these, even if the sweep stops short
            regions.sweep(planes, before, pull, steps, self.weights, BELIEFS, start, stop, beliefs, NO_PLANES)
        regions.sweep(planes, beliefs, pull, steps, self.weights, SCORES, start, stop, scores, ids)

    def first_beliefs(self, evidence: Evidence) -> Array:
        """Return the beliefs of the smallest cells, or else of the pixels. Each level starts the next."""
        layout = evidence.layout
        pyramid = evidence.pyramid(self.levels, self.handicaps)
        beliefs = pyramid[-1]
        for level in range(self.levels, 0, -1):
            # A cell's evidence grows with its area, but its contacts only with its side.
            weights = _weights(self.near / 2**level)
            if level < self.levels:
                beliefs = layout.passed_down(beliefs, level)
            beliefs = swept_cells(layout, level, pyramid[level], beliefs, weights, CELL_SWEEPS[level])
        return beliefs

    def pull(self, evidence: Evidence, start: int, stop: int) -> Array:
        """Return planes of what each class adds to its score: on a line, what the neighbours take."""
        # The cells know nothing of a line, so after them all neighbours vote against it.
        own, near = self.weights
        refund = min(near, MOST_REFUND * own) if self.levels else int(LINE_REFUND * near)
        return on_lines(evidence, start, stop, (refund, refund if self.faint_lines else 0))


AnyRegionPrior = Annotated[RegionPrior, Part("region_prior")]


def on_lines(evidence: Evidence, start: int, stop: int, amounts: tuple[int, int]) -> Array:
    """Return planes that hold the `amounts` on each class's plain and faint lines, from `start` to `stop`."""
    layout = evidence.layout
    planes = layout.empty(len(evidence.planes))
    kind = FlatLines if layout.ndim == 2 else SolidLines
    stencil = kind(layout.step(1, 0, 0), layout.columns)
    reach = rounded_up(RADIUS * layout.step(layout.ndim - 2, 1, 1), BYTE_LANES)
    strip = rounded_up(stop - start, learned.GROUP * BYTE_LANES) // learned.GROUP
    marks = aligned_empty((strip + 2 * reach,), np.uint8)
    lines = aligned_empty((2, len(marks)), np.uint8)
    for k, plane in enumerate(planes):
        learned.mark(evidence.ids.reshape(-1), start - reach, k + 1, 1, strip, marks)
        learned.count_bits(marks, stencil, reach, reach + strip, lines)
        regions.fill_marked(lines, reach, strip, amounts, plane.reshape(-1)[start:])
    return planes


@stored("map_in_regions", role="restorer")
@dataclass(frozen=True, eq=False)
class MapInRegions(Restorer):
    """The region prior on a map, or on what a `first` restorer leaves of it.

    `classes` is how many the sample had. `evidence` is the table that a confusion matrix gave, if any.
    """

    prior: AnyRegionPrior
    ndim: Ndim
    classes: Annotated[int, Whole(1, MOST_CODES)]
    evidence: Annotated[Array | None, Numbers((CONFUSED, CONFUSED), 0, FULL, ("uint8",))] = None
    first: Annotated[Restorer | None, Part("restorer"), IfAbsent(None)] = None

    def tiling(self, image: Image) -> Tiling:
        # Of very many classes, a tile seldom has more than a quarter.
        tiling = self.prior.tiling(image, min(self.classes, max(MANY_CLASSES, self.classes // 4)))
        if self.first is None:
            return tiling
        # A window's edge may lie a cell beyond the halo, but the cells there do not reach the core.
        z, y, x = np.add(tiling.halo, self.first.tiling(image).halo).tolist()
        return replace(tiling, halo=(z, y, x))

    def _after_first(self, ids: Array, classes: int, window: Window) -> Array:
        """Return the ids of the whole window after any `first` restorer."""
        if self.first is None:
            return ids
        restored = np.empty_like(ids)
        self.first.restore(ids, classes, replace(window, core=whole(window.shape)), restored)
        return restored

    def evidence_of(self, ids: Array, classes: int, window: Window) -> Evidence:
        """Return the evidence of a window's ids, laid out for the prior."""
        return Evidence.of_map(self.prior.layout(window, self.ndim), ids, classes, self.evidence)

    def compacted(self, ids: Array, classes: int) -> tuple[Array, Array]:
        """Return new ids, and the old id of each. Of many classes, those that no pixel has are left out.

        Such a class can never win. The others keep their order, which breaks ties.
        """
        present = np.arange(classes + 1, dtype=ids.dtype)
        if classes <= MANY_CLASSES or self.evidence is not None:
            return ids, present
        is_present = histogram(ids.reshape(-1), classes + 1) > 0
        is_present[0] = True
        is_present[1] |= not is_present[1:].any()  # a window that is all masked still needs a plane
        dtype = id_type(int(is_present.sum()) - 1)
        new_ids = (np.cumsum(is_present) - 1).astype(dtype)
        fewer = np.empty(ids.shape, dtype)
        look_up(ids, new_ids, fewer)
        return fewer, present[is_present]

    def restore(self, ids: Array, classes: int, window: Window, out: Array) -> None:
        ids, present = self.compacted(self._after_first(ids, classes, window), classes)
        evidence = self.evidence_of(ids, len(present) - 1, window)
        if len(present) > classes:  # none was left out
            out[...] = self.prior.label(evidence, window.core)
        else:
            look_up(self.prior.among(present).label(evidence, window.core), present, out)

    def posterior(self, ids: Array, classes: int, window: Window) -> Array:
        ids = self._after_first(ids, classes, window)
        return self.prior.probabilities(self.evidence_of(ids, classes, window), window.core)


@stored("scores_in_regions", role="predictor", verb="refine")
@dataclass(frozen=True, eq=False)
class ScoresInRegions(Predictor):
    """The region prior on scores that are raised to the power `trust`.

    `protected` is true for each class that must not change. Its pixels do not vote either.
    """

    scores: Annotated[Scores, StoredAs("scale")]
    trust: Annotated[float, Number(0, 1e6)]
    prior: AnyRegionPrior
    ndim: Ndim
    protected: ProtectedClasses

    def check_stored(self, facts: Facts) -> None:
        facts.agree("classes", max(2, facts["bands"]))

    def tiling(self, image: Image) -> Tiling:
        return self.prior.tiling(image, len(self.protected))

    def adapted(self, image: Image) -> "ScoresInRegions":
        self.scores.check(image)
        return self

    def evidence(self, window: Window) -> tuple[Evidence, Array | None]:
        """Return a window's evidence; and if any class is protected, the ids that it fixes, or else 0."""
        classes = len(self.protected)
        evidence = Evidence.blank(self.prior.layout(window, self.ndim), classes)
        for box in split(whole(window.shape), Tiling(pixels=CACHED_SCORES // classes)):
            part = replace(window, values=window.values[:, *box], valid=None)
            evidence.write(box, self.scores.read(part), self.scores.logits, self.trust)
        if window.valid is not None:
            evidence.keep(window.valid)
        fixed = evidence.protect(self.protected) if self.protected.any() else None
        return evidence, fixed

    def label(self, window: Window, out: Array) -> None:
        evidence, fixed = self.evidence(window)
        out[...] = self.prior.label(evidence, window.core)
        if fixed is not None:
            out |= fixed[window.core]

    def probabilities(self, window: Window) -> Array:
        evidence, fixed = self.evidence(window)
        posterior = self.prior.probabilities(evidence, window.core)
        if fixed is None:
            return posterior
        fixed = fixed[window.core]
        posterior[self.protected] = 0
        posterior /= np.maximum(posterior.sum(axis=0), 1e-30)
        # A protected pixel is certain of its class.
        is_fixed = fixed != 0
        posterior[:, is_fixed] = fixed[is_fixed] == np.arange(1, len(posterior) + 1)[:, None]
        return posterior
