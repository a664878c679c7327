"""Learn the classes from strokes, and take the unsupervised split instead where they bear it out."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayesmorph.core.image import Window, box_shape
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.maps.regions import RegionPrior
from bayesmorph.methods.seeded.examples import Examples, measure_at
from bayesmorph.methods.seeded.network import NetworkPredictor
from bayesmorph.methods.seeded.training import BROAD, LOCAL, SHARP, HeldOut, Training, explained
from bayesmorph.methods.shared import texture
from bayesmorph.methods.shared.contract import Fit, Measurements, Supervision
from bayesmorph.methods.shared.preparation import fit_freely
from bayesmorph.methods.shared.seeds import Seeds

# Halving an image halves the differences of white noise, which is 0.69 in their log, and enlarges an edge's.
WHITE = 0.5, 0.85
PLAIN = 0.92  # the accuracy on the strokes of classes that differ in brightness
DETAILED = 0.87  # the overlap of a map with its blurred self, below which its edges matter
BACKGROUND = 0.7  # the share of the surroundings that is taken off, to stand in for shading
SLACK, FEW_STROKES = 0.05, 25  # the chance error of an accuracy, with up to so many strokes
BEHIND = 0.08  # of accuracy: more than chance explains
ALIKE = 0.5  # the overlap of two maps that show the same classes
LEAST_CORRECTION = 12  # pixels; a shorter run may be noise, or the tip of a stroke

# Of held-out loss. A few strokes favour broad features by chance, and hide how those blur the edges.
BROAD_GAIN, NEGLIGIBLE = 0.3, 0.1
MANY_STROKES = 12  # of a class: enough to learn its surroundings from
TELLING = 0.85  # of the variance that the best feature explains
SHADES, PURE = 48, 0.97  # ranges of brightness, and the share of marks that agree with the rest of theirs
# The network has seen the surroundings already, so the prior only removes doubtful specks.
# Its `nats` undo the doubt that the network is trained with.
PRIOR = RegionPrior(near=0.25, sweeps=1, nats=4.5)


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


def fit_seeded(
    problem: Measurements, seeds: Seeds, unsupervised: Callable[[Measurements], Fit], insist: bool
) -> Fit:
    """With `insist`, the `unsupervised` split is tried even if it looks hopeless."""
    image, examples = problem.image, Examples.of(problem, seeds)
    (training, held_out), has_atlas = _best_training(examples, problem.rng), image.priors is not None
    network, accuracy, taught = training.network(weigh_shares=not has_atlas), held_out.accuracy, False
    is_worth_trying = insist or accuracy is None or is_promising(examples, accuracy)
    if is_worth_trying and not has_atlas and (split := Split.of(problem, unsupervised, examples)):
        learned = network.scores(examples.features[:, : sum(map(len, training.pyramid.kinds))]).argmax(axis=0)
        if split.is_usable(examples, accuracy, learned):
            if split.is_borne_out(examples, accuracy):
                return _adopted(split, examples)
            nearest, found = training.nearest_marks(), split.found[examples.unmarked]
            mended = np.where(split.corrections(examples)[nearest], examples.classes[nearest], found)
            network, taught = training.network(True, mended), True
    predictor = NetworkPredictor(training.pyramid, network, PRIOR, has_atlas)
    supervision = Supervision(np.arange(examples.n_classes), held_out.confusion)
    parameters = {"classifier": "network", "features": training.emphasis.name, "corrects_split": taught}
    explanation = (
        f"Learned {examples.n_classes} class{'es' * (examples.n_classes > 1)} from the seeds"
        f"{' and from the unsupervised split, which they correct' * taught}, by {training.emphasis.meaning}."
    )
    details = {"explanation": explanation}
    return Fit(
        predictor, examples.n_classes, training.steps, True, parameters, details, supervision=supervision
    )


def _best_training(examples: Examples, rng: int) -> tuple[Training, HeldOut]:
    local = Training(examples, SHARP if _is_sandwiched(examples) else LOCAL, rng)
    broad = Training(examples, BROAD, rng)
    held_out = local.held_out()
    assert held_out is not None
    has_many = examples.strokes.max() >= MANY_STROKES * examples.n_classes
    may_gain = held_out.loss > NEGLIGIBLE and (has_many or _texture_tells(examples))
    better = broad.held_out((1 - BROAD_GAIN) * held_out.loss) if may_gain else None
    return (broad, better) if better else (local, held_out)


def _texture_tells(examples: Examples) -> bool:
    shares = explained(examples.features[examples.marked], examples.classes, examples.weights)
    is_texture = np.array([kind == "texture" for level in examples.pyramid.kinds for kind in level])
    return bool(shares[is_texture].max() > TELLING * shares.max())


def _is_sandwiched(examples: Examples) -> bool:
    """Whether brightness alone tells the classes apart, and one lies between two appearances of another.

    Smoothing would then draw a false rim of it wherever those two meet.
    """
    count, ranks = examples.n_classes, examples.planes("pixel", 0)[examples.marked, 0].argsort().argsort()
    cells = ranks * SHADES // len(ranks) * count + examples.classes
    shares = np.bincount(cells, examples.weights, SHADES * count).reshape(SHADES, count)
    owners = shares[shares.any(axis=1)].argmax(axis=1)
    return bool(shares.max(axis=1).sum() > PURE and np.count_nonzero(np.diff(owners)) >= count)


def _adopted(split: Split, examples: Examples) -> Fit:
    fit = split.fit
    supervision = Supervision(split.order, examples.confusion(split.found))
    explanation = f"The seeds agree with the classes found without them. {fit.details['explanation']}"
    parameters = {"classifier": "unsupervised"} | fit.parameters
    return replace(
        fit,
        parameters=parameters,
        details=fit.details | {"explanation": explanation},
        supervision=supervision,
    )
