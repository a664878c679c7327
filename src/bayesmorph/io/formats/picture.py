"""What pictures share in any format: colour bands, palettes, alpha, and how a viewer shows them."""

import itertools
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Mapped, Reoriented, Windowed, Wrapped
from bayesmorph.inputs.axes import band_axis, map_arrays
from bayesmorph.inputs.origin import Origin

EXIF_ORIENTATION = 274
# The axes to reverse, after swapping rows with columns for orientations 5 to 8.
_FLIPS = {2: "x", 3: "xy", 4: "y", 5: "", 6: "x", 7: "xy", 8: "y"}
# A band that is tagged as alpha is judged by a window at each of these shares of the height and the width.
_SAMPLED_AT, _SAMPLED_SIDE = (0.1, 0.5, 0.9), 64
_ROUNDING = 0.04  # of the sum of four probabilities that are stored as whole percentages


def picture(values: NDArray[Any]) -> Raster:
    """Describe grey or RGB values, with or without alpha."""
    values = np.atleast_3d(values)
    count = values.shape[2]
    origin = Origin(spatial=("y", "x"), ends_in_alpha=count in (2, 4))
    return Raster(Wrapped(values), ("y", "x", "band"), 2, is_colour=count > 2, origin=origin)


def with_tagged_alpha(raster: Raster) -> Raster:
    """Take the last band of a TIFF for opacity if it looks it: writers tag any second or fourth band so.

    Opacity is mostly all or nothing, and does not make up a constant total with the other bands, as
    probabilities do.
    """
    axis, shape = band_axis(raster), raster.data.shape
    assert axis is not None
    windows = []
    for shares in itertools.product(_SAMPLED_AT, repeat=2):
        box = [slice(None) if at == axis else slice(n // 2, n // 2 + 1) for at, n in enumerate(shape)]
        for at, share in zip(map(raster.axes.index, "yx"), shares, strict=True):
            start = int(max(0, shape[at] - _SAMPLED_SIDE) * share)
            box[at] = slice(start, start + _SAMPLED_SIDE)
        windows.append(np.moveaxis(raster.data[tuple(box)], axis, 0).reshape(shape[axis], -1))
    values = np.nan_to_num(np.hstack(windows).astype(float))
    values = values[:, values.any(axis=0)]
    shown, totals = values[-1][values[-1] != 0], values.sum(axis=0)
    are_shares = shown.size and np.ptp(totals) <= _ROUNDING * totals.max() < np.ptp(values[-1])
    if not shown.size or ((shown == shown.max()).mean() > 0.5 and not are_shares):
        return replace(raster, origin=replace(raster.origin, ends_in_alpha=True))
    note = f"band {shape[axis]} is tagged as alpha but holds measurements, so it was read as data"
    return replace(raster, palette=None, is_colour=False, origin=replace(raster.origin, notes=(note,)))


def opaque_palette(colours: NDArray[Any]) -> dict[int, tuple[int, int, int, int]]:
    """`colours` are rows of red, green and blue for the values 0, 1, 2 and so on."""
    # Some writers store 8-bit colours in a 16-bit table.
    colours = colours >> 8 if colours.max() > 255 else colours
    return {code: (red, green, blue, 255) for code, (red, green, blue) in enumerate(colours.tolist())}


def with_display_palette(raster: Raster, colours: NDArray[Any]) -> Raster:
    """The `colours` are only how a viewer shows the values, which stay measurements."""
    origin = replace(raster.origin, palette_is_for_display=True)
    return replace(raster, palette=opaque_palette(colours), origin=origin)


def greys(count: int) -> NDArray[np.uint8]:
    return np.repeat(np.linspace(0, 255, count).round().astype(np.uint8)[:, None], 3, axis=1)


def upright(raster: Raster, orientation: int) -> Raster:
    if orientation not in _FLIPS:
        return raster
    swap = {"x": "y", "y": "x"} if orientation > 4 else {}

    def turned(array: Windowed, names: tuple[str, ...]) -> Windowed:
        order = [names.index(swap.get(name, name)) for name in names]
        return Reoriented(array, order, flipped=[names.index(name) for name in _FLIPS[orientation]])

    steps = {swap.get(name, name): step for name, step in raster.origin.steps.items()}
    return map_arrays(replace(raster, origin=replace(raster.origin, steps=steps)), turned)


def negative(values: NDArray[Any], bits: int) -> NDArray[Any]:
    """Turn white-is-zero values into the usual kind."""
    if values.dtype.kind == "u":
        return np.asarray(values.dtype.type(2**bits - 1) - values)
    return -values if values.dtype.kind == "f" else ~values


def full_scale(dtype: np.dtype[Any]) -> int:
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def alpha_band(raster: Raster, dtype: np.dtype[Any]) -> Windowed | None:
    """Return the alpha to store beside values of a type: the input's own, or else its mask."""
    alpha: Windowed | None = raster.origin.alpha
    if alpha is not None and alpha.dtype == dtype:
        return alpha
    if raster.mask is None:
        return None
    return Mapped(partial(np.multiply, dtype.type(full_scale(dtype))), dtype, raster.mask)


def colour_table(raster: Raster, length: int) -> NDArray[np.uint8]:
    """Return the palette as rows of RGBA."""
    palette = raster.palette or {}
    return np.array([palette.get(code, (0, 0, 0, 255)) for code in range(length)], np.uint8)
