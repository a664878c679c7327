"""`segment` with `start`."""

import numpy as np
import pytest
from scipy import ndimage

import bayesmorph
from bayesmorph import scenes, segment
from bayesmorph.methods.seeded import pyramid

RNG = np.random.default_rng(0)
ROWS, COLUMNS = np.indices((240, 240))
# A grid of bright walls. A quarter of the dark rooms have a stain, which is nearly as bright.
WALLS = (ROWS % 30 < 6) | (COLUMNS % 30 < 6)
STAINS = (np.hypot(ROWS % 30 - 18, COLUMNS % 30 - 18) < 7) & ((ROWS // 30 + COLUMNS // 30) % 4 == 0)
STAINED = np.where(STAINS, 0.7, WALLS) + RNG.normal(0, 0.06, WALLS.shape)


def marks(*strokes, shape=WALLS.shape):
    seeds = np.zeros(shape, np.uint16)
    for code, where in strokes:
        seeds[where] = code
    return seeds


ON_A_STAIN = np.s_[17:19, 13:24]


@pytest.fixture(scope="module")
def start():
    return segment(STAINED, 2)


@pytest.mark.parametrize("method", ["auto", "morphology", "chain"])
def test_one_stroke_mends_what_looks_like_it_and_keeps_the_rest(method):
    start = segment(STAINED, 2, method=method)
    result = segment(STAINED, seeds=marks((1, ON_A_STAIN)), start=start)
    assert np.mean(start.labels[STAINS] == 2) > 0.9 and np.mean(result.labels[STAINS] == 1) > 0.8
    assert np.mean((result.labels == start.labels)[~STAINS]) > 0.995
    assert (result.probabilities().argmax(-1) + 1 == result.labels).all()
    assert "held out" not in repr(result) and result.summary()["confused"] == []


def discs():
    """An image of equal discs, where they are, and the one that is debris."""
    cells = np.hypot(ROWS % 60 - 30, COLUMNS % 60 - 30) < 11
    image = ndimage.gaussian_filter(cells * 1.0, 1) + np.random.default_rng(1).normal(0, 0.1, cells.shape)
    return image, cells, cells & (ROWS >= 180) & (COLUMNS >= 180)


def test_a_stroke_on_one_of_many_like_objects_changes_that_one_only(tmp_path):
    image, cells, debris = discs()
    result = segment(image, seeds=marks((1, np.s_[210, 202:219])), start=segment(image, 2))
    assert np.mean(result.labels[debris] == 1) > 0.85 and np.mean(result.labels[cells & ~debris] == 2) > 0.93
    # That part is local, and so is not for another image.
    assert np.mean(result.model.apply(image[::-1]).labels[cells[::-1]] == 2) > 0.9


def test_the_saved_model_has_learned_from_the_strokes(start, tmp_path):
    result = segment(STAINED, seeds=marks((1, ON_A_STAIN)), start=start)
    result.model.save(tmp_path / "model.json")
    labels = bayesmorph.load_model(tmp_path / "model.json").apply(STAINED[::-1]).labels
    assert np.mean(labels[::-1][STAINS] == 1) > 0.8
    assert (labels == result.model.apply(STAINED[::-1]).labels).all()


def test_a_stroke_may_add_a_class_and_name_it(start):
    seeds = bayesmorph.Raster(marks((300, ON_A_STAIN)), ("y", "x"), class_names={300: "stain"})
    result = segment(STAINED, seeds=seeds, start=start)
    result = segment(STAINED, seeds=marks((2, np.s_[120, 50:70])), start=result)
    assert result.classes == [1, 2, 300] and result.class_names == {300: "stain"}
    assert np.mean(result.labels[STAINS] == 300) > 0.8 and np.mean(result.labels[WALLS] == 2) > 0.99


def test_earlier_strokes_last_unless_they_are_erased():
    image, _, debris = discs()
    first, second, third = (1, np.s_[210, 202:219]), (1, np.s_[3, 3:20]), (1, np.s_[60, 3:20])
    mended = segment(image, seeds=marks(first, second), start=segment(image, 2))
    for seeds in marks(third), marks(first, second, third):
        assert np.mean(segment(image, seeds=seeds, start=mended).labels[debris] == 1) > 0.85
    assert np.mean(segment(image, seeds=marks(second, third), start=mended).labels[debris] == 2) > 0.6


def test_many_rounds_neither_drift_nor_grow_the_model(start, tmp_path):
    result, sizes = start, []
    for row in range(0, 240, 30):
        result = segment(STAINED, seeds=marks((2, np.s_[row + 2, 100:120])), start=result)
        result.model.save(tmp_path / "model.json")
        sizes.append((tmp_path / "model.json").stat().st_size)
    assert np.mean(result.labels == start.labels) > 0.995 and max(sizes) < 1.2 * sizes[0]


def test_no_stroke_changes_nothing(start):
    for seeds in None, marks():
        assert (segment(STAINED, seeds=seeds, start=start).labels == start.labels).all()


def test_the_mask_and_the_minimum_size_hold():
    mask = COLUMNS < 200
    image = np.where(mask, STAINED + RNG.normal(0, 0.15, mask.shape), 1e20)
    start = segment(image, 2, mask=mask, min_size=20)
    result = segment(image, seeds=marks((1, ON_A_STAIN), (2, np.s_[:, 220])), start=start, mask=mask)
    assert ((result.labels > 0) == mask).all() and np.isfinite(result.probabilities()[mask]).all()
    for code in 1, 2:
        assert np.bincount(ndimage.label(result.labels == code, np.ones((3, 3)))[0].ravel()).min() >= 20


@pytest.mark.parametrize("wrap", [None, 1])
def test_any_tiling_gives_the_same_result(monkeypatch, wrap):
    da = pytest.importorskip("dask.array")
    image = np.tile(STAINED, (3, 3))
    seeds = marks((1, ON_A_STAIN), (2, np.s_[340:380, 350]), (1, np.s_[360, 700:]), shape=image.shape)
    start = segment(image, 2, wrap=wrap)
    whole = segment(image, seeds=seeds, start=start, wrap=wrap)
    lazy = segment(da.from_array(image, (350, 400)), seeds=da.from_array(seeds, 111), start=start, wrap=wrap)
    assert (lazy.labels.compute() == whole.labels).all()
    probabilities = whole.probabilities()
    monkeypatch.setattr(pyramid, "TILE_VALUES", {2: 1 << 16})
    tiled = segment(image, seeds=seeds, start=start, wrap=wrap, threads=2)
    assert np.array_equal(tiled.probabilities(), probabilities)


def test_a_seeded_volume_is_corrected():
    truth = scenes.blobs((20, 50, 60), 3, size=6)
    image, seeds = scenes.add_noise(truth, 0.15), np.zeros(truth.shape, np.uint8)
    seeds[10, ::8] = np.array([1, 2, 0])[truth[10, ::8]]
    start = segment(image, seeds=seeds, spacing=(2, 1, 1))
    seeds[5:20:10, ::4] = truth[5:20:10, ::4] == 2
    labels = segment(image, seeds=seeds, start=start, spacing=(2, 1, 1)).labels
    assert np.mean(start.labels[truth == 2] == 1) < 0.2 and np.mean(labels == 1 + (truth == 1)) > 0.9


def test_a_start_that_does_not_suit_is_refused(start):
    seeds = marks((1, ON_A_STAIN))
    with pytest.raises(TypeError, match="start must be a result"):
        segment(STAINED, seeds=seeds, start=start.labels)
    with pytest.raises(ValueError, match="not of clean"):
        segment(STAINED, seeds=seeds, start=bayesmorph.clean(start.labels))
    with pytest.raises(ValueError, match="same image"):
        segment(STAINED[1:], seeds=seeds[1:], start=start)
