"""Measures of a class map's noise and of the size of its regions, taken without knowing the truth."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import ndimage

from bayesmorph.grid.evidence import Layout
from bayesmorph.kernels import regions
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.tables import histogram

BLOCK = 8  # the side of the squares in which a map is found flat or not
FEW_LONE, FEWEST_LONE = 0.004, 16  # for each pixel on an edge, and in all
CALM_QUANTILE = 0.75
MOST_CORRELATION = 0.015  # between neighbours' errors, beyond chance; classifiers show 0.03 to 0.3
LEAST_CALM_SHARE = 0.4  # flips are as common in calm parts as elsewhere; a classifier's errors are not
_SQUARE = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]
_AROUND_PAIR = [(y, x) for y in range(-2, 3) for x in range(-2, 4) if y or x not in (0, 1)]


class Speckle:
    """`ids` is a plane in that layout, with 0 where it is masked. All is measured within its slices."""

    def __init__(self, layout: Layout, ids: Array) -> None:
        self._layout, self._plane, self._ids = layout, ids, ids.reshape(-1)
        self._used, self._variogram = self._ids != 0, dict[int, float]()

    def _steps(self, steps: Sequence[tuple[int, ...]]) -> Array:
        return np.array([self._layout.step(0, y, x) for y, x in steps])

    def _matches(self, steps: Sequence[tuple[int, ...]], wanted: Array) -> Array:
        counts = np.empty(len(wanted), np.uint8)
        regions.count_matches(self._ids, self._steps(steps), wanted, counts)
        return counts

    def _majority(self, steps: Sequence[tuple[int, ...]]) -> Array:
        regions.majority(self._ids, self._steps(steps), leaders := np.empty_like(self._ids))
        return leaders

    @cached_property
    def _alike(self) -> Array:
        return self._matches(_SQUARE, self._ids)

    @cached_property
    def _on_edge(self) -> Array:
        on_edge: Array = self._used & (self._alike + self._matches(_SQUARE, self._ids * 0) < len(_SQUARE))
        return on_edge

    @cached_property
    def _specks(self) -> Array:
        """Pixels with at most one neighbour of their class. Those of a line have two."""
        specks: Array = self._on_edge & (self._alike <= 1)
        return specks

    @cached_property
    def _noisy(self) -> Array:
        """The flat mask of the used pixels, less those of parts such as a border or a lake, free of noise.

        Those are the blocks without a speck.
        """
        rows, columns = self._plane.shape[1:]
        by_rows = self._specks.view(np.uint8).reshape(-1, BLOCK, columns).sum(axis=1, dtype=np.uint8)
        counts = by_rows.reshape(rows // BLOCK, -1, BLOCK) @ np.ones(BLOCK, np.uint8)
        busy = counts > 0
        if counts.sum() < 2 * np.count_nonzero(busy):  # so thin a noise leaves many a block free by chance
            busy = ndimage.maximum_filter(busy, 3)
        noisy: Array = self._used & busy.repeat(BLOCK, 1).repeat(BLOCK, 0).reshape(-1)
        return noisy if noisy.any() else self._used

    def noisy_pixels(self) -> Array:
        """The same as (z, y, x)."""
        noisy: Array = self._layout.inside(self._noisy.reshape(self._plane.shape))[0]
        return noisy

    def is_drawing(self) -> bool:
        """Whether lone pixels are too few to be more than stray marks, or to learn anything from."""
        lone = np.count_nonzero(self._on_edge & (self._alike == 0))
        return bool(lone < max(FEW_LONE * np.count_nonzero(self._on_edge), FEWEST_LONE))

    def specks_per_pixel(self) -> float:
        return _share(self._specks, self._noisy)

    def variogram(self, lag: int) -> float:
        """The share of pairs of pixels, `lag` apart in a row or a column, that differ."""
        if lag in self._variogram:
            return self._variogram[lag]
        differing = pairs = 0
        for step in self._steps([(0, 1), (1, 0)]):
            ids, used, far = self._ids, self._used, lag * step
            # The middle pixel keeps a pair from spanning the gap between the patches of a sample.
            both = used[:-far] & used[far:] & used[lag // 2 * step :][: len(used) - far]
            differing += int(np.count_nonzero(both & (ids[:-far] != ids[far:])))
            pairs += int(np.count_nonzero(both))
        # A map with no edge at all counts as one with smooth edges.
        return self._variogram.setdefault(lag, (differing + lag) / (pairs + 16))

    def roughness(self, short: int, long: int) -> float:
        """The variogram at one lag over that at another: from their ratio for smooth edges to 1 for noise."""
        return self.variogram(short) / self.variogram(long)

    @cached_property
    def _sill(self) -> float:
        """The variogram of pixels that are too far apart to be related."""
        counts = histogram(self._ids, int(self._ids.max()) + 1)[1:]
        return max(1 - float(np.square(counts / max(counts.sum(), 1)).sum()), 1e-9)

    def fragmentation(self) -> float:
        """From 0, where regions are far wider than 8 pixels, to 1, where they are narrower or drowned."""
        return self.variogram(8) / self._sill

    def persistence(self) -> float:
        """The share of the correlation at 2 pixels that is left at 8. Independent noise does not alter it."""
        return (self._sill - self.variogram(8)) / max(self._sill - self.variogram(2), 1e-9)

    def is_independent(self) -> bool:
        """Whether the errors are scattered flips: alike everywhere, and no commoner beside one another.

        Both are judged where the surroundings of a pair of pixels agree most, since there dissent is error.
        """
        leader = self._majority(_AROUND_PAIR)[:-1]
        votes = self._matches(_AROUND_PAIR, np.append(leader, leader[:1]))[:-1]
        pairs = self._noisy[:-1] & self._used[1:] & (leader != 0)
        if not pairs.any():
            return False
        tally = np.bincount(votes[pairs]).cumsum()
        calm = pairs & (votes >= int(np.searchsorted(tally, CALM_QUANTILE * tally[-1])))
        first, second = calm & (self._ids[:-1] != leader), calm & (self._ids[1:] != leader)
        rate = (_share(first, calm) + _share(second, calm)) / 2
        outvoted = _share(self._noisy & self._on_edge & (self._alike <= 2), self._noisy)
        # The more classes a map has, the more real detail lies even in its calm parts.
        detail = math.sqrt(min(max(int(self._ids.max()) - 1, 1), 9))
        allowed = MOST_CORRELATION * detail + 1.5 * detail / math.sqrt(np.count_nonzero(calm))
        is_even = rate > LEAST_CALM_SHARE * outvoted
        return is_even and _share(first & second, calm) - rate**2 < allowed * rate * (1 - rate)


def _share(part: Array, whole: Array) -> float:
    return int(np.count_nonzero(part)) / max(int(np.count_nonzero(whole)), 1)
