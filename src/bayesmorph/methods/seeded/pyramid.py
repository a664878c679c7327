"""A pyramid of features: the bands, and the shape and texture of the first, at each of several scales.

Each level halves the one below. With windows aligned to the coarsest cell, it is the same in every tiling.
Saved networks hold a weight for each plane, so what the planes hold is part of the models' format.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal

import numpy as np

from bayesmorph.core.cells import cell_sides, grid_shape, pooled
from bayesmorph.core.image import Image, Triple, Window
from bayesmorph.core.neighbourhoods import Border
from bayesmorph.core.points import as_bands
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels import pyramid
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared import texture
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.schema import FEATURES, Facts, Ndim, Numbers, Whole, require, stored

Kind = Literal["pixel", "value", "shape", "texture"]
MOST_LEVELS = {2: 5, 3: 3}
SHAPE_LEVELS = 4
SHAPES = 3  # curvature, which shows blobs; its anisotropy, which shows ridges; and slope, which shows edges
QUIET = 0.01  # added before the log of an energy: a byte's rounding, as the bulk of a band spans 4
THICK = 1.5  # a slice that is this many cells thick is no neighbour
REACH = 3  # of the coarsest cells: one to interpolate, one to smooth, and one for all the levels below
LARGEST_WEIGHT = 1e9  # in a model file: times the largest feature, twice over, it is still finite


@lru_cache
def kinds(bands: int, ndim: int) -> tuple[tuple[Kind, ...], ...]:
    """What each plane of each level holds."""
    textures = texture.SCALES[ndim] * len(texture.directions(ndim))
    levels: list[dict[Kind, int]] = [
        {
            "pixel": 0 if level else bands,
            "value": bands if level else 1,
            "shape": SHAPES * (level < SHAPE_LEVELS),
            "texture": textures * (2**level >= texture.CELL_SIDE[ndim]),
        }
        for level in range(MOST_LEVELS[ndim])
    ]
    return tuple(tuple(kind for kind, count in level.items() for _ in range(count)) for level in levels)


@lru_cache
def _binomial(axes: int) -> tuple[Array, Array]:
    moves = np.array(list(itertools.product((-1, 0, 1), repeat=axes)))
    return moves, (0.5 ** (axes + np.abs(moves).sum(axis=1))).astype(np.float32)


class Level(Border):
    """`planes` has a flat row for each feature, with a border around cells of `shape`.

    A `cell` is so many pixels.
    """

    def __init__(self, index: int, count: int, window: Window, ndim: int) -> None:
        spacing = window.spacing
        self.cell = cell_sides(2**index, spacing, ndim)
        self.shape = grid_shape(window.shape, self.cell)
        super().__init__(self.shape, ndim)
        self.planes = np.empty((count, self.length), np.float32)
        thinnest = min(spacing[3 - ndim :])
        near = [axis for axis in range(3 - ndim, 3) if spacing[axis] < THICK * 2**index * thinnest]
        self._near_steps = np.take(self.steps, near)

    def factor_to(self, coarser: "Level") -> Triple:
        z, y, x = (large // small for large, small in zip(coarser.cell, self.cell, strict=True))
        return z, y, x

    def bordered(self, values: Sequence[Array] | Array, out: Array | None = None) -> Array:
        """(z, y, x) arrays as planes, with NaN around them."""
        out = np.empty((len(values), self.length), np.float32) if out is None else out
        self.fill_border(out, np.nan)
        for plane, each in zip(self.inside(out), values, strict=True):
            plane[...] = each
        return out

    def soften(self, planes: Array, out: Array) -> Array:
        """Smooth by (1, 2, 1) along each axis, which also fills the cells beside those that have a value."""
        moves, weights = _binomial(len(self._near_steps))
        pyramid.soften(planes, self.margin, moves @ self._near_steps, weights, out)
        return self.inside(out)

    def differentiate(self, plane: Array, out: Array) -> None:
        pyramid.derivatives(plane, self.margin, self._near_steps, out)

    def at(self, pixels: Array) -> Array:
        """The planes, interpolated at (3, n) pixels of the window, as (planes, n)."""
        at, weights = np.full((1, pixels.shape[1]), self.margin), np.ones((1, pixels.shape[1]), np.float32)
        for pixel, side, length, step in zip(pixels, self.cell, self.shape, self.steps, strict=True):
            if side == 1:
                at = at + pixel * step
                continue
            exact = np.minimum(np.maximum((pixel + 0.5) / side - 0.5, 0), length - 1)
            below = exact.astype(int)
            share = (exact - below).astype(np.float32)
            at = np.concatenate([at + below * step, at + np.minimum(below + 1, length - 1) * step])
            weights = np.concatenate([weights * (1 - share), weights * share])
        return np.asarray(np.einsum("pcn,cn->pn", self.planes.take(at, axis=1), weights))


@stored("pyramid")
@dataclass(frozen=True, eq=False)
class Pyramid:
    """So many `levels` of the `features`. Those are held between `low` and `high`, so no outlier spreads."""

    features: Features
    low: Annotated[Array, Numbers((FEATURES,), -LARGEST_WEIGHT, LARGEST_WEIGHT)]
    high: Annotated[Array, Numbers((FEATURES,), -LARGEST_WEIGHT, LARGEST_WEIGHT)]
    ndim: Ndim
    levels: Annotated[int, Whole(2, max(MOST_LEVELS.values()))]

    def check_stored(self, facts: Facts) -> None:
        require(self.levels <= MOST_LEVELS[self.ndim], "has too many levels")
        require((self.low <= self.high).all(), "has a low above its high")

    @property
    def kinds(self) -> tuple[tuple[Kind, ...], ...]:
        return kinds(len(self.low), self.ndim)[: self.levels]

    def tiling(self, image: Image, pixels: int) -> Tiling:
        cell = cell_sides(2 ** (self.levels - 1), image.spacing, self.ndim)
        z, y, x = (REACH * side for side in cell)
        return Tiling((z * (self.ndim - 2), y, x), cell, pixels)

    def __call__(self, window: Window) -> list[Level]:
        """The levels, finest first. They are finite wherever a used pixel is interpolated from."""
        bands = as_bands(self.features(window), window.shape)
        for band, low, high in zip(bands, self.low.tolist(), self.high.tolist(), strict=True):
            band.clip(low, high, out=band)
        if window.valid is not None:
            np.copyto(bands, np.nan, where=~window.valid)
        levels = [Level(index, len(held), window, self.ndim) for index, held in enumerate(self.kinds)]
        values, energies = bands, np.empty(0)
        for finer, level, held in zip([None, *levels], levels, self.kinds, strict=False):
            smooth = level.planes[held.index("value") :][: held.count("value")]
            if finer is None:
                level.soften(level.bordered(bands, level.planes[: len(bands)])[:1], smooth)
            else:
                values = level.soften(level.bordered(_halved(values, finer, level)), smooth)
            if "shape" in held:
                level.differentiate(smooth[0], level.planes[held.index("shape") :])
            if finer and "texture" in held:
                logs = (
                    _halved(energies, finer, level) if len(energies) else self._log_energies(bands[0], level)
                )
                energies = level.soften(level.bordered(logs), level.planes[held.index("texture") :])
        for level, held in zip(levels, self.kinds, strict=True):
            # A single row, or a lone pixel, has no pairs in some directions.
            textures = level.planes[len(held) - held.count("texture") :]
            textures[np.isnan(textures)] = math.log(QUIET)
        return levels

    def _log_energies(self, band: Array, level: Level) -> list[Array]:
        return list(np.log(texture.energies(band, level.cell, self.ndim) + np.float32(QUIET)))


def _halved(values: Array, finer: Level, level: Level) -> list[Array]:
    return [pooled(np.ascontiguousarray(plane), finer.factor_to(level)) for plane in values]
