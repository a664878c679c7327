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
from bayesmorph.kernels.compiler import Array, rounded_up

# The neighbours that join a patch along 2 or 3 axes: those that share a side or a face, and all.
CONNECTIVITIES = {2: (4, 8), 3: (6, 26)}
# In the order of a Gray code, the colours change so often along each of 2 or 3 axes, counting the first.
_BLOCKS_CROSSED = {2: (2, 3), 3: (2, 3, 5)}
_NO_PLACES, _NO_LOGS = np.empty(0, np.int64), np.empty((0, 0), np.uint8)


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

        Blocks go by their colour, and then in reading order.
        """
        blocks = []
        colours: Array = np.zeros((), int)
        for axis in range(3):
            count, pixels = self._blocks(axis)
            along = (corner[axis] + np.arange(shape[axis])) * count // pixels
            blocks.append(along - along[0])
            numbers = np.arange(along[0], along[-1] + 1)
            colours = colours[..., None] + np.zeros_like(numbers)
            if axis in self.axes:
                colours = 2 * colours + ((colours ^ numbers) & 1)
        order = np.argsort(colours, axis=None, kind="stable")
        turns = np.argsort(order).reshape(colours.shape)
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
        self._states = np.zeros(len(self._ids), np.uint8)
        if kept is not None:
            self._inside(self._states)[kept] = patches.LARGE
        neighbours = np.array(offsets(26 if sieve.diagonals else 6))
        neighbours = neighbours[(np.abs(neighbours) <= self._border).all(axis=1)]
        steps = neighbours @ (self._shape[1] * self._shape[2], self._shape[2], 1)
        # As a tuple, the steps have a known number, and the kernels unroll their loops.
        self._map = (
            self._ids,
            self._states,
            tuple(steps.tolist()),
            self._links() if sieve.rings else _NO_PLACES,
        )

        # A patch's first pixel has no earlier neighbour of its class.
        first = int(steps.max())
        later = self._ids[first:][: rounded_up(math.prod(self._shape) - first, BYTE_LANES)]
        is_first = regions.count_alike(later, steps[steps < 0]) == 0
        is_first &= later != 0
        self._seeds = patches.find_small(*self._map, np.flatnonzero(is_first) + first, self._size)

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
        """Return the map once each has joined the class that it touches most, or was `observed` to be."""
        return self._joined(classes, self._flat(observed), _NO_PLACES, _NO_LOGS)

    def joined_by_probability(self, logs: Array) -> Array:
        """Return the map once each has joined its likeliest neighbour, by its `logs` (pixels, classes)."""
        places = np.flatnonzero(self._states == patches.SMALL)
        return self._joined(logs.shape[1], self._ids[:0], places, logs)

    def _joined(self, classes: int, observed: Array, places: Array, logs: Array) -> Array:
        if len(self._seeds):
            z, y, x = np.subtract(self._origin, self._border).tolist()
            turns, blocks = self._sieve.turns((z, y, x), self._shape)
            seeds, ends = patches.in_turns(
                self._seeds, np.ascontiguousarray(turns), blocks, int(turns.max()) + 1
            )
            patches.join_small(*self._map, seeds, ends, self._size, classes, observed, places, logs)
        return self._inside(self._ids)
