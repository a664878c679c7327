"""Estimating the shading from a grid of sites: classify them and smooth what is left over, in turns."""

import itertools
import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from bayesmorph.core.cells import Smoother, quadratic_terms, smoother
from bayesmorph.core.grid_pairs import FEWEST_PAIRS, GridPairs
from bayesmorph.core.image import Image
from bayesmorph.core.mosaic import Mosaic
from bayesmorph.core.points import ones
from bayesmorph.core.sample import box_sides, lattice, quantile, spread, thinned
from bayesmorph.kernels.classes import cheapest, class_sums, residuals
from bayesmorph.kernels.compiler import Array, Triple
from bayesmorph.kernels.light import DIMMEST, step_errors
from bayesmorph.kernels.summaries import products, solve
from bayesmorph.methods.shared.shading import KINDS, Shading

ROUNDS = 8  # of classifying and smoothing, at most
SETTLED = 0.01  # they end when the error changes by less than this share
PRIOR_WEIGHT = 0.7  # of the classes' shares: less lets a field split the paper, and more erodes dim nuclei
STEP = 3  # sites: far enough apart to show a slope, and near enough that few pairs cross an edge
ROBUST_ROUNDS = 2
FEW = 0.001  # of the sites: they do not count for the range of the values
CORNERS = 400  # places that a tile is tried at


def scene_checksum(image: Image) -> int:
    values = image.load_strided(lattice(image.shape, 256)).window().pixels()
    return zlib.crc32(np.append(values, image.shape).astype(np.float32).tobytes())


@lru_cache(maxsize=4)
def _rises_of_terms(grid: Triple, pairs: GridPairs) -> tuple[Array, Array, Array]:
    """Return the rises of a quadratic's terms over pairs, their normal matrix, and a few of the pairs."""
    rises = pairs.differences(quadratic_terms(grid)[1:])
    is_pair = pairs.weights.reshape(-1)
    some = thinned(np.flatnonzero(is_pair > 0), 2048).copy()
    return rises, products(rises, is_pair, rises), some


def quadratic_by_steps(values: Array, grid: Triple, pairs: GridPairs) -> Array:
    """Return the quadratic, but for a constant, that fits the steps between pairs of (rows, cells) values.

    Large steps are edges, and count for little. So a large object does not tilt it, as it does least squares.
    """
    rises, normal, some = _rises_of_terms(grid, pairs)
    steps = pairs.differences(values)
    is_pair = pairs.weights.reshape(-1)
    factors = solve(normal, products(steps, is_pair, rises))
    for _ in range(ROBUST_ROUNDS):
        errors = step_errors(steps, factors, rises)
        typical = 4 * quantile(errors.take(some), 0.5) + np.float32(1e-12)
        weights = is_pair * np.square(typical / (typical + errors))
        factors = solve(products(rises, weights, rises), products(steps, weights, rises))
    surface: Array = factors @ quadratic_terms(grid)[1:]
    return surface


@dataclass(frozen=True, eq=False)
class Estimate:
    """A `shading`, the classes under it, and the sites' mean squared distance from their classes."""

    shading: Shading
    means: Array
    shares: Array
    error: float


