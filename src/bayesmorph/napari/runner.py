"""Jobs on a thread of their own, where a newer job replaces an older one of its kind."""

from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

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
        self._latest[kind] = run = _Run(kind, job, show)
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
                while self._is_current(run) and (outcome := next(run.job, None)) is not None:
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
