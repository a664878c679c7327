"""What the summary says about the default's model, and about its doubts."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bayesmorph.methods.auto.candidates import Candidate
from bayesmorph.methods.auto.choice import CLEAR_GAIN, NO_CLASSES, PRICE, Choice
from bayesmorph.methods.auto.fitted import Fitted
from bayesmorph.methods.auto.settings import AutoSettings
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.auto.texture import TextureCandidate
from bayesmorph.methods.auto.texture_predictor import TexturePredictor
from bayesmorph.methods.shared.contract import Fit
from bayesmorph.methods.shared.features import Step
from bayesmorph.methods.shared.separation import VALLEY

CLOSE = 2 * PRICE  # a candidate that scores this near the winner is worth a mention,
DIFFERENT = 0.5  # if the mean overlap (IoU) of their classes is less than this

_BY = {
    "root": "the root of the values",
    "whitened": "the whitened bands",
    "hue": "colour without brightness",
    "mixture": "the tail of the values",
    "unblurred": "single pixels",
}


def as_fit(fitted: Fitted, settings: AutoSettings, sites: Sites, choice: Choice | None = None) -> Fit:
    """Return the fit of a model, which came out of a `choice` unless it had no rival."""
    if sites.is_logged:
        fitted = replace(fitted, recipe=replace(fitted.recipe, stabilise="log"))
    explanation = _explanation(fitted)
    scores = []
    if choice is not None:
        scores = [_row(candidate, score) for candidate, score in choice.scores]
        if fitted.separation is choice.winner.clusters.separation:
            explanation += _runner_up(choice, sites)
    notes = fitted.notes
    if _has_too_many_classes(fitted):
        doubt = f"the image may hold fewer than {fitted.classes} classes: nothing parts two of them"
        notes = (*notes, doubt)
    return Fit(
        fitted.predictor,
        fitted.classes,
        fitted.iterations,
        fitted.converged,
        _parameters(fitted, settings),
        {"model_scores": scores, "explanation": explanation},
        fitted.labelled,
        notes=notes,
    )


def _has_too_many_classes(fitted: Fitted) -> bool:
    """Return whether the classes are parts of one peak, or one is only the edge between constant ones."""
    separation = fitted.separation
    if separation is None:
        return False
    if fitted.is_doubtful or separation.cuts_a_peak:
        return True
    is_one_peak = separation.gain < -2 * PRICE and not any(separation.valleys)
    are_others_clear = fitted.is_constant and separation.gain > CLEAR_GAIN
    return min(separation.valleys) < VALLEY / 2 and (is_one_peak or are_others_clear)


def _parameters(fitted: Fitted, settings: AutoSettings) -> dict[str, Any]:
    """Return the settings of `Auto` that give the model again, and any transform that the user gave."""
    model = fitted.predictor
    if isinstance(model, TexturePredictor):
        features = model.brightness
        found: dict[str, Any] = {"texture": True, "stabilise": "none", "shading": "none"}
    else:
        features = model.features
        outliers: bool | str = False
        if model.outliers is not None:
            outliers = True if model.outliers.height else "clipped"
        found = {
            "texture": False,
            **vars(fitted.recipe),
            "noise": "white" if fitted.is_white else "correlated",
            "constant": fitted.is_constant,
            "covariance": "shared" if fitted.is_shared else "separate",
            "outliers": outliers,
            "smoothing": model.smoothing,
            "rims": model.rims,
            "beta": model.field.beta,
            "sweeps": model.field.sweeps,
        }
    if settings.components is not None:
        found["components"] = settings.components
    if any(isinstance(step, Step) for step in features.steps):
        found["transform"] = [str(step) for step in features.steps]
    return found


def _explanation(fitted: Fitted) -> str:
    """Return the sentence that is printed under the table."""
    model = fitted.predictor
    found = "Found 1 class" if fitted.classes == 1 else f"Found {fitted.classes} classes"
    if isinstance(model, TexturePredictor):
        return f"{found} by texture: their grain, direction or local energy."
    steps = []
    if fitted.recipe.stabilise != "none":
        steps.append(f"took a {fitted.recipe.stabilise} of the values")
    if fitted.recipe.bands == "hue":
        steps.append("used the colour without the brightness")
    if model.outliers is not None:
        steps.append("levelled outliers")
    if model.shading is not None:
        steps.append(f"removed {model.shading.kind} shading")
    if model.smoothing:
        steps.append(f"smoothed by {model.smoothing:.1f} pixels")
    if model.rims:
        steps.append("dissolved false rims")
    done = f"gave neighbours a weight of {model.field.beta:.2f}"
    if steps:
        done = f"{', '.join(steps)} and {done}"
    spread = "the same spread" if fitted.is_shared else "their own spreads"
    noise = "independent" if fitted.is_white else "correlated"
    return f"{found} by their values, with {spread} and {noise} noise; {done}."


def _row(candidate: Candidate | TextureCandidate, score: float) -> dict[str, Any]:
    separation = candidate.clusters.separation
    parts = ["texture"] if isinstance(candidate, TextureCandidate) else candidate.recipe.parts
    valley = sum(separation.valleys) / len(separation.valleys)
    return {"parts": parts, "gain": separation.gain, "valley": valley, "merit": score}


def _runner_up(choice: Choice, sites: Sites) -> str:
    """Return a sentence on the best quite different candidate that came close, or nothing."""
    least = dict(choice.scores)[choice.winner] - CLOSE
    for rival, score in sorted(choice.scores, key=lambda scored: -scored[1]):
        if rival is choice.winner or score < least or score == NO_CLASSES:
            continue
        if isinstance(rival, TextureCandidate):
            return " Classes by texture came close; to get them, set texture=True."
        if isinstance(choice.winner, TextureCandidate) or _overlap(rival, choice.winner) < DIFFERENT:
            return f" Classes by {_described(rival)} came close; to get them, set {_settings(rival, sites)}."
    return ""


def _overlap(first: Candidate, second: Candidate) -> float:
    """Return the mean IoU of each class of one candidate with the most similar class of another."""
    classes = len(first.clusters.centres)
    pairs = first.clusters.ids.astype(np.intp) * classes + second.clusters.ids
    both = np.bincount(pairs, minlength=classes**2).reshape(classes, classes)
    either = both.sum(axis=0) + both.sum(axis=1, keepdims=True) - both
    return float((both / np.maximum(either, 1)).max(axis=1).mean())


def _described(candidate: Candidate) -> str:
    recipe = candidate.recipe
    named = [_BY[part] for part in (recipe.bands, recipe.stabilise, recipe.clustering) if part in _BY]
    values = named[0] if named else "the plain values"
    return values if recipe.shading == "none" else f"{values} without {recipe.shading} shading"


def _settings(candidate: Candidate, sites: Sites) -> str:
    """Return the settings that leave only this candidate."""
    fixed = asdict(candidate.recipe)
    del fixed["shading_is_gain"]
    if sites.measured.features.steps:
        del fixed["stabilise"]
    if len(sites.measured.points) == 1:
        del fixed["bands"]
    return ", ".join(["texture=False", *(f"{name}={value!r}" for name, value in fixed.items())])
