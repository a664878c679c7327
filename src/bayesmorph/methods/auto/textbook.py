"""The textbook model, constant classes plus noise. Where it holds, nothing beats its likelihood."""

from dataclasses import dataclass, replace

import numpy as np

from bayesmorph.core.mosaic import FEW_BANDS
from bayesmorph.core.points import pad
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto import constants as c
from bayesmorph.methods.auto.account import Finished
from bayesmorph.methods.auto.choice import Proposal
from bayesmorph.methods.auto.finish import with_rims
from bayesmorph.methods.auto.proposals import Proposer
from bayesmorph.methods.auto.settings import AutoSettings
from bayesmorph.methods.published.meanfield import FieldFit, first_ids, starting_blur
from bayesmorph.methods.shared.clusters import Clusterer
from bayesmorph.methods.shared.feature_sample import FeatureSample, correlation, interior
from bayesmorph.methods.shared.field import PottsField
from bayesmorph.methods.shared.field_predictor import FieldPredictor
from bayesmorph.methods.shared.gaussians import Gaussians, moments_of_ids


@dataclass(frozen=True, eq=False)
class Textbook:
    """What mean-field EM `found` on patches, after the corrections of a `predictor` with these `parts`."""

    found: FieldFit
    predictor: FieldPredictor
    parts: tuple[str, ...]

    @classmethod
    def fit(cls, proposer: Proposer, start: Proposal) -> "Textbook":
        """From the classes, the shading and any log of a proposal. Likelihood needs no other part."""
        settings, sites, ids = proposer.settings, proposer.sites, start.clusters.ids
        space = start.space if start.space.shading or "log" in start.parts else proposer.plain
        features, smoothing = space.features, settings.smoothing or 0.0
        levelled, outliers, is_felt = sites.levelled(features, ids)
        points = pad(sites.even(levelled.blurred_sites(sites.smoothing), space.shading))
        first = Gaussians.from_moments(moments_of_ids(points, ids + 1, start.classes), True, features.floor)
        no_field = PottsField(sites.image.ndim, 0.0, 0)
        predictor = FieldPredictor(
            features, first, no_field, outliers, sites.marked(space.shading), smoothing
        )
        # Many bands cost more, and tell more, for each pixel.
        patches = sites.patches(predictor, ids, 0.5 if len(features.floor) > FEW_BANDS else 1.0)
        blurred = patches.smoothed(sites.smoothing)
        found = _run_em(settings, patches.smoothed(smoothing), blurred, first)
        is_faint = len(first) > 2 and found.shared and _least_gap(found.gaussians) < c.FAINT
        if is_faint and settings.smoothing is None:
            predictor = replace(predictor, smoothing=c.FAINT_BLUR)
            found = _run_em(settings, patches.smoothed(c.FAINT_BLUR), blurred, first)
        return cls(found, predictor if is_felt else replace(predictor, outliers=None), space.parts)

    def holds(self, most: float) -> bool:
        """Whether neighbouring residuals correlate less than `most`; or hardly at all, if they are skewed."""
        residuals, ids = self.found.residuals, self.found.ids
        sizes = np.bincount(ids.reshape(-1), minlength=len(self.found.gaussians) + 1)[1:]
        # A spot that is mostly edge has no level, and single pixels of noise would pass for more of them.
        is_rare = sizes.min() < c.RARE * sizes.sum()
        if is_rare and 2 * np.count_nonzero(interior(ids) & (ids == 1 + sizes.argmin())) <= sizes.min():
            return False
        return residuals.correlation < (most if residuals.skewness < c.SKEWED else c.SURELY_WHITE)

    @property
    def is_surely_white(self) -> bool:
        """In the sizes of the residuals too."""
        return self.holds(c.SURELY_WHITE) and self.found.residuals.size_correlation < c.SURELY_WHITE

    def finished(self, settings: AutoSettings) -> Finished:
        found, likeness = self.found, self.found.residuals.correlation
        is_white = settings.noise == "white" or likeness < c.NEARLY_WHITE
        if not (is_white or self.predictor.smoothing):
            # Neighbours repeat each other's noise, so a row of them says this much less.
            found = replace(found, field=replace(found.field, trust=1 / (1 + 2 * likeness)))
        found = found.with_enough_sweeps(settings.sweeps)
        predictor = replace(self.predictor, gaussians=found.gaussians, field=found.field)
        predictor = with_rims(settings, predictor, found.sample, found.ids)
        predictor = predictor.reduced() if found.shared else predictor
        # EM that was cut short on purpose is not short of iterations.
        outcome = found.iterations, found.converged or found.iterations < settings.max_iterations
        return Finished(
            predictor,
            len(found.gaussians),
            self.parts,
            found.labelled_sites(),
            *outcome,
            is_white,
            found.shared,
        )


def _run_em(
    settings: AutoSettings, sample: FeatureSample, blurred: FeatureSample, first: Gaussians
) -> FieldFit:
    """With one covariance; and with one for each class, if the size of the noise varies."""
    classes, shared = len(first), replace(settings, covariance=settings.covariance or "shared")
    # Among many classes, more blur than the noise calls for would line every edge with those between.
    start = sample.smoothed(starting_blur(sample)) if classes > 2 and starting_blur(sample) < 1 else blurred
    found = shared.run_em(sample, first_ids(start, first), classes, None, first, _is_hopeless)
    if settings.covariance or _least_gap(found.gaussians) > c.APART:
        return found
    if found.residuals.size_correlation < c.SURELY_WHITE:
        return found
    if _is_hopeless(found) and correlation(*sample.paired(1)) > c.NEARLY_WHITE:
        return found
    separate, starts = (
        replace(settings, covariance="separate"),
        (found.ids, _ids_by_spread(sample, blurred, classes)),
    )
    fits = [found, *(separate.run_em(sample, ids, classes, None, None, _is_hopeless) for ids in starts)]
    return max(fits, key=lambda fit: (not _is_hopeless(fit), fit.plic + 0.01 * fit.shared))


def _least_gap(classes: Gaussians) -> float:
    """Between two means, in deviations of a shared covariance."""
    white = classes.means @ classes.whitening().T
    return float(
        np.linalg.norm(white[:, None] - white, axis=-1)[np.triu_indices(len(white), 1)].min(initial=np.inf)
    )


def _is_hopeless(found: FieldFit) -> bool:
    """Further steps would spend classes on the texture, or move one into the tail of the noise."""
    return found.residuals.correlation > 2 * c.NEARLY_WHITE or found.residuals.skewness > c.SKEWED


def _ids_by_spread(sample: FeatureSample, blurred: FeatureSample, classes: int) -> Array:
    """Classes that differ in spread show in the local size of the noise."""
    sizes = replace(sample, points=np.linalg.norm(sample.points - blurred.points, axis=0, keepdims=True))
    both = replace(sample, points=np.concatenate([blurred.points, 2 * sizes.smoothed(2.0).points]))
    centres = Clusterer(both.at_sites, np.full(len(both.points), 1e-6)).k_means(classes).centres
    return first_ids(both, Gaussians.spherical(centres))
