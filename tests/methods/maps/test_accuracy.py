"""The accuracy of `clean` and `refine` on generated scenes, and the choices that they report."""

import tracemalloc
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage
from scipy.special import softmax

import bayesmorph
from bayesmorph import scenes
from bayesmorph.core.image import whole

SHAPE = (300, 310)
TRUTH = scenes.blobs(SHAPE, 3).astype(int)


def noise(seed=1, blur=0, shape=SHAPE):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), blur)
    return field / field.std()


def test_clean_keeps_thin_lines_and_finds_the_noise_rate():
    blobs = scenes.blobs((400, 400), 4, 10)
    truth = scenes.with_lines(blobs, 1, length=200)
    result = bayesmorph.clean(scenes.flip(truth, 0.1, 2))
    wrong = result.labels != truth
    assert wrong[truth != blobs].mean() <= 0.1 and wrong.mean() <= 0.015
    assert result.summary()["parameters"]["p"] == pytest.approx(0.1, abs=0.015)


def test_clean_leaves_a_drawing_alone():
    drawing = scenes.blobs(SHAPE, 2, 12)
    drawing[20::40], drawing[:, 30::60] = 1, 0
    assert np.mean(bayesmorph.clean(drawing).labels != drawing) < 0.002


def test_clean_removes_errors_that_come_in_clumps():
    mapped = np.rint(TRUTH + 0.35 * noise(blur=0.6)).clip(0, 2)
    assert np.mean(bayesmorph.clean(mapped).labels != TRUTH) < 0.6 * np.mean(mapped != TRUTH)


def test_clean_in_a_volume():
    truth = scenes.blobs((40, 45, 50), 3, 4)
    assert np.mean(bayesmorph.clean(scenes.flip(truth, 0.15)).labels != truth) < 0.025


def test_the_pattern_prior():
    truth = scenes.blobs((200, 200), 2)
    result = bayesmorph.clean(scenes.flip(truth, 0.15), method="patterns")
    energies = result.summary()["parameters"]
    assert np.mean(result.labels != truth) < 0.018 and energies["noise"] > energies["edge"]


@pytest.mark.parametrize("power", [0.3, 1, 4])
def test_refine_sees_through_a_classifiers_confidence(power):
    chances = softmax(-2 * power * ((TRUTH + 0.5 * noise())[..., None] - np.arange(3)) ** 2, axis=-1)
    result = bayesmorph.refine(chances, channel_axis=-1)
    assert np.mean(result.labels - 1 != TRUTH) < 0.015
    assert result.summary()["parameters"]["trust"] * power == pytest.approx(0.8, abs=0.15)


@pytest.mark.parametrize("verb", ["clean", "refine"])
def test_pixels_given_80_per_cent_are_right_about_as_often(verb):
    image = TRUTH + 0.7 * noise()
    result = {
        "clean": lambda: bayesmorph.clean(scenes.flip(TRUTH, 0.2)),
        "refine": lambda: bayesmorph.refine(
            -((image[..., None] - np.arange(3)) ** 2), channel_axis=-1, logits=True
        ),
    }[verb]()
    chances = result.probabilities()
    assert (TRUTH[..., None] == np.arange(3))[abs(chances - 0.8) < 0.05].mean() == pytest.approx(
        0.8, abs=0.08
    )
    assert np.mean(np.take(result.classes, chances.argmax(axis=-1)) != result.labels) < 0.002


def classifier(truth, lead, blur=0.8, seed=5):
    """Logits whose errors come in clumps."""
    classes = truth.max() + 1
    field = noise(seed, (*[blur] * truth.ndim, 0), (*truth.shape, classes))
    return lead * np.eye(classes)[truth] + field


def tidied(verb, logits, **options):
    if verb == "clean":
        return bayesmorph.clean(logits.argmax(axis=-1) + 1, **options)
    return bayesmorph.refine(logits, channel_axis=-1, logits=True, **options)


@pytest.mark.parametrize("verb", ["clean", "refine"])
def test_wide_regions_get_a_wide_prior(verb):
    truth = scenes.blobs((400, 400), 3, 30)
    logits = classifier(truth, 1.1, 0.55)
    result, near_only = (
        tidied(verb, logits),
        ndimage.gaussian_filter(np.eye(3)[logits.argmax(-1)], (1.5, 1.5, 0)),
    )
    assert result.summary()["parameters"]["cell"] >= 2
    assert np.mean(result.labels - 1 != truth) < 0.5 * np.mean(near_only.argmax(-1) != truth)


@pytest.mark.parametrize("verb", ["clean", "refine"])
def test_lines_outlast_clumps(verb):
    blobs = scenes.blobs(SHAPE, 4, 14)
    truth = scenes.with_lines(blobs, 1, length=200)
    logits = 3 * classifier(truth, 3, 0.7)
    wrong = tidied(verb, logits).labels - 1 != truth
    assert wrong[truth != blobs].mean() < 0.1 and wrong.mean() < 0.4 * np.mean(logits.argmax(-1) != truth)


