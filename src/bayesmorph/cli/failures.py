"""A failure as one line."""

import os

import click

from bayesmorph.results.report import printable


def describe(error: Exception) -> str:
    """With BAYESMORPH_TRACEBACK set, this raises the error again instead."""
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
