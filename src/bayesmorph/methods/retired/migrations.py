"""From each version of the format to the next. A migration sees only JSON, so it never goes stale."""

from collections.abc import Callable
from typing import Any

# Version 1 stored the classes of the code under their own names: the part for each, and its renamed fields.
_PARTS_OF_VERSION_1: dict[str, tuple[str, dict[str, str]]] = {
    "Bands": ("bands", {}),
    "Features": ("features", {"floor": "least_variance", "matrix": "projection"}),
    "Step": ("transform", {}),
    "Stabiliser": ("stabiliser", {}),
    "Gaussians": ("gaussians", {}),
    "MixtureRule": ("mixture", {}),
    "RankSequence": ("ranks", {"odds": "log_odds"}),
    "CleanedMixture": ("restored_mixture", {}),
    "ICMRule": ("icm", {}),
    "HiddenChain": ("markov_chain", {"densities": "gaussians"}),
    "Scan": ("scan", {}),
    "ChainRule": ("chain", {"model": "chain"}),
    "Field": ("potts", {}),
    "Outliers": ("outliers", {}),
    "Shading": ("shading", {"shape": "image_shape"}),
    "FieldRule": ("hidden_potts", {"field": "prior", "rims": "dissolve_rims"}),
    "Pass": ("pass", {"odds": "log_odds"}),
    "LearnedPrior": ("learned_prior", {}),
    "MapRule": ("restored_map", {}),
    "Scores": ("score_scale", {}),
    "ScoreRule": ("scores_in_potts", {"scores": "scale", "field": "prior"}),
}


def _renamed(value: Any) -> Any:
    if isinstance(value, list):
        return [_renamed(item) for item in value]
    if not isinstance(value, dict):
        return value
    # The field "turn" was always 0.
    fields = {name: item for name, item in value.items() if name not in ("type", "turn")}
    if value["type"] == "array":
        return fields
    part, names = _PARTS_OF_VERSION_1[value["type"]]
    return {"part": part} | {names.get(name, name): _renamed(item) for name, item in fields.items()}


def _from_version_1(model: Any) -> Any:
    verb = {"part": model["verb"]}
    if model["bands"] is not None:
        bands = _renamed(model["bands"])
        low, high = bands.pop("low"), bands.pop("high")
        verb |= {"codes": _renamed(model["codes"]), "bands": bands}
        if model["verb"] == "segment":
            # This is the size below which version 1 took values to be in other units.
            sizes = [abs(a / 100 + b / 100) for a, b in zip(low["values"], high["values"], strict=True)]
            verb["ranges"] = {"part": "ranges", "low": low, "high": high, "faintest": low | {"values": sizes}}
    report = model["report"]["items"]
    predictor = _renamed(model["rule"])
    return {"ndim": model["ndim"], "verb": verb, "predictor": predictor, "report": report}


# `MIGRATIONS[n]` turns the content of a file of version n into that of version n + 1.
MIGRATIONS: dict[int, Callable[[Any], Any]] = {1: _from_version_1}
