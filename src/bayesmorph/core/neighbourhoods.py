"""Which pixels are neighbours, and the padded forms in which a kernel reaches them by flat offsets."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from bayesmorph.core.tiles import in_parallel, thread_count
from bayesmorph.kernels import order
from bayesmorph.kernels.codegen.simd import BYTE_LANES
from bayesmorph.kernels.compiler import Array, Triple, read_only

SIZES = {2: (4, 8), 3: (6, 18, 26)}

# SciPy's names for the borders, and NumPy's.
BORDERS = {
    "nearest": "edge",
    "reflect": "symmetric",
    "mirror": "reflect",
    "wrap": "wrap",
    "constant": "constant",
}
SMALL = 1 << 19  # bytes; up to here, padding the whole image is quicker than mending its borders
PIXELS_FOR_A_THREAD = 1 << 20

# Takes the flat source and output, the range to fill, and the flat steps between slices and between rows.
Run = Callable[[Array, Array, int, int, tuple[int, int]], None]


def neighbourhood_size(size: int | None, ndim: int) -> int:
    """Return a user's choice once it is checked, or the default: the pixels that share a side or an edge."""
    if size is None:
        return SIZES[ndim][1]
    if size not in SIZES[ndim]:
        raise ValueError(f"neighbours must be one of {SIZES[ndim]} for {ndim} spatial axes, not {size!r}")
    return size


@cache
def offsets(size: int) -> tuple[Triple, ...]:
    """Return the (z, y, x) steps to so many neighbours, in reading order."""
    ndim = 2 if size in SIZES[2] else 3
    most_axes = SIZES[ndim].index(size) + 1
    steps = itertools.product((-1, 0, 1) if ndim == 3 else (0,), (-1, 0, 1), (-1, 0, 1))
    return tuple(step for step in steps if 0 < sum(map(abs, step)) <= most_axes)


class Border:
    """The flat layout of (z, y, x) pixels within a border one pixel wide, with a vector to spare at the end.

    A flat image has no border along z. `steps` lead to the next pixel along z, y and x, `margin` is the
    index of the first pixel, and `length` is that of an array.
    """

    def __init__(self, shape: Sequence[int], ndim: int) -> None:
        z, y, x = shape
        z_border = ndim - 2
        self._padded_shape = z + 2 * z_border, y + 2, x + 2
        self._box = (..., slice(z_border, z_border + z), slice(1, -1), slice(1, -1))
        self.steps = (y + 2) * (x + 2), x + 2, 1
        self.margin = sum(self.steps[3 - ndim :])
        self.length = math.prod(self._padded_shape) + BYTE_LANES

    def with_border(self, flat: Array) -> Array:
        """Return a (z, y, x) view of an array with this layout, border included. Leading axes stay."""
        return flat[..., :-BYTE_LANES].reshape(*flat.shape[:-1], *self._padded_shape)

    def inside(self, flat: Array) -> Array:
        """Return a (z, y, x) view of the pixels of an array with this layout. Leading axes stay."""
        return self.with_border(flat)[self._box]

    def fill_border(self, flat: Array, value: float) -> None:
        """Set everything but the pixels of an array with this layout to a value."""
        flat[..., : self.margin] = value
        flat[..., -self.margin - BYTE_LANES :] = value
        _, rows, columns = self._padded_shape
        padded = self.with_border(flat)
        padded[..., :: rows - 1, :] = value
        padded[..., :: columns - 1] = value


class Bordered(Border):
    """One `flat` array with that layout, which starts out as all `border`.

    `pixels` and `padded` are its views without and with the border. `offsets` are the flat steps to the
    `size` neighbours of a pixel.
    """

    def __init__(self, shape: Sequence[int], size: int, border: np.generic) -> None:
        super().__init__(shape, 3 if size in SIZES[3] else 2)
        self.flat = np.full(self.length, border)
        self.padded = self.with_border(self.flat)
        self.pixels = self.padded[self._box]
        slice_step, row_step, _ = self.steps
        self.offsets = tuple(z * slice_step + y * row_step + x for z, y, x in offsets(size))

    @classmethod
    def of(cls, ids: Array, size: int) -> "Bordered":
        """Return a copy of some labels, with masked (0) pixels around them."""
        found = cls(ids.shape, size, ids.dtype.type(0))
        found.pixels[...] = ids
        return found


@lru_cache(maxsize=32)
def _sources(length: int, radius: int, mode: str, ends_only: bool) -> Array:
    """Return, for each place of a padded axis, the index that it repeats, or -1 for the constant.

    With `ends_only`, the middle is left out. The two ends, joined, make a short axis with the same borders.
    """
    indices = np.r_[: 2 * radius, length - 2 * radius : length] if ends_only else np.arange(length)
    numpy_mode: Any = BORDERS[mode]
    padded: Array = np.pad(indices + 1, radius, numpy_mode)
    return padded - 1


def is_thin(image: Array, radii: Triple) -> bool:
    """Return whether an image is all border, for a window of these radii."""
    return any(length <= 4 * radius for length, radius in zip(image.shape, radii, strict=True))


@dataclass(frozen=True)
class SlidingFilter:
    """A flat kernel that looks `radii` pixels each way, and what it sees beyond the image.

    A large image is not padded. The kernel runs over it as it is, and then its borders are done again.
    """

    run: Run
    radii: Triple
    mode: str
    outside: Any

    def __call__(self, image: Array, threads: int | None) -> Array:
        """Return the filtered copy of a contiguous (z, y, x) image."""
        image = read_only(image)
        if image.nbytes <= SMALL or is_thin(image, self.radii):
            return np.ascontiguousarray(self._run_padded(image, None, threads))
        out = np.empty_like(image)
        self._run_inside(image.reshape(-1), out.reshape(-1), image.shape, threads)
        for axis, radius in enumerate(self.radii):
            if radius:
                mended = self._run_padded(image, axis, 1)
                for end in slice(radius), slice(-radius, None):
                    out.swapaxes(0, axis)[end] = mended.swapaxes(0, axis)[end]
        return out

    def _run_inside(self, source: Array, out: Array, shape: tuple[int, ...], threads: int | None) -> None:
        """Fill the flat `out`. It is right only where the window lies inside the image."""
        steps = shape[1] * shape[2], shape[2]
        margin = self.radii[0] * steps[0] + self.radii[1] * steps[1] + self.radii[2]
        count = len(source) - 2 * margin
        parts = max(1, min(thread_count(threads), count // PIXELS_FOR_A_THREAD))
        cuts = [margin + count * part // parts for part in range(parts + 1)]
        in_parallel(lambda i: self.run(source, out, cuts[i], cuts[i + 1], steps), range(parts), parts)

    def _run_padded(self, image: Array, ends_of: int | None, threads: int | None) -> Array:
        """Return the result for a padded copy of the whole image, or of just the two ends of one axis."""
        z, y, x = (
            _sources(image.shape[axis], self.radii[axis], self.mode, axis == ends_of) for axis in range(3)
        )
        shape = len(z), len(y), len(x)
        source, out = np.empty((2, math.prod(shape) + order.LANES), image.dtype)
        whole_row_from = -1 if ends_of == 2 else self.radii[2]
        order.pad(image, z, y, x, whole_row_from, image.dtype.type(self.outside), source)
        self._run_inside(read_only(source), out, shape, threads)
        padded = out[: -order.LANES].reshape(shape)
        k, j, i = self.radii
        return padded[k : len(z) - k, j : len(y) - j, i : len(x) - i]
