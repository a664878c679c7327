"""The small neural network that strokes train, and the predictor that runs it on a pyramid of features."""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np

from bayesmorph.core.image import Image, Window
from bayesmorph.core.points import as_bands, empty_points, padded_length
from bayesmorph.core.tiles import Tiling
from bayesmorph.core.windows import Box
from bayesmorph.kernels import network
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.seeded.at_hand import AtHand
from bayesmorph.methods.seeded.atlas import add_log_priors
from bayesmorph.methods.seeded.pyramid import LARGEST_WEIGHT, Level, Pyramid
from bayesmorph.methods.shared.potts import normalised
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.schema import CLASSES, UNSTORED, Facts, Numbers, Size, require, stored

# The scores are multiplied by this for the probabilities, which undoes the doubt that they are trained with.
CONFIDENCE = 1.5
_COLUMNS = Size(2, 4096)


@stored("perceptron")
@dataclass(frozen=True, eq=False)
class Network:
    """`hidden` weighs the features, and `output` the rectified units. Their last columns are biases."""

    hidden: Annotated[Array, Numbers((Size(1, 256), _COLUMNS), -LARGEST_WEIGHT, LARGEST_WEIGHT, ["float32"])]
    output: Annotated[Array, Numbers((CLASSES, _COLUMNS), -LARGEST_WEIGHT, LARGEST_WEIGHT, ["float32"])]

    def check_stored(self, facts: Facts) -> None:
        require(self.output.shape[1] == len(self.hidden) + 1, "needs a weight for each hidden unit")

    def check_reads(self, pyramid: Pyramid) -> None:
        """Refuse a stored network that was not made for the pyramid."""
        fits = self.hidden.shape[1] == len(pyramid.planes) + 1
        require(fits, "needs a weight for each plane of its pyramid")

    def scores(self, features: Array) -> Array:
        """Return the log probabilities (classes, n) of (n, planes) features, up to a constant."""
        units = np.maximum(self.hidden[:, :-1] @ features.T + self.hidden[:, -1:], 0)
        return np.asarray(self.output[:, :-1] @ units + self.output[:, -1:])

    def scores_on(self, levels: list[Level]) -> Array:
        """Return the same for all the pixels under a window's pyramid, as padded (classes, n)."""
        return run_on_levels(levels, self.hidden[:, :-1], self.hidden[:, -1], self.output)

    def shifted(self, offsets: Array) -> "Network":
        """Return the network with an offset added to each class's score."""
        output = self.output.copy()
        output[:, -1] += offsets
        return replace(self, output=output)


def run_on_levels(levels: list[Level], weights: Array, biases: Array, output: Array) -> Array:
    """Return a network's padded (classes, n) scores on the finest of some levels.

    The first layer is linear, so each level is weighed on its own grid, and only the sums are enlarged.
    """
    above = levels[-1]
    sums = np.repeat(biases[:, None], math.prod(above.shape) + BYTE_LANES, axis=1)
    ends = np.cumsum([len(level.planes) for level in levels[:-1]], dtype=int)
    for level, own in zip(levels[::-1], np.split(weights, ends, axis=1)[::-1], strict=True):
        layer = output if level is levels[0] else output[:0]
        sums = descend(sums, above, level, own, layer)
        above = level
    return sums


def descend(sums: Array, above: Level, level: Level, weights: Array, output: Array) -> Array:
    """Return the `sums` of the level above, enlarged, plus the weighted planes of a level.

    Unless the `output` layer is empty, they are rectified and that layer's sums are returned.
    """
    out = empty_points(len(output) or len(weights), math.prod(level.shape) + BYTE_LANES)
    layout = level.margin, *level.steps[:2]
    weights = np.ascontiguousarray(weights)
    factor = level.factor_to(above)
    network.descend(sums, above.shape, factor, level.planes, layout, level.shape, weights, output, out)
    return out


def write_likeliest(scores: Array, shape: tuple[int, ...], box: Box, window: Window, out: Array) -> None:
    """Fill `out` with the best ids in a box of padded scores of that shape. The box is the window's core."""
    ids = np.empty((1, padded_length(math.prod(shape))), np.uint8)
    network.likeliest(scores, ids[0])
    out[...] = as_bands(ids, shape)[0][box]
    if window.valid is not None:
        out *= window.valid[window.core]


@stored("stroke_classifier", role="predictor", verb="segment")
@dataclass(frozen=True, eq=False)
class Classifier(Predictor):
    """The `network` on the features of a `pyramid`. With `atlas`, the image's priors count too.

    `at_hand` may hold the levels of the fitted image.
    """

    pyramid: Pyramid
    network: Network
    atlas: bool = False
    at_hand: Annotated[AtHand[list[Level]], UNSTORED] = field(default_factory=AtHand)

    def check_stored(self, facts: Facts) -> None:
        facts.agree("priors", self.atlas)
        self.network.check_reads(self.pyramid)

    def tiling(self, image: Image) -> Tiling:
        return self.at_hand.tiling(self.pyramid.tiling(image, len(self.network.output)))

    def adapted(self, image: Image) -> "Classifier":
        return replace(self, at_hand=AtHand())

    def _scores(self, levels: list[Level], window: Window) -> Array:
        scores = self.network.scores_on(levels)
        if self.atlas:
            add_log_priors(scores, window)
        return scores

    def label(self, window: Window, out: Array) -> None:
        levels = self.at_hand.take(window) or self.pyramid(window)
        write_likeliest(self._scores(levels, window), window.shape, window.core, window, out)

    def probabilities(self, window: Window) -> Array:
        return self.probabilities_on(self.pyramid(window), window)

    def probabilities_on(self, levels: list[Level], window: Window) -> Array:
        """Return the core's probabilities, given the window's pyramid."""
        scores = as_bands(self._scores(levels, window), window.shape)
        return normalised(scores[:, *window.core] * np.float32(CONFIDENCE))
