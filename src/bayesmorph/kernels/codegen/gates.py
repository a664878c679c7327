"""Traced boolean circuits as vector instructions: a stencil's counts, and rule (21) of Forbes and Raftery."""

import itertools
import operator
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from bayesmorph.kernels import circuits
from bayesmorph.kernels.codegen import llvm
from bayesmorph.kernels.codegen.simd import BYTE_LANES

Cut = frozenset["Traced"]
_PLAIN: dict[Any, str] = {
    operator.and_: "and_",
    operator.or_: "or_",
    operator.xor: "xor",
    operator.invert: "not_",
}
_TRUTH_COLUMNS = (0xF0, 0xCC, 0xAA)
_serials = itertools.count()

WORDS = 8  # updated at once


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


@llvm.intrinsic
def count(_: Any, plane: Any, at: Any, stencil: Any, bits: Any, start: Any, step: Any) -> Any:
    """Run the stencil on the vector at `at`, and store its bits `step` apart from `start` on."""
    word = ir.IntType(64)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        slice_step, row_step = (builder.extract_value(values[2], i) for i in (0, 1))
        source, target = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in ((plane, values[0]), (bits, values[3]))
        )
        # A circuit on vectors of several registers would keep little but spills in them.
        size = register_bytes(context)
        pointer = ir.VectorType(word, size // 8).as_pointer()
        with cgutils.for_range_slice(builder, word(0), word(BYTE_LANES), word(size)) as (part, _):
            centre, first = builder.add(values[1], part), builder.add(values[4], part)

            @cache
            def tap(z: int, y: int, x: int) -> Traced:
                row = builder.add(builder.mul(slice_step, word(z)), builder.mul(row_step, word(y)))
                place = builder.gep(builder.gep(source, [builder.add(centre, row)]), [word(x)])
                return Traced.in_memory(partial(builder.load, builder.bitcast(place, pointer), align=1))

            wires = [wire for number in stencil.instance_class.terms(tap).values() for wire in number]
            end = builder.block
            for place, vector in enumerate(emit(context, builder, wires)):
                # Stored as soon as it is known, a bit frees its register.
                builder.position_after(vector)
                index = builder.add(first, builder.mul(values[5], word(place)))
                builder.store(vector, builder.bitcast(builder.gep(target, [index]), pointer), align=1)
            builder.position_at_end(end)
        return context.get_dummy_value()

    return types.none(plane, types.intp, stencil, bits, types.intp, types.intp), lower


@llvm.intrinsic
def update(
    _: Any, current: Any, observed: Any, at: Any, bits: Any, near: Any, far: Any, shift: Any, ranks: Any
) -> Any:
    """Apply the rule to the words at `at`, and say whether any changed. See `bitplanes.sweep`."""
    word = ir.IntType(64)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x, y, start, _, _, _, by, _ = values
        planes, nears, fars, leads = (
            [builder.extract_value(values[i], j) for j in range(len(signature.args[i]))] for i in (3, 4, 5, 7)
        )

        def pointers(array: Any, offset: Any) -> list[Any]:
            indices = (builder.add(builder.add(start, offset), plane) for plane in planes)
            return [llvm.address(context, builder, current, array, index, WORDS) for index in indices]

        def read(array: Any, offset: Any) -> circuits.Number:
            return [Traced(builder.load(pointer, align=8)) for pointer in pointers(array, offset)]

        def read_shifted(offset: Any) -> circuits.Number:
            amount = llvm.repeat(builder, by, WORDS)
            pairs = zip(read(x, builder.add(offset, word(1))), read(x, offset), strict=True)
            return [
                Traced(llvm.call_on_vectors(builder, "fshr", [h.value, w.value, amount])) for h, w in pairs
            ]

        def constant(number: Any, most: int) -> circuits.Number:
            places = range(most.bit_length())
            masks = (builder.ashr(builder.shl(number, word(63 - bit)), word(63)) for bit in places)
            return [Traced(llvm.repeat(builder, mask, WORDS)) for mask in masks]

        def apply(asked: int) -> None:
            """Among few classes, ties go to the first `asked` neighbours, and to all only if those fail."""
            neighbours = [read(x, offset) for offset in nears] + [read_shifted(offset) for offset in fars]
            before, seen, unsettled = read(x, word(0)), read(y, word(0)), []
            if len(leads) == 2:
                limits = builder.sub(word(n + 1), leads[0]), builder.add(word(n), leads[1])
                after = circuits.two_class_rule(
                    neighbours, seen, *(constant(each, 2 * n + 1) for each in limits)
                )
            elif len(leads) > 2:
                after, ties = circuits.few_class_rule(
                    neighbours, before, seen, constant(leads[0], n + 1), asked
                )
                unsettled = [ties] * (asked < n)
            else:
                after = circuits.many_class_rule(neighbours, before, seen, constant(leads[0], n + 1))
            changes, *labels = emit(context, builder, [~circuits.equal(before, after), *after, *unsettled])

            def store() -> None:
                for label, pointer in zip(labels, pointers(x, word(0)), strict=False):
                    builder.store(label, pointer, align=8)
                builder.store(llvm.any_bit(builder, changes), moved)

            if not unsettled:
                return store()
            with builder.if_else(llvm.any_bit(builder, labels[-1]), likely=False) as (again, settled):
                with again:
                    # This barrier has the neighbours read afresh, so that they need not all be held.
                    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)
                    apply(n)
                with settled:
                    store()

        n, moved = len(near) + len(far), cgutils.alloca_once(builder, ir.IntType(1))
        apply(3 * n // 8)  # unless neighbours are masked, so many settle nearly every tie
        return builder.load(moved)

    return types.boolean(current, observed, types.intp, bits, near, far, types.int64, ranks), lower
