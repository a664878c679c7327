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

Cut = frozenset["Traced"]  # wires that together decide a later one
_PLAIN: dict[Any, str] = {
    operator.and_: "and_",
    operator.or_: "or_",
    operator.xor: "xor",
    operator.invert: "not_",
}
_TRUTH_COLUMNS = (0xF0, 0xCC, 0xAA)  # each of three inputs, in the eight rows of a truth table
_WORD = ir.IntType(64)
_serials = itertools.count()

WORDS = 8  # updated at once


class Traced:
    """A wire that records what is done with it. One that no `gate` made holds an LLVM vector of words."""

    def __init__(self, value: Any, gate: Callable[..., int] | None = None, *inputs: "Traced") -> None:
        self.value = value
        self.gate = gate
        self.inputs = inputs
        self.serial = next(_serials)
        self.read: Callable[[], Any] | None = None
        self._fed: dict[tuple[object, ...], Traced] = {}

    @classmethod
    def in_memory(cls, read: Callable[[], Any]) -> "Traced":
        """Return an input of the circuit, which `read` loads."""
        wire = cls(read())
        wire.read = read
        return wire

    def _through(self, gate: Callable[..., int], *others: "Traced") -> "Traced":
        """Return the output of a gate on this wire and the others. A gate is made only once."""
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
        """Return this wire's truth table as a byte, from those that are `given` for some earlier wires."""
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


def _needed_gates(outputs: list[Traced], inputs_of: Callable[[Traced], Any]) -> list[Traced]:
    """Return the gates that the outputs need, each after its inputs."""
    found: set[Traced] = set()
    waiting = list(outputs)
    while waiting:
        wire = waiting.pop()
        if wire.gate and wire not in found:
            found.add(wire)
            waiting += inputs_of(wire)
    return _in_order(found)


def _small_cuts(gates: list[Traced]) -> dict[Traced, list[Cut]]:
    """Return, for each gate, the sets of up to three earlier wires from which it could be computed."""
    cuts: dict[Traced, list[Cut]] = {}
    for wire in gates:
        if wire.is_zero:
            cuts[wire] = [frozenset()]
            continue
        choices = [[frozenset([each]), *cuts.get(each, ())] for each in wire.inputs]
        joined = dict.fromkeys(frozenset().union(*parts) for parts in itertools.product(*choices))
        cuts[wire] = [cut for cut in joined if len(cut) <= 3]
    return cuts


def _cheapest_cuts(cuts: dict[Traced, list[Cut]], uses: Counter[Traced]) -> dict[Traced, list[Traced]]:
    """Return the cheapest inputs for each wire.

    A wire's cost is one gate, plus a share of each input's cost, which is split among that input's `uses`.
    """
    costs: dict[Traced, float] = {}
    best = {}
    for wire, own in cuts.items():
        options = [_in_order(cut) for cut in own]
        prices = [1 + sum(costs.get(each, 0) / (uses[each] or 1) for each in cut) for cut in options]
        costs[wire] = min(prices)
        best[wire] = options[prices.index(costs[wire])]
    return best


def cover(outputs: list[Traced]) -> dict[Traced, tuple[list[Traced], int]]:
    """Return the wires to compute with AVX-512's gates, in order, each with its inputs and its truth table.

    Such a gate has up to three inputs.
    """
    gates = _needed_gates(outputs, lambda wire: wire.inputs)
    cuts = _small_cuts(gates)
    chosen = {wire: list(wire.inputs) for wire in gates}
    for _ in range(3):
        # How often a wire is used is taken from the round before.
        best = _cheapest_cuts(cuts, Counter(itertools.chain(outputs, *chosen.values())))
        chosen = {wire: best[wire] for wire in _needed_gates(outputs, best.__getitem__)}
    # A gate overwrites one input, so the newest wires are best: the older ones may then be done with.
    for wire in chosen:
        ready = [_in_order(cut) for cut in cuts[wire] if all(each in chosen or not each.gate for each in cut)]
        best[wire] = max(ready, key=lambda cut: (-len(cut), sum(each.serial for each in cut)))
    found = {}
    for wire in _needed_gates(outputs, best.__getitem__):
        columns = dict(zip(best[wire], _TRUTH_COLUMNS, strict=False))
        found[wire] = best[wire], wire.truth_table(columns)
    return found


