"""Mean-field EM for the hidden Potts model."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from bayesmorph.features.residuals import Residuals, correlation, interior_share, skewness
from bayesmorph.features.sample import FeatureSample
from bayesmorph.fitting.contract import Fit, Measurements
from bayesmorph.fitting.patches import draw_feature_sample
from bayesmorph.fitting.settings import check_choice, check_number
from bayesmorph.grid.image import whole
from bayesmorph.grid.points import as_bands, pad
from bayesmorph.kernels import gaussian
from bayesmorph.kernels.compiler import Array
from bayesmorph.predictors.field import FieldPredictor
from bayesmorph.stats.field import Field, estimate_beta
from bayesmorph.stats.gaussians import Gaussians, moments_of_ids
from bayesmorph.stats.mixture import WeightedPoints
from bayesmorph.stats.partitions import APART, Partition

MOST_CLASSES_TRIED = 12
FITTING_SWEEPS = 6
SWEEPS = (2, 3, 4, 6, 9, 13)
# Past this the estimate only says that regions are large, and thin things would pay for it.
MOST_BETA = {2: 0.9, 3: 0.7}


def starting_blur(view: FeatureSample) -> float:
    """Enough smoothing for k-means to see the classes through the noise."""
    return 2.4 * math.sqrt(view.noise_share) * (1.0 if view.ndim == 2 else 0.6)


def choose_class_count(view: FeatureSample, rng: np.random.Generator) -> tuple[int, dict[str, Any]]:
    """Count the clusters that the insides of regions form. Edges, sharp or blurred, add none."""
    blurred, subsample = view.smoothed(max(1.0, starting_blur(view))), view.subsample
    # A pattern that is no Gaussian field has a second class, however rare or ill-defined.
    has_pattern = correlation(view.points[:, subsample.firsts], view.points[:, subsample.seconds]) > 0.04
    inside, counts = WeightedPoints.of(blurred.flattest(0.4)), np.arange(1, MOST_CLASSES_TRIED + 1)
    scores = np.array(
        [Partition.by_k_means(inside, k, view.features.floor, rng, 3).clustering for k in counts.tolist()]
    )
    least = 2 if has_pattern and (skewness(blurred.subsampled) > 0.4 or scores[1:].max() > -0.12) else 1
    # Texture fills a continuum that ever more classes fit ever better: only what beats that trend counts.
    is_textured = view.coarseness > 1.3
    trend = (
        max(0.0, float(np.mean(np.diff(scores)[-6:] / np.diff(np.log(counts))[-6:]))) if is_textured else 0.0
    )
    penalties = 0.8 * trend * np.log(counts) + (0.05 if is_textured else 0.01) * counts
    classes = least + int(np.argmax((scores - penalties)[least - 1 : 8 if is_textured else None]))
    table = [
        {"n_classes": int(k), "clustering": float(score)} for k, score in zip(counts, scores, strict=True)
    ]
    return classes, {"n_classes_scores": table}


@dataclass(frozen=True, eq=False)
class FieldFit:
    """A hidden Potts model of a view, and the ids that it gives."""

    view: FeatureSample
    gaussians: Gaussians
    shared: bool
    field: Field
    ids: Array
    iterations: int = 0
    converged: bool = True

    @cached_property
    def residuals(self) -> Residuals:
        return Residuals.of(self.view, self.ids, self.gaussians)

    @cached_property
    def plic(self) -> float:
        """The mean log P(pixel | its neighbours' labels): Stanford and Raftery's PLIC, unpenalised."""
        pixels = self.view.subsample.pixels
        prior = pad(self.field.log_prior(self.ids, len(self.gaussians), pixels))
        weights = pad(np.ones(len(pixels)))
        joint = prior + self.gaussians.unweighted().log_densities(pad(self.view.subsampled))
        return (gaussian.softmax(joint, weights) - gaussian.softmax(prior, weights)) / len(pixels)

    def spreads_differ(self) -> bool:
        """Whether separate covariances gain more than chance and a trifle."""
        pixels, classes, floor = self.view.subsample.pixels, len(self.gaussians), self.view.features.floor
        sums = moments_of_ids(pad(self.view.subsampled), self.ids.reshape(-1)[pixels], classes)
        one, each = (Gaussians.from_moments(sums, shared, floor) for shared in (True, False))
        gain = (
            np.linalg.slogdet(one.covariances[0])[1] - each.weights @ np.linalg.slogdet(each.covariances)[1]
        ) / 2
        extra = each.n_parameters(False) - one.n_parameters(True)
        return bool(gain > 0.01 + extra * math.log(len(pixels)) / (2 * len(pixels)))

    def labelled(self, field: Field) -> Array:
        window = self.view.window
        ids = np.empty(window.shape, np.uint8)
        field.solve(self.view.points, self.gaussians.unweighted(), window, whole(window.shape), ids)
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

    def as_fit(self, predictor: FieldPredictor, parameters: dict[str, Any], details: dict[str, Any]) -> Fit:
        window, pixels = self.view.window, self.view.subsample.pixels
        subsampled = np.zeros(window.shape, bool)
        subsampled.reshape(-1)[pixels] = True
        found = {
            "covariance": "shared" if self.shared else "separate",
            "beta": self.field.beta,
            "sweeps": self.field.sweeps,
            **self.view.features.describe(),
        }
        labelled = window.pixels(subsampled), self.ids[subsampled]
        return Fit(
            predictor,
            len(self.gaussians),
            self.iterations,
            self.converged,
            found | parameters,
            details,
            labelled,
        )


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
        view, rng = draw_feature_sample(problem), problem.generator()
        classes, details = (problem.n_classes, {}) if problem.n_classes else choose_class_count(view, rng)
        blurred = view.smoothed(starting_blur(view))
        ids = starting_ids(view, blurred, classes, problem.seeded_start(), rng)
        found = self.run_em(view, ids, classes, problem.anchor).with_enough_sweeps(self.sweeps)
        return found.as_fit(FieldPredictor(view.features, found.gaussians, found.field), {}, details)

    def run_em(
        self, view: FeatureSample, ids: Array, classes: int, anchor: Array | None, most: int | None = None
    ) -> FieldFit:
        """Start from a labelling. Each E step solves the field afresh, just as the final labelling will."""
        window, floor, shared = view.window, view.features.floor, self.covariance != "separate"
        # With many features the M step is the costly part, and the probes are enough for it.
        pixels = None if len(floor) == 1 else view.subsample.pixels
        points = view.points if pixels is None else pad(view.subsampled)
        weights = pad(window.used.reshape(-1) if pixels is None else np.ones(len(pixels)))
        sums = moments_of_ids(points, ids if pixels is None else ids.reshape(-1)[pixels], classes)
        found: FieldFit | None = None
        for iteration in range(1, min(most or self.max_iterations, self.max_iterations) + 1):
            before = found.gaussians if found else None
            gaussians = Gaussians.from_moments(
                sums if anchor is None else sums + anchor * weights.sum(), shared, floor, before
            )
            beta = self.beta
            if beta is None:
                beta = estimate_beta(ids, classes, view.ndim, MOST_BETA[view.ndim])
            field = Field(view.ndim, beta, FITTING_SWEEPS if view.noise_share < 0.6 else SWEEPS[-1])
            ids, scores = field.posterior(view.points, gaussians.unweighted(), window, whole(window.shape))
            found = FieldFit(view, gaussians, shared, field, ids, iteration, _is_steady(before, gaussians))
            if (
                shared
                and self.covariance is None
                and (found.converged or iteration == 2)
                and self._needs_spreads(found)
            ):
                shared = False
            elif found.converged:
                break
            flat = scores.reshape(classes, -1)
            gaussian.softmax(shares := pad(flat if pixels is None else flat.take(pixels, axis=1)), weights)
            sums = gaussian.moments(points, shares)
        assert found is not None
        return found

    def _needs_spreads(self, found: FieldFit) -> bool:
        return found.spreads_differ()


def first_ids(view: FeatureSample, start: Gaussians) -> Array:
    """Each pixel's nearest class, whatever its neighbours."""
    ids: Array = as_bands(start.unweighted().classify(view.points)[None], view.window.shape)[0]
    return ids * view.window.used


def starting_ids(
    view: FeatureSample,
    blurred: FeatureSample,
    classes: int,
    seeded: Gaussians | None,
    rng: np.random.Generator,
) -> Array:
    """The seeds' classes or those of k-means; on the blurred view, unless they stand apart without that."""
    if seeded:
        return first_ids(blurred, seeded)
    sharp = Partition.by_k_means(
        WeightedPoints.of(view.subsampled, 1024), classes, view.features.floor, rng, 2
    )
    if classes > 1 and sharp.separation > APART:
        return first_ids(view, sharp.gaussians().sorted())
    start = Partition.by_k_means(blurred.weighted_points, classes, view.features.floor, rng, 4)
    return first_ids(blurred, start.gaussians().sorted())


def _is_steady(before: Gaussians | None, after: Gaussians) -> bool:
    """Whether no mean or deviation moved by a hundredth of a deviation."""
    if before is None:
        return False
    old, new = (np.sqrt(each.covariances.diagonal(0, 1, 2)) for each in (before, after))
    return bool((np.maximum(np.abs(after.means - before.means), np.abs(new - old)) < 0.01 * new).all())
