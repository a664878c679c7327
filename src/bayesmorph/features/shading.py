"""A smooth field that is added to every class: uneven light, a stain, the bias of an MRI coil."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesmorph.grid.image import Image, Triple
from bayesmorph.grid.points import pad
from bayesmorph.kernels import filters, kmeans
from bayesmorph.kernels.compiler import Array
from bayesmorph.stats.gaussians import Gaussians

# How far each kind of local field smooths, in cells. "broad" is one quadratic over the whole image.
KINDS = {"broad": None, "medium": 2.0, "fine": 1.0}
POINTS = 1 << 15
POINTS_ACROSS_A_CELL = 2.5
ROUNDS = 8


@dataclass(frozen=True, eq=False)
class Shading:
    """`grid` (features, z, y, x) is the field at the centres of equal cells over an image of `shape`."""

    kind: str
    grid: Array
    shape: Triple

    def subtract(self, bands: Array, corners: Array) -> None:
        """In place, from (features, z, y, x) patches that lie side by side and start at `corners`."""
        for band, grid in zip(bands, self.grid, strict=True):
            filters.subtract_field(band, grid, self.shape, corners, band.shape[2] // len(corners))


def _cells_along_axes(image: Image) -> tuple[int, ...]:
    """Cells are about as long one way as another, and each holds a few of the points."""
    extent, long = np.multiply(image.shape, image.spacing), np.array(image.shape) > 1
    apart = (extent[long].prod() / min(POINTS, image.size)) ** (1 / max(1, long.sum()))
    most = np.minimum(np.ceil(np.divide(image.shape, 2)), 512)
    return tuple(np.clip(np.rint(extent / (apart * POINTS_ACROSS_A_CELL)), 1, most).astype(int))


class Cells:
    """Scattered feature `points` (features, n), at flat `places` of an image, sorted into a coarse grid."""

    def __init__(self, image: Image, points: Array, places: Array, classes: Gaussians) -> None:
        # Scattered points have no neighbours to show an outlier, so they are kept near the classes.
        margin = 4 * np.sqrt(classes.covariances.diagonal(0, 1, 2))
        low, high = (classes.means - margin).min(axis=0), (classes.means + margin).max(axis=0)
        self._image, self._classes = image, classes
        # Several bands tell more at each point.
        step = 1 if len(points) == 1 else 3
        self._points = np.clip(points[:, ::step], low[:, None], high[:, None], dtype=np.float32)
        self._counts = _cells_along_axes(image)
        where = zip(np.unravel_index(places[::step], image.shape), self._counts, image.shape, strict=True)
        self._cell = np.ravel_multi_index([at * cells // length for at, cells, length in where], self._counts)
        self._sizes = self._sums(np.ones((1, len(self._cell))))

    def _sums(self, values: Array) -> Array:
        return np.array([np.bincount(self._cell, row, math.prod(self._counts)) for row in values])

    def _quadratic(self) -> Callable[[Array], Array]:
        axes = np.meshgrid(*(np.linspace(-1, 1, n) for n in self._counts), indexing="ij")
        factors = [
            np.ones(axes[0].size),
            *(axis.ravel() for axis, n in zip(axes, self._counts, strict=True) if n > 1),
        ]
        basis = np.array([a * b for a, b in itertools.combinations_with_replacement(factors, 2)])
        inverse = np.linalg.pinv((basis * self._sizes) @ basis.T, 1e-8, hermitian=True)
        return lambda sums: sums @ basis.T @ inverse @ basis

    def _local(self, sigma: float) -> Callable[[Array], Array]:
        kernels = []
        for n, wraps in zip(self._counts, self._image.wrap, strict=True):
            apart = np.abs(np.subtract.outer(np.arange(n), np.arange(n)))
            apart = np.minimum(apart, n - apart) if wraps else apart
            kernels.append(np.exp(-0.5 * np.minimum(apart / sigma, 9) ** 2))

        def blurred(sums: Array) -> Array:
            across = kernels[1] @ sums.reshape(-1, *self._counts) @ kernels[2]
            result: Array = kernels[0] @ across.reshape(len(sums), self._counts[0], -1)
            return result.reshape(len(sums), -1)

        weights = blurred(self._sizes)
        return lambda sums: blurred(sums) / weights

    def fit(self, kind: str, regroup: Callable[[Array], Array] | None = None) -> Shading:
        """Classify the points and smooth what is left over, in turns.

        The field starts as the local mean less the classes' overall mean. The class means
        stay fixed, unless `regroup` finds new ones from the corrected points.
        """
        sigma, points = KINDS[kind], self._points
        padded, cells = pad(points), self._cell.astype(np.uint32)
        smooth = self._quadratic() if sigma is None else self._local(sigma)
        level, totals = self._classes.weights @ self._classes.means, self._sums(points)

        def settle(field: Array) -> tuple[float, Array]:
            means = (
                regroup(points - field.astype(np.float32).take(self._cell, axis=1))
                if regroup
                else self._classes.means
            )
            for _ in range(ROUNDS):
                members, sums, error = kmeans.members_by_cell(
                    padded, cells, field.astype(np.float32, "C"), means
                )
                if regroup:
                    sizes = members.sum(axis=1, keepdims=True)
                    means = np.where(sizes, sums / np.maximum(sizes, 1), means)
                field = smooth(totals - means.T @ members)
            return error, field

        starts = [smooth(totals - level[:, None] * self._sizes)]
        if sigma is None:
            # The classes' own layout can tilt a broad field, so a flat start competes.
            starts.append(np.broadcast_to((points.mean(axis=1) - level)[:, None], starts[0].shape))
        field = min(map(settle, starts), key=lambda settled: settled[0])[1]
        return Shading(kind, field.reshape(-1, *self._counts).astype(np.float32), self._image.shape)
