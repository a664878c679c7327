"""The bounded parts of an image that models are fitted on. They depend on no tiling or chunking."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from bayesmorph.core.image import Image, Triple, Window, unpacked, whole
from bayesmorph.core.tiles import scan
from bayesmorph.core.windows import Box
from bayesmorph.kernels.compiler import Array, read_only

GOLDEN = (math.sqrt(5) - 1) / 2
_IRRATIONAL = np.sqrt([2, 3, 7])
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
        valid = self.window.valid
        return math.prod(self.window.shape) if valid is None else int(np.count_nonzero(valid))

    def inner(self, margin: int, shape: Sequence[int]) -> Array:
        """Where the window is at least `margin` from the faces at which patches were cut from an image."""
        one = np.zeros((*self.patch[:2], self.window.shape[2] // len(self.corners)), bool)
        cuts = [margin * (side < full) for side, full in zip(self.patch, shape, strict=True)]
        z, y, x = (slice(cut, max(side - cut, 0)) for cut, side in zip(cuts, self.patch, strict=True))
        one[z, y, x] = True
        return np.tile(one, len(self.corners))


@lru_cache(maxsize=64)
def spread(count: int, among: int) -> Array:
    """Up to `count` indices below `among`, in order, that follow no period of an image."""
    if count >= among:
        return read_only(np.arange(among))
    steps = np.arange(count, dtype=float)
    turns = steps * GOLDEN
    places: Array = (steps + (turns - np.floor(turns))) * (among / count)
    return read_only(np.minimum(places, among - 1, out=places).astype(np.int64))


def thinned(values: Array, most: int) -> Array:
    """A view of up to `most` entries of the last axis. The step is odd, as a lattice's is."""
    return values[..., :: 1 + values.shape[-1] // most | 1]


def quantile(values: Array, share: float) -> Array:
    """Along the last axis: one of the values. NumPy's own, which interpolates, takes many times as long."""
    rank = int(share * values.shape[-1])
    found: Array = np.partition(values, rank)[..., rank]
    return found


def box_sides(shape: Sequence[int], pixels: float, weights: Sequence[float] = (1, 1, 1)) -> list[int]:
    """The sides of a box of about `pixels` inside `shape`, as near the proportions `weights` as fits."""
    sides, left = [1, 1, 1], sorted(range(3), key=lambda axis: shape[axis] / weights[axis])
    while left:
        unit = (pixels / math.prod(weights[axis] for axis in left)) ** (1 / len(left))
        # A side of less than a pixel is rounded up first, so that the others make up for it.
        left.remove(axis := next((axis for axis in left if unit * weights[axis] < 1), left[0]))
        sides[axis] = max(1, min(shape[axis], round(unit * weights[axis])))
        pixels /= sides[axis]
    return sides


@lru_cache(maxsize=16)
def lattice(shape: Triple, points: int) -> Box:
    """About `points` evenly spaced pixels. Odd steps keep clear of dithering and mosaics."""
    counts = box_sides(shape, points, shape)
    steps = [(length // count) | 1 for length, count in zip(shape, counts, strict=True)]
    return tuple(slice((n - 1) % step // 2, n, step) for n, step in zip(shape, steps, strict=True))


def flat_places(z: Array, y: Array, x: Array, shape: Triple) -> Array:
    """Where those slices, rows and columns cross."""
    return np.ravel((z[:, None, None] * shape[1] + y[:, None]) * shape[2] + x)


@lru_cache(maxsize=4)
def _lattice_places(shape: Triple, points: int) -> Array:
    z, y, x = (np.arange(part.start, part.stop, part.step) for part in lattice(shape, points))
    return flat_places(z, y, x, shape)


def used_pixels(image: Image, points: int) -> PixelSample:
    """The used pixels on a lattice, perhaps none. Where it meets too few, the whole image is searched."""
    window = image.load_strided(lattice(image.shape, points)).window()
    window = replace(window, values=np.ascontiguousarray(window.values))
    places = _lattice_places(image.shape, points)
    found = PixelSample(
        np.ascontiguousarray(window.pixels()),
        places if window.valid is None else places[window.valid.ravel()],
    )
    if len(found.places) < points // 16 and len(places) < image.size:
        found = search(image, lambda window: window.used, points)
    return found


def sample_pixels(image: Image, points: int) -> PixelSample:
    """The same for a fit, which needs some."""
    found = used_pixels(image, points)
    if not len(found.places):
        raise ValueError("every pixel is masked, nodata or NaN, so there is nothing to classify")
    return found


def search(image: Image, wanted: Callable[[Window], Array], points: int) -> PixelSample:
    """Read the whole image for the pixels that are `wanted`, and keep up to `points`, evenly."""

    def visit(window: Window) -> tuple[int, Array, Array]:
        hits = np.flatnonzero(wanted(window))
        local = np.unravel_index(hits[spread(points, len(hits))], window.shape)
        values = unpacked(window.values[:, local[0], local[1], local[2]], window.packing)
        places = np.ravel_multi_index(tuple(np.add(local, np.array(window.origin)[:, None])), image.shape)
        return len(hits), values, places

    tiles = scan(image, visit)
    hits = max(1, sum(count for count, _, _ in tiles))
    kept = [(v, p, spread(-(count * points // -hits), len(p))) for count, v, p in tiles]
    return PixelSample(
        np.hstack([v[:, keep] for v, _, keep in kept]), np.hstack([p[keep] for _, p, keep in kept])
    )


def draw_patches(
    image: Image, places: Array, pixels: int, count: int, extra: Sequence[int] = ()
) -> PatchSample:
    """About `count` patches with `pixels` in all, spread over flat `places`, and one more at each `extra`."""
    if image.size <= pixels * 1.5:
        return PatchSample(image.load(whole(image.shape)).window(), np.zeros((1, 3), int), image.shape)
    z, y, x = box_sides(image.shape, pixels / count, [1 / step for step in image.spacing])
    x -= x % 2 if 1 < x < image.shape[2] else 0
    patch, room = np.array([z, y, x]), np.subtract(image.shape, [z, y, x])
    # Each is shifted around its place, so that the cuts fall in step with no grid of the scene.
    chosen = np.array(np.unravel_index(places[spread(count, len(places))], image.shape)).T
    chosen -= (np.arange(len(chosen))[:, None] * _IRRATIONAL % 1 * patch).astype(int)
    centred = np.array(np.unravel_index(np.asarray(extra, int), image.shape)).T - patch // 2
    corners = list(dict.fromkeys(map(tuple, np.vstack([chosen, centred]).clip(0, room).tolist())))
    joined = image.gather([(slice(k, k + z), slice(j, j + y), slice(i, i + x)) for k, j, i in corners])

    def spaced(array: Array) -> Array:
        apart = np.zeros((*array.shape[:-1], len(corners), x + GAP + x % 2), array.dtype)
        apart[..., :x] = array.reshape(*array.shape[:-1], len(corners), x)
        return apart.reshape(*array.shape[:-1], -1)

    valid = spaced(joined.used)
    priors = None if joined.priors is None else spaced(joined.priors)
    window = replace(
        joined, values=spaced(joined.values), valid=valid, core=whole(valid.shape), priors=priors
    )
    return PatchSample(window, np.array(corners), (z, y, x))
