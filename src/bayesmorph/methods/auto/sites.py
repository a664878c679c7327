"""The sample on which the default finds and compares its candidates."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from bayesmorph.core.grid_pairs import GridPairs
from bayesmorph.core.image import Image
from bayesmorph.core.mosaic import SITE_SMOOTHING, Mosaic, draw_mosaic
from bayesmorph.core.sample import draw_patches, quantile, spread
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto.settings import AutoSettings
from bayesmorph.methods.auto.stabilising import is_speckled, ranked, removes_speckle, stabilised
from bayesmorph.methods.published.meanfield import PATCHES, SAMPLE_PIXELS, probes
from bayesmorph.methods.shared.contract import Measurements
from bayesmorph.methods.shared.feature_sample import FeatureSample
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.field_predictor import FieldPredictor
from bayesmorph.methods.shared.outliers import Outliers, despike, has_spikes, spike_height
from bayesmorph.methods.shared.shading import Shading
from bayesmorph.methods.shared.shading_estimation import scene_checksum

PAIRS = 3072  # of pixels: enough for the size of the noise, and for a correlation within 0.02
# The share of noise in the variance from which the sites get twice the blur. Noise in each of several bands
# hides less, so the share grows with their number, up to a limit.
NOISY, NOISY_BANDS = 0.25, 0.6
FEWEST_PATCHES = 4  # of each class, so that a rare one has a say in EM


@dataclass(frozen=True, eq=False)
class Sites:
    """A grid of pixels over the whole `image`, in a `mosaic` that has room to blur them by `smoothing`.

    `values` holds the (bands, sites) measurements, and `measured` the mosaic's features as they are, or their
    logs if `is_logged`. In `clipped`, extreme values are held near the rest, so that they take no class from
    it, and spikes are levelled if `has_spikes`.
    """

    image: Image
    mosaic: Mosaic
    smoothing: float
    values: Array
    measured: FeatureSample
    clipped: FeatureSample
    settings: AutoSettings
    is_logged: bool = False
    has_spikes: bool = False
    _samples: dict[Features, FeatureSample] = field(default_factory=dict, init=False)

    @classmethod
    def draw(cls, problem: Measurements, settings: AutoSettings) -> "Sites":
        """Return the sites of an image, with twice the usual blur if it is noisy."""
        image = problem.image
        features = problem.features
        if settings.components:
            features = features.compact(problem.pixels.values, settings.components)
        usual = SITE_SMOOTHING[image.ndim]
        for smoothing in usual, 2 * usual:
            mosaic = draw_mosaic(image, smoothing, problem.pixels.places)
            measured = FeatureSample.of(mosaic.window, image.ndim, features, mosaic.pixels, PAIRS)
            clipped = measured.clipped()
            if clipped.noise_share < min(NOISY * len(features.floor), NOISY_BANDS):
                break
        values = mosaic.window.at(mosaic.pixels)
        return cls(image, mosaic, smoothing, values, measured, clipped, settings)

    def tamed(self) -> "Sites":
        """Return the sites with any speckle logged and any spikes levelled, or the blur would spread them."""
        settings = self.settings
        measured, clipped = self.measured, self.clipped
        is_logged = settings.stabilise == "log"
        may_be_logged = settings.stabilise is None and not measured.features.steps
        if is_logged or (may_be_logged and is_speckled(clipped, self.smoothing)):
            features = stabilised(ranked(self.values), "log").compact(self.values, settings.components)
            logs = measured.with_features(features)
            clipped_logs = logs.clipped()
            is_logged = is_logged or removes_speckle(clipped, clipped_logs, self.smoothing)
            if is_logged:
                measured, clipped = logs, clipped_logs
        is_spiky = has_spikes(measured) if settings.outliers is None else settings.outliers is True
        if is_spiky:
            clipped = _despiked(measured).clipped()
        return replace(self, measured=measured, clipped=clipped, is_logged=is_logged, has_spikes=is_spiky)

    @property
    def is_noisy(self) -> bool:
        return self.smoothing > SITE_SMOOTHING[self.image.ndim]

    @property
    def blurred(self) -> Array:
        """The clipped features at the sites after the blur, as (features, sites)."""
        return self.clipped.blurred_sites(self.smoothing)

    def in_features(self, features: Features) -> FeatureSample:
        """Return the mosaic in some features, without any spikes, but not clipped."""
        if features not in self._samples:
            sample = self.measured
            if features is not sample.features:
                sample = sample.with_features(features)
            self._samples[features] = _despiked(sample) if self.has_spikes else sample
        return self._samples[features]

    def within_limits(self, features: Features, ids: Array) -> tuple[FeatureSample, Outliers]:
        """Return the mosaic in some features, clipped, and its limits. They spare each class of the `ids`."""
        sample = self.in_features(features)
        points = sample.at_sites
        low, high = sample.limits
        margin = (high - low) / 3
        is_beyond = ((points < low[:, None]) | (points > high[:, None])).any(axis=0)
        for label in np.bincount(ids[is_beyond]).nonzero()[0]:
            own = points[:, ids == label]
            low = np.minimum(low, quantile(own, 0.25) - margin)
            high = np.maximum(high, quantile(own, 0.75) + margin)
        height = spike_height(sample) if self.has_spikes else 0.0
        return sample.within(low, high), Outliers(height, low.astype(float), high.astype(float))

    def needs(self, limits: Outliers, features: Features) -> bool:
        """Return whether such limits are worth a pass over the image, as they are for a dead row."""
        if self.settings.outliers is not None:
            return bool(self.settings.outliers)
        lowest, highest = self.in_features(features).extremes
        beyond = np.maximum(limits.low - lowest, highest - limits.high)
        return self.has_spikes or bool((beyond > limits.high - limits.low).any())

    def neighbours(self, distance: float) -> GridPairs:
        """Return the nearest pairs of sites that are about that many pixels apart, or more."""
        return self.mosaic.neighbours(math.ceil(distance * self.mosaic.grid[2] / self.image.shape[2]))

    def without(self, shading: Shading | None, points: Array) -> Array:
        """Return (features, sites) points with any shading removed."""
        if shading is None:
            return points
        return shading.without(points, None if self.mosaic.window.valid is None else self.mosaic.cells)

    def own(self, shading: Shading | None) -> Shading | None:
        """Return the shading marked as that of this image, which then needs no new estimate."""
        return None if shading is None else replace(shading, scene=scene_checksum(self.image))

    def patches(self, predictor: FieldPredictor, ids: Array, share: float) -> FeatureSample:
        """Return a `share` of the usual patches as a predictor corrects them, and some of each rare class."""
        image = self.image
        places = self.mosaic.places(image.shape)
        count = round(PATCHES[image.ndim] * share)
        extra: list[int] = []
        for label in np.flatnonzero(np.bincount(ids) * count < FEWEST_PATCHES * len(ids)):
            own = places[ids == label]
            extra += own[spread(FEWEST_PATCHES, len(own))].tolist()
        drawn = draw_patches(image, places, round(SAMPLE_PIXELS[image.ndim] * share), count, extra)
        points = predictor.corrected(drawn.window, drawn.corners)
        return FeatureSample(drawn.window, image.ndim, predictor.features, points, probes(drawn.window))


def _despiked(sample: FeatureSample) -> FeatureSample:
    levelled = replace(sample, points=sample.points.copy())
    despike(levelled.bands, sample.window.valid, spike_height(sample))
    return levelled
