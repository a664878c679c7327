"""Cleaning with a prior learned from the map: the default, and the 3×3 patterns of the paper's §6."""

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np

from bayesmorph.core.image import Window
from bayesmorph.core.sample import PatchSample, spread
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.stencils import RADIUS
from bayesmorph.methods.maps import reach
from bayesmorph.methods.maps.diagnosis import MANY_CLASSES, Diagnosis
from bayesmorph.methods.maps.evidence import Evidence, Layout
from bayesmorph.methods.maps.learned import Estimate, LearnedPrior, Pass, Surroundings, bit_layout
from bayesmorph.methods.maps.regions import MapInRegions, map_evidence
from bayesmorph.methods.shared.class_map import MOST_CONFUSED, ClassMap, MapPredictor, Restorer
from bayesmorph.methods.shared.contract import Fit, check_number
from bayesmorph.methods.shared.min_size import WithoutSpecks

FITTED_PIXELS = 20_000
FITTED_COUNTS = 600_000  # pixels × classes
LARGEST_SPECK = 3  # pixels
FINELY_DRAWN = 0.55  # a fragmentation
SHARED_PLANES = 61
WEAK_ODDS = 1.5  # below these a pixel's own label says little: no line can be saved, and a second pass helps
THIN_BONUS = 0.8  # nats: losing a line's pixel costs more than keeping a speck


