"""The default of `segment`, step by step."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto.background import find_background, noise_model, objects_model
from bayesmorph.methods.auto.border import BorderPredictor, constant_value
from bayesmorph.methods.auto.candidates import Candidate, Spaces
from bayesmorph.methods.auto.choice import CHANCE_GAIN, PRICE, RARE, Choice, choose
from bayesmorph.methods.auto.constant import constant_model
from bayesmorph.methods.auto.count import count_classes, count_textures
from bayesmorph.methods.auto.fitted import Fitted
from bayesmorph.methods.auto.levels import find_levels
from bayesmorph.methods.auto.potts import blurred_model, plain_model
from bayesmorph.methods.auto.report import as_fit
from bayesmorph.methods.auto.settings import AutoSettings
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.auto.texture import TextureCandidate
from bayesmorph.methods.seeded.atlas import fit_atlas
from bayesmorph.methods.seeded.method import fit_seeded
from bayesmorph.methods.shared.clusters import CLASS_VALLEY
from bayesmorph.methods.shared.contract import Fit, Measurements
from bayesmorph.methods.shared.preparation import constant_class_note
from bayesmorph.methods.shared.seeds import MOST_CLASSES
from bayesmorph.methods.shared.separation import VALLEY

LOST = 0.1  # a class that keeps less than this share of its sites in the fit was none
FEWEST = 0.003  # of the sites: a rarer class is looked for among all pixels
HALVED_GAUSSIAN = -0.5 * math.log(4 - 8 / math.pi)  # the gain of cutting one Gaussian at its mean


@dataclass(frozen=True, kw_only=True)
class Auto(AutoSettings):
    """`MeanField` with more parts. Each is chosen from the data unless it is set here.

    Parameters
    ----------
    texture
        Whether the classes differ in grain, direction or local energy, and not in their values. In a volume
        they do only if this is True. The settings from `noise` to `max_iterations` do not act on textures.
    stabilise
        A root or log of the values above the darkest, for noise that grows with them, such as speckle.
    bands
        The bands as they are, mixed so that their noise is equal and independent, or only their ratios.
    shading
        A smooth field under all classes: one quadratic ("broad"), or local ("medium", "fine").
    shading_is_gain
        Whether that field multiplies the values. Otherwise it is added to them.
    clustering
        How the classes are first found: by k-means, as a mixture with unequal shares, or without a blur.
    components
        How many principal components of the bands to keep.
    noise
        "white" gives each pixel's evidence its full weight, and implies `constant`. "correlated" gives it
        less, and rules `constant` out unless that is set.
    constant
        Whether the classes are constant but for noise, and so are fitted by mean-field EM.
    outliers
        Whether to level isolated extreme pixels. "clipped" only holds extreme values near the rest.
    smoothing
        The deviation, in pixels, of a Gaussian blur of the features.
    rims
        Whether to dissolve a thin band of a middle class where an edge between two others is blurred.
    covariance, beta, sweeps, max_iterations
        As for `MeanField`.
    """

    name: ClassVar[str] = "auto"

    def fit_segment(self, problem: Measurements) -> Fit:
        if problem.seeds is not None:
            default = None if self == Auto() else Auto().fit_segment
            return fit_seeded(problem, problem.seeds, self.fit_segment, default)
        if problem.image.priors is not None:
            return fit_atlas(problem, self, self.fit_segment)
        if problem.features.steps and self.stabilise not in (None, "none"):
            raise ValueError("stabilise and transform both change the values; give only one")
        sites = Sites.draw(problem, self)
        border = None
        if problem.n_classes not in (1, MOST_CLASSES):
            border = constant_value(sites)
        if border is None:
            return _fit(self, sites, problem.n_classes)
        inside = Sites.draw(problem.without(border), self)
        return _fit_with_border(self, inside, problem.n_classes, border)


def _fit(settings: AutoSettings, sites: Sites, asked: int | None) -> Fit:
    """Return the fit of the classes asked for. A count that is found is then treated as if given."""
    if settings.allows_plain_levels and asked != 1:
        levels = find_levels(sites, asked)
        if levels is not None:
            return as_fit(plain_model(settings, sites, levels), settings, sites)

    spaces = Spaces(sites.tamed())
    if asked is not None:
        return _fit_choice(settings, spaces, choose(settings, spaces, asked), is_expected=True)
    count, table = count_classes(settings, spaces)
    choice = choose(settings, spaces, max(count, 2))
    if isinstance(choice.winner, TextureCandidate):
        count, table = count_textures(choice.winner.sample)
        choice = choose(settings, spaces, max(count, 2))
    fit = _fit_choice(settings, spaces, choice, is_expected=count > 1)
    return replace(fit, details=fit.details | {"n_classes_scores": table})


def _fit_choice(settings: AutoSettings, spaces: Spaces, choice: Choice, is_expected: bool) -> Fit:
    """Return the fit of the chosen classes. Unless they are expected, it takes less to find only noise."""
    sites = spaces.sites
    winner = choice.winner
    if isinstance(winner, TextureCandidate):
        return as_fit(winner.fitted(), settings, sites, choice)

    classes = len(winner.clusters.centres)
    background = None
    if classes > 1 and not (is_expected and _shows_classes(winner)) and settings.covariance != "separate":
        background = find_background(settings, spaces)
    if background is not None:
        # A mixture that has found an expected class draws faint objects better, and rules out mere noise.
        gain = _gain_of_mixture(choice) if is_expected else 0.0
        fitted = objects_model(settings, sites, background, classes, takes_faint=gain < PRICE)
        if fitted is None and gain < CHANCE_GAIN:
            fitted = noise_model(settings, sites, background, is_expected)
        if fitted is not None:
            return as_fit(fitted, settings, sites, choice)
        choice = choice.won_by(_tail_of_noise(choice) or winner)

    fitted, choice = _with_every_class(settings, spaces, choice)
    if fitted is None:
        settings = replace(settings, constant=False)
        return _fit_choice(settings, spaces, choose(settings, spaces, classes), is_expected)
    fitted = replace(fitted, separation=choice.winner.clusters.separation, is_doubtful=background is not None)
    return as_fit(fitted, settings, sites, choice)


def _with_every_class(settings: AutoSettings, spaces: Spaces, choice: Choice) -> tuple[Fitted | None, Choice]:
    """Return the winner's model and the choice, or those of a rival if the winner loses a class in its fit.

    Such a class was only the sites' blur along the edges, and it may have hidden a rare one.
    """
    winner = choice.winner
    assert isinstance(winner, Candidate)
    fit_model = constant_model if choice.is_constant else blurred_model
    fitted = fit_model(settings, spaces.sites, winner)
    if fitted is None or fitted.kept > LOST:
        return fitted, choice
    for way in "mixture", "unblurred":
        (rival,) = spaces.candidates([replace(winner.recipe, clustering=way)], settings, fitted.classes)
        other = None if rival is winner else fit_model(settings, spaces.sites, rival)
        if other is not None and other.kept > LOST:
            return other, choice.won_by(rival)
    return fitted, choice


def _shows_classes(candidate: Candidate) -> bool:
    """Return whether a candidate's classes are common and clear enough to be judged from the sites alone."""
    separation = candidate.clusters.separation
    valley = max(separation.valleys)
    if separation.minority < RARE:
        return separation.minority > FEWEST and valley > CLASS_VALLEY
    return separation.gain > 2 * PRICE or valley > VALLEY


