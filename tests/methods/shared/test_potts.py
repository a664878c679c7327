import itertools

import numpy as np
import pytest
from naive import potts as naive
from scipy.optimize import minimize_scalar

from bayesmorph import scenes
from bayesmorph.methods.shared.potts import Splits, expected_agreement, potts_draws


@pytest.mark.parametrize(
    ("shape", "classes", "neighbours", "beta"),
    [((1, 3, 4), 2, 4, 0.9), ((1, 3, 3), 3, 8, 0.5), ((2, 2, 3), 2, 18, 0.2), ((1, 3, 3), 3, 4, 0.0)],
)
def test_swendsen_wang_equals_exact_enumeration(shape, classes, neighbours, beta):
    draws = potts_draws(shape, classes, neighbours, beta, False, np.random.default_rng(0))
    found = np.mean([share for _, share in itertools.islice(draws, 20, 10_000)])
    assert found == pytest.approx(naive.expected_agreement(shape, classes, neighbours, beta), abs=0.01)


def test_the_cached_expectation_rises_and_meets_onsager_at_the_critical_point():
    found = [expected_agreement(2, 4, beta) for beta in (0, 0.3, 0.6, np.log(1 + 2**0.5), 1.2, 3)]
    assert found == sorted(found) and found[0] == 0.5
    assert found[3] == pytest.approx((1 + 0.5**0.5) / 2, abs=0.02)


@pytest.mark.parametrize(
    ("shape", "classes", "neighbours", "beta"),
    [((1, 128, 128), 2, 4, 0.7), ((1, 128, 128), 4, 8, 0.4), ((24, 24, 24), 3, 6, 0.4)],
)
def test_every_estimator_finds_the_beta_of_a_draw(shape, classes, neighbours, beta):
    drawn = scenes.potts(shape[shape[0] == 1 :], classes, beta, neighbours=neighbours, sweeps=40)
    splits = Splits.of(drawn.reshape(shape) + 1, classes, neighbours)
    criteria = splits.pseudo_likelihood(), splits.likelihood(classes)
    found = [splits.derin_elliott(), splits.qian_titterington(0, classes), *(c.solve()[0] for c in criteria)]
    np.testing.assert_allclose(found, beta, atol=0.03)
    for criterion, (odds, rank) in itertools.product(criteria, [(0.5, 1), (2.5, 3)]):
        assert criterion.rank(odds * beta, neighbours) == (rank, rank)


def test_the_criterion_is_the_maximum_of_the_pseudo_likelihood():
    labels = scenes.flip(scenes.blobs((1, 12, 14), 4, 2), 0.2)  # with 0 as the mask
    best = minimize_scalar(lambda beta: -naive.log_pseudo_likelihood(labels, 3, 8, beta), bounds=(0, 3)).x
    assert Splits.of(labels, 3, 8).pseudo_likelihood().solve()[0] == pytest.approx(best, abs=1e-3)


def test_derin_and_elliott_have_no_equation_on_a_blank_map():
    assert Splits.of(np.ones((1, 9, 9), "u1"), 2, 8).derin_elliott() is None


def test_the_sampler_refuses_bad_settings():
    for bad in {"beta": -1}, {"n_classes": 0}, {"neighbours": 6}:
        with pytest.raises(ValueError):
            scenes.potts((8, 8), **bad)
