"""A map to clean, as the methods of `clean` are given it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesmorph.grid.codes import encode
from bayesmorph.grid.image import Image
from bayesmorph.grid.sample import PatchSample, draw_patches, used_pixels
from bayesmorph.grid.tiles import scan
from bayesmorph.kernels.compiler import Array
from bayesmorph.predictors.maps import unprotected

SAMPLED_PIXELS = 1024
FEW_CHANGES = 0.05  # along a lattice: with fewer, patches that fell anywhere would nearly all be flat
MOST_CONFUSED = 255  # classes
PIXELS_BEHIND_RATES = 200  # for each class, where a confusion matrix holds rates and not counts
LEAST_ERROR = 0.01


@dataclass(frozen=True, eq=False)
class Confusion:
    """`rates[c, k]` is the chance that a pixel of class `codes[c]` was mapped as `codes[k]`."""

    codes: Array
    rates: Array

    @classmethod
    def of(cls, matrix: Any, image: Image) -> "Confusion":
        """From counts or rates, with a row for each true class, in the order of the map's sorted codes."""
        try:
            counts = np.array(matrix, float)
        except (TypeError, ValueError):
            raise TypeError(
                "confusion must be a square table of numbers, with a row for each class"
            ) from None
        if counts.ndim != 2 or counts.shape[0] != counts.shape[1] or not 2 <= len(counts) <= MOST_CONFUSED:
            raise ValueError(
                f"confusion must be square, for 2 to {MOST_CONFUSED} classes, not {counts.shape}"
            )
        if not (np.isfinite(counts) & (counts >= 0)).all() or not counts.trace():
            raise ValueError("confusion must hold counts or rates: none negative, and some on the diagonal")
        codes = np.unique(np.hstack(scan(image, lambda window: encode(window.values[0], window.valid)[1])))
        if len(codes) not in (0, len(counts)):
            raise ValueError(
                f"confusion has {len(counts)} rows, but the map has {len(codes)} codes, from {codes[0]} to "
                f"{codes[-1]}; give one row for each, or fit a model on a map with every class and apply that"
            )
        totals = counts.sum(axis=1, keepdims=True)
        if (counts % 1).any() or totals.max() <= 1:
            counts *= PIXELS_BEHIND_RATES / np.where(totals > 0, totals, 1)
        # One more pixel of each class, with errors spread evenly, so that no count of 0 is a certainty.
        error = max(1 - counts.trace() / counts.sum(), LEAST_ERROR)
        counts += np.where(np.eye(len(counts)), 1 - error, error / (len(counts) - 1))
        return cls(codes, counts / counts.sum(axis=1, keepdims=True))

    def among(self, codes: Array) -> Array:
        """The rates for some of the codes, in their order."""
        places = np.searchsorted(self.codes, codes)
        rates: Array = self.rates[np.ix_(places, places)]
        return rates


@dataclass(frozen=True, eq=False)
class ClassMap:
    """A map to clean."""

    image: Image
    protect: Array
    strength: float
    confusion: Confusion | None = None

    def patches(self, pixels: int, count: int) -> tuple[PatchSample, Array, Array]:
        """A sample, its ids and their codes. If every pixel is masked, so is the sample."""
        found = used_pixels(self.image, SAMPLED_PIXELS)
        places, changes = found.places, np.flatnonzero(found.values[0, 1:] != found.values[0, :-1])
        if 0 < len(changes) < FEW_CHANGES * len(places):
            places = places[np.union1d(changes, changes + 1)]
        sample = draw_patches(self.image, places if len(places) else np.zeros(1, int), pixels, count)
        values = sample.window.values[0]
        ids, codes = encode(values, unprotected(sample.window, self.protect))
        if self.confusion:
            codes = encode(np.setdiff1d(self.confusion.codes, self.protect), None, codes)[1]
        return sample, ids, codes
