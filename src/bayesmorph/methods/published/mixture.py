"""Marginal mixture EM segmentation (Forbes and Raftery, §3.3 and §3.4): each pixel on its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from bayesmorph.core.codes import look_up
from bayesmorph.core.image import Image, Window
from bayesmorph.core.points import as_bands, pad
from bayesmorph.core.sample import spread, thinned
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels import agglomerative, kmeans
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.contract import Fit, Measurements, check_choice, check_number
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.gaussians import (
    SETTLED,
    TRIAL_SAMPLE,
    Gaussians,
    MixtureFit,
    WeightedPoints,
    anchored,
    from_ids,
    moments_of_ids,
    run_em,
)
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.schema import stored
from bayesmorph.methods.shared.seeds import MOST_CLASSES

SINGLE_POINTS = 200  # that agglomerative clustering starts from
TREE_POINTS = 1024  # in the minimum spanning tree
GROUPS = 64  # about so many pieces of the tree are left to merge
LONG_EDGES = 16  # cut beyond those that the classes need, since outliers take some
RIDGE = 0.02  # of the sample's variance: added to that of each group, which may be a single point
K_MEANS_RUNS = 3
K_MEANS_ITERATIONS = 30
CANDIDATES = 3  # for each centre of k-means++
TRIAL_ITERATIONS = 16  # of EM, to choose among the starts
LABELLED_PIXELS = 8192  # from which the classes are put in order

MOST_CLASSES_TRIED = 9
ForEachClass = tuple[float, ...] | tuple[tuple[float, ...], ...]


def equal_chunks_start(weighted: WeightedPoints, classes: int, floor: Array) -> Gaussians:
    """Return the paper's start for one band: the pixels are ranked, and cut into parts of equal size."""
    order = np.argsort(weighted.points[0], kind="stable")
    ranks = np.empty_like(weighted.counts)
    ranks[order] = np.cumsum(weighted.counts[order]) - weighted.counts[order] / 2
    ids = np.minimum(ranks * classes / weighted.size, classes - 1).astype(int) + 1
    return from_ids(weighted, ids, classes, floor)


def k_means_start(problem: Measurements, weighted: WeightedPoints, classes: int) -> Gaussians:
    """Return the classes of the best of several runs of k-means, each from centres by k-means++."""
    rng = problem.generator()
    points, counts = weighted.points, weighted.counts
    labellings, errors = [], []
    for _ in range(K_MEANS_RUNS):
        centres = kmeans.spread_centres(points, counts, rng.random((classes, CANDIDATES)))
        nearest, error, _ = kmeans.lloyd(points, counts, centres, K_MEANS_ITERATIONS, SETTLED)
        labellings.append(nearest)
        errors.append(error)
    ids = labellings[np.argmin(errors)].astype(int) + 1
    return from_ids(weighted, ids, classes, problem.features.floor)


def tree_groups(points: Array, size: int, long_edges: int) -> Array:
    """Return for each point the id of its piece of the minimum spanning tree.

    The tree is cut at its longest edges, and wherever a branch has gathered `size` points.
    """
    n = points.shape[1]
    order, parents = np.empty((2, n), np.int64)
    lengths = np.empty(n, np.float32)
    agglomerative.spanning_tree(pad(points), order, parents, lengths)
    edges = list(zip(order.tolist(), parents[order].tolist(), strict=True))
    # Each piece hangs from a head. The root's edge is infinite, so the root is always one.
    heads = set(np.argsort(-lengths, kind="stable")[: long_edges + 1].tolist())
    sizes = [1] * n
    for point, parent in reversed(edges):
        if point in heads or sizes[point] >= size:
            heads.add(point)
        else:
            sizes[parent] += sizes[point]
    head_of = list(range(n))
    for point, parent in edges:
        head_of[point] = point if point in heads else head_of[parent]
    return _numbered(head_of)


def _numbered(keys: Any) -> Array:
    """Return ids from 1 that are equal where the keys are."""
    return np.unique(keys, return_inverse=True)[1] + 1


