"""All that differs between the models and results of `segment`, `clean` and `refine`, a class for each."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from bayesmorph.core.codes import encode, representable
from bayesmorph.core.image import Image, Window
from bayesmorph.core.raster import Raster
from bayesmorph.core.sample import used_pixels
from bayesmorph.core.tiles import scan
from bayesmorph.inputs.class_maps import as_class_map, as_stack
from bayesmorph.inputs.interpretation import Input, as_measurements, as_scores, without_zero_background
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.gaps import GapFiller, gaps_note, sample_with_gaps
from bayesmorph.methods.shared.preparation import SAMPLED_PIXELS
from bayesmorph.methods.shared.schema import (
    CLASSES,
    INTEGERS,
    UNSTORED,
    Facts,
    IfAbsent,
    Nullable,
    Number,
    Numbers,
    Several,
    Size,
    StoredAs,
    Text,
    require,
    stored,
)
from bayesmorph.results.appearance import Appearance, Levels, rescaled
from bayesmorph.results.bands import Bands, Ranges
from bayesmorph.results.colours import label_colours
from bayesmorph.results.statistics import ClassStatistics

COMPARED_PIXELS = 1024  # of another image, to tell whether it is like the fitted ones
CLASH = "masked pixels would get the label {}, which is a class too; give refine another nodata (--nodata)"


class Verb(ABC):
    """How a model reads its input, which labels it writes, and what is reported about them."""

    name: ClassVar[str]
    keeps_values: ClassVar[bool] = False
    """Whether the labels are the input's own values, so that its nodata, palette and units still hold."""
    measures: ClassVar[bool] = False
    """Whether the input holds measurements, which light can shade."""

    @property
    def code_table(self) -> Array | None:
        """The label of each id, from 0. None if the predictor writes the labels itself."""
        return None

    @property
    def implied_channel_axis(self) -> EllipsisType | None:
        """None if the model settles that an image has no axis of bands."""
        return None

    @property
    def prior_classes(self) -> int:
        """How many classes an image's priors must have; 0 if the model takes none."""
        return 0

    def arranged(self, given: Input) -> Input:
        """Return the input with the spatial axes that the verb sees in it."""
        return given

    @abstractmethod
    def matched(self, given: Input) -> tuple[Self, Input]:
        """Return the verb for another input, and that input as it reads it. Refuse one that does not suit."""

    def adjusted(self, given: Input, normalise: bool | None, fills: bool | None) -> Self:
        """Return the verb that normalises a matched input and fills its gaps, or not. None is as before."""
        if normalise or fills:
            raise ValueError(f"normalise and missing are for a model of segment, not of {self.name}")
        return self

    def differences(self, given: Input) -> list[str]:
        """Return warnings of how a matched input differs from the fitted one. Refuse one in other units."""
        return []

    def image(self, given: Input) -> Image:
        """Return the image that the predictor sees."""
        return given.image

    @abstractmethod
    def masked_label(self, image: Image, dtype: Any) -> float:
        """Return the label of masked pixels, or NaN if none is set aside for them."""

    def statistics(self, window: Window, labels: Array) -> ClassStatistics:
        """Return the statistics of the classes in a window, which `labels` covers whole."""
        return ClassStatistics.counted(*encode(labels, window.valid))

    @abstractmethod
    def classes(self, statistics: Callable[[], ClassStatistics]) -> list[Any]:
        """Return the labels in the order of the summary. Calling `statistics` computes lazy labels."""

    def describe_class(self, label: Any, statistics: ClassStatistics, given: Input) -> dict[str, Any]:
        """Return the verb's own part of a class's entry in the summary."""
        return {}

    def describe(self, statistics: ClassStatistics) -> tuple[dict[str, Any], list[str]]:
        """Return the verb's own part of the summary, and its notes."""
        return {}, []

    def colours(self, labels: list[int], raster: Raster) -> dict[Any, str]:
        return label_colours(labels)

    def class_names(self, raster: Raster) -> Mapping[int, str]:
        return {}

    def named(self, names: Mapping[int, str]) -> Self:
        """Return the verb with these names for its classes, if it is one that keeps names."""
        return self

    def input_as_classes(self, values: Array, labels: Sequence[Any]) -> tuple[str, Array] | None:
        """Return a title and a class map for (bands, y, x) of the input, or None to draw its values."""
        return None


