"""Which pixels belong together: connected patches, found from runs of equal ids, and their split at necks."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.watershed import flood_from_peaks

# The distance to an object's outline ripples with the pixel grid, and each ripple would become an object.
# So it is blurred, and a peak must rise above its neck. The lengths are in the smallest pixel steps.
# benchmarks/reports.py counts the nuclei that come of these.
BLUR = 1.0
LEAST_RISE = 0.15
LEAST_RISE_SHARE = 0.03  # of the radius, since a larger object has a more ragged outline


def _moves(ndim: int, diagonals: bool) -> Array:
    """Return the move to each neighbour of a pixel, as (neighbours, axes)."""
    moves = np.array(list(itertools.product((-1, 0, 1), repeat=ndim)))
    axes_moved = np.count_nonzero(moves, axis=1)
    return np.asarray(moves[axes_moved > 0 if diagonals else axes_moved == 1])


def _flat_steps(moves: Array, shape: tuple[int, ...]) -> Array:
    return np.asarray(moves @ [math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def groups_of(links: list[Array], count: int) -> Array:
    """Return the group of each of `count` items, which `links`, each (2, n), join.

    Groups count from 0 in the order of their first items.
    """
    first, second = np.concatenate([np.empty((2, 0), np.intp), *links], axis=1)
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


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
        moves = _moves(ids.ndim, diagonals)
        moves = moves[moves[:, :-1].any(axis=1) & (moves[:, -1] <= 0)]
        own = flat[starts]
        links = []
        for step in _flat_steps(moves, padded.shape):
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


def split_at_necks(ids: Array, spacing: Array, diagonals: bool) -> Array:
    """Return ids that differ between the round parts of each patch, by a watershed on the distance."""
    steps = spacing / spacing.min()
    moves = _moves(ids.ndim, diagonals)
    lengths = np.linalg.norm(moves * steps, axis=1)
    parts = np.zeros(np.add(ids.shape, 2), np.int32)
    for own in range(1, int(ids.max()) + 1):
        inside = ids == own
        if inside.all():
            return ids
        if not inside.any():
            continue
        # Beyond the image is not outside, so an object that its edge cuts keeps one peak.
        distance = ndimage.distance_transform_edt(inside, steps).astype(np.float32)
        heights = np.pad(ndimage.gaussian_filter(distance, BLUR / steps), 1).ravel()
        pixels = np.flatnonzero(np.pad(inside, 1))
        order = pixels[np.argsort(-heights[pixels], kind="stable")]
        peaks = np.zeros(parts.size, np.int32)
        flood_from_peaks(
            heights, order, _flat_steps(moves, parts.shape), lengths, LEAST_RISE, LEAST_RISE_SHARE, peaks
        )
        parts += peaks.reshape(parts.shape)
    return parts[(slice(1, -1),) * ids.ndim]
