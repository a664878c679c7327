"""One model for every frame and level of a source. A frame is computed when the slider reaches it."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from napari.utils.notifications import show_warning

import bayesmorph
from bayesmorph.napari.source import Source, with_chunks

# Gives the array of a frame at a level.
ArrayAt = Callable[[int, int], Any]
remembering = functools.lru_cache(4)  # enough to go back and forth between frames


def as_levels(source: Source, array_at: ArrayAt) -> list[Any]:
    """Return an array for each of the source's levels, on the layer's axes."""
    levels = [_stacked(source, level, array_at) for level in range(len(source.levels))]
    # napari computes what is on view in the main thread, so whatever must be compiled is met here first.
    place = np.multiply(source.position[1:], source.shape(-1)) // source.shape()
    np.asarray(levels[-1][(source.frame_on_view, *place.tolist())])
    return [source.grid.restore(level) for level in levels]


def _stacked(source: Source, level: int, array_at: ArrayAt) -> Any:
    """Return a level as (time, *space)."""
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
    return with_chunks(
        lambda box: frame(box[0].start)[box[1:]][None], ((1,) * source.n_frames, *chunks), on_view.dtype
    )


class Labeller:
    """The result of any frame and level. Each frame follows the nearest that is among the `results`.

    `seeded` says whether strokes had a part in the classes, as for `TimeLapse`.
    """

    def __init__(self, source: Source, results: Mapping[int, bayesmorph.Result], seeded: bool = True) -> None:
        self.source = source
        self._results = results
        self._seeded = seeded
        self.result_at = remembering(self._result_at)

    def nearest_reference(self, frame: int) -> int:
        return min(self._results, key=lambda reference: abs(reference - frame))

    def warm_up(self) -> None:
        """Label the next frame, so that what following needs is compiled before the slider moves."""
        with contextlib.suppress(ValueError):  # that frame says so when it is viewed
            self.result_at((self.source.frame_on_view + 1) % self.source.n_frames, 0)

    def _result_at(self, frame: int, level: int) -> bayesmorph.Result:
        if frame in self._results and level == 0:
            return self._results[frame]
        reference = self._results[self.nearest_reference(frame)]
        raster = self.source.raster(frame, level)
        if self.source.is_lazy or reference.model.verb != "segment":
            return reference.model.apply(raster, warn=False)
        # A new one each time, so that a frame's labels do not depend on which were viewed before it.
        refit = functools.partial(
            bayesmorph.segment, min_size=reference.model.report["parameters"].get("min_size")
        )
        return bayesmorph.TimeLapse(reference, refit, seeded=self._seeded).apply(raster)
