"""The two objects that users hold. Each gives the other: `Model.apply` a result, and `Result.model`."""

import copy
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesmorph.core.codes import representable
from bayesmorph.core.image import Window, whole
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import is_dask, replaced, without
from bayesmorph.inputs.axes import fixed_at, settled
from bayesmorph.inputs.interpretation import Axis, ChannelAxis, Input, interpret
from bayesmorph.inputs.origin import with_notes
from bayesmorph.inputs.values import present_pixels
from bayesmorph.methods.shared.gaps import asks_to_fill
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.results import report
from bayesmorph.results.fingerprint import fingerprint
from bayesmorph.results.labelling import Labelling, OnDemand, Output
from bayesmorph.results.legend import ClassLegend, as_legend
from bayesmorph.results.sections import cut_sections
from bayesmorph.results.statistics import ClassStatistics, RunningStatistics, with_areas
from bayesmorph.results.verbs import Verb

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INPUT_CHANGED = (
    "the input or its mask has been written to since it was labelled, and a result keeps no copy; ask for "
    "the summary, probabilities or plot before you reuse the array, or label a copy of it"
)


@dataclass(frozen=True, eq=False)
class Model:
    """What a verb estimated. `report` is the fit's part of the summary."""

    kind: Verb
    ndim: int
    predictor: Predictor
    report: dict[str, Any]

    @property
    def verb(self) -> str:
        """The one that made it: "segment", "clean" or "refine"."""
        return self.kind.name

    def __repr__(self) -> str:
        return f"Model(verb={self.verb!r}, ndim={self.ndim})"

    def apply(
        self,
        image: Any,
        *,
        channel_axis: ChannelAxis = ...,
        normalise: bool | None = None,
        missing: str | None = None,
        priors: Any = None,
        mask: Any = None,
        nodata: float | None = None,
        spacing: Sequence[float] | None = None,
        wrap: Axis | Sequence[Axis] | None = None,
        threads: int | None = None,
        warn: bool = True,
    ) -> "Result":
        """Label another image without fitting again. It warns if the image is unlike the fitted ones.

        `normalise=True` first brings each band to the level and contrast of the fitted images. By default
        only a model that `fit` found to need it does so. The other keywords are those of `segment`, and
        `missing` is by default what the model was fitted with. With `warn=False`, the warnings are only in
        the summary's notes.
        """
        given = interpret(image, channel_axis, mask, nodata, spacing, wrap, self.kind.implied_channel_axis)
        verb, given = matched(self, given.with_priors(priors))
        verb = verb.adjusted(given, normalise, None if missing is None else asks_to_fill(missing))
        notes = verb.differences(given)
        if warn:
            for note in notes:
                warnings.warn(note, stacklevel=2)
        given = replace(given, raster=with_notes(given.raster, *notes))
        return labelled(replace(self, kind=verb), given, threads)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = True) -> None:
        """Write the model as versioned JSON."""
        from bayesmorph.results import storage

        storage.save(self, path, overwrite)


def matched(model: Model, given: Input) -> tuple[Verb, Input]:
    """Return a model's verb for another input, and that input as it reads it; or refuse the input."""
    given = model.kind.arranged(given)
    if given.image.ndim != model.ndim:
        raise ValueError(f"the model is for {model.ndim} spatial axes, but the image has {given.image.ndim}")
    classes = 0 if given.image.priors is None else given.image.priors.shape[-1]
    needed = model.kind.prior_classes
    if classes and not needed:
        raise ValueError("this model was fitted without priors, so it takes none")
    if classes != needed:
        raise ValueError(f"this model needs the new image's priors (--priors), with {needed} classes last")
    return model.kind.matched(given)


def labelled(model: Model, given: Input, threads: int | None) -> "Result":
    """Return the result for an input that the model's verb has been matched to."""
    predictor = model.predictor.adapted(model.kind.image(given))
    return Result(replace(model, predictor=predictor), given, threads)


