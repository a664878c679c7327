"""From measurements to features, and Gaussian classes of those."""

from bayesmorph.methods.shared.features import Features, Stabiliser, Step
from bayesmorph.methods.shared.gaussians import Gaussians
from bayesmorph.results.storage.schema import (
    Choice,
    Facts,
    Field,
    Nullable,
    Numbers,
    Part,
    Several,
    Size,
    declare,
    require,
)
from bayesmorph.results.storage.sizes import BANDS, CLASSES, FEATURES, FINITE

MOST_STEPS = 64


def _check_transform(step: Step, facts: Facts) -> None:
    bands, constants = facts["bands"], step.constants
    shape = {"log": (bands,), "power": (1,), "standardize-bands": (2, bands)}.get(step.name, (0,))
    require(constants.shape == shape, f"{step.name} needs constants of shape {shape}")
    scales = constants[1] if constants.ndim == 2 else constants
    require((scales > 0).all(), f"{step.name} needs positive constants")


def _check_stabiliser(step: Stabiliser, facts: Facts) -> None:
    require((step.constants[1] > 0).all(), "needs positive pedestals")


def _check_features(features: Features, facts: Facts) -> None:
    if features.matrix is None:
        facts.agree("features", facts["bands"])
    is_stabilised = any(isinstance(step, Stabiliser) for step in features.steps)
    require(len(features.steps) == 1 or not is_stabilised, "cannot combine a stabiliser with another step")


def _check_gaussians(gaussians: Gaussians, facts: Facts) -> None:
    require(gaussians.weights.any(), "needs a weight above 0")
    require((gaussians.covariances.diagonal(0, 1, 2) > 0).all(), "needs positive variances")


declare(
    "transform",
    Step,
    {
        "name": Choice(("log", "power", "standardize-bands", "standardize-pixels")),
        "constants": Numbers((Size(0, BANDS.most), Size(0, BANDS.most)), -FINITE, FINITE, least_axes=1),
    },
    role="step",
    check=_check_transform,
)
declare(
    "stabiliser",
    Stabiliser,
    {"name": Choice(("shifted-root", "shifted-log")), "constants": Numbers((2, BANDS), -FINITE, FINITE)},
    role="step",
    check=_check_stabiliser,
)
declare(
    "features",
    Features,
    {
        "steps": Several(Part("step"), 0, MOST_STEPS),
        "centre": Numbers((BANDS,), -FINITE, FINITE),
        "gain": Numbers((BANDS,), 0, FINITE),
        "least_variance": Field(Numbers((FEATURES,), 0), "floor"),
        "projection": Field(Nullable(Numbers((FEATURES, BANDS))), "matrix"),
    },
    check=_check_features,
)
declare(
    "gaussians",
    Gaussians,
    {
        "weights": Numbers((CLASSES,), 0),
        "means": Numbers((CLASSES, FEATURES)),
        "covariances": Numbers((CLASSES, FEATURES, FEATURES)),
    },
    check=_check_gaussians,
)
