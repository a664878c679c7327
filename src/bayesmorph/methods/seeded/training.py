"""Training the network, and judging it on strokes that it was not trained on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmorph.core.sample import spread
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.seeded.examples import FOLDS, Examples
from bayesmorph.methods.seeded.network import Network
from bayesmorph.methods.seeded.pyramid import Kind, Pyramid
from bayesmorph.methods.shared.potts import normalised

LEAST_SPREAD = 1e-3  # of a feature, where the bulk of a band spans 4
# Strokes say nothing of how common a class is, so the unmarked pixels do. At the full power, or repeated,
# a rare class would shrink away.
SHARE_POWER = 0.8
LEAST_RELEVANCE = 0.05  # a feature that explains nothing alone may still help others
FEW_MARKS = 3  # of a class: so few show little of its spread, so the noise doubles and relevance fades
STEPS_OF_A_CLASS, MOST_STEPS = 40, 2000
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
    is_sharp: bool = False  # whether the hidden units work on every pixel of a flat image too

    @property
    def levels(self) -> int:
        return len(self.spreads["value"])


LOCAL = Emphasis(
    "local",
    "their values and fine shapes above all",
    0.45,
    {"pixel": (2.5,), "value": (2.5, 3.0, 2.5, 1.0), "shape": (2.5, 1.8, 1.2, 0.8), "texture": (0.4,) * 4},
)
SHARP = Emphasis(
    "sharp",
    "each pixel's own value above all",
    0.5,
    LOCAL.spreads | {"pixel": (5.0,), "value": (3.0, 1.5, 1.0, 0.5), "shape": (1.0, 0.5, 0.5, 0.5)},
    is_sharp=True,
)
BROAD = Emphasis(
    "broad",
    "their texture and wide surroundings too",
    0.4,
    {"pixel": (2.0,), "value": (2.0,) * 5, "shape": (1.5, 1.0, 1.0, 0.8), "texture": (1.0,) * 5},
)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """How networks did on marks that they were not trained on: a confusion matrix, and Brier's score."""

    confusion: Array
    loss: float

    @property
    def accuracy(self) -> float | None:
        """The mean over the classes; None if one has no mark to spare."""
        sizes = self.confusion.sum(axis=1)
        return float(np.mean(self.confusion.diagonal() / sizes)) if sizes.all() else None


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
        return min(STEPS_OF_A_CLASS * self.examples.n_classes + len(self.examples.classes) // 12, MOST_STEPS)

    def _fit(self, rows: Array | slice, classes: Array, weights: Array, steps: int) -> Network:
        count = self.examples.n_classes
        # Hidden units at half the resolution are four times as quick, but lose sheets one voxel thick.
        fine = len(self.pyramid.kinds[0]) if self.pyramid.ndim == 2 and not self.emphasis.is_sharp else 0
        shape = fine, min(max(LEAST_UNITS, 4 * count), MOST_UNITS), count
        rng = np.random.default_rng(self.rng)
        inputs, scarcity = self._inputs[rows], FEW_MARKS * count / len(self.examples.classes)
        relevance = np.sqrt(explained(inputs, classes, weights) + np.float32(LEAST_RELEVANCE + scarcity))
        relevance, noise = relevance / relevance.max(), self.emphasis.noise * (1 + scarcity)
        network = Network.fit(inputs * relevance, classes, weights, shape, steps, round(noise, 2), rng)
        return network.of_unscaled(np.zeros_like(relevance), relevance)

    def held_out(self, bound: float = np.inf) -> "HeldOut | None":
        """Judge each stroke by a network that saw nothing of it. None as soon as the loss passes `bound`."""
        examples, folds, loss = self.examples, self.examples.folds, 0.0
        found = np.full(len(folds), -1)
        for fold in range(folds.max() + 1):
            rest, left_out = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            classes = examples.classes[rest]
            network = self._fit(rest, classes, 1 / np.bincount(classes)[classes], self.steps // FOLDS)
            errors = normalised(network.scores(self._inputs[left_out]))
            found[left_out] = errors.argmax(axis=0)
            errors[examples.classes[left_out], np.arange(len(left_out))] -= 1
            if (loss := loss + float(np.square(errors).sum(axis=0) @ examples.weights[left_out])) > bound:
                return None
        return HeldOut(examples.confusion(found), loss)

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
        return network.shifted(offsets).of_unscaled(*self._scaling)

    def nearest_marks(self) -> Array:
        """For each unmarked pixel, the marked one that looks most like it."""
        marked, unmarked = self._inputs[self.examples.marked], self._inputs[self.examples.unmarked]
        lengths = np.square(marked).sum(axis=1)
        return np.array([np.argmin(lengths - marked @ (2 * pixel)) for pixel in unmarked])


def explained(inputs: Array, classes: Array, weights: Array) -> Array:
    """The share of each feature's variance that lies between the classes, which all count alike."""
    members = ((classes == np.arange(classes.max() + 1)[:, None]) * weights).astype(np.float32)
    members /= members.sum(axis=1, keepdims=True)
    means = members @ inputs
    means, squares = means - (middle := means.mean(axis=0)), members.mean(axis=0) @ np.square(inputs - middle)
    return np.asarray(np.square(means).mean(axis=0) / (squares + 1e-9))
