"""Telling what kind of errors a class map has. All is measured on a sample, within its slices."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesmorph.core.sample import GAP, spread
from bayesmorph.kernels import regions
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.tables import histogram
from bayesmorph.methods.maps.evidence import Layout

# A drawing has fewer lone pixels than this for each pixel on an edge, or than this in all.
FEW_LONE, FEWEST_LONE = 0.004, 16
# A dot of a pattern repeats within so many pixels. So many dots are looked at, and this share must repeat.
LONGEST_PERIOD, TRIED_SPECKS, REPEATING = 8, 128, 0.4

LEVELS = 3  # the sample is pooled in cells of 8 pixels
# So many cells square without a speck are a flat part; or half as many, where specks come several to a cell.
FLAT_SIDE = 4
LEAST_KEPT = 0.125  # of the specks: with fewer, a part of the map or a class does not count

MOST_GROUPS = 16  # more classes are measured in groups, since each alone has too few strays
FARTHEST = 0.15  # the share of the map that counts as far from a class
DEEPEST = 0.25  # the share of a class that counts as deep inside it
COMMON = 0.3  # of the mean class's pixels: a rarer class may have no inside
EVEN = 0.7  # flips make each class stray as often; most classifiers' maps are below 0.6
# The most correlation between neighbouring strays that flips show, alone and amid fine detail.
INDEPENDENT, AMID_DETAIL = 0.015, 0.07
# Flips fall everywhere, so in those two cases they explain at least this share of the specks.
STRAYS_ALONE, STRAYS_AMID_DETAIL = 0.6, 0.3

SQUARE = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]
# The surroundings of a pixel and the one to its right.
RING = [(y, x) for y in range(-2, 3) for x in range(-2, 4) if (y, x) not in ((0, 0), (0, 1))]
_HALVES = np.array([0, 0.5, 1])  # the share of a pair in which none, one or both pixels have a class


def _share(part: Array, whole: Array) -> float:
    return int(np.count_nonzero(part)) / max(int(np.count_nonzero(whole)), 1)


def _first_pairs(tallies: Array, wanted: Array) -> Array:
    """Return the sum of each class's first rows of `tallies` that hold its `wanted` number of pairs."""
    sums = tallies.cumsum(axis=1)
    last = (sums.sum(axis=2) < wanted[:, None]).sum(axis=1)
    found: Array = sums[np.arange(len(sums)), last]
    return found


