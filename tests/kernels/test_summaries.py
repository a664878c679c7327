import numpy as np
import pytest
from scipy import stats

from bayesmorph.core.image import Window, whole
from bayesmorph.kernels import summaries
from bayesmorph.methods.shared.feature_sample import FeatureSample
from bayesmorph.methods.shared.features import Features


@pytest.mark.parametrize("n", [2, 31, 5000])
def test_variance_and_skewness_follow_their_formulas_far_from_zero(n):
    points = (np.random.default_rng(0).gamma([[1], [9]], size=(2, n)) * [[-1], [1]] + 1000).astype("f4")
    variance, skewness = summaries.variance_and_skewness(points)
    assert variance == pytest.approx(points.var(axis=1, dtype=float).sum(), rel=1e-4)
    assert skewness == pytest.approx(np.abs(stats.skew(points.astype(float), axis=1)).max(), abs=1e-2)


@pytest.mark.parametrize("n", [0, 1, 999])
def test_a_constant_has_no_variance_or_skewness(n):
    assert summaries.variance_and_skewness(np.full((2, n), 0.1, "f4")) == (0, 0)


def test_peaks_stand_clear_of_both_neighbours():
    points, places = np.random.default_rng(0).normal(size=(2, 64)).astype("f4"), np.r_[0:49:2, 49]
    around = [(row[at], row[[at - 1, at + 1]]) for row in points for at in places[1:-1]]
    expected = sum(here > sides.max() + 0.5 or here < sides.min() - 0.5 for here, sides in around)
    assert summaries.count_peaks(points, places, 50, 0.5) == expected > 0


@pytest.mark.parametrize(
    ("band", "centre", "width", "rounding"),
    [
        (np.arange(100), 50, 95, 1),
        (np.r_[np.arange(90), np.full(10, 1e9)], 50, 40 * 59, 1),  # wild values
        (np.r_[np.zeros(99), 8], 0, 8, 8 / 16),  # a rare second value, whose gap is no rounding
        (np.full(100, -3), -3, 3, 3 / 16),
        (np.zeros(1), 0, 1, 1 / 16),
    ],
)
def test_a_band_is_scaled_by_its_bulk(band, centre, width, rounding):
    found = np.ravel(summaries.scaling(band[None].astype(float)))
    assert found == pytest.approx([centre, 4 / width, max((rounding * 4 / width) ** 2 / 12, 1e-6)])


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


@pytest.mark.parametrize("features", [1, 3, 12])
def test_the_leading_axis_is_the_first_eigenvector(features):
    rng = np.random.default_rng(features)
    scatter = np.atleast_2d(np.cov(rng.normal(size=(features, 200)) + 2 * rng.normal(size=200)))
    expected = np.linalg.eigh(scatter)[1][:, -1]
    np.testing.assert_allclose(summaries.leading_axis(scatter), expected * np.sign(expected.sum()), atol=1e-6)
