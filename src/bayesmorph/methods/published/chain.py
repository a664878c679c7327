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
from bayesmorph.methods.published.mixture import Mixture, class_counts, k_means_start
from bayesmorph.methods.published.scans import Scan
from bayesmorph.methods.shared.contract import Fit, Measurements, check_choice, check_number, labelled_pixels
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.gaussians import TRIAL_SAMPLE, Gaussians, WeightedPoints, anchored
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.schema import CLASSES, Facts, Numbers, StoredAs, Whole, require, stored

LEAST_PROBABILITY = 1e-6
STEADY_ITERATIONS = 4  # ICE stops once so many have not raised the likelihood
# Nats a pixel. An image is no Markov chain, and a needless class gained up to 0.0025 from that on blobs.
PRICE_OF_A_CLASS = 0.004
_NO_MASK = np.empty(0, bool)

SAMPLE_PIXELS = 32_768
PATCHES = 80
TRIAL_ITERATIONS = 6  # of ICE, to choose among the starts
FURTHER_COUNTS = 2  # of classes, that are tried beyond the best so far


@dataclass(frozen=True, eq=False)
class Chains:
    """Feature `points` in the order of a scan. `used` is 0 at a break or a masked pixel, and otherwise 1."""

    points: Array
    used: Array

    @classmethod
    def along(cls, places: Array, points: Array, valid: Array | None) -> "Chains":
        """Return the points at the flat `places`, which are one group of lanes from a `Scan`."""
        rows = aligned_empty((len(points) + 1, places.size), np.float32)
        found = cls(points=rows[1:], used=rows[0])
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
        """Return a chain that keeps its class with probability `persistence`, or else draws a new one."""
        shares = gaussians.weights
        pairs = persistence * np.diag(shares) + (1 - persistence) * np.outer(shares, shares)
        return cls(gaussians.unweighted(), pairs)

    def simplified(self) -> "HiddenChain":
        """Return the chain of `starting_from` that has the same shares and as many changes of class."""
        shares = self.pairs.sum(axis=1)
        changes = (1 - np.trace(self.pairs)) / max(1 - shares @ shares, LEAST_PROBABILITY)
        persistence = float(np.clip(1 - changes, 0, 1))
        return self.starting_from(replace(self.densities, weights=shares), persistence)

    @cached_property
    def initial(self) -> Array:
        """The probability of each class at the start of a chain."""
        return _probabilities(self.pairs.sum(axis=1))

    @cached_property
    def transitions(self) -> Array:
        """The matrix a_ij, of the probability that class j follows class i."""
        return _probabilities(self.pairs)

    def sorted(self) -> "HiddenChain":
        """Return the chain with its classes in the order of their means in the first feature."""
        order = np.argsort(self.densities.means[:, 0], kind="stable")
        return HiddenChain(self.densities.take(order), self.pairs[np.ix_(order, order)])

    def backward(self, chains: Chains, with_likelihood: bool = True) -> tuple[Array, float]:
        """Run the backward pass, and return its weights and, if asked for, the log-likelihood.

        The weight of class j at position m is f_j(y_m) b_m(j), up to a factor for each position. The
        posterior chain goes from i to j in proportion to a_ij times that; the paper's formula lacks the b.
        """
        weights = self.densities.log_densities(chains.points)
        log_likelihood = chain.backward(weights, chains.used, self.initial, self.transitions, with_likelihood)
        return weights, log_likelihood

    def posterior(self, chains: Chains) -> Array:
        """Return each class's posterior probability at each position, as (K, positions)."""
        marginals, _ = self.backward(chains, with_likelihood=False)
        chain.forward(marginals, chains.used, self.initial, self.transitions, self.transitions.T.copy())
        return marginals


