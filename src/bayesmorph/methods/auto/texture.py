"""The proposal that classes differ in texture."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesmorph.core.cells import pooled
from bayesmorph.core.image import Image, Window, unpacked
from bayesmorph.core.mosaic import grid_pairs, jittered
from bayesmorph.core.points import ones
from bayesmorph.core.sample import box_sides, quantile, thinned
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.summaries import products
from bayesmorph.methods.auto import constants as c
from bayesmorph.methods.auto.account import Finished
from bayesmorph.methods.auto.choice import Proposal
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.auto.spaces import Space
from bayesmorph.methods.auto.texture_predictor import TexturePredictor
from bayesmorph.methods.shared.clusters import CLASS_VALLEY
from bayesmorph.methods.shared.feature_sample import limits
from bayesmorph.methods.shared.separation import (
    Separation,
    covariance,
    inverse_root,
    principal_axes,
    variance,
)
from bayesmorph.methods.shared.texture import Texture, energies, masked_image, smoothed_logs, texture_cell

CELLS = 5184  # that are sampled
PATCH = 8  # cells along each axis
MOST_TEXTURES = 8  # that are counted


def _lines(image: Image, bands: int) -> tuple[list[Array], Array]:
    """Along each axis, the lines of some patches; and which of their cells lie clear of the joins."""
    cell, patch = texture_cell(image.spacing, image.ndim), PATCH
    shape = [-(length // -side) for length, side in zip(image.shape, cell, strict=True)]
    lines, clear = [], []
    wanted = box_sides(shape, CELLS * min(1, 2 / math.sqrt(bands)), shape)
    for length, side, cells, count in zip(image.shape, cell, shape, wanted, strict=True):
        if cells <= count + 2 * patch:
            lines.append(np.arange(length))
            clear.append(np.ones(cells, bool))
        else:
            patches, width = math.ceil(count / patch), patch * side
            starts = jittered(patches, length - patches * (width - 1)) + np.arange(patches) * (width - 1)
            lines.append((starts[:, None] + np.arange(width)).ravel())
            clear.append(np.tile((np.arange(patch) - 1) % patch < patch - 2, patches))
    return lines, clear[0][:, None, None] & clear[1][:, None] & clear[2]


@dataclass(frozen=True, eq=False)
class TextureSample:
    """A `space` of cells, in order of how much more each direction varies over the image than nearby.

    `used` says which cells of the `window` those are, and `brightness` holds their means. `coarseness` is
    the share of the pixels' variance that is left in those.
    """

    space: Space
    window: Window
    ndim: int
    used: Array
    brightness: Array
    coarseness: float

    @classmethod
    def draw(cls, sites: Sites) -> "TextureSample | None":
        """None if the image has too few cells."""
        image, plain, cell = sites.image, sites.plain, texture_cell(sites.image.spacing, sites.image.ndim)
        lines, clear = _lines(image, len(plain.features.centre))
        axis, window = principal_axes(plain.covariance)[:1], image.take(lines).window()
        grey = plain.features.projected(axis) if axis.size > 1 else plain.features
        low, high = (float(end[0]) for end in limits(axis @ plain.at_sites))
        pixels = masked_image(grey(window)[0], window, low, high)
        found = energies(pixels, cell, image.ndim)
        used = clear & ~np.isnan(found.sum(axis=0))
        (firsts, seconds), places = grid_pairs(used, 2), np.flatnonzero(used)
        if len(firsts) < 8 * len(found):
            return None
        typical = quantile(found.reshape(len(found), -1).take(thinned(places, 512), axis=1), 0.5)
        floor = typical.astype(float) / 10 + math.sqrt(grey.floor[0])
        logs = smoothed_logs(found, floor, image.ndim).reshape(len(found), -1).take(places, axis=1)
        steps, centre = logs.take(seconds, axis=1) - logs.take(firsts, axis=1), logs.mean(axis=1)
        white = inverse_root(products(steps, ones(len(firsts)), steps) / len(firsts))
        matrix = principal_axes(white @ covariance(logs) @ white.T) @ white
        points = matrix.astype(np.float32) @ (logs - centre[:, None])
        brightness = pooled(pixels, cell).reshape(1, -1).take(places, axis=1)
        texture = Texture(low, high, floor, centre.astype(float), matrix)
        return cls(
            Space(grey, points, ("texture",), texture=texture),
            window,
            image.ndim,
            used,
            brightness,
            variance(brightness) / max((axis @ plain.covariance @ axis.T).item(), 1e-9),
        )

    def proposal(self, classes: int) -> Proposal:
        """It pays for narrow classes, since the energy along the edges of any object makes one."""
        leading = replace(self.space, points=self.space.points[: max(1, classes - 1)])
        found = Proposal.by_k_means(leading, classes)
        narrowness = found.narrowness(*grid_pairs(self.used, 3))
        # A pattern that is all finer than a cell has no such objects.
        has_objects = min(self.coarseness / c.COARSE, 1.0)
        return replace(found, surcharge=c.NARROW_TEXTURE * narrowness * has_objects)

    def count(self) -> tuple[int, list[dict[str, Any]]] | None:
        """The most wide textures with valleys all round, and the shallowest valley at each count."""
        if self.is_brightness(two := self.proposal(2)) or two.surcharge > 0.5 or not two.has_valleys():
            return None
        found = [self.proposal(classes) for classes in range(2, MOST_TEXTURES + 1)]
        table = [{"n_classes": each.classes, "valley": min(each.separation.valleys)} for each in found]
        clear = [each.classes for each in found if each.has_valleys(CLASS_VALLEY) and each.surcharge < 0.5]
        return max(clear, default=1), table

    def is_brightness(self, proposal: Proposal) -> bool:
        """Whether the values tell its classes apart anyway, and with sharper edges."""
        ids, classes = proposal.clusters.ids, len(proposal.clusters.centres)
        return Separation(self.brightness, ids, classes, np.full(1, 1e-9)).explained > c.BRIGHTNESS

    def finished(self, proposal: Proposal) -> Finished:
        """Round Gaussians of one size, whose log likelihoods are linear in the log energies."""
        space, clusters, within = proposal.space, proposal.clusters, proposal.separation.within
        assert space.texture is not None
        slopes = clusters.centres * len(within) / within.trace()
        scores = replace(space.texture, matrix=slopes @ space.texture.matrix[: len(within)])
        offsets = (slopes * clusters.centres).sum(axis=1) / 2
        predictor = TexturePredictor(space.features, scores, offsets, self.ndim)
        labelled = self._first_band(), clusters.ids + 1
        return Finished(
            predictor, proposal.classes, proposal.parts, labelled, clusters.iterations, clusters.converged
        )

    def _first_band(self) -> Array:
        """Its mean in each cell, which numbers the classes."""
        window, cell = self.window, texture_cell(self.window.spacing, self.ndim)
        band = unpacked(window.flat()[:1], None if window.packing is None else window.packing[:1])[0]
        means: Array = pooled(masked_image(band.astype(np.float32), window), cell)[self.used][None]
        return means
