"""The bands that a model was fitted on, and their ranges: to find them in another image, or to refuse it."""

import re
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from bayesmorph.inputs.interpretation import Input
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.schema import (
    BANDS,
    FINITE,
    Facts,
    IfAbsent,
    Numbers,
    Several,
    Text,
    Whole,
    require,
    stored,
)

FAINTEST_SHARE = 0.001  # of the fitted values other than 0, those that may lie below `Ranges.faintest`
FAINTEST_PIXELS = 2048  # of a sample, those that the faintest values are looked for in


@stored("bands")
@dataclass(frozen=True, eq=False)
class Bands:
    """The `count` of an image's bands, their `names`, and the indices of those that are `used`.

    If each band came from a file, `files` holds the parts of the files' names that differ, such as "B04".
    """

    count: Annotated[int, Whole(1, BANDS.most)]
    names: Annotated[tuple[str, ...] | None, Several(Text(), 1, BANDS.most)]
    used: Annotated[tuple[int, ...], Several(Whole(0, BANDS.most), 1, BANDS.most)]
    files: Annotated[tuple[str, ...] | None, Several(Text(), 2, BANDS.most), IfAbsent(None)] = None

    def check_stored(self, facts: Facts) -> None:
        facts.agree("bands", len(self.used))
        require(len(set(self.used)) == len(self.used), "uses a band twice")
        require(max(self.used) < self.count, "uses a band beyond its count")
        require(self.names is None or len(self.names) == self.count, "needs a name for each band")

    @classmethod
    def of(cls, given: Input, used: tuple[int, ...] | None = None) -> "Bands":
        names, count = given.raster.band_names, given.image.n_bands
        can_match_by_name = count > 1 and len(set(names or ())) == count
        return cls(
            count, names if can_match_by_name else None, used or tuple(range(count)), _file_tags(given)
        )

    def matching(self, given: Input) -> "Bands":
        """Return the same bands in another image, found by name where both have names."""
        names, count = given.raster.band_names, given.image.n_bands
        if self.names and names and len(names) == count:
            wanted = [self.names[band] for band in self.used]
            if missing := [name for name in wanted if name not in names]:
                raise ValueError(f"the model needs the bands {missing}, but the image has {list(names)}")
            return replace(self, count=count, names=names, used=tuple(map(names.index, wanted)))
        if count != self.count:
            raise ValueError(f"the model was fitted on {self.count} band(s), but the image has {count}")
        return self

    def order_note(self, given: Input) -> str | None:
        """Return a warning if an input's files have the names of the fitted ones, in another order."""
        files = _file_tags(given)
        are_matched_by_name = self.names and given.raster.band_names
        if are_matched_by_name or not (files and self.files):
            return None
        if files == self.files or sorted(files) != sorted(self.files):
            return None
        return (
            f"the band files come in the order {', '.join(files)}, but the model was fitted on "
            f"{', '.join(self.files)}; give them in that order"
        )


def _file_tags(given: Input) -> tuple[str, ...] | None:
    """Return what differs between the names of an input's files, or None unless it has several."""
    names = [path.name for path in given.raster.origin.paths]
    if not 2 <= len(set(names)) == len(names) <= given.image.n_bands:
        return None
    words = [re.split(r"[\W_]+", name) for name in names]
    shared = set(words[0]).intersection(*words)
    return tuple("_".join(word for word in each if word not in shared) for each in words)


@stored("ranges")
@dataclass(frozen=True, eq=False)
class Ranges:
    """For each band in use: its lowest and highest value, and the size of its faintest ones other than 0."""

    low: Annotated[Array, Numbers((BANDS,), -FINITE, FINITE)]
    high: Annotated[Array, Numbers((BANDS,), -FINITE, FINITE)]
    faintest: Annotated[Array, Numbers((BANDS,), -FINITE, FINITE)]

    def check_stored(self, facts: Facts) -> None:
        require((self.low <= self.high).all(), "has a low above its high")

    @classmethod
    def of(cls, values: Array) -> "Ranges":
        """Return the ranges of a (bands, n) sample."""
        some = values[:, :: 1 + values.shape[1] // FAINTEST_PIXELS]
        low, high = values.min(axis=1).astype(float), values.max(axis=1).astype(float)
        return cls(low, high, _size_quantile(some, FAINTEST_SHARE))

    def check(self, values: Array, bands: Bands) -> None:
        """Refuse a (bands, n) sample that seems to be in other units than the fitted values."""
        width = self.high - self.low
        middle = np.median(values, axis=1)
        outside = (middle < self.low - width / 2) | (middle > self.high + width / 2)
        # Reflectances are within the range of a model of counts, but all at one end of it. So is a dark
        # tile, or an image whose range a few hot pixels set; but the model has seen values as faint as those.
        spans = values.max(axis=1).astype(float) - values.min(axis=1)
        outside |= (spans > 0) & (spans < width / 100) & self._is_fainter(values, middle)
        if outside.any():
            band = int(outside.argmax())
            raise ValueError(
                f"band {bands.used[band] + 1} runs from {values[band].min():g} to {values[band].max():g}, "
                f"far from the {self.low[band]:g} to {self.high[band]:g} that the model was fitted on; "
                "check the units, give normalise=True (--normalise), or fit a new model"
            )

    def _is_fainter(self, values: Array, middle: Array) -> Array:
        near_zero = np.abs(middle) < np.abs(self.low + self.high) / 100
        fainter: Array = near_zero & (_size_quantile(values, 0.5) < self.faintest)
        return fainter


def _size_quantile(values: Array, share: float) -> Array:
    """Return for each band a quantile of the absolute values other than 0, or 0 if there are none."""
    sizes = np.sort(np.abs(values.astype(np.result_type(values, np.float32))), axis=1)
    zeros = np.count_nonzero(sizes == 0, axis=1)
    last = sizes.shape[1] - 1
    places = np.minimum(zeros + (share * (last - zeros)).astype(int), last)
    found: Array = sizes[np.arange(len(sizes)), places].astype(float)
    return found
