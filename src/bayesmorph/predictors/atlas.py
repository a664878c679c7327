"""Gaussian classes under a Potts prior and an atlas, which gives each class's probability at each pixel."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bayesmorph.features.illumination import Illumination
from bayesmorph.grid.image import Image, Window
from bayesmorph.grid.points import as_bands, empty_points
from bayesmorph.grid.tiles import Tiling
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.scores import add_logs
from bayesmorph.predictors.base import Predictor
from bayesmorph.predictors.field import FieldPredictor

# The priors are raised to this power. An atlas is smooth, so the neighbours' labels repeat what it says.
ATLAS_WEIGHT = 0.4
RULED_OUT = -1e20  # the log of a prior of 0: below any density, and still finite


def add_log_priors(scores: Array, window: Window) -> None:
    """To padded (classes, n) scores, in place. Where all of a pixel's priors are 0, they favour no class."""
    assert window.priors is not None
    priors = empty_points(len(window.priors), math.prod(window.shape))
    (bands := as_bands(priors, window.shape))[...] = window.priors
    if window.valid is not None:
        np.copyto(bands, 0, where=~window.valid)
    if not (priors.min() >= 0 and priors.max() < np.inf):
        raise ValueError(
            f"priors must be probabilities, but they run from {bands.min():g} to {bands.max():g}"
        )
    add_logs(priors, ATLAS_WEIGHT, RULED_OUT, scores)


@dataclass(frozen=True, eq=False)
class AtlasPredictor(Predictor):
    """The `plain` predictor, with the image's priors beside its densities."""

    plain: FieldPredictor

    def tiling(self, image: Image) -> Tiling:
        tiling = self.plain.tiling(image)
        return replace(tiling, pixels=tiling.pixels // len(self.plain.gaussians))

    def adapted(self, image: Image) -> "AtlasPredictor":
        return AtlasPredictor(self.plain.adapted(image))

    @property
    def illumination(self) -> Illumination | None:
        return self.plain.illumination

    def _evidence(self, window: Window) -> Array:
        scores = self.plain.gaussians.unweighted().log_densities(self.plain.points(window))
        add_log_priors(scores, window)
        return scores

    def label(self, window: Window, out: Array) -> None:
        self.plain.field.solve(self._evidence(window), None, window, window.core, out)

    def probabilities(self, window: Window) -> Array:
        field = self.plain.field
        return field.probabilities(field.posterior(self._evidence(window), None, window, window.core)[1])
