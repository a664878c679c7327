import json

import numpy as np
import pytest

from bayesmorph import Mixture, Morphology, clean, scenes, segment
from bayesmorph.methods.published.ranks import Planes

TRUTH = scenes.blobs((200, 200))
NOISY = scenes.flip(TRUTH, 0.15, 1)


def wrong_percent(method, p, classes=2, seeds=10):
    truths = [scenes.blobs((200, 200), classes, rng=seed) for seed in range(seeds)]
    noisy = [scenes.flip(truth, p, 100 + seed) for seed, truth in enumerate(truths)]
    return 100 * np.mean(np.not_equal([clean(each, method=method).labels for each in noisy], truths))


@pytest.mark.parametrize(
    "method", ["morphology", Morphology(p0=0.35), Morphology(criterion="qian-titterington")]
)
def test_binary_scenes_do_as_well_as_in_the_paper(method):
    assert wrong_percent(method, 0.15) <= 1.8


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(("p", "most"), [(0, 0.2), (0.05, 0.8), (0.25, 4), (0.35, 13)])
def test_the_start_needs_no_noise_rate(classes, p, most):
    assert wrong_percent("morphology", p, classes, 3) < most


def test_the_likelihood_takes_a_higher_rank_than_the_pseudo_likelihood():
    exact, pseudo = (
        clean(NOISY, method=Morphology(criterion=c, p0=0.35)) for c in ("likelihood", "pseudo-likelihood")
    )
    assert exact.summary()["parameters"]["rank"] > pseudo.summary()["parameters"]["rank"]
    assert (exact.labels != TRUTH).mean() < 0.03


def test_the_summary_has_the_papers_columns():
    result = clean(NOISY, method="morphology")
    summary = json.loads(json.dumps(result.summary()))
    assert len(summary["history"]) == summary["iterations"] and summary["history"][-1]["changed"] == 0
    assert summary["criterion_calls"] == sum(step["rank"] for step in summary["history"][1:])
    assert summary["parameters"]["p"] == (result.labels != NOISY).mean() == pytest.approx(0.15, abs=0.01)


def test_blind_restoration_is_rank_one():
    blind, fixed = (clean(NOISY, method=method).labels for method in ("majority", Morphology(rank=1)))
    np.testing.assert_array_equal(blind, fixed)


@pytest.mark.parametrize("noisier", [0, 1])
def test_two_flip_rates_help_where_one_class_is_noisier(noisier):
    noisy = TRUTH ^ (np.random.default_rng(0).random(TRUTH.shape) < np.where(noisier == TRUTH, 0.3, 0.02))
    one, two = (clean(noisy, method=Morphology(two_rates=choice)) for choice in (False, True))
    assert (two.labels != TRUTH).sum() < 0.8 * (one.labels != TRUTH).sum() < 0.06 * TRUTH.size
    # A label that noise often writes is the easier to overturn.
    found = two.summary()["parameters"]
    assert (found["w0"] + 1 < found["w1"]) if noisier == 0 else (found["w0"] + 1 > found["w1"])
    with pytest.raises(ValueError, match="two classes"):
        clean(noisy + TRUTH, method=Morphology(two_rates=True))


@pytest.mark.parametrize(
    ("shape", "neighbours", "beta"),
    [((150, 150), 4, 0.7), ((150, 150), 8, 0.3), ((30,) * 3, 6, 0.35), ((30,) * 3, 18, 0.11)],
)
def test_bic_finds_the_neighbourhood_of_a_potts_draw(shape, neighbours, beta):
    drawn = scenes.potts(shape, 2, beta, neighbours=neighbours, sweeps=30)
    summary = clean(drawn, method=Morphology(neighbours="auto", max_iterations=1)).summary()
    assert summary["parameters"]["neighbours"] == neighbours
    assert max(summary["neighbours_scores"], key=lambda row: row["bic"])["neighbours"] == neighbours


def test_noisy_blobs_call_for_eight_neighbours():
    assert clean(NOISY, method=Morphology(neighbours="auto")).summary()["parameters"]["neighbours"] == 8


def test_alternating_mends_a_poor_mixture():
    image, hasty = scenes.add_noise(TRUTH, 0.5, 1), Mixture(start="sample", max_iterations=1)
    once, again = (segment(image, 2, method=Morphology(mixture=hasty, alternations=n)) for n in (0, 3))
    assert (again.labels != TRUTH + 1).mean() < min(0.019, (once.labels != TRUTH + 1).mean())


@pytest.mark.parametrize("method", ["morphology", "majority"])
def test_renaming_the_codes_only_renames_the_result(method):
    noisy = scenes.flip(scenes.blobs((60, 70), 3, 4), 0.3)
    noisy[30, 30] = 3  # found nowhere else
    expected = clean(noisy, method=method, nodata=2).labels
    np.testing.assert_array_equal(expected == 2, noisy == 2)
    for codes in np.array([95, -11, 2**40, 0]), np.array([65535, 0, 42, 1], "f8"):
        found = clean(codes[noisy], method=method, nodata=codes[2]).labels
        assert found.dtype == codes.dtype
        np.testing.assert_array_equal(found, codes[expected])


def test_idle_sweeps_are_left_out_within_the_tolerance():
    noisy = scenes.flip(scenes.blobs((200, 200), 4), 0.3)
    result = clean(noisy, method=Morphology(tolerance=0.002))
    history, whole = result.summary()["history"], Planes(noisy[None] + 1, 4, 8)
    for step in history:
        whole.sweep((step["rank"],) * 2)
    assert sum(sweeps for *_, sweeps in result.model.predictor.restorer.schedule) < len(history)
    assert 0 < np.mean(whole.read(np.empty((1, 200, 200), "u1")) != result.labels + 1) <= 0.002
