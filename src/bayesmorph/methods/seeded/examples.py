"""The pixels that a seeded fit learns from, and the pyramid that measures them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmorph.core.image import Image, Window, box_shape
from bayesmorph.core.sample import spread, thinned
from bayesmorph.core.tiles import Tiling, within
from bayesmorph.core.windows import Box
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.seeded.pyramid import MOST_LEVELS, QUIET, Level, Pyramid, features_at
from bayesmorph.methods.shared import texture
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.seeds import Seeds, some_of_each
from bayesmorph.methods.shared.separation import principal_axes

Measure = Callable[[Window, Array], Array]
LOADED_BYTES = 1 << 26  # of a lazy image at once, so that nearby windows share one read
WINDOW_COST = 1 << 13  # in pixels: the cost of a window beside that of its pixels

UNMARKED = 768
SMALL_IMAGE = 1 << 21  # pixels; in a larger image the unmarked ones come in clusters, which share a window
CLUSTERS, CLUSTER_SIDE = 48, 64
SPOT_SIDE = 8  # pixels; marks within one such square say little more than one of them
# The bands are turned and scaled for so many pixels. The marks are among them, so a rare class counts too.
SCALED_PIXELS, SCALED_MARKS = 2048, 256
TAIL = 0.02  # of the values at each end of a band, which do not set its range
MARGIN = 0.5  # of that range; beyond it values are outliers

LAGS = 1, 3  # pixels, over which the roughness of the bands is compared
ROUGHNESS_MARKS = 128  # of each class, at which that is done
# A further band gets shape and texture if two classes differ this many times more in its roughness.
ROUGHER = 1.6
MOST_DETAILED = 3  # each costs as much as all else in a grey image


def measure_at(image: Image, places: Array, tiling: Tiling, measure: Measure) -> Array:
    """Return `measure(window, pixels)` for flat `places`, in their order. Nearby places share a window.

    The `pixels` (3, n) count from the window's corner and lie in its core. `measure` gives a row for each.
    """
    order, rows = [], []

    def visit(part: Image, pixels: Array, which: Array) -> None:
        low, high = pixels.min(axis=1), pixels.max(axis=1) + 1
        core = tuple(map(slice, low.tolist(), high.tolist()))
        needed = tiling.around(core, part)
        corner = np.array([[side.start] for side in needed])
        if not part.in_memory and _size(needed) * part.pixel_bytes <= LOADED_BYTES:
            visit(part.load(needed), pixels - corner, which)
            return
        one_pixel = tuple(slice(at, at + 1) for at in low.tolist())
        cost_of_one = _size(tiling.around(one_pixel, part)) + WINDOW_COST
        if _size(core) <= tiling.pixels and _size(needed) <= cost_of_one * len(which):
            order.append(which)
            window = part.load(needed).window(within(core, needed))
            rows.append(measure(window, pixels - corner))
            return
        axis = int(np.argmax((high - low - 1) / np.add(tiling.halo, 1)))
        is_before = pixels[axis] < (low[axis] + high[axis]) // 2
        for half in is_before, ~is_before:
            visit(part, pixels[:, half], which[half])

    visit(image, np.array(np.unravel_index(places, image.shape)), np.arange(len(places)))
    return np.concatenate(rows)[np.argsort(np.concatenate(order))]


def _size(box: Box) -> int:
    return math.prod(box_shape(box))


def unmarked_places(image: Image, sampled: Array, count: int, rng: int) -> Array:
    """Return about `count` flat places from all over an image, given a larger sample. Some may be masked."""
    if image.size <= SMALL_IMAGE:
        return np.asarray(sampled[spread(count, len(sampled))])
    centres = np.array(np.unravel_index(sampled[spread(CLUSTERS, len(sampled))], image.shape))
    reach = CLUSTER_SIDE // 4 ** (image.ndim - 2) // 2
    steps = np.random.default_rng(rng).integers(-reach, reach + 1, (*centres.shape, 1 + count // CLUSTERS))
    steps[..., 0] = 0
    pixels = (centres[..., None] + steps).reshape(3, -1)
    return np.asarray(np.ravel_multi_index(tuple(pixels), image.shape, mode="clip"))


def count_spots(image: Image, places: Array) -> int:
    """Return how many small squares of the image hold one of some flat places."""
    squares = np.array(np.unravel_index(places, image.shape)) // SPOT_SIDE
    return len(np.unique(np.ravel_multi_index(tuple(squares), image.shape)))


@dataclass(frozen=True, eq=False)
class Examples:
    """The features (n, planes) of `marked` pixels, and of some `unmarked` ones from all over.

    The marks have `classes` and `strokes`, both from 0, and lie in so many `spots`. Where there are
    `jittered` features, training takes them for the marks' own.
    """

    pyramid: Pyramid
    marked: Array
    classes: Array
    strokes: Array
    spots: int
    unmarked: Array
    jittered: Array | None = None

    @classmethod
    def of(
        cls, image: Image, pyramid: Pyramid, seeds: Seeds, unmarked: Array, levels: list[Level] | None = None
    ) -> "Examples":
        """Measure an image at its seeds and at the flat places `unmarked`, on any known `levels`."""
        places = np.concatenate([seeds.places, unmarked])
        if levels is None:
            features = measure_at(image, places, pyramid.tiling(image), pyramid.at)
        else:
            features = features_at(levels, np.array(np.unravel_index(places, image.shape)))
        marked, others = np.split(features, [len(seeds.places)])
        spots = count_spots(image, seeds.places)
        is_used = ~np.isnan(others[:, 0])
        return cls(pyramid, marked, seeds.ids - 1, seeds.strokes, spots, others[is_used])

    @cached_property
    def n_classes(self) -> int:
        return int(self.classes.max()) + 1

    @property
    def taught(self) -> Array:
        """The features of the marks as training takes them."""
        return self.marked if self.jittered is None else self.jittered

    def confusion(self, found: Array) -> Array:
        """Return how many marks of each class (rows) are `found` to be of each. A -1 is not counted."""
        count = self.n_classes
        pairs = (self.classes * count + found)[found >= 0]
        return np.bincount(pairs, minlength=count**2).reshape(count, count)


def roughness_at_seeds(
    image: Image, features: Features, seeds: Seeds, images: int = 1
) -> tuple[Array, Array]:
    """Return for some marks the steps (n, moves, features) to pixels nearby, and the marks' ids.

    A step to a masked pixel, or out of the image, is 0. Where several `images` teach, each gives fewer marks.
    """
    chosen = some_of_each(seeds.ids, 1 + ROUGHNESS_MARKS // images)
    moves = np.vstack([lag * np.array(texture.directions(image.ndim)) for lag in LAGS])

    def measure(window: Window, pixels: Array) -> Array:
        own = np.ravel_multi_index(tuple(pixels), window.shape)[:, None]
        others = np.ravel_multi_index(tuple(pixels[..., None] + moves.T[:, None]), window.shape, mode="clip")
        if window.valid is not None:
            others = np.where(window.valid.reshape(-1)[others], others, own)
        places = np.hstack([own, others])
        points = features.unpadded(window.at(places.reshape(-1))).T.reshape(*places.shape, -1)
        return np.asarray(points[:, 1:] - points[:, :1])

    z, y, x = np.abs(moves).max(axis=0).tolist()
    tiling = Tiling((z, y, x), pixels=LOADED_BYTES // image.pixel_bytes)
    return measure_at(image, seeds.places[chosen], tiling, measure), seeds.ids[chosen]


def choose_pyramid(
    features: Features,
    ndim: int,
    sampled: Array,
    marked: tuple[Array, Array],
    roughness: tuple[Array, Array] | None,
) -> Pyramid:
    """Return the pyramid for `sampled` measurements (bands, n), and the `marked` ones with their ids.

    Its bands are the principal axes. After the first come any that `roughness_at_seeds` speaks for.
    """
    marked_values, ids = marked
    values = np.hstack([thinned(sampled, SCALED_PIXELS), thinned(marked_values, SCALED_MARKS)])
    further: list[int] = []
    if len(features.floor) > 1:
        points = features.unpadded(values)
        low, high = _bulk(points)
        axes = principal_axes(np.cov(points.clip(low[:, None], high[:, None])))
        if roughness is not None:
            further = _bands_of_other_textures(axes[0], *roughness)
        features = features.projected(np.vstack([axes[:1], np.eye(len(axes))[further], axes[1:]]))

    low, high = _bulk(features.unpadded(values))
    points = features.unpadded(marked_values)
    # However far out a class lies, its middle stays inside.
    for id_ in np.unique(ids):
        own = np.sort(points[:, ids == id_], axis=1)
        middle = own[:, own.shape[1] // 2]
        low, high = np.minimum(low, middle), np.maximum(high, middle)
    return Pyramid(features, low, high, ndim, MOST_LEVELS[ndim], 1 + len(further))


def _bands_of_other_textures(first_axis: Array, steps: Array, ids: Array) -> list[int]:
    """Return the bands whose roughness tells some pair of classes apart far better than the first axis's."""
    steps = np.dstack([steps @ first_axis, steps])
    # Logs are averaged, or the few edges that a stroke crosses by chance would set its roughness.
    sizes = np.log(np.abs(steps) + QUIET)
    sizes -= sizes.mean(axis=0)
    # A class with few marks counts as about as rough as the others.
    prior_marks = ROUGHNESS_MARKS // 8
    members = [ids == id_ for id_ in np.unique(ids)]
    logs = np.array([sizes[own].sum(axis=0) / (own.sum() + prior_marks) for own in members])
    contrasts = np.vstack([np.abs(logs - own).max(axis=1) for own in logs])  # (pairs of classes, 1 + bands)

    # A band stands in for another only as far as their steps go the same way.
    signs = np.sign(steps).reshape(-1, steps.shape[-1])
    products = signs.T @ signs
    agreement = np.abs(products) / np.maximum(products.diagonal(), 1)
    chosen = [0]
    while len(chosen) < MOST_DETAILED:
        covered = np.max([contrasts[:, [band]] * np.sqrt(agreement[band]) for band in chosen], axis=0)
        gains = (contrasts - covered).max(axis=0)
        if gains.max() < math.log(ROUGHER):
            break
        chosen.append(int(gains.argmax()))
    return [band - 1 for band in chosen[1:]]


def _bulk(points: Array) -> tuple[Array, Array]:
    """Return the ends of the range beyond which (features, n) points are outliers."""
    ranked = np.sort(points, axis=1)
    tail = int(TAIL * points.shape[1])
    low, high = ranked[:, tail], ranked[:, -1 - tail]
    return low - MARGIN * (high - low), high + MARGIN * (high - low)
