import numpy as np
import pytest
from naive import chain as naive

from bayesmorph.kernels import chain
from bayesmorph.kernels.chain import LANES


def random_chains(classes, steps):
    rng = np.random.default_rng(classes)
    law = rng.dirichlet(np.ones(classes), classes + 1).astype("f4")
    scores = rng.normal(-3, 2, (classes, steps, LANES)).astype("f4")
    return scores, (rng.random((steps, LANES)) < 0.85).astype("f4"), law[0], law[1:]


@pytest.mark.parametrize(("classes", "steps"), [(1, 3), (2, 1), (2, 9), (3, 6), (5, 4)])
def test_marginals_and_likelihood_equal_the_sum_over_every_path(classes, steps):
    scores, used, initial, transitions = random_chains(classes, steps)
    found = scores.reshape(classes, -1).copy()
    likelihood = chain.backward(found, used.ravel(), initial, transitions, True)
    chain.forward(found, used.ravel(), initial, transitions, transitions.T.copy())
    expected = 0.0
    for lane in range(LANES):
        paths, joint = naive.every_path(scores[..., lane].T, used[:, lane], initial, transitions)
        expected += np.log(joint.sum())
        for t in np.flatnonzero(used[:, lane]):
            marginal = np.bincount(paths[:, t], joint) / joint.sum()
            np.testing.assert_allclose(found[:, t * LANES + lane], marginal, atol=1e-5)
    assert likelihood == pytest.approx(expected, abs=1e-3)


def test_draws_follow_the_posterior_over_whole_paths():
    """The transition that the paper prints, without the backward term, fails this."""
    scores, _, initial, transitions = random_chains(3, 3)
    paths, joint = naive.every_path(scores[..., 0].T, np.ones(3), initial, transitions)
    copies = 1000  # in each lane, with a break after each
    weights = np.tile(scores[:, [0, 1, 2, 2], :1], (1, copies, LANES)).reshape(3, -1)
    used = np.tile(np.array([[1], [1], [1], [0]], "f4"), (copies, LANES)).ravel()
    chain.backward(weights, used, initial, transitions, True)
    shares, uniforms = np.zeros_like(weights), np.random.default_rng(0).random(len(used), "f4")
    pairs = chain.draw(weights, used, initial, transitions, uniforms, shares)
    np.testing.assert_array_equal(shares.sum(axis=0), used)
    a, b, c, _ = shares.argmax(axis=0).reshape(copies, 4, LANES).transpose(1, 0, 2).reshape(4, -1)
    seen = np.bincount(9 * a + 3 * b + c, minlength=len(paths)) / len(a)
    np.testing.assert_allclose(seen, joint / joint.sum(), atol=0.008)
    np.testing.assert_array_equal(pairs.ravel(), np.bincount([*3 * a + b, *3 * b + c], minlength=9))


def test_certain_measurements_overrule_a_transition_that_was_never_seen():
    truth = np.random.default_rng(0).integers(2, size=2000 * LANES)
    scores = np.where(truth == np.arange(2)[:, None], 0, -1e12).astype("f4")
    used, initial = np.ones(len(truth), "f4"), np.array([1, 1e-6], "f4")
    transitions = np.array([[1, 1e-6], [1e-6, 1]], "f4")
    chain.backward(scores, used, initial, transitions, True)
    chain.forward(scores, used, initial, transitions, transitions)
    np.testing.assert_allclose(scores[1], truth, atol=1e-3)


def test_gathering_and_scattering_equal_indexing():
    rng = np.random.default_rng(0)
    points, valid = rng.random((3, 100), "f4"), rng.random(100) < 0.8
    places = rng.permutation(100)[: 2 * LANES].astype("i4")
    places[::7] = -1
    ordered, used, real = np.empty((3, len(places)), "f4"), np.empty(len(places), "f4"), places >= 0
    chain.gather(points, valid, places, ordered, used)
    np.testing.assert_array_equal(used, real & valid[places])
    ids, totals, visited = np.zeros(100, "u1"), np.ones_like(points), np.isin(np.arange(100), places)
    chain.scatter_best(ordered, places, ids)
    chain.scatter_sum(ordered, places, totals)
    np.testing.assert_array_equal(ids, (points.argmax(axis=0) + 1) * visited)
    np.testing.assert_array_equal(totals, 1 + points * visited)
