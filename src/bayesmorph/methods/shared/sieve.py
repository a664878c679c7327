"""A minimum size for the patches of a map, held exactly by a local function.

A patch that joins a neighbour only ever makes patches larger, so mending each small patch in turn ends with
none. The order is fixed by blocks of the whole image, coloured so that those of one colour lie too far apart
to affect one another. A change can then travel only as far as one block for each change of colour.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmorph.core.neighbourhoods import offsets
from bayesmorph.kernels import patches
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array, Triple, rounded_up

# The neighbours that join a patch along 2 or 3 axes: those that share a side or a face, and all.
CONNECTIVITIES = {2: (4, 8), 3: (6, 26)}
# In the order of a Gray code, the colours change so often along each of 2 or 3 axes, counting the first.
_BLOCKS_CROSSED = {2: (2, 3), 3: (2, 3, 5)}
_NO_LOGS = np.empty((0, 0), np.uint8)


def checked_connectivity(connectivity: int | None, ndim: int) -> int:
    """Return a user's choice of neighbours for patches along `ndim` axes, or refuse it. None means all."""
    fewest, most = CONNECTIVITIES[ndim]
    if connectivity is None:
        return most
    if connectivity not in (fewest, most):
        kind = "flat patches" if ndim == 2 else "a volume"
        raise ValueError(f"connectivity must be {fewest} or {most} for {kind}, not {connectivity!r}")
    return int(connectivity)


@dataclass(frozen=True)
class Sieve:
    """Patches extend along `axes`, two or three of z, y and x. With `diagonals`, a corner joins them too.

    `periods` holds the length of each periodic axis, and 0 for the others.
    """

    size: int
    axes: tuple[int, ...]
    periods: Triple = (0, 0, 0)
    diagonals: bool = True

    @property
    def rings(self) -> list[int]:
        """The periodic axes too short for four blocks. A map must hold exactly one turn of each."""
        return [axis for axis in self.axes if 0 < self.periods[axis] < 4 * self._side]

    @property
    def _side(self) -> int:
        return 2 * self.size

    def _blocks(self, axis: int) -> tuple[int, int]:
        """Return how many blocks there are in how many pixels. A periodic axis needs an even number."""
        period = self.periods[axis]
        if axis not in self.axes:
            return 1, 1
        if axis in self.rings:
            return 0, 1
        if period:
            return period // (2 * self._side) * 2, period
        return 1, self._side

    @property
    def halo(self) -> Triple:
        halo = [0, 0, 0]
        for axis, crossed in zip(self.axes, _BLOCKS_CROSSED[len(self.axes)], strict=True):
            blocks, pixels = self._blocks(axis)
            halo[axis] = self._side + crossed * math.ceil(pixels / blocks) if blocks else self.periods[axis]
        return halo[0], halo[1], halo[2]

    def turns(self, corner: Triple, shape: list[int]) -> tuple[Array, Array]:
        """Return the turn of each block of a box, as (rows of all slices, blocks), and each column's block.

        Only neighbouring blocks need go in the order of their colours. So along each axis a late block waits
        just for the next early one, while its pixels are still in the cache.
        """
        blocks = []
        turns = is_late = np.zeros((), int)
        for axis in range(3):
            count, pixels = self._blocks(axis)
            along = (corner[axis] + np.arange(shape[axis])) * count // pixels
            blocks.append(along - along[0])
            numbers = np.arange(along[0], along[-1] + 1)
            turns = turns[..., None]
            is_late = is_late[..., None]
            if axis in self.axes:
                is_late = (is_late ^ numbers) & 1
                turns = turns * (len(numbers) + 2) + 2 * is_late
            else:
                turns = turns * len(numbers)
            turns = turns + numbers - numbers[0]
        return turns[blocks[0]][:, blocks[1]].reshape(-1, blocks[2][-1] + 1), blocks[2]


