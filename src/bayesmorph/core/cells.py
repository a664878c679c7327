"""A coarser grid over a window, for features that vary slowly.

A cell's sides are powers of two. With windows aligned to them, the cells are the same in every tiling.
"""

from functools import lru_cache

import numpy as np

from bayesmorph.core.image import Spacing, Triple
from bayesmorph.core.windows import Box
from bayesmorph.kernels import pyramid
from bayesmorph.kernels.compiler import Array

_ORIGIN = np.zeros((1, 3), int)


@lru_cache
def cell_sides(side: int, spacing: Spacing, ndim: int) -> Triple:
    """A cell that is `side` of the smallest pixels wide, and about as long in every direction."""
    powers = np.rint(np.log2(side * min(spacing) / np.array(spacing))).clip(0)
    z, y, x = (int(2**power) if axis >= 3 - ndim else 1 for axis, power in enumerate(powers))
    return z, y, x


def pooled(image: Array, cell: Triple, step: Triple = (0, 0, 0)) -> Array:
    """Each cell's mean of a float32 (z, y, x) image, or of its absolute differences over a `step`.

    NaN marks a masked pixel, and a cell that has nothing else.
    """
    out = np.empty([-(length // -side) for length, side in zip(image.shape, cell, strict=True)], np.float32)
    pyramid.pool(image, step, cell, out)
    return out


def interpolate(grids: Array, cell: Triple, bands: Array) -> None:
    """Fill (features, z, y, x) `bands` linearly from the values at the centres of their cells."""
    z, y, x = (count * side for count, side in zip(grids.shape[1:], cell, strict=True))
    bands[...] = 0
    for band, grid in zip(bands, -grids, strict=True):
        pyramid.subtract_field(band, grid, (z, y, x), _ORIGIN, band.shape[2])


def greatest(grids: Array, cell: Triple, box: Box, ids: Array) -> None:
    """Fill `ids` with the number, from 1, of the grid that is greatest after that interpolation in a box."""
    z, y, x = (count * side for count, side in zip(grids.shape[1:], cell, strict=True))
    pyramid.greatest_field(grids, (z, y, x), (box[0].start, box[1].start, box[2].start), ids)
