import numpy as np
import pytest

from bayesmorph.features.sample import FeatureSample
from bayesmorph.features.transforms import Features
from bayesmorph.grid.image import Window, whole


@pytest.mark.parametrize("lag", [1, 2, 4])
@pytest.mark.parametrize("shape", [(1, 9, 11), (5, 3, 8), (1, 1, 1)])
def test_pairs_lie_around_their_sites_along_each_axis_in_turn(shape, lag):
    valid = np.random.default_rng(0).random(shape) < 0.8
    sites, axes, expected = np.flatnonzero(valid), np.flatnonzero(np.array(shape) > lag), []
    for number, site in enumerate(sites if len(axes) else ()):
        step = np.eye(3, dtype=int)[axes[number % len(axes)]]
        first = np.unravel_index(site, shape) - lag // 2 * step
        ends = np.array([first, first + lag * step])
        if (ends >= 0).all() and (ends < shape).all() and valid[*ends.T].all():
            expected.append((*np.ravel_multi_index(ends.T, shape), number))
    window = Window(np.zeros((1, *shape), "f4"), valid, whole(shape))
    sample = FeatureSample.of(window, 3, Features((), np.zeros(1), np.ones(1), np.ones(1)), sites)
    assert list(zip(*sample.pairs(lag), strict=True)) == expected
