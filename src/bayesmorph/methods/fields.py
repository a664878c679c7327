"""The rule of `meanfield` and `auto`: correct the features, then solve the hidden Potts field."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmorph.grid.image import Image, Window, whole
from bayesmorph.grid.sample import survey
from bayesmorph.grid.smoothing import radii, smooth
from bayesmorph.grid.tiles import Reach
from bayesmorph.kernels import filters
from bayesmorph.kernels.compiler import Array
from bayesmorph.models.features import Features, pad
from bayesmorph.models.field import Field
from bayesmorph.models.gaussians import Gaussians
from bayesmorph.models.outliers import Outliers
from bayesmorph.models.shading import POINTS, Cells, Shading

RIM_WIDTH = 3


def intermediates(means: Array) -> Array:
    """`[a, m, b]`, by id: whether a blend of classes a and b can pass for class m."""
    to_middle, across = means[None, :, None] - means[:, None, None], means[None, None] - means[:, None, None]
    span = np.maximum(np.square(across).sum(axis=-1), 1e-12)
    along = (to_middle * across).sum(axis=-1) / span
    aside = np.square(to_middle).sum(axis=-1) / span - along**2
    return np.pad((along > 0.05) & (along < 0.95) & (aside < 0.1), (1, 0))


def field_tile(features: int, classes: int, ndim: int) -> int:
    """The pixels in a tile. A volume's halo is a larger share, so it gets more."""
    return ((1 << 20) if ndim == 2 else (1 << 22)) // max(1, features // 2, classes // 16)


@dataclass(frozen=True, eq=False)
class FieldRule:
    """In order: `outliers` are levelled, the `shading` is taken off, the features are
    smoothed by `smoothing` pixels, the `field` is solved, and false `rims` are dissolved."""

    features: Features
    gaussians: Gaussians
    field: Field
    outliers: Outliers | None = None
    shading: Shading | None = None
    smoothing: float = 0.0
    rims: bool = False

    def reach(self, image: Image) -> Reach:
        extra = (self.outliers is not None) + RIM_WIDTH * self.rims
        blur = radii(self.smoothing, image.spacing, image.ndim)
        z, y, x = (sweeps + radius + extra for sweeps, radius in zip(self.field.halo, blur, strict=True))
        copies = 2 if self.smoothing or self.shading or self.outliers else 1
        pixels = field_tile(image.n_bands, len(self.gaussians), image.ndim) // copies
        return Reach((z * (image.ndim - 2), y, x), pixels=pixels)

    def adapted(self, image: Image) -> "FieldRule":
        """The same rule with the shading of another image."""
        if self.shading is None:
            return self
        found = survey(image, POINTS)
        points = self.features.of_values(found.values)[:, : len(found.places)]
        return self.shaded(Cells(image, self.within_bounds(points), found.places), self.shading.kind)

    def within_bounds(self, points: Array) -> Array:
        """Scattered points have no neighbours to show an outlier, so they are kept near the classes."""
        means, margin = self.gaussians.means, 4 * np.sqrt(self.gaussians.covariances.diagonal(0, 1, 2))
        return np.clip(points, (means - margin).min(axis=0)[:, None], (means + margin).max(axis=0)[:, None])

    def shaded(self, cells: Cells, kind: str) -> "FieldRule":
        classes = self.gaussians
        return replace(self, shading=cells.fit(kind, classes.means, classes.weights @ classes.means))

    @cached_property
    def _densities(self) -> Gaussians:
        return self.gaussians.unweighted()

    @cached_property
    def _intermediates(self) -> Array:
        return intermediates(self.gaussians.means)

    def _points(self, window: Window) -> Array:
        points, size = self.features(window), math.prod(window.shape)
        if self.outliers is None and self.shading is None and not self.smoothing:
            return points
        bands = np.ascontiguousarray(points[:, :size]).reshape(-1, *window.shape)
        if self.outliers is not None:
            bands = self.outliers.levelled(bands, window.used)
        if self.shading is not None:
            bands -= self.shading.over(window.origin, window.shape)
        flat = smooth(bands, window.valid, self.smoothing, window.spacing, self.field.ndim).reshape(
            len(bands), -1
        )
        return flat if flat.shape == points.shape else pad(flat)

    def _without_rims(self, ids: Array, points: Array) -> Array:
        filters.dissolve_rims(
            ids, points, self.gaussians.means, self._intermediates, RIM_WIDTH, out := ids.copy()
        )
        return out

    def label(self, window: Window, out: Array) -> None:
        points = self._points(window)
        if self.rims:
            self.field.solve(
                points, self._densities, window, whole(window.shape), ids := np.empty(window.shape, np.uint8)
            )
            out[...] = self._without_rims(ids, points)[window.core]
        else:
            self.field.solve(points, self._densities, window, window.core, out)

    def probabilities(self, window: Window) -> Array:
        points = self._points(window)
        ids, scores = self.field.posterior(points, self._densities, window, whole(window.shape))
        if self.rims:
            # A rim's pixel passes its probability to the class that it joins.
            joined = self._without_rims(ids, points)
            moved = np.nonzero(joined != ids)
            old, new = (ids[moved] - 1, *moved), (joined[moved] - 1, *moved)
            scores[old], scores[new] = scores[new], scores[old] + 1e-3
        return self.field.probabilities(scores[(slice(None), *window.core)])