@dataclass(frozen=True, eq=False)
class _Classifying(Verb):
    """A verb that turns bands into classes. `codes[id]` is an id's label; id 0 is for masked pixels."""

    codes: Annotated[Array, Numbers((Size(2, CLASSES.most + 1),), dtypes=INTEGERS)]
    bands: Bands

    def check_stored(self, facts: Facts) -> None:
        facts.agree("classes", len(self.codes) - 1)
        require(len(np.unique(self.codes[1:])) == len(self.codes) - 1, "gives two classes one code")

    @property
    def code_table(self) -> Array:
        return self.codes

    @property
    def implied_channel_axis(self) -> EllipsisType | None:
        return None if self.bands.count == 1 else ...

    def image(self, given: Input) -> Image:
        image = replace(given.image, bands=self.bands.used)
        if self._is_ambiguous and any(scan(image, lambda window: window.valid is not None)):
            raise ValueError(CLASH.format(self.codes[0]))
        return image

    @property
    def _is_ambiguous(self) -> bool:
        """Whether a class has the code of masked pixels, which is fine as long as nothing is masked."""
        return self.codes[0] in self.codes[1:]

    def masked_label(self, image: Image, dtype: Any) -> float:
        return math.nan if self._is_ambiguous else int(self.codes[0])


@stored("segment", role="verb", verb="segment")
@dataclass(frozen=True, eq=False)
class Segment(_Classifying):
    """`names` and `held_out`, the accuracy on seeds that the fit did not see, run over the ids from 1.

    A model that `normalises` brings every image to the levels of its `appearance`, unless told not to.
    `rescaling` is the gain and offset, (bands in use, 2), that the image in hand gets.
    Without a `filler`, a pixel that lacks a band is masked.
    """

    name: ClassVar[str] = "segment"
    measures: ClassVar[bool] = True
    ranges: Ranges
    names: Annotated[
        tuple[str | None, ...] | None, Several(Nullable(Text()), 1, CLASSES.most), IfAbsent(None)
    ] = None
    held_out: Annotated[
        tuple[float | None, ...] | None,
        Several(Nullable(Number(0, 1)), 1, CLASSES.most),
        StoredAs("held_out_accuracy"),
        IfAbsent(None),
    ] = None
    has_priors: Annotated[bool, IfAbsent(False)] = False
    appearance: Annotated[Appearance | None, IfAbsent(None)] = None
    normalises: Annotated[bool, IfAbsent(False)] = False
    filler: Annotated[GapFiller | None, IfAbsent(None)] = None
    rescaling: Annotated[Array | None, UNSTORED] = None

    def check_stored(self, facts: Facts) -> None:
        super().check_stored(facts)
        facts.agree("priors", self.has_priors)
        require(self.appearance or not self.normalises, "needs an appearance to normalise")
        for each in filter(None, (self.names, self.held_out)):
            facts.agree("classes", len(each))

    @property
    def prior_classes(self) -> int:
        return len(self.codes) - 1 if self.has_priors else 0

    def matched(self, given: Input) -> tuple[Self, Input]:
        given = as_measurements(given)
        # A model whose values start at zero was fitted with the background, and has a class for it.
        if self.ranges.low.any():
            given = without_zero_background(given)
        # The accuracy on held-out seeds says nothing about another image.
        return replace(self, bands=self.bands.matching(given), held_out=None, rescaling=None), given

    def adjusted(self, given: Input, normalise: bool | None, fills: bool | None) -> Self:
        if self.appearance is None:
            if normalise or fills:
                raise ValueError(
                    "this model is too old to hold what normalise and missing need; fit it again"
                )
            return self
        verb = self
        if fills is not None:
            filler = (self.filler or GapFiller.fit(self.appearance.examples)) if fills else None
            verb = replace(verb, filler=filler)
        if self.normalises if normalise is None else normalise:
            # With as many pixels as a fit samples, the fitted image stays as it is.
            sample = sample_with_gaps(self.image(given), SAMPLED_PIXELS)
            if sample.size:
                verb = replace(verb, rescaling=Levels.of(sample).rescaling_to(self.appearance.levels))
        return verb

    def differences(self, given: Input) -> list[str]:
        image = self.image(given)
        sample = used_pixels(image, COMPARED_PIXELS).values
        notes = [gaps_note(image)]
        if sample.size:
            self.ranges.check(sample, self.bands)
        if sample.size and self.appearance:
            unlike = self.appearance.values_note(image, sample)
            if unlike and self.rescaling is None:
                unlike += "; if only its brightness or contrast differs, give normalise=True (--normalise)"
            notes += [self.bands.order_note(given) or unlike, self.appearance.pixel_size_note(given.raster)]
        return [note for note in notes if note]

    def image(self, given: Input) -> Image:
        image = replace(super().image(given), filler=self.filler)
        return image if self.rescaling is None else rescaled(image, self.rescaling)

    def statistics(self, window: Window, labels: Array) -> ClassStatistics:
        if self.rescaling is not None and window.packing is not None:
            # The summary is in the input's own units.
            gain, offset = self.rescaling.T
            scale, shift = window.packing.T
            window = replace(window, packing=np.column_stack([scale / gain, (shift - offset) / gain]))
        return ClassStatistics.measured(*encode(labels, window.valid), window)

    def classes(self, statistics: Callable[[], ClassStatistics]) -> list[Any]:
        return sorted(self.codes[1:].tolist())

    def describe_class(self, label: Any, statistics: ClassStatistics, given: Input) -> dict[str, Any]:
        entry = statistics.describe(label, as_lists=given.image.n_bands > 1)
        if self.held_out is not None:
            entry["held_out_accuracy"] = self.held_out[self.codes[1:].tolist().index(label)]
        return entry

    @property
    def names_by_code(self) -> dict[int, str]:
        named = zip(self.codes[1:].tolist(), self.names or (), strict=False)
        return {code: name for code, name in named if name is not None}

    def class_names(self, raster: Raster) -> Mapping[int, str]:
        return self.names_by_code

    def named(self, names: Mapping[int, str]) -> Self:
        return replace(self, names=tuple(names.get(code) for code in self.codes[1:].tolist()))

    def describe(self, statistics: ClassStatistics) -> tuple[dict[str, Any], list[str]]:
        left_out = [band + 1 for band in range(self.bands.count) if band not in self.bands.used]
        notes = [f"bands left out as empty, constant or not in the model: {left_out}"] if left_out else []
        entries: dict[str, Any] = {
            "bands_used": [band + 1 for band in self.bands.used],
            "bands_left_out": left_out,
        }
        if self.rescaling is not None:
            gain, offset = self.rescaling.T.tolist()
            entries["normalised"] = {"gain": gain, "offset": offset}
        return entries, notes


