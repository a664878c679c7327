"""Texture: how much neighbouring pixels differ, in each direction and at a few scales, cell by cell."""

import numpy as np

from bayesmorph.grid.cells import cell_sides, pooled
from bayesmorph.grid.image import Spacing, Triple
from bayesmorph.grid.neighbourhoods import SIZES, offsets
from bayesmorph.kernels.compiler import Array

# By the number of axes. A cell holds 64 pixels, and at the coarsest scale still 2 along each axis.
CELL_SIDE = {2: 8, 3: 4}
SCALES = {2: 3, 3: 2}


def texture_cell(spacing: Spacing, ndim: int) -> Triple:
    return cell_sides(CELL_SIDE[ndim], spacing, ndim)


def directions(ndim: int) -> tuple[Triple, ...]:
    """One of each two opposite steps to a pixel that shares a side or an edge."""
    steps = offsets(SIZES[ndim][1])
    return steps[len(steps) // 2 :]


def energies(image: Array, cell: Triple, ndim: int) -> Array:
    """The mean absolute differences of a float32 (z, y, x) image, as (scales × directions, cells...).

    NaN marks a masked pixel, and a cell without a pair. A cell depends on itself and those that touch it.
    """
    found = []
    for scale in range(SCALES[ndim]):
        if scale:
            z, y, x = (min(side, 2) for side in cell)
            image, cell = pooled(image, (z, y, x)), (cell[0] // z, cell[1] // y, cell[2] // x)
        found += [pooled(image, cell, step) for step in directions(ndim)]
    return np.array(found)
