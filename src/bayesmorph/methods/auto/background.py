"""An image that is nearly all background: is there anything in it but noise and uneven light?"""

import math
from dataclasses import dataclass

import numpy as np

from bayesmorph.core.image import Window
from bayesmorph.core.mosaic import SITE_SMOOTHING
from bayesmorph.core.points import as_bands, smoothed_points
from bayesmorph.core.sample import quantile, spread
from bayesmorph.core.tiles import scan
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto import constants as c
from bayesmorph.methods.auto.account import Finished
from bayesmorph.methods.auto.constancy import looks_white
from bayesmorph.methods.auto.finish import weak_field
from bayesmorph.methods.auto.proposals import Proposer
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.auto.spaces import Space, resolution
from bayesmorph.methods.shared.feature_sample import (
    FeatureSample,
    calm_correlation,
    correlation,
    deviation,
    interior,
)
from bayesmorph.methods.shared.field_predictor import FieldPredictor
from bayesmorph.methods.shared.gaussians import Gaussians

ONLY_NOISE = "the image holds only noise, so it gets one class"
ONE_KIND = "the image holds only a background and one kind of object, so it gets two classes"


@dataclass(frozen=True, eq=False)
class Background:
    """One class, at a `level` in a `space`. `noise` is each feature's deviation from that before any blur."""

    proposer: Proposer
    space: Space
    level: Array
    noise: Array

    @classmethod
    def of(cls, proposer: Proposer) -> "Background | None":
        """Under the least shading that leaves only noise in the sites, if any does."""
        sample = proposer.sample
        if sample.noise_at(4) > c.SCENERY * sample.noise_at(2):
            return None
        if not cls._judged(proposer, sample, blurred := sample.smoothed(proposer.sites.smoothing)):
            return None
        # A few pairs rule out most images. That there is only noise is said on all of them.
        return cls._judged(proposer, sample.with_all_pairs(), blurred.with_all_pairs())

    @classmethod
    def _judged(
        cls, proposer: Proposer, sample: FeatureSample, blurred: FeatureSample
    ) -> "Background | None":
        sites, plain = proposer.sites, proposer.plain
        pairs = sample.pairs(lag := min(round(4 * sites.smoothing), 4))
        if len(pairs.sites) < 256:
            return None
        allowed = max(c.STRUCTURE, 4 / math.sqrt(len(pairs.sites)))
        if _size_correlation(sample, blurred, lag) > allowed * (1 if looks_white(sample) else 2):
            return None
        for kind in proposer.shadings[:3]:
            space = plain
            if kind != "none":
                space = proposer.shader.without_trend(kind, False, 2 * c.NARROWEST_SHADING)
            if kind == "medium" and space.shading_variance < 4 * space.points.var(axis=1).sum():
                break  # so slight a field may just as well be faint regions
            level = quantile(space.points, 0.5)
            expected = plain.points - space.points + level[:, None]
            rest = [end - expected.take(pairs.sites, axis=1) for end in sample.paired(lag)]
            if calm_correlation(*rest) < allowed and not _has_faint_regions(
                sites, space.points - level[:, None]
            ):
                is_noise = not _has_narrow_regions(sample, allowed / 2)
                return cls(proposer, space, level, deviation(rest[0])) if is_noise else None
        return None

    def finished(self, classes: int) -> Finished:
        """With a second class if a search finds objects, under the least blur that shows them."""
        sites, asked = self.proposer.sites, self.proposer.settings.smoothing
        values, ids = sites.values, np.ones(sites.values.shape[1], np.uint8)
        blurs = sorted({SITE_SMOOTHING[sites.image.ndim], sites.smoothing}) if self.noise.any() else [0.0]
        for smoothing in blurs if asked is None else [asked]:
            alone = self._predictor(self.level[None], smoothing)
            if (objects := self._search(alone)) is not None:
                predictor = self._predictor(np.vstack([self.level, objects[0]]), smoothing)
                some = np.resize(objects[1].T, (len(ids), len(values))).T
                labelled = np.hstack([values, some]), np.append(ids, ids + 1)
                return Finished(predictor, 2, self.space.parts, labelled, notes=(ONE_KIND,) * (classes > 2))
        return Finished(alone, 1, self.space.parts, (values, ids), notes=(ONLY_NOISE,))

    def _residuals(self, smoothing: float) -> Array:
        sites = self.proposer.sites
        blurred = self.proposer.sample.blurred_sites(min(smoothing, sites.smoothing))
        residuals: Array = sites.even(blurred, self.space.shading) - self.level[:, None]
        return residuals

    def _predictor(self, means: Array, smoothing: float) -> FieldPredictor:
        sites, (features, shading) = self.proposer.sites, (self.space.features, self.space.shading)
        covariance = np.diag(deviation(self._residuals(smoothing)) ** 2 + resolution(features))
        gaussians = Gaussians(np.array([1, c.RARE][: len(means)]), means, np.array([covariance] * len(means)))
        field = weak_field(self.proposer.settings, sites)
        outliers = (
            sites.levelled(features, np.zeros(len(sites.mosaic.cells), np.uint8))[1].unbounded()
            if sites.has_spikes
            else None
        )
        return FieldPredictor(features, gaussians, field, outliers, sites.marked(shading), smoothing)

    def _search(self, alone: FieldPredictor) -> tuple[Array, Array] | None:
        """The features of the objects' class, and some of their measurements.

        An object stands out further than the noise of so many pixels would, over most of the blur's width.
        A hot pixel does not, however bright.
        """
        image, level = self.proposer.sites.image, self.level.astype(np.float32)[:, None]
        # The tail is taken to fall exponentially from its 90 % and 97 % points, as real noise's may.
        near, further = np.quantile(np.abs(self._residuals(alone.smoothing)), [0.9, 0.97], axis=1)
        beyond = (further - near) * math.log(0.03 * image.size * len(level)) / math.log(0.1 / 0.03)
        far = (further + beyond + np.sqrt(alone.features.floor)).astype(np.float32)[:, None]
        most = np.maximum(1.3 * far, 2 * self.noise[:, None], dtype=np.float32)

        def visit(window: Window) -> tuple[Array, Array]:
            rest = alone.corrected(window) - level
            capped = smoothed_points(rest.clip(-most, most), window, alone.smoothing, image.ndim)
            stands_out = as_bands(np.abs(capped) > far, window.shape).any(axis=0) & window.used
            # At an edge the blur has fewer pixels to average, and leaves more noise.
            hits = np.flatnonzero(
                stands_out & _clear_of_edges(window.used) if stands_out.any() else stands_out
            )
            hits = hits[spread(4096, len(hits))]
            rest = smoothed_points(rest, window, alone.smoothing, image.ndim) if len(hits) else rest
            return rest.take(hits, axis=1), window.at(hits)

        found, values = (np.hstack(each) for each in zip(*scan(image, visit, pixels=1 << 20), strict=True))
        if not found.size:
            return None
        # Objects fade into the background, so the class is what lies beyond half of the way to a strong one.
        scaled = found / far
        # Where some are bright and some dark, it is the side with more.
        along = scaled.mean(axis=1) @ scaled
        ranked = np.argsort(along)[min(int(np.count_nonzero(along <= 0)), len(along) - 1) :]
        strong = scaled[:, ranked[9 * len(ranked) // 10]]
        inside = strong @ scaled > strong @ strong / 2
        return self.level + np.median(found[:, inside], axis=1), values[:, inside]


def _clear_of_edges(used: Array) -> Array:
    padded = np.pad(
        used.astype(np.uint8) + 1, [(int(length > 2),) * 2 for length in used.shape], constant_values=1
    )
    return interior(padded)[tuple(slice(1, -1) if length > 2 else slice(None) for length in used.shape)]


def _has_faint_regions(sites: Sites, residuals: Array) -> bool:
    """Under the blur, wide regions show that are far too faint for single pixels: distant sites are alike."""
    firsts, seconds = sites.neighbours(4 * sites.smoothing)
    independent = sites.image.size / (4 * math.pi * sites.smoothing**2) ** (sites.image.ndim / 2)
    allowed = c.FAINT_STRUCTURE + 3 / math.sqrt(independent)
    return len(firsts) > 0 and calm_correlation(residuals[:, firsts], residuals[:, seconds]) > allowed


def _has_narrow_regions(sample: FeatureSample, chance: float) -> bool:
    """Their correlation is gone at four pixels. But at two, that of noise is below its square at one."""
    one, two = (calm_correlation(*sample.paired(lag)) for lag in (1, 2))
    return two - max(one, 0) ** 2 > chance and correlation(*sample.paired(4)) < c.FINE * two


def _size_correlation(sample: FeatureSample, blurred: FeatureSample, lag: int) -> float:
    """Classes that differ only in spread show in the size of the noise."""
    most = 2 * deviation(sample.differences(lag))[:, None]
    ends = zip(sample.paired(lag), blurred.paired(lag), strict=True)
    return correlation(*(np.minimum(np.abs(raw - mean), most) for raw, mean in ends))
