"""Proposals, and the rule that chooses among them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto import constants as c
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.auto.spaces import Space
from bayesmorph.methods.shared.clusters import CLASS_VALLEY, Clusters
from bayesmorph.methods.shared.separation import Separation


@dataclass(frozen=True, eq=False)
class Proposal:
    """Classes in a space. `parts` names all that it needs beyond k-means on the measurements."""

    space: Space
    clusters: Clusters
    parts: tuple[str, ...]
    surcharge: float = 0.0

    @classmethod
    def by_k_means(cls, space: Space, classes: int) -> "Proposal":
        return cls(space, space.clusterer.k_means(classes), space.parts)

    @classmethod
    def with_rare_class(cls, space: Space, classes: int) -> "Proposal":
        return cls(space, space.clusterer.with_rare_class(classes), (*space.parts, "rare"))

    @classmethod
    def by_either(cls, space: Space, classes: int) -> "Proposal":
        return cls(space, space.clusterer.most_clustered(classes), space.parts)

    @classmethod
    def as_tail(cls, space: Space) -> "Proposal":
        """Two classes as a mixture with unequal shares, for one too faint to leave a valley."""
        return cls(
            space, space.clusterer.as_mixture(space.clusterer.with_rare_class(2)), (*space.parts, "tail")
        )

    @property
    def classes(self) -> int:
        return len(self.clusters.centres)

    @property
    def separation(self) -> Separation:
        return self.clusters.separation

    @cached_property
    def valley(self) -> float:
        return min(sum(self.separation.valleys) / self.classes, c.DEEP_VALLEY)

    def has_valleys(self, depth: float = c.VALLEY) -> bool:
        """Around every class."""
        return min(self.separation.valleys) > depth

    def narrowness(self, firsts: Array, seconds: Array) -> float:
        """How often the class differs between those pairs of points, against how often it would by chance."""
        ids, shares = self.clusters.ids, self.separation.shares
        return float(
            np.count_nonzero(ids[firsts] != ids[seconds]) / max((1 - shares @ shares) * len(firsts), 1)
        )

    @cached_property
    def merit(self) -> float:
        """How clustered the classes are, less the price of the parts."""
        price = self.surcharge + sum(c.PRICES.get(part, 0.0) for part in self.parts)
        return self.separation.gain + c.VALLEY_WEIGHT * math.sqrt(self.valley + c.CHANCE_VALLEY) - price

    @property
    def is_admissible(self) -> bool:
        """Shading must vary more than the classes under it do, and colour alone must leave a valley."""
        if self.space.shading is not None:
            return self.space.shading_variance > self.separation.variance_within
        is_clustered = self.valley >= c.COLOUR_VALLEY and self.separation.gain > -c.COLOUR_VALLEY / 2
        return is_clustered or not {"hue", "whitened"} & set(self.parts)


def choose(proposals: list[Proposal], sites: Sites) -> Proposal:
    """The admissible proposal of highest merit. If even that shows no clusters, the plainest."""
    admitted = [each for each in proposals if each.is_admissible] or proposals
    # Where classes are plain as they are, a field can swap them in places and cluster just as well.
    plain = [
        each.separation.gain for each in admitted if not each.space.shading and each.has_valleys(CLASS_VALLEY)
    ]
    needed = max(plain, default=-math.inf) + c.EVIDENCE / 2
    contenders = [each for each in admitted if not each.space.shading or each.separation.gain > needed]
    best = max(contenders, key=lambda each: each.merit)
    if best.merit < c.EVIDENCE:
        # With no objects in the values, there are no edges to mistake for a narrow texture.
        textures = [each for each in admitted if each.space.texture and each.has_valleys()]
        tails = [each for each in admitted if "tail" in each.parts and each.separation.gain > 0]
        tails.sort(key=lambda each: -each.merit)
        best = (textures or tails or [each for each in admitted if each.parts == ("root",)] or admitted)[0]
    local = [each for each in admitted if each.space.shading and each.space.shading.width]
    if not local or best.space.texture:
        return best
    rival = max(local, key=lambda each: each.merit)
    return rival if rival is not best and _is_ink_on_stains(rival, best, sites) else best


def _is_ink_on_stains(ink: Proposal, stains: Proposal, sites: Sites) -> bool:
    """Stains can cluster as well as the ink on them, but the image's edges are the ink's."""
    if ink.separation.gain < max(c.INK_GAIN, stains.separation.gain - c.EVIDENCE / 2):
        return False
    pairs = sites.mosaic.neighbours()
    own, other = (_edge_share(sites.blurred, each.clusters, *pairs) for each in (ink, stains))
    return own > other + c.INK_EDGES


def _edge_share(points: Array, clusters: Clusters, firsts: Array, seconds: Array) -> float:
    """The share of the squared steps between pairs of points that their change of class predicts."""
    steps = points.take(seconds, axis=1) - points.take(firsts, axis=1)
    before, after, each = clusters.ids[firsts], clusters.ids[seconds], np.eye(len(clusters.centres))
    parted = np.flatnonzero(before != after)
    changes = each[after[parted]] - each[before[parted]]
    sums = changes.T @ steps[:, parted].T
    predicted = np.vdot(np.linalg.solve(changes.T @ changes + 1e-3 * each, sums), sums)
    return float(predicted / max(np.vdot(steps, steps), 1e-12))
