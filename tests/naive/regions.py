"""The region prior and the minimum size, a pixel or a patch at a time."""

import itertools

import numpy as np
from scipy import ndimage

from naive.stencils import best_path, surroundings

RING = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]]) / 8


def scores(evidence, beliefs, pull, weights):
    around = ndimage.correlate(beliefs * 1.0, RING[None], mode="constant")
    return np.minimum((weights[0] * evidence.astype(float) + weights[1] * around) / 256 + pull, 255)


def beliefs(evidence, scores):
    mass = np.minimum(evidence.sum(axis=0), 255)
    return np.maximum(mass - 4 * (scores.max(axis=0) - scores.astype(float)), 0)


def line_kind(ids, at, is_solid):
    """2 for a plain line's pixel, 1 for a faint one's, else 0."""
    hit = surroundings(ids, at, ids[at])
    around = sum(hit(0, y, x) for y, x in itertools.product(range(-3, 4), repeat=2)) - 1
    flat, solid = best_path(hit, (1, 2)), is_solid and around < 8 and best_path(hit, (0, 1, 2))
    if (flat == 6 and around < 16) or solid == 6:
        return 2
    return int((flat >= 4 and around < 8) or (flat >= 5 and around < 24) or solid == 5)


def small_patches(labels, size, free=None, diagonals=True):
    """How many patches are under `size` and touch a `free` pixel of another class."""
    free, count = np.ones(labels.shape, bool) if free is None else free, 0
    square = ndimage.generate_binary_structure(labels.ndim, labels.ndim if diagonals else 1)
    for code in np.unique(labels[free]):
        own = free & (labels == code)
        numbers = ndimage.label(own, square)[0]
        touching = np.unique(numbers[own & ndimage.binary_dilation(free & ~own, square)])
        count += np.count_nonzero(np.bincount(numbers.ravel())[touching] < size)
    return count


def _flood(ids, seed, steps):
    """The pixels of a patch, from the seed outwards, and the id of each other pixel that they touch."""
    patch, touched = [seed], []
    for pixel in patch:
        for other in [(pixel[0] + y, pixel[1] + x) for y, x in steps]:
            if ids[other] != ids[seed]:
                touched += [ids[other]] * bool(ids[other])
            elif other not in patch:
                patch.append(other)
    return patch, touched


def sieved(observed, size, diagonals):
    """A flat map, with 0 where masked, after each small patch has joined the class that it touches most."""
    ids, observed = np.pad(observed, 1), np.pad(observed, 1)
    steps = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if (y or x) and (diagonals or not (y and x))]
    blocks, seen = {}, set()
    for y, x in np.argwhere(ids).tolist():
        if (y, x) in seen:
            continue
        patch, _ = _flood(ids, (y, x), steps)
        seen.update(patch)
        if len(patch) < size:
            row, column = (y - 1) // (2 * size), (x - 1) // (2 * size)
            blocks.setdefault((row % 2, (row + column) % 2, row, column), []).append((y, x))
    for block in sorted(blocks):
        for limit, seed in itertools.product(np.minimum([4, 16, 64], size), blocks[block]):
            patch, touched = _flood(ids, seed, steps)
            while len(patch) < limit and touched:
                loyal = [observed[pixel] for pixel in patch]
                votes = [touched.count(other) + 7 * loyal.count(other) for other in touched]
                ids[*np.transpose(patch)] = touched[np.argmax(votes)]
                patch, touched = _flood(ids, seed, steps)
    return ids[1:-1, 1:-1]
