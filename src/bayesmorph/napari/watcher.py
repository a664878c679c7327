"""Noticing that strokes have changed."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from qtpy.QtCore import QObject, Signal

from bayesmorph.napari.runner import Runner


def _checksum(array: Any) -> Iterator[int]:
    yield zlib.crc32(np.ascontiguousarray(array).data)


class Watcher(QObject):
    """Signals `changed` at the end of a stroke, and after an undo or a redo.

    For those two, napari only redraws the layer, as it does for many other reasons. A checksum tells.
    """

    changed = Signal()

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer = viewer
        self._layer: Any = None
        self._checksum: int | None = None
        self._slice: object = None
        self._checker = Runner()

    @property
    def is_busy(self) -> bool:
        return self._checker.is_busy

    def watch(self, layer: Any) -> None:
        """Watch this layer and no other, or None."""
        self._checker.drop()
        if self._layer is not None:
            for emitter, slot in self._connections():
                emitter.disconnect(slot)
        self._layer, self._checksum, self._slice = layer, None, self._slice_on_view()
        if layer is not None:
            for emitter, slot in self._connections():
                emitter.connect(slot)
            self._check()

    def _connections(self) -> list[tuple[Any, Any]]:
        events = self._layer.events
        return [
            (events.paint, self._on_edit),
            (events.data, self._on_edit),
            (events.set_data, self._on_redraw),
        ]

    def _slice_on_view(self) -> object:
        dims = self._viewer.dims
        return dims.point, dims.order, dims.ndisplay

    def _on_edit(self) -> None:
        self._checksum = None
        self.changed.emit()
        self._check()

    def _on_redraw(self) -> None:
        before, self._slice = self._slice, self._slice_on_view()
        if before == self._slice:
            if self._checksum is None:
                self.changed.emit()
            self._check()

    def _check(self) -> None:
        self._checker.start("checksum", _checksum(self._layer.data), self._compare)

    def _compare(self, checksum: int) -> None:
        before, self._checksum = self._checksum, checksum
        if before not in (None, checksum):
            self.changed.emit()
