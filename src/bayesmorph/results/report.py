"""A summary in words and tables, as plain text for the terminal, a notebook or a plot."""

import html
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Summary = Mapping[str, Any]
Row = dict[str, Any]
MOST_ROWS = 40
MOST_BANDS = 4
_NAMES = {"p": "noise rate", "beta": "β"}
# For a unit: a handier one, and its size.
_LARGER_UNITS = {"m²": ("km²", 1e6), "mm³": ("mL", 1e3), "µm²": ("mm²", 1e6), "µm³": ("mm³", 1e9)}


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def printable(text: str) -> str:
    """Return the text as one line, without the control characters that a file's name or metadata may hold."""
    line = " ".join(text.split())
    return line if line.isprintable() else "".join(letter if letter.isprintable() else "?" for letter in line)


def number(value: Any) -> str:
    """Return a value, or the first few of a list, as text with about three digits."""
    if value is None:
        return "–"
    if isinstance(value, list | tuple):
        # Here commas part the values, so they cannot group digits too.
        shown = [number(each).replace(",", "") for each in value[:MOST_BANDS]]
        if len(value) > MOST_BANDS:
            shown.append("…")
        return ", ".join(shown)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"
    return str(value)


def percent(part: float, whole: float) -> str:
    share = 100 * part / whole if whole else 0.0
    if share >= 1:
        return f"{share:.1f} %"
    if share >= 0.001 or not part:
        return f"{share:.2g} %"
    return "< 0.001 %"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Return a count with its noun, such as "1 pixel" or "2,000 pixels"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"


def class_name(entry: Summary) -> str:
    return printable(str(entry.get("name", entry["label"])))


def used_pixels(summary: Summary) -> int:
    return int(sum(entry["pixels"] for entry in summary["classes"]))


def _means(entry: Summary) -> str:
    """Return a class's mean in each band as text."""
    if not isinstance(entry["mean"], list):
        return number([_mean(entry["mean"], entry["std"])])
    return number([_mean(mean, std) for mean, std in zip(entry["mean"], entry["std"], strict=True)])


def _mean(mean: Any, std: float | None) -> Any:
    """Return the mean as it is or, where three digits would hide the spread, as text with enough of them."""
    if not (std and 1e-6 < std < abs(mean) / 100):
        return mean
    exponent = int(f"{std:e}".partition("e")[2])
    return f"{mean:,.{max(0, 1 - exponent)}f}"


def listed_classes(summary: Summary, most: int = MOST_ROWS) -> list[Summary]:
    """Return the classes in order, or only the largest where there are too many to read."""
    classes = summary["classes"]
    largest = sorted(range(len(classes)), key=lambda at: -classes[at]["pixels"])[:most]
    return [classes[at] for at in sorted(largest)]


def class_table(summary: Summary) -> Table:
    classes = listed_classes(summary)
    total = used_pixels(summary)
    columns = {
        "class": [class_name(entry) for entry in classes],
        "pixels": [number(entry["pixels"]) for entry in classes],
        "share": [percent(entry["pixels"], total) for entry in classes],
        **_size_columns(classes, summary["axes"]["size_unit"]),
    }
    if classes and "mean" in classes[0]:
        columns["mean"] = [_means(entry) for entry in classes]
        columns["std"] = [number(entry["std"]) for entry in classes]
    accuracies = [entry.get("held_out_accuracy") for entry in classes]
    if any(share is not None for share in accuracies):
        columns["held out"] = ["–" if share is None else percent(share, 1) for share in accuracies]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    left_out = len(summary["classes"]) - len(classes)
    if left_out:
        rest = total - sum(entry["pixels"] for entry in classes)
        blanks = [""] * (len(columns) - 3)
        rows.append([f"{left_out} more", number(rest), percent(rest, total), *blanks])
    return Table(list(columns), rows)


def _size_columns(classes: list[Summary], unit: str | None) -> dict[str, list[str]]:
    """Return the column of areas or volumes, in a handy unit, if the classes have either."""
    # A square degree is no measure of area.
    if not classes or (unit or "").startswith("degree"):
        return {}
    columns = {}
    for size, exponent in ("area", "²"), ("volume", "³"):
        if size not in classes[0]:
            continue
        sizes = [entry[size] for entry in classes]
        name, step = handy_unit(f"{unit}{exponent}", max(sizes))
        heading = f"{size} ({name})" if unit else size
        columns[heading] = [number(each / step) for each in sizes]
    return columns


def handy_unit(unit: str, largest: float) -> tuple[str, float]:
    """Return the unit to show areas or volumes in, and its size in their own `unit`."""
    name, step = _LARGER_UNITS.get(unit, (unit, 1.0))
    return (name, step) if largest >= step else (unit, 1.0)


