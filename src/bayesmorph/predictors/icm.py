"""Labelling by Besag's sweeps over the measurements."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesmorph.grid.image import Image, Window
from bayesmorph.grid.neighbourhoods import SIZES, Bordered
from bayesmorph.grid.points import as_bands
from bayesmorph.grid.tiles import Tiling, wrap_round
from bayesmorph.kernels import gaussian, icm
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array
from bayesmorph.predictors.base import Predictor
from bayesmorph.predictors.mixture import MixturePredictor
from bayesmorph.predictors.ranks import sweep_tiling
from bayesmorph.stats import potts
from bayesmorph.stats.gaussians import Gaussians

FEW_CLASSES = 20  # up to here, trying every class is quicker than finding those that could win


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


@dataclass(frozen=True, eq=False)
class ICMPredictor(Predictor):
    """Label each pixel on its own, then sweep once with each of `betas`."""

    mixture: MixturePredictor
    neighbours: int
    betas: tuple[float, ...]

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
