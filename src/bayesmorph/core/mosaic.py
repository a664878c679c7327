"""A sample that covers an image evenly: a grid of sites, each with the pixels around it.

The sites lie at fixed fractions of each axis, and symmetrically. So a mirrored image gives the same sample,
and a slightly cropped one nearly the same. Their spacing is uneven, so no period of the scene hides from it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from bayesmorph.core.grid_pairs import GridPairs
from bayesmorph.core.image import Image, Window
from bayesmorph.core.sample import GOLDEN, box_sides, flat_places, spread
from bayesmorph.core.smoothing import radii
from bayesmorph.kernels.compiler import Array, Triple

SITES = 9216  # a class of 0.1 % of the pixels gets nine
SITE_SMOOTHING = {2: 1.0, 3: 0.5}  # pixels, by the number of axes: the usual blur before sites are classified
LARGEST_GROWTH = 16  # of the grid, to make up for sites that are masked
FEWEST_SITES = 64
FEW_BANDS = 4


@dataclass(frozen=True, eq=False)
class Mosaic:
    """A `window` made of the `lines` (slices, rows and columns) of an image that pass near the `sites`.

    The lines and the sites each hold the image's indices along z, y and x.
    """

    window: Window
    lines: tuple[Array, ...]
    sites: tuple[Array, ...]
    _pairs: dict[int, GridPairs] = field(default_factory=dict, init=False)

    @classmethod
    def around(cls, image: Image, sites: Sequence[Array], radius: Sequence[int]) -> "Mosaic":
        """Return the mosaic of a grid of sites, with the pixels up to `radius` away along each axis."""
        lines = tuple(map(_lines_near, sites, radius, image.shape))
        return cls(image.take(lines).window(), lines, tuple(sites))

    @property
    def grid(self) -> Triple:
        """The number of sites along z, y and x."""
        z, y, x = map(len, self.sites)
        return z, y, x

    @cached_property
    def _every_pixel(self) -> Array:
        """All the sites, masked or not, by flat index in the window."""
        z, y, x = map(np.searchsorted, self.lines, self.sites)
        return flat_places(z, y, x, self.window.shape)

    @cached_property
    def _used(self) -> Array:
        """Whether each site of the grid is used."""
        valid = self.window.valid
        return np.ones(len(self._every_pixel), bool) if valid is None else valid.take(self._every_pixel)

    @cached_property
    def cells(self) -> Array:
        """The sites that are not masked, by flat index in the grid."""
        return np.arange(math.prod(self.grid)) if self.window.valid is None else np.flatnonzero(self._used)

    @cached_property
    def pixels(self) -> Array:
        """The sites that are not masked, by flat index in the window."""
        return self._every_pixel if self.window.valid is None else self._every_pixel[self.cells]

    def neighbours(self, lag: int = 1) -> GridPairs:
        """Return the pairs of used sites that are `lag` apart in the grid."""
        if lag not in self._pairs:
            self._pairs[lag] = GridPairs.of(self._used.reshape(self.grid), lag)
        return self._pairs[lag]

    def in_cells(self, values: Array) -> Array:
        """Return the sites' (..., sites) values on the whole grid, with zeros in its masked cells."""
        if values.shape[-1] == len(self._used):
            return np.ascontiguousarray(values)
        filled = np.zeros((*values.shape[:-1], len(self._used)), values.dtype)
        filled[..., self.cells] = values
        return filled

    def at_sites(self, values: Array) -> Array:
        """Return the columns of (rows, cells) values on the whole grid that belong to used sites."""
        return values if values.shape[1] == len(self.cells) else values.take(self.cells, axis=1)

    def places(self, shape: Triple) -> Array:
        """Return the sites that are not masked, by flat index in an image of that shape."""
        z, y, x = self.sites
        return flat_places(z, y, x, shape)[self.cells]


def _lines_near(sites: Array, reach: int, length: int) -> Array:
    """Return the indices along an axis that lie within `reach` of a site, in order."""
    is_near = np.zeros(length + 2 * reach, bool)
    is_near[sites[:, None] + np.arange(2 * reach + 1)] = True
    return is_near[reach : reach + length].nonzero()[0]


@lru_cache(maxsize=16)
def jittered(count: int, length: int) -> Array:
    """Return an index in each of `count` equal parts of an axis, placed symmetrically about its middle."""
    if count == length:
        return np.arange(count)
    parts = np.arange(count)
    from_middle = parts - (count - 1) / 2
    room = 1 - count / length  # as a share of a part, less the pixel itself
    jitter = np.sign(from_middle) * (np.abs(from_middle) * GOLDEN % 1 - 0.5) * room
    indices: Array = ((parts + 0.5 + jitter) * (length / count)).astype(int)
    return indices


def site_grid(image: Image, count: float) -> list[Array]:
    """Return the indices along z, y and x of about `count` sites, as far apart one way as another."""
    counts = box_sides(image.shape, count, np.multiply(image.shape, image.spacing).tolist())
    return list(map(jittered, counts, image.shape))


def draw_mosaic(image: Image, smoothing: float, used: Array, max_radius: int | None = None) -> Mosaic:
    """Return a mosaic with room at each site for a blur of `smoothing` pixels, up to any `max_radius`.

    `used` holds the flat places of some unmasked pixels. Saved models with shading estimate it afresh from
    these sites, so their labels depend on where the sites lie.
    """
    # Many bands cost more, and tell more, at each site.
    count = SITES if image.n_bands <= FEW_BANDS else min(SITES // 2, (1 << 20) // image.n_bands)
    radius = radii(smoothing, image.spacing, image.ndim, max_radius)
    mosaic = Mosaic.around(image, site_grid(image, count), radius)
    drawn = math.prod(mosaic.grid)
    if 2 * len(mosaic.cells) < drawn < image.size:
        growth = min(drawn / max(len(mosaic.cells), 1), LARGEST_GROWTH)
        mosaic = Mosaic.around(image, site_grid(image, count * growth), radius)
    if len(mosaic.cells) < min(FEWEST_SITES, len(used)):
        # The mask leaves only islands or threads, so the grid is laid through them.
        some = used[spread(round(count ** (1 / image.ndim)), len(used))]
        sites = [np.unique(indices) for indices in np.unravel_index(some, image.shape)]
        mosaic = Mosaic.around(image, sites, radius)
    return mosaic
