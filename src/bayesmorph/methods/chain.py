"""A hidden Markov chain along a Peano curve (Emsalem, Caillol, Olivie, Carnat and Pieczynski)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from bayesmorph.grid.image import Image, Window
from bayesmorph.grid.scans import Scan
from bayesmorph.grid.tiles import Reach
from bayesmorph.kernels import chain
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.base import Fit, Measurements, check_choice, check_number, labelled_pixels
from bayesmorph.methods.mixture import MOST_CLASSES_TRIED, Mixture
from bayesmorph.models import mixture
from bayesmorph.models.chain import ChainFit, Chains, HiddenChain, StochasticICE
from bayesmorph.models.features import Features
from bayesmorph.models.gaussians import Gaussians
from bayesmorph.models.mixture import Cloud

SAMPLE_PIXELS = 32_768
PATCHES = 80
TRIAL_ITERATIONS = 6


@dataclass(frozen=True, eq=False)
class ChainRule:
    """The most probable class of each pixel (MPM), from the mean of the posteriors of `scans` scans."""

    features: Features
    model: HiddenChain
    scan: Scan
    scans: int

    def reach(self, image: Image) -> Reach:
        z, y, x = (side - 1 if self.scans > 1 else 0 for side in self.scan.block)
        floats = max(image.n_bands, len(self.model.pairs))
        least = chain.LANES * math.prod(self.scan.block)
        return Reach((z, y, x), self.scan.block, max(least, min(1 << 18, (1 << 23) // floats)))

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
        cloud, bics = Cloud.of(problem.points, mixture.TRIAL_SAMPLE), dict[ChainFit, float]()
        for classes in [problem.n_classes] if problem.n_classes else range(1, MOST_CLASSES_TRIED + 1):
            fit = self._fit(estimator, self._starts(problem, cloud, classes))
            bics[fit] = estimator.bic(fit)
            best = max(bics, key=bics.__getitem__)
            if classes >= len(best.model.pairs) + 2:
                break
        model = best.model if problem.seeds else best.model.sorted()
        rule = ChainRule(problem.features, model, scan, self.scans)
        replace(rule, scans=1).label(window, ids := np.empty(window.shape, np.uint8))
        parameters: dict[str, Any] = {"scan": self.scan, "scans": self.scans, "covariance": self.covariance}
        parameters |= {"same_class_next": float(np.trace(model.pairs)), **problem.features.describe()}
        details: dict[str, Any] = {"sample_pixels": int(chains.used.sum())}
        if not problem.n_classes:
            scores = [{"n_classes": len(fit.model.pairs), "bic": bic} for fit, bic in bics.items()]
            details["n_classes_scores"] = scores
        labelled = labelled_pixels(window, ids)
        return Fit(rule, len(model.pairs), best.iterations, best.converged, parameters, details, labelled)

    def _starts(self, problem: Measurements, cloud: Cloud, classes: int) -> list[Gaussians]:
        """k-means suits classes that overlap, and the marginal mixture those that are rare or broad."""
        if seeded := problem.seeded_start():
            return [seeded]
        clusters = mixture.k_means(cloud, classes, problem.generator(), 3)
        marginal = Mixture(covariance=self.covariance, max_iterations=100).fit_cloud(problem, cloud, classes)
        return [mixture.from_ids(cloud, clusters, classes, problem.features.floor), marginal.gaussians]

    def _fit(self, estimator: StochasticICE, starts: list[Gaussians]) -> ChainFit:
        most = min(TRIAL_ITERATIONS, self.max_iterations)
        trials = [estimator.run(HiddenChain.starting_from(start), most) for start in starts]
        best = max(trials, key=lambda trial: trial.log_likelihood)
        if best.converged:
            return best
        final = estimator.run(best.model, self.max_iterations - most)
        return replace(final, iterations=final.iterations + most)
