"""Getting an image ready to segment: its usable bands, its seeds, and how many classes it can have."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesmorph.features.transforms import Features, Transform
from bayesmorph.fitting.contract import Measurements
from bayesmorph.grid.image import Image, Window
from bayesmorph.grid.sample import PixelSample, lattice, sample_pixels, search, spread
from bayesmorph.grid.tiles import scan
from bayesmorph.kernels.compiler import Array

MOST_CLASSES = 255
SAMPLED_PIXELS = 1 << 15  # a class of 0.1 % of the pixels gets about 30 of them
SEEDS_OF_A_CLASS = 2000


def _bands_with_values(image: Image) -> tuple[int, ...]:
    """Leave out a band that is missing everywhere, since it would mask every pixel."""

    def present(part: Image) -> Array:
        values, valid = part.values_and_validity()
        if valid is None:
            return np.ones(len(values), bool)
        return np.broadcast_to(valid.reshape(len(valid), -1).any(axis=1), len(values))

    found = present(image.load_strided(lattice(image.shape, 1024)))
    if not found.all() and found.any():
        # The lattice can miss a sparse band, but such a band would mask nearly every pixel too.
        found = present(image.load_strided(lattice(image.shape, 1 << 18)))
    return tuple(np.flatnonzero(found | ~found.any()).tolist())


def _varied_sample(image: Image) -> PixelSample:
    """The pixel sample, with some of the pixels that differ if it met just one value."""
    found = sample_pixels(image, SAMPLED_PIXELS)
    first = found.values[:, :1]
    if (
        image.size == len(found.places)
        or (found.values[:, :64] != first).any()
        or (found.values != first).any()
    ):
        return found

    def differs(window: Window) -> Array:
        everywhere = np.ones(window.shape, bool)
        other: Array = (window.pixels(everywhere) != first).any(axis=0).reshape(window.shape) & window.used
        return other

    rare = search(image, differs, 64)
    return PixelSample(np.hstack([found.values, rare.values]), np.hstack([found.places, rare.places]))


def read_seeds(image: Image, seeds: Any) -> tuple[Array, tuple[Array, Array]]:
    """The codes that the user drew, in order, and some of their pixels' measurements and ids."""

    def visit(window: Window) -> tuple[Array, Array]:
        drawn = (
            window.values[0].astype(float, copy=False)
            if window.values.dtype.kind == "b"
            else window.values[0]
        )
        marked = window.used & (drawn != 0)
        box = tuple(slice(start, start + n) for start, n in zip(window.origin, window.shape, strict=True))
        if not marked.any():
            return np.empty(0, drawn.dtype), np.empty((len(image.bands or ()), 0))
        under = image.load(box).window()
        places = np.flatnonzero(marked & under.used)
        codes, marked = drawn.reshape(-1)[places], np.zeros(window.shape, bool)
        for code in np.unique(codes)[: MOST_CLASSES + 1]:
            own = places[codes == code]
            marked.flat[own[spread(SEEDS_OF_A_CLASS, len(own))]] = True
        return drawn[marked], under.pixels(marked)

    drawn, values = (np.hstack(parts) for parts in zip(*scan(Image(seeds), visit), strict=True))
    codes, ids = np.unique(drawn, return_inverse=True)
    if not len(codes):
        raise ValueError("seeds marks no usable pixel: give each class a code above 0, and 0 elsewhere")
    if codes[0] < 0 or (codes % 1).any() or len(codes) > MOST_CLASSES:
        raise ValueError(f"seeds must hold up to {MOST_CLASSES} whole codes above 0, and 0 where unlabelled")
    return codes.astype(np.min_scalar_type(int(codes[-1]))), (values, ids + 1)


def _distinct(values: Array, enough: int) -> int:
    """How many different pixels there are, counted no further than needed."""
    if len(np.unique(values[0, :: 1 + values.shape[1] // 256])) >= enough:
        return enough
    return min(enough, np.unique(values, axis=1).shape[1])


def prepare(
    image: Image, n_classes: int | None, transform: Transform, seeds: Any, rng: int
) -> tuple[Measurements, Array | None, list[str]]:
    """The problem to fit, the seeds' codes if any, and what the user should be told."""
    image = replace(image, bands=_bands_with_values(image) if image.n_bands > 1 else (0,))
    found = _varied_sample(image)
    varies = found.values.min(axis=1) < found.values.max(axis=1)
    if varies.any() and not varies.all():
        image = replace(image, bands=tuple(np.compress(varies, image.bands or ()).tolist()))
        found = PixelSample(found.values[varies], found.places)
    codes, marked, notes = None, None, []
    if seeds is not None:
        codes, marked = read_seeds(image, seeds)
        if n_classes not in (None, len(codes)):
            raise ValueError(f"n_classes is {n_classes}, but seeds marks {len(codes)}; mark every class")
        n_classes = len(codes)
    elif (distinct := _distinct(found.values, n_classes or 2)) < (n_classes or 2):
        plural = "value" if distinct == 1 else "values"
        notes.append(f"the image has only {distinct} distinct {plural}, so it gets as many classes")
        n_classes = distinct
    features = Features.fit(found.values, transform).compact(found.values)
    return Measurements(image, found, features, n_classes, marked, rng), codes, notes


def border_note(corners: Array, values: Array, ids: Array) -> list[str]:
    """Say so if a class is just the constant value that two of the image's `corners` have."""
    for corner in corners.T:
        if (corner == corners.T).all(axis=1).sum() < 2:
            continue
        border = (values == corner[:, None]).all(axis=0)
        owner = ids == np.bincount(ids[border], minlength=1).argmax()
        if border.sum() > 0.9 * owner.sum() > 0 and _distinct(values[:, ~owner], 16) == 16:
            value = f"{float(corner[0]):g}"
            return [
                f"one class is only a constant border of {value}; "
                f"if it is not data, give nodata={value} (--nodata)"
            ]
    return []
