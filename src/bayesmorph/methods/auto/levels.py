"""Images whose values fall into plainly separate groups. Those are the classes, however rare or thin.

The groups are found by farthest-point traversal: each new level starts at the pixel that lies farthest from
those so far. That is tried on a sample, and if it succeeds, every pixel is read to find the groups that the
sample missed. Distances are in deviations of the noise throughout.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from bayesmorph.core.image import Window
from bayesmorph.core.sample import spread
from bayesmorph.core.tiles import scan
from bayesmorph.kernels import levels as kernels
from bayesmorph.kernels.compiler import Array, read_only
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.shared.clusters import MOST_COUNTED, nearest
from bayesmorph.methods.shared.feature_sample import FeatureSample
from bayesmorph.methods.shared.rims import intermediates

INSIDE = 0.05  # of a group that holds more than this share of the image: so much of it lies off its edges
FEWEST = 12  # pixels off the edges; with fewer, a level may be the ridge of a blurred line
SAMPLE = 1024  # pixels, of the sites and of those in each tile that the sites do not account for
GAP = 9.0  # deviations between levels, at which one pixel in 300,000 lies nearer to another
TAIL = 5.5  # deviations that the noise of millions of pixels stays within
STRAY = 0.38  # of the gap: how far from its level a pixel may lie, as by the ringing of JPEG
EDGE = 12.0  # a pixel is on an edge unless it is this much farther from a level than from its neighbours
SLOPE = 4.0  # and on a blurred one unless it is this much farther than from those on both sides
STRUCTURE = 1.5  # a group that varies this much more than its noise holds more than one class
FAINT = 0.03  # among features that span 4: differences below this, such as JPEG's blocks, are no structure


@dataclass(frozen=True, eq=False)
class Levels:
    """The (classes, features) `means` of the groups, and each feature's `deviation` within them.

    `values` holds the (bands, n) measurements of some pixels of every group, and `ids` their groups from 0.
    """

    means: Array
    deviation: Array
    values: Array
    ids: Array


@dataclass(frozen=True, eq=False)
class _Pixels:
    """Some pixels' `values` (bands, n) and `points` (features, n), and how the image changes around each.

    `steps` is the largest difference to a neighbour, less what noise explains. `slopes` is the geometric
    mean of the differences to two opposite neighbours that the pixel lies between, and 0 if there are none.
    """

    values: Array
    points: Array
    steps: Array
    slopes: Array

    @classmethod
    def joined(cls, parts: list["_Pixels"]) -> "_Pixels":
        fields = zip(*((part.values, part.points, part.steps, part.slopes) for part in parts), strict=True)
        return cls(*map(np.hstack, fields))


@dataclass(frozen=True, eq=False)
class _Groups:
    """The (groups, features) `means`, the `deviation` of a feature about them, and their least `gap`."""

    means: Array
    deviation: float
    gap: float

    @property
    def radius(self) -> float:
        """How far noise takes a pixel from its mean. With many features, none lies close to it."""
        return min(self.deviation, STRUCTURE) * (math.sqrt(self.means.shape[1] - 1) + TAIL) + 1e-2

    @property
    def limit(self) -> float:
        """How far from its mean a pixel may lie, if it is not on an edge."""
        if len(self.means) == 1:
            return self.radius
        return self.radius + max(STRAY * self.gap - TAIL * self.deviation, 0)


def find_levels(sites: Sites, asked: int | None) -> Levels | None:
    """Return the image's groups of values, if they are plainly separate and as many as any that are asked.

    Blurred edges bridge the groups, so the pixels on edges are left out at first. If that loses thin classes,
    all pixels count.
    """
    search = _Search(sites, asked)
    attempts = (True, False) if (asked or 0) <= MOST_COUNTED else (False,)
    of_single_group: _Pixels | None = None
    for skips_edges in attempts:
        groups = search.groups(search.sample, skips_edges)
        if groups is None:
            continue
        # A single group is the same with its edges or without, so the image need not be read again.
        is_single = len(groups.means) == 1
        if is_single and of_single_group is not None:
            pixels = of_single_group
        else:
            pixels = _Pixels.joined([search.sample, *search.far_pixels(groups, skips_edges)])
        if is_single:
            of_single_group = pixels
        groups = search.groups(pixels, skips_edges)
        if groups is not None and len(groups.means) > 1 and asked in (None, len(groups.means)):
            # Without noise, a deviation is still needed. This one leaves no doubt about any pixel.
            deviation = max(groups.deviation, groups.gap / (2 * GAP)) * search.unit[:, 0].astype(float)
            ids = nearest(pixels.points, groups.means)[0]
            return Levels(groups.means * search.unit.T, deviation, pixels.values, ids)
    return None


class _Search:
    """What the traversals of one image share: the `unit` of each feature, and the `sample`."""

    def __init__(self, sites: Sites, asked: int | None) -> None:
        measured = sites.measured
        self._image = sites.image
        self._features = measured.features
        self._most = asked or MOST_COUNTED
        places = measured.sites[spread(SAMPLE, len(measured.sites))]
        self.unit = _noise_deviations(measured, places[::4])
        self._scales = 1 / self.unit[:, 0]
        self._faint_variance = float(np.square(FAINT / self.unit).sum())
        self._least_gap = GAP / 4  # the gap only shrinks with more groups, so the search ends here
        if asked is None:
            # Groups this close are the steps of a blur or of a gradient.
            self._least_gap = max(self._least_gap, 3 * math.sqrt(self._faint_variance / len(self.unit)))
        self._usual_step = math.sqrt(2 * len(self.unit)) + 1
        self.sample = self._pixels(measured.points, measured.window, places)

    def _pixels(self, points: Array, window: Window, places: Array) -> _Pixels:
        rises = _rises(points, window, places)
        steps, slopes = kernels.steps_and_slopes(rises, self._scales, self._usual_step)
        return _Pixels(window.at(places), points.take(places, axis=1) / self.unit, steps, slopes)

    def far_pixels(self, groups: _Groups, skips_edges: bool) -> list[_Pixels]:
        """Return, from each tile of the image, some of the pixels that lie beyond the noise of all groups."""

        def visit(window: Window) -> _Pixels:
            points = self._features(window)
            distances = nearest(points / self.unit, groups.means)[1][: math.prod(window.shape)]
            far = np.flatnonzero((distances > groups.radius**2) & window.used.reshape(-1))
            kept = far[spread(SAMPLE, len(far))]
            if skips_edges and len(kept) < len(far):
                # Most of these lie on edges, and the few that do not must not be lost among them.
                steps = self._pixels(points, window, far).steps
                flat = far[np.sqrt(distances[far]) >= EDGE * steps]
                kept = np.union1d(kept, flat[spread(SAMPLE, len(flat))])
            return self._pixels(points, window, kept)

        return scan(self._image, visit, pixels=1 << 19)

    def groups(self, pixels: _Pixels, skips_edges: bool) -> _Groups | None:
        """Return the most groups that are plain, perhaps one, or None. The sample's pixels come first."""
        points = np.ascontiguousarray(pixels.points)
        least = EDGE * pixels.steps if skips_edges else np.zeros_like(pixels.steps)
        sampled = len(self.sample.steps)
        seeds = points[None, :, least[:sampled].argmin()].astype(float)
        found = None
        for count in range(1, self._most + 1):
            ids, sizes, means, errors, deviation, farthest = kernels.flat_groups(
                points, seeds, least, sampled
            )
            groups = _Groups(means, deviation, kernels.least_gap(means))
            if groups.gap < self._least_gap:
                break

            is_plain = self._are_apart_and_even(groups)
            if is_plain:
                stray = errors[errors >= least].max(initial=0)
                is_plain = stray <= groups.limit
            if is_plain and skips_edges:
                if not _are_blurred_edges(pixels, errors, groups):
                    return None
                is_plain = _have_insides(groups, ids[:sampled], pixels.steps[:sampled])
                if found is not None and len(found.means) > 1:
                    is_plain = is_plain and sizes.min() >= FEWEST
            if is_plain:
                found = groups
                if count > 1 and stray <= groups.radius:
                    break
            if count == self._most or farthest < 0:
                break
            seeds = kernels.with_level_around(points, seeds, farthest, self._usual_step + 3)
        return found

    def _are_apart_and_even(self, groups: _Groups) -> bool:
        """Return whether the groups lie far apart, and vary only by noise."""
        features = len(self.unit)
        is_even = groups.deviation**2 * features <= STRUCTURE * features + self._faint_variance
        return is_even and groups.gap >= GAP * groups.deviation


