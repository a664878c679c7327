import itertools
from collections import Counter

import numpy as np

from bayesmorph.methods.published.ranks import voting_order


def neighbour_labels(labels, at, neighbours):
    """In the order that breaks ties, without those that are masked or outside."""
    side = -1 if at[2] % 2 else 1
    places = [(at[0] + dz, at[1] + dy, at[2] + side * dx) for dz, dy, dx in voting_order(neighbours)]
    inside = [p for p in places if all(0 <= i < n for i, n in zip(p, labels.shape, strict=True))]
    return [int(labels[p]) for p in inside if labels[p]]


def coding_order(shape):
    return sorted(itertools.product(*map(range, shape)), key=lambda at: [i % 2 for i in at])


def sweep(current, observed, neighbours, ranks):
    """Rule (21), one pixel at a time, in place. `ranks[y - 1]` overturns y; other classes take the first."""
    for at in coding_order(current.shape):
        seen = int(observed[at])
        votes = Counter(neighbour_labels(current, at, neighbours))
        if seen:
            best = max([int(current[at]), *votes], key=lambda label: votes[label])
            current[at] = best if votes[best] - votes[seen] >= ranks[seen == 2] else seen


def splits(labels, centres, neighbours):
    """How many pixels have each (neighbours equal to the centre, sorted counts of the neighbours' labels)."""
    found = Counter()
    for at in zip(*np.nonzero(centres), strict=True):
        votes = Counter(neighbour_labels(labels, at, neighbours))
        found[votes[centres[at]], tuple(sorted(votes.values()))] += 1
    return found
