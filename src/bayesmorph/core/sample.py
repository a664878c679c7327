"""The bounded parts of an image that models are fitted on. They depend on no tiling or chunking.

There are single pixels, on a lattice, and patches around some of those. `mosaic` has sites with just the
surroundings that a blur needs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from bayesmorph.core.image import Image, Window, unpacked, whole
from bayesmorph.core.tiles import scan
from bayesmorph.core.windows import Box
from bayesmorph.kernels.compiler import Array, Triple, read_only

GOLDEN = (math.sqrt(5) - 1) / 2
_IRRATIONAL = np.sqrt([2, 3, 7])  # steps along z, y and x whose multiples never repeat
GAP = 4  # masked columns between patches: wider than any neighbourhood, and even


@dataclass(frozen=True, eq=False)
class PixelSample:
    """Used pixels from all over an image: their `values` (bands, n) and flat `places`."""

    values: Array
    places: Array


@dataclass(frozen=True, eq=False)
class PatchSample:
    """Patches of an image, side by side in one window, with masked gaps between them.

    `corners` says where each patch lies in the image. A small image is its own single patch.
    """

    window: Window
    corners: Array
    patch: Triple

    @property
    def pixels(self) -> int:
        """The number of used pixels."""
        valid = self.window.valid
        return math.prod(self.window.shape) if valid is None else int(np.count_nonzero(valid))

    def inner(self, margin: int, shape: Sequence[int]) -> Array:
        """Return where the window is `margin` or more from the faces that were cut from an image's shape."""
        box = []
        for side, length in zip(self.patch, shape, strict=True):
            cut = margin if side < length else 0
            box.append(slice(cut, max(side - cut, 0)))
        width_with_gap = self.window.shape[2] // len(self.corners)
        one_patch = np.zeros((*self.patch[:2], width_with_gap), bool)
        one_patch[tuple(box)] = True
        return np.tile(one_patch, len(self.corners))


@lru_cache(maxsize=64)
def spread(count: int, among: int) -> Array:
    """Return up to `count` indices below `among`, in order, that follow no period of an image."""
    if count >= among:
        return read_only(np.arange(among))
    steps = np.arange(count, dtype=float)
    turns = steps * GOLDEN
    jitter = turns - np.floor(turns)
    places: Array = (steps + jitter) * (among / count)
    np.minimum(places, among - 1, out=places)
    return read_only(places.astype(np.int64))


