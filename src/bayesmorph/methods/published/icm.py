"""Besag's unsupervised ICM on the measurements: the method that both papers compare themselves with."""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np

from bayesmorph.core.image import Image, Window
from bayesmorph.core.neighbourhoods import SIZES, Bordered, neighbourhood_size
from bayesmorph.core.points import as_bands
from bayesmorph.core.tiles import Tiling, wrap_round
from bayesmorph.kernels import gaussian
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array, rounded_up
from bayesmorph.kernels.potts import LANES, icm_sweep
from bayesmorph.methods.published.mixture import Mixture, MixturePredictor, refitted
from bayesmorph.methods.published.morphology import PATCHES, SAMPLE_PIXELS
from bayesmorph.methods.published.ranks import sweep_tiling
from bayesmorph.methods.shared import potts
from bayesmorph.methods.shared.contract import Fit, Measurements, check_choice, check_number, labelled_pixels
from bayesmorph.methods.shared.gaussians import Gaussians
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.schema import (
    MOST_SWEEPS,
    NEIGHBOURS,
    Facts,
    Number,
    Several,
    check_neighbours,
    stored,
)

FEW_CLASSES = 20  # up to here, trying every class is quicker than finding those that could win

SETTLED = 1e-4  # the share of the sample that may still change


class Evidence(NamedTuple):
    """Each class's log density at each pixel and, among many classes, each pixel's likeliest.

    Both are padded, as the sweep reads past their end.
    """

    scores: Array
    likeliest: Array

    @classmethod
    def of(cls, gaussians: Gaussians, points: Array) -> "Evidence":
        densities = gaussians.unweighted()
        n = points.shape[1]
        scores = np.empty((len(gaussians), n + BYTE_LANES), np.float32)
        scores[:, n:] = 0
        gaussian.log_densities(points, 0, n, *densities.factors, scores)
        if len(gaussians) <= FEW_CLASSES:
            return cls(scores, np.empty(0, np.uint8))
        return cls(scores, np.pad(densities.classify(points), (0, BYTE_LANES)))


class Labels:
    """The current labelling, laid out for the sweep. `ids` is a view of it in the image's shape."""

    def __init__(self, ids: Array, neighbours: int) -> None:
        self._is_volume = neighbours in SIZES[3]
        # A lone column has the neighbours and coding sets of a row, which is far quicker.
        is_column = ids.shape[2] == 1 and not self._is_volume
        slices, rows, self._columns = ids.swapaxes(1, 2).shape if is_column else ids.shape
        padded_columns = rounded_up(self._columns, LANES)
        self._grid = Bordered((slices, rows, padded_columns), neighbours, np.uint8(0))
        view = self._grid.pixels[..., : self._columns]
        self.ids = view.swapaxes(1, 2) if is_column else view
        self.ids[...] = ids

    def sweep(self, evidence: Evidence, beta: float) -> None:
        """Give each pixel in turn the class c with the largest log f(y | c) + β u(c)."""
        grid = self._grid
        icm_sweep(grid.padded, grid.offsets, *evidence, self._columns, int(self._is_volume), float(beta))


