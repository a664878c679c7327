"""A pyramid of features: the bands, and the shape and texture of some, at each of several scales.

Each level halves the one below. With windows aligned to the coarsest cell, it is the same in every tiling.
Saved networks hold a weight for each plane, so what the planes hold is part of the models' format.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Annotated, Literal, NamedTuple

import numpy as np

from bayesmorph.core.cells import cell_sides, grid_shape, pooled
from bayesmorph.core.image import Image, Window
from bayesmorph.core.neighbourhoods import Border
from bayesmorph.core.points import as_bands
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels import pyramid
from bayesmorph.kernels.compiler import Array, Triple
from bayesmorph.methods.shared import texture
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.schema import FEATURES, Facts, IfAbsent, Ndim, Numbers, Whole, require, stored

Kind = Literal["pixel", "value", "curvature", "anisotropy", "slope", "texture"]
SHAPES: tuple[Kind, ...] = ("curvature", "anisotropy", "slope")  # these show blobs, ridges and edges
MOST_LEVELS = {2: 6, 3: 3}  # by the number of axes; each further one would double the halo
SHAPE_LEVELS, TEXTURE_LEVELS = 4, 5
QUIET = 0.01  # added before the log of an energy: a byte's rounding, as the bulk of a band spans 4
THICK = 1.5  # a slice that is this many cells thick is no neighbour
REACH = 3  # of the coarsest cells: one to interpolate, one to smooth, and one for all the levels below
LARGEST_WEIGHT = 1e9  # in a model file: times the largest feature, twice over, it is still finite
TILE_VALUES = {2: 1 << 24, 3: 1 << 25}  # float32 in a tile's planes; in a volume more of them are halo


class Plane(NamedTuple):
    """What one feature measures, on which level, and in which band."""

    kind: Kind
    level: int
    band: int


@lru_cache
def _binomial(axes: int) -> tuple[Array, Array]:
    """Return the moves to a cell's neighbours and itself, and their weights under a (1, 2, 1) filter."""
    moves = np.array(list(itertools.product((-1, 0, 1), repeat=axes)))
    return moves, (0.5 ** (axes + np.abs(moves).sum(axis=1))).astype(np.float32)


