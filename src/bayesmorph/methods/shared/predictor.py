"""What labels the pixels, once a method has fitted it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

from bayesmorph.core.image import Image, Window
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.shading import Illumination


class Predictor(Protocol):
    """A local function of the pixels: the result in a window's core depends only on the core and its halo.

    A predictor is a frozen dataclass that inherits from this protocol, which gives all but the first three.
    """

    def tiling(self, image: Image) -> Tiling: ...

    def label(self, window: Window, out: Array) -> None:
        """Fill the contiguous `out` with the core's ids: 1 to K, and 0 where masked."""

    def probabilities(self, window: Window) -> Array:
        """Return the core's posterior, as float32 (K, z, y, x). It may be anything where masked."""

    def adapted(self, image: Image) -> "Predictor":
        """Return the predictor for another image than the fitted one, or raise ValueError if none suits."""
        return self

    @property
    def illumination(self) -> Illumination | None:
        """The shading that it removes, if any."""
        return None

    def covering(self, labels: Sequence[Any]) -> tuple["Predictor", list[Any]]:
        """Return a predictor whose posterior has a row for each of `labels`, and the label of each row."""
        return self, list(labels)


def posterior_tiling(tiling: Tiling, ndim: int, classes: int) -> Tiling:
    """Return the tiling for a predictor's probabilities, from that for its labels.

    The halo is wider, as a posterior looks at the neighbours' labels. Tiles are smaller, as it takes a float
    for each class.
    """
    z, y, x = (halo + 3 if halo else 0 for halo in tiling.halo)
    floats = 1 << (20 if ndim == 2 and classes <= 16 else 22)
    return replace(tiling, halo=(z, y, x), pixels=min(tiling.pixels, floats // max(classes, 1)))
