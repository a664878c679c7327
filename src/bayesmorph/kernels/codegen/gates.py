"""Turning a traced boolean circuit into vector instructions.

AVX-512 computes any function of three wires in one instruction, but LLVM finds few of them by itself. So the
circuit is recorded first, and then covered with as few such gates as a quick search finds.
"""

import itertools
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

from bayesmorph.kernels.codegen import llvm

Cut = frozenset["Traced"]
_PLAIN: dict[Any, str] = {
    operator.and_: "and_",
    operator.or_: "or_",
    operator.xor: "xor",
    operator.invert: "not_",
}
_TRUTH_COLUMNS = (0xF0, 0xCC, 0xAA)
_serials = itertools.count()


class Traced:
    """A wire that records what is done with it. One that no `gate` made holds an LLVM vector of words."""

    def __init__(self, value: Any, gate: Callable[..., int] | None = None, *inputs: "Traced") -> None:
        self.value, self.gate, self.inputs, self.serial = value, gate, inputs, next(_serials)
        self.read: Callable[[], Any] | None = None
        self._fed: dict[tuple[object, ...], Traced] = {}

    @classmethod
    def in_memory(cls, read: Callable[[], Any]) -> "Traced":
        """An input, which `read` loads."""
        wire = cls(read())
        wire.read = read
        return wire

    def _through(self, gate: Callable[..., int], *others: "Traced") -> "Traced":
        return self._fed.setdefault((gate, *others), Traced(None, gate, self, *others))

    def __and__(self, other: "Traced") -> "Traced":
        return self._through(operator.and_, other)

    def __or__(self, other: "Traced") -> "Traced":
        return self._through(operator.or_, other)

    def __xor__(self, other: "Traced") -> "Traced":
        return self._through(operator.xor, other)

    def __invert__(self) -> "Traced":
        return self._through(operator.invert)

    def truth_table(self, given: dict["Traced", int]) -> int:
        if self in given:
            return given[self]
        if self.is_zero:
            return 0
        assert self.gate is not None
        return self.gate(*(wire.truth_table(given) for wire in self.inputs)) & 0xFF

    @property
    def is_zero(self) -> bool:
        return self.gate is operator.xor and self.inputs[0] is self.inputs[1]


def _in_order(wires: Any) -> list[Traced]:
    return sorted(wires, key=operator.attrgetter("serial"))


def _behind(outputs: list[Traced], inputs_of: Callable[[Traced], Any]) -> list[Traced]:
    """The gates that the outputs need, each after its inputs."""
    found, waiting = set[Traced](), list(outputs)
    while waiting:
        if (wire := waiting.pop()).gate and wire not in found:
            found.add(wire)
            waiting += inputs_of(wire)
    return _in_order(found)


def cover(outputs: list[Traced]) -> dict[Traced, tuple[list[Traced], int]]:
    """The wires to compute, in order, each with its three or fewer inputs and its truth table.

    A wire's cost is one gate, plus a share of each input's cost. The shares come from the round before.
    """
    gates, cuts = _behind(outputs, lambda wire: wire.inputs), dict[Traced, list[Cut]]()
    for wire in gates:
        choices = ([frozenset([each]), *cuts.get(each, ())] for each in wire.inputs)
        joined = dict.fromkeys(frozenset().union(*parts) for parts in itertools.product(*choices))
        cuts[wire] = [frozenset()] if wire.is_zero else [cut for cut in joined if len(cut) <= 3]
    chosen = {wire: list(wire.inputs) for wire in gates}
    for _ in range(3):
        uses, cost, best = Counter(itertools.chain(outputs, *chosen.values())), dict[Traced, float](), {}
        for wire in gates:
            options = [_in_order(cut) for cut in cuts[wire]]
            prices = [1 + sum(cost.get(each, 0) / (uses[each] or 1) for each in cut) for cut in options]
            cost[wire] = min(prices)
            best[wire] = options[prices.index(cost[wire])]
        chosen = {wire: best[wire] for wire in _behind(outputs, best.__getitem__)}
    # A gate overwrites one input, so the newest wires are best: the older ones may then be done with.
    for wire in chosen:
        ready = (_in_order(cut) for cut in cuts[wire] if all(e in chosen or not e.gate for e in cut))
        best[wire] = max(ready, key=lambda cut: (-len(cut), sum(each.serial for each in cut)))
    return {
        wire: (best[wire], wire.truth_table(dict(zip(best[wire], _TRUTH_COLUMNS, strict=False))))
        for wire in _behind(outputs, best.__getitem__)
    }


def register_bytes(context: Any) -> int:
    return 64 if llvm.target_has(context, "avx512f") else 32 if llvm.target_has(context, "avx2") else 16


def emit(context: Any, builder: Any, outputs: list[Traced]) -> list[Any]:
    """The LLVM vectors of the outputs."""
    if llvm.target_has(context, "avx512f"):
        for wire, (inputs, table) in cover(outputs).items():
            wire.value = llvm.ternary_logic(builder, [each.value for each in inputs], table)
    else:
        for wire in _behind(outputs, lambda wire: wire.inputs):
            # With so few registers, an input is better read again than held.
            given = [each.read() if each.read else each.value for each in wire.inputs]
            wire.value = getattr(builder, _PLAIN[wire.gate])(*given)
    return [wire.value for wire in outputs]
