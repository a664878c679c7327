"""What the methods of `clean` share: the way from a map's codes to ids and back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from bayesmorph.grid.codes import encode, look_up, representable
from bayesmorph.grid.image import Image, Window
from bayesmorph.grid.tiles import Tiling
from bayesmorph.kernels.compiler import Array
from bayesmorph.predictors.base import Predictor


class Restorer(Protocol):
    """A local function from noisy ids to ids. A window may hold more `classes` than the sample did."""

    def tiling(self, image: Image) -> Tiling: ...

    def restore(self, ids: Array, classes: int, window: Window, out: Array) -> None: ...

    def restore_pair(self, window: Window, pair: Array, out: Array) -> bool:
        """A short cut for an unmasked window of just two codes. Says whether it applied."""
        return False

    def posterior(self, ids: Array, classes: int, window: Window) -> Array: ...


def unprotected(window: Window, protect: Array) -> Array | None:
    """A protected pixel is left out like a masked one: it neither changes nor votes."""
    if not len(protect):
        return window.valid
    # For a few codes, "sort" only compares, which is far quicker than NumPy's default of a table.
    free: Array = np.isin(window.values[0], protect, invert=True, kind="sort")
    return free if window.valid is None else free & window.valid


@dataclass(frozen=True, eq=False)
class MapPredictor(Predictor):
    """A restorer as a predictor. Its labels are the map's own codes, and unused pixels keep theirs."""

    restorer: Restorer
    codes: Array
    protect: Array

    def tiling(self, image: Image) -> Tiling:
        return self.restorer.tiling(image)

    def label(self, window: Window, out: Array) -> None:
        values, valid = window.values[0], unprotected(window, self.protect)
        if valid is None and len(self.codes) == 2 and self.restorer.restore_pair(window, self.codes, out):
            return
        ids, codes = encode(values, valid, self.codes)
        if len(codes) > len(self.codes) + 1:
            # Codes that the sample missed must rank alike in every tile, in case they tie.
            ids, codes = encode(values, valid, self.knowing(np.sort(codes)).codes)
        restored = np.empty(out.shape, ids.dtype)
        self.restorer.restore(ids, len(codes), window, restored)
        look_up(restored, np.concatenate([np.zeros(1, codes.dtype), codes]), out)
        if valid is not None:
            np.copyto(out, values[window.core], where=~valid[window.core])

    def adapted(self, image: Image) -> "MapPredictor":
        codes, protect = (representable(list(each), image.data.dtype) for each in (self.codes, self.protect))
        if len(codes) < len(self.codes):
            raise ValueError(f"a map of {codes.dtype} cannot hold the model's codes {self.codes.tolist()}")
        return replace(self, codes=codes, protect=protect)

    def covering(self, labels: Sequence[Any]) -> tuple["MapPredictor", list[Any]]:
        predictor = self.knowing(np.array(labels, self.codes.dtype))
        return predictor, predictor.codes.tolist()

    def knowing(self, codes: Array) -> "MapPredictor":
        """The same predictor, with an id for each of `codes`."""
        return replace(self, codes=encode(codes, None, self.codes)[1])

    def probabilities(self, window: Window) -> Array:
        ids, codes = encode(window.values[0], unprotected(window, self.protect), self.codes)
        posterior = self.restorer.posterior(ids, len(codes), window)
        fixed = ids[window.core] == 0
        posterior[:, fixed] = window.values[0][window.core][fixed] == codes[:, None]
        return posterior
