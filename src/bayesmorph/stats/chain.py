"""The hidden Markov chain with Gaussian classes, and its estimation by stochastic ICE."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmorph.kernels import chain, gaussian
from bayesmorph.kernels.compiler import Array, aligned_empty
from bayesmorph.stats.gaussians import Gaussians

LEAST_PROBABILITY = 1e-6
STEADY_ITERATIONS = 4
# Nats a pixel. An image is no Markov chain, and a needless class gained up to 0.0025 from that on blobs.
PRICE_OF_A_CLASS = 0.004
_NO_MASK = np.empty(0, bool)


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


@dataclass(frozen=True, eq=False)
class HiddenChain:
    """`pairs[i, j]` is the paper's q_ij, the probability of classes i and j in succession."""

    densities: Gaussians
    pairs: Array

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
