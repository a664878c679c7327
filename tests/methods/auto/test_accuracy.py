"""The accuracy of the defaults on generated scenes, and the choices that they report."""

import numpy as np
import pytest
from scenery import ACROSS, SHAPE, TRUTH, blurred, chosen, iou, noise
from scipy import ndimage

import bayesmorph
from bayesmorph import Auto, MeanField, scenes


def with_outliers():
    image = TRUTH + 0.4 * noise()
    return np.where(noise(2) > 2, 1e4, image)


CASES = {
    "plain": (
        lambda: TRUTH + 0.5 * noise(),
        0.96,
        {"noise": "white", "covariance": "shared", "shading": "none"},
    ),
    "faint": (lambda: TRUTH + 1.5 * noise(), 0.8, {}),
    "spread alone": (lambda: 2.5**TRUTH * noise(), 0.88, {"covariance": "separate"}),
    "speckle": (lambda: 3.0**TRUTH * np.random.default_rng(1).gamma(3, 1, SHAPE), 0.95, {"stabilise": "log"}),
    "uneven light": (lambda: TRUTH + ACROSS + 0.3 * noise(), 0.97, {"shading": "broad"}),
    "outliers": (with_outliers, 0.96, {"outliers": True}),
    "correlated": (lambda: TRUTH + 0.3 * noise(blur=1), 0.93, {"noise": "correlated"}),
}


@pytest.mark.parametrize("case", CASES)
def test_auto_finds_the_model(case):
    make, least, expected = CASES[case]
    result = bayesmorph.segment(make(), 3)
    assert iou(result, TRUTH) > least
    assert expected.items() <= result.summary()["parameters"].items()


def test_each_choice_can_be_set():
    given = {
        "noise": "correlated",
        "stabilise": "root",
        "outliers": True,
        "shading": "broad",
        "smoothing": 0.8,
    }
    given |= {"rims": True, "components": 2, "covariance": "separate", "beta": 0.4, "sweeps": 5}
    image = TRUTH[..., None] + 0.2 * noise(shape=(*SHAPE, 4))
    result = bayesmorph.segment(image, 3, channel_axis=-1, method=Auto(**given))
    assert given.items() <= chosen(result).items()


def test_ink_on_a_stained_page():
    ink = ndimage.binary_dilation(
        scenes.with_lines(np.eye(*SHAPE, dtype="u1"), length=30, pixels_per_line=500)
    )
    page = 1 + 0.3 * noise(3, 25) - 0.5 * ndimage.gaussian_filter(ink * 1.0, 0.6) + 0.02 * noise()
    assert iou(bayesmorph.segment(page, 2), ink * 1) > 0.9


def test_two_hundred_bands():
    truth = TRUTH[:90, :90]
    image = 0.2 * noise(2, shape=(3, 200))[truth] + noise(shape=(90, 90, 200))
    assert iou(bayesmorph.segment(image, 3, channel_axis=-1), truth) > 0.97


def test_a_blurred_edge_gets_no_rim_of_the_middle_phase():
    truth = np.where(scenes.blobs(SHAPE, 4, 12, 1) == 0, 1, 2 * scenes.blobs(SHAPE, 2, 9, 2))
    labels = bayesmorph.segment(ndimage.gaussian_filter(truth * 1.0, 1.5) + 0.1 * noise(), 3).labels
    assert np.mean(labels[ndimage.distance_transform_edt(truth != 1) > 4] == 2) < 0.005


def test_long_voxels_get_less_smoothing_along_their_length():
    truth = np.stack([scenes.blobs((60, 60), 2, 5, seed) for seed in range(12)])
    image = scenes.add_noise(truth, 0.6)
    cubes, long = (
        np.mean(bayesmorph.segment(image, 2, spacing=(z, 1, 1)).labels - 1 != truth) for z in (1, 6)
    )
    assert long < 0.8 * cubes


