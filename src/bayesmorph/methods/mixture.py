"""Marginal mixture EM segmentation (Forbes and Raftery, §3.3 and §3.4): each pixel on its own."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from bayesmorph.grid.codes import look_up
from bayesmorph.grid.image import Image, Window
from bayesmorph.grid.tiles import Reach
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.base import Fit, Measurements, check_choice, check_number
from bayesmorph.models import mixture
from bayesmorph.models.features import Features
from bayesmorph.models.gaussians import Gaussians
from bayesmorph.models.mixture import Cloud, MixtureFit

MOST_CLASSES_TRIED = 9


@dataclass(frozen=True, eq=False)
class MixtureRule:
    features: Features
    gaussians: Gaussians

    def reach(self, image: Image) -> Reach:
        return Reach(pixels=(1 << 20) // image.n_bands)

    def ids(self, window: Window) -> Array:
        """The most probable class of every pixel of the window."""
        values, size = window.values, math.prod(window.shape)
        if len(values) == 1 and values.dtype.kind in "ui" and size > 2 * 256**values.itemsize:
            unsigned = np.dtype(f"u{values.itemsize}")
            every = np.arange(256**values.itemsize, dtype=unsigned).view(values.dtype)
            table = self.gaussians.classify(self.features.of_values(every[None], window.packing))
            ids = np.empty(window.shape, table.dtype)
            look_up(values.view(unsigned), table, ids)
        else:
            ids = self.gaussians.classify(self.features(window))[:size].reshape(window.shape)
        if window.valid is not None:
            ids *= window.valid
        return ids

    def label(self, window: Window, out: Array) -> None:
        out[...] = self.ids(window)[window.core]

    def probabilities(self, window: Window) -> Array:
        flat = self.gaussians.posterior(self.features(window))[:, : math.prod(window.shape)]
        return flat.reshape(-1, *window.shape)[(slice(None), *window.core)]


@dataclass(frozen=True, kw_only=True)
class Mixture:
    """A Gaussian mixture fitted to the pixel values by EM, with no regard to where they lie.

    Parameters
    ----------
    covariance
        Whether the classes share one covariance. None leaves it to BIC.
    max_iterations
        The cap on EM's iterations.
    """

    name: ClassVar[str] = "mixture"
    covariance: Literal["shared", "separate"] | None = None
    max_iterations: int = 2000

    def __post_init__(self) -> None:
        check_choice("covariance", self.covariance, ("shared", "separate", None))
        check_number("max_iterations", self.max_iterations, 1, whole=True)

    def fit_segment(self, problem: Measurements) -> Fit:
        cloud = Cloud.of(problem.points)
        counts = [problem.n_classes] if problem.n_classes else range(1, MOST_CLASSES_TRIED + 1)
        fits = [self._fit(problem, cloud, classes) for classes in counts]
        best = max(fits, key=lambda fit: fit.bic)
        gaussians = best.gaussians if problem.seeds else best.gaussians.sorted()
        parameters = {"covariance": "shared" if best.shared else "separate", **problem.features.describe()}
        scores = [{"n_classes": len(fit.gaussians), "bic": fit.bic} for fit in fits]
        values = problem.survey.values[:, :: 1 + len(problem.survey.places) // 8192 | 1]
        return Fit(
            MixtureRule(problem.features, gaussians),
            len(gaussians),
            best.iterations,
            best.converged,
            parameters,
            {} if problem.n_classes else {"n_classes_scores": scores},
            (values, gaussians.classify(problem.features.of_values(values))[: values.shape[1]]),
        )

    def _fit(self, problem: Measurements, cloud: Cloud, classes: int) -> MixtureFit:
        floor, seeded = problem.features.floor, problem.seeded_start()
        partitions = [] if seeded else [mixture.k_means(cloud, classes, problem.generator(), 3)]
        if len(floor) == 1 and not seeded:
            partitions.append(mixture.equal_chunks(cloud, classes))
        starts = [seeded] if seeded else [mixture.from_ids(cloud, ids, classes, floor) for ids in partitions]
        shared = None if self.covariance is None else self.covariance == "shared"
        return mixture.fit_mixture(cloud, starts, shared, floor, self.max_iterations, problem.anchor)
