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
    """With every choice of signs."""
    return sorted({signed for step in steps for signed in itertools.product(*({s, -s} for s in step))})


def _turned(*steps: tuple[int, int]) -> list[Step]:
    """In the plane, with every turn and reflection."""
    return _signed(*((0, *order) for step in steps for order in (step, step[::-1])))


def _best_path(tap: Tap, steps: list[Step]) -> list[Wire]:
    """Over the paths of `RADIUS` of these steps: whether one meets at least 1, 2, ... hits."""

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
    """Of two numbers, each given as (at least 1, at least 2, ...)."""
    ways: list[list[Wire]] = [[] for _ in left + right]
    for side in left, right:
        for level, wire in enumerate(side):
            ways[level].append(wire)
    for (i, a), (j, b) in itertools.product(enumerate(left), enumerate(right)):
        ways[i + j + 1].append(a & b)
    return [reduce(or_, wires) for wires in ways]


def _most_hits(tap: Tap, axes: tuple[int, ...]) -> list[Wire]:
    """Whether some nearly straight path through the pixel meets at least 1, 2, ... hits."""
    both_ways = [
        _unary_sum(_best_path(tap, steps), _best_path(tap, [tuple(-s for s in step) for step in steps]))
        for steps in _headings(axes)
    ]
    return [reduce(or_, level) for level in zip(*both_ways, strict=True)]


def _paths(tap: Tap, axes: tuple[int, ...], nearby: Number) -> Terms:
    """The most hits on a path through the pixel. With few other hits, that is a line."""
    best = _most_hits(tap, axes)
    is_sparse = ~reduce(or_, nearby[3:])  # fewer than 8
    terms = {f"path of {hits}": [wire] for hits, wire in enumerate(best, 1)}
    return terms | {THIN: [wire & is_sparse for wire in count(best[RADIUS:])]}


def _headings(axes: tuple[int, ...]) -> Iterator[list[Step]]:
    """The steps of a straight line: always along one axis, and perhaps to one side on the others."""
    for along in axes:
        sides = [[(1,)] if a == along else [(0, 1), (0, -1)] if a in axes else [(0,)] for a in range(3)]
        yield from (list(itertools.product(*choice)) for choice in itertools.product(*sides))


def _counts(tap: Tap, groups: dict[str, list[Step]]) -> Terms:
    return {name: count([tap(*step) for step in steps]) for name, steps in groups.items()}


class Flat(NamedTuple):
    slice_step: int
    row_step: int

    @staticmethod
    def terms(tap: Tap) -> Terms:
        near = {
            "beside": _signed((0, 0, 1)),
            "above and below": _signed((0, 1, 0)),
            "diagonal": _turned((1, 1)),
        }
        near |= {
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
    """Each axis has weights of its own, since voxels are seldom cubes."""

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
        }
        near |= {"zyx": (1, 1, 1), "2z": (2, 0, 0), "2y": (0, 2, 0), "2x": (0, 0, 2)}
        terms = _counts(tap, {name: _signed(step) for name, step in near.items()})
        return terms | _paths(tap, (0, 1, 2), add(*terms.values()))


def _lines(tap: Tap, is_solid: bool) -> Terms:
    """The pixels of lines up to three wide: `plain` ones have no gap, and `faint` ones may."""
    span = range(-RADIUS, RADIUS + 1)
    around = count([tap(0, y, x) for y in span for x in span if y or x])
    under_8, under_16 = (tap(0, 0, 0) & ~reduce(or_, around[bit:]) for bit in (3, 4))
    under_24 = under_16 | (tap(0, 0, 0) & ~around[3] & ~around[5])
    *_, four, five, six = _most_hits(tap, (1, 2))
    plain, faint = six & under_16, (four & under_8) | (five & under_24)
    if is_solid:  # a volume has far more paths for noise to fill, so these need more hits
        *_, five, six = _most_hits(tap, (0, 1, 2))
        plain, faint = plain | (six & under_8), faint | (five & under_8)
    return {"plain": [plain], "faint": [faint & ~plain]}


class FlatLines(NamedTuple):
    slice_step: int
    row_step: int

    @staticmethod
    def terms(tap: Tap) -> Terms:
        return _lines(tap, False)


class SolidLines(NamedTuple):
    slice_step: int
    row_step: int

    @staticmethod
    def terms(tap: Tap) -> Terms:
        return _lines(tap, True)


_RING = (0, 1, 2, 5, 8, 7, 6, 3)


def pattern_class(pattern: int) -> int:
    """The least 3×3 pattern (bit 3 * row + column) that turns, reflections and a swap of colours give."""
    centre, ring = pattern >> 4 & 1, [pattern >> bit & 1 for bit in _RING]
    rings = [order[turn:] + order[:turn] for order in (ring, ring[:1] + ring[:0:-1]) for turn in (0, 2, 4, 6)]
    images = [
        centre << 4 | sum(value << bit for value, bit in zip(each, _RING, strict=True)) for each in rings
    ]
    return min(min(image, image ^ 511) for image in images)


def pattern_kind(pattern: int) -> str:
    """What a 3×3 pattern shows, from the arcs that the centre's colour forms on the ring around it."""
    same = [(pattern >> bit ^ pattern >> 4) & 1 == 0 for bit in _RING]
    arcs = sum(here and not before for here, before in zip(same, same[-1:] + same[:-1], strict=True))
    if all(same):
        return "uniform"
    if arcs == 1 and sum(same) >= 3:
        return "edge"
    # A line passes through the centre or ends there; or passes by, with the centre's colour on both sides.
    return "line" if arcs == 2 or (arcs == 1 and sum(same) < 3) else "noise"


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
            wires, known = (
                [tap(0, j - y, i - x) for j, i in square if (j, i) != (y, x)],
                dict[tuple[bool, ...], Wire](),
            )
            cases = [kind for pattern, kind in enumerate(kinds) if pattern >> place & 1]
            for name, cliques in found.items():
                cliques.append(tabulated(wires, tuple(kind == name for kind in cases), known))
        return {name: count(cliques) for name, cliques in found.items()}


Stencil = Flat | Compact | Solid | Cliques | FlatLines | SolidLines
STENCILS: dict[str, type[Stencil]] = {"flat": Flat, "compact": Compact, "solid": Solid, "cliques": Cliques}


@cache
def term_widths(name: str) -> dict[str, int]:
    """The bits of each term, in the order in which kernels store them."""
    return {term: len(number) for term, number in STENCILS[name].terms(lambda z, y, x: 0).items()}