def _have_insides(groups: _Groups, ids: Array, steps: Array) -> bool:
    """Return whether a sample is largely flat, and no common group is all edge, as a textured one is."""
    is_inside = EDGE * steps < groups.gap
    sizes = np.bincount(ids, minlength=len(groups.means))
    insides = np.bincount(ids, is_inside, len(groups.means))
    # A group between two others also takes the pixels of their edge.
    is_between = np.asarray(intermediates(groups.means).any(axis=(0, 2)))[1:]
    is_common = (sizes > INSIDE * len(ids)) & ~is_between
    return bool(3 * insides.sum() > len(ids) and np.all(insides[is_common] >= INSIDE * sizes[is_common]))


def _are_blurred_edges(pixels: _Pixels, errors: Array, groups: _Groups) -> bool:
    """Return whether most pixels that belong to no group lie on slopes. A thin class does not."""
    is_far = errors > min(groups.limit, groups.radius + groups.gap / 10)
    on_slopes = np.count_nonzero(errors[is_far] < SLOPE * pixels.slopes[is_far])
    return bool(2 * on_slopes >= np.count_nonzero(is_far))


def _rounding(sample: FeatureSample) -> Array:
    """Return the step between a feature's values. Among a few floats, the least step may be an edge."""
    features, window = sample.features, sample.window
    is_scaled = not features.steps and features.matrix is None and window.packing is None
    if is_scaled and window.values.dtype.kind in "iu":
        return features.scale
    steps: Array = np.minimum(np.sqrt(12 * features.floor), FAINT)
    return steps


