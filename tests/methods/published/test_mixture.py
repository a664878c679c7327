import numpy as np
import pytest

from bayesmorph import Mixture, metrics, scenes, segment
from bayesmorph.methods.published.mixture import agglomerate


@pytest.mark.parametrize(("share", "gap"), [(0.25, 2), (0.01, 4)])
def test_em_finds_a_small_class_that_overlaps(share, gap):
    rng = np.random.default_rng(0)
    predictor = segment(
        rng.normal(gap * (rng.random((300, 300)) < share)), 2, method="mixture"
    ).model.predictor
    means = predictor.gaussians.means.ravel() / predictor.features.scale + predictor.features.centre
    np.testing.assert_allclose(means, [0, gap], atol=0.2)
    assert predictor.gaussians.weights[1] == pytest.approx(share, rel=0.2)


@pytest.mark.parametrize(("spread", "covariance"), [(0.3, "shared"), (0.6, "separate")])
def test_bic_chooses_the_covariance(spread, covariance):
    truth = scenes.blobs((100, 100))
    image = np.random.default_rng(1).normal(truth, np.where(truth, spread, 0.3))
    assert segment(image, 2, method="mixture").summary()["parameters"]["covariance"] == covariance


def test_the_table_of_small_integers_equals_classifying_each_pixel():
    counts = np.round(scenes.add_noise(scenes.blobs((60, 60), 3), 0.3) * 30 - 30).astype("i1")
    result = segment(counts, 3, method="mixture")
    np.testing.assert_array_equal(result.model.apply(counts.astype("f4")).labels, result.labels)


@pytest.mark.parametrize("start", ["chunks", "k-means", "sample", "mst"])
@pytest.mark.parametrize("bands", [1, 4])
def test_every_start_finds_plain_classes(start, bands):
    truth = scenes.blobs((80, 80), 3, 4)
    image = [scenes.add_noise(truth, 0.15, band) for band in range(bands)]
    assert (segment(image, 3, method=Mixture(start=start), channel_axis=0).labels != truth + 1).mean() < 0.005


def test_the_agglomerative_start_parts_long_classes_that_k_means_cuts_across():
    truth, rng = scenes.blobs((80, 80), 3, 4), np.random.default_rng(0)
    shade = rng.normal(0, 6, truth.shape)
    image = rng.normal([shade + truth, shade - truth, shade], 0.08)
    errors = {
        start: metrics.wrong_percent(
            segment(image, 3, method=Mixture(start=start), channel_axis=0).labels, truth, match=True
        )
        for start in ("k-means", "mst", None)
    }
    assert errors["k-means"] > 20 and errors["mst"] < 1 and errors[None] < 1


@pytest.mark.parametrize("on_tree", [False, True])
@pytest.mark.parametrize("n", [5, 3000])
def test_agglomeration_copes_with_repeated_points(on_tree, n):
    found = agglomerate(np.tile(np.eye(3, dtype="f4"), 1000)[:, :n], 3, np.full(3, 1e-6), on_tree)
    np.testing.assert_allclose(found.means, np.eye(3), atol=1e-6)


def test_known_classes_give_the_maximum_likelihood_classifier():
    image = np.random.default_rng(0).gamma(3, size=(2, 50, 50))
    means, variances = ((0.2, 1.0), (1.5, 0.5)), ((0.1, 0.4), (0.3, 0.2))
    result = segment(image, method=Mixture(means=means, variances=variances), channel_axis=0, transform="log")
    costs = ((np.log(image).T[..., None, :] - means) ** 2 / variances + np.log(variances)).sum(axis=-1)
    np.testing.assert_array_equal(result.labels, costs.argmin(axis=-1).T + 1)
    with pytest.raises(ValueError, match="means describes 2"):
        segment(image, 3, method=Mixture(means=means, variances=1), channel_axis=0)
    with pytest.raises(ValueError, match="1 band"):
        segment(image, method=Mixture(means=(0, 1), variances=1), channel_axis=0)
