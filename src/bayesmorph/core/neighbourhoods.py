"""Which pixels are neighbours."""

import itertools
from functools import cache

import numpy as np

from bayesmorph.core.image import Triple
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array

SIZES = {2: (4, 8), 3: (6, 18, 26)}


def neighbourhood_size(size: int | None, ndim: int) -> int:
    """Check a user's choice, or give the default: every pixel that shares a side or an edge."""
    if size is None:
        return SIZES[ndim][1]
    if size not in SIZES[ndim]:
        raise ValueError(f"neighbours must be one of {SIZES[ndim]} for {ndim} spatial axes, not {size!r}")
    return size


@cache
def offsets(size: int) -> tuple[Triple, ...]:
    """The (z, y, x) steps to the neighbours, in reading order."""
    ndim = 2 if size in SIZES[2] else 3
    most = SIZES[ndim].index(size) + 1
    steps = itertools.product((-1, 0, 1) if ndim == 3 else (0,), (-1, 0, 1), (-1, 0, 1))
    return tuple(step for step in steps if 0 < sum(map(abs, step)) <= most)


class Bordered:
    """A flat array that holds (z, y, x) `pixels` within a `border`, and has a vector to spare at its end.

    `padded` is a view with the border, and `offsets` are the flat steps to the `size` neighbours.
    """

    def __init__(self, shape: tuple[int, ...], size: int, border: np.generic) -> None:
        (z, y, x), deep = shape, int(size in SIZES[3])
        self.flat = np.full((z + 2 * deep) * (y + 2) * (x + 2) + BYTE_LANES, border)
        self.padded = self.flat[:-BYTE_LANES].reshape(-1, y + 2, x + 2)
        self._box = (..., slice(deep, deep + z), slice(1, -1), slice(1, -1))
        self.pixels = self.inside(self.flat)
        self.offsets = tuple((dz * (y + 2) + dy) * (x + 2) + dx for dz, dy, dx in offsets(size))

    def inside(self, flat: Array) -> Array:
        """A view of the pixels of an array with this layout. Leading axes stay."""
        return flat[..., :-BYTE_LANES].reshape(*flat.shape[:-1], *self.padded.shape)[self._box]

    @classmethod
    def of(cls, ids: Array, size: int) -> "Bordered":
        """A copy of some labels, with masked (0) pixels around them."""
        found = cls(ids.shape, size, ids.dtype.type(0))
        found.pixels[...] = ids
        return found
