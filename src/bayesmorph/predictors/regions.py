"""Labelling under a region prior: a class map for `clean`, and a classifier's scores for `refine`."""

from dataclasses import dataclass, replace

import numpy as np

from bayesmorph.grid.codes import id_type, look_up
from bayesmorph.grid.evidence import FULL, Evidence, Layout
from bayesmorph.grid.image import Image, Window, whole
from bayesmorph.grid.tiles import Tiling, split
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.tables import histogram
from bayesmorph.predictors.base import Predictor
from bayesmorph.predictors.maps import Restorer
from bayesmorph.predictors.scores import Scores
from bayesmorph.stats.regions import RegionPrior

MANY_CLASSES = 16  # beyond these, it pays to leave out those that a window lacks
CACHED_SCORES = 1 << 19  # so many floats are turned into evidence at a time


def map_evidence(ids: Array, classes: int, window: Window, ndim: int, known: Array | None = None) -> Evidence:
    """A pixel speaks for its own class alone; or, among the first ids, as `known[class, observed]` says."""
    table = np.eye(classes, classes + 1, 1, np.uint8) * np.uint8(FULL)
    if known is not None:
        table[: len(known), 1 : len(known) + 1] = known
    return Evidence.of_ids(ids, table, window.spacing, ndim)


@dataclass(frozen=True, eq=False)
class MapInRegions(Restorer):
    """`classes` is how many the sample had. `evidence` is the table that a confusion matrix gave, if any."""

    prior: RegionPrior
    ndim: int
    classes: int
    evidence: Array | None = None

    def tiling(self, image: Image) -> Tiling:
        # Of very many classes, a tile seldom has more than a quarter.
        return self.prior.tiling(image, min(self.classes, max(MANY_CLASSES, self.classes // 4)))

    def restore(self, ids: Array, classes: int, window: Window, out: Array) -> None:
        if classes <= MANY_CLASSES or self.evidence is not None:
            evidence = map_evidence(ids, classes, window, self.ndim, self.evidence)
            out[...] = self.prior.label(evidence, window.core)
            return
        # A class that no pixel has can never win. The others keep their order, which breaks ties.
        present = np.union1d(0, np.flatnonzero(histogram(ids.reshape(-1), classes + 1))).astype(ids.dtype)
        count = max(len(present) - 1, 1)
        places = np.searchsorted(present, np.arange(classes + 1)).astype(id_type(count))
        look_up(ids, places, fewer := np.empty(ids.shape, places.dtype))
        prior = replace(self.prior, handicaps=self.prior.handicaps.take(present[-count:] - 1, mode="clip"))
        look_up(prior.label(map_evidence(fewer, count, window, self.ndim), window.core), present, out)

    def posterior(self, ids: Array, classes: int, window: Window) -> Array:
        return self.prior.probabilities(
            map_evidence(ids, classes, window, self.ndim, self.evidence), window.core
        )


@dataclass(frozen=True, eq=False)
class ScoresInRegions(Predictor):
    """The scores are raised to the power `trust`. `protected` is true for each class that must not change."""

    scores: Scores
    trust: float
    prior: RegionPrior
    ndim: int
    protected: Array

    def tiling(self, image: Image) -> Tiling:
        return self.prior.tiling(image, len(self.protected))

    def adapted(self, image: Image) -> "ScoresInRegions":
        self.scores.check(image)
        return self

    def _evidence(self, window: Window) -> tuple[Evidence, Array | None]:
        """Also the core's protected ids, and 0 elsewhere. Such pixels neither change nor vote."""
        classes = len(self.protected)
        evidence = Evidence.blank(Layout(window.shape, window.spacing, self.ndim), classes)
        for box in split(whole(window.shape), Tiling(pixels=CACHED_SCORES // classes)):
            part = replace(window, values=window.values[:, box[0], box[1], box[2]], valid=None)
            evidence.write(box, self.scores.read(part), self.scores.logits, self.trust)
        if window.valid is not None:
            evidence.keep(window.valid)
        fixed = evidence.protect(self.protected) if self.protected.any() else None
        return evidence, None if fixed is None else fixed[window.core]

    def label(self, window: Window, out: Array) -> None:
        evidence, fixed = self._evidence(window)
        out[...] = self.prior.label(evidence, window.core)
        if fixed is not None:
            out |= fixed

    def probabilities(self, window: Window) -> Array:
        evidence, fixed = self._evidence(window)
        posterior = self.prior.probabilities(evidence, window.core)
        if fixed is not None:
            posterior[self.protected] = 0
            posterior /= np.maximum(posterior.sum(axis=0), 1e-30)
            posterior[:, fixed != 0] = fixed[fixed != 0] == np.arange(1, len(posterior) + 1)[:, None]
        return posterior