@pytest.mark.parametrize("blur", [0, 1.5])
def test_the_number_of_classes(blur):
    for classes in range(1, 7):
        scene = ndimage.gaussian_filter(scenes.blobs((200, 200), classes, rng=classes) * 1.0, blur)
        assert len(bayesmorph.segment(scene + 0.4 * noise(shape=scene.shape)).classes) == classes


def test_mean_field_estimates_the_beta_of_a_potts_scene():
    image = scenes.add_noise(scenes.potts((150, 150), 2, 0.3, 0, neighbours=8), 0.15)
    assert bayesmorph.segment(image, 2, method=MeanField()).summary()["parameters"]["beta"] == pytest.approx(
        0.3, abs=0.05
    )


def test_pixels_given_80_per_cent_are_right_about_as_often():
    result = bayesmorph.segment(TRUTH + 0.7 * noise(), 3)
    chances = result.probabilities()
    assert (TRUTH[..., None] == np.arange(3))[abs(chances - 0.8) < 0.05].mean() == pytest.approx(
        0.8, abs=0.08
    )
    assert np.mean(np.take(result.classes, chances.argmax(axis=-1)) != result.labels) < 0.002


def test_a_weak_prior_leaves_strong_evidence_its_weight():
    result = bayesmorph.segment(TRUTH + 0.1 * noise(), 3, method=MeanField(beta=0.05))
    assert np.median(result.probabilities().max(axis=-1)) > 0.999


@pytest.mark.parametrize(("classes", "sd"), [(9, 0.1), (12, 0.15), (16, 0.1)])
def test_many_plain_classes_are_counted_among_gaps(classes, sd):
    truth = scenes.blobs((400, 400), classes)
    image = np.where(noise(2, shape=truth.shape) < 0.7, scenes.add_noise(truth, sd), np.nan)
    result = bayesmorph.segment(image)
    assert len(result.classes) == classes and np.mean((result.labels - 1 != truth)[image == image]) < 0.02


