import numpy as np
import pytest
from naive import clustering as naive
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from bayesmorph.kernels import agglomeration, kmeans
from bayesmorph.models.agglomeration import tree_groups


def points_in(bands, n):
    return np.random.default_rng(n).normal(size=(bands, n)).astype("f4")


def test_lloyd_equals_the_textbook_iteration():
    points, counts = points_in(3, 300), np.arange(300, dtype="f4") % 4
    centres = points.T[:4].astype(float, order="C")
    owners, error, moved = naive.lloyd(points, counts, centres, 3)
    found = kmeans.lloyd(points, counts, centres, 3)
    np.testing.assert_array_equal(found[0], owners)
    assert found[1] == pytest.approx(error, rel=1e-5)
    np.testing.assert_allclose(centres, moved, atol=1e-5)


def test_centres_are_drawn_by_squared_distance_and_the_best_is_kept():
    points, counts = points_in(2, 101), np.arange(101, dtype="f4") % 3
    draws, nearest, expected = np.random.default_rng(0).random((5, 3)), np.full(101, 1e25), []
    for uniforms in draws:
        mass = np.cumsum(counts * nearest)
        picks = np.searchsorted(mass, uniforms * mass[-1], "right")
        after = np.minimum(nearest, cdist(points.T[picks], points.T, "sqeuclidean"))
        best = np.argmin(after @ counts)
        nearest, expected = after[best], [*expected, points[:, picks[best]]]
    np.testing.assert_array_equal(kmeans.spread_centres(points, counts, draws), expected)


def test_the_spanning_tree_equals_scipy():
    points = points_in(4, 150)
    order, parents, lengths = np.empty(150, int), np.empty(150, int), np.empty(150, "f4")
    agglomeration.spanning_tree(points, order, parents, lengths)
    tree = minimum_spanning_tree(cdist(points.T, points.T))
    assert {frozenset((i, parents[i])) for i in order[1:]} == set(
        map(frozenset, zip(*tree.nonzero(), strict=True))
    )
    np.testing.assert_allclose(np.sort(lengths[1:]), np.sort(tree.data) ** 2, rtol=1e-5)


def test_tree_groups_never_span_a_gap():
    points, far = points_in(2, 200), np.arange(200) % 3 == 0
    points[0, far] += 50
    groups = tree_groups(points, 10, 1)
    assert not set(groups[far]) & set(groups[~far])
    assert 8 < groups.max() <= 22


@pytest.mark.parametrize(("bands", "classes"), [(1, 2), (3, 4)])
def test_merging_equals_greedy_search_of_the_classification_likelihood(bands, classes):
    points, ridge, owners = points_in(bands, 20), np.linspace(0.05, 0.1, bands), np.empty(20, int)
    agglomeration.merge(np.ascontiguousarray(naive.moments(points, np.eye(20))), ridge, classes, owners)
    found = {frozenset(np.flatnonzero(owners == owner).tolist()) for owner in owners}
    assert found == naive.agglomerate(points, ridge, classes)
