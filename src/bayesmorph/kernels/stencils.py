"""What a prior counts around a pixel, as boolean circuits.

A stencil's `terms` gets `tap(z, y, x)`, the wire that says whether the pixel at that step has the class in
question, and returns named counts. Those of a learned prior never ask for the centre. Each stencil is a type
of its own, holding the flat steps between slices and rows, so that a kernel is compiled for it.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

from bayesmorph.kernels.circuits import Number, Wire, add, count, tabulated

Step = tuple[int, ...]
Tap = Callable[[int, int, int], Wire]
Terms = dict[str, Number]
RADIUS = 3
THIN = "thin"  # the one term whose weight is a choice, not an estimate


def _signed(*steps: Step) -> list[Step]:
    """Return the steps with every choice of signs, in order."""
    found: set[Step] = set()
    for step in steps:
        found.update(itertools.product(*({s, -s} for s in step)))
    return sorted(found)


def _turned(*steps: tuple[int, int]) -> list[Step]:
    """Return some (y, x) steps as (z, y, x), with every turn and reflection in the plane."""
    return _signed(*((0, *order) for step in steps for order in (step, step[::-1])))


def _best_path(tap: Tap, steps: list[Step]) -> list[Wire]:
    """Return the wires for whether some path of `RADIUS` of these steps meets at least 1, 2, ... hits."""

    def onward(place: Step) -> list[Wire]:
        if max(map(abs, place)) == RADIUS:
            return []
        options = [through(tuple(a + b for a, b in zip(place, step, strict=True))) for step in steps]
        return [reduce(or_, level) for level in zip(*options, strict=True)]

    @cache
    def through(place: Step) -> list[Wire]:
        return _unary_sum([tap(*place)], onward(place))

    return onward((0, 0, 0))


def _unary_sum(left: list[Wire], right: list[Wire]) -> list[Wire]:
    """Return the sum of two numbers. All three are given as the wires (at least 1, at least 2, ...)."""
    ways: list[list[Wire]] = [[] for _ in left + right]
    for side in left, right:
        for level, wire in enumerate(side):
            ways[level].append(wire)
    for (i, a), (j, b) in itertools.product(enumerate(left), enumerate(right)):
        ways[i + j + 1].append(a & b)
    return [reduce(or_, wires) for wires in ways]


def _most_hits(tap: Tap, axes: tuple[int, ...]) -> list[Wire]:
    """Return the wires for whether a nearly straight path through the pixel has at least 1, 2, ... hits."""
    both_ways = []
    for forwards in _headings(axes):
        backwards = [tuple(-s for s in step) for step in forwards]
        both_ways.append(_unary_sum(_best_path(tap, forwards), _best_path(tap, backwards)))
    return [reduce(or_, level) for level in zip(*both_ways, strict=True)]


def _paths(tap: Tap, axes: tuple[int, ...], nearby: Number) -> Terms:
    """Return the terms for the most hits on a path through the pixel. With few `nearby`, that is a line."""
    best = _most_hits(tap, axes)
    is_sparse = ~reduce(or_, nearby[3:])  # fewer than 8
    terms = {f"path of {hits}": [wire] for hits, wire in enumerate(best, 1)}
    return terms | {THIN: [wire & is_sparse for wire in count(best[RADIUS:])]}


def _headings(axes: tuple[int, ...]) -> Iterator[list[Step]]:
    """Yield the steps that each straight line may take: on along one axis, and perhaps aside on others."""
    for along in axes:
        moves: list[list[Step]] = [[(0, 1), (0, -1)] if axis in axes else [(0,)] for axis in range(3)]
        moves[along] = [(1,)]
        for choice in itertools.product(*moves):
            yield list(itertools.product(*choice))


def _counts(tap: Tap, groups: dict[str, list[Step]]) -> Terms:
    """Return the number of hits in each group of steps."""
    return {name: count([tap(*step) for step in steps]) for name, steps in groups.items()}


class Flat(NamedTuple):
    """The rings up to `RADIUS` around a pixel of a flat map, and the paths through it."""

    slice_step: int
    row_step: int

    @staticmethod
    def terms(tap: Tap) -> Terms:
        near = {
            "beside": _signed((0, 0, 1)),
            "above and below": _signed((0, 1, 0)),
            "diagonal": _turned((1, 1)),
            "two away": _turned((0, 2)),
            "knight's move": _turned((1, 2)),
            "two diagonal": _turned((2, 2)),
        }
        terms = _counts(tap, near)
        paths = _paths(tap, (1, 2), add(*terms.values()))
        far = _counts(tap, {"three away": _turned((0, 3), (1, 3)), "far corners": _turned((2, 3))})
        opposite = count([tap(0, 0, -1) & tap(0, 0, 1), tap(0, -1, 0) & tap(0, 1, 0)])
        return terms | far | {"opposite pairs": opposite} | paths


class Compact(NamedTuple):
    """`Flat` without its outer rings. Among many classes flips seldom agree, so the inner ones suffice."""

    slice_step: int
    row_step: int

    @staticmethod
    def terms(tap: Tap) -> Terms:
        return {
            name: number
            for name, number in Flat.terms(tap).items()
            if name not in ("three away", "far corners")
        }


class Solid(NamedTuple):
    """The neighbours of a voxel, and the paths through it. Axes count apart, as voxels are seldom cubes."""

    slice_step: int
    row_step: int

    @staticmethod
    def terms(tap: Tap) -> Terms:
        near = {
            "z": (1, 0, 0),
            "y": (0, 1, 0),
            "x": (0, 0, 1),
            "zy": (1, 1, 0),
            "zx": (1, 0, 1),
            "yx": (0, 1, 1),
            "zyx": (1, 1, 1),
            "2z": (2, 0, 0),
            "2y": (0, 2, 0),
            "2x": (0, 0, 2),
        }
        terms = _counts(tap, {name: _signed(step) for name, step in near.items()})
        return terms | _paths(tap, (0, 1, 2), add(*terms.values()))


def _lines(tap: Tap, is_solid: bool) -> Terms:
    """Return the wires for the pixels of lines up to three wide: `plain` ones have no gap, `faint` may."""
    span = range(-RADIUS, RADIUS + 1)
    around = count([tap(0, y, x) for y in span for x in span if y or x])
    # The pixel is a hit, with fewer than so many others around it.
    under_8 = tap(0, 0, 0) & ~reduce(or_, around[3:])
    under_16 = tap(0, 0, 0) & ~reduce(or_, around[4:])
    under_24 = under_16 | (tap(0, 0, 0) & ~around[3] & ~around[5])
    *_, four, five, six = _most_hits(tap, (1, 2))
    plain = six & under_16
    faint = (four & under_8) | (five & under_24)
    if is_solid:  # a volume has far more paths for noise to fill, so these need more hits
        *_, five, six = _most_hits(tap, (0, 1, 2))
        plain |= six & under_8
        faint |= five & under_8
    return {"plain": [plain], "faint": [faint & ~plain]}


class FlatLines(NamedTuple):
    """Whether a pixel of a flat map lies on a line."""

    slice_step: int
    row_step: int

    @staticmethod
    def terms(tap: Tap) -> Terms:
        return _lines(tap, is_solid=False)


class SolidLines(NamedTuple):
    """Whether a voxel lies on a line."""

    slice_step: int
    row_step: int

    @staticmethod
    def terms(tap: Tap) -> Terms:
        return _lines(tap, is_solid=True)


# A 3×3 pattern has bit 3 * row + column for each pixel.
_CENTRE = 4
_RING = (0, 1, 2, 5, 8, 7, 6, 3)  # clockwise
_ALL_NINE = 511


def pattern_class(pattern: int) -> int:
    """Return the least 3×3 pattern that turns, reflections and a swap of colours make of this one."""
    ring = [pattern >> bit & 1 for bit in _RING]
    mirrored = ring[:1] + ring[:0:-1]
    variants = []
    for order, turn in itertools.product((ring, mirrored), (0, 2, 4, 6)):
        variant = pattern & (1 << _CENTRE)
        for value, bit in zip(order[turn:] + order[:turn], _RING, strict=True):
            variant |= value << bit
        variants += [variant, variant ^ _ALL_NINE]
    return min(variants)


def pattern_kind(pattern: int) -> str:
    """Return what a 3×3 pattern shows, from the arcs that the centre's colour forms on the ring around it."""
    centre = pattern >> _CENTRE & 1
    same = [(pattern >> bit & 1) == centre for bit in _RING]
    arcs = sum(same[i] and not same[i - 1] for i in range(len(same)))
    if all(same):
        return "uniform"
    if arcs == 1 and sum(same) >= 3:
        return "edge"
    # A line passes through the centre or ends there; or passes by, with the centre's colour on both sides.
    return "line" if arcs in (1, 2) else "noise"


