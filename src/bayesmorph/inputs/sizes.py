"""The size of a patch, given in pixels or as an area or a volume."""

import math
import re

import numpy as np

from bayesmorph.inputs.interpretation import Input
from bayesmorph.inputs.units import METRES, standard_unit

# In square or cubic metres, with that power.
_NAMED = {
    "ha": (1e4, 2),
    "acre": (4046.8564224, 2),
    "ac": (4046.8564224, 2),
    "ml": (1e-6, 3),
    "cc": (1e-6, 3),
}
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*([^\d^²³]+)\^?([23²³]?)", re.IGNORECASE)
MOST_DISTORTION = 2.0  # the largest pixel on the ground over the smallest


def in_pixels(size: int | str | None, given: Input, axes: tuple[int, ...]) -> int:
    """The fewest pixels that make up `min_size`, for patches along those of z, y and x. None means 1."""
    if isinstance(size, str):
        if size.strip().isdecimal():
            return max(int(size), 1)
        amount, power = _in_metres(size)
        if power != len(axes):
            kind = "an area, such as 0.5ha" if len(axes) == 2 else "a volume, such as 20mm3"
            raise ValueError(f"min_size is {size!r}, but here it must be a number of pixels or {kind}")
        return max(math.ceil(min(amount / _smallest_pixel(given, axes), given.image.size) * (1 - 1e-9)), 1)
    is_number = isinstance(size, int | float | np.integer | np.floating) and not isinstance(size, bool)
    if size is not None and not (is_number and size >= 0 and float(size).is_integer()):
        raise ValueError(
            f"min_size must be a whole number of pixels, or an area such as '0.5ha', not {size!r}"
        )
    return max(int(size or 1), 1)


def _in_metres(text: str) -> tuple[float, int]:
    if found := _SIZE.fullmatch(text.strip()):
        number, name = float(found[1] + (found[2] or "")), found[3].strip().lower()
        if (named := _NAMED.get(name.removesuffix("s"))) and not found[4]:
            return number * named[0], named[1]
        if (metres := METRES.get(standard_unit(name))) and found[4]:
            power = 2 if found[4] in "2²" else 3
            return number * metres**power, power
    raise ValueError(
        f"min_size must be a whole number of pixels, or a size such as 0.5ha, 900m2 or 20mm3, not {text!r}"
    )


def _smallest_pixel(given: Input, axes: tuple[int, ...]) -> float:
    """In square or cubic metres."""
    given = given.with_bands or given
    if (ground := given.ground) and ground.unit in METRES and len(axes) == 2:
        areas = ground.knots[ground.knots > 0] * METRES[ground.unit] ** 2
        if areas.max() > MOST_DISTORTION * areas.min():
            raise ValueError(
                f"the pixels cover from {areas.min():.3g} to {areas.max():.3g} m² of ground, so no number of "
                "them stands for an area; give min_size in pixels, or use an equal-area projection"
            )
        return float(areas.min())
    if given.raster.spacing is None or given.raster.unit not in METRES:
        raise ValueError(
            "the image does not give its pixels' size in a unit of length; give min_size in pixels"
        )
    return math.prod(
        given.image.spacing[axis] * METRES[given.raster.unit]
        for axis in (axes if given.image.ndim == 3 else (1, 2))
    )
