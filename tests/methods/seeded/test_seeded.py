"""The default of `segment` with seeds."""

import json

import numpy as np
import pytest
from scipy import ndimage

import bayesmorph
from bayesmorph import Auto, scenes, segment
from bayesmorph.core.image import Image
from bayesmorph.methods.seeded import examples, pyramid
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.seeds import SEEDS_OF_A_CLASS, read_seeds

RNG = np.random.default_rng(0)
TRUTH = scenes.blobs((160, 190), 3, size=14, rng=1)
GRAIN = ndimage.gaussian_filter(RNG.normal(size=TRUTH.shape), 1.2) / 0.235
# The darkest and the brightest are one class, which no unsupervised split can know.
BANDED, MIDDLE = TRUTH + 0.15 * GRAIN, (TRUTH == 1).astype(int)


def strokes(truth, count=4, length=25, rng=0):
    """Short rows of pixels, inside each class."""
    rng, seeds = np.random.default_rng(rng), np.zeros(truth.shape, np.uint8)
    for label in np.unique(truth):
        inside = ndimage.binary_erosion(truth == label)
        for *row, x in rng.permutation(np.argwhere(inside))[:count]:
            run = (*row, slice(max(0, x - length // 2), x + length // 2 + 1))
            seeds[run][inside[run]] = label + 1
    return seeds


def right(result, truth):
    return np.mean(np.asarray(result.labels) == truth + 1)


def how(result):
    return result.model.report["parameters"]


MERGED = np.array([0, 1, 2, 1], np.uint8)
SEEDS = MERGED[strokes(TRUTH, 5)]


def test_a_class_may_have_several_appearances():
    result = segment(BANDED, seeds=SEEDS)
    assert right(result, MIDDLE) > 0.95 and how(result)["classifier"] == "network"
    assert all(entry["held_out_accuracy"] > 0.9 for entry in result.summary()["classes"])
    assert result.summary()["confused"] == [] and "held out" in repr(result)


def test_two_appearances_meet_without_a_rim_of_the_class_between_them():
    assert right(segment(scenes.add_noise(TRUTH, 0.05), seeds=SEEDS), MIDDLE) > 0.997


def test_classes_that_differ_only_in_the_direction_of_their_grain():
    truth, noise = scenes.blobs((256, 256), 2, size=30), RNG.normal(size=(256, 256))
    across, along = (ndimage.gaussian_filter1d(noise, 1.5, axis) for axis in (0, 1))
    assert right(segment(np.where(truth, across, along), seeds=strokes(truth)), truth) > 0.9


def test_lines_are_told_from_discs_of_the_same_brightness():
    rows, columns = np.indices((200, 200))
    truth = np.select(
        [(columns + rows // 3) % 50 < 3, np.hypot(rows % 50 - 25, (columns + rows // 3) % 50 - 26) < 9],
        [1, 2],
    )
    labels = segment(
        (truth > 0) + RNG.normal(0, 0.1, truth.shape), seeds=(truth + 1) * (RNG.random(truth.shape) < 0.02)
    ).labels
    assert all(np.mean(labels[truth == k] == k + 1) > 0.9 for k in range(3))


@pytest.mark.parametrize("length", [1, 25])
def test_seeds_that_agree_with_the_unsupervised_split_keep_it(length):
    image = scenes.add_noise(TRUTH, 0.5) + np.linspace(0, 1.5, TRUTH.shape[1])
    codes, seeds = np.array([0, 300, 7, 42]), strokes(TRUTH, 1 if length == 1 else 4, length)
    result, unseeded = segment(image, seeds=codes[seeds]), codes[segment(image, 3).labels]
    assert (result.labels == np.where(seeds, codes[seeds], unseeded)).all()
    assert np.mean(unseeded == codes[TRUTH + 1]) > 0.94
    assert (np.array(result.classes)[result.probabilities().argmax(-1)] == result.labels).mean() > 0.999


@pytest.mark.parametrize("settings", [Auto(max_iterations=31), Auto(sweeps=1)])
@pytest.mark.parametrize("noise", [0.25 * GRAIN, RNG.normal(0, 0.4, TRUTH.shape)])
def test_a_setting_does_not_change_the_classifier(settings, noise):
    plain, found = (segment(TRUTH + noise, seeds=strokes(TRUTH), method=each) for each in ("auto", settings))
    assert how(found)["classifier"] == how(plain)["classifier"]
    assert how(plain)["classifier"] == "unsupervised" or (found.labels == plain.labels).all()


@pytest.mark.parametrize("kind", ["grain", "direction"])
def test_a_bright_band_does_not_hide_the_texture_of_another(kind):
    rng, truth = np.random.default_rng(1), scenes.blobs((256, 256), 2, size=30)
    blurs = {"grain": (0.7, 2.5), "direction": ((0, 1.5), (1.5, 0))}[kind]
    textures = [ndimage.gaussian_filter(rng.normal(size=truth.shape), blur) for blur in blurs]
    woven = np.choose(truth, [each / each.std() for each in textures])
    spots = ndimage.gaussian_filter(rng.normal(size=truth.shape), 5) > 0.04
    bright = [ndimage.gaussian_filter(60 * spots + rng.normal(size=truth.shape), 1) for _ in range(2)]
    assert right(segment(np.dstack([*bright, woven]), seeds=strokes(truth, 8), channel_axis=-1), truth) > 0.93


def test_a_sharp_edge_gets_no_strip_of_the_class_that_looks_like_its_blur():
    truth = np.tile(np.repeat([1, 0, 2], 60), (90, 1))
    seeds = np.zeros(truth.shape, np.uint8)
    seeds[15::30, 20:40], seeds[15::30, 80:100], seeds[15::30, 140:160] = 2, 1, 3
    assert right(segment(truth + 0.1 * GRAIN[:90, :180], seeds=seeds), truth) > 0.999


@pytest.mark.filterwarnings("ignore:the seeds do not tell")
def test_held_out_agrees_with_leaving_each_polygon_out():
    # Fields of one class differ about as much as the classes do, and each polygon is thinned.
    rng, fields = np.random.default_rng(2), np.arange(12).reshape(3, 4).repeat(70, 0).repeat(70, 1)
    means = rng.normal(size=(12, 3)) + 0.7 * (np.arange(12) % 2)[:, None]
    image = means[fields] + ndimage.gaussian_filter(rng.normal(size=(*fields.shape, 3)), (1, 1, 0))
    seeds = (fields % 2 + 1) * ((np.indices(fields.shape) - 10) % 70 < 50).all(axis=0)
    shown = [
        each["held_out_accuracy"]
        for each in segment(image, seeds=seeds, channel_axis=-1).summary()["classes"]
    ]
    true = []
    for field in range(12):
        labels = segment(image, seeds=seeds * (fields != field), channel_axis=-1).labels
        true.append(np.mean((labels == seeds)[(fields == field) & (seeds > 0)]))
    assert np.mean(true) < 0.85 and np.mean(shown) == pytest.approx(np.mean(true), abs=0.1)


def test_held_out_is_not_shown_for_a_single_stroke_or_for_another_image():
    seeds = np.zeros(TRUTH.shape, np.uint8)
    seeds[10:30, 10:30], seeds[60:80, 10:30], seeds[60:80, 100:120] = 1, 2, 2
    result = segment((np.arange(160) > 45)[:, None] + 0.2 * GRAIN, seeds=seeds)
    assert [each["held_out_accuracy"] for each in result.summary()["classes"]] == [
        None,
        pytest.approx(1, abs=0.02),
    ]
    assert "held out" not in repr(result.model.apply((np.arange(160) > 90)[:, None] + 0.2 * GRAIN))


@pytest.mark.parametrize("shape", [(60, 70), (9, 20, 22)])
def test_strokes_are_the_patches_of_one_code_in_any_tiling(monkeypatch, shape):
    monkeypatch.setattr("bayesmorph.methods.shared.seeds.TILE_VALUES", 1 << 10)
    rng = np.random.default_rng(3)
    marks = np.tile(rng.integers(1, 3, shape) * (rng.random(shape) < 6 / 3 ** len(shape)), (7, 7))
    found = read_seeds(Image(np.zeros(marks.shape, np.uint8)), marks)
    patches = [ndimage.label(marks == code, np.ones((3,) * marks.ndim))[0] for code in (1, 2)]
    expected = (patches[0] - patches[1]).flat[found.places]
    assert (
        len(set(zip(expected, found.strokes, strict=True))) == len(set(expected)) == len(set(found.strokes))
    )


def test_strokes_of_one_class_are_refused():
    with pytest.raises(ValueError, match=r"only the class 2.*start"):
        segment(BANDED, seeds=SEEDS * (SEEDS == 2))


def test_a_marked_pixel_keeps_its_code_but_the_model_does_not_hold_it():
    seeds, mask = SEEDS.astype(float), np.ones(TRUTH.shape, bool)
    stray = tuple(np.argwhere(ndimage.binary_erosion(MIDDLE, iterations=6) & (SEEDS == 0))[0])
    seeds[stray], seeds[0, 0], seeds[0, 1], mask[0, 0] = 1, 2, np.nan, False
    result = segment(BANDED, seeds=seeds, mask=mask)
    marked = (seeds > 0) & mask
    assert (result.labels[marked] == seeds[marked]).all() and result.labels[0, 0] == 0
    assert result.probabilities()[stray].tolist() == [1, 0] and result.probabilities(2)[stray] == 0
    again = result.model.apply(BANDED, mask=mask).labels
    assert again[stray] == 2 and (again == result.labels)[~marked].all()


def test_classes_that_look_alike_are_named():
    truth = np.where(TRUTH == 0, 0, 1 + (np.arange(TRUTH.shape[1]) // 12) % 2)
    with pytest.warns(UserWarning, match="do not tell apart classes 20 and 30"):
        summary = segment((truth > 0) + 0.2 * GRAIN, seeds=10 * strokes(truth, 12)).summary()
    assert summary["confused"] == [[20, 30]]
    first, *others = (entry["held_out_accuracy"] for entry in summary["classes"])
    assert first > 0.9 and np.mean(others) < 0.7


@pytest.mark.filterwarnings("ignore:the seeds do not tell")
@pytest.mark.parametrize("scene", range(4))
def test_one_click_on_each_appearance_is_enough_but_gives_no_accuracy(scene):
    truth = scenes.blobs(TRUTH.shape, 3, size=14, rng=scene)
    seeds = np.zeros(truth.shape, np.uint8)
    for label in range(3):
        seeds.flat[ndimage.distance_transform_edt(truth == label).argmax()] = MERGED[label + 1]
    result = segment(scenes.add_noise(truth, 0.15), seeds=seeds)
    assert right(result, truth == 1) > 0.97 and result.summary()["classes"][1]["held_out_accuracy"] is None


def test_the_unmarked_pixels_keep_a_rare_class_rare():
    truth = (ndimage.gaussian_filter(RNG.normal(size=(200, 200)), 6) > 0.09).astype(int)
    image = np.stack([ndimage.gaussian_filter(RNG.normal(size=truth.shape), 3) * 10.6 for _ in range(2)], -1)
    image[..., 0] += 2.5 * truth
    labels = segment(
        image, seeds=(truth + 1) * (RNG.random(truth.shape) < np.where(truth, 0.2, 0.005)), channel_axis=-1
    ).labels
    assert 0.01 < truth.mean() < 0.05 and 0.6 < np.mean(labels == 2) / truth.mean() < 1.8


def test_two_hundred_bands():
    spectra = RNG.normal(size=(3, 200))[TRUTH[:80, :90]] + RNG.normal(0, 3, (80, 90, 200))
    assert (
        right(segment(spectra, seeds=MERGED[strokes(TRUTH[:80, :90])], channel_axis=-1), MIDDLE[:80, :90])
        > 0.95
    )


@pytest.mark.parametrize("spacing", [(1, 1, 1), (4, 1, 1), (1, 1, 2.5)])
def test_a_volume_with_strokes_on_two_slices(spacing):
    truth = scenes.blobs((24, 60, 70), 3, size=6)
    seeds = np.zeros(truth.shape, np.uint8)
    seeds[[6, 17]] = [strokes((truth[z] == 1).astype(int), 8) for z in (6, 17)]
    assert right(segment(scenes.add_noise(truth, 0.15), seeds=seeds, spacing=spacing), truth == 1) > 0.93


def test_masked_values_and_outliers_affect_nothing_else():
    mask = RNG.random(TRUTH.shape) < 0.8
    mask[40:90, 50:120] = False
    mask[60, 80] = True
    plain = segment(BANDED, seeds=SEEDS, mask=mask)
    assert (segment(np.where(mask, BANDED, 1e30), seeds=SEEDS, mask=mask).labels == plain.labels).all()
    assert np.isfinite(plain.probabilities()[mask]).all() and (plain.labels > 0).sum() == mask.sum()
    assert np.mean((plain.labels == MIDDLE + 1)[mask]) > 0.94
    assert right(segment(np.where(RNG.random(TRUTH.shape) < 0.003, 1e9, BANDED), seeds=SEEDS), MIDDLE) > 0.94


@pytest.mark.filterwarnings("ignore:the seeds do not tell")
@pytest.mark.parametrize("shape", [(1, 2), (1, 50), (50, 1), (2, 3), (1, 9, 7), (9, 1, 1)])
@pytest.mark.parametrize("is_constant", [False, True])
def test_odd_shapes(shape, is_constant):
    seeds = np.zeros(shape, np.uint8)
    seeds.flat[[0, -1]] = 4, 9
    result = segment(RNG.random(shape) * (not is_constant), seeds=seeds, channel_axis=None)
    assert result.labels.flat[-1] == 9 and set(result.labels.flat) == set(seeds.flat) - {0}
    assert np.allclose(result.probabilities().sum(-1), 1)


@pytest.mark.parametrize("wrap", [None, 1])
def test_any_tiling_gives_the_same_result(monkeypatch, wrap):
    da = pytest.importorskip("dask.array")
    image, seeds = np.tile(BANDED, (3, 3)), np.pad(SEEDS, ((0, 320), (190, 190)))
    options = {"mask": np.tile(GRAIN < 1.5, (3, 3)), "wrap": wrap}
    whole = segment(image, seeds=seeds, **options)
    lazy = segment(da.from_array(image, (250, 300)), seeds=da.from_array(seeds, 111), **options)
    assert (lazy.labels.compute() == whole.labels).all() and lazy.summary()["confused"] == []
    probabilities = whole.probabilities()
    monkeypatch.setattr(pyramid, "TILE_VALUES", {2: 1 << 16})
    tiled = segment(image, seeds=seeds, threads=2, **options)
    assert (tiled.labels == whole.labels).all()
    assert np.array_equal(tiled.probabilities(), probabilities, equal_nan=True)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (1.4, 1, 1), (2.5, 1, 1), (1, 2, 2)])
def test_the_halo_of_a_volume_holds_all_that_its_features_depend_on(spacing):
    volume = np.random.default_rng(0).normal(size=(64, 9, 10))
    image = Image(volume, spacing=spacing)
    features = Features.fit(volume.reshape(1, -1), None)
    built = pyramid.Pyramid(features, np.array([-9.0]), np.array([9.0]), 3, pyramid.MOST_LEVELS[3])
    needed = built.tiling(image).around(np.s_[28:36, 0:9, 0:10], image)
    pixels = np.indices((8, 9, 10)).reshape(3, -1) + np.array([[28], [0], [0]])
    in_tile = built.at(image.load(needed).window(), pixels - np.array([[needed[0].start], [0], [0]]))
    assert needed[0].start > 0 and np.array_equal(in_tile, built.at(image.window(), pixels))


def test_a_large_image_is_fitted_on_clusters_of_pixels(monkeypatch):
    monkeypatch.setattr(examples, "SMALL_IMAGE", 0)
    assert np.mean((segment(BANDED, seeds=SEEDS, mask=GRAIN < 1).labels == MIDDLE + 1)[GRAIN < 1]) > 0.94


def test_a_saved_model_labels_another_image(tmp_path):
    segment(BANDED, seeds=SEEDS).model.save(path := tmp_path / "model.json")
    other = scenes.blobs(TRUTH.shape, 3, size=14, rng=5)
    result = bayesmorph.load_model(path).apply(other + 0.15 * GRAIN[::-1])
    assert right(result, other == 1) > 0.95 and "stroke_classifier" in json.dumps(
        json.loads(path.read_text())
    )


def test_a_million_marks_are_sampled_evenly_over_the_tiles():
    marks = np.ones((1500, 2000), np.uint8)
    marks[:, 1000:], marks[750:, 1000:] = 2, 2 * (np.arange(1000) % 10 == 0)
    found = read_seeds(Image(np.zeros(marks.shape, np.uint8)), marks)
    assert found.counts.tolist() == np.bincount(marks.ravel())[1:].tolist()
    assert np.bincount(found.ids)[1:] == pytest.approx(0.9 * SEEDS_OF_A_CLASS, abs=200)
    assert np.mean(found.places[found.ids == 2] >= marks.size // 2) == pytest.approx(1 / 11, abs=0.02)


def test_a_class_that_is_marked_only_under_the_mask_is_reported():
    seeds = SEEDS.copy()
    seeds[:2] = 5
    with pytest.warns(UserWarning, match=r"seeds \[5\] lie only on masked"):
        assert segment(BANDED, seeds=seeds, mask=seeds != 5).classes == [1, 2]


@pytest.mark.parametrize(
    "seeds",
    [SEEDS * 0, SEEDS / 2, -SEEDS.astype(int), SEEDS * 1e30, np.arange(SEEDS.size).reshape(SEEDS.shape)],
)
def test_bad_seeds_are_refused(seeds):
    with pytest.raises(ValueError, match="above 0"):
        segment(BANDED, seeds=seeds)


def test_a_tile_gets_the_scene_s_labels_away_from_its_cut_edges():
    image = np.tile(BANDED, (3, 3))
    model = segment(image, seeds=np.pad(SEEDS, ((0, 320), (190, 190)))).model
    scene = model.apply(image).labels
    on_the_grid, anywhere = np.s_[64:416, 32:512], np.s_[51:400, 37:500]
    assert (model.apply(image[on_the_grid]).labels == scene[on_the_grid])[96:-96, 96:-96].all()
    assert np.mean(model.apply(image[anywhere]).labels == scene[anywhere]) > 0.99
