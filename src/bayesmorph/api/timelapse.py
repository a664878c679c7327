"""One set of classes through frames whose brightness drifts, as when a dye bleaches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesmorph.api.segment import segment
from bayesmorph.core.image import unpacked, whole
from bayesmorph.core.raster import Raster
from bayesmorph.inputs.interpretation import (
    Axis,
    ChannelAxis,
    Input,
    as_measurements,
    interpret,
    without_zero_background,
)
from bayesmorph.kernels.compiler import Array
from bayesmorph.results.result import Result

# A frame is labelled again while its class means are off by this share of their range, up to a cap.
SETTLED, MOST_PASSES = 0.03, 5
# A class that keeps less than this share of its pixels has left the scene, or the brightness has jumped.
COLLAPSED = 0.25
# A class with less than this share of its first pixels may be only errors, which would mislead the gain.
TRACE = 0.05
# Classes that only split noise are speckle: they keep less than this share of the fitted classes' coherence,
# which is how far a pixel's class foretells the class this many pixels along.
COHERENT, LAG = 0.5, 2
# Rescaling a faded frame raises its noise. By this factor, the model smooths too little.
NOISIER = 1.1
SEEDS_OF_A_CLASS = 500
SAMPLED_PIXELS = 1 << 14


@dataclass(frozen=True, eq=False)
class _Classes:
    """What a result found: pixels and coherence (classes); means and spreads (classes, bands in use)."""

    pixels: Array
    means: Array
    spreads: Array
    coherence: Array

    @classmethod
    def of(cls, result: Result) -> "_Classes":
        summary, labels = result.summary(), np.asarray(result.labels)
        pixels = np.array([each["pixels"] for each in summary["classes"]])
        means, spreads = np.zeros((2, len(pixels), len(summary["bands_used"])))
        for at in np.flatnonzero(pixels):
            means[at], spreads[at] = summary["classes"][at]["mean"], summary["classes"][at]["std"]
        repeats = np.where(labels[..., LAG:] == labels[..., :-LAG], labels[..., LAG:], 0)
        kept = np.array([np.count_nonzero(repeats == label) for label in result.classes]) / pixels.clip(1)
        shares = pixels / max(pixels.sum(), 1)
        return cls(pixels, means, spreads, (kept - shares) / (1 - shares).clip(1e-9))

    def average(self, values: Array) -> Array:
        return np.asarray(self.pixels @ values / max(self.pixels.sum(), 1))

    @property
    def noise(self) -> Array:
        return np.sqrt(self.average(self.spreads**2))

    def has_lost_a_class_of(self, earlier: "_Classes") -> bool:
        return bool((self.pixels < COLLAPSED * earlier.pixels).any())

    def is_speckle_beside(self, fitted: "_Classes") -> bool:
        return bool((self.coherence < COHERENT * fitted.coherence).any())

    def mapping_to(self, target: "_Classes") -> tuple[Array, Array]:
        """Each band's gain and offset that take these means nearest to the target's."""
        present = self.pixels > TRACE * target.pixels
        present &= target.pixels > 0
        if not present.any():
            return np.ones(self.means.shape[1]), np.zeros(self.means.shape[1])
        own, wanted = self.means[present], target.means[present]
        apart, wanted_apart = own - own.mean(axis=0), wanted - wanted.mean(axis=0)
        # Only a band in which the classes differ, and in the same way, shows its gain.
        shared = (apart * wanted_apart).sum(axis=0)
        shows = (shared > 0) & (np.ptp(wanted, axis=0) > target.noise / 2)
        gain = np.divide((wanted_apart**2).sum(axis=0), shared, np.ones(len(shared)), where=shows)
        return gain, wanted.mean(axis=0) - gain * own.mean(axis=0)


class TimeLapse:
    """Labels frames with the classes of one, although their brightness and contrast change.

    Each frame is rescaled so that its classes have the means that they had in the fitted frame, starting from
    the scale of the frame before. Frames may come in any order, but in turn is quickest and safest.

    Parameters
    ----------
    first
        The result of `segment`, or of `apply`, for a frame that shows every class.
    fit
        Makes a new model when the frames have grown noisier: `segment`, or a `partial` of it with settings.
        The model is taken only if it finds the same classes.
    seeded
        Whether a new model learns the classes from the frame's own labels, as it must if seeds defined them.
        Otherwise it is unsupervised.
    """

    def __init__(self, first: Result, fit: Callable[..., Result] = segment, *, seeded: bool = True) -> None:
        if "bands_used" not in first.summary():
            raise TypeError("a time-lapse follows the classes of a result of segment, not of clean or refine")
        self._fit, self._seeded = fit, seeded
        self._start_from(first)

    def _start_from(self, result: Result) -> None:
        self._model, self._bands = result.model, np.subtract(result.summary()["bands_used"], 1)
        self._fitted = self._latest = _Classes.of(result)
        self._mapping = np.ones(len(self._bands)), np.zeros(len(self._bands))

    def apply(
        self,
        frame: Any,
        *,
        channel_axis: ChannelAxis = ...,
        priors: Any = None,
        mask: Any = None,
        nodata: float | None = None,
        spacing: Sequence[float] | None = None,
        wrap: Axis | Sequence[Axis] | None = None,
        threads: int | None = None,
    ) -> Result:
        """Label a frame, which is loaded whole. The keywords are those of `Model.apply`.

        The result's labels are a NumPy array, and its means are those of the rescaled frame.
        """
        implied_axis = self._model.kind.implied_channel_axis
        given = interpret(frame, channel_axis, mask, nodata, spacing, wrap, implied_axis).with_priors(priors)
        measured, keywords = _measurements(given), {"priors": given.image.priors, "threads": threads}
        if len(measured.data) <= self._bands.max():
            raise ValueError(f"the model needs band {self._bands.max() + 1}, which this frame lacks")
        pixels = measured.data.reshape(len(measured.data), -1)
        sample = pixels[self._bands, :: 1 + pixels.shape[1] // SAMPLED_PIXELS].astype(float)
        sample = sample[:, np.isfinite(sample).all(axis=0)]
        if not sample.size:
            return self._model.apply(self._rescaled(measured, self._mapping), **keywords)
        if not (self._is_in_range(sample) or np.ptp(sample, axis=1).any()):
            # A dropped frame, which shows no class.
            return self._model.apply(replace(measured, data=measured.data * np.nan), **keywords)
        matched = self._matched_moments(sample)
        start = self._mapping if self._is_in_range(sample) else matched
        result, found, mapping = self._settled(measured, start, keywords)
        if start is not matched and found.has_lost_a_class_of(self._latest):
            # Either the class has left, and the other start splits noise, or the brightness has jumped.
            other = self._settled(measured, matched, keywords)
            if not (other[1].has_lost_a_class_of(self._latest) or other[1].is_speckle_beside(self._fitted)):
                result, found, mapping = other
        self._latest, self._mapping = found, mapping
        if (found.noise > NOISIER * self._fitted.noise).any() and (
            seeds := _interior_seeds(result)
        ) is not None:
            classes = {"seeds": seeds} if self._seeded else {"n_classes": len(result.classes)}
            fresh = self._fit(measured, **keywords, **classes)
            if _have_the_same_classes(fresh, result) and not _Classes.of(fresh).is_speckle_beside(
                self._fitted
            ):
                self._start_from(fresh)
                return fresh
        return result

    def _is_in_range(self, sample: Array) -> bool:
        """Whether the last frame's scale puts the middle of this one among the classes."""
        fitted, (gain, offset) = self._fitted, self._mapping
        means, middle = fitted.means[fitted.pixels > 0], np.median(sample, axis=1) * gain + offset
        return bool(
            (
                (middle >= means.min(axis=0) - fitted.noise) & (middle <= means.max(axis=0) + fitted.noise)
            ).all()
        )

    def _matched_moments(self, sample: Array) -> tuple[Array, Array]:
        """The gain and offset if the classes had their first shares."""
        fitted, own = self._fitted, sample.std(axis=1)
        mean = fitted.average(fitted.means)
        spread = np.sqrt(fitted.average((fitted.means - mean) ** 2) + fitted.noise**2)
        gain = np.divide(spread, own, np.ones(len(own)), where=own > 0)
        return gain, mean - gain * sample.mean(axis=1)

    def _settled(
        self, measured: Raster, mapping: tuple[Array, Array], keywords: dict[str, Any]
    ) -> tuple[Result, _Classes, tuple[Array, Array]]:
        """Label and rescale in turn. The mapping comes back with the last correction, for the next frame."""
        means = self._fitted.means[self._fitted.pixels > 0]
        for _ in range(MOST_PASSES):
            result = self._model.apply(self._rescaled(measured, mapping), **keywords)
            found = _Classes.of(result)
            gain, offset = found.mapping_to(self._fitted)
            mapping = gain * mapping[0], gain * mapping[1] + offset
            moves = np.abs(means * (gain - 1) + offset).max(axis=0)
            if (moves <= SETTLED * np.maximum(np.ptp(means, axis=0), self._fitted.noise)).all():
                break
        return result, found, mapping

    def _rescaled(self, measured: Raster, mapping: tuple[Array, Array]) -> Raster:
        data = measured.data.copy()
        for band, gain, offset in zip(self._bands, *mapping, strict=True):
            data[band] = data[band] * data.dtype.type(gain) + data.dtype.type(offset)
        return replace(measured, data=data)


