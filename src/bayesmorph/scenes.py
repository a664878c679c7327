"""Made-up scenes with a known truth, for trials, tests and benchmarks."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Seed = int | np.random.Generator | None
Labels = NDArray[np.unsignedinteger]
SMOOTH, DETAILED = 7.0, 2.5  # the `size` of blobs, in pixels


def blobs(shape: tuple[int, ...], n_classes: int = 2, size: float = SMOOTH, rng: Seed = 0) -> Labels:
    """Return classes 0 to K - 1: the largest of K white-noise fields, blurred with an sd of `size` pixels."""
    rng = np.random.default_rng(rng)
    labels = np.zeros(shape, np.min_scalar_type(n_classes - 1))
    best = np.full(shape, -np.inf, np.float32)
    for k in range(n_classes):
        field = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), size)
        labels[field > best] = k
        np.maximum(best, field, out=best)
    return labels


def potts(
    shape: tuple[int, ...],
    n_classes: int = 2,
    beta: float = 0.35,
    rng: Seed = 0,
    *,
    neighbours: int | None = None,
    sweeps: int = 100,
    wrap: bool = False,
) -> Labels:
    """Return classes 0 to K - 1 drawn from the Potts prior, by `sweeps` of Swendsen and Wang's algorithm.

    One class takes over above a critical `beta`: log(1 + √K) for 4 neighbours, and less for more.
    `neighbours` is as for `Morphology`, and `wrap` makes every axis periodic.
    """
    # Imported here, so that the other scenes need no compiler.
    from bayesmorph.core.neighbourhoods import neighbourhood_size
    from bayesmorph.methods.shared.potts import potts_draws

    if len(shape) not in (2, 3) or min(*shape, n_classes, sweeps) < 1 or not beta >= 0:
        raise ValueError(
            "potts needs 2 or 3 axes, at least one pixel, class and sweep, and a beta of 0 or more"
        )
    z, y, x = shape if len(shape) == 3 else (1, *shape)
    size = neighbourhood_size(neighbours, len(shape))
    draws = potts_draws((z, y, x), n_classes, size, beta, wrap, np.random.default_rng(rng))
    labels, _ = next(itertools.islice(draws, sweeps - 1, None))
    return labels.reshape(shape).astype(np.min_scalar_type(n_classes - 1))


def with_lines(labels: Labels, rng: Seed = 0, *, length: int = 120, pixels_per_line: int = 8192) -> Labels:
    """Return a copy crossed by straight lines one pixel wide, each of one class and at any angle."""
    rng = np.random.default_rng(rng)
    classes = int(labels.max()) + 1
    drawn = labels.copy()
    for _ in range(math.ceil(labels.size / pixels_per_line)):
        direction = rng.normal(size=labels.ndim)
        steps = (np.arange(length) - length // 2)[:, None] * direction / np.abs(direction).max()
        line = np.floor(rng.uniform(0, labels.shape) + steps).astype(int)
        is_inside = ((line >= 0) & (line < labels.shape)).all(axis=1)
        drawn[tuple(line[is_inside].T)] = rng.integers(classes)
    return drawn


def flip(labels: Labels, p: float, rng: Seed = 0) -> Labels:
    """Return a copy with channel noise: with probability `p`, a pixel takes one of the other classes."""
    rng = np.random.default_rng(rng)
    classes = max(2, int(labels.max()) + 1)
    hit = rng.random(labels.shape, np.float32) < p
    noisy = labels.copy()
    noisy[hit] = (labels[hit] + rng.integers(1, classes, np.count_nonzero(hit))) % classes
    return noisy


def add_noise(labels: Labels, sd: float, rng: Seed = 0) -> NDArray[np.float32]:
    """Return a grey image: each pixel's class plus Gaussian noise."""
    noise = np.random.default_rng(rng).standard_normal(labels.shape, np.float32)
    grey: NDArray[np.float32] = np.add(labels, np.float32(sd) * noise, dtype=np.float32)
    return grey
