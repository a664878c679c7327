"""What every method is given, what it gives back, and the checks of its settings.

A method is a frozen dataclass of settings with a `name` and, for each verb that it serves, a `fit_<verb>`.
Fitting returns a predictor: a small frozen dataclass that labels any window.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Any, ClassVar, Protocol

import numpy as np

from bayesmorph.core.image import Image, Window
from bayesmorph.core.sample import PatchSample, PixelSample, draw_patches, sample_pixels
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.class_map import ClassMap
from bayesmorph.methods.shared.features import Features, Transform
from bayesmorph.methods.shared.gaussians import Gaussians, moments_of_ids
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.seeds import Seeds

SEED_SHARE = 0.25  # the weight of all seeds in an M step, where that of the sample is 1
CONFUSED = 0.3  # the rate of error between two classes; guessing gives a half


@dataclass(frozen=True, eq=False)
class Supervision:
    """How a classifier that was trained on the seeds did on them. Each marked pixel then keeps its code.

    Classes count from 0 in the order of their codes. `order` is the class of each of the predictor's ids.
    `held_out[i, j]` is how many marked pixels of class i were taken for class j by a fit without them.
    """

    order: Array
    held_out: Array

    def accuracies(self) -> tuple[float | None, ...]:
        """Return for each id the share of its held-out pixels that were right, or None if it had none."""
        counts = zip(self.held_out.diagonal().tolist(), self.held_out.sum(axis=1).tolist(), strict=True)
        found = [right / total if total else None for right, total in counts]
        return tuple(found[class_] for class_ in self.order)

    def confused(self) -> Array:
        """Return the (n, 2) pairs of classes that are often taken for each other."""
        mistaken = self.held_out / np.maximum(self.held_out.sum(axis=1, keepdims=True), 1)
        right = mistaken.diagonal()
        between = mistaken + mistaken.T
        is_often = (between > CONFUSED * (between + right + right[:, None])) & (between > CONFUSED)
        return np.argwhere(np.triu(is_often, 1))


@dataclass(frozen=True, eq=False)
class Fit:
    """A predictor and how it was found. `parameters` and `details` are JSON-ready, and go into the summary.

    `segment` orders the classes by `labelled`: some pixels' measurements (bands, n), and their ids.
    """

    predictor: Predictor
    classes: int
    iterations: int
    converged: bool
    parameters: dict[str, Any]
    details: dict[str, Any] = field(default_factory=dict)
    labelled: tuple[Array, Array] | None = None
    supervision: Supervision | None = None
    notes: tuple[str, ...] = ()

    def report(self, method: str, notes: list[str], **given: Any) -> dict[str, Any]:
        """Return the fit's part of the summary. `given` holds the verb's own keywords."""
        return {
            "method": method,
            "converged": bool(self.converged),
            "iterations": int(self.iterations),
            "parameters": self.parameters | given,
            **self.details,
            "notes": notes,
        }


@dataclass(frozen=True, eq=False)
class Measurements:
    """An image to segment, with a sample of its `pixels` and what the user asked for."""

    image: Image
    pixels: PixelSample
    features: Features
    n_classes: int | None
    seeds: Seeds | None
    rng: int

    @classmethod
    def of(
        cls,
        image: Image,
        pixels: PixelSample,
        transform: Transform,
        n_classes: int | None,
        seeds: Seeds | None,
        rng: int,
    ) -> "Measurements":
        """Return the problem, with features that are fitted to the sample."""
        features = Features.fit(pixels.values, transform).compact(pixels.values)
        return cls(image, pixels, features, n_classes, seeds, rng)

    @cached_property
    def points(self) -> Array:
        """The pixel sample's features, without padding."""
        return self.features.unpadded(self.pixels.values)

    def without(self, measurements: Array) -> "Measurements":
        """Return the problem as if the pixels of that value had been masked."""
        image = self.image.without(measurements)
        pixels = sample_pixels(image, len(self.pixels.places))
        transform = list(map(str, self.features.steps))
        return Measurements.of(image, pixels, transform, self.n_classes, self.seeds, self.rng)

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.rng)

    @cached_property
    def anchor(self) -> Array | None:
        """The seeds' moments, scaled for one pixel of a sample. In each M step they hold the classes."""
        if self.seeds is None or self.n_classes is None:
            return None
        sums = moments_of_ids(self.features.of_values(self.seeds.values), self.seeds.ids, self.n_classes)
        weighted: Array = sums / sums[:, :1, :1] * (SEED_SHARE / self.n_classes)
        return weighted

    def seeded_start(self) -> Gaussians | None:
        """Return the classes that the seeds alone give, or None without seeds."""
        if self.anchor is None:
            return None
        # One seed for each class says nothing of their spread.
        return Gaussians.from_moments(self.anchor, True, np.maximum(self.features.floor, 0.01))

    def patches(self, pixels: int, count: int, extra: Sequence[int] = ()) -> PatchSample:
        """Return about `count` patches with so many `pixels` in all, and more at the flat places `extra`."""
        return draw_patches(self.image, self.pixels.places, pixels, count, extra)


class Method(Protocol):
    """A frozen dataclass of settings. The command line offers its fields to `--set`, by their types."""

    name: ClassVar[str]
    __dataclass_fields__: ClassVar[dict[str, Any]]


class SegmentMethod(Method, Protocol):
    def fit_segment(self, problem: Measurements) -> Fit: ...


class CleanMethod(Method, Protocol):
    def fit_clean(self, problem: ClassMap) -> Fit: ...


def labelled_pixels(window: Window, ids: Array) -> tuple[Array, Array]:
    """Return the measurements of a window's used pixels and their ids, for `Fit.labelled`."""
    return window.pixels(), ids.reshape(-1) if window.valid is None else ids[window.valid]


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_number(name: str, value: Any, low: float, high: float = np.inf, *, whole: bool = False) -> None:
    """Refuse a setting outside [low, high]. None, which leaves it to be estimated, passes."""
    if value is None:
        return
    kind = "a whole number" if whole else "a number"
    if isinstance(value, bool) or not isinstance(value, Integral if whole else Real):
        raise TypeError(f"{name} must be {kind}, not {value!r}")
    if not (low <= float(value) <= high and np.isfinite(float(value))):
        limits = f"of at least {low:g}" if high == np.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be {kind} {limits}, not {value!r}")


def check_noise_rate(name: str, rate: float | None, classes: int) -> None:
    """Refuse a share of wrong labels that is no better than chance. None passes."""
    chance = 1 - 1 / classes
    if rate is not None and rate >= chance:
        raise ValueError(f"{name} must be below {chance:.3g} for {classes} classes, not {rate}")
