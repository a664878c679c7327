"""The pixels that a user has marked with their classes' codes."""

import itertools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bayesmorph.core.image import Image, Window, unpacked
from bayesmorph.core.sample import spread
from bayesmorph.core.tiles import scan
from bayesmorph.kernels.compiler import Array, Triple
from bayesmorph.kernels.graphs import groups_of

MOST_CLASSES = 255
SEEDS_OF_A_CLASS, MOST_SEEDS = 2000, 40_000
TILE_VALUES = 1 << 23


@dataclass(frozen=True, eq=False)
class Seeds:
    """The sorted `codes`, and how many usable pixels have each: their `counts`.

    Of some of those pixels, from all over the image: the flat `places`, the measured `values` (bands, n) and
    the `ids`, which count the codes from 1. `strokes` numbers the stroke, polygon or point that each lies in.
    `hidden` holds the codes that lie only on masked pixels.
    """

    codes: Array
    counts: Array
    places: Array
    values: Array
    ids: Array
    strokes: Array
    hidden: list[int]

    def share_of(self, images: int) -> "Seeds":
        """Return as many of each class's pixels as one of so many images may give to a fit."""
        most = min(2 * SEEDS_OF_A_CLASS, MOST_SEEDS // len(self.codes)) // images
        kept = some_of_each(self.ids, max(most, 1))
        return replace(
            self,
            places=self.places[kept],
            values=self.values[:, kept],
            ids=self.ids[kept],
            strokes=self.strokes[kept],
        )


def some_of_each(ids: Array, most: int) -> Array:
    """Return the indices of up to so many pixels of each id, spread evenly."""
    members = [np.flatnonzero(ids == id_) for id_ in np.unique(ids)]
    return np.concatenate([own[spread(most, len(own))] for own in members])


def _whole_codes(drawn: Array) -> Array:
    """Return the distinct codes among those drawn, or refuse them."""
    codes = np.unique(drawn)
    if len(codes) > MOST_CLASSES or ((codes < 0) | (codes % 1 != 0) | (codes >= 2.0**64)).any():
        raise ValueError(f"seeds must hold up to {MOST_CLASSES} whole codes above 0, and 0 where unlabelled")
    return codes


def _thinned(codes: Array, weights: Array) -> tuple[Array, Array]:
    """Return the indices of the seeds to keep, and the number of marked pixels that each then stands for.

    Each code keeps a limited number, spread evenly by the `weights`, which are what the seeds stand for now.
    """
    if weights.sum() <= SEEDS_OF_A_CLASS:
        return np.arange(len(codes)), weights
    order = np.argsort(codes, kind="stable")
    classes = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    most = min(SEEDS_OF_A_CLASS, MOST_SEEDS // len(classes))
    kept, new_weights = [], []
    for members in classes:
        mass = np.cumsum(weights[members])
        total = int(mass[-1])
        chosen, times = np.unique(np.searchsorted(mass, spread(most, total), "right"), return_counts=True)
        kept.append(members[chosen])
        # These are whole numbers that add up to the total.
        new_weights.append(np.diff(np.cumsum(times) * total // times.sum(), prepend=0))
    return np.concatenate(kept), np.concatenate(new_weights)


class _Marks(NamedTuple):
    """Some marked pixels: their codes, the pixels that each stands for, flat places and (bands, n) values."""

    codes: Array
    weights: Array
    places: Array
    values: Array


def _marked_pixels(window: Window) -> tuple[Array, Array]:
    """Return the (3, n) coordinates in the whole image of a window's marked pixels, and their codes."""
    marked = window.values[0] != 0
    if window.valid is not None:
        marked &= window.valid
    pixels = np.array(np.unravel_index(np.flatnonzero(marked), window.shape))
    codes = window.values[0][tuple(pixels)] * np.uint8(1)  # booleans become numbers
    return pixels + np.array(window.origin)[:, None], codes


def _usable_marks(image: Image, pixels: Array, codes: Array) -> _Marks | None:
    """Return some of those marked pixels that the image does not mask, or None if it masks them all."""
    low, high = pixels.min(axis=1), pixels.max(axis=1) + 1
    window = image.load(tuple(map(slice, low.tolist(), high.tolist()))).window()
    in_window = pixels - low[:, None]
    usable = np.flatnonzero(window.used[tuple(in_window)])
    if not len(usable):
        return None
    kept, weights = _thinned(codes[usable], np.ones(len(usable), int))
    chosen = usable[kept]
    places = np.ravel_multi_index(tuple(pixels[:, chosen]), image.shape)
    values = unpacked(window.values[:, *in_window[:, chosen]], window.packing)
    return _Marks(codes[chosen], weights, places, values)


class _Runs(NamedTuple):
    """Stretches of a row that have one code: the flat places of their first and last pixels, and the code."""

    first: Array
    last: Array
    codes: Array

    @classmethod
    def of(cls, pixels: Array, codes: Array, shape: Triple) -> "_Runs":
        """Return the runs of (3, n) marked pixels that are in the order of their places."""
        places = np.ravel_multi_index(tuple(pixels), shape)
        goes_on = (np.diff(places) == 1) & (pixels[2, 1:] > 0) & (codes[1:] == codes[:-1])
        starts = np.append(True, ~goes_on)
        return cls(places[starts], places[np.append(~goes_on, True)], codes[starts])

    def strokes_at(self, places: Array, shape: Triple) -> Array:
        """Return the number, from 0, of the patch of one code in which each of some marked places lies."""
        order = np.argsort(self.first)
        first, last, codes = (column[order] for column in self)
        pixels = np.array(np.unravel_index(first, shape))
        # Of two runs that touch, one has its first pixel beside the other.
        links = []
        for dz in (-1, 0, 1) if shape[0] > 1 else (0,):
            moves = np.array(list(itertools.product([dz], (-1, 0, 1), (-1, 0)))).T
            moved = pixels[:, None] + moves[..., None]
            beside = np.ravel_multi_index(tuple(moved), shape, mode="clip")
            other = np.searchsorted(first, beside, "right") - 1
            touches = (other >= 0) & (beside <= last[other]) & (codes == codes[other])
            links.append(np.stack([touches.nonzero()[1], other[touches]]))
        patches = groups_of(links, len(first))
        return np.unique(patches[np.searchsorted(first, places, "right") - 1], return_inverse=True)[1]


def find_seeds(image: Image, seeds: Any) -> Seeds | None:
    """Return the seeds in an array of the image's spatial shape, or None if it marks no usable pixel.

    Only the marked parts of the image are read.
    """
    codes_met, runs, parts = [], [], []

    def visit(window: Window) -> None:
        pixels, drawn = _marked_pixels(window)
        if len(drawn):
            codes_met.append(_whole_codes(drawn))
            runs.append(_Runs.of(pixels, drawn, image.shape))
            if part := _usable_marks(image, pixels, drawn):
                parts.append(part)

    scan(Image(seeds), visit, threads=1, pixels=TILE_VALUES // max(4, image.n_bands))
    if not parts:
        return None

    marks = _Marks(*(np.hstack(column) for column in zip(*parts, strict=True)))
    kept, weights = _thinned(marks.codes, marks.weights)
    codes, classes = np.unique(marks.codes[kept], return_inverse=True)
    hidden = [int(code) for code in np.setdiff1d(_whole_codes(np.concatenate(codes_met)), codes)]
    codes = codes.astype(np.min_scalar_type(int(codes[-1])))
    counts = np.bincount(classes, weights)
    places = marks.places[kept]
    all_runs = _Runs(*(np.hstack(column) for column in zip(*runs, strict=True)))
    strokes = all_runs.strokes_at(places, image.shape)
    return Seeds(codes, counts, places, marks.values[:, kept], classes + 1, strokes, hidden)


def read_seeds(image: Image, seeds: Any) -> Seeds:
    """Return the seeds as `find_seeds` does, but refuse them unless they mark at least two classes."""
    found = find_seeds(image, seeds)
    check_classes([] if found is None else found.codes.tolist())
    assert found is not None
    return found


def check_classes(codes: list[int]) -> None:
    """Refuse the codes of the usable marks if there are too few or too many to learn from."""
    if not codes:
        raise ValueError("seeds marks no usable pixel: give each class a code above 0, and 0 elsewhere")
    if len(codes) > MOST_CLASSES:
        raise ValueError(f"seeds marks {len(codes)} classes, but the limit is {MOST_CLASSES}")
    if len(codes) == 1:
        raise ValueError(
            f"seeds marks only the class {codes[0]}, which would fill the image; mark a second class too, "
            "such as the background, or give the result to correct as start"
        )
