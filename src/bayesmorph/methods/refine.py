"""A classifier's probabilities as the evidence of a hidden Potts field."""

import numpy as np

from bayesmorph.fitting.contract import Fit
from bayesmorph.grid.image import Image
from bayesmorph.grid.points import pad
from bayesmorph.grid.sample import draw_patches, sample_pixels, spread
from bayesmorph.kernels.compiler import Array
from bayesmorph.predictors.scores import ScorePredictor, Scores
from bayesmorph.stats.field import Field, estimate_beta
from bayesmorph.stats.potts import normalised

# The probabilities include each class's share, and the neighbours speak for it again. Taking all of it out
# would let a very rare class grow unchecked.
SHARE_REMOVED = 0.5
SWEEPS = 4
MOST_BETA = 0.7
TRUSTS = np.geomspace(0.1, 4, 12)
ROUNDS = 3
STEADY = 0.05  # the share by which the last round may still move the trust


def _estimate_trust(tempered: Array, prior: Array) -> float:
    """Which of the probabilities at each of `TRUSTS` the neighbours' labels, as a `prior`, predict best."""
    ratios = tempered / tempered.mean(axis=2, keepdims=True)
    fits = np.log((prior * ratios).sum(axis=1)).mean(axis=1)
    # A weighted mean, not the best one: rounding the scores must not make the estimate jump.
    weights = np.exp(200 * (fits - fits.max()))
    return float(np.exp(weights @ np.log(TRUSTS) / weights.sum()))


def fit_scores(image: Image, logits: bool, full_scale: float | None, strength: float) -> Fit:
    found, classes, ndim = sample_pixels(image, 4096), max(2, image.n_bands), image.ndim
    if image.n_bands == 1 and found.values.dtype.kind in "iu" and not logits and full_scale is None:
        raise ValueError(
            "integers in one band need full_scale (--full-scale), the value of certainty, such as 100 or 255"
        )
    scores = Scores(logits, full_scale or 1.0)
    scores.check(found.values)
    if not strength:
        # The smallest β keeps the finest differences between the scores.
        return Fit(
            ScorePredictor(scores, 1.0, np.zeros(classes), Field(ndim, 0.0, 0)),
            classes,
            0,
            True,
            {"beta": 0.0, "trust": 1.0},
        )
    window = draw_patches(image, found.places, 48_000, 32).window
    read, used, even = scores.read(window), np.flatnonzero(window.used), np.zeros(classes)
    subsample = used[spread(max(512, 32_768 // classes), len(used))]
    subsampled = pad(read.take(subsample, axis=1))
    tempered = np.exp(
        [scores.evidence(subsampled.copy(), trust, even)[:, : len(subsample)] for trust in TRUSTS]
    )
    trust, beta, ids = 1.0, 0.5, np.empty(window.shape, np.uint8)
    for _ in range(ROUNDS):
        before = trust
        shares = np.exp(scores.evidence(subsampled.copy(), trust, even)[:, : len(subsample)]).mean(
            axis=1, dtype=float
        )
        offsets = -SHARE_REMOVED * np.log(shares)
        Field(ndim, beta, SWEEPS).solve(
            scores.evidence(read.copy(), trust, offsets), None, window, window.core, ids
        )
        beta = max(beta, estimate_beta(ids, classes, ndim, MOST_BETA))
        trust = _estimate_trust(
            tempered, normalised(Field(ndim, beta, SWEEPS).log_prior(ids, classes, subsample))
        )
    predictor = ScorePredictor(scores, trust, offsets, Field(ndim, beta * strength, SWEEPS))
    explanation = (
        f"Raised the probabilities to the power {trust:.2f}, "
        f"and gave neighbours a weight of {beta * strength:.2f}."
    )
    return Fit(
        predictor,
        classes,
        ROUNDS,
        abs(trust / before - 1) < STEADY,
        {"beta": beta * strength, "trust": trust, "sweeps": SWEEPS},
        {"explanation": explanation},
    )
