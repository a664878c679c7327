"""The predictors of `clean` and `refine`."""

import numpy as np

from bayesmorph.grid.codes import MOST_CODES
from bayesmorph.kernels.stencils import STENCILS, term_widths
from bayesmorph.predictors.learned import LearnedPrior, Pass
from bayesmorph.predictors.maps import MapPredictor
from bayesmorph.predictors.scores import ScorePredictor, Scores
from bayesmorph.results.storage.schema import (
    FLAG,
    FLOATS,
    INTEGERS,
    Choice,
    Facts,
    Field,
    Number,
    Numbers,
    Part,
    Several,
    Size,
    declare,
    require,
)
from bayesmorph.results.storage.sizes import CLASSES, FINITE

MOST_PASSES = 17
_CODE_TYPES = ("bool", "float16", *FLOATS, *INTEGERS)
_FOR_EACH_CODE = Size(1, MOST_CODES + 1)


def _check_pass(one: Pass, facts: Facts) -> None:
    facts.agree("ndim", 3 if one.stencil == "solid" else 2)
    terms = term_widths(one.stencil)
    require(len(one.weights) == len(terms), f"needs {len(terms)} weights")
    require(len(one.offsets) == len(one.odds), "needs as many offsets as log odds")
    require("path of 3" in terms or not one.specks_only, "cannot tell specks with this stencil")


def _check_codes(predictor: MapPredictor, facts: Facts) -> None:
    codes = predictor.codes
    require(len(np.unique(codes)) == len(codes) and not (codes % 1).any(), "needs different, whole codes")


def _check_scores(predictor: ScorePredictor, facts: Facts) -> None:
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
        "protect": Numbers((Size(0, 1 << 20),), -FINITE, FINITE, _CODE_TYPES),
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
