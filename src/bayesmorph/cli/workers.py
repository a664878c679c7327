"""Work in other processes: a batch of small files on each core, or a large one on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from bayesmorph.cli.tasks import Attempt, Task
from bayesmorph.cli.terminal import Advance
from bayesmorph.core.guards import byte_size, require
from bayesmorph.core.raster import Raster
from bayesmorph.core.tiles import thread_count
from bayesmorph.inputs.axes import band_axis, spatial_axes
from bayesmorph.io.formats.video import is_video
from bayesmorph.results.staging import remove_leftovers

CHUNK_BYTES = 1 << 25
FILES_FOR_A_PROCESS = 24  # fewer do not repay its start
FILES_IN_HAND = 2  # so that a worker does not wait while its last report is printed
MOST_TRIES = 2  # A file that kills its worker this often is given up.
MOST_ON_WINDOWS = 61  # processes, which is all that it can wait for at once
SMALL_FILE = 1 << 22  # bytes; a larger image keeps all cores busy by itself, and needs the memory


def check_outputs(tasks: Sequence[Task]) -> None:
    for task in tasks:
        for path in task.images:
            if path.suffix.lower() != ".zarr":
                raise ValueError(f"With --scheduler the workers write Zarr, so end {path} with .zarr.")


def connect(address: str) -> Any:
    return require("distributed", "scale").Client(address)


def in_chunks(raster: Raster) -> Any:
    """Return the values as a Dask array, with sides that are powers of two, as in most stores."""
    from bayesmorph.core.blocks import as_dask

    bands = band_axis(raster)
    shape = raster.data.shape

    def chunks(side: int) -> tuple[int, ...]:
        return tuple(n if axis == bands else min(side, n) for axis, n in enumerate(shape))

    side = 4096 if len(spatial_axes(raster)) == 2 else 256
    while side > 64 and byte_size(chunks(side), raster.data.dtype) > CHUNK_BYTES:
        side //= 2
    return as_dask(raster.data, chunks(side))


def finish(stores: Any, persist: Callable[[Any], Any], advance: Advance) -> None:
    """Have the cluster compute the blocks that write an output, and wait for them."""
    import distributed

    futures = distributed.futures_of(persist(stores))
    for done, future in enumerate(distributed.as_completed(futures), 1):
        future.result()
        advance(done, len(futures))


def are_many_and_small(tasks: Sequence[Task]) -> bool:
    """Return whether a batch is one of files that each take a moment."""

    def is_small(task: Task) -> bool:
        # A missing file counts as small. It is reported when its turn comes.
        is_large = task.source.is_dir() or (task.source.exists() and task.source.stat().st_size > SMALL_FILE)
        return not (is_large or is_video(task.source))

    return len(tasks) >= FILES_FOR_A_PROCESS and all(map(is_small, tasks))


def process_count(tasks: Sequence[Task], threads: int | None) -> int:
    """Return how many processes a batch of small files repays."""
    count = min(thread_count(threads), len(tasks) // FILES_FOR_A_PROCESS)
    return min(count, MOST_ON_WINDOWS) if sys.platform == "win32" else count


def _follow_the_parent() -> None:
    """Leave Ctrl-C to the parent, so that the files in hand are finished; but end if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_it() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_it, daemon=True).start()


def _start_method() -> str:
    """Return "fork", which has the kernels loaded, unless a thread runs: even a C library's is unsafe."""
    threads = Path("/proc/self/task")
    return "fork" if threads.is_dir() and len(list(threads.iterdir())) == 1 else "spawn"


def _work(connection: Any, attempt: Callable[[Task, bool], Any]) -> None:
    """Answer each task that comes with its report, until None comes."""
    _follow_the_parent()
    with suppress(EOFError, OSError, KeyboardInterrupt):
        for task, may_overwrite in iter(connection.recv, None):
            connection.send(attempt(task, may_overwrite))


class Pool:
    """Workers with a pipe each. Unlike Python's own pools, it goes on when one is killed.

    `attempt` takes a task and whether it may overwrite. Iterating gives its reports in the tasks' order.
    """

    def __init__(self, attempt: Callable[[Task, bool], Attempt], tasks: Sequence[Task], count: int) -> None:
        self.attempt, self.tasks, self.count = attempt, tasks, count
        self.waiting = deque(range(len(tasks)))
        self.processes: dict[Any, Any] = {}  # by their connections, as is `in_hand`
        self.in_hand: dict[Any, deque[int]] = {}
        self.deaths: Counter[int] = Counter()
        self.reports: dict[int, Attempt] = {}
        # What a killed worker had already written may be replaced, but not what was there before.
        self.is_new = [not any(path.exists() for path in task.outputs) for task in tasks]

    def __iter__(self) -> Iterator[Attempt]:
        for index in range(len(self.tasks)):
            while index not in self.reports:
                while self.waiting and len(self.processes) < self.count:
                    self._start_worker()
                self._hand_out()
                for connection in wait(list(self.processes)):
                    self._receive(connection)
            yield self.reports.pop(index)

    def _start_worker(self) -> None:
        context: Any = multiprocessing.get_context(_start_method())
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(theirs, self.attempt))
        process.start()
        theirs.close()
        self.processes[ours] = process
        self.in_hand[ours] = deque()

    def _hand_out(self) -> None:
        for connection, in_hand in self.in_hand.items():
            while self.waiting and len(in_hand) < FILES_IN_HAND:
                index = self.waiting.popleft()
                in_hand.append(index)
                may_overwrite = self.deaths[index] > 0 and self.is_new[index]
                with suppress(OSError):  # A dead worker shows when its answer is read.
                    connection.send((self.tasks[index], may_overwrite))

    def _receive(self, connection: Any) -> None:
        try:
            report = connection.recv()
        except (EOFError, OSError):
            self._bury(connection)
        else:
            self.reports[self.in_hand[connection].popleft()] = report

    def _bury(self, connection: Any) -> None:
        """Give a dead worker's files to the others. It was at work on the first."""
        connection.close()
        self.processes.pop(connection).join()
        in_hand = self.in_hand.pop(connection)
        if in_hand:
            index = in_hand[0]
            self.deaths[index] += 1
            for path in self.tasks[index].outputs:
                remove_leftovers(path)
            if self.deaths[index] == MOST_TRIES:
                reason = f"its worker was killed {MOST_TRIES} times, perhaps for lack of memory; try it alone"
                self.reports[in_hand.popleft()] = reason, []
        self.waiting.extendleft(reversed(in_hand))

    def close(self) -> None:
        """Let the workers finish the files in hand, and drop the rest."""
        for connection in self.processes:
            with suppress(OSError):
                connection.send(None)
        for connection, process in self.processes.items():
            with connection, suppress(EOFError, OSError):
                while True:
                    connection.recv()
            process.join()
