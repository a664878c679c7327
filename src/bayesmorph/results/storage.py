"""Models as JSON files.

A model is a tree of frozen dataclasses, stored field by field under the names of their classes. So the names
and meanings of those classes and fields are the file format: changing one needs a new `VERSION`, and a
migration in `load`. A new field with a default, or a new class, needs neither.
"""

import dataclasses
import hashlib
import json
import os
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

FORMAT = "bayesmorph-model"
VERSION = 1
LARGEST_FILE = 1 << 28
Stored = TypeVar("Stored")

# The only classes that a file may name, and where they live.
CLASSES = {
    "Model": "results.model",
    "Bands": "results.model",
    "Features": "features.transforms",
    "Step": "features.transforms",
    "Gaussians": "stats.gaussians",
    "MapRule": "predictors.maps",
    "MixtureRule": "predictors.mixture",
    "RankSequence": "predictors.ranks",
    "CleanedMixture": "predictors.ranks",
    "FieldRule": "predictors.field",
    "Field": "stats.field",
    "Outliers": "features.outliers",
    "Shading": "features.shading",
    "Stabiliser": "features.transforms",
    "Pass": "predictors.learned",
    "LearnedPrior": "predictors.learned",
    "Scores": "predictors.scores",
    "ScoreRule": "predictors.scores",
    "ICMRule": "predictors.icm",
    "ChainRule": "predictors.chain",
    "HiddenChain": "stats.chain",
    "Scan": "grid.scans",
}


def _encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        name = type(value).__name__.replace("Predictor", "Rule")
        assert name in CLASSES, f"{name} is not in storage.CLASSES"
        return {"type": name} | {
            f.name.replace("predictor", "rule"): _encode(getattr(value, f.name))
            for f in dataclasses.fields(value)
        }
    if isinstance(value, np.ndarray):
        return {
            "type": "array",
            "dtype": value.dtype.name,
            "shape": value.shape,
            "values": value.ravel().tolist(),
        }
    if isinstance(value, dict):
        return {"type": "dict", "items": value}
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decode, value))
    if not isinstance(value, dict):
        return value
    kind = value.pop("type")
    if kind == "array":
        return np.array(value["values"], value["dtype"]).reshape(value["shape"])
    if kind == "dict":
        return value["items"]
    build = getattr(import_module(f"bayesmorph.{CLASSES[kind]}"), kind.replace("Rule", "Predictor"))
    return build(**{name.replace("rule", "predictor"): _decode(item) for name, item in value.items()})


def _checksum(content: Any) -> str:
    """Of the content, not its spelling, so that a file survives reformatting."""
    canonical = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(canonical, sort_keys=True).encode()).hexdigest()


def save(model: Any, path: str | os.PathLike[str], overwrite: bool) -> None:
    from bayesmorph.results.staging import atomic

    content = _encode(model)
    document = {"format": FORMAT, "version": VERSION, "sha256": _checksum(content), "model": content}
    with atomic(Path(path), overwrite=overwrite) as temporary:
        temporary.write_text(json.dumps(document, allow_nan=False) + "\n", encoding="utf-8")


def load(path: str | os.PathLike[str], expected: type[Stored]) -> Stored:
    if Path(path).stat().st_size > LARGEST_FILE:
        raise ValueError(f"{path} is too large to be a bayesmorph model")
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is not a bayesmorph model, or is damaged: it is not JSON ({error})"
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a bayesmorph model")
    newer = f"{path} was saved by a newer bayesmorph; upgrade to read it"
    if isinstance(document.get("version"), int) and document["version"] > VERSION:
        raise ValueError(f"{newer} (format version {document['version']}, and this one reads {VERSION})")
    if document.get("version") != VERSION or document.get("sha256") != _checksum(document.get("model")):
        raise ValueError(
            f"{path} is damaged or was edited: its checksum does not match; save the model again"
        )
    try:
        model = _decode(document["model"])
    except (KeyError, TypeError) as error:
        raise ValueError(f"{newer} (unknown part: {error})") from None
    if not isinstance(model, expected):
        raise ValueError(f"{path} is not a bayesmorph model")
    return model
