"""Saved models: they keep their labels, and no edit to a file gets past the checks."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from saved_models.cases import CASES

import bayesmorph
from bayesmorph.core.image import Image
from bayesmorph.methods.shared import schema
from bayesmorph.results import storage

STORED = Path(__file__).parents[1] / "saved_models"
FILES = sorted(STORED.glob("v*/*.json"))
# In characters. The edits of a larger model skip the file and its checksum, which take most of the time.
SMALL_FILE = 3000


def short(path):
    return f"{path.parent.name}-{path.stem}"


@cache
def fitted(name):
    return CASES[name].fit()


def saved(model, folder):
    model.save(folder / "model.json")
    return json.loads((folder / "model.json").read_text())


def written(document, folder):
    """With the right checksum."""
    path = folder / "edited.json"
    path.write_text(json.dumps(document | {"sha256": storage.checksum(document.get("model"))}))
    return path


@pytest.mark.parametrize("name", CASES)
def test_a_saved_model_gives_the_same_result(name, tmp_path):
    result = fitted(name)
    if "start" in CASES[name].options:  # the local part of a correction belongs to its own image
        result = CASES[name].apply(result.model)
    result.model.save(tmp_path / "model.json")
    again = CASES[name].apply(bayesmorph.load_model(tmp_path / "model.json"))
    np.testing.assert_array_equal(again.labels, result.labels)
    # A model does not hold the seeds, which are certain only in their own image.
    unmarked = CASES[name].options["seeds"] == 0 if "seeds" in CASES[name].options else ...
    np.testing.assert_array_equal(again.probabilities()[unmarked], result.probabilities()[unmarked])
    summary = result.summary()
    for entry in summary["classes"]:
        entry.pop("held_out_accuracy", None)
    assert again.summary() == summary


@pytest.mark.parametrize("path", FILES, ids=short)
def test_files_of_every_version_keep_their_labels(path):
    labels = CASES[path.stem].apply(bayesmorph.load_model(path)).labels
    assert np.mean(labels != np.load(path.with_name("labels.npz"))[path.stem]) <= 0.001


def test_every_part_of_the_format_is_tried(tmp_path):
    models = [*map(bayesmorph.load_model, FILES), *(fitted(name).model for name in CASES)]
    text = json.dumps([saved(model, tmp_path) for model in models])
    assert [name for name in schema.PARTS if f'"part": "{name}"' not in text] == []


def test_a_model_saved_without_a_blur_radius_has_its_blur_cut_off_at_four_pixels(tmp_path):
    step = np.tile((np.arange(80) >= 40).astype("f4"), (60, 1))
    noisy = step + np.random.default_rng(0).normal(0, 0.3, step.shape)
    model = bayesmorph.segment(noisy, 2, method=bayesmorph.Auto(smoothing=4)).model
    document = saved(model, tmp_path)
    del document["model"]["predictor"]["blur_radius"]
    old = bayesmorph.load_model(written(document, tmp_path))

    def width(predictor):
        """Of the blur, from the slope of a blurred step."""
        slope = np.diff(predictor.points(Image(step).window())[0, :80].astype(float))
        return np.sqrt(slope @ (np.arange(79) - 39) ** 2 / slope.sum())

    assert width(model.predictor) == pytest.approx(4, abs=0.1)
    assert width(old.predictor) == pytest.approx(2.37, abs=0.01)


def test_an_old_model_keeps_its_labels_when_saved_again(tmp_path):
    old = bayesmorph.load_model(STORED / "v1" / "auto-medium.json")
    old.save(tmp_path / "model.json")
    again = bayesmorph.load_model(tmp_path / "model.json")
    assert type(again.predictor).__module__ == "bayesmorph.methods.retired.version_1"
    case = CASES["auto-medium"]
    np.testing.assert_array_equal(case.apply(again).labels, case.apply(old).labels)


def test_a_part_needs_a_name_of_its_own_and_a_range_for_each_field():
    @dataclass(frozen=True)
    class Threshold:
        level: float

    with pytest.raises(TypeError, match=r"Threshold\.level must be annotated"):
        schema.stored("threshold")(Threshold)
    with pytest.raises(TypeError, match="name of its own"):
        schema.stored("gaussians")(Threshold)


def test_damaged_and_newer_files_are_refused(tmp_path):
    path, text = tmp_path / "model.json", (STORED / "v1" / "icm.json").read_text()
    for content, cause in [
        (text[:200], "damaged"),
        (text.replace('"ndim": 2', '"ndim": 3'), "damaged"),
        (text.replace('"version": 1', '"version": 99'), "newer"),
        ("[1, 2]", "not a bayesmorph model"),
        ("[" * 100_000, "not a bayesmorph model"),
    ]:
        path.write_text(content)
        with pytest.raises(ValueError, match=cause):
            bayesmorph.load_model(path)


def test_a_file_survives_reformatting(tmp_path):
    document = json.loads((STORED / "v1" / "icm.json").read_text(), parse_int=float)
    (tmp_path / "model.json").write_text(
        json.dumps(document, indent=2, sort_keys=True), "utf-8-sig", newline="\r\n"
    )
    assert CASES["icm"].apply(bayesmorph.load_model(tmp_path / "model.json")).classes == [1, 2, 3]


def test_a_refusal_names_the_place(tmp_path):
    document = saved(fitted("icm").model, tmp_path)
    predictor = document["model"]["predictor"]
    predictor["mixture"]["gaussians"]["weights"] |= {"shape": [2], "values": [1, 1]}
    with pytest.raises(ValueError, match=r"predictor\.mixture\.gaussians\.weights\.shape: classes is 2"):
        bayesmorph.load_model(written(document, tmp_path))
    predictor["part"] = "invented"
    with pytest.raises(ValueError, match=r"newer.*invented"):
        bayesmorph.load_model(written(document, tmp_path))


def test_a_predictor_must_suit_its_verb(tmp_path):
    documents = [saved(fitted(name).model, tmp_path) for name in ("icm", "refine", "clean-auto")]
    for own, other in zip(documents, documents[1:] + documents[:1], strict=True):
        mixed = own | {"model": own["model"] | {"predictor": other["model"]["predictor"]}}
        with pytest.raises(ValueError, match="verb is"):
            bayesmorph.load_model(written(mixed, tmp_path))


def edits(value, seen):
    """Copies of a JSON value with one thing changed: each number, shape and key not yet `seen`."""
    yield from (None, "text", [], {})
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, int | float):
        yield from (0, -1, 0.5, value + 1, 1000, 10**9, 1e29, 1e-300, 1e300, 10**400, float("nan"))
    elif isinstance(value, list):
        yield from (value[1:], value + value[-1:], value * 3000 if len(str(value)) < 30 else [])
        for index in {0, len(value) - 1} if len(value) > 4 else range(len(value)):
            yield from ([*value[:index], item, *value[index + 1 :]] for item in edits(value[index], seen))
    elif isinstance(value, dict):
        yield value | {"extra": 1}
        if "values" in value:
            yield from resized(value)
        for key in value:
            if is_new(value, key, seen):
                yield {name: item for name, item in value.items() if name != key}
                yield from (value | {key: item} for item in edits(value[key], seen))


def is_new(value, key, seen):
    """Whether a field has not been met with these names and choices in its part, and within itself."""
    if "values" in value or "type" in value:
        return True
    words = re.findall(r'"(?:part|name|stencil|curve)": "[^"]*"', json.dumps(value[key]))
    mark = value.get("part"), value.get("name"), value.get("stencil"), key, value[key] is None, *words
    return key in ("rule", "predictor") or (mark not in seen and not seen.add(mark))


def resized(array):
    """Arrays that are sound in themselves."""
    for axis, length in enumerate(array["shape"]):
        for other in {0, max(length - 1, 0), length + 1}:
            shape = [*array["shape"][:axis], other, *array["shape"][axis + 1 :]]
            yield array | {"shape": shape, "values": np.resize(array["values"], shape).ravel().tolist()}
    yield array | {"values": [0] * len(array["values"])}
    yield from (array | {"dtype": dtype} for dtype in ("int8", "float16", "object"))


def is_refused(path, case):
    """If it is not, it must work."""
    try:
        result = case.apply(bayesmorph.load_model(path))
    except ValueError as error:
        assert re.search("model|not probabilities", str(error).replace(str(path), ""))
        return True
    # An edit may take out the part that fills gaps.
    has_gaps = np.isnan(case.image).reshape(*result.labels.shape, -1).any(axis=-1)
    assert np.isin(result.labels[~has_gaps], result.classes).all()
    assert result.probabilities().shape == (*result.labels.shape, len(result.classes))
    assert repr(result)
    return False


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # absurd numbers may overflow
def test_an_edited_file_is_refused_or_works(tmp_path, monkeypatch):
    documents = [(name, saved(fitted(name).model, tmp_path)) for name in CASES]
    documents.sort(key=lambda pair: len(str(pair)))
    documents.append(("refine", json.loads((STORED / "v1" / "refine.json").read_text())))
    seen = set()
    refused = Counter()
    for name, document in documents:
        is_small = len(str(document)) < SMALL_FILE
        for model in edits(document["model"], seen):
            path = tmp_path / "edited.json"
            with monkeypatch.context() as patch:
                if is_small:
                    written(document | {"model": model}, tmp_path)
                else:
                    patch.setattr(storage, "_opened", Mock(return_value=(document["version"], model)))
                refused[is_refused(path, CASES[name])] += 1
    assert refused[True] > 1000 and refused[False] > 100
