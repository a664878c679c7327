"""Labels as bit planes, laid out for the ICM sweep."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayesmorph.grid.codes import as_bits, read_only_bits
from bayesmorph.grid.image import Triple
from bayesmorph.grid.neighbourhoods import SIZES, offsets
from bayesmorph.kernels import bitplanes
from bayesmorph.kernels.compiler import Array, aligned_empty

FEW_CLASSES = 4  # up to here each class has a plane; more share planes as the bits of their ids
Offsets = tuple[tuple[int, ...], ...]


class _Layout(NamedTuple):
    shape: Triple  # coding sets, planes, words
    strides: Triple
    near: Offsets
    far: Offsets


def voting_order(neighbours: int) -> list[Triple]:
    """The order that breaks ties, for even columns. Odd columns mirror it, so it favours no side."""
    return sorted(offsets(neighbours), key=lambda step: step[2] == -1)


@lru_cache(maxsize=64)
def _layout(shape: Triple, depth: int, neighbours: int) -> _Layout:
    deep = neighbours in SIZES[3]
    row = (shape[2] + 1) // 2 // 64 + 1
    sheet = ((shape[1] + 1) // 2 + 1) * row
    margin = ((sheet if deep else 0) + row) // bitplanes.WORDS * bitplanes.WORDS + 2 * bitplanes.WORDS
    body = ((shape[0] + 1) // 2 if deep else shape[0]) * sheet
    length = 2 * margin - body // -bitplanes.WORDS * bitplanes.WORDS
    near, far = [], []
    for s in range(8 if deep else 4):
        lined_up, aside = list[int](), list[int]()
        for dz, dy, dx in voting_order(neighbours):
            z, y, x = (s >> 2) + dz, (s >> 1 & 1) + dy, 1 - dx if s & 1 else dx
            other = (z & 1) * 4 + (y & 1) * 2 + (x & 1)
            offset = (other - s) * depth * length + (z >> 1) * sheet + (y >> 1) * row - (x < 0)
            (aside if dx == -1 else lined_up).append(offset)
        near.append(tuple(lined_up))
        far.append(tuple(aside))
    return _Layout((len(near), depth, length), (margin, row, sheet), tuple(near), tuple(far))


class Planes:
    """An observed map and its current restoration.

    `values` holds ids up to `classes`. Or, with `pair`, it holds those two codes as they are, which saves
    two passes; `complete` is then false if it holds anything else. A pixel's label in the `previous`
    frame of a video counts as `persistence` more neighbours.
    """

    def __init__(
        self,
        values: Array,
        classes: int,
        neighbours: int,
        pair: Array | None = None,
        previous: Array | None = None,
        persistence: int = 0,
    ) -> None:
        values = read_only_bits(values)
        if classes <= FEW_CLASSES:
            depth = self._ranks = max(classes, 2)
            targets = np.arange(1, depth + 1, dtype=values.dtype) if pair is None else as_bits(pair)
            self._masks, self._targets = tuple(targets | ~targets), tuple(targets)
        else:
            depth, self._ranks = classes.bit_length(), 1
            self._masks = self._targets = tuple(values.dtype.type(1 << bit) for bit in range(depth))
        self._largest_rank = neighbours + persistence + 1
        self._layout = layout = _layout(values.shape, depth, neighbours)
        shape = 3 if persistence else 2, *layout.shape
        planes = aligned_empty(shape, np.uint64)
        planes[::2] = 0
        self._observed, self._current, *past = planes
        if persistence:
            assert previous is not None
            # It follows the current planes in memory, so it too is a neighbour at a constant offset.
            bitplanes.pack(read_only_bits(previous), self._masks, self._targets, past[0], layout.strides)
            near = tuple((self._current.size,) * persistence + each for each in layout.near)
            self._layout = layout._replace(near=near)
        self._flags = (1 + len(past)) * self._current.size // bitplanes.WORDS + 128
        self._bits = tuple(bit * layout.shape[2] for bit in range(depth))
        self.complete = bitplanes.pack(values, self._masks, self._targets, self._observed, layout.strides)
        self.restart()

    def restart(self) -> None:
        """Undo the sweeps so far."""
        self._current[...] = self._observed

    def sweep(self, ranks: tuple[int, int], repeats: int = 1) -> bool:
        """Apply rule (21), and say whether the last sweep changed anything.

        `ranks` are the leads that overturn ids 1 and 2. With more classes the first holds for all.
        """
        layout = self._layout
        leads = tuple(
            min(rank, self._largest_rank) for rank in (ranks if self._ranks == 2 else ranks[:1] * self._ranks)
        )
        changed = np.zeros(self._flags, np.uint8)
        geometry = self._bits, layout.near, layout.far
        return bitplanes.sweep(
            self._current, self._observed, *geometry, leads, layout.strides[0], changed, repeats
        )

    def write(self, labels: Array) -> None:
        """Make `labels`, of the kind that `read` gives, the current restoration."""
        bitplanes.pack(
            read_only_bits(labels), self._masks, self._targets, self._current, self._layout.strides
        )

    def read(self, out: Array, corner: Triple = (0, 0, 0)) -> Array:
        """Fill `out` with the restoration from `corner` on."""
        bitplanes.unpack(self._current, self._layout.strides, self._targets, corner, as_bits(out))
        return out
