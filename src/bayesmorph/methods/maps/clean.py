"""Cleaning with a prior learned from the map: the default, and the 3×3 patterns of the paper's §6."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bayesmorph.core.sample import PatchSample, spread
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.stencils import RADIUS
from bayesmorph.methods.maps import reach
from bayesmorph.methods.maps.diagnosis import INDEPENDENT, LEVELS, Diagnosis
from bayesmorph.methods.maps.evidence import FULL, Evidence, Layout
from bayesmorph.methods.maps.learned import LearnedPrior, Pass, sheet_votes
from bayesmorph.methods.maps.reach import Reach, Smoother
from bayesmorph.methods.maps.regions import MapInRegions
from bayesmorph.methods.maps.surroundings import Estimate, Noise, Surroundings
from bayesmorph.methods.shared.class_map import MOST_CONFUSED, ClassMap, MapPredictor, Restorer
from bayesmorph.methods.shared.contract import Fit, check_noise_rate, check_number
from bayesmorph.methods.shared.min_size import WithoutSpecks

FITTED_PIXELS = 20_000
FEW_CLASSES = 4  # among more, flips seldom agree, and the smaller stencil does as well
WEAK_ODDS = 1.5  # below these a pixel's own label says little: no line can be saved, and a second pass helps
THIN_BONUS = 0.8  # nats: losing a line's pixel costs more than keeping a speck
LARGEST_SPECK = 3  # pixels
MAP_NATS = 1.4  # the log odds in favour of a classifier's label
IDLE_NEAR = 0.8  # neighbours that weigh less than 1 change nothing, and this leaves a margin
VOLUME_NEAR = 2.0  # with more, the slices on each side would wear away a change in one year of a stack
MOSTLY_RIGHT = 0.75  # a class that is mapped right less often needs more than its 7×7 surroundings
MOST_CONFUSION_NATS = 4.0  # rarer confusions are not worth a byte's steps


@dataclass(frozen=True, eq=False)
class _Restoring:
    """A restorer, with its entries for the summary."""

    restorer: Restorer
    parameters: dict[str, Any]
    explanation: str
    estimate: Estimate | None = None

    def fit(self, problem: ClassMap, codes: Array) -> Fit:
        predictor = MapPredictor(self.restorer, codes, problem.protect)
        details: dict[str, Any] = {"explanation": self.explanation}
        estimate = self.estimate
        if estimate is None:
            return Fit(predictor, len(codes), 1, True, self.parameters, details)
        details["weights"] = estimate.named_weights()
        return Fit(predictor, len(codes), estimate.steps, estimate.converged, self.parameters, details)


def _unchanged(ndim: int) -> _Restoring:
    """Return the restoring that changes nothing: no patch is smaller than one pixel."""
    parameters = {"errors": "none", "p": 0.0, "passes": 0}
    return _Restoring(WithoutSpecks(1, ndim), parameters, "Left the map as it is.")


@dataclass(frozen=True, eq=False)
class _Specks:
    """The errors of a drawing: patches of up to `largest` pixels, which is 0 for a pattern."""

    largest: int
    ndim: int

    def restoring(self, strength: float) -> _Restoring:
        if not self.largest:
            words = "Found regular detail, such as hatching or dithering, and no noise."
            return replace(_unchanged(self.ndim), explanation=words)
        size = 1 + round(self.largest * min(strength, 1))
        parameters = {"errors": "specks", "p": 0.0, "assumed_noise": True, "passes": 1}
        words = f"Found a clean drawing, and removed only its patches of under {size} pixels."
        return _Restoring(WithoutSpecks(size, self.ndim), parameters, words)


@dataclass(frozen=True, eq=False)
class _Flips:
    """Scattered flips among so many `classes`. The `rates` of a confusion matrix stand in for the noise's."""

    noise: Noise
    estimate: Estimate
    classes: int
    rates: Array | None
    passes: int | None

    def _highest_rate(self) -> float:
        """Return the highest chance that a pixel of one class is mapped as a certain other."""
        if self.rates is None:
            return float(self.noise.rates.max())
        return float(np.where(np.eye(len(self.rates)), 0, self.rates).max())

    def restoring(self, strength: float) -> _Restoring:
        # The last entry of the odds and of the offsets serves the classes that the sample lacked.
        least_odds = float(self.noise.odds[: self.classes].min())
        odds = np.append(self.noise.odds[: self.classes], least_odds)
        offsets = np.append(self.estimate.offsets[: self.classes], 0)
        evidence = None
        if self.rates is not None:
            odds[:-1] = 0
            evidence = np.log(self.rates / self.rates.min(axis=0)) / strength
        is_weak = least_odds < WEAK_ODDS
        weights = np.append(self.estimate.weights, 0 if is_weak else THIN_BONUS)
        passes = self.passes or (2 if is_weak else 1)
        # Scaling the prior is the same as dividing the evidence.
        one = Pass(self.estimate.stencil, weights, offsets, odds / strength, evidence=evidence)
        votes = sheet_votes(self._highest_rate()) if one.stencil == "solid" else None
        p = self.noise.p
        parameters = {
            "errors": "flips",
            "p": p,
            "assumed_noise": False,
            "log_odds": least_odds,
            "passes": passes,
        }
        words = f"Learned the shapes of the classes from the map, and found {p:.1%} of the pixels flipped."
        return _Restoring(LearnedPrior((one,) * passes, votes), parameters, words, self.estimate)


