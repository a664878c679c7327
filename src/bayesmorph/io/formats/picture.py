"""What PNG, JPEG and TIFF share: colour bands, alpha, and showing an image as a viewer would."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmorph.grid.raster import Raster
from bayesmorph.grid.windows import Mapped, Reoriented, Windowed, Wrapped
from bayesmorph.inputs.origin import Origin
from bayesmorph.io.axes import map_masks, split_alpha

EXIF_ORIENTATION = 274
# The axes to reverse, after swapping rows with columns for orientations 5 to 8.
_FLIPS = {2: "x", 3: "xy", 4: "y", 5: "", 6: "x", 7: "xy", 8: "y"}


def picture(values: NDArray[Any]) -> Raster:
    """Describe grey or RGB values, with or without alpha."""
    values = np.atleast_3d(values)
    count = values.shape[2]
    origin = Origin(spatial=("y", "x"))
    raster = Raster(Wrapped(values), ("y", "x", "band"), 2, is_colour=count > 2, origin=origin)
    return split_alpha(raster, count - 1) if count in (2, 4) else raster


def upright(raster: Raster, orientation: int) -> Raster:
    if orientation not in _FLIPS:
        return raster
    swap = {"x": "y", "y": "x"} if orientation > 4 else {}
    order = [raster.axes.index(swap.get(name, name)) for name in raster.axes]
    view = partial(Reoriented, order=order, flipped=[raster.axes.index(n) for n in _FLIPS[orientation]])
    raster = map_masks(raster, view)
    steps = {swap.get(name, name): step for name, step in raster.origin.steps.items()}
    return replace(raster, data=view(raster.data), origin=replace(raster.origin, steps=steps))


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
