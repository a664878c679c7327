"""The default of `segment` with `priors`: mean-field EM for Gaussian classes, as in Atropos and SPM."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayesmorph.core.image import Image, Window, whole
from bayesmorph.core.points import as_bands, empty_points, pad
from bayesmorph.core.sample import PatchSample
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels import gaussian
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.regions import add_logs
from bayesmorph.methods.published.meanfield import (
    FITTING_SWEEPS,
    MOST_BETA,
    PATCHES,
    SAMPLE_PIXELS,
    MeanField,
    is_steady,
)
from bayesmorph.methods.shared.contract import Fit, Measurements
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.field import PottsField, estimate_beta
from bayesmorph.methods.shared.field_predictor import FieldPredictor
from bayesmorph.methods.shared.gaussians import Gaussians
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.preparation import fit_freely
from bayesmorph.methods.shared.schema import stored
from bayesmorph.methods.shared.shading import Illumination

# The priors are raised to this power. An atlas is smooth, so the neighbours' labels repeat what it says.
ATLAS_WEIGHT = 0.4
RINGING = 0.3  # how far below 0 resampling may leave a prior, as a share of the highest
RULED_OUT = -1e20  # the log of a prior of 0: below any density, and still finite

# Of the estimated β: the labels that it is estimated from owe some of their smoothness to the atlas.
BETA_SHARE = 0.7


def add_log_priors(scores: Array, window: Window) -> None:
    """Add the window's log priors to padded (classes, n) scores. Priors that are all 0 favour no class."""
    assert window.priors is not None
    priors = empty_points(len(window.priors), math.prod(window.shape))
    bands = as_bands(priors, window.shape)
    bands[...] = window.priors
    if window.valid is not None:
        np.copyto(bands, 0, where=~window.valid)
    lowest, highest = priors.min(), priors.max()
    if not (lowest >= -RINGING * max(highest, 1) and highest < np.inf):
        raise ValueError(
            f"priors must be probabilities, but they run from {bands.min():g} to {bands.max():g}"
        )
    np.maximum(priors, 0, out=priors)
    add_logs(priors, ATLAS_WEIGHT, RULED_OUT, scores)


@stored("atlas", role="predictor", verb="segment", priors=True)
@dataclass(frozen=True, eq=False)
class AtlasPredictor(Predictor):
    """The `plain` predictor, with the image's priors beside its densities."""

    plain: FieldPredictor

    def tiling(self, image: Image) -> Tiling:
        tiling = self.plain.tiling(image)
        return replace(tiling, pixels=tiling.pixels // len(self.plain.gaussians))

    def adapted(self, image: Image) -> "AtlasPredictor":
        return AtlasPredictor(self.plain.adapted(image))

    @property
    def illumination(self) -> Illumination | None:
        return self.plain.illumination

    def _evidence(self, window: Window) -> Array:
        scores = self.plain.gaussians.unweighted().log_densities(self.plain.points(window))
        add_log_priors(scores, window)
        return scores

    def label(self, window: Window, out: Array) -> None:
        self.plain.field.solve(self._evidence(window), None, window, window.core, out)

    def probabilities(self, window: Window) -> Array:
        field = self.plain.field
        _, logs = field.posterior(self._evidence(window), None, window, window.core)
        return field.probabilities(logs)


def fit_atlas(problem: Measurements, settings: MeanField, unsupervised: Callable[[Measurements], Fit]) -> Fit:
    """Return the fit of the atlas's classes to the image's values.

    If the `unsupervised` fit finds the same classes, its corrections stay, such as the shading.
    """
    ndim = problem.image.ndim
    free = fit_freely(problem, unsupervised)
    sample = _Sample(problem.patches(SAMPLE_PIXELS[ndim], PATCHES[ndim]), problem.image.priors.shape[-1])
    field = PottsField(ndim, settings.beta or 0.0, settings.sweeps or FITTING_SWEEPS)
    if free and isinstance(free.predictor, FieldPredictor) and sample.bears_out(free.predictor):
        shared = free.parameters["covariance"] == "shared"
        plain = replace(free.predictor, rims=False)
    else:
        shared = settings.covariance != "separate"
        plain = FieldPredictor(problem.features, sample.start(problem.features, shared), field)

    points = sample.points(plain)
    floor = plain.features.floor
    gaussians = _maximised(points, sample.expected, shared, floor)
    iterations = 0
    converged = False
    while not converged and iterations < settings.max_iterations:
        ids, shares = sample.posterior(gaussians, field, points)
        before = gaussians
        gaussians = _maximised(points, shares, shared, floor)
        converged = is_steady(before, gaussians)
        iterations += 1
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
    """Return the M step's classes, from each class's `shares` of the points."""
    return Gaussians.from_moments(gaussian.moments(points, shares), shared, floor)


class _Sample:
    """Patches of the image, with each class's share of each pixel as `expected` from the atlas alone."""

    def __init__(self, patches: PatchSample, classes: int) -> None:
        self._patches = patches
        self._used = pad(patches.window.used.reshape(-1))
        self._logs = np.zeros((classes, len(self._used)), np.float32)
        add_log_priors(self._logs, patches.window)
        if not np.ptp(self._logs, axis=0).any():
            raise ValueError("priors favours no class: it is 0 everywhere, missing, or the same for all")
        self.expected = self._logs / np.float32(ATLAS_WEIGHT)
        gaussian.softmax(self.expected, self._used)

    def points(self, plain: FieldPredictor) -> Array:
        return plain.points(self._patches.window, self._patches.corners)

    def bears_out(self, plain: FieldPredictor) -> bool:
        """Return whether each of the predictor's classes is most at home in another of the atlas's."""
        together = plain.gaussians.posterior(self.points(plain)) @ self.expected.T
        homes = (together / np.maximum(together.sum(axis=0), 1e-9)).argmax(axis=1)
        return len(set(homes.tolist())) == len(self.expected)

    def start(self, features: Features, shared: bool) -> Gaussians:
        return _maximised(features(self._patches.window), self.expected, shared, features.floor)

    def posterior(self, gaussians: Gaussians, field: PottsField, points: Array) -> tuple[Array, Array]:
        """Return the E step's ids, and each class's share of each used pixel."""
        evidence = gaussians.unweighted().log_densities(points) + self._logs
        window = self._patches.window
        ids, scores = field.posterior(evidence, None, window, whole(window.shape))
        shares = pad(scores.reshape(len(scores), -1))
        gaussian.softmax(shares, self._used)
        return ids, shares
