"""The default of `segment` with `priors`: mean-field EM for Gaussian classes, as in Atropos and SPM."""

from dataclasses import replace

import numpy as np

from bayesmorph.fitting.contract import Fit, Measurements
from bayesmorph.fitting.patches import PATCHES, SAMPLE_PIXELS
from bayesmorph.grid.image import whole
from bayesmorph.grid.points import pad
from bayesmorph.kernels import gaussian
from bayesmorph.methods.meanfield import FITTING_SWEEPS, MOST_BETA, MeanField, is_steady
from bayesmorph.predictors.atlas import ATLAS_WEIGHT, AtlasPredictor, add_log_priors
from bayesmorph.predictors.field import FieldPredictor
from bayesmorph.stats.field import Field, estimate_beta
from bayesmorph.stats.gaussians import Gaussians

# Of the estimated β: the labels that it is estimated from owe some of their smoothness to the atlas.
BETA_SHARE = 0.7


def fit_atlas(problem: Measurements, settings: MeanField) -> Fit:
    ndim, features, classes = problem.image.ndim, problem.features, problem.image.priors.shape[-1]
    window = problem.patches(SAMPLE_PIXELS[ndim], PATCHES[ndim]).window
    points, weights = features(window), pad(window.used.reshape(-1))
    add_log_priors(atlas := np.zeros((classes, points.shape[1]), np.float32), window)
    if not np.ptp(atlas, axis=0).any():
        raise ValueError("priors favours no class anywhere: it is 0 everywhere, missing, or the same for all")
    shares, gaussians = atlas / np.float32(ATLAS_WEIGHT), None
    field = Field(ndim, settings.beta or 0.0, settings.sweeps or FITTING_SWEEPS)
    shared, iterations, converged = settings.covariance != "separate", 0, False
    while gaussians is None or not (converged or iterations == settings.max_iterations):
        gaussian.softmax(shares, weights)
        before, sums = gaussians, gaussian.moments(points, shares)
        gaussians = Gaussians.from_moments(sums, shared, features.floor, before)
        evidence = gaussians.unweighted().log_densities(points) + atlas
        ids, scores = field.posterior(evidence, None, window, whole(window.shape))
        shares, iterations, converged = (
            pad(scores.reshape(classes, -1)),
            iterations + 1,
            before is not None and is_steady(before, gaussians),
        )
        if settings.beta is None:
            field = replace(field, beta=BETA_SHARE * estimate_beta(ids, classes, ndim, MOST_BETA[ndim]))
    predictor = AtlasPredictor(FieldPredictor(features, gaussians, field))
    return Fit(predictor, classes, iterations, converged, {"beta": field.beta})
