import numpy as np
import pytest

from bayesmorph.core.image import Window, whole
from bayesmorph.methods.shared.feature_sample import FeatureSample
from bayesmorph.methods.shared.features import Features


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


@pytest.mark.parametrize("share", [0.8, 1])
@pytest.mark.parametrize("shape", [(1, 19, 11), (7, 9, 8), (1, 1, 40), (1, 40, 1)])
def test_blurring_only_the_rows_of_sites_gives_the_same_as_all_rows(shape, share):
    rng = np.random.default_rng(0)
    valid = rng.random(shape) < share
    sites = np.flatnonzero(valid & (rng.random(shape) < 0.1))
    window = Window(rng.random((2, *shape), "f4"), None if share == 1 else valid, whole(shape))
    features = Features((), np.zeros(2), np.ones(2), np.ones(2))
    sample = FeatureSample.of(window, 2 + (shape[0] > 1), features, sites)
    assert len(sites)
    np.testing.assert_allclose(sample.blurred_sites(1.2), sample.smoothed(1.2).at_sites, rtol=1e-6)
