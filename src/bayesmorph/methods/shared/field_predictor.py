"""The predictor of `meanfield` and `auto`: correct the features, then solve the hidden Potts field."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from bayesmorph.core.image import Image, Window, whole
from bayesmorph.core.mosaic import SITE_SMOOTHING, draw_mosaic
from bayesmorph.core.points import as_bands, smoothed_points
from bayesmorph.core.sample import used_pixels
from bayesmorph.core.smoothing import radii
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared import rims
from bayesmorph.methods.shared.feature_sample import FeatureSample
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.field import PottsField
from bayesmorph.methods.shared.gaussians import Gaussians
from bayesmorph.methods.shared.outliers import Outliers
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.schema import Facts, IfAbsent, Number, StoredAs, Whole, require, stored
from bayesmorph.methods.shared.shading import Illumination, Shading
from bayesmorph.methods.shared.shading_estimation import ShadingEstimator, scene_checksum


def field_tile(features: int, classes: int, depth: int) -> int:
    """Return the pixels in a tile. A volume's, with a halo of some `depth`, gets more, as more is halo."""
    planes = max(features, classes // 4)  # of floats; a class's evidence takes a byte
    if not depth:
        return (1 << 20) // planes
    return min((1 << 22) // max(1, planes // 2), max(1 << 20, (24 * depth) ** 3))


@stored("hidden_potts", role="predictor", verb="segment")
@dataclass(frozen=True, eq=False)
class FieldPredictor(Predictor):
    """In order: `outliers` are levelled, the `shading` is taken off, the features are
    smoothed by `smoothing` pixels, the `field` is solved, and false `rims` are dissolved.

    The blur is cut off at any `blur_radius`, as it is in models that were saved without that field.
    """

    features: Features
    gaussians: Gaussians
    field: Annotated[PottsField, StoredAs("prior")]
    outliers: Outliers | None = None
    shading: Shading | None = None
    smoothing: Annotated[float, Number(0, 4)] = 0.0
    rims: Annotated[bool, StoredAs("dissolve_rims")] = False
    blur_radius: Annotated[int | None, Whole(1, 100), IfAbsent(4)] = None

    def check_stored(self, facts: Facts) -> None:
        is_fine = not self.rims or facts["classes"] <= rims.MOST_CLASSES
        require(is_fine, f"can dissolve rims among at most {rims.MOST_CLASSES} classes")

    def tiling(self, image: Image) -> Tiling:
        extra = (self.outliers is not None) + rims.WIDTH * self.rims
        blur = radii(self.smoothing, image.spacing, image.ndim, self.blur_radius)
        z, y, x = (sweeps + radius + extra for sweeps, radius in zip(self.field.halo, blur, strict=True))
        z *= image.ndim - 2
        # A blur needs a copy, and two threads' tiles have to share the last cache.
        planes = len(self.features.floor) + any(blur)
        pixels = field_tile(planes, len(self.gaussians), z)
        return Tiling((z, y, x), pixels=min(pixels, (1 << 23) // image.n_bands))

    def adapted(self, image: Image) -> "FieldPredictor":
        """Return the same predictor with the shading of another image."""
        if self.shading is None:
            return self
        scene = scene_checksum(image)
        if scene == self.shading.scene:
            return self
        used = used_pixels(image, 1024).places
        if not len(used):
            return self
        sigma = max(self.smoothing, SITE_SMOOTHING[image.ndim])
        mosaic = draw_mosaic(image, sigma, used, self.blur_radius)
        points = replace(self, shading=None).corrected(mosaic.window)
        sample = FeatureSample(mosaic.window, image.ndim, self.features, points, mosaic.pixels)
        sample = sample.smoothed(sigma, self.blur_radius)
        estimator = ShadingEstimator(image, mosaic, sample.clipped().at_sites)
        shading = estimator.refit(self.shading, self.gaussians.means, self.gaussians.weights)
        return replace(self, shading=replace(shading, scene=scene))

    @property
    def illumination(self) -> Illumination | None:
        level = self.gaussians.weights @ self.gaussians.means / self.gaussians.weights.sum()
        return None if self.shading is None else Illumination(self.features, self.shading, level)

    def reduced(self) -> "FieldPredictor":
        """Return the predictor on the K - 1 directions in which classes of one covariance differ."""
        classes = self.gaussians
        if max(1, len(classes) - 1) >= classes.means.shape[1] or self.outliers or self.shading:
            return self
        matrix = classes.discriminants()
        return replace(self, features=self.features.projected(matrix), gaussians=classes.projected(matrix))

    @cached_property
    def _densities(self) -> Gaussians:
        return self.gaussians.unweighted()

    @cached_property
    def _intermediates(self) -> Array:
        return rims.intermediates(self.gaussians.means)

    def corrected(self, window: Window, corners: Array | None = None) -> Array:
        """Return the features without outliers and shading. `corners` places a mosaic's patches."""
        points = self.features(window)
        if self.outliers is not None:
            self.outliers.level(as_bands(points, window.shape), window.valid)
        if self.shading is not None:
            corners = np.array([window.origin]) if corners is None else corners
            self.shading.remove(as_bands(points, window.shape), corners)
        return points

    def points(self, window: Window, corners: Array | None = None) -> Array:
        """Return the corrected features after the blur, which are what the classes describe."""
        points = self.corrected(window, corners)
        return smoothed_points(points, window, self.smoothing, self.field.ndim, self.blur_radius)

    def _without_rims(self, ids: Array, points: Array) -> Array:
        return rims.dissolved(ids, points, self.gaussians.means, self._intermediates)

    def label(self, window: Window, out: Array) -> None:
        points = self.points(window)
        if self.rims:
            ids = np.empty(window.shape, np.uint8)
            self.field.solve(points, self._densities, window, whole(window.shape), ids)
            out[...] = self._without_rims(ids, points)[window.core]
        else:
            self.field.solve(points, self._densities, window, window.core, out)

    def probabilities(self, window: Window) -> Array:
        points = self.points(window)
        ids, scores = self.field.posterior(points, self._densities, window, whole(window.shape))
        if self.rims:
            # A rim's pixel passes its probability to the class that it joins.
            joined = self._without_rims(ids, points)
            moved = np.nonzero(joined != ids)
            old = (ids[moved] - 1, *moved)
            new = (joined[moved] - 1, *moved)
            scores[old], scores[new] = scores[new], scores[old] + 1e-3
        return self.field.probabilities(scores[:, *window.core])
