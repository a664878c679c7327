"""Bayesian morphology on a stream of frames, in constant memory."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bayesmorph import methods
from bayesmorph.api.segment import segment as segment_image
from bayesmorph.features.transforms import Transform
from bayesmorph.fitting.contract import labelled_pixels
from bayesmorph.fitting.settings import check_number
from bayesmorph.grid.codes import look_up
from bayesmorph.grid.image import Image, whole
from bayesmorph.grid.planes import Planes
from bayesmorph.grid.sample import lattice
from bayesmorph.inputs.interpretation import ChannelAxis, Input, as_measurements, interpret
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.morphology import Morphology
from bayesmorph.predictors.mixture import MixturePredictor
from bayesmorph.predictors.ranks import CleanedMixture, RankSequence
from bayesmorph.results.labelling import Labelling
from bayesmorph.results.result import Result
from bayesmorph.results.statistics import count_ids

__all__ = ["Segmenter", "segment"]

SAMPLE_POINTS = 4096
HIGHEST_RANK = 4  # compressed video has smooth noise, which one frame takes for none at all
FEWEST_POINTS = 16


class _Tracker:
    """A mixture whose means follow the light.

    They go by the restored labels, since EM on the values alone wanders where classes overlap.
    """

    def __init__(self, predictor: MixturePredictor, adaptation: float) -> None:
        self.predictor, self._adaptation = predictor, adaptation
        self._bias = np.full(predictor.gaussians.means.shape, np.nan)

    def follow(self, image: Image, ids: Array) -> None:
        box, means = lattice(image.shape, SAMPLE_POINTS), self.predictor.gaussians.means
        values, sampled = labelled_pixels(image.load_strided(box).window(), ids[box])
        counts = np.bincount(sampled, minlength=len(means) + 1)[1:]
        if not (present := counts >= FEWEST_POINTS).any():
            return
        points = self.predictor.features.of_values(values)[:, : len(sampled)]
        sums = np.array([np.bincount(sampled, feature, len(means) + 1)[1:] for feature in points]).T
        gaps = sums / np.maximum(counts, 1)[:, None] - means
        # Labels cut off a class's tails. That gap, as first seen, is no change of light.
        self._bias = np.where(np.isnan(self._bias) & present[:, None], gaps, self._bias)
        moves = gaps - self._bias
        # A class that has left the scene goes with the others, and so can come back.
        moves[~present] = np.average(moves[present], axis=0, weights=counts[present])
        moved = replace(self.predictor.gaussians, means=means + self._adaptation * moves)
        self.predictor = replace(self.predictor, gaussians=moved)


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
        How many neighbours a pixel's label in the previous frame counts as, from 0 to 3. Very noisy video
        gets at most 1.
    adaptation
        The weight of a new frame in the classes' means, from 0 (a fixed model) to 1.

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
        persistence: int = 2,
        adaptation: float = 0.5,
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
        check_number("persistence", persistence, 0, HIGHEST_RANK - 1, whole=True)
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
        self.first = segment_image(
            copy.deepcopy(frame), self._n_classes, threads=self._threads, **self._reading, **self._fitting
        )
        predictor = self.first.model.predictor
        assert isinstance(predictor, CleanedMixture) and isinstance(predictor.restorer, RankSequence)
        self._tracker = _Tracker(predictor.mixture, self._adaptation)
        self._ranks, self._votes = _in_time(predictor.restorer, self._persistence)
        self._layout = given.image.spatial_shape, given.image.n_bands

    def _ids(self, image: Image) -> Array:
        classes = len(self._tracker.predictor.gaussians)
        marginal = Labelling(
            image, self._tracker.predictor, np.arange(classes + 1, dtype=np.uint8), self._threads
        )
        ids = marginal.labels.compute(image, whole(image.shape), self._threads)
        # For the first frame, an empty one stands in: it casts no votes, and needs no second kernel.
        previous = np.zeros_like(ids) if self._previous is None else self._previous
        planes = Planes(ids, classes, self._ranks.neighbours, previous=previous, persistence=self._votes)
        for first, second, sweeps in self._ranks.schedule:
            planes.sweep((first, second), sweeps)
        self._tracker.follow(image, planes.read(ids))
        return ids

    def summary(self) -> dict[str, Any]:
        """The fit, each class's pixels over all frames, and the share that changed from frame to frame."""
        if self.first is None:
            raise ValueError("no frame so far has pixels that differ, so there is nothing to classify")
        fitted, changed = self.first.summary(), self._changes / max(self._compared, 1)
        fitted["parameters"] |= {"persistence": self._votes, "adaptation": self._adaptation}
        if self._votes and "rank" in fitted["parameters"]:
            fitted["parameters"]["rank"] = self._ranks.schedule[-1][0]
        return {key: value for key, value in fitted.items() if key != "masked_pixels"} | {
            "classes": [{"label": code, "pixels": self._pixels[code]} for code in self.first.classes],
            "frames": self._frames,
            "changed_between_frames": changed,
        }


def _in_time(ranks: RankSequence, persistence: int) -> tuple[RankSequence, int]:
    """The ranks for a stream, and the previous frame's votes.

    Those stay below the rank. Otherwise they would win wherever the neighbours tie, and hold back every edge
    that moves.
    """
    if not (persistence and ranks.schedule):
        return ranks, 0
    schedule = tuple(
        (max(2, min(first, HIGHEST_RANK)), max(2, min(second, HIGHEST_RANK)), sweeps)
        for first, second, sweeps in ranks.schedule
    )
    return replace(ranks, schedule=schedule), min(persistence, min(schedule[-1][:2]) - 1)


def _is_blank(image: Image) -> bool:
    values = image.load(whole(image.shape)).window().pixels()
    return bool((values == values[:, :1]).all())


def segment(frames: Iterable[Any], n_classes: int | None = None, **settings: Any) -> Iterator[Any]:
    """The labels of each frame, as it arrives. The settings are those of `Segmenter`."""
    return map(Segmenter(n_classes, **settings).label, frames)
