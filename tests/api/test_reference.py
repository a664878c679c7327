"""`reference=` chooses how far `clean` and `refine` smooth."""

import json

import numpy as np
import pytest
from scipy import ndimage

import bayesmorph
from bayesmorph import scenes
from bayesmorph.core.raster import Raster
from bayesmorph.core.windows import Wrapped

SHAPE = (240, 260)
COARSE = scenes.blobs(SHAPE, 3, 25)
# Real patches, several pixels wide, that a coarse truth does not show.
NOISE = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(*SHAPE, 3)), (2, 2, 0))
LOGITS = 3 * (1.5 * np.eye(3)[COARSE] + NOISE / NOISE.std())
FINE = LOGITS.argmax(axis=-1)


def points(truth, count=100):
    reference = np.full(truth.shape, np.nan)
    places = np.random.default_rng(0).choice(truth.size, count, replace=False)
    reference.flat[places] = truth.flat[places]
    return reference


@pytest.fixture(params=["clean", "refine"])
def tidy(request):
    def run(**options):
        if request.param == "clean":
            return bayesmorph.clean(FINE, **options)
        return bayesmorph.refine(LOGITS, channel_axis=-1, logits=True, classes=[0, 1, 2], nodata=9, **options)

    return run


def test_the_points_say_how_coarse_the_truth_is(tidy):
    coarse, fine = tidy(reference=points(COARSE)), tidy(reference=points(FINE))
    assert np.mean(coarse.labels != COARSE) < 0.3 * np.mean(FINE != COARSE)
    assert np.mean(fine.labels != FINE) < 0.01
    assert fine.summary()["parameters"]["strength"] < coarse.summary()["parameters"]["strength"]


@pytest.mark.parametrize("options", [{}, {"min_size": 400, "strength": 0.2}, {"mask": COARSE != 1}])
@pytest.mark.parametrize(
    "reference", [points(COARSE), np.ma.masked_equal(COARSE, 0)], ids=["points", "areas"]
)
def test_the_summary_gives_the_accuracy_before_and_after(tidy, reference, options):
    result = tidy(reference=reference, **options)
    summary = json.loads(json.dumps(result.summary()))
    checked = np.isfinite(np.ma.filled(reference * 1.0, np.nan)) & options.get("mask", True)
    assert summary["reference"] == {
        "pixels": checked.sum(),
        "accuracy_before": pytest.approx(np.mean((FINE == COARSE)[checked])),
        "accuracy_after": pytest.approx(np.mean((result.labels == COARSE)[checked])),
    }
    assert "no longer an independent check" in summary["notes"][0]


def test_points_hold_back_a_class_that_is_mapped_too_often():
    truth = scenes.blobs(SHAPE, 2, 20)
    mapped = 1 * (
        0.5 * truth + ndimage.gaussian_filter(np.random.default_rng(0).normal(size=SHAPE), 0.6) > -0.05
    )
    assert np.mean(mapped[truth == 0]) > 0.5
    assert np.mean(bayesmorph.clean(mapped, reference=points(truth)).labels != truth) < 0.1


def test_only_the_surroundings_of_the_points_are_read():
    class Counting(Wrapped):
        pixels = 0

        def window(self, box):
            values = super().window(box)
            self.pixels += values.size
            return values

    mapped, reference = np.tile(FINE.astype("u1"), (12, 12)), np.full((12 * 240, 12 * 260), np.nan, "f4")
    reference[:240, :260] = points(COARSE)
    streamed = bayesmorph.clean(counting := Counting(mapped), reference=reference)
    assert counting.pixels < mapped.size / 4
    whole = bayesmorph.clean(mapped, reference=reference)
    assert streamed.model.report == whole.model.report


@pytest.mark.parametrize(("band", "true"), [("{}", "{}"), ("class {}", "{}"), ("class {}", "class {}")])
def test_classes_pair_by_name(band, true):
    names = "water", "crop", "town"
    scores = Raster(LOGITS, ("y", "x", "band"), 2, band_names=tuple(map(band.format, names)))
    true_names = dict(enumerate(map(true.format, reversed(names))))
    named = Raster(points(2 - COARSE), ("y", "x"), class_names=true_names)
    expected = bayesmorph.refine(scores, logits=True, reference=points(COARSE + 1)).labels
    np.testing.assert_array_equal(bayesmorph.refine(scores, logits=True, reference=named).labels, expected)


def test_a_code_that_is_no_class_is_left_out(tidy):
    summary = tidy(reference=np.nan_to_num(points(COARSE), nan=99)).summary()
    assert summary["reference"]["pixels"] == 100 and "codes 99 are no classes" in summary["notes"][1]


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        (points(COARSE + 1), "same codes"),
        (points(COARSE + 0.5), "whole numbers"),
        (np.full(SHAPE, np.nan), "no class at any pixel"),
        (points(COARSE[1:]), "shape"),
    ],
)
def test_a_bad_reference_is_refused(tidy, reference, cause):
    with pytest.raises(ValueError, match=cause):
        tidy(reference=reference)


def test_other_methods_refuse_a_reference():
    with pytest.raises(ValueError, match="only the method 'auto' takes reference"):
        bayesmorph.clean(FINE, method="majority", reference=points(COARSE))
