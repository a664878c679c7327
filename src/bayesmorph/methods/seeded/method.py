"""Learn the classes from strokes, and take the unsupervised split instead where they bear it out."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayesmorph.core.image import Image, Window, box_shape
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.seeded.at_hand import AtHand, is_small
from bayesmorph.methods.seeded.classifier import Classifier
from bayesmorph.methods.seeded.examples import (
    UNMARKED,
    Examples,
    choose_pyramid,
    measure_at,
    roughness_at_seeds,
    unmarked_places,
)
from bayesmorph.methods.seeded.pyramid import Level, Pyramid
from bayesmorph.methods.seeded.training import Training, balanced, folds_of
from bayesmorph.methods.shared import texture
from bayesmorph.methods.shared.contract import Fit, Measurements, Supervision
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.preparation import fit_freely
from bayesmorph.methods.shared.seeds import Seeds

Unsupervised = Callable[[Measurements], Fit]

# Halving an image halves the differences of white noise, which is 0.69 in their log, and enlarges an edge's.
WHITE = 0.5, 0.85
PLAIN = 0.92  # the accuracy on the marks of classes that differ in brightness
DETAILED = 0.87  # the overlap of a map with its blurred self, below which its edges matter
SURROUNDINGS_LEVEL = 4  # of the pyramid: a blur of 16 pixels, or the coarsest of a volume
SURROUNDINGS = 0.7  # the share of them that is taken off the brightness, to stand in for shading
SLACK = 0.05  # of accuracy on the marks: the split may be this far behind by chance
KMEANS_STEPS = 4  # few, since they start from the marks
LEAST_CORRECTION = 12  # wrong marks of one stroke; fewer may be noise, or its tip


def fit_seeded(
    problem: Measurements,
    seeds: Seeds,
    unsupervised: Unsupervised,
    default: Unsupervised | None = None,
) -> Fit:
    """Return the fit of a network to the seeds, or the `unsupervised` fit where that serves better.

    The split places edges in noise better than a few strokes can teach, and it removes shading. If the user
    has settings for it, the choice is made with the `default` one, so that they do not change the classifier.
    """
    image = problem.image
    unmarked = unmarked_places(image, problem.pixels.places, UNMARKED, problem.rng)
    pyramid = pyramid_for(problem, seeds)
    levels = pyramid(image.window()) if is_small(image, pyramid.tiling(image, len(seeds.codes))) else None
    examples = Examples.of(image, pyramid, seeds, unmarked, levels)
    has_atlas = image.priors is not None
    learned = fit_network(examples, has_atlas, problem.rng, levels)
    if has_atlas:
        return learned

    assert learned.supervision is not None
    accuracies = learned.supervision.accuracies()
    # A network that could not be tested counts as faultless.
    rival = 1.0 if None in accuracies else float(np.mean(np.array(accuracies)))
    # Finding the split takes longer than all the rest, so it is tried only where it may win.
    may_win = None in accuracies or _is_white_noise(examples) or _brightness_may_win(examples, rival)
    if not may_win:
        return learned
    split = _Split.of(problem, default or unsupervised, examples)
    if split is None or not split.is_borne_out(rival):
        return learned
    if default is not None:
        split = _Split.of(problem, unsupervised, examples)
    return learned if split is None else split.adopted()


def pyramid_for(problem: Measurements, seeds: Seeds) -> Pyramid:
    """Return the pyramid of features that suits one image and its seeds."""
    image, features = problem.image, problem.features
    roughness = roughness_at_seeds(image, features, seeds) if len(features.floor) > 1 else None
    return choose_pyramid(features, image.ndim, problem.pixels.values, (seeds.values, seeds.ids), roughness)


def fit_network(examples: Examples, has_atlas: bool, rng: int, levels: list[Level] | None = None) -> Fit:
    """Return the fit of a network to all the examples, with how it does on strokes that it has not seen."""
    training = Training(examples, not has_atlas, rng)
    at_hand = AtHand(levels, levels[0].shape) if levels else AtHand()
    predictor = Classifier(examples.pyramid, training.network(), has_atlas, at_hand)
    count = examples.n_classes
    folds = folds_of(examples.strokes, examples.classes)
    supervision = Supervision(np.arange(count), examples.confusion(training.held_out(folds)))
    details = {"explanation": f"Learned {count} classes from the seeds, by their values, shape and texture."}
    steps = training.trainer.steps
    return Fit(predictor, count, steps, True, {"classifier": "network"}, details, supervision=supervision)


def _is_white_noise(examples: Examples) -> bool:
    """Return whether most of the image is as rough as white noise, in its first band."""
    pyramid = examples.pyramid
    first = [plane.kind for plane in pyramid.planes].index("texture")
    directions = len(texture.directions(pyramid.ndim))
    finest, halved = np.hsplit(examples.unmarked[:, first : first + 2 * directions], 2)
    return bool(WHITE[0] < np.median(finest - halved) < WHITE[1])


def _brightness_may_win(examples: Examples, rival: float) -> bool:
    """Return whether brightness explains the marks, and either beats the network or shows fine detail."""
    pyramid = examples.pyramid
    columns = [at for at, plane in enumerate(pyramid.planes) if plane.kind == "value" and plane.band == 0]
    by_level = np.vstack([examples.marked[:, columns], examples.unmarked[:, columns]]).T
    sharp, soft, blurred = by_level[:3]
    surroundings = by_level[min(SURROUNDINGS_LEVEL, pyramid.levels - 1)]
    flattened = sharp - SURROUNDINGS * surroundings
    count = len(examples.classes)
    maps = [_clustered(values, examples.classes) for values in (sharp, soft, flattened)]
    accuracy = max(balanced(examples.classes) @ (found[:count] == examples.classes) for found in maps)
    if accuracy < PLAIN:
        return False

    fine, coarse = maps[0][count:], _clustered(blurred, examples.classes)[count:]
    shared = np.bincount(fine[fine == coarse], minlength=examples.n_classes)
    either = np.bincount(np.concatenate([fine, coarse]), minlength=examples.n_classes) - shared
    overlap = np.mean(shared / np.maximum(either, 1))
    # A mark that brightness misses counts twice against what sharper edges could gain.
    return bool(accuracy > rival + SLACK or overlap + 2 * (1 - accuracy) < DETAILED)


def _clustered(values: Array, classes: Array) -> Array:
    """Return the class of each value, by a few steps of k-means from those of the marks, which come first."""
    means = np.bincount(classes, values[: len(classes)]) / np.bincount(classes)
    unmarked = values[len(classes) :]
    for _ in range(KMEANS_STEPS):
        nearest = np.abs(unmarked - means[:, None]).argmin(axis=0)
        sizes = np.bincount(nearest, minlength=len(means))
        np.divide(np.bincount(nearest, unmarked, len(means)), sizes, out=means, where=sizes > 0)
    return np.asarray(np.abs(values - means[:, None]).argmin(axis=0))


def _ids_at(predictor: Predictor, image: Image, places: Array) -> Array:
    """Return the ids that a predictor gives to some flat places of an image."""

    def measure(window: Window, pixels: Array) -> Array:
        ids = np.empty(box_shape(window.core), np.uint8)
        predictor.label(window, ids)
        return np.asarray(ids[tuple(pixels - np.array(window.corner)[:, None])])

    return measure_at(image, places, predictor.tiling(image), measure).astype(int)


@dataclass(frozen=True, eq=False)
class _Split:
    """An unsupervised `fit`, which of the user's classes each of its own is, and so those of the marks."""

    fit: Fit
    order: Array
    found: Array
    examples: Examples

    @classmethod
    def of(cls, problem: Measurements, unsupervised: Unsupervised, examples: Examples) -> "_Split | None":
        """Return the split, or None unless most marks of each class lie in a class that is theirs alone."""
        assert problem.seeds is not None
        fit = fit_freely(problem, unsupervised)
        if fit is None:
            return None
        own = _ids_at(fit.predictor, problem.image, problem.seeds.places) - 1
        homes = examples.confusion(own).argmax(axis=1)
        if len(np.unique(homes)) < fit.classes:
            return None
        order = np.argsort(homes)
        return cls(fit, order, order[own], examples)

    def is_borne_out(self, rival: float) -> bool:
        """Return whether it does about as well on the marks as a network of that held-out accuracy."""
        classes, strokes = self.examples.classes, self.examples.strokes
        is_wrong = self.found != classes
        accuracy = 1 - balanced(classes) @ is_wrong
        # A stroke that it gets mostly wrong may be drawn just to mend that.
        wrong_marks = np.bincount(strokes, is_wrong)
        is_correction = wrong_marks >= np.maximum(LEAST_CORRECTION, np.bincount(strokes) / 2)
        return bool(accuracy >= rival - SLACK and not is_correction.any())

    def adopted(self) -> Fit:
        """Return the fit under the user's classes."""
        fit, examples = self.fit, self.examples
        # A class's only stroke gave it its name, and so cannot test it.
        can_test = folds_of(examples.strokes, examples.classes) >= 0
        explanation = f"The seeds agree with the classes found without them. {fit.details['explanation']}"
        return replace(
            fit,
            parameters={"classifier": "unsupervised"} | fit.parameters,
            details=fit.details | {"explanation": explanation},
            supervision=Supervision(self.order, examples.confusion(np.where(can_test, self.found, -1))),
        )
