"""A local function of an image at some scattered pixels, without running it everywhere."""

import math
from collections.abc import Callable

import numpy as np

from bayesmorph.grid.image import Image, Window, box_shape
from bayesmorph.grid.tiles import Tiling, within
from bayesmorph.grid.windows import Box
from bayesmorph.kernels.compiler import Array

Measure = Callable[[Window, Array], Array]
LOADED_BYTES = 1 << 26  # of a lazy image at once, so that nearby windows share one read
WINDOW_COST = 1 << 13  # in pixels: the cost of a window beside that of its pixels


def measure_at(image: Image, places: Array, tiling: Tiling, measure: Measure) -> Array:
    """`measure(window, pixels)` for flat `places`, in their order. Nearby places share a window.

    The `pixels` (3, n) count from the window's corner and lie in its core. `measure` gives a row for each.
    """
    order, rows = [], []

    def visit(part: Image, pixels: Array, which: Array) -> None:
        low, high = pixels.min(axis=1), pixels.max(axis=1) + 1
        core = tuple(map(slice, low.tolist(), high.tolist()))
        needed = tiling.around(core, part)
        corner = np.array([[side.start] for side in needed])
        if not part.in_memory and _size(needed) * part.pixel_bytes <= LOADED_BYTES:
            return visit(part.load(needed), pixels - corner, which)
        alone = _size(tiling.around(tuple(slice(at, at + 1) for at in low.tolist()), part)) + WINDOW_COST
        if _size(core) <= tiling.pixels and _size(needed) <= alone * len(which):
            order.append(which)
            return rows.append(measure(part.load(needed).window(within(core, needed)), pixels - corner))
        axis = int(np.argmax((high - low - 1) / np.add(tiling.halo, 1)))
        is_before = pixels[axis] < (low[axis] + high[axis]) // 2
        for half in is_before, ~is_before:
            visit(part, pixels[:, half], which[half])

    visit(image, np.array(np.unravel_index(places, image.shape)), np.arange(len(places)))
    return np.concatenate(rows)[np.argsort(np.concatenate(order))]


def _size(box: Box) -> int:
    return math.prod(box_shape(box))
