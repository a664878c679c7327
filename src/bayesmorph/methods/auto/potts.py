"""From the chosen classes to a hidden Potts model, where they are plainly separate or not constant.

Neither case has a β to estimate. Plainly separate classes hardly need a prior. Classes with structure of
their own give an estimate that measures the structure, and a fixed weak prior labels them as well.
"""

import math
from dataclasses import replace

import numpy as np

from bayesmorph.core.points import pad
from bayesmorph.core.smoothing import LEAST
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto.candidates import Candidate, resolution
from bayesmorph.methods.auto.fitted import Fitted
from bayesmorph.methods.auto.levels import Levels
from bayesmorph.methods.auto.settings import AutoSettings
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.published.meanfield import FITTING_SWEEPS, FieldFit
from bayesmorph.methods.shared import rims
from bayesmorph.methods.shared.clusters import Clusterer, Clusters, nearest
from bayesmorph.methods.shared.feature_sample import FeatureSample
from bayesmorph.methods.shared.field import PottsField
from bayesmorph.methods.shared.field_predictor import FieldPredictor
from bayesmorph.methods.shared.gaussians import Gaussians, WeightedPoints, moments_of_ids, run_em
from bayesmorph.methods.shared.outliers import Outliers
from bayesmorph.methods.shared.separation import VALLEY, Separation, inverse_root
from bayesmorph.methods.shared.shading import Shading

BETA = 0.6
TRUST = 0.5  # in a pixel's own evidence, which its blurred neighbours repeat; a volume is hardly blurred
BLUR = 6.0  # pixels of blur for each unit of noise over contrast
VOLUME_BLUR = 0.4  # at most, since tissue is thin and a voxel has more neighbours to average
TISSUE_STEPS = 4  # of EM with separate variances; with many, the broadest class swallows the partial volume


def weak_field(settings: AutoSettings, sites: Sites) -> PottsField:
    """Return the prior for blurred features. It takes one sweep, or several in a noisy image."""
    ndim = sites.image.ndim
    beta = BETA if settings.beta is None else settings.beta
    sweeps = settings.sweeps or (FITTING_SWEEPS if sites.is_noisy else 1)
    return PottsField(ndim, beta, sweeps, TRUST if ndim == 2 else 1.0)


def plain_model(settings: AutoSettings, sites: Sites, levels: Levels) -> Fitted:
    """Return the model of plainly separate levels, which gives nearly every pixel the nearest."""
    classes = len(levels.means)
    shares = np.bincount(levels.ids, minlength=classes) / len(levels.ids)
    gaussians = Gaussians(shares, levels.means, np.array([np.diag(levels.deviation**2)] * classes))
    field = replace(weak_field(settings, sites), sweeps=settings.sweeps or 1, trust=1.0)
    outliers = Outliers.only_spikes(sites.measured) if settings.outliers is True else None
    smoothing = settings.smoothing or 0.0
    predictor = FieldPredictor(sites.measured.features, gaussians, field, outliers, smoothing=smoothing)
    ids = nearest(sites.measured.at_sites, levels.means)[0]
    predictor = _with_rims_of_patches(settings, sites, predictor, ids)
    labelled = levels.values, levels.ids + 1
    return Fitted(predictor.reduced(), classes, labelled, is_constant=True, is_white=True)


def blurred_model(settings: AutoSettings, sites: Sites, candidate: Candidate) -> Fitted:
    """Return a candidate's classes, found again on just the features and the blur that label the image."""
    features, shading = candidate.space.features, candidate.space.shading
    ids, centres = candidate.clusters.ids, candidate.clusters.centres
    classes = len(centres)
    directions = max(1, classes - 1)
    if settings.covariance != "separate" and shading is None and directions < centres.shape[1]:
        # Spherical classes differ in only K - 1 directions.
        matrix = _directions(candidate)[:directions]
        features = features.projected(matrix)
        centres = centres @ matrix.T
    sample, limits = sites.within_limits(features, ids)
    smoothing = settings.smoothing
    if smoothing is None:
        smoothing = _smoothing(sites, sample, shading, centres)

    points = sites.without(shading, sample.blurred_sites(min(smoothing, sites.smoothing)))
    before = Separation(points, ids, classes)
    centres = np.where(before.shares[:, None], before.means, centres)
    clusterer = Clusterer(points, resolution(features), settings.max_iterations)
    if candidate.recipe.clustering == "mixture":
        clusters = clusterer.as_mixture(centres)
    else:
        clusters = clusterer.from_centres(centres)
    is_shared = settings.covariance != "separate"
    if settings.covariance is None and _are_tissues(sites, candidate):
        is_shared = False
    gaussians = _spherical(clusters) if is_shared else _with_own_spreads(clusters, features.floor)

    if candidate.recipe.clustering == "mixture" and classes == 2 and is_shared:
        gaussians = _with_odds_in_the_means(gaussians)
    outliers = limits if sites.needs(limits, features) else None
    field = weak_field(settings, sites)
    predictor = FieldPredictor(features, gaussians, field, outliers, sites.own(shading), smoothing)
    if settings.rims or min(candidate.clusters.separation.valleys) > VALLEY:
        predictor = _with_rims_of_patches(settings, sites, predictor, clusters.ids)
    labelled = sites.values, clusters.ids + 1
    stayed = np.bincount(ids, ids == clusters.ids, classes) / len(ids)
    return Fitted(
        predictor,
        classes,
        labelled,
        candidate.recipe,
        clusters.iterations,
        clusters.converged,
        is_shared=is_shared,
        kept=float((stayed / (before.shares + 1e-9)).min()),
    )


