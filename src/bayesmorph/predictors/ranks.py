"""The predictors of Bayesian morphology: a sequence of rank operators."""

from dataclasses import dataclass, replace

import numpy as np

from bayesmorph.grid.image import Image, Window, whole
from bayesmorph.grid.neighbourhoods import SIZES
from bayesmorph.grid.planes import Planes
from bayesmorph.grid.tiles import Tiling, wrap_round
from bayesmorph.kernels.compiler import Array
from bayesmorph.predictors.base import Predictor
from bayesmorph.predictors.maps import Restorer
from bayesmorph.predictors.mixture import MixturePredictor
from bayesmorph.stats import potts


def sweep_tiling(sweeps: int, neighbours: int, pixels: int) -> Tiling:
    """How far a change can travel. It moves a pixel each time that the coding sets swap an axis's parity."""
    step, align = ((0, 2, 4), (1, 2, 2)) if neighbours in SIZES[2] else ((2, 4, 8), (2, 2, 2))
    halo, spared = ((step[0] * n, step[1] * n, step[2] * n) for n in (sweeps, max(sweeps - 1, 0)))
    return Tiling(halo, align, pixels, spared)


@dataclass(frozen=True, eq=False)
class RankSequence:
    """Each entry of `schedule` is (the lead that overturns id 1, the same for id 2, the number of sweeps).

    `odds` are the log odds in favour of an observed 1 and 2. They serve only the probabilities.
    """

    neighbours: int
    schedule: tuple[tuple[int, int, int], ...]
    odds: tuple[float, float]

    def tiling(self, image: Image) -> Tiling:
        return sweep_tiling(sum(sweeps for _, _, sweeps in self.schedule), self.neighbours, 1 << 22)

    def _run(self, planes: Planes, window: Window, out: Array) -> None:
        for first, second, sweeps in self.schedule:
            if not any(window.periods):
                planes.sweep((first, second), sweeps)
                continue
            for _ in range(sweeps):
                planes.sweep((first, second))
                wrap_round(labels := planes.read(np.empty(window.shape, out.dtype)), window)
                planes.write(labels)
        planes.read(out, window.corner)

    def restore(self, ids: Array, classes: int, window: Window, out: Array) -> None:
        if classes > 2 and any(first != second for first, second, _ in self.schedule):
            # Two flip rates say nothing of a third class, which is left as it is.
            self.restore(ids * (ids <= 2), 2, window, out)
            np.copyto(out, ids[window.core], where=out == 0)
        else:
            self._run(Planes(ids, classes, self.neighbours), window, out)

    def restore_pair(self, window: Window, pair: Array, out: Array) -> bool:
        planes = Planes(window.values[0], 2, self.neighbours, pair)
        if planes.complete:
            self._run(planes, window, out)
        return planes.complete

    def posterior(self, ids: Array, classes: int, window: Window) -> Array:
        """P(class | observed label, restored neighbours), with β amid the last rank's region."""
        everywhere = replace(window, core=whole(ids.shape))
        self.restore(ids, classes, everywhere, restored := np.empty_like(ids))
        core, seen = (slice(None), *window.core), ids[window.core]
        ranks = np.array(self.schedule[-1][:2] if self.schedule else (np.inf, np.inf))
        beta = np.mean(self.odds / (ranks - 0.5))
        scores = potts.votes(restored, classes, self.neighbours)[core] * np.float32(beta)
        for k in range(classes):
            scores[k][seen == k + 1] += self.odds[k == 1]
        return potts.normalised(scores)


@dataclass(frozen=True, eq=False)
class CleanedMixture(Predictor):
    """Label each pixel on its own, then restore that map."""

    mixture: MixturePredictor
    restorer: Restorer

    def tiling(self, image: Image) -> Tiling:
        tiling = self.restorer.tiling(image)
        return replace(tiling, pixels=min(tiling.pixels, max((1 << 22) // image.n_bands, 1 << 16)))

    def label(self, window: Window, out: Array) -> None:
        self.restorer.restore(self.mixture.ids(window), len(self.mixture.gaussians), window, out)

    def probabilities(self, window: Window) -> Array:
        return self.restorer.posterior(self.mixture.ids(window), len(self.mixture.gaussians), window)
