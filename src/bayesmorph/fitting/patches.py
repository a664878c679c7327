"""Drawing the patches that a hidden Potts field is fitted on."""

import math
from dataclasses import replace

import numpy as np

from bayesmorph.features.sample import FeatureSample
from bayesmorph.fitting.contract import Measurements
from bayesmorph.grid.image import Window
from bayesmorph.grid.points import ones
from bayesmorph.grid.sample import spread
from bayesmorph.kernels import kmeans
from bayesmorph.kernels.compiler import Array
from bayesmorph.stats.clusters import nearest

SAMPLE_PIXELS = {2: 76_800, 3: 98_304}
PATCHES = {2: 192, 3: 56}
LANDMARKS = 16
PROBES = 16_384


def probes(window: Window) -> Array:
    """The used pixels of some patches at which statistics are taken."""
    used = np.flatnonzero(window.used)
    return used[spread(PROBES if len(window.values) == 1 else PROBES // 2, len(used))]


def draw_feature_sample(problem: Measurements) -> FeatureSample:
    """Patches from all over the image, made to agree with the survey, which sees far more places.

    Patches are added where the survey met values that they lack. Then the probed pixels are drawn again,
    so that each range of values has the share that it has in the survey.
    """
    ndim, rng = problem.image.ndim, problem.generator()
    # Many bands cost more, and tell more, for each pixel.
    pixels = SAMPLE_PIXELS[ndim] // (2 if len(problem.features.floor) > 4 else 1)
    window = problem.patches(pixels, PATCHES[ndim]).window
    sample = FeatureSample.of(window, ndim, problem.features, probes(window))
    if window.shape == problem.image.shape:
        return sample
    sampled, landmarks = problem.points, _landmarks(sample.at_sites, rng)
    strata, remoteness = nearest(sampled, landmarks)
    own_strata, own_remoteness = nearest(sample.at_sites, landmarks)
    novel = np.flatnonzero(remoteness > 3 * own_remoteness.max() + 1e-3)
    if len(novel) >= 3:
        novel = novel[spread(math.ceil(PATCHES[ndim] * len(novel) / len(strata)) + 2, len(novel))]
        patches = problem.patches(pixels, PATCHES[ndim], problem.pixels.places[novel].tolist())
        sample = FeatureSample.of(patches.window, ndim, problem.features, probes(patches.window))
        landmarks = np.vstack([landmarks, sampled[:, novel].T])
        strata, own_strata = (nearest(points, landmarks)[0] for points in (sampled, sample.at_sites))
    wanted, held = (np.bincount(each, minlength=len(landmarks)) for each in (strata, own_strata))
    mass = np.cumsum((wanted / np.maximum(held, 1))[own_strata])
    drawn = np.searchsorted(mass, (np.arange(len(mass)) + 0.5) * (mass[-1] / len(mass)))
    return replace(sample, sites=sample.sites[drawn], _pairs={})


def _landmarks(points: Array, rng: np.random.Generator) -> Array:
    """Some of the points, from every cluster and tail."""
    some = np.ascontiguousarray(points[:, :: 1 + points.shape[1] // 2048])
    return kmeans.spread_centres(some, ones(some.shape[1]), rng.random((LANDMARKS, 1)))
