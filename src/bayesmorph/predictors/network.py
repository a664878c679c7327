"""The predictor that strokes train: a network on a pyramid of features, and then a prior on its scores."""

import math
from dataclasses import dataclass

import numpy as np

from bayesmorph.features.scales import Pyramid
from bayesmorph.grid.evidence import Evidence
from bayesmorph.grid.image import Image, Window
from bayesmorph.grid.points import empty_points
from bayesmorph.grid.tiles import Tiling
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.network import descend
from bayesmorph.predictors.atlas import add_log_priors
from bayesmorph.predictors.base import Predictor
from bayesmorph.stats.network import Network
from bayesmorph.stats.regions import RegionPrior

TILE_VALUES = {2: 1 << 23, 3: 1 << 25}  # float32 in a tile's planes; in a volume more of them are halo


def tile_pixels(pyramid: Pyramid, classes: int) -> int:
    return TILE_VALUES[pyramid.ndim] // (2 * len(pyramid.kinds[0]) + classes + 4)


@dataclass(frozen=True, eq=False)
class NetworkPredictor(Predictor):
    """Any fine features of the network are the first level's. With `atlas`, the image's priors count too."""

    pyramid: Pyramid
    network: Network
    prior: RegionPrior
    atlas: bool = False

    def tiling(self, image: Image) -> Tiling:
        classes = len(self.network.output)
        own, prior = (
            self.pyramid.tiling(image, tile_pixels(self.pyramid, classes)),
            self.prior.tiling(image, classes),
        )
        (z, y, x), (k, j, i) = np.add(own.halo, prior.halo).tolist(), np.lcm(own.align, prior.align).tolist()
        return Tiling((z, y, x), (k, j, i), own.pixels)

    def scores(self, window: Window) -> Array:
        """The log probabilities of all the window's pixels, up to a constant, as padded (classes, n)."""
        levels, hidden, output = self.pyramid(window), self.network.hidden, self.network.output
        units, above, direct = len(hidden), levels[-1], int(self.network.fine > 0)
        edges = np.cumsum([len(level.planes) for level in levels[direct:-1]], dtype=int)
        weights = [output[:, units:-1]] * direct + np.split(hidden[:, 1:], edges, axis=1)
        last = np.hstack([output[:, :units], output[:, -1:]])
        sums = np.repeat(hidden[:, :1], math.prod(above.shape) + BYTE_LANES, axis=1)
        for level, own in zip(levels[::-1], weights[::-1], strict=True):
            # Below the last level that the hidden units read, the sums are the classes' scores.
            layer = last if level is levels[direct] else last[:0]
            out = empty_points(len(layer) or len(own), math.prod(level.shape) + BYTE_LANES)
            layout, own = (level.margin, *level.steps[:2]), np.ascontiguousarray(own)
            descend(
                sums, above.shape, level.factor_to(above), level.planes, layout, level.shape, own, layer, out
            )
            sums, above = out, level
        if self.atlas:
            add_log_priors(sums, window)
        return sums

    def _evidence(self, window: Window) -> Evidence:
        return Evidence.of_scores(self.scores(window), True, 1.0, window, self.pyramid.ndim)

    def label(self, window: Window, out: Array) -> None:
        out[...] = self.prior.label(self._evidence(window), window.core)

    def probabilities(self, window: Window) -> Array:
        return self.prior.probabilities(self._evidence(window), window.core)
