"""What every method is given, and what it gives back.

A method is a frozen dataclass of settings with a `name` and, for each verb that it serves, a `fit_<verb>`.
Fitting returns a rule: a small frozen dataclass that labels any window.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Protocol

import numpy as np

from bayesmorph.grid.image import Image, Window
from bayesmorph.grid.sample import Sample, Survey, draw_patches
from bayesmorph.grid.tiles import Reach
from bayesmorph.kernels.compiler import Array
from bayesmorph.models.features import Features
from bayesmorph.models.gaussians import Gaussians, moments_of_ids

SEED_SHARE = 0.25


class Rule(Protocol):
    """A local function of the pixels: the result in a window's core depends only on what is within reach."""

    def reach(self, image: Image) -> Reach: ...

    def label(self, window: Window, out: Array) -> None:
        """Fill the contiguous `out` with the core's ids: 1 to K, and 0 where masked."""

    def probabilities(self, window: Window) -> Array:
        """The core's posterior, as float32 (K, z, y, x). It may be anything where masked."""


@dataclass(frozen=True, eq=False)
class Fit:
    """A rule and how it was found. `parameters` and `details` are JSON-ready, and go into the summary.

    `segment` orders the classes by `labelled`: some pixels' measurements (bands, n), and their ids.
    """

    rule: Rule
    classes: int
    iterations: int
    converged: bool
    parameters: dict[str, Any]
    details: dict[str, Any] = field(default_factory=dict)
    labelled: tuple[Array, Array] | None = None


@dataclass(frozen=True, eq=False)
class Measurements:
    """An image to segment. `seeds` holds the measurements (bands, n) and ids of marked pixels."""

    image: Image
    survey: Survey
    features: Features
    n_classes: int | None
    seeds: tuple[Array, Array] | None
    rng: int

    @cached_property
    def points(self) -> Array:
        """The survey's features, without padding."""
        return self.features.of_values(self.survey.values)[:, : len(self.survey.places)]

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.rng)

    @cached_property
    def anchor(self) -> Array | None:
        """The seeds' moments, weighted for each pixel of a sample. In every M step they hold the classes."""
        if self.seeds is None or self.n_classes is None:
            return None
        sums = moments_of_ids(self.features.of_values(self.seeds[0]), self.seeds[1], self.n_classes)
        weighted: Array = sums / sums[:, :1, :1] * (SEED_SHARE / self.n_classes)
        return weighted

    def seeded_start(self) -> Gaussians | None:
        if self.anchor is None:
            return None
        # One seed for each class says nothing of their spread.
        return Gaussians.from_moments(self.anchor, True, np.maximum(self.features.floor, 0.01))

    def patches(self, pixels: int, count: int, extra: Sequence[int] = ()) -> Sample:
        return draw_patches(self.image, self.survey.places, pixels, count, extra)


def labelled_pixels(window: Window, ids: Array) -> tuple[Array, Array]:
    """`Fit.labelled` for a window and its ids."""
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
