"""The Swendsen-Wang update of a Potts model on any graph."""

import numpy as np

from bayesmorph.kernels.codegen import memory
from bayesmorph.kernels.compiler import Array, helper, kernel


@helper
def _root(parents: Array, site: int) -> int:
    while parents[site] != site:
        parents[site] = parents[parents[site]]
        site = parents[site]
    return site


@kernel
def swendsen_wang(labels: Array, first: Array, second: Array, bonds: Array, colours: Array) -> int:
    """Join the equal pairs that have a bond, and give each cluster the colour of its first site.

    Pair e is the sites `first[e]` and `second[e]`. Returns how many pairs are equal afterwards.
    """
    parents = memory.empty(len(labels), np.int64)
    for site in range(len(labels)):
        parents[site] = site
    for e in range(len(first)):
        if bonds[e] and labels[first[e]] == labels[second[e]]:
            one, other = _root(parents, first[e]), _root(parents, second[e])
            parents[max(one, other)] = min(one, other)
    for site in range(len(labels)):
        labels[site] = colours[_root(parents, site)]
    equal = 0
    for e in range(len(first)):
        equal += labels[first[e]] == labels[second[e]]
    return equal
