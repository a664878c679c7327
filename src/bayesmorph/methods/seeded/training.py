"""Training the network, and judging it on strokes that it was not trained on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmorph.features.scales import Kind, Pyramid
from bayesmorph.grid.sample import spread
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.seeded.examples import Examples
from bayesmorph.stats.network import Network
from bayesmorph.stats.potts import normalised

FOLDS = 3
LEAST_SPREAD = 1e-3  # of a feature, where the bulk of a band spans 4
# Strokes say nothing of how common a class is, so the unmarked pixels do. At the full power, or repeated,
# a rare class would shrink away.
SHARE_POWER = 0.8
SHARPNESS = 2.0  # undoes the doubt that the network is trained with
STEPS_OF_A_CLASS, MOST_STEPS = 50, 2000
LEAST_UNITS, MOST_UNITS = 12, 64


@dataclass(frozen=True)
class Emphasis:
    """The spread that each kind of feature is scaled to on each level, beside training noise of `noise`.

    Features that change slowly are nearly constant along a stroke, so a few strokes tell little about them.
    """

    name: str
    meaning: str
    noise: float
    spreads: dict[Kind, tuple[float, ...]]

    @property
    def levels(self) -> int:
        return len(self.spreads["value"])


LOCAL = Emphasis(
    "local",
    "their values and fine shapes above all",
    0.5,
    {"pixel": (2.5,), "value": (2.5, 3.0, 2.5, 1.0), "shape": (1.0, 0.5, 0.5, 0.5), "texture": (0.4,) * 4},
)
BROAD = Emphasis(
    "broad",
    "their texture and wide surroundings too",
    0.4,
    {"pixel": (2.0,), "value": (2.0,) * 5, "shape": (1.0, 0.5, 0.5, 0.5), "texture": (1.0,) * 5},
)


@dataclass(frozen=True, eq=False)
class Training:
    examples: Examples
    emphasis: Emphasis
    rng: int

    @cached_property
    def pyramid(self) -> Pyramid:
        pyramid = self.examples.pyramid
        return replace(pyramid, levels=min(pyramid.levels, self.emphasis.levels))

    @cached_property
    def _scaling(self) -> tuple[Array, Array]:
        """Each feature's centre and gain. A band with less variance than the first keeps a smaller spread."""
        examples, kinds = self.examples, self.pyramid.kinds
        some = examples.features[spread(256, len(examples.classes))]
        sample = np.vstack([some, examples.features[examples.unmarked]])[:, : sum(map(len, kinds))]
        deviations = sample.std(axis=0) + LEAST_SPREAD
        bands = np.sqrt(deviations[: kinds[0].count("pixel")] / deviations[0])
        spreads = [
            self.emphasis.spreads[kind][level]
            * (bands[at - held.index(kind)] if kind in ("pixel", "value") else 1)
            for level, held in enumerate(kinds)
            for at, kind in enumerate(held)
        ]
        return sample.mean(axis=0), np.array(spreads, np.float32) / deviations

    @cached_property
    def _inputs(self) -> Array:
        centre, gain = self._scaling
        return np.asarray((self.examples.features[:, : len(centre)] - centre) * gain)

    @property
    def steps(self) -> int:
        return min(STEPS_OF_A_CLASS * self.examples.n_classes + len(self.examples.classes) // 8, MOST_STEPS)

    def _fit(self, rows: Array | slice, classes: Array, weights: Array, steps: int) -> Network:
        count = self.examples.n_classes
        # Hidden units at half the resolution are four times as quick, but lose sheets one voxel thick.
        fine = len(self.pyramid.kinds[0]) if self.pyramid.ndim == 2 else 0
        shape = fine, min(max(LEAST_UNITS, 4 * count), MOST_UNITS), count
        rng = np.random.default_rng(self.rng)
        return Network.fit(self._inputs[rows], classes, weights, shape, steps, self.emphasis.noise, rng)

    @cached_property
    def held_out(self) -> Array:
        """The marked pixels' probabilities (classes, n), each from a network that saw nothing of its stroke.

        They are NaN for a class that has just one pixel.
        """
        examples = self.examples
        folds, found = _folds(examples), np.full((examples.n_classes, len(examples.classes)), np.nan)
        for fold in np.unique(folds[folds >= 0]):
            rest, left_out = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            classes = examples.classes[rest]
            network = self._fit(rest, classes, 1 / np.bincount(classes)[classes], self.steps // FOLDS)
            found[:, left_out] = normalised(network.scores(self._inputs[left_out]))
        return found

    @cached_property
    def loss(self) -> float:
        """Brier's score of the held-out probabilities."""
        truth = self.examples.classes == np.arange(self.examples.n_classes)[:, None]
        return float(np.nansum(np.square(self.held_out - truth) * self.examples.weights))

    def network(self, weigh_shares: bool, taught: Array | None = None) -> Network:
        """For unscaled features; trained on every stroke, and on classes `taught` for the unmarked pixels."""
        examples = self.examples
        classes, weights = examples.classes, examples.weights
        if taught is not None:
            classes = np.concatenate([classes, taught])
            weights = np.concatenate([weights, 1 / (examples.n_classes * np.bincount(taught)[taught])])
        network = self._fit(slice(len(classes)), classes, weights, self.steps)
        shares = normalised(network.scores(self._inputs[examples.unmarked])).mean(axis=1)
        offsets = SHARE_POWER * weigh_shares * np.log(shares + 1e-6)
        return network.calibrated(offsets, SHARPNESS).of_unscaled(*self._scaling)

    def nearest_marks(self) -> Array:
        """For each unmarked pixel, the marked one that looks most like it."""
        marked, unmarked = self._inputs[self.examples.marked], self._inputs[self.examples.unmarked]
        lengths = np.square(marked).sum(axis=1)
        return np.array([np.argmin(lengths - marked @ (2 * pixel)) for pixel in unmarked])


def _folds(examples: Examples) -> Array:
    """The fold that leaves out each marked pixel, or -1 for a class's only pixel.

    Pixels of one stroke are alike, so a stroke is left out whole. A class's only stroke is cut in stretches.
    """
    folds = np.full(len(examples.classes), -1)
    for class_ in range(examples.n_classes):
        own = np.flatnonzero(examples.classes == class_)
        _, strokes, sizes = np.unique(examples.strokes[own], return_inverse=True, return_counts=True)
        if len(sizes) > 1:
            folds[own] = np.argsort(np.argsort(-sizes, kind="stable"))[strokes] % FOLDS
        elif len(own) > 1:
            folds[own] = np.arange(len(own)) * FOLDS // len(own)
    return folds
