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

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from bayesmorph.grid.sliding import BORDERS, Run, Slider
from bayesmorph.kernels import order
from bayesmorph.kernels.compiler import Array

__all__ = ["closing", "dilation", "erosion", "median", "opening", "rank", "weighted_rank"]

Footprint = int | Sequence[int] | Array
LARGEST_NETWORK = 27  # larger windows no longer fit in the registers


def erosion(
    image: Any, footprint: Footprint = 3, *, mode: str = "ignore", cval: float = 0, threads: int | None = None
) -> Array:
    """The least value under the footprint."""
    return _extreme(image, footprint, False, mode, cval, threads)


def dilation(
    image: Any, footprint: Footprint = 3, *, mode: str = "ignore", cval: float = 0, threads: int | None = None
) -> Array:
    """The greatest value under the footprint."""
    return _extreme(image, footprint, True, mode, cval, threads)


def opening(
    image: Any, footprint: Footprint = 3, *, mode: str = "ignore", cval: float = 0, threads: int | None = None
) -> Array:
    """Erosion, then dilation: removes bright parts that the footprint does not fit into."""
    return _extreme(
        _extreme(image, footprint, False, mode, cval, threads), footprint, True, mode, cval, threads
    )


def closing(
    image: Any, footprint: Footprint = 3, *, mode: str = "ignore", cval: float = 0, threads: int | None = None
) -> Array:
    """Dilation, then erosion: fills dark parts that the footprint does not fit into."""
    return _extreme(
        _extreme(image, footprint, True, mode, cval, threads), footprint, False, mode, cval, threads
    )


