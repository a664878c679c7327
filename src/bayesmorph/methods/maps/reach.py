"""Choosing how hard a region prior pulls, and so how far it reaches, from a sample of the map."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.maps.diagnosis import LEVELS, Diagnosis
from bayesmorph.methods.maps.evidence import FULL, Evidence
from bayesmorph.methods.maps.regions import MOST_LEVELS, RegionPrior
from bayesmorph.methods.shared.contract import Fit

# The pixels and the patches of a sample, for 2 and 3 axes.
SAMPLES = {2: (100_000, 64), 3: (200_000, 12)}

# The weights of `rule_terms` in the log of the neighbours' weight. benchmarks/fit_smoothing.py fits them.
RULE_FOR_MAPS = 1.23, 4.98, -1.27, 1.03, -0.55, 0.04
RULE_FOR_SCORES = 1.01, 2.82, 0.61, 0.37, -0.58, 1.1

# Errors count as even from the second evenness on, and not at all up to the first. Where each class is taken
# only for the next, as among levels of grey, the first and the last have half the errors of the others.
EVEN_FROM = 0.4, 0.5
NO_REGIONS_FROM = 0.85, 0.95  # the same for the fragmentation
CLUMPED = 0.1  # the correlation between neighbours' errors from which they are not independent at all
LEAST_NEAR = 0.3  # cells whose neighbours weigh less change too little to be worth their halo
CROWDED = 0.02  # specks of one class for each pixel: so many make faint lines by chance
MOST_HANDICAP = 0.9  # so that a region wholly of one class still speaks for it
SUREST = 7.0  # nats, where a pixel and all its neighbours agree

# `handicaps` says what a class's shortfall and its excess are.
MOST_SHORTFALL = 0.4
CLEAR_SHORTFALL = 0.15  # it outweighs any excess
SHORTFALL_ADDED = 1.3  # how much of each is made good
EXCESS_REMOVED = 0.7


class Smoother(Protocol):
    """What a sample says of an input, from which the fit at any strength follows at no cost."""

    @property
    def near(self) -> float:
        """The weight of the neighbours in the region prior, at strength 1."""

    def fit(self, strength: float, handicaps: Array | None = None) -> Fit:
        """Return the fit. Any `handicaps`, one for each id, replace those that the sample suggests."""


def even_share(diagnosis: Diagnosis) -> float:
    """Return from 0 to 1 how far a map's errors count as even. They do in a map that shows no regions."""
    by_class = np.interp(diagnosis.errors.evenness, EVEN_FROM, (0, 1))
    without_regions = np.interp(diagnosis.regions.fragmentation, NO_REGIONS_FROM, (0, 1))
    return float(max(by_class, without_regions))


def rule_terms(diagnosis: Diagnosis, even: float) -> Array:
    """Return the measures of a map that its smoothing follows from.

    Errors that fall evenly on all classes are surely errors, and get a fixed weight: less, if they are
    independent. Others look like detail, and get more the rougher the map is from pixel to pixel. All get
    more where the regions are wide.
    """
    roughness = diagnosis.variogram(1) / diagnosis.variogram(2)
    independence = float(np.interp(diagnosis.errors.clumping, (0, CLUMPED), (1, 0)))
    if_uneven = np.log([math.e, roughness, diagnosis.regions.fragmentation])
    return np.append((1 - even) * if_uneven, [even, even * independence, diagnosis.regions.persistence])


def handicaps(evidence: Evidence, diagnosis: Diagnosis) -> Array:
    """Return what to take off each class's evidence in cells, so that it is neither erased nor spread.

    A classifier that knows a class to be rare barely lets it win even where it is, and smoothing would erase
    it: that is its shortfall. One that was shown all classes equally often scatters a rare one over the
    others' regions: that is its excess. The last entry serves classes that the sample lacked.
    """
    classes = len(evidence.planes)
    is_mostly_used = diagnosis.used_cells.reshape(-1) > FULL // 2
    pooled = evidence.layout.pooled(evidence.planes, LEVELS).reshape(classes, -1)
    shares = pooled.compress(is_mostly_used, axis=1).astype(float)
    cells = shares.shape[1]
    if classes < 2 or not cells:
        return np.zeros(1)
    shares /= shares.sum(axis=0)
    means = shares.sum(axis=1) / cells

    # at_peaks[c, k] is class k's share in the cells where that of class c is highest.
    heights = ((shares**2) ** 2) ** 2 + 1e-99  # squaring is far quicker than a power
    at_peaks = heights @ shares.T / heights.sum(axis=1, keepdims=True)
    rivals = np.where(np.eye(classes), -1, at_peaks).argmax(axis=1)
    rival_peaks = at_peaks[np.arange(classes), rivals]
    lost_at_peak = rival_peaks / (at_peaks.diagonal() + rival_peaks)
    shortfall = (lost_at_peak - means / (means + means[rivals] + 1e-9)).clip(0, MOST_SHORTFALL)

    won = np.bincount(shares.argmax(axis=0), minlength=classes) / cells
    excess = np.maximum(means - won, 0) * np.maximum(1 - shortfall / CLEAR_SHORTFALL, 0)

    # Among many classes these signs are less sure.
    return holding_back((EXCESS_REMOVED * excess - SHORTFALL_ADDED * shortfall) / (classes - 1))


def holding_back(excess: Array) -> Array:
    """Return the handicaps of classes that are mapped too often by these shares, and then of any other."""
    excess = np.append(excess, 0)
    found: Array = np.minimum(excess - excess.min(), MOST_HANDICAP)
    return found


@dataclass(frozen=True, eq=False)
class Reach:
    """A region prior at strength 1, from which that of any strength follows. See `RegionPrior`.

    Cells whose neighbours would weigh less than `least_near` are left out.
    """

    near: float
    nats: float
    handicaps: Array
    faint_lines: bool
    sweeps: int = 1
    least_near: float = LEAST_NEAR

    @classmethod
    def of(
        cls, diagnosis: Diagnosis, even: float, rule: tuple[float, ...], nats: float, handicaps: Array
    ) -> "Reach":
        """Return the reach that a `rule` gives for a map whose errors are so far `even`."""
        near = round(math.exp(rule_terms(diagnosis, even) @ rule), 2)
        # However many classes there are, a classifier confuses each with only a few.
        is_crowded = diagnosis.speck_rate > CROWDED * min(len(diagnosis.strays.rates) - 1, 3)
        # The largest cells double the halo, so they are kept for strengths above 1.
        least_near = max(LEAST_NEAR, near / (2**MOST_LEVELS - 1))
        return cls(near, nats, handicaps, faint_lines=not is_crowded, least_near=least_near)

    def prior(self, strength: float, handicaps: Array | None) -> RegionPrior:
        """Return the prior at a strength. Any `handicaps` replace its own."""
        near = self.near * strength
        # Each level halves the neighbours' weight.
        levels = min(int(math.log2(max(near / self.least_near, 1))), MOST_LEVELS)
        nats = min(self.nats, SUREST / (1 + near))
        handicaps = self.handicaps if handicaps is None else handicaps
        return RegionPrior(near, levels, self.sweeps, self.faint_lines, handicaps, nats)


def describe(prior: RegionPrior) -> tuple[dict[str, Any], str]:
    """Return the prior's part of a summary's parameters, and of its explanation."""
    cell = 2**prior.levels
    words = f"weighed each pixel's neighbours {prior.near:.1f} times as much as itself"
    if prior.levels:
        words += f", starting from cells of {cell} pixels"
    return {"near": prior.near, "cell": cell}, words
