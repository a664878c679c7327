"""Running a local function over an image, tile by tile, on all cores."""

import itertools
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar

import numpy as np

from bayesmorph.core.image import Image, Window, box_shape, whole
from bayesmorph.core.windows import Box
from bayesmorph.kernels.compiler import Array, Triple, rounded_up

MOST_THREADS = 256
HALOS_IN_A_TILE = 3  # a shorter side is not cut: its windows would be mostly halo
Item = TypeVar("Item")
Output = TypeVar("Output")
Fill = Callable[[Window, Array], None]


@dataclass(frozen=True)
class Tiling:
    """What a local function needs of its windows, so that any tiling gives the same result.

    A pixel's result depends on nothing further off than `halo`. Windows start and end on multiples of `align`
    in the whole image, or at its edge. `pixels` is the size of tile that suits its use of the cache.

    A periodic axis is unrolled: a window runs on past its end and repeats its start. For a short axis and
    many sweeps, that would be mostly halo. So a function that calls `wrap_round` after each sweep states the
    halo of all sweeps but one as `spared`, and `on` may then give the axis one of its `periods` instead.
    """

    halo: Triple = (0, 0, 0)
    align: Triple = (1, 1, 1)
    pixels: int = 1 << 18
    spared: Triple = (0, 0, 0)
    periods: Triple = (0, 0, 0)

    def on(self, image: Image) -> "Tiling":
        """Return the tiling with the `periods`, and the size of tile, that suit an image's periodic axes."""
        if not any(image.wrap):
            return self
        periods = [0, 0, 0]
        pixels = self.pixels
        for axis in np.flatnonzero(image.wrap):
            length, halo, align = image.shape[axis], self.halo[axis], self.align[axis]
            if length > max(HALOS_IN_A_TILE * halo, align):
                continue
            # An odd axis takes two turns to come back to the same coding set.
            period = math.lcm(length, align)
            window_length = max(length + 2 * halo, align)
            with_period = period + 2 * (halo - self.spared[axis])
            if self.spared[axis] and with_period < window_length:
                periods[axis] = period
                window_length = with_period
            # No tile can be cut along this axis, so its halo comes off the others.
            pixels = pixels * length // window_length
        z, y, x = periods
        return replace(self, pixels=max(pixels, 1), periods=(z, y, x))

    def around(self, core: Box, image: Image) -> Box:
        """Return the box of the window that `core` needs. It may run past the ends of a periodic axis."""
        box = []
        for axis, part in enumerate(core):
            halo, align, origin = self.halo[axis], self.align[axis], image.origin[axis]
            if self.periods[axis]:
                part = slice(-origin, self.periods[axis] - origin)
                halo -= self.spared[axis]
            start = (origin + part.start - halo) // align * align - origin
            stop = rounded_up(origin + part.stop + halo, align) - origin
            if not image.wrap[axis]:
                start, stop = max(start, 0), min(stop, image.shape[axis])
            box.append(slice(start, stop))
        return tuple(box)


def wrap_round(labels: Array, window: Window) -> None:
    """Along each axis of which the window holds a whole period, copy that period's labels into the halo."""
    for axis in np.flatnonzero(window.periods):
        along = np.moveaxis(labels, axis, 0)
        first = -window.origin[axis]
        period = window.periods[axis]
        halo = np.r_[:first, first + period : len(along)]
        along[halo] = along[first + (halo - first) % period]


@cache
def _make_malloc_keep_freed_memory() -> None:
    """Allocate and free a large block, so that each tile need not fault its pages in afresh.

    glibc hands freed memory back to the system once there is twice as much as the largest block that it has
    freed, up to 32 MiB. The block is never touched, so it costs no memory.
    """
    np.empty(31 << 20, np.uint8)


def thread_count(threads: int | None) -> int:
    """Return the threads to use: those asked for, or one for each core up to `NUMBA_NUM_THREADS`."""
    if threads is not None:
        if threads < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        return threads
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, int(os.environ.get("NUMBA_NUM_THREADS", cores)))


