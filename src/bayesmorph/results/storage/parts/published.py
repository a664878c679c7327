"""The predictors of the published methods: mixture, morphology, ICM and the chain."""

import math

from bayesmorph.methods.published.chain import ChainPredictor, HiddenChain
from bayesmorph.methods.published.icm import ICMPredictor
from bayesmorph.methods.published.mixture import MixturePredictor
from bayesmorph.methods.published.ranks import CleanedMixture, RankSequence
from bayesmorph.methods.published.scans import Scan
from bayesmorph.results.storage.schema import (
    Choice,
    Facts,
    Field,
    Number,
    Numbers,
    Part,
    Several,
    Whole,
    declare,
    require,
)
from bayesmorph.results.storage.sizes import CLASSES, MOST_SWEEPS, NEIGHBOURS, check_neighbours

LARGEST_BLOCK = 1024  # pixels
_SEGMENT = {"verb": "segment"}
_MIXTURE = Part("predictor", "mixture")


def _check_ranks(ranks: RankSequence, facts: Facts) -> None:
    check_neighbours(ranks.neighbours, facts)
    require(sum(sweeps for *_, sweeps in ranks.schedule) <= MOST_SWEEPS, f"has over {MOST_SWEEPS} sweeps")


def _check_chain(chain: HiddenChain, facts: Facts) -> None:
    require(chain.pairs.any(axis=1).all(), "needs a successor for each class")


def _check_scan(scan: Scan, facts: Facts) -> None:
    require(math.prod(scan.block) <= LARGEST_BLOCK, f"has a block of over {LARGEST_BLOCK} pixels")
    require(facts["ndim"] == 3 or scan.block[0] == 1, "has a solid block for a flat image")


declare(
    "mixture",
    MixturePredictor,
    {"features": Part("features"), "gaussians": Part("gaussians")},
    role="predictor",
    facts=_SEGMENT,
)
declare(
    "ranks",
    RankSequence,
    {
        "neighbours": NEIGHBOURS,
        "schedule": Several(Several(Whole(1, 1 << 30), 3, 3), 0, MOST_SWEEPS),
        "log_odds": Field(Several(Number(), 2, 2), "odds"),
    },
    role="restorer",
    check=_check_ranks,
)
declare(
    "restored_mixture", CleanedMixture, {"mixture": _MIXTURE, "restorer": Part("restorer")}, role="predictor"
)
declare(
    "icm",
    ICMPredictor,
    {"mixture": _MIXTURE, "neighbours": NEIGHBOURS, "betas": Several(Number(0, 1e6), 1, MOST_SWEEPS)},
    role="predictor",
    check=lambda icm, facts: check_neighbours(icm.neighbours, facts),
)
declare(
    "markov_chain",
    HiddenChain,
    {"gaussians": Field(Part("gaussians"), "densities"), "pairs": Numbers((CLASSES, CLASSES), 0)},
    check=_check_chain,
)
declare(
    "scan",
    Scan,
    {"curve": Choice(("hilbert", "rows")), "block": Several(Whole(1, LARGEST_BLOCK), 3, 3)},
    check=_check_scan,
    unstored=["turn"],
)
declare(
    "chain",
    ChainPredictor,
    {
        "features": Part("features"),
        "chain": Field(Part("markov_chain"), "model"),
        "scan": Part("scan"),
        "scans": Whole(1, 32),
    },
    role="predictor",
    facts=_SEGMENT,
)
