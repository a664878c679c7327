"""What a figure shows: reduced copies of an image, or of three slices of a volume."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesmorph.core.image import Image, unpacked, whole
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Box, replaced
from bayesmorph.inputs.interpretation import Input
from bayesmorph.inputs.origin import origin_of
from bayesmorph.kernels.compiler import Array
from bayesmorph.results.labelling import Labelling, OnDemand, Output

SIDE = 1000
# Probabilities cost far more than labels, so past these sides only the middle of a plane gets them.
POSTERIOR_SIDES = {2: 3000, 3: 512}


@dataclass(frozen=True, eq=False)
class Section:
    """A plane as it is drawn, with the first row on top.

    `values` is (bands, rows, columns), and `doubt` the probability that a label is wrong. `aspect` is the
    plane's height over its width. `share` is the part of the height and the width that `doubt` covers.
    """

    name: str
    values: Array
    valid: Array
    labels: Array
    doubt: Array | None
    aspect: float
    share: tuple[float, float]


def is_in_colour(raster: Raster, image: Image) -> bool:
    return raster.is_colour or image.palette is not None


def sections(given: Input, labelling: Labelling, labels: Any, posterior: Output | None) -> list[Section]:
    image = labelling.image
    # A band that the model left out still belongs in a colour picture.
    shown = replace(image, bands=None) if is_in_colour(given.raster, image) else image
    found = []
    for across in range(3 if image.ndim == 3 else 1):
        middle = image.shape[across] // 2
        plane = replaced(whole(image.shape), across, slice(middle, middle + 1))
        box, axes = _reduced(plane), [axis for axis in range(3) if axis != across]
        names = ["", *given.spatial_axes][-3:]
        swapped, flips = _bearing(given, [names[axis] for axis in axes])

        def upright(array: Array, across: int = across, swapped: bool = swapped, flips: Any = flips) -> Array:
            flat = array.squeeze(across - 3)
            return np.flip(flat.swapaxes(-1, -2) if swapped else flat, flips)

        window = shown.load_strided(box).window()
        values = unpacked(window.flat(), window.packing)
        rows, columns = axes[::-1] if swapped else axes
        centre = _centre(plane, POSTERIOR_SIDES[image.ndim])
        found.append(
            Section(
                f"{names[across]} = {middle}" if image.ndim == 3 else "",
                upright(values.reshape(window.values.shape)),
                upright(window.used),
                upright(np.asarray(labels[box[-image.ndim :]]).reshape(window.shape)),
                None if posterior is None else upright(_doubt(posterior, labelling, _reduced(centre))),
                _length(image, rows) / _length(image, columns),
                (_share(centre, image, rows), _share(centre, image, columns)),
            )
        )
    return found


def _length(image: Image, axis: int) -> float:
    return image.shape[axis] * image.spacing[axis]


def _share(box: Box, image: Image, axis: int) -> float:
    return float((box[axis].stop - box[axis].start) / image.shape[axis])


def _reduced(box: Box) -> Box:
    return tuple(slice(part.start, part.stop, math.ceil((part.stop - part.start) / SIDE)) for part in box)


def _centre(box: Box, side: int) -> Box:
    margins = [max(0, part.stop - part.start - side) // 2 for part in box]
    return tuple(
        slice(part.start + margin, part.stop - margin) for part, margin in zip(box, margins, strict=True)
    )


def _doubt(posterior: Output, labelling: Labelling, box: Box) -> Array:
    image = labelling.image
    chances = OnDemand(posterior, image, labelling.threads)[box[-image.ndim :]]
    doubt: Array = 1 - chances.max(axis=-1)
    return doubt[None] if image.ndim == 2 else doubt


def _bearing(given: Input, names: list[str]) -> tuple[bool, tuple[int, ...]]:
    """Whether to swap a plane's axes, and which then to flip, so that north or the head is up."""
    first, second = (_heading(given, name) for name in names)
    if first is None or second is None or first[0] == second[0]:
        return False, ()
    swapped = first[0] < second[0]
    (_, rises), (_, runs_right) = (second, first) if swapped else (first, second)
    return swapped, (-2,) * rises + (-1,) * (not runs_right)


def _heading(given: Input, name: str) -> tuple[int, bool] | None:
    world = {"lon": 0, "longitude": 0, "lat": 1, "latitude": 1}.get(name.lower())
    if world is not None and name in getattr(given.original, "indexes", ()):
        return world, given.original.indexes[name].is_monotonic_increasing
    return origin_of(given.raster).heading(name)
