"""Quick tests of whether a proposal's classes are constant but for noise, so that EM is worth its time."""

import numpy as np

from bayesmorph.core.sample import spread
from bayesmorph.kernels.classes import residuals
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto import constants as c
from bayesmorph.methods.auto.choice import Proposal
from bayesmorph.methods.auto.proposals import Proposer
from bayesmorph.methods.auto.spaces import Space
from bayesmorph.methods.shared.clusters import nearest
from bayesmorph.methods.shared.feature_sample import FeatureSample, calm_correlation
from bayesmorph.methods.shared.separation import Separation


def looks_white(sample: FeatureSample) -> bool:
    """Whether pixels two apart differ little more than neighbours do."""
    return sample.noise_at(2) <= c.WHITE * sample.noise


def _plain_classes(proposer: Proposer, start: Proposal) -> tuple[Space, Separation]:
    """The space that EM would work in, and the proposal's classes there."""
    if start.space.shading or start.space is proposer.plain:
        return start.space, start.separation
    return proposer.plain, Separation(proposer.plain.points, start.clusters.ids, start.classes)


def may_be_white(proposer: Proposer, start: Proposal) -> bool:
    """A blur removes most of white noise, so little of the classes' spread may be left after it."""
    if not looks_white(proposer.sample):
        return False
    space, classes = _plain_classes(proposer, start)
    left = nearest(space.points, classes.means)[1]
    return bool(np.count_nonzero(left > c.LEFT_BY_BLUR * proposer.sample.noise) < len(left) / 2)


def has_constant_classes(proposer: Proposer, start: Proposal) -> bool:
    """Whether what the classes leave has no correlation beyond a few pixels."""
    (space, classes), sites = _plain_classes(proposer, start), proposer.sites
    distance = c.FAR * max(sites.smoothing, 1)
    firsts, seconds = (ends[spread(c.PAIRS, len(ends))] for ends in sites.neighbours(distance))
    first, second = space.points.take(firsts, axis=1), space.points.take(seconds, axis=1)
    if _far_correlation(first, second, classes.means) > c.CONSTANT:
        return False
    if sites.image.shape[2] < 2 * distance * sites.mosaic.grid[2]:
        return True
    # The sites of a large image lie so far apart that most scenery passes.
    twins = sites.twins(space.features, space.shading, round(distance))
    return _far_correlation(*twins, classes.means) < c.CONSTANT


def _far_correlation(first: Array, second: Array, means: Array) -> float:
    """Of the residuals at those pairs of blurred (features, n) points whose ends have one class."""
    ids, others = nearest(first, means)[0], nearest(second, means)[0]
    same = np.flatnonzero(ids == others)
    return calm_correlation(*(residuals(end, ids, means).take(same, axis=1) for end in (first, second)))
