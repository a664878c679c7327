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
from bayesmorph.methods.shared.field import Field, estimate_beta
from bayesmorph.methods.shared.field_predictor import FieldPredictor
from bayesmorph.methods.shared.gaussians import Gaussians, moments_of_ids

SAMPLE_PIXELS = {2: 76_800, 3: 98_304}
PATCHES = {2: 192, 3: 56}
LANDMARKS = 16
PROBES = 16_384

PATTERN = 0.04  # a correlation of neighbours that white noise does not reach in the sample
STARTING_RADIUS = 4  # pixels, at which the starting blur is cut off, since the patches are small
FITTING_SWEEPS = 6
SWEEPS = (2, 3, 4, 6, 9, 13)
# Past this the estimate only says that regions are large, and thin things would pay for it.
MOST_BETA = {2: 0.9, 3: 0.7}


def probes(window: Window) -> Array:
    """The used pixels of some patches at which statistics are taken."""
    used = np.flatnonzero(window.used)
    return used[spread(PROBES if len(window.values) == 1 else PROBES // 2, len(used))]


def draw_feature_sample(problem: Measurements) -> FeatureSample:
    """Patches from all over the image, made to agree with the survey, which sees far more places.

    Patches are added where the survey met values that they lack. Then the probed pixels are drawn again,
    so that each range of values has the share that it has in the survey.
    """
    ndim, rng = problem.image.ndim, problem.generator()
    # Many bands cost more, and tell more, for each pixel.
    pixels = SAMPLE_PIXELS[ndim] // (2 if len(problem.features.floor) > 4 else 1)
    window = problem.patches(pixels, PATCHES[ndim]).window
    sample = FeatureSample.of(window, ndim, problem.features, probes(window))
    if window.shape == problem.image.shape:
        return sample
    sampled, landmarks = problem.points, _landmarks(sample.at_sites, rng)
    strata, remoteness = nearest(sampled, landmarks)
    own_strata, own_remoteness = nearest(sample.at_sites, landmarks)
    novel = np.flatnonzero(remoteness > 3 * own_remoteness.max() + 1e-3)
    if len(novel) >= 3:
        novel = novel[spread(math.ceil(PATCHES[ndim] * len(novel) / len(strata)) + 2, len(novel))]
        patches = problem.patches(pixels, PATCHES[ndim], problem.pixels.places[novel].tolist())
        sample = FeatureSample.of(patches.window, ndim, problem.features, probes(patches.window))
        landmarks = np.vstack([landmarks, sampled[:, novel].T])
        strata, own_strata = (nearest(points, landmarks)[0] for points in (sampled, sample.at_sites))
    wanted, held = (np.bincount(each, minlength=len(landmarks)) for each in (strata, own_strata))
    mass = np.cumsum((wanted / np.maximum(held, 1))[own_strata])
    drawn = np.searchsorted(mass, (np.arange(len(mass)) + 0.5) * (mass[-1] / len(mass)))
    return replace(sample, sites=sample.sites[drawn], _pairs={})


def _landmarks(points: Array, rng: np.random.Generator) -> Array:
    """Some of the points, from every cluster and tail."""
    some = np.ascontiguousarray(points[:, :: 1 + points.shape[1] // 2048])
    return kmeans.spread_centres(some, ones(some.shape[1]), rng.random((LANDMARKS, 1)))


def starting_blur(sample: FeatureSample) -> float:
    """Enough smoothing for k-means to see the classes through the noise."""
    return 2.4 * math.sqrt(sample.noise_share) * (1.0 if sample.ndim == 2 else 0.6)


def _count_classes(sample: FeatureSample) -> tuple[int, dict[str, Any]]:
    """At least two where neighbours are alike, however faint the pattern."""
    blurred = sample.smoothed(max(1.0, starting_blur(sample)), STARTING_RADIUS)
    count, table = count_clusters(
        Clusterer(blurred.at_sites[:, blurred.flattest(0.5)], 12 * sample.features.floor)
    )
    return max(count, 1 + (correlation(*sample.paired(1)) > PATTERN)), {"n_classes_scores": table}


@dataclass(frozen=True, eq=False)
class FieldFit:
    """A hidden Potts model of a sample, and the ids that it gives."""

    sample: FeatureSample
    gaussians: Gaussians
    shared: bool
    field: Field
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
        """Whether separate covariances gain more than chance and a trifle."""
        pixels, classes, floor = self.sample.sites, len(self.gaussians), self.sample.features.floor
        sums = moments_of_ids(pad(self.sample.at_sites), self.ids.reshape(-1)[pixels], classes)
        one, each = (Gaussians.from_moments(sums, shared, floor) for shared in (True, False))
        gain = (
            np.linalg.slogdet(one.covariances[0])[1] - each.weights @ np.linalg.slogdet(each.covariances)[1]
        ) / 2
        extra = each.n_parameters(False) - one.n_parameters(True)
        return bool(gain > 0.01 + extra * math.log(len(pixels)) / (2 * len(pixels)))

    def labelled(self, field: Field) -> Array:
        window = self.sample.window
        ids = np.empty(window.shape, np.uint8)
        field.solve(self.sample.points, self.gaussians.unweighted(), window, whole(window.shape), ids)
        return ids

    def with_enough_sweeps(self, sweeps: int | None) -> "FieldFit":
        """Stop where further sweeps would move hardly a pixel of any class."""
        classes, ids = len(self.gaussians), self.labelled(replace(self.field, sweeps=sweeps or SWEEPS[-1]))
        sizes = np.bincount(ids.reshape(-1), minlength=classes + 1)[1:] + 1
        # Where regions are large, the few specks that are left stand out.
        tolerance = np.clip(0.11 * (1 - interior_share(ids)), 0.002, 0.02)
        for trial in () if sweeps else SWEEPS[:-1]:
            early = self.labelled(replace(self.field, sweeps=trial))
            differs = early != ids
            moved = np.bincount(np.concatenate([early[differs], ids[differs]]), minlength=classes + 1)[1:]
            if np.mean(moved / sizes) < tolerance:
                return replace(self, field=replace(self.field, sweeps=trial), ids=early)
        return replace(self, field=replace(self.field, sweeps=sweeps or SWEEPS[-1]), ids=ids)

    def labelled_sites(self) -> tuple[Array, Array]:
        """`Fit.labelled`: the measurements at the sample's sites, and their ids."""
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
        predictor, outcome = (
            FieldPredictor(sample.features, found.gaussians, found.field),
            (found.iterations, found.converged),
        )
        return Fit(predictor, classes, *outcome, parameters, details, found.labelled_sites())

    def run_em(
        self,
        sample: FeatureSample,
        ids: Array,
        classes: int,
        anchor: Array | None,
        before: Gaussians | None = None,
        gives_up: Callable[[FieldFit], bool] | None = None,
    ) -> FieldFit:
        """Start from a labelling. Each E step solves the field afresh, just as the final labelling will.

        A class without pixels keeps its mean from `before`. `gives_up` may end a fit after a few iterations.
        """
        window, floor, shared = sample.window, sample.features.floor, self.covariance != "separate"
        # With many features the M step is the costly part, and the probes are enough for it.
        pixels = None if len(floor) == 1 else sample.sites
        points = sample.points if pixels is None else pad(sample.at_sites)
        weights = pad(window.used.reshape(-1) if pixels is None else np.ones(len(pixels)))
        sums = moments_of_ids(points, ids if pixels is None else ids.reshape(-1)[pixels], classes)
        found: FieldFit | None = None
        for iteration in range(1, self.max_iterations + 1):
            gaussians = Gaussians.from_moments(
                sums if anchor is None else sums + anchor * weights.sum(),
                shared,
                floor,
                found.gaussians if found else before,
            )
            beta = self.beta
            if beta is None:
                beta = estimate_beta(ids, classes, sample.ndim, MOST_BETA[sample.ndim])
            field = Field(sample.ndim, beta, FITTING_SWEEPS if sample.noise_share < 0.6 else SWEEPS[-1])
            ids, scores = field.posterior(sample.points, gaussians.unweighted(), window, whole(window.shape))
            found = FieldFit(
                sample,
                gaussians,
                shared,
                field,
                ids,
                iteration,
                bool(found and is_steady(found.gaussians, gaussians)),
            )
            if (
                shared
                and self.covariance is None
                and (found.converged or iteration == 2)
                and found.spreads_differ()
            ):
                shared = False
            elif found.converged or (iteration == 3 and gives_up and gives_up(found)):
                break
            flat = scores.reshape(classes, -1)
            gaussian.softmax(shares := pad(flat if pixels is None else flat.take(pixels, axis=1)), weights)
            sums = gaussian.moments(points, shares)
        assert found is not None
        return found


def first_ids(sample: FeatureSample, start: Gaussians) -> Array:
    """Each pixel's nearest class, whatever its neighbours."""
    ids: Array = as_bands(start.unweighted().classify(sample.points)[None], sample.window.shape)[0]
    return ids * sample.window.used


def _starting_ids(sample: FeatureSample, classes: int, seeded: Gaussians | None) -> Array:
    """The seeds' classes or those of k-means; after a blur, unless they stand apart without that."""
    blurred = sample.smoothed(starting_blur(sample), STARTING_RADIUS)
    if seeded:
        return first_ids(blurred, seeded)
    sharp = Clusterer(sample.at_sites, sample.features.floor)
    if min((clusters := sharp.k_means(classes)).separation.valleys) > CLASS_VALLEY:
        return first_ids(sample, Gaussians.round(clusters.centres).sorted())
    centres = Clusterer(blurred.at_sites, sample.features.floor).k_means(classes).centres
    return first_ids(blurred, Gaussians.round(centres).sorted())


def is_steady(before: Gaussians, after: Gaussians) -> bool:
    """Whether no mean or deviation moved by a hundredth of a deviation."""
    old, new = (np.sqrt(each.covariances.diagonal(0, 1, 2)) for each in (before, after))
    return bool((np.maximum(np.abs(after.means - before.means), np.abs(new - old)) < 0.01 * new).all())
