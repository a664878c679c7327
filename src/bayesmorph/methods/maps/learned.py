"""A prior on the surroundings of each pixel, learned from a map by Qian and Titterington's criterion."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, NamedTuple

import numpy as np

from bayesmorph.core.codes import look_up
from bayesmorph.core.image import Image, Window
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels import learned
from bayesmorph.kernels.codegen.simd import BYTE_LANES, FLOAT_LANES
from bayesmorph.kernels.compiler import Array, aligned_empty, aligned_zeros, rounded_up
from bayesmorph.kernels.learned import GROUP
from bayesmorph.kernels.stencils import RADIUS, STENCILS, THIN, Stencil, term_widths
from bayesmorph.methods.shared.class_map import (
    CONFUSED,
    FOR_EACH_CODE,
    MOST_PASSES,
    Restorer,
)
from bayesmorph.methods.shared.potts import normalised
from bayesmorph.methods.shared.schema import (
    FINITE,
    Choice,
    Facts,
    IfAbsent,
    Numbers,
    Part,
    Several,
    Size,
    StoredAs,
    require,
    stored,
)

MOST_OFFSETS = 32  # further classes share one
MOST_STEPS = 25
LEAST_FLIPS, EVENNESS = 0.004, 0.55  # the rate at which nearly every class strays, and its share of the mean
CALM_SHARE = 8  # the noise is measured on an eighth of the pixels

NEGLIGIBLE = 0.1  # nats: a bit that weighs less is not worth adding
_NO_SCORES = np.empty((0, 0), np.uint8)


@cache
def bit_layout(stencil: str) -> tuple[list[str], Array, Array]:
    """The terms' names, and for each stored bit its term and its place in that term."""
    widths = term_widths(stencil)
    terms, shifts = np.array([(t, bit) for t, width in enumerate(widths.values()) for bit in range(width)]).T
    return list(widths), np.ascontiguousarray(terms), np.ascontiguousarray(shifts)


