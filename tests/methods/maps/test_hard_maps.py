"""Class maps and probabilities that break other tools."""

import json
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from naive.regions import small_patches
from scipy.special import softmax

import bayesmorph
from bayesmorph import scenes
from bayesmorph.core.raster import Raster

TRUTH = scenes.blobs((90, 101), 3, 5)
NOISY = scenes.flip(TRUTH, 0.15, 1)
LOGITS = -2 * (scenes.add_noise(TRUTH, 0.5, 2)[..., None] - np.arange(3)) ** 2
CHANCES = softmax(LOGITS, axis=-1)


@pytest.fixture(params=["auto", "morphology", "majority"])
def clean(request):
    def run(labels, **options):
        result = bayesmorph.clean(labels, method=request.param, **options)
        json.dumps(result.summary(), allow_nan=False)
        return result

    return run


@pytest.mark.parametrize(
    "codes",
    [
        np.array([95, 11, 42], "u1"),
        np.array([-3, 0, -128], "i1"),
        np.array([65535, 0, 1], "u2"),
        np.array([7, 1, 2], ">i2"),
        np.array([2**63 + 1, 2**63, 5], "u8"),
        np.array([0.0, -2.0, 1e6], "f4"),
        np.array([3, 2, 1], "f2"),
    ],
    ids=str,
)
@pytest.mark.parametrize("noisy", [NOISY, NOISY // 2], ids=["three", "two"])
def test_renaming_the_codes_only_renames_the_result(clean, codes, noisy):
    labels = clean(codes[noisy]).labels
    assert labels.dtype == codes.dtype
    np.testing.assert_array_equal(labels, codes[clean(noisy).labels])


def test_booleans_and_other_layouts(clean):
    expected = clean(NOISY // 2).labels
    for form in NOISY == 2, np.asfortranarray(NOISY // 2), (NOISY // 2).repeat(2, 1)[:, ::2]:
        before = form.copy()
        labels = clean(form).labels
        assert labels.dtype == form.dtype and (labels == expected).all() and (form == before).all()


def test_measurements_are_sent_to_segment(clean):
    for values in NOISY + 0.5, np.arange(10_000).reshape(100, 100):
        with pytest.raises(ValueError, match="use segment"):
            clean(values)


def test_nodata_neither_grows_nor_shrinks_and_specks_beside_it_go(clean):
    labels = NOISY.copy()
    labels[20:50, 20:50], labels[30:40, 30:35], labels[5, 5] = 0, 255, 255
    labels[35, 35] = labels[24, 44] = labels[25, 45] = 1
    result = clean(labels, nodata=255)
    np.testing.assert_array_equal(result.labels == 255, labels == 255)
    assert not result.labels[[35, 24, 25], [35, 44, 45]].any()
    np.testing.assert_array_equal(np.isnan(result.probabilities(label=1)), labels == 255)
    other = np.where(labels == 255, 1, labels)
    np.testing.assert_array_equal(
        clean(other, mask=labels != 255).labels, np.where(labels == 255, 1, result.labels)
    )


def test_codes_that_the_sample_misses(clean):
    truth = scenes.blobs((700, 900), 2)
    truth[:6, :6], truth[-6:, -6:] = 77, 78
    noisy = np.where(truth > 1, truth, scenes.flip(truth.clip(0, 1), 0.1, 1))
    noisy[350, 1] = 200
    result = clean(noisy)
    assert (result.labels[[2, -3], [2, -3]] == [77, 78]).all() and np.mean(result.labels != truth) < 0.015
    assert result.classes == [0, 1, 77, 78, 200]
    np.testing.assert_allclose(result.probabilities().sum(axis=-1), 1, atol=1e-4)


def test_three_hundred_classes(clean):
    truth = np.arange(300, dtype="u2").reshape(15, 20).repeat(10, 0).repeat(10, 1)
    assert np.mean(clean(scenes.flip(truth, 0.1)).labels != truth) < 0.03


def test_protect_and_strength(clean):
    np.testing.assert_array_equal(clean(NOISY, protect=[1, 999]).labels == 1, NOISY == 1)
    np.testing.assert_array_equal(clean(NOISY, protect=[0, 1, 2]).labels, NOISY)
    changed = [clean(NOISY, strength=s).summary()["changed_pixels"] for s in (0, 0.2, 1)]
    assert 0 == changed[0] <= changed[1] < changed[2]
    assert (clean(NOISY, strength=0).probabilities().argmax(axis=-1) == NOISY).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1), (1, 7, 9), (3, 5, 7)])
def test_awkward_shapes_and_a_single_class(clean, shape):
    assert (clean(np.full(shape, 4)).labels == 4).all()
    assert clean(np.random.default_rng(0).integers(0, 2, shape)).probabilities().shape[:-1] == shape


def test_colours_are_classes(clean):
    colours = np.array([[255, 0, 0], [0, 0, 0], [0, 255, 9]], "u1")
    np.testing.assert_array_equal(clean(colours[NOISY], channel_axis=-1).labels, colours[clean(NOISY).labels])


def refined(scores, channel_axis=-1, **options):
    return bayesmorph.refine(scores, channel_axis=channel_axis, **options).labels


def test_probabilities_in_any_form_give_the_same_labels():
    expected = refined(CHANCES)
    assert np.mean(expected - 1 != TRUTH) < 0.03
    for labels in (
        refined(np.rint(CHANCES * 255).astype("u1")),
        refined(np.rint(CHANCES * 100).astype("u1")),
        refined(np.where(CHANCES < 1e-3, 0, CHANCES)),
        refined(np.moveaxis(CHANCES, -1, 0), 0),
        refined(LOGITS + 5, logits=True),
    ):
        assert np.mean(labels != expected) <= 0.002


def test_one_band_holds_the_second_of_two_classes():
    second = CHANCES[..., 2]
    expected = refined(np.stack([1 - second, second], -1))
    assert np.mean(refined(second, None) != expected) <= 0.001
    assert np.mean(refined(np.rint(second * 255).astype("u1"), None, full_scale=255) != expected) <= 0.002
    with pytest.raises(ValueError, match="full_scale"):
        refined(np.rint(second * 100).astype("u1"), None)


def test_undeclared_logits_are_refused():
    for logits in LOGITS, LOGITS - LOGITS.min(axis=-1, keepdims=True):
        with pytest.raises(ValueError, match="logits=True"):
            refined(logits)


def test_refine_takes_the_classifiers_codes():
    mask, codes = TRUTH < 2, np.array([0, -5, 40])
    labels = refined(CHANCES, classes=codes, mask=mask, nodata=255)
    np.testing.assert_array_equal(labels, np.append(255, codes)[refined(CHANCES, mask=mask)])
    np.testing.assert_array_equal(refined(CHANCES, classes=codes, strength=0), codes[CHANCES.argmax(axis=-1)])
    for clash in {"nodata": 40}, {"mask": mask}:
        with pytest.raises(ValueError, match="another nodata"):
            refined(CHANCES, classes=codes, **clash)


@pytest.mark.parametrize("nodata", [float(np.finfo(np.float32).min), 1e20])
def test_a_nodata_that_no_integer_holds_is_labelled_zero(nodata):
    scores = CHANCES.astype(float)
    scores[:5] = nodata
    labels = refined(scores, classes=[11, 42, 95], nodata=nodata)
    assert labels.dtype == np.uint8
    assert not labels[:5].any() and labels[5:].all()


def test_a_zero_probability_is_not_nodata():
    sparse = np.where(CHANCES < 0.01, 0, CHANCES)
    sparse[:5] = 0
    labels = refined(sparse, classes=[1, 2, 3], nodata=0)
    assert not labels[:5].any() and labels[5:].all()


def test_a_rare_class_does_not_hide_the_noise_among_the_others():
    truth = TRUTH // 2
    noisy = scenes.flip(truth, 0.1)
    truth[40:46, 40:46] = noisy[40:46, 40:46] = 7
    result = bayesmorph.clean(noisy)
    assert result.summary()["parameters"]["p"] == pytest.approx(0.1, abs=0.02)
    assert (result.labels[40:46, 40:46] == 7).all()


@pytest.mark.parametrize("size", [12, 40, 300])
def test_a_few_specks_in_a_clean_map(size):
    truth = (np.indices((size, size))[1] >= size * 2 // 3).astype("u1")
    noisy = truth.copy()
    noisy[2, 2] = noisy[6, 3] = noisy[7, 4] = 1
    noisy[10, 2] = 9
    np.testing.assert_array_equal(bayesmorph.clean(noisy).labels, truth)


@pytest.mark.parametrize(
    "flat", [np.s_[:, :130], np.s_[40:], np.s_[20:-20, 20:-20]], ids=["lake", "most", "middle"]
)
@pytest.mark.parametrize("p", [0.03, 0.2])
def test_a_part_without_noise_does_not_hide_the_noise_elsewhere(flat, p):
    truth = scenes.blobs((400, 420), 3, 8)
    noisy, rest = scenes.flip(truth, p), np.ones(truth.shape, bool)
    noisy[flat] = truth[flat] = rest[flat] = 0
    assert np.mean((bayesmorph.clean(noisy).labels != truth)[rest]) < 0.2 * p


@pytest.mark.parametrize("side", [2, 5])
def test_numbered_objects_are_not_specks(side):
    objects = np.kron(np.arange(1, 601, dtype="u2").reshape(20, 30), np.pad(np.ones((side, side), "u2"), 3))
    specked = objects.copy()
    specked[::40, ::40] = 7
    np.testing.assert_array_equal(bayesmorph.clean(objects).labels, objects)
    assert (bayesmorph.clean(specked).labels == objects)[specked == objects].all()


@pytest.mark.parametrize("shape", [(7, 9), (13, 11), (25, 18)])
def test_a_tiny_map_loses_its_specks_and_keeps_its_corners(shape):
    truth = np.zeros(shape, "u1")
    truth[3:, 4:] = 5
    noisy = truth.copy()
    noisy[0, 0], noisy[1, -2], noisy[-1, -1] = 5, 5, 0
    np.testing.assert_array_equal(bayesmorph.clean(noisy).labels, truth)


def test_a_tile_of_nodata_comes_back(clean):
    tile = np.full((40, 50), -9, "i2")
    result = clean(tile, nodata=-9, min_size=4)
    assert (result.labels == tile).all() and result.summary()["masked_pixels"] == tile.size
    assert result.probabilities().shape == (40, 50, 0)


def test_so_do_scores_that_are_all_missing():
    missing = np.full((40, 50, 3), np.nan)
    assert not refined(missing).any()
    assert not bayesmorph.refine(CHANCES, channel_axis=-1).model.apply(missing, channel_axis=-1).labels.any()


def test_refine_protects_a_class():
    result = bayesmorph.refine(CHANCES, channel_axis=-1, classes=[5, 6, 7], protect=[6])
    np.testing.assert_array_equal(result.labels == 6, CHANCES.argmax(axis=-1) == 1)
    np.testing.assert_array_equal(result.probabilities(label=6), result.labels == 6)
    np.testing.assert_allclose(result.probabilities().sum(axis=-1), 1, atol=1e-5)
    assert (result.labels - 5 != CHANCES.argmax(axis=-1)).any()
    with pytest.raises(ValueError, match="protect"):
        refined(CHANCES, protect=0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"confusion": np.eye(4)}, "3 codes"),
        ({"confusion": np.ones((3, 2))}, "square"),
        ({"confusion": -np.eye(3)}, "negative"),
        ({"confusion": [[1, 2], [3]]}, "table of numbers"),
        ({"confusion": np.eye(3), "method": "majority"}, "only the method"),
    ],
)
def test_a_bad_confusion_matrix_is_refused(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        bayesmorph.clean(NOISY, **options)


def test_a_confusion_matrix_with_a_protected_class_and_an_empty_row():
    labels = bayesmorph.clean(NOISY, confusion=[[9, 1, 1], [1, 9, 1], [0, 0, 0]], protect=0).labels
    np.testing.assert_array_equal(labels == 0, NOISY == 0)
    assert np.mean(labels != TRUTH) < 0.7 * np.mean(NOISY != TRUTH)


@pytest.mark.parametrize("axis", [0, 2])
def test_a_band_for_each_year_is_cleaned_across_time(axis):
    truth = np.stack([scenes.blobs((90, 101), 3, 1.2)] * 3)
    truth[2, 20:40, 20:40] = 1
    noisy, axes = scenes.flip(truth, 0.2), ["y", "x"]
    axes.insert(axis, "band")
    stack = Raster(np.moveaxis(noisy, 0, axis), tuple(axes), axis, band_names=("1999", "2009", "2019"))
    result = bayesmorph.clean(stack)
    labels, one_by_one = (
        np.moveaxis(result.labels, axis, 0),
        [bayesmorph.clean(year).labels for year in noisy],
    )
    assert np.mean(labels != truth) < 0.6 * np.mean(one_by_one != truth)
    assert np.mean(labels[2, 20:40, 20:40] == 1) > 0.8 and result.source.band_names == stack.band_names
    np.testing.assert_array_equal(result.model.apply(stack).labels, result.labels)
    sieved = np.moveaxis(bayesmorph.clean(stack, min_size=12).labels, axis, 0)
    assert not any(small_patches(year, 12) for year in sieved)
    assert len(bayesmorph.clean(replace(stack, is_colour=True)).classes) > 3


def test_a_confusion_matrix_with_headings_may_have_any_order_and_more_classes():
    counts = np.array([[80, 18, 2], [1, 80, 19], [20, 0, 80]])
    headed = {"truth": [2, 1, 0, 9], "labels": [2, 1, 0], "counts": [*counts[::-1, ::-1], [1, 1, 1]]}
    expected = bayesmorph.clean(NOISY, confusion=counts).labels
    np.testing.assert_array_equal(bayesmorph.clean(NOISY, confusion=headed).labels, expected)


def patterns():
    (y, x), parts = np.indices((200, 200)), scenes.blobs((200, 200), 4, 12)
    bayer = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]])
    yield np.choose(parts, [0 * x, (x + y) % 3 == 0, (x % 6 == 0) & (y % 6 == 0), x % 2])
    yield np.choose(parts, [0 * x, 0 * x + 1, (x % 5 < 2) & (y % 4 == 0), 0 * x])
    yield (x + y) / 25 > bayer[y % 4, x % 4]
    # Error diffusion along the rows spaces its dots evenly, but repeats nowhere.
    grey = np.random.default_rng(0).uniform(0.1, 0.3, x.shape)
    yield np.diff(np.floor(grey.cumsum(axis=1)), prepend=0)


