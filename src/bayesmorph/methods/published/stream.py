"""Bayesian morphology in time: a fit on one frame, carried on to the frames that follow."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesmorph.core.image import Image, whole
from bayesmorph.core.sample import lattice
from bayesmorph.core.tiles import fill_box
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.published.mixture import MixturePredictor
from bayesmorph.methods.published.morphology import Morphology
from bayesmorph.methods.published.ranks import CleanedMixture, Planes, RankSequence
from bayesmorph.methods.shared.contract import SegmentMethod, labelled_pixels
from bayesmorph.methods.shared.predictor import Predictor

SAMPLE_POINTS = 4096
HIGHEST_RANK = 4  # compressed video has smooth noise, which one frame takes for none at all
FEWEST_POINTS = 16  # of a class in the sample, for its mean to count


class _MovingMixture:
    """A mixture whose means follow the light.

    They go by the restored labels, since EM on the values alone wanders where classes overlap.
    """

    def __init__(self, predictor: MixturePredictor, adaptation: float) -> None:
        self.predictor = predictor
        self._adaptation = adaptation
        self._bias = np.full(predictor.gaussians.means.shape, np.nan)

    def follow(self, image: Image, ids: Array) -> None:
        """Move the means towards those of a frame's classes."""
        means = self.predictor.gaussians.means
        box = lattice(image.shape, SAMPLE_POINTS)
        values, sampled = labelled_pixels(image.load_strided(box).window(), ids[box])
        counts = np.bincount(sampled, minlength=len(means) + 1)[1:]
        present = counts >= FEWEST_POINTS
        if not present.any():
            return
        points = self.predictor.features.of_values(values)[:, : len(sampled)]
        sums = np.array([np.bincount(sampled, feature, len(means) + 1)[1:] for feature in points]).T
        gaps = sums / np.maximum(counts, 1)[:, None] - means
        # Labels cut off a class's tails. That gap, as first seen, is no change of light.
        self._bias = np.where(np.isnan(self._bias) & present[:, None], gaps, self._bias)
        moves = gaps - self._bias
        # A class that has left the scene goes with the others, and so can come back.
        moves[~present] = np.average(moves[present], axis=0, weights=counts[present])
        moved = replace(self.predictor.gaussians, means=means + self._adaptation * moves)
        self.predictor = replace(self.predictor, gaussians=moved)


def check_method(method: SegmentMethod) -> None:
    if not isinstance(method, Morphology):
        raise ValueError(f"video is labelled by the method morphology, not {method.name}")


class Stream:
    """Labels frames with the predictor that `Morphology` fitted on the first."""

    def __init__(self, fitted: Predictor, persistence: int, adaptation: float) -> None:
        assert isinstance(fitted, CleanedMixture) and isinstance(fitted.restorer, RankSequence)
        self._mixture = _MovingMixture(fitted.mixture, adaptation)
        self._adaptation = adaptation
        self._ranks, self._votes = _ranks_and_votes(fitted.restorer, persistence)

    def ids(self, image: Image, previous: Array | None, threads: int | None) -> Array:
        """Return the ids of a frame, given those of the `previous` one."""
        mixture = self._mixture.predictor
        ids = np.empty(image.shape, np.uint8)
        fill_box(image, whole(image.shape), mixture.tiling(image), mixture.label, ids, threads)
        # For the first frame, an empty one stands in: it casts no votes, and needs no second kernel.
        previous = np.zeros_like(ids) if previous is None else previous
        classes, neighbours = len(mixture.gaussians), self._ranks.neighbours
        planes = Planes(ids, classes, neighbours, previous=previous, persistence=self._votes)
        for first, second, sweeps in self._ranks.schedule:
            planes.sweep((first, second), sweeps)
        planes.read(ids)
        self._mixture.follow(image, ids)
        return ids

    def parameters(self, fitted: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters of the fit, as the stream has changed them."""
        parameters = fitted | {"persistence": self._votes, "adaptation": self._adaptation}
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