def _noise_deviations(sample: FeatureSample, places: Array) -> Array:
    """Return each feature's deviation as float32 (features, 1), even where most pairs of pixels span an edge.

    Neighbours understate correlated noise, and pixels two apart overstate it in a fine pattern.
    """
    rounding = _rounding(sample)
    to_neighbours = _rises(sample.points, sample.window, places).reshape(len(rounding), -1)
    near = kernels.quiet_variances(np.sort(np.abs(to_neighbours), axis=1), rounding)
    far = kernels.quiet_variances(np.sort(np.abs(sample.differences(2)), axis=1), rounding)
    least = np.minimum(4 * near, far)
    least[least == np.inf] = 0
    deviations: Array = np.sqrt(least + rounding**2 / 12)
    return deviations.astype(np.float32)[:, None]


def _rises(points: Array, window: Window, places: Array) -> Array:
    """Return the (features, moves, places) rises to the pixels that share a side or an edge, or NaN.

    At the end of a row they run on into the next, which at worst makes the pixel seem to lie on an edge.
    """
    depth, rows, columns = window.shape
    moves = itertools.product(*((-1, 0, 1) if length > 1 else (0,) for length in window.shape))
    offsets = [(z * rows + y) * columns + x for z, y, x in moves if 0 < abs(z) + abs(y) + abs(x) < 3]
    valid = np.empty(0, bool) if window.valid is None else window.valid.reshape(-1)
    return kernels.rises_around(
        points,
        depth * rows * columns,
        read_only(valid),
        read_only(np.ascontiguousarray(places)),
        np.array(offsets, int),
    )
