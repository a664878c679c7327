"""The accuracy of `clean` and `refine` on generated scenes, and the choices that they report."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.special import softmax

import bayesmorph
from bayesmorph import scenes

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
    assert result.summary()["parameters"]["trust"] * power == pytest.approx(1.1, abs=0.2)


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