def size_unit(axes: Summary) -> str:
    """Return the unit of areas or volumes, such as "m²", from a summary's axes. It is empty if unknown."""
    if axes["spacing"] is None:
        return "pixels"
    exponent = "²" if len(axes["shape"]) == 2 else "³"
    return axes["size_unit"] + exponent if axes["size_unit"] else ""


def mean_titles(count: int, names: Sequence[str] | None) -> list[str]:
    """Return the title of a table's column of means for each of `count` bands."""
    if count == 1:
        return ["mean"]
    if not names or len(set(names)) < count:
        names = [str(band + 1) for band in range(count)]
    return [f"mean_{name}" for name in names]


def class_rows(classes: Sequence[Summary], axes: Summary, titles: Sequence[str]) -> list[Row]:
    """Return a row for each of a summary's classes. `titles` are those of the bands that have a mean."""
    size = "area" if len(axes["shape"]) == 2 else "volume"
    total = sum(entry.get(size, entry["pixels"]) for entry in classes)
    rows = []
    for entry in classes:
        row = {"label": entry["label"], "name": entry.get("name", ""), "pixels": entry["pixels"]}
        row[size] = entry.get(size, entry["pixels"])
        row["unit"] = size_unit(axes)
        row["share"] = row[size] / total if total else None
        if "mean" in entry:
            means = entry["mean"] if isinstance(entry["mean"], list) else [entry["mean"]] * len(titles)
            row.update(zip(titles, means, strict=True))
        rows.append(row)
    return rows


def as_columns(rows: Sequence[Summary]) -> dict[str, list[Any]]:
    """Return rows as a dict of columns, with None where a row lacks a title."""
    titles = dict.fromkeys(title for row in rows for title in row)
    return {title: [row.get(title) for row in rows] for title in titles}


def object_table(summary: Summary) -> Table:
    """Return the count and the sizes of each class's objects, from the summary of `objects`."""
    size = "volume" if any("volume" in entry for entry in summary["classes"]) else "area"
    unit = f" ({summary['unit']})" if summary["unit"] else ""
    keys = ["objects", "touching_edge", size, f"median_{size}"]
    rows = [[class_name(entry), *(number(entry[key]) for key in keys)] for entry in listed_classes(summary)]
    return Table(["class", "objects", "at the edge", size + unit, "median" + unit], rows)


def iteration_table(summary: Summary) -> Table | None:
    """Return what each iteration estimated and changed in the sample, if the method keeps a history."""
    history = summary.get("history")
    if not history:
        return None
    keys = list(history[0])
    rows = [[str(count), *(number(row.get(key)) for key in keys)] for count, row in enumerate(history, 1)]
    return Table(["iteration", *map(_in_words, keys)], rows)


def _in_words(key: str) -> str:
    return _NAMES.get(key, key.replace("_", " "))


def _is_brief(value: Any) -> bool:
    if isinstance(value, list):
        return 0 < len(value) <= MOST_BANDS and not any(isinstance(each, list | dict) for each in value)
    return value is not None and not isinstance(value, dict)


def sentence(summary: Summary) -> str:
    """Return a sentence or two on what was estimated. The summary need not have the classes."""
    text = summary.get("explanation")
    if not text:
        ending = "converged in" if summary["converged"] else "did not converge in"
        text = f"The {summary['method']} method {ending} {counted(summary['iterations'], 'iteration')}"
        found = [
            f"{_in_words(key)} = {number(value)}"
            for key, value in summary["parameters"].items()
            if _is_brief(value)
        ]
        text += f", with {', '.join(found)}." if found else "."
    elif not summary["converged"]:
        text += f" The fit did not converge in {counted(summary['iterations'], 'iteration')}."
    if "changed_pixels" in summary:
        changed, total = summary["changed_pixels"], used_pixels(summary)
        text += f" It changed {counted(changed, 'pixel')} ({percent(changed, total)})."
    if "changed_between_frames" in summary:
        changed = percent(summary["changed_between_frames"], 1)
        frames = counted(summary["frames"], "frame")
        text += f" Over {frames}, {changed} of the pixels changed from one to the next."
    return str(text)


def as_text(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in (table.header, *table.rows))


def as_html(table: Table | None, colours: Sequence[str], paragraphs: Sequence[str]) -> str:
    text = "".join(f"<p>{html.escape(paragraph)}</p>" for paragraph in paragraphs)
    if table is None:
        return f"<div>{text}</div>"
    swatches = [f'<span style="color:{colour}">■</span>' for colour in colours]
    swatches.append("")  # for the row that sums the classes left out
    head = "".join(f"<th>{html.escape(cell)}</th>" for cell in ("", *table.header))
    body = "".join(
        f"<tr><td>{swatch}</td>{''.join(f'<td>{html.escape(cell)}</td>' for cell in row)}</tr>"
        for swatch, row in zip(swatches, table.rows, strict=False)
    )
    return f"<div><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{text}</div>"
