import numpy as np
import pytest
from naive import clustering as naive
from scipy.special import logsumexp, softmax

from bayesmorph.kernels import gaussian
from bayesmorph.methods.shared.gaussians import Gaussians

N = 1040  # more than two chunks


def mixture(bands, classes=3):
    rng = np.random.default_rng(bands)
    roots = rng.normal(size=(classes, bands, 2 * bands + 2)) / 2
    gaussians = Gaussians(rng.dirichlet([9] * classes), rng.normal(size=(classes, bands)), roots @ roots.mT)
    return (
        gaussians,
        (gaussians.weights, gaussians.means, gaussians.covariances),
        rng.normal(size=(bands, N)).astype("f4"),
    )


@pytest.mark.parametrize("bands", [1, 2, 7])
def test_densities_posteriors_and_classes_equal_scipy(bands):
    gaussians, parameters, points = mixture(bands)
    expected, scores = naive.log_densities(points, *parameters), gaussians.log_densities(points)
    np.testing.assert_allclose(scores, expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(gaussians.classify(points), expected.argmax(axis=0) + 1)
    counts = np.arange(N, dtype="f4") % 3
    assert gaussian.softmax(scores, counts) == pytest.approx(counts @ logsumexp(expected, axis=0), rel=1e-5)
    np.testing.assert_allclose(scores, counts * softmax(expected, axis=0), atol=2e-5)
    np.testing.assert_allclose(gaussian.moments(points, scores), naive.moments(points, scores), atol=1e-4)


def test_em_follows_the_textbook_steps():
    gaussians, expected, points = mixture(2)
    counts = 1000 + 500 * (np.arange(N, dtype="f4") % 3)
    for _ in range(5):
        expected = naive.em_step(points, counts, *expected)
    found = gaussians.weights, gaussians.means, gaussians.covariances
    outcome = gaussian.expectation_maximisation(
        points, counts, np.empty((0, 0, 0)), False, np.zeros(2), *found, 5, 0.0
    )
    assert outcome[1:] == (5, False)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_no_class_collapses_and_an_empty_one_keeps_its_mean():
    before, _, points = mixture(2)
    shares = np.zeros((3, N), "f4")
    shares[0, 1:] = shares[1, 0] = 1
    sums, floor = gaussian.moments(points, shares), np.full(2, 1e-6)
    separate, shared = (Gaussians.from_moments(sums, choice, floor, before) for choice in (False, True))
    assert (np.linalg.eigvalsh(separate.covariances) > 0.3).all()
    np.testing.assert_array_equal(separate.means[2], before.means[2])
    np.testing.assert_allclose(shared.covariances, [np.cov(points[:, 1:])] * 3, atol=0.01)
