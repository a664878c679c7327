"""Labelling by texture."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from bayesmorph.core.cells import greatest, interpolate
from bayesmorph.core.image import Image, Window
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.potts import normalised
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.schema import CLASSES, Facts, Ndim, Numbers, require, stored
from bayesmorph.methods.shared.texture import HALO_CELLS, Texture, count_energies, texture_cell


@stored("texture", role="predictor", verb="segment")
@dataclass(frozen=True, eq=False)
class TexturePredictor(Predictor):
    """The `texture` of one feature, the `brightness`, gives each class's log likelihood, less `offsets`.

    It is smooth already, so it needs no prior.
    """

    brightness: Features
    texture: Texture
    offsets: Annotated[Array, Numbers((CLASSES,), -1e20, 1e20)]
    ndim: Ndim

    def check_stored(self, facts: Facts) -> None:
        facts.agree("features", 1)
        facts.agree("energies", count_energies(self.ndim))
        require(self.texture.low <= self.texture.high, "has its limits the wrong way round")

    def tiling(self, image: Image) -> Tiling:
        cell = texture_cell(image.spacing, image.ndim)
        z, y, x = (HALO_CELLS * side for side in cell)
        # A volume's tile is larger, as more of it is halo.
        most = 1 << (20 if image.ndim == 2 else 21)
        pixels = min(most, max((1 << 22) // image.n_bands, 1 << 16))
        return Tiling((z * (image.ndim - 2), y, x), cell, pixels)

    def _scores(self, window: Window) -> Array:
        """Return each class's log likelihood in the cells of a window."""
        offsets = self.offsets.astype(np.float32).reshape(-1, 1, 1, 1)
        scores: Array = self.texture(self.brightness(window)[0], window, self.ndim) - offsets
        return scores

    def label(self, window: Window, out: Array) -> None:
        greatest(self._scores(window), texture_cell(window.spacing, self.ndim), window.core, out)
        if window.valid is not None:
            out *= window.valid[window.core]

    def probabilities(self, window: Window) -> Array:
        scores = np.empty((len(self.offsets), *window.shape), np.float32)
        interpolate(self._scores(window), texture_cell(window.spacing, self.ndim), scores)
        return normalised(scores[:, *window.core])
