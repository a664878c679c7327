"""A layer's data from the arrays of its frames, each of which is computed when the slider reaches it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from napari.utils.notifications import show_warning

from bayesmorph.napari import lazy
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
