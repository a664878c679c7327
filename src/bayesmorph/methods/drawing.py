"""Drawing the patches that a hidden Potts field is fitted on."""

import math
from dataclasses import replace

import numpy as np

from bayesmorph.grid.sample import spread
from bayesmorph.kernels import kmeans
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.base import Measurements
from bayesmorph.models.features import pad
from bayesmorph.models.view import View

SAMPLE_PIXELS = {2: 76_800, 3: 98_304}
PATCHES = {2: 192, 3: 56}
LANDMARKS = 16


def draw_view(problem: Measurements) -> View:
    """Patches from all over the image, made to agree with the survey, which sees far more places.

    Patches are added where the survey met values that they lack. Then the probed pixels are drawn again,
    so that each range of values has the share that it has in the survey.
    """
    ndim, rng = problem.image.ndim, problem.generator()
    # Many bands cost more, and tell more, for each pixel.
    pixels = SAMPLE_PIXELS[ndim] // (2 if len(problem.features.floor) > 4 else 1)
    view = View.of(problem.patches(pixels, PATCHES[ndim]), ndim, problem.features)
    if view.sample.patch == problem.image.shape:
        return view
    surveyed, landmarks = problem.points, _landmarks(view.probed, rng)
    strata, remoteness = _nearest(surveyed, landmarks)
    own_strata, own_remoteness = _nearest(view.probed, landmarks)
    novel = np.flatnonzero(remoteness > 3 * own_remoteness.max() + 1e-3)
    if len(novel) >= 3:
        novel = novel[spread(math.ceil(PATCHES[ndim] * len(novel) / len(strata)) + 2, len(novel))]
        patches = problem.patches(pixels, PATCHES[ndim], problem.survey.places[novel].tolist())
        view = View.of(patches, ndim, problem.features)
        landmarks = np.vstack([landmarks, surveyed[:, novel].T])
        strata, own_strata = (_nearest(points, landmarks)[0] for points in (surveyed, view.probed))
    wanted, held = (np.bincount(each, minlength=len(landmarks)) for each in (strata, own_strata))
    mass = np.cumsum((wanted / np.maximum(held, 1))[own_strata])
    drawn = np.searchsorted(mass, (np.arange(len(mass)) + 0.5) * (mass[-1] / len(mass)))
    return replace(view, probes=replace(view.probes, pixels=view.probes.pixels[drawn]))


def _nearest(points: Array, landmarks: Array) -> tuple[Array, Array]:
    owners, distances = kmeans.nearest(pad(points), landmarks)
    return owners[: points.shape[1]], distances[: points.shape[1]]


def _landmarks(points: Array, rng: np.random.Generator) -> Array:
    """Some of the points, from every cluster and tail."""
    some = points[:, :: 1 + points.shape[1] // 2048]
    return kmeans.spread_centres(pad(some), pad(np.ones(some.shape[1])), rng.random((LANDMARKS, 1)))
