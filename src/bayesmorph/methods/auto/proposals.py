"""The stages that propose models. Each reads the sites, and leaves them as they are."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bayesmorph.methods.auto import constants as c
from bayesmorph.methods.auto.choice import Proposal
from bayesmorph.methods.auto.settings import AutoSettings
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.auto.spaces import Shader, Space, curved
from bayesmorph.methods.auto.stabilising import hue, is_speckled, noise_skewness
from bayesmorph.methods.auto.texture import TextureSample
from bayesmorph.methods.shared.clusters import Clusterer, count_clusters
from bayesmorph.methods.shared.feature_sample import FeatureSample
from bayesmorph.methods.shared.shading import KINDS


@dataclass(frozen=True, eq=False)
class Proposer:
    """Shares the spaces among the count of the classes and the proposals. The `settings` rule some out."""

    sites: Sites
    settings: AutoSettings
    _samples: dict[str, FeatureSample] = field(default_factory=dict, init=False)

    @cached_property
    def _curves(self) -> list[str]:
        """The first is the one under which the noise is most even."""
        sites = self.sites
        if self.settings.stabilise or sites.plain.features.steps:
            return [self.settings.stabilise or "none"]
        if not is_speckled(sites.plain, sites.smoothing):
            return ["none", "root"]
        before, after = (noise_skewness(self._under(curve), sites.smoothing) for curve in ("none", "log"))
        left = after / before
        return ["log"] if left < c.SPECKLE_LEFT else ["none", "root", *["log"] * (left < 2 * c.SPECKLE_LEFT)]

    def _under(self, curve: str) -> FeatureSample:
        """The mosaic under a curve."""
        sites = self.sites
        if curve == "none":
            return sites.plain
        if curve not in self._samples:
            self._samples[curve] = sites.despiked(curved(sites, curve, self.settings.components)).calmed()
        return self._samples[curve]

    @property
    def sample(self) -> FeatureSample:
        """The mosaic under the first curve."""
        return self._under(self._curves[0])

    @cached_property
    def plain(self) -> Space:
        points = self.sample.blurred_sites(self.sites.smoothing)
        return Space(self.sample.features, points, (self._curves[0],))

    @cached_property
    def _plain_spaces(self) -> list[Space]:
        return self.plain.whitened(self.sample.differences(2))

    @cached_property
    def shader(self) -> Shader:
        return Shader(self.sites, self.plain)

    @cached_property
    def _grey_shader(self) -> Shader:
        """Across bands a local field could stand in for a class, so it shades only their brightness."""
        return self.shader if len(self.plain.points) == 1 else Shader(self.sites, self.plain.grey())

    @cached_property
    def textures(self) -> TextureSample | None:
        is_wanted = self.settings.texture or (self.settings.texture is None and not self.settings.sets_values)
        return TextureSample.draw(self.sites) if is_wanted else None

    @property
    def shadings(self) -> list[str]:
        return [self.settings.shading] if self.settings.shading else ["none", *KINDS]

    def first(self, classes: int) -> Iterator[Proposal]:
        """Those on the values as they are, which often suffice."""
        for space in self._plain_spaces if "none" in self.shadings else ():
            yield (usual := Proposal.by_k_means(space, classes))
            if classes > 1 and space.clusterer.with_rare_class(classes) is not usual.clusters:
                yield Proposal.with_rare_class(space, classes)

    def sharp(self, classes: int) -> Proposal:
        """Without the blur, for classes that change from one pixel to the next."""
        parts = (*self.plain.parts, "sharp")
        space = Space(self.sample.features, self.sample.at_sites, parts)
        return Proposal.by_either(space, classes)

    def curved(self, classes: int) -> Iterator[Proposal]:
        return (Proposal.by_k_means(space, classes) for space in self._curved_spaces(classes))

    def shaded(self, classes: int, rival: Proposal | None) -> Iterator[Proposal]:
        """Those under each kind of shading that has a prospect against the best without any."""
        width, grey = c.NARROWEST_SHADING / (self.sites.image.ndim - 1), self._grey_shader

        def under(shader: Shader, kind: str, is_gain: bool) -> Proposal:
            return Proposal.by_either(shader.without_shading(kind, is_gain, classes, width), classes)

        if rival is None or self.settings.shading:
            for kind in (kind for kind in self.shadings if kind != "none"):
                forms = (False,) if kind == "fine" else (False, True)
                yield from (under(self.shader if kind == "broad" else grey, kind, form) for form in forms)
            return
        needed = max(rival.merit, c.EVIDENCE)
        if Proposal.by_either(grey.without_trend("fine", False, width), classes).merit > needed - c.HOPELESS:
            yield (fine := under(grey, "fine", False))
            # The finest field can do about what any other can, unless the objects are large.
            varies = fine.space.shading_variance > c.TREND * fine.separation.variance_within
            if varies and fine.merit > needed - c.PROSPECT:
                yield from (under(grey, "medium", form) for form in (False, True))
        if self._has_trend(classes):
            yield (broad := under(self.shader, "broad", False))
            if broad.merit > needed - c.PROSPECT:
                yield under(self.shader, "broad", True)

    def _has_trend(self, classes: int) -> bool:
        """Whether a quadratic varies enough: by least squares, and then by the costlier robust fit."""
        shader = self.shader
        least = c.TREND * self.plain.clusterer.k_means(classes).separation.variance_within
        return shader.quadratic_variance() > least and shader.without_trend("broad").shading_variance > least

    def tails(self) -> Iterator[Proposal]:
        """A background, and a second class in one tail of its brightness."""
        grey = self._grey_shader
        for kind in self.shadings[:3]:
            yield Proposal.as_tail(
                grey.space if kind == "none" else grey.without_trend(kind, False, c.NARROWEST_SHADING)
            )

    def texture(self, classes: int) -> Proposal | None:
        if self.textures is None:
            return None
        proposal = self.textures.proposal(classes)
        return None if self.textures.is_brightness(proposal) else proposal

    def _curved_spaces(self, classes: int) -> Iterator[Space]:
        sites, is_grey = self.sites, len(self.plain.points) == 1
        if "none" not in self.shadings or len(self._curves) == 1:
            return
        for curve in self._curves[1:]:
            if is_grey and self._must_stay_linear(curve, classes):
                continue
            if curve == "log":
                # Speckle is averaged after its log, or single bright pixels would spread.
                sample = self._under(curve)
                features, steps = sample.features, sample.differences(2)
                points = sample.blurred_sites(sites.smoothing)
            else:
                points, steps = sites.converted(features := curved(sites, curve, self.settings.components))
            yield from Space(features, points, (curve,)).whitened(steps)
        if not is_grey and sites.plain.features.matrix is None:
            features = hue(sites.values, sites.ranked)
            yield Space(features, sites.converted(features)[0], ("hue",))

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

    def count(self) -> tuple[int, list[dict[str, Any]]]:
        """The most classes with valleys all round that any space shows, or 1; and its table."""
        inside = self.sites.plain.smoothed(self.sites.smoothing).flattest(0.5)
        space, counts = self._plain_spaces[-1], []
        shader, kinds = Shader(self.sites, space), [kind for kind in self.shadings[:2] if kind != "none"]
        trends = [shader.without_trend(kind, is_gain) for kind in kinds for is_gain in (False, True)]
        for each in *[space] * ("none" in self.shadings), *trends:
            # Where the values hardly change, each step of their rounding would be a cluster.
            resolution = np.maximum(each.clusterer.resolution, 12 * each.features.floor)
            counts.append(count_clusters(Clusterer(each.points[:, inside], resolution)))
        if self.textures is not None and (found := self.textures.count()) is not None:
            counts = [found] if self.settings.texture else [*counts, found]
        return max(counts, key=lambda count: count[0])
