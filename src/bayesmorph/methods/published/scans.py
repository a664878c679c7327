"""Paths through the pixels of a box, and their layout as chains side by side."""

import itertools
import math
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Annotated

import numpy as np

from bayesmorph.core.image import Window
from bayesmorph.kernels.chain import LANES
from bayesmorph.kernels.compiler import Array, Triple
from bayesmorph.methods.shared.schema import UNSTORED, Choice, Facts, Several, Whole, require, stored

BREAK = -1  # stands between pixels that do not follow one another
# How far each turn moves the grid along z, y and x. Odd steps change the phase of every level of the curve.
_SHIFT = (3, 13, 27)
LARGEST_BLOCK = 1024  # pixels


def _even_half(length: int) -> int:
    """Return about half the length, and even if it can be: a curve crosses that without a diagonal step."""
    half = length // 2
    return half + (half % 2 if length > 2 else 0)


@cache
def _curve(w: int, h: int, d: int) -> Array:
    """Return the points of a w × h × d box, from the origin to the other end of the first axis.

    This is Jakub Červený's generalisation of Hilbert's recursion to sides of any length.
    """
    if w * h * d in (0, max(w, h, d)):  # empty, or a single line
        return np.argwhere(np.ones((w, h, d), bool))
    a, b, c = np.eye(3, dtype=int)
    w2, h2, d2 = map(_even_half, (w, h, d))
    # Each part is its first point, and its three sides as vectors.
    if 2 * w > 3 * max(h, d):
        parts = [((0, 0, 0), (w2 * a, h * b, d * c)), ((w2, 0, 0), ((w - w2) * a, h * b, d * c))]
    elif 3 * h > 4 * d:
        parts = [
            ((0, 0, 0), (h2 * b, d * c, w2 * a)),
            ((0, h2, 0), (w * a, (h - h2) * b, d * c)),
            ((w - 1, h2 - 1, 0), (-h2 * b, d * c, (w2 - w) * a)),
        ]
    elif 3 * d > 4 * h:
        return _curve(w, d, h)[:, [0, 2, 1]]
    else:
        parts = [
            ((0, 0, 0), (h2 * b, d2 * c, w2 * a)),
            ((0, h2, 0), (d * c, w2 * a, (h - h2) * b)),
            ((0, h2 - 1, d - 1), (w * a, -h2 * b, (d2 - d) * c)),
            ((w - 1, h2, d - 1), (-d * c, (w2 - w) * a, (h - h2) * b)),
            ((w - 1, h2 - 1, 0), (-h2 * b, d2 * c, (w2 - w) * a)),
        ]
    pieces = []
    for start, sides in parts:
        lengths = np.abs(sides).sum(axis=1).tolist()
        pieces.append(_curve(*lengths) @ np.sign(sides) + start)
    return np.vstack(pieces)


def hilbert(shape: tuple[int, ...]) -> Array:
    """Return the indices (n, axes) of every pixel of a rectangle or box, along a Hilbert curve."""
    # The curve is unbroken if it runs along an even side, and most compact along the longest.
    axes = sorted(range(len(shape)), key=lambda axis: (shape[axis] % 2, -shape[axis]))
    sides = [*(shape[axis] for axis in axes), 1, 1][:3]
    return _curve(*sides)[:, np.argsort(axes)]


def rows(shape: tuple[int, ...]) -> Array:
    """Return the indices (n, axes) of every pixel of a rectangle or box, line by line."""
    return np.argwhere(np.ones(shape, bool))


