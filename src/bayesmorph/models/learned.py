"""A prior learned from a noisy map, by Qian and Titterington's criterion.

A class's score at a pixel is a weighted sum of counts taken around it, plus the class's offset, and a softmax
turns the scores into P(class | surroundings). The weights and the noise rate p maximise
Σ log Σ_c P(c | surroundings) f(observed | c).
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from bayesmorph.kernels import learned
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.learned import GROUP
from bayesmorph.kernels.simd import BYTE_LANES, FLOAT_LANES
from bayesmorph.kernels.stencils import RADIUS, STENCILS, THIN, Stencil, term_widths

MOST_OFFSETS = 32  # further classes share one
MOST_STEPS = 25
LEAST_P = 1e-5


@cache
def bit_layout(stencil: str) -> tuple[list[str], Array, Array]:
    """The terms' names, and for each stored bit its term and its place in that term."""
    widths = term_widths(STENCILS[stencil])
    terms, shifts = np.array([(t, bit) for t, width in enumerate(widths.values()) for bit in range(width)]).T
    return list(widths), np.ascontiguousarray(terms), np.ascontiguousarray(shifts)


class Padded:
    """The flat form, with a masked border, in which the kernels see (z, y, x) arrays."""

    def __init__(self, shape: tuple[int, ...], stencil: str) -> None:
        self._shape, depth = shape, RADIUS * (stencil == "solid")
        self._padded = shape[0], shape[1] + RADIUS, shape[2] + RADIUS
        self.stencil: Stencil = STENCILS[stencil](self._padded[1] * self._padded[2], self._padded[2])
        reach = depth * self.stencil.slice_step + RADIUS * (self.stencil.row_step + 1)
        self.start = -(reach // -BYTE_LANES) * BYTE_LANES
        self.stop = self.start + shape[0] * self.stencil.slice_step
        self.length = -(self.stop // -BYTE_LANES) * BYTE_LANES + self.start

    def inside(self, flat: Array) -> Array:
        """A view of the pixels. Leading axes stay."""
        pixels = flat[..., self.start : self.stop].reshape(*flat.shape[:-1], *self._padded)
        return pixels[..., : self._shape[1], : self._shape[2]]

    def flat(self, array: Array) -> Array:
        flat = np.zeros(self.length, array.dtype)
        self.inside(flat)[...] = array
        return flat


def counts_at(ids: Array, classes: int, stencil: str, places: Array) -> Array:
    """The stencil's counts, as (classes, terms, places), at flat `places` of (z, y, x) ids."""
    padded, (names, terms, shifts) = Padded(ids.shape, stencil), bit_layout(stencil)
    flat, plane = padded.flat(ids), np.empty(padded.length, np.uint8)
    z, y, x = np.unravel_index(places, ids.shape)
    places = (padded.start + z * padded.stencil.slice_step + y * padded.stencil.row_step + x).astype(
        np.uint32
    )
    bits, counts = (
        np.empty((len(terms), padded.length), np.uint8),
        np.zeros((classes, len(names), len(places)), np.uint8),
    )
    for first in range(0, classes, GROUP):
        learned.mark(flat, first + 1, plane)
        learned.count_bits(plane, padded.stencil, padded.start, padded.stop, bits)
        learned.gather_counts(bits, places, terms, shifts, counts[first : first + GROUP])
    return counts


@dataclass(frozen=True, eq=False)
class Estimate:
    """`weights` has one entry for each term of the stencil but `THIN`, and `offsets` one for each class."""

    weights: Array
    offsets: Array
    p: float
    steps: int
    converged: bool


def estimate_prior(
    ids: Array, observed: Array, classes: int, stencil: str, places: Array, p: float | None = None
) -> Estimate:
    """Newton's method, with the curvature taken from the spread of the pixels' own slopes.

    The surroundings come from `ids`, and the centres from `observed`. `p` is estimated unless given.
    """
    names, pixels = bit_layout(stencil)[0], len(places)
    places = np.resize(places, -(pixels // -FLOAT_LANES) * FLOAT_LANES)
    counts, seen = counts_at(ids, classes, stencil, places), observed.reshape(-1)[places].astype(np.int32) - 1
    terms, free, n = len(names) - (THIN in names), min(classes, MOST_OFFSETS), len(places)
    # A standard normal prior on each weight and offset. The last parameter is the logit of p.
    ridge = np.append(np.ones(terms + free), 1e-3)
    chances, slopes = np.empty(n, np.float32), np.empty((terms + free + 1, n), np.float32)

    def offsets(theta: Array) -> Array:
        return np.append(theta[terms:-1], np.zeros(classes - free))

    def rate(theta: Array) -> float:
        return float(np.clip(1 / (1 + np.exp(-theta[-1])), LEAST_P, 0.9 - 0.9 / classes)) if p is None else p

    def evaluate(theta: Array) -> tuple[float, Array]:
        """The criterion, and each pixel's likelihood. It fills `chances` and `slopes`."""
        learned.predict(
            counts,
            seen,
            theta[:terms].astype(np.float32),
            offsets(theta).astype(np.float32),
            chances,
            slopes[:-1],
        )
        wrong = rate(theta) / (classes - 1)
        likelihoods = wrong + (1 - classes * wrong) * chances
        return float(np.log(likelihoods).sum(dtype=float) - ridge @ theta**2 / 2), likelihoods

    theta = np.append(np.append(_starting_weights(names)[:terms], np.zeros(free)), -2.5)
    (value, likelihoods), gain, step = evaluate(theta), np.inf, 0
    while gain > 1 and step < MOST_STEPS:
        step, noise = step + 1, rate(theta)
        slopes[:-1] *= 1 - noise / (classes - 1) / likelihoods
        slopes[-1] = (
            (1 - classes * chances) / likelihoods * (noise * (1 - noise) / (classes - 1) * (p is None))
        )
        curvature = (slopes @ slopes.T).astype(float) + np.diag(ridge)
        # Where no pixel dissents the slopes hardly spread, though p matters.
        curvature[-1, -1] = max(curvature[-1, -1], n * noise * (1 - noise) / 3)
        gradient = slopes.sum(axis=1) - ridge * theta
        move, gain = np.linalg.solve(curvature, gradient), 0.0
        for size in 1, 0.4, 0.1, 0.02:
            trial, likelihoods = evaluate(theta + size * move)
            if trial > value:
                theta, value, gain = theta + size * move, trial, max(trial - value, gradient @ move / 2)
                break
    return Estimate(theta[:terms], offsets(theta), rate(theta), step, gain <= 1)


def _starting_weights(names: list[str]) -> Array:
    """Roughly a Potts prior."""
    potts = dict.fromkeys(("beside", "above and below", "diagonal", "z", "y", "x", "zy", "zx", "yx"), 0.4)
    starts = potts | {"edge": -0.2, "line": -0.4, "noise": -0.8}
    return np.array([starts.get(name, 0.4 * name.startswith("path")) for name in names])
