"""The stages that propose models. Each reads the sites, and leaves them as they are."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesmorph.features.sample import FeatureSample
from bayesmorph.features.shading import KINDS
from bayesmorph.features.stabilising import is_speckled, noise_skewness
from bayesmorph.fitting.count import count_clusters
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto import constants as c
from bayesmorph.methods.auto.choice import Proposal
from bayesmorph.methods.auto.settings import AutoSettings
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.auto.spaces import Space, curved, hue_space, shaded_spaces
from bayesmorph.methods.auto.texture import TextureSample
from bayesmorph.stats.clusters import Clusterer


@dataclass(frozen=True, eq=False)
class Proposer:
    """Shares the spaces among the count of the classes and the proposals. The `settings` rule some out."""

    sites: Sites
    settings: AutoSettings

    @cached_property
    def _curves(self) -> list[str]:
        """The first is the one under which the noise is most even."""
        sites = self.sites
        if self.settings.stabilise or sites.plain.features.steps:
            return [self.settings.stabilise or "none"]
        if not is_speckled(sites.plain, sites.blurred):
            return ["none", "root"]
        logs = curved(sites, "log", self.settings.components)
        left = noise_skewness(logs, logs.smoothed(sites.smoothing)) / noise_skewness(
            sites.plain, sites.blurred
        )
        return ["log"] if left < c.SPECKLE_LEFT else ["none", "root", *["log"] * (left < 2 * c.SPECKLE_LEFT)]

    @cached_property
    def sample(self) -> FeatureSample:
        """The mosaic under that curve."""
        return curved(self.sites, self._curves[0], self.settings.components)

    @cached_property
    def plain(self) -> Space:
        return Space.of(self.sites, self.sample, self._curves[0])

    @cached_property
    def _plain_spaces(self) -> list[Space]:
        return _as_is_and_whitened(self.plain, self.sample)

    @cached_property
    def _texture(self) -> TextureSample | None:
        is_wanted = self.settings.texture or (self.settings.texture is None and not self.settings.sets_values)
        return TextureSample.draw(self.sites) if is_wanted else None

    @cached_property
    def _inside(self) -> Array:
        return self.sites.blurred.flattest(0.5)

    @property
    def shadings(self) -> list[str]:
        return [self.settings.shading] if self.settings.shading else ["none", *KINDS]

    def first(self, classes: int) -> Iterator[Proposal]:
        """Those on the values as they are, which often suffice."""
        for space in self._plain_spaces if "none" in self.shadings else ():
            yield Proposal.by_k_means(space, classes)
            if classes > 2 and space is self._plain_spaces[-1]:
                yield Proposal.from_insides(space, classes, self._inside)
            if classes > 1:
                yield Proposal.with_rare_class(space, classes)

    def sharp(self, classes: int) -> Proposal:
        """Without the blur, for classes that change from one pixel to the next."""
        parts = (*self.plain.parts, "sharp")
        space = Space(self.sample.features, self.sample.at_sites, self.sites.values, parts)
        return Proposal.by_either(space, classes)

    def further(self, classes: int) -> Iterator[Proposal]:
        yield from (Proposal.by_k_means(space, classes) for space in self._curved_spaces(classes))
        yield from (Proposal.by_either(space, classes) for space in self._shaded_spaces(classes))
        if (found := self.texture(classes)) is not None:
            yield found

    def tails(self) -> Iterator[Proposal]:
        """A background, and a second class in one tail of its brightness."""
        grey, kinds = self.plain.grey(), [(kind, False) for kind in self.shadings[:3] if kind != "none"]
        shaded = shaded_spaces(self.sites, grey, kinds, 1, c.NARROWEST_SHADING)
        yield from map(Proposal.as_tail, [*[grey] * ("none" in self.shadings), *shaded])

    def texture(self, classes: int) -> Proposal | None:
        if self._texture is None:
            return None
        proposal = self._texture.proposal(classes)
        return proposal if self.settings.texture or not self._texture.is_brightness(proposal) else None

    def _curved_spaces(self, classes: int) -> Iterator[Space]:
        sites, is_grey = self.sites, len(self.plain.points) == 1
        if "none" not in self.shadings or len(self._curves) == 1:
            return
        for curve in self._curves[1:]:
            if not (is_grey and self._must_stay_linear(curve, classes)):
                sample = curved(sites, curve, self.settings.components)
                yield from _as_is_and_whitened(Space.of(sites, sample, curve), sample)
        if not is_grey and sites.plain.features.matrix is None:
            yield hue_space(sites)

    def _must_stay_linear(self, curve: str, classes: int) -> bool:
        """A curve moves a blurred edge off half the contrast, and skews added noise.

        That is worth it only if the brightest class has more than one level, and not for tissue.
        """
        if curve == "root" and (self.sites.is_noisy or (self.sites.image.ndim == 3 and classes > 2)):
            return True
        clusters = self.plain.clusterer.k_means(classes)
        top = np.argsort(clusters.centres[:, 0])[-2:]
        own = np.sort(self.plain.points[0, clusters.ids == top[-1]])
        return not len(own) or bool(
            own[19 * len(own) // 20] - own[3 * len(own) // 4] < c.EVEN * np.ptp(clusters.centres[top])
        )

    def _shaded_spaces(self, classes: int) -> Iterator[Space]:
        def kinds(*wanted: tuple[str, bool]) -> list[tuple[str, bool]]:
            return [(kind, is_gain) for kind, is_gain in wanted if kind in self.shadings]

        yield from shaded_spaces(self.sites, self.plain, kinds(("broad", False), ("broad", True)), classes)
        # Across several bands a local field could stand in for a class, so it shades only their brightness.
        local, width = kinds(("medium", False), ("medium", True), ("fine", False)), c.NARROWEST_SHADING
        yield from shaded_spaces(
            self.sites, self.plain.grey(), local, classes, width / (self.sites.image.ndim - 1)
        )

    def count(self) -> tuple[int, list[dict[str, Any]]]:
        """The most classes with valleys all round that any space shows, or 1; and its table."""
        inside, space, counts = self._inside, self._plain_spaces[-1], []
        trends = [
            (kind, is_gain) for kind in self.shadings[:2] if kind != "none" for is_gain in (False, True)
        ]
        for each in *[space] * ("none" in self.shadings), *shaded_spaces(self.sites, space, trends, 1):
            # Where the values hardly change, each step of their rounding would be a cluster.
            resolution = np.maximum(each.clusterer.resolution, 12 * each.features.floor)
            counts.append(count_clusters(Clusterer(each.points[:, inside], resolution)))
        if self._texture is not None and (found := self._texture.count()) is not None:
            counts = [found] if self.settings.texture else [*counts, found]
        return max(counts, key=lambda count: count[0])


def _as_is_and_whitened(space: Space, sample: FeatureSample) -> list[Space]:
    return [space, space.projected(sample.whitening(), "whitened")] if len(space.points) > 1 else [space]
