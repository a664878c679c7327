"""Arithmetic, and rule (21) of Forbes and Raftery, as boolean circuits.

A *wire* holds one bit of many pixels, and is anything with `&`, `|`, `^` and `~`. A *number* is a list of
wires, lowest bit first. The functions run once, while a kernel compiles, and leave straight-line code.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

Wire = Any
Number = list[Wire]


def add(*numbers: Number) -> Number:
    """The sum, by full adders."""
    columns = [[n[bit] for n in numbers if bit < len(n)] for bit in range(max(map(len, numbers)))]
    result: Number = []
    carries: list[Wire] = []
    while columns or carries:
        column, carries = (columns.pop(0) if columns else []) + carries, []
        while len(column) > 2:
            a, b, c, *column = column
            # Taken from the sum, the carry leaves c's register free for it.
            column.append(a ^ b ^ c)
            carries.append((a & b) | ((a ^ b) & ~column[-1]))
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
        result = (x & ~y) | (result & ~(~x & y))
    return result


def equal(a: Number, b: Number) -> Wire:
    return ~reduce(or_, (x ^ y for x, y in _widen(a, b)))


def choose(condition: Wire, yes: Number, no: Number) -> Number:
    return [(condition & x) | (~condition & y) for x, y in _widen(yes, no)]


def greatest(numbers: list[Number]) -> tuple[Number, list[Wire]]:
    """The greatest, and which of the numbers equal it. They drop out from the highest bit down."""
    most: Number = []
    left = [~(numbers[0][0] ^ numbers[0][0])] * len(numbers)
    for bits in list(zip(*numbers, strict=True))[::-1]:
        most.insert(0, any_of(bits, left))
        left = [still & (bit | ~most[0]) for still, bit in zip(left, bits, strict=True)]
    return most, left


def any_of(wires: Sequence[Wire], wanted: Sequence[Wire]) -> Wire:
    return reduce(or_, (a & b for a, b in zip(wires, wanted, strict=True)))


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
        statistics = count([equal(label, other) for other in neighbours[position:]])
        leads = greater(statistics, votes) & reduce(or_, label)
        best, votes = choose(leads, label, best), choose(leads, statistics, votes)
    needed = add(count([equal(observed, other) for other in neighbours]), rank)
    return choose(~greater(needed, votes) & reduce(or_, observed), best, observed)


def few_class_rule(
    neighbours: list[Number], current: Number, observed: Number, rank: Number, asked: int
) -> tuple[Number, Wire]:
    """The same, where a label has one wire for each class. Also says where the result is not to be used.

    That is where a tie is settled by none of the first `asked` neighbours.
    """
    tallies = [count(list(wires)) for wires in zip(*neighbours, strict=True)]
    votes, best = greatest(tallies)
    own = [any_of(bits, observed) for bits in zip(*tallies, strict=True)]
    overturns, tied = ~greater(add(own, rank), votes) & reduce(or_, observed), best
    for label in [current, *neighbours[:asked]][::-1]:
        best = choose(any_of(label, tied), label, best)
    return choose(overturns, best, observed), overturns & reduce(or_, count(best)[1:])


def two_class_rule(neighbours: list[Number], observed: Number, low: Number, high: Number) -> Number:
    """The same for labels 1 and 2. A neighbour scores 2 for label 1, 0 for label 2, and 1 if it is masked.

    A total below `low` overturns label 1, and one of `high` or more overturns label 2.
    """
    is_first, is_second = observed
    total = count([wire for first, second in neighbours for wire in (first, ~second)])
    # The limits are the same for every pixel, so where they differ is worked out only once.
    limit = [other ^ (is_first & (one ^ other)) for one, other in zip(low, high, strict=True)]
    falls_short, is_used = greater(limit, total), is_first | is_second
    return [is_used & ~falls_short, is_used & falls_short]
