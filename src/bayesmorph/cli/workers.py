"""Work in other processes: a batch of small files on each core, or a large one on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from bayesmorph.cli.tasks import Task
from bayesmorph.cli.terminal import Advance
from bayesmorph.core.guards import byte_size, require
from bayesmorph.core.raster import Raster
from bayesmorph.core.tiles import thread_count
from bayesmorph.inputs.axes import band_axis, spatial_axes
from bayesmorph.io.formats.video import is_video

CHUNK_BYTES = 1 << 25

Report = TypeVar("Report")
FILES_FOR_A_PROCESS = 24  # fewer do not repay its start
FILES_AT_ONCE = 4  # sending each by itself costs a twentieth of the time
SMALL_FILE = 1 << 22  # bytes; a larger image keeps all cores busy by itself, and needs the memory


def check_outputs(tasks: Sequence[Task]) -> None:
    for task in tasks:
        for path in filter(None, (task.labels, task.probabilities)):
            if path.suffix.lower() != ".zarr":
                raise ValueError(f"With --scheduler the workers write Zarr, so end {path} with .zarr.")


def connect(address: str) -> Any:
    return require("distributed", "scale").Client(address)


def spread(raster: Raster) -> Any:
    """The values as a Dask array. Its sides are powers of two, as those of stored blocks usually are."""
    from bayesmorph.core.blocks import as_dask

    bands, shape, ndim = band_axis(raster), raster.data.shape, len(spatial_axes(raster))

    def chunks(side: int) -> tuple[int, ...]:
        return tuple(n if axis == bands else min(side, n) for axis, n in enumerate(shape))

    side = 4096 if ndim == 2 else 256
    while side > 64 and byte_size(chunks(side), raster.data.dtype) > CHUNK_BYTES:
        side //= 2
    return as_dask(raster.data, chunks(side))


def finish(stores: Any, persist: Callable[[Any], Any], advance: Advance) -> None:
    import distributed

    futures = distributed.futures_of(persist(stores))
    for done, future in enumerate(distributed.as_completed(futures), 1):
        future.result()
        advance(done, len(futures))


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
