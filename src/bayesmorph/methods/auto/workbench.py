"""The sample that `auto` makes its choices on, and the corrections that it tries on it."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesmorph.features.outliers import without_outliers
from bayesmorph.features.residuals import interior_share
from bayesmorph.features.sample import FeatureSample, Subsample
from bayesmorph.features.shading import KINDS, Cells, Shading
from bayesmorph.features.stabilising import stabilised, stabiliser_for
from bayesmorph.fitting.contract import Measurements
from bayesmorph.fitting.patches import draw_feature_sample
from bayesmorph.grid.points import pad
from bayesmorph.grid.smoothing import LEAST
from bayesmorph.methods.meanfield import choose_class_count, first_ids, starting_blur
from bayesmorph.stats.mixture import WeightedPoints
from bayesmorph.stats.partitions import Partition

WORTHWHILE = 0.03  # nats for each pixel that a further part of the model must gain
FALSE_EDGES = 0.3  # nats charged for outlines that double the differences between pixels
RECOUNT = 0.1  # nats that shading must gain with another number of classes
LOG_HARMS = 0.25  # nats that a log may cost
GREY = 0.95  # bands with this much of their variance in common are one brightness,
COLOUR_MATTERS = 0.7  # unless the rest of them gains this many nats


class Workbench:
    """`view` is the sample after the corrections so far. A setting of None leaves a choice to the data."""

    def __init__(
        self, problem: Measurements, outliers: bool | None, stabilise: str | None, components: int | None
    ) -> None:
        self._problem, self._wants_outliers, self.rng = problem, outliers, problem.generator()
        self._blur: tuple[FeatureSample, float] | None = None
        self.details: dict[str, Any] = {}
        self.shading, self.classes = "none", problem.n_classes or 0
        raw, values = draw_feature_sample(problem), problem.pixels.values
        if raw.features.steps and stabilise not in (None, "none"):
            raise ValueError("stabilise and transform both change the values; give only one")
        self.stabilise, changed = stabilise or ("none" if raw.features.steps else stabiliser_for(raw)), raw
        if self.stabilise != "none" or components:
            features = raw.features if self.stabilise == "none" else stabilised(values, self.stabilise)
            changed = FeatureSample.of(
                raw.sample, raw.ndim, features.compact(values, components), raw.subsample
            )
        # A ratio image is skewed like speckle, but a log would bury its small, bright class.
        if (
            stabilise is None
            and self.stabilise == "log"
            and self._clustering(raw) > self._clustering(changed) + LOG_HARMS
        ):
            self.stabilise, changed = "none", raw
        self._adopt(changed)

    def _clustering(self, view: FeatureSample) -> float:
        """The most that any split of the blurred view achieves."""
        weighted, classes, floor = (
            view.smoothed(starting_blur(view)).weighted_points,
            self.classes or 2,
            view.features.floor,
        )
        splits = (
            Partition.by_k_means(weighted, classes, floor, self.rng, 4),
            Partition.by_merging(weighted, classes, floor, self.rng),
        )
        return max(split.clustering for split in splits)

    def _adopt(self, raw: FeatureSample) -> None:
        """Work on these features, with equal noise in each and no outliers."""
        self._raw = raw
        even = raw.projected(raw.whitening()) if len(raw.bands) > 1 else raw
        self.view, self.outliers = without_outliers(even, self._wants_outliers)
        self._count_classes()

    def _count_classes(self) -> None:
        if not self._problem.n_classes:
            self.classes, scores = choose_class_count(self.view, self.rng)
            self.details |= scores

    @property
    def problem(self) -> Measurements:
        """With the view's features."""
        return replace(self._problem, features=self.view.features)

    def k_means(self, weighted: WeightedPoints, tries: int = 4) -> Partition:
        return Partition.by_k_means(weighted, self.classes, self.view.features.floor, self.rng, tries)

    def merged(self, weighted: WeightedPoints) -> Partition:
        return Partition.by_merging(weighted, self.classes, self.view.features.floor, self.rng)

    def bearable_blur(self) -> float:
        """As much smoothing as the noise calls for, but no more than thin structure bears."""
        if self._blur is None or self._blur[0] is not self.view:
            self._blur = self.view, self._bearable_blur()
        return self._blur[1]

    def _bearable_blur(self) -> float:
        most = starting_blur(self.view)
        if most < LEAST:
            return 0.0
        blurred = self.view.smoothed(most)
        # Where even the blurred classes are mostly edge, as in brain tissue, blur is erasing them.
        if interior_share(first_ids(blurred, self.k_means(blurred.weighted_points, 2).gaussians())) < 0.5:
            most = min(most, 0.5)
        sigmas = [0.0, most / 2, most * 0.75, most]
        scores = {
            sigma: self.k_means(self.view.smoothed(sigma).weighted_points, 2).clustering for sigma in sigmas
        }
        sigma = max(sigma for sigma, score in scores.items() if score >= max(scores.values()) - WORTHWHILE)
        return sigma if sigma >= LEAST else 0.0

    def keep_brightness_of_grey(self) -> None:
        """Drop the hue of a nearly grey picture, where it is mostly stains and compression."""
        raw = self._raw
        if len(raw.bands) == 1 or self._problem.seeds:
            return
        variances, axes = np.linalg.eigh(np.cov(raw.subsampled, bias=True))
        if variances[-1] <= GREY * variances.sum():
            return
        grey = raw.projected(axes[:, -1:].T * np.copysign(variances[-1] ** -0.5, axes[0, -1]))
        if self._clustering(self.view) < self._clustering(grey) + COLOUR_MATTERS:
            self._adopt(grey)

    def shade(self, chosen: str | None, smoothing: float | None) -> None:
        """Take off the shading that leaves the sample most clustered, if any does."""
        problem, view, floor = self.problem, self.view, self.view.features.floor
        if chosen == "none" or (chosen is None and (problem.seeds or self.classes == 1)):
            return
        blurred = view.smoothed(self.bearable_blur() if smoothing is None else smoothing)
        plain = self.k_means(blurred.weighted_points)
        classes = plain.gaussians(shared=False)
        cells = Cells(problem.image, problem.points, problem.pixels.places, classes)

        pairs = Subsample.of(view.window, 3)

        def merit(lit: FeatureSample, partition: Partition) -> float:
            """A stain may cluster as well as ink does, but its outline is a step that the image lacks."""
            return partition.clustering - FALSE_EDGES * max(0.0, _unexplained(lit, pairs, partition) - 1)

        def tried(kind: str, count: int) -> tuple[float, Shading]:
            def split(weighted: WeightedPoints) -> Partition:
                return Partition.by_k_means(weighted, count, floor, self.rng, 4)

            shading = cells.fit(kind, lambda points: split(WeightedPoints.of(points)).gaussians().means)
            even = blurred.without(shading)
            return merit(even, split(even.weighted_points)), shading

        # In many bands a local field could stand in for a class.
        kinds = [chosen] if chosen else list(KINDS) if len(floor) == 1 else ["broad"]
        as_it_is = merit(blurred, plain)
        trials = {kind: tried(kind, self.classes) for kind in kinds}
        if not problem.n_classes and len(floor) == 1 and "broad" in trials:
            # Uneven light runs the classes together, so that they were miscounted.
            other = max((tried("broad", count) for count in range(2, 7)), key=lambda trial: trial[0])
            if other[0] > max(as_it_is, *(score for score, _ in trials.values())) + RECOUNT:
                trials["broad"] = other
        best = -np.inf if chosen else as_it_is
        for kind, (score, shading) in trials.items():
            if score > best + WORTHWHILE:
                best, self.shading, self.view = score, kind, view.without(shading)
        scores = {"none": as_it_is} | {kind: score for kind, (score, _) in trials.items()}
        self.details["shading_scores"] = [{"shading": k, "clustering": score} for k, score in scores.items()]
        if self.shading != "none":
            self._count_classes()


def _unexplained(view: FeatureSample, pairs: Subsample, partition: Partition) -> float:
    """The share of the pairs' squared differences that is left once the class means are taken off."""
    classes, steps = partition.gaussians().unweighted(), view.differences(pairs)
    first, second = (
        classes.means[classes.classify(pad(view.points.take(at, axis=1)))[: len(at)] - 1]
        for at in (pairs.firsts, pairs.seconds)
    )
    return float(np.square(steps - (second - first).T).sum() / max(np.square(steps).sum(), 1e-12))
