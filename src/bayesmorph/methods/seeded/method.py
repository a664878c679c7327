"""Learn the classes from strokes, and take the unsupervised split instead where they bear it out."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesmorph.fitting.contract import Fit, Measurements, Supervision
from bayesmorph.fitting.seeds import Seeds
from bayesmorph.methods.seeded.examples import Examples
from bayesmorph.methods.seeded.split import Split, is_promising
from bayesmorph.methods.seeded.training import BROAD, LOCAL, SHARP, HeldOut, Training, explained
from bayesmorph.predictors.network import NetworkPredictor
from bayesmorph.stats.regions import RegionPrior

# Of held-out loss. A few strokes favour broad features by chance, and hide how those blur the edges.
BROAD_GAIN, NEGLIGIBLE = 0.3, 0.1
MANY_STROKES = 12  # of a class: enough to learn its surroundings from
TELLING = 0.85  # of the variance that the best feature explains
SHADES, PURE = 48, 0.97  # ranges of brightness, and the share of marks that agree with the rest of theirs
# The network has seen the surroundings already, so the prior only removes doubtful specks.
# Its `nats` undo the doubt that the network is trained with.
PRIOR = RegionPrior(near=0.25, sweeps=1, nats=4.5)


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
