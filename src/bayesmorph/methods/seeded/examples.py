"""The pixels that a seeded fit learns from: the marked ones, grouped in strokes, and some unmarked ones."""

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
from bayesmorph.methods.seeded.network import tile_pixels
from bayesmorph.methods.seeded.pyramid import MOST_LEVELS, Kind, Pyramid
from bayesmorph.methods.shared.contract import Measurements
from bayesmorph.methods.shared.seeds import Seeds
from bayesmorph.methods.shared.separation import principal_axes

Measure = Callable[[Window, Array], Array]
LOADED_BYTES = 1 << 26  # of a lazy image at once, so that nearby windows share one read
WINDOW_COST = 1 << 13  # in pixels: the cost of a window beside that of its pixels

UNMARKED = 768
FOLDS = 3
SMALL_IMAGE = 1 << 21  # pixels; in a larger image the unmarked ones come in clusters, which share a window
CLUSTERS, CLUSTER_SIDE = 96, 32
TOUCHING = 1.8  # pixels: further than a corner, but nearer than the next but one
MARGIN = 0.5  # of the range that nearly all values lie in; beyond it they are outliers


def measure_at(image: Image, places: Array, tiling: Tiling, measure: Measure) -> Array:
    """`measure(window, pixels)` for flat `places`, in their order. Nearby places share a window.

    The `pixels` (3, n) count from the window's corner and lie in its core. `measure` gives a row for each.
    """
    order, rows = [], []

    def visit(part: Image, pixels: Array, which: Array) -> None:
        low, high = pixels.min(axis=1), pixels.max(axis=1) + 1
        core = tuple(map(slice, low.tolist(), high.tolist()))
        needed = tiling.around(core, part)
        corner = np.array([[side.start] for side in needed])
        if not part.in_memory and _size(needed) * part.pixel_bytes <= LOADED_BYTES:
            return visit(part.load(needed), pixels - corner, which)
        alone = _size(tiling.around(tuple(slice(at, at + 1) for at in low.tolist()), part)) + WINDOW_COST
        if _size(core) <= tiling.pixels and _size(needed) <= alone * len(which):
            order.append(which)
            return rows.append(measure(part.load(needed).window(within(core, needed)), pixels - corner))
        axis = int(np.argmax((high - low - 1) / np.add(tiling.halo, 1)))
        is_before = pixels[axis] < (low[axis] + high[axis]) // 2
        for half in is_before, ~is_before:
            visit(part, pixels[:, half], which[half])

    visit(image, np.array(np.unravel_index(places, image.shape)), np.arange(len(places)))
    return np.concatenate(rows)[np.argsort(np.concatenate(order))]


def _size(box: Box) -> int:
    return math.prod(box_shape(box))


@dataclass(frozen=True, eq=False)
class Examples:
    """The `features` (n, planes) of pixels at flat `places`.

    The marked ones come first, and have `classes` from 0. `links` (n, 2) pairs those of a class that touch.
    """

    pyramid: Pyramid
    features: Array
    places: Array
    classes: Array
    links: Array

    @classmethod
    def of(cls, problem: Measurements, seeds: Seeds) -> "Examples":
        image, pyramid = problem.image, _pyramid(problem, seeds)
        places = np.concatenate([seeds.places, _unmarked_places(problem)])

        def measure(window: Window, pixels: Array) -> Array:
            return np.vstack([level.at(pixels) for level in pyramid(window)]).T

        features = measure_at(image, places, pyramid.tiling(image, tile_pixels(pyramid, 0)), measure)
        is_used = ~np.isnan(features[:, 0])
        return cls(pyramid, features[is_used], places[is_used], seeds.ids - 1, _links(image, seeds))

    @cached_property
    def n_classes(self) -> int:
        return int(self.classes.max()) + 1

    @property
    def marked(self) -> slice:
        return slice(len(self.classes))

    @property
    def unmarked(self) -> slice:
        return slice(len(self.classes), None)

    @cached_property
    def weights(self) -> Array:
        """Of the marked pixels, so that every class counts alike and all sum to 1."""
        return np.asarray(1 / (self.n_classes * np.bincount(self.classes)[self.classes]))

    @cached_property
    def strokes(self) -> Array:
        """The number of the stroke, polygon or point that each marked pixel belongs to."""
        return self.patches(np.ones(len(self.classes), bool))

    @cached_property
    def folds(self) -> Array:
        """The fold that leaves out each marked pixel, or -1 for a class's only pixel.

        Pixels of one stroke are alike, so it is left out whole. A class's only stroke is cut in stretches.
        """
        folds, sizes = np.full(len(self.classes), -1), np.bincount(self.strokes)
        for class_ in range(self.n_classes):
            own = np.flatnonzero(self.classes == class_)
            strokes = np.flatnonzero(np.bincount(self.strokes[own]))
            if len(strokes) > 1:
                ranks = np.argsort(np.argsort(-sizes[strokes], kind="stable"))
                folds[own] = ranks[np.searchsorted(strokes, self.strokes[own])] % FOLDS
            elif len(own) > 1:
                folds[own] = np.arange(len(own)) * min(FOLDS, len(own)) // len(own)
        return folds

    def patches(self, among: Array) -> Array:
        """Number the marked pixels by the patches that some of them form. Each other one is alone."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        first, second = self.links[among[self.links].all(axis=1)].T
        graph = coo_array((np.ones(len(first)), (first, second)), shape=(len(among),) * 2)
        return np.asarray(connected_components(graph, directed=False)[1])

    def planes(self, kind: Kind, level: int) -> Array:
        """The features (n, planes) of one kind on one level; a volume's coarsest stands in for any above."""
        kinds = self.pyramid.kinds
        level = min(level, len(kinds) - 1)
        start = sum(map(len, kinds[:level])) + kinds[level].index(kind)
        return self.features[:, start : start + kinds[level].count(kind)]

    def confusion(self, found: Array) -> Array:
        """How many marked pixels of each class (rows) are `found` to be of each. A -1 is not counted."""
        count, found = self.n_classes, found[self.marked]
        return np.bincount((self.classes * count + found)[found >= 0], minlength=count**2).reshape(
            count, count
        )

    def accuracy(self, found: Array) -> float:
        """The mean over the classes of the share of their marked pixels that are `found` to be of them."""
        return float(self.weights @ (found[self.marked] == self.classes))


