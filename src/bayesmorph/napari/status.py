"""The line that shows a job's progress."""

import time

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QLabel

# Each change redraws the whole window. Without a graphics card, an animated bar took more time than the job.
TICK_MILLISECONDS = 500


class Status(QLabel):
    """It stays empty for a job that ends within one tick."""

    def __init__(self) -> None:
        super().__init__()
        self._started, self._compiled = 0.0, 0
        self._timer = QTimer(self, interval=TICK_MILLISECONDS)
        self._timer.timeout.connect(self._tick)

    def set_busy(self, is_busy: bool) -> None:
        if not is_busy:
            self._timer.stop()
            self.clear()
        elif not self._timer.isActive():
            self._started, self._compiled = time.monotonic(), 0
            self._timer.start()

    def count_compilation(self) -> None:
        self._compiled += 1

    def _tick(self) -> None:
        doing = f"Compiling, once only: step {self._compiled}" if self._compiled else "Working"
        self.setText(f"{doing}, {time.monotonic() - self._started:.0f} s")