@stored("refine", role="verb", verb="refine")
@dataclass(frozen=True, eq=False)
class Refine(_Classifying):
    name: ClassVar[str] = "refine"

    def matched(self, given: Input) -> tuple[Self, Input]:
        given = as_scores(given)
        return replace(self, bands=self.bands.matching(given)), given

    def classes(self, statistics: Callable[[], ClassStatistics]) -> list[Any]:
        return list(self.codes[1:].tolist())

    def class_names(self, raster: Raster) -> Mapping[int, str]:
        """Return the names of the bands, but for those that only count, such as "class 2" or "Band_2"."""
        if self.bands.names is None:
            return {}
        names = (self.bands.names[band].removeprefix("class ") for band in self.bands.used)
        named = zip(self.codes[1:].tolist(), names, strict=True)
        return {
            code: name for code, name in named if not re.fullmatch(r"(?i)(b|band|class)?[ _]?-?\d+", name)
        }

    def input_as_classes(self, values: Array, labels: Sequence[Any]) -> tuple[str, Array] | None:
        if len(values) == 1:
            return None
        return "Input: the most probable class", np.array(labels)[values.argmax(axis=0)]


@stored("clean", role="verb", verb="clean")
@dataclass(frozen=True, eq=False)
class Clean(Verb):
    name: ClassVar[str] = "clean"
    keeps_values: ClassVar[bool] = True

    def arranged(self, given: Input) -> Input:
        return as_stack(given)

    def matched(self, given: Input) -> tuple[Self, Input]:
        return self, as_class_map(given)

    def masked_label(self, image: Image, dtype: Any) -> float:
        spare = representable(image.nodata, dtype).tolist()
        return spare[0] if spare else math.nan

    def statistics(self, window: Window, labels: Array) -> ClassStatistics:
        # A class that was removed entirely is still listed.
        _, observed_codes = encode(window.values[0], window.valid)
        ids, codes = encode(labels, window.valid, observed_codes)
        differs = labels != window.values[0]
        if window.valid is not None:
            differs &= window.valid
        return replace(ClassStatistics.counted(ids, codes), changed=int(np.count_nonzero(differs)))

    def classes(self, statistics: Callable[[], ClassStatistics]) -> list[Any]:
        return sorted(statistics().pixels)

    def describe_class(self, label: Any, statistics: ClassStatistics, given: Input) -> dict[str, Any]:
        return {"name": f"#{label:06x}"} if _is_map_of_colours(given.raster) else {}

    def describe(self, statistics: ClassStatistics) -> tuple[dict[str, Any], list[str]]:
        return {"changed_pixels": statistics.changed}, []

    def colours(self, labels: list[int], raster: Raster) -> dict[Any, str]:
        if _is_map_of_colours(raster):
            return {label: f"#{label:06x}" for label in labels}
        return label_colours(labels, raster.palette)

    def class_names(self, raster: Raster) -> Mapping[int, str]:
        return raster.class_names or {}

    def input_as_classes(self, values: Array, labels: Sequence[Any]) -> tuple[str, Array]:
        return "Input", values[0]


def _is_map_of_colours(raster: Raster) -> bool:
    is_rgb = isinstance(raster.channel_axis, int) and raster.data.shape[raster.channel_axis] == 3
    return is_rgb and raster.data.dtype == np.uint8