@stored("icm", role="predictor")
@dataclass(frozen=True, eq=False)
class ICMPredictor(Predictor):
    """Label each pixel on its own, then sweep once with each of `betas`."""

    mixture: MixturePredictor
    neighbours: Annotated[int, NEIGHBOURS]
    betas: Annotated[tuple[float, ...], Several(Number(0, 1e6), 1, MOST_SWEEPS)]

    def check_stored(self, facts: Facts) -> None:
        check_neighbours(self.neighbours, facts)

    def tiling(self, image: Image) -> Tiling:
        floats = max(image.n_bands, len(self.mixture.gaussians))
        # In a volume, more of a tile is halo.
        values = 1 << (24 if self.neighbours in SIZES[3] else 22)
        return sweep_tiling(len(self.betas), self.neighbours, max(values // floats, 1 << 16))

    def _run(self, window: Window) -> tuple[Array, Array]:
        """Return the window's ids after all sweeps, and the log densities of its pixels."""
        points = self.mixture.features(window)
        labels = Labels(self.mixture.ids(window, points), self.neighbours)
        evidence = Evidence.of(self.mixture.gaussians, points)
        for beta in self.betas:
            labels.sweep(evidence, beta)
            wrap_round(labels.ids, window)
        return labels.ids, evidence.scores

    def label(self, window: Window, out: Array) -> None:
        ids, _ = self._run(window)
        out[...] = ids[window.core]

    def probabilities(self, window: Window) -> Array:
        """Return P(class | measurement, the neighbours' final labels)."""
        ids, scores = self._run(window)
        log_densities = as_bands(scores, window.shape)[:, *window.core]
        votes = potts.votes(ids, len(scores), self.neighbours)[:, *window.core]
        return potts.normalised(log_densities + votes * np.float32(self.betas[-1]))


@dataclass(frozen=True, kw_only=True)
class ICM:
    """From the marginal mixture's labels: estimate the classes and β from the labels, sweep, and repeat.

    Parameters
    ----------
    estimator
        How β is estimated.
    beta
        A β to use throughout.
    neighbours
        4 or 8 in 2-D, and 6, 18 or 26 in 3-D. None means 8 or 18.
    max_iterations
        The cap on the sweeps.
    mixture
        The settings of the first labelling. Known means and variances stay as they are.
    """

    name: ClassVar[str] = "icm"
    estimator: Literal["pseudo-likelihood", "derin-elliott"] = "pseudo-likelihood"
    beta: float | None = None
    neighbours: int | None = None
    max_iterations: int = 50
    mixture: Mixture = field(default_factory=Mixture)

    def __post_init__(self) -> None:
        check_choice("estimator", self.estimator, ("pseudo-likelihood", "derin-elliott"))
        check_number("beta", self.beta, 0, 1e6)
        check_number("max_iterations", self.max_iterations, 1, whole=True)

    def fit_segment(self, problem: Measurements) -> Fit:
        neighbours = neighbourhood_size(self.neighbours, problem.image.ndim)
        first = self.mixture.fit_segment(problem)
        assert isinstance(first.predictor, MixturePredictor)
        mixture = first.predictor
        window = problem.patches(SAMPLE_PIXELS, PATCHES).window
        points = problem.features(window)
        labels = Labels(mixture.ids(window, points), neighbours)
        pixels = int(np.count_nonzero(labels.ids))

        history: list[dict[str, Any]] = []
        criterion_calls = 0
        converged = False
        while not converged and len(history) < self.max_iterations:
            before = labels.ids.copy()
            # The first labels cut off each class's tails, so the first sweep keeps the mixture's estimates.
            if history and self.mixture.means is None:
                mixture = refitted(problem, first, mixture, points, before)
            beta, calls = self._estimate_beta(before, first.classes, neighbours)
            criterion_calls += calls
            labels.sweep(Evidence.of(mixture.gaussians, points), beta)
            changed = int(np.count_nonzero(labels.ids != before))
            history.append({"beta": beta, "changed": changed})
            converged = changed <= SETTLED * pixels

        betas = tuple(step["beta"] for step in history)
        estimator = self.estimator if self.beta is None else None
        details = {"criterion_calls": criterion_calls, "history": history, "sample_pixels": pixels}
        return Fit(
            ICMPredictor(mixture, neighbours, betas),
            first.classes,
            len(history),
            converged and first.converged,
            first.parameters | {"estimator": estimator, "neighbours": neighbours, "beta": betas[-1]},
            first.details | details | {"em_iterations": first.iterations},
            labelled_pixels(window, labels.ids),
        )

    def _estimate_beta(self, ids: Array, classes: int, neighbours: int) -> tuple[float, int]:
        """Return β for a labelling, and how often the criterion was evaluated."""
        if self.beta is not None:
            return float(self.beta), 0
        splits = potts.Splits.of(ids, classes, neighbours)
        if self.estimator == "derin-elliott":
            beta = splits.derin_elliott()
            if beta is not None:
                return beta, 0
        return splits.pseudo_likelihood().solve()
