"""From the chosen proposal to a predictor, for classes that are not constant."""

import math
from dataclasses import replace

import numpy as np

from bayesmorph.core.points import pad
from bayesmorph.core.smoothing import LEAST
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto import constants as c
from bayesmorph.methods.auto.account import Finished
from bayesmorph.methods.auto.choice import Proposal
from bayesmorph.methods.auto.settings import AutoSettings
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.auto.spaces import resolution
from bayesmorph.methods.published.meanfield import FieldFit
from bayesmorph.methods.shared import rims
from bayesmorph.methods.shared.clusters import Clusterer, Clusters
from bayesmorph.methods.shared.feature_sample import FeatureSample
from bayesmorph.methods.shared.field import PottsField
from bayesmorph.methods.shared.field_predictor import FieldPredictor
from bayesmorph.methods.shared.gaussians import Gaussians, WeightedPoints, moments_of_ids, run_em
from bayesmorph.methods.shared.separation import Separation


def weak_field(settings: AutoSettings, sites: Sites) -> PottsField:
    beta, sweeps = c.NOISY_FIELD if sites.is_noisy else c.FIELD
    beta, ndim = beta if settings.beta is None else settings.beta, sites.image.ndim
    return PottsField(ndim, beta, settings.sweeps or sweeps, c.TRUST if ndim == 2 else 1.0)


def smoothed_model(settings: AutoSettings, sites: Sites, proposal: Proposal) -> Finished:
    """The classes again, on just the features and the blur that will label the image."""
    features, shading, ids = proposal.space.features, proposal.space.shading, proposal.clusters.ids
    centres, kept = proposal.clusters.centres, max(1, proposal.classes - 1)
    if settings.covariance != "separate" and shading is None and kept < centres.shape[1]:
        # Round classes differ in only K - 1 directions.
        matrix = np.linalg.svd(centres - centres[0])[2][:kept]
        features, centres = features.projected(matrix), centres @ matrix.T
    sample, outliers, is_felt = sites.levelled(features, ids)
    smoothing = settings.smoothing
    if smoothing is None:
        smoothing = 0.0 if "sharp" in proposal.parts else _smoothing(sample, centres, sites.smoothing)
    points = sites.even(sample.blurred_sites(min(smoothing, sites.smoothing)), shading)
    before = Separation(points, ids, proposal.classes)
    clusterer = Clusterer(points, resolution(features), settings.max_iterations)
    start = replace(proposal.clusters, centres=np.where(before.shares[:, None], before.means, centres))
    clusters = (
        clusterer.as_mixture(start) if "tail" in proposal.parts else clusterer.from_centres(start.centres)
    )
    gaussians, shared = _classes(settings, sites, proposal, points, clusters, features.floor)
    field = weak_field(settings, sites)
    predictor = FieldPredictor(
        features, gaussians, field, outliers if is_felt else None, sites.marked(shading), smoothing
    )
    if settings.rims or (
        settings.rims is None and proposal.has_valleys() and rims.are_possible(gaussians.means)
    ):
        patches = sites.patches(predictor, clusters.ids, 0.5).smoothed(smoothing)
        predictor = with_rims(
            settings, predictor, patches, FieldFit(patches, gaussians, shared, field, ids).labelled(field)
        )
    labelled = sites.values, clusters.ids + 1
    return Finished(
        predictor,
        len(centres),
        proposal.parts,
        labelled,
        clusters.iterations,
        clusters.converged,
        shared=shared,
    )


def _smoothing(sample: FeatureSample, centres: Array, most: float) -> float:
    """In proportion to the noise, beside the usual distance from a class to the nearest other."""
    gaps = np.linalg.norm(centres[:, None] - centres, axis=-1) + np.diag(np.full(len(centres), np.inf))
    overlap = math.sqrt(sample.noise_at(2) / len(sample.points)) / max(float(gaps.min(axis=1).mean()), 1e-9)
    sigma = min(c.BLUR * overlap, most if sample.ndim == 2 else c.VOLUME_BLUR)
    return sigma if sigma >= LEAST else 0.0


def _classes(
    settings: AutoSettings, sites: Sites, proposal: Proposal, points: Array, clusters: Clusters, floor: Array
) -> tuple[Gaussians, bool]:
    """Gaussians for the clusters, and whether they share a covariance.

    They are round, so that an edge lies midway. Only tissues that run into each other, and not
    through noise, get their own spreads.
    """
    classes, is_grey_volume = proposal.classes, sites.image.ndim == 3 and len(points) == 1
    is_tissue = settings.covariance is None and is_grey_volume and classes > 2 and proposal.valley < c.VALLEY
    is_tissue = is_tissue and sites.plain.noise < proposal.separation.variance_within / 2
    if is_tissue or settings.covariance == "separate":
        sums = moments_of_ids(pad(points), clusters.ids + 1, classes)
        found = Gaussians.from_moments(sums, False, floor, Gaussians.spherical(clusters.centres))
        if is_tissue:
            found = run_em(WeightedPoints.of(points), found, False, floor, c.TISSUE_STEPS).gaussians
        return found, False
    split = Separation(points, clusters.ids, classes, floor)
    spread = split.variance_within / len(points) * np.eye(len(points))
    weights = np.maximum(split.shares, 1e-10)  # an empty class needs a log too
    return Gaussians(weights, clusters.centres, np.array([spread] * classes)), True


def with_rims(
    settings: AutoSettings, predictor: FieldPredictor, sample: FeatureSample, ids: Array
) -> FieldPredictor:
    """The predictor, dissolving false rims if the labelled sample has them."""
    classes = predictor.gaussians
    if settings.rims and len(classes) > rims.MOST_CLASSES:
        raise ValueError(f"rims can be dissolved among at most {rims.MOST_CLASSES} classes")
    if not (rims.has_rims(sample, ids, classes.means) if settings.rims is None else settings.rims):
        return predictor
    return replace(
        predictor, rims=True, gaussians=replace(classes, means=rims.pure_means(sample, ids, classes))
    )
