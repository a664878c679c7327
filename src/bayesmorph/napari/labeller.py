"""One model of measurements for every frame and level of a source."""

import contextlib
from collections.abc import Sequence
from typing import Any

import bayesmorph
from bayesmorph.napari.frames import remembering
from bayesmorph.napari.source import Source


class Labeller:
    """The model suits the `references` as they are. Any other frame follows the nearest of those as it fades.

    `fitted` is the result of the model's fit, on the references joined together.
    """

    def __init__(
        self,
        source: Source,
        model: bayesmorph.Model,
        references: Sequence[int],
        fitted: bayesmorph.Result | None = None,
        *,
        seeded: bool = True,
    ) -> None:
        self.source, self.model = source, model
        self._references, self._fitted, self._seeded = references, fitted, seeded
        self.result_at = remembering(self._result_at)

    def nearest_reference(self, frame: int) -> int:
        return min(self._references, key=lambda reference: abs(reference - frame))

    def labels_at(self, frame: int, level: int) -> Any:
        """A painted frame takes the labels of the fit, which saw its strokes."""
        if self._fitted is None or level or frame not in self._references:
            return self.result_at(frame, level).labels
        rows, place = self.source.shape()[0], self._references.index(frame)
        return self._fitted.labels[place * rows : (place + 1) * rows]

    def warm_up(self) -> None:
        """Label the next frame, so that what following needs is compiled before the slider moves."""
        with contextlib.suppress(ValueError):  # that frame says so when it is viewed
            self.result_at((self.source.frame_on_view + 1) % self.source.n_frames, 0)

    def _result_at(self, frame: int, level: int) -> bayesmorph.Result:
        if self._fitted is not None and not level and self._references == [frame]:
            return self._fitted
        raster, reference = self.source.raster([frame], level), self.nearest_reference(frame)
        if frame == reference or self.source.is_lazy or self.model.verb != "segment":
            return self.model.apply(raster)
        # A new one each time, so that a frame's labels do not depend on which were viewed before it.
        return bayesmorph.TimeLapse(self.result_at(reference, 0), seeded=self._seeded).apply(raster)
