"""The candidate whose classes differ in texture."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bayesmorph.core.cells import grid_shape, pooled
from bayesmorph.core.grid_pairs import GridPairs
from bayesmorph.core.image import Image, Window, unpacked
from bayesmorph.core.mosaic import jittered
from bayesmorph.core.sample import box_sides, quantile, thinned
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.summaries import leading_axis, products
from bayesmorph.methods.auto.fitted import Fitted
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.auto.texture_predictor import TexturePredictor
from bayesmorph.methods.shared.clusters import Clusterer, Clusters
from bayesmorph.methods.shared.feature_sample import limits
from bayesmorph.methods.shared.features import Features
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
COARSE = 0.2  # of the pixels' variance: with less in the cells' means, an image has no objects with edges


def _lines(image: Image, bands: int) -> tuple[list[Array], Array]:
    """Return the lines of some patches along each axis, and which of their cells lie clear of the joins."""
    cell = texture_cell(image.spacing, image.ndim)
    shape = grid_shape(image.shape, cell)
    lines = []
    clear = []
    wanted = box_sides(shape, CELLS * min(1, 2 / math.sqrt(bands)), shape)
    for length, side, cells, count in zip(image.shape, cell, shape, wanted, strict=True):
        if cells <= count + 2 * PATCH:
            lines.append(np.arange(length))
            clear.append(np.ones(cells, bool))
        else:
            patches = math.ceil(count / PATCH)
            width = PATCH * side
            starts = jittered(patches, length - patches * (width - 1)) + np.arange(patches) * (width - 1)
            lines.append((starts[:, None] + np.arange(width)).ravel())
            is_inner = np.ones(PATCH, bool)
            is_inner[[0, -1]] = False
            clear.append(np.tile(is_inner, patches))
    return lines, clear[0][:, None, None] & clear[1][:, None] & clear[2]


@dataclass(frozen=True, eq=False)
class TextureSample:
    """The `texture` of the `grey` feature in the `used` cells of a `window`, as (directions, cells) `points`.

    The first direction varies most over the image, against how it varies nearby. `means` holds each cell's
    mean of the feature, and `coarseness` is the share of the pixels' variance that is left in those.
    """

    grey: Features
    texture: Texture
    window: Window
    ndim: int
    used: Array
    points: Array
    means: Array
    coarseness: float

    @classmethod
    def draw(cls, sites: Sites) -> "TextureSample | None":
        """Return the sample of an image, or None if that has too few cells."""
        image = sites.image
        clipped = sites.clipped
        cell = texture_cell(image.spacing, image.ndim)
        lines, clear = _lines(image, len(clipped.features.centre))
        window = image.take(lines).window()
        axis = leading_axis(clipped.covariance)[None]
        grey = clipped.features.projected(axis) if axis.size > 1 else clipped.features
        low, high = (float(end[0]) for end in limits(axis @ clipped.at_sites))
        pixels = masked_image(grey(window)[0], window, low, high)
        found = energies(pixels, cell, image.ndim)
        used = clear & ~np.isnan(found.sum(axis=0))
        pairs = GridPairs.of(used, 2)
        if pairs.count < 8 * len(found):
            return None

        places = np.flatnonzero(used)
        some = found.reshape(len(found), -1).take(thinned(places, 512), axis=1)
        floor = quantile(some, 0.5).astype(float) / 10 + math.sqrt(grey.floor[0])
        logs = np.where(used, smoothed_logs(found, floor, image.ndim), np.float32(0)).reshape(len(found), -1)
        steps = pairs.differences(logs)
        white = inverse_root(products(steps, pairs.weights.reshape(-1), steps) / pairs.count)
        logs = logs.take(places, axis=1)
        matrix = principal_axes(white @ covariance(logs) @ white.T) @ white
        centre = logs.mean(axis=1)
        points = matrix.astype(np.float32) @ (logs - centre[:, None])
        means = pooled(pixels, cell).reshape(1, -1).take(places, axis=1)
        coarseness = variance(means) / max((axis @ clipped.covariance @ axis.T).item(), 1e-9)
        texture = Texture(low, high, floor, centre.astype(float), matrix)
        return cls(grey, texture, window, image.ndim, used, points, means, coarseness)

    @classmethod
    def required(cls, sites: Sites) -> "TextureSample":
        """Return the sample of an image whose texture was asked for."""
        sample = cls.draw(sites)
        if sample is None:
            raise ValueError("the image is too small to measure texture in; leave out texture=True")
        return sample

    def candidate(self, classes: int) -> "TextureCandidate":
        """Return so many classes, which k-means finds in one direction fewer."""
        leading = self.points[: max(1, classes - 1)]
        clusters = Clusterer(leading, np.full(len(leading), 1e-6)).k_means(classes)
        shares = clusters.separation.shares
        ids = np.zeros((1, self.used.size), np.float32)
        ids[0, self.used.reshape(-1)] = clusters.ids
        pairs = GridPairs.of(self.used, 3)
        changes = np.vdot(pairs.differences(ids) != 0, pairs.weights)
        by_chance = max((1 - shares @ shares) * pairs.count, 1)
        narrowness = float(changes / by_chance) * min(self.coarseness / COARSE, 1)
        brightness = Separation(self.means, clusters.ids, classes, np.full(1, 1e-9)).explained
        return TextureCandidate(self, clusters, narrowness, brightness)


@dataclass(frozen=True, eq=False)
class TextureCandidate:
    """The `clusters` of a `sample` of cells, and what may speak against them.

    `narrowness` is how often cells three apart differ in class, against how often they would by chance.
    `brightness` is the share of the variance of the cells' means that the classes explain.
    """

    sample: TextureSample
    clusters: Clusters
    narrowness: float
    brightness: float

    def fitted(self) -> Fitted:
        """Return the model of spherical Gaussians of one size, whose log likelihoods are linear."""
        sample, clusters = self.sample, self.clusters
        within = clusters.separation.within
        slopes = clusters.centres * len(within) / within.trace()
        scores = replace(sample.texture, matrix=slopes @ sample.texture.matrix[: len(within)])
        offsets = (slopes * clusters.centres).sum(axis=1) / 2
        return Fitted(
            TexturePredictor(sample.grey, scores, offsets, sample.ndim),
            len(offsets),
            (self._first_band(), clusters.ids + 1),
            iterations=clusters.iterations,
            converged=clusters.converged,
            separation=clusters.separation,
        )

    def _first_band(self) -> Array:
        """Return the mean of the first band in each cell, as (1, cells). It numbers the classes."""
        window = self.sample.window
        band = unpacked(window.flat()[:1], None if window.packing is None else window.packing[:1])[0]
        pixels = masked_image(band.astype(np.float32), window)
        cell = texture_cell(window.spacing, self.sample.ndim)
        means: Array = pooled(pixels, cell)[self.sample.used][None]
        return means
