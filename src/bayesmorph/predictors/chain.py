"""Labelling by a hidden Markov chain along a scan."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesmorph.features.transforms import Features
from bayesmorph.grid.image import Image, Window
from bayesmorph.grid.scans import Scan
from bayesmorph.grid.tiles import Tiling
from bayesmorph.kernels import chain
from bayesmorph.kernels.compiler import Array
from bayesmorph.predictors.base import Predictor
from bayesmorph.stats.chain import Chains, HiddenChain


@dataclass(frozen=True, eq=False)
class ChainPredictor(Predictor):
    """The most probable class of each pixel (MPM), from the mean of the posteriors of `scans` scans."""

    features: Features
    model: HiddenChain
    scan: Scan
    scans: int

    def tiling(self, image: Image) -> Tiling:
        z, y, x = (side - 1 if self.scans > 1 else 0 for side in self.scan.block)
        floats = max(image.n_bands, len(self.model.pairs))
        least = chain.LANES * math.prod(self.scan.block)
        return Tiling((z, y, x), self.scan.block, max(least, min(1 << 18, (1 << 23) // floats)))

    def _posteriors(self, window: Window) -> Iterator[tuple[Array, Array]]:
        """For each group of chains, the marginals and where in the window they belong."""
        points = self.features(window)
        for turn in range(self.scans):
            for places in replace(self.scan, turn=turn).lanes(window):
                yield self.model.posterior(Chains.along(places, points, window.valid)), places.reshape(-1)

    def label(self, window: Window, out: Array) -> None:
        if self.scans == 1:
            ids = np.empty(window.shape, np.uint8)
            for posterior, places in self._posteriors(window):
                chain.scatter_best(posterior, places, ids.reshape(-1))
            out[...] = ids[window.core]
        else:
            best, *others = self._summed(window)
            out[...] = 1
            for k, total in enumerate(others, 2):
                np.maximum(out, (total > best) * np.uint8(k), out=out)
                np.maximum(best, total, out=best)
        if window.valid is not None:
            out *= window.valid[window.core]

    def _summed(self, window: Window) -> Array:
        totals = np.zeros((len(self.model.pairs), math.prod(window.shape)), np.float32)
        for posterior, places in self._posteriors(window):
            chain.scatter_sum(posterior, places, totals)
        return totals.reshape(-1, *window.shape)[(slice(None), *window.core)]

    def probabilities(self, window: Window) -> Array:
        totals = self._summed(window)
        posterior: Array = totals / sum(totals)
        return posterior
