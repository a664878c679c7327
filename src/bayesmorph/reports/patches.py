"""Which pixels belong together: connected patches, found from runs of equal ids."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.graphs import groups_of


def neighbour_moves(ndim: int, diagonals: bool) -> Array:
    """Return the move to each neighbour of a pixel, as (neighbours, axes)."""
    moves = np.array(list(itertools.product((-1, 0, 1), repeat=ndim)))
    axes_moved = np.count_nonzero(moves, axis=1)
    return np.asarray(moves[axes_moved > 0 if diagonals else axes_moved == 1])


def flat_steps(moves: Array, shape: tuple[int, ...]) -> Array:
    """Return how far each move goes in the flat order of an array of that shape."""
    return np.asarray(moves @ [math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


@dataclass(frozen=True, eq=False)
class Runs:
    """The stretches of one id other than 0 along the last axis of an array of that `shape`, in its order.

    `starts` is (axes, runs) of indices. `patches` says which connected patch, from 0, each run is in.
    """

    shape: tuple[int, ...]
    starts: Array
    lengths: Array
    patches: Array

    @classmethod
    def of(cls, ids: Array, diagonals: bool) -> "Runs":
        # With a border of zeros, no run goes on into the next row and no neighbour is out of bounds.
        padded = np.pad(ids, 1)
        flat = padded.ravel()
        changes = np.flatnonzero(flat[1:] != flat[:-1]) + 1
        is_start = flat[changes] != 0
        starts = changes[is_start]
        lengths = changes[1:][is_start[:-1]] - starts
        # Two runs in neighbouring rows touch only if the start of one has the other beside or behind it.
        moves = neighbour_moves(ids.ndim, diagonals)
        moves = moves[moves[:, :-1].any(axis=1) & (moves[:, -1] <= 0)]
        own = flat[starts]
        links = []
        for step in flat_steps(moves, padded.shape):
            touching = np.flatnonzero(flat[starts + step] == own)
            touched = np.searchsorted(starts, starts[touching] + step, side="right") - 1
            links.append(np.stack([touching, touched]))
        places = np.stack(np.unravel_index(starts, padded.shape)) - 1
        return cls(ids.shape, places, lengths, groups_of(links, len(starts)))

    @property
    def count(self) -> int:
        """The number of patches."""
        return int(self.patches.max(initial=-1)) + 1

    def painted(self, values: Array) -> Array:
        """Return an array that has each patch's value on its pixels, and 0 elsewhere."""
        starts = np.ravel_multi_index(tuple(self.starts), self.shape)
        edges = np.column_stack([starts, starts + self.lengths]).ravel()
        # A gap, which may be empty, comes before each run and after the last.
        stretches = np.zeros(len(edges) + 1, values.dtype)
        stretches[1::2] = values[self.patches]
        lengths = np.diff(edges, prepend=0, append=math.prod(self.shape))
        return np.repeat(stretches, lengths).reshape(self.shape)