class ShadingEstimator:
    """For the (features, sites) `points` of a mosaic. Class `means` are (classes, features) throughout."""

    def __init__(self, image: Image, mosaic: Mosaic, points: Array) -> None:
        self._image, self._mosaic, self._points = image, mosaic, points
        self.values = mosaic.in_cells(points)
        self.used = mosaic.in_cells(ones(points.shape[1]))
        self._smoothers: dict[float, Smoother] = {}

    @cached_property
    def _darkest(self) -> Array:
        """The least value of each feature, but for a few sites."""
        return quantile(self._points, FEW)

    @cached_property
    def _span(self) -> Array:
        span: Array = quantile(self._points, 1 - FEW) - self._darkest + 1e-6
        return span

    @cached_property
    def _mean(self) -> Array:
        mean: Array = self._points.mean(axis=1)
        return mean

    def smoother(self, width: float) -> Smoother:
        if width not in self._smoothers:
            image = self._image
            is_masked = self._mosaic.window.valid is not None
            even = smoother(image.shape, image.spacing, image.wrap, self._mosaic.grid, width)
            self._smoothers[width] = even.weighted(self.used) if is_masked else even
        return self._smoothers[width]

    def _smooth_part(self, shading: Shading, values: Array) -> Array:
        """Return the smooth part of some (rows, cells) values, less its mean."""
        if shading.width or self._mosaic.neighbours(STEP).count < FEWEST_PAIRS:
            surface = self.smoother(shading.width)(values)
        else:
            surface = quadratic_by_steps(values, self._mosaic.grid, self._mosaic.neighbours(STEP))
        centred: Array = surface - (surface @ self.used / self._points.shape[1])[:, None]
        return centred

    def on_grid(self, shading: Shading, field: Array) -> Shading:
        grid = field.astype(np.float32, copy=False).reshape(-1, *self._mosaic.grid)
        return Shading(shading.kind, grid, shading.shape, shading.width, shading.black)

    def trend(self, kind: str, is_gain: bool, least_width: float = 0.0) -> Shading:
        """Return the field as if all the sites were one class. It leaves their mean as it is."""
        image = self._image
        finest = min(image.spacing)
        extents = [n * step / finest for n, step in zip(image.shape, image.spacing, strict=True) if n > 1]
        side = math.prod(extents) ** (1 / max(len(extents), 1))
        width = max(KINDS[kind] * side, least_width)
        black = (self._darkest - self._span / 50).astype(float) if is_gain else None
        shading = Shading(kind, np.empty(0), image.shape, width, black)
        if black is None:
            return self.on_grid(shading, self._smooth_part(shading, self.values))
        level = (self._mean - black).astype(np.float32)
        ratios = np.dot(level[None], self.values - black.astype(np.float32)[:, None]) / (level @ level)
        logs = np.log(ratios.clip(1e-3, np.inf))
        gain = self._gain_of(self._smooth_part(shading, logs))
        return self.on_grid(shading, gain / self._mosaic.at_sites(gain).mean())

    def settle(self, start: Shading, means: Array, fixed: bool = False) -> Estimate:
        """Return the field under several classes. They move too, unless `fixed`."""
        smooth = self.smoother(start.width)
        field = start.grid.reshape(len(start.grid), -1)
        found = Estimate(start, means, np.full(len(means), 1 / len(means)), 0.0)
        step = self._step_offset if start.black is None else self._step_gain
        for _ in range(ROUNDS):
            before = found.error
            found, field = step(found, field, smooth, fixed)
            if abs(found.error - before) < SETTLED * before:
                break
        return replace(found, shading=self.on_grid(found.shading, field))

    def _classify(self, even: Array, weights: Array, before: Estimate, fixed: bool) -> tuple[Estimate, Array]:
        """Return the classes of the evenly lit sites, and each site's id.

        A common class takes the doubtful sites, or a local field would split it to feed a rare one.
        """
        costs = np.log(before.shares) * (-2 * PRIOR_WEIGHT * before.error * (before.shading.width > 0))
        ids, _, paid = cheapest(even, weights, before.means, costs)
        sums = class_sums(even, weights, ids, len(costs))
        sizes = sums[:, 0] + 1e-6
        means = before.means if fixed else (sums[:, 1:] + 1e-6 * before.means) / sizes[:, None]
        total = sum(sizes.tolist())
        error = max(paid - float(costs @ sizes), 0.0)
        return Estimate(before.shading, means, sizes / total, error / total), ids

    def _step_offset(
        self, before: Estimate, field: Array, smooth: Smoother, fixed: bool
    ) -> tuple[Estimate, Array]:
        found, ids = self._classify(self.values - field, self.used, before, fixed)
        field = smooth(residuals(self.values, ids, found.means))
        if fixed:
            return found, field
        # No class gets darker than the darkest site, so a black area never passes for a dim bright one.
        lowest = np.minimum(self._darkest - found.means.min(axis=0), 0, dtype=np.float32)
        return found, field.clip(lowest[:, None], np.inf, out=field)

    def _step_gain(
        self, before: Estimate, gain: Array, smooth: Smoother, fixed: bool
    ) -> tuple[Estimate, Array]:
        """Return the classes and the gain after one Gauss-Newton step in the log of the gain."""
        black = before.shading.black
        assert black is not None
        point = black.astype(np.float32)[:, None]
        weights = self.used * gain[0]
        above_black = (self.values - point) / gain
        found, ids = self._classify(above_black + point, weights, before, fixed)
        levels = (found.means - black).T.astype(np.float32).take(ids, axis=1)
        sizes = np.square(levels).sum(axis=0) + 1e-9
        ratios = (above_black * levels).sum(axis=0) / sizes
        logs = np.log(gain) + (ratios - 1).clip(-1, 1)
        return found, self._gain_of(smooth.weighted(sizes * weights)(logs))

    def _gain_of(self, logs: Array) -> Array:
        """Return the gain with these logs, held between the greatest at the sites and `DIMMEST` of that."""
        top = self._mosaic.at_sites(logs).max()
        gain: Array = np.exp(logs.clip(top + math.log(DIMMEST), top))
        return gain

    def _piece_of(self, fitted: Shading, means: Array) -> list[Array]:
        """Return the piece of the fitted field that suits the image best, if that could be a tile of it."""
        room = np.subtract(fitted.shape, self._image.shape)
        cells = np.array(fitted.grid.shape[1:])
        if (room < 0).any():
            return []
        counts = box_sides((room + 1).tolist(), CORNERS)
        starts = [np.linspace(0, last, count) for last, count in zip(room, counts, strict=True)]
        corners = np.array(list(itertools.product(*starts)))
        sites = np.array(np.meshgrid(*self._mosaic.sites, indexing="ij")).reshape(3, -1).T

        def under(corners: Array, some: Array) -> Array:
            """Return the fitted field's flat cells under some sites, for a tile at each corner in turn."""
            places = ((corners[:, None] + sites[some] + 0.5) * cells / fitted.shape).astype(int)
            return np.ravel(places @ (cells[1] * cells[2], cells[2], 1))

        some = self._mosaic.cells[spread(256, len(self._mosaic.cells))]
        even = fitted.without(np.tile(self.values[:, some], len(corners)), under(corners, some))
        to_nearest = np.square(even - means[..., None]).sum(axis=1).min(axis=0)
        misses = to_nearest.reshape(len(corners), -1).sum(axis=1)
        best = under(corners[[misses.argmin()]], np.arange(len(sites)))
        return [fitted.grid.reshape(len(fitted.grid), -1)[:, best]]

    def refit(self, fitted: Shading, means: Array, shares: Array) -> Shading:
        """Return the field of another image under the `fitted` one's classes.

        A tile may show only some of them, and would fit others as well. So each class in turn is tried as
        the commonest, and what fits about equally is decided by the field's usual range and the shares.
        """
        trend = self.trend(fitted.kind, False, fitted.width)
        local = trend.grid + self._mean.reshape(-1, 1, 1, 1)
        black = fitted.black
        starts = []
        for level in shares @ means, *means:
            if black is None:
                field = local - level.reshape(-1, 1, 1, 1)
            else:
                way = (level - black) / max(np.square(level - black).sum(), 1e-12)
                field = np.maximum(np.tensordot(way, local, 1)[None] - way @ black, 1e-3)
            starts += [field, np.broadcast_to(field.mean(axis=(1, 2, 3), keepdims=True), field.shape)]
        starts += self._piece_of(fitted, means)
        low = fitted.grid.min(axis=(1, 2, 3), keepdims=True)
        high = fitted.grid.max(axis=(1, 2, 3), keepdims=True)

        def cost(found: Estimate) -> float:
            grid = found.shading.grid
            beyond = np.mean(np.abs(grid - grid.clip(low, high)) / (high - low + 1e-6))
            rarity = -found.shares @ np.log(shares + 1e-3)
            return float(np.log(found.error + 1e-9) + min(beyond, 0.25) + rarity / 20)

        like = replace(trend, black=black)
        estimates = (self.settle(self.on_grid(like, start), means, fixed=True) for start in starts)
        return min(estimates, key=cost).shading
