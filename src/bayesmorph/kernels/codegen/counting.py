"""A stencil's counts on a vector of bit planes, as one circuit."""

from functools import cache, partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from bayesmorph.kernels.codegen import gates, llvm
from bayesmorph.kernels.codegen.gates import Traced
from bayesmorph.kernels.codegen.simd import BYTE_LANES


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
        size = gates.register_bytes(context)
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
            for place, vector in enumerate(gates.emit(context, builder, wires)):
                # Stored as soon as it is known, a bit frees its register.
                builder.position_after(vector)
                index = builder.add(first, builder.mul(values[5], word(place)))
                builder.store(vector, builder.bitcast(builder.gep(target, [index]), pointer), align=1)
            builder.position_at_end(end)
        return context.get_dummy_value()

    return types.none(plane, types.intp, stencil, bits, types.intp, types.intp), lower
