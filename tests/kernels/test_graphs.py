import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bayesmorph.kernels.graphs import follow_rings, groups_of


@pytest.mark.parametrize("count", [0, 30, 90, 400])
def test_groups_are_scipys(count):
    links = np.random.default_rng(count).integers(0, 200, (2, count))
    graph = coo_array((np.ones(count), tuple(links)), shape=(200, 200))
    expected = connected_components(graph, directed=False)[1]
    np.testing.assert_array_equal(groups_of(np.array_split(links, 3, axis=1), 200), expected)


def test_each_ring_starts_at_its_lowest_item():
    order, rings = follow_rings(np.array([4, 1, 5, 0, 3, 2]))
    assert order.tolist() == [0, 4, 3, 1, 2, 5]
    assert rings.tolist() == [0, 0, 0, 1, 2, 2]
