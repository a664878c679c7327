"""Values that break other tools. Every method must cope with them."""

import json

import numpy as np
import pytest

import bayesmorph
from bayesmorph import scenes
from bayesmorph.methods import METHODS

TRUTH = scenes.blobs((61, 67), 3, 5)
IMAGE = scenes.add_noise(TRUTH, 0.25, 1)
BANDS = np.stack([IMAGE, scenes.add_noise(TRUTH == 1, 0.3, 2), scenes.add_noise(2 - TRUTH, 0.4, 3)], -1)


@pytest.fixture(params=METHODS["segment"])
def segment(request):
    def run(image, n_classes=3, **options):
        options.setdefault("channel_axis", -1 if np.ndim(image) == 3 else None)
        result = bayesmorph.segment(image, n_classes, method=request.param, **options)
        json.dumps(result.summary(), allow_nan=False)
        chances, used = result.probabilities(), np.asarray(result.labels) > 0
        np.testing.assert_allclose(chances[used].sum(axis=-1), 1, atol=1e-4)
        assert np.isnan(chances[~used]).all()
        return result

    return run


def assert_same(first, second):
    assert np.mean(first.labels != second.labels) <= 0.001


@pytest.mark.parametrize("image", [IMAGE, BANDS], ids=["grey", "bands"])
def test_what_lies_under_a_mask_changes_nothing(segment, image):
    mask = np.random.default_rng(0).random(TRUTH.shape) < 0.9
    expected = segment(image, mask=mask).labels
    np.testing.assert_array_equal(expected == 0, ~mask)
    for hidden in np.nan, np.inf, -np.inf, -9999:
        spoiled = image.copy()
        spoiled.reshape(*mask.shape, -1)[~mask, -1] = hidden
        np.testing.assert_array_equal(segment(spoiled, nodata=-9999).labels, expected)
    np.testing.assert_array_equal(segment(np.ma.masked_equal(spoiled, -9999)).labels, expected)


@pytest.mark.parametrize("filler", [np.nan, 7.0])
def test_an_empty_or_constant_band_is_left_out(segment, filler):
    result = segment(np.insert(BANDS, 0, filler, axis=-1))
    np.testing.assert_array_equal(result.labels, segment(BANDS).labels)
    assert result.summary()["bands_left_out"] == [1]


def test_scale_changes_nothing(segment):
    for scaled in IMAGE + np.float32(10_000), IMAGE * np.float32(1e-8), IMAGE.astype(float) * 1e30:
        assert_same(segment(scaled), segment(IMAGE))
    assert_same(segment(BANDS * [1e6, 1, 1e-3]), segment(BANDS))


@pytest.mark.parametrize("limits", [(0.5, None), (None, 1.5)])
def test_a_saturated_third(segment, limits):
    assert np.mean(segment(IMAGE.clip(*limits)).labels - 1 != TRUTH) < 0.12


def test_fewer_values_than_classes(segment):
    with pytest.warns(UserWarning, match="only 1 distinct value"):
        assert (segment(np.full((9, 9), 5)).labels == 1).all()
    with pytest.warns(UserWarning, match="only 3 distinct values"):
        assert np.mean(segment(TRUTH, 5).labels - 1 != TRUTH) < 0.005


def test_a_single_different_pixel_in_a_large_image_is_a_class(segment):
    image = np.zeros((700, 700), "u1")
    image[300:302, 401:403] = 9
    assert segment(image, 2).summary()["classes"][0]["pixels"] >= image.size - 4


def test_islands(segment):
    mask = np.zeros(TRUTH.shape, bool)
    mask[3:8, 4:9] = mask[40:44, 50:54] = mask[20, 20] = True
    image = np.where(np.arange(67) < 30, 0, 5) + IMAGE - TRUTH
    np.testing.assert_array_equal(
        segment(image, 2, mask=mask).labels, mask * np.where(np.arange(67) < 30, 1, 2)
    )


def test_every_type_and_layout(segment):
    whole = np.rint(IMAGE * 20 + 30).clip(0, 127)
    frozen = whole.copy()
    frozen.flags.writeable = False
    forms = [
        whole.astype(t)
        for t in ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", ">i2", ">f4", "g"]
    ]
    expected = segment(whole)
    for form in *forms, np.asfortranarray(whole), whole.repeat(2, 1)[:, ::2], frozen, whole.tolist():
        assert_same(segment(form), expected)
    assert_same(segment(TRUTH == 1, 2), segment((TRUTH == 1) * 1.0, 2))


@pytest.mark.filterwarnings("ignore:the image has only")
@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 2), (1, 97), (97, 1), (1, 13, 17), (13, 17, 1), (2, 2, 2), (5, 7, 11)]
)
@pytest.mark.parametrize("n_classes", [2, None])
def test_awkward_shapes(segment, shape, n_classes):
    size = np.prod(shape)
    halves = (np.arange(size) >= size / 2).reshape(shape)
    labels = segment(scenes.add_noise(halves, 0.01), n_classes, channel_axis=None).labels
    assert labels.shape == shape and labels.min() >= 1
    assert n_classes is None or size < 3 or np.mean(labels - 1 != halves) < 0.02


def test_bad_input_is_refused_with_its_cause():
    for error, cause, image, options in [
        (ValueError, "every pixel is masked", IMAGE * np.nan, {}),
        (ValueError, "every pixel is masked", IMAGE, {"mask": IMAGE > 99}),
        (ValueError, "no pixels", IMAGE[:0], {}),
        (ValueError, "n_classes", IMAGE, {"n_classes": 0}),
        (ValueError, "n_classes", IMAGE, {"n_classes": 256}),
        (TypeError, "n_classes", IMAGE, {"n_classes": 2.5}),
        (ValueError, "channel_axis", BANDS, {}),
        (ValueError, "2 or 3 spatial axes", IMAGE[0], {}),
        (ValueError, "mask has shape", IMAGE, {"mask": IMAGE.T > 0}),
        (ValueError, "spacing", IMAGE, {"spacing": (1, 0)}),
        (ValueError, "wrap", IMAGE, {"wrap": 2}),
        (ValueError, "no method", IMAGE, {"method": "majority"}),
        (ValueError, "2048 bands", np.zeros((2, 2, 3000)), {"channel_axis": 2}),
        (TypeError, "real numbers", IMAGE * 1j, {}),
        (TypeError, "io.read", "scan.tif", {}),
    ]:
        with pytest.raises(error, match=cause):
            bayesmorph.segment(image, **options)


def test_an_unmasked_border_is_pointed_out():
    with pytest.warns(UserWarning, match="nodata=-5"):
        bayesmorph.segment(np.pad(IMAGE, 12, constant_values=-5), 4)


def test_seeds_fix_the_classes_and_their_codes(segment):
    codes, marked = np.array([300, 7, 42]), np.random.default_rng(0).random(TRUTH.shape) < 0.01
    labels = segment(IMAGE, None, seeds=codes[TRUTH] * marked).labels
    assert labels.dtype == np.uint16 and np.mean(labels != codes[TRUTH]) < 0.05
