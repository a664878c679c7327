"""Which label marks the masked pixels of a result's array.

Labels are plain arrays with no room for this, and a writer that assumed 0 would lose a class of that code.
"""

import weakref
from typing import Any

_by_array: dict[int, float] = {}


def remember(labels: Any, blank: float) -> None:
    """For as long as the array lives. NaN says that every label is a class."""
    _by_array[id(labels)] = blank
    weakref.finalize(labels, _by_array.pop, id(labels), None)


def recall(labels: Any) -> float | None:
    return _by_array.get(id(labels))
