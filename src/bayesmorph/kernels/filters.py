"""Small filters on (z, y, x) arrays, for what a Potts model of white noise does not cover."""

import numpy as np

from bayesmorph.kernels.compiler import Array, helper, kernel


@helper
def _accumulate(total: Array, row: Array, weight: float) -> None:
    for i in range(len(total)):
        total[i] += weight * row[i]


@helper
def _clear(row: Array) -> None:
    for i in range(len(row)):
        row[i] = 0


@kernel
def convolve(image: Array, along_z: Array, along_y: Array, along_x: Array, out: Array) -> None:
    """A separable filter of float32, with zeros outside. Each axis has an odd number of taps."""
    depth, rows, columns = image.shape
    rz, ry, rx = len(along_z) // 2, len(along_y) // 2, len(along_x) // 2
    blended, padded = (
        np.empty((rows if rz else 0, columns), np.float32),
        np.zeros(columns + 2 * rx, np.float32),
    )
    middle = padded[rx : rx + columns]
    for z in range(depth):
        for y in range(len(blended)):
            _clear(blended[y])
            for other in range(max(0, z - rz), min(depth, z + rz + 1)):
                _accumulate(blended[y], image[other, y], along_z[other - z + rz])
        sheet = blended if rz else image[z]
        for y in range(rows):
            _clear(middle)
            for other in range(max(0, y - ry), min(rows, y + ry + 1)):
                _accumulate(middle, sheet[other], along_y[other - y + ry])
            _clear(out[z, y])
            for tap in range(len(along_x)):
                _accumulate(out[z, y], padded[tap:], along_x[tap])


@kernel
def despike(image: Array, valid: Array, height: float, out: Array) -> int:
    """Level each pixel that stands `height` clear of all its neighbours but one. Returns how many there were.

    A pixel of a line has two neighbours like it, and stays. `out` starts as a copy of `image`.
    """
    depth, rows, columns = image.shape
    spikes, suspect, limit = 0, np.ones(columns, np.bool_), np.float32(height)
    for z in range(depth):
        for y in range(rows):
            row, used = image[z, y], valid[z, y]
            # Nearly every pixel is cleared by the two beside it, in a loop that vectorises.
            here, after, later, flags = row[1:], row[2:], used[2:], suspect[1:]
            for x in range(columns - 2):
                calm = (abs(here[x] - row[x]) <= limit) & (abs(here[x] - after[x]) <= limit)
                flags[x] = not (calm & used[x] & later[x])
            for x in range(columns):
                if not (suspect[x] & used[x]):
                    continue
                value = row[x]
                highest = high = -np.inf
                lowest = low = np.inf
                count = 0
                for k in range(max(0, z - 1), min(depth, z + 2)):
                    for j in range(max(0, y - 1), min(rows, y + 2)):
                        for i in range(max(0, x - 1), min(columns, x + 2)):
                            if valid[k, j, i] and (k != z or j != y or i != x):
                                other = image[k, j, i]
                                high, highest = max(high, min(highest, other)), max(highest, other)
                                low, lowest = min(low, max(lowest, other)), min(lowest, other)
                                count += 1
                if count >= 3 and not low - height <= value <= high + height:
                    out[z, y, x] = high if value > high else low
                    spikes += 1
    return spikes


@kernel
def dissolve_rims(ids: Array, points: Array, means: Array, between: Array, width: int, out: Array) -> None:
    """Give a pixel of class m, with classes a and b `width` away on either side, to the nearer of those two.

    Only where `between[a, m, b]`, indexed by id. `out` starts as a copy of `ids`.
    """
    depth, rows, columns = ids.shape
    flat, result, mixed = ids.reshape(-1), out.reshape(-1), np.empty(ids.size, np.bool_)
    for step, length in (rows * columns, depth), (columns, rows), (1, columns):
        reach = step * width
        if length <= 2 * width:
            continue
        before, here, after = flat, flat[reach:], flat[2 * reach :]
        for i in range(len(after)):
            mixed[i] = (before[i] != here[i]) & (after[i] != here[i]) & (before[i] != after[i])
        for i in range(len(after)):
            if mixed[i] and between[before[i], here[i], after[i]]:
                a, b = before[i], after[i]
                at = i + reach
                if width <= at // step % length < length - width:
                    lead = 0.0
                    for band in range(len(points)):
                        lead += (points[band, at] - means[b - 1, band]) ** 2
                        lead -= (points[band, at] - means[a - 1, band]) ** 2
                    result[at] = a if lead >= 0 else b


@helper
def _between_centres(at: int, length: int, cells: int) -> tuple[int, int, np.float32]:
    """The two cells to blend for a pixel of an axis, and the share of the second."""
    place = (at % length + 0.5) * cells / length - 0.5
    below = max(0, min(int(place), cells - 2))
    return below, min(below + 1, cells - 1), np.float32(place - below)


@kernel
def subtract_field(
    image: Array, grid: Array, shape: tuple[int, int, int], corners: Array, width: int
) -> None:
    """Take a coarse `grid`, interpolated over `shape`, off patches that lie side by side.

    Each is `width` wide, gap included, and starts at one of `corners`.
    """
    low, high, share = np.empty(width, np.uint32), np.empty(width, np.uint32), np.empty(width, np.float32)
    row = np.empty(grid.shape[2], np.float32)
    for patch in range(len(corners)):
        first, last = grid.shape[2], 0
        for x in range(width):
            i, next_i, share[x] = _between_centres(corners[patch, 2] + x, shape[2], grid.shape[2])
            low[x], high[x], first, last = i, next_i, min(first, i), max(last, next_i)
        for z in range(image.shape[0]):
            k, next_k, up = _between_centres(corners[patch, 0] + z, shape[0], grid.shape[0])
            for y in range(image.shape[1]):
                j, next_j, down = _between_centres(corners[patch, 1] + y, shape[1], grid.shape[1])
                for i in range(first, last + 1):
                    near = grid[k, j, i] + down * (grid[k, next_j, i] - grid[k, j, i])
                    far = grid[next_k, j, i] + down * (grid[next_k, next_j, i] - grid[next_k, j, i])
                    row[i] = near + up * (far - near)
                pixels = image[z, y, patch * width :]
                for x in range(width):
                    pixels[x] -= row[low[x]] + share[x] * (row[high[x]] - row[low[x]])
