"""Between the codes of a class map and ids: 1 to K, with 0 for masked pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesmorph.kernels import tables
from bayesmorph.kernels.compiler import Array, read_only

MOST_CODES = 4096
_NO_MASK = np.empty(0, np.uint8)


def id_type(classes: int) -> type[np.unsignedinteger]:
    """Return the smallest type that holds the ids of so many classes."""
    return np.uint8 if classes < 256 else np.uint16


def as_bits(array: Array) -> Array:
    """Return a view of a contiguous array as unsigned integers, so one kernel serves each size of type."""
    return array.view(f"u{array.itemsize}")


def read_only_bits(values: Array) -> Array:
    """Return any array `as_bits`, contiguous and read-only."""
    return read_only(as_bits(np.ascontiguousarray(values)))


def representable(codes: Sequence[Any], dtype: Any) -> Array:
    """Return those of `codes` that a map of this type can hold, as an array of that type."""
    dtype = np.dtype(dtype).newbyteorder("=")
    kept = []
    for code in codes:
        if not isinstance(code, int | float | np.number | np.bool_):
            raise TypeError(f"a class's code must be a number, not {code!r}")
        with np.errstate(all="ignore"):
            cast = np.array(code).astype(dtype)
        if cast.item() == code:
            kept.append(cast)
    return np.array(kept, dtype)


def _check_whole_numbers(codes: Array) -> None:
    fractions = codes[codes % 1 != 0]
    if len(fractions):
        raise ValueError(
            f"a class map holds whole numbers, but this one has {fractions[0]:g}; "
            "use segment for measurements, or refine for probabilities"
        )


def encode(values: Array, valid: Array | None, known: Array | None = None) -> tuple[Array, Array]:
    """Return the ids of `values`, and the code of each id: the `known` ones, then others as they appear.

    No id depends on the size of a code, so renaming the codes changes nothing.
    """
    if values.dtype.kind == "f":
        values = values + values.dtype.type(0)  # -0.0 is 0.0
    flat = read_only_bits(values).reshape(-1)
    mask = _NO_MASK if valid is None else as_bits(np.require(valid, requirements=["C", "W"])).reshape(-1)
    if known is None:
        known = np.empty(0, values.dtype)
    # Ids of one byte are tried first.
    for most in 255, MOST_CODES:
        if len(known) > most:
            continue
        codes = np.empty(most, values.dtype)
        codes[: len(known)] = known
        ids = np.empty(values.shape, id_type(most))
        count = tables.encode(flat, mask, as_bits(codes), len(known), ids.reshape(-1))
        has_room = count >= 0
        if has_room:
            codes = codes[:count]
        # Even without room: measurements overflow the table, and their fractions are the better complaint.
        if values.dtype.kind == "f":
            _check_whole_numbers(codes)
        if has_room:
            return ids, codes
    raise ValueError(f"a class map may have at most {MOST_CODES} codes; use segment for measurements")


def look_up(indices: Array, table: Array, out: Array) -> None:
    """Fill the contiguous `out` with `table[indices]`."""
    tables.look_up(read_only_bits(indices).reshape(-1), as_bits(table), as_bits(out).reshape(-1))