def _probabilities(counts: Array) -> Array:
    """Return each row scaled to a sum of 1, with nothing impossible however rare it was in the sample."""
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
    """Iterative conditional estimation: draw paths from the posterior, estimate from them, and repeat."""

    def __init__(self, problem: Measurements, chains: Chains, shared: bool, draws: int) -> None:
        self._problem = problem
        self._chains = chains
        self._shared = shared
        self._draws = draws
        self._pixels = float(chains.used.sum())
        self._rng = problem.generator()
        # Each draw takes a stretch of these from a new start, which costs less than new numbers.
        self._uniforms = self._rng.random(2 * len(chains.used), np.float32)

    def run(self, model: HiddenChain, max_iterations: int) -> ChainFit:
        """Return the likeliest model met, once the parameters only jitter and the likelihood stops rising."""
        tolerance = max(1.0, 5e-5 * self._pixels)  # nats
        best = model
        highest: list[float] = []  # the log-likelihood of the best model, after each iteration
        for iteration in range(max_iterations + 1):
            weights, log_likelihood = model.backward(self._chains)
            if not highest or log_likelihood > highest[-1]:
                best = model
                highest.append(log_likelihood)
            else:
                highest.append(highest[-1])
            is_steady = (
                iteration >= STEADY_ITERATIONS and highest[-1] - highest[-1 - STEADY_ITERATIONS] < tolerance
            )
            if is_steady or iteration == max_iterations:
                break
            model = self._step(model, weights)
        return ChainFit(best, highest[-1], iteration, is_steady)

    def _step(self, model: HiddenChain, weights: Array) -> HiddenChain:
        """Return the model estimated from paths that are drawn with the `weights` of the backward pass."""
        chains = self._chains
        length = len(chains.used)
        times_drawn = np.zeros_like(weights)  # each class, at each position
        pairs = np.zeros(model.pairs.shape)
        for start in self._rng.integers(length, size=self._draws):
            uniforms = self._uniforms[start : start + length]
            pairs += chain.draw(weights, chains.used, model.initial, model.transitions, uniforms, times_drawn)
        moments = gaussian.moments(chains.points, times_drawn) / self._draws
        moments = anchored(moments, self._problem.anchor, self._pixels)
        fitted = Gaussians.from_moments(moments, self._shared, self._problem.features.floor, model.densities)
        # A scan has no direction. One made-up pair covers a sample in which no pixel follows another.
        pairs = (pairs + pairs.T) / (2 * self._draws) + np.outer(fitted.weights, fitted.weights)
        return HiddenChain(fitted.unweighted(), pairs / pairs.sum())

    def bic(self, fit: ChainFit) -> float:
        """Return the BIC of the simplified chain, less the price of its classes. Larger is better.

        Free transitions would reward a second copy of each class, for the short runs along an edge.
        """
        parameters = fit.model.densities.n_parameters(self._shared) + 1
        price = PRICE_OF_A_CLASS * self._pixels * len(fit.model.pairs)
        _, log_likelihood = fit.model.simplified().backward(self._chains)
        return 2 * (log_likelihood - price) - parameters * math.log(self._pixels)


