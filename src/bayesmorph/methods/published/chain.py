"""A hidden Markov chain along a Peano curve (Emsalem, Caillol, Olivie, Carnat and Pieczynski).

The chain and its estimation by stochastic ICE come first, then the predictor, and then the settings and fit.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from bayesmorph.core.image import Image, Window
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels import chain, gaussian
from bayesmorph.kernels.compiler import Array, aligned_empty
from bayesmorph.methods.published.mixture import MOST_CLASSES_TRIED, Mixture
from bayesmorph.methods.published.scans import Scan
from bayesmorph.methods.shared import gaussians
from bayesmorph.methods.shared.contract import Fit, Measurements, check_choice, check_number, labelled_pixels
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.gaussians import Gaussians, WeightedPoints
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.schema import CLASSES, Facts, Numbers, StoredAs, Whole, require, stored

LEAST_PROBABILITY = 1e-6
STEADY_ITERATIONS = 4
# Nats a pixel. An image is no Markov chain, and a needless class gained up to 0.0025 from that on blobs.
PRICE_OF_A_CLASS = 0.004
_NO_MASK = np.empty(0, bool)

SAMPLE_PIXELS = 32_768
PATCHES = 80
TRIAL_ITERATIONS = 6


@dataclass(frozen=True, eq=False)
class Chains:
    """Feature points in the order of a scan, as the kernels take them."""

    points: Array
    used: Array

    @classmethod
    def along(cls, places: Array, points: Array, valid: Array | None) -> "Chains":
        """`places` is one group of lanes from a `Scan`."""
        room = aligned_empty((len(points) + 1, places.size), np.float32)
        found = cls(room[1:], room[0])
        mask = _NO_MASK if valid is None else valid.reshape(-1)
        chain.gather(points, mask, places.reshape(-1), found.points, found.used)
        return found


@stored("markov_chain")
@dataclass(frozen=True, eq=False)
class HiddenChain:
    """`pairs[i, j]` is the paper's q_ij, the probability of classes i and j in succession."""

    densities: Annotated[Gaussians, StoredAs("gaussians")]
    pairs: Annotated[Array, Numbers((CLASSES, CLASSES), 0)]

    def check_stored(self, facts: Facts) -> None:
        require(self.pairs.any(axis=1).all(), "needs a successor for each class")

    @classmethod
    def starting_from(cls, gaussians: Gaussians, persistence: float = 0.8) -> "HiddenChain":
        """A chain that keeps its class with probability `persistence`, and otherwise draws a new one."""
        shares = gaussians.weights
        pairs = persistence * np.diag(shares) + (1 - persistence) * np.outer(shares, shares)
        return cls(gaussians.unweighted(), pairs)

    def simplified(self) -> "HiddenChain":
        """The chain of that form with the same shares and as many changes of class."""
        shares = self.pairs.sum(axis=1)
        changes = (1 - np.trace(self.pairs)) / max(1 - shares @ shares, LEAST_PROBABILITY)
        return self.starting_from(replace(self.densities, weights=shares), float(np.clip(1 - changes, 0, 1)))

    @cached_property
    def initial(self) -> Array:
        return _probabilities(self.pairs.sum(axis=1))

    @cached_property
    def transitions(self) -> Array:
        return _probabilities(self.pairs)

    def sorted(self) -> "HiddenChain":
        order = np.argsort(self.densities.means[:, 0], kind="stable")
        return HiddenChain(self.densities.take(order), self.pairs[np.ix_(order, order)])

    def backward(self, chains: Chains, measures: bool = True) -> tuple[Array, float]:
        """The weights that define the posterior chain and, if it `measures`, the log-likelihood."""
        weights = self.densities.log_densities(chains.points)
        return weights, chain.backward(weights, chains.used, self.initial, self.transitions, measures)

    def posterior(self, chains: Chains) -> Array:
        """The marginals (K, positions)."""
        marginals, transitions = self.backward(chains, measures=False)[0], self.transitions
        chain.forward(marginals, chains.used, self.initial, transitions, transitions.T.copy())
        return marginals


def _probabilities(counts: Array) -> Array:
    """Nothing is impossible, however rare it was in the sample."""
    shares = np.maximum(counts / counts.sum(axis=-1, keepdims=True), LEAST_PROBABILITY)
    rows: Array = (shares / shares.sum(axis=-1, keepdims=True)).astype(np.float32)
    return rows


