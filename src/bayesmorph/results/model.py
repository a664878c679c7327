"""A fitted model, which labels any image of the same kind."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesmorph.grid.codes import representable
from bayesmorph.grid.sample import sample_pixels
from bayesmorph.grid.tiles import scan
from bayesmorph.inputs.interpretation import (
    Axis,
    ChannelAxis,
    Input,
    as_class_map,
    as_measurements,
    as_scores,
    interpret,
)
from bayesmorph.kernels.compiler import Array
from bayesmorph.predictors.base import Predictor
from bayesmorph.predictors.field import FieldPredictor
from bayesmorph.predictors.maps import MapPredictor
from bayesmorph.predictors.scores import ScorePredictor
from bayesmorph.results import storage
from bayesmorph.results.labelling import Labelling
from bayesmorph.results.result import Result

CLASH = "masked pixels would get the label {}, which is a class too; give refine another nodata (--nodata)"


@dataclass(frozen=True, eq=False)
class Bands:
    """The bands that a model was fitted on: how many, their names, those `used`, and their ranges."""

    count: int
    names: tuple[str, ...] | None
    used: tuple[int, ...]
    low: Array
    high: Array

    @classmethod
    def of(cls, given: Input, used: tuple[int, ...] | None, values: Array) -> "Bands":
        names, count = given.raster.band_names, given.image.n_bands
        names = names if names and len(set(names)) == count > 1 else None
        ends = values.min(axis=1).astype(float), values.max(axis=1).astype(float)
        return cls(count, names, used or tuple(range(count)), *ends)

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

    def check_range(self, values: Array) -> None:
        width, middle = self.high - self.low, np.median(values, axis=1)
        outside = (middle < self.low - width / 2) | (middle > self.high + width / 2)
        # Such as reflectances for a model of counts: within its range, but all at one end of it.
        spans = values.max(axis=1).astype(float) - values.min(axis=1)
        outside |= (spans > 0) & (spans < width / 100) & (np.abs(middle) < np.abs(self.low + self.high) / 100)
        for band in np.flatnonzero(outside)[:1]:
            raise ValueError(
                f"band {self.used[band] + 1} runs from {values[band].min():g} to {values[band].max():g}, far "
                f"from the {self.low[band]:g} to {self.high[band]:g} that the model was fitted on; "
                "check the units, or fit a new model"
            )


@dataclass(frozen=True, eq=False)
class Model:
    """What a verb estimated. `report` is the fit's part of the summary, and `codes[id]` an id's label."""

    verb: str
    ndim: int
    predictor: Predictor = field(repr=False)
    report: dict[str, Any] = field(repr=False)
    codes: Array | None = field(default=None, repr=False)
    bands: Bands | None = field(default=None, repr=False)

    def apply(
        self,
        image: Any,
        *,
        channel_axis: ChannelAxis = ...,
        mask: Any = None,
        nodata: float | None = None,
        spacing: Sequence[float] | None = None,
        wrap: Axis | Sequence[Axis] | None = None,
        threads: int | None = None,
    ) -> Result:
        """Label another image without fitting again. The keywords are those of `segment`."""
        given = interpret(image, channel_axis, mask, nodata, spacing, wrap, self._implied_axis())
        if given.image.ndim != self.ndim:
            raise ValueError(
                f"the model is for {self.ndim} spatial axes, but the image has {given.image.ndim}"
            )
        if isinstance(self.predictor, MapPredictor):
            given = as_class_map(given)
            codes, protect = (
                representable(list(c), given.image.data.dtype)
                for c in (self.predictor.codes, self.predictor.protect)
            )
            if len(codes) < len(self.predictor.codes):
                raise ValueError(
                    f"a map of {codes.dtype} cannot hold the model's codes {self.predictor.codes.tolist()}"
                )
            return replace(self, predictor=replace(self.predictor, codes=codes, protect=protect)).run(
                given, threads
            )
        assert self.bands is not None
        given = as_scores(given) if self.verb == "refine" else as_measurements(given)
        bands = self.bands.matching(given)
        predictor, image = self.predictor, replace(given.image, bands=bands.used)
        if isinstance(predictor, ScorePredictor):
            predictor.scores.check(sample_pixels(image, 4096).values)
        else:
            bands.check_range(sample_pixels(image, 1024).values)
        predictor = predictor.adapted(image) if isinstance(predictor, FieldPredictor) else predictor
        return replace(self, predictor=predictor, bands=bands).run(given, threads)

    def _implied_axis(self) -> ChannelAxis:
        """A model of one band settles that there is no axis of bands."""
        return None if self.bands is None or self.bands.count == 1 else ...

    def run(self, given: Input, threads: int | None) -> Result:
        """Label an input that is known to suit the model."""
        image = given.image if self.bands is None else replace(given.image, bands=self.bands.used)
        is_ambiguous = self.codes is not None and self.codes[0] in self.codes[1:]
        if is_ambiguous and any(scan(image, lambda window: window.valid is not None)):
            raise ValueError(CLASH.format(0))
        return Result(self, given, Labelling(image, self.predictor, self.codes, threads))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = True) -> None:
        """Write the model as versioned JSON."""
        storage.save(self, path, overwrite)


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read what `Model.save` wrote. The file holds only data, and no code is run."""
    return storage.load(path, Model)
