"""Labelling by texture."""

from dataclasses import dataclass

from bayesmorph.features.texture import HALO_CELLS, Texture, texture_cell
from bayesmorph.features.transforms import Features
from bayesmorph.grid.image import Image, Window
from bayesmorph.grid.points import as_bands
from bayesmorph.grid.tiles import Tiling
from bayesmorph.kernels.compiler import Array
from bayesmorph.predictors.base import Predictor
from bayesmorph.stats.field import Field
from bayesmorph.stats.potts import normalised


@dataclass(frozen=True, eq=False)
class TexturePredictor(Predictor):
    """The `texture` of one feature, the `brightness`, gives each class's log likelihood, less `offsets`.

    It is smooth already, so it needs no prior.
    """

    brightness: Features
    texture: Texture
    offsets: Array
    ndim: int

    def tiling(self, image: Image) -> Tiling:
        cell = texture_cell(image.spacing, image.ndim)
        z, y, x = (HALO_CELLS * side for side in cell)
        floats = max(len(self.offsets), image.n_bands)
        return Tiling((z * (image.ndim - 2), y, x), cell, max((1 << 22) // floats, 1 << 16))

    def _scores(self, window: Window) -> Array:
        return self.texture(self.brightness(window)[0], window, self.ndim, self.offsets)

    def label(self, window: Window, out: Array) -> None:
        Field(self.ndim, 0.0, 0).solve(self._scores(window), None, window, window.core, out)

    def probabilities(self, window: Window) -> Array:
        return normalised(as_bands(self._scores(window), window.shape)[(slice(None), *window.core)])
