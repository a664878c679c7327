"""Bayesian morphology on a stream of frames, in constant memory."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bayesmorph import api, methods
from bayesmorph.grid.codes import look_up
from bayesmorph.grid.image import Image, whole
from bayesmorph.grid.planes import Planes
from bayesmorph.grid.sample import lattice
from bayesmorph.inputs import ChannelAxis, Input, as_measurements, interpret
from bayesmorph.kernels import gaussian
from bayesmorph.kernels.compiler import Array
from bayesmorph.labelling import Labelling
from bayesmorph.methods.base import check_number
from bayesmorph.methods.mixture import MixtureRule
from bayesmorph.methods.morphology import Morphology
from bayesmorph.methods.ranks import CleanedMixture, RankSequence
from bayesmorph.models.features import Transform, pad
from bayesmorph.models.gaussians import Gaussians
from bayesmorph.result import Result
from bayesmorph.tally import count_ids

__all__ = ["Segmenter", "segment"]

SAMPLE_POINTS = 4096
HIGHEST_RANK = 4  # compressed video has smooth noise, which one frame takes for none at all
LEAST_WEIGHT = 1e-3  # a class that has left the scene can come back


class _Tracker:
    """A mixture that follows the light: one step of online EM on a sample of each frame."""

    def __init__(self, rule: MixtureRule, shared: bool, adaptation: float) -> None:
        self.rule, self._shared, self._adaptation = rule, shared, adaptation
        self._sums: Array | None = None

    def follow(self, image: Image) -> None:
        values = image.load_strided(lattice(image.shape, SAMPLE_POINTS)).window().pixels()
        if not (self._adaptation and values.size):
            return
        before, points, count = self.rule.gaussians, self.rule.features.of_values(values), values.shape[1]
        sums = gaussian.moments(points, before.posterior(points) * pad(np.ones(count)))
        self._sums = sums if self._sums is None else self._sums + self._adaptation * (sums - self._sums)
        after = Gaussians.from_moments(self._sums, self._shared, self.rule.features.floor, before)
        # An absent class would otherwise chase the tail of its neighbour.
        absent = sums[:, 0, 0] < LEAST_WEIGHT * count
        after.means[absent], after.covariances[absent] = before.means[absent], before.covariances[absent]
        self.rule = replace(
            self.rule, gaussians=replace(after, weights=np.maximum(after.weights, LEAST_WEIGHT))
        )


class Segmenter:
    """Labels frames in turn. The model is fitted on the first, and a class keeps its number from then on.

    Blank frames at the start get 0, and the first frame that varies is the one fitted.

    Parameters
    ----------
    n_classes, channel_axis, transform, seeds, mask, nodata, rng, threads
        As for `bayesmorph.segment`, for one frame. The seeds mark the first.
    method
        "morphology", or a `Morphology`.
    persistence
        How many neighbours a pixel's label in the previous frame counts as, from 0 to 8.
    adaptation
        The weight of a new frame in the classes' statistics, from 0 (a fixed model) to 1.

    Attributes
    ----------
    first
        The `Result` of the frame that was fitted.
    """

    def __init__(
        self,
        n_classes: int | None = None,
        *,
        method: Any = "morphology",
        persistence: int = 4,
        adaptation: float = 0.2,
        channel_axis: ChannelAxis = ...,
        transform: Transform = None,
        seeds: Any = None,
        mask: Any = None,
        nodata: float | None = None,
        rng: int | np.random.Generator | None = 0,
        threads: int | None = None,
    ) -> None:
        method = methods.resolve("segment", method)
        if not isinstance(method, Morphology):
            raise ValueError(f"video is labelled by the method morphology, not {method.name}")
        check_number("persistence", persistence, 0, 8, whole=True)
        check_number("adaptation", adaptation, 0, 1)
        self._persistence, self._adaptation, self._threads = persistence, adaptation, threads
        self._reading: dict[str, Any] = {"channel_axis": channel_axis, "mask": mask, "nodata": nodata}
        self._fitting: dict[str, Any] = {"method": method, "transform": transform, "seeds": seeds, "rng": rng}
        self._n_classes = n_classes
        self.first: Result | None = None
        self._previous: Array | None = None
        self._frames = self._changes = self._compared = 0
        self._pixels = Counter[int]()

    def label(self, frame: Any) -> Any:
        """The labels of the next frame."""
        given = as_measurements(interpret(frame, spacing=None, wrap=None, **self._reading))
        if given.image.ndim != 2:
            raise ValueError(f"a frame has two spatial axes, not {given.image.ndim}; give channel_axis")
        self._frames += 1
        if self.first is None:
            if _is_blank(given.image):
                return given.dress(np.zeros(given.image.spatial_shape, self._blank_type(given)))
            self._fit(frame, given)
        assert self.first is not None
        model = self.first.model
        assert model.bands is not None and model.codes is not None
        if (found := (given.image.spatial_shape, given.image.n_bands)) != self._layout:
            raise ValueError(
                f"frame {self._frames} has (shape, bands) {found}, but the first had {self._layout}"
            )
        ids = self._ids(replace(given.image, bands=model.bands.used))
        self._pixels.update(
            dict(zip(model.codes[1:].tolist(), count_ids(ids, len(model.codes) - 1), strict=True))
        )
        if self._previous is not None:
            self._changes += int(np.count_nonzero(ids != self._previous))
            self._compared += int(np.count_nonzero(ids))
        self._previous = ids
        look_up(ids, model.codes, labels := np.empty(ids.shape, model.codes.dtype))
        return given.dress(labels[0])

    def _blank_type(self, given: Input) -> np.dtype[Any]:
        seeds = self._fitting["seeds"]
        return np.min_scalar_type(0 if seeds is None else int(np.nanmax(given.on_grid("seeds", seeds))))

    def _fit(self, frame: Any, given: Input) -> None:
        self.first = api.segment(
            copy.deepcopy(frame), self._n_classes, threads=self._threads, **self._reading, **self._fitting
        )
        rule, shared = self.first.model.rule, self.first.model.report["parameters"]["covariance"] == "shared"
        assert isinstance(rule, CleanedMixture) and isinstance(rule.restorer, RankSequence)
        self._tracker, self._ranks = _Tracker(rule.mixture, shared, self._adaptation), rule.restorer
        self._layout = given.image.spatial_shape, given.image.n_bands

    def _ids(self, image: Image) -> Array:
        self._tracker.follow(image)
        classes = len(self._tracker.rule.gaussians)
        marginal = Labelling(image, self._tracker.rule, np.arange(classes + 1, dtype=np.uint8), self._threads)
        ids = marginal.labels.compute(image, whole(image.shape), self._threads)
        # For the first frame, an empty one stands in: it casts no votes, and needs no second kernel.
        previous = np.zeros_like(ids) if self._previous is None else self._previous
        planes = Planes(
            ids, classes, self._ranks.neighbours, previous=previous, persistence=self._persistence
        )
        for first, second, sweeps in self._ranks.schedule:
            planes.sweep((self._in_time(first), self._in_time(second)), sweeps)
        return planes.read(ids)

    def _in_time(self, rank: int) -> int:
        """A rank that was estimated on one frame, within the bounds that suit a stream."""
        method = self._fitting["method"]
        if not self._persistence or method.rank is not None or method.w0 is not None:
            return rank
        # A straight edge that has moved leads by two votes, and must not be pulled back.
        return max(min(rank, HIGHEST_RANK), self._persistence - 1)

    def summary(self) -> dict[str, Any]:
        """The fit, each class's pixels over all frames, and the share that changed from frame to frame."""
        if self.first is None:
            raise ValueError("no frame so far has pixels that differ, so there is nothing to classify")
        fitted, changed = self.first.summary(), self._changes / max(self._compared, 1)
        fitted["parameters"] |= {"persistence": self._persistence, "adaptation": self._adaptation}
        return {key: value for key, value in fitted.items() if key != "masked_pixels"} | {
            "classes": [{"label": code, "pixels": self._pixels[code]} for code in self.first.classes],
            "frames": self._frames,
            "changed_between_frames": changed,
        }


def _is_blank(image: Image) -> bool:
    values = image.load(whole(image.shape)).window().pixels()
    return bool((values == values[:, :1]).all())


def segment(frames: Iterable[Any], n_classes: int | None = None, **settings: Any) -> Iterator[Any]:
    """The labels of each frame, as it arrives. The settings are those of `Segmenter`."""
    return map(Segmenter(n_classes, **settings).label, frames)
