"""What the verbs return."""

import copy
import math
import os
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesmorph.grid import blanks
from bayesmorph.grid.codes import representable
from bayesmorph.grid.image import whole
from bayesmorph.grid.windows import is_dask
from bayesmorph.inputs.interpretation import Input
from bayesmorph.predictors.maps import MapPredictor
from bayesmorph.results import report
from bayesmorph.results.colours import label_colours
from bayesmorph.results.labelling import Labelling, OnDemand, Output
from bayesmorph.results.statistics import ClassStatistics, RunningStatistics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bayesmorph.results.model import Model


class Result:
    """The labels of one image, and what was estimated on the way.

    Attributes
    ----------
    labels
        An array of the input's kind. For a Dask array, or a file that is read in windows, it is lazy too.
    model
        The fitted `Model`, to apply to other images or to save.
    """

    def __init__(self, model: "Model", given: Input, labelling: Labelling) -> None:
        self.model, self._given, self._labelling = model, given, labelling
        self._running = RunningStatistics(model.verb, labelling.image.size)
        self._labels = labelling.labels.array(labelling.image, labelling.threads, self._running)
        self.labels = given.dress(self._labels, keep_values=model.verb == "clean")
        blanks.remember(self.labels, self._blank())

    def _blank(self) -> float:
        """The label of masked pixels, or NaN if none is set aside for them."""
        codes, image = self.model.codes, self._labelling.image
        if codes is None:
            spare = representable(image.nodata, self.labels.dtype)
        else:
            # Where nothing is masked, refine lets a class have the code of masked pixels.
            spare = codes[: int(codes[0] not in codes[1:])]
        return spare.tolist()[0] if len(spare) else math.nan

    @cached_property
    def _block_statistics(self) -> Any:
        from bayesmorph.grid.blocks import summarise

        image, tiling = self._labelling.image, self._labelling.labels.tiling
        return summarise(partial(ClassStatistics.of_box, self.model.verb), image, tiling, self._labels)

    @property
    def _statistics(self) -> ClassStatistics:
        image, labels, running = self._labelling.image, self._labels, self._running
        if running.total is None:
            if isinstance(labels, OnDemand):
                for box in labels.pieces(whole(image.shape)):
                    labels.piece(box)
            elif is_dask(labels):
                running.total = sum(self._block_statistics.compute().flat, ClassStatistics())
            else:
                threads = self._labelling.threads
                running.total = ClassStatistics.of_box(
                    self.model.verb, image, whole(image.shape), labels, threads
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
        if self.model.codes is None:
            return sorted(self._statistics.pixels)
        codes = self.model.codes[1:].tolist()
        return sorted(codes) if self.model.verb == "segment" else list(codes)

    def probabilities(self, label: Any = None) -> Any:
        """The posterior as float32, with the classes last and NaN where masked; or that of one `label`."""
        array = self._posterior(label).array(self._labelling.image, self._labelling.threads)
        return self._given.dress(array, classes=self.classes if label is None else None)

    def _posterior(self, label: Any = None) -> Output:
        predictor, classes = self.model.predictor, self.classes
        if label is not None and label not in classes:
            raise ValueError(f"there is no class {label!r}; the labels are {classes}")
        if isinstance(predictor, MapPredictor):
            predictor = predictor.knowing(np.array(classes, predictor.codes.dtype))
            order = predictor.codes.tolist()
        else:
            assert self.model.codes is not None
            order = self.model.codes[1:].tolist()
        rows = np.array([order.index(code) for code in classes] if label is None else order.index(label))
        return self._labelling.probabilities(predictor, len(order), rows)

    def summary(self) -> dict[str, Any]:
        """A JSON-ready account of the fit, the axes and the classes."""
        statistics, image, bands = self._statistics, self._labelling.image, self.model.bands
        summary = {
            "verb": self.model.verb,
            **copy.deepcopy(self.model.report),
            "axes": self._given.describe(),
        }
        spacing = self._given.raster.spacing
        summary["classes"] = []
        for code in self.classes:
            entry = {
                "label": int(code) if isinstance(code, float) else code,
                "pixels": statistics.pixels.get(code, 0),
            }
            if self._is_map_of_colours:
                entry["name"] = f"#{code:06x}"
            if spacing is not None:
                entry["area" if image.ndim == 2 else "volume"] = entry["pixels"] * math.prod(spacing)
            if self.model.verb == "segment":
                entry |= statistics.statistics(code, as_lists=image.n_bands > 1)
            summary["classes"].append(entry)
        summary["masked_pixels"] = image.size - report.used_pixels(summary)
        if self.model.verb == "clean":
            summary["changed_pixels"] = statistics.changed
        elif bands is not None and self.model.verb == "segment":
            summary["bands_used"] = [band + 1 for band in bands.used]
            summary["bands_left_out"] = [band + 1 for band in range(bands.count) if band not in bands.used]
            if summary["bands_left_out"]:
                summary["notes"].append(
                    f"bands left out as empty, constant or not in the model: {summary['bands_left_out']}"
                )
        return summary

    @property
    def _is_map_of_colours(self) -> bool:
        raster = self._given.raster
        is_rgb = isinstance(raster.channel_axis, int) and raster.data.shape[raster.channel_axis] == 3
        return self.model.verb == "clean" and is_rgb and raster.data.dtype == np.uint8

    def colours(self) -> dict[Any, str]:
        """The "#rrggbb" of each class in plots and tables: a cleaned map's own, where it has them."""
        labels = [int(code) for code in self.classes]
        if self._is_map_of_colours:
            return {label: f"#{label:06x}" for label in labels}
        return label_colours(labels, self._given.raster.palette if self.model.verb == "clean" else None)

    def plot(self, path: str | os.PathLike[str] | None = None, *, title: str | None = None) -> "Figure":
        """Draw the input, the labels, the uncertainty or the changes, and the classes' statistics.

        The Matplotlib figure is returned, and saved if a `path` is given. Lazy labels are computed.
        """
        from bayesmorph.results import plot

        posterior = None if self.model.verb == "clean" else self._posterior()
        sections = plot.sections(self._given, self._labelling, self._labels, posterior)
        figure = plot.draw(
            self.summary(), self.colours(), self._given.raster, self._labelling.image, sections, title
        )
        if path is not None:
            plot.save(figure, path)
        return figure

    def _shown(self) -> tuple[report.Table | None, list[str], list[str]]:
        """The table, its colours and the words, as far as they are known without computing lazy labels."""
        if self._running.total is None and not isinstance(self._labels, np.ndarray):
            waiting = f"The labels, of shape {self._labels.shape}, are lazy; summary() counts the classes."
            return None, [], [report.sentence(self.model.report), *self.model.report["notes"], waiting]
        summary, colours = self.summary(), self.colours()
        swatches = [colours[entry["label"]] for entry in report.listed_classes(summary)]
        return report.class_table(summary), swatches, [report.sentence(summary), *summary["notes"]]

    def __repr__(self) -> str:
        table, _, words = self._shown()
        return "\n".join(words if table is None else [report.as_text(table), *words])

    def _repr_html_(self) -> str:
        return report.as_html(*self._shown())
