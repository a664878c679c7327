"""Arithmetic, and rule (21) of Forbes and Raftery, as boolean circuits.

A *wire* holds one bit of many pixels, and is anything with `&`, `|`, `^` and `~`. A *number* is a list of
wires, lowest bit first. The functions run once, while a kernel compiles, and leave straight-line code.
"""

from functools import reduce
from operator import or_
from typing import Any

Wire = Any
Number = list[Wire]


class Traced:
    """A wire that is an LLVM vector: each operator adds an instruction to the kernel being compiled."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def __and__(self, other: "Traced") -> "Traced":
        return Traced(self.builder, self.builder.and_(self.value, other.value))

    def __or__(self, other: "Traced") -> "Traced":
        return Traced(self.builder, self.builder.or_(self.value, other.value))

    def __xor__(self, other: "Traced") -> "Traced":
        return Traced(self.builder, self.builder.xor(self.value, other.value))

    def __invert__(self) -> "Traced":
        return Traced(self.builder, self.builder.not_(self.value))


def add(*numbers: Number) -> Number:
    """The sum, by full adders."""
    columns = [[n[bit] for n in numbers if bit < len(n)] for bit in range(max(map(len, numbers)))]
    result: Number = []
    carries: list[Wire] = []
    while columns or carries:
        column, carries = (columns.pop(0) if columns else []) + carries, []
        while len(column) > 2:
            a, b, c, *column = column
            column.append(a ^ b ^ c)
            carries.append((a & b) | (c & (a | b)))
        if len(column) == 2:
            carries.append(column[0] & column[1])
            column = [column[0] ^ column[1]]
        result.append(column[0])
    return result


def count(wires: list[Wire]) -> Number:
    return add(*([wire] for wire in wires))


def _widen(a: Number, b: Number) -> list[tuple[Wire, Wire]]:
    zero = a[0] ^ a[0]
    return list(zip(a + [zero] * (len(b) - len(a)), b + [zero] * (len(a) - len(b)), strict=True))


def greater(a: Number, b: Number) -> Wire:
    result = a[0] ^ a[0]
    for x, y in _widen(a, b):
        result = (x & ~y) | (result & (x | ~y))
    return result


def equal(a: Number, b: Number) -> Wire:
    return ~reduce(or_, (x ^ y for x, y in _widen(a, b)))


def choose(condition: Wire, yes: Number, no: Number) -> Number:
    return [(condition & x) | (~condition & y) for x, y in _widen(yes, no)]


def tabulated(wires: list[Wire], table: tuple[bool, ...], known: dict[tuple[bool, ...], Wire]) -> Wire:
    """`table[number]`, with the number's lowest bit first. `known` holds the parts built so far."""
    if table not in known:
        low, high = table[: len(table) // 2], table[len(table) // 2 :]
        if len(set(table)) == 1:
            known[table] = wires[0] | ~wires[0] if table[0] else wires[0] ^ wires[0]
        elif low == high:
            known[table] = tabulated(wires, low, known)
        else:
            switch = wires[len(low).bit_length() - 1]
            known[table] = choose(switch, [tabulated(wires, high, known)], [tabulated(wires, low, known)])[0]
    return known[table]


def many_class_rule(neighbours: list[Number], current: Number, observed: Number, rank: Number) -> Number:
    """The commonest label if it leads the observed one by `rank`, else the observed one. 0 is masked.

    Among tied labels the current one wins, then the one met first.
    """
    best, votes = current, count([equal(current, other) for other in neighbours])
    for position, label in enumerate(neighbours):
        # Only the first neighbour with a label gets its full count, and that is enough.
        tally = count([equal(label, other) for other in neighbours[position:]])
        leads = greater(tally, votes) & reduce(or_, label)
        best, votes = choose(leads, label, best), choose(leads, tally, votes)
    needed = add(count([equal(observed, other) for other in neighbours]), rank)
    return choose(~greater(needed, votes) & reduce(or_, observed), best, observed)


def few_class_rule(neighbours: list[Number], current: Number, observed: Number, rank: Number) -> Number:
    """The same, where a label has one wire for each class."""
    tallies = [count(list(wires)) for wires in zip(*neighbours, strict=True)]
    votes = reduce(lambda a, b: choose(greater(a, b), a, b), tallies)
    tied = [equal(tally, votes) for tally in tallies]
    # Two classes that tie hold at least two neighbours, so the last cannot be the first of them.
    best = tied
    for label in [*neighbours[-2::-1], current]:
        best = choose(reduce(or_, (a & b for a, b in zip(label, tied, strict=True))), label, best)
    own = [
        reduce(or_, (a & b for a, b in zip(bits, observed, strict=True)))
        for bits in zip(*tallies, strict=True)
    ]
    return choose(~greater(add(own, rank), votes) & reduce(or_, observed), best, observed)


def two_class_rule(neighbours: list[Number], observed: Number, ranks: tuple[Number, Number]) -> Number:
    """The same for labels 1 and 2, each with the lead that it takes to overturn it."""
    is_first, is_second = observed
    first, second = (count([label[bit] for label in neighbours]) for bit in (0, 1))
    needed = add(choose(is_first, first, second), choose(is_first, *ranks))
    flips = ~greater(needed, choose(is_first, second, first)) & (is_first | is_second)
    return [is_first ^ flips, is_second ^ flips]
