"""Besag's unsupervised ICM on the measurements: the method that both papers compare themselves with."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from bayesmorph.fitting.contract import Fit, Measurements, labelled_pixels
from bayesmorph.fitting.settings import check_choice, check_number
from bayesmorph.grid.neighbourhoods import neighbourhood_size
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.mixture import Mixture, refitted
from bayesmorph.methods.morphology import PATCHES, SAMPLE_PIXELS
from bayesmorph.predictors.icm import Evidence, ICMPredictor, Labels
from bayesmorph.predictors.mixture import MixturePredictor
from bayesmorph.stats import potts

SETTLED = 1e-4  # the share of the sample that may still change


@dataclass(frozen=True, kw_only=True)
class ICM:
    """From the marginal mixture's labels: estimate the classes and β from the labels, sweep, and repeat.

    Parameters
    ----------
    estimator
        How β is estimated.
    beta
        A β to use throughout.
    neighbours
        4 or 8 in 2-D, and 6, 18 or 26 in 3-D. None means 8 or 18.
    max_iterations
        The cap on the sweeps.
    mixture
        The settings of the first labelling. Known means and variances stay as they are.
    """

    name: ClassVar[str] = "icm"
    estimator: Literal["pseudo-likelihood", "derin-elliott"] = "pseudo-likelihood"
    beta: float | None = None
    neighbours: int | None = None
    max_iterations: int = 50
    mixture: Mixture = field(default_factory=Mixture)

    def __post_init__(self) -> None:
        check_choice("estimator", self.estimator, ("pseudo-likelihood", "derin-elliott"))
        check_number("beta", self.beta, 0, 1e6)
        check_number("max_iterations", self.max_iterations, 1, whole=True)

    def fit_segment(self, problem: Measurements) -> Fit:
        neighbours, first = (
            neighbourhood_size(self.neighbours, problem.image.ndim),
            self.mixture.fit_segment(problem),
        )
        assert isinstance(first.predictor, MixturePredictor)
        predictor, window = first.predictor, problem.patches(SAMPLE_PIXELS, PATCHES).window
        points = problem.features(window)
        labels = Labels(predictor.ids(window, points), neighbours)
        history: list[dict[str, Any]] = []
        pixels, calls, converged = int(np.count_nonzero(labels.ids)), 0, False
        while not converged and len(history) < self.max_iterations:
            before = labels.ids.copy()
            # The first labels cut off each class's tails, so the first sweep keeps the mixture's estimates.
            if history and self.mixture.means is None:
                predictor = refitted(problem, first, predictor, points, before)
            beta, used = self._beta(before, first.classes, neighbours)
            labels.sweep(Evidence.of(predictor.gaussians, points), beta)
            history.append({"beta": beta, "changed": int(np.count_nonzero(labels.ids != before))})
            calls, converged = calls + used, history[-1]["changed"] <= SETTLED * pixels
        estimator = self.estimator if self.beta is None else None
        details = {"criterion_calls": calls, "history": history, "sample_pixels": pixels}
        return Fit(
            ICMPredictor(predictor, neighbours, tuple(step["beta"] for step in history)),
            first.classes,
            len(history),
            converged and first.converged,
            first.parameters
            | {"estimator": estimator, "neighbours": neighbours, "beta": history[-1]["beta"]},
            first.details | details | {"em_iterations": first.iterations},
            labelled_pixels(window, labels.ids),
        )

    def _beta(self, ids: Array, classes: int, neighbours: int) -> tuple[float, int]:
        """The estimate, and the calls to the criterion that it took."""
        if self.beta is not None:
            return float(self.beta), 0
        splits = potts.Splits.of(ids, classes, neighbours)
        if self.estimator == "derin-elliott" and (beta := splits.derin_elliott()) is not None:
            return beta, 0
        return splits.pseudo_likelihood().solve()
