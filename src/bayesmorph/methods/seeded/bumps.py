"""The local part of a correction: a Gaussian process on what the marks' probabilities still lack.

Its kernel is Gaussian in place and in looks, so a stroke mends the object under it and stops at its edge.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from bayesmorph.core.image import Image
from bayesmorph.core.points import as_bands, empty_points
from bayesmorph.kernels.codegen.simd import FLOAT_LANES
from bayesmorph.kernels.compiler import Array, Triple
from bayesmorph.kernels.network import add_bumps

REACH = 0.12  # the kernel's deviation in place, as a share of the image's side
MOST_REACH = 128  # pixels, so that nothing changes far out of sight in a large image
CUT_OFF = 2.5  # deviations
NUGGET = 1.0  # the variance of a mark's noise, where the kernel's is 1
MOST_BUMPS = 512  # the worst marks get one; the time to label grows with their number
NEGLIGIBLE = 0.01  # of probability: a lower bump is left out


@dataclass(frozen=True, eq=False)
class Bumps:
    """The posterior mean of the process on one image, as a sum of bumps.

    A bump has a row in `pixels` (z, y, x), in `looks` and in `heights`, which holds one for each class. The
    kernel's deviations are `reach` and `widths`. `periods` has the length of each axis that wraps, or 0.
    """

    pixels: Array
    looks: Array
    heights: Array
    reach: Array
    widths: Array
    periods: Triple

    @classmethod
    def fit(
        cls, image: Image, pixels: Array, classes: Array, looks: Array, widths: Array, residuals: Array
    ) -> "Bumps":
        """Return the process for marks at (n, 3) pixels, with their looks and `residuals` (n, classes)."""
        spacing = np.array(image.spacing)
        side = math.prod((image.shape * spacing)[-image.ndim :]) ** (1 / image.ndim)
        reach = np.minimum(REACH * side, MOST_REACH * spacing.min()) / spacing

        # Marks of a class that are alike in place and looks share a bump.
        cells = np.column_stack([classes, pixels // (reach / 2), looks[:, 0] // widths[0]])
        _, groups, sizes = np.unique(cells, axis=0, return_inverse=True, return_counts=True)

        def means(values: Array) -> Array:
            return np.column_stack([np.bincount(groups.reshape(-1), column) / sizes for column in values.T])

        wanted = means(residuals)
        kept = np.argsort(-np.abs(wanted).sum(axis=1), kind="stable")[:MOST_BUMPS]
        z, y, x = (length * wraps for length, wraps in zip(image.shape, image.wrap, strict=True))
        bumps = cls(means(pixels)[kept], means(looks)[kept], wanted[kept], reach, widths, (z, y, x))
        # The marks of a group are far from independent, so its noise falls only as the root of their number.
        covariance = bumps._kernel(bumps.pixels, bumps.looks) + np.diag(NUGGET / np.sqrt(sizes[kept]))
        heights = np.linalg.solve(covariance, wanted[kept])
        tall = np.abs(heights).max(axis=1) > NEGLIGIBLE
        return replace(bumps, pixels=bumps.pixels[tall], looks=bumps.looks[tall], heights=heights[tall])

    def _nearness(self, axis: int, coordinates: Array) -> Array:
        """Return the kernel's factor for one axis, as (bumps, coordinates)."""
        gaps = coordinates - self.pixels[:, axis, None]
        if period := self.periods[axis]:
            gaps = (gaps + period / 2) % period - period / 2
        deviations = (gaps / self.reach[axis]).astype(np.float32)
        # The bell is narrowed by a factor that takes it smoothly to 0, so that no seam shows where it ends.
        taper = np.maximum(1 - np.square(np.square(deviations / CUT_OFF)), 0)
        return np.asarray(np.exp(-0.5 * np.square(deviations.clip(-CUT_OFF, CUT_OFF))) * taper)

    def _kernel(self, pixels: Array, looks: Array) -> Array:
        """Return the kernel between the bumps and some (n, 3) pixels with their looks, as (bumps, n)."""
        own, other = self.looks / self.widths, looks / self.widths
        squares = np.square(own).sum(axis=1)[:, None] - 2 * own @ other.T + np.square(other).sum(axis=1)
        kernel: Array = np.exp(-0.5 * squares)
        for axis in range(3):
            kernel *= self._nearness(axis, pixels[:, axis])
        return kernel

    def at(self, pixels: Array, looks: Array) -> Array:
        """Return the sum of the bumps at some (n, 3) pixels with their looks, as (n, classes)."""
        return np.asarray(self._kernel(pixels, looks).T @ self.heights)

    def add_to(self, out: Array, looks: Array, corner: Array) -> None:
        """Add the bumps to the (classes, n) values of a box, given its `looks` (bands, z, y, x).

        `out` has a vector to spare.
        """
        shape = looks.shape[1:]
        deep, down, along = (self._nearness(axis, corner[axis] + np.arange(shape[axis])) for axis in range(3))
        felt = deep.any(axis=1) & down.any(axis=1) & along.any(axis=1)
        if not felt.any():
            return
        across = (deep[felt, :, None] * down[felt, None]).reshape(felt.sum(), -1)
        is_near = along[felt] > 0
        starts = is_near.argmax(axis=1)
        stops = shape[2] - is_near[:, ::-1].argmax(axis=1)
        spans = np.column_stack([starts, stops])
        along = np.pad(along[felt], ((0, 0), (0, FLOAT_LANES)))

        scaled = empty_points(len(looks), math.prod(shape) + FLOAT_LANES)
        scaled[:, math.prod(shape) :] = 0
        np.divide(looks, self.widths.astype(np.float32)[:, None, None, None], out=as_bands(scaled, shape))
        centres = (self.looks[felt] / self.widths).astype(np.float32, "C")
        heights = self.heights[felt].astype(np.float32, "C")
        add_bumps(scaled, centres, heights, across, along, spans, out)
