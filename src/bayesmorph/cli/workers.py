"""A batch of many small files, in a process for each core. Threads would not help: a fit holds the GIL."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from bayesmorph.cli.tasks import Task
from bayesmorph.grid.tiles import thread_count
from bayesmorph.io.formats.video import is_video

Report = TypeVar("Report")
FILES_FOR_A_PROCESS = 24  # fewer do not repay its start
FILES_AT_ONCE = 4  # sending each by itself costs a twentieth of the time
SMALL_FILE = 1 << 22  # bytes; a larger image keeps all cores busy by itself, and needs the memory


def process_count(tasks: Sequence[Task], threads: int | None) -> int:
    def is_small(task: Task) -> bool:
        # A missing file counts as small. It is reported when its turn comes.
        is_large = task.source.is_dir() or (task.source.exists() and task.source.stat().st_size > SMALL_FILE)
        return not (is_large or is_video(task.source))

    count = min(thread_count(threads), len(tasks) // FILES_FOR_A_PROCESS)
    return count if count > 1 and all(map(is_small, tasks)) else 1


def _follow_the_parent() -> None:
    """Ctrl-C is left to it, so the files in hand are finished. If it is killed, no worker stays behind."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_it() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_it, daemon=True).start()


def _start_method() -> str:
    """A fork has the kernels loaded already. It is safe only if no thread runs, not even a C library's."""
    threads = Path("/proc/self/task")
    return "fork" if threads.is_dir() and len(list(threads.iterdir())) == 1 else "spawn"


@contextmanager
def in_processes(
    attempt: Callable[[Task], Report], tasks: Sequence[Task], count: int
) -> Iterator[Iterator[Report]]:
    """The reports in the order of the tasks. On leaving, those that have not started are dropped."""
    pool = ProcessPoolExecutor(count, multiprocessing.get_context(_start_method()), _follow_the_parent)
    try:
        yield pool.map(attempt, tasks, chunksize=FILES_AT_ONCE)
    finally:
        pool.shutdown(cancel_futures=True)
