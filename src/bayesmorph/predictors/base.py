"""What labels the pixels, once a method has fitted it."""

from typing import Protocol

from bayesmorph.grid.image import Image, Window
from bayesmorph.grid.tiles import Tiling
from bayesmorph.kernels.compiler import Array


class Predictor(Protocol):
    """A local function of the pixels: the result in a window's core depends only on what is within reach."""

    def tiling(self, image: Image) -> Tiling: ...

    def label(self, window: Window, out: Array) -> None:
        """Fill the contiguous `out` with the core's ids: 1 to K, and 0 where masked."""

    def probabilities(self, window: Window) -> Array:
        """The core's posterior, as float32 (K, z, y, x). It may be anything where masked."""
