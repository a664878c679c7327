"""One set of classes through frames whose brightness drifts, as when a dye bleaches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesmorph.api.following import LAG, SAMPLED_PIXELS, Classes, Follower
from bayesmorph.api.segment import segment
from bayesmorph.core.image import whole
from bayesmorph.core.raster import Raster
from bayesmorph.core.sample import used_pixels
from bayesmorph.inputs.interpretation import Axis, ChannelAxis, Input, interpret
from bayesmorph.kernels.compiler import Array
from bayesmorph.results.result import Result, labelled, matched, statistics_of
from bayesmorph.results.verbs import Segment, Verb

MOST_PASSES = 5  # of labelling and rescaling, for one frame
COLLAPSED = 0.25  # a class that keeps less of its pixels has left the scene, or the brightness has jumped
COHERENT = 0.5  # classes that keep less of their coherence only split noise
NOISIER = 1.1  # rescaling a faded frame raises its noise; by this factor, the model smooths too little
CLEANER = 0.7  # at this share of the fitted noise, it smooths too much
STRAY_NOISE = 2  # times the noise of the frame before
SEEDS_OF_A_CLASS = 500


class _Attempt(NamedTuple):
    """A frame's result, the classes found in it, and the follower that suits them."""

    result: Result
    found: Classes
    follower: Follower


class TimeLapse:
    """Labels frames with the classes of one, although their brightness and contrast change.

    Each frame is rescaled so that its classes have the means that they had in the fitted frame, starting from
    the scale of the frame before. Frames may come in any order, but in turn is quickest and safest.

    Parameters
    ----------
    first
        The result of `segment`, or of `apply`, for a frame that shows every class.
    fit
        Makes a new model when the frames' noise has changed: `segment`, or a `partial` of it with settings.
        The model is taken only if it finds the same classes.
    seeded
        Whether a new model learns the classes from the frame's own labels, as it must if seeds defined them.
        Otherwise it is unsupervised.
    """

    def __init__(self, first: Result, fit: Callable[..., Result] = segment, *, seeded: bool = True) -> None:
        self._fit = fit
        self._seeded = seeded
        self._start_from(first)

    def _start_from(self, result: Result) -> None:
        verb = result.model.kind
        if not isinstance(verb, Segment):
            raise TypeError("a time-lapse follows the classes of a result of segment, not of clean or refine")
        self._model = result.model
        self._latest = _classes_in(result, verb)
        self._follower = Follower.starting_at(self._latest, verb.rescaling)
        self._coherence = _coherence(result)

    def apply(
        self,
        frame: Any,
        *,
        channel_axis: ChannelAxis = ...,
        seeds: Any = None,
        priors: Any = None,
        mask: Any = None,
        nodata: float | None = None,
        spacing: Sequence[float] | None = None,
        wrap: Axis | Sequence[Axis] | None = None,
        threads: int | None = None,
    ) -> Result:
        """Label a frame, which is loaded whole. The keywords are those of `Model.apply`.

        Pixels that `seeds` marks keep their codes. A frame that is dark, or only stray noise, gets 0.
        """
        implied_axis = self._model.kind.implied_channel_axis
        given = interpret(frame, channel_axis, mask, nodata, spacing, wrap, implied_axis)
        verb, given = matched(self._model, given.with_priors(priors))
        assert isinstance(verb, Segment)
        image = replace(given.image, seeds=None if seeds is None else given.on_grid("seeds", seeds))
        in_memory = image.load(whole(image.shape))
        # A loaded part is not periodic, but this one is the whole frame.
        given = replace(given, image=replace(in_memory, wrap=image.wrap))
        best = self._best_attempt(verb, given, threads)
        if best is None:
            nothing = np.zeros(image.spatial_shape, bool)
            given = replace(given, image=replace(given.image, masks=(*given.image.masks, nothing)))
            return self._labelled(verb, given, threads)
        result, self._latest, self._follower = best
        noise = self._latest.rescaled(self._follower.rescaling).noise
        fitted_noise = self._follower.fitted.noise
        if (noise > NOISIER * fitted_noise).any() or (noise < CLEANER * fitted_noise).all():
            keywords = {"channel_axis": given.image.channel_axis, "mask": mask, "nodata": nodata}
            keywords |= {"priors": priors, "spacing": spacing, "wrap": wrap, "threads": threads}
            if verb.filler:
                keywords["missing"] = "fill"
            if self._fit_again(frame, result, given.spatial_axes, keywords):
                verb, given = matched(self._model, given)
                return self._labelled(verb, given, threads)
        return result

    def _labelled(self, verb: Verb, given: Input, threads: int | None) -> Result:
        """Return the present model's result for an input that `verb` has been matched to."""
        return labelled(replace(self._model, kind=verb), given, threads)

    def _best_attempt(self, verb: Segment, given: Input, threads: int | None) -> _Attempt | None:
        """Return the labelling of a frame, or None if it shows no class."""
        image = verb.image(given)
        follower = self._follower
        sample = used_pixels(image, SAMPLED_PIXELS).values
        if not sample.size:
            return None
        is_in_range = follower.is_in_range(sample)
        if follower.is_featureless(image):
            # One class alone has the level and the noise that it had. Anything else is a fault of the camera.
            noise = sample.std(axis=1)
            usual = self._latest.noise
            is_dropped = usual.any() and not noise.any()
            if is_dropped or not is_in_range or (noise > STRAY_NOISE * usual).all():
                return None
            return self._settle(follower, verb, given, threads)
        if not is_in_range:
            return self._settle(follower.after_a_jump(sample), verb, given, threads)
        steady = self._settle(follower, verb, given, threads)
        if self._keeps_every_class(steady):
            return steady
        # Either a class has left, and the other start splits noise, or the brightness has jumped.
        jumped = self._settle(follower.after_a_jump(sample), verb, given, threads)
        return jumped if self._keeps_every_class(jumped) and self._is_coherent(jumped.result) else steady

    def _settle(self, follower: Follower, verb: Segment, given: Input, threads: int | None) -> _Attempt:
        """Return the attempt that comes of labelling and rescaling in turn, until the rescaling stays."""
        for _ in range(MOST_PASSES):
            result = self._labelled(replace(verb, rescaling=follower.rescaling), given, threads)
            found = _classes_in(result, verb)
            earlier = follower
            follower = earlier.following(found)
            if follower.is_settled(earlier, found):
                break
        return _Attempt(result, found, follower)

    def _keeps_every_class(self, attempt: _Attempt) -> bool:
        return bool((attempt.found.pixels >= COLLAPSED * self._latest.pixels).all())

    def _is_coherent(self, result: Result) -> bool:
        return bool((_coherence(result) >= COHERENT * self._coherence).all())

    def _fit_again(self, frame: Any, result: Result, axes: list[str], keywords: dict[str, Any]) -> bool:
        """Fit a new model to a frame, and take it if it finds the result's classes. Return whether it did."""
        interiors = _interiors(result)
        if interiors is None:
            return False
        if self._seeded:
            seeds = Raster(interiors, tuple(axes), class_names=result.class_names)
            fresh = self._fit(frame, seeds=seeds, **keywords)
        else:
            fresh = self._fit(frame, n_classes=len(result.classes), **keywords)
        is_taken = _have_the_same_classes(fresh, result) and self._is_coherent(fresh)
        if is_taken:
            self._start_from(fresh)
        return is_taken


