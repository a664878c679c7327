"""The labels at a few pixels under many region priors, which share one reading of the evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesmorph.core.image import Window
from bayesmorph.kernels.compiler import Array
from bayesmorph.kernels.stencils import RADIUS
from bayesmorph.methods.maps.evidence import Evidence, Layout
from bayesmorph.methods.maps.regions import CELL_SWEEPS, MapInRegions, RegionPrior, ScoresInRegions
from bayesmorph.methods.shared.class_map import MapPredictor, unprotected
from bayesmorph.methods.shared.predictor import Predictor

PIXELS_FOR_A_POINT = 10_000  # solving so many pixels costs as much as the squares of one point


class _Squares(Layout):
    """A square around each of some `places` of a flat window, side by side.

    The squares are equally many cells wide at every level, since the finer levels reach less far. What lies
    beside a square does not reach its middle.
    """

    def __init__(self, window: Layout, places: Array, prior: RegionPrior) -> None:
        self.radius = 0  # in cells: the furthest that any level needs
        reach = prior.sweeps + RADIUS
        for level in CELL_SWEEPS:
            # Halving rounds outwards, and the interpolation reads one cell further.
            reach = reach // 2 + 2 + CELL_SWEEPS[level]
            self.radius = max(self.radius, reach)
        self.side = 2 * self.radius + 1
        super().__init__((1, 2 * self.side, 2 * self.side * places.shape[1]), window.spacing, 2, 1)
        self._window = window
        self._points = places[1:]
        self._in_window = [self._indices_in_window(level) for level in range(prior.levels + 1)]
        self._in_doubled = {level: self._indices_in_doubled(level) for level in range(1, prior.levels)}

    def empty(self, classes: int, level: int = 0, dtype: Any = np.uint8) -> Array:
        return super().empty(classes, min(level, 1), dtype)

    def step(self, z: int, y: int, x: int, level: int = 0) -> int:
        return super().step(z, y, x, min(level, 1))

    def middles(self, level: int = 0) -> Array:
        """Return the row and the column of each point's cell of a level, in squares of twice the width."""
        middles: Array = 2 * self.radius + ((self._points >> level) & 1)
        middles[1] += 2 * self.side * np.arange(middles.shape[1])
        return middles

    def _indices(self, level: int, corners: Array, shape: Array, columns: int) -> Array:
        """Return a plane of the flat indices of squares that start at `corners`; and -1 beyond a `shape`."""
        side = self.side if level else 2 * self.side
        y = corners[0].repeat(side) + np.arange(side)[:, None]
        x = np.add.outer(corners[1], np.arange(side)).ravel()
        indices = np.full(self.empty(1, level).shape[1:], -1)
        is_inside = (y >= 0) & (y < shape[0]) & (x >= 0) & (x < shape[1])
        np.copyto(indices[:side, : len(x)], y * columns + x, where=is_inside)
        return indices

    def _indices_in_window(self, level: int) -> Array:
        """Return where the squares of a level lie in the window's planes of that level."""
        # The pixels are those of the smallest cells.
        corners = (self._points >> level) - self.radius if level else 2 * ((self._points >> 1) - self.radius)
        cells = np.ceil(np.divide(self._window.shape[1:], 2**level))
        return self._indices(level, corners, cells, self._window.columns >> level)

    def _indices_in_doubled(self, level: int) -> Array:
        """Return where the squares of a level lie in those of the level above, once they are doubled."""
        corners = self.middles(level) - self.radius
        indices = self._indices(level, corners, np.array(self.shape[1:]), self.columns)
        indices[self._in_window[level] < 0] = -1
        return indices

    def _taken(self, planes: Array, indices: Array, level: int) -> Array:
        """Return squares of a level that hold the values at these flat `indices` of each plane."""
        squares = self.empty(len(planes), level, planes.dtype)
        # The index -1 is in the border, which holds zeros.
        planes.reshape(len(planes), -1).take(indices, axis=1, out=squares, mode="wrap")
        return squares

    def cut_from(self, planes: Array, level: int) -> Array:
        """Return the squares of the window's planes of a level."""
        return self._taken(planes, self._in_window[level], level)

    def passed_down(self, beliefs: Array, level: int) -> Array:
        doubled = self.doubled(beliefs, 0)
        doubled[:, -1, -1] = 0
        return self._taken(doubled, self._in_doubled[level], level)


@dataclass(frozen=True, eq=False)
class _Excerpts(Evidence):
    """The squares of the evidence of a `whole` window. Each pyramid is made once, with the `most_levels`."""

    layout: _Squares
    whole: Evidence
    most_levels: int
    pyramids: dict[bytes, list[Array]] = field(default_factory=dict)

    def pyramid(self, levels: int, handicaps: Array) -> list[Array]:
        key = handicaps.tobytes()
        if key not in self.pyramids:
            cells = self.whole.pyramid(self.most_levels, handicaps)[1:]
            self.pyramids[key] = [self.planes, *map(self.layout.cut_from, cells, CELL_SWEEPS)]
        return self.pyramids[key][: levels + 1]


def _ids_at(
    priors: Sequence[RegionPrior], evidence: Evidence, window: Window, places: Array
) -> Iterator[Array]:
    """Yield each prior's ids at the `places` of a window."""
    box = window.core
    if evidence.layout.ndim == 2 and PIXELS_FOR_A_POINT * places.shape[1] < np.prod(window.shape):
        squares = _Squares(evidence.layout, places, priors[-1])
        planes, ids = squares.cut_from(evidence.planes, 0), squares.cut_from(evidence.ids, 0)
        evidence = _Excerpts(squares, planes, ids, evidence, priors[-1].levels)
        places = np.vstack([places[0], squares.middles()])
        box = slice(0, 1), slice(2 * squares.radius, 2 * squares.radius + 2), slice(0, squares.shape[2])
    in_box = places - [[part.start] for part in box]
    return (prior.label(evidence, box)[*in_box] for prior in priors)


def can_share(predictor: Predictor) -> bool:
    """Return whether `labels_at` serves a predictor, and those that differ from it only in their strength."""
    if isinstance(predictor, MapPredictor):
        restorer = predictor.restorer
        return isinstance(restorer, MapInRegions) and restorer.first is None
    return isinstance(predictor, ScoresInRegions)


def labels_at(predictors: Sequence[Any], window: Window, places: Array) -> Iterator[Array]:
    """Yield what each predictor's `label` gives at some (3, n) `places` of a window, which lie in its core.

    The last predictor must reach furthest.
    """
    last = predictors[-1]
    if isinstance(last, ScoresInRegions):
        evidence, fixed = last.evidence(window)
        for ids in _ids_at([each.prior for each in predictors], evidence, window, places):
            yield ids if fixed is None else ids | fixed[*places]
        return
    observed, codes = last.encoded(window.values[0], unprotected(window, last.protect))
    observed, present = last.restorer.compacted(observed, len(codes))
    evidence = last.restorer.evidence_of(observed, len(present) - 1, window)
    priors = [each.restorer.prior.among(present) for each in predictors]
    for ids in _ids_at(priors, evidence, window, places):
        yield np.where(ids, codes.take(present[ids] - 1, mode="clip"), window.values[0][*places])
