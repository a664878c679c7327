import numpy as np
import pytest
from scipy import ndimage
from scipy.interpolate import RegularGridInterpolator

from bayesmorph.core.cells import Blur, greatest, interpolate, pool_differences, pooled
from bayesmorph.core.image import whole
from bayesmorph.kernels.cells import subtract_field
from bayesmorph.methods.shared.texture import directions


def naive_pooled(image, cell, step):
    sums, counts = np.zeros((2, *(-(np.array(image.shape) // np.negative(cell)))))
    for at in np.ndindex(image.shape):
        other = np.add(at, step)
        if (other >= 0).all() and (other < image.shape).all():
            value = abs(image[at] - image[tuple(other)]) if any(step) else image[at]
            if not np.isnan(value):
                sums[tuple(np.array(at) // cell)] += value
                counts[tuple(np.array(at) // cell)] += 1
    return sums / np.where(counts, counts, np.nan)


@pytest.mark.parametrize(
    ("shape", "cell"),
    [((1, 19, 37), (1, 8, 8)), ((5, 6, 7), (2, 4, 1)), ((1, 9, 1), (1, 2, 2)), ((1, 3, 200), (1, 2, 128))],
)
def test_cells_hold_the_means_of_what_is_not_masked(shape, cell):
    rng = np.random.default_rng(0)
    image = np.where(rng.random(shape) < 0.3, np.nan, rng.normal(size=shape)).astype("f4")
    means = pooled(image, cell)
    np.testing.assert_allclose(means, naive_pooled(image, cell, (0, 0, 0)), atol=1e-5)
    steps = np.array(directions(3))
    pool_differences(image, cell, steps, found := np.empty((len(steps), *means.shape), "f4"))
    np.testing.assert_allclose(found, [naive_pooled(image, cell, step) for step in steps], atol=1e-5)


def test_the_greatest_grid_is_that_of_the_interpolation():
    grids, bands = np.random.default_rng(0).random((3, 3, 4, 5), "f4"), np.empty((3, 6, 16, 37), "f4")
    interpolate(grids, (2, 4, 8), bands)
    box = np.s_[1:5, 3:16, 2:35]
    greatest(grids, (2, 4, 8), box, ids := np.empty((4, 13, 33), "u1"))
    np.testing.assert_array_equal(ids, bands.argmax(axis=0)[box] + 1)


@pytest.mark.parametrize(
    ("cells", "cell"), [((1, 14, 15), (1, 8, 8)), ((5, 9, 8), (4, 4, 4)), ((1, 9, 50), (1, 8, 1))]
)
def test_the_greatest_grid_is_right_where_most_cells_agree(cells, cell):
    grids = ndimage.gaussian_filter(
        np.random.default_rng(0).random((3, *cells), "f4"), (0, 2, 2, 2), mode="wrap"
    )
    interpolate(grids, cell, bands := np.empty((3, *np.multiply(cells, cell)), "f4"))
    greatest(grids, cell, whole(bands.shape[1:]), ids := np.empty(bands.shape[1:], "u1"))
    np.testing.assert_array_equal(ids, bands.argmax(axis=0) + 1)


def test_a_near_tie_goes_the_same_way_wherever_a_box_starts():
    grids = np.random.default_rng(0).random((3, 1, 9, 40), "f4") + 1
    grids[1] = np.nextafter(grids[0], np.float32(9))
    grids[2] = np.arange(40) % 5 * -9.0 + 3
    greatest(grids, (1, 8, 8), whole((1, 72, 320)), ids := np.empty((1, 72, 320), "u1"))
    greatest(grids, (1, 8, 8), np.s_[0:1, 3:72, 7:320], part := np.empty((1, 69, 313), "u1"))
    np.testing.assert_array_equal(part, ids[:, 3:, 7:])


def test_interpolation_runs_through_the_centres_of_the_cells():
    grids, bands = np.random.default_rng(0).random((1, 3, 4, 5), "f4"), np.empty((1, 6, 16, 37), "f4")
    interpolate(grids, (2, 4, 8), bands)
    places = (np.indices(bands.shape[1:]) + 0.5) / np.reshape((2, 4, 8), (3, 1, 1, 1)) - 0.5
    inside = np.s_[1:-1, 2:-2, 4:-1]
    np.testing.assert_allclose(
        bands[0][inside], ndimage.map_coordinates(grids[0], places, order=1)[inside], 1e-5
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


def test_a_field_is_interpolated_between_the_centres_of_its_cells():
    grid, shape = np.random.default_rng(0).random((2, 3, 4), "f4"), (6, 15, 28)
    centres = [(np.arange(cells) + 0.5) * n / cells - 0.5 for cells, n in zip(grid.shape, shape, strict=True)]
    field = RegularGridInterpolator(centres, grid.astype(float), bounds_error=False, fill_value=None)
    whole_field = field(np.moveaxis(np.indices(shape), 0, -1))
    subtract_field(patches := np.zeros((4, 5, 20), "f4"), grid, shape, np.array([[0, 0, 0], [2, 10, 18]]), 10)
    np.testing.assert_allclose(
        -patches, np.dstack([whole_field[:4, :5, :10], whole_field[2:, 10:, 18:]]), atol=1e-5
    )
