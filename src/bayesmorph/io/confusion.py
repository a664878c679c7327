"""A confusion matrix from a CSV file."""

import math
import re
from pathlib import Path
from typing import Any

from bayesmorph.io.tables import DELIMITERS, WHOLE_NUMBER, read_lines, split_rows, tidy

Rows = list[list[str]]
_NUMBER = re.compile(r"[-+]?\d*[\d.,'’\s]*\d(e[-+]?\d+)?\s*%?", re.IGNORECASE)
_IN_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,'’\s]\d{3})+")
_FRACTION = re.compile(r"0[.,]\d*[1-9]\d*")
_TRUTH_ACROSS = re.compile(r"[\\/]\s*(tru|ref|act)", re.IGNORECASE)  # a corner such as "label \ truth"
_TOTALS = "total", "sum", "all"


def read_confusion(path: Path) -> Any:
    """Return a CSV's table as `clean` takes it: rows of numbers or, if it has headings, a dict with those."""
    rows = _read_table(path)
    if _NUMBER.fullmatch(rows[0][0]):
        return _numbers(rows, path)

    if _TRUTH_ACROSS.search(rows[0][0]):
        rows = [list(column) for column in zip(*rows, strict=True)]
    if rows[-1][0].lower() in _TOTALS:
        rows = rows[:-1]
    if rows[0][-1].lower() in _TOTALS:
        rows = [row[:-1] for row in rows]
    return {
        "truth": [_class(row[0]) for row in rows[1:]],
        "labels": [_class(cell) for cell in rows[0][1:]],
        "counts": _numbers([row[1:] for row in rows[1:]], path),
    }


def _read_table(path: Path) -> Rows:
    """Return the cells, by the first delimiter that leaves only numbers beside any headings."""
    lines = ["" if line.startswith("#") else line for line in read_lines(path)]
    tables = [_cells(lines, delimiter) for delimiter in f"{DELIMITERS} "]
    tables = [each for each in tables if len(each) > 1]
    needed = f"{path} must hold a square table of numbers, with a row for each true class"
    if not tables:
        raise ValueError(f"{needed}.")
    table = min(tables, key=lambda each: len(_faults(each)))
    if faults := _faults(table):
        line, cell = faults[0]
        raise ValueError(f"{needed}, but line {line} has {cell!r}. Give a number there, such as 0.")
    return list(table.values())


def _cells(lines: list[str], delimiter: str) -> dict[int, list[str]]:
    """Return by line the rows that have several cells, which leaves out a title, without empty columns."""
    tidied = {line: list(map(tidy, row)) for line, row in split_rows(lines, delimiter).items()}
    rows = {line: row for line, row in tidied.items() if sum(map(bool, row)) > 1}
    filled = sorted({column for row in rows.values() for column, cell in enumerate(row) if cell})
    return {line: [row[at] if at < len(row) else "" for at in filled] for line, row in rows.items()}


def _faults(table: dict[int, list[str]]) -> list[tuple[int, str]]:
    """Return the line and the text of each cell that should be a number and is none."""
    (corner, *headings), *_ = table.values()
    # A fraction is no class, so a table that starts with some has no headings.
    has_headings = not (_NUMBER.fullmatch(corner) or any(map(_FRACTION.fullmatch, headings)))
    skipped = 1 if has_headings else 0
    cells = [(line, cell) for line, row in list(table.items())[skipped:] for cell in row[skipped:]]
    return [(line, cell) for line, cell in cells if not _NUMBER.fullmatch(cell)]


def _class(heading: str) -> int | str:
    """Return the code in a heading, or else the heading as a class's name."""
    code = WHOLE_NUMBER.fullmatch(heading)
    return int(code[1]) if code else heading


def _numbers(rows: Rows, path: Path) -> list[list[float]]:
    """Return the cells' values. "1,800" is a count, unless reading it as 1.8 gives rows of rates."""
    rows = [[cell.rstrip("% ") for cell in row] for row in rows]
    try:
        decimals = [[float(cell.replace(",", ".")) for cell in row] for row in rows]
    except ValueError:
        decimals = None
    if decimals and _are_rates(decimals):
        return decimals
    if all(cell.isdecimal() or _IN_THOUSANDS.fullmatch(cell) for row in rows for cell in row):
        return [[float(re.sub(r"\D", "", cell)) for cell in row] for row in rows]
    grouped = [cell for row in rows for cell in row if "," in cell and _IN_THOUSANDS.fullmatch(cell)]
    if decimals is None or grouped:
        raise ValueError(f"{path} must hold a square table of numbers: either whole counts, or rates.")
    return decimals


def _are_rates(rows: list[list[float]]) -> bool:
    """Return whether each row, or else the whole table, adds up to 1 or to 100 %."""
    sums = [sum(row) for row in rows if any(row)]
    return any(
        all(math.isclose(each, whole, rel_tol=0.01) for each in totals)
        for totals in (sums, [sum(sums)])
        for whole in (1, 100)
    )
