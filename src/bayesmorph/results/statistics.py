"""The size of each class, and the mean and spread of its measurements, gathered a window at a time."""

import itertools
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesmorph.core.codes import encode
from bayesmorph.core.image import Image, Window, box_shape, unpacked
from bayesmorph.core.tiles import Tiling, in_parallel, split, within
from bayesmorph.core.windows import Box
from bayesmorph.inputs.earth import GroundAreas
from bayesmorph.kernels import tables
from bayesmorph.kernels.compiler import Array

Gather = Callable[[Window, Array], "ClassStatistics"]  # from a window and its labels
Moments = tuple[Array, Array]  # each band's mean, and its sum of squared deviations
_RECORDING = threading.Lock()  # not in `RunningStatistics` itself, which can then be pickled


def count_ids(ids: Array, classes: int) -> list[int]:
    """Return how many pixels have each id from 1. A histogram stalls on the long runs of few classes."""
    if classes <= tables.FEW:
        return [int(np.count_nonzero(ids == k)) for k in range(1, classes + 1)]
    return list(tables.histogram(ids.reshape(-1), classes + 1)[1:].tolist())


def _pooled(first: Moments, n: int, second: Moments, m: int) -> Moments:
    """Return the moments of two sets of `n` and `m` pixels together."""
    first_mean, first_squares = first
    second_mean, second_squares = second
    gap = second_mean - first_mean
    return first_mean + gap * m / (n + m), second_squares + (first_squares + gap**2 * n * m / (n + m))


@dataclass
class ClassStatistics:
    """The pixels, moments and area of each code, and the pixels that `clean` changed. They add up."""

    pixels: dict[Any, int] = field(default_factory=dict)
    moments: dict[Any, Moments] = field(default_factory=dict)
    changed: int = 0
    areas: dict[Any, float] = field(default_factory=dict)

    @classmethod
    def counted(cls, ids: Array, codes: Array) -> "ClassStatistics":
        """Return the pixels of each code alone."""
        return cls(dict(zip(codes.tolist(), count_ids(ids, len(codes)), strict=True)))

    @classmethod
    def measured(cls, ids: Array, codes: Array, window: Window) -> "ClassStatistics":
        """Return the pixels of each code, and the moments of the window's measurements in it."""
        means, squares = np.zeros((2, len(window.values), len(codes) + 1))
        for band, values in enumerate(window.values):
            packing = None if window.packing is None else window.packing[[band]]
            measurements = unpacked(values.reshape(1, -1), packing)[0].astype(float)
            tables.class_moments(measurements, ids.ravel(), means[band], squares[band])
        moments = {code: (means[:, k], squares[:, k]) for k, code in enumerate(codes.tolist(), 1)}
        return cls(cls.counted(ids, codes).pixels, moments)

    @classmethod
    def of_box(
        cls, gather: Gather, image: Image, box: Box, labels: Array, threads: int | None = 1
    ) -> "ClassStatistics":
        """Return the sum of what `gather` finds in each tile of a box. `labels` covers the box."""
        labels = labels.reshape(box_shape(box))

        def visit(tile: Box) -> ClassStatistics:
            return gather(image.load(tile).window(), labels[within(tile, box)])

        tiles = split(box, Tiling(pixels=min(1 << 19, (1 << 23) // image.n_bands)))
        return sum(in_parallel(visit, tiles, threads), cls())

    def __add__(self, other: "ClassStatistics") -> "ClassStatistics":
        total = ClassStatistics(dict(self.pixels), dict(self.moments), self.changed + other.changed)
        total.areas = self.areas | {code: self.areas.get(code, 0) + a for code, a in other.areas.items()}
        for code, pixels in other.pixels.items():
            own_pixels = self.pixels.get(code, 0)
            total.pixels[code] = own_pixels + pixels
            if code in other.moments and own_pixels:
                total.moments[code] = _pooled(self.moments[code], own_pixels, other.moments[code], pixels)
            elif code in other.moments:
                total.moments[code] = other.moments[code]
        return total

    def describe(self, code: Any, as_lists: bool) -> dict[str, Any]:
        """Return a class's mean, standard deviation and coefficient of variation; None where undefined."""
        if code not in self.moments:
            return {"mean": None, "std": None, "cv": None}
        mean, squares = self.moments[code]
        std = np.sqrt(squares / self.pixels[code])
        with np.errstate(all="ignore"):
            columns = {"mean": mean, "std": std, "cv": std / np.abs(mean)}
        lists = {
            name: [v if math.isfinite(v) else None for v in column.tolist()]
            for name, column in columns.items()
        }
        return lists if as_lists else {name: values[0] for name, values in lists.items()}


def with_areas(gather: Gather, ground: GroundAreas | None, window: Window, labels: Array) -> ClassStatistics:
    """Return what `gather` finds, with the area of each class on the ground if the image is a map."""
    found = gather(window, labels)
    if ground is None:
        return found
    if ground.constant is not None:
        return replace(found, areas={code: count * ground.constant for code, count in found.pixels.items()})
    ids, codes = encode(labels, window.valid)
    pixel_areas = ground.within(window.origin[1:], window.shape[1:])
    sums = np.bincount(ids.ravel(), pixel_areas.ravel(), len(codes) + 1)
    return replace(found, areas=dict(zip(codes.tolist(), sums[1:].tolist(), strict=True)))


class RunningStatistics:
    """The statistics of the boxes labelled so far. `total` is set once they cover the image."""

    def __init__(self, gather: Gather, pixels: int) -> None:
        self.gather = gather
        self._pixels = pixels
        self.total: ClassStatistics | None = None
        self._parts: list[ClassStatistics] = []
        self._edges = np.empty((0, 2, 3), np.int64)  # each box's starts and stops

    def record(self, box: Box, statistics: ClassStatistics) -> None:
        """Add the statistics of a box. It replaces those that it overlaps, so no pixel counts twice."""
        new = np.array([[part.start for part in box], [part.stop for part in box]])
        with _RECORDING:
            apart = ((self._edges[:, 0] >= new[1]) | (self._edges[:, 1] <= new[0])).any(axis=1)
            self._edges = np.concatenate([self._edges[apart], new[None]])
            self._parts = [*itertools.compress(self._parts, apart), statistics]
            if np.diff(self._edges, axis=1).prod(axis=2).sum() == self._pixels:
                self.total = sum(self._parts, ClassStatistics())
