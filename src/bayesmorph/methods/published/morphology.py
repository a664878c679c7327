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
from bayesmorph.methods.shared.contract import Fit, Measurements, check_choice, check_number, labelled_pixels
from bayesmorph.methods.shared.potts import Splits, log_odds

SAMPLE_PIXELS = 32_000
PATCHES = 24
LARGE = 1 << 20
SPARE_SWEEPS = 3  # a whole image settles a little later than its sample
SLIGHT = 0.01  # of the pixels that the whole restoration changes
PLAINLY_NOISY = 0.02
SUREST = 14.0  # log odds where no noise was found: one pixel in a million

Pair = tuple[float, float]


class _Iteration(NamedTuple):
    ranks: tuple[int, int]
    calls: int
    changed: int
    p: float


class _Restoration(NamedTuple):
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
        for name, least in ("start_rank", 1), ("rank", 1), ("w0", 0), ("w1", 1), ("max_iterations", 1):
            check_number(name, getattr(self, name), least, whole=True)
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
            ids, codes = encode(
                sample.window.values[0], unprotected(sample.window, problem.protect), np.sort(codes)
            )
        found = self._restore(ids, len(codes), problem.image, problem.strength)
        return Fit(MapPredictor(found.sequence, codes, problem.protect), len(codes), *found[2:])

    def fit_segment(self, problem: Measurements) -> Fit:
        first = self.mixture.fit_segment(problem)
        assert isinstance(first.predictor, MixturePredictor)
        predictor, window = first.predictor, problem.patches(SAMPLE_PIXELS, PATCHES).window
        # The mixture's errors come in clumps that the labels alone would not show, but it knows their rate.
        doubt = (
            1
            - predictor.gaussians.posterior(pad(some := problem.points[:, ::9]))[:, : some.shape[1]]
            .max(axis=0)
            .mean()
        )
        found = self._restore(predictor.ids(window), first.classes, problem.image, 1.0, doubt)
        for _ in range(self.alternations):
            predictor = refitted(problem, first, predictor, problem.features(window), found.ids)
            found = self._restore(predictor.ids(window), first.classes, problem.image, 1.0, doubt)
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
        """The loop of §5.1, on a sample's ids."""
        if self._is_asymmetric and classes > 2:
            raise ValueError(f"two flip rates need a map of two classes, but this one has {classes}")
        classes = max(classes, 2)
        neighbours, scores = self._neighbourhood(observed, classes, image.ndim)
        if self.p0 is not None and self.p0 >= 1 - 1 / classes:
            raise ValueError(f"p0 must be below {1 - 1 / classes:.3g} for {classes} classes, not {self.p0}")
        planes, current, pixels = Planes(observed, classes, neighbours), observed, np.count_nonzero(observed)
        history: list[_Iteration] = []
        odds, settled = (math.inf, math.inf), self._fixed_ranks()
        tolerance = 0.002 * (image.size > LARGE) if self.tolerance is None else self.tolerance
        converged = not pixels
        while not converged and len(history) < self.max_iterations:
            if settled:
                ranks, calls = settled, 0
            elif history:
                ranks, calls = self._estimate(current, observed, odds, classes, neighbours)
            else:
                ranks, calls = self._start(observed, classes, neighbours, least_p)
            planes.sweep(ranks)
            before, current = current, planes.read(np.empty_like(observed))
            p = int(np.count_nonzero(current != observed)) / int(pixels)
            odds = _two_odds(current, observed) if self._is_asymmetric else (log_odds(p, classes),) * 2
            step = _Iteration(ranks, calls, int(np.count_nonzero(current != before)), p)
            if step in history:  # two ranks that undo each other would alternate for ever
                settled = ranks
            history.append(step)
            converged = bool(step.changed <= tolerance * pixels)
        needed = history
        if tolerance and history:
            needed = _needed(history, planes, current, pixels * min(tolerance, SLIGHT * history[-1].p))
        sequence = _sequence(
            [step.ranks for step in needed], converged and not tolerance, strength, neighbours, odds
        )
        rows = [self._describe(step.ranks) | {"p": step.p, "changed": step.changed} for step in history]
        criterion = None if self._fixed_ranks() else self.criterion
        parameters: dict[str, Any] = {"criterion": criterion, "neighbours": neighbours}
        parameters |= {key: value for key, value in (rows[-1] if rows else {}).items() if key != "changed"}
        details = {
            "criterion_calls": sum(step.calls for step in history),
            "history": rows,
            "sample_pixels": int(pixels),
        }
        return _Restoration(sequence, current, len(history), converged, parameters, details | scores)

    def _neighbourhood(self, observed: Array, classes: int, ndim: int) -> tuple[int, dict[str, Any]]:
        """Its size, and the table that chose it. Each candidate predicts the same noisy labels."""
        if self.neighbours != "auto":
            return neighbourhood_size(self.neighbours, ndim), {}
        bics = {size: Splits.of(observed, classes, size).bic(classes) for size in SIZES[ndim]}
        table = [{"neighbours": size, "bic": bic} for size, bic in bics.items()]
        return max(bics, key=bics.__getitem__), {"neighbours_scores": table}

    def _fixed_ranks(self) -> tuple[int, int] | None:
        if self.w0 is not None and self.w1 is not None:
            return 2 * self.w1, 2 * self.w0 + 1
        return None if self.rank is None else (self.rank, self.rank)

    def _describe(self, ranks: tuple[int, int]) -> dict[str, Any]:
        if self._is_asymmetric:
            return {"w0": (ranks[1] - 1) // 2, "w1": (ranks[0] + 1) // 2}
        return {"rank": ranks[0]}

    def _start(
        self, observed: Array, classes: int, neighbours: int, least_p: float
    ) -> tuple[tuple[int, int], int]:
        if self.start_rank is not None:
            return (self.start_rank, self.start_rank), 0
        if self.p0 is not None:
            return self._estimate(observed, observed, (log_odds(self.p0, classes),) * 2, classes, neighbours)
        # The other criteria take noise for fine detail, and would stall. This one allows for it.
        splits = Splits.of(observed, classes, neighbours)
        p = max(splits.noise_rate(), least_p)
        rank = _rank(log_odds(p, classes), splits.qian_titterington(p, classes), neighbours)
        if self.two_rates or p > PLAINLY_NOISY:
            # That rate is the quietest class's. Too low a first rank gets undone, but too high a one stalls.
            rank = min(rank, math.ceil(neighbours / 3))
        return (rank, rank), 0

    def _estimate(
        self, current: Array, observed: Array, odds: Pair, classes: int, neighbours: int
    ) -> tuple[tuple[int, int], int]:
        """The ranks for the next sweep, and the calls to the criterion that they took."""
        if self.criterion == "qian-titterington":
            p = 1 / (1 + math.exp(min(sum(odds) / 2, SUREST)) / (classes - 1))
            beta = Splits.of(current, classes, neighbours, observed).qian_titterington(p, classes)
            return (_rank(odds[0], beta, neighbours), _rank(odds[1], beta, neighbours)), 1
        splits = Splits.of(current, classes, neighbours)
        criterion = (
            splits.likelihood(classes) if self.criterion == "likelihood" else splits.pseudo_likelihood()
        )
        found = {value: criterion.rank(value, neighbours) for value in set(odds)}
        return (found[odds[0]][0], found[odds[1]][0]), sum(calls for _, calls in found.values())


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
        return Morphology(rank=1, neighbours=self.neighbours, max_iterations=self.max_iterations).fit_clean(
            problem
        )


def _rank(odds: float, beta: float, neighbours: int) -> int:
    return max(1, math.ceil(min(odds / beta, neighbours + 1)))


def _two_odds(current: Array, observed: Array) -> Pair:
    """The log odds in favour of an observed 1, and of an observed 2, from each class's own flip rate."""
    rates = [
        (np.count_nonzero(observed[current == k] != k) + 0.5) / (np.count_nonzero(current == k) + 1)
        for k in (1, 2)
    ]
    return math.log((1 - rates[0]) / rates[1]), math.log((1 - rates[1]) / rates[0])


def _needed(history: list[_Iteration], planes: Planes, result: Array, allowed: float) -> list[_Iteration]:
    """Leave out sweeps, the idlest first, while no more than `allowed` pixels of the `result` differ."""
    kept = list(history)
    for idlest in sorted(history[1:], key=lambda step: step.changed):
        fewer = [step for step in kept if step is not idlest]
        planes.restart()
        for step in fewer:
            planes.sweep(step.ranks)
        if np.count_nonzero(planes.read(np.empty_like(result)) != result) > allowed:
            break
        kept = fewer
    return kept


def _sequence(
    ranks: list[tuple[int, int]], to_the_end: bool, strength: float, neighbours: int, odds: Pair
) -> RankSequence:
    """Strength multiplies β, so it divides the ranks."""
    ranks = (ranks + ranks[-1:] * (SPARE_SWEEPS if to_the_end else 0)) if strength else []
    scaled = [(_rank(first, strength, 10**6), _rank(second, strength, 10**6)) for first, second in ranks]
    schedule = tuple((*pair, len(list(run))) for pair, run in itertools.groupby(scaled))
    return RankSequence(neighbours, schedule, (min(odds[0], SUREST), min(odds[1], SUREST)))
