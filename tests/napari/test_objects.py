"""The panel shows a map's objects, and saves the table that the command line gives."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import tifffile

from bayesmorph import cli, scenes

ROWS, COLUMNS = np.indices((60, 90))
DISCS = np.min([np.hypot(ROWS - y, COLUMNS - x) for y, x in ((20, 20), (20, 36), (42, 68))], axis=0) < 10


@pytest.fixture(autouse=True)
def _saving(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getSaveFileName", lambda *_: ("panel.csv", ""))


def test_from_an_image_to_the_table_of_its_objects(user):
    counts = (scenes.add_noise(DISCS, 0.1) * 100 + 1000).astype("u2")
    tifffile.imwrite("cells.tif", counts, imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    user.viewer.open("cells.tif", plugin="napari")
    user.panel.n_classes.setValue(2)
    user.press("segment")
    assert not user.panel.table_button.isEnabled()
    user.panel.names.setText("glass, nucleus")
    user.panel.object_classes.setText("nucleus")
    user.panel.split.setChecked(True)
    user.press("objects")
    assert "Found 3 objects" in user.report() and "µm²" in user.report()
    assert np.unique(user.data("cells classes objects")).tolist() == [0, 1, 2, 3]
    assert user.viewer.layers["cells classes objects"].features["name"].tolist() == ["nucleus"] * 3
    user.press("table")
    assert cli.run(["segment", "cells.tif", "labels.tif", "-k", "2"]) == 0
    assert (
        cli.run(["objects", "labels.tif", "cli.csv", "--classes", "2", "--split", "--image", "cells.tif"])
        == 0
    )
    pd.testing.assert_frame_equal(pd.read_csv("panel.csv").drop(columns="name"), pd.read_csv("cli.csv"))


def test_each_frame_has_its_own_objects(user):
    film = np.stack([DISCS, DISCS & (COLUMNS < 50)]).astype("u1")
    user.viewer.add_labels(film, name="film", axis_labels=("t", "y", "x"))
    user.press("objects")
    assert user.data("film objects").max(axis=(1, 2)).tolist() == [2, 1]
    user.press("table")
    assert pd.read_csv("panel.csv").frame.tolist() == [0, 0, 1]


def test_a_pyramid_has_the_same_numbers_at_every_level(user):
    fine = da.from_array(DISCS.astype("u1"), 32)
    user.viewer.add_labels([fine, fine[::2, ::2]], name="slide", multiscale=True)
    user.press("objects")
    finest, coarser = map(np.asarray, user.viewer.layers["slide objects"].data)
    assert finest.max() == 2 and (finest[::2, ::2] == coarser).all()


def test_what_has_no_objects_is_said(user):
    user.press("objects")
    assert "no Labels layer" in user.notifications()[0]
    user.viewer.add_labels(DISCS.astype("u1"))
    user.panel.object_classes.setText("oak")
    user.press("objects")
    assert "no class is named 'oak'" in user.notifications()[0]
