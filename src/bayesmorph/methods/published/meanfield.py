"""Mean-field EM for the hidden Potts model, and the patches that it is fitted on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from bayesmorph.core.image import Window, whole
from bayesmorph.core.points import as_bands, ones, pad
from bayesmorph.core.sample import spread
from bayesmorph.kernels import gaussian, kmeans
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.clusters import CLASS_VALLEY, Clusterer, count_clusters, nearest
from bayesmorph.methods.shared.contract import Fit, Measurements, check_choice, check_number
from bayesmorph.methods.shared.feature_sample import FeatureSample, Residuals, correlation, interior_share
from bayesmorph.methods.shared.field import PottsField, estimate_beta
from bayesmorph.methods.shared.field_predictor import FieldPredictor
from bayesmorph.methods.shared.gaussians import Gaussians, anchored, moments_of_ids

SAMPLE_PIXELS = {2: 76_800, 3: 98_304}
PATCHES = {2: 192, 3: 56}
STRATA = 16  # ranges of values, whose shares in the patches are matched to those in the image
PROBES = 16_384  # pixels of the patches at which statistics are taken

PATTERN = 0.04  # a correlation of neighbours that white noise does not reach in the sample
STARTING_RADIUS = 4  # pixels, at which the starting blur is cut off, since the patches are small
FITTING_SWEEPS = 6
SWEEPS = (2, 3, 4, 6, 9, 13)  # the counts among which the final labelling chooses
VERY_NOISY = 0.6  # the share of the variance that is noise, from which the fit too takes the most sweeps
# Past this the estimate only says that regions are large, and thin things would pay for it.
MOST_BETA = {2: 0.9, 3: 0.7}


def probes(window: Window) -> Array:
    """Return the flat places of some used pixels of a window, to serve as a sample's sites."""
    used = np.flatnonzero(window.used)
    return used[spread(PROBES if len(window.values) == 1 else PROBES // 2, len(used))]


def draw_feature_sample(problem: Measurements) -> FeatureSample:
    """Return patches of the image, stratified to agree with the pixel sample, which sees far more places.

    Patches are added where the pixel sample met values that they lack. Then their sites are drawn again,
    so that each stratum, a range of values, has the share that it has in the pixel sample.
    """
    ndim = problem.image.ndim
    # Many bands cost more, and tell more, for each pixel.
    pixels = SAMPLE_PIXELS[ndim] // (2 if len(problem.features.floor) > 4 else 1)
    window = problem.patches(pixels, PATCHES[ndim]).window
    sample = FeatureSample.of(window, ndim, problem.features, probes(window))
    if window.shape == problem.image.shape:
        return sample

    centres = _centres_of_strata(sample.at_sites, problem.generator())
    image_strata, image_distances = nearest(problem.points, centres)
    patch_strata, patch_distances = nearest(sample.at_sites, centres)
    missed = np.flatnonzero(image_distances > 3 * patch_distances.max() + 1e-3)
    if len(missed) >= 3:
        extra_patches = math.ceil(PATCHES[ndim] * len(missed) / len(image_strata)) + 2
        missed = missed[spread(extra_patches, len(missed))]
        window = problem.patches(pixels, PATCHES[ndim], problem.pixels.places[missed].tolist()).window
        sample = FeatureSample.of(window, ndim, problem.features, probes(window))
        centres = np.vstack([centres, problem.points[:, missed].T])
        image_strata, _ = nearest(problem.points, centres)
        patch_strata, _ = nearest(sample.at_sites, centres)

    # This is systematic resampling, with each site weighted by how far its stratum falls short.
    wanted = np.bincount(image_strata, minlength=len(centres))
    held = np.bincount(patch_strata, minlength=len(centres))
    mass = np.cumsum((wanted / np.maximum(held, 1))[patch_strata])
    drawn = np.searchsorted(mass, (np.arange(len(mass)) + 0.5) * (mass[-1] / len(mass)))
    return replace(sample, sites=sample.sites[drawn], _pairs={})


def _centres_of_strata(points: Array, rng: np.random.Generator) -> Array:
    """Return some of the points, from every cluster and tail, as (STRATA, features)."""
    some = np.ascontiguousarray(points[:, :: 1 + points.shape[1] // 2048])
    return kmeans.spread_centres(some, ones(some.shape[1]), rng.random((STRATA, 1)))


def starting_blur(sample: FeatureSample) -> float:
    """Return the deviation, in pixels, of a blur that lets k-means see the classes through the noise."""
    return 2.4 * math.sqrt(sample.noise_share) * (1.0 if sample.ndim == 2 else 0.6)


def _count_classes(sample: FeatureSample) -> tuple[int, dict[str, Any]]:
    """Return the number of classes, and the summary's table of the numbers that were tried."""
    blurred = sample.smoothed(max(1.0, starting_blur(sample)), STARTING_RADIUS)
    away_from_edges = blurred.at_sites[:, blurred.flattest(0.5)]
    count, table = count_clusters(Clusterer(away_from_edges, 12 * sample.features.floor))
    # Where neighbours are alike there are two classes, however faint the pattern.
    if correlation(*sample.paired(1)) > PATTERN:
        count = max(count, 2)
    return count, {"n_classes_scores": table}


@dataclass(frozen=True, eq=False)
class FieldFit:
    """A hidden Potts model of a sample, and the ids that it gives."""

    sample: FeatureSample
    gaussians: Gaussians
    shared: bool
    field: PottsField
    ids: Array
    iterations: int = 0
    converged: bool = True

    @cached_property
    def residuals(self) -> Residuals:
        return Residuals.of(self.sample, self.ids, self.gaussians)

    @cached_property
    def plic(self) -> float:
        """The mean log P(pixel | its neighbours' labels): Stanford and Raftery's PLIC, unpenalised."""
        pixels = self.sample.sites
        prior = pad(self.field.log_prior(self.ids, len(self.gaussians), pixels))
        weights = pad(np.ones(len(pixels)))
        joint = prior + self.gaussians.unweighted().log_densities(pad(self.sample.at_sites))
        return (gaussian.softmax(joint, weights) - gaussian.softmax(prior, weights)) / len(pixels)

    def spreads_differ(self) -> bool:
        """Return whether separate covariances beat a shared one by BIC, with 0.01 nats a pixel to spare."""
        sites, floor = self.sample.sites, self.sample.features.floor
        moments = moments_of_ids(pad(self.sample.at_sites), self.ids.reshape(-1)[sites], len(self.gaussians))
        shared = Gaussians.from_moments(moments, True, floor)
        separate = Gaussians.from_moments(moments, False, floor)
        shared_log_det = np.linalg.slogdet(shared.covariances[0])[1]
        separate_log_det = separate.weights @ np.linalg.slogdet(separate.covariances)[1]
        nats_per_pixel = (shared_log_det - separate_log_det) / 2
        extra_parameters = separate.n_parameters(False) - shared.n_parameters(True)
        return bool(nats_per_pixel > 0.01 + extra_parameters * math.log(len(sites)) / (2 * len(sites)))

    def labelled(self, field: PottsField) -> Array:
        """Return the sample's ids under another prior."""
        window = self.sample.window
        ids = np.empty(window.shape, np.uint8)
        field.solve(self.sample.points, self.gaussians.unweighted(), window, whole(window.shape), ids)
        return ids

    def with_enough_sweeps(self, sweeps: int | None) -> "FieldFit":
        """Return the fit with so many sweeps or, given None, the fewest after which hardly a pixel moves."""
        final = self._with_sweeps(sweeps or SWEEPS[-1])
        if sweeps:
            return final
        bins = len(self.gaussians) + 1
        sizes = np.bincount(final.ids.reshape(-1), minlength=bins)[1:] + 1
        # Where regions are large, the few specks that are left stand out.
        tolerance = np.clip(0.11 * (1 - interior_share(final.ids)), 0.002, 0.02)
        for fewer in SWEEPS[:-1]:
            early = self._with_sweeps(fewer)
            differs = early.ids != final.ids
            moved = np.bincount(np.concatenate([early.ids[differs], final.ids[differs]]), minlength=bins)[1:]
            if np.mean(moved / sizes) < tolerance:
                return early
        return final

    def _with_sweeps(self, sweeps: int) -> "FieldFit":
        field = replace(self.field, sweeps=sweeps)
        return replace(self, field=field, ids=self.labelled(field))

    def labelled_sites(self) -> tuple[Array, Array]:
        """Return the measurements at the sample's sites and their ids, for `Fit.labelled`."""
        return self.sample.window.at(self.sample.sites), self.ids.reshape(-1)[self.sample.sites]


@dataclass(frozen=True, kw_only=True)
class MeanField:
    """Gaussian classes under a Potts prior, by mean-field EM, with β by pseudo-likelihood.

    Parameters
    ----------
    covariance
        Whether the classes share one covariance. None leaves it to a likelihood ratio.
    beta
        The weight of one of 8 neighbours; a volume's 6 share the same total. None estimates it.
    sweeps
        How many updates a pixel gets. None takes as many as change the labels.
    max_iterations
        The cap on EM's iterations.
    """

    name: ClassVar[str] = "meanfield"
    covariance: Literal["shared", "separate"] | None = None
    beta: float | None = None
    sweeps: int | None = None
    max_iterations: int = 30

    def __post_init__(self) -> None:
        check_choice("covariance", self.covariance, ("shared", "separate", None))
        check_number("beta", self.beta, 0, 10)
        check_number("sweeps", self.sweeps, 1, 100, whole=True)
        check_number("max_iterations", self.max_iterations, 1, whole=True)

    def fit_segment(self, problem: Measurements) -> Fit:
        sample = draw_feature_sample(problem)
        classes, details = (problem.n_classes, {}) if problem.n_classes else _count_classes(sample)
        ids = _starting_ids(sample, classes, problem.seeded_start())
        found = self.run_em(sample, ids, classes, problem.anchor).with_enough_sweeps(self.sweeps)
        parameters = {
            "covariance": "shared" if found.shared else "separate",
            "beta": found.field.beta,
            "sweeps": found.field.sweeps,
            **sample.features.describe(),
        }
        predictor = FieldPredictor(sample.features, found.gaussians, found.field)
        labelled = found.labelled_sites()
        return Fit(predictor, classes, found.iterations, found.converged, parameters, details, labelled)

    def run_em(
        self,
        sample: FeatureSample,
        ids: Array,
        classes: int,
        anchor: Array | None,
        before: Gaussians | None = None,
        gives_up: Callable[[FieldFit], bool] | None = None,
    ) -> FieldFit:
        """Return the fit that EM reaches from `ids`. Each E step solves the field afresh, as labelling will.

        A class without pixels keeps its mean from `before`. `gives_up` is asked after the third iteration.
        """
        window, floor = sample.window, sample.features.floor
        shared = self.covariance != "separate"
        sweeps = FITTING_SWEEPS if sample.noise_share < VERY_NOISY else SWEEPS[-1]
        # With many features the M step is the costly part, and the sites are enough for it.
        takes_all = len(floor) == 1
        if takes_all:
            points, weights = sample.points, pad(window.used.reshape(-1))
            moments = moments_of_ids(points, ids, classes)
        else:
            points, weights = pad(sample.at_sites), pad(np.ones(len(sample.sites)))
            moments = moments_of_ids(points, ids.reshape(-1)[sample.sites], classes)

        for iteration in range(1, self.max_iterations + 1):
            # The M step.
            moments = anchored(moments, anchor, weights.sum())
            gaussians = Gaussians.from_moments(moments, shared, floor, before)
            converged = iteration > 1 and before is not None and is_steady(before, gaussians)
            before = gaussians
            beta = self.beta
            if beta is None:
                beta = estimate_beta(ids, classes, sample.ndim, MOST_BETA[sample.ndim])

            # The E step.
            field = PottsField(sample.ndim, beta, sweeps)
            ids, scores = field.posterior(sample.points, gaussians.unweighted(), window, whole(window.shape))
            found = FieldFit(sample, gaussians, shared, field, ids, iteration, converged)
            may_separate = shared and self.covariance is None and (converged or iteration == 2)
            if may_separate and found.spreads_differ():
                shared = False
            elif converged or (iteration == 3 and gives_up and gives_up(found)):
                break
            scores = scores.reshape(classes, -1)
            shares = pad(scores if takes_all else scores.take(sample.sites, axis=1))
            gaussian.softmax(shares, weights)
            moments = gaussian.moments(points, shares)
        return found


def first_ids(sample: FeatureSample, start: Gaussians) -> Array:
    """Return each pixel's likeliest class, whatever its neighbours."""
    ids: Array = as_bands(start.unweighted().classify(sample.points)[None], sample.window.shape)[0]
    return ids * sample.window.used


def _starting_ids(sample: FeatureSample, classes: int, seeded: Gaussians | None) -> Array:
    """Return ids by the seeds or by k-means. The sample is blurred first, unless its classes stand apart."""
    blurred = sample.smoothed(starting_blur(sample), STARTING_RADIUS)
    if seeded:
        return first_ids(blurred, seeded)
    clusters = Clusterer(sample.at_sites, sample.features.floor).k_means(classes)
    if min(clusters.separation.valleys) > CLASS_VALLEY:
        return first_ids(sample, Gaussians.spherical(clusters.centres).sorted())
    centres = Clusterer(blurred.at_sites, sample.features.floor).k_means(classes).centres
    return first_ids(blurred, Gaussians.spherical(centres).sorted())


def is_steady(before: Gaussians, after: Gaussians) -> bool:
    """Return whether no mean or deviation moved by a hundredth of a deviation."""
    old, new = (np.sqrt(each.covariances.diagonal(0, 1, 2)) for each in (before, after))
    moves = np.maximum(np.abs(after.means - before.means), np.abs(new - old))
    return bool((moves < 0.01 * new).all())
