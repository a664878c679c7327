"""The unsupervised split, and how far the strokes bear it out.

Strokes lie inside regions, so they say little about where an edge runs or how thin a line is. The split
learns that from every pixel, and is the better map whenever its classes are the user's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesmorph.features import texture
from bayesmorph.fitting.contract import Fit, Measurements
from bayesmorph.fitting.preparation import fit_freely
from bayesmorph.grid.image import Window, box_shape
from bayesmorph.grid.places import measure_at
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.seeded.examples import Examples

# Halving an image halves the differences of white noise, which is 0.69 in their log, and enlarges an edge's.
WHITE = 0.5, 0.85
PLAIN = 0.92  # the accuracy on the strokes of classes that differ in brightness
DETAILED = 0.87  # the overlap of a map with its blurred self, below which its edges matter
BACKGROUND = 0.7  # the share of the surroundings that is taken off, to stand in for shading
SLACK, FEW_STROKES = 0.05, 25  # the chance error of an accuracy, with up to so many strokes
BEHIND = 0.08  # of accuracy: more than chance explains
ALIKE = 0.5  # the overlap of two maps that show the same classes
LEAST_CORRECTION = 12  # pixels; a shorter run may be noise, or the tip of a stroke


def overlap(first: Array, second: Array, classes: int) -> float:
    """The mean intersection over union of two arrays of classes from 0."""
    both = np.bincount(first * classes + second, minlength=classes**2).reshape(classes, classes)
    return float(np.mean(both.diagonal() / np.maximum(both.sum(0) + both.sum(1) - both.diagonal(), 1)))


def _slack(examples: Examples) -> float:
    return SLACK * min(1, math.sqrt(FEW_STROKES / (examples.strokes.max() + 1)))


def _clustered(examples: Examples, values: Array) -> Array:
    """The class of each value, by a few steps of k-means from the strokes' means."""
    means = np.bincount(examples.classes, values[examples.marked]) / np.bincount(examples.classes)
    order, ranked = np.argsort(means), np.sort(values[examples.unmarked])
    means, sums, ends = means[order], np.append(0, np.cumsum(ranked)), np.full(len(means) + 1, len(ranked))
    ends[0] = 0
    for _ in range(4):
        ends[1:-1] = ranked.searchsorted((means[1:] + means[:-1]) / 2)
        sizes = ends[1:] - ends[:-1]
        np.divide(sums[ends[1:]] - sums[ends[:-1]], sizes, out=means, where=sizes > 0)
    return np.asarray(order[np.searchsorted((means[1:] + means[:-1]) / 2, values)])


def is_promising(examples: Examples, held_out: float) -> bool:
    """Whether the split may beat a network of that accuracy. Finding it takes longer than all the rest."""
    directions = len(texture.directions(examples.pyramid.ndim))
    energies = examples.planes("texture", 3)[examples.unmarked]
    if WHITE[0] < np.median(energies[:, :directions] - energies[:, directions : 2 * directions]) < WHITE[1]:
        return True
    sharp, soft, blurred, _, surroundings = (examples.planes("value", level)[:, 0] for level in range(5))
    maps = [_clustered(examples, values) for values in (sharp, soft, sharp - BACKGROUND * surroundings)]
    accuracy, rest = max(map(examples.accuracy, maps)), examples.unmarked
    if accuracy < PLAIN:
        return False
    coarseness = overlap(maps[0][rest], _clustered(examples, blurred)[rest], examples.n_classes)
    # A mark that brightness misses counts twice against what sharper edges could gain.
    return accuracy > held_out + BEHIND or coarseness + 2 * (1 - accuracy) < DETAILED


@dataclass(frozen=True, eq=False)
class Split:
    """An unsupervised `fit`, which of the user's classes each of its own is, and so those of the examples."""

    fit: Fit
    order: Array
    found: Array

    @classmethod
    def of(
        cls, problem: Measurements, unsupervised: Callable[[Measurements], Fit], examples: Examples
    ) -> "Split | None":
        """None unless most marks of each class lie in a class of the fit's that is theirs alone."""
        if (fit := fit_freely(problem, unsupervised)) is None:
            return None

        def measure(window: Window, pixels: Array) -> Array:
            fit.predictor.label(window, ids := np.empty(box_shape(window.core), np.uint8))
            return np.asarray(ids[tuple(pixels - np.array(window.corner)[:, None])])

        image = problem.image
        own = measure_at(image, examples.places, fit.predictor.tiling(image), measure).astype(int) - 1
        homes = examples.confusion(own).argmax(axis=1)
        if len(set(homes.tolist())) < fit.classes:
            return None
        return cls(fit, np.argsort(homes), np.argsort(homes)[own])

    def lead(self, examples: Examples, held_out: float | None) -> float:
        """Its accuracy on the marks, less a network's `held_out` one. If that is unknown, it counts as 1."""
        return examples.accuracy(self.found) - (1 if held_out is None else held_out)

    def is_usable(self, examples: Examples, held_out: float | None, learned: Array) -> bool:
        """Whether it beats a network on the marks; or nearly matches it, and is like what that `learned`."""
        rest = examples.unmarked
        is_alike = held_out is None or overlap(self.found[rest], learned[rest], examples.n_classes) > ALIKE
        return self.lead(examples, held_out) >= (-BEHIND if is_alike else _slack(examples))

    def is_borne_out(self, examples: Examples, held_out: float | None) -> bool:
        return self.lead(examples, held_out) >= -_slack(examples) and not self.corrections(examples).any()

    def corrections(self, examples: Examples) -> Array:
        """Which marked pixels lie in a long run that it gets wrong. They may be drawn just to mend that."""
        patches = examples.patches(self.found[examples.marked] != examples.classes)
        return np.asarray(np.bincount(patches)[patches] >= LEAST_CORRECTION)
