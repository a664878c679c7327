"""Running a flat sliding-window kernel over an image, without a padded copy of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from bayesmorph.core.image import Image, Triple, whole
from bayesmorph.core.tiles import Tiling, in_parallel, split, thread_count, within
from bayesmorph.core.windows import Box
from bayesmorph.kernels import order
from bayesmorph.kernels.compiler import Array, read_only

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
TILE_BYTES = 1 << 21

# Takes the flat source and output, the range to fill, and the flat steps between slices and between rows.
Run = Callable[[Array, Array, int, int, tuple[int, int]], None]


@lru_cache(maxsize=32)
def _sources(length: int, radius: int, mode: str, ends_only: bool) -> Array:
    """For each place of a padded axis, the index that it repeats, or -1 for the constant.

    With `ends_only`, the middle is left out. The two ends, joined, make a short axis with the same borders.
    """
    indices = np.r_[: 2 * radius, length - 2 * radius : length] if ends_only else np.arange(length)
    options: dict[str, Any] = {"mode": BORDERS[mode]}
    return np.pad(indices + 1, radius, **options) - 1


def is_thin(image: Array, radii: Triple) -> bool:
    """Such an image is all border, so it is padded whole."""
    return any(length <= 4 * radius for length, radius in zip(image.shape, radii, strict=True))


@dataclass(frozen=True)
class Slider:
    """A kernel that looks `radii` pixels each way, and what it sees beyond the image."""

    run: Run
    radii: Triple
    mode: str
    outside: Any

    def __call__(self, image: Array, threads: int | None) -> Array:
        """`image` is (z, y, x) and contiguous."""
        image = read_only(image)
        if image.nbytes <= SMALL or is_thin(image, self.radii):
            return np.ascontiguousarray(self._padded(image, None, threads))
        out = np.empty_like(image)
        self._interior(image.reshape(-1), out.reshape(-1), image.shape, threads)
        for axis, radius in enumerate(self.radii):
            if radius:
                mended = self._padded(image, axis, 1)
                for end in slice(radius), slice(-radius, None):
                    out.swapaxes(0, axis)[end] = mended.swapaxes(0, axis)[end]
        return out

    def _interior(self, source: Array, out: Array, shape: tuple[int, ...], threads: int | None) -> None:
        """Right wherever the window lies inside the image. Elsewhere it runs on into the next row."""
        steps = shape[1] * shape[2], shape[2]
        margin = self.radii[0] * steps[0] + self.radii[1] * steps[1] + self.radii[2]
        count = len(source) - 2 * margin
        parts = max(1, min(thread_count(threads), count // PIXELS_FOR_A_THREAD))
        cuts = [margin + count * part // parts for part in range(parts + 1)]
        in_parallel(lambda i: self.run(source, out, cuts[i], cuts[i + 1], steps), range(parts), parts)

    def _padded(self, image: Array, ends_of: int | None, threads: int | None) -> Array:
        """The result for the whole image, or for the two ends of one axis."""
        z, y, x = (_sources(image.shape[a], self.radii[a], self.mode, a == ends_of) for a in range(3))
        shape, (k, j, i) = (len(z), len(y), len(x)), self.radii
        source, out = np.empty((2, len(z) * len(y) * len(x) + order.LANES), image.dtype)
        order.pad(image, z, y, x, -1 if ends_of == 2 else i, image.dtype.type(self.outside), source)
        self._interior(read_only(source), out, shape, threads)
        return out[: -order.LANES].reshape(shape)[k : len(z) - k, j : len(y) - j, i : len(x) - i]


def by_tiles(
    operator: Callable[[Array], Array], image: Array, halo: Triple, wraps: bool, threads: int | None
) -> Array:
    """For an operator of several passes, whose intermediate images then stay small and in the cache."""
    tiling, source = Tiling(halo, pixels=TILE_BYTES // image.itemsize), Image(image, wrap=(wraps,) * 3)
    tiles = split(whole(image.shape), tiling)
    if len(tiles) == 1:
        return operator(image)
    out = np.empty(image.shape, image.dtype)

    def run(tile: Box) -> None:
        needed = tiling.around(tile, source)
        out[tile] = operator(source.load(needed).data)[within(tile, needed)]

    in_parallel(run, tiles, threads)
    return out
