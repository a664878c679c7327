"""Between the codes of a class map and ids: 1 to K, with 0 for masked pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesmorph.kernels import tables
from bayesmorph.kernels.compiler import Array, read_only

MOST_CODES = 4096
_NO_MASK = np.empty(0, np.uint8)


def id_type(classes: int) -> type[np.unsignedinteger]:
    return np.uint8 if classes < 256 else np.uint16


def as_bits(array: Array) -> Array:
    """A contiguous array as unsigned integers, so that one kernel serves every type of a size."""
    return array.view(f"u{array.itemsize}")


def read_only_bits(values: Array) -> Array:
    return read_only(as_bits(np.ascontiguousarray(values)))


def representable(codes: Sequence[Any], dtype: Any) -> Array:
    """Those of `codes` that a map of this type can hold, in that type."""
    dtype, kept = np.dtype(dtype).newbyteorder("="), []
    for code in codes:
        if not isinstance(code, int | float | np.number | np.bool_):
            raise TypeError(f"a class's code must be a number, not {code!r}")
        with np.errstate(all="ignore"):
            cast = np.array(code).astype(dtype)
        if cast.item() == code:
            kept.append(cast)
    return np.array(kept, dtype)


def encode(values: Array, valid: Array | None, known: Array | None = None) -> tuple[Array, Array]:
    """The ids of `values`, and the code of each id: the `known` ones, then others in order of appearance.

    No id depends on the size of a code, so renaming the codes changes nothing.
    """
    if values.dtype.kind == "f":
        values = values + values.dtype.type(0)  # -0.0 is 0.0
    flat = read_only_bits(values).reshape(-1)
    known = np.empty(0, values.dtype) if known is None else known
    for most in 255, MOST_CODES:
        if len(known) > most:
            continue
        codes, ids = np.empty(most, values.dtype), np.empty(values.shape, id_type(most))
        codes[: len(known)] = known
        mask = _NO_MASK if valid is None else as_bits(np.require(valid, requirements=["C", "W"])).reshape(-1)
        count = tables.encode(flat, mask, as_bits(codes), len(known), ids.reshape(-1))
        if values.dtype.kind == "f" and (fractions := codes[: count % (most + 1)] % 1).any():
            raise ValueError(
                f"a class map holds whole numbers, but this one has {codes[np.flatnonzero(fractions)[0]]:g}; "
                "use segment for measurements, or refine for probabilities"
            )
        if count >= 0:
            return ids, codes[:count]
    raise ValueError(f"a class map may have at most {MOST_CODES} codes; use segment for measurements")


def look_up(indices: Array, table: Array, out: Array) -> None:
    """Fill the contiguous `out` with `table[indices]`."""
    tables.look_up(read_only_bits(indices).reshape(-1), as_bits(table), as_bits(out).reshape(-1))
