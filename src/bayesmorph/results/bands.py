"""The bands that a model was fitted on, and whether another image has the same."""

from dataclasses import dataclass, replace

import numpy as np

from bayesmorph.inputs.interpretation import Input
from bayesmorph.kernels.compiler import Array

FAINTEST_SHARE = 0.001  # of the fitted values other than 0, those that may lie below `Ranges.faintest`


@dataclass(frozen=True, eq=False)
class Bands:
    """How many there are, their names, and those that are `used`."""

    count: int
    names: tuple[str, ...] | None
    used: tuple[int, ...]

    @classmethod
    def of(cls, given: Input, used: tuple[int, ...] | None = None) -> "Bands":
        names, count = given.raster.band_names, given.image.n_bands
        names = names if names and len(set(names)) == count > 1 else None
        return cls(count, names, used or tuple(range(count)))

    def matching(self, given: Input) -> "Bands":
        """The same bands in another image, found by name where both have names."""
        names, count = given.raster.band_names, given.image.n_bands
        if self.names and names and len(names) == count:
            wanted = [self.names[band] for band in self.used]
            if missing := [name for name in wanted if name not in names]:
                raise ValueError(f"the model needs the bands {missing}, but the image has {list(names)}")
            return replace(self, count=count, names=names, used=tuple(map(names.index, wanted)))
        if count != self.count:
            raise ValueError(f"the model was fitted on {self.count} band(s), but the image has {count}")
        return self


@dataclass(frozen=True, eq=False)
class Ranges:
    """For each band in use: its lowest and highest value, and the size of its faintest ones other than 0."""

    low: Array
    high: Array
    faintest: Array

    @classmethod
    def of(cls, values: Array) -> "Ranges":
        """`values` is a (bands, n) sample."""
        some = values[:, :: 1 + values.shape[1] // 2048]
        ends = values.min(axis=1).astype(float), values.max(axis=1).astype(float)
        return cls(*ends, _size_quantile(some, FAINTEST_SHARE))

    def check(self, values: Array, bands: Bands) -> None:
        """Refuse a sample in other units."""
        width, middle = self.high - self.low, np.median(values, axis=1)
        outside = (middle < self.low - width / 2) | (middle > self.high + width / 2)
        # Reflectances are within the range of a model of counts, but all at one end of it. So is a dark
        # tile, or an image whose range a few hot pixels set; but the model has seen values as faint as those.
        spans = values.max(axis=1).astype(float) - values.min(axis=1)
        outside |= (spans > 0) & (spans < width / 100) & self._is_fainter(values, middle)
        for band in np.flatnonzero(outside)[:1]:
            raise ValueError(
                f"band {bands.used[band] + 1} runs from {values[band].min():g} to {values[band].max():g}, "
                f"far from the {self.low[band]:g} to {self.high[band]:g} that the model was fitted on; "
                "check the units, or fit a new model"
            )

    def _is_fainter(self, values: Array, middle: Array) -> Array:
        near_zero = np.abs(middle) < np.abs(self.low + self.high) / 100
        fainter: Array = near_zero & (_size_quantile(values, 0.5) < self.faintest)
        return fainter


def _size_quantile(values: Array, share: float) -> Array:
    """For each band, a quantile of the absolute values other than 0; or 0 if there are none."""
    sizes = np.sort(np.abs(values.astype(np.result_type(values, np.float32))), axis=1)
    zeros, last = np.count_nonzero(sizes == 0, axis=1), sizes.shape[1] - 1
    places = np.minimum(zeros + (share * (last - zeros)).astype(int), last)
    found: Array = sizes[np.arange(len(sizes)), places].astype(float)
    return found
