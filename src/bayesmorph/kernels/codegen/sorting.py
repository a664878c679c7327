"""A sorting network on vectors."""

from collections.abc import Iterator
from typing import Any

from numba import types

from bayesmorph.kernels.codegen import llvm, simd
from bayesmorph.kernels.codegen.simd import BYTE_LANES


def sorting_network(size: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge exchange: the pairs to put in order, one after another, to sort `size` values."""
    top = run = 1 << (size - 1).bit_length() >> 1
    while run:
        span, phase, gap = top, 0, run
        while gap:
            yield from ((i, i + gap) for i in range(size - gap) if i & run == phase)
            span, phase, gap = span // 2, run, span - run
        run //= 2


@llvm.intrinsic
def select_rank(_: Any, source: Any, out: Any, at: Any, above: Any, others: Any) -> Any:
    """Sort a register of windows and store one rank. LLVM drops the comparisons that it does not need."""
    lanes = BYTE_LANES * 8 // source.dtype.bitwidth
    vector = simd.VectorType(source.dtype, lanes)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        offsets = [builder.extract_value(values[i], j) for i in (3, 4) for j in range(len(signature.args[i]))]
        places = (builder.add(values[2], offset) for offset in offsets)
        wires = [
            builder.load(llvm.address(context, builder, source, values[0], i, lanes), align=1) for i in places
        ]
        larger, smaller = (
            context.get_function(f, vector(vector, vector)) for f in (simd.maximum, simd.minimum)
        )
        for i, j in sorting_network(len(wires)):
            pair = wires[i], wires[j]
            wires[i], wires[j] = larger(builder, pair), smaller(builder, pair)
        builder.store(
            wires[len(above)], llvm.address(context, builder, out, values[1], values[2], lanes), align=1
        )
        return context.get_dummy_value()

    return types.none(source, out, types.intp, above, others), lower
