import itertools
from functools import cache

import numpy as np

from bayesmorph.kernels.stencils import RADIUS, pattern_kind


def surroundings(ids, at, label):
    """Which pixels have the label, by their step from `at`."""
    hits = set(map(tuple, (np.argwhere(ids == label) - at).tolist()))
    return lambda *step: int(step in hits)


@cache
def half_paths(axes):
    """For each direction, the nearly straight paths from the centre, forwards and backwards."""
    directions = []
    for along, signs in itertools.product(axes, itertools.product((1, -1), repeat=3)):
        options = [(1,) if a == along else (0, signs[a]) if a in axes else (0,) for a in range(3)]
        paths = np.cumsum(list(itertools.product(itertools.product(*options), repeat=RADIUS)), axis=1)
        directions.append((paths.tolist(), (-paths).tolist()))
    return directions


def best_path(hit, axes):
    """Try every nearly straight path through the centre."""
    return max(
        sum(max(sum(hit(*step) for step in path) for path in paths) for paths in both_ways)
        for both_ways in half_paths(axes)
    )


def ring(hit, *sizes):
    """The hits in the plane at these (smaller, larger) distances."""
    square = itertools.product(range(-RADIUS, RADIUS + 1), repeat=2)
    return sum(hit(0, y, x) for y, x in square if tuple(sorted((abs(y), abs(x)))) in sizes)


def flat_terms(hit):
    near = [hit(0, 0, -1) + hit(0, 0, 1), hit(0, -1, 0) + hit(0, 1, 0)]
    near += [ring(hit, size) for size in ((1, 1), (0, 2), (1, 2), (2, 2))]
    far = [ring(hit, (0, 3), (1, 3)), ring(hit, (2, 3)), (near[0] == 2) + (near[1] == 2)]
    path = best_path(hit, (1, 2))
    return [*near, *far, *(path >= n for n in range(1, 7)), max(path - 3, 0) * (sum(near) < 8)]


def clique_terms(hit):
    square, kinds = list(itertools.product((-1, 0, 1), repeat=2)), []
    for y, x in square:
        pixels = [(y + j, x + i) == (0, 0) or hit(0, y + j, x + i) for j, i in square]
        kinds.append(pattern_kind(sum(value << bit for bit, value in enumerate(pixels))))
    return [kinds.count(kind) for kind in ("edge", "line", "noise")]