def _measurements(given: Input) -> Raster:
    """The frame in memory as floats, with its bands first and NaN where it is masked."""
    given = without_zero_background(as_measurements(given))
    image, raster = given.image, given.raster
    part = image.load(whole(image.shape))
    values, valid = part.values_and_validity()
    values = unpacked(values.reshape(len(values), -1), image.packing).reshape(values.shape)
    values = values.astype(np.result_type(values, np.float32))
    for used in (*part.masks, *([] if valid is None else [valid])):
        np.copyto(values, np.nan, where=~np.asarray(used, bool))
    axes = ("band", *given.spatial_axes)
    return Raster(
        values,
        axes,
        0,
        spacing=raster.spacing,
        unit=raster.unit,
        wrap=tuple(axes.index(raster.axes[axis]) for axis in raster.wrap),
        band_names=raster.band_names,
        origin=replace(raster.origin, has_zero_background=False),
    )


def _interior_seeds(result: Result) -> Array | None:
    """Some pixels of each class whose neighbours all share it. None if a class has no such pixel."""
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
    """Whether most pixels of each class of either result have that class in the other."""
    own, other = np.asarray(first.labels), np.asarray(second.labels)
    return first.classes == second.classes and all(
        2 * np.count_nonzero((own == label) & (other == label))
        >= max(np.count_nonzero(own == label), np.count_nonzero(other == label))
        for label in first.classes
    )
