"""The options about classes and patches, which several commands share."""

import csv
import re
from pathlib import Path

from bayesmorph.cli import options

protect = options.listed("--protect", "CODES", options.number, "Classes that neither shrink nor grow.")
min_size = options.single(
    "--min-size",
    "SIZE",
    str,
    "Join smaller patches to a neighbour. In pixels, or an area or volume such as 0.5ha or 20mm3.",
)


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


def read_confusion(name: str) -> list[list[float]]:
    """A square table of numbers. With a heading row and column of codes, it is put in the codes' order."""
    try:
        text = Path(name).read_text("utf-8-sig")
    except OSError as error:
        raise ValueError(f"cannot read {name}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not text in UTF-8; save it as CSV UTF-8.") from None
    lines = [
        line.rstrip(" \t,;") for line in text.splitlines() if line.strip(" \t,;") and not line.startswith("#")
    ]
    # Where commas do not part the cells, they are decimal commas.
    delimiter = next((mark for mark in ";\t," if lines and mark in lines[-1]), " ")
    if delimiter == " ":
        lines = [re.sub(r"\s+", " ", line.strip()) for line in lines]
    rows = [
        [_number(cell.replace(",", ".")) for cell in row] for row in csv.reader(lines, delimiter=delimiter)
    ]
    if rows and rows[0][0] is None and all(len(row) == len(rows) for row in rows):
        rows = _in_order_of_codes(rows, name)
    if not rows or any(len(row) != len(rows) or None in row for row in rows):
        raise ValueError(f"{name} must hold a square table of numbers, with a row for each true class.")
    return [[cell or 0.0 for cell in row] for row in rows]


def _in_order_of_codes(rows: list[list[float | None]], name: str) -> list[list[float | None]]:
    mapped, true = rows[0][1:], [row[0] for row in rows[1:]]
    codes = sorted({code for code in true if code is not None})
    if len(codes) != len(true) or set(mapped) != set(codes):
        raise ValueError(f"the first row and the first column of {name} must list the same codes, once each.")
    return [[rows[1 + true.index(row)][1 + mapped.index(column)] for column in codes] for row in codes]