@dataclass(frozen=True, eq=False)
class _MapSmoother:
    """The errors of a map: `fine` ones or, if that is None, clumps at the rate `p`.

    After fine errors, the region prior comes in only above strength 1. `table` is a confusion's evidence.
    """

    problem: ClassMap
    codes: Array
    fine: _Specks | _Flips | None
    reach: Reach
    p: float = 0.0
    table: Array | None = None

    @property
    def near(self) -> float:
        return self.reach.near

    def fit(self, strength: float, handicaps: Array | None = None) -> Fit:
        return self._restoring(strength, handicaps).fit(self.problem, self.codes)

    def _restoring(self, strength: float, handicaps: Array | None) -> _Restoring:
        ndim = self.problem.image.ndim
        if not strength or not len(self.codes):
            return _unchanged(ndim)
        # After fine errors the prior starts from idle, so it must grow faster to reach as far.
        prior = self.reach.prior(strength if self.fine is None else strength**1.5, handicaps)
        parameters, weighing = reach.describe(prior)
        in_regions = MapInRegions(prior, ndim, len(self.codes), self.table)
        if self.fine is None:
            found = {"errors": "clumps", "p": self.p, "assumed_noise": True, "passes": prior.sweeps}
            words = f"Found errors that come in clumps, and {weighing}."
            return _Restoring(in_regions, found | parameters, words)
        first = self.fine.restoring(strength)
        if prior.near <= 1:
            return first
        return _Restoring(
            replace(in_regions, first=first.restorer),
            first.parameters | parameters,
            f"{first.explanation} Then {weighing}.",
            first.estimate,
        )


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
        How many times each pixel is updated. None means once; or twice for clumps in a volume, and for
        flips so common that a pixel's own label says little. With a number, no map is taken for a drawing.
    """

    name: ClassVar[str] = "auto"
    p: float | None = None
    passes: int | None = None

    def __post_init__(self) -> None:
        check_number("p", self.p, 0, 0.99)
        check_number("passes", self.passes, 1, 16, whole=True)

    def fit_clean(self, problem: ClassMap) -> Fit:
        if not problem.strength:
            _, _, codes = problem.patches(*reach.SAMPLES[problem.image.ndim])
            return _unchanged(problem.image.ndim).fit(problem, codes)
        return self.smoother(problem).fit(problem.strength)

    def smoother(self, problem: ClassMap) -> Smoother:
        """Return what a sample says of the map's errors."""
        if self.p is not None and problem.confusion:
            raise ValueError("p and confusion each give the rate of the noise; give only one")
        ndim = problem.image.ndim
        sample, ids, codes = problem.patches(*reach.SAMPLES[ndim])
        classes = max(len(codes), 2)
        check_noise_rate("p", self.p, classes)
        layout = Layout(ids.shape, sample.window.spacing, ndim, LEVELS)
        diagnosis = Diagnosis(layout, layout.plane(ids), classes)
        rates = problem.confusion.among(codes) if problem.confusion and len(codes) > 1 else None
        is_told_of_errors = self.p or self.passes or rates is not None
        repeats = diagnosis.slices_repeat(problem.has_dates)

        fine: _Specks | _Flips
        if self.p == 0 or not ids.any() or (not is_told_of_errors and diagnosis.is_pattern()):
            fine = _Specks(0, ndim)
        elif not is_told_of_errors and diagnosis.is_drawing():
            fine = _Specks(LARGEST_SPECK, ndim)
        elif self.p or _are_flips(diagnosis, repeats, rates):
            places = _fitted_places(sample, diagnosis.noisy_pixels(), ids, problem.image.shape)
            around = Surroundings(ids, ids, classes, _stencil_for(ndim, classes), places)
            noise = around.noise(self.p)
            fine = _Flips(noise, around.prior(noise, rates), len(codes), rates, self.passes)
        else:
            found, table = _against_clumps(layout, ids, len(codes), diagnosis, rates)
            if repeats:  # cells would hide the detail
                found = replace(found, least_near=found.near)
            found = replace(found, sweeps=self.passes or found.sweeps)
            return _MapSmoother(problem, codes, None, found, diagnosis.speck_rate, table)
        return _MapSmoother(problem, codes, fine, Reach(IDLE_NEAR, MAP_NATS, np.zeros(1), faint_lines=True))


