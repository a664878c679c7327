"""A summary in words and tables, as plain text that the terminal, a notebook and a plot each dress."""

import html
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bayesmorph.results.text import printable

Summary = Mapping[str, Any]
MOST_ROWS = 40
MOST_BANDS = 4
_NAMES = {"p": "noise rate", "beta": "β"}
# For a unit and a number of axes: a handier unit, and its size.
_LARGER_UNITS = {
    ("m", 2): ("km²", 1e6),
    ("mm", 3): ("mL", 1e3),
    ("µm", 2): ("mm²", 1e6),
    ("µm", 3): ("mm³", 1e9),
}


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def number(value: Any) -> str:
    """A value, or a few of them, to about three digits."""
    if value is None:
        return "–"
    if isinstance(value, list | tuple):
        # Here commas part the values, so they cannot group digits too.
        shown = [number(each).replace(",", "") for each in value[:MOST_BANDS]]
        return ", ".join(shown + ["…"] * (len(value) > MOST_BANDS))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"
    return str(value)


def percent(part: float, whole: float) -> str:
    share = 100 * part / whole if whole else 0.0
    return f"{share:.1f} %" if share >= 1 else f"{share:.2g} %" if share >= 0.001 or not part else "< 0.001 %"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def class_name(entry: Summary) -> str:
    return printable(str(entry.get("name", entry["label"])))


def used_pixels(summary: Summary) -> int:
    return int(sum(entry["pixels"] for entry in summary["classes"]))


def _means(entry: Summary) -> str:
    """With the digits that tell apart classes whose mean is large beside their spread."""
    means, spreads = (
        value if isinstance(value, list) else [value] for value in (entry["mean"], entry["std"])
    )
    return number(
        [
            f"{mean:,.{max(0, 1 - int(f'{spread:e}'.split('e')[1]))}f}"
            if spread and 1e-6 < spread < abs(mean) / 100
            else mean
            for mean, spread in zip(means, spreads, strict=True)
        ]
    )


def listed_classes(summary: Summary, most: int = MOST_ROWS) -> list[Summary]:
    """The classes in order; only the largest where there are too many to read."""
    classes = summary["classes"]
    largest = sorted(range(len(classes)), key=lambda at: -classes[at]["pixels"])[:most]
    return [classes[at] for at in sorted(largest)]


def class_table(summary: Summary) -> Table:
    classes, unit = listed_classes(summary), summary["axes"]["size_unit"]
    total = used_pixels(summary)
    columns = {
        "class": [class_name(entry) for entry in classes],
        "pixels": [number(entry["pixels"]) for entry in classes],
        "share": [percent(entry["pixels"], total) for entry in classes],
    }
    for size, power in ("area", 2), ("volume", 3):
        # A square degree is no measure of area.
        if classes and size in classes[0] and not (unit or "").startswith("degree"):
            name, step = _LARGER_UNITS.get((unit, power), ("", 1.0))
            if not name or max(entry[size] for entry in classes) < step:
                name, step = f"{unit}{'²³'[power - 2]}", 1.0
            columns[f"{size} ({name})" if unit else size] = [number(entry[size] / step) for entry in classes]
    if classes and "mean" in classes[0]:
        columns |= {"mean": list(map(_means, classes)), "std": [number(entry["std"]) for entry in classes]}
    if any(entry.get("held_out_accuracy") is not None for entry in classes):
        shares = (entry["held_out_accuracy"] for entry in classes)
        columns["held out"] = ["–" if share is None else percent(share, 1) for share in shares]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    if (left_out := len(summary["classes"]) - len(classes)) > 0:
        rest = total - sum(entry["pixels"] for entry in classes)
        rows.append([f"{left_out} more", number(rest), percent(rest, total), *[""] * (len(columns) - 3)])
    return Table(list(columns), rows)


def iteration_table(summary: Summary) -> Table | None:
    """What each iteration estimated and changed in the sample, for a method that keeps a history."""
    if not (history := summary.get("history")):
        return None
    keys = list(history[0])
    rows = [[str(count), *(number(row.get(key)) for key in keys)] for count, row in enumerate(history, 1)]
    return Table(["iteration", *map(_spoken, keys)], rows)


def _spoken(key: str) -> str:
    return _NAMES.get(key, key.replace("_", " "))


def _is_brief(value: Any) -> bool:
    if isinstance(value, list):
        return 0 < len(value) <= MOST_BANDS and not any(isinstance(each, list | dict) for each in value)
    return value is not None and not isinstance(value, dict)


def sentence(summary: Summary) -> str:
    """What was estimated. The summary need not have the classes."""
    text = summary.get("explanation")
    if not text:
        ending = "converged in" if summary["converged"] else "did not converge in"
        text = f"The {summary['method']} method {ending} {counted(summary['iterations'], 'iteration')}"
        found = [
            f"{_spoken(key)} = {number(value)}"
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
    swatches = [f'<span style="color:{colour}">■</span>' for colour in colours] + [""]
    head = "".join(f"<th>{html.escape(cell)}</th>" for cell in ("", *table.header))
    body = "".join(
        f"<tr><td>{swatch}</td>{''.join(f'<td>{html.escape(cell)}</td>' for cell in row)}</tr>"
        for swatch, row in zip(swatches, table.rows, strict=False)
    )
    return f"<div><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{text}</div>"