def _classes_in(result: Result, verb: Segment) -> Classes:
    return Classes.of(statistics_of(result), result.classes, len(verb.bands.used))


def _coherence(result: Result) -> Array:
    """Return for each class how well it foretells the pixel `LAG` further on: 0 for chance, and 1 at most."""
    labels = np.asarray(result.labels)
    repeated = np.where(labels[..., LAG:] == labels[..., :-LAG], labels[..., LAG:], 0)
    pixels = np.array([np.count_nonzero(labels == label) for label in result.classes])
    repeats = np.array([np.count_nonzero(repeated == label) for label in result.classes])
    shares = pixels / max(pixels.sum(), 1)
    return np.asarray((repeats / pixels.clip(1) - shares) / (1 - shares).clip(1e-9))


def _interiors(result: Result) -> Array | None:
    """Return seeds on some pixels of each class whose neighbours all share it; None if a class has none."""
    from scipy.ndimage import binary_erosion

    labels = np.asarray(result.labels)
    seeds = np.zeros_like(labels)
    for label in result.classes:
        places = np.flatnonzero(binary_erosion(labels == label, border_value=1))
        if not len(places):
            return None
        seeds.flat[places[:: 1 + len(places) // SEEDS_OF_A_CLASS]] = label
    return seeds


def _have_the_same_classes(first: Result, second: Result) -> bool:
    """Return whether most pixels of each class of either result have that class in the other."""
    if first.classes != second.classes:
        return False
    first_labels, second_labels = np.asarray(first.labels), np.asarray(second.labels)
    for label in first.classes:
        own, other = first_labels == label, second_labels == label
        if 2 * np.count_nonzero(own & other) < max(np.count_nonzero(own), np.count_nonzero(other)):
            return False
    return True
