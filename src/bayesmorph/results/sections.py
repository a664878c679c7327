"""What a figure shows: reduced copies of an image, or of three slices of a volume."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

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


class _Orientation(NamedTuple):
    """How to turn a plane so that north or the head is up: whether to swap its axes, and which to flip."""

    swapped: bool = False
    flips: tuple[int, ...] = ()


def cut_sections(given: Input, labelling: Labelling, labels: Any, posterior: Output | None) -> list[Section]:
    """Return the one plane of a flat image, or the middle plane across each axis of a volume."""
    axes = range(3) if labelling.image.ndim == 3 else [0]
    return [_section(given, labelling, labels, posterior, across) for across in axes]


def _section(
    given: Input, labelling: Labelling, labels: Any, posterior: Output | None, across: int
) -> Section:
    image = labelling.image
    names = ["", *given.spatial_axes][-3:]
    rows, columns = (axis for axis in range(3) if axis != across)
    orientation = _orientation(given, names[rows], names[columns])
    if orientation.swapped:
        rows, columns = columns, rows

    def upright(array: Array) -> Array:
        flat = array.squeeze(across - 3)
        return np.flip(flat.swapaxes(-1, -2) if orientation.swapped else flat, orientation.flips)

    middle = image.shape[across] // 2
    plane = replaced(whole(image.shape), across, slice(middle, middle + 1))
    box = _reduced(plane)
    centre = _centre(plane, POSTERIOR_SIDES[image.ndim])
    # A band that the model left out still belongs in a colour picture.
    shown = replace(image, bands=None) if is_in_colour(given.raster, image) else image
    window = shown.load_strided(box).window()
    return Section(
        name=f"{names[across]} = {middle}" if image.ndim == 3 else "",
        values=upright(unpacked(window.flat(), window.packing).reshape(window.values.shape)),
        valid=upright(window.used),
        labels=upright(np.asarray(labels[box[-image.ndim :]]).reshape(window.shape)),
        doubt=None if posterior is None else upright(_doubt(posterior, labelling, _reduced(centre))),
        aspect=_length(image, rows) / _length(image, columns),
        share=(_share(centre, image, rows), _share(centre, image, columns)),
    )


def _length(image: Image, axis: int) -> float:
    return image.shape[axis] * image.spacing[axis]


def _share(box: Box, image: Image, axis: int) -> float:
    return float((box[axis].stop - box[axis].start) / image.shape[axis])


def _reduced(box: Box) -> Box:
    """Return the box with steps that leave at most `SIDE` pixels along each axis."""
    return tuple(slice(part.start, part.stop, math.ceil((part.stop - part.start) / SIDE)) for part in box)


def _centre(box: Box, side: int) -> Box:
    """Return the middle of a box, with about `side` pixels at most along each axis."""
    margins = [max(0, part.stop - part.start - side) // 2 for part in box]
    return tuple(
        slice(part.start + margin, part.stop - margin) for part, margin in zip(box, margins, strict=True)
    )


def _doubt(posterior: Output, labelling: Labelling, box: Box) -> Array:
    """Return the probability that each pixel's likeliest class is wrong, as (z, y, x)."""
    image = labelling.image
    chances = OnDemand(posterior, image, labelling.threads)[box[-image.ndim :]]
    doubt: Array = 1 - chances.max(axis=-1)
    return doubt[None] if image.ndim == 2 else doubt


def _orientation(given: Input, row_axis: str, column_axis: str) -> _Orientation:
    vertical, horizontal = _heading(given, row_axis), _heading(given, column_axis)
    if vertical is None or horizontal is None or vertical[0] == horizontal[0]:
        return _Orientation()
    swapped = vertical[0] < horizontal[0]
    if swapped:
        vertical, horizontal = horizontal, vertical
    flips = []
    if vertical[1]:  # the first row is drawn on top
        flips.append(-2)
    if not horizontal[1]:
        flips.append(-1)
    return _Orientation(swapped, tuple(flips))


def _heading(given: Input, name: str) -> tuple[int, bool] | None:
    """Return the world's axis (0 east, 1 north, 2 up) that an axis runs along, and whether it rises."""
    world = {"lon": 0, "longitude": 0, "lat": 1, "latitude": 1}.get(name.lower())
    if world is not None and name in getattr(given.original, "indexes", ()):
        return world, given.original.indexes[name].is_monotonic_increasing
    return origin_of(given.raster).heading(name)
