"""Classes that are constant but for noise: the test for them, and their hidden Potts model by EM."""

from dataclasses import replace

import numpy as np

from bayesmorph.core.grid_pairs import GridPairs
from bayesmorph.core.mosaic import FEW_BANDS
from bayesmorph.core.points import pad
from bayesmorph.core.sample import quantile
from bayesmorph.kernels.classes import residuals
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.summaries import leading_axis
from bayesmorph.methods.auto.candidates import Candidate
from bayesmorph.methods.auto.fitted import Fitted
from bayesmorph.methods.auto.potts import with_rims
from bayesmorph.methods.auto.settings import AutoSettings
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.published.meanfield import PATTERN, FieldFit, MeanField, first_ids, starting_blur
from bayesmorph.methods.shared.clusters import Clusterer, nearest
from bayesmorph.methods.shared.feature_sample import FeatureSample, correlation
from bayesmorph.methods.shared.field import PottsField
from bayesmorph.methods.shared.field_predictor import FieldPredictor
from bayesmorph.methods.shared.gaussians import Gaussians, moments_of_ids

FAR = 5  # blurs: at this distance, noise has no correlation left
CORRELATED = 0.13  # residuals that correlate this much have some structure
GRAINY = 0.325  # neighbours' residuals that correlate this much are far from white
WHITE = 1.4  # pixels two apart may differ this much more than neighbours, in squares, in white noise
LEFT_BY_BLUR = 0.25  # of that noise's variance: if the blur leaves more at most sites, it is structure
SKEWED = 0.75  # noise with more skewness pulls a Gaussian class into its tail
FAINT_GAP = 1.0  # deviations between means, below which EM loses a middle class
APART = 5.0  # deviations between means, from which the classes' spreads no longer matter
FAINT_BLUR = 0.7  # pixels; it brings such a class back