def _stencil_for(ndim: int, classes: int) -> str:
    """Return the name of the stencil on which a prior against flips is learned."""
    if ndim == 3:
        return "solid"
    return "flat" if classes <= FEW_CLASSES else "compact"


def _are_flips(diagnosis: Diagnosis, repeats: bool, rates: Array | None) -> bool:
    """Return whether errors are scattered. With a confusion's `rates`, they need not go to every class."""
    if repeats:
        return diagnosis.slices_differ_by_flips()
    is_mostly_right = rates is not None and rates.diagonal().min() > MOSTLY_RIGHT
    if is_mostly_right and diagnosis.errors.clumping < INDEPENDENT:
        return True
    return diagnosis.is_flipped()


def _against_clumps(
    layout: Layout, ids: Array, classes: int, diagnosis: Diagnosis, rates: Array | None
) -> tuple[Reach, Array | None]:
    """Return the region prior for a sample's ids, and the evidence of a confusion's `rates`, if any."""
    table = None
    typical = 1.0  # the share of the evidence's range that a pixel uses
    handicaps = np.zeros(1)
    even = reach.even_share(diagnosis)
    if rates is not None:
        table, typical = _confusion_evidence(rates)
        if diagnosis.errors.clumping < INDEPENDENT:
            even = 1.0  # the matrix accounts for any class that has more errors than others
        else:
            typical = math.sqrt(typical)  # the likelihoods overstate what a clump of errors says
    if classes <= MOST_CONFUSED:
        handicaps = reach.handicaps(Evidence.of_map(layout, ids, classes, table), diagnosis)
    found = Reach.of(diagnosis, even, reach.RULE_FOR_MAPS, MAP_NATS / typical, handicaps)
    near = max(found.near, IDLE_NEAR)
    if classes > MOST_CONFUSED:  # the halo of large cells would bring most classes into each tile
        found = replace(found, least_near=near / 4)
    if layout.ndim == 2:
        return replace(found, near=near * typical), table
    # The first sweep reads only the cells of a voxel's own slice, so a volume needs a second.
    return replace(found, near=min(near, VOLUME_NEAR) * typical, sweeps=2), table


def _confusion_evidence(rates: Array) -> tuple[Array, float]:
    """Return the log likelihoods as a table of evidence, and how much of its range a typical pixel uses.

    The rule for the neighbours' weight is for a pixel that speaks fully against every other class.
    """
    behind = np.minimum(np.log(rates.max(axis=0) / rates), MOST_CONFUSION_NATS)
    behind /= max(float(behind.max()), 1e-6)
    typical = float(behind.sum()) / (behind.size - len(behind))
    return np.rint(FULL * (1 - behind)).astype(np.uint8), max(typical, 1e-6)


def _fitted_places(sample: PatchSample, wanted: Array, ids: Array, shape: tuple[int, ...]) -> Array:
    """Return the flat places of some `wanted` pixels whose surroundings the sample holds, or else of any."""
    places = np.flatnonzero(wanted & sample.inner(RADIUS, shape))
    if not len(places):
        places = np.flatnonzero(ids)
    return places[spread(FITTED_PIXELS, len(places))]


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
        sample, ids, codes = problem.patches(*reach.SAMPLES[2])
        if problem.image.ndim != 2 or len(codes) > 2:
            raise ValueError("the pattern prior is for flat maps of two classes; use the method 'auto'")
        if not len(codes) or not problem.strength:
            return _unchanged(2).fit(problem, codes)
        places = _fitted_places(sample, ids != 0, ids, problem.image.shape)

        # The patterns of a noisy map are nearly all noise, so they take over from a first restoration.
        around = Surroundings(ids, ids, 2, "flat", places)
        noise = around.noise()
        estimate = around.prior(noise)
        odds = noise.odds / problem.strength
        restorer = LearnedPrior((Pass("flat", np.append(estimate.weights, 0), estimate.offsets, odds),))
        for _ in range(self.passes):
            current, _ = restorer.run(ids, 2)
            estimate = Surroundings(current, ids, 2, "cliques", places).prior(noise)
            further = Pass("cliques", estimate.weights, estimate.offsets, odds)
            restorer = LearnedPrior((*restorer.passes, further))

        energies = {name: -weight for name, weight in estimate.named_weights().items()}
        parameters = {"p": noise.p, **energies, "passes": self.passes}
        predictor = MapPredictor(restorer, codes, problem.protect)
        return Fit(predictor, len(codes), self.passes, estimate.converged, parameters)
