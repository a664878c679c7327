"""The hidden Potts field of `meanfield` and `auto`, with its corrections."""

from bayesmorph.methods.shared import field, rims
from bayesmorph.methods.shared.field_predictor import FieldPredictor
from bayesmorph.methods.shared.outliers import Outliers
from bayesmorph.methods.shared.shading import KINDS, Shading
from bayesmorph.results.storage.schema import (
    FLAG,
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
from bayesmorph.results.storage.sizes import FEATURES, NDIM

_CELLS = Size(1, 1 << 18)


def _check_shading(shading: Shading, facts: Facts) -> None:
    if shading.black is None:
        facts.agree("features", len(shading.grid))
    else:
        require(len(shading.grid) == 1 and (shading.grid > 0).all(), "needs one gain above 0 in each cell")


def _check_rims(predictor: FieldPredictor, facts: Facts) -> None:
    is_fine = not predictor.rims or facts["classes"] <= rims.MOST_CLASSES
    require(is_fine, f"can dissolve rims among at most {rims.MOST_CLASSES} classes")


declare(
    "potts", field.Field, {"ndim": NDIM, "beta": Number(0), "sweeps": Whole(0, 100), "trust": Number(0, 1e6)}
)
declare(
    "outliers", Outliers, {"height": Number(0), "low": Numbers((FEATURES,)), "high": Numbers((FEATURES,))}
)
declare(
    "shading",
    Shading,
    {
        "kind": Choice(KINDS),
        "grid": Numbers((Size(1, FEATURES.most), _CELLS, _CELLS, _CELLS)),
        "image_shape": Field(Several(Whole(1, 1 << 40), 3, 3), "shape"),
        "width": Field(Number(0, 1e12), absent=0.0),
        "black": Field(Nullable(Numbers((FEATURES,))), absent=None),
        "scene": Field(Nullable(Whole(0, 1 << 32)), absent=None),
    },
    check=_check_shading,
)
declare(
    "hidden_potts",
    FieldPredictor,
    {
        "features": Part("features"),
        "gaussians": Part("gaussians"),
        "prior": Field(Part("potts"), "field"),
        "outliers": Nullable(Part("outliers")),
        "shading": Nullable(Part("shading")),
        "smoothing": Number(0, 4),
        "dissolve_rims": Field(FLAG, "rims"),
    },
    role="predictor",
    facts={"verb": "segment"},
    check=_check_rims,
)
