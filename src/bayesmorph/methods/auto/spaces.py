"""The feature spaces in which classes are looked for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmorph.features.sample import FeatureSample, principal_axes
from bayesmorph.features.shading import Shading
from bayesmorph.features.shading_estimation import ShadingEstimator
from bayesmorph.features.stabilising import hue, stabilised
from bayesmorph.features.texture import Texture
from bayesmorph.features.transforms import MOST_FEATURES, Features
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto import constants as c
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.stats.clusters import Clusterer


@dataclass(frozen=True, eq=False)
class Space:
    """The (features, n) `points` to cluster, their measured `values`, and the `parts` that lead to them."""

    features: Features
    points: Array
    values: Array
    parts: tuple[str, ...] = ()
    shading: Shading | None = None
    texture: Texture | None = None
    shading_variance: float = 0.0

    @classmethod
    def of(cls, sites: Sites, sample: FeatureSample, *parts: str) -> "Space":
        blurred = sites.blurred if sample is sites.plain else sample.smoothed(sites.smoothing)
        return cls(sample.features, blurred.at_sites, sites.values, parts)

    def projected(self, matrix: Array, part: str) -> "Space":
        points, features = np.dot(matrix.astype(np.float32), self.points), self.features.projected(matrix)
        return replace(self, features=features, points=points, parts=(*self.parts, part))

    def grey(self) -> "Space":
        return self.projected(principal_axes(self.points)[:1], "grey") if len(self.points) > 1 else self

    def without(self, shading: Shading, sites: Sites) -> "Space":
        parts = (*self.parts, shading.kind, *["gain"] * (shading.black is not None))
        points = shading.without(self.points, sites.mosaic.cells)
        variance = float((self.points - points).var(axis=1).sum())
        return replace(self, points=points, shading=shading, parts=parts, shading_variance=variance)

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


def curved(sites: Sites, curve: str, components: int | None) -> FeatureSample:
    """The mosaic after a "root" or a "log", or as it is for "none"."""
    if curve == "none":
        return sites.plain
    return sites.despiked(stabilised(sites.values, curve).compact(sites.values, components)).calmed()


def hue_space(sites: Sites) -> Space:
    return Space.of(sites, sites.despiked(hue(sites.values)).calmed(), "hue")


def shaded_spaces(
    sites: Sites, space: Space, kinds: list[tuple[str, bool]], classes: int, least_width: float = 0.0
) -> Iterator[Space]:
    """The space without each kind of shading, which is an offset or (true) a gain."""
    estimator = ShadingEstimator(sites.image, sites.mosaic, space.points)
    for kind, is_gain in kinds:
        shading = estimator.trend(kind, is_gain, least_width * (kind != "broad"))
        if classes > 1:
            start = space.without(shading, sites).clusterer.most_clustered(classes)
            shading = estimator.settle(shading, start.centres).shading
        yield space.without(shading, sites)