def _pyramid(problem: Measurements, seeds: Seeds) -> Pyramid:
    """The bands are turned so that the first, whose shape and texture count, holds most of the variance."""
    features = problem.features
    values = np.hstack([thinned(problem.pixels.values, 2048), thinned(seeds.values, 256)])
    if len(features.floor) > 1:
        points = features.of_values(values)[:, : values.shape[1]]
        features = features.projected(principal_axes(np.cov(points.clip(*_bulk(points)[..., None]))))
    low, high = _bulk(features.of_values(values)[:, : values.shape[1]])
    marked = features.of_values(seeds.values)
    # However far out a class lies, its middle stays inside.
    for id_ in range(1, len(seeds.codes) + 1):
        own = np.sort(marked[:, np.flatnonzero(seeds.ids == id_)], axis=1)
        low, high = np.minimum(low, own[:, own.shape[1] // 2]), np.maximum(high, own[:, own.shape[1] // 2])
    ndim = problem.image.ndim
    return Pyramid(features, low, high, ndim, MOST_LEVELS[ndim])


def _bulk(points: Array) -> Array:
    """The ends (2, features) of the range beyond which (features, n) points are outliers."""
    ranked, tail = np.sort(points, axis=1), points.shape[1] // 50
    low, high = ranked[:, tail], ranked[:, -1 - tail]
    return np.array([low - MARGIN * (high - low), high + MARGIN * (high - low)])


def _unmarked_places(problem: Measurements) -> Array:
    """Some may be masked."""
    image, places = problem.image, problem.pixels.places
    if image.size <= SMALL_IMAGE:
        return np.asarray(places[spread(UNMARKED, len(places))])
    centres = np.array(np.unravel_index(places[spread(CLUSTERS, len(places))], image.shape))
    reach = CLUSTER_SIDE // 2 ** (image.ndim - 1)
    steps = problem.generator().integers(-reach, reach + 1, (*centres.shape, UNMARKED // CLUSTERS))
    steps[..., 0] = 0
    pixels = (centres[..., None] + steps).reshape(3, -1)
    return np.asarray(np.ravel_multi_index(tuple(pixels), image.shape, mode="clip"))


def _links(image: Image, seeds: Seeds) -> Array:
    """Where only some of a class's pixels were kept, those that count as touching lie further apart."""
    from scipy.spatial import KDTree

    thinning = (seeds.counts / np.bincount(seeds.ids)[1:])[seeds.ids - 1]
    pixels = np.array(np.unravel_index(seeds.places, image.shape)) / np.sqrt(2 * thinning - 1)
    return np.asarray(
        KDTree(np.vstack([pixels, 2 * TOUCHING * seeds.ids]).T).query_pairs(TOUCHING, output_type="ndarray")
    )
