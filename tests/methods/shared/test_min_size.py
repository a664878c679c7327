"""`min_size` holds exactly, on every verb and however the image is cut up."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from naive.regions import sieved, small_patches
from scipy import ndimage

import bayesmorph
from bayesmorph import scenes
from bayesmorph.core.image import whole
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import windowed


def given(verb, shape):
    """An input that leaves many small patches, and its options."""
    truth = scenes.blobs(shape, 3, 1.5)
    if verb == "clean":
        return scenes.flip(truth, 0.4), {"strength": 0}
    grey = scenes.add_noise(truth, 0.4)
    if verb == "segment":
        return grey, {"n_classes": 3, "channel_axis": None}
    return -((grey[..., None] - np.arange(3)) ** 2), {"channel_axis": -1, "logits": True, "strength": 0.2}


@pytest.mark.parametrize("verb", ["segment", "clean", "refine"])
@pytest.mark.parametrize(("shape", "size"), [((290, 330), 7), ((70, 80), 150), ((30, 34, 130), 3)])
def test_it_holds_and_tiles_agree(verb, shape, size):
    data, options = given(verb, shape)
    mask = np.random.default_rng(0).random(shape) > 0.15 * (len(shape) - 1) ** 2
    plain, result = (getattr(bayesmorph, verb)(data, mask=mask, min_size=n, **options) for n in (None, size))
    assert small_patches(plain.labels, size, mask) > 0 == small_patches(result.labels, size, mask)
    np.testing.assert_array_equal(result.labels[~mask], plain.labels[~mask])
    np.testing.assert_array_equal(result.probabilities(), plain.probabilities())
    for code in plain.classes:
        numbers = ndimage.label(mask & (plain.labels == code), np.ones((3,) * len(shape)))[0]
        large = (np.bincount(numbers.ravel())[numbers] >= size) & (numbers > 0)
        assert (result.labels[large] == code).all()
    image, labels = result._labelling.image, result._labelling.labels
    tiled = replace(labels, tiling=replace(labels.tiling, pixels=1)).compute(image, whole(image.shape), 2)
    np.testing.assert_array_equal(tiled.reshape(shape), result.labels)


@pytest.mark.parametrize("connectivity", [4, 8])
@pytest.mark.parametrize(("classes", "size"), [(4, 3), (4, 18), (12, 6)])
def test_patches_join_in_the_order_of_their_blocks_and_sizes(connectivity, classes, size):
    labels = np.random.default_rng(0).integers(0, classes, (40, 45), "u1")
    found = bayesmorph.clean(labels, strength=0, min_size=size, connectivity=connectivity, nodata=0).labels
    np.testing.assert_array_equal(found, sieved(labels, size, connectivity == 8))


def test_any_window_of_a_sea_of_specks_agrees_with_the_whole():
    noise = np.random.default_rng(0).integers(0, 30, (150, 170), "u1")
    result = bayesmorph.clean(noise, strength=0, min_size=5)
    assert not small_patches(result.labels, 5)
    streamed = result.model.apply(windowed(noise)).labels
    for start in range(60, 84, 3):
        box = np.s_[start : start + 4, start + 9 : start + 13]
        np.testing.assert_array_equal(streamed[box], result.labels[box])
    np.testing.assert_array_equal(result.model.apply(da.from_array(noise, 50)).labels, result.labels)


@pytest.mark.parametrize("verb", ["clean", "refine"])
@pytest.mark.parametrize("shape", [(9, 31), (75, 131)])
def test_it_holds_across_a_periodic_edge(verb, shape):
    data, options = given(verb, shape)
    result = getattr(bayesmorph, verb)(data, min_size=8, wrap=(0, 1), **options)
    unrolled, inner = np.tile(result.labels, (3, 3)), np.s_[shape[0] : -shape[0], shape[1] : -shape[1]]
    for code in result.classes:
        numbers = ndimage.label(unrolled == code, np.ones((3, 3)))[0]
        assert np.bincount(numbers.ravel())[numbers[inner]].min() >= 8
    streamed = result.model.apply(windowed(data), wrap=(0, 1), channel_axis=options.get("channel_axis"))
    np.testing.assert_array_equal(streamed.labels[:5, -6:], result.labels[:5, -6:])


@pytest.mark.parametrize("width", [12, 200])
def test_a_patch_that_spans_a_periodic_edge_is_one_patch(width):
    labels = np.zeros((20, width), "u1")
    labels[5:8, :2] = labels[5:8, -2:] = 1
    assert (bayesmorph.clean(labels, strength=0, min_size=10, wrap=1).labels == labels).all()
    assert not bayesmorph.clean(labels, strength=0, min_size=10).labels.any()


def test_a_patch_joins_the_most_probable_class_that_it_touches():
    chances = np.full((20, 20, 4), 0.01)
    chances[:, :10, 0] = chances[:, 10:, 1] = 1
    chances[8:11, 7:10] = 0.02, 0.1, 0.6, 0.28
    labels = bayesmorph.refine(chances, channel_axis=-1, strength=0, min_size=10).labels
    assert (labels[8:11, 7:10] == 2).all()
    # A map has no probabilities, so the longer border decides.
    assert not bayesmorph.clean(chances.argmax(-1), strength=0, min_size=10).labels[8:11, 7:10].any()


def test_protected_classes_and_islands_stay():
    labels = np.zeros((30, 30), "u1")
    labels[3, 3], labels[10, 10], labels[20:25, 20:25], labels[22, 22] = 1, 2, 9, 1
    expected = np.where(labels == 1, 0, labels)
    expected[22, 22] = 1
    found = bayesmorph.clean(labels, strength=0, min_size=5, protect=2, nodata=9).labels
    np.testing.assert_array_equal(found, expected)
    options = {"strength": 0, "min_size": 5, "protect": 3, "mask": labels != 9}
    found = bayesmorph.refine(np.eye(3)[labels % 9], channel_axis=-1, **options).labels
    np.testing.assert_array_equal(found, (expected + 1) % 10)


def test_a_patch_with_a_seed_stays():
    truth = np.zeros((60, 60), "u1")
    truth[:, 40:] = truth[10:13, 10:13] = truth[40:43, 10:13] = 1
    seeds = np.zeros_like(truth)
    seeds[11, 11] = seeds[5:50, 50] = 4
    seeds[5:50, 25] = 9
    labels = bayesmorph.segment(scenes.add_noise(truth, 0.05), seeds=seeds, min_size=30).labels
    assert (labels[10:13, 10:13] == 4).all() and (labels[40:43, 10:13] == 9).all()


def test_a_size_beyond_the_image_leaves_one_class():
    assert len(np.unique(bayesmorph.clean(scenes.blobs((40, 50), 3, 2), min_size=10**12).labels)) == 1


@pytest.mark.parametrize(
    ("text", "pixels"),
    [
        ("0.5ha", 50),
        ("0.5 HA", 50),
        ("950 m²", 10),
        ("1e-3km2", 10),
        ("2acres", 81),
        ("9000 ft^2", 9),
        ("12", 12),
    ],
)
def test_an_area(text, pixels):
    raster = Raster(scenes.blobs((40, 50)), ("y", "x"), spacing=(10, 10), unit="m")
    assert bayesmorph.clean(raster, min_size=text).summary()["parameters"]["min_size"] == pixels


def test_a_volume():
    raster = Raster(scenes.blobs((9, 20, 20)), ("z", "y", "x"), spacing=(2, 0.5, 0.5), unit="mm")
    assert bayesmorph.clean(raster, min_size="0.01ml").summary()["parameters"]["min_size"] == 20
    with pytest.raises(ValueError, match="a volume"):
        bayesmorph.clean(raster, min_size="1mm2")


@pytest.mark.parametrize("size", [-1, 2.5, True, float("nan"), "big", "5m", "3ha2", "0.5ha"])
def test_a_bad_size_is_refused(size):
    with pytest.raises(ValueError, match="min_size"):
        bayesmorph.clean(scenes.blobs((20, 20)), min_size=size)


@pytest.mark.parametrize("verb", ["segment", "clean", "refine"])
@pytest.mark.parametrize(("shape", "connectivity"), [((130, 150), 4), ((20, 24, 60), 6)])
def test_patches_that_share_a_side(verb, shape, connectivity):
    data, options = given(verb, shape)
    result = getattr(bayesmorph, verb)(data, min_size=4, connectivity=connectivity, **options)
    assert not small_patches(result.labels, 4, diagonals=False)
    image, labels = result._labelling.image, result._labelling.labels
    tiled = replace(labels, tiling=replace(labels.tiling, pixels=1)).compute(image, whole(image.shape), 2)
    np.testing.assert_array_equal(tiled.reshape(shape), result.labels)


def test_a_diagonal_is_one_patch_only_through_corners():
    line = np.eye(12, dtype="u1")
    assert (bayesmorph.clean(line, strength=0, min_size=5, connectivity=8).labels == line).all()
    assert not bayesmorph.clean(line, strength=0, min_size=5, connectivity=4).labels.any()
    with pytest.raises(ValueError, match="4 or 8"):
        bayesmorph.clean(line, min_size=5, connectivity=6)
