import numpy as np
from scipy.interpolate import RegularGridInterpolator

from bayesmorph.kernels import pyramid


def test_a_field_is_interpolated_between_the_centres_of_its_cells():
    grid, shape = np.random.default_rng(0).random((2, 3, 4), "f4"), (6, 15, 28)
    centres = [(np.arange(cells) + 0.5) * n / cells - 0.5 for cells, n in zip(grid.shape, shape, strict=True)]
    field = RegularGridInterpolator(centres, grid.astype(float), bounds_error=False, fill_value=None)
    whole_field = field(np.moveaxis(np.indices(shape), 0, -1))
    pyramid.subtract_field(
        patches := np.zeros((4, 5, 20), "f4"), grid, shape, np.array([[0, 0, 0], [2, 10, 18]]), 10
    )
    np.testing.assert_allclose(
        -patches, np.dstack([whole_field[:4, :5, :10], whole_field[2:, 10:, 18:]]), atol=1e-5
    )
