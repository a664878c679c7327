"""The sample that every proposal is made and judged on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmorph.features.outliers import Outliers, despike, has_spikes, spike_height
from bayesmorph.features.sample import FeatureSample, limits
from bayesmorph.features.shading import Shading
from bayesmorph.features.shading_estimation import scene_checksum
from bayesmorph.features.transforms import Features
from bayesmorph.fitting.patches import PATCHES, SAMPLE_PIXELS, probes
from bayesmorph.grid.image import Image
from bayesmorph.grid.mosaic import SITE_SMOOTHING, Mosaic, draw_mosaic
from bayesmorph.grid.sample import draw_patches, spread
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto.constants import NOISY
from bayesmorph.predictors.field import FieldPredictor


@dataclass(frozen=True, eq=False)
class Sites:
    """A mosaic with room for a blur of `smoothing` pixels, as `measured`. `has_spikes` has them levelled."""

    image: Image
    mosaic: Mosaic
    smoothing: float
    measured: FeatureSample
    has_spikes: bool

    @classmethod
    def draw(cls, image: Image, features: Features, used: Array, outliers: bool | None) -> "Sites":
        """`used` holds the flat places of some pixels that are not masked."""
        for smoothing in SITE_SMOOTHING[image.ndim], 2 * SITE_SMOOTHING[image.ndim]:
            mosaic = draw_mosaic(image, smoothing, used)
            measured = FeatureSample.of(mosaic.window, image.ndim, features, mosaic.pixels)
            # Noise in each of several bands hides less.
            if measured.calmed().noise_share < NOISY * len(features.floor):
                break
        return cls(image, mosaic, smoothing, measured, has_spikes(measured) if outliers is None else outliers)

    @property
    def is_noisy(self) -> bool:
        return self.smoothing > SITE_SMOOTHING[self.image.ndim]

    def despiked(self, features: Features) -> FeatureSample:
        sample = (
            self.measured if features is self.measured.features else self.measured.with_features(features)
        )
        if self.has_spikes:
            height, sample = spike_height(sample), replace(sample, points=sample.points.copy())
            despike(sample.bands, sample.window.valid, height)
        return sample

    def levelled(self, features: Features, ids: Array) -> tuple[FeatureSample, Outliers, bool]:
        """The mosaic within limits that leave room for each class of the sites' `ids`, however far out.

        Also those limits, and whether they are worth a pass over the image, as for a dead row.
        """
        sample = self.despiked(features)
        points, (low, high) = sample.at_sites, limits(sample.at_sites)
        margin = (high - low) / 3
        for label in np.unique(ids[((points < low[:, None]) | (points > high[:, None])).any(axis=0)]):
            middle = np.median(points[:, ids == label], axis=1)
            low, high = np.minimum(low, middle - margin), np.maximum(high, middle + margin)
        beyond = np.maximum(low - sample.points.min(axis=1), sample.points.max(axis=1) - high)
        outliers = Outliers(spike_height(sample) * self.has_spikes, low.astype(float), high.astype(float))
        return sample.calmed((low, high)), outliers, self.has_spikes or bool((beyond > high - low).any())

    def even(self, points: Array, shading: Shading | None) -> Array:
        """The sites' points without any shading."""
        return points if shading is None else shading.without(points, self.mosaic.cells)

    def marked(self, shading: Shading | None) -> Shading | None:
        """The shading as that of this image, which then needs no new estimate."""
        return shading and replace(shading, scene=scene_checksum(self.image))

    def patches(self, predictor: FieldPredictor, ids: Array, share: float) -> FeatureSample:
        """A `share` of the usual patches, as a predictor corrects them. A rare class gets some more."""
        image, places = self.image, self.mosaic.places(self.image.shape)
        count, pixels = (round(usual[image.ndim] * share) for usual in (PATCHES, SAMPLE_PIXELS))
        rare = [places[ids == label] for label in np.flatnonzero(np.bincount(ids) * count < 4 * len(ids))]
        extra = [place for own in rare for place in own[spread(4, len(own))].tolist()]
        window, corners = (drawn := draw_patches(image, places, pixels, count, extra)).window, drawn.corners
        return FeatureSample(
            window, image.ndim, predictor.features, predictor.corrected(window, corners), probes(window)
        )

    @cached_property
    def plain(self) -> FeatureSample:
        """Without the extreme values that would take a class from the others."""
        return self.despiked(self.measured.features).calmed()

    @cached_property
    def blurred(self) -> FeatureSample:
        return self.plain.smoothed(self.smoothing)

    def converted(self, points: Array, features: Features) -> Array:
        """Points of the plain features in other `features`. That spares a pass over the whole mosaic."""
        values = self.plain.features.moved(None, points).astype(np.result_type(self.values, np.float32))
        return np.ascontiguousarray(features.of_values(values)[:, : points.shape[1]])

    @cached_property
    def values(self) -> Array:
        """The measurements at the sites."""
        return self.mosaic.window.at(self.mosaic.pixels)
