import numpy as np
import pytest
from naive import potts as naive

from bayesmorph import ICM, Chain, Mixture, scenes, segment


def wrong_percent(method, classes, size, sd, seeds=10):
    truths = [scenes.blobs((200, 200), classes, size, seed) for seed in range(seeds)]
    images = [scenes.add_noise(truth, sd, 100 + seed) for seed, truth in enumerate(truths)]
    return 100 * np.mean(
        [segment(image, classes, method=method).labels for image in images] != np.add(truths, 1)
    )


@pytest.mark.parametrize(
    ("method", "most"), [("icm", 1.2), (ICM(estimator="derin-elliott"), 1.2), ("morphology", 1.9)]
)
def test_grey_scenes_do_as_well_as_in_the_paper(method, most):
    assert wrong_percent(method, 2, scenes.SMOOTH, 0.5) <= most


@pytest.mark.parametrize("size", [scenes.DETAILED, scenes.SMOOTH])
def test_under_heavy_noise_the_hilbert_scan_beats_rows(size):
    assert wrong_percent("chain", 2, size, 1) < 0.8 * wrong_percent(Chain(scan="rows"), 2, size, 1)


@pytest.mark.parametrize("size", [scenes.DETAILED, scenes.SMOOTH])
def test_under_the_papers_noise_it_takes_two_scans_to_beat_rows(size):
    assert wrong_percent(Chain(scans=2), 2, size, 0.5) < wrong_percent(Chain(scan="rows"), 2, size, 0.5)


def test_four_scans_nearly_halve_the_error():
    assert wrong_percent(Chain(scans=4), 4, 7, 1, 3) < 0.62 * wrong_percent("chain", 4, 7, 1, 3)


def test_ice_finds_the_parameters_of_a_true_chain():
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.random((40, 1000)) < 0.05, axis=1) % 2
    image = rng.normal(states, 0.6 + 0.4 * states)
    predictor = segment(image, 2, method=Chain(scan="rows", draws=2)).model.predictor
    classes, gain = predictor.model.densities, predictor.features.scale
    np.testing.assert_allclose(classes.means.ravel() / gain + predictor.features.centre, [0, 1], atol=0.04)
    np.testing.assert_allclose(classes.covariances.ravel() ** 0.5 / gain, [0.6, 1], atol=0.03)
    np.testing.assert_allclose(predictor.model.transitions, [[0.95, 0.05], [0.05, 0.95]], atol=0.01)


def test_the_chain_counts_classes_that_the_histogram_hides():
    assert len(segment(scenes.add_noise(scenes.blobs((200, 200), 4), 1, 1), method="chain").classes) == 4


@pytest.mark.parametrize(
    ("shape", "neighbours"),
    [((9, 131), 8), ((12, 64), 4), ((70, 1), 8), ((4, 5, 6), 6), ((5, 4, 7), 18), ((3, 5, 66), 26)],
)
@pytest.mark.parametrize("classes", [3, 255])
def test_icm_equals_the_update_pixel_by_pixel(shape, neighbours, classes):
    image = scenes.add_noise(scenes.blobs(shape, 3, 2) * (classes // 2), 0.6, 1)
    mask = np.random.default_rng(0).random(shape) < 0.9
    method = ICM(
        beta=0.4, neighbours=neighbours, mixture=Mixture(means=tuple(range(classes)), variances=0.36)
    )
    result = segment(image, method=method, mask=mask, channel_axis=None)
    densities = -((np.array(image, ndmin=3)[..., None] - np.arange(classes)) ** 2) / 0.72
    expected = (densities.argmax(axis=-1) + 1) * mask
    for _ in range(result.summary()["iterations"]):
        naive.icm_sweep(expected, densities, neighbours, 0.4)
    np.testing.assert_array_equal(result.labels, expected.reshape(shape))


@pytest.mark.parametrize("method", ["icm", "morphology"])
def test_a_region_goes_on_across_a_periodic_edge(method):
    """A sliver one pixel wide needs the support of the other side."""
    truth = np.zeros((60, 60), "u1")
    truth[:, 30:] = truth[:, 0] = 1
    image = scenes.add_noise(truth, 0.5)
    kept = [(segment(image, 2, method=method, wrap=wrap).labels[:, 0] == 2).mean() for wrap in (None, 1)]
    assert kept[0] + 0.2 < kept[1]
