import itertools

import numpy as np
import pytest
from naive import clustering as naive
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from bayesmorph.core.points import pad
from bayesmorph.kernels import agglomerative, classes, divisive, kmeans, mixture, summaries
from bayesmorph.methods.published.mixture import tree_groups
from bayesmorph.methods.shared.separation import Separation


def points_in(bands, n):
    return np.random.default_rng(n).normal(size=(bands, n)).astype("f4")


@pytest.mark.parametrize("iterations", [1, 12])
def test_lloyd_equals_the_textbook_iteration(iterations):
    points, counts = points_in(3, 2001), np.arange(2001, dtype="f4") % 4
    start = points.T[:9].astype(float, order="C")
    owners, error, steps = kmeans.lloyd(points, counts, centres := start.copy(), iterations, 0.0)
    assert steps == iterations + 1
    np.testing.assert_allclose(centres, naive.lloyd(points, counts, start, iterations)[2], atol=1e-5)
    expected = naive.lloyd(points, counts, centres, 1)
    np.testing.assert_array_equal(owners, expected[0])
    assert error == pytest.approx(expected[1], rel=1e-5)


def test_centres_are_drawn_by_squared_distance_and_the_best_is_kept():
    points, counts = points_in(2, 141), np.arange(141, dtype="f4") % 3
    draws, nearest, expected = np.random.default_rng(0).random((5, 3)), np.full(141, 1e25), []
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
    ids, own, error = classes.cheapest(points, weights, means, costs)
    np.testing.assert_allclose(own, (distances + costs).min(axis=1), rtol=1e-5)
    np.testing.assert_array_equal(ids, (distances + costs).argmin(axis=1))
    assert error == pytest.approx(weights @ (distances + costs).min(axis=1), rel=1e-5)
    expected = naive.moments(points, weights * (ids == np.arange(3)[:, None]))[:, 0]
    np.testing.assert_allclose(classes.class_sums(points, weights, ids, 3), expected, atol=1e-4)


@pytest.mark.parametrize("n", [0, 1, 7, 99])
def test_residuals_are_the_points_less_their_means(n):
    points, means = points_in(3, n), points_in(4, 3).astype(float)
    ids = np.random.default_rng(0).integers(4, size=n).astype("u1")
    np.testing.assert_allclose(classes.residuals(points, ids, means), points - means[ids].T, atol=1e-6)


@pytest.mark.parametrize(("bands", "k"), [(1, 2), (2, 3), (5, 6)])
def test_separation_follows_its_formulas(bands, k):
    rng, resolution = np.random.default_rng(0), np.linspace(0.01, 0.3, bands)
    ids = rng.integers(k, size=3001).astype("u1")
    points = (points_in(bands, 3001) + 3 * rng.normal(size=(bands, k))[:, ids] + 4 * ids).astype("f4")
    found, (within, gain, valleys) = (
        Separation(points, ids, k, resolution),
        naive.separation(points, ids, resolution),
    )
    np.testing.assert_allclose(found.within, within, atol=1e-5)
    np.testing.assert_allclose(found.total, np.cov(points, bias=True) + np.diag(resolution), atol=1e-4)
    assert found.gain == pytest.approx(gain, abs=1e-4) and max(valleys) > 0
    assert found.valleys == pytest.approx(valleys, abs=1e-6)


