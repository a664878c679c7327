import numpy as np
import pytest

from bayesmorph.core.neighbourhoods import Border, Bordered, offsets


@pytest.mark.parametrize(("shape", "size"), [((1, 4, 5), 4), ((1, 1, 3), 8), ((3, 4, 5), 6), ((2, 1, 3), 26)])
def test_flat_offsets_lead_to_the_neighbours(shape, size):
    ids = np.arange(1, np.prod(shape) + 1, dtype="u1").reshape(shape)
    bordered, padded = Bordered.of(ids, size), np.pad(ids, 1)
    places = bordered.inside(np.arange(bordered.length))
    assert places.min() == bordered.margin
    for offset, step in zip(bordered.offsets, offsets(size), strict=True):
        expected = np.roll(padded, np.negative(step), (0, 1, 2))[1:-1, 1:-1, 1:-1]
        np.testing.assert_array_equal(bordered.flat[places + offset], expected)


@pytest.mark.parametrize(("shape", "ndim"), [((1, 4, 5), 2), ((3, 1, 5), 3)])
def test_the_border_is_everything_but_the_pixels(shape, ndim):
    border = Border(shape, ndim)
    planes = np.ones((2, border.length))
    border.fill_border(planes, 0)
    assert planes.sum() == border.inside(planes).sum() == 2 * np.prod(shape)
