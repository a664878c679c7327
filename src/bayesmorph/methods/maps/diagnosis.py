"""Telling what kind of errors a class map has, from measures of its noise and of its regions' size."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayesmorph.kernels import regions
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.tables import histogram
from bayesmorph.methods.maps.evidence import Layout

BLOCK = 8  # the side of the squares in which a map is found flat or not
SQUARE = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]

# A drawing.
FEW_LONE, FEWEST_LONE = 0.004, 16  # lone pixels for each pixel on an edge, and in all

# Independent errors.
MOST_CORRELATION = 0.015  # between neighbours' errors, beyond chance; classifiers show 0.03 to 0.3
MOST_BY_CHANCE = 0.04  # where a sample is too small to tell, a prior for clumps is the safer
LEAST_CALM_SHARE = 0.6  # flips are as common in calm parts as elsewhere; a classifier's errors are not
HEAVY_NOISE = 0.15  # with less, a prior for flips does as well whichever classes they turn to

# Noise amid fine detail.
MANY_CLASSES = 4  # from here on, flips are known by scattering all classes alike
WOVEN_BROADLY, WOVEN_FINELY = 0.6, 0.8  # the most persistence of fine land cover, over 2 to 8 and 1 to 2
COMMON_SHARE = 0.17  # a rarer class may be nothing but clumps
LEAST_FLIPS, MOST_DETAIL = 0.012, 0.15  # the dissent in a class's calmest part that is due to each
CORRELATION_AMID_DETAIL = 0.09  # what the detail itself adds to that of flips

# Clumps in smooth regions.
STRAIGHT = 0.43  # the variogram's slope from 4 to 8 over that from 2 to 4; fine land cover shows 0.25 to 0.4
CLUMPED = 0.06  # the correlation of neighbours' errors
DEEP, LEAST_DEEP = 4, 0.05  # pixels from a region's edge, and the share of the map that lies so deep
EVEN = 0.65  # the errors deep in each region, beside those of the whole map

# A stack of dates.
REPEATED = 0.9  # clear of 1, which a volume of cubes shows
CHANGES_IN_CLUMPS = 0.15  # the correlation between neighbours' changes from one slice to the next

_AROUND_PAIR = [(y, x) for y in range(-2, 3) for x in range(-2, 4) if y or x not in (0, 1)]


class Speckle:
    """`ids` is a plane in that layout, with 0 where it is masked. All is measured within its slices."""

    def __init__(self, layout: Layout, ids: Array) -> None:
        self._layout, self._plane, self._ids = layout, ids, ids.reshape(-1)
        self._classes = int(ids.max())
        self._used, self._variogram = self._ids != 0, dict[int, float]()

    def _steps(self, steps: Sequence[tuple[int, ...]]) -> Array:
        return np.array([self._layout.step(0, y, x) for y, x in steps])

    def _matches(self, steps: Sequence[tuple[int, ...]], wanted: Array) -> Array:
        counts = np.empty(len(wanted), np.uint8)
        regions.count_matches(self._ids, self._steps(steps), wanted, counts)
        return counts

    @cached_property
    def _alike(self) -> Array:
        return self._matches(SQUARE, self._ids)

    @cached_property
    def _on_edge(self) -> Array:
        on_edge: Array = self._used & (self._alike + self._matches(SQUARE, self._ids * 0) < len(SQUARE))
        return on_edge

    @cached_property
    def _specks(self) -> Array:
        """Pixels with at most one neighbour of their class. Those of a line have two."""
        specks: Array = self._on_edge & (self._alike <= 1)
        return specks

    @cached_property
    def _noisy(self) -> Array:
        """The flat mask of the used pixels, less those of parts such as a border or a lake, free of noise.

        Those are the areas without a speck, where the rest of the map would have put many, and their rims.
        """
        from scipy import ndimage  # slow to import, and `segment` does without it

        specks, used = self._block_sums(self._specks), self._block_sums(self._used) > 0
        is_dense = specks.sum() >= 2 * np.count_nonzero(specks)
        flat = ndimage.maximum_filter(ndimage.grey_opening(specks == 0, 2 if is_dense else 4) & used, 3)
        noisy: Array = self._used & ~flat.repeat(BLOCK, 1).repeat(BLOCK, 0).reshape(-1)
        keeps_enough = np.count_nonzero(noisy & self._specks) > np.count_nonzero(self._specks) // 8
        return noisy if keeps_enough else self._used

    def _block_sums(self, flags: Array) -> Array:
        rows, columns = self._plane.shape[1:]
        by_rows = flags.view(np.uint8).reshape(-1, BLOCK, columns).sum(axis=1, dtype=np.uint8)
        sums: Array = by_rows.reshape(rows // BLOCK, -1, BLOCK) @ np.ones(BLOCK, np.uint8)
        return sums

    def noisy_pixels(self) -> Array:
        """The same as (z, y, x)."""
        noisy: Array = self._layout.inside(self._noisy.reshape(self._plane.shape))[0]
        return noisy

    def specks_per_pixel(self) -> float:
        return share_of(self._specks, self._noisy)

    def variogram(self, lag: int) -> float:
        """The share of pairs of pixels, `lag` apart in a row or a column, that differ."""
        if lag in self._variogram:
            return self._variogram[lag]
        differing = pairs = 0
        for step in self._steps([(0, 1), (1, 0)]):
            ids, used, far = self._ids, self._used, lag * step
            # The middle pixel keeps a pair from spanning the gap between the patches of a sample.
            both = used[:-far] & used[far:] & used[lag // 2 * step :][: len(used) - far]
            differing += int(np.count_nonzero(both & (ids[:-far] != ids[far:])))
            pairs += int(np.count_nonzero(both))
        # A map with no edge at all counts as one with smooth edges.
        return self._variogram.setdefault(lag, (differing + lag) / (pairs + 16))

    def roughness(self, short: int, long: int) -> float:
        """The variogram at one lag over that at another: from their ratio for smooth edges to 1 for noise."""
        return self.variogram(short) / self.variogram(long)

    @cached_property
    def _sill(self) -> float:
        """The variogram of pixels that are too far apart to be related."""
        counts = histogram(self._ids, self._classes + 1)[1:]
        return max(1 - float(np.square(counts / max(counts.sum(), 1)).sum()), 1e-9)

    def fragmentation(self) -> float:
        """From 0, where regions are far wider than 8 pixels, to 1, where they are narrower or drowned."""
        return self.variogram(8) / self._sill

    def persistence(self, short: int = 2, long: int = 8) -> float:
        """The share of the correlation at one lag that is left at another. Flips do not alter it."""
        return (self._sill - self.variogram(long)) / max(self._sill - self.variogram(short), 1e-9)


def share_of(part: Array, whole: Array) -> float:
    return int(np.count_nonzero(part)) / max(int(np.count_nonzero(whole)), 1)


class Diagnosis(Speckle):
    """The measures of a map, and what they say of its errors."""

    def is_drawing(self) -> bool:
        """Whether lone pixels are too few to be more than stray marks, or to learn anything from."""
        lone = np.count_nonzero(self._on_edge & (self._alike == 0))
        return bool(lone < max(FEW_LONE * np.count_nonzero(self._on_edge), FEWEST_LONE))

    @cached_property
    def _changes(self) -> tuple[Array, Array]:
        """Where a pixel differs from that of the next slice, and where both are used."""
        step = self._layout.step(1, 0, 0) * (self._layout.ndim - 2)
        both = self._used[: len(self._used) - step] & self._used[step:] & (step > 0)
        return both & (self._ids[: len(both)] != self._ids[step:]), both

    def change_between_repeats(self) -> float | None:
        """The share that differs between slices, if they are more alike than neighbours within one are.

        So it is with maps of several years. What all of them show is real, however fine it is.
        """
        change = share_of(*self._changes)
        return change if self._changes[1].any() and change < REPEATED * self.variogram(1) else None

    @cached_property
    def _around_pairs(self) -> tuple[Array, Array, Array]:
        """For each pixel with the next: the commonest id around them, its votes, and if both count."""
        regions.majority(self._ids, self._steps(_AROUND_PAIR), leaders := np.empty_like(self._ids))
        votes = self._matches(_AROUND_PAIR, leaders)
        return leaders[:-1], votes[:-1], self._noisy[:-1] & self._used[1:] & (leaders[:-1] != 0)

    def _calmest(self, among: Array, share: float) -> Array:
        """That share of the pairs whose surroundings agree most, with ties. There, dissent is error."""
        votes = self._around_pairs[1]
        tally = histogram(votes * among, len(_AROUND_PAIR) + 1)[:0:-1].cumsum()
        calm: Array = among & (votes >= len(_AROUND_PAIR) - int(np.searchsorted(tally, share * tally[-1])))
        return calm

    def is_flipped(self) -> bool:
        """Whether the errors are scattered flips to any class, and not a classifier's."""
        if (change := self.change_between_repeats()) is not None:
            changed, both = self._changes
            beside = share_of(changed[:-1] & changed[1:], both[:-1] & both[1:])
            return _correlation(change, beside) < CHANGES_IN_CLUMPS
        if self.is_independent():
            return not self._confuses_pairs()
        return self.noise_amid_detail is not None and self.noise_amid_detail < CORRELATION_AMID_DETAIL

    def _dissent(self, calm: Array) -> tuple[Array, Array]:
        """The pairs among these whose first, and whose second, pixel differs from their surroundings."""
        leaders = self._around_pairs[0]
        return calm & (self._ids[:-1] != leaders), calm & (self._ids[1:] != leaders)

    def _errors(self, calm: Array) -> tuple[float, float]:
        """The rate of dissent in these pairs, and its correlation."""
        first, second = self._dissent(calm)
        rate = (share_of(first, calm) + share_of(second, calm)) / 2
        return rate, _correlation(rate, share_of(first & second, calm))

    @cached_property
    def _calm(self) -> Array:
        return self._calmest(self._around_pairs[2], 0.25)

    def _confuses_pairs(self) -> bool:
        """Whether errors are common, and two beside each other are mostly of one class, among several."""
        first, second = self._dissent(self._calm)
        if self._classes < 3 or share_of(first, self._calm) < HEAVY_NOISE:
            return False
        alike = share_of(first & second & (self._ids[:-1] == self._ids[1:]), first & second)
        return alike > (1 + 1 / (self._classes - 1)) / 2

    def has_clumps_in_smooth_regions(self, restored: Array) -> bool:
        """Whether clumps of error lie evenly all over regions with smooth edges. `restored` is a plane too.

        Smooth edges make the variogram rise in a line, where real detail at every scale bends it over.
        """
        near, middle, far = (self.variogram(lag) for lag in (2, 4, 8))
        if far - middle < STRAIGHT * 2 * (middle - near) or self._errors(self._calm)[1] < CLUMPED:
            return False
        ids, counts = restored.reshape(-1), np.empty(restored.size, np.uint8)
        regions.count_matches(ids, self._steps([(DEEP * y, DEEP * x) for y, x in SQUARE]), ids, counts)
        deep, wrong = self._used & (counts == len(SQUARE)), ids != self._ids
        sizes, errors = (histogram(ids * where, self._classes + 1)[1:] for where in (deep, deep & wrong))
        common = sizes >= max(sizes.max() // 4, 1)
        is_even = (errors[common] > EVEN * share_of(wrong, self._used) * sizes[common]).all()
        return bool(is_even and share_of(deep, self._used) > LEAST_DEEP)

    def is_independent(self) -> bool:
        """Whether errors are as common in calm parts as elsewhere, and no commoner beside one another."""
        rate, correlation = self._errors(self._calm)
        outvoted = share_of(self._noisy & self._on_edge & (self._alike <= 2), self._noisy)
        # The more classes a map has, the more real detail lies even in its calm parts.
        by_detail = MOST_CORRELATION * min(max(self._classes - 1, 1), 5)
        by_chance = min(1.5 / math.sqrt(np.count_nonzero(self._calm) + 1), MOST_BY_CHANCE)
        return rate > LEAST_CALM_SHARE * outvoted and correlation < by_detail + by_chance

    @cached_property
    def noise_amid_detail(self) -> float | None:
        """If two classes are finely interwoven under an even noise, the correlation of neighbours' errors.

        Such detail looks like clumps, and a wide prior would erase it. The noise shows in the calmest parts
        of both classes, where a classifier of broad regions nearly always gets one right.
        """
        if (
            self._classes >= MANY_CLASSES
            or self.persistence() > WOVEN_BROADLY
            or self.persistence(1, 2) > WOVEN_FINELY
        ):
            return None
        leaders, _, pairs = self._around_pairs
        areas = [pairs & (leaders == k + 1) for k in range(self._classes)]
        found = sorted(
            self._errors(self._calmest(area, 0.1)) for area in areas if share_of(area, pairs) > COMMON_SHARE
        )
        is_even = len(found) > 1 and found[0][0] > max(found[-1][0] - MOST_DETAIL, LEAST_FLIPS)
        return found[0][1] if is_even else None


def _correlation(rate: float, both: float) -> float:
    """Of two events that each have this `rate`, from the rate of `both` at once."""
    return (both - rate**2) / max(rate * (1 - rate), 1e-9)
