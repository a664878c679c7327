"""Rule (21) of Forbes and Raftery on a vector of bit planes, as one circuit."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from bayesmorph.kernels import circuits
from bayesmorph.kernels.codegen import gates, llvm
from bayesmorph.kernels.codegen.gates import Traced

WORDS = 8  # updated at once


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
            changes, *labels = gates.emit(
                context, builder, [~circuits.equal(before, after), *after, *unsettled]
            )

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
