"""An image's results so far, each with the strokes that led to it. Undo brings one back."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import bayesmorph
from bayesmorph.napari.strokes import Painting

MOST_STEPS = 100  # napari's own undo goes no further back
MOST_PIXELS = 1 << 28  # in all the steps of an image
OVERPAINTED = 0.1  # a stroke that crosses others changes less of them; more is a change of mind


@dataclass(frozen=True, eq=False)
class Marks:
    """For each frame that has strokes, the flat `places` of its marked pixels and their `codes`."""

    places: dict[int, Any]
    codes: dict[int, Any]

    @classmethod
    def of(cls, strokes: Painting) -> "Marks":
        places = {t: np.flatnonzero(frame != 0) for t, frame in strokes.frames.items()}
        return cls(places, {t: frame.flat[places[t]] for t, frame in strokes.frames.items()})

    @property
    def classes(self) -> set[int]:
        return {code for codes in self.codes.values() for code in np.unique(codes).tolist()}

    def changed_frames(self, other: "Marks") -> list[int]:
        """Return the frames in which these marks differ from the other's."""
        return [
            t
            for t in sorted({*self.places, *other.places})
            if not np.array_equal(self.places.get(t, ()), other.places.get(t, ()))
            or not np.array_equal(self.codes[t], other.codes[t])
        ]

    def still_stand_in(self, later: "Marks") -> bool:
        """Return whether none of these marks has been erased since, and few were painted over."""
        for t, places in self.places.items():
            if t not in later.places:
                return False
            found = np.searchsorted(later.places[t], places).clip(max=len(later.places[t]) - 1)
            if (later.places[t][found] != places).any():
                return False
            if (later.codes[t][found] != self.codes[t]).mean() > OVERPAINTED:
                return False
        return self.classes <= later.classes


class Settings(NamedTuple):
    """What changes a result besides the strokes."""

    mask_id: Any
    min_size: int | None


@dataclass(frozen=True, eq=False)
class Step:
    """The `results` of the frames that were fitted or corrected, and the `model` to save.

    `is_taught` says that strokes defined the classes.
    """

    marks: Marks
    settings: Settings
    results: dict[int, bayesmorph.Result]
    model: bayesmorph.Model
    is_taught: bool


class History:
    """The steps of one image, the oldest first. Only the thread that runs the jobs touches it."""

    def __init__(self) -> None:
        self._steps: list[Step] = []

    def add(self, step: Step) -> None:
        pixels = sum(result.labels.size for result in step.results.values())
        room = np.clip(MOST_PIXELS // pixels, 2, MOST_STEPS)
        self._steps = [*self._steps, step][-room:]

    def made_with(self, marks: Marks, settings: Settings) -> Step | None:
        """Return the latest step that had just these marks and settings, if any."""
        alike = (step for step in reversed(self._steps) if step.settings == settings)
        return next((step for step in alike if not step.marks.changed_frames(marks)), None)

    def before(self, marks: Marks) -> Step | None:
        """Return the latest step that these marks only add to, if any."""
        return next((step for step in reversed(self._steps) if step.marks.still_stand_in(marks)), None)
