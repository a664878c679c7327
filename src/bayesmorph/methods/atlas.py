"""The default of `segment` with `priors`: mean-field EM for Gaussian classes, as in Atropos and SPM."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesmorph.features.transforms import Features
from bayesmorph.fitting.contract import Fit, Measurements
from bayesmorph.fitting.patches import PATCHES, SAMPLE_PIXELS
from bayesmorph.fitting.preparation import fit_freely
from bayesmorph.grid.image import whole
from bayesmorph.grid.points import pad
from bayesmorph.grid.sample import PatchSample
from bayesmorph.kernels import gaussian
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.meanfield import FITTING_SWEEPS, MOST_BETA, MeanField, is_steady
from bayesmorph.predictors.atlas import ATLAS_WEIGHT, AtlasPredictor, add_log_priors
from bayesmorph.predictors.field import FieldPredictor
from bayesmorph.stats.field import Field, estimate_beta
from bayesmorph.stats.gaussians import Gaussians

# Of the estimated β: the labels that it is estimated from owe some of their smoothness to the atlas.
BETA_SHARE = 0.7


def fit_atlas(problem: Measurements, settings: MeanField, unsupervised: Callable[[Measurements], Fit]) -> Fit:
    """If the `unsupervised` fit finds the atlas's classes, its corrections stay, such as the shading."""
    ndim, free = problem.image.ndim, fit_freely(problem, unsupervised)
    sample = _Sample(problem.patches(SAMPLE_PIXELS[ndim], PATCHES[ndim]), problem.image.priors.shape[-1])
    field = Field(ndim, settings.beta or 0.0, settings.sweeps or FITTING_SWEEPS)
    if free and isinstance(free.predictor, FieldPredictor) and sample.bears_out(free.predictor):
        plain, shared = replace(free.predictor, rims=False), free.parameters["covariance"] == "shared"
    else:
        shared = settings.covariance != "separate"
        plain = FieldPredictor(problem.features, sample.start(problem.features, shared), field)
    points, floor = sample.points(plain), plain.features.floor
    gaussians, iterations, converged = _maximised(points, sample.expected, shared, floor), 0, False
    while not converged and iterations < settings.max_iterations:
        ids, shares = sample.posterior(gaussians, field, points)
        before, gaussians = gaussians, _maximised(points, shares, shared, floor)
        iterations, converged = iterations + 1, is_steady(before, gaussians)
        if settings.beta is None:
            field = replace(field, beta=BETA_SHARE * estimate_beta(ids, len(shares), ndim, MOST_BETA[ndim]))
    parameters = {
        "covariance": "shared" if shared else "separate",
        "beta": field.beta,
        "shading": plain.shading.kind if plain.shading else "none",
        "smoothing": plain.smoothing,
    }
    predictor = AtlasPredictor(replace(plain, gaussians=gaussians, field=field))
    explanation = f"Fitted the atlas's {len(gaussians)} classes to the image's values"
    explanation += f", and removed {plain.shading.kind} shading." if plain.shading else "."
    return Fit(predictor, len(gaussians), iterations, converged, parameters, {"explanation": explanation})


def _maximised(points: Array, shares: Array, shared: bool, floor: Array) -> Gaussians:
    return Gaussians.from_moments(gaussian.moments(points, shares), shared, floor)


class _Sample:
    """Patches of the image, with each class's share of each pixel as `expected` from the atlas alone."""

    def __init__(self, patches: PatchSample, classes: int) -> None:
        self._patches, self._used = patches, pad(patches.window.used.reshape(-1))
        self._logs = np.zeros((classes, len(self._used)), np.float32)
        add_log_priors(self._logs, patches.window)
        if not np.ptp(self._logs, axis=0).any():
            raise ValueError("priors favours no class: it is 0 everywhere, missing, or the same for all")
        self.expected = self._logs / np.float32(ATLAS_WEIGHT)
        gaussian.softmax(self.expected, self._used)

    def points(self, plain: FieldPredictor) -> Array:
        return plain.points(self._patches.window, self._patches.corners)

    def bears_out(self, plain: FieldPredictor) -> bool:
        """Whether each of the predictor's classes is most at home in another of the atlas's."""
        together = plain.gaussians.posterior(self.points(plain)) @ self.expected.T
        homes = (together / np.maximum(together.sum(axis=0), 1e-9)).argmax(axis=1)
        return len(set(homes.tolist())) == len(self.expected)

    def start(self, features: Features, shared: bool) -> Gaussians:
        return _maximised(features(self._patches.window), self.expected, shared, features.floor)

    def posterior(self, gaussians: Gaussians, field: Field, points: Array) -> tuple[Array, Array]:
        """The E step: the ids, and each class's share of each used pixel."""
        evidence, window = gaussians.unweighted().log_densities(points) + self._logs, self._patches.window
        ids, scores = field.posterior(evidence, None, window, whole(window.shape))
        gaussian.softmax(shares := pad(scores.reshape(len(scores), -1)), self._used)
        return ids, shares
