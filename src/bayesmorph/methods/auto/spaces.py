"""The feature spaces in which classes are looked for."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto import constants as c
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.auto.stabilising import stabilised
from bayesmorph.methods.shared.clusters import Clusterer
from bayesmorph.methods.shared.features import MOST_FEATURES, Features
from bayesmorph.methods.shared.separation import covariance, principal_axes, variance, whitening
from bayesmorph.methods.shared.shading import Shading
from bayesmorph.methods.shared.shading_estimation import ShadingEstimator
from bayesmorph.methods.shared.texture import Texture


@dataclass(frozen=True, eq=False)
class Space:
    """The (features, n) `points` to cluster, and the `parts` that lead to them."""

    features: Features
    points: Array
    parts: tuple[str, ...] = ()
    shading: Shading | None = None
    texture: Texture | None = None
    shading_variance: float = 0.0

    @cached_property
    def covariance(self) -> Array:
        return covariance(self.points)

    def whitened(self, steps: Array) -> list["Space"]:
        """Itself; and for several features, the space in which the noise of those `steps` is round."""
        if len(self.points) == 1:
            return [self]
        return [self, self.projected(whitening(steps, self.covariance, self.features.floor), "whitened")]

    def projected(self, matrix: Array, part: str) -> "Space":
        points, features = np.dot(matrix.astype(np.float32), self.points), self.features.projected(matrix)
        return replace(self, features=features, points=points, parts=(*self.parts, part))

    def grey(self) -> "Space":
        return self.projected(principal_axes(self.covariance)[:1], "grey") if len(self.points) > 1 else self

    def without(self, shading: Shading, sites: Sites) -> "Space":
        parts = (*self.parts, shading.kind, *["gain"] * (shading.black is not None))
        points = sites.even(self.points, shading)
        return replace(
            self, points=points, shading=shading, parts=parts, shading_variance=variance(self.points - points)
        )

    @cached_property
    def clusterer(self) -> Clusterer:
        return Clusterer(
            self.points, np.full(len(self.points), 1e-6) if self.texture else resolution(self.features)
        )


def resolution(features: Features) -> Array:
    """The rounding. Among a few bands, a whole step of it and the camera's own error, which would cluster."""
    if not 1 < len(features.centre) <= MOST_FEATURES:
        return features.floor
    bands = 1 if features.matrix is None else np.square(features.matrix).sum(axis=1)
    variances: Array = 12 * features.floor + c.COLOUR_RESOLUTION * bands
    return variances


def curved(sites: Sites, curve: str, components: int | None) -> Features:
    """The features after a "root" or a "log"."""
    return stabilised(sites.ranked, curve).compact(sites.values, components)


class Shader:
    """Takes a shading off a space."""

    def __init__(self, sites: Sites, space: Space) -> None:
        self.space, self._sites = space, sites
        self._estimator = ShadingEstimator(sites.image, sites.mosaic, space.points)
        self._trends: dict[tuple[str, bool, float], Space] = {}

    def without_trend(self, kind: str, is_gain: bool = False, least_width: float = 0.0) -> Space:
        """As if all sites were one class. The shading is an offset or a gain."""
        key = kind, is_gain, least_width * (kind != "broad")
        if key not in self._trends:
            self._trends[key] = self.space.without(self._estimator.trend(*key), self._sites)
        return self._trends[key]

    def quadratic_variance(self) -> float:
        return self._estimator.quadratic_variance()

    def without_shading(self, kind: str, is_gain: bool, classes: int, least_width: float) -> Space:
        """Under that many classes."""
        start = self.without_trend(kind, is_gain, least_width)
        if classes == 1:
            return start
        shading, clusters = start.shading, start.clusterer.most_clustered(classes)
        assert shading is not None
        if kind == "broad":
            flat = self.space.clusterer.most_clustered(classes)
            if flat.separation.gain > clusters.separation.gain:
                # The trend has followed the objects, such as a brain that is bright in its middle.
                shading, clusters = replace(shading, grid=np.full_like(shading.grid, is_gain)), flat
        found = self._estimator.settle(shading, clusters.centres)
        return self.space.without(found.shading, self._sites)
