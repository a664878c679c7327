"""The predictors of Bayesian morphology: a sequence of rank operators, run on bit planes."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np

from bayesmorph.core.codes import as_bits, read_only_bits
from bayesmorph.core.image import Image, Triple, Window, whole
from bayesmorph.core.neighbourhoods import SIZES, offsets
from bayesmorph.core.tiles import Tiling, wrap_round
from bayesmorph.kernels import bitplanes
from bayesmorph.kernels.compiler import Array, aligned_empty
from bayesmorph.methods.published.mixture import MixturePredictor
from bayesmorph.methods.shared import potts
from bayesmorph.methods.shared.class_map import Restorer
from bayesmorph.methods.shared.predictor import Predictor
from bayesmorph.methods.shared.schema import (
    MOST_SWEEPS,
    NEIGHBOURS,
    Facts,
    Number,
    Part,
    Several,
    StoredAs,
    Whole,
    check_neighbours,
    require,
    stored,
)

FEW_CLASSES = 4  # up to here each class has a plane; more share planes as the bits of their ids
Offsets = tuple[tuple[int, ...], ...]


class _Layout(NamedTuple):
    shape: Triple  # coding sets, planes, words
    strides: Triple
    near: Offsets
    far: Offsets


def voting_order(neighbours: int) -> list[Triple]:
    """The order that breaks ties, for even columns. Odd columns mirror it, so it favours no side."""
    return sorted(offsets(neighbours), key=lambda step: step[2] == -1)


@lru_cache(maxsize=64)
def _layout(shape: Triple, depth: int, neighbours: int) -> _Layout:
    deep = neighbours in SIZES[3]
    row = (shape[2] + 1) // 2 // 64 + 1
    sheet = ((shape[1] + 1) // 2 + 1) * row
    margin = ((sheet if deep else 0) + row) // bitplanes.WORDS * bitplanes.WORDS + 2 * bitplanes.WORDS
    body = ((shape[0] + 1) // 2 if deep else shape[0]) * sheet
    length = 2 * margin - body // -bitplanes.WORDS * bitplanes.WORDS
    near, far = [], []
    for s in range(8 if deep else 4):
        lined_up, aside = list[int](), list[int]()
        for dz, dy, dx in voting_order(neighbours):
            z, y, x = (s >> 2) + dz, (s >> 1 & 1) + dy, 1 - dx if s & 1 else dx
            other = (z & 1) * 4 + (y & 1) * 2 + (x & 1)
            offset = (other - s) * depth * length + (z >> 1) * sheet + (y >> 1) * row - (x < 0)
            (aside if dx == -1 else lined_up).append(offset)
        near.append(tuple(lined_up))
        far.append(tuple(aside))
    return _Layout((len(near), depth, length), (margin, row, sheet), tuple(near), tuple(far))


class Planes:
    """An observed map and its current restoration.

    `values` holds ids up to `classes`. Or, with `pair`, it holds those two codes as they are, which saves
    two passes; `complete` is then false if it holds anything else. A pixel's label in the `previous`
    frame of a video counts as `persistence` more neighbours.
    """

    def __init__(
        self,
        values: Array,
        classes: int,
        neighbours: int,
        pair: Array | None = None,
        previous: Array | None = None,
        persistence: int = 0,
    ) -> None:
        values = read_only_bits(values)
        if classes <= FEW_CLASSES:
            depth = self._ranks = max(classes, 2)
            targets = np.arange(1, depth + 1, dtype=values.dtype) if pair is None else as_bits(pair)
            self._masks, self._targets = tuple(targets | ~targets), tuple(targets)
        else:
            depth, self._ranks = classes.bit_length(), 1
            self._masks = self._targets = tuple(values.dtype.type(1 << bit) for bit in range(depth))
        self._largest_rank = neighbours + persistence + 1
        self._layout = layout = _layout(values.shape, depth, neighbours)
        shape = 3 if persistence else 2, *layout.shape
        planes = aligned_empty(shape, np.uint64)
        planes[::2] = 0
        self._observed, self._current, *past = planes
        if persistence:
            assert previous is not None
            # It follows the current planes in memory, so it too is a neighbour at a constant offset.
            bitplanes.pack(read_only_bits(previous), self._masks, self._targets, past[0], layout.strides)
            near = tuple((self._current.size,) * persistence + each for each in layout.near)
            self._layout = layout._replace(near=near)
        self._flags = (1 + len(past)) * self._current.size // bitplanes.WORDS + 128
        self._bits = tuple(bit * layout.shape[2] for bit in range(depth))
        self.complete = bitplanes.pack(values, self._masks, self._targets, self._observed, layout.strides)
        self.restart()

    def restart(self) -> None:
        """Undo the sweeps so far."""
        self._current[...] = self._observed

    def sweep(self, ranks: tuple[int, int], repeats: int = 1) -> bool:
        """Apply rule (21), and say whether the last sweep changed anything.

        `ranks` are the leads that overturn ids 1 and 2. With more classes the first holds for all.
        """
        layout = self._layout
        leads = tuple(
            min(rank, self._largest_rank) for rank in (ranks if self._ranks == 2 else ranks[:1] * self._ranks)
        )
        changed = np.zeros(self._flags, np.uint8)
        geometry = self._bits, layout.near, layout.far
        return bitplanes.sweep(
            self._current, self._observed, *geometry, leads, layout.strides[0], changed, repeats
        )

    def write(self, labels: Array) -> None:
        """Make `labels`, of the kind that `read` gives, the current restoration."""
        bitplanes.pack(
            read_only_bits(labels), self._masks, self._targets, self._current, self._layout.strides
        )

    def read(self, out: Array, corner: Triple = (0, 0, 0)) -> Array:
        """Fill `out` with the restoration from `corner` on."""
        bitplanes.unpack(self._current, self._layout.strides, self._targets, corner, as_bits(out))
        return out


def sweep_tiling(sweeps: int, neighbours: int, pixels: int) -> Tiling:
    """How far a change can travel. It moves a pixel each time that the coding sets swap an axis's parity."""
    step, align = ((0, 2, 4), (1, 2, 2)) if neighbours in SIZES[2] else ((2, 4, 8), (2, 2, 2))
    halo, spared = ((step[0] * n, step[1] * n, step[2] * n) for n in (sweeps, max(sweeps - 1, 0)))
    return Tiling(halo, align, pixels, spared)


