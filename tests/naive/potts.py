import itertools

import numpy as np

from naive.morphology import coding_order, neighbour_labels


def expected_agreement(shape, classes, neighbours, beta):
    """The mean share of equal pairs, over every map of a small lattice."""
    sites = np.arange(1, np.prod(shape) + 1).reshape(shape)
    pairs = np.array(
        [(sites[at], n) for at in np.ndindex(shape) for n in neighbour_labels(sites, at, neighbours)]
    )
    maps = np.array(list(itertools.product(range(classes), repeat=sites.size)))
    equal = (maps[:, pairs[:, 0] - 1] == maps[:, pairs[:, 1] - 1]).sum(axis=1) / 2
    return np.average(equal, weights=np.exp(beta * equal)) / (len(pairs) / 2)


def log_pseudo_likelihood(labels, classes, neighbours, beta):
    total = 0.0
    for at in zip(*np.nonzero(labels), strict=True):
        votes = np.bincount(neighbour_labels(labels, at, neighbours), minlength=classes + 1)[1:]
        total += beta * votes[labels[at] - 1] - np.log(np.exp(beta * votes).sum())
    return total


def icm_sweep(labels, log_densities, neighbours, beta):
    """In place. `log_densities` is (z, y, x, classes)."""
    for at in coding_order(labels.shape):
        if labels[at]:
            votes = np.bincount(
                neighbour_labels(labels, at, neighbours), minlength=len(log_densities[at]) + 1
            )
            labels[at] = 1 + np.argmax(log_densities[at] + beta * votes[1:])
