"""Each kind of layer gets the labels that the library gives its array, in the right place."""

import warnings

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import bayesmorph
from bayesmorph import scenes

TRUTH = scenes.blobs((96, 112), 3)
IMAGE = scenes.add_noise(TRUTH, 0.3)
VOLUME = scenes.add_noise(scenes.blobs((12, 48, 56), 2), 0.3)
# Neither channel alone shows all three classes.
CHANNELS = np.stack([scenes.add_noise((k == TRUTH).astype(int), 0.2, rng=k) for k in (1, 2)])
# It moves, and it bleaches.
FILM = np.stack([scenes.add_noise(np.roll(TRUTH, 9 * t, axis=1), 0.3, rng=t) * 0.7**t for t in range(4)])


def segment(user, name, n_classes=3):
    user.panel.n_classes.setValue(n_classes)
    user.press("segment")
    return user.viewer.layers[f"{name} classes"]


def test_the_labels_lie_on_the_image_and_the_table_has_its_units(user):
    place = {"scale": (0.5, 0.25), "translate": (3, 4), "rotate": 30, "shear": [0.1], "units": ("µm", "µm")}
    image = user.viewer.add_image(IMAGE, name="<b>cells", affine=[[2, 0, 1], [0, 2, 5], [0, 0, 1]], **place)
    labels = segment(user, "<b>cells", n_classes=0)
    assert (labels.data == TRUTH + 1).mean() > 0.97
    for corner in (0, 0), (95, 0), (95, 111):
        assert np.allclose(labels.data_to_world(corner), image.data_to_world(corner))
    assert labels.units == image.units
    assert "area (µm²)" in user.report() and f"{(labels.data == 2).sum():,}" in user.report()
    assert not user.panel.image_sliders.isVisible()
    assert not user.viewer.layers["<b>cells uncertainty"].visible
    assert user.viewer.layers.selection.active is labels


def test_rgb_is_three_channels_and_transparent_pixels_are_masked(user):
    rgba = np.clip(100 * np.dstack([*CHANNELS, IMAGE, IMAGE]) + 40, 0, 255).astype(np.uint8)
    rgba[..., 3], rgba[:10, :, 3] = 255, 0
    user.viewer.add_image(rgba, name="photo", rgb=True)
    expected = bayesmorph.segment(rgba[..., :3], 3, channel_axis=-1, mask=rgba[..., 3] > 0).labels
    assert (segment(user, "photo").data == expected).all()
    assert (user.data("photo uncertainty")[:10] == 0).all()


def test_several_layers_are_channels(user):
    user.viewer.add_image(CHANNELS, channel_axis=0, name=["red", "green"])
    user.pick_images("red", "green")
    assert (segment(user, "red + green").data == bayesmorph.segment(CHANNELS, 3, channel_axis=0).labels).all()


def test_the_labels_of_an_axis_of_channels_show_with_each(user):
    user.viewer.add_image(xr.DataArray(CHANNELS, dims=("channel", "y", "x")), name="stack")
    assert not user.panel.image_sliders.isVisible()
    labels, expected = segment(user, "stack"), bayesmorph.segment(CHANNELS, 3, channel_axis=0).labels
    assert (labels.data == expected[None]).all() and user.viewer.dims.nsteps[0] == 2
    for channel in range(2):
        user.viewer.dims.set_current_step(0, channel)
        assert labels.get_value((channel, 50, 60), world=True) == expected[50, 60]
    user.press("clean")
    assert (user.data("stack classes cleaned") == bayesmorph.clean(expected).labels[None]).all()


def test_a_slider_with_no_name_is_asked_about_and_is_depth_at_first(user):
    image = user.viewer.add_image(VOLUME, name="scan", scale=(3, 1, 1))
    assert user.panel.image_sliders.isVisible()
    assert (segment(user, "scan", 2).data == bayesmorph.segment(VOLUME, 2, spacing=(3, 1, 1)).labels).all()
    assert not user.panel.map_sliders.isVisible()
    assert image.axis_labels == ("-3", "-2", "-1")


@pytest.mark.parametrize("kind", [np.asarray, lambda film: da.from_array(film, (1, 48, 56))])
def test_frames_keep_their_classes_as_they_fade(user, kind):
    user.viewer.add_image(kind(FILM), name="film", axis_labels=("t", "y", "x"))
    user.viewer.dims.set_current_step(0, 2)
    labels = segment(user, "film")
    assert "In frame 2" in user.report()
    for t in range(4):
        assert (np.asarray(labels.data[t]) == np.roll(TRUTH, 9 * t, axis=1) + 1).mean() > 0.97


