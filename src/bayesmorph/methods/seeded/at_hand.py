"""Handing on what a fit has computed for a small image, so that the labelling need not compute it again."""

import math
from dataclasses import replace
from typing import Generic, TypeVar

from bayesmorph.core.image import Image, Window, box_shape
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels.compiler import Triple

Held = TypeVar("Held")
MOST_TILES = 2  # in an image that is taken as one window, which then needs as much memory as two threads


def is_small(image: Image, tiling: Tiling) -> bool:
    """Return whether an image can be measured, and then labelled, as one window."""
    return image.in_memory and not any(image.wrap) and image.size <= MOST_TILES * tiling.pixels


class AtHand(Generic[Held]):
    """Something about all of the fitted image, of that `shape`, or nothing. It can be taken once."""

    def __init__(self, held: Held | None = None, shape: Triple = (0, 0, 0)) -> None:
        self._held = held
        self._shape = shape

    def tiling(self, usual: Tiling) -> Tiling:
        """Return the tiling that leaves the image whole, for as long as something is held."""
        return usual if self._held is None else replace(usual, pixels=math.prod(self._shape))

    def take(self, window: Window) -> Held | None:
        """Let go of what is held, and return it if the window and its core are the whole image."""
        held, self._held = self._held, None
        return held if window.shape == box_shape(window.core) == self._shape else None
