"""Tables as spreadsheets save and open them: the one reader of users' CSV files, legends, and the writer."""

import csv
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from bayesmorph.core.guards import FileError, decoding
from bayesmorph.results.legend import ClassLegend, hex_colour
from bayesmorph.results.report import Row, as_columns
from bayesmorph.results.staging import PathLike, atomic, check_target

Columns = Mapping[str, Any]  # a list or an array under each title

WHOLE_NUMBER = re.compile(r"([+-]?\d+)(\.0*|,00?)?")
DELIMITERS = ";\t|,"  # The comma comes last, since it may be a decimal sign.
_MOST_LINES_ABOVE_HEADING = 20
# The titles that a legend's columns may have. Of several in one file, the first listed here is used.
_CODE_TITLES = ("code", "value", "id", "label", "class")
_NAME_TITLES = ("name", "class[ _]?name", "label", "class")
_COLOUR_TITLES = ("colou?r", "hex")
# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r")
_ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Sheet:
    """A CSV file's `titles`, and under its line's number each row that is not blank, with a cell for each."""

    titles: list[str]
    rows: dict[int, list[str]]
    delimiter: str


def tidy(text: str) -> str:
    """Return a name as one line, in one form of Unicode, and without the NULs that some exports pad with."""
    return normalize("NFC", " ".join(text.replace("\0", "").split()))


def find_column(titles: list[str], pattern: str) -> int | None:
    """Return the index of the only title that matches a pattern in lower case, or None."""
    found = [at for at, title in enumerate(titles) if re.fullmatch(pattern, title.strip().lower())]
    return found[0] if len(found) == 1 else None


def read_lines(path: Path) -> list[str]:
    """Return the lines of a text file, with their ends."""
    try:
        return path.read_text("utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError:
        raise FileError(f"{path} is not text in UTF-8. Save it as CSV UTF-8.") from None


def split_rows(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> dict[int, list[str]]:
    """Return the cells of each row that is not blank, under the number of its last line."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    numbered = ((reader.line_num, row) for row in reader)
    return {number: row for number, row in numbered if "".join(row).strip()}


def read_sheet(path: Path, is_heading: Callable[[list[str]], object], needed: str) -> Sheet:
    """Read the table under the first line that `is_heading`. `needed` describes that line, for the error."""
    lines = read_lines(path)
    with decoding(path):
        for above, delimiter in itertools.product(range(_MOST_LINES_ABOVE_HEADING), DELIMITERS):
            if any(map(is_heading, split_rows(lines[above : above + 1], delimiter).values())):
                break
        else:
            raise FileError(f"{path} needs a heading with {needed}.")
        # The lines above are blanked, so that the others keep their numbers.
        rows = split_rows([""] * above + lines[above:], delimiter, strict=True)
    titles = rows.pop(min(rows))
    for number, row in rows.items():
        if "".join(row[len(titles) :]).strip():
            raise FileError(
                f"Line {number} of {path} has more cells than its heading. Quote those with commas."
            )
        row += [""] * (len(titles) - len(row))
    return Sheet(titles, rows, delimiter)


def _legend_columns(titles: list[str]) -> dict[str, int]:
    """Return the columns of a legend's code, name and colour; none, unless there is a code and one more."""
    columns: dict[str, int] = {}
    for kind, patterns in ("code", _CODE_TITLES), ("name", _NAME_TITLES), ("colour", _COLOUR_TITLES):
        for pattern in patterns:
            column = find_column(titles, pattern)
            if column is not None and column not in columns.values():
                columns.setdefault(kind, column)
    return columns if "code" in columns and len(columns) > 1 else {}


def read_legend(path: PathLike) -> ClassLegend:
    """Read the names and colours of classes from a CSV file with the columns code, name and colour.

    A name or a colour may be empty, and either column may be left out.
    """
    sheet = read_sheet(Path(path), _legend_columns, "the columns code, name and colour")
    columns = _legend_columns(sheet.titles)
    lines: dict[int, int] = {}
    names, colours = {}, {}
    for line, row in sheet.rows.items():
        cells = {kind: tidy(row[column]) for kind, column in columns.items()}
        number = WHOLE_NUMBER.fullmatch(cells["code"])
        if not number:
            raise FileError(f"Line {line} of {path} has {cells['code']!r} for a code. Give a whole number.")
        code = int(number[1])
        if lines.setdefault(code, line) != line:
            raise FileError(f"Lines {lines[code]} and {line} of {path} both have the code {code}.")
        if cells.get("name"):
            names[code] = cells["name"]
        if cells.get("colour"):
            try:
                colours[code] = hex_colour(cells["colour"])
            except ValueError as error:
                raise FileError(f"In line {line} of {path}, {error}.") from None
    if not (names or colours):
        raise FileError(f"{path} gives no class a name or a colour.")
    return ClassLegend(names, colours, (Path(path),))


def check_table(path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = ()) -> None:
    """Raise now what `write_table` would raise about the path, so that no work is wasted."""
    if Path(path).suffix.lower() != ".csv":
        raise ValueError(f"A table is written as CSV, so {path} must end in .csv.")
    check_target(Path(path), overwrite, inputs)


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.12g}"
    if isinstance(value, str) and value.startswith(_FORMULA_SIGNS):
        return "'" + value
    # Of NumPy's floats, only float64 is a Python float.
    if isinstance(value, np.floating) and math.isnan(value):
        return ""
    return value


def write_table(path: PathLike, table: Columns | Sequence[Row], *, overwrite: bool = False) -> None:
    """Write a dict of columns, or a list of rows, as a CSV file that a spreadsheet opens rightly.

    None and NaN are empty cells. Text that would pass for a formula gets an apostrophe in front.
    """
    check_table(path, overwrite)
    if not isinstance(table, Mapping):
        table = as_columns(table)
    # Excel takes a file for UTF-8 only if it starts with a byte order mark.
    with (
        atomic(path, overwrite=overwrite) as staged,
        staged.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_cell, table))
        for start in range(0, max(map(len, table.values()), default=0), _ROWS_AT_ONCE):
            parts = [np.asarray(column[start : start + _ROWS_AT_ONCE], object) for column in table.values()]
            cells = [map(_cell, part) for part in parts]
            writer.writerows(zip(*cells, strict=True))