def test_large_lazy_frames_stay_lazy(user, monkeypatch):
    monkeypatch.setattr("bayesmorph.napari.source.LARGEST_LOADED_FRAME", 1000)
    film = np.stack([IMAGE, IMAGE[::-1]])
    user.viewer.add_image(da.from_array(film, (1, 48, 56)), name="film", axis_labels=("t", "y", "x"))
    user.viewer.dims.set_current_step(0, 0)
    labels = segment(user, "film").data
    assert labels.numblocks == (2, 2, 2)
    assert (labels[1].compute() == bayesmorph.segment(IMAGE, 3).model.apply(film[1]).labels).all()


def test_time_channels_and_depth_in_any_order(user):
    tczyx = np.stack([np.stack([volume, -volume[::-1]]) for volume in (VOLUME, VOLUME[:, ::-1])])
    user.viewer.add_image(tczyx.transpose(2, 0, 1, 3, 4), name="all")
    user.panel.image_sliders.setCurrentText("depth, time, channels")
    user.viewer.dims.set_current_step(1, 1)
    labels = segment(user, "all", 4).data
    assert labels.shape == (12, 2, 1, 48, 56)
    assert (np.asarray(labels[:, 1, 0]) == bayesmorph.segment(tczyx[1], 4, channel_axis=0).labels).all()


def test_a_frame_that_cannot_be_labelled_is_blank_and_named(user, monkeypatch):
    monkeypatch.setattr("bayesmorph.napari.source.LARGEST_LOADED_FRAME", 1000)
    user.viewer.add_image(da.stack([IMAGE, IMAGE + 1000]), name="film", axis_labels=("t", "y", "x"))
    user.viewer.dims.set_current_step(0, 0)
    labels = segment(user, "film")
    user.viewer.dims.set_current_step(0, 1)
    assert labels.get_value((1, 5, 5)) == 0
    (message,) = user.notifications()
    assert "frame 1 is left blank" in message and "fitted on" in message


def test_a_dask_layer_is_read_only_where_it_is_viewed(user):
    reads = []

    def frame(block_id):
        reads.append(block_id[0])
        return IMAGE[None]

    film = da.map_blocks(frame, chunks=((1,) * 500, (96,), (112,)), meta=IMAGE[None])
    user.viewer.add_image(film, name="film", axis_labels=("t", "y", "x"), contrast_limits=(0, 2))
    user.viewer.dims.set_current_step(0, 7)
    reads.clear()
    labels = segment(user, "film")
    user.viewer.dims.set_current_step(0, 400)
    assert labels.get_value((400, 50, 60)) == TRUTH[50, 60] + 1
    assert set(reads) == {7, 8, 400}


def test_a_multiscale_layer_is_fitted_at_its_finest_level(user):
    pyramid = [zarr.array(np.ascontiguousarray(level), chunks=(32, 32)) for level in (IMAGE, IMAGE[::2, ::2])]
    user.viewer.add_image(pyramid, name="slide")
    fine, coarse = segment(user, "slide").data
    assert isinstance(fine, da.Array) and isinstance(coarse, da.Array)
    assert (fine.compute() == bayesmorph.segment(IMAGE, 3).labels).all()
    assert (coarse.compute() == TRUTH[::2, ::2] + 1).mean() > 0.9
    assert user.viewer.layers["slide uncertainty"].multiscale


def test_a_large_image_gets_its_uncertainty_lazily(user, monkeypatch):
    monkeypatch.setattr("bayesmorph.napari.jobs.MOST_PROBABILITIES", 1000)
    user.viewer.add_image(IMAGE, name="large")
    assert isinstance(segment(user, "large").data, np.ndarray)
    lazy = user.viewer.layers["large uncertainty"].data
    assert np.allclose(lazy.compute(), 1 - bayesmorph.segment(IMAGE, 3).probabilities().max(-1), atol=1e-6)


