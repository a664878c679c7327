"""`missing="fill"`: a pixel that lacks some bands gets the values that its other bands make likely."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from bayesmorph.core.image import Image, unpacked
from bayesmorph.core.sample import spread, used_pixels
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.contract import check_choice
from bayesmorph.methods.shared.schema import BANDS, FINITE, Facts, Numbers, Size, require, stored

COMPONENTS = 48  # enough for several in each class, and for one in a class of a few per cent
FITTED_PIXELS = 4096
ITERATIONS = 8
LEAST_SPREAD = 0.05  # of a band's own; without a floor, one clean band would overrule all the others
PIXELS_AT_ONCE = 1024  # so that their weights stay in cache
COUNTED_PIXELS = 1024  # for the share that is lost
MUCH_LOST = 0.1  # of the pixels; the edges of a scene, where its bands end unevenly, lose less


@stored("gap_filler")
@dataclass(frozen=True, eq=False)
class GapFiller:
    """A mixture of equally likely Gaussians, with (bands, components) `means` and one `spread` for each band.

    A missing value is replaced by its expectation, given the bands that the pixel has.
    """

    means: Annotated[Array, Numbers((BANDS, Size(1, COMPONENTS)), -FINITE, FINITE)]
    spread: Annotated[Array, Numbers((BANDS,), 0, FINITE)]

    def check_stored(self, facts: Facts) -> None:
        require((self.spread > 0).all(), "needs a positive spread")

    @classmethod
    def fit(cls, sample: Array) -> "GapFiller":
        """Return the mixture that EM finds for a (bands, n) sample, which has NaN in its gaps."""
        present = ~np.isnan(sample)
        counts = present.sum(axis=1).clip(1)
        level = (np.nansum(sample, axis=1) / counts)[:, None]
        centred = np.where(present, sample - level, 0)
        total_spread = np.sqrt((centred**2).sum(axis=1) / counts)
        least = LEAST_SPREAD * np.where(total_spread > 0, total_spread, 1)
        starts = centred[:, spread(COMPONENTS, sample.shape[1])]
        mixture = cls(starts, np.maximum(total_spread / 2, least))
        for _ in range(ITERATIONS):
            weights = mixture._posterior(centred, present)
            totals = (present @ weights.T).clip(1e-9)
            means = centred @ weights.T / totals
            squares = (centred**2).sum(axis=1) - (totals * means**2).sum(axis=1)
            mixture = cls(means, np.maximum(np.sqrt(squares.clip(0) / counts), least))
        return replace(mixture, means=mixture.means + level)

    def _posterior(self, values: Array, present: Array) -> Array:
        """Return each component's probability, (components, n), given the present (bands, n) values."""
        # Centred, as the squares of values far from 0 would lose their differences.
        level, unit = self.means[:, :1], self.spread[:, None]
        means = (self.means - level) / unit
        points = np.where(present, (values - level) / unit, 0)
        scores = np.hstack([means.T, -(means.T**2) / 2]) @ np.vstack([points, present])
        scores -= scores.max(axis=0)
        weights: Array = np.exp(scores, out=scores)
        weights /= weights.sum(axis=0)
        return weights

    def __call__(self, values: Array, present: Array, packing: Array | None) -> Array:
        """Return stored (bands, n) values with their gaps filled, in the same type."""
        values, present = values.copy(), np.ascontiguousarray(present)
        places = np.flatnonzero(present.any(axis=0) & ~present.all(axis=0))
        level = self.means[:, :1]
        for start in range(0, len(places), PIXELS_AT_ONCE):
            part = places[start : start + PIXELS_AT_ONCE]
            known = present.take(part, axis=1)
            own = np.where(known, values.take(part, axis=1), 0)
            weights = self._posterior(unpacked(own, packing), known)
            expected = level + (self.means - level) @ weights
            values[:, part] = np.where(known, own, _as_stored(expected, packing, values.dtype))
        return values


def _as_stored(measurements: Array, packing: Array | None, dtype: np.dtype[np.generic]) -> Array:
    """Return (bands, n) measurements packed, and rounded if their type is an integer."""
    if packing is not None:
        measurements = (measurements - packing[:, 1:]) / packing[:, :1]
    if dtype.kind in "iu":
        limits = np.iinfo(dtype.name)
        measurements = measurements.round().clip(limits.min, limits.max)
    return measurements.astype(dtype)


def _with_nan(values: Array, present: Array, packing: Array | None) -> Array:
    """Return the values with NaN in their gaps. As an image's `filler`, it keeps such pixels unmasked."""
    return np.where(present, values, np.nan)


def sample_with_gaps(image: Image, points: int) -> Array:
    """Return (bands, n) measurements of pixels that have any band, with NaN for those that they lack."""
    return used_pixels(replace(image, filler=_with_nan), points).values


def asks_to_fill(missing: str) -> bool:
    """Return whether the keyword `missing` is "fill". Refuse anything but that and "mask"."""
    check_choice("missing", missing, ("mask", "fill"))
    return missing == "fill"


def with_gaps_filled(image: Image) -> Image:
    """Return the image with a filler that is fitted to it."""
    sample = sample_with_gaps(image, FITTED_PIXELS)
    return replace(image, filler=GapFiller.fit(sample.astype(float))) if sample.size else image


def gaps_note(image: Image) -> str | None:
    """Return a warning if many pixels go unlabelled only because they lack some of their bands."""
    if not image.may_lack_bands or image.filler is not None:
        return None
    sample = sample_with_gaps(image, COUNTED_PIXELS)
    lost = np.count_nonzero(np.isnan(sample).any(axis=0)) / max(sample.shape[1], 1)
    if lost < MUCH_LOST:
        return None
    return (
        f"about {lost:.0%} of the pixels lack some of their bands, and get no label; "
        'missing="fill" (--missing fill) labels them from the bands that they have'
    )
