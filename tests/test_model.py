import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import bayesmorph
from bayesmorph import Auto, Raster, scenes
from bayesmorph.results import storage

STORED = Path(__file__).parent / "saved_models"
ROWS, COLUMNS = np.indices((48, 60))
TRUTH = ((ROWS // 12 + COLUMNS // 15) % 3).astype("u1")
# Made without a generator, so that the stored models meet the same image in every release of NumPy.
RIPPLE = np.sin(ROWS * 12.9898 + COLUMNS * 78.233) * 43758.5453 % 1
GREY = TRUTH + (RIPPLE - 0.5) * 1.2
BANDS = np.stack([GREY + 2, (TRUTH == 1) + RIPPLE[::-1], RIPPLE[:, ::-1] + 1], -1)
MAP = np.where(RIPPLE < 0.1, (TRUTH + 1) % 3, TRUTH).astype("i2") * 10
EVERYTHING = Auto(stabilise="root", outliers=True, shading="broad", smoothing=0.5, rims=True, components=2)

# name: (verb, input, its channel axis, options)
KINDS = {
    "auto": ("segment", BANDS, -1, {"n_classes": 3, "method": EVERYTHING}),
    "mixture": ("segment", BANDS, -1, {"n_classes": 3, "method": "mixture", "transform": "log"}),
    **{
        name: ("segment", GREY, None, {"n_classes": 3, "method": name})
        for name in ("morphology", "icm", "chain")
    },
    "clean-auto": ("clean", MAP, None, {"protect": [5]}),
    "clean-morphology": ("clean", MAP, None, {"method": "morphology"}),
    "clean-patterns": ("clean", MAP > 10, None, {"method": "patterns"}),
    "refine": ("refine", softmax(-4 * (GREY[..., None] - np.arange(3)) ** 2, -1), -1, {"classes": [4, 9, 6]}),
}


def fitted(kind):
    verb, image, axis, options = KINDS[kind]
    return getattr(bayesmorph, verb)(image, channel_axis=axis, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_model_gives_the_same_result(kind, tmp_path):
    result, (_, image, axis, _) = fitted(kind), KINDS[kind]
    result.model.save(tmp_path / "model.json")
    again = bayesmorph.load_model(tmp_path / "model.json").apply(image, channel_axis=axis)
    np.testing.assert_array_equal(again.labels, result.labels)
    np.testing.assert_array_equal(again.probabilities(), result.probabilities())
    assert again.summary() == result.summary()


@pytest.mark.parametrize("version", range(1, storage.VERSION + 1))
@pytest.mark.parametrize("kind", KINDS)
def test_files_of_every_format_version_still_open(version, kind):
    _, image, axis, _ = KINDS[kind]
    labels = (
        bayesmorph.load_model(STORED / f"v{version}" / f"{kind}.json").apply(image, channel_axis=axis).labels
    )
    assert np.mean(labels != np.load(STORED / f"v{version}" / "labels.npz")[kind]) <= 0.001


def test_the_stored_files_cover_every_class_of_the_format():
    text = "".join(path.read_text() for path in STORED.glob("*/*.json"))
    assert [name for name in storage.CLASSES if f'"type": "{name}"' not in text] == []


def test_damaged_and_newer_files_are_refused(tmp_path):
    path, text = tmp_path / "model.json", (STORED / "v1" / "icm.json").read_text()
    for content, cause in [
        (text[:200], "damaged"),
        (text.replace('"ndim": 2', '"ndim": 3'), "damaged"),
        (text.replace('"version": 1', '"version": 99'), "newer"),
        ("[1, 2]", "not a bayesmorph model"),
    ]:
        path.write_text(content)
        with pytest.raises(ValueError, match=cause):
            bayesmorph.load_model(path)


def test_a_file_survives_reformatting(tmp_path):
    document = json.loads((STORED / "v1" / "icm.json").read_text())
    (tmp_path / "model.json").write_text(
        json.dumps(document, indent=2, sort_keys=True), "utf-8-sig", newline="\r\n"
    )
    assert bayesmorph.load_model(tmp_path / "model.json").verb == "segment"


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
