"""Reading a classifier's scores, and the predictor that saved models of format 1 hold for them."""

from dataclasses import dataclass

import numpy as np

from bayesmorph.core.image import Image, Window
from bayesmorph.core.sample import used_pixels
from bayesmorph.core.tiles import Tiling
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.regions import log_evidence
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.field import Field
from bayesmorph.methods.shared.field_predictor import field_tile
from bayesmorph.methods.shared.potts import normalised
from bayesmorph.methods.shared.predictor import Predictor

SAMPLED_PIXELS = 4096
FLOOR = 0.02  # a classifier's zero is not certainty
CALIBRATION = 0.85  # the sweeps bring some of a pixel's own evidence back through its neighbours


@dataclass(frozen=True, eq=False)
class Scores:
    """How to read the bands. `full_scale` is certainty in a lone band of probabilities."""

    logits: bool
    full_scale: float

    def check(self, image: Image) -> Array:
        """Refuse an image that cannot hold probabilities. Returns the flat places of some used pixels."""
        sample = used_pixels(image, SAMPLED_PIXELS)
        if not self.logits and len(sample.places):
            self._check_probabilities(sample.values)
        return sample.places

    def _check_probabilities(self, values: Array) -> None:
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


@dataclass(frozen=True, eq=False)
class ScorePredictor(Predictor):
    """The scores as evidence for a Potts field of nearest neighbours. No method fits one."""

    scores: Scores
    trust: float
    offsets: Array
    field: Field

    def tiling(self, image: Image) -> Tiling:
        classes, halo = len(self.offsets), self.field.halo
        return Tiling(halo, pixels=field_tile(classes, classes, halo[0]))

    def adapted(self, image: Image) -> "ScorePredictor":
        self.scores.check(image)
        return self

    def _evidence(self, window: Window) -> Array:
        evidence = self.scores.read(window)
        log_evidence(evidence, self.scores.logits, FLOOR, self.trust, self.offsets.astype(np.float32))
        return evidence

    def label(self, window: Window, out: Array) -> None:
        self.field.solve(self._evidence(window), None, window, window.core, out)

    def probabilities(self, window: Window) -> Array:
        evidence = self._evidence(window)
        return normalised(
            self.field.posterior(evidence, None, window, window.core)[1] * np.float32(CALIBRATION)
        )
