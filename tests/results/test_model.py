"""Applying a model to another image."""

import numpy as np
import pytest
from saved_models.cases import BANDS, GREY, TRUTH

import bayesmorph
from bayesmorph import Raster, scenes


def test_an_image_that_does_not_fit_is_refused():
    model = bayesmorph.segment(GREY * 50 + 100, 3).model
    for image, axis, cause in [
        (GREY * 5000 + 9000, None, "far from"),
        (GREY / 4, None, "far from"),
        (BANDS, -1, "1 band"),
        (BANDS, None, "2 spatial axes"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.apply(image, channel_axis=axis)


@pytest.mark.parametrize("method", ["mixture", "auto"])
def test_hot_pixels_do_not_make_a_model_refuse_its_own_image(method):
    image = np.tile(GREY * 20 + 100, (4, 3)).astype("u2")
    image[5::31, 7::83] = 65535
    result = bayesmorph.segment(image, 3, method=method)
    np.testing.assert_array_equal(result.model.apply(image).labels, result.labels)
    assert result.model.apply(image[8:30, 10:80]).labels.all()


def test_a_dark_tile_is_not_taken_for_other_units():
    image = (GREY * 4 + 8 + 30_000 * (TRUTH == 2)).astype("u2")
    result = bayesmorph.segment(image, 2, method="mixture")
    np.testing.assert_array_equal(result.model.apply(image[:12, :30]).labels, result.labels[:12, :30])


def test_fractions_are_refused_by_a_model_of_bytes():
    image = np.clip(GREY * 90 + 40, 0, 255).astype("u1")
    with pytest.raises(ValueError, match="check the units"):
        bayesmorph.segment(image, 3, method="mixture").model.apply(image / 255)


def test_named_bands_are_matched_by_name():
    def named(order):
        return Raster(
            BANDS[..., order], ("y", "x", "band"), 2, band_names=tuple("rgb"[band] for band in order)
        )

    result = bayesmorph.segment(named([0, 1, 2]), 3)
    np.testing.assert_array_equal(result.model.apply(named([2, 0, 1])).labels, result.labels)
    with pytest.raises(ValueError, match="needs the bands"):
        result.model.apply(named([0, 1]))


def test_shading_is_estimated_afresh():
    first, second = scenes.blobs((200, 220), 3, rng=1), scenes.blobs((180, 150), 3, rng=2)
    model = bayesmorph.segment(scenes.add_noise(first, 0.3) + np.linspace(-1, 1, 220), 3).model
    labels = model.apply(scenes.add_noise(second, 0.3) + np.linspace(0.8, -0.8, 180)[:, None]).labels
    assert np.mean(labels - 1 != second) < 0.02
