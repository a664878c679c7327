"""What the fitted images looked like: to bring another image to their levels, or to say that it differs."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from bayesmorph.core.image import Image
from bayesmorph.core.raster import Raster
from bayesmorph.core.sample import quantile, spread
from bayesmorph.inputs.interpretation import Input
from bayesmorph.inputs.units import in_one_unit
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.gaps import sample_with_gaps
from bayesmorph.methods.shared.schema import (
    BANDS,
    FINITE,
    Facts,
    Number,
    Numbers,
    Several,
    Size,
    Text,
    require,
    stored,
)

LEVEL_PIXELS = 4096  # of a sample, those that its levels are measured on
EXTREME_SHARE = 0.01  # at each end of a band, so that hot pixels do not set its contrast
EXAMPLES = 256  # a class of 2 % of the pixels is almost sure to be among them
UNFAMILIAR_SHARE = 0.2  # of an image's pixels; a few clouds or specks of dust are no reason to warn
NEAR = 0.125  # a distance, in units of contrast, that is never unfamiliar
OTHER_LEVELS = 0.3  # how far a level may move without a warning, in units of contrast
OTHER_PIXEL_SIZE = 1.25  # as a ratio


@stored("levels")
@dataclass(frozen=True, eq=False)
class Levels:
    """The `low` and `high` percentile of each band in use.

    They depend less on how much there is of each class than a mean and a deviation do.
    """

    low: Annotated[Array, Numbers((BANDS,), -FINITE, FINITE)]
    high: Annotated[Array, Numbers((BANDS,), -FINITE, FINITE)]

    def check_stored(self, facts: Facts) -> None:
        require((self.low <= self.high).all(), "has a low above its high")

    @classmethod
    def of(cls, values: Array) -> "Levels":
        """Return the levels of a (bands, n) sample. NaN is passed over, and a band of it alone gets 0."""
        some = values.take(spread(LEVEL_PIXELS, values.shape[1]), axis=1)
        ends = []
        for band in np.sort(some.astype(np.result_type(some, np.float32)), axis=1):
            count = int(band.searchsorted(band.dtype.type(np.nan)))  # NaN is sorted last
            extreme = int(EXTREME_SHARE * count)
            ends.append((band[extreme], band[count - 1 - extreme]) if count else (0, 0))
        return cls(*np.array(ends, float).T.copy())

    @property
    def contrast(self) -> Array:
        """The span of each band from low to high, or 1 if it has none."""
        return np.where(self.high > self.low, self.high - self.low, 1)

    def rescaling_to(self, target: "Levels") -> Array:
        """Return each band's gain and offset, as (bands, 2), that turn these levels into the target's."""
        both_vary = (self.high > self.low) & (target.high > target.low)
        gain = np.where(both_vary, target.contrast / self.contrast, 1)
        return np.column_stack([gain, target.low - gain * self.low])


def rescaled(image: Image, rescaling: Array) -> Image:
    """Return the image with a gain and offset, (bands in use, 2), on its measurements. No pixel is read."""
    packing = np.tile([1.0, 0.0], (image.n_bands, 1)) if image.packing is None else image.packing.copy()
    used = list(image.bands or range(image.n_bands))
    gain, offset = rescaling.T
    packing[used] *= gain[:, None]
    packing[used, 1] += offset
    return replace(image, packing=packing)


@stored("appearance")
@dataclass(frozen=True, eq=False)
class Appearance:
    """The fitted images' levels, a few of their pixels as (bands, n) `examples`, and their pixel size.

    `pixels` counts those of all the fitted images.
    """

    levels: Levels
    examples: Annotated[Array, Numbers((BANDS, Size(1, EXAMPLES)), -FINITE, FINITE)]
    pixels: Annotated[float, Number(1, FINITE)]
    spacing: Annotated[tuple[float, ...] | None, Several(Number(0, FINITE), 2, 3)]
    unit: Annotated[str | None, Text()]

    @classmethod
    def of(cls, values: Array, given: Input) -> "Appearance":
        """Return the appearance of a (bands, n) sample, with the size and pixel size of an input."""
        examples = values.take(spread(EXAMPLES, values.shape[1]), axis=1).astype(float)
        return cls(Levels.of(values), examples, given.image.size, given.raster.spacing, given.raster.unit)

    def values_note(self, image: Image, values: Array) -> str | None:
        """Return a warning if an image, of which `values` is a (bands, n) sample, is unlike those fitted."""
        share = self._unfamiliar_share(values[:, spread(2 * EXAMPLES, values.shape[1])])
        own, fitted = Levels.of(values), self.levels
        # A class of about 1 % of the pixels falls on either side of a percentile, so each gets some leeway.
        ordered = np.sort(values, axis=1)
        leeway = int(3 * EXTREME_SHARE * ordered.shape[1])
        low = fitted.low.clip(ordered[:, 0], ordered[:, leeway])
        high = fitted.high.clip(ordered[:, -1 - leeway], ordered[:, -1])
        moves = np.maximum(abs(low - fitted.low), abs(high - fitted.high)) / fitted.contrast
        if image.filler is not None:
            # Filled values have less contrast than measured ones.
            moves[np.isnan(sample_with_gaps(image, EXAMPLES)).mean(axis=1) > 0.5] = 0
        # A small tile of the same scene may hold one class alone, so its levels say nothing.
        may_be_a_tile = image.size <= self.pixels / 2
        if share > UNFAMILIAR_SHARE:
            sign = f"{share:.0%} of its pixels are unlike any of theirs"
        elif moves.max() > OTHER_LEVELS and not may_be_a_tile:
            band = moves.argmax()
            sign = (
                f"its values run from {own.low[band]:.4g} to {own.high[band]:.4g} where theirs ran "
                f"from {fitted.low[band]:.4g} to {fitted.high[band]:.4g}"
            )
        else:
            return None
        return f"the image does not look like those that the model was fitted on: {sign}"

    def _unfamiliar_share(self, values: Array) -> float:
        """Return the share of a (bands, n) sample that lies far from every example."""
        among_examples = self._distances(self.examples)
        np.fill_diagonal(among_examples, np.inf)
        usual = quantile(among_examples.min(axis=1), 0.95)
        nearest = self._distances(values).min(axis=1)
        return float(np.mean(nearest > max(1.5 * usual, NEAR)))

    def _distances(self, values: Array) -> Array:
        """Return the distance from each of some pixels to each example, in units of contrast."""
        low, contrast = self.levels.low[:, None], self.levels.contrast[:, None]
        pixels = (values - low) / contrast
        examples = (self.examples - low) / contrast
        squares = (pixels**2).sum(axis=0)[:, None] - 2 * pixels.T @ examples + (examples**2).sum(axis=0)
        distances: Array = np.sqrt(squares.clip(0))
        return distances

    def pixel_size_note(self, raster: Raster) -> str | None:
        """Return a warning if the raster's pixel size differs from the fitted one, or is missed."""
        if self.spacing is None:
            return None
        if raster.spacing is None:
            if max(self.spacing) <= OTHER_PIXEL_SIZE * min(self.spacing):
                return None
            return (
                f"the model was fitted on pixels of {_size(self.spacing, self.unit)}, but the image does not "
                "say how large its own are; give spacing (--spacing)"
            )
        for fitted, own in zip(self.spacing, raster.spacing, strict=False):
            # A size without a unit is taken to be in that of the other.
            steps = in_one_unit([(fitted, self.unit or raster.unit), (own, raster.unit or self.unit)])
            if steps is None or max(steps[0]) > OTHER_PIXEL_SIZE * min(steps[0]):
                return (
                    f"the pixels measure {_size(raster.spacing, raster.unit)}, but the model was fitted on "
                    f"{_size(self.spacing, self.unit)}, so textures and sizes look different to it; "
                    "resample the image, or fit a new model"
                )
        return None


def _size(spacing: tuple[float, ...], unit: str | None) -> str:
    sides = " × ".join(f"{side:g}" for side in spacing)
    return f"{sides} {unit}" if unit else sides
