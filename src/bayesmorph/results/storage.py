"""Models as JSON files: the envelope, with its version and checksum. The parts declare themselves."""

import hashlib
import json
import os
import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Any

from bayesmorph import methods
from bayesmorph.methods.retired.migrations import MIGRATIONS
from bayesmorph.methods.shared.schema import (
    FLAG,
    Entry,
    Facts,
    Invalid,
    Kind,
    Part,
    Record,
    Several,
    Text,
    Unknown,
    Whole,
    at,
    require,
)
from bayesmorph.results.staging import atomic

FORMAT = "bayesmorph-model"
VERSION = max(MIGRATIONS) + 1
LARGEST_FILE = 1 << 28
MOST_NOTES = 1000
# What a result adds to the summary, and then relies on.
_RESERVED = {"verb", "axes", "classes", "masked_pixels", "changed_pixels", "frames"}
_REQUIRED: dict[str, Kind] = {
    "method": Text(),
    "converged": FLAG,
    "iterations": Whole(0),
    "notes": Several(Text(), 0, MOST_NOTES),
}


class Report(Kind):
    """The fit's part of the summary. It is free in form, apart from what gets shown."""

    def read(self, stored: Any, facts: Facts) -> dict[str, Any]:
        require(isinstance(stored, dict) and isinstance(stored.get("parameters"), dict), "needs parameters")
        for name, kind in _REQUIRED.items():
            with at(name):
                kind.read(stored.get(name), facts)
        require(not _RESERVED & set(stored), f"must not hold any of {sorted(_RESERVED)}")
        require(isinstance(stored.get("explanation", ""), str), "must have text as its explanation")
        history = stored.get("history", [])
        is_table = isinstance(history, list) and all(isinstance(row, dict) for row in history)
        require(is_table, "must have a list of objects as its history")
        try:
            json.dumps(stored, allow_nan=False)
        except ValueError:
            raise Invalid("must hold finite numbers") from None
        return dict(stored)


# In this order, each can rely on the facts that those before it settled.
MODEL = Record(
    {
        "ndim": Entry("ndim", Whole(2, 3, "ndim")),
        "verb": Entry("kind", Part("verb")),
        "predictor": Entry("predictor", Part("predictor")),
        "report": Entry("report", Report()),
    }
)

# A part is known once its module is imported, and a file may hold any part, retired ones included.
import_module("bayesmorph.results.verbs")
for _module in pkgutil.walk_packages(methods.__path__, f"{methods.__name__}."):
    import_module(_module.name)


def checksum(content: Any) -> str:
    """Return a hash of the content and not of its spelling, so that a file survives reformatting."""
    canonical = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(canonical, sort_keys=True).encode()).hexdigest()


def save(model: Any, path: str | os.PathLike[str], overwrite: bool) -> None:
    content = MODEL.write(model)
    try:
        MODEL.read(content, Facts())
    except Invalid as error:
        raise ValueError(f"the model is beyond the limits of a model file: {_fault(error)}") from None
    document = {"format": FORMAT, "version": VERSION, "sha256": checksum(content), "model": content}
    with atomic(Path(path), overwrite=overwrite) as temporary:
        temporary.write_text(json.dumps(document, allow_nan=False) + "\n", encoding="utf-8")


def load(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the fields of the model in a file, each of them checked."""
    version, content = _opened(Path(path))
    try:
        for older in range(version, VERSION):
            content = MIGRATIONS[older](content)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError):
        raise ValueError(f"{path} is not a valid model of format version {version}") from None
    try:
        return MODEL.read(content, Facts())
    except Unknown as error:
        raise ValueError(f"{path} is a model for a newer bayesmorph; upgrade ({_fault(error)})") from None
    except Invalid as error:
        raise ValueError(f"{path} is not a valid model: {_fault(error)}") from None


def _fault(error: Invalid) -> str:
    return f"{'.'.join(error.place) or 'the model'}: {error}"


def _opened(path: Path) -> tuple[int, Any]:
    """Return the version and the content of a file, or refuse one whose envelope is not sound."""
    if path.stat().st_size > LARGEST_FILE:
        raise ValueError(f"{path} is too large to be a bayesmorph model")
    try:
        document = json.loads(path.read_bytes())
        is_model = isinstance(document, dict) and document.get("format") == FORMAT
        is_intact = is_model and document.get("sha256") == checksum(document.get("model"))
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is not a bayesmorph model, or is damaged: it is not JSON ({error})"
        ) from None
    if not is_model:
        raise ValueError(f"{path} is not a bayesmorph model")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{path} was saved by a newer bayesmorph; upgrade to read it "
            f"(format version {version}, and this one reads up to {VERSION})"
        )
    if version not in range(1, VERSION + 1) or not is_intact:
        raise ValueError(
            f"{path} is damaged or was edited: its checksum does not match; save the model again"
        )
    return int(version), document.get("model")
