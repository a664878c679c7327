import numpy as np
import pytest

from bayesmorph.core.image import Image
from bayesmorph.core.sample import draw_patches, sample_pixels, used_pixels


def numbered(shape):
    """Each pixel holds its own flat place."""
    return np.arange(np.prod(shape), dtype="f4").reshape(shape)


@pytest.mark.parametrize("shape", [(300, 401), (30, 40, 51), (1, 90_000)])
def test_sampled_pixels_are_those_at_their_places(shape):
    found = sample_pixels(Image(numbered(shape)), 1000)
    assert 500 < len(found.places) < 2000
    np.testing.assert_array_equal(found.values[0], found.places)


def test_pixels_that_the_lattice_misses_are_searched_for():
    used = np.zeros((300, 400), bool)
    used[0, 7:10] = True
    found = used_pixels(Image(numbered(used.shape), masks=(used,)), 100)
    assert found.places.tolist() == found.values[0].tolist() == [7, 8, 9]


@pytest.mark.parametrize("shape", [(300, 401), (30, 40, 51)])
def test_patches_hold_the_pixels_at_their_corners(shape):
    image = Image(numbered(shape))
    sample = draw_patches(image, sample_pixels(image, 1000).places, 4000, 10, extra=[0])
    z, y, x = sample.patch
    whole = image.data.reshape(image.shape)
    expected = [whole[k : k + z, j : j + y, i : i + x] for k, j, i in sample.corners]
    assert sample.corners[-1].tolist() == [0, 0, 0]
    np.testing.assert_array_equal(sample.window.pixels()[0], np.dstack(expected).ravel())
