"""The predictors of format version 1 that later versions replaced. Their labels depend on every step."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from bayesmorph.core.cells import quadratic_terms
from bayesmorph.core.image import Image, Window
from bayesmorph.core.sample import sample_pixels
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels.classes import cheapest
from bayesmorph.kernels.compiler import Array, Triple
from bayesmorph.kernels.regions import log_evidence
from bayesmorph.methods.maps.scores import Scores
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.field import PottsField
from bayesmorph.methods.shared.field_predictor import FieldPredictor, field_tile
from bayesmorph.methods.shared.gaussians import Gaussians
from bayesmorph.methods.shared.potts import normalised
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.schema import CLASSES, Facts, Number, Numbers, StoredAs, stored, variant_of
from bayesmorph.methods.shared.shading import Shading

SIGMAS = {"medium": 2.0, "fine": 1.0}  # in cells
POINTS = 1 << 15
POINTS_ACROSS_A_CELL = 2.5
ROUNDS = 8
FLOOR = 0.02  # a classifier's zero is not certainty
CALIBRATION = 0.85  # the sweeps bring some of a pixel's own evidence back through its neighbours


def _grid(image: Image) -> Triple:
    """Return the cells along each axis. They are about square, and each holds a few of the points."""
    extent = np.multiply(image.shape, image.spacing)
    long = np.array(image.shape) > 1
    apart = (extent[long].prod() / min(POINTS, image.size)) ** (1 / max(1, long.sum()))
    most = np.minimum(np.ceil(np.divide(image.shape, 2)), 512)
    z, y, x = np.clip(np.rint(extent / (apart * POINTS_ACROSS_A_CELL)), 1, most).astype(int).tolist()
    return z, y, x


def _blur_matrix(cells: int, sigma: float, wraps: bool) -> Array:
    """Return a Gaussian blur along one axis, with a peak of 1. Every cell gets some weight from it."""
    apart = np.abs(np.subtract.outer(np.arange(cells), np.arange(cells)))
    if wraps:
        apart = np.minimum(apart, cells - apart)
    deviations = np.minimum(apart / sigma, 9)
    matrix: Array = np.exp(-0.5 * deviations**2)
    return matrix


def _blurred(values: Array, matrices: list[Array]) -> Array:
    """Return (rows, cells) values blurred by a `_blur_matrix` for each of z, y and x."""
    z, y, x = matrices
    across = y @ values.reshape(-1, len(z), len(y), len(x)) @ x
    result: Array = z @ across.reshape(len(values), len(z), -1) if len(z) > 1 else across
    return result.reshape(len(values), -1)


def _smoother(kind: str, image: Image, grid: Triple, sizes: Array) -> Callable[[Array], Array]:
    """Return the function that gives a smooth field from the sums of some values in each cell."""
    if kind in SIGMAS:
        blurs = [_blur_matrix(n, SIGMAS[kind], wraps) for n, wraps in zip(grid, image.wrap, strict=True)]
        weights = _blurred(sizes, blurs)
        return lambda sums: _blurred(sums, blurs) / weights
    terms = quadratic_terms(grid).astype(float)
    inverse = np.linalg.pinv((terms * sizes) @ terms.T, 1e-8, hermitian=True)
    return lambda sums: sums @ terms.T @ inverse @ terms


def _estimate_shading(kind: str, image: Image, features: Features, classes: Gaussians) -> Shading:
    """Return the shading from classifying scattered pixels and smoothing what is left over, in turns."""
    found = sample_pixels(image, POINTS)
    grid = _grid(image)
    step = 1 if len(features.floor) == 1 else 3
    margin = 4 * np.sqrt(classes.covariances.diagonal(0, 1, 2))
    low = (classes.means - margin).min(axis=0)
    high = (classes.means + margin).max(axis=0)
    points = features.unpadded(found.values)[:, ::step]
    points = np.clip(points, low[:, None], high[:, None], dtype=np.float32)
    where = zip(np.unravel_index(found.places[::step], image.shape), grid, image.shape, strict=True)
    cells = np.ravel_multi_index([at * count // length for at, count, length in where], grid)
    ones = np.ones(len(cells), np.float32)
    level = classes.weights @ classes.means

    def sums(values: Array) -> Array:
        return np.array([np.bincount(cells, row, math.prod(grid)) for row in values])

    def settle(field: Array) -> tuple[float, Array]:
        for _ in range(ROUNDS):
            even = points - field.astype(np.float32).take(cells, axis=1)
            ids, _, error = cheapest(even, ones, classes.means, np.zeros(len(classes)))
            field = smooth(sums(points - classes.means[ids].T))
        return error, field

    smooth = _smoother(kind, image, grid, sums(ones[None]))
    starts = [smooth(sums(points - level[:, None]))]
    if kind not in SIGMAS:
        starts.append(np.broadcast_to((points.mean(axis=1) - level)[:, None], starts[0].shape))
    field = min(map(settle, starts), key=lambda settled: settled[0])[1]
    return Shading(kind, field.reshape(-1, *grid).astype(np.float32), image.shape)


def _has_shading_of_version_1(predictor: FieldPredictor) -> bool:
    return predictor.shading is not None and predictor.shading.scene is None


@variant_of(FieldPredictor, when=_has_shading_of_version_1)
class ShadedFieldPredictor(FieldPredictor):
    """Estimates the shading of every image anew, as it has no checksum to recognise the fitted one."""

    def adapted(self, image: Image) -> "ShadedFieldPredictor":
        assert self.shading is not None
        shading = _estimate_shading(self.shading.kind, image, self.features, self.gaussians)
        return replace(self, shading=shading)


@stored("scores_in_potts", role="predictor", verb="refine")
@dataclass(frozen=True, eq=False)
class ScorePredictor(Predictor):
    """The scores as evidence for a Potts field of nearest neighbours."""

    scores: Annotated[Scores, StoredAs("scale")]
    trust: Annotated[float, Number(0, 1e6)]
    offsets: Annotated[Array, Numbers((CLASSES,), -1e6, 1e6)]
    field: Annotated[PottsField, StoredAs("prior")]

    def check_stored(self, facts: Facts) -> None:
        facts.agree("classes", max(2, facts["bands"]))

    def tiling(self, image: Image) -> Tiling:
        classes, halo = len(self.offsets), self.field.halo
        return Tiling(halo, pixels=field_tile(classes, classes, halo[0]))

    def adapted(self, image: Image) -> "ScorePredictor":
        self.scores.check(image)
        return self

    def _evidence(self, window: Window) -> Array:
        evidence = self.scores.read(window)
        log_evidence(evidence, self.scores.logits, FLOOR, self.trust, self.offsets.astype(np.float32))
        return evidence

    def label(self, window: Window, out: Array) -> None:
        self.field.solve(self._evidence(window), None, window, window.core, out)

    def probabilities(self, window: Window) -> Array:
        _, logs = self.field.posterior(self._evidence(window), None, window, window.core)
        return normalised(logs * np.float32(CALIBRATION))