def register_bytes(context: Any) -> int:
    """Return the size of a vector register of the processor that a kernel is being compiled for."""
    if llvm.target_has(context, "avx512f"):
        return 64
    return 32 if llvm.target_has(context, "avx2") else 16


def emit(context: Any, builder: Any, outputs: list[Traced]) -> list[Any]:
    """Write the instructions of a circuit, and return the LLVM vectors of its outputs."""
    if llvm.target_has(context, "avx512f"):
        for wire, (inputs, table) in cover(outputs).items():
            wire.value = llvm.ternary_logic(builder, [each.value for each in inputs], table)
    else:
        for wire in _needed_gates(outputs, lambda wire: wire.inputs):
            # With so few registers, an input is better read again than held.
            given = [each.read() if each.read else each.value for each in wire.inputs]
            wire.value = getattr(builder, _PLAIN[wire.gate])(*given)
    return [wire.value for wire in outputs]


@llvm.intrinsic
def count(_: Any, plane: Any, at: Any, stencil: Any, bits: Any, start: Any, step: Any) -> Any:
    """Run the stencil on the vector at `at`, and store its bits `step` apart from `start` on."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        plane_array, plane_index, steps, bits_array, bits_index, bits_step = values
        slice_step, row_step = cgutils.unpack_tuple(builder, steps, 2)
        source = context.make_array(plane)(context, builder, plane_array).data
        target = context.make_array(bits)(context, builder, bits_array).data
        # A circuit on vectors of several registers would keep little but spills in them.
        size = register_bytes(context)
        pointer = ir.VectorType(_WORD, size // 8).as_pointer()
        with cgutils.for_range_slice(builder, _WORD(0), _WORD(BYTE_LANES), _WORD(size)) as (part, _):
            centre = builder.add(plane_index, part)
            first = builder.add(bits_index, part)

            @cache
            def tap(z: int, y: int, x: int) -> Traced:
                row = builder.add(builder.mul(slice_step, _WORD(z)), builder.mul(row_step, _WORD(y)))
                place = builder.gep(builder.gep(source, [builder.add(centre, row)]), [_WORD(x)])
                return Traced.in_memory(partial(builder.load, builder.bitcast(place, pointer), align=1))

            wires = [wire for number in stencil.instance_class.terms(tap).values() for wire in number]
            end = builder.block
            for place, vector in enumerate(emit(context, builder, wires)):
                # Stored as soon as it is known, a bit frees its register.
                builder.position_after(vector)
                index = builder.add(first, builder.mul(bits_step, _WORD(place)))
                builder.store(vector, builder.bitcast(builder.gep(target, [index]), pointer), align=1)
            builder.position_at_end(end)
        return context.get_dummy_value()

    return types.none(plane, types.intp, stencil, bits, types.intp, types.intp), lower


class _RuleWriter:
    """Writes the instructions of one `update`. `kind` is the Numba type of both arrays of planes."""

    def __init__(self, context: Any, builder: Any, kind: Any, values: Any) -> None:
        self._context, self._builder, self._kind = context, builder, kind
        self._current, self._observed, self._at, bits, near, far, self._shift, ranks = values
        self._planes = cgutils.unpack_tuple(builder, bits)
        self._near = cgutils.unpack_tuple(builder, near)
        self._far = cgutils.unpack_tuple(builder, far)
        self._ranks = cgutils.unpack_tuple(builder, ranks)
        self.neighbours = len(self._near) + len(self._far)
        self.has_changed = cgutils.alloca_once(builder, ir.IntType(1))

    def _pointers(self, array: Any, offset: Any) -> list[Any]:
        """Return the address, in each plane, of the words at an offset from those that are updated."""
        builder = self._builder
        indices = [builder.add(builder.add(self._at, offset), plane) for plane in self._planes]
        return [llvm.address(self._context, builder, self._kind, array, index, WORDS) for index in indices]

    def _read(self, array: Any, offset: Any) -> circuits.Number:
        return [Traced(self._builder.load(pointer, align=8)) for pointer in self._pointers(array, offset)]

    def _read_shifted(self, offset: Any) -> circuits.Number:
        """Return the current labels that lie one bit to the side, across the ends of words."""
        builder = self._builder
        amount = llvm.repeat(builder, self._shift, WORDS)
        highs = self._read(self._current, builder.add(offset, _WORD(1)))
        lows = self._read(self._current, offset)
        return [
            Traced(llvm.call_on_vectors(builder, "fshr", [high.value, low.value, amount]))
            for high, low in zip(highs, lows, strict=True)
        ]

    def _constant(self, number: Any, most: int) -> circuits.Number:
        """Return the wires of a number up to `most` that is the same at every pixel."""
        builder = self._builder
        wires = []
        for bit in range(most.bit_length()):
            mask = builder.ashr(builder.shl(number, _WORD(63 - bit)), _WORD(63))
            wires.append(Traced(llvm.repeat(builder, mask, WORDS)))
        return wires

    def _rule(self, asked: int) -> tuple[circuits.Number, circuits.Number, list[Traced]]:
        """Return the labels before and after the rule, and a list with any wire for unsettled ties."""
        builder, ranks, n = self._builder, self._ranks, self.neighbours
        neighbours = [self._read(self._current, offset) for offset in self._near]
        neighbours += [self._read_shifted(offset) for offset in self._far]
        before = self._read(self._current, _WORD(0))
        observed = self._read(self._observed, _WORD(0))
        if len(ranks) == 2:
            low = self._constant(builder.sub(_WORD(n + 1), ranks[0]), 2 * n + 1)
            high = self._constant(builder.add(_WORD(n), ranks[1]), 2 * n + 1)
            return before, circuits.two_class_rule(neighbours, observed, low, high), []
        rank = self._constant(ranks[0], n + 1)
        if len(ranks) == 1:
            return before, circuits.many_class_rule(neighbours, before, observed, rank), []
        after, ties = circuits.few_class_rule(neighbours, before, observed, rank, asked)
        return before, after, [ties] if asked < n else []

    def _store(self, labels: list[Any], changes: Any) -> None:
        for label, pointer in zip(labels, self._pointers(self._current, _WORD(0)), strict=False):
            self._builder.store(label, pointer, align=8)
        self._builder.store(llvm.any_bit(self._builder, changes), self.has_changed)

    def apply(self, asked: int) -> None:
        """Write the rule. Among few classes, ties go to the first `asked` neighbours, and then to all."""
        builder = self._builder
        before, after, unsettled = self._rule(asked)
        changes, *labels = emit(self._context, builder, [~circuits.equal(before, after), *after, *unsettled])
        if not unsettled:
            self._store(labels, changes)
            return
        with builder.if_else(llvm.any_bit(builder, labels[-1]), likely=False) as (again, settled):
            with again:
                # This barrier has the neighbours read afresh, so that they need not all be held.
                builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)
                self.apply(self.neighbours)
            with settled:
                self._store(labels, changes)


@llvm.intrinsic
def update(
    _: Any, current: Any, observed: Any, at: Any, bits: Any, near: Any, far: Any, shift: Any, ranks: Any
) -> Any:
    """Apply the rule to the words at `at`, and return whether any changed. See `bitplanes.sweep`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        writer = _RuleWriter(context, builder, current, values)
        # Unless neighbours are masked, three in eight of them settle nearly every tie.
        writer.apply(3 * writer.neighbours // 8)
        return builder.load(writer.has_changed)

    return types.boolean(current, observed, types.intp, bits, near, far, types.int64, ranks), lower
