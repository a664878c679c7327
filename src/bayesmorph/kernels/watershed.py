"""A watershed that needs no markers: it floods from the peaks down, and joins those that hardly stand out."""

from bayesmorph.kernels.compiler import Array, helper, kernel


@helper
def _peak_of(pixel: int, parents: Array) -> int:
    while parents[pixel] != pixel:
        parents[pixel] = parents[parents[pixel]]
        pixel = parents[pixel]
    return pixel


@kernel
def flood_from_peaks(
    heights: Array, order: Array, steps: Array, lengths: Array, depth: float, share: float, parents: Array
) -> None:
    """Set `parents` to the index of each pixel's peak, for the pixels in `order`, which runs downhill.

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
        for step in steps:
            if parents[pixel + step]:
                lower = _peak_of(pixel, parents)
                higher = _peak_of(pixel + step, parents)
                if heights[lower] > heights[higher]:
                    lower, higher = higher, lower
                if heights[lower] - heights[pixel] <= depth + share * heights[lower]:
                    parents[lower] = higher
    for pixel in order:
        parents[pixel] = _peak_of(pixel, parents)