@dataclass(frozen=True, eq=False)
class Strays:
    """How often each class turns up where its surroundings have least of it. There it is an error.

    For each class, so many `pairs` of neighbours were looked at, `rates` of their pixels have the class, and
    in `both` of the pairs both do.
    """

    pairs: Array
    rates: Array
    both: Array

    @classmethod
    def of(cls, tallies: Array) -> "Strays":
        """Return the strays from those of `Diagnosis.tallies`."""
        found = _first_pairs(tallies, FARTHEST * tallies.sum(axis=(1, 2)))
        pairs = np.maximum(found.sum(axis=1), 1)
        return cls(pairs, found @ _HALVES / pairs, found[:, 2] / pairs)

    def are_even(self) -> bool:
        """Return whether nearly all classes stray as often as the middle one, give or take chance."""
        order = np.argsort(self.rates)
        low, middle = order[len(order) // 8], order[len(order) // 2]
        by_chance = math.sqrt(self.rates[middle] / self.pairs[low])
        return bool(self.rates[low] + by_chance > EVEN * self.rates[middle])

    @property
    def correlations(self) -> Array:
        """Of each class's strays with their neighbours."""
        correlations: Array = (self.both - self.rates**2) / np.maximum(self.rates * (1 - self.rates), 1e-9)
        return correlations

    def keep_apart(self) -> bool:
        """Return whether some class's strays touch far less often than by chance, as in dithering."""
        by_chance = self.pairs * self.rates**2
        return bool(((by_chance > FEWEST_LONE) & (2 * self.pairs * self.both < by_chance)).any())


class Diagnosis:
    """The measures of a plane of `ids` with 0 where it is masked, in a layout of `LEVELS`."""

    def __init__(self, layout: Layout, ids: Array, classes: int) -> None:
        self._layout = layout
        self._ids = ids.reshape(-1)
        self._used = self._ids != 0
        square = self._steps(SQUARE)
        alike = regions.count_alike(self._ids, square)
        on_edge = self._used & (alike + regions.count_of(self._ids, square, 0) < len(SQUARE))
        self._edge_pixels = np.count_nonzero(on_edge)
        self._lone_pixels = np.count_nonzero(on_edge & (alike == 0))
        self._specks = on_edge & (alike <= 1)  # a line's pixel has two neighbours of its class
        self._noisy = self._without_flat_parts()
        self.speck_rate = _share(self._specks & self._noisy, self._noisy)

        self._groups, classes = self._in_groups(max(classes, 2))
        # tallies[c, n, m] counts the pairs with n pixels of class c in their ring, and m among themselves.
        self.tallies = self._tally(classes)
        # A class with hardly any specks, such as a border's, takes no part in the noise.
        specks = histogram(self._groups[np.flatnonzero(self._specks)], classes + 1)[1:]
        takes_part = (specks >= LEAST_KEPT * np.median(specks)) | (classes == 2)
        self.tallies = self.tallies[takes_part]
        self._classes = 1 + np.flatnonzero(takes_part)
        for left_out in 1 + np.flatnonzero(~takes_part):
            self._used &= self._groups != left_out
        self.strays = Strays.of(self.tallies)
        self.evenness, self.clumping = self._errors_deep_inside()
        self.fragmentation, self.persistence = self._size_of_regions()

    def _in_groups(self, classes: int) -> tuple[Array, int]:
        """Return the flat ids of groups of equally many classes, and how many groups there are."""
        if classes <= MOST_GROUPS:
            return self._ids, classes
        groups = math.ceil(classes / math.ceil(classes / MOST_GROUPS))
        ids = self._layout.empty(1).reshape(-1)
        ids[...] = ((self._ids - 1) % groups + 1) * self._used
        return ids, groups

    def _without_flat_parts(self) -> Array:
        """Return the flat mask of the used pixels, less parts such as a border or a lake that have no noise.

        Those are the areas without a speck, where the rest of the map would have put many, and their rims.
        """
        from scipy import ndimage  # slow to import, and `segment` does without it

        flags = self._layout.empty(2)
        flags.reshape(2, -1)[...] = self._specks, self._used
        has_specks, is_used = self._layout.pooled(flags, LEVELS) != 0
        specks = np.count_nonzero(self._specks)
        side = FLAT_SIDE if specks < 2 * np.count_nonzero(has_specks) else FLAT_SIDE // 2
        is_flat = ndimage.maximum_filter(ndimage.grey_opening(~has_specks, side) & is_used, 3)
        noisy: Array = self._used & ~is_flat.repeat(2**LEVELS, 1).repeat(2**LEVELS, 0).reshape(-1)
        return noisy if np.count_nonzero(noisy & self._specks) > LEAST_KEPT * specks else self._used

    def _steps(self, steps: Sequence[tuple[int, ...]]) -> Array:
        flat: Array = np.array(steps) @ (self._layout.columns, 1)
        return flat

    def _tally(self, classes: int) -> Array:
        ids = self._groups
        ring = self._steps(RING)
        masked = regions.count_of(ids, ring, 0)
        are_pairs = self._noisy.copy()
        are_pairs[:-1] &= self._used[1:]
        are_pairs &= masked < len(RING) // 4  # or else the surroundings say too little
        tallies = [regions.tally_pairs(ids, ring, k + 1, are_pairs.view(np.uint8)) for k in range(classes)]
        return np.array(tallies)

    def noisy_pixels(self) -> Array:
        """Return the (z, y, x) mask of the used pixels outside the parts that have no noise."""
        noisy: Array = self._layout.inside(self._noisy.reshape(1, self._layout.rows, -1))[0]
        return noisy

    def _differing(self, steps: Sequence[int]) -> float:
        """Return the share of the pairs of used pixels, one of these flat steps apart, that differ."""
        differing = pairs = 0
        for step in steps:
            both = self._used[:-step] & self._used[step:]
            if GAP < step < self._layout.columns:  # or a pair could span the gap between two patches
                both &= self._used[step // 2 :][: len(both)]
            differing += int(np.count_nonzero(both & (self._ids[:-step] != self._ids[step:])))
            pairs += int(np.count_nonzero(both))
        return differing / max(pairs, 1)

    def variogram(self, lag: int) -> float:
        """Return the share of the pairs of pixels, `lag` apart in a row or a column, that differ."""
        # A map with no edge at all counts as one with smooth edges.
        return self._differing([lag, lag * self._layout.columns]) + lag * 1e-9

    def _size_of_regions(self) -> tuple[float, float]:
        """Return the fragmentation and the persistence, each from 0 to 1.

        The first is 1 where pixels 4 apart are unrelated. The second is the share of their correlation that
        is left at 8 pixels, which noise does not alter.
        """
        shares = np.array([_share(self._groups == k, self._used) for k in self._classes])
        near, far = self.variogram(4), self.variogram(8)
        unrelated = max(1 - float(shares @ shares), near)
        persistence = (unrelated - far) / max(unrelated - near, 1e-4)
        return near / unrelated, min(max(persistence, 0), 1)

    def _errors_deep_inside(self) -> tuple[float, float]:
        """Return how alike the errors deep inside each common class are, and their neighbours' correlation.

        The first is the least rate over the greatest.
        """
        pixels = self.tallies.sum(axis=1) @ _HALVES
        is_common = pixels >= min(COMMON * pixels.mean(), np.sort(pixels)[-2])
        deepest = _first_pairs(self.tallies[is_common, ::-1], DEEPEST * pixels[is_common])
        pairs = np.maximum(deepest.sum(axis=1), 1)
        rates = deepest @ (1 - _HALVES) / pairs
        covariance = (deepest[:, 0] - pairs * rates**2).sum()
        variance = (pairs * rates * (1 - rates)).sum()
        return float(rates.min() / max(rates.max(), 1e-9)), float(covariance / max(variance, 1e-9))

    def slices_repeat(self, are_dates: bool) -> bool:
        """Return whether the next slice shows a slice's fine detail again, which is then real.

        Dates need only be more alike than neighbours are. In any other volume, errors run on through the
        slices too, so there they must differ in fewer pixels than are specks.
        """
        if self._layout.ndim == 2:
            return False
        changed = self._differing([self._layout.step(1, 0, 0)])
        return changed < (self.variogram(1) if are_dates else self.speck_rate)

    def slices_differ_by_flips(self) -> bool:
        """Return whether the changes from slice to slice are scattered, and do not come in clumps."""
        step = self._layout.step(1, 0, 0)
        both = self._used[:-step] & self._used[step:]
        changed = both & (self._ids[:-step] != self._ids[step:])
        rate = _share(changed, both)
        beside = _share(changed[:-1] & changed[1:], both[:-1] & both[1:])
        return beside - rate**2 < AMID_DETAIL * rate * (1 - rate)

    def is_drawing(self) -> bool:
        """Return whether lone pixels are too few to be more than stray marks, or to learn anything from."""
        return bool(self._lone_pixels < max(FEW_LONE * self._edge_pixels, FEWEST_LONE))

    def is_pattern(self) -> bool:
        """Return whether the specks are regular detail, such as dots, dashes or dithering."""
        specks = np.flatnonzero(self._specks)
        if len(specks) < FEWEST_LONE:
            return False
        tried = specks[spread(TRIED_SPECKS, len(specks))]
        periods = np.outer(self._steps(SQUARE), np.arange(2, LONGEST_PERIOD + 1)).ravel()
        # Four in a row, evenly spaced, hardly ever happen by chance.
        others = tried[:, None] + np.multiply.outer((-1, 1, 2), periods)[:, None]
        is_same = (self._ids * self._specks).take(others, mode="clip") == self._ids[tried, None]
        return bool(is_same.all(axis=0).any(axis=1).mean() > REPEATING) or self.strays.keep_apart()

    def is_flipped(self) -> bool:
        """Return whether the errors are scattered flips to any class, and not a classifier's."""
        strays = self.strays
        classes = len(strays.rates)
        # Real detail adds to the strays of some classes, so the one with few speaks for the noise.
        quiet = np.argsort(strays.rates)[classes // 3]
        explained = strays.rates[quiet] * (classes - 1) / max(self.speck_rate, 1e-9)
        correlations = np.sort(strays.correlations)
        if strays.are_even():
            return bool(explained > STRAYS_AMID_DETAIL and correlations[classes // 3] < AMID_DETAIL)
        # Of two classes, one that covers most of the map leaves itself no place to stray to.
        by_chance = 1 / math.sqrt(strays.pairs[quiet])
        return classes == 2 and bool(explained > STRAYS_ALONE and correlations[0] < INDEPENDENT + by_chance)
