"""Marginal mixture EM segmentation (Forbes and Raftery, §3.3 and §3.4): each pixel on its own."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from bayesmorph.core.codes import look_up
from bayesmorph.core.image import Image, Window
from bayesmorph.core.points import as_bands, pad
from bayesmorph.core.sample import spread, thinned
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels import kmeans
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared import gaussians as mixture
from bayesmorph.methods.shared.contract import Fit, Measurements, check_choice, check_number
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.gaussians import Gaussians, MixtureFit, WeightedPoints, moments_of_ids
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.schema import stored

SINGLE_POINTS = 200
TREE_POINTS = 1024
GROUPS = 64
LONG_EDGES = 16  # cut beyond those that the classes need, since outliers take some
RIDGE = 0.02  # of the sample's variance

MOST_CLASSES_TRIED = 9
ForEachClass = tuple[float, ...] | tuple[tuple[float, ...], ...]


def tree_groups(points: Array, size: int, long_edges: int) -> Array:
    """Ids of pieces of the minimum spanning tree: it is cut at its longest edges, and below `size` points."""
    n = points.shape[1]
    order, parents, lengths = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.float32)
    kmeans.spanning_tree(pad(points), order, parents, lengths)
    # The root's edge is infinite, so it is always among these.
    heads = set(np.argsort(-lengths, kind="stable")[: long_edges + 1].tolist())
    edges, sizes = list(zip(order.tolist(), parents[order].tolist(), strict=True)), [1] * n
    for point, parent in reversed(edges):
        if point in heads or sizes[point] >= size:
            heads.add(point)
        else:
            sizes[parent] += sizes[point]
    head_of = list(range(n))
    for point, parent in edges:
        head_of[point] = point if point in heads else head_of[parent]
    return np.unique(head_of, return_inverse=True)[1] + 1


def agglomerate(points: Array, classes: int, floor: Array, on_tree: bool) -> Gaussians:
    """Cluster a sample of (features, n) points, from single points or from pieces of their spanning tree."""
    most = max(TREE_POINTS if on_tree else SINGLE_POINTS, classes)
    sample = np.ascontiguousarray(points[:, spread(most, points.shape[1])])
    n = sample.shape[1]
    groups = tree_groups(sample, n // GROUPS, classes + LONG_EDGES) if on_tree else np.arange(1, n + 1)
    sums, owners = moments_of_ids(pad(sample), groups, groups.max()), np.empty(groups.max(), np.int64)
    kmeans.merge(sums, RIDGE * sample.var(axis=1).mean() + floor, classes, owners)
    ids = np.unique(owners, return_inverse=True)[1][groups - 1] + 1
    return Gaussians.from_moments(moments_of_ids(pad(sample), ids, classes), False, floor)


@stored("mixture", role="predictor", verb="segment")
@dataclass(frozen=True, eq=False)
class MixturePredictor(Predictor):
    features: Features
    gaussians: Gaussians

    def tiling(self, image: Image) -> Tiling:
        return Tiling(pixels=(1 << 20) // image.n_bands)

    def ids(self, window: Window, points: Array | None = None) -> Array:
        """The most probable class of every pixel of the window. `points` are its features, if at hand."""
        values, size = window.values, math.prod(window.shape)
        if len(values) == 1 and values.dtype.kind in "ui" and size > 2 * 256**values.itemsize:
            unsigned = np.dtype(f"u{values.itemsize}")
            every = np.arange(256**values.itemsize, dtype=unsigned).view(values.dtype)
            points = self.features.of_values(every[None], window.packing)
            table = self.gaussians.classify(points)[: len(every)]  # no index reaches the padding
            ids = np.empty(window.shape, table.dtype)
            look_up(values.view(unsigned), table, ids)
        else:
            points = self.features(window) if points is None else points
            ids = self.gaussians.classify(points)[:size].reshape(window.shape)
        if window.valid is not None:
            ids *= window.valid
        return ids

    def label(self, window: Window, out: Array) -> None:
        out[...] = self.ids(window)[window.core]

    def probabilities(self, window: Window) -> Array:
        return as_bands(self.gaussians.posterior(self.features(window)), window.shape)[
            (slice(None), *window.core)
        ]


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
