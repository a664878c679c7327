"""Cleaning with a prior that is learned from the map: the default, and the 3×3 patterns of Forbes and Raftery's §6."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bayesmorph.grid.image import Image, Window
from bayesmorph.grid.sample import Sample, spread
from bayesmorph.grid.tiles import Reach
from bayesmorph.kernels import learned
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.learned import GROUP
from bayesmorph.kernels.simd import BYTE_LANES
from bayesmorph.kernels.stencils import RADIUS
from bayesmorph.methods.base import Fit, check_number
from bayesmorph.methods.maps import ClassMap, MapRule
from bayesmorph.methods.ranks import RankSequence
from bayesmorph.models.learned import Estimate, Padded, bit_layout, estimate_prior
from bayesmorph.models.potts import log_odds, normalised

SAMPLE_PIXELS = {2: 50_000, 3: 110_000}
PATCHES = {2: 56, 3: 27}
FITTED_PIXELS = 20_000
FITTED_COUNTS = 600_000  # pixels × classes
# A classifier errs in clumps, which look like scenery. So a map that shows no flips is taken to have errors
# of these log odds. The assumption fades out as the measured rate rises through the range, which is
# lower for many classes: their flips are less like a classifier's speckle.
ASSUMED_ODDS, FAINT_NOISE = 1.4, (0.01, 0.025)
THIN_BONUS = 0.5  # nats: losing a line's pixel costs more than keeping a speck
_NO_SCORES = np.empty((0, 0), np.uint8)


class _Bytes(NamedTuple):
    """A pass's numbers in units that keep every score within a byte."""

    weights: Array
    offsets: Array
    base: int
    loyalty: int
    nats: float


@dataclass(frozen=True, eq=False)
class Pass:
    """One update of every pixel to its posterior mode. `odds` is the log odds in favour of its observed class."""

    stencil: str
    weights: Array
    offsets: Array
    odds: float

    @cached_property
    def _bytes(self) -> _Bytes:
        _, terms, shifts = bit_layout(self.stencil)
        weights, offsets = self.weights[terms] * 2.0**shifts, np.append(self.offsets, 0)
        # Of a term's bits, the highest is mostly set alone, but the bound need not be tight.
        span = np.abs(weights).sum() + np.ptp(offsets)
        odds = min(self.odds, span + 1)
        for scale in 250 / (span + odds) * 0.98 ** np.arange(64):
            steps, shifted = np.rint(weights * scale).astype(int), np.rint(offsets * scale).astype(int)
            base, loyalty = 1 - steps[steps < 0].sum() - shifted.min(), math.ceil(odds * scale)
            if base + steps[steps > 0].sum() + shifted.max() + loyalty < 256:
                break
        lanes = np.repeat(steps.astype(np.uint8), BYTE_LANES)
        return _Bytes(lanes, (shifted[:-1] + base).astype(np.uint8), int(base), loyalty, 1 / scale)

    def run(
        self, padded: Padded, current: Array, observed: Array, classes: int, scores: Array = _NO_SCORES
    ) -> Array:
        """The new flat ids. `scores` (classes, length), unless empty, gets each class's."""
        (names, terms, _), numbers = bit_layout(self.stencil), self._bytes
        presence = int(np.searchsorted(terms, names.index("path of 1"))) if "path of 1" in names else -1
        offsets = np.append(numbers.offsets, np.full(classes, numbers.base, np.uint8))[:classes]
        plane, best, winners = (
            np.empty(padded.length, np.uint8),
            np.empty(padded.length, np.uint8),
            np.empty_like(observed),
        )
        winners[: padded.start], winners[padded.stop :] = 0, 0
        for first in range(0, classes, GROUP):
            group = slice(first, first + GROUP)
            learned.mark(current, first + 1, plane)
            learned.contest(
                plane, padded.stencil, padded.start, padded.stop, numbers.weights, presence, offsets[group],
                first + 1, observed, numbers.loyalty, best, winners, scores[group],
            )  # fmt: skip
        return winners


@dataclass(frozen=True, eq=False)
class LearnedPrior:
    """Each pass takes its surroundings from the one before, and its evidence from the observed map."""

    passes: tuple[Pass, ...]

    def reach(self, image: Image) -> Reach:
        halo = RADIUS * len(self.passes)
        return Reach((halo * (image.ndim - 2), halo, halo), pixels=1 << (19 if image.ndim == 2 else 22))

    def _run(self, ids: Array, classes: int, with_scores: bool = False) -> tuple[Array, Array]:
        padded = Padded(ids.shape, self.passes[-1].stencil)
        current = observed = padded.flat(ids)
        scores = np.empty((classes, padded.length), np.uint8) if with_scores else _NO_SCORES
        for each in self.passes:
            current = each.run(Padded(ids.shape, each.stencil), current, observed, classes, scores)
        return padded.inside(current), padded.inside(scores) if with_scores else scores

    def restore(self, ids: Array, classes: int, window: Window, out: Array) -> None:
        out[...] = self._run(ids, classes)[0][window.core]

    def restore_pair(self, window: Window, pair: Array, out: Array) -> bool:
        return False

    def posterior(self, ids: Array, classes: int, window: Window) -> Array:
        scores = self._run(ids, classes, with_scores=True)[1][(slice(None), *window.core)]
        # After the first pass the surroundings are cleaner than the weights expect, and overstate the case.
        return normalised(
            scores * np.float32(self.passes[-1]._bytes.nats * (1 if len(self.passes) == 1 else 0.42))
        )


