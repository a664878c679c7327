"""The fit of `refine`: how far to trust a classifier's scores, and how far to smooth them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bayesmorph.core.image import Image
from bayesmorph.core.sample import draw_patches, quantile, spread
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.maps import reach
from bayesmorph.methods.maps.diagnosis import LEVELS, Diagnosis
from bayesmorph.methods.maps.evidence import NATS, Evidence, Layout
from bayesmorph.methods.maps.reach import Reach
from bayesmorph.methods.maps.regions import RegionPrior, ScoresInRegions
from bayesmorph.methods.maps.scores import Scores
from bayesmorph.methods.shared.contract import Fit

TRUST_PIXELS = 1024
USUAL_TRUST = 0.7  # of a classifier that is calibrated or sure of itself: its small probabilities count too
SURE_PIXELS = 0.9  # the quantile of the pixels' log ratios that a shy classifier's power is judged by
POWERS = np.geomspace(0.1, 10, 9)


@dataclass(frozen=True, eq=False)
class ScoreSmoother:
    """What a sample says of a classifier's scores. `protected` has a flag for each class."""

    scores: Scores
    trust: float
    reach: Reach
    ndim: int
    protected: Array

    @property
    def near(self) -> float:
        return self.reach.near

    def fit(self, strength: float, handicaps: Array | None = None) -> Fit:
        prior = self.reach.prior(strength, handicaps)
        if not strength:  # the probabilities come back as they are
            prior = RegionPrior(0.0, nats=NATS / self.trust)
        parameters, weighing = reach.describe(prior)
        explanation = f"Raised the probabilities to the power {self.trust:.2f}, and {weighing}."
        predictor = ScoresInRegions(self.scores, self.trust, prior, self.ndim, self.protected)
        parameters = {"trust": self.trust, **parameters}
        return Fit(predictor, len(self.protected), 1, True, parameters, {"explanation": explanation})


def _filling_power(logs: Array) -> float:
    """Return the power at which even a shy classifier uses all the range of the evidence."""
    usual_range = float(quantile(np.ptp(logs, axis=0), SURE_PIXELS))
    return min(max(NATS / max(usual_range, 1e-9), USUAL_TRUST), POWERS[-1])


def _calibrating_power(logs: Array, accuracy: float) -> float:
    """Return the power at which a classifier with these log probabilities expects to have that accuracy."""
    odds = np.exp(np.multiply.outer(POWERS, logs - logs.max(axis=0), dtype=np.float32))
    expected = (1 / odds.sum(axis=1)).mean(axis=1)
    return math.exp(np.interp(accuracy, expected, np.log(POWERS)))


def score_smoother(image: Image, scores: Scores, protected: Array) -> ScoreSmoother:
    """Return what a sample of an image says of its scores."""
    places = scores.check(image)
    if not len(places):
        idle = Reach(0.0, NATS, np.zeros(1), faint_lines=False)
        return ScoreSmoother(scores, 1.0, idle, image.ndim, protected)
    window = draw_patches(image, places, *reach.SAMPLES[image.ndim]).window
    layout = Layout(window.shape, window.spacing, image.ndim, LEVELS)
    values = scores.read(window)
    used = np.flatnonzero(window.used)
    some = values.take(used[spread(TRUST_PIXELS, len(used))], axis=1)
    logs = some if scores.logits else np.log(np.maximum(some, 1e-37))

    trust = _filling_power(logs)
    evidence = Evidence.of_scores(layout, values, scores.logits, trust, window)
    diagnosis = Diagnosis(layout, evidence.ids, len(protected))
    # Where errors are even, neighbours that differ tell how often the classifier is right.
    even = reach.even_share(diagnosis)
    accuracy = math.sqrt(max(1 - diagnosis.variogram(1), 0))
    calibrated = USUAL_TRUST * _calibrating_power(logs, accuracy)
    # In steps of a tenth, so that rounding the scores seldom moves it.
    trust = math.exp(round(even * math.log(calibrated) + (1 - even) * math.log(trust), 1))
    handicaps = reach.handicaps(evidence, diagnosis)
    found = Reach.of(diagnosis, even, reach.RULE_FOR_SCORES, NATS / USUAL_TRUST, handicaps)
    return ScoreSmoother(scores, trust, replace(found, sweeps=2), image.ndim, protected)
