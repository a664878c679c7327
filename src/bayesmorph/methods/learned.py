"""Cleaning with a prior learned from the map: the default, and the 3×3 patterns of the paper's §6."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bayesmorph.fitting.contract import Fit
from bayesmorph.fitting.maps import ClassMap
from bayesmorph.fitting.settings import check_number
from bayesmorph.grid.sample import PatchSample, spread
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.stencils import RADIUS
from bayesmorph.predictors.learned import LearnedPrior, Pass
from bayesmorph.predictors.maps import MapPredictor
from bayesmorph.predictors.ranks import RankSequence
from bayesmorph.stats.learned import Estimate, Surroundings, bit_layout

SAMPLE_PIXELS = {2: 50_000, 3: 110_000}
PATCHES = {2: 56, 3: 27}
FITTED_PIXELS = 20_000
FITTED_COUNTS = 600_000  # pixels × classes
# A classifier errs in clumps, which look like scenery, so a map that shows no flips is assumed to have errors
# with these log odds.
ASSUMED_ODDS = 1.4
PLAIN_NOISE = 0.04  # more dissent than this inside regions is flips, or else detail that is meant
FEW_SPECKS = 0.004  # a map with no more is a drawing, and loses only those
WEAK_ODDS = 1.5  # below these a pixel's own label says little: no line can be saved, and a second pass helps
THIN_BONUS = 0.8  # nats: losing a line's pixel costs more than keeping a speck


def _fitted_places(sample: PatchSample, ids: Array, classes: int, shape: tuple[int, ...]) -> Array:
    """Pixels whose surroundings the sample holds: not those near a patch's cut edges, if there are others."""
    whole = ids != 0
    inner = whole & sample.inner(RADIUS, shape)
    places = np.flatnonzero(inner if np.count_nonzero(inner) > np.count_nonzero(whole) // 16 else whole)
    return places[spread(max(1024, min(FITTED_PIXELS, FITTED_COUNTS // classes)), len(places))]


def _unchanged(problem: ClassMap, codes: Array) -> Fit:
    nothing = RankSequence(8 if problem.image.ndim == 2 else 18, (), (14.0, 14.0))
    return Fit(MapPredictor(nothing, codes, problem.protect), len(codes), 0, True, {"p": 0.0, "passes": 0})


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
        places = _fitted_places(sample, ids, classes, problem.image.shape)
        around = Surroundings(ids, ids, classes, stencil, places)
        flips = around.noise(self.p)
        found = around.prior(flips)
        assumed = self.p is None and flips.p < PLAIN_NOISE and not around.shows_flips()
        odds = np.full(len(codes), ASSUMED_ODDS) if assumed else flips.odds[: len(codes)]
        odds = np.append(odds, usual := float(odds.min()))
        is_weak = usual < WEAK_ODDS
        weights = np.append(found.weights, 0 if is_weak else THIN_BONUS)
        # Errors that come in clumps are counted in the offsets, which would then side with the common class.
        offsets = np.append(found.offsets[: len(codes)], 0) * (1 - assumed)
        specks_only = assumed and flips.specks < FEW_SPECKS and problem.strength <= 1
        passes = self.passes or 1 + (is_weak and not specks_only)
        # Scaling the prior is the same as dividing the evidence.
        predictor = LearnedPrior(
            (Pass(stencil, weights, offsets, odds / problem.strength, specks_only),) * passes
        )
        parameters = {"p": flips.p, "assumed_noise": assumed, "log_odds": usual, "passes": passes}
        if specks_only:
            noise = "a clean drawing, so only specks were removed"
        elif assumed:
            noise = "no scattered noise, so errors were assumed to come in clumps"
        else:
            noise = f"{flips.p:.1%} of the pixels flipped"
        explanation = f"Learned the shapes of the classes from the map, and found {noise}."
        details = {"weights": _named(stencil, found), "explanation": explanation}
        cleaner = MapPredictor(predictor, codes, problem.protect)
        return Fit(cleaner, len(codes), found.steps, found.converged, parameters, details)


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
        around = Surroundings(ids, ids, 2, "flat", places)
        flips = around.noise()
        first = around.prior(flips)
        odds = flips.odds / problem.strength
        predictor = LearnedPrior((Pass("flat", np.append(first.weights, 0), first.offsets, odds),))
        for _ in range(self.passes):
            current = predictor._run(ids, 2)[0]
            found = Surroundings(current, ids, 2, "cliques", places).prior(flips)
            predictor = replace(
                predictor, passes=(*predictor.passes, Pass("cliques", found.weights, found.offsets, odds))
            )
        energies = {name: -weight for name, weight in _named("cliques", found).items()}
        parameters: dict[str, Any] = {"p": flips.p, **energies, "passes": self.passes}
        return Fit(
            MapPredictor(predictor, codes, problem.protect),
            len(codes),
            self.passes,
            found.converged,
            parameters,
        )
