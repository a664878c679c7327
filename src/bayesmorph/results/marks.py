"""The user's own marks, laid over whatever a predictor makes of those pixels."""

from dataclasses import dataclass

import numpy as np

from bayesmorph.grid.image import Window
from bayesmorph.grid.tiles import Fill
from bayesmorph.kernels.compiler import Array


@dataclass(frozen=True, eq=False)
class Marked:
    """Fills a window as `fill` does, except where it has seeds.

    There it writes their codes; or, given the `codes` that `fill` gives the probabilities of, certainty.
    """

    fill: Fill
    codes: Array | None = None

    def __call__(self, window: Window, out: Array) -> None:
        assert window.seeds is not None
        self.fill(window, out)
        drawn = window.seeds[window.core]
        marked = drawn > 0
        if window.valid is not None:
            marked &= window.valid[window.core]
        at = np.unravel_index(np.flatnonzero(marked), marked.shape)
        out[at] = drawn[at] if self.codes is None else np.equal.outer(drawn[at], self.codes)
