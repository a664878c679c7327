"""Restoring scattered flips under a log-linear prior on the counts of a stencil around each pixel."""

import itertools
import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, NamedTuple

import numpy as np

from bayesmorph.core.codes import look_up
from bayesmorph.core.image import Image, Window
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels import learned, regions
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array, aligned_empty, aligned_zeros, rounded_up
from bayesmorph.kernels.learned import GROUP
from bayesmorph.kernels.stencils import RADIUS, STENCILS, Stencil, term_widths
from bayesmorph.methods.shared.class_map import CONFUSED, FOR_EACH_CODE, MOST_PASSES, Restorer
from bayesmorph.methods.shared.potts import normalised
from bayesmorph.methods.shared.schema import (
    FINITE,
    Choice,
    Facts,
    IfAbsent,
    Numbers,
    Part,
    Several,
    Size,
    StoredAs,
    Whole,
    require,
    stored,
)

NEGLIGIBLE = 0.1  # nats: a bit that weighs less is not worth adding
# After the first pass the surroundings are cleaner than the weights expect, and overstate the case.
LATER_CALIBRATION = 0.42
SHEET_RADIUS = 2
SHEET = list(itertools.product(range(-SHEET_RADIUS, SHEET_RADIUS + 1), repeat=2))
SHEETS_BY_CHANCE = 1e-5  # for each voxel
_NO_SCORES = np.empty((0, 0), np.uint8)


class BitLayout(NamedTuple):
    """The `names` of a stencil's terms, and for each stored bit its term and its shift within that."""

    names: list[str]
    terms: Array
    shifts: Array

    def first_bit(self, name: str) -> int:
        """Return where a term's bits start, or -1 if the stencil lacks it."""
        return int(np.searchsorted(self.terms, self.names.index(name))) if name in self.names else -1


@cache
def bit_layout(stencil: str) -> BitLayout:
    """Return how the kernels store the counts of the stencil with this name."""
    widths = term_widths(stencil)
    terms = np.repeat(np.arange(len(widths)), list(widths.values()))
    shifts = np.concatenate([np.arange(width) for width in widths.values()])
    return BitLayout(list(widths), terms, shifts)


class Padded:
    """The flat form, with a masked border, in which the kernels see (z, y, x) arrays."""

    def __init__(self, shape: tuple[int, ...], stencil: str) -> None:
        self._shape = shape
        slices, rows, columns = shape
        # Long rows start on cache lines.
        row_step = rounded_up(columns + RADIUS, BYTE_LANES if columns > 16 * BYTE_LANES else 1)
        slice_step = (rows + RADIUS) * row_step
        self._padded = slices, rows + RADIUS, row_step
        self.stencil: Stencil = STENCILS[stencil](slice_step, row_step)
        reach = RADIUS * (row_step + 1 + (slice_step if stencil == "solid" else 0))
        self.start = rounded_up(reach, BYTE_LANES)
        self.stop = self.start + slices * slice_step
        self.length = rounded_up(self.stop, BYTE_LANES) + GROUP * BYTE_LANES + self.start

    def marked(self, ids: Array, first: int, classes: int) -> tuple[Array, int]:
        """Return the plane of so many flat ids from `first` on, and the length of its strips."""
        strips = GROUP // classes
        strip = rounded_up(self.stop - self.start, strips * BYTE_LANES) // strips
        plane = aligned_empty((strip + 2 * self.start,), np.uint8)
        learned.mark(ids, 0, first, classes, strip, plane)
        return plane, strip

    def inside(self, flat: Array) -> Array:
        """Return a view of the pixels. Leading axes stay."""
        pixels = flat[..., self.start : self.stop].reshape(*flat.shape[:-1], *self._padded)
        return pixels[..., : self._shape[1], : self._shape[2]]

    def places(self, places: Array) -> Array:
        """Return where the pixels at some flat places of a (z, y, x) array lie in this form."""
        _, rows, columns = self._shape
        row = places // columns
        row_with_borders = row + row // rows * RADIUS
        moved: Array = self.start + row_with_borders * self.stencil.row_step + (places - row * columns)
        return moved.astype(np.uint32)

    def flat(self, array: Array) -> Array:
        """Return a copy of a (z, y, x) array in this form."""
        flat = aligned_zeros(self.length, array.dtype)
        self.inside(flat)[...] = array
        return flat


