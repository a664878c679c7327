"""Jobs on a thread of their own, where a newer one replaces an older, and the strokes that start them."""

import zlib
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import QObject, Qt, Signal

from bayesmorph.kernels.codegen.jit import on_compile


@dataclass(frozen=True, eq=False)
class _Run:
    kind: Hashable
    job: Iterator[Any]
    show: Callable[[Any], object]


class Runner(QObject):
    """Shows what a job yields, in the main thread. A stale job stops at its next yield, and shows nothing."""

    busy_changed = Signal(bool)
    compiling = Signal()
    failed = Signal(Exception)
    _called = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._worker = ThreadPoolExecutor(1, "bayesmorph-napari")
        self._latest: dict[Hashable, _Run] = {}
        self._called.connect(self._call, Qt.ConnectionType.QueuedConnection)

    @property
    def is_busy(self) -> bool:
        return bool(self._latest)

    def start(self, kind: Hashable, job: Iterator[Any], show: Callable[[Any], object]) -> None:
        """Run a job in place of any other of its `kind`."""
        run = _Run(kind, job, show)
        self._latest[kind] = run
        self._worker.submit(self._work, run)
        self.busy_changed.emit(True)

    def drop(self, is_unwanted: Callable[[Any], bool] = lambda kind: True) -> None:
        self._latest = {kind: run for kind, run in self._latest.items() if not is_unwanted(kind)}
        self.busy_changed.emit(self.is_busy)

    def _is_current(self, run: _Run) -> bool:
        return self._latest.get(run.kind) is run

    def _work(self, run: _Run) -> None:
        try:
            with on_compile(self.compiling.emit):
                while self._is_current(run):
                    outcome = next(run.job, None)
                    if outcome is None:
                        break
                    self._in_main_thread(run, run.show, outcome)
        except Exception as error:
            self._in_main_thread(run, self.failed.emit, error)
        self._in_main_thread(run, self.drop, lambda kind: kind == run.kind)

    def _in_main_thread(self, run: _Run, function: Callable[[Any], object], argument: object) -> None:
        self._called.emit((run, partial(function, argument)))

    def _call(self, message: tuple[_Run, Callable[[], object]]) -> None:
        run, call = message
        if self._is_current(run):
            call()


def _checksum(array: Any) -> Iterator[int]:
    """Yield an array's checksum, as a job for a `Runner`."""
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
        self._layer = layer
        self._checksum = None
        self._slice = self._slice_on_view()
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
        before = self._slice
        self._slice = self._slice_on_view()
        if before == self._slice:
            if self._checksum is None:
                self.changed.emit()
            self._check()

    def _check(self) -> None:
        self._checker.start("checksum", _checksum(self._layer.data), self._compare)

    def _compare(self, checksum: int) -> None:
        before = self._checksum
        self._checksum = checksum
        if before not in (None, checksum):
            self.changed.emit()
