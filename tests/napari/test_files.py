"""The panel and the command line agree about a file."""

import numpy as np
import pytest
import tifffile

import bayesmorph
from bayesmorph import cli, io, scenes

SOLID = scenes.blobs((12, 48, 56), 2)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_stack(name, axes="ZYX", rng=0):
    metadata = {"axes": axes, "unit": "um", "spacing": 2.0}
    counts = (scenes.add_noise(SOLID, 0.8, rng) * 100 + 1000).astype("u2")
    tifffile.imwrite(name, counts, imagej=True, resolution=(4, 4), metadata=metadata)


def test_a_model_of_a_calibrated_stack_labels_it_alike_on_the_command_line(user, monkeypatch):
    write_stack("stack.tif")
    (image,) = user.viewer.open("stack.tif", plugin="napari")
    user.panel.n_classes.setValue(2)
    user.press("segment")
    assert "µm³" in user.report() and (image.scale == 1).all()
    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getSaveFileName", lambda *_: ("model.json", ""))
    user.press("save")
    assert user.notifications() == ["The model is saved."]
    assert cli.run(["apply", "model.json", "stack.tif", "out.tif"]) == 0
    assert (tifffile.imread("out.tif") == user.data("stack classes")).all()


def test_a_file_says_what_its_slider_is(user):
    write_stack("film.tif", "TYX")
    user.viewer.open("film.tif", plugin="napari")
    assert user.panel.image_sliders.currentText() == "time"


def test_a_folder_is_labelled_past_a_bad_file_and_nothing_is_replaced(user, tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    write_stack("a.tif")
    write_stack("c.tif", rng=1)
    (tmp_path / "b.tif").write_text("no image")
    model = bayesmorph.segment(io.read("a.tif"), 2).model
    model.save("model.json")
    folders = iter([".", "out", ".", "."])
    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getOpenFileName", lambda *_: ("model.json", ""))
    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getExistingDirectory", lambda *_: next(folders))
    user.press("open")
    user.press("folder")
    assert "Labelled 2 of 3" in user.report() and "b.tif failed" in user.report()
    np.testing.assert_array_equal(tifffile.imread("out/c.tif"), model.apply(io.read("c.tif")).labels)
    user.press("folder")
    assert "Labelled 0 of 3" in user.report() and tifffile.imread("a.tif").max() > 1000