@pytest.mark.parametrize("values", [points_in(1, 500)[0] ** 3, np.arange(70.0) // 9, np.ones(1)])
def test_bins_lie_between_edges_of_equal_count_and_of_equal_width(values):
    ranked = np.sort(values).astype("f4")
    edges = np.union1d(
        ranked[np.arange(8) * len(ranked) // 8], np.linspace(ranked[0], ranked[-1], 8, dtype="f4")
    )
    bins = np.digitize(ranked, edges)
    expected = np.array([(ranked[bins == each].mean(), (bins == each).sum()) for each in np.unique(bins)]).T
    np.testing.assert_allclose(
        kmeans.binned(ranked, 8), np.pad(expected, [(0, 0), (0, 16 - expected.shape[1])]), 1e-5
    )


@pytest.mark.parametrize("bands", [1, 2, 5])
def test_the_class_is_split_that_gains_most_from_a_cut_across_its_axis(bands):
    ids = (np.arange(1501) % 3).astype("u1")
    points = points_in(bands, 1501) + 20 * ids
    points[0, ids == 1] += np.where(np.arange(500) < 150, 6, 0)
    centres = np.array([points[:, ids == k].mean(axis=1, dtype=float) for k in range(3)])
    own = points[:, ids == 1].T
    own = own[np.argsort(own @ np.linalg.svd(own - centres[1], full_matrices=False)[2][0])]
    cut = min(
        range(1, 500), key=lambda n: n * own[:n].var(axis=0).sum() + (500 - n) * own[n:].var(axis=0).sum()
    )
    halves = sorted([own[:cut].mean(axis=0), own[cut:].mean(axis=0)], key=lambda half: half[0])

    found = divisive.split_centres(points, ids, centres, 1)
    np.testing.assert_array_equal(found[[0, 2]], centres[[0, 2]])
    np.testing.assert_allclose(found[[1, 3]], halves, atol=0.1)


def test_the_far_group_is_the_one_that_saves_most_and_no_lone_point():
    points, centres = points_in(3, 900), np.zeros((1, 3))
    points[:, :6] += np.array([[9], [0], [0]])
    points[:, 6] = [0, -14, 0]
    squares = np.square(points).sum(axis=0)
    far = points.T[np.argsort(-squares)[:12]]
    savings = (np.square(far).sum(axis=1) - cdist(far / 2, far, "sqeuclidean")).clip(0)
    best = savings[np.argmax(savings.sum(axis=1) - savings.diagonal())]

    found = divisive.with_far_group(points, np.ones(900, "f4"), centres, 12)
    np.testing.assert_allclose(found, [centres[0], best @ far / best.sum()], atol=1e-4)
    assert found[1, 0] > 8


def test_a_step_of_the_mixture_equals_the_textbook_one():
    points, counts = points_in(3, 333), np.arange(333, dtype="f4") % 4
    ids = np.digitize(points[0], [-0.5, 1]).astype("u1")
    sums = classes.class_sums(points, counts, ids, 3)
    sizes = sums[:, 0].copy()
    means = sums[:, 1:] / sizes[:, None]
    within = np.cov(points - means[ids].T, aweights=counts, bias=True)
    odds = sizes * np.exp(-(cdist(points.T, means, "mahalanobis", VI=np.linalg.inv(within)) ** 2) / 2)
    expected = naive.moments(points, counts * (odds.T / odds.sum(axis=1)))[:, 0]

    lines = mixture.discriminants(sums, (points * counts) @ points.T.astype(float) / counts.sum())
    found, change = mixture.expected_sums(points, counts, lines, sums)
    np.testing.assert_array_equal(found, odds.argmax(axis=1))
    np.testing.assert_allclose(sums, expected, atol=0.02)
    assert change == pytest.approx(max(abs(expected[:, 0] - sizes) / (sizes + 1)), abs=1e-3)


def test_least_squares_equal_numpys():
    terms, values, weights = points_in(4, 77), points_in(2, 77) ** 2, np.arange(77, dtype="f4") % 3
    found = summaries.solve(
        summaries.products(terms, weights, terms), summaries.products(values, weights, terms)
    )
    expected = np.linalg.lstsq((terms * weights**0.5).T, (values * weights**0.5).T)[0].T
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_spanning_tree_equals_scipy():
    points = points_in(4, 150)
    order, parents, lengths = np.empty(150, int), np.empty(150, int), np.empty(150, "f4")
    agglomerative.spanning_tree(pad(points), order, parents, lengths)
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
    agglomerative.merge(np.ascontiguousarray(naive.moments(points, np.eye(20))), ridge, groups, owners)
    found = {frozenset(np.flatnonzero(owners == owner).tolist()) for owner in owners}
    assert found == naive.agglomerate(points, ridge, groups)
