"""The small neural network that strokes train, and the predictor that runs it on a pyramid of features."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated

import numpy as np

from bayesmorph.core.image import Image, Window
from bayesmorph.core.points import empty_points
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels import network
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.network import BATCH, descend
from bayesmorph.methods.maps.evidence import Evidence
from bayesmorph.methods.maps.regions import AnyRegionPrior
from bayesmorph.methods.seeded.atlas import add_log_priors
from bayesmorph.methods.seeded.pyramid import LARGEST_WEIGHT, Pyramid
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.schema import CLASSES, Facts, Numbers, Size, require, stored

RATE = 0.04
# The share of each target that is spread over all classes. Without it the boundary settles anywhere in the
# gap between the strokes, and not half way.
DOUBT = 0.1
NOISE_LENGTH = 1 << 14

TILE_VALUES = {2: 1 << 23, 3: 1 << 25}  # float32 in a tile's planes; in a volume more of them are halo
_COLUMNS = Size(1, 4096)


@lru_cache(maxsize=8)
def _noise(deviation: float) -> Array:
    """Each batch takes a stretch of this, which is much quicker than drawing afresh."""
    return np.random.default_rng(0).standard_normal(NOISE_LENGTH, np.float32) * np.float32(deviation)


@stored("network")
@dataclass(frozen=True, eq=False)
class Network:
    """`hidden` weighs 1 and the coarse features; `output` the hidden units, the fine features and 1."""

    hidden: Annotated[Array, Numbers((Size(1, 256), _COLUMNS), -LARGEST_WEIGHT, LARGEST_WEIGHT, ["float32"])]
    output: Annotated[Array, Numbers((CLASSES, _COLUMNS), -LARGEST_WEIGHT, LARGEST_WEIGHT, ["float32"])]

    @classmethod
    def fit(
        cls,
        examples: Array,
        classes: Array,
        weights: Array,
        shape: tuple[int, int, int],
        steps: int,
        noise: float,
        rng: np.random.Generator,
    ) -> "Network":
        """Learn the `classes`, from 0, of (n, features) `examples`, which are drawn by their `weights`.

        `shape` holds the numbers of fine features, hidden units and classes. Gaussian `noise` is added to
        each draw, so a feature counts for more the larger its scale.
        """
        (fine, units, count), mass = shape, np.cumsum(weights)
        # Each example is drawn as often as it is due, and each batch takes one from every part of the list.
        due = np.diff(
            np.rint(mass * (BATCH * steps / mass[-1]) + rng.uniform(-0.49, 0.49)).astype(int), prepend=0
        )
        batches = rng.permuted(np.arange(len(due)).repeat(due).reshape(BATCH, steps), axis=1).T.copy()
        # Each unit starts with its bend at an example.
        coarse = examples[batches[0, np.arange(units) * BATCH // units], fine:]
        slopes = rng.standard_normal(coarse.shape) / np.sqrt(coarse.var(axis=0).sum() + 1)
        hidden = np.hstack([-(coarse * slopes).sum(axis=1, keepdims=True), slopes]).astype(np.float32)
        output = np.zeros((count, units + fine + 1), np.float32)
        columns = np.hstack(
            [examples[:, :fine], np.ones((len(examples), 1)), examples[:, fine:]], dtype=np.float32
        )
        targets = (np.eye(count, dtype=np.float32) * (1 - DOUBT) + DOUBT / count)[classes]
        jumps = rng.integers(NOISE_LENGTH - BATCH * columns.shape[1], size=steps)
        rates = RATE * np.minimum(1, 2 - 2 * np.arange(steps) / steps)
        network.train(
            np.ascontiguousarray(columns), targets, batches, _noise(noise), jumps, rates, hidden, output
        )
        return cls(hidden, output)

    @property
    def fine(self) -> int:
        return int(self.output.shape[1] - len(self.hidden) - 1)

    def scores(self, examples: Array) -> Array:
        """The log probabilities (classes, n) of (n, features) examples, up to a constant."""
        units = np.maximum(self.hidden[:, 1:] @ examples[:, self.fine :].T + self.hidden[:, :1], 0)
        return np.asarray(
            self.output[:, :-1] @ np.vstack([units, examples[:, : self.fine].T]) + self.output[:, -1:]
        )

    def of_unscaled(self, centre: Array, gain: Array) -> "Network":
        """The network for features x, where this one is for (x - centre) * gain."""
        hidden, output, fine, units = self.hidden.copy(), self.output.copy(), self.fine, len(self.hidden)
        hidden[:, 1:] *= gain[fine:]
        hidden[:, 0] -= hidden[:, 1:] @ centre[fine:]
        output[:, units:-1] *= gain[:fine]
        output[:, -1] -= output[:, units:-1] @ centre[:fine]
        return Network(hidden, output)

    def shifted(self, offsets: Array) -> "Network":
        """With an offset added to each class's score."""
        output = self.output.copy()
        output[:, -1] += offsets
        return replace(self, output=output)


def tile_pixels(pyramid: Pyramid, classes: int) -> int:
    return TILE_VALUES[pyramid.ndim] // (2 * len(pyramid.kinds[0]) + classes + 4)


@stored("pixel_classifier", role="predictor", verb="segment")
@dataclass(frozen=True, eq=False)
class NetworkPredictor(Predictor):
    """Any fine features of the network are the first level's. With `atlas`, the image's priors count too."""

    pyramid: Pyramid
    network: Network
    prior: AnyRegionPrior
    atlas: bool = False

    def check_stored(self, facts: Facts) -> None:
        facts.agree("priors", self.atlas)
        network, planes = self.network, list(map(len, self.pyramid.kinds))
        fits = network.fine in (0, planes[0]) and network.fine + network.hidden.shape[1] - 1 == sum(planes)
        require(fits, "needs a weight for each plane of its pyramid")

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
        layout = self.prior.layout(window, self.pyramid.ndim)
        return Evidence.of_scores(layout, self.scores(window), True, 1.0, window)

    def label(self, window: Window, out: Array) -> None:
        out[...] = self.prior.label(self._evidence(window), window.core)

    def probabilities(self, window: Window) -> Array:
        return self.prior.probabilities(self._evidence(window), window.core)