def thinned(values: Array, most: int) -> Array:
    """Return a view of up to `most` entries of the last axis. The step is odd, as a lattice's is."""
    step = (1 + values.shape[-1] // most) | 1
    return values[..., ::step]


def quantile(values: Array, share: float) -> Array:
    """Return the value along the last axis that has this share below it.

    NumPy's own quantile, which interpolates, takes many times as long.
    """
    rank = int(share * values.shape[-1])
    parted = values.copy()
    parted.partition(rank)
    return parted[..., rank]


def box_sides(shape: Sequence[int], pixels: float, weights: Sequence[float] = (1, 1, 1)) -> list[int]:
    """Return the sides of a box of about `pixels` inside `shape`, as near the ratio `weights` as fits."""
    sides = [1, 1, 1]
    # The axis with the least room is settled first, so that the others can make up for it.
    left = sorted(range(3), key=lambda axis: shape[axis] / weights[axis])
    while left:
        unit = (pixels / math.prod(weights[axis] for axis in left)) ** (1 / len(left))
        # So is a side of less than a pixel, which has to be rounded up.
        too_short = [axis for axis in left if unit * weights[axis] < 1]
        axis = too_short[0] if too_short else left[0]
        left.remove(axis)
        sides[axis] = max(1, min(shape[axis], round(unit * weights[axis])))
        pixels /= sides[axis]
    return sides


@lru_cache(maxsize=16)
def lattice(shape: Triple, points: int) -> Box:
    """Return the slices that pick about `points` evenly spaced pixels, centred in the image."""
    box = []
    for length, count in zip(shape, box_sides(shape, points, shape), strict=True):
        step = (length // count) | 1  # an odd step keeps clear of dithering and colour mosaics
        box.append(slice((length - 1) % step // 2, length, step))
    return tuple(box)


def flat_places(z: Array, y: Array, x: Array, shape: Triple) -> Array:
    """Return the flat indices, in an image of `shape`, where those slices, rows and columns cross."""
    return np.ravel((z[:, None, None] * shape[1] + y[:, None]) * shape[2] + x)


@lru_cache(maxsize=4)
def _lattice_places(shape: Triple, points: int) -> Array:
    z, y, x = (np.arange(part.start, part.stop, part.step) for part in lattice(shape, points))
    return flat_places(z, y, x, shape)


def used_pixels(image: Image, points: int) -> PixelSample:
    """Return the used pixels on a lattice, perhaps none. If it meets too few, the whole image is searched."""
    window = image.load_strided(lattice(image.shape, points)).window()
    window = replace(window, values=np.ascontiguousarray(window.values))
    every_place = _lattice_places(image.shape, points)
    places = every_place if window.valid is None else every_place[window.valid.ravel()]
    if len(places) < points // 16 and len(every_place) < image.size:
        return search(image, lambda tile: tile.used, points)
    return PixelSample(np.ascontiguousarray(window.pixels()), places)


def sample_pixels(image: Image, points: int) -> PixelSample:
    """Return the `used_pixels` for a fit, and refuse an image that has none."""
    found = used_pixels(image, points)
    if not len(found.places):
        raise ValueError("every pixel is masked, nodata or NaN, so there is nothing to classify")
    return found


def search(image: Image, wanted: Callable[[Window], Array], points: int) -> PixelSample:
    """Return about `points` of the pixels that are `wanted`, chosen evenly from a pass over the image."""

    def visit(window: Window) -> tuple[int, PixelSample]:
        hits = np.flatnonzero(wanted(window))
        z, y, x = np.unravel_index(hits[spread(points, len(hits))], window.shape)
        values = unpacked(window.values[:, z, y, x], window.packing)
        k, j, i = window.origin
        return len(hits), PixelSample(values, np.ravel_multi_index((z + k, y + j, x + i), image.shape))

    tiles = scan(image, visit)
    all_hits = max(1, sum(hits for hits, _ in tiles))
    values, places = [], []
    for hits, found in tiles:
        kept = spread(math.ceil(hits * points / all_hits), len(found.places))
        values.append(found.values[:, kept])
        places.append(found.places[kept])
    return PixelSample(np.hstack(values), np.hstack(places))


def _patch_corners(shape: Triple, patch: Triple, places: Array, extra: Sequence[int]) -> list[Triple]:
    """Return the distinct corners of patches that hold the flat `places`, or are centred on the `extra`."""
    around = np.array(np.unravel_index(places, shape)).T
    # Each is shifted around its place, so that the cuts fall in step with no grid of the scene.
    shifts = np.arange(len(places))[:, None] * _IRRATIONAL % 1 * patch
    centres = np.array(np.unravel_index(np.asarray(extra, int), shape)).T
    corners = np.vstack([around - shifts.astype(int), centres - np.array(patch) // 2])
    inside = corners.clip(0, np.subtract(shape, patch))
    return list(dict.fromkeys(map(tuple, inside.tolist())))


def _with_gaps(patches: Array, width: int) -> Array:
    """Return patches that lie side by side, with zeros after each. Each then starts on an even column."""
    leading = patches.shape[:-1]
    count = patches.shape[-1] // width
    apart = np.zeros((*leading, count, width + width % 2 + GAP), patches.dtype)
    apart[..., :width] = patches.reshape(*leading, count, width)
    return apart.reshape(*leading, -1)


def draw_patches(
    image: Image, places: Array, pixels: int, count: int, extra: Sequence[int] = ()
) -> PatchSample:
    """Return about `count` patches with `pixels` in all, spread over flat `places`; and one at each `extra`.

    An image that is not much larger than that is returned whole.
    """
    if image.size <= pixels * 1.5:
        return PatchSample(image.load(whole(image.shape)).window(), np.zeros((1, 3), int), image.shape)
    depth, height, width = box_sides(image.shape, pixels / count, [1 / step for step in image.spacing])
    if 1 < width < image.shape[2]:
        width -= width % 2
    patch = depth, height, width
    corners = _patch_corners(image.shape, patch, places[spread(count, len(places))], extra)
    boxes = [(slice(z, z + depth), slice(y, y + height), slice(x, x + width)) for z, y, x in corners]
    joined = image.gather(boxes)
    valid = _with_gaps(joined.used, width)
    window = replace(
        joined,
        values=_with_gaps(joined.values, width),
        valid=valid,
        core=whole(valid.shape),
        priors=None if joined.priors is None else _with_gaps(joined.priors, width),
    )
    return PatchSample(window, np.array(corners), patch)
