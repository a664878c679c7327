import json

import numpy as np
import pytest

from bayesmorph import Raster, metrics, scenes

TRUTH = np.array([[5, 5, 5, 9], [5, 9, 9, 9]])
LABELS = np.array([[5, 5, 9, 9], [2, 9, 9, 9]])


def test_the_score_of_a_small_map():
    found = json.loads(json.dumps(metrics.score(LABELS, TRUTH)))
    assert found == {
        "pixels": 8,
        "wrong_pixels": 2,
        "wrong_percent": 25.0,
        "mean_iou": pytest.approx(0.65),
        "kappa": pytest.approx(5 / 9),
        "classes": [
            {
                "label": 5,
                "pixels": 4,
                "iou": 0.5,
                "users_accuracy": 1,
                "producers_accuracy": 0.5,
                "f1": 2 / 3,
            },
            {
                "label": 9,
                "pixels": 4,
                "iou": 0.8,
                "users_accuracy": 0.8,
                "producers_accuracy": 1,
                "f1": 8 / 9,
            },
        ],
        "confusion": {"truth": [5, 9], "labels": [2, 5, 9], "counts": [[1, 2, 1], [0, 0, 4]]},
        "matching": None,
    }
    assert metrics.confusion_matrix(LABELS, TRUTH)[0].tolist() == found["confusion"]["counts"]
    assert metrics.iou(LABELS == 9, TRUTH == 9) == 0.8


@pytest.mark.parametrize("match", [False, True])
def test_the_figures_are_those_of_scikit_learn(match):
    reference = pytest.importorskip("sklearn.metrics")
    rng = np.random.default_rng(0)
    truth = rng.choice(4, (30, 40), p=[0.5, 0.3, 0.15, 0.05])
    labels = np.where(rng.random(truth.shape) < 0.3, rng.integers(5, size=truth.shape), truth)
    found = metrics.score(9 - labels if match else labels, truth, match=match)
    expected = reference.precision_recall_fscore_support(truth.ravel(), labels.ravel(), labels=range(4))
    for key, figures in zip(("users_accuracy", "producers_accuracy", "f1", "pixels"), expected, strict=True):
        assert [entry[key] for entry in found["classes"]] == pytest.approx(figures)
    assert found["kappa"] == pytest.approx(reference.cohen_kappa_score(truth.ravel(), labels.ravel()))


def test_figures_that_do_not_exist_are_none():
    assert metrics.score(np.ones((2, 2)), np.ones((2, 2)))["kappa"] is None
    missed = metrics.score(np.full_like(TRUTH, 9), TRUTH)["classes"][0]
    assert (missed["users_accuracy"], missed["producers_accuracy"], missed["f1"]) == (None, 0, 0)


def test_matching_finds_huge_and_negative_codes():
    renamed = np.select([LABELS == 5, LABELS == 9], [2**40, -3], 0)
    found = metrics.score(renamed, TRUTH.astype(float), match=True)
    assert found["matching"] == [{"label": -3, "truth": 9}, {"label": 2**40, "truth": 5}]
    assert found["wrong_pixels"] == 2
    assert metrics.wrong_percent(renamed, TRUTH) == 100


def test_a_class_without_a_label_scores_nothing():
    found = metrics.score(np.ones_like(TRUTH), LABELS, match=True, baddeley=True)
    assert [entry["iou"] for entry in found["classes"]] == [0, 0, 5 / 8]
    assert all(entry["baddeley"] > 0 for entry in found["classes"])


def test_only_pixels_with_a_label_and_a_truth_count():
    assert metrics.score(LABELS, TRUTH, nodata=2)["pixels"] == 7
    assert metrics.score(LABELS, TRUTH, truth_nodata=5)["wrong_pixels"] == 0
    assert metrics.score(LABELS, TRUTH, mask=LABELS == TRUTH)["mean_iou"] == 1
    assert metrics.score(Raster(LABELS, ("y", "x"), nodata=2), np.ma.masked_equal(TRUTH, 9))["pixels"] == 3


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (LABELS.T, {}, "one grid"),
        (LABELS, {"mask": LABELS < 0}, "nothing to score"),
        (LABELS / 2, {}, "whole"),
    ],
)
def test_bad_input_is_named(labels, options, message):
    with pytest.raises(ValueError, match=message):
        metrics.score(labels, TRUTH, **options)


@pytest.mark.parametrize(("p", "cutoff"), [(2, 4.0), (1, 2.5), (np.inf, np.inf)])
def test_baddeley_delta_follows_its_definition(p, cutoff):
    first, second = (scenes.blobs((12, 15), size=2, rng=seed) == 1 for seed in (0, 1))
    places = np.argwhere(np.ones_like(first)) * (1.0, 2.0)
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    near, far = (distances[:, each.ravel()].min(axis=1).clip(max=cutoff) for each in (first, second))
    expected = np.linalg.norm(near - far, p) / first.size ** (1 / p)
    assert metrics.baddeley_delta(first, second, p=p, cutoff=cutoff, spacing=(1, 2)) == pytest.approx(
        expected
    )


def test_a_speck_costs_more_than_a_bump():
    square = np.pad(np.ones((10, 10), bool), 10)
    speck, bump = square.copy(), square.copy()
    speck[3, 3] = bump[9, 15] = True
    assert metrics.baddeley_delta(square, speck) > 3 * metrics.baddeley_delta(square, bump) > 0
    assert metrics.baddeley_delta(square, speck, mask=square | ~speck) == 0