@dataclass(frozen=True, eq=False)
class ChainFit:
    model: HiddenChain
    log_likelihood: float
    iterations: int
    converged: bool


class StochasticICE:
    """Draw paths from the posterior, estimate from them as if they were true, and repeat."""

    def __init__(
        self,
        chains: Chains,
        shared: bool,
        floor: Array,
        anchor: Array | None,
        draws: int,
        rng: np.random.Generator,
    ) -> None:
        self._chains, self._shared, self._floor, self._draws, self._rng = chains, shared, floor, draws, rng
        self._pixels = float(chains.used.sum())
        self._anchor = 0.0 if anchor is None else anchor * self._pixels
        # Each draw takes a stretch of these from a new start, which costs less than new numbers.
        self._uniforms = rng.random(2 * len(chains.used), np.float32)

    def run(self, model: HiddenChain, most: int) -> ChainFit:
        """Until the parameters are steady: they then only jitter, and no longer raise the likelihood."""
        best, history, tolerance = model, list[float](), max(1.0, 5e-5 * self._pixels)
        for iteration in range(most + 1):
            weights, likelihood = model.backward(self._chains)
            if not history or likelihood > history[-1]:
                best = model
            history.append(max([likelihood, *history[-1:]]))
            steady = (
                iteration >= STEADY_ITERATIONS and history[-1] - history[-1 - STEADY_ITERATIONS] < tolerance
            )
            if steady or iteration == most:
                break
            model = self._step(model, weights)
        return ChainFit(best, history[-1], iteration, steady)

    def _step(self, model: HiddenChain, weights: Array) -> HiddenChain:
        chains, n = self._chains, len(self._chains.used)
        shares, counts = np.zeros_like(weights), np.zeros(model.pairs.shape)
        law = chains.used, model.initial, model.transitions
        for start in self._rng.integers(n, size=self._draws):
            counts += chain.draw(weights, *law, self._uniforms[start : start + n], shares)
        sums = gaussian.moments(chains.points, shares) / self._draws
        fitted = Gaussians.from_moments(sums + self._anchor, self._shared, self._floor, model.densities)
        # A scan has no direction. One made-up pair covers a sample in which no pixel follows another.
        counts = (counts + counts.T) / (2 * self._draws) + np.outer(fitted.weights, fitted.weights)
        return HiddenChain(fitted.unweighted(), counts / counts.sum())

    def bic(self, fit: ChainFit) -> float:
        """Of the simplified chain, less the price of its classes. Larger is better.

        Free transitions would reward a twin of each class, for the short runs along an edge.
        """
        parameters = fit.model.densities.n_parameters(self._shared) + 1
        price = PRICE_OF_A_CLASS * self._pixels * len(fit.model.pairs)
        likelihood = fit.model.simplified().backward(self._chains)[1]
        return 2 * (likelihood - price) - parameters * math.log(self._pixels)


