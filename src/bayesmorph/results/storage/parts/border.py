"""A constant region as a class beside those of another predictor."""

from dataclasses import dataclass
from typing import Any

from bayesmorph.methods.auto.border import BorderPredictor
from bayesmorph.results.storage.schema import Facts, Numbers, Part, Whole, declare
from bayesmorph.results.storage.sizes import BANDS, CLASSES, FINITE


@dataclass(frozen=True)
class _WithOneClassFewer(Part):
    def read(self, stored: Any, facts: Facts) -> Any:
        return super().read(stored, Facts(facts.known | {"classes": facts["classes"] - 1}, facts.depth))


declare(
    "constant_region",
    BorderPredictor,
    {
        "classes": Whole(2, CLASSES.most, "classes"),
        "value": Numbers((BANDS,), -FINITE, FINITE),
        "rest": _WithOneClassFewer("predictor"),
    },
    role="predictor",
    facts={"verb": "segment"},
)
