"""`segment` with priors."""

import numpy as np
import pytest
from scipy import ndimage

import bayesmorph
from bayesmorph import cli, io, metrics, scenes, segment


def atlas_of(truth, shift=2, blur=2):
    moved = np.roll(truth, shift, axis=-1)[..., None] == np.arange(truth.max() + 1)
    return ndimage.gaussian_filter(moved.astype(np.float32), blur, axes=range(truth.ndim))


TRUTH = scenes.blobs((150, 170), 3, size=6)
ATLAS, IMAGE = atlas_of(TRUTH), scenes.add_noise(TRUTH, 1.0)


def wrong(result, truth=TRUTH):
    return metrics.wrong_percent(result.labels, truth + 1)


@pytest.mark.parametrize(("shape", "shift"), [((150, 170), 2), ((40, 50, 60), 1)])
def test_an_atlas_beats_both_itself_and_the_image_alone(shape, shift):
    truth = scenes.blobs(shape, 3, size=4)
    image, atlas = scenes.add_noise(truth, 1.0), atlas_of(truth, shift, shift)
    alone = wrong(segment(image, 3, channel_axis=None), truth), 100 * np.mean(atlas.argmax(-1) != truth)
    assert wrong(segment(image, priors=atlas, channel_axis=None), truth) < 0.85 * min(alone)


def test_shading_is_removed_under_an_atlas():
    result = segment(scenes.add_noise(TRUTH, 0.3) + np.linspace(0, 2, TRUTH.shape[1]), priors=ATLAS)
    assert wrong(result) < 2 and np.ptp(result.shading()) == pytest.approx(2, abs=0.3)


def test_the_classes_keep_the_order_of_the_priors_on_any_scale():
    plain, turned = segment(IMAGE, priors=ATLAS), segment(IMAGE, 3, priors=255 * ATLAS[..., [2, 0, 1]])
    assert np.mean(np.array([0, 3, 1, 2])[turned.labels] == plain.labels) > 0.999
    assert np.mean(turned.probabilities().argmax(-1) + 1 == turned.labels) > 0.999


def test_classes_that_look_alike_are_told_apart_by_place():
    assert wrong(segment(scenes.add_noise(TRUTH % 2, 0.2), priors=ATLAS)) < 8


@pytest.mark.parametrize("has_seeds", [False, True])
def test_a_zero_rules_a_class_out_and_missing_priors_favour_none(has_seeds):
    atlas, image = ATLAS + 0.01, scenes.add_noise(TRUTH, 0.05)
    atlas[:50:3, ::3, 1], atlas[100:] = 0, np.nan
    seeds = (TRUTH + 1) * (np.arange(150) % 20 == 10)[:, None] if has_seeds else None
    labels = segment(image, priors=atlas, seeds=seeds).labels
    assert (labels[:50:3, ::3][np.arange(0, 50, 3) != 30] != 2).all()
    assert np.mean(labels[100:] == TRUTH[100:] + 1) > 0.97


def test_tiles_equal_the_whole():
    da = pytest.importorskip("dask.array")
    image, atlas = np.tile(IMAGE, (3, 3)), np.tile(ATLAS, (3, 3, 1))
    whole = segment(image, priors=atlas, wrap=1)
    for priors in atlas, da.from_array(atlas, (90, 200, 1)):
        assert (
            segment(da.from_array(image, 160), priors=priors, wrap=1).labels.compute() == whole.labels
        ).all()


def test_a_model_needs_the_next_images_priors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    io.write("image.tif", IMAGE), io.write("atlas.tif", ATLAS, kind="probabilities")
    assert cli.run(["segment", "image.tif", "a.tif", "--priors", "atlas.tif", "--save-model", "m.json"]) == 0
    assert cli.run(["apply", "m.json", "image.tif", "b.tif", "--priors", "atlas.tif"]) == 0
    assert all(
        (io.read(name).data == segment(IMAGE, priors=ATLAS).labels).all() for name in ("a.tif", "b.tif")
    )
    model = bayesmorph.load_model("m.json")
    assert wrong(model.apply(IMAGE[::-1], priors=ATLAS[::-1]), TRUTH[::-1]) < 10
    for priors in None, ATLAS[..., :2]:
        with pytest.raises(ValueError, match=r"priors .* with 3 classes"):
            model.apply(IMAGE, priors=priors)
    with pytest.raises(ValueError, match="without priors"):
        segment(IMAGE, 3).model.apply(IMAGE, priors=ATLAS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": np.log(ATLAS + 0.1)}, "must be probabilities"),
        ({"priors": ATLAS[..., :1]}, "2 to 255 classes"),
        ({"priors": ATLAS[1:]}, "priors has shape"),
        ({"priors": ATLAS[..., 0]}, "a band for each class"),
        ({"priors": ATLAS * 0}, "0 everywhere"),
        ({"priors": ATLAS, "n_classes": 2}, "has 3 classes"),
        ({"priors": ATLAS, "method": "icm"}, "only method"),
    ],
)
def test_bad_priors_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        segment(IMAGE, **options)
