import dask.array as da
import numpy as np
import pytest

from bayesmorph.core import crossings
from bayesmorph.core.image import Image
from bayesmorph.core.mosaic import SITES, draw_mosaic, jittered
from bayesmorph.core.surfaces import Blur
from bayesmorph.core.windows import Wrapped

VALUES = np.random.default_rng(0).random((9, 40, 50))


def stored_apart(array):
    return np.moveaxis(np.moveaxis(array, -1, 0).copy(), 0, -1)


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.asfortranarray,
        stored_apart,
        lambda a: a[::-1].copy()[::-1],
        Wrapped,
        lambda a: da.from_array(a, 7),
    ],
)
@pytest.mark.parametrize("whole", [(), (0,), (2,), (0, 1, 2)])
def test_crossings_equal_numpys(form, whole, monkeypatch):
    monkeypatch.setattr(crossings, "VALUES_IN_A_READ", 100)
    lists = [np.arange(n) if axis in whole else jittered(n // 3, n) for axis, n in enumerate(VALUES.shape)]
    np.testing.assert_array_equal(crossings.crossings(form(VALUES), lists), VALUES[np.ix_(*lists)])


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


@pytest.mark.parametrize("grid", [(1, 30, 20), (1, 500, 1), (9, 2, 25)])
@pytest.mark.parametrize("wraps", [False, True])
def test_the_blur_of_a_grid_is_a_gaussian(grid, wraps):
    values, expected = np.random.default_rng(0).random((2, *grid), "f4"), []
    for cell in np.ndindex(grid):
        apart = np.abs(np.indices(grid) - np.reshape(cell, (3, 1, 1, 1)))
        apart[1] = np.minimum(apart[1], grid[1] - apart[1]) if wraps and grid[1] > 2 else apart[1]
        expected.append((values * np.exp(-0.5 * np.square(apart / 1.5).sum(axis=0))).sum(axis=(1, 2, 3)))
    found = Blur(grid, [1.5] * 3, [False, wraps and grid[1] > 2, False])(values.reshape(2, -1))
    np.testing.assert_allclose(found.T, expected, rtol=1e-3)


def test_a_mosaic_finds_islands_in_a_mask():
    image, used = np.arange(4e6).reshape(2000, 2000), np.zeros((2000, 2000), bool)
    used[3:6, 5:9] = used[1500:1503, 1900:1903] = True
    mosaic = draw_mosaic(Image(image, masks=(used,)), 1.0, np.flatnonzero(used))
    np.testing.assert_array_equal(mosaic.window.at(mosaic.pixels)[0], np.flatnonzero(used))
