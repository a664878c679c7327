"""Bad input gets one notification that names the cause, and adds no layer."""

import numpy as np
import pytest

from bayesmorph import scenes

IMAGE = scenes.add_noise(scenes.blobs((96, 112), 3), 0.3)


def refusal(user, button):
    layers = len(user.viewer.layers)
    user.press(button)
    (message,) = user.notifications()
    assert len(user.viewer.layers) == layers
    return message


def test_an_empty_viewer(user):
    assert "open an image" in refusal(user, "segment")
    assert "open an image" in refusal(user, "paint")
    assert "no Labels layer" in refusal(user, "clean")
    assert not user.panel.apply_button.isEnabled() and not user.panel.save_button.isEnabled()


def test_an_image_that_the_library_refuses(user):
    user.viewer.add_image(np.full((20, 20), np.nan), contrast_limits=(0, 1))
    assert "masked" in refusal(user, "segment")


def test_too_many_axes(user):
    user.viewer.add_image(np.zeros((2, 2, 2, 2, 8, 8)))
    assert "at most one each" in refusal(user, "segment")


def test_a_class_map_with_channels(user):
    user.viewer.add_labels(np.ones((3, 8, 8), np.uint8), axis_labels=("c", "y", "x"))
    assert "no axis of channels" in refusal(user, "clean")


@pytest.mark.parametrize(
    ("other", "cause"),
    [({"data": IMAGE[1:]}, "(95, 112)"), ({"data": IMAGE, "translate": (0, 9)}, "position")],
)
def test_channels_that_do_not_match(user, other, cause):
    user.viewer.add_image(IMAGE, name="one")
    user.viewer.add_image(**other, name="other")
    user.pick_images("one", "other")
    assert cause in refusal(user, "segment")


@pytest.mark.parametrize(("shape", "scale", "cause"), [((9, 9), 1, "(9, 9)"), (IMAGE.shape, 2, "scale")])
def test_strokes_that_do_not_match(user, shape, scale, cause):
    user.viewer.add_image(IMAGE)
    user.viewer.add_labels(np.zeros(shape, np.uint8), name="marks", scale=(scale, scale))
    user.panel.strokes.setCurrentText("marks")
    assert cause in refusal(user, "segment")


def test_a_model_for_other_values(user):
    user.viewer.add_image(IMAGE)
    user.press("segment")
    user.viewer.add_image(IMAGE + 1000, name="brighter")
    user.pick_images("brighter")
    assert "fitted on" in refusal(user, "apply")


def test_a_file_that_is_no_model(user, tmp_path, monkeypatch):
    (path := tmp_path / "notes.json").write_text("{}")
    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getOpenFileName", lambda *_: (str(path), ""))
    assert "model" in refusal(user, "open")
    assert not user.panel.apply_button.isEnabled()
