"""The fit's part of the summary, in a model file. It is free in form, apart from what gets shown."""

import json
from typing import Any

from bayesmorph.results.storage.schema import FLAG, Facts, Invalid, Kind, Several, Text, Whole, at, require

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
