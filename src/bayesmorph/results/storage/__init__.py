"""Models as JSON files: the envelope, with its version and checksum.

`parts/` declares what a file may hold, in the terms of `schema`, and `migrations` updates older files.
"""

import hashlib
import json
import os
import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Any

from bayesmorph.results.staging import atomic
from bayesmorph.results.storage.migrations import MIGRATIONS
from bayesmorph.results.storage.report import Report
from bayesmorph.results.storage.schema import Facts, Field, Invalid, Part, Record, Unknown
from bayesmorph.results.storage.sizes import NDIM

FORMAT = "bayesmorph-model"
VERSION = max(MIGRATIONS) + 1
LARGEST_FILE = 1 << 28
# In this order, each can rely on the facts that those before it settled.
MODEL = Record(
    {"ndim": NDIM, "verb": Field(Part("verb"), "kind"), "predictor": Part("predictor"), "report": Report()}
)

for _module in pkgutil.iter_modules([str(Path(__file__).with_name("parts"))]):
    import_module(f"{__name__}.parts.{_module.name}")


def checksum(content: Any) -> str:
    """Of the content, not its spelling, so that a file survives reformatting."""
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
    """The model's fields, each of them checked."""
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
    """The version and the content of a file whose envelope is sound."""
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