@pytest.mark.parametrize("verb", ["clean", "refine"])
def test_a_smooth_output_is_not_harmed(verb):
    truth = scenes.with_lines(scenes.blobs(SHAPE, 2, 4), 1, pixels_per_line=2000)
    logits = 8 * ndimage.gaussian_filter(np.eye(2)[truth], (0.5, 0.5, 0)) + 0.5 * classifier(truth, 0, 4)
    assert np.mean(tidied(verb, logits).labels - 1 != logits.argmax(-1)) < 0.003


def test_refine_keeps_a_class_that_the_classifier_is_shy_of():
    truth = (noise(4, 12) > 1).astype(int)
    logits = classifier(truth, 1.1, 0.6) - (0, 1.4)
    assert np.mean(tidied("refine", logits).labels[truth == 1] == 2) > 0.6


@pytest.mark.parametrize("verb", ["clean", "refine"])
def test_a_class_that_is_scattered_everywhere_does_not_grow(verb):
    truth = (noise(4, 6) > 2).astype(int)
    logits = classifier(truth, 0.9, 0.6)
    assert np.mean(tidied(verb, logits).labels == 2) < 0.4 * np.mean(logits.argmax(-1))


@pytest.mark.parametrize("classes", [2, 3])
def test_flips_in_a_finely_woven_map_are_not_taken_for_clumps(classes):
    fields = noise(2, (0.6, 0.6, 0), (*SHAPE, classes)) + 1.3 * noise(3, (3, 3, 0), (*SHAPE, classes))
    truth = fields.argmax(axis=-1).astype("u1")
    assert np.mean(bayesmorph.clean(scenes.flip(truth, 0.15)).labels != truth) < 0.14


def confused(truth, rates):
    draws = np.random.default_rng(0).random((*truth.shape, 1))
    return (draws > np.cumsum(rates, axis=1)[truth][..., :-1]).sum(axis=-1)


@pytest.mark.parametrize(
    "rates",
    [
        [[0.45, 0.55, 0], [0.05, 0.95, 0], [0, 0.1, 0.9]],
        [[0.65, 0.35, 0], [0, 0.65, 0.35], [0.35, 0, 0.65]],
        [[0.86, 0.14, 0], [0, 0.86, 0.14], [0.14, 0, 0.86]],
    ],
)
def test_a_confusion_matrix_from_held_out_pixels_helps(rates):
    codes = np.array([40, 7, 12])
    mapped, held_out = codes[confused(TRUTH, rates)], np.s_[::10, ::10]
    counts = [
        [np.sum((codes[TRUTH] == a)[held_out] & (mapped == b)[held_out]) for b in (7, 12, 40)]
        for a in (7, 12, 40)
    ]
    plain, told, told_rates = (
        np.mean(bayesmorph.clean(mapped, confusion=matrix).labels != codes[TRUTH])
        for matrix in (None, counts, counts / np.sum(counts, axis=1, keepdims=True))
    )
    assert max(told, told_rates) < 0.8 * plain


@pytest.mark.parametrize("verb", ["clean", "refine"])
@pytest.mark.parametrize(
    ("shape", "spacing"), [((230, 420), None), ((50, 60, 30), None), ((90, 95, 9), (1, 1, 3))]
)
def test_tiles_agree_under_a_wide_prior(verb, shape, spacing):
    logits = classifier(scenes.blobs(shape, 3, 14), 1.1, 0.55)
    result = tidied(verb, logits, spacing=spacing, mask=noise(3, 2, shape) < 1.5, wrap=0)
    assert result.summary()["parameters"]["cell"] > 1
    image, output = result._labelling.image, result._labelling.labels
    tiled = replace(output, tiling=replace(output.tiling, pixels=1)).compute(image, whole(image.shape), 2)
    np.testing.assert_array_equal(tiled.reshape(shape), result.labels)


def test_tiles_agree_among_many_classes():
    truth = np.arange(40).reshape(4, 10).repeat(60, 0).repeat(50, 1)
    mapped = (truth + np.rint(0.6 * noise(blur=0.6, shape=truth.shape)).astype(int)) % 40
    result = bayesmorph.clean(mapped)
    assert np.mean(result.labels != truth) < 0.03
    np.testing.assert_array_equal(result.model.apply(da.from_array(mapped, 100)).labels, result.labels)


def test_thousands_of_classes_take_little_memory():
    truth = np.arange(1600).reshape(40, 40).repeat(12, 0).repeat(12, 1)
    mapped = (truth + np.rint(0.6 * noise(blur=0.6, shape=truth.shape)).astype(int)) % 1600
    bayesmorph.clean(mapped[:200], threads=1)  # compiles
    tracemalloc.start()
    labels, peak = bayesmorph.clean(mapped, threads=1).labels, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6 and np.mean(labels != truth) < 0.5 * np.mean(mapped != truth)