@stored("ranks", role="restorer")
@dataclass(frozen=True, eq=False)
class RankSequence:
    """Each entry of `schedule` is (the lead that overturns id 1, the same for id 2, the number of sweeps).

    `odds` are the log odds in favour of an observed 1 and 2. They serve only the probabilities.
    """

    neighbours: Annotated[int, NEIGHBOURS]
    schedule: Annotated[
        tuple[tuple[int, int, int], ...], Several(Several(Whole(1, 1 << 30), 3, 3), 0, MOST_SWEEPS)
    ]
    odds: Annotated[tuple[float, float], Several(Number(), 2, 2), StoredAs("log_odds")]

    def check_stored(self, facts: Facts) -> None:
        check_neighbours(self.neighbours, facts)
        require(sum(sweeps for *_, sweeps in self.schedule) <= MOST_SWEEPS, f"has over {MOST_SWEEPS} sweeps")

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


@stored("restored_mixture", role="predictor")
@dataclass(frozen=True, eq=False)
class CleanedMixture(Predictor):
    """Label each pixel on its own, then restore that map."""

    mixture: MixturePredictor
    restorer: Annotated[Restorer, Part("restorer")]

    def tiling(self, image: Image) -> Tiling:
        tiling = self.restorer.tiling(image)
        return replace(tiling, pixels=min(tiling.pixels, max((1 << 22) // image.n_bands, 1 << 16)))

    def label(self, window: Window, out: Array) -> None:
        self.restorer.restore(self.mixture.ids(window), len(self.mixture.gaussians), window, out)

    def probabilities(self, window: Window) -> Array:
        return self.restorer.posterior(self.mixture.ids(window), len(self.mixture.gaussians), window)