def in_parallel(
    function: Callable[[Item], Output], items: Sequence[Item], threads: int | None
) -> list[Output]:
    """Return the function of each item, in order. The calling thread is one of those that work."""
    _make_malloc_keep_freed_memory()
    workers = min(thread_count(threads), len(items))
    if workers <= 1:
        return [function(item) for item in items]
    waiting = deque(enumerate(items))
    results: dict[int, Output] = {}

    def work() -> None:
        try:
            while True:
                try:
                    index, item = waiting.popleft()
                except IndexError:
                    return
                results[index] = function(item)
        finally:
            waiting.clear()  # after an error or an interrupt, the others stop too

    helpers = [_pool(os.getpid()).submit(work) for _ in range(workers - 1)]
    try:
        work()
    finally:
        # One that has not started is waiting behind other work, perhaps for this very call.
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return [results[index] for index in range(len(items))]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return the pool of a process, so that a forked one gets its own. Threads start only when needed."""
    return ThreadPoolExecutor(MOST_THREADS)


def split(box: Box, tiling: Tiling) -> list[Box]:
    """Return tiles of about `tiling.pixels`, cut where that adds the least halo, and across rows last."""
    shape = box_shape(box)
    # Cutting rows costs a copy, which counts here as halo.
    costs = [halo + extra for halo, extra in zip(tiling.halo, (0.01, 0.1, 512), strict=True)]
    longest_uncut = [
        max(HALOS_IN_A_TILE * halo, 2 * align - 1)
        for halo, align in zip(tiling.halo, tiling.align, strict=True)
    ]
    counts = [1, 1, 1]
    sides = list(shape)
    while math.prod(sides) > tiling.pixels:
        free = [axis for axis in range(3) if sides[axis] > longest_uncut[axis]]
        if not free:
            break
        axis = max(free, key=lambda axis: sides[axis] / costs[axis])
        counts[axis] += 1 + counts[axis] // 8
        sides[axis] = math.ceil(shape[axis] / counts[axis])
    edges: list[Iterable[slice]] = []
    for part, side, align in zip(box, sides, tiling.align, strict=True):
        step = rounded_up(side, align)
        edges.append([slice(at, min(at + step, part.stop)) for at in range(part.start, part.stop, step)])
    return list(itertools.product(*edges))


def within(inner: Box, outer: Box) -> Box:
    """Return the box `inner` in the coordinates of `outer`."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))


def loaded(image: Image, box: Box, tiling: Tiling) -> tuple[Image, Box]:
    """Return all of the image that `box` needs, in memory; and where the box lies in that."""
    if image.in_memory:
        return image, box
    needed = tiling.around(box, image)
    return image.load(needed), within(box, needed)


def fill_box(image: Image, box: Box, tiling: Tiling, fill: Fill, out: Array, threads: int | None) -> None:
    """Fill `out`, whose first three axes are `box`, by calling `fill(window, contiguous part of out)`."""
    image, box = loaded(image, box, tiling)

    def run(tile: Box) -> None:
        needed = tiling.around(tile, image)
        window = image.load(needed).window(within(tile, needed))
        if any(tiling.periods):
            window = replace(window, periods=tiling.periods)
        part = out[within(tile, box)]
        if part.flags.c_contiguous:
            fill(window, part)
        else:
            contiguous = np.empty(part.shape, part.dtype)
            fill(window, contiguous)
            part[...] = contiguous

    in_parallel(run, split(box, tiling), threads)


def scan(
    image: Image, visit: Callable[[Window], Output], threads: int | None = 1, pixels: int = 1 << 23
) -> list[Output]:
    """Return `visit` of each tile. The tiles cover every pixel once, and depend only on the image's shape."""
    # Chunky tiles suit files and Dask arrays, which are stored in blocks.
    tiles = split(whole(image.shape), Tiling((16, 64, 64), pixels=pixels // image.n_bands))
    return in_parallel(lambda tile: visit(image.load(tile).window()), tiles, threads)
