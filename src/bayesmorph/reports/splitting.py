"""`objects(split=True)`: parting round objects at the necks where they touch."""

import math

import numpy as np

from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.watershed import flood_from_peaks, spread_distances
from bayesmorph.reports.patches import Runs, flat_steps, neighbour_moves

# The distance to an object's outline ripples with the pixel grid, and each ripple would become an object.
# So it is blurred, and a peak must rise above its neck. The lengths are in the smallest pixel steps.
# benchmarks/reports.py counts the nuclei that come of these.
BLUR = 1.0
LEAST_RISE = 0.15
LEAST_RISE_SHARE = 0.03  # of the radius, since a larger object has a more ragged outline


def split_at_necks(ids: Array, spacing: Array, diagonals: bool) -> Array:
    """Return ids that differ between the round parts of each patch, by a watershed on the distance."""
    from scipy.ndimage import gaussian_filter

    steps = spacing / spacing.min()
    moves = neighbour_moves(ids.ndim, diagonals)
    lengths = np.linalg.norm(moves * steps, axis=1)
    bordered = np.pad(ids, 1)
    flat_moves = flat_steps(moves, bordered.shape)
    parts = np.zeros(bordered.shape, np.int32)
    for own in range(1, int(ids.max()) + 1):
        inside = ids == own
        if inside.all():
            return ids
        if not inside.any():
            continue
        heights = np.pad(gaussian_filter(distances_within(inside, steps), BLUR / steps), 1).ravel()
        order = _downhill(heights, bordered == own, diagonals)
        peaks = np.zeros(parts.size, np.int32)
        flood_from_peaks(heights, order, flat_moves, lengths, LEAST_RISE, LEAST_RISE_SHARE, peaks)
        parts += peaks.reshape(parts.shape)
    return parts[(slice(1, -1),) * ids.ndim]


def distances_within(inside: Array, steps: Array) -> Array:
    """Return each pixel's distance to the nearest that is not `inside`, as float32.

    Beyond the image is not outside, so an object that its edge cuts keeps one peak.
    """
    squares = np.where(inside, np.inf, 0)
    for axis, step in enumerate(steps.tolist()):
        spread_distances(squares.reshape(math.prod(inside.shape[:axis]), inside.shape[axis], -1), step)
    return np.sqrt(squares, out=np.empty(inside.shape, np.float32))


def _downhill(heights: Array, inside: Array, diagonals: bool) -> Array:
    """Return the flat places of the pixels `inside`, so that those of each patch run from high to low."""
    pixels = np.flatnonzero(inside)
    # Positive floats have the order of their bits. Sorting whole numbers is far quicker than `argsort`.
    keys = np.sort(-heights[pixels].view(np.int32).astype(np.int64) << 32 | pixels)
    order = keys & 0xFFFF_FFFF
    # A flood that takes one patch after another stays in the cache. Patches may share a number.
    runs = Runs.of(inside, diagonals)
    patches = runs.painted(np.arange(runs.count).astype(np.uint16)).ravel()
    return np.asarray(order[np.argsort(patches[order], kind="stable")])
