import numpy as np
import pytest
from naive import fields as naive

from bayesmorph.core.smoothing import radii, smooth
from bayesmorph.kernels.filters import STRIP


@pytest.mark.parametrize(
    ("shape", "ndim"),
    [((1, 30, 41), 2), ((1, 2, 3), 2), ((1, 9, 16), 2), ((1, 7, STRIP + 1), 2), ((9, 12, 20), 3)],
)
@pytest.mark.parametrize("share", [0.7, 1])
@pytest.mark.parametrize("sigma", [0.8, 1.2, 3.0])
def test_smoothing_is_the_weighted_mean_of_used_pixels(shape, ndim, share, sigma):
    rng = np.random.default_rng(0)
    image, valid, spacing = rng.random(shape, "f4"), rng.random(shape) < share, (2, 1, 1)
    expected = naive.smooth(image, valid, (sigma / 2 * (ndim - 2), sigma, sigma), radii(sigma, spacing, ndim))
    smoothed = np.empty_like(image)
    smooth(image[None], None if share == 1 else valid, sigma, spacing, ndim, smoothed[None])
    np.testing.assert_allclose(smoothed[valid], expected[valid], rtol=1e-5)


def test_a_row_is_smoothed_to_the_same_bits_wherever_the_window_ends():
    image = np.random.default_rng(0).random((1, 1, 20, 100), "f4")
    part = np.ascontiguousarray(image[..., 3:12, 7:60])
    smooth(image, None, 0.9, (1, 1, 1), 2, whole := np.empty_like(image))
    smooth(part, None, 0.9, (1, 1, 1), 2, found := np.empty_like(part))
    np.testing.assert_array_equal(found[..., 2:-2, 2:-2], whole[..., 5:10, 9:58])


def width_of_a_blurred_point(sigma, spacing=(1.0, 1.0, 1.0), max_radius=None):
    """The standard deviation along y and x, in pixels."""
    point = np.zeros((1, 1, 61, 61), "f4")
    point[0, 0, 30, 30] = 1
    blurred = np.empty_like(point)
    smooth(point, None, sigma, spacing, 2, blurred, max_radius=max_radius)
    squares = np.arange(-30, 31) ** 2
    return [np.sqrt(blurred[0, 0].sum(axis=axis) @ squares) for axis in (1, 0)]


@pytest.mark.parametrize("sigma", [0.6, 1, 1.5, 2, 2.1, 3, 4])
def test_a_blur_is_as_wide_as_asked(sigma):
    tolerance = 0.08 if sigma <= 2 else 0.02
    assert width_of_a_blurred_point(sigma) == pytest.approx([sigma, sigma], rel=tolerance)


def test_a_blur_is_as_wide_along_long_pixels():
    assert width_of_a_blurred_point(4, (1.0, 1.6, 1.0)) == pytest.approx([2.5, 4], rel=0.02)


def test_a_largest_radius_cuts_a_blur_off():
    assert width_of_a_blurred_point(4, max_radius=4) == pytest.approx([2.37, 2.37], abs=0.01)
