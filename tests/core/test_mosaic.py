import numpy as np
import pytest

from bayesmorph.core.image import Image
from bayesmorph.core.mosaic import SITES, draw_mosaic, jittered


@pytest.mark.parametrize(("count", "length"), [(96, 1001), (95, 4096), (96, 100), (7, 7), (1, 1)])
def test_sites_are_distinct_and_symmetric(count, length):
    sites = jittered(count, length)
    assert (np.diff(sites) > 0).all() and np.abs(sites + sites[::-1] - (length - 1)).max() <= 1


@pytest.mark.parametrize("period", [2, 3, 5, 10, 11, 16])
def test_sites_meet_every_phase_of_a_period(period):
    assert len(np.unique(jittered(96, 96 * period) % period)) >= 0.9 * period


@pytest.mark.parametrize("shape", [(10**6, 1), (1, 10**6), (10**5, 3), (10**5, 2, 2)])
def test_a_thin_image_gets_no_more_sites_than_another(shape):
    assert len(draw_mosaic(Image(np.zeros(shape, "u1")), 1.0, np.arange(9)).cells) == pytest.approx(
        SITES, rel=0.1
    )


def test_a_mosaic_finds_islands_in_a_mask():
    image, used = np.arange(4e6).reshape(2000, 2000), np.zeros((2000, 2000), bool)
    used[3:6, 5:9] = used[1500:1503, 1900:1903] = True
    mosaic = draw_mosaic(Image(image, masks=(used,)), 1.0, np.flatnonzero(used))
    np.testing.assert_array_equal(mosaic.window.at(mosaic.pixels)[0], np.flatnonzero(used))
