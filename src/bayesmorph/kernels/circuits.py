"""Arithmetic, and rule (21) of Forbes and Raftery, as boolean circuits.

A *wire* holds one bit of many pixels, and is anything with `&`, `|`, `^` and `~`. A *number* is a list of
wires, lowest bit first. The functions run once, while a kernel compiles, and leave straight-line code.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest
from operator import or_
from typing import Any

Wire = Any
Number = list[Wire]


def add(*numbers: Number) -> Number:
    """Return the sum of some numbers, built from full adders."""
    result: Number = []
    carries: list[Wire] = []
    width = max(map(len, numbers))
    while len(result) < width or carries:
        bit = len(result)
        column = [number[bit] for number in numbers if bit < len(number)] + carries
        carries = []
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
    """Return the number of wires that are set."""
    return add(*([wire] for wire in wires))


def _paired_bits(a: Number, b: Number) -> list[tuple[Wire, Wire]]:
    """Return the bits of two numbers side by side, with zeros added to the shorter."""
    return list(zip_longest(a, b, fillvalue=a[0] ^ a[0]))


def greater(a: Number, b: Number) -> Wire:
    """Return the wire that is set where a > b."""
    result = a[0] ^ a[0]
    for x, y in _paired_bits(a, b):
        result = (x & ~y) | (result & ~(~x & y))
    return result


def equal(a: Number, b: Number) -> Wire:
    """Return the wire that is set where a == b."""
    return ~reduce(or_, (x ^ y for x, y in _paired_bits(a, b)))


def choose(condition: Wire, yes: Number, no: Number) -> Number:
    """Return the number that is `yes` where the condition is set, and `no` elsewhere."""
    return [(condition & x) | (~condition & y) for x, y in _paired_bits(yes, no)]


def greatest(numbers: list[Number]) -> tuple[Number, list[Wire]]:
    """Return the greatest of some numbers, and a wire for each that is set where it equals that."""
    most: Number = []
    always = ~(numbers[0][0] ^ numbers[0][0])
    # The smaller numbers drop out, from the highest bit down.
    left = [always] * len(numbers)
    for bits in reversed(list(zip(*numbers, strict=True))):
        most.insert(0, any_of(bits, left))
        left = [still & (bit | ~most[0]) for still, bit in zip(left, bits, strict=True)]
    return most, left


def any_of(wires: Sequence[Wire], wanted: Sequence[Wire]) -> Wire:
    """Return the wire that is set where one of the `wires` is set along with its one of the `wanted`."""
    return reduce(or_, (a & b for a, b in zip(wires, wanted, strict=True)))


def tabulated(wires: list[Wire], table: tuple[bool, ...], known: dict[tuple[bool, ...], Wire]) -> Wire:
    """Return the wire for `table[number]`, where `wires` are the number. `known` holds the parts so far."""
    if table in known:
        return known[table]
    low, high = table[: len(table) // 2], table[len(table) // 2 :]
    if all(table):
        known[table] = wires[0] | ~wires[0]
    elif not any(table):
        known[table] = wires[0] ^ wires[0]
    elif low == high:
        known[table] = tabulated(wires, low, known)
    else:
        switch = wires[len(low).bit_length() - 1]
        known[table] = choose(switch, [tabulated(wires, high, known)], [tabulated(wires, low, known)])[0]
    return known[table]


def many_class_rule(neighbours: list[Number], current: Number, observed: Number, rank: Number) -> Number:
    """Return the neighbours' commonest label if it leads the observed one by `rank`, else the observed one.

    Label 0 is masked. Among tied labels the current one wins, then the one met first.
    """
    best = current
    votes = count([equal(current, other) for other in neighbours])
    for position, label in enumerate(neighbours):
        # Only the first neighbour with a label gets its full count, and that is enough.
        own_votes = count([equal(label, other) for other in neighbours[position:]])
        leads = greater(own_votes, votes) & reduce(or_, label)
        best = choose(leads, label, best)
        votes = choose(leads, own_votes, votes)
    needed = add(count([equal(observed, other) for other in neighbours]), rank)
    return choose(~greater(needed, votes) & reduce(or_, observed), best, observed)


def few_class_rule(
    neighbours: list[Number], current: Number, observed: Number, rank: Number, asked: int
) -> tuple[Number, Wire]:
    """Return `many_class_rule` for labels that have one wire for each class, and where it is unsettled.

    It is unsettled, and not to be used, where none of the first `asked` neighbours breaks a tie.
    """
    tallies = [count(list(wires)) for wires in zip(*neighbours, strict=True)]
    votes, tied = greatest(tallies)
    own = [any_of(bits, observed) for bits in zip(*tallies, strict=True)]
    overturns = ~greater(add(own, rank), votes) & reduce(or_, observed)
    best = tied
    for label in reversed([current, *neighbours[:asked]]):
        best = choose(any_of(label, tied), label, best)
    result = choose(overturns, best, observed)
    is_still_tied = reduce(or_, count(best)[1:])
    return result, overturns & is_still_tied


def two_class_rule(neighbours: list[Number], observed: Number, low: Number, high: Number) -> Number:
    """Return `many_class_rule` for labels 1 and 2, which have a wire each.

    A neighbour scores 2 for label 1, 0 for label 2, and 1 if it is masked. A total below `low` overturns
    label 1, and one of `high` or more overturns label 2.
    """
    is_first, is_second = observed
    total = count([wire for first, second in neighbours for wire in (first, ~second)])
    # The limits are the same for every pixel, so where they differ is worked out only once.
    limit = [other ^ (is_first & (one ^ other)) for one, other in zip(low, high, strict=True)]
    falls_short = greater(limit, total)
    is_used = is_first | is_second
    return [is_used & ~falls_short, is_used & falls_short]
