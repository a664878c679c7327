"""What the default reports can be set, and a setting changes only what it names."""

import re

import numpy as np
import pytest
from scenery import ACROSS, DOWN, SHAPE, TRUTH, blurred, chosen, iou, noise

import bayesmorph
from bayesmorph import Auto, scenes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TWO = scenes.blobs(SHAPE, 2, 20).astype(int)
TEXTURES = np.where(TWO, noise(2, (2.5, 0.5)), noise(3, (0.5, 2.5)))
MOTTLED = np.exp(0.4 * blurred(TRUTH, 1.5) + 0.12 * noise(blur=3)) + 0.02 * noise(2)
COLOURS = np.array([[0.6, 0.6, 0.6], [0.7, 0.52, 0.6]])[TWO] * np.exp(0.4 * noise(5, 6))[..., None]
IMAGES = {
    "plain": (TRUTH * 1.0, 3),
    "white noise": (TRUTH + 0.5 * noise(), 3),
    "grainy noise": (TRUTH + 0.3 * noise(blur=0.8), 3),
    "spreads": (3.0**TWO * noise(), 2),
    "speckle": (3.0**TRUTH * np.random.default_rng(1).gamma(3, 1, SHAPE), 3),
    "offset": (TRUTH + 2 * ACROSS + 0.3 * noise(), 3),
    "gain": ((2 + TRUTH) * np.exp(-(DOWN**2) - ACROSS**2) + 0.03 * noise(), 3),
    "mottled": (MOTTLED, 3),
    "dead row": (np.where(np.arange(SHAPE[0])[:, None] == 70, -1e4, MOTTLED), 3),
    "hot pixels": (np.where(noise(4) > 2.2, 50, TRUTH + 0.3 * noise()), 3),
    "colours": (COLOURS + 0.01 * noise(shape=COLOURS.shape), 2),
    "textures": (TEXTURES, 2),
    "spots": (noise() + 90 * blurred(noise(3) > 3.7, 1.5), 2),
    "only noise": (noise(), 2),
}


def segment(case, **settings):
    image, classes = IMAGES[case]
    return bayesmorph.segment(
        image, classes, channel_axis=-1 if image.ndim == 3 else None, method=Auto(**settings)
    )


@pytest.mark.parametrize("case", IMAGES)
def test_the_parameters_and_the_saved_model_each_give_the_result_again(case, tmp_path):
    result = segment(case)
    again = segment(case, **chosen(result))
    assert chosen(again) == chosen(result)
    np.testing.assert_array_equal(again.labels, result.labels)
    result.model.save(tmp_path / "model.json")
    image = IMAGES[case][0]
    applied = bayesmorph.load_model(tmp_path / "model.json").apply(
        image, channel_axis=-1 if image.ndim == 3 else None
    )
    np.testing.assert_array_equal(applied.labels, result.labels)


@pytest.mark.parametrize("setting", [{"sweeps": 1}, {"beta": 0.3}, {"max_iterations": 31}, {"rims": False}])
def test_a_setting_of_the_prior_or_the_fit_leaves_texture_on(setting):
    assert iou(segment("textures", **setting), TWO) > 0.9


@pytest.mark.parametrize("case", ["dead row", "hot pixels", "white noise"])
def test_outliers_can_be_left_alone(case):
    assert chosen(segment(case, outliers=False))["outliers"] is False


@pytest.mark.parametrize("case", ["white noise", "mottled"])
def test_a_shading_that_is_not_there_does_no_harm(case):
    assert iou(segment(case, shading="broad"), TRUTH) > iou(segment(case), TRUTH) - 0.03


def test_a_different_model_that_came_close_is_named_with_its_settings():
    other = scenes.blobs(SHAPE, 2, 20, rng=5)
    grey = np.exp(0.5 * other + 0.11 * noise(5, 4))
    image = np.dstack([grey * (1 + 0.12 * TWO + 0.026 * noise(6, 4)), grey, grey])
    result = bayesmorph.segment(image, 2, channel_axis=-1)
    settings = re.search("came close; to get them, set (.*)[.]", result.summary()["explanation"])[1]
    rival = bayesmorph.segment(image, 2, channel_axis=-1, method=eval(f"Auto({settings})"))
    assert iou(rival, result.labels - 1) < 0.5
    assert min(max(iou(result, truth), iou(rival, truth)) for truth in (TWO, other)) > 0.8


def test_settings_that_cannot_hold_are_refused():
    with pytest.raises(ValueError, match="needs 2 to 16 bands"):
        segment("mottled", bands="hue")
    with pytest.raises(ValueError, match="noise must be one of"):
        Auto(noise="textured")
