"""Marginal mixture EM segmentation (Forbes and Raftery, §3.3 and §3.4): each pixel on its own."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from bayesmorph.fitting.contract import Fit, Measurements
from bayesmorph.fitting.settings import check_choice, check_number
from bayesmorph.grid.sample import thinned
from bayesmorph.kernels.compiler import Array
from bayesmorph.predictors.mixture import MixturePredictor
from bayesmorph.stats import mixture
from bayesmorph.stats.agglomeration import agglomerate
from bayesmorph.stats.gaussians import Gaussians, moments_of_ids
from bayesmorph.stats.mixture import MixtureFit, WeightedPoints

MOST_CLASSES_TRIED = 9
ForEachClass = tuple[float, ...] | tuple[tuple[float, ...], ...]


def refitted(
    problem: Measurements, first: Fit, predictor: MixturePredictor, points: Array, ids: Array
) -> MixturePredictor:
    """The classes estimated from the `ids` of some points, with the kind of covariance of the `first` fit.

    They get equal weights, or a class that lost pixels in one round would lose more in the next.
    """
    sums = moments_of_ids(points, ids, first.classes)
    if problem.anchor is not None:
        sums += problem.anchor * sums[:, 0, 0].sum()
    shared = first.parameters["covariance"] == "shared"
    return MixturePredictor(
        predictor.features,
        Gaussians.from_moments(sums, shared, predictor.features.floor, predictor.gaussians).unweighted(),
    )


@dataclass(frozen=True, kw_only=True)
class Mixture:
    """A Gaussian mixture fitted to the pixel values by EM, with no regard to where they lie.

    Parameters
    ----------
    covariance
        Whether the classes share one covariance. None leaves it to BIC.
    start
        Where EM starts: equal "chunks" of the first band's ranking, "k-means", or agglomerative
        clustering of a "sample" or of the groups of a minimum spanning tree ("mst"). None tries k-means
        against chunks for one band and against "mst" for several.
    max_iterations
        The cap on EM's iterations.
    means, variances
        Known classes, in place of EM: a number for each class, or a tuple over the bands for each. One
        variance may stand for all. They describe the values after any transform.
    """

    name: ClassVar[str] = "mixture"
    covariance: Literal["shared", "separate"] | None = None
    start: Literal["chunks", "k-means", "sample", "mst"] | None = None
    max_iterations: int = 2000
    means: ForEachClass | None = None
    variances: float | ForEachClass | None = None

    def __post_init__(self) -> None:
        check_choice("covariance", self.covariance, ("shared", "separate", None))
        check_choice("start", self.start, ("chunks", "k-means", "sample", "mst", None))
        check_number("max_iterations", self.max_iterations, 1, whole=True)
        if (self.means is None) != (self.variances is None):
            raise ValueError("give both means and variances, or neither")
        if self.means is not None:
            _known_moments(self.means, self.variances)

    def fit_segment(self, problem: Measurements) -> Fit:
        details: dict[str, Any] = {}
        if self.means is None:
            weighted = WeightedPoints.of(problem.points)
            counts = [problem.n_classes] if problem.n_classes else range(1, MOST_CLASSES_TRIED + 1)
            fits = [self.fit_points(problem, weighted, classes) for classes in counts]
            best = max(fits, key=lambda fit: fit.bic)
            if not problem.n_classes:
                details["n_classes_scores"] = [
                    {"n_classes": len(fit.gaussians), "bic": fit.bic} for fit in fits
                ]
            gaussians, covariance = best.gaussians, "shared" if best.shared else "separate"
            iterations, converged = best.iterations, best.converged
        else:
            gaussians, covariance, iterations, converged = self._known(problem), "known", 0, True
        gaussians = gaussians if problem.seeds else gaussians.sorted()
        values = thinned(problem.pixels.values, 8192)
        return Fit(
            MixturePredictor(problem.features, gaussians),
            len(gaussians),
            iterations,
            converged,
            {"covariance": covariance, **problem.features.describe()},
            details,
            (values, gaussians.classify(problem.features.of_values(values))[: values.shape[1]]),
        )

    def fit_points(self, problem: Measurements, weighted: WeightedPoints, classes: int) -> MixtureFit:
        """EM on the problem's points, as a histogram or a sample."""
        floor, seeded = problem.features.floor, problem.seeded_start()
        small = weighted if len(floor) == 1 else WeightedPoints.of(problem.points, mixture.TRIAL_SAMPLE)
        names = [self.start] if self.start else ["k-means", "chunks" if len(floor) == 1 else "mst"]
        starts = [seeded] if seeded else [_start(name, problem, small, classes) for name in names]
        shared = None if self.covariance is None else self.covariance == "shared"
        return mixture.fit_mixture(
            weighted, starts, shared, floor, self.max_iterations, problem.anchor, small
        )

    def _known(self, problem: Measurements) -> Gaussians:
        """With equal weights, which makes the mixture the maximum likelihood classifier."""
        (means, variances), image = _known_moments(self.means, self.variances), problem.image
        if means.shape[1] != image.n_bands:
            raise ValueError(f"means describes {means.shape[1]} band(s), but the image has {image.n_bands}")
        # An image with few distinct values has had its number of classes lowered to theirs.
        if problem.n_classes not in (None, len(means)) and (
            problem.seeds or np.unique(problem.points, axis=1).shape[1] != problem.n_classes
        ):
            raise ValueError(f"{problem.n_classes} classes were asked for, but means describes {len(means)}")
        used = list(image.bands or range(image.n_bands))
        moments = problem.features.of_moments(means[:, used], variances[:, used])
        return Gaussians(np.full(len(means), 1 / len(means)), *moments)


def _start(name: str, problem: Measurements, weighted: WeightedPoints, classes: int) -> Gaussians:
    floor = problem.features.floor
    if name in ("sample", "mst"):
        return agglomerate(problem.points, classes, floor, on_tree=name == "mst")
    if name == "chunks":
        return mixture.from_ids(weighted, mixture.equal_chunks(weighted, classes), classes, floor)
    return mixture.from_ids(
        weighted, mixture.k_means(weighted, classes, problem.generator(), 3), classes, floor
    )


def _known_moments(means: Any, variances: Any) -> tuple[Array, Array]:
    """Both as (classes, bands)."""
    try:
        centres, spreads = (np.atleast_1d(np.array(each, float)) for each in (means, variances))
        centres = centres.reshape(len(centres), -1)
        spreads = np.broadcast_to(spreads.reshape(len(spreads), -1), centres.shape)
    except (TypeError, ValueError):
        raise ValueError(
            "means and variances need a number, or a tuple over the bands, for each class"
        ) from None
    if len(centres) > 255 or not (np.isfinite(centres + spreads).all() and (spreads > 0).all()):
        raise ValueError("give up to 255 finite means, with positive variances")
    return centres, spreads
