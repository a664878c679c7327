"""The pixels that a user has marked with their classes' codes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesmorph.core.image import Image, Window, unpacked
from bayesmorph.core.sample import spread
from bayesmorph.core.tiles import scan
from bayesmorph.kernels.compiler import Array

MOST_CLASSES = 255
SEEDS_OF_A_CLASS, MOST_SEEDS = 2000, 40_000
TILE_VALUES = 1 << 23


@dataclass(frozen=True, eq=False)
class Seeds:
    """The sorted `codes`, and how many usable pixels have each: their `counts`.

    Of some of those pixels, from all over the image: the flat `places`, the measured `values` (bands, n) and
    the `ids`, which count the codes from 1. `hidden` holds the codes that lie only on masked pixels.
    """

    codes: Array
    counts: Array
    places: Array
    values: Array
    ids: Array
    hidden: list[int]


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


def read_seeds(image: Image, seeds: Any) -> Seeds:
    """Return the seeds in an array of the image's spatial shape. Only marked parts of the image are read."""
    codes_met, parts = [], []

    def visit(window: Window) -> None:
        pixels, drawn = _marked_pixels(window)
        if len(drawn):
            codes_met.append(_whole_codes(drawn))
            if part := _usable_marks(image, pixels, drawn):
                parts.append(part)

    scan(Image(seeds), visit, threads=1, pixels=TILE_VALUES // max(4, image.n_bands))
    if not parts:
        raise ValueError("seeds marks no usable pixel: give each class a code above 0, and 0 elsewhere")

    marks = _Marks(*(np.hstack(column) for column in zip(*parts, strict=True)))
    kept, weights = _thinned(marks.codes, marks.weights)
    codes, classes = np.unique(marks.codes[kept], return_inverse=True)
    hidden = [int(code) for code in np.setdiff1d(_whole_codes(np.concatenate(codes_met)), codes)]
    codes = codes.astype(np.min_scalar_type(int(codes[-1])))
    counts = np.bincount(classes, weights)
    return Seeds(codes, counts, marks.places[kept], marks.values[:, kept], classes + 1, hidden)