def counts_at(ids: Array, classes: int, stencil: str, places: Array) -> Array:
    """Return the stencil's counts, as (classes, terms, places), at flat `places` of (z, y, x) ids."""
    padded = Padded(ids.shape, stencil)
    names, terms, shifts = bit_layout(stencil)
    flat = padded.flat(ids)
    places = padded.places(places)
    bits = np.empty((len(terms), padded.length), np.uint8)
    counts = np.zeros((classes, len(names), len(places)), np.uint8)
    for first in range(0, classes, GROUP):
        plane, _ = padded.marked(flat, first + 1, GROUP)
        learned.count_bits(plane, padded.stencil, padded.start, padded.stop, bits)
        learned.gather_counts(bits, places, terms, shifts, counts[first : first + GROUP])
    return counts


class _Bytes(NamedTuple):
    """A pass's numbers as `learned.contest` takes them. Their unit, `nats`, keeps each score in a byte."""

    weighed: Array
    tables: Array
    offsets: Array
    loyalties: Array
    evidence: Array
    nats: float


@stored("pass")
@dataclass(frozen=True, eq=False)
class Pass:
    """One update of every pixel to its posterior mode.

    `odds` are the log odds in favour of each class where it is observed. Their last entry, and that of
    `offsets`, serves the classes that the sample lacked. With `specks_only`, a pixel stays if its own class
    runs on for three more. `evidence[c, k]`, if any, adds log odds for class c where class k is observed.
    """

    stencil: Annotated[str, Choice(STENCILS)]
    weights: Annotated[Array, Numbers((Size(1, 64),), -1e6, 1e6)]
    offsets: Annotated[Array, Numbers((FOR_EACH_CODE,), -1e6, 1e6)]
    odds: Annotated[Array, Numbers((FOR_EACH_CODE,), 0, FINITE), StoredAs("log_odds")]
    specks_only: bool = False
    evidence: Annotated[Array | None, Numbers((CONFUSED, CONFUSED), 0, FINITE), IfAbsent(None)] = None

    def check_stored(self, facts: Facts) -> None:
        facts.agree("ndim", 3 if self.stencil == "solid" else 2)
        terms = term_widths(self.stencil)
        require(len(self.weights) == len(terms), f"needs {len(terms)} weights")
        require(len(self.offsets) == len(self.odds), "needs as many offsets as log odds")
        require("path of 3" in terms or not self.specks_only, "cannot tell specks with this stencil")

    @cached_property
    def in_bytes(self) -> _Bytes:
        layout = bit_layout(self.stencil)
        weights = self.weights[layout.terms] * 2.0**layout.shifts
        # Evidence beyond all that the prior can say decides no more.
        span = np.abs(weights).sum() + np.ptp(self.offsets)
        odds = np.minimum(self.odds, span + 1)
        evidence = np.minimum(np.zeros((0, 0)) if self.evidence is None else self.evidence, span + 1)
        most_evidence = evidence.max(initial=0)
        # The scale shrinks until the highest score fits even after rounding.
        for scale in 250 / (span + odds.max() + most_evidence) * 0.98 ** np.arange(64):
            steps = np.where(np.abs(weights) < NEGLIGIBLE, 0, np.rint(weights * scale))
            offsets = np.rint(self.offsets * scale)
            offsets += 1 - steps[steps < 0].sum() - offsets.min()
            loyalties = np.ceil(odds * scale)
            if steps[steps > 0].sum() + (offsets + loyalties).max() + most_evidence * scale < 256:
                break
        weighed, tables = learned.tabulate(steps)
        offsets = offsets.astype(np.uint8)
        loyalties = loyalties.astype(np.uint8)
        evidence = (evidence * scale).astype(np.uint8)
        return _Bytes(weighed, tables, offsets, loyalties, evidence, 1 / scale)

    def _evidence(self, observed: Array, group: range) -> Array:
        """Return what the `observed` ids say for each class of the group, as planes."""
        if self.evidence is None:
            return _NO_SCORES
        known = self.in_bytes.evidence
        # All ids beyond the table take its padding.
        ids = np.minimum(observed, min(len(known) + 1, np.iinfo(observed.dtype).max))
        planes = np.zeros((len(group), len(observed)), np.uint8)
        for row, plane in zip(known[group.start : group.stop], planes, strict=False):
            look_up(ids, np.pad(row, 1), plane)
        return planes

    def run(
        self, padded: Padded, current: Array, observed: Array, classes: int, scores: Array = _NO_SCORES
    ) -> Array:
        """Return the new flat ids. `scores` (classes, length), unless empty, gets each class's."""
        numbers = self.in_bytes
        layout = bit_layout(self.stencil)
        presence = layout.first_bit("path of 1")
        guard = layout.first_bit("path of 3") if self.specks_only else -1
        offsets = numbers.offsets.take(np.arange(classes), mode="clip")
        loyalties = numbers.loyalties.take(np.arange(classes), mode="clip")
        winners = aligned_empty((padded.length,), observed.dtype)
        winners[: padded.start] = winners[padded.stop :] = 0
        best = aligned_zeros(padded.length if classes > GROUP else 0, np.uint8)
        for first in range(0, classes, GROUP):
            group = slice(first, first + GROUP)
            evidence = self._evidence(observed, range(classes)[group])
            plane, strip = padded.marked(current, first + 1, len(offsets[group]))
            learned.contest(
                plane, padded.stencil, padded.start, strip, numbers.weighed, numbers.tables, presence, guard,
                offsets[group], first + 1, observed, loyalties[group], evidence, best, winners, scores[group],
            )  # fmt: skip
        return winners


