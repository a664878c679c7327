"""A model on another image: what it notices, and what `normalise` mends."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import tifffile

import bayesmorph
from bayesmorph import cli, io, scenes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
COVERS = np.array([[400, 300, 150], [350, 2900, 1400], [1000, 3000, 2400], [1400, 2100, 2200]])


def land(rng):
    truth = scenes.blobs((128, 160), 4, rng=rng)
    image = COVERS[truth] + np.random.default_rng(rng).normal(0, 120, (*truth.shape, 3))
    return truth + 1, image.clip(1).astype("u2")


def seeded(image, truth, **keywords):
    seeds = np.zeros(truth.shape, "u1")
    seeds[10::30] = truth[10::30]
    return bayesmorph.segment(image, seeds=seeds, **keywords).model


@pytest.fixture(scope="module")
def model():
    truth, image = land(0)
    return seeded(image, truth, channel_axis=-1, spacing=(10, 10))


def test_a_like_scene_and_a_tile_of_one_class_pass_in_silence(model):
    truth, image = land(1)
    assert (model.apply(image, channel_axis=-1, spacing=(11, 11)).labels != truth).mean() < 0.03
    for code in 1, 2, 3, 4:
        model.apply(image[truth == code][:900].reshape(30, 30, 3), channel_axis=-1)


@pytest.mark.parametrize(("gain", "offset"), [(1, 1000), (0.5, 0), ([1, 1, 1.6], [0, 900, 0])])
def test_other_levels_get_a_warning_and_normalise_mends_them(model, gain, offset):
    truth, image = land(1)
    image = (image * np.array(gain) + offset).astype("u2")
    with pytest.warns(UserWarning, match="does not look like.*normalise=True"):
        assert "does not look like" in model.apply(image, channel_axis=-1).summary()["notes"][-1]
    result = model.apply(image, channel_axis=-1, normalise=True)
    assert (result.labels != truth).mean() < 0.03
    means = [image[result.labels == code].mean(axis=0) for code in result.classes]
    np.testing.assert_allclose([each["mean"] for each in result.summary()["classes"]], means)
    tiled = model.apply(da.from_array(image, (50, 60, 3)), channel_axis=-1, normalise=True)
    np.testing.assert_array_equal(tiled.labels, result.labels)


def test_half_the_exposure_in_one_band_is_noticed_though_it_is_in_range():
    image = scenes.add_noise(scenes.blobs((128, 160), 3), 0.3) + 1
    first = bayesmorph.segment(image, 3)
    with pytest.warns(UserWarning, match="where theirs ran"):
        first.model.apply(image / 2)
    for other in image / 2, image * 1000 + 5e4:
        assert (first.model.apply(other, normalise=True).labels != first.labels).mean() < 0.002


def test_a_saved_model_remembers_that_it_normalises(model, tmp_path):
    truth, image = land(1)
    replace(model, kind=replace(model.kind, normalises=True)).save(tmp_path / "model.json")
    loaded = bayesmorph.load_model(tmp_path / "model.json")
    assert (loaded.apply(image + 1000, channel_axis=-1).labels != truth).mean() < 0.03
    with pytest.warns(UserWarning, match="does not look like"):
        loaded.apply(image + 1000, channel_axis=-1, normalise=False)


def test_the_option_normalises(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth, image = land(1)
    np.save("new.npy", image + 1000)
    model.save("model.json")
    words = "apply model.json new.npy out.npy --channel-axis 2 --normalise"
    assert cli.run(words.split()) == 0
    assert (np.load("out.npy") != truth).mean() < 0.03


def test_normalise_is_refused_where_it_cannot_work(model):
    truth, image = land(1)
    with pytest.raises(ValueError, match="not of clean"):
        bayesmorph.clean(truth).model.apply(truth, normalise=True)
    old = replace(model, kind=replace(model.kind, appearance=None))
    with pytest.raises(ValueError, match="fit it again"):
        old.apply(image, channel_axis=-1, normalise=True)


def test_another_pixel_size_is_noticed_in_any_unit():
    truth, image = land(0)

    def sized(step, unit):
        return bayesmorph.Raster(image, ("y", "x", "c"), 2, spacing=(step, step), unit=unit)

    model = seeded(sized(0.5, "µm"), truth)
    model.apply(sized(500, "nm"))
    with pytest.warns(UserWarning, match="0.5 × 0.5 mm, but the model was fitted on 0.5 × 0.5 µm"):
        model.apply(sized(0.5, "mm"))


def test_band_files_of_another_date_in_another_order_are_noticed(tmp_path):
    truth, image = land(0)

    def read(date, bands):
        for band, values in zip(["B04", "B08", "B11"], np.moveaxis(image, -1, 0), strict=True):
            tifffile.imwrite(tmp_path / f"{date}_{band}_10m.tif", values)
        return io.read([tmp_path / f"{date}_{band}_10m.tif" for band in bands])

    model = seeded(read("may", ["B04", "B08", "B11"]), truth)
    model.apply(read("june", ["B04", "B08", "B11"]))
    with pytest.warns(UserWarning, match="order B04, B11, B08, but .* B04, B08, B11"):
        model.apply(read("june", ["B04", "B11", "B08"]))


def test_no_image_of_a_joint_fit_gets_a_warning():
    images = [scenes.add_noise(scenes.blobs((90, 90), 2), 0.1) * gain for gain in (1, 2)]
    model = bayesmorph.fit(images, 2, normalise=False)
    assert [model.apply(image).summary()["notes"] for image in images] == [[], []]
