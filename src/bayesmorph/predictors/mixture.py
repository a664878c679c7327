"""Each pixel on its own, by a Gaussian mixture."""

import math
from dataclasses import dataclass

import numpy as np

from bayesmorph.features.transforms import Features
from bayesmorph.grid.codes import look_up
from bayesmorph.grid.image import Image, Window
from bayesmorph.grid.points import as_bands
from bayesmorph.grid.tiles import Tiling
from bayesmorph.kernels.compiler import Array
from bayesmorph.predictors.base import Predictor
from bayesmorph.stats.gaussians import Gaussians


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
