"""Bayesian morphology (Forbes and Raftery, §3 to §5): ICM on labels, with ranks chosen by a criterion."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from bayesmorph.core.codes import encode
from bayesmorph.core.image import Image
from bayesmorph.core.neighbourhoods import SIZES, neighbourhood_size
from bayesmorph.core.points import pad
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.published.mixture import Mixture, MixturePredictor, refitted
from bayesmorph.methods.published.ranks import CleanedMixture, Planes, RankSequence
from bayesmorph.methods.shared.class_map import ClassMap, MapPredictor, unprotected
from bayesmorph.methods.shared.contract import (
    Fit,
    Measurements,
    check_choice,
    check_noise_rate,
    check_number,
    labelled_pixels,
)
from bayesmorph.methods.shared.potts import Splits, log_odds

SAMPLE_PIXELS = 32_000
PATCHES = 24
LARGE = 1 << 20  # pixels, beyond which the default tolerance is no longer 0
TOLERANCE_IF_LARGE = 0.002
SPARE_SWEEPS = 3  # a whole image settles a little later than its sample
SLIGHT = 0.01  # of the pixels that the restoration changes: so many may differ where sweeps are left out
PLAINLY_NOISY = 0.02  # a noise rate that fine detail does not explain
ERROR_STRIDE = 9  # the mixture's own error rate is taken from one in so many of the sampled pixels
UNREACHABLE_RANK = 1_000_001  # keeps the ranks finite at a tiny strength
SUREST = 14.0  # log odds where no noise was found: one pixel in a million

# The paper's symbols: y is the observed map and x the current one; p is the noise rate; w is the rank.
# Each pair is for an observed id 1, and for id 2. Its two entries differ only with two flip rates.
Ranks = tuple[int, int]
LogOdds = tuple[float, float]  # in favour of the observed label


class _Iteration(NamedTuple):
    """One sweep: its ranks, the calls to the criterion for them, the pixels it changed, and p after it."""

    ranks: Ranks
    calls: int
    changed: int
    p: float


class _Run(NamedTuple):
    """Where the iterations on a sample ended."""

    history: list[_Iteration]
    ids: Array
    odds: LogOdds
    converged: bool


class _Restoration(NamedTuple):
    """The fitted restorer, the sample's restored ids, and the fields of a `Fit` that describe them."""

    sequence: RankSequence
    ids: Array
    iterations: int
    converged: bool
    parameters: dict[str, Any]
    details: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Morphology:
    """Rule (21), repeated until nothing changes, with the rank estimated before each sweep.

    Parameters
    ----------
    criterion
        What the rank is estimated by.
    neighbours
        4 or 8 in 2-D, and 6, 18 or 26 in 3-D. None means 8 or 18, and "auto" leaves it to BIC.
    p0, start_rank
        The noise rate, or the rank, for the first sweep. Without either, both come from the noisy map.
    rank
        A rank to use throughout.
    two_rates
        Estimate a flip rate for each of two classes.
    w0, w1
        The integers of rule (10), to use throughout on two classes. The lower code is the paper's 0.
    tolerance
        Stop when a sweep changes no more than this share of the pixels. None means 0 for an image of up to
        a million pixels, and 0.002 for a larger one. Sweeps that matter even less are left out.
    max_iterations
        The cap on the sweeps.
    alternations
        For `segment`, how many more times to estimate the classes from the restored map, label and restore.
    mixture
        For `segment`, the settings of the first labelling.
    """

    name: ClassVar[str] = "morphology"
    criterion: Literal["pseudo-likelihood", "likelihood", "qian-titterington"] = "pseudo-likelihood"
    neighbours: int | Literal["auto"] | None = None
    p0: float | None = None
    start_rank: int | None = None
    rank: int | None = None
    two_rates: bool = False
    w0: int | None = None
    w1: int | None = None
    tolerance: float | None = None
    max_iterations: int = 50
    alternations: int = 0
    mixture: Mixture = field(default_factory=Mixture)

    def __post_init__(self) -> None:
        check_choice("criterion", self.criterion, ("pseudo-likelihood", "likelihood", "qian-titterington"))
        check_number("alternations", self.alternations, 0, whole=True)
        if self.alternations and self.mixture.means is not None:
            raise ValueError(
                "alternations would estimate the means that the mixture was given; give only one"
            )
        check_number("p0", self.p0, 0, 1)
        check_number("tolerance", self.tolerance, 0, 1)
        check_number("start_rank", self.start_rank, 1, whole=True)
        check_number("rank", self.rank, 1, whole=True)
        check_number("w0", self.w0, 0, whole=True)
        check_number("w1", self.w1, 1, whole=True)
        check_number("max_iterations", self.max_iterations, 1, whole=True)
        if (self.w0 is None) != (self.w1 is None):
            raise ValueError("give both w0 and w1, or neither")
        given = [name for name in ("p0", "start_rank", "rank", "w0") if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each fix the first rank; give only one")

    @property
    def _is_asymmetric(self) -> bool:
        return self.two_rates or self.w0 is not None

    def fit_clean(self, problem: ClassMap) -> Fit:
        sample, ids, codes = problem.patches(SAMPLE_PIXELS, PATCHES)
        if self._is_asymmetric:
            # The lower code gets id 1.
            used = unprotected(sample.window, problem.protect)
            ids, codes = encode(sample.window.values[0], used, np.sort(codes))
        found = self._restore(ids, len(codes), problem.image, problem.strength)
        predictor = MapPredictor(found.sequence, codes, problem.protect)
        return Fit(predictor, len(codes), found.iterations, found.converged, found.parameters, found.details)

    def fit_segment(self, problem: Measurements) -> Fit:
        first = self.mixture.fit_segment(problem)
        assert isinstance(first.predictor, MixturePredictor)
        predictor = first.predictor
        window = problem.patches(SAMPLE_PIXELS, PATCHES).window
        # The mixture's errors come in clumps that the labels alone would not show, but it knows their rate.
        least_p = _expected_error(predictor, problem.points[:, ::ERROR_STRIDE])
        found = self._restore(predictor.ids(window), first.classes, problem.image, 1.0, least_p)
        for _ in range(self.alternations):
            predictor = refitted(problem, first, predictor, problem.features(window), found.ids)
            found = self._restore(predictor.ids(window), first.classes, problem.image, 1.0, least_p)
        return Fit(
            CleanedMixture(predictor, found.sequence),
            first.classes,
            found.iterations,
            found.converged and first.converged,
            first.parameters | found.parameters | {"alternations": self.alternations},
            first.details | found.details | {"em_iterations": first.iterations},
            labelled_pixels(window, found.ids),
        )

    def _restore(
        self, observed: Array, classes: int, image: Image, strength: float, least_p: float = 0.0
    ) -> _Restoration:
        """Return the rank operators that restore a sample's ids, with their entries for the summary."""
        if self._is_asymmetric and classes > 2:
            raise ValueError(f"two flip rates need a map of two classes, but this one has {classes}")
        classes = max(classes, 2)
        neighbours, neighbour_scores = self._neighbourhood(observed, classes, image.ndim)
        check_noise_rate("p0", self.p0, classes)
        tolerance = self.tolerance
        if tolerance is None:
            tolerance = TOLERANCE_IF_LARGE if image.size > LARGE else 0.0

        planes = Planes(observed, classes, neighbours)
        run = self._iterate(planes, observed, classes, neighbours, tolerance, least_p)
        sequence = _sequence(_ranks_to_apply(run, planes, tolerance), strength, neighbours, run.odds)

        criterion = None if self._fixed_ranks() else self.criterion
        parameters: dict[str, Any] = {"criterion": criterion, "neighbours": neighbours}
        if run.history:
            parameters |= self._describe(run.history[-1])
        details = {
            "criterion_calls": sum(step.calls for step in run.history),
            "history": [self._describe(step) | {"changed": step.changed} for step in run.history],
            "sample_pixels": int(np.count_nonzero(observed)),
            **neighbour_scores,
        }
        return _Restoration(sequence, run.ids, len(run.history), run.converged, parameters, details)

    def _iterate(
        self, planes: Planes, observed: Array, classes: int, neighbours: int, tolerance: float, least_p: float
    ) -> _Run:
        """Run the loop of §5.1: find w, sweep with rule (21), and estimate p from where x differs from y."""
        pixels = int(np.count_nonzero(observed))
        current = observed
        odds = (math.inf, math.inf)
        fixed_ranks = self._fixed_ranks()
        history: list[_Iteration] = []
        converged = pixels == 0
        while not converged and len(history) < self.max_iterations:
            if fixed_ranks:
                ranks, calls = fixed_ranks, 0
            elif history:
                ranks, calls = self._estimate_ranks(current, observed, odds, classes, neighbours)
            else:
                ranks, calls = self._first_ranks(observed, classes, neighbours, least_p)

            before = current
            planes.sweep(ranks)
            current = planes.read(np.empty_like(observed))
            changed = int(np.count_nonzero(current != before))

            p = int(np.count_nonzero(current != observed)) / pixels
            odds = _odds_of_two_rates(current, observed) if self._is_asymmetric else _odds_of_rate(p, classes)

            step = _Iteration(ranks, calls, changed, p)
            if step in history:  # two ranks that undo each other would alternate for ever
                fixed_ranks = ranks
            history.append(step)
            converged = bool(changed <= tolerance * pixels)
        return _Run(history, current, odds, converged)

    def _neighbourhood(self, observed: Array, classes: int, ndim: int) -> tuple[int, dict[str, Any]]:
        """Return the number of neighbours and, if BIC chose it, the summary's table of the candidates."""
        if self.neighbours != "auto":
            return neighbourhood_size(self.neighbours, ndim), {}
        bics = {size: Splits.of(observed, classes, size).bic(classes) for size in SIZES[ndim]}
        table = [{"neighbours": size, "bic": bic} for size, bic in bics.items()]
        return max(bics, key=lambda size: bics[size]), {"neighbours_scores": table}

    def _fixed_ranks(self) -> Ranks | None:
        """Return the ranks that the settings fix, if any. Rule (10) is rule (21) with a rank for each id."""
        if self.w0 is not None and self.w1 is not None:
            return 2 * self.w1, 2 * self.w0 + 1
        return None if self.rank is None else (self.rank, self.rank)

    def _describe(self, step: _Iteration) -> dict[str, Any]:
        """Return the estimates of an iteration in the paper's terms."""
        first, second = step.ranks
        if self._is_asymmetric:
            return {"w0": (second - 1) // 2, "w1": (first + 1) // 2, "p": step.p}
        return {"rank": first, "p": step.p}

    def _first_ranks(
        self, observed: Array, classes: int, neighbours: int, least_p: float
    ) -> tuple[Ranks, int]:
        """Return the ranks for the first sweep, and the calls to the criterion that they took."""
        if self.start_rank is not None:
            return (self.start_rank, self.start_rank), 0
        if self.p0 is not None:
            odds = _odds_of_rate(self.p0, classes)
            return self._estimate_ranks(observed, observed, odds, classes, neighbours)
        # Qian and Titterington's criterion allows for noise. The others take it for detail, and would stall.
        splits = Splits.of(observed, classes, neighbours)
        p = max(splits.noise_rate(), least_p)
        rank = _rank(log_odds(p, classes), splits.qian_titterington(p, classes), neighbours)
        if self.two_rates or p > PLAINLY_NOISY:
            # That rate is the quietest class's. Too low a first rank gets undone, but too high a one stalls.
            rank = min(rank, math.ceil(neighbours / 3))
        return (rank, rank), 0

    def _estimate_ranks(
        self, current: Array, observed: Array, odds: LogOdds, classes: int, neighbours: int
    ) -> tuple[Ranks, int]:
        """Return the ranks for the next sweep, and the calls to the criterion that they took."""
        if self.criterion == "qian-titterington":
            mean_odds = min(sum(odds) / 2, SUREST)
            p = 1 / (1 + math.exp(mean_odds) / (classes - 1))
            beta = Splits.of(current, classes, neighbours, observed).qian_titterington(p, classes)
            return (_rank(odds[0], beta, neighbours), _rank(odds[1], beta, neighbours)), 1
        splits = Splits.of(current, classes, neighbours)
        criterion = (
            splits.likelihood(classes) if self.criterion == "likelihood" else splits.pseudo_likelihood()
        )
        first, calls = criterion.rank(odds[0], neighbours)
        if odds[1] == odds[0]:
            return (first, first), calls
        second, more_calls = criterion.rank(odds[1], neighbours)
        return (first, second), calls + more_calls


@dataclass(frozen=True, kw_only=True)
class Majority:
    """Blind restoration: the commonest label among the neighbours, and the observed one on a tie.

    Parameters
    ----------
    neighbours, max_iterations
        As for `Morphology`.
    """

    name: ClassVar[str] = "majority"
    neighbours: int | Literal["auto"] | None = None
    max_iterations: int = 50

    def fit_clean(self, problem: ClassMap) -> Fit:
        blind = Morphology(rank=1, neighbours=self.neighbours, max_iterations=self.max_iterations)
        return blind.fit_clean(problem)


def _rank(odds: float, beta: float, neighbours: int) -> int:
    """Return w = ceil(log odds / β). Any rank above the number of neighbours changes nothing."""
    return max(1, math.ceil(min(odds / beta, neighbours + 1)))


def _expected_error(mixture: MixturePredictor, points: Array) -> float:
    """Return the share of the (features, n) points that the mixture itself expects to get wrong."""
    posterior = mixture.gaussians.posterior(pad(points))[:, : points.shape[1]]
    error: float = 1 - posterior.max(axis=0).mean()
    return error


def _odds_of_rate(p: float, classes: int) -> LogOdds:
    """Return the log odds in favour of an observed label, as a pair of equals, from one flip rate."""
    odds = log_odds(p, classes)
    return odds, odds


def _odds_of_two_rates(current: Array, observed: Array) -> LogOdds:
    """Return the log odds in favour of an observed 1 and of an observed 2, from each class's flip rate."""
    first, second = (_flip_rate(observed[current == k], k) for k in (1, 2))
    return math.log((1 - first) / second), math.log((1 - second) / first)


def _flip_rate(observed: Array, true_id: int) -> float:
    """Return the share of some pixels that are observed as another id. It is never quite 0 or 1."""
    return (int(np.count_nonzero(observed != true_id)) + 0.5) / (len(observed) + 1)


def _ranks_to_apply(run: _Run, planes: Planes, tolerance: float) -> list[Ranks]:
    """Return the ranks of each sweep for the whole image, from those that the sample took."""
    if not run.history:
        return []
    if tolerance:
        allowed = int(np.count_nonzero(run.ids)) * min(tolerance, SLIGHT * run.history[-1].p)
        return [step.ranks for step in _needed_sweeps(run, planes, allowed)]
    ranks = [step.ranks for step in run.history]
    if run.converged:
        ranks += [ranks[-1]] * SPARE_SWEEPS
    return ranks


def _needed_sweeps(run: _Run, planes: Planes, allowed: float) -> list[_Iteration]:
    """Return the sweeps without those that changed least, as long as at most `allowed` pixels differ."""
    kept = list(run.history)
    for candidate in sorted(run.history[1:], key=lambda step: step.changed):
        fewer = [step for step in kept if step is not candidate]
        planes.restart()
        for step in fewer:
            planes.sweep(step.ranks)
        if np.count_nonzero(planes.read(np.empty_like(run.ids)) != run.ids) > allowed:
            break
        kept = fewer
    return kept


def _sequence(ranks: list[Ranks], strength: float, neighbours: int, odds: LogOdds) -> RankSequence:
    """Return the restorer that sweeps with these ranks. `strength` multiplies β, so it divides them."""
    if not strength:
        ranks = []
    scaled = [(_divided(first, strength), _divided(second, strength)) for first, second in ranks]
    schedule = tuple((*pair, len(list(repeats))) for pair, repeats in itertools.groupby(scaled))
    return RankSequence(neighbours, schedule, (min(odds[0], SUREST), min(odds[1], SUREST)))


def _divided(rank: int, strength: float) -> int:
    """Return a rank divided by the strength and rounded up, so that more strength changes more pixels."""
    return max(1, math.ceil(min(rank / strength, UNREACHABLE_RANK)))
