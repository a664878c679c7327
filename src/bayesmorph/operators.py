"""Rank operators and mathematical morphology (Forbes and Raftery, §2.3), on binary and grey images.

Every operator takes a 2-D or 3-D array of booleans, integers or floats, and returns a new one of the same
type. On grey values it acts as the binary operator does on each level set. A window that holds NaN gives an
unspecified value. They share these parameters:

footprint
    The structuring element: an odd side, a side for each axis, or a boolean array with odd sides that is
    symmetric about its centre.
mode, cval
    What lies beyond the border, as in SciPy: "nearest", "reflect", "mirror", "wrap", or "constant" for
    `cval`. Erosion, dilation, opening and closing also take "ignore", which is their default.
threads
    How many to use; all cores by default.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np

from bayesmorph.core.image import Image, whole
from bayesmorph.core.neighbourhoods import BORDERS, SlidingFilter, is_thin
from bayesmorph.core.tiles import Tiling, in_parallel, split, within
from bayesmorph.core.windows import Box
from bayesmorph.kernels import order
from bayesmorph.kernels.compiler import Array, Triple

__all__ = ["closing", "dilation", "erosion", "median", "opening", "rank", "weighted_rank"]

Footprint = int | Sequence[int] | Array
Pass = Callable[[Array, int | None], Array]  # of a contiguous (z, y, x) image, on so many threads
LARGEST_NETWORK = 27  # larger windows no longer fit in the registers
TILE_BYTES = 1 << 21


class _Element:
    """A structuring element: whole `weights` at (z, y, x) `places`.

    The weights under a window add up to between `lowest` and `highest`. It `is_plain` if each is 1.
    """

    def __init__(self, weights: Any, ndim: int) -> None:
        given = np.asarray(weights)
        if given.ndim != ndim or not all(side % 2 for side in given.shape):
            raise ValueError(
                f"the structuring element needs {ndim} odd sides, but its shape is {given.shape}"
            )
        if given.dtype.kind not in "biuf" or not np.abs(given).sum(dtype=float) < 2**31 or (given % 1).any():
            raise ValueError("weights must be whole numbers whose sizes add up to less than 2**31")
        if not given.any() or (given != np.flip(given)).any():
            raise ValueError("the structuring element must be symmetric about its centre, and not empty")
        grid = _as_volume(given.astype(np.int64))
        z, y, x = (side // 2 for side in grid.shape)
        self.radii = z, y, x
        self.is_box = bool(grid.all())
        self.places = np.argwhere(grid) - self.radii
        self.weights = grid[grid != 0]
        self.lowest = int(grid[grid < 0].sum())
        self.highest = int(grid[grid > 0].sum())
        self.is_plain = not self.lowest and self.highest == len(self.weights)

    def offsets(self, steps: tuple[int, int]) -> Array:
        """Return the flat offset of each place, from the steps between slices and between rows."""
        flat: Array = self.places @ (*steps, 1)
        return flat

    def separated(self, steps: tuple[int, int]) -> tuple[list[int], list[int]]:
        """Return the offsets across rows and those along them. A box is a column swept along a row."""
        if not self.is_box:
            return self.offsets(steps).tolist(), [0]
        z, y, x = (range(-radius, radius + 1) for radius in self.radii)
        return [k * steps[0] + j * steps[1] for k in z for j in y], list(x)


def erosion(
    image: Any, footprint: Footprint = 3, *, mode: str = "ignore", cval: float = 0, threads: int | None = None
) -> Array:
    """Return the least value under the footprint."""
    return _extremes(image, footprint, [False], mode, cval, threads)


def dilation(
    image: Any, footprint: Footprint = 3, *, mode: str = "ignore", cval: float = 0, threads: int | None = None
) -> Array:
    """Return the greatest value under the footprint."""
    return _extremes(image, footprint, [True], mode, cval, threads)


def opening(
    image: Any, footprint: Footprint = 3, *, mode: str = "ignore", cval: float = 0, threads: int | None = None
) -> Array:
    """Return the dilation of the erosion. It removes bright parts that the footprint does not fit into."""
    return _extremes(image, footprint, [False, True], mode, cval, threads)


def closing(
    image: Any, footprint: Footprint = 3, *, mode: str = "ignore", cval: float = 0, threads: int | None = None
) -> Array:
    """Return the erosion of the dilation. It fills dark parts that the footprint does not fit into."""
    return _extremes(image, footprint, [True, False], mode, cval, threads)


def median(
    image: Any,
    footprint: Footprint = 3,
    *,
    mode: str = "nearest",
    cval: float = 0,
    threads: int | None = None,
) -> Array:
    """Return the middle value under the footprint, or the greater of the middle two."""
    image = _checked(image)
    element = _element(footprint, image.ndim)
    return _ranked(image, (element.highest + 1) // 2, element, mode, cval, threads)


def rank(
    image: Any,
    r: int,
    footprint: Footprint = 3,
    *,
    mode: str = "nearest",
    cval: float = 0,
    threads: int | None = None,
) -> Array:
    """Return the r-th greatest value under the footprint: on a binary image, whether r or more are set.

    As in the paper, rank 1 is the dilation and the last rank the erosion. SciPy calls this rank `-r`.
    """
    image = _checked(image)
    return _ranked(image, r, _element(footprint, image.ndim), mode, cval, threads)


def weighted_rank(
    image: Any, r: int, weights: Any, *, mode: str = "nearest", cval: float = 0, threads: int | None = None
) -> Array:
    """Return the greatest value such that the pixels at or above it weigh at least r.

    This is equation (4) of the paper. `weights` is a symmetric array of whole numbers. Only a boolean image
    may have negative ones.
    """
    image = _checked(image)
    return _ranked(image, r, _Element(weights, image.ndim), mode, cval, threads)


def _ranked(image: Array, r: int, element: _Element, mode: str, cval: Any, threads: int | None) -> Array:
    """Return the weighted rank `r`, by the quickest kernel that suits the element."""
    lowest, highest = element.lowest, element.highest
    if lowest and image.dtype != bool:
        raise ValueError("negative weights need a boolean image, since grey levels would lose their order")
    if not isinstance(r, Integral) or not lowest < r <= highest:
        raise ValueError(f"r must be a whole number from {lowest + 1} to {highest}, not {r!r}")
    _check_border(image, mode, cval, [*BORDERS])
    r = int(r)
    outside = _computable(np.array([cval], image.dtype))

    def select(source: Array, out: Array, start: int, stop: int, steps: tuple[int, int]) -> None:
        if element.radii == (0, 1, 1) and element.is_box and r == 5:
            order.median_of_nine(source, out, start, stop, steps[1])
        else:
            offsets = tuple(element.offsets(steps).tolist())
            order.select(source, out, start, stop, offsets[: r - 1], offsets[r - 1 :])

    def threshold(source: Array, out: Array, start: int, stop: int, steps: tuple[int, int]) -> None:
        weights = element.weights.astype(np.uint8 if not lowest and highest < 256 else np.int32)
        bits = 1 if image.dtype == bool else 8 * source.itemsize
        order.threshold(source, out, start, stop, element.offsets(steps), weights, r, bits)

    def threshold_on_keys(values: Array, threads: int | None) -> Array:
        on_keys = SlidingFilter(threshold, element.radii, mode, _ordered_bits(outside)[0])
        return _from_ordered_bits(on_keys(_ordered_bits(values), threads), values.dtype)

    if element.is_plain and r in (1, highest):
        return _apply([_extreme(element, r == 1, mode, outside[0])], image, element, mode, threads)
    if element.is_plain and highest <= (9 if image.dtype == bool else LARGEST_NETWORK):
        return _apply([SlidingFilter(select, element.radii, mode, outside[0])], image, element, mode, threads)
    return _apply([threshold_on_keys], image, element, mode, threads, copies=outside.dtype.kind != "u")


def _extremes(
    image: Any, footprint: Footprint, largest: list[bool], mode: str, cval: Any, threads: int | None
) -> Array:
    """Return the image after a dilation for each True in `largest`, and an erosion for each False."""
    image = _checked(image)
    element = _element(footprint, image.ndim)
    _check_border(image, mode, cval, ["ignore", *BORDERS])
    if mode == "ignore":
        low, high = _limits(image.dtype)
        passes = [_extreme(element, each, "constant", low if each else high) for each in largest]
    else:
        passes = [_extreme(element, each, mode, cval) for each in largest]
    return _apply(passes, image, element, mode, threads)


def _extreme(element: _Element, largest: bool, mode: str, outside: Any) -> SlidingFilter:
    """Return the filter that takes the largest, or else the least, value under the element."""

    def run(source: Array, out: Array, start: int, stop: int, steps: tuple[int, int]) -> None:
        across, along = element.separated(steps)
        if element.is_box and len(across) <= 9 and len(along) <= 5:
            order.box_extreme(source, out, start, stop, tuple(across), tuple(along), largest)
        else:
            order.extreme(source, out, start, stop, np.array(across), np.array(along), largest)

    return SlidingFilter(run, element.radii, mode, outside)


def _apply(
    passes: Sequence[Pass],
    image: Array,
    element: _Element,
    mode: str,
    threads: int | None,
    copies: bool = False,
) -> Array:
    """Return the image after the passes. Work that makes `copies` of it is done a tile at a time."""

    def operator(part: Array, threads: int | None = 1) -> Array:
        values = _computable(part)
        for each in passes:
            values = each(values, threads)
        return values.view(bool) if image.dtype == bool else values.astype(image.dtype, copy=False)

    is_ready = image.flags.c_contiguous and image.dtype.isnative and image.dtype != np.float16
    volume = _as_volume(image)
    if len(passes) == 1 and is_ready and not (copies or is_thin(volume, element.radii)):
        return operator(volume, threads).reshape(image.shape)
    z, y, x = (len(passes) * radius for radius in element.radii)
    return _by_tiles(operator, volume, (z, y, x), mode == "wrap", threads).reshape(image.shape)


def _by_tiles(
    operator: Callable[[Array], Array], image: Array, halo: Triple, wraps: bool, threads: int | None
) -> Array:
    """Return an operator's result, found tile by tile, so that its intermediate images stay in the cache."""
    tiling = Tiling(halo, pixels=TILE_BYTES // image.itemsize)
    tiles = split(whole(image.shape), tiling)
    if len(tiles) == 1:
        return operator(image)
    source = Image(image, wrap=(wraps, wraps, wraps))
    out = np.empty(image.shape, image.dtype)

    def run(tile: Box) -> None:
        needed = tiling.around(tile, source)
        out[tile] = operator(source.load(needed).data)[within(tile, needed)]

    in_parallel(run, tiles, threads)
    return out


def _as_volume(array: Array) -> Array:
    """Return a view with three axes."""
    return array if array.ndim == 3 else array[None]


def _checked(image: Any) -> Array:
    """Return a user's image as an array, or refuse it."""
    if np.ma.is_masked(image):
        raise ValueError("the operators take no mask; fill the masked pixels first, or use clean")
    array: Array = np.asarray(image)
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise TypeError(f"the image must hold booleans or real numbers of up to 64 bits, not {array.dtype}")
    if array.ndim not in (2, 3) or not array.size:
        raise ValueError(f"the image needs 2 or 3 axes and some pixels, but its shape is {array.shape}")
    return array


def _limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Return the least and the greatest value of a type."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)


def _check_border(image: Array, mode: str, cval: float, modes: list[str]) -> None:
    if mode not in modes:
        raise ValueError(f"mode must be one of {', '.join(map(repr, modes))}, not {mode!r}")
    low, high = _limits(image.dtype)
    if not low <= cval <= high or (image.dtype.kind != "f" and cval % 1):
        raise ValueError(f"cval is {cval!r}, which an image of {image.dtype} cannot hold")


def _element(footprint: Footprint, ndim: int) -> _Element:
    """Return the structuring element for any form of a user's footprint."""
    given = np.asarray(footprint)
    if given.ndim > 1:
        return _Element(given != 0, ndim)
    sides = tuple(given.flat)
    if len(sides) == 1:
        sides *= ndim
    if given.dtype.kind not in "iu" or len(sides) != ndim or min(sides) < 1:
        raise ValueError(
            f"footprint must be a side, {ndim} sides or an array of {ndim} axes, not {footprint!r}"
        )
    return _box(sides)


@lru_cache(maxsize=16)
def _box(sides: tuple[int, ...]) -> _Element:
    return _Element(np.ones(sides, bool), len(sides))


def _computable(image: Array) -> Array:
    """Return a contiguous array in a type that the kernels take: bytes for booleans, float32 for float16."""
    if image.dtype == bool:
        image = image.view(np.uint8)
    name = f"{image.dtype.kind}{image.itemsize}"
    return np.ascontiguousarray(image, "f4" if name == "f2" else name)


def _mirror_negatives(signed: Array) -> Array:
    """Return the bits of floats as integers that have the floats' order, or such integers as those bits."""
    mirrored: Array = signed ^ ((signed >> (8 * signed.itemsize - 1)) & np.iinfo(signed.dtype).max)
    return mirrored


def _ordered_bits(values: Array) -> Array:
    """Return unsigned integers that are in the same order as the values."""
    if values.dtype.kind == "u":
        return values
    signed = values.view(f"i{values.itemsize}")
    if values.dtype.kind == "f":
        signed = _mirror_negatives(signed)
    keys: Array = (signed ^ np.iinfo(signed.dtype).min).view(f"u{values.itemsize}")
    return keys


def _from_ordered_bits(keys: Array, dtype: np.dtype[Any]) -> Array:
    """Return the values of a type that have these `_ordered_bits`. It may overwrite the keys."""
    if dtype.kind == "u":
        return keys
    signed = keys.view(f"i{keys.itemsize}")
    signed ^= np.iinfo(signed.dtype).min
    return (_mirror_negatives(signed) if dtype.kind == "f" else signed).view(dtype)