@stored("scan")
@dataclass(frozen=True)
class Scan:
    """A `curve` through each `block` of a grid that is fixed in the whole image.

    Each `turn` after the first, 0, shifts the grid and turns the curve.
    """

    curve: Annotated[str, Choice(("hilbert", "rows"))]
    block: Annotated[Triple, Several(Whole(1, LARGEST_BLOCK), 3, 3)]
    turn: Annotated[int, UNSTORED] = 0

    def check_stored(self, facts: Facts) -> None:
        require(math.prod(self.block) <= LARGEST_BLOCK, f"has a block of over {LARGEST_BLOCK} pixels")
        require(facts["ndim"] == 3 or self.block[0] == 1, "has a solid block for a flat image")

    @classmethod
    def of(cls, curve: str, ndim: int) -> "Scan":
        """Return a scan whose blocks fit the cache, yet are so long that their ends hardly matter."""
        if curve == "rows":
            return cls(curve, (1, 1, 1024))
        return cls(curve, (1, 32, 32) if ndim == 2 else (8, 8, 8))

    def lanes(self, window: Window) -> Array:
        """Return flat places (groups, steps, LANES) in the window: a lane for each block in the core."""
        spans = []
        for length, part, origin, side, shift in zip(
            window.shape, window.core, window.origin, self.block, _SHIFT, strict=True
        ):
            first = part.start - (origin + part.start + shift * self.turn) % side
            starts = range(first, part.stop, side)
            spans.append(tuple((max(start, 0), min(start + side, length)) for start in starts))
        return _lanes(self, window.shape, tuple(spans))

    def folded(self, window: Window) -> Array:
        """Return the used pixels as one group of full lanes. It cuts chains, so it suits only a fit."""
        path = self.lanes(window).transpose(0, 2, 1).reshape(-1)
        used = path != BREAK
        if window.valid is not None:
            used &= window.valid.reshape(-1)[path]
        # One break stays after each run of used pixels.
        path = np.where(used, path, BREAK)[used | np.roll(used, 1)]
        padding = np.full(-len(path) % LANES, BREAK, path.dtype)
        return np.ascontiguousarray(np.concatenate([path, padding]).reshape(LANES, -1).T)


@lru_cache(maxsize=256)
def _path(scan: Scan, sides: tuple[int, ...], shape: Triple) -> Array:
    """Return flat steps from the corner of a block in an array of `shape`, with a break after each run."""
    if scan.curve == "rows":
        points = rows(sides)
    else:
        # The three bits of the turn transpose the curve, mirror it in y and x, and mirror it in z.
        points = hilbert(sides[::-1])[:, ::-1] if scan.turn & 1 else hilbert(sides)
        mirrored = np.array([scan.turn & 4, scan.turn & 2, scan.turn & 2], bool)
        points = np.where(mirrored, np.subtract(sides, 1) - points, points)
    jumps = np.flatnonzero(np.abs(np.diff(points, axis=0)).max(axis=1) > 1) + 1
    flat = np.ravel_multi_index(tuple(points.T), shape).astype(np.int32)
    return np.insert(flat, [*jumps, len(flat)], BREAK)


@lru_cache(maxsize=32)
def _lanes(scan: Scan, shape: Triple, spans: tuple[tuple[tuple[int, int], ...], ...]) -> Array:
    """Return `Scan.lanes` for the blocks whose (start, stop) along each axis are in `spans`."""
    corners_by_sides: dict[tuple[int, ...], list[int]] = {}
    for (z, z_stop), (y, y_stop), (x, x_stop) in itertools.product(*spans):
        sides = z_stop - z, y_stop - y, x_stop - x
        corners_by_sides.setdefault(sides, []).append((z * shape[1] + y) * shape[2] + x)
    paths = [_path(scan, sides, shape) for sides in corners_by_sides]
    groups = math.ceil(math.prod(map(len, spans)) / LANES)
    steps = max(map(len, paths))
    places = np.full((groups * LANES, steps), BREAK, np.int32)
    filled = 0
    for path, corners in zip(paths, corners_by_sides.values(), strict=True):
        lanes = places[filled : filled + len(corners), : len(path)]
        np.add(np.array(corners, np.int32)[:, None], path, out=lanes, where=path != BREAK)
        filled += len(corners)
    return np.ascontiguousarray(places.reshape(groups, LANES, steps).transpose(0, 2, 1))
