"""The sample that every proposal is made and judged on."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmorph.core.image import Image
from bayesmorph.core.mosaic import SITE_SMOOTHING, Mosaic, draw_mosaic
from bayesmorph.core.sample import draw_patches, spread, thinned
from bayesmorph.core.smoothing import radii
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto.constants import NOISY, NOISY_BANDS, PAIRS
from bayesmorph.methods.published.meanfield import PATCHES, SAMPLE_PIXELS, probes
from bayesmorph.methods.shared.feature_sample import FeatureSample
from bayesmorph.methods.shared.features import MOST_FEATURES, Features
from bayesmorph.methods.shared.field_predictor import FieldPredictor
from bayesmorph.methods.shared.outliers import Outliers, despike, has_spikes, spike_height
from bayesmorph.methods.shared.shading import Shading
from bayesmorph.methods.shared.shading_estimation import scene_checksum


@dataclass(frozen=True, eq=False)
class Sites:
    """A mosaic with room for a blur of `smoothing` pixels, as `measured`. `has_spikes` has them levelled."""

    image: Image
    mosaic: Mosaic
    smoothing: float
    measured: FeatureSample
    _calm: FeatureSample
    has_spikes: bool

    @classmethod
    def draw(cls, image: Image, features: Features, used: Array, outliers: bool | None) -> "Sites":
        """`used` holds the flat places of some pixels that are not masked."""
        for smoothing in SITE_SMOOTHING[image.ndim], 2 * SITE_SMOOTHING[image.ndim]:
            mosaic = draw_mosaic(image, smoothing, used)
            measured = FeatureSample.of(mosaic.window, image.ndim, features, mosaic.pixels, PAIRS)
            # Noise in each of several bands hides less.
            calm = measured.calmed()
            if calm.noise_share < min(NOISY * len(features.floor), NOISY_BANDS):
                break
        is_spiky = has_spikes(measured) if outliers is None else outliers
        return cls(image, mosaic, smoothing, measured, calm, is_spiky)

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
        points, (low, high) = sample.at_sites, sample.limits
        margin, is_beyond = (high - low) / 3, ((points < low[:, None]) | (points > high[:, None])).any(axis=0)
        for label in np.bincount(ids[is_beyond]).nonzero()[0]:
            middle = np.median(points[:, ids == label], axis=1)
            low, high = np.minimum(low, middle - margin), np.maximum(high, middle + margin)
        beyond = np.maximum(low - sample.extremes[0], sample.extremes[1] - high)
        height = spike_height(sample) if self.has_spikes else 0.0
        outliers = Outliers(height, low.astype(float), high.astype(float))
        return sample.within(low, high), outliers, self.has_spikes or bool((beyond > high - low).any())

    def neighbours(self, distance: float) -> tuple[Array, Array]:
        """The nearest pairs of sites that are about that many pixels apart, or more."""
        return self.mosaic.neighbours(math.ceil(distance * self.mosaic.grid[2] / self.image.shape[2]))

    def twins(self, features: Features, shading: Shading | None, distance: int) -> tuple[Array, Array]:
        """The blurred features at a few sites, and that many pixels along their rows."""
        (z, y, x), image = self.mosaic.sites, self.image
        rows, columns = (np.arange(0, len(each), 2) for each in (y, x))
        both = x[columns, None] + (0, distance)
        both[both >= image.shape[2]] -= 2 * distance
        reach = radii(self.smoothing, image.spacing, image.ndim)
        mosaic = Mosaic.around(image, (z, y[rows], both.ravel()), reach)
        sample = FeatureSample.of(mosaic.window, image.ndim, features, mosaic.pixels)
        points = sample.blurred_sites(self.smoothing)
        # Twins are cells 2 i and 2 i + 1, of which either may be masked.
        firsts = np.flatnonzero(mosaic.cells[:-1] ^ mosaic.cells[1:] == 1)
        cells = np.arange(math.prod(self.mosaic.grid)).reshape(self.mosaic.grid)[:, rows[:, None], columns]
        own = cells.reshape(-1)[mosaic.cells[firsts] // 2]
        first, second = (points.take(firsts + end, axis=1) for end in (0, 1))
        return (shading.without(first, own), shading.without(second, own)) if shading else (first, second)

    def even(self, points: Array, shading: Shading | None) -> Array:
        """The sites' points without any shading."""
        cells = None if self.mosaic.window.valid is None else self.mosaic.cells
        return points if shading is None else shading.without(points, cells)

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
        return self.despiked(self.measured.features).calmed() if self.has_spikes else self._calm

    @property
    def blurred(self) -> Array:
        """Its sites after the blur."""
        return self.plain.blurred_sites(self.smoothing)

    @cached_property
    def _blurred_and_paired(self) -> Array:
        """The measurements at the blurred sites, and then at each end of the pairs two apart."""
        points = np.concatenate([self.blurred, *self.plain.paired(2)], axis=1)
        return self.plain.features.moved(None, points.astype(np.result_type(self.values, points), copy=False))

    def converted(self, features: Features) -> tuple[Array, Array]:
        """The blurred sites in other `features`, and the steps of those pairs. It spares the mosaic."""
        points = features.of_values(self._blurred_and_paired)
        sites, pairs = len(self.plain.sites), len(self.plain.pairs(2).sites)
        first, second = (points[:, start : start + pairs] for start in (sites, sites + pairs))
        return np.ascontiguousarray(points[:, :sites]), second - first

    @cached_property
    def ranked(self) -> Array:
        """Each band of the `values` in order."""
        some = self.values if len(self.values) <= MOST_FEATURES else thinned(self.values, 2048)
        floats = some.astype(np.result_type(some, np.float32), order="C")  # which sort quickest
        return np.sort(floats, axis=1)

    @cached_property
    def values(self) -> Array:
        """The measurements at the sites."""
        return self.mosaic.window.at(self.mosaic.pixels)