@stored("chain", role="predictor", verb="segment")
@dataclass(frozen=True, eq=False)
class ChainPredictor(Predictor):
    """The most probable class of each pixel (MPM), from the mean of the posteriors of `scans` scans."""

    features: Features
    model: Annotated[HiddenChain, StoredAs("chain")]
    scan: Scan
    scans: Annotated[int, Whole(1, 32)]

    def tiling(self, image: Image) -> Tiling:
        # Tiles are aligned to the blocks of the first scan. Those of the others are shifted, and need a halo.
        z, y, x = (side - 1 if self.scans > 1 else 0 for side in self.scan.block)
        floats_per_pixel = max(image.n_bands, len(self.model.pairs))
        pixels = min(1 << 18, (1 << 23) // floats_per_pixel)
        one_group = chain.LANES * math.prod(self.scan.block)
        return Tiling((z, y, x), self.scan.block, max(one_group, pixels))

    def _posteriors(self, window: Window) -> Iterator[tuple[Array, Array]]:
        """Yield the posterior of each group of chains, with the flat places in the window that it is for."""
        points = self.features(window)
        for turn in range(self.scans):
            for places in replace(self.scan, turn=turn).lanes(window):
                chains = Chains.along(places, points, window.valid)
                yield self.model.posterior(chains), places.reshape(-1)

    def label(self, window: Window, out: Array) -> None:
        if self.scans == 1:
            ids = np.empty(window.shape, np.uint8)
            for posterior, places in self._posteriors(window):
                chain.scatter_best(posterior, places, ids.reshape(-1))
            out[...] = ids[window.core]
        else:
            # This is an argmax, without the slow reduction along the first axis.
            best, *others = self._summed_posteriors(window)
            out[...] = 1
            for k, total in enumerate(others, 2):
                np.maximum(out, (total > best) * np.uint8(k), out=out)
                np.maximum(best, total, out=best)
        if window.valid is not None:
            out *= window.valid[window.core]

    def _summed_posteriors(self, window: Window) -> Array:
        """Return the sum of all scans' posteriors in the core, as (K, z, y, x)."""
        totals = np.zeros((len(self.model.pairs), math.prod(window.shape)), np.float32)
        for posterior, places in self._posteriors(window):
            chain.scatter_sum(posterior, places, totals)
        return totals.reshape(-1, *window.shape)[:, *window.core]

    def probabilities(self, window: Window) -> Array:
        totals = self._summed_posteriors(window)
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
        scan = Scan.of(self.scan, problem.image.ndim)
        window = problem.patches(SAMPLE_PIXELS, PATCHES).window
        chains = Chains.along(scan.folded(window), problem.features(window), window.valid)
        best, scores = self._best_by_bic(problem, chains)
        model = best.model if problem.seeds else best.model.sorted()
        predictor = ChainPredictor(problem.features, model, scan, self.scans)

        parameters = {
            "scan": self.scan,
            "scans": self.scans,
            "covariance": self.covariance,
            "same_class_next": float(np.trace(model.pairs)),
            **problem.features.describe(),
        }
        details: dict[str, Any] = {"sample_pixels": int(chains.used.sum())}
        if not problem.n_classes:
            details["n_classes_scores"] = scores
        ids = np.empty(window.shape, np.uint8)
        replace(predictor, scans=1).label(window, ids)
        labelled = labelled_pixels(window, ids)
        return Fit(
            predictor, len(model.pairs), best.iterations, best.converged, parameters, details, labelled
        )

    def _best_by_bic(self, problem: Measurements, chains: Chains) -> tuple[ChainFit, list[dict[str, Any]]]:
        """Return the fit with the best number of classes, and the BIC of each number that was tried."""
        estimator = StochasticICE(problem, chains, self.covariance == "shared", self.draws)
        weighted = WeightedPoints.of(problem.points, TRIAL_SAMPLE)
        fits, bics = {}, {}
        for classes in class_counts(problem):
            fits[classes] = self._fit(estimator, self._starts(problem, weighted, classes))
            bics[classes] = estimator.bic(fits[classes])
            best = max(bics, key=lambda count: bics[count])
            if classes >= best + FURTHER_COUNTS:
                break
        return fits[best], [{"n_classes": classes, "bic": bic} for classes, bic in bics.items()]

    def _starts(self, problem: Measurements, weighted: WeightedPoints, classes: int) -> list[Gaussians]:
        """Return the starts: k-means suits classes that overlap, and a mixture rare or broad ones."""
        if seeded := problem.seeded_start():
            return [seeded]
        settings = Mixture(covariance=self.covariance, max_iterations=100)
        mixture = settings.fit_points(problem, weighted, classes)
        return [k_means_start(problem, weighted, classes), mixture.gaussians]

    def _fit(self, estimator: StochasticICE, starts: list[Gaussians]) -> ChainFit:
        """Return the fit that ICE reaches from the start that does best in a short trial."""
        spent = min(TRIAL_ITERATIONS, self.max_iterations)
        trials = [estimator.run(HiddenChain.starting_from(start), spent) for start in starts]
        best = max(trials, key=lambda trial: trial.log_likelihood)
        if best.converged:
            return best
        final = estimator.run(best.model, self.max_iterations - spent)
        return replace(final, iterations=final.iterations + spent)
