"""Draws from the Potts prior, and the expectations that the likelihood criterion needs (§4.3)."""

import itertools
import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from bayesmorph.grid.image import Triple
from bayesmorph.grid.neighbourhoods import SIZES, offsets
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.swendsen_wang import swendsen_wang

LATTICES: dict[int, Triple] = {2: (1, 32, 32), 3: (8, 8, 8)}
BURN_IN, SWEEPS = 40, 120
NODE_RATIO = 1.04  # between the values of β that are sampled


def neighbour_pairs(shape: Triple, neighbours: int, periodic: bool) -> tuple[Array, Array]:
    """The flat sites of each pair, once."""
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
    """After each sweep, the labels (one array, updated in place) and their share of equal pairs.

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
    lattice = LATTICES[2 if neighbours in SIZES[2] else 3]
    draws = potts_draws(lattice, classes, neighbours, NODE_RATIO**node, True, np.random.default_rng(0))
    return sum(share for _, share in itertools.islice(draws, BURN_IN, BURN_IN + SWEEPS)) / SWEEPS


def expected_agreement(classes: int, neighbours: int, beta: float) -> float:
    """The expected share of equal pairs. It hardly depends on the lattice, so a small one serves."""
    if beta <= 0:
        return 1 / classes
    node, between = divmod(math.log(beta, NODE_RATIO), 1)
    below, above = (_agreement_at_node(classes, neighbours, int(node) + step) for step in (0, 1))
    return below + between * (above - below)
