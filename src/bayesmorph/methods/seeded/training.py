"""Training the network, and judging it on strokes that it was not trained on."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from bayesmorph.core.sample import spread
from bayesmorph.kernels import network
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.network import BATCH
from bayesmorph.methods.seeded.classifier import Network
from bayesmorph.methods.seeded.examples import SCALED_MARKS, Examples
from bayesmorph.methods.seeded.pyramid import SHAPES, Plane, Pyramid
from bayesmorph.methods.shared.potts import normalised

# Features are scaled, and then trained with noise, so the smaller one is scaled the less it counts. Slow
# features, shapes and textures are easy to overfit. They count for less the scarcer the marks are: scarcity
# is 1 for a click on each class, and about 0.4 for a few strokes.
SPREAD = 2.5  # the deviation of a band's own values
FADING = 0.5  # the share that a feature loses from one level to the next, at a scarcity of 1
SHAPE, TEXTURE = 1.8, 0.5  # their weights without scarcity; texture has many planes, and does not fade
NOISE = 0.8  # at a scarcity of 1
LEAST_DEVIATION = 1e-3  # of a feature, where the bulk of a band spans 4
LEAST_RELEVANCE = 0.1  # a feature that explains nothing alone may still help others

RATE = 0.03
STEPS_OF_A_CLASS, MOST_STEPS = 50, 2000  # and one more for each spot
UNITS_OF_A_CLASS, LEAST_UNITS, MOST_UNITS = 4, 12, 64
NOISE_LENGTH = 1 << 16
# The share of each target that is spread over all classes. Without it the boundary settles anywhere in the
# gap between the strokes, and not half way.
DOUBT = 0.1
# Strokes say nothing of how common a class is, so the unmarked pixels do. At the full power, or repeated,
# a rare class would shrink away.
SHARE_POWER = 0.7

EDGES = 1024  # made-up examples beside an edge
EDGE_WEIGHT = 0.3  # of them all, where that of the marks is 1
EDGE_REACH = 16  # pixels
FOLDS = 4
FOLD_EFFORT = 0.3  # of the steps


@cache
def _noise() -> Array:
    """Return standard normal numbers. Each batch takes a stretch, which is quicker than drawing afresh."""
    return np.random.default_rng(0).standard_normal(NOISE_LENGTH, np.float32)


def doubted(classes: Array, count: int) -> Array:
    """Return the targets (n, count) for examples of some classes."""
    return np.asarray((np.eye(count, dtype=np.float32) * (1 - DOUBT) + DOUBT / count)[classes])


def balanced(classes: Array) -> Array:
    """Return weights that sum to 1, under which all the classes that occur count alike."""
    sizes = np.bincount(classes)
    return np.asarray(1 / (np.count_nonzero(sizes) * sizes[classes]))


def _emphasis(plane: Plane, scarcity: float) -> float:
    """Return how much a feature counts, where a pixel's own value counts as 1."""
    if plane.kind == "texture":
        return TEXTURE * (1 - scarcity)
    faded = (1 - FADING * scarcity) ** plane.level
    return faded * SHAPE * (1 - scarcity) if plane.kind in SHAPES else faded


