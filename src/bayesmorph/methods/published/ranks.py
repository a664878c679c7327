"""The predictors of Bayesian morphology: a sequence of rank operators, run on bit planes."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np

from bayesmorph.core.codes import as_bits, read_only_bits
from bayesmorph.core.image import Image, Window, whole
from bayesmorph.core.neighbourhoods import SIZES, offsets
from bayesmorph.core.tiles import Tiling, wrap_round
from bayesmorph.kernels import bitplanes
from bayesmorph.kernels.compiler import Array, Triple, aligned_empty, rounded_up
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
    """Where the bits of a map lie: 64 pixels of one coding set to a word, as `kernels.bitplanes` takes them.

    `near` and `far` hold, for each coding set, the offsets in words to its neighbours. The bits of the near
    ones line up with the pixel's own, and those of the far ones need a shift.
    """

    shape: Triple  # coding sets, planes, words
    strides: Triple  # the words in the margin, in a row and in a slice
    near: Offsets
    far: Offsets


def voting_order(neighbours: int) -> list[Triple]:
    """Return the steps to the neighbours in the order that breaks ties.

    It is for even columns. Odd columns mirror it, so that it favours no side.
    """
    return sorted(offsets(neighbours), key=lambda step: step[2] == -1)


@lru_cache(maxsize=64)
def _layout(shape: Triple, depth: int, neighbours: int) -> _Layout:
    """Return the layout of `depth` planes. A coding set's number holds its parities of z, y and x as bits."""
    is_volume = neighbours in SIZES[3]
    vector = bitplanes.WORDS
    row = (shape[2] + 1) // 2 // 64 + 1
    sheet = ((shape[1] + 1) // 2 + 1) * row
    sheets = (shape[0] + 1) // 2 if is_volume else shape[0]
    reach = sheet + row if is_volume else row
    margin = (reach // vector + 2) * vector
    length = 2 * margin + rounded_up(sheets * sheet, vector)
    near, far = [], []
    for own_set in range(8 if is_volume else 4):
        own_z, own_y, own_x = own_set >> 2, (own_set >> 1) & 1, own_set & 1
        lined_up, shifted = [], []
        for dz, dy, dx in voting_order(neighbours):
            z, y = own_z + dz, own_y + dy
            x = 1 - dx if own_x else dx
            other_set = (z & 1) * 4 + (y & 1) * 2 + (x & 1)
            offset = (other_set - own_set) * depth * length + (z >> 1) * sheet + (y >> 1) * row
            if x < 0:
                offset -= 1
            if dx == -1:
                shifted.append(offset)
            else:
                lined_up.append(offset)
        near.append(tuple(lined_up))
        far.append(tuple(shifted))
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
        # A pixel's bit is set in a plane if its value, under that plane's mask, equals the plane's target.
        if classes <= FEW_CLASSES:
            depth = max(classes, 2)
            targets = np.arange(1, depth + 1, dtype=values.dtype) if pair is None else as_bits(pair)
            all_bits = targets | ~targets
            self._masks, self._targets = tuple(all_bits), tuple(targets)
            self._rank_count = depth
        else:
            depth = classes.bit_length()
            self._masks = self._targets = tuple(values.dtype.type(1 << bit) for bit in range(depth))
            self._rank_count = 1
        self._largest_rank = neighbours + persistence + 1
        layout = _layout(values.shape, depth, neighbours)
        self._layout = layout
        self._plane_offsets = tuple(plane * layout.shape[2] for plane in range(depth))

        maps = aligned_empty((3 if persistence else 2, *layout.shape), np.uint64)
        self._observed, self._current = maps[:2]
        self._observed[...] = 0
        if persistence:
            assert previous is not None
            # It follows the current planes in memory, so it too is a neighbour at a constant offset.
            maps[2] = 0
            self._pack(read_only_bits(previous), maps[2])
            near = tuple((self._current.size,) * persistence + each for each in layout.near)
            self._layout = layout._replace(near=near)
        self._flag_count = maps[1:].size // bitplanes.WORDS + 128  # one for each vector, and some to spare
        self.complete = self._pack(values, self._observed)
        self.restart()

    def _pack(self, labels: Array, planes: Array) -> bool:
        """Fill the `planes` from some labels, as `read_only_bits`. Return whether every pixel got a bit."""
        return bitplanes.pack(labels, self._masks, self._targets, planes, self._layout.strides)

    def restart(self) -> None:
        """Undo the sweeps so far."""
        self._current[...] = self._observed

    def sweep(self, ranks: tuple[int, int], repeats: int = 1) -> bool:
        """Apply rule (21), and say whether the last sweep changed anything.

        `ranks` are the leads that overturn ids 1 and 2. With more classes the first holds for all.
        """
        layout = self._layout
        wanted = ranks if self._rank_count == 2 else (ranks[0],) * self._rank_count
        leads = tuple(min(rank, self._largest_rank) for rank in wanted)
        changed = np.zeros(self._flag_count, np.uint8)
        margin = layout.strides[0]
        return bitplanes.sweep(
            self._current, self._observed, self._plane_offsets, layout.near, layout.far,
            leads, margin, changed, repeats,
        )  # fmt: skip

    def write(self, labels: Array) -> None:
        """Make `labels`, of the kind that `read` gives, the current restoration."""
        self._pack(read_only_bits(labels), self._current)

    def read(self, out: Array, corner: Triple = (0, 0, 0)) -> Array:
        """Fill `out` with the restoration from `corner` on."""
        bitplanes.unpack(self._current, self._layout.strides, self._targets, corner, as_bits(out))
        return out


def sweep_tiling(sweeps: int, neighbours: int, pixels: int) -> Tiling:
    """Return tiles whose halo is as far as a change can travel in so many sweeps.

    It moves one pixel along an axis each time that the coding sets swap that axis's parity.
    """
    is_volume = neighbours in SIZES[3]
    z, y, x = (2, 4, 8) if is_volume else (0, 2, 4)
    align = (2, 2, 2) if is_volume else (1, 2, 2)
    later = max(sweeps - 1, 0)
    return Tiling((z * sweeps, y * sweeps, x * sweeps), align, pixels, (z * later, y * later, x * later))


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
        """Sweep the planes by the schedule, and fill `out` with the core."""
        for first, second, sweeps in self.schedule:
            if not any(window.periods):
                planes.sweep((first, second), sweeps)
                continue
            for _ in range(sweeps):
                planes.sweep((first, second))
                labels = planes.read(np.empty(window.shape, out.dtype))
                wrap_round(labels, window)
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
        """Return P(class | observed label, restored neighbours) in the core."""
        restored = np.empty_like(ids)
        self.restore(ids, classes, replace(window, core=whole(ids.shape)), restored)
        # A whole range of β gives the last rank, and this β lies in the middle of it.
        ranks = np.array(self.schedule[-1][:2] if self.schedule else (np.inf, np.inf))
        beta = np.mean(self.odds / (ranks - 0.5))
        scores = potts.votes(restored, classes, self.neighbours)[:, *window.core] * np.float32(beta)
        observed = ids[window.core]
        for class_id, own_scores in enumerate(scores, 1):
            own_scores[observed == class_id] += self.odds[1] if class_id == 2 else self.odds[0]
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
