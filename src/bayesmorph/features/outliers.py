"""Hot pixels, dropouts, and salt and pepper."""

from dataclasses import dataclass

import numpy as np

from bayesmorph.features.sample import FeatureSample
from bayesmorph.grid.neighbourhoods import Bordered
from bayesmorph.kernels import filters
from bayesmorph.kernels.compiler import Array


@dataclass(frozen=True, eq=False)
class Outliers:
    """Pixels that stand `height` clear of their neighbours. Clumps are held within `low` and `high`."""

    height: float
    low: Array
    high: Array

    def level(self, bands: Array, valid: Array | None) -> None:
        """In place, for (features, z, y, x)."""
        despike(bands, valid, self.height)
        self.clip(bands)

    def clip(self, bands: Array) -> None:
        np.clip(bands, self.low.reshape(-1, 1, 1, 1), self.high.reshape(-1, 1, 1, 1), out=bands)


def despike(bands: Array, valid: Array | None, height: float) -> int:
    """In place. Returns the number of spikes."""
    shape, spikes = bands.shape[1:], 0
    given, levelled = (Bordered(shape, 26 if shape[0] > 1 else 8, np.float32(np.nan)) for _ in range(2))
    for band in bands:
        np.copyto(given.pixels, band, where=True if valid is None else valid)
        spikes += filters.despike(given.flat, np.array(given.offsets), height, levelled.flat)
        band[...] = levelled.pixels
    return spikes


def without_outliers(view: FeatureSample, wanted: bool | None) -> tuple[FeatureSample, Outliers | None]:
    """Level them if `wanted`, or if that is None and the view has them."""
    # In a noiseless image a lone pixel is more likely meant.
    if wanted is False or (wanted is None and view.noise == 0):
        return view, None
    height, valid = max(1.0, 5 * (view.noise / len(view.bands)) ** 0.5), view.window.valid
    levelled = view.copy()
    count = despike(bands := levelled.bands, valid, height)
    is_extreme = count and max(view.bands.max() - bands.max(), bands.min() - view.bands.min()) > 4 * height
    # So are a few within the classes' range.
    if not (wanted or is_extreme or count > 3e-3 * view.sample.pixels * len(bands)):
        return view, None
    # A real extreme runs on for five pixels along some row.
    runs = np.lib.stride_tricks.sliding_window_view(
        bands.reshape(len(bands), -1), min(5, bands[0].size), axis=1
    )
    steps = np.moveaxis(runs, -1, 0)
    low, high = np.maximum.reduce(steps).min(axis=1), np.minimum.reduce(steps).max(axis=1)
    found = Outliers(height, low - height, high + height)
    found.clip(bands)
    return levelled, found
