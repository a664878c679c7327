"""Bayesian morphology on a stream of frames, in constant memory."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from bayesmorph import methods
from bayesmorph.api.following import SAMPLED_PIXELS, Classes, Follower, contrast
from bayesmorph.api.segment import segment as segment_image
from bayesmorph.core.codes import look_up
from bayesmorph.core.image import Image
from bayesmorph.core.sample import lattice
from bayesmorph.inputs.interpretation import ChannelAxis, Input, as_measurements, interpret
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.published.stream import HIGHEST_RANK, Stream, check_method
from bayesmorph.methods.shared.contract import SegmentMethod, check_number
from bayesmorph.methods.shared.features import Transform
from bayesmorph.results.appearance import rescaled
from bayesmorph.results.result import Result
from bayesmorph.results.statistics import ClassStatistics

__all__ = ["Segmenter", "segment"]


class Segmenter:
    """Labels frames in turn. The model is fitted on the first, and a class keeps its number from then on.

    Dark frames get 0. So do blank ones and noise at the start; the first that shows anything is fitted.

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
        method: str | SegmentMethod = "morphology",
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
        check_method(method)
        check_number("persistence", persistence, 0, HIGHEST_RANK - 1, whole=True)
        check_number("adaptation", adaptation, 0, 1)
        self._persistence = persistence
        self._adaptation = adaptation
        self._threads = threads
        self._reading: dict[str, Any] = {"channel_axis": channel_axis, "mask": mask, "nodata": nodata}
        self._fitting: dict[str, Any] = {"method": method, "transform": transform, "seeds": seeds, "rng": rng}
        self._n_classes = n_classes
        self.first: Result | None = None
        self._previous: Array | None = None
        self._follower: Follower | None = None
        self._frames = 0
        self._changed_pixels = 0
        self._compared_pixels = 0
        self._pixels = Counter[int]()

    def label(self, frame: Any) -> Any:
        """Return the labels of the next frame."""
        given = as_measurements(interpret(frame, spacing=None, wrap=None, **self._reading))
        if given.image.ndim != 2:
            raise ValueError(f"a frame has two spatial axes, not {given.image.ndim}; give channel_axis")
        self._frames += 1
        if self.first is None:
            if not contrast(given.image).any():
                blank = np.zeros(given.image.spatial_shape, self._blank_type(given))
                return given.like_input(blank, nodata=0)
            self._fit(frame, given)
        assert self.first is not None
        layout = given.image.spatial_shape, given.image.n_bands
        if layout != self._layout:
            raise ValueError(
                f"frame {self._frames} has (shape, bands) {layout}, but the first had {self._layout}"
            )
        verb = self.first.model.kind
        codes = verb.code_table
        assert codes is not None
        ids = self._ids(verb.image(given), codes)
        self._count(ids, codes)
        self._previous = ids
        labels = np.empty(ids.shape, codes.dtype)
        look_up(ids, codes, labels)
        return given.like_input(labels[0], nodata=0)

    def _ids(self, image: Image, codes: Array) -> Array:
        """Return the ids of a frame, and follow its light."""
        box = lattice(image.shape, SAMPLED_PIXELS)
        sample = image.load_strided(box).window()
        values = sample.pixels()
        follower = self._follower
        if follower is not None:
            if values.size and not follower.is_in_range(values) and follower.is_featureless(image):
                return np.zeros(image.shape, np.uint8)
            image = rescaled(image, follower.rescaling)
        ids = self._stream.ids(image, self._previous, self._threads)
        # The restored labels lead, since EM on the values alone wanders where classes overlap.
        found = ClassStatistics.measured(np.ascontiguousarray(ids[box]), codes[1:], sample)
        classes = Classes.of(found, codes[1:].tolist(), len(sample.values))
        if follower is not None:
            self._follower = follower.following(classes, self._adaptation)
        elif values.size:
            self._follower = Follower.starting_at(classes)
        return ids

    def _count(self, ids: Array, codes: Array) -> None:
        """Add a frame to the counts of the summary."""
        pixels = ClassStatistics.counted(ids, codes[1:]).pixels
        self._pixels.update(pixels)
        if self._previous is not None:
            self._changed_pixels += int(np.count_nonzero(ids != self._previous))
            self._compared_pixels += sum(pixels.values())

    def _blank_type(self, given: Input) -> np.dtype[Any]:
        """Return the type that the labels will have, for a blank frame that comes before the fit."""
        seeds = self._fitting["seeds"]
        highest = 0 if seeds is None else int(np.nanmax(given.on_grid("seeds", seeds)))
        return np.min_scalar_type(highest)

    def _fit(self, frame: Any, given: Input) -> None:
        # The result reads these again for its summary, when the caller may have reused them.
        frame, reading = copy.deepcopy((frame, self._reading))
        self.first = segment_image(frame, self._n_classes, threads=self._threads, **reading, **self._fitting)
        self._stream = Stream(self.first.model.predictor, self._persistence)
        self._layout = given.image.spatial_shape, given.image.n_bands

    def summary(self) -> dict[str, Any]:
        """Return the fit, each class's pixels over all frames, and the share that changed between frames."""
        if self.first is None:
            raise ValueError("no frame so far shows more than noise, so there is nothing to classify")
        summary = self.first.summary()
        del summary["masked_pixels"]
        summary["parameters"] = self._stream.parameters(summary["parameters"])
        summary["parameters"]["adaptation"] = self._adaptation
        summary["classes"] = [{"label": code, "pixels": self._pixels[code]} for code in self.first.classes]
        summary["frames"] = self._frames
        summary["changed_between_frames"] = self._changed_pixels / max(self._compared_pixels, 1)
        return summary


def segment(frames: Iterable[Any], n_classes: int | None = None, **settings: Any) -> Iterator[Any]:
    """Return the labels of each frame, as it arrives. The settings are those of `Segmenter`."""
    return map(Segmenter(n_classes, **settings).label, frames)
