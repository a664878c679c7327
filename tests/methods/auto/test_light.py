"""The default of `segment` under uneven light."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from scenery import ACROSS, DOWN, SHAPE, TRUTH, blurred, chosen, iou, noise

import bayesmorph
from bayesmorph import scenes

TWO = scenes.blobs(SHAPE, 2, 5).astype(int)
VIGNETTE = np.exp(-1.2 * (DOWN**2 + ACROSS**2))
RAMP = TRUTH + 2.5 * ACROSS + 0.2 * noise()
LIT = {
    "a ramp of eight contrasts": (TRUTH, TRUTH + 3 * DOWN + ACROSS + 0.2 * noise()),
    "a glow": (TWO, TWO + 5 * VIGNETTE + 0.15 * noise()),
    "a wave": (TWO, TWO + 2 * np.sin(3 * ACROSS) * np.cos(2 * DOWN) + 0.15 * noise()),
    "a vignette": (TRUTH, 40 + (2 + TRUTH) * VIGNETTE * 100 + 3 * noise()),
    "a vignette over blurred edges": (TWO, (1 + blurred(TWO)) * VIGNETTE * 100 + 2 * noise()),
}


@pytest.mark.parametrize("case", LIT)
def test_shading_is_removed(case):
    truth, image = LIT[case]
    result = bayesmorph.segment(image, truth.max() + 1)
    assert iou(result, truth) > 0.97 and chosen(result)["shading"] != "none"


@pytest.mark.parametrize("classes", [2, 3, 4])
def test_a_strong_vignette_off_the_centre_leaves_no_specks_in_its_dim_corner(classes):
    truth = scenes.blobs(SHAPE, classes, 9, 4).astype(int)
    light = np.exp(-0.6 * ((DOWN - 0.3) ** 2 + (ACROSS + 0.25) ** 2))
    labels = bayesmorph.segment(60 * (2 + truth) * light + 1.5 * noise(), classes).labels
    assert np.mean((labels != truth + 1)[light < 0.3]) < 0.005


def test_a_signal_that_dims_tenfold_through_a_volume():
    truth = (noise(3, 3, (40, 90, 90)) > 1).astype(int)
    light = (30 + 300 * truth) * np.geomspace(1, 0.1, 40)[:, None, None]
    result = bayesmorph.segment(200 + np.random.default_rng(0).poisson(light), 2, channel_axis=None)
    assert np.mean(result.labels[-5:] - 1 != truth[-5:]) < 0.005


@pytest.mark.parametrize("size", [5, 25, 50])
def test_large_objects_are_not_taken_for_shading(size):
    truth = scenes.blobs(SHAPE, 2, size).astype(int)
    result = bayesmorph.segment(blurred(truth) + 0.25 * noise(blur=1), 2)
    assert chosen(result)["shading"] == "none" and iou(result, truth) > 0.9
    assert not result.shading().any()


@pytest.mark.parametrize("shape", [(1, -1), (-1, 1)])
def test_shading_along_a_single_line_takes_little_memory(shape):
    truth = np.arange(200_000) // 50 % 2
    line = truth + 3 * np.sin(np.arange(len(truth)) / 30_000) + 0.1 * noise(shape=(1, len(truth)))[0]
    bayesmorph.segment(line.reshape(shape), 2)
    tracemalloc.start()
    labels = bayesmorph.segment(line.reshape(shape), 2).labels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.mean(labels.ravel() != truth + 1) < 0.02 and peak < 50e6


def test_black_beyond_a_round_field_of_view_is_the_dark_class():
    field = (DOWN**2 + ACROSS**2 < 1) * np.where(noise(3, 3) > 1.3, 0.45, 1)
    image = 10 + 200 * blurred(field) * VIGNETTE + 2 * noise()
    assert (bayesmorph.segment(image, 2).labels[image < 18] == 1).mean() > 0.99


def test_tiles_of_the_scene_get_its_labels():
    result = bayesmorph.segment(RAMP, 3)
    np.testing.assert_array_equal(result.model.apply(RAMP).labels, result.labels)
    for tile in np.s_[:100, :100], np.s_[100:200, 210:], np.s_[250:, 120:170]:
        assert np.mean(result.model.apply(RAMP[tile]).labels != result.labels[tile]) < 0.02


def test_a_tile_of_one_class_keeps_that_class():
    coast = (noise(5, 25) + 3 * DOWN > 0).astype(int)
    image = coast + 0.45 * ACROSS + 0.1 * noise(blur=1)
    model = (result := bayesmorph.segment(image, 2)).model
    assert chosen(result)["shading"] == "broad" and iou(result, coast) > 0.99
    for tile in np.s_[:30, 100:200], np.s_[-30:, 100:200]:
        assert np.mean(model.apply(image[tile]).labels - 1 != coast[tile]) < 0.02


def test_an_offset_is_given_in_the_images_units():
    image = 1000 + 50 * RAMP
    image[:9] = np.nan
    result = bayesmorph.segment(image, 3)
    np.testing.assert_allclose(result.corrected() + result.shading(), image, rtol=1e-5)
    assert np.nanstd(result.shading() - 125 * ACROSS) < 2 and np.isnan(result.shading()[:9]).all()


def test_a_gain_is_divided_out_of_every_band():
    colours = np.array([[3, 3, 3.0], [2, 2.5, 2], [4, 4, 4.5]])[TRUTH]
    light = 100 * np.exp(0.7 * ACROSS)[..., None]
    image = np.moveaxis(colours * light + 4 * noise(shape=colours.shape), -1, 0)
    result = bayesmorph.segment(image, 3, channel_axis=0, method=bayesmorph.Auto(shading="broad"))
    ratios = np.moveaxis(result.corrected(), 0, -1) / colours
    assert chosen(result)["shading_is_gain"] and ratios.std() < 0.03 * ratios.mean()
    assert np.corrcoef(result.shading()[0].ravel(), light.ravel())[0, 1] > 0.999


def test_the_corrected_image_is_of_the_inputs_kind():
    labelled = xr.DataArray(da.from_array(RAMP, 128), dims=("y", "x"), coords={"y": np.arange(300.0)})
    corrected = bayesmorph.segment(labelled, 3).corrected()
    assert isinstance(corrected.data, da.Array) and corrected.y.equals(labelled.y)
    np.testing.assert_allclose(corrected, bayesmorph.segment(RAMP, 3).corrected(), atol=1e-5)
    with pytest.raises(TypeError, match="only segment"):
        bayesmorph.clean(TRUTH).corrected()


def test_the_figure_shows_the_histogram_without_the_shading():
    chart = next(axes for axes in bayesmorph.segment(RAMP, 3).plot().axes if "histogram" in axes.get_title())
    assert "without the shading" in chart.get_title() and np.ptp(chart.get_xlim()) < 4.5


def test_a_head_that_is_bright_in_its_middle_keeps_its_layers_under_a_bias():
    radius = np.hypot(DOWN, ACROSS)
    truth = np.digitize(-radius, [-0.8, -0.55])
    image = (100 + 200 * blurred(truth, 0.6)) * (1 + 0.3 * ACROSS) + 25 * noise()
    labels = bayesmorph.segment(image, 3, mask=radius < 0.95).labels
    assert np.mean((labels != truth + 1)[radius < 0.95]) < 0.03