class Level(Border):
    """One level of a window's pyramid. `planes` has a flat row for each feature.

    A row holds cells of `shape`, with a border around them. A `cell` is so many pixels.
    """

    def __init__(self, held: Sequence[Plane], window: Window, ndim: int) -> None:
        side = 2 ** held[0].level
        self.cell = cell_sides(side, window.spacing, ndim)
        self.shape = grid_shape(window.shape, self.cell)
        super().__init__(self.shape, ndim)
        self.planes = np.empty((len(held), self.length), np.float32)
        self._kinds = [plane.kind for plane in held]
        thinnest = min(window.spacing[3 - ndim :])
        near = [axis for axis in range(3 - ndim, 3) if window.spacing[axis] < THICK * side * thinnest]
        self._near_steps = np.take(self.steps, near)

    def rows(self, *kinds: Kind) -> Array:
        """Return a view of the planes of these kinds, which lie together. It is empty if there are none."""
        found = [row for row, kind in enumerate(self._kinds) if kind in kinds]
        return self.planes[found[0] : found[-1] + 1] if found else self.planes[:0]

    def factor_to(self, coarser: "Level") -> Triple:
        """Return how many of this level's cells make up one of a coarser level's, along z, y and x."""
        z, y, x = (large // small for large, small in zip(coarser.cell, self.cell, strict=True))
        return z, y, x

    def write(self, values: Sequence[Array] | Array, out: Array) -> None:
        """Fill some planes with (z, y, x) arrays, and their borders with NaN."""
        self.fill_border(out, np.nan)
        for plane, each in zip(self.inside(out), values, strict=True):
            plane[...] = each

    def write_smoothed(self, values: Sequence[Array] | Array, out: Array) -> None:
        """Fill some planes with (z, y, x) arrays after `soften`."""
        rough = np.empty_like(out)
        self.write(values, rough)
        self.soften(rough, out)

    def soften(self, planes: Array, out: Array) -> None:
        """Smooth by (1, 2, 1) along each axis, which also fills the cells beside those that have a value."""
        moves, weights = _binomial(len(self._near_steps))
        pyramid.soften(planes, self.margin, moves @ self._near_steps, weights, out)

    def halved(self, kind: Kind, coarser: "Level") -> list[Array]:
        """Return the means of the planes of one kind over the cells of a coarser level."""
        factor = self.factor_to(coarser)
        return [pooled(np.ascontiguousarray(plane), factor) for plane in self.inside(self.rows(kind))]

    def differentiate(self) -> None:
        """Fill the planes of shape, if there are any, from those of the smoothed values."""
        shapes = self.rows(*SHAPES).reshape(-1, len(SHAPES), self.length)
        for values, out in zip(self.rows("value"), shapes, strict=False):
            pyramid.derivatives(values, self.margin, self._near_steps, out)

    def at(self, pixels: Array) -> Array:
        """Return the planes, interpolated at (3, n) pixels of the window, as (planes, n)."""
        corners = np.full((1, pixels.shape[1]), self.margin)
        weights = np.ones(corners.shape, np.float32)
        for pixel, side, length, step in zip(pixels, self.cell, self.shape, self.steps, strict=True):
            if side == 1:
                corners = corners + pixel * step
                continue
            exact = np.minimum(np.maximum((pixel + 0.5) / side - 0.5, 0), length - 1)
            below = exact.astype(int)
            above = np.minimum(below + 1, length - 1)
            share = (exact - below).astype(np.float32)
            corners = np.concatenate([corners + below * step, corners + above * step])
            weights = np.concatenate([weights * (1 - share), weights * share])
        return np.asarray(np.einsum("pcn,cn->pn", self.planes.take(corners, axis=1), weights))


@stored("pyramid")
@dataclass(frozen=True, eq=False)
class Pyramid:
    """So many `levels` of the `features`, here called bands. The first `detailed` get shape and texture.

    The bands are held between `low` and `high`, so that no outlier spreads.
    """

    features: Features
    low: Annotated[Array, Numbers((FEATURES,), -LARGEST_WEIGHT, LARGEST_WEIGHT)]
    high: Annotated[Array, Numbers((FEATURES,), -LARGEST_WEIGHT, LARGEST_WEIGHT)]
    ndim: Ndim
    levels: Annotated[int, Whole(2, max(MOST_LEVELS.values()))]
    detailed: Annotated[int, Whole(1, FEATURES.most), IfAbsent(1)] = 1

    def check_stored(self, facts: Facts) -> None:
        require(self.levels <= MOST_LEVELS[self.ndim], "has too many levels")
        require(self.detailed <= len(self.low), "has detail for more bands than it has")
        require((self.low <= self.high).all(), "has a low above its high")

    @cached_property
    def by_level(self) -> list[list[Plane]]:
        """The planes of each level, finest first."""
        return [self._planes_of(level) for level in range(self.levels)]

    @cached_property
    def planes(self) -> list[Plane]:
        """All the planes, in the order of the features."""
        return [plane for level in self.by_level for plane in level]

    def _planes_of(self, level: int) -> list[Plane]:
        bands, detailed = range(len(self.low)), range(self.detailed)
        if level == 0:
            planes = [Plane("pixel", 0, band) for band in bands]
            planes += [Plane("value", 0, band) for band in detailed]
        else:
            planes = [Plane("value", level, band) for band in bands]
        if level < SHAPE_LEVELS:
            planes += [Plane(kind, level, band) for band in detailed for kind in SHAPES]
        if 2**level >= texture.CELL_SIDE[self.ndim] and level < TEXTURE_LEVELS:
            energies = texture.count_energies(self.ndim)
            planes += [Plane("texture", level, band) for band in detailed for _ in range(energies)]
        return planes

    def tiling(self, image: Image, classes: int = 0) -> Tiling:
        """Return the tiling for the pyramid, with room for the scores of so many classes beside it."""
        cell = cell_sides(2 ** (self.levels - 1), image.spacing, self.ndim)
        # If the coarsest level has shapes, their derivatives look one cell further.
        reach = REACH + 1 if self.levels <= SHAPE_LEVELS else REACH
        z, y, x = (reach * side for side in cell)
        values_of_a_pixel = 2 * len(self.by_level[0]) + classes + 4
        return Tiling((z * (self.ndim - 2), y, x), cell, TILE_VALUES[self.ndim] // values_of_a_pixel)

    def __call__(self, window: Window) -> list[Level]:
        """Return the levels, finest first. They are finite wherever a used pixel is interpolated from."""
        bands = as_bands(self.features(window), window.shape)
        for band, low, high in zip(bands, self.low.tolist(), self.high.tolist(), strict=True):
            band.clip(low, high, out=band)
        if window.valid is not None:
            np.copyto(bands, np.nan, where=~window.valid)

        levels = [Level(held, window, self.ndim) for held in self.by_level]
        finest = levels[0]
        finest.write(bands, finest.rows("pixel"))
        finest.soften(finest.rows("pixel")[: self.detailed], finest.rows("value"))
        for finer, level in itertools.pairwise(levels):
            if finer is finest:
                values = [pooled(band, finest.factor_to(level)) for band in bands]
            else:
                values = finer.halved("value", level)
            level.write_smoothed(values, level.rows("value"))
            if not len(level.rows("texture")):
                continue
            if len(finer.rows("texture")):
                level.write_smoothed(finer.halved("texture", level), level.rows("texture"))
            else:
                energies = [texture.energies(band, level.cell, self.ndim) for band in bands[: self.detailed]]
                level.write_smoothed(np.log(np.vstack(energies) + np.float32(QUIET)), level.rows("texture"))
        for level in levels:
            level.differentiate()
            # A single row, or a lone pixel, has no pairs in some directions.
            textures = level.rows("texture")
            textures[np.isnan(textures)] = math.log(QUIET)
        return levels

    def at(self, window: Window, pixels: Array) -> Array:
        """Return the features (n, planes) at (3, n) pixels of a window. A masked pixel's first is NaN."""
        return features_at(self(window), pixels)


def features_at(levels: list[Level], pixels: Array) -> Array:
    """Return the features (n, planes) of some levels, at (3, n) pixels of their window."""
    return np.ascontiguousarray(np.vstack([level.at(pixels) for level in levels]).T)
