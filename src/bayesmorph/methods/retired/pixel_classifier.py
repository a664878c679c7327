"""The earlier classifier of strokes, whose scores pass through a region prior."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from bayesmorph.core.image import Image, Window
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.maps.evidence import Evidence
from bayesmorph.methods.maps.regions import AnyRegionPrior
from bayesmorph.methods.seeded.atlas import add_log_priors
from bayesmorph.methods.seeded.classifier import descend, run_on_levels
from bayesmorph.methods.seeded.pyramid import LARGEST_WEIGHT, Pyramid
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.schema import CLASSES, Facts, Numbers, Size, require, stored

_COLUMNS = Size(1, 4096)


@stored("network")
@dataclass(frozen=True, eq=False)
class Network:
    """`hidden` weighs 1 and the coarse features; `output` the hidden units, the fine features and 1."""

    hidden: Annotated[Array, Numbers((Size(1, 256), _COLUMNS), -LARGEST_WEIGHT, LARGEST_WEIGHT, ["float32"])]
    output: Annotated[Array, Numbers((CLASSES, _COLUMNS), -LARGEST_WEIGHT, LARGEST_WEIGHT, ["float32"])]

    @property
    def fine(self) -> int:
        return int(self.output.shape[1] - len(self.hidden) - 1)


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
        fine, coarse = self.network.fine, self.network.hidden.shape[1] - 1
        fits = fine in (0, len(self.pyramid.by_level[0])) and fine + coarse == len(self.pyramid.planes)
        require(fits, "needs a weight for each plane of its pyramid")

    def tiling(self, image: Image) -> Tiling:
        classes = len(self.network.output)
        own = self.pyramid.tiling(image, classes)
        prior = self.prior.tiling(image, classes)
        z, y, x = np.add(own.halo, prior.halo).tolist()
        k, j, i = np.lcm(own.align, prior.align).tolist()
        return Tiling((z, y, x), (k, j, i), own.pixels)

    def scores(self, window: Window) -> Array:
        """Return the log probabilities of a window's pixels, up to a constant, as padded (classes, n)."""
        levels = self.pyramid(window)
        hidden, output = self.network.hidden, self.network.output
        units = len(hidden)
        of_units = np.hstack([output[:, :units], output[:, -1:]])
        if self.network.fine:
            coarse = run_on_levels(levels[1:], hidden[:, 1:], hidden[:, 0], of_units)
            scores = descend(coarse, levels[1], levels[0], output[:, units:-1], of_units[:0])
        else:
            scores = run_on_levels(levels, hidden[:, 1:], hidden[:, 0], of_units)
        if self.atlas:
            add_log_priors(scores, window)
        return scores

    def _evidence(self, window: Window) -> Evidence:
        layout = self.prior.layout(window, self.pyramid.ndim)
        return Evidence.of_scores(layout, self.scores(window), True, 1.0, window)

    def label(self, window: Window, out: Array) -> None:
        out[...] = self.prior.label(self._evidence(window), window.core)

    def probabilities(self, window: Window) -> Array:
        return self.prior.probabilities(self._evidence(window), window.core)
