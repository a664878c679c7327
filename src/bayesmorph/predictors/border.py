"""A constant region, such as an unmasked border, as a class of its own beside those of another predictor."""

from dataclasses import dataclass, replace

import numpy as np

from bayesmorph.features.constant import REACH, constant_region
from bayesmorph.features.illumination import Illumination
from bayesmorph.grid.image import Image, Window
from bayesmorph.grid.tiles import Tiling
from bayesmorph.kernels.compiler import Array
from bayesmorph.predictors.base import Predictor


@dataclass(frozen=True, eq=False)
class BorderPredictor(Predictor):
    """Regions with the measurements `value` get the id `classes`, the last. To the `rest` they are masked."""

    rest: Predictor
    value: Array
    classes: int

    def tiling(self, image: Image) -> Tiling:
        tiling = self.rest.tiling(image)
        z, y, x = (halo + REACH * (axis > 0) for axis, halo in enumerate(tiling.halo))
        return replace(tiling, halo=(z, y, x))

    def adapted(self, image: Image) -> "BorderPredictor":
        return replace(self, rest=self.rest.adapted(image.without(self.value)))

    @property
    def illumination(self) -> Illumination | None:
        return self.rest.illumination

    def _parted(self, window: Window) -> tuple[Window, Array]:
        border = constant_region(window.equals(self.value), window.used)
        return replace(window, valid=window.used & ~border) if border.any() else window, border[window.core]

    def label(self, window: Window, out: Array) -> None:
        rest, border = self._parted(window)
        self.rest.label(rest, out)
        np.copyto(out, self.classes, where=border, casting="unsafe")

    def probabilities(self, window: Window) -> Array:
        rest, border = self._parted(window)
        others = np.where(border, np.float32(0), self.rest.probabilities(rest))
        return np.concatenate([others, border[None].astype(np.float32)])
