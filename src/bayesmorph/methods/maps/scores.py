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
ROUNDING = 1.001  # a stored probability may exceed certainty by this factor


@stored("score_scale")
@dataclass(frozen=True, eq=False)
class Scores:
    """How to read the bands. `full_scale` is certainty in a lone band of probabilities."""

    logits: bool
    full_scale: Annotated[float, Number(1e-30, FINITE)]

    @classmethod
    def of(cls, image: Image, logits: bool, full_scale: float | None) -> "Scores":
        """Return how to read an image, given the user's keywords, or refuse those."""
        if full_scale is None:
            is_whole = image.packing is None and image.data.dtype.kind in "iu"
            if is_whole and image.n_bands == 1 and not logits:
                raise ValueError(
                    "integers in one band need full_scale (--full-scale), the value of certainty, "
                    "such as 100 or 255"
                )
            return cls(logits, 1.0)
        if logits:
            raise ValueError("logits have no full_scale (--full-scale); give only one of the two")
        highest = used_pixels(image, SAMPLED_PIXELS).values.max(initial=0)
        if highest > ROUNDING * full_scale:
            raise ValueError(
                f"full_scale (--full-scale) is {full_scale:g}, but there is a value of {highest:g}"
            )
        return cls(logits, full_scale)

    def check(self, image: Image) -> Array:
        """Refuse an image that cannot hold probabilities. Return the flat places of some used pixels."""
        sample = used_pixels(image, SAMPLED_PIXELS)
        if self.logits or not len(sample.places) or self._are_probabilities(sample.values):
            return sample.places
        advice = "for logits give logits=True (--logits)"
        if image.n_bands == 1:
            advice += ", or give the value of certainty as full_scale (--full-scale)"
        low, high = sample.values.min(), sample.values.max()
        raise ValueError(f"values from {low:g} to {high:g} are not probabilities; {advice}")

    def _are_probabilities(self, values: Array) -> bool:
        high = float(values.max())
        if values.min() < (1 - ROUNDING) * max(high, 1e-30):
            return False
        if len(values) == 1:
            return high <= ROUNDING * self.full_scale
        if high <= ROUNDING or values.dtype.kind != "f":  # votes, or an independent score for each class
            return True
        # On any other scale, the pixels' sums are alike.
        least, most = np.quantile(values.sum(axis=0, dtype=float), [0.25, 0.99])
        return bool(least <= 0 or most <= 1.25 * least)

    def read(self, window: Window) -> Array:
        """Return a window's scores as padded float32 (classes, n)."""
        bands = len(window.values)
        gain = np.full(bands, 1 if self.logits else 1 / self.full_scale)
        scores = Features((), np.zeros(bands), gain, np.zeros(bands))(window)
        if bands > 1:
            return scores
        return np.vstack([np.zeros_like(scores) if self.logits else 1 - scores, scores])