def median(
    image: Any,
    footprint: Footprint = 3,
    *,
    mode: str = "nearest",
    cval: float = 0,
    threads: int | None = None,
) -> Array:
    """The middle value under the footprint, or the greater of the middle two."""
    element = _element(footprint, _checked(image).ndim)
    return rank(image, (int(element.sum()) + 1) // 2, element, mode=mode, cval=cval, threads=threads)


def rank(
    image: Any,
    r: int,
    footprint: Footprint = 3,
    *,
    mode: str = "nearest",
    cval: float = 0,
    threads: int | None = None,
) -> Array:
    """The r-th greatest value under the footprint. On a binary image: whether at least r pixels are set.

    As in the paper, rank 1 is the dilation and the last rank the erosion. SciPy calls this rank `-r`.
    """
    element = _element(footprint, _checked(image).ndim)
    return weighted_rank(image, r, element, mode=mode, cval=cval, threads=threads)


def weighted_rank(
    image: Any, r: int, weights: Any, *, mode: str = "nearest", cval: float = 0, threads: int | None = None
) -> Array:
    """The greatest value such that the pixels at or above it weigh at least r. This is (4).

    `weights` is a symmetric array of whole numbers. Only a boolean image may have negative ones.
    """
    image = _checked(image)
    weights = _weights(weights, image.ndim)
    lowest, highest = int(weights[weights < 0].sum()), int(weights[weights > 0].sum())
    if lowest and image.dtype != bool:
        raise ValueError("negative weights need a boolean image, since grey levels would lose their order")
    if not isinstance(r, Integral) or not lowest < r <= highest:
        raise ValueError(f"r must be a whole number from {lowest + 1} to {highest}, not {r!r}")
    _check_border(image, mode, cval, [*BORDERS])
    places, plain = _places(weights), not lowest and weights.max() == 1
    if plain and r in (1, highest):
        return _extreme(image, weights, r == 1, mode, cval, threads)
    if plain and highest <= LARGEST_NETWORK and image.dtype != bool:

        def select(source: Array, out: Array, start: int, stop: int, steps: Array) -> None:
            offsets = tuple((places @ steps).tolist())
            order.select(source, out, start, stop, offsets[: r - 1], offsets[r - 1 :])

        return _slide(select, image, weights, mode, cval, threads)
    counted = weights[weights != 0].astype(np.uint8 if not lowest and highest < 256 else np.int32)
    keys = _ordered_bits(_computable(image))
    bits = 1 if image.dtype == bool else 8 * keys.itemsize

    def count(source: Array, out: Array, start: int, stop: int, steps: Array) -> None:
        order.threshold(source, out, start, stop, places @ steps, counted, int(r), bits)

    outside = _ordered_bits(_computable(np.array([cval], image.dtype)))[0] if mode == "constant" else 0
    found = _slide(count, keys, weights, mode, outside, threads)
    return _restored(_from_ordered_bits(found, _computable_type(image.dtype)), image.dtype)


def _extreme(
    image: Any, footprint: Footprint, largest: bool, mode: str, cval: Any, threads: int | None
) -> Array:
    image = _checked(image)
    element = _element(footprint, image.ndim)
    _check_border(image, mode, cval, ["ignore", *BORDERS])
    if mode == "ignore":
        mode, cval = "constant", _limits(image.dtype)[not largest]
    across, along = _places(element), np.zeros(1, np.int64)
    if element.all():  # a box is a column swept along a row
        across, along = _places(element[..., :1]), _places(element[(0,) * (image.ndim - 1)])[:, 0].copy()

    def run(source: Array, out: Array, start: int, stop: int, steps: Array) -> None:
        rows, columns = (
            tuple(each.tolist()) if element.all() and len(each) <= 5 else each
            for each in (across @ steps, along)
        )
        order.extreme(source, out, start, stop, rows, columns, bool(largest))

    return _slide(run, image, element, mode, cval, threads)


def _slide(run: Run, image: Array, element: Array, mode: str, cval: Any, threads: int | None) -> Array:
    slider = Slider(run, tuple(side // 2 for side in element.shape), mode, cval)
    return _restored(slider(_computable(image), threads), image.dtype)


def _checked(image: Any) -> Array:
    if np.ma.is_masked(image):
        raise ValueError("the operators take no mask; fill the masked pixels first, or use clean")
    array: Array = np.asarray(image)
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise TypeError(f"the image must hold booleans or real numbers of up to 64 bits, not {array.dtype}")
    if array.ndim not in (2, 3) or not array.size:
        raise ValueError(f"the image needs 2 or 3 axes and some pixels, but its shape is {array.shape}")
    return array


def _limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)


def _check_border(image: Array, mode: str, cval: float, modes: list[str]) -> None:
    if mode not in modes:
        raise ValueError(f"mode must be one of {', '.join(map(repr, modes))}, not {mode!r}")
    low, high = _limits(image.dtype)
    if not low <= cval <= high or (image.dtype.kind != "f" and cval % 1):
        raise ValueError(f"cval is {cval!r}, which an image of {image.dtype} cannot hold")


def _element(footprint: Footprint, ndim: int) -> Array:
    given = np.asarray(footprint)
    if given.ndim > 1:
        return _weights(given != 0, ndim)
    if given.dtype.kind not in "iu" or given.size not in (1, ndim) or (given < 1).any():
        raise ValueError(
            f"footprint must be a side, {ndim} sides or an array of {ndim} axes, not {footprint!r}"
        )
    return _weights(np.ones(tuple(np.broadcast_to(given, ndim)), bool), ndim)


def _weights(weights: Any, ndim: int) -> Array:
    given = np.asarray(weights)
    if given.ndim != ndim or not all(side % 2 for side in given.shape):
        raise ValueError(f"the structuring element needs {ndim} odd sides, but its shape is {given.shape}")
    if given.dtype.kind not in "biuf" or not np.abs(given).sum(dtype=float) < 2**31 or (given % 1).any():
        raise ValueError("weights must be whole numbers whose sizes add up to less than 2**31")
    if not given.any() or (given != np.flip(given)).any():
        raise ValueError("the structuring element must be symmetric about its centre, and not empty")
    return given.astype(np.int64)


def _places(element: Array) -> Array:
    """The steps from the centre to each point."""
    places: Array = np.argwhere(element) - np.array(element.shape) // 2
    return places


def _computable_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    name = f"{dtype.kind}{dtype.itemsize}"
    return np.dtype({"b1": "u1", "f2": "f4"}.get(name, name))


def _computable(image: Array) -> Array:
    if image.dtype == bool:
        image = image.view(np.uint8)
    return np.ascontiguousarray(image, _computable_type(image.dtype))


def _restored(result: Array, dtype: np.dtype[Any]) -> Array:
    return result.view(bool) if dtype.kind == "b" else result.astype(dtype, copy=False)


def _mirror_negatives(signed: Array) -> Array:
    """Between the bits of floats and integers in the same order, either way."""
    mirrored: Array = signed ^ ((signed >> (8 * signed.itemsize - 1)) & np.iinfo(signed.dtype).max)
    return mirrored


def _ordered_bits(values: Array) -> Array:
    """Unsigned integers in the order of the values."""
    if values.dtype.kind == "u":
        return values
    signed = values.view(f"i{values.itemsize}")
    signed = _mirror_negatives(signed) if values.dtype.kind == "f" else signed
    keys: Array = (signed ^ np.iinfo(signed.dtype).min).view(f"u{values.itemsize}")
    return keys


def _from_ordered_bits(keys: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "u":
        return keys
    signed = keys.view(f"i{keys.itemsize}")
    signed ^= np.iinfo(signed.dtype).min
    return (_mirror_negatives(signed) if dtype.kind == "f" else signed).view(dtype)
