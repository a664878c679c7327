"""The default of `segment`: a hidden Potts field whose parts are chosen from the data.

It first tries the textbook model, constant classes plus white noise, and keeps it if the residuals are white:
likelihoods can then be trusted to choose the rest. Otherwise the classes have texture, and likelihood would
spend classes on it. They are then found as the most clustered split of the smoothed, evenly lit image.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from bayesmorph.grid.smoothing import LEAST
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.base import Fit, Measurements, check_choice, check_number
from bayesmorph.methods.fields import FieldRule, intermediates
from bayesmorph.methods.meanfield import (
    FITTING_SWEEPS,
    MOST_BETA,
    FieldFit,
    MeanField,
    choose_class_count,
    draw_view,
    first_ids,
    starting_blur,
)
from bayesmorph.models.field import Field, estimate_beta
from bayesmorph.models.gaussians import Gaussians, moments_of_ids
from bayesmorph.models.mixture import Cloud
from bayesmorph.models.outliers import Outliers, without_outliers
from bayesmorph.models.partitions import Partition
from bayesmorph.models.residuals import interior
from bayesmorph.models.shading import KINDS, Cells, Shading
from bayesmorph.models.stabilising import stabilised, stabiliser_for
from bayesmorph.models.view import View

SURELY_WHITE, NEARLY_WHITE = 0.04, 0.15  # correlations of neighbouring residuals
WORTHWHILE = 0.03  # nats for each pixel that a further part must gain
TEXTURE_TRUST = 0.5
APART = 2.5  # classes this well separated hardly overlap
SYMMETRIC = 0.5  # the skewness of noise that passes for Gaussian
GREY = 0.95  # bands with this much of their variance in common are one brightness
COLOUR_MATTERS = 0.7  # nats for each pixel by which the rest of them must then help
MOST_RIM_CLASSES = 16


@dataclass(frozen=True, kw_only=True)
class Auto(MeanField):
    """`MeanField` with more parts. Each is chosen from the data unless it is set here.

    Parameters
    ----------
    noise
        "white" for constant classes with independent noise; "textured" for anything else.
    stabilise
        A root or log of the values above the darkest, for noise that grows with them, such as speckle.
    outliers
        Whether to level isolated extreme pixels.
    shading
        A smooth field under all classes: one quadratic ("broad"), or local ("medium", "fine").
    smoothing
        The deviation, in pixels, of a Gaussian blur of the features.
    rims
        Whether to dissolve a thin band of a middle class where an edge between two others is blurred.
    components
        How many principal components of the bands to keep.
    covariance, beta, sweeps, max_iterations
        As for `MeanField`.
    """

    name: ClassVar[str] = "auto"
    noise: Literal["white", "textured"] | None = None
    stabilise: Literal["none", "root", "log"] | None = None
    outliers: bool | None = None
    shading: Literal["none", "broad", "medium", "fine"] | None = None
    smoothing: float | None = None
    rims: bool | None = None
    components: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("noise", self.noise, ("white", "textured", None))
        check_choice("stabilise", self.stabilise, ("none", "root", "log", None))
        check_choice("shading", self.shading, ("none", *KINDS, None))
        check_choice("outliers", self.outliers, (True, False, None))
        check_choice("rims", self.rims, (True, False, None))
        check_number("smoothing", self.smoothing, 0, 4)
        check_number("components", self.components, 1, 64, whole=True)

    def _needs_spreads(self, found: FieldFit) -> bool:
        # Otherwise a broad class would swallow the other classes' tails and edges.
        return (
            found.spreads_differ()
            and found.residuals.skewness < SYMMETRIC
            and found.residuals.correlation < NEARLY_WHITE
        )

    def fit_segment(self, problem: Measurements) -> Fit:
        if self.components:
            features = replace(problem.features, matrix=None, floor=np.full(len(problem.features.gain), 1e-6))
            problem = replace(problem, features=features.compact(problem.survey.values, self.components))
        return _Search(self, problem).run()


class _Search:
    """One run of the choices. `view` is the sample with the corrections that are settled so far."""

    def __init__(self, settings: Auto, problem: Measurements) -> None:
        self.settings, self.problem, self.rng = settings, problem, problem.generator()
        self.outliers: Outliers | None = None
        self.shading: Shading | None = None
        self.smoothing = settings.smoothing or 0.0
        self.raw = self.view = draw_view(problem)
        self.details: dict[str, Any] = {}
        self.classes = problem.n_classes or 0

    def run(self) -> Fit:
        settings = self.settings
        self._adopt(self.raw)
        self._stabilise()
        self._count_classes()
        found = None if settings.noise == "textured" else self._textbook()
        if (
            found
            and self.classes == 1 != self.problem.n_classes
            and found.residuals.size_correlation > SURELY_WHITE
        ):
            self.classes = 2  # they differ in spread alone, which the count does not see
            found = self._textbook()
        if settings.shading not in (None, "none") or not found or found.residuals.structure > SURELY_WHITE:
            if not self._is_white(found):
                self._keep_brightness_of_grey()
            if self._shade():
                self._count_classes()
            if found and found.view.bands is not self.view.bands:
                found = self._textbook()
        is_white = self._is_white(found)
        if not found or not is_white or (self._is_faint(found) and settings.smoothing is None):
            found = self._smoothed_fit()
        rims = (
            self._has_rims(found)
            if settings.rims is None
            else settings.rims and self.classes <= MOST_RIM_CLASSES
        )
        if rims:
            found = self._from_interiors(found)
        found = found.with_enough_sweeps(settings.sweeps)
        rule = FieldRule(
            found.view.features, found.gaussians, found.field, self.outliers, None, self.smoothing, rims
        )
        if self.shading:
            rule = rule.shaded(self._cells(rule), self.shading.kind)
        steps = [step.name for step in rule.features.steps]
        parameters = {
            "noise": "white" if is_white else "textured",
            "stabilise": next(
                (name.removeprefix("shifted-") for name in steps if name.startswith("shifted-")), "none"
            ),
            "outliers": self.outliers is not None,
            "shading": self.shading.kind if self.shading else "none",
            "smoothing": self.smoothing,
            "rims": rims,
        }
        return found.as_fit(
            _reduced(rule, found.shared),
            parameters,
            self.details | {"explanation": _explain(parameters, found)},
        )

    def _is_white(self, found: FieldFit | None) -> bool:
        if self.settings.noise:
            return self.settings.noise == "white"
        if found is None:
            return False
        residuals = found.residuals
        return residuals.correlation < (NEARLY_WHITE if residuals.skewness < SYMMETRIC else SURELY_WHITE)

    def _partition(self, view: View, tries: int = 4) -> Partition:
        return Partition.by_k_means(view.cloud, self.classes, view.features.floor, self.rng, tries)

    def _merged(self, view: View) -> Partition:
        return Partition.by_merging(view.cloud, self.classes, view.features.floor, self.rng)

    def _adopt(self, raw: View) -> None:
        """Work on these features, with equal noise in each and no outliers."""
        self.raw = raw
        if len(raw.bands) > 1:
            raw = raw.projected(raw.whitening())
        self.view, self.outliers = without_outliers(raw, self.settings.outliers)

    def _stabilise(self) -> None:
        """Take a root or log where the noise grows with the level."""
        kind, raw = self.settings.stabilise, self.raw
        if kind is None and not raw.features.steps:
            kind = stabiliser_for(without_outliers(raw, None)[0] if self.outliers else raw)
        if kind not in (None, "none"):
            if raw.features.steps:
                raise ValueError("stabilise and transform both change the values; give only one")
            self._adopt(
                View.of(raw.sample, raw.ndim, stabilised(self.problem.survey.values, kind), raw.probes)
            )

    def _count_classes(self) -> None:
        if not self.problem.n_classes:
            self.classes, scores = choose_class_count(self.view, self.rng)
            self.details |= scores

    def _seeds(self) -> Measurements:
        return replace(self.problem, features=self.view.features)

    def _starts(self, blurred: View) -> Iterator[tuple[Array, MeanField]]:
        """Labellings for EM to start from, the usual one first."""
        view, settings, floor = self.view, self.settings, self.view.features.floor
        if seeded := self._seeds().seeded_start():
            yield first_ids(blurred, seeded), settings
            return
        yield first_ids(blurred, self._partition(blurred).gaussians().sorted()), settings
        yield first_ids(blurred, self._merged(blurred).gaussians().sorted()), settings
        if settings.covariance != "shared":
            # Classes that differ in spread show in the local size of the noise.
            sizes = replace(
                view, bands=np.sqrt(np.square(view.bands - blurred.bands).sum(axis=0, keepdims=True))
            )
            both = replace(view, bands=np.concatenate([blurred.bands, 2 * sizes.smoothed(2.0).bands]))
            start = Partition.by_k_means(both.cloud, self.classes, np.append(floor, 1e-6), self.rng, 2)
            yield first_ids(both, start.gaussians().sorted()), replace(settings, covariance="separate")

    def _textbook(self) -> FieldFit:
        """Mean-field EM, from further starts while the residuals show that something was missed."""
        view, fits = self.view.smoothed(self.smoothing), []
        blurred = self.view.smoothed(starting_blur(self.view))
        for ids, settings in self._starts(blurred):
            found = settings.run_em(view, ids, self.classes, self._seeds().anchor, 3)
            # With skewed noise, further steps would move a class into the tail.
            is_promising = (
                found.residuals.correlation < 2 * NEARLY_WHITE and found.residuals.skewness < SYMMETRIC
            )
            if not found.converged and is_promising:
                found = settings.run_em(view, found.ids, self.classes, self._seeds().anchor)
            if found.residuals.structure < SURELY_WHITE and not fits:
                return found
            if not fits or found.residuals.skewness < SYMMETRIC:
                fits.append(found)
        white = [found for found in fits if self._is_white(found)] or fits[:1]
        return max(white, key=lambda found: found.plic + 0.01 * ((found is fits[0]) + found.shared))

    def _keep_brightness_of_grey(self) -> None:
        raw = self.raw
        if len(raw.bands) > 1 and self.settings.components is None and self.problem.seeds is None:
            variances, axes = np.linalg.eigh(np.cov(raw.probed, bias=True))
            if variances[-1] <= GREY * variances.sum():
                return
            grey = raw.projected(axes[:, -1:].T * np.copysign(variances[-1] ** -0.5, axes[0, -1]))
            blurred = (view.smoothed(starting_blur(view)) for view in (grey, self.view))
            plain, coloured = (
                max(self._partition(view).clustering, self._merged(view).clustering) for view in blurred
            )
            if coloured < plain + COLOUR_MATTERS:
                self._adopt(grey)
                self._count_classes()

    def _cells(self, rule: FieldRule) -> Cells:
        points = self._seeds().points
        return Cells(self.problem.image, rule.within_bounds(points), self.problem.survey.places)

    def _shade(self) -> bool:
        """Take off the field that leaves the sample most clustered, if any does. Says whether one did."""
        chosen, view = self.settings.shading, self.view
        if chosen == "none" or (chosen is None and (self.problem.seeds or self.classes == 1)):
            return False
        blurred, floor = view.smoothed(self._texture_blur()), view.features.floor
        plain = self._partition(blurred)
        classes = plain.gaussians(shared=False)
        cells = self._cells(FieldRule(view.features, classes, Field(view.ndim, 0, 0)))

        def regroup(points: Array) -> Array:
            return Partition.by_k_means(Cloud.of(points), self.classes, floor, self.rng, 3).gaussians().means

        scores, best = {"none": plain.clustering}, -np.inf if chosen else plain.clustering
        for kind in [chosen] if chosen else KINDS if len(floor) == 1 else ["broad"]:
            shading = cells.fit(kind, classes.means, classes.weights @ classes.means, regroup)
            scores[kind] = self._partition(blurred.without(shading)).clustering
            if scores[kind] > best + WORTHWHILE:
                best, self.shading = scores[kind], shading
        self.details["shading_scores"] = [
            {"shading": kind, "clustering": score} for kind, score in scores.items()
        ]
        if self.shading:
            self.view = view.without(self.shading)
        return self.shading is not None

    def _texture_blur(self) -> float:
        """As much as the noise calls for, but no more than thin structure bears."""
        if self.settings.smoothing is not None:
            return self.settings.smoothing
        most = starting_blur(self.view)
        if most < LEAST:
            return 0.0
        sigmas = [0.0, most / 2, most * 0.75, most]
        scores = [self._partition(self.view.smoothed(sigma), 2).clustering for sigma in sigmas]
        sigma = max(
            sigma for sigma, score in zip(sigmas, scores, strict=True) if score >= max(scores) - WORTHWHILE
        )
        return sigma if sigma >= LEAST else 0.0

    def _is_faint(self, found: FieldFit) -> bool:
        """Whether noise hides a class between two others, so that it would lose nearly every pixel."""
        classes = found.gaussians
        if not found.shared or self.classes < 3:
            return False
        white = classes.means @ np.linalg.inv(np.linalg.cholesky(classes.covariances[0])).T
        gaps = np.linalg.norm(white[:, None] - white, axis=-1)[np.triu_indices(self.classes, 1)]
        return bool(gaps.min() < 0.95)

    def _smoothed_fit(self) -> FieldFit:
        settings, self.smoothing = self.settings, self._texture_blur()
        view, shared, seeds = (
            self.view.smoothed(self.smoothing),
            settings.covariance != "separate",
            self._seeds(),
        )
        if seeded := seeds.seeded_start():
            found = replace(settings, covariance="shared" if shared else "separate").run_em(
                view, first_ids(view, seeded), self.classes, seeds.anchor, 2
            )
            gaussians = found.gaussians
        else:
            plain = self._partition(view, 8)
            if len(view.bands) > 1:
                # The noise only hints at the shape of textured classes; EM finds it.
                plain = plain.refined(view.cloud)
            merged = self._merged(view)
            is_apart = merged.clustering > plain.clustering and merged.separation > APART
            gaussians = (merged if is_apart else plain).gaussians(shared).sorted()
        ids = first_ids(view, gaussians)
        # Where most pixels touch another class, the detail is the scene and not noise.
        field = Field(
            view.ndim,
            estimate_beta(ids, self.classes, view.ndim, MOST_BETA[view.ndim]),
            FITTING_SWEEPS,
            TEXTURE_TRUST,
        )
        found = FieldFit(view, gaussians, shared, field, ids, 1)
        inside = np.count_nonzero(interior(found.labelled(field))) / np.count_nonzero(ids)
        field = replace(field, beta=field.beta * inside**2 if settings.beta is None else settings.beta)
        return replace(found, field=field, ids=found.labelled(field))

    def _has_rims(self, found: FieldFit) -> bool:
        """Blurred edges, regions wider than a rim, and a class that lies between two others."""
        residuals = found.residuals
        is_blurred = 0.5 > residuals.edge_blur > 0.15 and residuals.interior > 0.6
        if not (
            is_blurred and 2 < self.classes <= MOST_RIM_CLASSES and intermediates(found.gaussians.means).any()
        ):
            return False
        # A class that is thin everywhere is real: there is nothing else for it to be.
        sizes = [
            np.bincount(ids.reshape(-1), minlength=self.classes + 1)[1:]
            for ids in (found.ids * interior(found.ids, 2), found.ids)
        ]
        return bool((sizes[0] > 0.05 * sizes[1]).all())

    def _from_interiors(self, found: FieldFit) -> FieldFit:
        """Move the means to those of the pixels that no edge has mixed."""
        view = found.view
        sums = moments_of_ids(view.points, found.ids * interior(found.ids, 2), self.classes)
        means = Gaussians.from_moments(sums, found.shared, view.features.floor, found.gaussians).means
        return replace(found, gaussians=replace(found.gaussians, means=means))


def _reduced(rule: FieldRule, shared: bool) -> FieldRule:
    """Classes with one covariance differ in only K - 1 directions, so the others need not be computed."""
    classes = rule.gaussians
    kept = max(1, len(classes) - 1)
    if not shared or kept >= classes.means.shape[1] or rule.outliers is not None or rule.shading is not None:
        return rule
    white = np.linalg.inv(np.linalg.cholesky(classes.covariances[0]))
    matrix = np.linalg.svd((classes.means - classes.means[0]) @ white.T)[2][:kept] @ white
    reduced = Gaussians(classes.weights, classes.means @ matrix.T, matrix @ classes.covariances @ matrix.T)
    return replace(rule, features=rule.features.projected(matrix), gaussians=reduced)


def _explain(chosen: dict[str, Any], found: FieldFit) -> str:
    spread = "the same spread" if found.shared else "their own spreads"
    noise = "independent noise" if chosen["noise"] == "white" else "texture or correlated noise"
    steps = [
        chosen["stabilise"] != "none" and f"took a {chosen['stabilise']} of the values",
        chosen["outliers"] and "levelled outliers",
        chosen["shading"] != "none" and f"removed {chosen['shading']} shading",
        chosen["smoothing"] and f"smoothed by {chosen['smoothing']:.1f} pixels",
        chosen["rims"] and "dissolved false rims",
    ]
    done = "".join(f"{step}, " for step in steps if step)
    count = len(found.gaussians)
    return f"Found {count} class{'es' * (count > 1)} with {spread} and {noise}; {done}{'and ' * bool(done)}gave neighbours a weight of {found.field.beta:.2f}."
