"""Extreme values: hot pixels, dropouts, salt and pepper, dead rows and bright scatterers."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from bayesmorph.core.neighbourhoods import offsets
from bayesmorph.kernels import filters
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.features import FAR
from bayesmorph.kernels.summaries import count_peaks
from bayesmorph.methods.shared.feature_sample import FeatureSample
from bayesmorph.methods.shared.schema import FEATURES, Number, Numbers, stored

SPIKE = 5  # deviations of the noise
MANY_SPIKES = 3e-3  # of the pixels; fewer do no harm, and may be meant


@stored("outliers")
@dataclass(frozen=True, eq=False)
class Outliers:
    """Pixels that stand `height` clear of their neighbours, unless it is 0; and all beyond the limits."""

    height: Annotated[float, Number(0)]
    low: Annotated[Array, Numbers((FEATURES,))]
    high: Annotated[Array, Numbers((FEATURES,))]

    @classmethod
    def only_spikes(cls, sample: FeatureSample) -> "Outliers":
        """Return outliers that level the spikes of a sample's features, and set no limits."""
        features = len(sample.points)
        return cls(spike_height(sample), np.full(features, -FAR), np.full(features, FAR))

    def level(self, bands: Array, valid: Array | None) -> None:
        """Level the spikes of (features, z, y, x) bands and clip them, in place."""
        if self.height:
            despike(bands, valid, self.height)
        # With single numbers as limits, NumPy is four times as quick.
        for band, low, high in zip(bands, self.low.tolist(), self.high.tolist(), strict=True):
            band.clip(np.float32(low), np.float32(high), out=band)


def despike(bands: Array, valid: Array | None, height: float) -> int:
    """Level in place the pixels that stand `height` clear of their neighbours, and return their number."""
    depth, rows, columns = bands.shape[1:]
    # The kernel goes through the slices of a volume, and through the rows of a flat image.
    shape = (depth, rows, columns) if depth > 1 else (rows, 1, columns)
    steps = np.array(offsets(26) if depth > 1 else [(y, 0, x) for _, y, x in offsets(8)])
    used = np.empty((shape[0], 0, 0), np.uint8) if valid is None else valid.astype(np.uint8).reshape(shape)
    return sum(filters.despike(band.reshape(shape), used, steps, height) for band in bands)


def spike_height(sample: FeatureSample) -> float:
    """Return how far a spike stands out: at least a quarter of the values' range, which is about 4."""
    return float(max(1.0, SPIKE * (sample.noise / len(sample.points)) ** 0.5))


def has_spikes(sample: FeatureSample) -> bool:
    """Return whether many sites stand clear of their neighbours. Without noise, they are meant."""
    if sample.noise == 0 or sample.window.shape[2] < 3:
        return False
    height = spike_height(sample)
    places = sample.pairs(1).firsts
    bands = sample.bands
    if count_peaks(sample.points, places, bands[0].size, height) <= MANY_SPIKES * len(bands) * len(places):
        return False
    # Thin lines look the same along a row, so the full test has the last word.
    return despike(bands.copy(), sample.window.valid, height) > MANY_SPIKES * bands.size