def statistics_of(result: "Result") -> ClassStatistics:
    """Return the figures behind a result's summary."""
    return result._statistics


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read what `Model.save` wrote. The file holds only data, and no code is run."""
    from bayesmorph.results import storage

    return Model(**storage.load(path))


class Result:
    """The labels of one image, and what was estimated on the way.

    Attributes
    ----------
    labels
        An array of the input's kind. For a Dask array, or a file that is read in windows, it is lazy too.
    model
        The fitted `Model`, to apply to other images or to save.
    legend
        The names and colours that `with_legend` gave.
    """

    def __init__(self, model: Model, given: Input, threads: int | None) -> None:
        """Label an input that is known to suit the model."""
        verb = model.kind
        image = verb.image(given)
        self.model = model
        self.legend = ClassLegend()
        self._given = given
        self._labelling = Labelling(image, model.predictor, verb.code_table, threads)
        self._fingerprint = fingerprint(image)
        self._running = RunningStatistics(partial(with_areas, verb.statistics, given.ground), image.size)
        self._labels = self._labelling.labels.array(image, threads, self._running)
        self.labels = given.like_input(self._labels, keep_values=verb.keeps_values, nodata=self.masked_label)

    @property
    def source(self) -> Raster:
        """The input as it was understood: its axes, spacing and nodata, and its place."""
        raster = (self._given.with_bands or self._given).raster
        data = raster.data
        if raster.nodata is None:
            stated = representable(self._given.nodata, data.dtype).tolist()
            raster = replace(raster, nodata=next(iter(stated), None))
        if np.ma.isMaskedArray(data):
            raster = replace(raster, mask=present_pixels(raster))
        return raster

    @property
    def class_names(self) -> Mapping[int, str]:
        """The name of each class that has one."""
        return {**self.model.kind.class_names(self._given.raster), **self.legend.names}

    def with_legend(self, legend: ClassLegend | None) -> "Result":
        """Return the same result, with a legend's names and colours in its summary, plot and files.

        A model of `segment` keeps the names.
        """
        result = copy.copy(self)
        result.legend = as_legend(legend)
        if result.legend.names:
            names = result.legend.names_over(self.class_names)
            result.model = replace(self.model, kind=self.model.kind.named(names))
        return result

    @property
    def masked_label(self) -> float:
        """The label of masked pixels, or NaN if none is set aside for them."""
        return self.model.kind.masked_label(self._labelling.image, self._labels.dtype)

    @property
    def _input_has_changed(self) -> bool:
        return fingerprint(self._labelling.image) != self._fingerprint

    def _check_input(self) -> None:
        if self._input_has_changed:
            raise ValueError(INPUT_CHANGED)

    @cached_property
    def _block_statistics(self) -> Any:
        from bayesmorph.core.blocks import summarise

        image, tiling = self._labelling.image, self._labelling.labels.tiling
        return summarise(partial(ClassStatistics.of_box, self._running.gather), image, tiling, self._labels)

    @property
    def _statistics(self) -> ClassStatistics:
        image, labels, running = self._labelling.image, self._labels, self._running
        if running.total is None:
            self._check_input()
            if isinstance(labels, OnDemand):
                for box in labels.pieces(whole(image.shape)):
                    labels.piece(box)
            elif is_dask(labels):
                running.total = sum(self._block_statistics.compute().flat, ClassStatistics())
            else:
                threads = self._labelling.threads
                running.total = ClassStatistics.of_box(
                    running.gather, image, whole(image.shape), labels, threads
                )
        assert running.total is not None
        return running.total

    def persist_with_summary(self, array: Any) -> Any:
        """Persist a Dask array that is made from the labels, and count the classes in the same pass."""
        import dask

        array, self._block_statistics = dask.persist(array, self._block_statistics)
        return array

    @property
    def classes(self) -> list[Any]:
        """The labels, in the order of the summary and of the probabilities."""
        return self.model.kind.classes(lambda: self._statistics)

    def probabilities(self, label: Any = None) -> Any:
        """The posterior as float32, with the classes last and NaN where masked; or that of one `label`."""
        array = self._posterior(label).array(self._labelling.image, self._labelling.threads)
        return self._given.like_input(array, classes=self.classes if label is None else None)

    def shading(self) -> Any:
        """The uneven light that `segment` removed, in the image's units and shape; 0 if it found none.

        It is what the light adds to a pixel of the image's mean level, and NaN where masked.
        """
        return self._lighting(is_shading=True)

    def corrected(self) -> Any:
        """The image as it would be under even light, as floats. It is NaN where masked."""
        return self._lighting(is_shading=False)

    def _lighting(self, is_shading: bool) -> Any:
        self._check_input()
        if not self.model.kind.measures:
            raise TypeError(f"only segment estimates shading, not {self.model.verb}")
        return self._given.like_measurements(self._labelling.lighting(is_shading))

    def _posterior(self, label: Any = None) -> Output:
        self._check_input()
        classes, codes = self.classes, self._labelling.codes
        if label is not None and label not in classes:
            raise ValueError(f"there is no class {label!r}; the labels are {classes}")
        predictor, row_labels = self.model.predictor.covering(
            classes if codes is None else codes[1:].tolist()
        )
        if label is None:
            rows = np.array([row_labels.index(code) for code in classes])
        else:
            rows = np.array(row_labels.index(label))
        return self._labelling.probabilities(predictor, len(row_labels), rows)

    def summary(self) -> dict[str, Any]:
        """A JSON-ready account of the fit, the axes and the classes."""
        verb, statistics = self.model.kind, self._statistics
        summary = {"verb": verb.name, **copy.deepcopy(self.model.report), "axes": self._given.describe()}
        summary["classes"] = self._describe_classes(statistics, self._given)
        summary["masked_pixels"] = self._labelling.image.size - report.used_pixels(summary)
        entries, notes = verb.describe(statistics)
        return summary | entries | {"notes": [*summary["notes"], *self._given.raster.origin.notes, *notes]}

    def _describe_classes(self, statistics: ClassStatistics, given: Input) -> list[dict[str, Any]]:
        spacing = given.raster.spacing
        names = self.class_names
        entries = []
        for label in self.classes:
            pixels = statistics.pixels.get(label, 0)
            entry = {"label": int(label) if isinstance(label, float) else label, "pixels": pixels}
            if given.ground is not None:
                entry["area"] = statistics.areas.get(label, 0.0)
            elif spacing is not None:
                entry["area" if len(spacing) == 2 else "volume"] = pixels * math.prod(spacing)
            entry |= self.model.kind.describe_class(label, statistics, given)
            if label in names:
                entry["name"] = names[label]
            entries.append(entry)
        return entries

    def table(self) -> list[report.Row]:
        """Return a row for each class, with its size, share and means, as `pandas.DataFrame` takes them.

        A stack of dates has rows for each `frame`.
        """
        summary = self.summary()
        every_title = report.mean_titles(self._given.image.n_bands, self._given.raster.band_names)
        titles = [every_title[band - 1] for band in summary.get("bands_used", ())]
        dates = self._given.dates
        if dates is None:
            return report.class_rows(summary["classes"], summary["axes"], titles)
        plane = self._given.with_bands or self._first_date(dates)
        rows: list[report.Row] = []
        for frame in range(self._given.image.shape[dates]):
            classes = self._describe_classes(self._statistics_of_date(dates, frame, plane), plane)
            rows += ({"frame": frame} | row for row in report.class_rows(classes, plane.describe(), titles))
        return rows

    def _first_date(self, dates: int) -> Input:
        raster = self._given.raster
        first = settled(fixed_at(raster, raster.axes.index(self._given.spatial_axes[dates]), 0))
        spacing = raster.spacing and without(raster.spacing, dates)
        return interpret(first, ..., None, None, spacing, None)

    def _statistics_of_date(self, dates: int, frame: int, plane: Input) -> ClassStatistics:
        image = self._labelling.image
        box = replaced(whole(image.shape), dates, slice(frame, frame + 1))
        window = image.load(box).window()
        shape = plane.image.shape
        flat = Window(
            window.values.reshape(-1, *shape),
            window.used.reshape(shape),
            whole(shape),
            packing=window.packing,
        )
        labels = np.asarray(self._labels[box]).reshape(shape)
        return with_areas(self.model.kind.statistics, plane.ground, flat, labels)

    def colours(self) -> dict[Any, str]:
        """The "#rrggbb" of each class in plots and tables: the legend's, or else a cleaned map's own."""
        own = self.model.kind.colours([int(label) for label in self.classes], self._given.raster)
        return self.legend.colours_over(own)

    def plot(self, path: str | os.PathLike[str] | None = None, *, title: str | None = None) -> "Figure":
        """Draw the input, the labels, the uncertainty or the changes, and the classes' statistics.

        The Matplotlib figure is returned, and saved if a `path` is given. Lazy labels are computed.
        """
        from bayesmorph.results import plot

        self._check_input()
        posterior = None if self.model.kind.keeps_values else self._posterior()
        sections = cut_sections(self._given, self._labelling, self._labels, posterior)
        figure = plot.draw(
            self.model.kind,
            self.summary(),
            self.colours(),
            self._given.raster,
            self._labelling.image,
            sections,
            title,
            self._labelling.corrected_sample(self._labels, 1 << 18),
        )
        if path is not None:
            plot.save(figure, path)
        return figure

    def _shown(self) -> tuple[report.Table | None, list[str], list[str]]:
        """Return the table, its colours and the words, as far as they are known without computing labels."""
        is_lazy = not isinstance(self._labels, np.ndarray)
        if self._running.total is None and (is_lazy or self._input_has_changed):
            if is_lazy:
                why = f"The labels, of shape {self._labels.shape}, are lazy; summary() counts the classes."
            else:
                why = "The classes are not counted, since the input has changed."
            return None, [], [report.sentence(self.model.report), *self.model.report["notes"], why]
        summary, colours = self.summary(), self.colours()
        swatches = [colours[entry["label"]] for entry in report.listed_classes(summary)]
        return report.class_table(summary), swatches, [report.sentence(summary), *summary["notes"]]

    def __repr__(self) -> str:
        table, _, words = self._shown()
        return "\n".join(words if table is None else [report.as_text(table), *words])

    def _repr_html_(self) -> str:
        return report.as_html(*self._shown())