def sheet_votes(rate: float) -> int | None:
    """Return more pixels of a sheet's square than flips at that `rate` turn to one class; None if all may."""
    chance = 0.0
    for votes in range(len(SHEET), 0, -1):
        chance += math.comb(len(SHEET), votes) * rate**votes * (1 - rate) ** (len(SHEET) - votes)
        if chance > SHEETS_BY_CHANCE:
            break
    # Fewer than this would be a line or a corner, which the prior has judged.
    return max(votes + 1, (SHEET_RADIUS + 1) ** 2) if votes < len(SHEET) else None


def _sheets(padded: Padded, observed: Array, restored: Array, votes: int) -> Array:
    """Return the flat ids of the patches, one slice thick along any axis, that were overruled as a whole.

    Elsewhere they are 0. Such a patch is no noise: it is a flood in one year of a stack, or a crack.
    """
    overruled = observed * (observed != restored)
    sheets = np.zeros_like(observed)
    z, y = padded.stencil
    for across in (y, 1), (z, 1), (z, y):
        steps = np.array(SHEET) @ across
        regions.find_sheets(overruled, steps, padded.start, padded.stop, votes, sheets)
    sheets *= observed != 0
    return sheets


@stored("learned_prior", role="restorer")
@dataclass(frozen=True, eq=False)
class LearnedPrior(Restorer):
    """Each pass takes its surroundings from the one before, and its evidence from the observed map.

    In a volume, a flat patch stays if the passes overrule `sheet_votes` of its pixels in one square.
    """

    passes: Annotated[tuple[Pass, ...], Several(Part("pass"), 1, MOST_PASSES)]
    sheet_votes: Annotated[int | None, Whole(1, len(SHEET)), IfAbsent(None)] = None

    def check_stored(self, facts: Facts) -> None:
        require(self.sheet_votes is None or facts["ndim"] == 3, "has sheets only in a volume")

    def tiling(self, image: Image) -> Tiling:
        halo = RADIUS * len(self.passes) + (SHEET_RADIUS if self.sheet_votes else 0)
        if image.ndim == 2:
            return Tiling((0, halo, halo), pixels=1 << 20)
        return Tiling((halo, halo, halo), pixels=1 << 22)

    def run(self, ids: Array, classes: int, with_scores: bool = False) -> tuple[Array, Array]:
        """Return the restored ids of a whole window, and any scores."""
        padded = Padded(ids.shape, self.passes[-1].stencil)
        current = observed = padded.flat(ids)
        scores = np.empty((classes, padded.length), np.uint8) if with_scores else _NO_SCORES
        for each in self.passes:
            current = each.run(Padded(ids.shape, each.stencil), current, observed, classes, scores)
        if self.sheet_votes:
            sheets = _sheets(padded, observed, current, self.sheet_votes)
            places = np.flatnonzero(sheets != 0)
            current[places] = sheets[places]
            if with_scores:
                scores[:, places] = 0
                scores[sheets[places] - 1, places] = 255
        return padded.inside(current), padded.inside(scores) if with_scores else scores

    def restore(self, ids: Array, classes: int, window: Window, out: Array) -> None:
        restored, _ = self.run(ids, classes)
        out[...] = restored[window.core]

    def posterior(self, ids: Array, classes: int, window: Window) -> Array:
        _, scores = self.run(ids, classes, with_scores=True)
        calibration = 1 if len(self.passes) == 1 else LATER_CALIBRATION
        nats = np.float32(self.passes[-1].in_bytes.nats * calibration)
        return normalised(scores[:, *window.core] * nats)
