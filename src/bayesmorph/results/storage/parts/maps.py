"""The predictors of `clean` and `refine`, and the minimum size of any verb's patches."""

import numpy as np

from bayesmorph.core.codes import MOST_CODES
from bayesmorph.kernels.stencils import STENCILS, term_widths
from bayesmorph.methods.maps.evidence import FULL, MOST_LEVELS
from bayesmorph.methods.maps.learned import LearnedPrior, Pass
from bayesmorph.methods.maps.regions import MapInRegions, RegionPrior, ScoresInRegions
from bayesmorph.methods.maps.scores import ScorePredictor, Scores
from bayesmorph.methods.shared.class_map import MOST_CONFUSED, MapPredictor
from bayesmorph.methods.shared.min_size import SievedClasses, SievedMap, WithoutSpecks
from bayesmorph.results.storage.schema import (
    FLAG,
    FLOATS,
    INTEGERS,
    Choice,
    Facts,
    Field,
    Nullable,
    Number,
    Numbers,
    Part,
    Several,
    Size,
    Whole,
    declare,
    require,
)
from bayesmorph.results.storage.sizes import CLASSES, FINITE, NDIM

MOST_PASSES = 17
_CODE_TYPES = ("bool", "float16", *FLOATS, *INTEGERS)
_CONFUSED = Size(2, MOST_CONFUSED, "confused classes")
_FOR_EACH_CODE = Size(1, MOST_CODES + 1)
_PROTECTED_CODES = Numbers((Size(0, 1 << 20),), -FINITE, FINITE, _CODE_TYPES)
_PROTECTED_CLASSES = Numbers((CLASSES,), 0, 1, ("bool",))
_SIEVED = {"inner": Part("predictor"), "min_size": Whole(1, FINITE), "axes": Several(Whole(0, 2), 2, 3)}


def _check_pass(one: Pass, facts: Facts) -> None:
    facts.agree("ndim", 3 if one.stencil == "solid" else 2)
    terms = term_widths(one.stencil)
    require(len(one.weights) == len(terms), f"needs {len(terms)} weights")
    require(len(one.offsets) == len(one.odds), "needs as many offsets as log odds")
    require("path of 3" in terms or not one.specks_only, "cannot tell specks with this stencil")


def _check_codes(predictor: MapPredictor, facts: Facts) -> None:
    codes = predictor.codes
    require(len(np.unique(codes)) == len(codes) and not (codes % 1).any(), "needs different, whole codes")
    require(facts.known.get("confused classes", len(codes)) == len(codes), "needs a code for each class")


def _check_axes(sieved: SievedClasses | SievedMap, facts: Facts) -> None:
    allowed = [(1, 2)] if facts["ndim"] == 2 else [(0, 1), (0, 2), (1, 2), (0, 1, 2)]
    require(sieved.axes in allowed, f"needs two or three of the image's axes, in order, not {sieved.axes}")


def _check_sieved_classes(sieved: SievedClasses, facts: Facts) -> None:
    require(facts["verb"] != "clean", "is not for a map's own codes")
    _check_axes(sieved, facts)


def _check_scores(predictor: ScorePredictor | ScoresInRegions, facts: Facts) -> None:
    facts.agree("classes", max(2, facts["bands"]))


declare(
    "pass",
    Pass,
    {
        "stencil": Choice(STENCILS),
        "weights": Numbers((Size(1, 64),), -1e6, 1e6),
        "offsets": Numbers((_FOR_EACH_CODE,), -1e6, 1e6),
        "log_odds": Field(Numbers((_FOR_EACH_CODE,), 0, FINITE), "odds"),
        "specks_only": FLAG,
        "evidence": Field(Nullable(Numbers((_CONFUSED, _CONFUSED), 0, FINITE)), absent=None),
    },
    check=_check_pass,
)
declare("learned_prior", LearnedPrior, {"passes": Several(Part("pass"), 1, MOST_PASSES)}, role="restorer")
declare(
    "restored_map",
    MapPredictor,
    {
        "restorer": Part("restorer"),
        "codes": Numbers((Size(0, MOST_CODES),), -FINITE, FINITE, _CODE_TYPES),
        "protect": _PROTECTED_CODES,
    },
    role="predictor",
    facts={"verb": "clean"},
    check=_check_codes,
)
declare("score_scale", Scores, {"logits": FLAG, "full_scale": Number(1e-30, FINITE)})
declare(
    "scores_in_potts",
    ScorePredictor,
    {
        "scale": Field(Part("score_scale"), "scores"),
        "trust": Number(0, 1e6),
        "offsets": Numbers((CLASSES,), -1e6, 1e6),
        "prior": Field(Part("potts"), "field"),
    },
    role="predictor",
    facts={"verb": "refine"},
    check=_check_scores,
)
declare(
    "region_prior",
    RegionPrior,
    {
        "near": Number(0, FINITE),
        "wide": Number(0, FINITE),
        "level": Whole(1, MOST_LEVELS),
        "sweeps": Whole(1, MOST_PASSES),
        "faint_lines": Number(0, 1e6),
        "handicaps": Numbers((_FOR_EACH_CODE,), 0, 1),
        "nats": Number(0, 1e6),
    },
)
declare(
    "map_in_regions",
    MapInRegions,
    {
        "prior": Part("region_prior"),
        "ndim": NDIM,
        "classes": Whole(1, MOST_CODES),
        "evidence": Nullable(Numbers((_CONFUSED, _CONFUSED), 0, FULL, ("uint8",))),
    },
    role="restorer",
)
declare("without_specks", WithoutSpecks, {"size": Whole(1, 64), "ndim": NDIM}, role="restorer")
declare(
    "scores_in_regions",
    ScoresInRegions,
    {
        "scale": Field(Part("score_scale"), "scores"),
        "trust": Number(0, 1e6),
        "prior": Part("region_prior"),
        "ndim": NDIM,
        "protected": _PROTECTED_CLASSES,
    },
    role="predictor",
    facts={"verb": "refine"},
    check=_check_scores,
)
declare(
    "sieved_classes",
    SievedClasses,
    {**_SIEVED, "protected": _PROTECTED_CLASSES},
    role="predictor",
    check=_check_sieved_classes,
    unstored=("sieve", "inner_tiling", "codes"),
)
declare(
    "sieved_map",
    SievedMap,
    {**_SIEVED, "protect": _PROTECTED_CODES},
    role="predictor",
    facts={"verb": "clean"},
    check=_check_axes,
    unstored=("sieve", "inner_tiling"),
)
