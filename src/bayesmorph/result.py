"""What the verbs return."""

import copy
import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesmorph.grid.image import Window, whole
from bayesmorph.grid.tiles import scan
from bayesmorph.inputs import Input
from bayesmorph.labelling import Labelling, Output
from bayesmorph.methods.maps import MapRule
from bayesmorph.tally import Tally

if TYPE_CHECKING:
    from bayesmorph.model import Model


class Result:
    """The labels of one image, and what was estimated on the way.

    Attributes
    ----------
    labels
        An array of the input's kind.
    model
        The fitted `Model`, to apply to other images or to save.
    """

    def __init__(self, model: "Model", given: Input, labelling: Labelling) -> None:
        self.model, self._given, self._labelling = model, given, labelling
        self._labels = self._array(labelling.labels)
        self.labels = given.dress(self._labels, keep_values=model.verb == "clean")

    def _array(self, output: Output) -> Any:
        image = self._labelling.image
        computed = output.compute(image, whole(image.shape), self._labelling.threads)
        return computed.reshape(*image.spatial_shape, *output.extra)

    @cached_property
    def _tally(self) -> Tally:
        image = self._labelling.image
        labels = self._labels.reshape(image.shape)

        def visit(window: Window) -> Tally:
            box = tuple(slice(start, start + n) for start, n in zip(window.origin, window.shape, strict=True))
            return Tally.of(self.model.verb, window, labels[box])

        return sum(scan(image, visit, self._labelling.threads), Tally())

    @property
    def classes(self) -> list[Any]:
        """The labels, in the order of the summary and of the probabilities."""
        if self.model.codes is None:
            return sorted(self._tally.pixels)
        codes = self.model.codes[1:].tolist()
        return sorted(codes) if self.model.verb == "segment" else list(codes)

    def probabilities(self, label: Any = None) -> Any:
        """The posterior as float32, with the classes last and NaN where masked; or that of one `label`."""
        rule, classes = self.model.rule, self.classes
        if label is not None and label not in classes:
            raise ValueError(f"there is no class {label!r}; the labels are {classes}")
        if isinstance(rule, MapRule):
            rule = rule.knowing(np.array(classes, rule.codes.dtype))
            order = rule.codes.tolist()
        else:
            assert self.model.codes is not None
            order = self.model.codes[1:].tolist()
        rows = np.array([order.index(code) for code in classes] if label is None else order.index(label))
        array = self._array(self._labelling.probabilities(rule, len(order), rows))
        return self._given.dress(array, classes=classes if label is None else None)

    def summary(self) -> dict[str, Any]:
        """A JSON-ready account of the fit, the axes and the classes."""
        tally, image, bands = self._tally, self._labelling.image, self.model.bands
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
                "pixels": tally.pixels.get(code, 0),
            }
            if spacing is not None:
                entry["area" if image.ndim == 2 else "volume"] = entry["pixels"] * math.prod(spacing)
            if self.model.verb == "segment":
                entry |= tally.statistics(code, as_lists=image.n_bands > 1)
            summary["classes"].append(entry)
        summary["masked_pixels"] = image.size - sum(tally.pixels.values())
        if self.model.verb == "clean":
            summary["changed_pixels"] = tally.changed
        elif bands is not None and self.model.verb == "segment":
            summary["bands_used"] = [band + 1 for band in bands.used]
            summary["bands_left_out"] = [band + 1 for band in range(bands.count) if band not in bands.used]
            if summary["bands_left_out"]:
                summary["notes"].append(
                    f"bands left out as empty, constant or not in the model: {summary['bands_left_out']}"
                )
        return summary
