"""Learning from several images, and judging a model on images that it has not seen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.seeded.examples import Examples
from bayesmorph.methods.seeded.training import FOLDS, Training, balanced, folds_of

# The next image will differ as these do from each other. So the marks' brightness and contrast are jittered,
# by a multiple of how much each class's mean varies between the images, and up to a share of their deviation.
JITTER, MOST_JITTER = 1.5, 0.4
MIXTURE_STEPS = 20
TINY = 1e-6  # keeps a variance or a weight above 0


def joined(parts: Sequence[Examples], rng: int) -> Examples:
    """Return the examples of several images as one. They must share their pyramid and their classes."""
    strokes = []
    strokes_before = 0
    for part in parts:
        strokes.append(strokes_before + part.strokes)
        strokes_before += part.strokes.max() + 1
    examples = Examples(
        parts[0].pyramid,
        np.vstack([part.marked for part in parts]),
        np.concatenate([part.classes for part in parts]),
        np.concatenate(strokes),
        # A mark says less about another image than about its own.
        max(sum(part.spots for part in parts) // min(len(parts), FOLDS), 1),
        np.vstack([part.unmarked for part in parts]),
    )
    images = np.repeat(np.arange(len(parts)), [len(part.classes) for part in parts])
    return _jittered(examples, images, np.random.default_rng(rng))


def _jittered(examples: Examples, images: Array, rng: np.random.Generator) -> Examples:
    """Return the examples with a random offset on each mark's brightness, and one on its log energies."""
    planes = examples.pyramid.planes
    is_brightness = np.array([plane.kind in ("pixel", "value") and plane.band == 0 for plane in planes])
    is_energy = np.array([plane.kind == "texture" for plane in planes])
    marked = examples.marked.copy()
    for columns in is_brightness, is_energy:
        levels = examples.marked[:, columns].mean(axis=1)
        variances = []
        for class_ in range(examples.n_classes):
            own = examples.classes == class_
            _, groups, sizes = np.unique(images[own], return_inverse=True, return_counts=True)
            variances.append(np.var(np.bincount(groups, levels[own]) / sizes))
        most = MOST_JITTER * examples.unmarked[:, columns.argmax()].std()
        deviation = min(JITTER * np.sqrt(np.mean(variances)), most)
        marked[:, columns] += rng.normal(0, deviation, (len(marked), 1))
    return replace(examples, jittered=marked)


def folds_by_image(ids: Sequence[Array]) -> Array:
    """Return the fold that leaves out each mark with its image, or -1 if no other fold has its id."""
    folds = np.repeat(np.arange(len(ids)) % FOLDS, [len(own) for own in ids])
    return np.where(folds_of(folds, np.concatenate(ids)) >= 0, folds, -1)


def accuracy_left_out(examples: Examples, folds: Array, rng: int) -> float:
    """Return the mean over the classes of the share of their marks that are right when left out."""
    # A choice hangs on a small difference in this, so the networks are trained in full.
    is_right = Training(examples, False, rng).held_out(folds, effort=1) == examples.classes
    return float(balanced(examples.classes[folds >= 0]) @ is_right[folds >= 0])


def likelihoods_left_out(samples: Sequence[Array], classes: int) -> Array:
    """Return the mean log density of each image's sample of one band, under a mixture fitted to the others.

    The mixture's weights are fitted to each image anew, since images may hold more or less of each class.
    """
    logs = np.empty(len(samples))
    for fold in range(min(FOLDS, len(samples))):
        others = np.concatenate([own for at, own in enumerate(samples) if at % FOLDS != fold])
        low, high = np.quantile(others, [0.01, 0.99])
        means = low + (high - low) * (np.arange(classes) + 0.5) / classes
        variance = others.var() / classes**2 + TINY
        weights = np.ones(classes)
        for _ in range(MIXTURE_STEPS):
            members, _ = _memberships(others, means, variance, weights)
            weights = members.mean(axis=1)
            means = members @ others / (members.sum(axis=1) + TINY)
            variance = np.sum(members * np.square(others - means[:, None])) / len(others) + TINY

        for at in range(fold, len(samples), FOLDS):
            weights = np.ones(classes)
            for _ in range(MIXTURE_STEPS):
                members, logs[at] = _memberships(samples[at], means, variance, weights)
                weights = members.mean(axis=1)
    return logs


def _memberships(values: Array, means: Array, variance: float, weights: Array) -> tuple[Array, float]:
    """Return a mixture's E step: the (classes, n) memberships, and the mean log density up to a constant."""
    logs = np.log(weights + TINY)[:, None] - np.square(values - means[:, None]) / (2 * variance)
    greatest = logs.max(axis=0)
    densities = np.exp(logs - greatest)
    totals = densities.sum(axis=0)
    return densities / totals, float(np.mean(greatest + np.log(totals)) - np.log(variance) / 2)
