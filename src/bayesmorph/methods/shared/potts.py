"""The Potts prior: draws from it (Forbes and Raftery, §4.3), and the criteria that estimate it."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from bayesmorph.core.codes import id_type
from bayesmorph.core.neighbourhoods import SIZES, Bordered, offsets
from bayesmorph.core.points import as_bands, pad
from bayesmorph.kernels import gaussian, potts
from bayesmorph.kernels.compiler import Array, Triple
from bayesmorph.kernels.potts import swendsen_wang

LATTICES: dict[int, Triple] = {2: (1, 32, 32), 3: (8, 8, 8)}
BURN_IN, SWEEPS = 40, 120
NODE_RATIO = 1.04  # between the values of β that are sampled

LARGEST_BETA = 12.0
_BETAS = np.geomspace(0.02, LARGEST_BETA, 128)
_BISECTIONS = 14


def neighbour_pairs(shape: Triple, neighbours: int, periodic: bool) -> tuple[Array, Array]:
    """Return the flat places of the two pixels of each pair of neighbours, with each pair once."""
    sites = np.arange(math.prod(shape)).reshape(shape)
    around = np.pad(sites, 1, "wrap") if periodic else np.pad(sites, 1, constant_values=-1)
    others = [
        around[tuple(slice(1 + d, 1 + d + n) for d, n in zip(step, shape, strict=True))]
        for step in offsets(neighbours)[: neighbours // 2]
    ]
    first, second = np.tile(sites.ravel(), len(others)), np.ravel(others)
    return first[second >= 0], second[second >= 0]


def potts_draws(
    shape: Triple, classes: int, neighbours: int, beta: float, periodic: bool, rng: np.random.Generator
) -> Iterator[tuple[Array, float]]:
    """Yield after each sweep the labels (one array, updated in place) and their share of equal pairs.

    It starts from one colour, since Swendsen-Wang melts order much sooner than it builds it.
    """
    first, second = neighbour_pairs(shape, neighbours, periodic)
    labels = np.zeros(math.prod(shape), np.int64)
    while True:
        bonds = rng.random(len(first), np.float32) < -math.expm1(-beta)
        equal = swendsen_wang(labels, first, second, bonds, rng.integers(classes, size=len(labels)))
        yield labels.reshape(shape), equal / max(len(first), 1)


@cache
def _agreement_at_node(classes: int, neighbours: int, node: int) -> float:
    """Return the mean share of equal pairs in draws at β = NODE_RATIO ** node, on a small lattice."""
    lattice = LATTICES[2 if neighbours in SIZES[2] else 3]
    draws = potts_draws(lattice, classes, neighbours, NODE_RATIO**node, True, np.random.default_rng(0))
    return sum(share for _, share in itertools.islice(draws, BURN_IN, BURN_IN + SWEEPS)) / SWEEPS


def expected_agreement(classes: int, neighbours: int, beta: float) -> float:
    """Return the expected share of equal pairs. It hardly depends on the lattice, so a small one serves."""
    if beta <= 0:
        return 1 / classes
    # It is sampled at the powers of NODE_RATIO, and interpolated between them.
    node, between = divmod(math.log(beta, NODE_RATIO), 1)
    below, above = (_agreement_at_node(classes, neighbours, int(node) + step) for step in (0, 1))
    return below + between * (above - below)


def log_odds(p: float, classes: int) -> float:
    """Return log(f(y | y) / f(y | another class)) when a share p of the labels is wrong."""
    if p >= 1 - 1 / classes:  # no better than chance
        return 0.0
    return math.log((1 - p) * (classes - 1) / p) if p > 0 else math.inf


@dataclass(frozen=True)
class Criterion:
    """An increasing function of β, and the value that it takes at the estimate."""

    function: Callable[[float], float]
    target: float

    def rank(self, odds: float, neighbours: int) -> tuple[int, int]:
        """Return w = ceil(odds / β) by search (30), without solving for β, and the calls that it took."""
        if odds == math.inf:
            return neighbours + 1, 0
        for k in range(1, neighbours + 1):
            if self.function(odds / k) <= self.target:
                return k, k
        return neighbours + 1, neighbours

    def solve(self) -> tuple[float, int]:
        """Return β itself, by bisection, and the calls that it took."""
        low, high = 0.0, LARGEST_BETA
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            if self.function(middle) < self.target:
                low = middle
            else:
                high = middle
        return (low + high) / 2, _BISECTIONS


@dataclass(frozen=True, eq=False)
class Splits:
    """A histogram of how pixels' neighbours split into labels, which is all that the criteria need.

    Row r stands for `pixels[r]` pixels. Of their neighbours, `equal[r]` have the pixel's own label, and
    `classes_with[r, u]` classes have exactly u votes.
    """

    pixels: Array
    equal: Array
    classes_with: Array

    @classmethod
    def of(cls, labels: Array, classes: int, neighbours: int, centres: Array | None = None) -> "Splits":
        """Count the splits of `labels`. Given `centres`, each pixel has that label in place of its own."""
        around = Bordered.of(labels, neighbours)
        own = around if centres is None else Bordered.of(centres, neighbours)
        return cls(*potts.neighbour_splits(around.flat, own.flat, around.offsets, classes))

    @property
    def votes(self) -> Array:
        """Each possible number of votes, from 0 to the number of neighbours."""
        return np.arange(self.classes_with.shape[1])

    def _largest_vote(self) -> Array:
        """Return for each row how many neighbours have the commonest label."""
        largest: Array = ((self.classes_with > 0) * self.votes).max(axis=1)
        return largest

    def pseudo_likelihood(self) -> Criterion:
        """Return equation (29): the expected number of equal neighbours, against the observed one."""
        votes = self.votes
        behind = np.minimum(votes - self._largest_vote()[:, None], 0)  # so that no power overflows

        def expected(beta: float) -> float:
            terms = self.classes_with * np.exp(beta * behind)
            return float(self.pixels @ (terms @ votes / terms.sum(axis=1)))

        # The margin keeps rounding from deciding where every pixel follows its neighbours.
        return Criterion(expected, float(self.pixels @ self.equal) * (1 + 1e-12))

    def likelihood(self, classes: int) -> Criterion:
        """Return equation (26): the expected share of equal pairs, against the observed one."""
        pairs = max(float(self.pixels @ self.classes_with @ self.votes), 1.0)
        expected = partial(expected_agreement, classes, len(self.votes) - 1)
        return Criterion(expected, float(self.pixels @ self.equal) / pairs)

    def derin_elliott(self) -> float | None:
        """Return β by least squares on log(N(j) / N(k)) = β (u(j) - u(k)), or None if there is no equation.

        N(j) counts the pixels of label j amid a given split of the neighbours. Each equation is weighted by
        its precision.
        """
        split = np.unique(self.classes_with, axis=0, return_inverse=True)[1].reshape(-1)
        one, other = np.nonzero((split[:, None] == split) & (self.equal[:, None] > self.equal))
        if not len(one):
            return None
        logs = np.log(self.pixels / self.classes_with[np.arange(len(split)), self.equal])
        leads = self.equal[one] - self.equal[other]
        weighted = leads / (1 / self.pixels[one] + 1 / self.pixels[other])
        return float(np.clip(weighted @ (logs[one] - logs[other]) / (weighted @ leads), 0, LARGEST_BETA))

    def qian_titterington(self, p: float, classes: int) -> float:
        """Return the β that maximises the product of P(noisy centre | neighbours), as in §6."""
        return float(_BETAS[np.argmax(self._noisy_log_likelihoods(p, classes))])

    def bic(self, classes: int) -> float:
        """Return the BIC of Qian and Titterington's criterion at its best β and p. Larger is better."""
        rates = np.linspace(0, 1 - 1 / classes, 50, endpoint=False)
        best = max(self._noisy_log_likelihoods(p, classes).max() for p in rates)
        return float(2 * best - 2 * math.log(max(self.pixels.sum(), 1)))

    def _noisy_log_likelihoods(self, p: float, classes: int) -> Array:
        """Return the log of Qian and Titterington's criterion at each of `_BETAS`."""
        powers = np.exp(np.outer(self.votes, _BETAS))
        agreement = powers[self.equal] / (self.classes_with @ powers)
        wrong = p / (classes - 1)
        for_each_beta: Array = self.pixels @ np.log(wrong + (1 - p - wrong) * agreement)
        return for_each_beta

    def noise_rate(self) -> float:
        """Return the share of pixels that differ from the commonest label around them.

        It counts only the fifth whose neighbours agree most. Those lie inside regions,
        where a pixel can only differ by noise.
        """
        largest = self._largest_vote()
        others = self.classes_with @ self.votes - largest
        lead = np.where(largest > 0, largest - others, -len(self.votes))
        order = np.argsort(-lead)
        enough = np.searchsorted(np.cumsum(self.pixels[order]), self.pixels.sum() / 5)
        inside = self.pixels * (lead >= lead[order[enough]])
        return float(inside @ (self.equal < largest) / inside.sum())


def votes(labels: Array, classes: int, neighbours: int) -> Array:
    """Return u_i(c), the number of neighbours of each pixel that have label c, as (classes, z, y, x)."""
    around = Bordered.of(labels, neighbours)
    ids = np.arange(1, classes + 1, dtype=id_type(classes))
    hits = (around.flat == ids[:, None]).view(np.uint8)
    margin = around.offsets[-1]
    counts = np.zeros_like(hits)
    for offset in around.offsets:
        counts[:, margin:-margin] += hits[:, margin + offset :][:, : len(around.flat) - 2 * margin]
    return around.inside(counts)


def normalised(scores: Array) -> Array:
    """Return the float32 probabilities for log scores that have the classes first."""
    flat = pad(scores.reshape(len(scores), -1))
    gaussian.softmax(flat, np.ones(flat.shape[1], np.float32))
    return as_bands(flat, scores.shape[1:])
