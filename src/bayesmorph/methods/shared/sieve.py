"""A minimum size for the patches of a map, held exactly by a local function.

A patch that joins a neighbour only ever makes patches larger, so mending each small patch in turn ends with
none. The order is fixed by blocks of the whole image, coloured so that those of one colour lie too far apart
to affect one another. A change can then travel only as far as one block for each change of colour.
"""

import math
from dataclasses import dataclass

import numpy as np

from bayesmorph.core.image import Triple
from bayesmorph.core.neighbourhoods import offsets
from bayesmorph.kernels import patches, regions
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array

# In the order of a Gray code, the colours change so often along each of 2 or 3 axes, counting the first.
_BLOCKS_CROSSED = {2: (2, 3), 3: (2, 3, 5)}
_NO_LINKS, _NO_LOGS = np.empty(0, np.int64), np.empty((0, 0), np.uint8)


@dataclass(frozen=True)
class Sieve:
    """Patches extend along `axes`, two or three of z, y and x, through 8 or 26 neighbours.

    `periods` holds the length of each periodic axis, and 0 for the others.
    """

    size: int
    axes: tuple[int, ...]
    periods: Triple = (0, 0, 0)

    @property
    def rings(self) -> list[int]:
        """The periodic axes too short for four blocks. A map must hold exactly one turn of each."""
        return [axis for axis in self.axes if 0 < self.periods[axis] < 8 * self.size]

    def _blocks(self, axis: int) -> tuple[int, int]:
        """So many blocks in so many pixels. A periodic axis needs an even number."""
        period, side = self.periods[axis], 2 * self.size
        if axis not in self.axes:
            return 1, 1
        if axis in self.rings:
            return 0, 1
        return (period // (2 * side) * 2, period) if period else (1, side)

    @property
    def halo(self) -> Triple:
        halo = [0, 0, 0]
        for axis, crossed in zip(self.axes, _BLOCKS_CROSSED[len(self.axes)], strict=True):
            blocks, pixels = self._blocks(axis)
            halo[axis] = (
                2 * self.size + crossed * math.ceil(pixels / blocks) if blocks else self.periods[axis]
            )
        return halo[0], halo[1], halo[2]

    def turns(self, coordinates: list[Array]) -> Array:
        """A number for the block of each pixel, by which blocks are taken in order."""
        colour, number = np.zeros((2, len(coordinates[0])), np.int64)
        for axis, along in enumerate(coordinates):
            blocks, pixels = self._blocks(axis)
            block = along * blocks // pixels
            if axis in self.axes:
                colour = 2 * colour + ((colour ^ block) & 1)
            number = number * (np.ptp(block) + 1) + block - block.min()
        turns: Array = colour * (number.max() + 1) + number
        return turns


class SmallPatches:
    """Those of a (z, y, x) map of ids, in which 0 is masked, that starts at `origin` in the whole image.

    A patch with a pixel that is `kept` counts as large.
    """

    def __init__(self, sieve: Sieve, ids: Array, origin: Triple, kept: Array | None = None) -> None:
        self._sieve, self._origin = sieve, origin
        self._border = np.isin(range(3), sieve.axes).astype(int)
        self._shape = tuple(ids.shape + 2 * self._border)
        within = [step for step in offsets(26) if (np.abs(step) <= self._border).all()]
        steps = np.array(within) @ (self._shape[1] * self._shape[2], self._shape[2], 1)
        self._ids, self._size = self._flat(ids), min(sieve.size, ids.size + 1)
        self._states = np.zeros(len(self._ids), np.uint8)
        if kept is not None:
            self._inside(self._states)[kept] = patches.LARGE
        self._map = self._ids, self._states, steps, self._links() if sieve.rings else _NO_LINKS
        # A patch's first pixel has no earlier neighbour of its class.
        first = int(steps.max())
        later = self._ids[first : len(self._ids) - BYTE_LANES]
        alike = np.empty(len(later) + BYTE_LANES, np.uint8)[: len(later)]
        regions.count_matches(later, steps[steps < 0], later, alike)
        starts = np.flatnonzero((alike == 0) & (later != 0)) + first
        self._seeds = patches.find_small(*self._map, starts, self._size)

    def _flat(self, array: Array) -> Array:
        flat = np.zeros(math.prod(self._shape) + BYTE_LANES, array.dtype)
        self._inside(flat)[...] = array
        return flat

    def _inside(self, flat: Array) -> Array:
        box = tuple(slice(border, n - border) for border, n in zip(self._border, self._shape, strict=True))
        return flat[:-BYTE_LANES].reshape(self._shape)[box]

    def _links(self) -> Array:
        links = np.arange(math.prod(self._shape)).reshape(self._shape)
        for axis in self._sieve.rings:
            along = np.moveaxis(links, axis, 0)
            along[0], along[-1] = along[-2], along[1]
        return links.reshape(-1)

    @property
    def pixels(self) -> Array:
        """True in the small patches."""
        small: Array = self._inside(self._states) == patches.SMALL
        return small

    def joined_by_contact(self, observed: Array, classes: int) -> Array:
        """The map once each has joined the class that it touches most, or that it was `observed` to be."""
        return self._joined(classes, self._flat(observed), _NO_LINKS, _NO_LOGS)

    def joined_by_probability(self, logs: Array) -> Array:
        """The same for the likeliest class. `logs` holds bytes for each of the `pixels` and each class."""
        places = np.flatnonzero(self._states == patches.SMALL)
        return self._joined(logs.shape[1], self._ids[:0], places, logs)

    def _joined(self, classes: int, observed: Array, places: Array, logs: Array) -> Array:
        if len(self._seeds):
            local = np.unravel_index(self._seeds, self._shape)
            turns = self._sieve.turns([local[a] + self._origin[a] - self._border[a] for a in range(3)])
            order = np.argsort(turns, kind="stable")
            ends = np.append(np.flatnonzero(np.diff(turns[order])) + 1, len(order))
            patches.join_small(
                *self._map, self._seeds[order], ends, self._size, classes, observed, places, logs
            )
        return self._inside(self._ids)
