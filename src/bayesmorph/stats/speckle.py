"""Measures of a class map's noise and of the size of its regions, taken without knowing the truth."""

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayesmorph.grid.evidence import Layout
from bayesmorph.kernels import regions
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.tables import histogram

BLOCK = 8  # the side of the squares in which a map is found flat or not
SQUARE = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]


class Speckle:
    """`ids` is a plane in that layout, with 0 where it is masked. All is measured within its slices."""

    def __init__(self, layout: Layout, ids: Array) -> None:
        self._layout, self._plane, self._ids = layout, ids, ids.reshape(-1)
        self._classes = int(ids.max())
        self._used, self._variogram = self._ids != 0, dict[int, float]()

    def _steps(self, steps: Sequence[tuple[int, ...]]) -> Array:
        return np.array([self._layout.step(0, y, x) for y, x in steps])

    def _matches(self, steps: Sequence[tuple[int, ...]], wanted: Array) -> Array:
        counts = np.empty(len(wanted), np.uint8)
        regions.count_matches(self._ids, self._steps(steps), wanted, counts)
        return counts

    @cached_property
    def _alike(self) -> Array:
        return self._matches(SQUARE, self._ids)

    @cached_property
    def _on_edge(self) -> Array:
        on_edge: Array = self._used & (self._alike + self._matches(SQUARE, self._ids * 0) < len(SQUARE))
        return on_edge

    @cached_property
    def _specks(self) -> Array:
        """Pixels with at most one neighbour of their class. Those of a line have two."""
        specks: Array = self._on_edge & (self._alike <= 1)
        return specks

    @cached_property
    def _noisy(self) -> Array:
        """The flat mask of the used pixels, less those of parts such as a border or a lake, free of noise.

        Those are the areas without a speck, where the rest of the map would have put many, and their rims.
        """
        from scipy import ndimage  # slow to import, and `segment` does without it

        specks, used = self._block_sums(self._specks), self._block_sums(self._used) > 0
        is_dense = specks.sum() >= 2 * np.count_nonzero(specks)
        flat = ndimage.maximum_filter(ndimage.grey_opening(specks == 0, 2 if is_dense else 4) & used, 3)
        noisy: Array = self._used & ~flat.repeat(BLOCK, 1).repeat(BLOCK, 0).reshape(-1)
        keeps_enough = np.count_nonzero(noisy & self._specks) > np.count_nonzero(self._specks) // 8
        return noisy if keeps_enough else self._used

    def _block_sums(self, flags: Array) -> Array:
        rows, columns = self._plane.shape[1:]
        by_rows = flags.view(np.uint8).reshape(-1, BLOCK, columns).sum(axis=1, dtype=np.uint8)
        sums: Array = by_rows.reshape(rows // BLOCK, -1, BLOCK) @ np.ones(BLOCK, np.uint8)
        return sums

    def noisy_pixels(self) -> Array:
        """The same as (z, y, x)."""
        noisy: Array = self._layout.inside(self._noisy.reshape(self._plane.shape))[0]
        return noisy

    def specks_per_pixel(self) -> float:
        return share_of(self._specks, self._noisy)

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
        counts = histogram(self._ids, self._classes + 1)[1:]
        return max(1 - float(np.square(counts / max(counts.sum(), 1)).sum()), 1e-9)

    def fragmentation(self) -> float:
        """From 0, where regions are far wider than 8 pixels, to 1, where they are narrower or drowned."""
        return self.variogram(8) / self._sill

    def persistence(self, short: int = 2, long: int = 8) -> float:
        """The share of the correlation at one lag that is left at another. Flips do not alter it."""
        return (self._sill - self.variogram(long)) / max(self._sill - self.variogram(short), 1e-9)


def share_of(part: Array, whole: Array) -> float:
    return int(np.count_nonzero(part)) / max(int(np.count_nonzero(whole)), 1)
