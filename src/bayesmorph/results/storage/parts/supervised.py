"""What seeds train, and what an atlas guides."""

from bayesmorph.methods.seeded.atlas import AtlasPredictor
from bayesmorph.methods.seeded.network import Network, NetworkPredictor
from bayesmorph.methods.seeded.pyramid import MOST_LEVELS, Pyramid
from bayesmorph.results.storage.schema import FLAG, Facts, Numbers, Part, Size, Whole, declare, require
from bayesmorph.results.storage.sizes import CLASSES, FEATURES, NDIM

_WEIGHT = 1e9  # times the largest feature, twice over, is still finite
_COLUMNS = Size(1, 4096)


def _check_pyramid(pyramid: Pyramid, facts: Facts) -> None:
    require(pyramid.levels <= MOST_LEVELS[pyramid.ndim], "has too many levels")
    require((pyramid.low <= pyramid.high).all(), "has a low above its high")


def _check_predictor(predictor: NetworkPredictor, facts: Facts) -> None:
    facts.agree("priors", predictor.atlas)
    network, planes = predictor.network, list(map(len, predictor.pyramid.kinds))
    fits = network.fine in (0, planes[0]) and network.fine + network.hidden.shape[1] - 1 == sum(planes)
    require(fits, "needs a weight for each plane of its pyramid")


declare(
    "pyramid",
    Pyramid,
    {
        "features": Part("features"),
        "low": Numbers((FEATURES,), -_WEIGHT, _WEIGHT),
        "high": Numbers((FEATURES,), -_WEIGHT, _WEIGHT),
        "ndim": NDIM,
        "levels": Whole(2, max(MOST_LEVELS.values())),
    },
    check=_check_pyramid,
)
declare(
    "network",
    Network,
    {
        "hidden": Numbers((Size(1, 256), _COLUMNS), -_WEIGHT, _WEIGHT, ["float32"]),
        "output": Numbers((CLASSES, _COLUMNS), -_WEIGHT, _WEIGHT, ["float32"]),
    },
)
declare(
    "pixel_classifier",
    NetworkPredictor,
    {"pyramid": Part("pyramid"), "network": Part("network"), "prior": Part("region_prior"), "atlas": FLAG},
    role="predictor",
    facts={"verb": "segment"},
    check=_check_predictor,
)
declare(
    "atlas",
    AtlasPredictor,
    {"plain": Part("predictor", "hidden_potts")},
    role="predictor",
    facts={"verb": "segment", "priors": True},
)
