"""Restoring a map with a prior on the surroundings of each pixel."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesmorph.grid.codes import look_up
from bayesmorph.grid.image import Image, Window
from bayesmorph.grid.tiles import Tiling
from bayesmorph.kernels import learned
from bayesmorph.kernels.compiler import Array, aligned_empty, aligned_zeros
from bayesmorph.kernels.learned import GROUP
from bayesmorph.kernels.stencils import RADIUS
from bayesmorph.predictors.maps import Restorer
from bayesmorph.stats.learned import Padded, bit_layout
from bayesmorph.stats.potts import normalised

NEGLIGIBLE = 0.1  # nats: a bit that weighs less is not worth adding
_NO_SCORES = np.empty((0, 0), np.uint8)


class _Bytes(NamedTuple):
    """A pass's numbers in units of `nats`, which keep every score within a byte."""

    weighed: Array
    tables: Array
    offsets: Array
    loyalties: Array
    evidence: Array
    nats: float


@dataclass(frozen=True, eq=False)
class Pass:
    """One update of every pixel to its posterior mode.

    `odds` are the log odds in favour of each class where it is observed. Their last entry, and that of
    `offsets`, serves the classes that the sample lacked. With `specks_only`, a pixel stays if its own class
    runs on for three more. `evidence[c, k]`, if any, adds log odds for class c where class k is observed.
    """

    stencil: str
    weights: Array
    offsets: Array
    odds: Array
    specks_only: bool = False
    evidence: Array | None = None

    @cached_property
    def in_bytes(self) -> _Bytes:
        _, terms, shifts = bit_layout(self.stencil)
        weights = self.weights[terms] * 2.0**shifts
        span = np.abs(weights).sum() + np.ptp(self.offsets)
        odds = np.minimum(self.odds, span + 1)
        evidence = np.minimum(np.zeros((0, 0)) if self.evidence is None else self.evidence, span + 1)
        for scale in 250 / (span + odds.max() + evidence.max(initial=0)) * 0.98 ** np.arange(64):
            steps, offsets, loyalties = (
                np.rint(weights * scale),
                np.rint(self.offsets * scale),
                np.ceil(odds * scale),
            )
            steps[np.abs(weights) < NEGLIGIBLE] = 0
            offsets += 1 - steps[steps < 0].sum() - offsets.min()
            if steps[steps > 0].sum() + (offsets + loyalties).max() + evidence.max(initial=0) * scale < 256:
                break
        numbers = (each.astype(np.uint8) for each in (offsets, loyalties, evidence * scale))
        return _Bytes(*learned.tabulate(steps), next(numbers), next(numbers), next(numbers), 1 / scale)

    def _evidence(self, observed: Array, group: range) -> Array:
        """What the `observed` ids say for each class of the group, as planes."""
        known = self.in_bytes.evidence
        planes = np.zeros((len(group), len(observed)), np.uint8)
        for row, plane in zip(known[group.start : group.stop], planes, strict=False):
            look_up(
                np.minimum(observed, min(len(known) + 1, np.iinfo(observed.dtype).max)), np.pad(row, 1), plane
            )
        return planes

    def run(
        self, padded: Padded, current: Array, observed: Array, classes: int, scores: Array = _NO_SCORES
    ) -> Array:
        """The new flat ids. `scores` (classes, length), unless empty, gets each class's."""
        (names, terms, _), numbers = bit_layout(self.stencil), self.in_bytes
        bits = {name: int(np.searchsorted(terms, term)) for term, name in enumerate(names)}
        presence, guard = bits.get("path of 1", -1), bits["path of 3"] if self.specks_only else -1
        offsets, loyalties = (each.take(np.arange(classes), mode="clip") for each in numbers[2:4])
        winners = aligned_empty((padded.length,), observed.dtype)
        winners[: padded.start] = winners[padded.stop :] = 0
        best = aligned_zeros(padded.length * (classes > GROUP), np.uint8)
        for first in range(0, classes, GROUP):
            group = slice(first, first + GROUP)
            evidence = (
                _NO_SCORES if self.evidence is None else self._evidence(observed, range(classes)[group])
            )
            plane, strip = padded.marked(current, first + 1, len(offsets[group]))
            learned.contest(
                plane, padded.stencil, padded.start, strip, *numbers[:2], presence, guard,
                offsets[group], first + 1, observed, loyalties[group], evidence, best, winners, scores[group],
            )  # fmt: skip
        return winners


@dataclass(frozen=True, eq=False)
class LearnedPrior(Restorer):
    """Each pass takes its surroundings from the one before, and its evidence from the observed map."""

    passes: tuple[Pass, ...]

    def tiling(self, image: Image) -> Tiling:
        halo = RADIUS * len(self.passes)
        return Tiling((halo * (image.ndim - 2), halo, halo), pixels=1 << (20 if image.ndim == 2 else 22))

    def run(self, ids: Array, classes: int, with_scores: bool = False) -> tuple[Array, Array]:
        """The restored ids of a whole window, and any scores."""
        padded = Padded(ids.shape, self.passes[-1].stencil)
        current = observed = padded.flat(ids)
        scores = np.empty((classes, padded.length), np.uint8) if with_scores else _NO_SCORES
        for each in self.passes:
            current = each.run(Padded(ids.shape, each.stencil), current, observed, classes, scores)
        return padded.inside(current), padded.inside(scores) if with_scores else scores

    def restore(self, ids: Array, classes: int, window: Window, out: Array) -> None:
        out[...] = self.run(ids, classes)[0][window.core]

    def posterior(self, ids: Array, classes: int, window: Window) -> Array:
        scores = self.run(ids, classes, with_scores=True)[1][(slice(None), *window.core)]
        # After the first pass the surroundings are cleaner than the weights expect, and overstate the case.
        return normalised(
            scores * np.float32(self.passes[-1].in_bytes.nats * (1 if len(self.passes) == 1 else 0.42))
        )
