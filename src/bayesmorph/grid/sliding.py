"""Running a flat sliding-window kernel over an image, without a padded copy of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesmorph.grid.tiles import in_parallel, thread_count
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.order import LANES

# SciPy's names for the borders, and NumPy's.
BORDERS = {
    "nearest": "edge",
    "reflect": "symmetric",
    "mirror": "reflect",
    "wrap": "wrap",
    "constant": "constant",
}
SMALL = 1 << 16  # up to here, padding the whole image is quicker than mending its borders
PIXELS_FOR_A_THREAD = 1 << 20

# Takes the flat source and output, the range to fill, and the flat step of each axis.
Run = Callable[[Array, Array, int, int, Array], None]


def _steps(array: Array) -> Array:
    return np.cumprod([1, *array.shape[:0:-1]])[::-1]


@dataclass(frozen=True)
class Slider:
    """A kernel that looks `radii` pixels each way, and what it sees beyond the image."""

    run: Run
    radii: tuple[int, ...]
    mode: str
    outside: Any

    def __call__(self, image: Array, threads: int | None) -> Array:
        """`image` is contiguous."""
        thin = any(length <= 4 * radius for length, radius in zip(image.shape, self.radii, strict=True))
        if thin or image.size <= SMALL:
            return np.ascontiguousarray(self._padded(image, threads))
        out = np.empty_like(image)
        self._interior(image.reshape(-1), out.reshape(-1), _steps(image), threads)
        for axis, radius in enumerate(self.radii):
            if radius:
                # The two ends, joined, are a small image with the same borders.
                low, high = (image[_along(axis, part)] for part in _ends(2 * radius))
                mended = self._padded(np.concatenate([low, high], axis), 1)
                for part in _ends(radius):
                    out[_along(axis, part)] = mended[_along(axis, part)]
        return out

    def _interior(self, source: Array, out: Array, steps: Array, threads: int | None) -> None:
        """Right wherever the window lies inside the image. Elsewhere it runs on into the next row."""
        source.flags.writeable = False
        margin = int(steps @ self.radii)
        count = len(source) - 2 * margin
        parts = max(1, min(thread_count(threads), count // PIXELS_FOR_A_THREAD))
        cuts = [margin + count * part // parts for part in range(parts + 1)]
        in_parallel(
            lambda part: self.run(source, out, cuts[part], cuts[part + 1], steps), range(parts), parts
        )

    def _padded(self, image: Array, threads: int | None) -> Array:
        options: dict[str, Any] = {"mode": BORDERS[self.mode]}
        if self.mode == "constant":
            options["constant_values"] = np.array(self.outside, image.dtype)
        padded = np.pad(image, [(radius, radius) for radius in self.radii], **options)
        source = np.concatenate([padded.reshape(-1), np.zeros(LANES, image.dtype)])
        self._interior(source, out := np.empty_like(source), _steps(padded), threads)
        inside = tuple(slice(r, r + n) for r, n in zip(self.radii, image.shape, strict=True))
        return out[: padded.size].reshape(padded.shape)[inside]


def _ends(width: int) -> tuple[slice, slice]:
    return slice(width), slice(-width, None)


def _along(axis: int, part: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, part)
