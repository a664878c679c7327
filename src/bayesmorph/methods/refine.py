"""A classifier's probabilities as the evidence of a hidden Potts field."""

from dataclasses import dataclass

import numpy as np

from bayesmorph.grid.image import Image, Window
from bayesmorph.grid.sample import draw_patches, spread, survey
from bayesmorph.grid.tiles import Reach
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.scores import log_evidence
from bayesmorph.methods.base import Fit
from bayesmorph.methods.fields import field_tile
from bayesmorph.models.features import Features, pad
from bayesmorph.models.field import Field, estimate_beta
from bayesmorph.models.potts import normalised

FLOOR = 0.02  # a classifier's zero is not certainty
# The probabilities include each class's share, and the neighbours speak for it again. Taking all of it out
# would let a very rare class grow unchecked.
SHARE_REMOVED = 0.5
CALIBRATION = 0.85  # as `Field.probabilities` does
SWEEPS = 4
MOST_BETA = 0.7
TRUSTS = np.geomspace(0.1, 4, 12)
ROUNDS = 3
STEADY = 0.05  # the share by which the last round may still move the trust


@dataclass(frozen=True, eq=False)
class Scores:
    """How to read the bands. `full_scale` is certainty in a lone band of probabilities."""

    logits: bool
    full_scale: float

    def check(self, values: Array) -> None:
        """Refuse a (bands, n) sample that cannot be probabilities."""
        if self.logits:
            return
        low, high = float(values.min()), float(values.max())
        if len(values) == 1:
            is_odd = high > 1.001 * self.full_scale
        else:
            # Independent scores of 0 to 1 for each class are fine; larger ones must add up alike.
            least, most = np.quantile(values.sum(axis=0, dtype=float), [0.25, 0.99])
            is_odd = high > 1.001 and least > 0 and most > 1.25 * least and values.dtype.kind == "f"
        if is_odd or low < -1e-3 * max(high, 1e-30):
            scale = (
                ", or give the value of certainty as full_scale (--full-scale)" if len(values) == 1 else ""
            )
            raise ValueError(
                f"values from {low:g} to {high:g} are not probabilities; "
                f"for logits give logits=True (--logits){scale}"
            )

    def read(self, window: Window) -> Array:
        """As float32 (classes, n)."""
        bands = len(window.values)
        gain = np.full(bands, 1 if self.logits else 1 / self.full_scale)
        scores = Features((), np.zeros(bands), gain, np.zeros(bands))(window)
        return (
            scores if bands > 1 else np.vstack([np.zeros_like(scores) if self.logits else 1 - scores, scores])
        )

    def evidence(self, scores: Array, trust: float, offsets: Array) -> Array:
        """What `read` gave, turned into log evidence in place."""
        log_evidence(scores, self.logits, FLOOR, trust, offsets.astype(np.float32))
        return scores


@dataclass(frozen=True, eq=False)
class ScoreRule:
    scores: Scores
    trust: float
    offsets: Array
    field: Field

    def reach(self, image: Image) -> Reach:
        classes, halo = len(self.offsets), self.field.halo
        return Reach(halo, pixels=field_tile(classes, classes, halo[0]))

    def _evidence(self, window: Window) -> Array:
        return self.scores.evidence(self.scores.read(window), self.trust, self.offsets)

    def label(self, window: Window, out: Array) -> None:
        self.field.solve(self._evidence(window), None, window, window.core, out)

    def probabilities(self, window: Window) -> Array:
        evidence = self._evidence(window)
        return normalised(
            self.field.posterior(evidence, None, window, window.core)[1] * np.float32(CALIBRATION)
        )


def _estimate_trust(tempered: Array, prior: Array) -> float:
    """Which of the probabilities at each of `TRUSTS` the neighbours' labels, as a `prior`, predict best."""
    ratios = tempered / tempered.mean(axis=2, keepdims=True)
    fits = np.log((prior * ratios).sum(axis=1)).mean(axis=1)
    # A weighted mean, not the best one: rounding the scores must not make the estimate jump.
    weights = np.exp(200 * (fits - fits.max()))
    return float(np.exp(weights @ np.log(TRUSTS) / weights.sum()))


def fit_scores(image: Image, logits: bool, full_scale: float | None, strength: float) -> Fit:
    found, classes, ndim = survey(image, 4096), max(2, image.n_bands), image.ndim
    if image.n_bands == 1 and found.values.dtype.kind in "iu" and not logits and full_scale is None:
        raise ValueError(
            "integers in one band need full_scale (--full-scale), the value of certainty, such as 100 or 255"
        )
    scores = Scores(logits, full_scale or 1.0)
    scores.check(found.values)
    if not strength:
        # The smallest β keeps the finest differences between the scores.
        return Fit(
            ScoreRule(scores, 1.0, np.zeros(classes), Field(ndim, 0.0, 0)),
            classes,
            0,
            True,
            {"beta": 0.0, "trust": 1.0},
        )
    window = draw_patches(image, found.places, 48_000, 32).window
    read, used, even = scores.read(window), np.flatnonzero(window.used), np.zeros(classes)
    probes = used[spread(max(512, 32_768 // classes), len(used))]
    probed = pad(read.take(probes, axis=1))
    tempered = np.exp([scores.evidence(probed.copy(), trust, even)[:, : len(probes)] for trust in TRUSTS])
    trust, beta, ids = 1.0, 0.5, np.empty(window.shape, np.uint8)
    for _ in range(ROUNDS):
        before = trust
        shares = np.exp(scores.evidence(probed.copy(), trust, even)[:, : len(probes)]).mean(
            axis=1, dtype=float
        )
        offsets = -SHARE_REMOVED * np.log(shares)
        Field(ndim, beta, SWEEPS).solve(
            scores.evidence(read.copy(), trust, offsets), None, window, window.core, ids
        )
        beta = max(beta, estimate_beta(ids, classes, ndim, MOST_BETA))
        trust = _estimate_trust(
            tempered, normalised(Field(ndim, beta, SWEEPS).log_prior(ids, classes, probes))
        )
    rule = ScoreRule(scores, trust, offsets, Field(ndim, beta * strength, SWEEPS))
    explanation = (
        f"Raised the probabilities to the power {trust:.2f}, "
        f"and gave neighbours a weight of {beta * strength:.2f}."
    )
    return Fit(
        rule,
        classes,
        ROUNDS,
        abs(trust / before - 1) < STEADY,
        {"beta": beta * strength, "trust": trust, "sweeps": SWEEPS},
        {"explanation": explanation},
    )