def _fitted_places(sample: Sample, ids: Array, classes: int, shape: tuple[int, ...]) -> Array:
    """Pixels whose surroundings the sample holds: not those near a patch's cut edges, if there are others."""
    whole = ids != 0
    inner = whole & sample.inner(RADIUS, shape)
    places = np.flatnonzero(inner if np.count_nonzero(inner) > np.count_nonzero(whole) // 16 else whole)
    return places[spread(max(1024, min(FITTED_PIXELS, FITTED_COUNTS // classes)), len(places))]


def _unchanged(problem: ClassMap, codes: Array) -> Fit:
    nothing = RankSequence(8 if problem.image.ndim == 2 else 18, (), (14.0, 14.0))
    return Fit(MapRule(nothing, codes, problem.protect), len(codes), 0, True, {"p": 0.0, "passes": 0})


def _named(stencil: str, found: Estimate) -> dict[str, float]:
    return dict(zip(bit_layout(stencil)[0], found.weights.tolist(), strict=False))


@dataclass(frozen=True, kw_only=True)
class Learned:
    """The posterior mode under a prior on the 7×7 surroundings, whose weights are learned from the map.

    Parameters
    ----------
    p
        The share of pixels that noise has changed. None estimates it, and assumes some where it finds none.
    passes
        How many times each pixel is updated. None means two if a pixel's own label says little, else one.
    """

    name: ClassVar[str] = "auto"
    p: float | None = None
    passes: int | None = None

    def __post_init__(self) -> None:
        check_number("p", self.p, 0, 0.99)
        check_number("passes", self.passes, 1, 16, whole=True)

    def fit_clean(self, problem: ClassMap) -> Fit:
        ndim = problem.image.ndim
        sample, ids, codes = problem.patches(SAMPLE_PIXELS[ndim], PATCHES[ndim])
        if not len(codes) or not problem.strength or self.p == 0:
            return _unchanged(problem, codes)
        classes, stencil = max(len(codes), 2), "flat" if ndim == 2 else "solid"
        if self.p is not None and self.p >= 1 - 1 / classes:
            raise ValueError(f"p must be below {1 - 1 / classes:.3g} for {classes} classes, not {self.p}")
        found = estimate_prior(
            ids, ids, classes, stencil, _fitted_places(sample, ids, classes, problem.image.shape), self.p
        )
        measured = log_odds(found.p, classes)
        assumed = 0.0 if self.p else float(np.interp(found.p * math.sqrt(classes - 1), FAINT_NOISE, (1, 0)))
        odds = min(measured, measured + assumed * (ASSUMED_ODDS - measured))
        passes = self.passes or (2 if odds < 1.5 else 1)
        weights = np.append(found.weights, THIN_BONUS if odds >= 1.5 else 0)
        # Scaling the prior is the same as dividing the evidence.
        rule = LearnedPrior(
            (Pass(stencil, weights, found.offsets[: len(codes)], odds / problem.strength),) * passes
        )
        parameters = {"p": found.p, "assumed_noise": assumed > 0, "log_odds": odds, "passes": passes}
        noise = (
            "no scattered noise, so errors were assumed to come in clumps"
            if assumed > 0.5
            else f"{found.p:.1%} of the pixels flipped"
        )
        details = {
            "weights": _named(stencil, found),
            "explanation": f"Learned the shapes of {len(codes)} classes from the map, and found {noise}.",
        }
        return Fit(
            MapRule(rule, codes, problem.protect),
            len(codes),
            found.steps,
            found.converged,
            parameters,
            details,
        )


@dataclass(frozen=True, kw_only=True)
class Patterns:
    """A prior on the 51 classes of binary 3×3 patterns, with an energy each for edges, lines and noise.

    Parameters
    ----------
    passes
        How many times the energies are estimated and each pixel is updated.
    """

    name: ClassVar[str] = "patterns"
    passes: int = 2

    def __post_init__(self) -> None:
        check_number("passes", self.passes, 1, 16, whole=True)

    def fit_clean(self, problem: ClassMap) -> Fit:
        sample, ids, codes = problem.patches(SAMPLE_PIXELS[2], PATCHES[2])
        if problem.image.ndim != 2 or len(codes) > 2:
            raise ValueError("the pattern prior is for flat maps of two classes; use the method 'auto'")
        if not len(codes) or not problem.strength:
            return _unchanged(problem, codes)
        places = _fitted_places(sample, ids, 2, problem.image.shape)
        # The patterns of a noisy map are nearly all noise, so they take over from a first restoration.
        first = estimate_prior(ids, ids, 2, "flat", places)
        odds = log_odds(first.p, 2) / problem.strength
        rule = LearnedPrior((Pass("flat", np.append(first.weights, 0), first.offsets, odds),))
        for _ in range(self.passes):
            current = rule._run(ids, 2)[0]
            found = estimate_prior(current, ids, 2, "cliques", places, first.p)
            rule = replace(rule, passes=(*rule.passes, Pass("cliques", found.weights, found.offsets, odds)))
        energies = {name: -weight for name, weight in _named("cliques", found).items()}
        parameters: dict[str, Any] = {"p": first.p, **energies, "passes": self.passes}
        return Fit(
            MapRule(rule, codes, problem.protect), len(codes), self.passes, found.converged, parameters
        )