def far_correlation(sites: Sites, candidate: Candidate, enough: float) -> float:
    """Return the correlation, a few pixels apart, of the residuals that a candidate's classes leave.

    Once it is known to be more than `enough`, it is not measured any closer.
    """
    space, clusters = candidate.space, candidate.clusters
    distance = round(FAR * max(sites.smoothing, 1))
    # Structure shows most where the image varies most. Among many bands of noise, it would be lost.
    axis = leading_axis(clusters.separation.total).astype(np.float32)
    rest = np.dot(axis, residuals(space.points, clusters.ids, clusters.centres))
    mosaic = sites.mosaic
    found = sites.neighbours(distance).correlation(mosaic.in_cells(rest), mosaic.in_cells(clusters.ids))
    if found > enough or sites.image.shape[2] < 2 * distance * mosaic.grid[2]:
        return found
    # The sites of a large image lie so far apart that most scenery passes.
    unfitted = _without_field(sites, candidate, Gaussians.spherical(clusters.centres))
    patches = sites.patches(unfitted, clusters.ids, 0.5).smoothed(sites.smoothing)
    points = np.hstack(patches.paired(distance))
    ids = nearest(points, clusters.centres)[0]
    rest = np.dot(axis, residuals(points, ids, clusters.centres))
    return max(found, GridPairs.of_halves(len(ids) // 2).correlation(rest, ids))


def is_mostly_white_noise(sites: Sites, candidate: Candidate) -> bool:
    """Return whether white noise outweighs any structure of the classes, which then pass for constant."""
    sample = sites.clipped
    if sample.noise_at(2) > WHITE * sample.noise:
        return False
    left = nearest(candidate.space.points, candidate.clusters.centres)[1]
    return bool(quantile(left, 0.5) < LEFT_BY_BLUR * sample.noise)


def _without_field(sites: Sites, candidate: Candidate, gaussians: Gaussians) -> FieldPredictor:
    """Return a predictor that corrects the features as the candidate does, and has no prior yet."""
    space = candidate.space
    no_prior = PottsField(sites.image.ndim, beta=0.0, sweeps=0)
    return FieldPredictor(space.features, gaussians, no_prior, shading=space.shading)


def constant_model(settings: AutoSettings, sites: Sites, candidate: Candidate) -> Fitted | None:
    """Return the model that mean-field EM reaches from the candidate, or None if its noise does not suit."""
    space, ids = candidate.space, candidate.clusters.ids
    classes = len(candidate.clusters.centres)
    clipped, limits = sites.within_limits(space.features, ids)
    points = pad(sites.without(space.shading, clipped.blurred_sites(sites.smoothing)))
    start = Gaussians.from_moments(moments_of_ids(points, ids + 1, classes), True, space.features.floor)
    predictor = replace(_without_field(sites, candidate, start), outliers=limits)
    # Many bands cost more, and tell more, for each pixel.
    patches = sites.patches(predictor, ids, 0.5 if len(points) > FEW_BANDS else 1.0)
    blurred = patches.smoothed(sites.smoothing)

    if candidate.recipe.shading_is_gain:
        # Dividing by a gain makes the noise uneven, which says nothing of the classes.
        settings = replace(settings, covariance=settings.covariance or "shared")
    smoothing = settings.smoothing or 0.0
    found = _by_em(settings, patches.smoothed(smoothing), blurred, start)
    may_blur = settings.smoothing is None and classes > 2 and found.shared
    if may_blur and _least_gap(found.gaussians) < FAINT_GAP:
        smoothing = FAINT_BLUR
        found = _by_em(settings, patches.smoothed(smoothing), blurred, start)
    likeness = max(found.residuals.correlation, 0)
    is_skewed = found.residuals.skewness > SKEWED and likeness > PATTERN
    # Structure passes only for the sake of white noise, and this is not white.
    has_structure = (
        likeness > GRAINY
        and is_mostly_white_noise(sites, candidate)
        and far_correlation(sites, candidate, CORRELATED) > CORRELATED
    )
    if (is_skewed or has_structure) and not settings.wants_constant:
        return None

    is_white = likeness < CORRELATED if settings.noise is None else settings.noise == "white"
    field = found.field
    if not is_white and not smoothing:
        # Neighbours repeat each other's noise, so a row of them says this much less.
        field = replace(field, trust=1 / (1 + 2 * likeness))
    if space.shading is not None and space.has_gain:
        # Dividing by the gain has raised the noise in the dim parts.
        gain = sites.mosaic.at_sites(space.shading.grid.reshape(1, -1))[0]
        field = replace(field, trust=field.trust * float(quantile(gain, 0.05) / quantile(gain, 0.5)))
    if settings.beta is not None:
        field = replace(field, beta=settings.beta)
    found = replace(found, field=field).with_enough_sweeps(settings.sweeps)
    predictor = FieldPredictor(
        space.features,
        found.gaussians,
        found.field,
        limits if sites.needs(limits, space.features) else None,
        sites.own(space.shading),
        smoothing,
    )
    predictor = with_rims(settings, predictor, found.sample, found.ids)
    values, labels = found.labelled_sites()
    shares = np.bincount(labels, minlength=classes + 1)[1:] / len(labels)
    return Fitted(
        predictor.reduced() if found.shared else predictor,
        classes,
        (values, labels),
        candidate.recipe,
        found.iterations,
        # EM that was cut short on purpose is not short of iterations.
        converged=found.converged or found.iterations < settings.max_iterations,
        is_constant=True,
        is_white=is_white,
        is_shared=found.shared,
        kept=float((shares / (candidate.clusters.separation.shares + 1e-9)).min()),
    )


def _by_em(
    settings: AutoSettings, sample: FeatureSample, blurred: FeatureSample, start: Gaussians
) -> FieldFit:
    """Return the fit with one covariance, or with one for each class if the size of the noise varies."""
    classes = len(start)
    if classes > 2 and starting_blur(sample) < 1:
        # More blur than the noise calls for would line every edge with the classes in between.
        ids = first_ids(sample.smoothed(starting_blur(sample)), start)
    else:
        ids = first_ids(blurred, start)
    method = MeanField(covariance="shared", max_iterations=settings.max_iterations)
    shared = method.run_em(sample, ids, classes, None, start, _is_drifting)
    if settings.covariance == "shared":
        return shared

    starts = []
    # Classes that lie far apart need no more, and their own spreads would only swallow blurred edges.
    is_settled = _least_gap(shared.gaussians) > APART or _is_drifting(shared)
    if settings.covariance == "separate" or (shared.residuals.size_correlation > PATTERN and not is_settled):
        starts.append(shared.ids)
    if classes > 1 and correlation(*sample.paired(1)) < PATTERN:
        starts.append(_ids_by_spread(sample, classes))
    method = replace(method, covariance="separate")
    fits = [method.run_em(sample, ids, classes, None, None, _is_drifting) for ids in starts]
    if settings.covariance is None:
        fits.append(shared)
    # A hundredth of a nat for each pixel is within chance.
    return max(fits, key=lambda fit: (not _is_drifting(fit), fit.plic + 0.01 * fit.shared))


def _least_gap(classes: Gaussians) -> float:
    """Return the least distance between two means, in deviations of a shared covariance."""
    white = classes.means @ classes.whitening().T
    gaps = np.linalg.norm(white[:, None] - white, axis=-1)
    return float(gaps[np.triu_indices(len(white), 1)].min(initial=np.inf))


def _is_drifting(found: FieldFit) -> bool:
    """Return whether further steps would spend classes on the grain of the noise, or on its tail."""
    return found.residuals.correlation > GRAINY or found.residuals.skewness > SKEWED


def _ids_by_spread(sample: FeatureSample, classes: int) -> Array:
    """Return ids by the local size of the noise, for classes that have the same mean."""
    middle = sample.at_sites.mean(axis=1, keepdims=True)
    distances = np.linalg.norm(sample.points - middle, axis=0, keepdims=True)
    sizes = replace(sample, points=distances).smoothed(2.0)
    centres = Clusterer(sizes.at_sites, np.full(1, 1e-6)).k_means(classes).centres
    return first_ids(sizes, Gaussians.spherical(centres))
