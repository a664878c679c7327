"""The pixels that a user has marked with their classes' codes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesmorph.core.image import Image, unpacked, whole
from bayesmorph.core.sample import spread
from bayesmorph.core.tiles import Tiling, split
from bayesmorph.core.windows import Box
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
    codes = np.unique(drawn)
    if len(codes) > MOST_CLASSES or ((codes < 0) | (codes % 1 != 0) | (codes >= 2.0**64)).any():
        raise ValueError(f"seeds must hold up to {MOST_CLASSES} whole codes above 0, and 0 where unlabelled")
    return codes


def _thinned(drawn: Array, weights: Array) -> tuple[Array, Array]:
    """Which to keep of each code, evenly by the pixels that they stand for, and what they stand for then."""
    if weights.sum() <= SEEDS_OF_A_CLASS:
        return np.arange(len(drawn)), weights
    order = np.argsort(drawn, kind="stable")
    classes, kept, stand_for = np.split(order, np.flatnonzero(np.diff(drawn[order])) + 1), [], []
    most = min(SEEDS_OF_A_CLASS, MOST_SEEDS // len(classes))
    for own in classes:
        mass = np.cumsum(weights[own])
        total = int(mass[-1])
        chosen, times = np.unique(np.searchsorted(mass, spread(most, total), "right"), return_counts=True)
        kept.append(own[chosen])
        stand_for.append(np.diff(np.cumsum(times) * total // times.sum(), prepend=0))
    return np.concatenate(kept), np.concatenate(stand_for)


def read_seeds(image: Image, seeds: Any) -> Seeds:
    """`seeds` has the image's spatial shape. Only the parts of the image that it marks are read."""
    layer, met = Image(seeds), list[Array]()

    def visit(tile: Box) -> tuple[Array, Array, Array, Array] | None:
        window = layer.load(tile).window()
        marked = window.values[0] != 0
        at = np.flatnonzero(marked if window.valid is None else marked & window.valid)
        if not len(at):
            return None
        pixels = np.array(np.unravel_index(at, window.shape))
        drawn = window.values[0][tuple(pixels)] * np.uint8(1)
        met.append(_whole_codes(drawn))
        pixels += np.array(window.origin)[:, None]
        low, high = pixels.min(axis=1), pixels.max(axis=1) + 1
        under = image.load(tuple(map(slice, low.tolist(), high.tolist()))).window()
        usable = np.flatnonzero(under.used[tuple(pixels - low[:, None])])
        if not len(usable):
            return None
        kept, weights = _thinned(drawn[usable], np.ones(len(usable), int))
        pixels = pixels[:, usable[kept]]
        values = unpacked(under.values[:, *(pixels - low[:, None])], under.packing)
        return drawn[usable[kept]], weights, np.ravel_multi_index(tuple(pixels), image.shape), values

    # Chunky tiles suit files and Dask arrays, which are stored in blocks.
    tiles = split(whole(image.shape), Tiling((16, 64, 64), pixels=TILE_VALUES // max(4, image.n_bands)))
    parts = [part for part in map(visit, tiles) if part]
    if not parts:
        raise ValueError("seeds marks no usable pixel: give each class a code above 0, and 0 elsewhere")
    drawn, weights, places, values = (np.hstack(each) for each in zip(*parts, strict=True))
    kept, weights = _thinned(drawn, weights)
    codes, ids = np.unique(drawn[kept], return_inverse=True)
    hidden = [int(code) for code in np.setdiff1d(_whole_codes(np.concatenate(met)), codes)]
    codes, counts = codes.astype(np.min_scalar_type(int(codes[-1]))), np.bincount(ids, weights)
    return Seeds(codes, counts, places[kept], values[:, kept], ids + 1, hidden)
