"""Hot pixels, dropouts, and salt and pepper."""

from dataclasses import dataclass, replace

import numpy as np

from bayesmorph.kernels import filters
from bayesmorph.kernels.compiler import Array
from bayesmorph.models.view import View


@dataclass(frozen=True, eq=False)
class Outliers:
    """Pixels that stand `height` clear of their neighbours. Clumps are held within `low` and `high`."""

    height: float
    low: Array
    high: Array

    def levelled(self, bands: Array, used: Array) -> Array:
        """A copy of (features, z, y, x) without them."""
        out = _despiked(bands, used, self.height)[0]
        np.clip(out, self.low.reshape(-1, 1, 1, 1), self.high.reshape(-1, 1, 1, 1), out=out)
        return out


def _despiked(bands: Array, used: Array, height: float) -> tuple[Array, int]:
    out, used = bands.copy(), np.require(used, requirements="W")
    return out, sum(filters.despike(band, used, height, into) for band, into in zip(bands, out, strict=True))


def without_outliers(view: View, wanted: bool | None) -> tuple[View, Outliers | None]:
    """Level them if `wanted`, or if that is None and the view has them."""
    # In a noiseless image a lone pixel is more likely meant.
    if wanted is False or (wanted is None and view.noise == 0):
        return view, None
    height, used = max(1.0, 5 * (view.noise / len(view.bands)) ** 0.5), view.window.used
    bands, count = _despiked(view.bands, used, height)
    is_extreme = count and max(view.bands.max() - bands.max(), bands.min() - view.bands.min()) > 4 * height
    # So are a few within the classes' range.
    if not (wanted or is_extreme or count > 3e-3 * view.sample.pixels * len(bands)):
        return view, None
    # A real extreme runs on for five pixels along some row.
    runs = np.lib.stride_tricks.sliding_window_view(bands.reshape(len(bands), -1), min(5, used.size), axis=1)
    steps = np.moveaxis(runs, -1, 0)
    low, high = np.maximum.reduce(steps).min(axis=1), np.minimum.reduce(steps).max(axis=1)
    found = Outliers(height, low - height, high + height)
    return replace(view, bands=found.levelled(view.bands, used)), found
