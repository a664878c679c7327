import numpy as np
import pytest
from naive import clustering as naive
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from bayesmorph.grid.points import pad
from bayesmorph.kernels import agglomeration, kmeans
from bayesmorph.stats.agglomeration import tree_groups


def points_in(bands, n):
    return np.random.default_rng(n).normal(size=(bands, n)).astype("f4")


def test_lloyd_equals_the_textbook_iteration():
    points, counts = points_in(3, 320), np.arange(320, dtype="f4") % 4
    centres = points.T[:4].astype(float, order="C")
    owners, error, moved = naive.lloyd(points, counts, centres, 3)
    found = kmeans.lloyd(points, counts, centres, 3)
    np.testing.assert_array_equal(found[0], owners)
    assert found[1] == pytest.approx(error, rel=1e-5)
    np.testing.assert_allclose(centres, moved, atol=1e-5)


def test_centres_are_drawn_by_squared_distance_and_the_best_is_kept():
    points, counts = points_in(2, 128), np.arange(128, dtype="f4") % 3
    draws, nearest, expected = np.random.default_rng(0).random((5, 3)), np.full(128, 1e25), []
    for uniforms in draws:
        mass = np.cumsum(counts * nearest)
        picks = np.searchsorted(mass, uniforms * mass[-1], "right")
        after = np.minimum(nearest, cdist(points.T[picks], points.T, "sqeuclidean"))
        best = np.argmin(after @ counts)
        nearest, expected = after[best], [*expected, points[:, picks[best]]]
    np.testing.assert_array_equal(kmeans.spread_centres(points, counts, draws), expected)


def test_points_less_their_cells_field_go_to_the_nearest_centre():
    points, field, centres = points_in(2, 99), points_in(2, 5), points_in(3, 2).astype(float)
    cells = np.arange(99, dtype="u4") % 5
    corrected = (points - field[:, cells]).T
    distances = cdist(corrected, centres, "sqeuclidean")
    owns = distances.argmin(axis=1) == np.arange(3)[:, None]
    members, sums, error = kmeans.members_by_cell(pad(points), cells, field, centres)
    np.testing.assert_array_equal(members, owns @ np.eye(5)[cells])
    np.testing.assert_allclose(sums, owns @ corrected, rtol=1e-4)
    assert error == pytest.approx(distances.min(axis=1).sum(), rel=1e-5)


def test_the_spanning_tree_equals_scipy():
    points = points_in(4, 150)
    order, parents, lengths = np.empty(150, int), np.empty(150, int), np.empty(150, "f4")
    agglomeration.spanning_tree(pad(points), order, parents, lengths)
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