def _directions(candidate: Candidate) -> Array:
    """Return rows that span the differences between a candidate's classes, in its clustering's metric."""
    centres = candidate.clusters.centres
    metric = np.eye(centres.shape[1])
    if candidate.recipe.clustering == "mixture":
        metric = inverse_root(candidate.clusters.separation.within)
        metric /= np.linalg.norm(metric[0])
    rows: Array = np.linalg.svd((centres - centres[0]) @ metric.T)[2] @ metric
    return rows


def _smoothing(sites: Sites, sample: FeatureSample, shading: Shading | None, centres: Array) -> float:
    """Return a blur in proportion to the noise, beside the usual gap from a class to the nearest.

    The gaps are those of the single pixels, since a blur has taken most of the contrast from a thin class.
    """
    unblurred = Clusterer(sites.without(shading, sample.at_sites), sample.features.floor)
    centres = unblurred.from_centres(centres).centres
    gaps = np.linalg.norm(centres[:, None] - centres, axis=-1)
    np.fill_diagonal(gaps, np.inf)
    contrast = max(float(gaps.min(axis=1).mean()), 1e-9)
    noise = math.sqrt(sample.noise_at(2) / len(sample.points))
    sigma = min(BLUR * noise / contrast, sites.smoothing if sample.ndim == 2 else VOLUME_BLUR)
    return sigma if sigma >= LEAST else 0.0


def _are_tissues(sites: Sites, candidate: Candidate) -> bool:
    """Return whether a grey volume has several classes that run into each other, and not through noise."""
    separation = candidate.clusters.separation
    if sites.image.ndim == 2 or len(candidate.space.points) > 1 or len(separation.shares) < 3:
        return False
    return bool(np.mean(separation.valleys) < VALLEY and sites.clipped.noise < separation.variance_within / 2)


def _spherical(clusters: Clusters) -> Gaussians:
    """Return Gaussians of one round shape, so that an edge between two classes lies midway."""
    separation = clusters.separation
    classes, features = clusters.centres.shape
    covariance = separation.variance_within / features * np.eye(features)
    weights = np.maximum(separation.shares, 1e-10)  # an empty class needs a log too
    return Gaussians(weights, clusters.centres, np.array([covariance] * classes))


def _with_odds_in_the_means(classes: Gaussians) -> Gaussians:
    """Return two spherical classes with the rarer moved outwards, so that their mixture's edge lies midway.

    The Potts prior takes the place of the classes' shares, and would give the rare one the other's tail.
    """
    rare = int(classes.weights.argmin())
    across = classes.means[rare] - classes.means[1 - rare]
    log_odds = math.log(classes.weights[1 - rare] / classes.weights[rare])
    means = classes.means.copy()
    means[rare] += across * 2 * classes.covariances[0, 0, 0] * log_odds / max(across @ across, 1e-9)
    return replace(classes, means=means)


def _with_own_spreads(clusters: Clusters, floor: Array) -> Gaussians:
    """Return Gaussians with separate covariances, a few steps of EM on from the clusters."""
    moments = moments_of_ids(pad(clusters.points), clusters.ids + 1, len(clusters.centres))
    start = Gaussians.from_moments(moments, False, floor, Gaussians.spherical(clusters.centres))
    return run_em(WeightedPoints.of(clusters.points), start, False, floor, TISSUE_STEPS).gaussians


def _with_rims_of_patches(
    settings: AutoSettings, sites: Sites, predictor: FieldPredictor, ids: Array
) -> FieldPredictor:
    """Return `with_rims` for some patches of the image. `ids` holds the classes of the sites."""
    may_dissolve = rims.are_possible(predictor.gaussians.means) if settings.rims is None else settings.rims
    if not may_dissolve:
        return predictor
    patches = sites.patches(predictor, ids, 0.5).smoothed(predictor.smoothing)
    labelled = FieldFit(patches, predictor.gaussians, True, predictor.field, ids).labelled(predictor.field)
    return with_rims(settings, predictor, patches, labelled)


def with_rims(
    settings: AutoSettings, predictor: FieldPredictor, sample: FeatureSample, ids: Array
) -> FieldPredictor:
    """Return the predictor, dissolving false rims if the sample, labelled as `ids`, has them."""
    classes = predictor.gaussians
    if settings.rims and len(classes) > rims.MOST_CLASSES:
        raise ValueError(f"rims can be dissolved among at most {rims.MOST_CLASSES} classes")
    dissolves = rims.has_rims(sample, ids, classes.means) if settings.rims is None else settings.rims
    if not dissolves:
        return predictor
    pure = replace(classes, means=rims.pure_means(sample, ids, classes))
    return replace(predictor, rims=True, gaussians=pure)
