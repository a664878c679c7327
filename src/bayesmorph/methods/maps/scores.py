"""Reading a classifier's scores."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from bayesmorph.core.image import Image, Window
from bayesmorph.core.sample import used_pixels
from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.shared.features import Features
from bayesmorph.methods.shared.schema import FINITE, Number, stored

SAMPLED_PIXELS = 4096
FLOOR = 0.02  # a classifier's zero is not certainty


@stored("score_scale")
@dataclass(frozen=True, eq=False)
class Scores:
    """How to read the bands. `full_scale` is certainty in a lone band of probabilities."""

    logits: bool
    full_scale: Annotated[float, Number(1e-30, FINITE)]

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
