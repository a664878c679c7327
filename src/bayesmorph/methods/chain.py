"""A hidden Markov chain along a Peano curve (Emsalem, Caillol, Olivie, Carnat and Pieczynski)."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from bayesmorph.fitting.contract import Fit, Measurements, labelled_pixels
from bayesmorph.fitting.settings import check_choice, check_number
from bayesmorph.grid.scans import Scan
from bayesmorph.methods.mixture import MOST_CLASSES_TRIED, Mixture
from bayesmorph.predictors.chain import ChainPredictor
from bayesmorph.stats import mixture
from bayesmorph.stats.chain import ChainFit, Chains, HiddenChain, StochasticICE
from bayesmorph.stats.gaussians import Gaussians
from bayesmorph.stats.mixture import WeightedPoints

SAMPLE_PIXELS = 32_768
PATCHES = 80
TRIAL_ITERATIONS = 6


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
        weighted, bics = WeightedPoints.of(problem.points, mixture.TRIAL_SAMPLE), dict[ChainFit, float]()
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
        clusters = mixture.k_means(weighted, classes, problem.generator(), 3)
        marginal = Mixture(covariance=self.covariance, max_iterations=100).fit_points(
            problem, weighted, classes
        )
        return [mixture.from_ids(weighted, clusters, classes, problem.features.floor), marginal.gaussians]

    def _fit(self, estimator: StochasticICE, starts: list[Gaussians]) -> ChainFit:
        most = min(TRIAL_ITERATIONS, self.max_iterations)
        trials = [estimator.run(HiddenChain.starting_from(start), most) for start in starts]
        best = max(trials, key=lambda trial: trial.log_likelihood)
        if best.converged:
            return best
        final = estimator.run(best.model, self.max_iterations - most)
        return replace(final, iterations=final.iterations + most)
