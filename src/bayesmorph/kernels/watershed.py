"""Parting round objects: the distance to their outlines, and a watershed on it that needs no markers."""

import numpy as np

from bayesmorph.kernels.codegen import memory
from bayesmorph.kernels.compiler import Array, helper, kernel
from bayesmorph.kernels.graphs import root_of


@helper
def _lower_envelope(line: Array, weight: float, places: Array, depths: Array, bounds: Array) -> None:
    """Replace each value by the least of `line[j] + weight * (i - j)**2` (Felzenszwalb and Huttenlocher).

    The scratch arrays hold each parabola that is the lowest somewhere, and the place from which it is.
    """
    count = 0
    for j in range(len(line)):
        if line[j] == np.inf:
            continue
        bound = -np.inf
        while count:
            other = places[count - 1]
            bound = ((line[j] - depths[count - 1]) / (weight * (j - other)) + j + other) / 2
            if bound > bounds[count - 1]:
                break
            count -= 1
        places[count] = j
        depths[count] = line[j]
        bounds[count] = bound
        count += 1
    if count:
        lowest = 0
        for i in range(len(line)):
            while lowest + 1 < count and bounds[lowest + 1] < i:
                lowest += 1
            line[i] = depths[lowest] + weight * (i - places[lowest]) ** 2


@kernel
def spread_distances(squares: Array, step: float) -> None:
    """Let the squared distances (before, along, after) count moves along their middle axis, of size `step`.

    Start with 0 outside the objects and infinity inside. After each axis has had its turn, they are exact.
    """
    before, along, after = squares.shape
    places = memory.empty(along, np.int64)
    depths = memory.empty(along, np.float64)
    bounds = memory.empty(along, np.float64)
    for i in range(before):
        for k in range(after):
            line = squares[i, :, k]
            # Nothing beyond a 0 is nearer than it, so each stretch between two is solved alone.
            start = 0
            for j in range(1, along):
                if line[j] == 0 or j == along - 1:
                    if j > start + 1 or line[j] or line[start]:
                        _lower_envelope(line[start : j + 1], step * step, places, depths, bounds)
                    start = j


@kernel
def flood_from_peaks(
    heights: Array, order: Array, steps: Array, lengths: Array, depth: float, share: float, parents: Array
) -> None:
    """Set `parents` to the index of each pixel's peak, for the pixels in `order`: downhill in each patch.

    The arrays are flat, with a border that is not in `order`, and `parents` starts as 0. Neighbours lie at
    flat `steps`, which have real `lengths`. Where two slopes meet, the lower peak stays apart only if it
    rises above that saddle by more than `depth` plus a `share` of its height.
    """
    for pixel in order:
        uphill = pixel
        steepest = -1.0
        for k in range(len(steps)):
            neighbour = pixel + steps[k]
            slope = (heights[neighbour] - heights[pixel]) / lengths[k]
            if parents[neighbour] and slope > steepest:
                uphill = neighbour
                steepest = slope
        parents[pixel] = uphill
        peak = root_of(pixel, parents)
        for step in steps:
            if parents[pixel + step] == 0 or parents[pixel + step] == peak:
                continue
            lower, higher = peak, root_of(pixel + step, parents)
            if heights[lower] > heights[higher]:
                lower, higher = higher, lower
            if heights[lower] - heights[pixel] <= depth + share * heights[lower]:
                parents[lower] = peak = higher
    for pixel in order:
        parents[pixel] = root_of(pixel, parents)