@pytest.mark.parametrize("drawing", list(patterns()))
def test_regular_detail_is_not_noise(drawing):
    for strength in 1, 1.01:
        np.testing.assert_array_equal(bayesmorph.clean(drawing, strength=strength).labels, drawing)


@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize("p", [0.05, 0.2])
def test_a_change_in_one_slice_of_a_stack_stays(axis, p):
    truth = np.stack([scenes.blobs((70, 80), 3, 10)] * 8)
    truth[4, 30:50, 30:50] = (truth[4, 30:50, 30:50].max() + 1) % 3
    stack = np.moveaxis(scenes.flip(truth, p), 0, axis)
    result = bayesmorph.clean(stack)
    right = np.moveaxis(result.labels, axis, 0) == truth
    assert right[4, 30:50, 30:50].mean() > 0.85 and right.mean() > 0.99
    assert (result.probabilities().argmax(axis=-1) == result.labels).mean() > 0.999
    np.testing.assert_array_equal(result.model.apply(da.from_array(stack, 37)).labels, result.labels)


@pytest.mark.parametrize("kind", ["drawing", "flips", "clumps", "scores"])
def test_strength_acts_smoothly_and_reaches_coarse_regions(kind):
    truth = scenes.blobs((200, 200), 3, 4)
    grey = scenes.add_noise(truth, 0.4)
    given = {"drawing": truth, "flips": scenes.flip(truth, 0.1), "clumps": np.rint(grey).clip(0, 2)}.get(kind)

    def labels(strength):
        if given is None:
            return refined(-3 * (grey[..., None] - np.arange(3)) ** 2, logits=True, strength=strength)
        return bayesmorph.clean(given, strength=strength).labels

    assert np.mean(labels(1) != labels(1.01)) < 0.002
    edges = [np.mean(np.diff(labels(strength)) != 0) for strength in (1, 4, 20)]
    assert edges[0] > edges[1] > edges[2] and edges[2] < edges[0] / 3
    if given is not None:
        result = bayesmorph.clean(given, strength=4)
        np.testing.assert_array_equal(result.model.apply(da.from_array(given, 100)).labels, result.labels)


def test_no_keyword_is_ignored():
    drawing = scenes.blobs((60, 60), 2, 3)
    assert (
        bayesmorph.clean(drawing, method=bayesmorph.Learned(passes=3)).summary()["parameters"]["passes"] == 3
    )
    assert bayesmorph.clean(drawing, confusion=[[9, 1], [1, 9]]).summary()["parameters"]["errors"] != "specks"
    for options in {"logits": True, "full_scale": 100}, {"full_scale": 0.5}, {"connectivity": 4}:
        with pytest.raises(ValueError, match=list(options)[-1]):
            refined(CHANCES, **options)
