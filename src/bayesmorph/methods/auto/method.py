"""The default of `segment`: a hidden Potts field whose parts are chosen from the data.

It first tries the textbook model, constant classes plus white noise, and keeps it if the residuals are white:
likelihoods can then be trusted to choose the rest. Otherwise the classes have texture, and likelihood would
spend classes on it. They are then found as the most clustered split of the smoothed, evenly lit image.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from bayesmorph.features import rims
from bayesmorph.features.residuals import interior, interior_share
from bayesmorph.features.shading import KINDS, Cells
from bayesmorph.fitting.contract import Fit, Measurements
from bayesmorph.fitting.settings import check_choice, check_number
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.atlas import fit_atlas
from bayesmorph.methods.auto.workbench import Workbench
from bayesmorph.methods.meanfield import (
    FITTING_SWEEPS,
    MOST_BETA,
    FieldFit,
    MeanField,
    first_ids,
    starting_blur,
    starting_ids,
)
from bayesmorph.methods.seeded.method import fit_seeded
from bayesmorph.predictors.field import FieldPredictor
from bayesmorph.stats.field import Field, estimate_beta
from bayesmorph.stats.gaussians import Gaussians, moments_of_ids
from bayesmorph.stats.mixture import WeightedPoints
from bayesmorph.stats.partitions import APART, Partition

SURELY_WHITE, NEARLY_WHITE = 0.04, 0.15  # correlations of neighbouring residuals
PLAINLY_COARSE = 1.8  # a `FeatureSample.coarseness` that no white noise has
SYMMETRIC = 0.5  # the skewness of noise that passes for Gaussian
FAINT = 0.95  # deviations between means, below which a middle class loses nearly every single pixel
TEXTURE_TRUST = 0.5  # neighbouring pixels of a texture repeat each other's evidence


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

    def fit_segment(self, problem: Measurements) -> Fit:
        if problem.seeds is not None:
            return fit_seeded(problem, problem.seeds, self.fit_segment, insist=self != Auto())
        if problem.image.priors is not None:
            return fit_atlas(problem, self)
        bench = Workbench(problem, self.outliers, self.stabilise, self.components)
        found = self._corrected_textbook_fit(bench, counting=problem.n_classes is None)
        is_white, smoothing = self._is_white(found), self.smoothing or 0.0
        if found is None or not is_white or (self.smoothing is None and _is_faint(found)):
            smoothing = bench.bearable_blur() if self.smoothing is None else self.smoothing
            found = self._smoothed_fit(bench, smoothing)
        dissolves = self.rims
        if dissolves is None:
            dissolves = rims.has_rims(found.ids, found.gaussians.means, found.residuals)
        elif dissolves and bench.classes > rims.MOST_CLASSES:
            raise ValueError(f"rims can be dissolved among at most {rims.MOST_CLASSES} classes")
        found = (_with_interior_means(found) if dissolves else found).with_enough_sweeps(self.sweeps)
        shading = None
        if bench.shading != "none":
            cells = Cells(problem.image, bench.problem.points, problem.pixels.places, found.gaussians)
            shading = cells.fit(bench.shading)
        features, classes = found.view.features, found.gaussians
        predictor = FieldPredictor(
            features, classes, found.field, bench.outliers, shading, smoothing, dissolves
        )
        chosen = {
            "noise": "white" if is_white else "textured",
            "stabilise": bench.stabilise,
            "outliers": bench.outliers is not None,
            "shading": bench.shading,
            "smoothing": smoothing,
            "rims": dissolves,
        }
        details = bench.details | {"explanation": _explain(chosen, found)}
        return found.as_fit(predictor.reduced() if found.shared else predictor, chosen, details)

    def _corrected_textbook_fit(self, bench: Workbench, counting: bool) -> FieldFit | None:
        """Fit the textbook model. If that leaves structure, see whether the image's shading explains it."""
        is_textured = self.noise == "textured" or (
            self.noise is None and bench.view.coarseness > PLAINLY_COARSE
        )
        found = None if is_textured else self._textbook_fit(bench)
        if found and counting and bench.classes == 1 and found.residuals.size_correlation > SURELY_WHITE:
            bench.classes = 2  # they differ in spread alone, which the count does not see
            found = self._textbook_fit(bench)
        if found and found.residuals.structure <= SURELY_WHITE and self.shading in (None, "none"):
            return found
        before = bench.view
        if not self._is_white(found) and self.components is None:
            bench.keep_brightness_of_grey()
        bench.shade(self.shading, self.smoothing)
        return self._textbook_fit(bench) if found and bench.view is not before else found

    def _is_white(self, found: FieldFit | None) -> bool:
        if self.noise or found is None:
            return self.noise == "white"
        residuals = found.residuals
        return residuals.correlation < (NEARLY_WHITE if residuals.skewness < SYMMETRIC else SURELY_WHITE)

    def _needs_spreads(self, found: FieldFit) -> bool:
        # In any other noise a broad class would swallow the other classes' tails and edges.
        return (
            found.spreads_differ()
            and (not _is_faint(found) or found.residuals.size_correlation > SURELY_WHITE)
            and found.residuals.skewness < SYMMETRIC
            and found.residuals.correlation < NEARLY_WHITE
        )

    def _starts(self, bench: Workbench, fits: list[FieldFit]) -> Iterator[tuple[Array, MeanField]]:
        """Labellings for EM to start from, the usual one first, each with its settings.

        `fits` holds what the starts so far have led to.
        """
        view = bench.view
        blurred = view.smoothed(starting_blur(view))
        seeded = bench.problem.seeded_start()
        yield starting_ids(view, blurred, bench.classes, seeded, bench.rng), self
        if seeded:
            return
        # Without the edges, which would pass for a class, a rare one shows.
        yield (
            first_ids(blurred, bench.merged(WeightedPoints.of(blurred.flattest(0.7))).gaussians().sorted()),
            self,
        )
        if self.covariance != "shared" and fits[0].residuals.size_correlation > SURELY_WHITE:
            # Classes that differ in spread show in the local size of the noise.
            sizes = replace(view, points=np.linalg.norm(view.points - blurred.points, axis=0, keepdims=True))
            both = replace(view, points=np.concatenate([blurred.points, 2 * sizes.smoothed(2.0).points]))
            floor = np.append(view.features.floor, 1e-6)
            start = Partition.by_k_means(both.weighted_points, bench.classes, floor, bench.rng, 2)
            yield first_ids(both, start.gaussians().sorted()), replace(self, covariance="separate")

    def _textbook_fit(self, bench: Workbench) -> FieldFit:
        """Mean-field EM, from further starts while the residuals show that something was missed."""
        view, anchor = bench.view.smoothed(self.smoothing or 0), bench.problem.anchor
        fits: list[FieldFit] = []
        for ids, settings in self._starts(bench, fits):
            found = settings.run_em(view, ids, bench.classes, anchor, 3)
            # With skewed noise, further steps would move a class into the tail.
            residuals = found.residuals
            is_promising = residuals.correlation < 2 * NEARLY_WHITE and residuals.skewness < SYMMETRIC
            if is_promising and not found.converged:
                found = settings.run_em(view, found.ids, bench.classes, anchor)
            if not fits and found.residuals.structure <= SURELY_WHITE and not _is_faint(found):
                return found
            if not fits or found.residuals.skewness < SYMMETRIC:
                fits.append(found)
        white = [found for found in fits if self._is_white(found)]
        if len(white) < 2:
            return (white or fits)[0]
        return max(white, key=lambda found: found.plic + 0.01 * ((found is fits[0]) + found.shared))

    def _smoothed_fit(self, bench: Workbench, smoothing: float) -> FieldFit:
        """Cluster the smoothed values, and leave the classes there."""
        view, problem, shared = bench.view.smoothed(smoothing), bench.problem, self.covariance != "separate"
        if seeded := problem.seeded_start():
            settings = replace(self, covariance="shared" if shared else "separate")
            classes = settings.run_em(
                view, first_ids(view, seeded), bench.classes, problem.anchor, 2
            ).gaussians
        else:
            plain = bench.k_means(view.weighted_points, 8)
            if len(view.bands) > 1:
                plain = plain.refined(
                    view.weighted_points
                )  # the noise only hints at the shape of textured classes
            merged = bench.merged(view.weighted_points)
            # A few very bright things must not take the place of a class that k-means finds nearly as well.
            finds_rare_class = merged.clustering > plain.clustering + 0.1 and merged.separation > APART
            classes = (merged if finds_rare_class else plain).gaussians(shared).sorted()
        ids = first_ids(view, classes)
        beta = estimate_beta(ids, bench.classes, view.ndim, MOST_BETA[view.ndim])
        found = FieldFit(view, classes, shared, Field(view.ndim, beta, FITTING_SWEEPS, TEXTURE_TRUST), ids, 1)
        # Where most pixels still touch another class after smoothing, the detail is the scene and not noise.
        inside = interior_share(found.labelled(found.field))
        field = replace(found.field, beta=beta * inside**2 if self.beta is None else self.beta)
        return replace(found, field=field, ids=found.labelled(field))


def _is_faint(found: FieldFit) -> bool:
    classes = found.gaussians
    if not found.shared or len(classes) < 3:
        return False
    white = classes.means @ classes.whitening().T
    return bool(np.linalg.norm(white[:, None] - white, axis=-1)[np.triu_indices(len(white), 1)].min() < FAINT)


def _with_interior_means(found: FieldFit) -> FieldFit:
    """Move the means to those of the pixels that no edge has mixed."""
    view, classes = found.view, found.gaussians
    sums = moments_of_ids(view.points, found.ids * interior(found.ids, 2), len(classes))
    means = Gaussians.from_moments(sums, found.shared, view.features.floor, classes).means
    return replace(found, gaussians=replace(classes, means=means))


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
    done, count = ", ".join(step for step in steps if step), len(found.gaussians)
    return (
        f"Found {count} class{'es' * (count > 1)} with {spread} and {noise}; "
        f"{done and done + ' and '}gave neighbours a weight of {found.field.beta:.2f}."
    )
