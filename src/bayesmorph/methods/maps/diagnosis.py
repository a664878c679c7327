"""Telling what kind of errors a class map has. All is measured on a sample, within its slices."""

import itertools
import math
import statistics
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesmorph.core.sample import GAP, spread
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.diagnosis import count_differing, find_specks, tally_pairs
from bayesmorph.methods.maps.evidence import Layout

FEW_LONE = 0.004  # a drawing has fewer lone pixels than this for each pixel on an edge
FEWEST_LONE = 16  # or fewer than this in all
LONGEST_PERIOD = 8  # pixels, within which a dot of a pattern repeats
TRIED_SPECKS = 128  # so many dots are looked at
REPEATING = 0.4  # and this share of them must repeat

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
INDEPENDENT = 0.015
AMID_DETAIL = 0.07
# Flips fall everywhere, so in those two cases they explain at least this share of the specks.
STRAYS_ALONE = 0.6
STRAYS_AMID_DETAIL = 0.3

SQUARE = np.array([step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)])
# The surroundings of a pixel and the one to its right.
RING = np.array([(y, x) for y in range(-2, 3) for x in range(-2, 4) if (y, x) not in ((0, 0), (0, 1))])
_PERIODS = np.concatenate([SQUARE * period for period in range(2, LONGEST_PERIOD + 1)])
_HALVES = np.array([0, 0.5, 1])  # the share of a pair in which none, one or both pixels have a class


def _share(part: Array, whole: Array) -> float:
    """Return the number of true values in `part` over that in `whole`, or over 1 if that has none."""
    return int(np.count_nonzero(part)) / max(int(np.count_nonzero(whole)), 1)


def _widened(cells: Array, before: int, after: int) -> Array:
    """Return where any cell is true, from so many rows and columns `before` to so many `after`."""
    for _ in range(2):
        wide = cells.copy()
        for step in range(1, before + 1):
            wide[step:] |= cells[:-step]
        for step in range(1, after + 1):
            wide[:-step] |= cells[step:]
        cells = wide.T.copy()
    return cells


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
        """Return the strays that `Diagnosis.tallies` show."""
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
        """The correlation of each class's strays with their neighbours."""
        correlations: Array = (self.both - self.rates**2) / np.maximum(self.rates * (1 - self.rates), 1e-9)
        return correlations

    def keep_apart(self) -> bool:
        """Return whether some class's strays touch far less often than by chance, as in dithering."""
        by_chance = self.pairs * self.rates**2
        return bool(((by_chance > FEWEST_LONE) & (2 * self.pairs * self.both < by_chance)).any())


class Regions(NamedTuple):
    """How large a map's regions are, by two measures from 0 to 1."""

    fragmentation: float  # 1 where pixels 4 apart are unrelated
    persistence: float  # the share of their correlation that is left at 8 pixels, which noise does not alter


class DeepErrors(NamedTuple):
    """What the errors deep inside the common classes are like."""

    evenness: float  # the least rate of a class over the greatest
    clumping: float  # the correlation between neighbours


