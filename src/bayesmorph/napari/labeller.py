"""One model for every frame and level of a source. A frame is computed when the slider reaches it."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from napari.utils.notifications import show_warning

import bayesmorph
from bayesmorph.napari import source as lazy
from bayesmorph.napari.source import Source

# Gives the array of a frame at a level.
ArrayAt = Callable[[int, int], Any]
remembering = functools.lru_cache(4)  # enough to go back and forth between frames


def as_levels(source: Source, array_at: ArrayAt) -> list[Any]:
    """An array for each of the source's levels, on the layer's axes."""
    levels = [_stacked(source, level, array_at) for level in range(len(source.levels))]
    # napari computes what is on view in the main thread, so whatever must be compiled is met here first.
    place = np.multiply(source.position[1:], source.shape(-1)) // source.shape()
    np.asarray(levels[-1][(source.frame_on_view, *place.tolist())])
    return [source.grid.restore(level) for level in levels]


def _stacked(source: Source, level: int, array_at: ArrayAt) -> Any:
    """A level as (time, *space)."""
    on_view = array_at(source.frame_on_view, level)
    if source.n_frames == 1:
        return on_view[None]

    @remembering
    def frame(t: int) -> Any:
        try:
            return on_view if t == source.frame_on_view else array_at(t, level)
        except ValueError as error:
            # Raising would leave the last frame's labels on the screen.
            show_warning(f"bayesmorph: frame {t} is left blank: {error}")
            return np.broadcast_to(np.zeros((), on_view.dtype), on_view.shape)

    chunks = on_view.chunks if source.is_lazy else [(size,) for size in on_view.shape]
    return lazy.with_chunks(
        lambda box: frame(box[0].start)[box[1:]][None], ((1,) * source.n_frames, *chunks), on_view.dtype
    )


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
