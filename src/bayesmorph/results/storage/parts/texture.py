"""Classes of texture."""

from bayesmorph.methods.auto.texture_predictor import TexturePredictor
from bayesmorph.methods.shared.texture import SCALES, Texture, directions
from bayesmorph.results.storage.schema import Facts, Number, Numbers, Part, Size, declare, require
from bayesmorph.results.storage.sizes import CLASSES, NDIM

_ENERGIES = Size(1, 64, "energies")


def _check_energies(predictor: TexturePredictor, facts: Facts) -> None:
    facts.agree("features", 1)
    facts.agree("energies", SCALES[predictor.ndim] * len(directions(predictor.ndim)))
    require(predictor.texture.low <= predictor.texture.high, "has its limits the wrong way round")


declare(
    "texture_scores",
    Texture,
    {
        "low": Number(-1e9, 1e9),
        "high": Number(-1e9, 1e9),
        "floor": Numbers((_ENERGIES,), 1e-30, 1e9),
        "centre": Numbers((_ENERGIES,), -1e3, 1e3),
        "matrix": Numbers((CLASSES, _ENERGIES), -1e20, 1e20),
    },
)
declare(
    "texture",
    TexturePredictor,
    {
        "brightness": Part("features"),
        "texture": Part("texture_scores"),
        "offsets": Numbers((CLASSES,), -1e20, 1e20),
        "ndim": NDIM,
    },
    role="predictor",
    facts={"verb": "segment"},
    check=_check_energies,
)