def _tail_of_noise(choice: Choice) -> Candidate | None:
    """Return the mixture of two constant classes, if it finds a tail where k-means has only halved noise.

    Two common classes flatten the peak that they form, so k-means gains more on them than on a Gaussian.
    """
    halves = choice.found_by("k-means")
    tail = choice.found_by("mixture")
    if not choice.is_constant or halves is None or tail is None or len(tail.clusters.centres) != 2:
        return None
    has_halved_noise = halves.clusters.separation.gain < HALVED_GAUSSIAN + CHANCE_GAIN
    return tail if has_halved_noise and tail.clusters.separation.minority > FEWEST else None


def _gain_of_mixture(choice: Choice) -> float:
    """Return what the mixture among the candidates gains over one Gaussian, or 0 if there is none."""
    mixture = choice.found_by("mixture")
    return 0.0 if mixture is None else mixture.clusters.separation.gain


def _fit_with_border(settings: AutoSettings, sites: Sites, asked: int | None, border: Array) -> Fit:
    """Return the fit of the `sites`, which leave out a constant `border`, with a class for that.

    The border is one of the classes asked for, unless that would merge two that plainly differ.
    """
    notes = [constant_class_note(border)]
    if asked is not None:
        if find_levels(sites, asked) or count_classes(settings, Spaces(sites.tamed()))[0] >= asked:
            notes.append(f"a constant region got a class beside the {asked} that were asked for")
        else:
            asked -= 1
    fit = _fit(settings, sites, asked)
    assert fit.labelled is not None
    values, ids = fit.labelled
    classes = fit.classes + 1
    border_values = np.tile(border[: len(values), None], len(ids))
    return replace(
        fit,
        predictor=BorderPredictor(classes, border, fit.predictor),
        classes=classes,
        labelled=(np.hstack([values, border_values]), np.append(ids, np.full_like(ids, classes))),
        details=fit.details | {"explanation": f"{fit.details['explanation']} One more is a constant region."},
        notes=(*fit.notes, *notes),
    )