@dataclass(frozen=True, eq=False)
class Trainer:
    """How networks are trained on some examples. They see `(features - centre) * gain`, with `noise`."""

    centre: Array
    gain: Array
    noise: float
    units: int
    steps: int
    rng: int

    @classmethod
    def of(cls, pyramid: Pyramid, sample: Array, classes: int, spots: int, rng: int) -> "Trainer":
        """Return the trainer for features like a `sample`. The more spots are marked, the more it learns."""
        scarcity = min((spots / classes) ** -0.25, 1)
        deviations = sample.std(axis=0) + LEAST_DEVIATION
        # A band with less variance than the first counts for less. The first planes are the bands.
        spreads = SPREAD * np.sqrt(deviations[[plane.band for plane in pyramid.planes]] / deviations[0])
        spreads *= [_emphasis(plane, scarcity) for plane in pyramid.planes]
        steps = min(STEPS_OF_A_CLASS * classes + spots, MOST_STEPS)
        units = min(max(UNITS_OF_A_CLASS * classes, LEAST_UNITS, math.isqrt(spots)), MOST_UNITS)
        gain = (spreads / deviations).astype(np.float32)
        return cls(sample.mean(axis=0), gain, NOISE * scarcity, units, steps, rng)

    def fit(
        self, features: Array, targets: Array, weights: Array, offsets: Array | None = None, effort: float = 1
    ) -> Network:
        """Return the network whose scores, plus any `offsets`, give the probabilities `targets` (n, classes).

        The examples are drawn by their `weights`. `effort` is the share of the steps that is taken.
        """
        rng = np.random.default_rng(self.rng)
        inputs = np.ascontiguousarray((features - self.centre) * self.gain, np.float32)
        steps = int(effort * self.steps)
        batches = _batches(weights, steps, rng)

        # Each unit starts with its bend at an example.
        bends = inputs[batches[0, np.arange(self.units) * BATCH // self.units]]
        slopes = rng.standard_normal(bends.shape) / np.sqrt(bends.var(axis=0).sum() + 1)
        hidden = np.column_stack([slopes, -(bends * slopes).sum(axis=1)]).astype(np.float32)
        output = np.zeros((targets.shape[1], self.units + 1), np.float32)

        noise = _noise() * np.float32(self.noise)
        rates = RATE * np.minimum(1, 2 - 2 * np.arange(steps) / steps)
        targets = np.ascontiguousarray(targets, np.float32)
        offsets = np.zeros_like(targets) if offsets is None else np.ascontiguousarray(offsets, np.float32)
        network.train(inputs, offsets, targets, batches, noise, rates, hidden, output)

        hidden[:, :-1] *= self.gain
        hidden[:, -1] -= hidden[:, :-1] @ self.centre
        return Network(hidden, output)


def _batches(weights: Array, steps: int, rng: np.random.Generator) -> Array:
    """Return (steps, BATCH) examples. Each is drawn as often as it is due, and a batch spans the list."""
    mass = np.cumsum(weights)
    drawn_so_far = np.rint(mass * (BATCH * steps / mass[-1]) + rng.uniform(-0.49, 0.49)).astype(int)
    drawn = np.arange(len(weights)).repeat(np.diff(drawn_so_far, prepend=0))
    return rng.permuted(drawn.reshape(BATCH, steps), axis=1).T.copy()


def _relevance(pyramid: Pyramid, features: Array, classes: Array) -> Array:
    """Return for each feature a factor of up to 1, which grows with its variance between the classes.

    Values get 1, since they tell a class from two darker and brighter ones even if all have the same mean.
    """
    members = (classes == np.unique(classes)[:, None]).astype(np.float32)
    members /= members.sum(axis=1, keepdims=True)
    means = members @ features
    variances = members.mean(axis=0) @ np.square(features - means.mean(axis=0))
    factors = np.sqrt(means.var(axis=0) / (variances + LEAST_DEVIATION**2) + LEAST_RELEVANCE)
    is_value = [plane.kind in ("pixel", "value") for plane in pyramid.planes]
    return np.where(is_value, np.float32(1), factors / factors.max())


@cache
def _edge_profile(count: int, levels: int) -> tuple[Array, Array]:
    """Return so many distances from an edge, and the share of a blur that lies beyond it, for each level.

    A level is about a Gaussian blur whose deviation is its cell, so the distances are in cells.
    """
    distances = np.geomspace(0.5, EDGE_REACH, count)
    in_cells = (distances[:, None] / 2.0 ** np.arange(levels)).astype(np.float32)
    beyond = np.vectorize(math.erfc)(in_cells.astype(float) / math.sqrt(2)) / 2
    return in_cells, beyond.astype(np.float32)


def beside_edges(pyramid: Pyramid, own: Array, other: Array) -> Array:
    """Return the features of pixels like `own` (n, planes), ever further from regions like `other`.

    Strokes lie inside regions. These examples teach what a straight edge does to each level, and that a pixel
    beside one belongs to its own side, and not to a third class that looks like the blur of the two.
    """
    levels = np.array([plane.level for plane in pyramid.planes])
    kinds = np.array([plane.kind for plane in pyramid.planes])
    in_cells, beyond = _edge_profile(len(own), pyramid.levels)
    jumps = other - own
    features: Array = own + jumps * beyond[:, levels] * (kinds != "pixel")

    bell = np.exp(-0.5 * in_cells**2) / math.sqrt(2 * math.pi)
    for first in np.flatnonzero(kinds == SHAPES[0]):
        _, level, band = pyramid.planes[first]
        slope = jumps[:, pyramid.planes.index(Plane("value", level, band))] * bell[:, level]
        curvature = slope * in_cells[:, level] / pyramid.ndim
        features[:, first] += curvature
        features[:, first + 1] = np.hypot(features[:, first + 1], curvature)
        features[:, first + 2] = np.hypot(features[:, first + 2], slope)
    return features


@dataclass(frozen=True, eq=False)
class Training:
    """The networks that some examples give. With `weigh_shares`, rare classes are made less probable."""

    examples: Examples
    weigh_shares: bool
    rng: int

    @cached_property
    def trainer(self) -> Trainer:
        examples = self.examples
        sample = np.vstack([examples.marked[spread(SCALED_MARKS, len(examples.marked))], examples.unmarked])
        return Trainer.of(examples.pyramid, sample, examples.n_classes, examples.spots, self.rng)

    @cached_property
    def _edges(self) -> tuple[Array, Array]:
        """The two marks (2, n) that each example beside an edge is made of, and its features."""
        examples = self.examples
        rng = np.random.default_rng(self.rng)
        pairs = rng.choice(len(examples.classes), (2, EDGES), p=balanced(examples.classes))
        own, other = examples.taught[pairs]
        return pairs, beside_edges(examples.pyramid, own, other)

    def network(self, seen: Array | None = None, effort: float = 1) -> Network:
        """Return the network that all marks teach, or only those where `seen` is true."""
        examples = self.examples
        seen = np.ones(len(examples.classes), bool) if seen is None else seen
        pairs, edges = self._edges
        is_seen_edge = seen[pairs].all(axis=0)
        features = np.vstack([examples.taught[seen], edges[is_seen_edge]])
        classes = examples.classes[seen]
        edge_classes = examples.classes[pairs[0, is_seen_edge]]
        targets = doubted(np.concatenate([classes, edge_classes]), examples.n_classes)
        weights = np.concatenate([balanced(classes), EDGE_WEIGHT * balanced(edge_classes)])
        relevance = _relevance(examples.pyramid, features[: len(classes)], classes)
        trainer = replace(self.trainer, gain=self.trainer.gain * relevance)
        found = trainer.fit(features, targets, weights, effort=effort)
        if not self.weigh_shares:
            return found
        shares = normalised(found.scores(examples.unmarked)).mean(axis=1)
        return found.shifted(SHARE_POWER * np.log(shares + 1e-6))

    def held_out(self, folds: Array, effort: float = FOLD_EFFORT) -> Array:
        """Return each mark's class by a network that saw nothing of its fold, or -1 where the fold is -1."""
        found = np.full(len(folds), -1)
        for fold in np.unique(folds[folds >= 0]):
            left_out = folds == fold
            scores = self.network(~left_out, effort).scores(self.examples.marked[left_out])
            found[left_out] = scores.argmax(axis=0)
        return found


def folds_of(groups: Array, classes: Array) -> Array:
    """Return the fold that leaves out each mark, or -1 if its class has only one group, such as a stroke.

    The marks of a group are alike, so it is left out whole.
    """
    folds = np.full(len(classes), -1)
    for class_ in np.unique(classes):
        own = classes == class_
        _, members, sizes = np.unique(groups[own], return_inverse=True, return_counts=True)
        if len(sizes) > 1:
            ranks = np.argsort(np.argsort(-sizes, kind="stable"))
            folds[own] = ranks[members] % FOLDS
    return folds
