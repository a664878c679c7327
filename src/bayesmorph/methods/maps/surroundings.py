"""Learning the noise and a prior on each pixel's surroundings, by Qian and Titterington's criterion."""

from dataclasses import dataclass

import numpy as np

from bayesmorph.kernels import learned
from bayesmorph.kernels.codegen.simd import FLOAT_LANES
from bayesmorph.kernels.compiler import Array, aligned_empty, rounded_up
from bayesmorph.kernels.stencils import THIN
from bayesmorph.methods.maps.learned import bit_layout, counts_at

NEAREST_TERMS = 6  # a stencil's first terms, which count the 24 or so nearest pixels
CALM_SHARE = 8  # the noise is measured on an eighth of the pixels
RARELY_MADE = 2.5  # noise makes every class equally often, except one that dissents so many times less

MOST_OFFSETS = 32  # further classes share one
MOST_STEPS = 25
POTTS_WEIGHT = 0.4  # where the search starts
_NEIGHBOUR_TERMS = "beside", "above and below", "diagonal", "z", "y", "x", "zy", "zx", "yx"
_PATTERN_WEIGHTS = {"edge": -POTTS_WEIGHT / 2, "line": -POTTS_WEIGHT, "noise": -2 * POTTS_WEIGHT}


@dataclass(frozen=True, eq=False)
class Noise:
    """`rates[c]` is the chance that noise turns a pixel of another class into c, `p` that of any change."""

    rates: Array
    p: float

    @property
    def odds(self) -> Array:
        """The log odds in favour of each class where it is observed."""
        odds: Array = np.log1p((1 - self.rates.sum()) / self.rates)
        return odds

    @property
    def confusion(self) -> Array:
        """The chance of each observed class, in a row for each true one."""
        chances: Array = self.rates + (1 - self.rates.sum()) * np.eye(len(self.rates))
        return chances


@dataclass(frozen=True, eq=False)
class Estimate:
    """`weights` has an entry for each term of the stencil but `THIN`, and `offsets` for each class."""

    stencil: str
    weights: Array
    offsets: Array
    steps: int
    converged: bool

    def named_weights(self) -> dict[str, float]:
        """Return the weights by the names of their terms."""
        return dict(zip(bit_layout(self.stencil).names, self.weights.tolist(), strict=False))


class Surroundings:
    """The stencil's counts in `ids` around some flat `places`, and the class `observed` at each."""

    def __init__(self, ids: Array, observed: Array, classes: int, stencil: str, places: Array) -> None:
        places = np.resize(places, rounded_up(len(places), FLOAT_LANES))
        self._stencil = stencil
        self._counts = counts_at(ids, classes, stencil, places)
        self._seen = observed.reshape(-1)[places].astype(np.int32) - 1

    def noise(self, p: float | None = None) -> Noise:
        """Return the noise. Unless `p` is given, it is the dissent where the surroundings are most uniform.

        The criterion cannot tell: to it, a prior that expects lone pixels does as well.
        """
        classes, _, n = self._counts.shape
        if p is not None:
            return Noise(np.full(classes, p / (classes - 1)), p)
        votes = self._counts[:, :NEAREST_TERMS].sum(axis=1, dtype=np.uint8)
        most = votes.max(axis=0)
        lead = 2 * most.astype(np.int16) - votes.sum(axis=0, dtype=np.uint8)
        rank = n - 1 - n // CALM_SHARE
        calm = np.flatnonzero(lead >= np.partition(lead, rank)[rank])

        # For each class: how often noise could have made it there, and how often it did.
        seen = self._seen[calm]
        is_outvoted = votes.take(calm, axis=1) < most[calm]
        could = is_outvoted.sum(axis=1)
        dissents = is_outvoted[seen, np.arange(len(calm))]
        made = np.bincount(seen[dissents], minlength=classes)

        expected = could * (made.sum() / max(could.sum(), 1))
        shares = np.minimum(1, RARELY_MADE * (made + 1) / (expected + 1))
        # The rate is above 0, and a pixel is more often itself than any other class.
        rate = min((made.sum() + 0.1) / (shares @ could + 1), 0.9 / shares.sum())
        return Noise(rate * shares, float(rate * shares @ could / len(calm)))

    def prior(self, noise: Noise, confusion: Array | None = None) -> Estimate:
        """Return the prior that explains the observed classes best, given the noise or a confusion's rates.

        This is Newton's method, with the curvature taken from the spread of the pixels' own slopes.
        """
        classes, _, n = self._counts.shape
        names = [name for name in bit_layout(self._stencil).names if name != THIN]
        terms = len(names)
        chances = noise.confusion if confusion is None else confusion
        likelihoods = chances.astype(np.float32).take(self._seen, axis=1)
        # The unknowns are the weights, and then the first classes' offsets.
        start = np.append([_starting_weight(name) for name in names], np.zeros(min(classes, MOST_OFFSETS)))
        slopes = aligned_empty((len(start), n), np.float32)
        values = np.zeros(terms + classes, np.float32)

        def criterion(unknowns: Array) -> float:
            """Return the log likelihood, with a standard normal prior about the start. It fills `slopes`."""
            values[: len(unknowns)] = unknowns
            likelihood = learned.predict(self._counts, likelihoods, values[:terms], values[terms:], slopes)
            return likelihood - float((unknowns - start) @ (unknowns - start)) / 2

        def estimate(unknowns: Array, steps: int, converged: bool) -> Estimate:
            offsets = np.append(unknowns[terms:], np.zeros(len(values) - len(unknowns)))
            return Estimate(self._stencil, unknowns[:terms], offsets, steps, converged)

        unknowns = start
        best = criterion(start)
        ones = np.ones(n, np.float32)
        identity = np.eye(len(start))
        for step in range(1, MOST_STEPS + 1):
            gradient = slopes @ ones - (unknowns - start)
            move = np.linalg.solve(slopes @ slopes.T + identity, gradient)
            if gradient @ move < 2:  # less than a nat is left to gain
                return estimate(unknowns + move, step, True)
            for _ in range(4):
                trial = criterion(unknowns + move)
                if trial > best:
                    break
                move /= 3
            else:
                return estimate(unknowns, step, True)
            unknowns = unknowns + move
            best = trial
        return estimate(unknowns, MOST_STEPS, False)


def _starting_weight(term: str) -> float:
    """Return a term's weight in what is roughly a Potts prior."""
    if term in _NEIGHBOUR_TERMS or term.startswith("path"):
        return POTTS_WEIGHT
    return _PATTERN_WEIGHTS.get(term, 0.0)