class Diagnosis:
    """The measures of a plane of `ids` with 0 where it is masked, in a layout of `LEVELS`.

    `used_cells` holds the share of each of the largest cells that is used, in 255ths.
    """

    def __init__(self, layout: Layout, ids: Array, classes: int) -> None:
        self._layout = layout
        self._ids = ids.reshape(-1)
        flags = layout.empty(2)
        self._specks, self._edge_pixels, self._lone_pixels = find_specks(self._ids, self._flat(SQUARE), flags)
        self._is_speck = flags[0].reshape(-1)
        speck_cells, self.used_cells = layout.pooled(flags, LEVELS)
        self._noisy = self._without_flat_parts(speck_cells != 0)
        self.speck_rate = _share(self._noisy[self._specks], self._noisy)

        self._groups, classes = self._in_groups(max(classes, 2))
        # A class with hardly any specks, such as a border's, takes no part in the noise.
        specks = np.bincount(self._groups[self._specks], minlength=classes + 1)[1:]
        self._takes_part = (specks >= LEAST_KEPT * statistics.median(specks.tolist())) | (classes == 2)
        # tallies[c, n, m] counts the pairs with n pixels of class c in their ring, and m among themselves.
        tables = tally_pairs(self._groups, self._flat(RING), self._noisy.view(np.uint8), classes)
        self.tallies = tables.sum(axis=0).reshape(classes, -1, 3)[self._takes_part]
        self.strays = Strays.of(self.tallies)

    def _in_groups(self, classes: int) -> tuple[Array, int]:
        """Return the flat ids of groups of equally many classes, and how many groups there are."""
        if classes <= MOST_GROUPS:
            return self._ids, classes
        groups = math.ceil(classes / math.ceil(classes / MOST_GROUPS))
        ids = self._layout.empty(1).reshape(-1)
        ids[...] = ((self._ids - 1) % groups + 1) * (self._ids != 0)
        return ids, groups

    def _without_flat_parts(self, has_specks: Array) -> Array:
        """Return the flat mask of the used pixels, less parts such as a border or a lake that have no noise.

        Those are the areas without a speck, where the rest of the map would have put many, and their rims.
        """
        used: Array = self._ids != 0
        side = FLAT_SIDE if len(self._specks) < 2 * np.count_nonzero(has_specks) else FLAT_SIDE // 2
        middles = ~_widened(has_specks, side // 2, side // 2 - 1)
        squares = _widened(middles, side // 2 - 1, side // 2)
        is_flat = _widened(squares & (self.used_cells != 0), 1, 1)
        rows = used.reshape(len(is_flat), 2**LEVELS, -1)
        noisy: Array = (rows & ~is_flat.repeat(2**LEVELS, axis=1)[:, None]).reshape(-1)
        return noisy if np.count_nonzero(noisy[self._specks]) > LEAST_KEPT * len(self._specks) else used

    def _flat(self, steps: Array) -> Array:
        """Return (y, x) steps as flat steps in the plane."""
        flat: Array = steps[:, 0] * self._layout.columns + steps[:, 1]
        return flat

    @cached_property
    def _counted(self) -> Array:
        """The flat ids, with 0 for the classes that take no part in the noise."""
        if self._takes_part.all():
            return self._ids
        ids = self._layout.empty(1, dtype=self._ids.dtype).reshape(-1)
        ids[...] = self._ids
        for left_out in np.flatnonzero(~self._takes_part).tolist():
            ids *= self._groups != left_out + 1
        return ids

    def noisy_pixels(self) -> Array:
        """Return the (z, y, x) mask of the used pixels outside the parts that have no noise."""
        noisy: Array = self._layout.inside(self._noisy.reshape(1, self._layout.rows, -1))[0]
        return noisy

    def _differing(self, *steps: int) -> float:
        """Return the share of the pairs of used pixels, one of these flat steps apart, that differ."""
        differing = pairs = 0
        for step in steps:
            may_span_a_gap = GAP < step < self._layout.columns  # between two patches
            between = step // 2 if may_span_a_gap else 0
            more_differing, more_pairs = count_differing(self._counted, step, between)
            differing += more_differing
            pairs += more_pairs
        return differing / max(pairs, 1)

    def variogram(self, lag: int) -> float:
        """Return the share of the pairs of pixels, `lag` apart in a row or a column, that differ."""
        # A map with no edge at all counts as one with smooth edges.
        return self._differing(lag, lag * self._layout.columns) + lag * 1e-9

    @cached_property
    def regions(self) -> Regions:
        kept = np.flatnonzero(self._takes_part).tolist()
        pixels = np.array([np.count_nonzero(self._groups == group + 1) for group in kept])
        shares = pixels / max(pixels.sum(), 1)
        near, far = self.variogram(4), self.variogram(8)
        unrelated = max(1 - float(shares @ shares), near)
        persistence = (unrelated - far) / max(unrelated - near, 1e-4)
        return Regions(near / unrelated, min(max(persistence, 0), 1))

    @cached_property
    def errors(self) -> DeepErrors:
        pixels = self.tallies.sum(axis=1) @ _HALVES
        is_common = pixels >= min(COMMON * pixels.mean(), np.sort(pixels)[-2])
        deepest = _first_pairs(self.tallies[is_common, ::-1], DEEPEST * pixels[is_common])
        pairs = np.maximum(deepest.sum(axis=1), 1)
        rates = deepest @ (1 - _HALVES) / pairs
        covariance = (deepest[:, 0] - pairs * rates**2).sum()
        variance = (pairs * rates * (1 - rates)).sum()
        evenness = float(rates.min() / max(rates.max(), 1e-9))
        return DeepErrors(evenness, float(covariance / max(variance, 1e-9)))

    def slices_repeat(self, are_dates: bool) -> bool:
        """Return whether the next slice shows a slice's fine detail again, which is then real.

        Dates need only be more alike than neighbours are. In any other volume, errors run on through the
        slices too, so there they must differ in fewer pixels than are specks.
        """
        if self._layout.ndim == 2:
            return False
        changed = self._differing(self._layout.step(1, 0, 0))
        return changed < (self.variogram(1) if are_dates else self.speck_rate)

    def slices_differ_by_flips(self) -> bool:
        """Return whether the changes from slice to slice are scattered, and do not come in clumps."""
        step = self._layout.step(1, 0, 0)
        both = (self._counted[:-step] != 0) & (self._counted[step:] != 0)
        changed = both & (self._ids[:-step] != self._ids[step:])
        rate = _share(changed, both)
        beside = _share(changed[:-1] & changed[1:], both[:-1] & both[1:])
        return beside - rate**2 < AMID_DETAIL * rate * (1 - rate)

    def is_drawing(self) -> bool:
        """Return whether lone pixels are too few to be more than stray marks, or to learn anything from."""
        return bool(self._lone_pixels < max(FEW_LONE * self._edge_pixels, FEWEST_LONE))

    def is_pattern(self) -> bool:
        """Return whether the specks are regular detail, such as dots, dashes or dithering."""
        if len(self._specks) < FEWEST_LONE:
            return False
        tried = self._specks[spread(TRIED_SPECKS, len(self._specks))]
        periods = self._flat(_PERIODS)
        ids = self._ids * (self._is_speck != 0)
        # Four in a row, evenly spaced, hardly ever happen by chance.
        has_next = ids.take(tried[:, None] + periods, mode="clip") == ids[tried, None]
        which, period = np.divmod(np.flatnonzero(has_next), len(periods))
        firsts, steps = tried[which], periods[period]
        before, third = ids.take([firsts - steps, firsts + 2 * steps], mode="clip") == ids[firsts]
        repeating = set(which[before & third].tolist())
        return len(repeating) > REPEATING * len(tried) or self.strays.keep_apart()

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