@stored("chain", role="predictor", verb="segment")
@dataclass(frozen=True, eq=False)
class ChainPredictor(Predictor):
    """The most probable class of each pixel (MPM), from the mean of the posteriors of `scans` scans."""

    features: Features
    model: Annotated[HiddenChain, StoredAs("chain")]
    scan: Scan
    scans: Annotated[int, Whole(1, 32)]

    def tiling(self, image: Image) -> Tiling:
        z, y, x = (side - 1 if self.scans > 1 else 0 for side in self.scan.block)
        floats = max(image.n_bands, len(self.model.pairs))
        least = chain.LANES * math.prod(self.scan.block)
        return Tiling((z, y, x), self.scan.block, max(least, min(1 << 18, (1 << 23) // floats)))

    def _posteriors(self, window: Window) -> Iterator[tuple[Array, Array]]:
        """For each group of chains, the marginals and where in the window they belong."""
        points = self.features(window)
        for turn in range(self.scans):
            for places in replace(self.scan, turn=turn).lanes(window):
                yield self.model.posterior(Chains.along(places, points, window.valid)), places.reshape(-1)

    def label(self, window: Window, out: Array) -> None:
        if self.scans == 1:
            ids = np.empty(window.shape, np.uint8)
            for posterior, places in self._posteriors(window):
                chain.scatter_best(posterior, places, ids.reshape(-1))
            out[...] = ids[window.core]
        else:
            best, *others = self._summed(window)
            out[...] = 1
            for k, total in enumerate(others, 2):
                np.maximum(out, (total > best) * np.uint8(k), out=out)
                np.maximum(best, total, out=best)
        if window.valid is not None:
            out *= window.valid[window.core]

    def _summed(self, window: Window) -> Array:
        totals = np.zeros((len(self.model.pairs), math.prod(window.shape)), np.float32)
        for posterior, places in self._posteriors(window):
            chain.scatter_sum(posterior, places, totals)
        return totals.reshape(-1, *window.shape)[(slice(None), *window.core)]

    def probabilities(self, window: Window) -> Array:
        totals = self._summed(window)
        posterior: Array = totals / sum(totals)
        return posterior


@dataclass(frozen=True, kw_only=True)
class Chain:
    """Order the pixels along a curve, fit a hidden Markov chain by stochastic ICE, and label by MPM.

    Parameters
    ----------
    scan
        Hilbert's curve, or line by line.
    scans
        How many shifted and turned scans to average. The paper has one; four hide the curve's blocks.
    draws
        The paths drawn from the posterior in each iteration.
    covariance
        Whether the classes share one covariance.
    max_iterations
        The cap on the iterations of ICE.
    """

    name: ClassVar[str] = "chain"
    scan: Literal["hilbert", "rows"] = "hilbert"
    scans: int = 1
    draws: int = 1
    covariance: Literal["shared", "separate"] = "separate"
    max_iterations: int = 200

    def __post_init__(self) -> None:
        check_choice("scan", self.scan, ("hilbert", "rows"))
        check_choice("covariance", self.covariance, ("shared", "separate"))
        check_number("scans", self.scans, 1, 32, whole=True)
        for name in "draws", "max_iterations":
            check_number(name, getattr(self, name), 1, whole=True)

    def fit_segment(self, problem: Measurements) -> Fit:
        scan, window = Scan.of(self.scan, problem.image.ndim), problem.patches(SAMPLE_PIXELS, PATCHES).window
        chains = Chains.along(scan.folded(window), problem.features(window), window.valid)
        shared, floor = self.covariance == "shared", problem.features.floor
        estimator = StochasticICE(chains, shared, floor, problem.anchor, self.draws, problem.generator())
        weighted, bics = WeightedPoints.of(problem.points, gaussians.TRIAL_SAMPLE), dict[ChainFit, float]()
        for classes in [problem.n_classes] if problem.n_classes else range(1, MOST_CLASSES_TRIED + 1):
            fit = self._fit(estimator, self._starts(problem, weighted, classes))
            bics[fit] = estimator.bic(fit)
            best = max(bics, key=bics.__getitem__)
            if classes >= len(best.model.pairs) + 2:
                break
        model = best.model if problem.seeds else best.model.sorted()
        predictor = ChainPredictor(problem.features, model, scan, self.scans)
        replace(predictor, scans=1).label(window, ids := np.empty(window.shape, np.uint8))
        parameters: dict[str, Any] = {"scan": self.scan, "scans": self.scans, "covariance": self.covariance}
        parameters |= {"same_class_next": float(np.trace(model.pairs)), **problem.features.describe()}
        details: dict[str, Any] = {"sample_pixels": int(chains.used.sum())}
        if not problem.n_classes:
            scores = [{"n_classes": len(fit.model.pairs), "bic": bic} for fit, bic in bics.items()]
            details["n_classes_scores"] = scores
        labelled = labelled_pixels(window, ids)
        return Fit(
            predictor, len(model.pairs), best.iterations, best.converged, parameters, details, labelled
        )

    def _starts(self, problem: Measurements, weighted: WeightedPoints, classes: int) -> list[Gaussians]:
        """k-means suits classes that overlap, and the marginal mixture those that are rare or broad."""
        if seeded := problem.seeded_start():
            return [seeded]
        clusters = gaussians.k_means(weighted, classes, problem.generator(), 3)
        marginal = Mixture(covariance=self.covariance, max_iterations=100).fit_points(
            problem, weighted, classes
        )
        return [gaussians.from_ids(weighted, clusters, classes, problem.features.floor), marginal.gaussians]

    def _fit(self, estimator: StochasticICE, starts: list[Gaussians]) -> ChainFit:
        most = min(TRIAL_ITERATIONS, self.max_iterations)
        trials = [estimator.run(HiddenChain.starting_from(start), most) for start in starts]
        best = max(trials, key=lambda trial: trial.log_likelihood)
        if best.converged:
            return best
        final = estimator.run(best.model, self.max_iterations - most)
        return replace(final, iterations=final.iterations + most)
