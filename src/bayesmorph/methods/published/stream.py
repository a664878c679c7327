"""Bayesian morphology in time: a fit on one frame, carried on to the frames that follow."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesmorph.core.image import Image, whole
from bayesmorph.core.tiles import fill_box
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.published.morphology import Morphology
from bayesmorph.methods.published.ranks import CleanedMixture, Planes, RankSequence
from bayesmorph.methods.shared.contract import SegmentMethod
from bayesmorph.methods.shared.predictor import Predictor

HIGHEST_RANK = 4  # compressed video has smooth noise, which one frame takes for none at all


def check_method(method: SegmentMethod) -> None:
    """Refuse a method whose fit a `Stream` cannot carry on."""
    if not isinstance(method, Morphology):
        raise ValueError(f"video is labelled by the method morphology, not {method.name}")


class Stream:
    """Labels frames with the predictor that `Morphology` fitted on the first."""

    def __init__(self, fitted: Predictor, persistence: int) -> None:
        assert isinstance(fitted, CleanedMixture) and isinstance(fitted.restorer, RankSequence)
        self._mixture = fitted.mixture
        self._ranks, self._votes = _ranks_and_votes(fitted.restorer, persistence)

    def ids(self, image: Image, previous: Array | None, threads: int | None) -> Array:
        """Return the ids of a frame, given those of the `previous` one."""
        mixture = self._mixture
        ids = np.empty(image.shape, np.uint8)
        fill_box(image, whole(image.shape), mixture.tiling(image), mixture.label, ids, threads)
        # For the first frame, an empty one stands in: it casts no votes, and needs no second kernel.
        previous = np.zeros_like(ids) if previous is None else previous
        classes, neighbours = len(mixture.gaussians), self._ranks.neighbours
        planes = Planes(ids, classes, neighbours, previous=previous, persistence=self._votes)
        for first, second, sweeps in self._ranks.schedule:
            planes.sweep((first, second), sweeps)
        planes.read(ids)
        return ids

    def parameters(self, fitted: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters of the fit, as the stream has changed them."""
        parameters = fitted | {"persistence": self._votes}
        if self._votes and "rank" in fitted:
            parameters["rank"] = self._ranks.schedule[-1][0]
        return parameters


def _ranks_and_votes(ranks: RankSequence, persistence: int) -> tuple[RankSequence, int]:
    """Return the ranks for a stream, and how many votes the previous frame gets.

    The votes stay below the rank. Otherwise they would win wherever the neighbours tie, and hold back every
    edge that moves.
    """
    if not (persistence and ranks.schedule):
        return ranks, 0
    schedule = tuple(
        (max(2, min(first, HIGHEST_RANK)), max(2, min(second, HIGHEST_RANK)), sweeps)
        for first, second, sweeps in ranks.schedule
    )
    last_rank = min(schedule[-1][:2])
    return replace(ranks, schedule=schedule), min(persistence, last_rank - 1)
