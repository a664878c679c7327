"""What every published method of `segment` must do, whatever its input."""

import json
from dataclasses import replace

import numpy as np
import pytest

from bayesmorph import ICM, Chain, Mixture, Morphology, load_model, scenes, segment
from bayesmorph.core.image import Image, whole
from bayesmorph.core.tiles import fill_box

TRUTH = scenes.blobs((70, 90), 3, 5)
IMAGE = scenes.add_noise(TRUTH, 0.25, 1)
SETTINGS = {
    "mixture": Mixture(),
    "morphology": Morphology(),
    "alternating": Morphology(alternations=1),
    "icm": ICM(),
    "derin-elliott": ICM(estimator="derin-elliott"),
    "chain": Chain(),
    "rows": Chain(scan="rows"),
    "scans": Chain(scans=3),
}


@pytest.fixture(params=SETTINGS)
def run(request):
    def checked(image, n_classes=3, **options):
        result = segment(image, n_classes, method=SETTINGS[request.param], **options)
        json.dumps(result.summary(), allow_nan=False)
        posterior, used = result.probabilities(), result.labels > 0
        np.testing.assert_allclose(posterior[used].sum(axis=-1), 1, atol=1e-4)
        assert np.isnan(posterior[~used]).all()
        return result

    return checked


def wrong(result, truth=TRUTH):
    return (result.labels != truth + 1).mean()


@pytest.mark.parametrize("wrap", [False, True])
@pytest.mark.parametrize("shape", [(151, 203), (21, 37, 45)])
def test_any_box_in_any_tiles_equals_the_whole(run, shape, wrap):
    data = scenes.add_noise(scenes.blobs(shape, 3, 3), 0.5, 1)
    data[..., 10:20, 5:30] = np.nan
    result = run(data, channel_axis=None, wrap=(-1, -2) if wrap else None)
    image, predictor = Image(data, wrap=(False, wrap, wrap)), result.model.predictor
    tiling = replace(predictor.tiling(image), pixels=2000)
    for box in whole(image.shape), tuple(slice(n // 3, n // 3 + 1 + n // 9) for n in image.shape):
        expected = result.labels.reshape(image.shape)[box]
        fill_box(image, box, tiling, predictor.label, ids := np.empty(expected.shape, "u1"), 2)
        np.testing.assert_array_equal(result.model.kind.codes[ids], expected)


def test_a_saved_model_gives_the_same_labels(run, tmp_path):
    result = run(IMAGE)
    assert wrong(result) < 0.05 and result.summary()["converged"]
    assert (result.probabilities().argmax(axis=-1) + 1 == result.labels).mean() > 0.995
    result.model.save(tmp_path / "model.json")
    np.testing.assert_array_equal(load_model(tmp_path / "model.json").apply(IMAGE).labels, result.labels)


def test_missing_values_are_as_if_masked(run):
    holes = np.random.default_rng(0).random(IMAGE.shape) < 0.2
    masked = run(np.where(holes, 1e30, IMAGE).astype("f4"), mask=~holes).labels
    np.testing.assert_array_equal(masked == 0, holes)
    for missing in np.nan, -np.inf:
        np.testing.assert_array_equal(run(np.where(holes, missing, IMAGE).astype("f4")).labels, masked)


def test_scale_type_and_layout_change_nothing(run):
    counts = np.round(IMAGE * 30 + 60).astype("u1")
    expected = run(counts).labels
    strided = np.repeat(counts, 2, axis=1)[:, ::2]
    for same in (
        counts.astype(">i2"),
        np.asfortranarray(counts * 1e-8),
        counts / np.float32(32) + 10_000,
        strided,
    ):
        assert (run(same).labels != expected).mean() <= 0.001


@pytest.mark.parametrize("bands", [3, 40])
def test_many_bands_of_any_scale_some_of_them_useless(run, bands):
    stack = [scenes.add_noise(TRUTH, 0.2 * bands**0.5, band) * 1000.0 ** (band % 3) for band in range(bands)]
    result = run(np.array([*stack, IMAGE * np.nan, IMAGE * 0], "f4"), channel_axis=0)
    assert wrong(result) < 0.03
    assert result.summary()["bands_left_out"] == [bands + 1, bands + 2]


def test_a_saturated_class_does_not_collapse(run):
    assert wrong(run(np.where(TRUTH == 2, 4, IMAGE).astype("f4"))) < 0.03


def test_too_few_values_give_the_classes_that_exist(run):
    with pytest.warns(UserWarning, match="only 1 distinct"):
        assert (run(np.full((9, 9), 7, "u1")).labels == 1).all()
    with pytest.warns(UserWarning, match="only 2 distinct"):
        assert wrong(run(TRUTH > 0), TRUTH > 0) < 0.01


@pytest.mark.filterwarnings("ignore:the image has only")
@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (1, 1031), (131, 1), (1, 31, 37), (7, 1, 1)])
@pytest.mark.parametrize("n_classes", [2, None])
def test_awkward_shapes(run, shape, n_classes):
    truth = (np.arange(np.prod(shape)) >= np.prod(shape) / 2).reshape(shape).astype("u1")
    result = run(scenes.add_noise(truth, 0.1), n_classes, channel_axis=None)
    assert result.labels.shape == shape and result.labels.all()
    assert truth.size < 100 or wrong(result, truth) < 0.01


def test_islands_are_classified_on_their_own(run):
    truth = scenes.blobs((300, 300), 3)
    mask = np.zeros(truth.shape, bool)
    mask[::10, ::10] = True
    labels = run(scenes.add_noise(truth, 0.1), mask=mask).labels
    np.testing.assert_array_equal(labels, (truth + 1) * mask)


def test_nothing_leaks_across_a_mask(run):
    model, mask = run(IMAGE).model, np.arange(90) != np.full((70, 1), 45)
    left, other = (model.apply(np.where(np.arange(90) < 45, IMAGE, fill), mask=mask) for fill in (0, 2))
    np.testing.assert_array_equal(left.labels[:, :45], other.labels[:, :45])


def test_seeds_name_the_classes(run):
    codes = np.array([30, 7, 300])
    seeds = codes[TRUTH] * (np.random.default_rng(0).random(TRUTH.shape) < 0.005)
    assert (run(IMAGE, None, seeds=seeds).labels != codes[TRUTH]).mean() < 0.05


def test_bic_finds_the_number_of_classes(run):
    summary = run(IMAGE, None).summary()
    assert len(summary["classes"]) == 3
    assert max(summary["n_classes_scores"], key=lambda row: row["bic"])["n_classes"] == 3


def test_many_classes(run):
    assert len(run(IMAGE[:24, :24], 40).classes) == 40


@pytest.mark.parametrize("method", [Mixture, Morphology, ICM, Chain])
def test_the_cap_is_not_convergence(method):
    summary = segment(IMAGE, 3, method=method(max_iterations=1)).summary()
    assert (summary["iterations"], summary["converged"]) == (1, False)


@pytest.mark.parametrize(
    ("method", "setting"),
    [
        (Chain, {"scan": "zigzag"}),
        (Chain, {"scans": 0}),
        (ICM, {"estimator": "guess"}),
        (ICM, {"beta": -1}),
        (Mixture, {"start": "random"}),
        (Mixture, {"means": (0, 1)}),
        (Mixture, {"means": (0, 1), "variances": (1, 1, 1)}),
        (Mixture, {"variances": 0, "means": (0, 1)}),
        (Morphology, {"w0": 1}),
        (Morphology, {"rank": 2, "p0": 0.1}),
    ],
)
def test_a_bad_setting_is_named(method, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        method(**setting)