class SmallPatches:
    """Those of a (z, y, x) map of ids, in which 0 is masked, that starts at `origin` in the whole image.

    A patch with a pixel that is `kept` counts as large.
    """

    def __init__(self, sieve: Sieve, ids: Array, origin: Triple, kept: Array | None = None) -> None:
        self._sieve = sieve
        self._origin = origin
        self._border = [int(axis in sieve.axes) for axis in range(3)]
        self._shape = [length + 2 * border for length, border in zip(ids.shape, self._border, strict=True)]
        self._size = min(sieve.size, ids.size + 1)
        self._ids = self._flat(ids)
        # The kernels count places in the type of this empty array.
        self._nowhere: Array = np.empty(0, np.uint32 if len(self._ids) < 1 << 32 else np.int64)
        neighbours = np.array(offsets(26 if sieve.diagonals else 6))
        neighbours = neighbours[(np.abs(neighbours) <= self._border).all(axis=1)]
        self._steps = neighbours @ (self._shape[1] * self._shape[2], self._shape[2], 1)

        has_runs = 2 in sieve.axes
        index, self._runs = patches.find_runs(self._ids, has_runs, self._nowhere)
        self._map = self._ids, index, self._runs, self._links() if sieve.rings else self._nowhere
        # The neighbours are in reading order, so the first half come before a pixel.
        earlier = np.column_stack([self._steps, neighbours[:, 2]])[: len(neighbours) // 2]
        places = np.flatnonzero([] if kept is None else self._flat(kept))
        self._seeds = patches.find_small(*self._map, earlier, has_runs, places, self._size)

    def _flat(self, array: Array) -> Array:
        flat = np.zeros(rounded_up(math.prod(self._shape), BYTE_LANES) + 2 * BYTE_LANES, array.dtype)
        self._inside(flat)[...] = array
        return flat

    def _bordered(self, flat: Array) -> Array:
        return flat[BYTE_LANES:][: math.prod(self._shape)].reshape(self._shape)

    def _inside(self, flat: Array) -> Array:
        box = tuple(slice(border, n - border) for border, n in zip(self._border, self._shape, strict=True))
        return self._bordered(flat)[box]

    def _links(self) -> Array:
        links = np.arange(len(self._ids), dtype=self._nowhere.dtype)
        for axis in self._sieve.rings:
            along = np.moveaxis(self._bordered(links), axis, 0)
            along[0], along[-1] = along[-2], along[1]
        return links

    @cached_property
    def _is_small(self) -> Array:
        sizes = self._runs[self._runs[:, patches.PARENT], patches.SIZE]
        lengths = np.diff(self._runs[:, patches.START], append=len(self._ids))
        is_small: Array = np.repeat(sizes < self._size, lengths) & (self._ids != 0)
        return is_small

    @property
    def pixels(self) -> Array:
        """True in the small patches."""
        return self._inside(self._is_small)

    def joined_by_contact(self, observed: Array, classes: int) -> Array:
        """Return the map once each has joined the class that it touches most, or was `observed` to be."""
        return self._joined(classes, self._flat(observed), self._nowhere, _NO_LOGS)

    def joined_by_probability(self, logs: Array) -> Array:
        """Return the map once each has joined its likeliest neighbour, by its `logs` (pixels, classes)."""
        rows = np.empty(len(self._ids), self._nowhere.dtype)
        rows[self._is_small] = np.arange(len(logs))
        return self._joined(logs.shape[1], self._ids[:0], rows, logs)

    def _joined(self, classes: int, observed: Array, rows: Array, logs: Array) -> Array:
        if len(self._seeds):
            z, y, x = np.subtract(self._origin, self._border).tolist()
            turns, blocks = self._sieve.turns((z, y, x), self._shape)
            turns = np.ascontiguousarray(turns)
            seeds, ends = patches.in_turns(self._seeds, turns, blocks, int(turns.max()) + 1)
            patches.join_small(
                *self._map, self._steps, seeds, ends, self._size, classes, observed, rows, logs
            )
        return self._inside(self._ids)
