"""Statistics of a sample that would each take NumPy several passes. Points are float32 (features, n)."""

import numpy as np

from bayesmorph.kernels.codegen import memory
from bayesmorph.kernels.compiler import Array, kernel, summing_kernel


@kernel
def scaling(ranked: Array) -> tuple[Array, Array, Array]:
    """The `centre`, `gain` and `floor` of `Features`, from a float64 sample with sorted bands."""
    (bands, n), found = ranked.shape, memory.empty((3, len(ranked)), np.float64)
    for b in range(bands):
        centre, width = ranked[b, n // 2], ranked[b, n - 1 - n // 50] - ranked[b, n // 50]
        # Even several per cent of wild values must not squeeze the rest to a point.
        most = 40 * (ranked[b, n - 1 - n // 5] - ranked[b, n // 5])
        width = most if most > 0 and most < width else width
        width = width or ranked[b, n - 1] - ranked[b, 0] or abs(centre) or 1.0
        # A few distinct values are the classes themselves, and their gaps are not rounding.
        rounding = width / 16
        for i in range(np.uint64(n - 1)):
            gap = ranked[b, i + np.uint64(1)] - ranked[b, i]
            rounding = gap if (gap > 0) & (gap < rounding) else rounding
        floor = (rounding * 4 / width) ** 2 / 12
        found[0, b], found[1, b], found[2, b] = centre, 4 / width, floor if floor > 1e-6 else 1e-6
    return found[0], found[1], found[2]


@summing_kernel
def variance_and_skewness(points: Array) -> tuple[float, float]:
    """The variance, summed over the features; and the largest skewness of any, without its sign."""
    n, variance, skewness = points.shape[1], 0.0, 0.0
    for b in range(len(points) if n else 0):
        mean = squares = cubes = np.float32(0)
        for i in range(np.uint64(n)):
            mean += points[b, i] - points[b, 0]  # which is exact for a constant
        mean = points[b, 0] + np.float32(mean / n)
        for i in range(np.uint64(n)):
            gap = points[b, i] - mean
            squares, cubes = squares + gap * gap, cubes + gap * gap * gap
        own = abs(cubes / n) / (squares / n + 1e-12) ** 1.5
        variance, skewness = variance + squares / n, own if own > skewness else skewness
    return variance, skewness


@kernel
def count_peaks(points: Array, places: Array, length: int, height: float) -> int:
    """How many values at `places` stand `height` above or below those on both sides, among `length`."""
    count = 0
    for b in range(len(points)):
        for i in range(np.uint64(len(places))):
            if 0 < places[i] < length - 1:
                here = points[b, np.uint64(places[i])]
                left = here - points[b, np.uint64(places[i] - 1)]
                right = here - points[b, np.uint64(places[i] + 1)]
                count += ((left > height) & (right > height)) | ((left < -height) & (right < -height))
    return count
