import itertools

import numpy as np
import pytest
from naive import clustering as naive
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from bayesmorph.grid.points import pad
from bayesmorph.kernels import agglomeration, classes, kmeans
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


@pytest.mark.parametrize("k", [1, 2, 4, 9, 11])
def test_the_best_cuts_equal_a_search_of_all(k):
    values, counts = np.sort(points_in(1, 9)[0]), np.arange(1, 10, dtype="f4")

    def error(centres):
        return counts @ np.square(values[:, None] - np.ravel(centres)).min(axis=1)

    splits = (np.split(np.arange(9), cuts) for cuts in itertools.combinations(range(1, 9), min(k, 9) - 1))
    least = min(error([np.average(values[part], weights=counts[part]) for part in each]) for each in splits)
    assert error(kmeans.best_cuts(values, counts, k)) == pytest.approx(least, abs=1e-5)


def test_points_go_to_the_cheapest_class_and_add_up():
    points, means, costs = points_in(2, 99), points_in(3, 2).astype(float), np.array([0, 0.5, 1])
    weights, distances = np.arange(99, dtype="f4") % 3, cdist(points.T, means, "sqeuclidean")
    ids, error = classes.cheapest(points, weights, means, costs)
    np.testing.assert_array_equal(ids, (distances + costs).argmin(axis=1))
    assert error == pytest.approx(weights @ distances[np.arange(99), ids], rel=1e-5)
    expected = naive.moments(points, weights * (ids == np.arange(3)[:, None]))[:, 0]
    np.testing.assert_allclose(classes.class_sums(points, weights, ids, 3), expected, atol=1e-4)
    rest = points - means[ids].T
    np.testing.assert_allclose(classes.scatter(points, ids, means), rest @ rest.T, rtol=1e-4)


def test_a_profile_is_the_histogram_of_a_class_and_its_rival():
    points, ids, rivals = points_in(2, 200), (np.arange(200) % 3).astype("u1"), np.array([1, 0, 0])
    slopes, shifts = np.array([[4.0, 1], [-4, -1], [1, 2]]), np.array([3.0, 4, 2])
    positions = slopes @ points + shifts[:, None]
    expected = [np.histogram(positions[k, np.isin(ids, (k, rivals[k]))], 7, (0, 7))[0] for k in range(3)]
    np.testing.assert_array_equal(classes.profiles(points, ids, rivals, slopes, shifts, 7), expected)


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


@pytest.mark.parametrize(("bands", "groups"), [(1, 2), (3, 4)])
def test_merging_equals_greedy_search_of_the_classification_likelihood(bands, groups):
    points, ridge, owners = points_in(bands, 20), np.linspace(0.05, 0.1, bands), np.empty(20, int)
    agglomeration.merge(np.ascontiguousarray(naive.moments(points, np.eye(20))), ridge, groups, owners)
    found = {frozenset(np.flatnonzero(owners == owner).tolist()) for owner in owners}
    assert found == naive.agglomerate(points, ridge, groups)
