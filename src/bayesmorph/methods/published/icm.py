"""Besag's unsupervised ICM on the measurements: the method that both papers compare themselves with."""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np

from bayesmorph.core.image import Image, Window
from bayesmorph.core.neighbourhoods import SIZES, Bordered, neighbourhood_size
from bayesmorph.core.points import as_bands
from bayesmorph.core.tiles import Tiling, wrap_round
from bayesmorph.kernels import gaussian, icm
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array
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
    """The log densities and, among many classes, each pixel's likeliest. The sweep reads past their end."""

    scores: Array
    likeliest: Array

    @classmethod
    def of(cls, gaussians: Gaussians, points: Array) -> "Evidence":
        densities, n = gaussians.unweighted(), points.shape[1]
        scores = np.empty((len(gaussians), n + BYTE_LANES), np.float32)
        scores[:, n:] = 0
        gaussian.log_densities(points, 0, n, *densities.factors, scores)
        if len(gaussians) <= FEW_CLASSES:
            return cls(scores, np.empty(0, np.uint8))
        return cls(scores, np.pad(densities.classify(points), (0, BYTE_LANES)))


class Labels:
    """Ids laid out for the sweep."""

    def __init__(self, ids: Array, neighbours: int) -> None:
        self._deep = int(neighbours in SIZES[3])
        # A lone column has the neighbours and coding sets of a row, which is far quicker.
        is_column = ids.shape[2] == 1 and not self._deep
        slices, rows, self._columns = (ids.swapaxes(1, 2) if is_column else ids).shape
        self._grid = Bordered(
            (slices, rows, self._columns + -self._columns % icm.LANES), neighbours, np.uint8(0)
        )
        self.ids = self._grid.pixels[..., : self._columns].swapaxes(1 if is_column else 2, 2)
        self.ids[...] = ids

    def sweep(self, evidence: Evidence, beta: float) -> None:
        icm.sweep(self._grid.padded, self._grid.offsets, *evidence, self._columns, self._deep, float(beta))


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
        points = self.mixture.features(window)
        labels = Labels(self.mixture.ids(window, points), self.neighbours)
        evidence = Evidence.of(self.mixture.gaussians, points)
        for beta in self.betas:
            labels.sweep(evidence, beta)
            wrap_round(labels.ids, window)
        return labels.ids, evidence.scores

    def label(self, window: Window, out: Array) -> None:
        out[...] = self._run(window)[0][window.core]

    def probabilities(self, window: Window) -> Array:
        """P(class | measurement, the neighbours' final labels)."""
        (ids, scores), core = self._run(window), (slice(None), *window.core)
        densities = as_bands(scores, window.shape)
        votes = potts.votes(ids, len(scores), self.neighbours)
        return potts.normalised(densities[core] + votes[core] * np.float32(self.betas[-1]))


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
        neighbours, first = (
            neighbourhood_size(self.neighbours, problem.image.ndim),
            self.mixture.fit_segment(problem),
        )
        assert isinstance(first.predictor, MixturePredictor)
        predictor, window = first.predictor, problem.patches(SAMPLE_PIXELS, PATCHES).window
        points = problem.features(window)
        labels = Labels(predictor.ids(window, points), neighbours)
        history: list[dict[str, Any]] = []
        pixels, calls, converged = int(np.count_nonzero(labels.ids)), 0, False
        while not converged and len(history) < self.max_iterations:
            before = labels.ids.copy()
            # The first labels cut off each class's tails, so the first sweep keeps the mixture's estimates.
            if history and self.mixture.means is None:
                predictor = refitted(problem, first, predictor, points, before)
            beta, used = self._beta(before, first.classes, neighbours)
            labels.sweep(Evidence.of(predictor.gaussians, points), beta)
            history.append({"beta": beta, "changed": int(np.count_nonzero(labels.ids != before))})
            calls, converged = calls + used, history[-1]["changed"] <= SETTLED * pixels
        estimator = self.estimator if self.beta is None else None
        details = {"criterion_calls": calls, "history": history, "sample_pixels": pixels}
        return Fit(
            ICMPredictor(predictor, neighbours, tuple(step["beta"] for step in history)),
            first.classes,
            len(history),
            converged and first.converged,
            first.parameters
            | {"estimator": estimator, "neighbours": neighbours, "beta": history[-1]["beta"]},
            first.details | details | {"em_iterations": first.iterations},
            labelled_pixels(window, labels.ids),
        )

    def _beta(self, ids: Array, classes: int, neighbours: int) -> tuple[float, int]:
        """The estimate, and the calls to the criterion that it took."""
        if self.beta is not None:
            return float(self.beta), 0
        splits = potts.Splits.of(ids, classes, neighbours)
        if self.estimator == "derin-elliott" and (beta := splits.derin_elliott()) is not None:
            return beta, 0
        return splits.pseudo_likelihood().solve()
