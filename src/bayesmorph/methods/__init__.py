"""One file for each method: its settings, its fit and its labelling."""

from typing import Any

from bayesmorph.methods.auto.method import Auto
from bayesmorph.methods.chain import Chain
from bayesmorph.methods.icm import ICM
from bayesmorph.methods.learned import Learned, Patterns
from bayesmorph.methods.meanfield import MeanField
from bayesmorph.methods.mixture import Mixture
from bayesmorph.methods.morphology import Majority, Morphology

METHODS: dict[str, dict[str, type[Any]]] = {
    "segment": {
        "auto": Auto,
        "mixture": Mixture,
        "morphology": Morphology,
        "icm": ICM,
        "chain": Chain,
        "meanfield": MeanField,
    },
    "clean": {"auto": Learned, "morphology": Morphology, "majority": Majority, "patterns": Patterns},
}


def resolve(verb: str, method: object) -> Any:
    """The settings for a method's name, or the settings themselves."""
    known = METHODS[verb]
    if isinstance(method, str) and method in known:
        return known[method]()
    if type(method) in known.values():
        return method
    error = ValueError if isinstance(method, str) else TypeError
    raise error(f"{verb} has no method {method!r}; use one of {', '.join(known)}, or its settings class")