@pytest.mark.parametrize("period", [2, 3, 7, 11])
def test_stripes_of_any_period(period):
    truth = (np.indices((960, 1056))[1] % period >= period // 2).astype(int)
    assert iou(bayesmorph.segment(scenes.add_noise(truth, 0.1), 2), truth) > 0.99


def test_tissues_that_run_into_each_other_keep_their_volumes():
    depth = noise(3, 4, (70, 80, 90))
    truth = np.digitize(depth, [-1.0, 0.45])
    grey = np.array([0.3, 0.66, 0.88])[truth] + np.array([0.14, 0.07, 0.02])[truth] * noise(4, 2, depth.shape)
    result = bayesmorph.segment(blurred(grey, 1.2), 3, channel_axis=None)
    assert np.mean(result.labels == 3) == pytest.approx(np.mean(truth == 2), rel=0.1)
    assert chosen(result)["shading"] == "none" and not chosen(result)["rims"]


def test_very_uneven_spacing():
    image = scenes.add_noise(truth := scenes.blobs((700, 700), 3), 0.3)
    for spacing in (1, 500), (500, 1):
        assert iou(bayesmorph.segment(image, 3, spacing=spacing), truth) > 0.95


REAL = np.exp(0.35 * blurred(TRUTH, 2) + 0.15 * noise(blur=2)) + 0.03 * noise(2)


def test_a_seed_a_mirror_and_a_crop_change_hardly_anything():
    found = bayesmorph.segment(REAL)
    np.testing.assert_array_equal(bayesmorph.segment(REAL, rng=7).labels, found.labels)
    np.testing.assert_array_equal(bayesmorph.segment(REAL, len(found.classes)).labels, found.labels)
    for part in np.s_[:, ::-1], np.s_[::-1], np.s_[1:], np.s_[:, 3:]:
        assert np.mean(bayesmorph.segment(REAL[part]).labels != found.labels[part]) < 0.02


@pytest.mark.parametrize("image", [REAL, TRUTH + 0.5 * noise()], ids=["correlated", "white"])
def test_converged_is_false_at_the_cap(image):
    assert bayesmorph.segment(image, 3).summary()["converged"]
    assert not bayesmorph.segment(image, 3, method=Auto(max_iterations=1)).summary()["converged"]


@pytest.mark.parametrize(
    ("shape", "classes", "size", "sd", "most"),
    [((300, 300), 2, 1.5, 0.3, 2), ((300, 300), 4, 2.5, 0.2, 1), ((300, 300), 6, 4, 0.25, 1),
     ((300, 300), 4, 2.5, 0.8, 14), ((50, 60, 70), 3, 1.5, 0.3, 4)],
)  # fmt: skip
def test_narrow_regions_in_white_noise_are_neither_blurred_nor_taken_for_noise(
    shape, classes, size, sd, most
):
    truth = scenes.blobs(shape, classes, size, rng=1)
    labels = bayesmorph.segment(scenes.add_noise(truth, sd), classes, channel_axis=None).labels
    assert 100 * np.mean(labels != truth + 1) < most


@pytest.mark.parametrize(
    ("shape", "classes", "size", "sd", "most"),
    [
        ((400, 400), 6, 4, 0.3, 4),
        ((400, 400), 2, 2, 0.3, 4),
        ((1300, 1300), 4, 4, 0.3, 3),
        ((48, 64, 64), 3, 4, 0.5, 13),
    ],
)
def test_narrow_regions_in_correlated_noise_are_not_blurred(shape, classes, size, sd, most):
    truth = scenes.blobs(shape, classes, size, rng=1)
    labels = bayesmorph.segment(truth + sd * noise(1, 0.8, shape), classes, channel_axis=None).labels
    assert 100 * np.mean(labels != truth + 1) < most


def test_wide_regions_in_correlated_noise_are_not_frayed():
    truth = scenes.blobs((500, 500), 3, 20, rng=1)
    labels = bayesmorph.segment(truth + 0.5 * noise(1, 0.8, truth.shape), 3).labels
    assert np.mean(labels != truth + 1) < 0.03


def test_a_fine_texture_is_not_taken_for_constant_classes_in_a_large_image():
    image = np.pad(noise(1, 4) + 0.3 * noise(2, 0.7), 1000, "symmetric")
    assert chosen(bayesmorph.segment(image, 3))["sweeps"] == 1


def test_a_dense_phase_beyond_a_valley_takes_no_grains():
    truth = np.digitize(noise(1, 4, (20, 150, 150)), [-1, 1.9])
    image = ndimage.gaussian_filter(np.array([50.0, 124, 240])[truth], 0.6) + 12 * noise(2, 3, truth.shape)
    labels = bayesmorph.segment(image, 3, channel_axis=None).labels
    assert np.mean(labels == 3) < 1.3 * np.mean(truth == 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(3, 3), (2, 5), (9, 1)])
def test_an_image_too_small_for_distant_pairs_gets_no_warning(shape):
    truth = np.arange(np.prod(shape)).reshape(shape) > 4
    np.testing.assert_array_equal(bayesmorph.segment(truth + 0.01 * noise(shape=shape), 2).labels, truth + 1)


def test_twenty_classes_in_white_noise():
    truth = scenes.blobs((1024, 1024), 20, rng=3)
    assert np.mean(bayesmorph.segment(scenes.add_noise(truth, 0.3), 20).labels != truth + 1) < 0.01


def test_a_mask_may_leave_only_the_last_column_of_a_large_image():
    truth = scenes.blobs((2000, 2400), 2, 8)
    used = np.zeros(truth.shape, bool)
    used[:, -1] = True
    labels = bayesmorph.segment(scenes.add_noise(truth, 0.2), 2, mask=used).labels
    assert np.mean(labels[used] != truth[used] + 1) < 0.02
