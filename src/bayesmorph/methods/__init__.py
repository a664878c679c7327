"""The methods, each with its settings, fit and predictor, and their names."""

from collections.abc import Mapping
from typing import Literal, overload

from bayesmorph.methods.auto.method import Auto
from bayesmorph.methods.maps.clean import Learned, Patterns
from bayesmorph.methods.published.chain import Chain
from bayesmorph.methods.published.icm import ICM
from bayesmorph.methods.published.meanfield import MeanField
from bayesmorph.methods.published.mixture import Mixture
from bayesmorph.methods.published.morphology import Majority, Morphology
from bayesmorph.methods.shared.contract import CleanMethod, Method, SegmentMethod

_SEGMENT: list[type[SegmentMethod]] = [Auto, Mixture, Morphology, ICM, Chain, MeanField]
_CLEAN: list[type[CleanMethod]] = [Learned, Morphology, Majority, Patterns]
METHODS: dict[str, Mapping[str, type[Method]]] = {
    "segment": {method.name: method for method in _SEGMENT},
    "clean": {method.name: method for method in _CLEAN},
}


@overload
def resolve(verb: Literal["segment"], method: str | SegmentMethod) -> SegmentMethod: ...
@overload
def resolve(verb: Literal["clean"], method: str | CleanMethod) -> CleanMethod: ...
@overload
def resolve(verb: str, method: str | Method) -> Method: ...
def resolve(verb: str, method: str | Method) -> Method:
    """The settings for a method's name, or the settings themselves."""
    known = METHODS[verb]
    if isinstance(method, str) and method in known:
        return known[method]()
    if not isinstance(method, str) and type(method) in known.values():
        return method
    error = ValueError if isinstance(method, str) else TypeError
    raise error(f"{verb} has no method {method!r}; use one of {', '.join(known)}, or its settings class")