def test_clean_adds_a_layer_and_takes_0_for_a_class(user):
    speckled = scenes.flip(TRUTH, 0.1)
    mine = user.viewer.add_labels(speckled.copy(), name="map", scale=(2, 2))
    mine.new_colormap(seed=3)
    user.press("clean")
    cleaned = user.viewer.layers["map cleaned"]
    assert (cleaned.data == bayesmorph.clean(speckled, spacing=(2, 2)).labels).all()
    assert (cleaned.get_color(1) == mine.get_color(1)).all() and (cleaned.scale == 2).all()
    assert (mine.data == speckled).all() and "changed" in user.report()


def test_clean_leaves_the_masked_pixels_of_our_own_classes(user):
    holes = np.random.default_rng(0).random(TRUTH.shape) < 0.02
    user.viewer.add_image(np.where(holes, np.nan, IMAGE), name="holed")
    segment(user, "holed")
    user.press("clean")
    assert ((user.data("holed classes cleaned") == 0) == holes).all()


def test_a_saved_model_of_clean_applies_to_the_labels_layer(user, tmp_path, monkeypatch):
    speckled, path = scenes.flip(TRUTH, 0.1), tmp_path / "model.json"
    result = bayesmorph.clean(speckled)
    result.model.save(path)
    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getOpenFileName", lambda *_: (str(path), ""))
    user.viewer.add_labels(speckled, name="map")
    user.press("open")
    user.press("apply")
    assert (user.data("map cleaned") == result.labels).all()


def test_the_volume_of_a_sheared_voxel_is_its_determinant(user):
    tilt = [[2, 0, 0, 0], [1.5, 0.5, 0, 0], [0, 0.2, 0.5, 0], [0, 0, 0, 1]]
    with warnings.catch_warnings(action="ignore"):  # napari cannot draw oblique slices, and says so
        user.viewer.add_image(VOLUME, name="scan", affine=tilt, units=("mm",) * 3)
        entry = segment(user, "scan", 2).metadata["bayesmorph"].summary()["classes"][0]
    assert entry["volume"] == pytest.approx(entry["pixels"] * 0.5)


def test_the_frame_on_view_is_found_where_layers_differ_in_units(user):
    user.viewer.add_image(FILM, name="film", units=("s", "µm", "µm"))
    user.viewer.add_image(FILM, name="other", scale=(1000, 1, 1), units=("ms", "µm", "µm"))
    user.viewer.dims.set_current_step(0, 1)
    segment(user, "film")
    assert "In frame 1" in user.report()


@pytest.mark.parametrize("image", [IMAGE, VOLUME, [IMAGE, IMAGE[::2, ::2]]], ids=["flat", "stack", "levels"])
def test_a_mask_of_one_plane_leaves_the_rest_unlabelled(user, image):
    used = np.tri(*user.viewer.add_image(image, name="part").data.shape[-2:], 20, np.uint8)
    user.viewer.add_labels(7 * used, name="region")
    user.panel.mask_layer.setCurrentText("region")
    labels = segment(user, "part", 2)
    levels = labels.data if labels.multiscale else [labels.data]
    assert ((np.asarray(levels[0]) > 0) == used).all()
    assert np.mean(np.asarray(levels[-1]) > 0) == pytest.approx(used.mean(), abs=0.02)


def test_a_minimum_size_and_names_take_effect_at_once_and_are_saved(user, tmp_path, monkeypatch):
    user.viewer.add_image(IMAGE, name="rock")
    layer = segment(user, "rock")
    user.panel.min_size.setValue(150)
    user.wait()
    assert (layer.data == bayesmorph.segment(IMAGE, 3, min_size=150).labels).all()
    user.panel.names.setText("pore, 3 = <b>quartz")
    user.panel.names.editingFinished.emit()
    user.wait()
    assert "pore" in user.report() and "<b>quartz" in user.report()
    assert layer.features["name"].tolist() == ["pore", "<b>quartz"]
    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getSaveFileName", lambda *_: (tmp_path / "m.json", ""))
    user.press("save")
    assert user.notifications() == ["The model is saved."]
    again = bayesmorph.load_model(tmp_path / "m.json").apply(IMAGE)
    assert again.class_names == {1: "pore", 3: "<b>quartz"} and (again.labels == layer.data).all()


def test_normalise_brings_a_layer_to_the_fitted_brightness(user):
    user.viewer.add_image(IMAGE, name="first")
    expected = segment(user, "first").data
    user.viewer.add_image(3 * IMAGE + 1000, name="brighter")
    user.pick_images("brighter")
    user.panel.normalise.setChecked(True)
    user.press("apply")
    assert (user.data("brighter classes") == expected).mean() > 0.999
