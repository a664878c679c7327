"""Texture: how much neighbouring pixels differ, in each direction and at a few scales, cell by cell."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from bayesmorph.core.cells import cell_sides, grid_shape, pool_differences, pooled
from bayesmorph.core.image import Spacing, Window
from bayesmorph.core.neighbourhoods import SIZES, offsets
from bayesmorph.core.points import as_bands
from bayesmorph.core.smoothing import smooth
from bayesmorph.kernels.compiler import Array, Triple
from bayesmorph.methods.shared.features import Features, Stabiliser
from bayesmorph.methods.shared.schema import CLASSES, Number, Numbers, Size, stored

# By the number of axes. A cell holds 64 pixels, and at the coarsest scale still 2 along each axis.
CELL_SIDE = {2: 8, 3: 4}
SCALES = {2: 3, 3: 2}
HALO_CELLS = 4  # one for the differences, two for the smoothing and one for the interpolation
_ENERGIES = Size(1, 64, "energies")


def texture_cell(spacing: Spacing, ndim: int) -> Triple:
    return cell_sides(CELL_SIDE[ndim], spacing, ndim)


def directions(ndim: int) -> tuple[Triple, ...]:
    """Return one of each two opposite steps to a pixel that shares a side or an edge."""
    steps = offsets(SIZES[ndim][1])
    return steps[len(steps) // 2 :]


def count_energies(ndim: int) -> int:
    """Return how many `energies` a cell has."""
    return SCALES[ndim] * len(directions(ndim))


def energies(image: Array, cell: Triple, ndim: int) -> Array:
    """Return a float32 (z, y, x) image's mean absolute differences, as (scales × directions, cells...).

    NaN marks a masked pixel, and a cell without a pair. A cell depends on itself and those that touch it.
    """
    steps = np.array(directions(ndim))
    found = np.empty((SCALES[ndim], len(steps), *grid_shape(image.shape, cell)), np.float32)
    for scale in range(SCALES[ndim]):
        if scale:
            z, y, x = (min(side, 2) for side in cell)
            image = pooled(image, (z, y, x))
            cell = cell[0] // z, cell[1] // y, cell[2] // x
        pool_differences(image, cell, steps, found[scale])
    return found.reshape(-1, *found.shape[2:])


def masked_image(flat: Array, window: Window, low: float = -np.inf, high: float = np.inf) -> Array:
    """Return a flat float32 feature as (z, y, x), changed in place: within limits, and NaN where masked."""
    image = flat[: math.prod(window.shape)].reshape(window.shape)
    image.clip(np.float32(low), np.float32(high), out=image)
    if window.valid is not None:
        image[~window.valid] = np.nan
    return image


def smoothed_logs(found: Array, floor: Array, ndim: int) -> Array:
    """Return log(energy + floor), averaged over the cells around that have one; NaN where none does."""
    zeros = np.zeros(len(floor))
    out = np.empty_like(found)
    missing = np.isnan(found)
    # The features' kernel takes the logs: log(1 + energy / floor) + log(floor).
    shifted_log = Stabiliser("shifted-log", np.array([zeros, floor]))
    curve = Features((shifted_log,), centre=-np.log(floor), scale=np.ones(len(floor)), floor=zeros)
    logs = as_bands(curve.of_values(found.reshape(len(found), -1)), found.shape[1:])
    if not missing.any():
        smooth(logs, None, 1.0, (1.0, 1.0, 1.0), ndim, out)
        return out
    smooth(np.where(missing, np.float32(0), logs), None, 1.0, (1.0, 1.0, 1.0), ndim, out)
    weights = np.empty_like(out)
    smooth((~missing).astype(np.float32), None, 1.0, (1.0, 1.0, 1.0), ndim, weights)
    return np.divide(out, weights, out=np.full_like(out, np.nan), where=weights > 0)


@stored("texture_scores")
@dataclass(frozen=True, eq=False)
class Texture:
    """features = matrix @ (smoothed log(energies + floor) - centre), of a brightness from `low` to `high`.

    A missing energy counts as typical.
    """

    low: Annotated[float, Number(-1e9, 1e9)]
    high: Annotated[float, Number(-1e9, 1e9)]
    floor: Annotated[Array, Numbers((_ENERGIES,), 1e-30, 1e9)]
    centre: Annotated[Array, Numbers((_ENERGIES,), -1e3, 1e3)]
    matrix: Annotated[Array, Numbers((CLASSES, _ENERGIES), -1e20, 1e20)]

    def __call__(self, brightness: Array, window: Window, ndim: int) -> Array:
        """Return the features of a window's cells."""
        cell = texture_cell(window.spacing, ndim)
        found = energies(masked_image(brightness, window, self.low, self.high), cell, ndim)
        logs = smoothed_logs(found, self.floor, ndim)
        centre = self.centre.astype(np.float32)
        np.copyto(logs, centre.reshape(-1, 1, 1, 1), where=np.isnan(logs))
        return as_bands(self._projection.of_values(logs.reshape(len(logs), -1)), logs.shape[1:])

    @cached_property
    def _projection(self) -> Features:
        ones = np.ones(len(self.centre))
        return Features((), self.centre, ones, ones).projected(self.matrix)