def agglomerate(points: Array, classes: int, floor: Array, on_tree: bool) -> Gaussians:
    """Return the paper's start for several bands: model-based agglomerative clustering of a sample.

    It merges single points of the (features, n) `points` or, `on_tree`, pieces of their spanning tree.
    """
    most = max(TREE_POINTS if on_tree else SINGLE_POINTS, classes)
    sample = np.ascontiguousarray(points[:, spread(most, points.shape[1])])
    n = sample.shape[1]
    groups = tree_groups(sample, n // GROUPS, classes + LONG_EDGES) if on_tree else np.arange(1, n + 1)
    moments = moments_of_ids(pad(sample), groups, groups.max())
    merged_into = np.empty(groups.max(), np.int64)
    agglomerative.merge(moments, RIDGE * sample.var(axis=1).mean() + floor, classes, merged_into)
    ids = _numbered(merged_into)[groups - 1]
    return Gaussians.from_moments(moments_of_ids(pad(sample), ids, classes), False, floor)


@stored("mixture", role="predictor", verb="segment")
@dataclass(frozen=True, eq=False)
class MixturePredictor(Predictor):
    """Gives each pixel its most probable class, whatever its neighbours."""

    features: Features
    gaussians: Gaussians

    def tiling(self, image: Image) -> Tiling:
        return Tiling(pixels=(1 << 20) // image.n_bands)

    def ids(self, window: Window, points: Array | None = None) -> Array:
        """Return the most probable class of each pixel of a window. `points` are its features, if at hand."""
        values = window.values
        size = math.prod(window.shape)
        if len(values) == 1 and values.dtype.kind in "ui" and size > 2 * 256**values.itemsize:
            ids = self._ids_by_table(window)
        else:
            points = self.features(window) if points is None else points
            ids = self.gaussians.classify(points)[:size].reshape(window.shape)
        if window.valid is not None:
            ids *= window.valid
        return ids

    def _ids_by_table(self, window: Window) -> Array:
        """Return the ids of a band of small integers, by classifying each possible value once."""
        values = window.values
        unsigned = np.dtype(f"u{values.itemsize}")
        possible = np.arange(256**values.itemsize, dtype=unsigned).view(values.dtype)
        points = self.features.of_values(possible[None], window.packing)
        table = self.gaussians.classify(points)[: len(possible)]
        ids = np.empty(window.shape, table.dtype)
        look_up(values.view(unsigned), table, ids)
        return ids

    def label(self, window: Window, out: Array) -> None:
        out[...] = self.ids(window)[window.core]

    def probabilities(self, window: Window) -> Array:
        posterior = self.gaussians.posterior(self.features(window))
        return as_bands(posterior, window.shape)[:, *window.core]


def refitted(
    problem: Measurements, first: Fit, predictor: MixturePredictor, points: Array, ids: Array
) -> MixturePredictor:
    """Return the classes estimated from the `ids` of some points, with covariances as in the `first` fit.

    They get equal weights, or a class that lost pixels in one round would lose more in the next.
    """
    moments = moments_of_ids(points, ids, first.classes)
    moments = anchored(moments, problem.anchor, pixels=moments[:, 0, 0].sum())
    shared = first.parameters["covariance"] == "shared"
    gaussians = Gaussians.from_moments(moments, shared, predictor.features.floor, predictor.gaussians)
    return MixturePredictor(predictor.features, gaussians.unweighted())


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
        if self.means is not None:
            return _as_fit(problem, self._known_classes(problem), "known", iterations=0, converged=True)
        weighted = WeightedPoints.of(problem.points)
        fits = [self.fit_points(problem, weighted, classes) for classes in class_counts(problem)]
        best = max(fits, key=lambda fit: fit.bic)
        covariance = "shared" if best.shared else "separate"
        found = _as_fit(problem, best.gaussians, covariance, best.iterations, best.converged)
        if problem.n_classes:
            return found
        scores = [{"n_classes": len(fit.gaussians), "bic": fit.bic} for fit in fits]
        return replace(found, details={"n_classes_scores": scores})

    def fit_points(self, problem: Measurements, weighted: WeightedPoints, classes: int) -> MixtureFit:
        """Return the mixture that EM reaches on `weighted`, from the start that does best in a trial."""
        floor = problem.features.floor
        few = weighted if len(floor) == 1 else WeightedPoints.of(problem.points, TRIAL_SAMPLE)
        starts = self._starts(problem, few, classes)
        trial_iterations = min(self.max_iterations, TRIAL_ITERATIONS)
        choices = [True, False] if self.covariance is None else [self.covariance == "shared"]
        fits = []
        for shared in choices:
            best = starts[0]
            if len(starts) > 1:
                trials = [
                    run_em(few, each, shared, floor, trial_iterations, problem.anchor) for each in starts
                ]
                best = max(trials, key=lambda trial: trial.log_likelihood).gaussians
            fits.append(run_em(weighted, best, shared, floor, self.max_iterations, problem.anchor))
        return max(fits, key=lambda fit: fit.bic)

    def _starts(self, problem: Measurements, weighted: WeightedPoints, classes: int) -> list[Gaussians]:
        """Return the starts to try: that of the seeds, the one that was asked for, or the usual two."""
        if seeded := problem.seeded_start():
            return [seeded]
        default = ["k-means", "chunks" if len(problem.features.floor) == 1 else "mst"]
        names = [self.start] if self.start else default
        return [_start(name, problem, weighted, classes) for name in names]

    def _known_classes(self, problem: Measurements) -> Gaussians:
        """Return the given classes with equal weights, which makes a maximum likelihood classifier."""
        means, variances = _known_moments(self.means, self.variances)
        image = problem.image
        if means.shape[1] != image.n_bands:
            raise ValueError(f"means describes {means.shape[1]} band(s), but the image has {image.n_bands}")
        # An image with few distinct values has had its number of classes lowered to theirs.
        if problem.n_classes not in (None, len(means)) and (
            problem.seeds or np.unique(problem.points, axis=1).shape[1] != problem.n_classes
        ):
            raise ValueError(f"{problem.n_classes} classes were asked for, but means describes {len(means)}")
        used = list(image.bands or range(image.n_bands))
        means, covariances = problem.features.of_moments(means[:, used], variances[:, used])
        return Gaussians(np.full(len(means), 1 / len(means)), means, covariances)


def class_counts(problem: Measurements) -> Sequence[int]:
    """Return the numbers of classes among which BIC chooses."""
    return [problem.n_classes] if problem.n_classes else range(1, MOST_CLASSES_TRIED + 1)


def _start(name: str, problem: Measurements, weighted: WeightedPoints, classes: int) -> Gaussians:
    """Return the start that a value of `Mixture.start` names."""
    if name == "k-means":
        return k_means_start(problem, weighted, classes)
    if name == "chunks":
        return equal_chunks_start(weighted, classes, problem.features.floor)
    return agglomerate(problem.points, classes, problem.features.floor, on_tree=name == "mst")


def _as_fit(
    problem: Measurements, gaussians: Gaussians, covariance: str, iterations: int, converged: bool
) -> Fit:
    """Return the fit that labels by these classes, which are sorted unless seeds gave their order."""
    if not problem.seeds:
        gaussians = gaussians.sorted()
    values = thinned(problem.pixels.values, LABELLED_PIXELS)
    ids = gaussians.classify(problem.features.of_values(values))[: values.shape[1]]
    predictor = MixturePredictor(problem.features, gaussians)
    parameters = {"covariance": covariance, **problem.features.describe()}
    return Fit(predictor, len(gaussians), iterations, converged, parameters, labelled=(values, ids))


def _known_moments(means: Any, variances: Any) -> tuple[Array, Array]:
    """Return the settings `means` and `variances` as arrays (classes, bands), or refuse them."""
    try:
        centres, spreads = (np.atleast_1d(np.array(each, float)) for each in (means, variances))
        centres = centres.reshape(len(centres), -1)
        spreads = np.broadcast_to(spreads.reshape(len(spreads), -1), centres.shape)
    except (TypeError, ValueError):
        raise ValueError(
            "means and variances need a number, or a tuple over the bands, for each class"
        ) from None
    if len(centres) > MOST_CLASSES or not (np.isfinite(centres + spreads).all() and (spreads > 0).all()):
        raise ValueError(f"give up to {MOST_CLASSES} finite means, with positive variances")
    return centres, spreads