class Padded:
    """The flat form, with a masked border, in which the kernels see (z, y, x) arrays."""

    def __init__(self, shape: tuple[int, ...], stencil: str) -> None:
        self._shape, depth = shape, RADIUS * (stencil == "solid")
        # Long rows start on cache lines.
        lanes = BYTE_LANES if shape[2] > 16 * BYTE_LANES else 1
        self._padded = shape[0], shape[1] + RADIUS, rounded_up(shape[2] + RADIUS, lanes)
        self.stencil: Stencil = STENCILS[stencil](self._padded[1] * self._padded[2], self._padded[2])
        reach = depth * self.stencil.slice_step + RADIUS * (self.stencil.row_step + 1)
        self.start = rounded_up(reach, BYTE_LANES)
        self.stop = self.start + shape[0] * self.stencil.slice_step
        self.length = rounded_up(self.stop, BYTE_LANES) + GROUP * BYTE_LANES + self.start

    def marked(self, ids: Array, first: int, classes: int) -> tuple[Array, int]:
        """The plane of so many flat ids from `first` on, and the length of its strips."""
        strip = rounded_up(self.stop - self.start, GROUP // classes * BYTE_LANES) // (GROUP // classes)
        learned.mark(ids, first, classes, strip, plane := aligned_empty((strip + 2 * self.start,), np.uint8))
        return plane, strip

    def inside(self, flat: Array) -> Array:
        """A view of the pixels. Leading axes stay."""
        pixels = flat[..., self.start : self.stop].reshape(*flat.shape[:-1], *self._padded)
        return pixels[..., : self._shape[1], : self._shape[2]]

    def flat(self, array: Array) -> Array:
        flat = aligned_zeros(self.length, array.dtype)
        self.inside(flat)[...] = array
        return flat


def counts_at(ids: Array, classes: int, stencil: str, places: Array) -> Array:
    """The stencil's counts, as (classes, terms, places), at flat `places` of (z, y, x) ids."""
    padded, (names, terms, shifts) = Padded(ids.shape, stencil), bit_layout(stencil)
    flat = padded.flat(ids)
    z, y, x = np.unravel_index(places, ids.shape)
    places = (padded.start + z * padded.stencil.slice_step + y * padded.stencil.row_step + x).astype(
        np.uint32
    )
    bits, counts = (
        np.empty((len(terms), padded.length), np.uint8),
        np.zeros((classes, len(names), len(places)), np.uint8),
    )
    for first in range(0, classes, GROUP):
        plane = padded.marked(flat, first + 1, GROUP)[0]
        learned.count_bits(plane, padded.stencil, padded.start, padded.stop, bits)
        learned.gather_counts(bits, places, terms, shifts, counts[first : first + GROUP])
    return counts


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

    def likelihoods(self, seen: Array) -> Array:
        """The chance of each observed class, given each true one, as (classes, pixels)."""
        chances: Array = self.rates[seen] + (1 - self.rates.sum()) * (
            seen == np.arange(len(self.rates))[:, None]
        )
        return chances


@dataclass(frozen=True, eq=False)
class Estimate:
    """`weights` has an entry for each term of the stencil but `THIN`, and `offsets` for each class."""

    weights: Array
    offsets: Array
    steps: int
    converged: bool


class Surroundings:
    """The stencil's counts in `ids` around some flat `places`, and the class `observed` at each."""

    def __init__(self, ids: Array, observed: Array, classes: int, stencil: str, places: Array) -> None:
        places = np.resize(places, rounded_up(len(places), FLOAT_LANES))
        self.stencil = stencil
        self._names, self._counts = bit_layout(stencil)[0], counts_at(ids, classes, stencil, places)
        self._seen = observed.reshape(-1)[places].astype(np.int32) - 1

    def noise(self, p: float | None = None) -> Noise:
        """Measured, unless `p` is given, where the surroundings are most uniform: there dissent is noise.

        The criterion cannot tell: to it, a prior that expects lone pixels does as well.
        """
        (classes, _, n), seen = self._counts.shape, self._seen
        if p is not None:
            return Noise(np.full(classes, p / (classes - 1)), p)
        wider = self._counts[:, :6].sum(axis=1, dtype=np.uint8)  # a stencil's first six terms are the nearest
        own, most = seen * n + np.arange(n), wider.max(axis=0)
        lead = 2 * most.astype(np.int16) - wider.sum(axis=0, dtype=np.uint8)
        calm = lead >= np.partition(lead, n - 1 - n // CALM_SHARE)[n - 1 - n // CALM_SHARE]
        dissent = calm & (wider.take(own) < most)
        # Noise makes every class equally often, except one that is too seldom seen to dissent for that.
        made, could = np.bincount(seen[dissent], minlength=classes), ((wider < most) & calm).sum(axis=1)
        shares = np.minimum(1, 2.5 * (made + 1) / (could * (made.sum() / max(could.sum(), 1)) + 1))
        rate = min((made.sum() + 0.1) / (shares @ could + 1), 0.9 / shares.sum())
        return Noise(rate * shares, float(rate * shares @ could / calm.sum()))

    def scatters_evenly(self) -> bool:
        """Whether the pixels far from any of their kind are scattered noise, and not a classifier's specks.

        Flips scatter every class alike. A classifier confuses only some, and seldom errs so far afield.
        """
        classes, _, n = self._counts.shape
        absent = self._counts[:, self._names.index("path of 1")] == 0
        strays = np.bincount(self._seen[absent.take(self._seen * n + np.arange(n))], minlength=classes)
        rates = strays / np.maximum(absent.sum(axis=1), 1) * (classes - 1)
        return bool(np.sort(rates)[classes // 8] > max(LEAST_FLIPS, EVENNESS * rates.mean()))

    def prior(self, noise: Noise, confusion: Array | None = None) -> Estimate:
        """Newton's method, with the curvature taken from the spread of the pixels' own slopes.

        The rates of a `confusion` matrix stand in for the `noise`.
        """
        classes, _, n = self._counts.shape
        terms, free = len(self._names) - (THIN in self._names), min(classes, MOST_OFFSETS)
        chances = noise.likelihoods(self._seen) if confusion is None else confusion[:, self._seen]
        likelihoods = np.ascontiguousarray(chances, np.float32)
        slopes = aligned_empty((terms + free, n), np.float32)
        start = np.append(_starting_weights(self._names)[:terms], np.zeros(free))

        def parts(theta: Array) -> tuple[Array, Array]:
            return theta[:terms], np.append(theta[terms:], np.zeros(classes - free))

        def evaluate(theta: Array) -> float:
            """The criterion, with a standard normal prior about the start. It fills `slopes`."""
            weights, offsets = (part.astype(np.float32) for part in parts(theta))
            likelihood = learned.predict(self._counts, likelihoods, weights, offsets, slopes)
            return likelihood - float(np.square(theta - start).sum() / 2)

        theta, value = start, evaluate(start)
        for step in range(1, MOST_STEPS + 1):
            gradient = slopes @ np.ones(n, np.float32) - (theta - start)
            move = np.linalg.solve(slopes @ slopes.T + np.eye(len(theta)), gradient)
            if gradient @ move < 2:  # less than a nat is left to gain
                return Estimate(*parts(theta + move), step, True)
            for size in 1, 0.4, 0.1, 0.02:
                if (trial := evaluate(theta + size * move)) > value:
                    theta, value = theta + size * move, trial
                    break
            else:
                return Estimate(*parts(theta), step, True)
        return Estimate(*parts(theta), MOST_STEPS, False)


def _starting_weights(names: list[str]) -> Array:
    """Roughly a Potts prior."""
    potts = dict.fromkeys(("beside", "above and below", "diagonal", "z", "y", "x", "zy", "zx", "yx"), 0.4)
    starts = potts | {"edge": -0.2, "line": -0.4, "noise": -0.8}
    return np.array([starts.get(name, 0.4 * name.startswith("path")) for name in names])


class _Bytes(NamedTuple):
    """A pass's numbers in units of `nats`, which keep every score within a byte."""

    weighed: Array
    tables: Array
    offsets: Array
    loyalties: Array
    evidence: Array
    nats: float


@stored("pass")
@dataclass(frozen=True, eq=False)
class Pass:
    """One update of every pixel to its posterior mode.

    `odds` are the log odds in favour of each class where it is observed. Their last entry, and that of
    `offsets`, serves the classes that the sample lacked. With `specks_only`, a pixel stays if its own class
    runs on for three more. `evidence[c, k]`, if any, adds log odds for class c where class k is observed.
    """

    stencil: Annotated[str, Choice(STENCILS)]
    weights: Annotated[Array, Numbers((Size(1, 64),), -1e6, 1e6)]
    offsets: Annotated[Array, Numbers((FOR_EACH_CODE,), -1e6, 1e6)]
    odds: Annotated[Array, Numbers((FOR_EACH_CODE,), 0, FINITE), StoredAs("log_odds")]
    specks_only: bool = False
    evidence: Annotated[Array | None, Numbers((CONFUSED, CONFUSED), 0, FINITE), IfAbsent(None)] = None

    def check_stored(self, facts: Facts) -> None:
        facts.agree("ndim", 3 if self.stencil == "solid" else 2)
        terms = term_widths(self.stencil)
        require(len(self.weights) == len(terms), f"needs {len(terms)} weights")
        require(len(self.offsets) == len(self.odds), "needs as many offsets as log odds")
        require("path of 3" in terms or not self.specks_only, "cannot tell specks with this stencil")

    @cached_property
    def in_bytes(self) -> _Bytes:
        _, terms, shifts = bit_layout(self.stencil)
        weights = self.weights[terms] * 2.0**shifts
        span = np.abs(weights).sum() + np.ptp(self.offsets)
        odds = np.minimum(self.odds, span + 1)
        evidence = np.minimum(np.zeros((0, 0)) if self.evidence is None else self.evidence, span + 1)
        for scale in 250 / (span + odds.max() + evidence.max(initial=0)) * 0.98 ** np.arange(64):
            steps, offsets, loyalties = (
                np.rint(weights * scale),
                np.rint(self.offsets * scale),
                np.ceil(odds * scale),
            )
            steps[np.abs(weights) < NEGLIGIBLE] = 0
            offsets += 1 - steps[steps < 0].sum() - offsets.min()
            if steps[steps > 0].sum() + (offsets + loyalties).max() + evidence.max(initial=0) * scale < 256:
                break
        numbers = (each.astype(np.uint8) for each in (offsets, loyalties, evidence * scale))
        return _Bytes(*learned.tabulate(steps), next(numbers), next(numbers), next(numbers), 1 / scale)

    def _evidence(self, observed: Array, group: range) -> Array:
        """What the `observed` ids say for each class of the group, as planes."""
        known = self.in_bytes.evidence
        planes = np.zeros((len(group), len(observed)), np.uint8)
        for row, plane in zip(known[group.start : group.stop], planes, strict=False):
            look_up(
                np.minimum(observed, min(len(known) + 1, np.iinfo(observed.dtype).max)), np.pad(row, 1), plane
            )
        return planes

    def run(
        self, padded: Padded, current: Array, observed: Array, classes: int, scores: Array = _NO_SCORES
    ) -> Array:
        """The new flat ids. `scores` (classes, length), unless empty, gets each class's."""
        (names, terms, _), numbers = bit_layout(self.stencil), self.in_bytes
        bits = {name: int(np.searchsorted(terms, term)) for term, name in enumerate(names)}
        presence, guard = bits.get("path of 1", -1), bits["path of 3"] if self.specks_only else -1
        offsets, loyalties = (each.take(np.arange(classes), mode="clip") for each in numbers[2:4])
        winners = aligned_empty((padded.length,), observed.dtype)
        winners[: padded.start] = winners[padded.stop :] = 0
        best = aligned_zeros(padded.length * (classes > GROUP), np.uint8)
        for first in range(0, classes, GROUP):
            group = slice(first, first + GROUP)
            evidence = (
                _NO_SCORES if self.evidence is None else self._evidence(observed, range(classes)[group])
            )
            plane, strip = padded.marked(current, first + 1, len(offsets[group]))
            learned.contest(
                plane, padded.stencil, padded.start, strip, *numbers[:2], presence, guard,
                offsets[group], first + 1, observed, loyalties[group], evidence, best, winners, scores[group],
            )  # fmt: skip
        return winners


@stored("learned_prior", role="restorer")
@dataclass(frozen=True, eq=False)
class LearnedPrior(Restorer):
    """Each pass takes its surroundings from the one before, and its evidence from the observed map."""

    passes: Annotated[tuple[Pass, ...], Several(Part("pass"), 1, MOST_PASSES)]

    def tiling(self, image: Image) -> Tiling:
        halo = RADIUS * len(self.passes)
        return Tiling((halo * (image.ndim - 2), halo, halo), pixels=1 << (20 if image.ndim == 2 else 22))

    def run(self, ids: Array, classes: int, with_scores: bool = False) -> tuple[Array, Array]:
        """The restored ids of a whole window, and any scores."""
        padded = Padded(ids.shape, self.passes[-1].stencil)
        current = observed = padded.flat(ids)
        scores = np.empty((classes, padded.length), np.uint8) if with_scores else _NO_SCORES
        for each in self.passes:
            current = each.run(Padded(ids.shape, each.stencil), current, observed, classes, scores)
        return padded.inside(current), padded.inside(scores) if with_scores else scores

    def restore(self, ids: Array, classes: int, window: Window, out: Array) -> None:
        out[...] = self.run(ids, classes)[0][window.core]

    def posterior(self, ids: Array, classes: int, window: Window) -> Array:
        scores = self.run(ids, classes, with_scores=True)[1][(slice(None), *window.core)]
        # After the first pass the surroundings are cleaner than the weights expect, and overstate the case.
        return normalised(
            scores * np.float32(self.passes[-1].in_bytes.nats * (1 if len(self.passes) == 1 else 0.42))
        )
