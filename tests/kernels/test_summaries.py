import numpy as np
import pytest
from scipy import stats

from bayesmorph.kernels import summaries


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