def _fitted_places(sample: PatchSample, usable: Array, classes: int, shape: tuple[int, ...]) -> Array:
    """Pixels whose surroundings the sample holds: not those near a patch's cut edges, if there are others."""
    inner = usable & sample.inner(RADIUS, shape)
    places = np.flatnonzero(inner if np.count_nonzero(inner) > np.count_nonzero(usable) // 16 else usable)
    return places[spread(max(1024, min(FITTED_PIXELS, FITTED_COUNTS // classes)), len(places))]


def _fit(problem: ClassMap, codes: Array, restorer: Restorer, parameters: dict[str, Any], words: str) -> Fit:
    """For a restorer that took no search."""
    predictor = MapPredictor(restorer, codes, problem.protect)
    return Fit(predictor, len(codes), 1, True, parameters, {"explanation": words})


def _unchanged(problem: ClassMap, codes: Array) -> Fit:
    parameters = {"errors": "none", "p": 0.0, "passes": 0}
    return _fit(problem, codes, WithoutSpecks(1, problem.image.ndim), parameters, "Left the map as it is.")


def _named(stencil: str, found: Estimate) -> dict[str, float]:
    return dict(zip(bit_layout(stencil)[0], found.weights.tolist(), strict=False))


@dataclass(frozen=True, kw_only=True)
class Learned:
    """The posterior mode under a prior that is chosen and weighted by what the map shows.

    Scattered flips get a prior on the 7×7 surroundings, a classifier's clumps get one that reaches as far as
    the regions do, and a drawing loses only its specks.

    Parameters
    ----------
    p
        The share of pixels that scattered flips have changed. None finds out whether there are any.
    passes
        How many times each pixel is updated. None means one for flips, or two if a pixel's own label says
        little, and two for clumps.
    """

    name: ClassVar[str] = "auto"
    p: float | None = None
    passes: int | None = None

    def __post_init__(self) -> None:
        check_number("p", self.p, 0, 0.99)
        check_number("passes", self.passes, 1, 16, whole=True)

    def fit_clean(self, problem: ClassMap) -> Fit:
        if self.p is not None and problem.confusion:
            raise ValueError("p and confusion each give the rate of the noise; give only one")
        sample, ids, codes = problem.patches(*reach.SAMPLES[problem.image.ndim])
        if not ids.any() or not problem.strength or self.p == 0:
            return _unchanged(problem, codes)
        ndim, classes = problem.image.ndim, max(len(codes), 2)
        if self.p is not None and self.p >= 1 - 1 / classes:
            raise ValueError(f"p must be below {1 - 1 / classes:.3g} for {classes} classes, not {self.p}")
        layout = Layout(ids.shape, sample.window.spacing, ndim)
        diagnosis = Diagnosis(layout, layout.plane(ids))
        if self.p is None and diagnosis.is_drawing() and problem.strength <= 1:
            return _without_specks(problem, codes)
        evidence = cache(partial(_sampled_evidence, ids, len(codes), sample.window, ndim))
        is_flipped = self.p is not None or diagnosis.is_flipped()
        # In a finely drawn map, real detail hides that flips are independent.
        if is_flipped or (classes >= MANY_CLASSES and diagnosis.fragmentation() > FINELY_DRAWN):
            places = _fitted_places(sample, diagnosis.noisy_pixels(), classes, problem.image.shape)
            stencil = "solid" if ndim == 3 else "flat" if classes <= MANY_CLASSES else "compact"
            around = Surroundings(ids, ids, classes, stencil, places)
            if is_flipped or (around.scatters_evenly() and not reach.has_even_clumps(evidence(), diagnosis)):
                return self._against_flips(problem, codes, around)
        return self._against_clumps(problem, codes, evidence(), diagnosis)

    def _against_flips(self, problem: ClassMap, codes: Array, around: Surroundings) -> Fit:
        flips, rates = around.noise(self.p), _confusion_rates(problem, codes)
        found = around.prior(flips, rates)
        odds = np.append(flips.odds[: len(codes)], usual := float(flips.odds[: len(codes)].min()))
        evidence = None
        if rates is not None:
            odds[:-1], evidence = 0, np.log(rates / rates.min(axis=0)) / problem.strength
        is_weak = usual < WEAK_ODDS
        weights = np.append(found.weights, 0 if is_weak else THIN_BONUS)
        offsets, passes = np.append(found.offsets[: len(codes)], 0), self.passes or 1 + is_weak
        # Scaling the prior is the same as dividing the evidence.
        one = Pass(around.stencil, weights, offsets, odds / problem.strength, evidence=evidence)
        parameters = {
            "errors": "flips",
            "p": flips.p,
            "assumed_noise": False,
            "log_odds": usual,
            "passes": passes,
        }
        words = (
            f"Learned the shapes of the classes from the map, and found {flips.p:.1%} of the pixels flipped."
        )
        details = {"weights": _named(around.stencil, found), "explanation": words}
        cleaner = MapPredictor(LearnedPrior((one,) * passes), codes, problem.protect)
        return Fit(cleaner, len(codes), found.steps, found.converged, parameters, details)

    def _against_clumps(
        self, problem: ClassMap, codes: Array, evidence: Evidence, diagnosis: Diagnosis
    ) -> Fit:
        ndim, prior, table = problem.image.ndim, reach.fit_to_map(evidence, diagnosis), None
        if len(evidence.planes) < len(codes):
            prior = replace(prior, handicaps=np.zeros(1))
        if (rates := _confusion_rates(problem, codes)) is not None:
            counts = np.bincount(evidence.ids.ravel(), minlength=len(codes) + 1)[1:]
            prior, table = reach.with_confusion(prior, rates, counts)
        prior = replace(reach.strengthened(prior, problem.strength), sweeps=self.passes or prior.sweeps)
        parameters, weighing = reach.describe(prior)
        parameters = {
            "errors": "clumps",
            "p": diagnosis.specks_per_pixel(),
            "assumed_noise": True,
            **parameters,
        }
        parameters["passes"] = parameters.pop("sweeps")
        words = f"Found errors that come in clumps, and {weighing}."
        return _fit(problem, codes, MapInRegions(prior, ndim, len(codes), table), parameters, words)


def _sampled_evidence(ids: Array, classes: int, window: Window, ndim: int) -> Evidence:
    """Very many classes share planes. They seldom meet, so the map's measures hardly change."""
    if classes > MOST_CONFUSED:
        ids, classes = ((ids - 1) % SHARED_PLANES + 1) * (ids != 0), SHARED_PLANES
    return map_evidence(ids, classes, window, ndim)


def _confusion_rates(problem: ClassMap, codes: Array) -> Array | None:
    return problem.confusion.among(codes) if problem.confusion and len(codes) > 1 else None


def _without_specks(problem: ClassMap, codes: Array) -> Fit:
    restorer = WithoutSpecks(1 + math.ceil(LARGEST_SPECK * problem.strength), problem.image.ndim)
    parameters = {"errors": "specks", "p": 0.0, "assumed_noise": True, "passes": 1}
    words = f"Found a clean drawing, and removed only its patches of under {restorer.size} pixels."
    return _fit(problem, codes, restorer, parameters, words)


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
        sample, ids, codes = problem.patches(reach.SAMPLE_PIXELS, reach.PATCHES)
        if problem.image.ndim != 2 or len(codes) > 2:
            raise ValueError("the pattern prior is for flat maps of two classes; use the method 'auto'")
        if not len(codes) or not problem.strength:
            return _unchanged(problem, codes)
        places = _fitted_places(sample, ids != 0, 2, problem.image.shape)
        # The patterns of a noisy map are nearly all noise, so they take over from a first restoration.
        around = Surroundings(ids, ids, 2, "flat", places)
        flips = around.noise()
        first = around.prior(flips)
        odds = flips.odds / problem.strength
        predictor = LearnedPrior((Pass("flat", np.append(first.weights, 0), first.offsets, odds),))
        for _ in range(self.passes):
            current = predictor.run(ids, 2)[0]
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
