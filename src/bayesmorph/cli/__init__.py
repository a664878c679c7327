"""The command line. Its modules import NumPy and Numba only inside a command, so that --help is instant."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from bayesmorph import __version__
from bayesmorph.cli.apply import apply
from bayesmorph.cli.clean import clean
from bayesmorph.cli.demo import demo
from bayesmorph.cli.objects import objects, sample
from bayesmorph.cli.refine import refine
from bayesmorph.cli.score import score
from bayesmorph.cli.segment import segment

INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


@click.group(
    commands=[segment, clean, refine, apply, objects, sample, score, demo],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="""\b
Examples:
  bayesmorph demo
  bayesmorph segment scene.tif classes.tif -k 4 --plot classes.png
  bayesmorph clean landcover.tif cleaned.tif
  bayesmorph segment --help""",
)
@click.version_option(__version__, prog_name="bayesmorph")
def commands() -> None:
    """Fast, unsupervised Bayesian segmentation of images, volumes, class maps and video."""


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command line, and return its exit status."""
    try:
        return int(commands.main(arguments, "bayesmorph", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except Exception as error:
        return _report(error)


def _report(error: Exception) -> int:
    """Print an error as one line, and return the exit status for it."""
    from bayesmorph.cli.terminal import describe, report_failure

    if isinstance(error, click.UsageError):
        command = error.ctx.command_path if error.ctx else "bayesmorph"
        report_failure(f"{error.format_message()} See '{command} --help'.")
        return error.exit_code
    if isinstance(error, click.Abort):
        report_failure("interrupted; no unfinished output was kept")
        return INTERRUPTED
    report_failure(describe(error))
    return 1


def _hide_messages_of_c_libraries() -> None:
    """Silence libtiff and others, which print what Python then raises: a failure is one line."""
    own = os.dup(2)
    sys.stderr = os.fdopen(own, "w", buffering=1, encoding=sys.stderr.encoding, errors="backslashreplace")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main() -> NoReturn:
    # As an exception, a polite kill removes the unfinished outputs on its way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Not every encoding has the signs in the tables.
        sys.stdout.reconfigure(errors="replace")
    if sys.stderr and not os.environ.get("BAYESMORPH_TRACEBACK"):
        _hide_messages_of_c_libraries()
    # Our matrices are small, and the threads of BLAS would compete with ours.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing the compiler makes many objects and no garbage.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = run()
    gc.freeze()  # or Python would search all of the compiler for garbage on its way out
    sys.exit(status)