class Cliques(NamedTuple):
    """How many of a pixel's nine 3×3 cliques show an edge, a line or noise if it takes the class."""

    slice_step: int
    row_step: int

    @staticmethod
    def terms(tap: Tap) -> Terms:
        square = list(itertools.product((-1, 0, 1), repeat=2))
        kinds = [pattern_kind(pattern_class(pattern)) for pattern in range(512)]
        found: dict[str, list[Wire]] = {"edge": [], "line": [], "noise": []}
        for place, (y, x) in enumerate(square):
            wires = [tap(0, j - y, i - x) for j, i in square if (j, i) != (y, x)]
            known: dict[tuple[bool, ...], Wire] = {}
            cases = [kind for pattern, kind in enumerate(kinds) if pattern >> place & 1]
            for name, cliques in found.items():
                cliques.append(tabulated(wires, tuple(kind == name for kind in cases), known))
        return {name: count(cliques) for name, cliques in found.items()}


Stencil = Flat | Compact | Solid | Cliques | FlatLines | SolidLines
STENCILS: dict[str, type[Stencil]] = {"flat": Flat, "compact": Compact, "solid": Solid, "cliques": Cliques}


@cache
def term_widths(name: str) -> dict[str, int]:
    """Return the number of bits in each term of a stencil, in the order in which kernels store them."""
    return {term: len(number) for term, number in STENCILS[name].terms(lambda z, y, x: 0).items()}
