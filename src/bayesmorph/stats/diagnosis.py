"""Telling what kind of errors a class map has, since each kind needs a prior of its own.

Errors are counted where the surroundings of a pair of pixels agree most: there, dissent is error.
"""

import math
from functools import cached_property

import numpy as np

from bayesmorph.kernels import regions
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.tables import histogram
from bayesmorph.stats.speckle import SQUARE, Speckle, share_of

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
