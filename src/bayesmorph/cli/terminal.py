"""What the user sees: results on standard output, progress and messages on standard error."""

import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import click
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from bayesmorph.results import report
from bayesmorph.results.report import printable

Advance = Callable[[int, int | None], object]
COMPILING = "compiling for this machine; each kind of job does this once, and later runs start at once"
_SWATCH = "■"


def describe(error: Exception) -> str:
    """Return an error as one line. With BAYESMORPH_TRACEBACK set, raise it again instead."""
    if os.environ.get("BAYESMORPH_TRACEBACK"):
        raise error
    if isinstance(error, MemoryError):
        return f"there is not enough memory; try a smaller --memory or fewer --threads. {error}"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, ValueError | TypeError | ImportError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error} (set BAYESMORPH_TRACEBACK=1 to see where)"


def report_failure(message: str) -> None:
    click.echo(f"error: {printable(message)}", err=True)


def _print(console: Console, text: Text) -> None:
    """Print a text, and spare the time that Rich takes over it where no style would show."""
    if console.color_system:
        console.print(text)
    else:
        print(text.plain, file=console.file, flush=True)


def _padded(cell: str, width: int) -> str:
    return " " * (width - cell_len(cell)) + cell


class Terminal:
    """Prints what --quiet and --json leave of a command's output. Each note is shown once."""

    def __init__(self, quiet: bool, as_json: bool) -> None:
        self.quiet, self.as_json = quiet, as_json
        self._results = Console(soft_wrap=True)  # cutting a table would lose digits
        self._messages = Console(stderr=True, soft_wrap=True)
        self._said: set[str] = set()
        self.shows_progress = self._messages.is_terminal and not quiet

    def note(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            _print(self._messages, Text(f"note: {printable(message)}", "yellow"))

    @contextmanager
    def listening(self, keep: Callable[[str], None] | None = None) -> Iterator[None]:
        """Show warnings as notes, or pass them to `keep`; and say so if Numba has to compile."""
        # Imported here, so that a wrong command line is reported without waiting for Numba.
        from bayesmorph.kernels.codegen.jit import on_compile

        def announce_compiling() -> None:
            if not self.quiet:
                self.note(COMPILING)

        show = keep or self.note
        with warnings.catch_warnings(), on_compile(announce_compiling):
            warnings.showwarning = lambda message, *_, **__: show(str(message))
            yield

    @contextmanager
    def progress(self, activity: str) -> Iterator[Advance]:
        """Show a bar until the work ends. Yield a function to tell it how much is done, and of how much."""
        if not self.shows_progress:
            yield lambda done, total: None
            return
        from rich import progress

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
        )
        with progress.Progress(
            *columns, console=self._messages, transient=True, redirect_stdout=False
        ) as bar:
            task = bar.add_task(printable(activity), total=None)
            yield lambda done, total: bar.update(task, completed=done, total=None if total == 1 else total)

    def json(self, content: Mapping[str, Any], *, one_line: bool = False) -> None:
        if self.as_json:
            click.echo(json.dumps(content, indent=None if one_line else 2))

    def say(self, text: str, style: str = "") -> None:
        if not (self.quiet or self.as_json):
            _print(self._results, Text(printable(text), style))

    def table(self, table: report.Table, colours: Sequence[str] = ()) -> None:
        if self.quiet or self.as_json:
            return
        # Rich's own tables take longer to lay out than a small image takes to label.
        header, *rows = ([printable(cell) for cell in row] for row in (table.header, *table.rows))
        swatches = colours if self._results.color_system else ()
        for row in rows[: len(swatches)]:
            row[0] += f" {_SWATCH}"
        widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
        head, *body = ("   ".join(map(_padded, row, widths)) for row in (header, *rows))
        rule = ("─" if self._results.encoding.startswith("utf") else "-") * cell_len(head)
        text = Text.assemble((head, "bold"), f"\n{rule}\n")
        for line, colour in zip_longest(body, swatches):
            if colour:
                name, _, line = line.rpartition(_SWATCH)
                text.append(name).append(_SWATCH, colour)
            text.append(f"{line}\n")
        _print(self._results, text)

    def summary(self, summary: report.Summary, colours: Mapping[Any, str], prefix: str = "") -> None:
        for note in summary["notes"]:
            self.note(f"{prefix}{note}")
        iterations = report.iteration_table(summary)
        if iterations:
            self.table(iterations)
        self.table(report.class_table(summary), [colours[c["label"]] for c in report.listed_classes(summary)])
        self.say(report.sentence(summary))
