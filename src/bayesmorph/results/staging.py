"""Outputs appear whole or not at all, and replace only what they may."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

PathLike = str | os.PathLike[str]
# GDAL would apply these to the new file, although they describe the old one.
_STALE_SIDECARS = (".aux.xml", ".ovr", ".msk", ".vat.dbf")
_waiting: ContextVar[ExitStack | None] = ContextVar("waiting", default=None)


def is_zarr_store(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def check_target(path: Path, overwrite: bool, inputs: Iterable[PathLike]) -> None:
    """Refuse a path that cannot be written, is an input, or exists without leave to replace it."""
    target = path.resolve()
    for source in (Path(each).resolve() for each in inputs):
        same = target.exists() and source.exists() and target.samefile(source)
        if same or target in source.parents or (source in target.parents and is_zarr_store(source)):
            raise ValueError(f"Writing {path} would change the input {source}. Choose another output.")
    if not target.parent.is_dir():
        raise ValueError(f"Cannot write {path}: there is no folder {path.parent}. Create it first.")
    if not os.access(target.parent, os.W_OK):
        raise ValueError(f"Cannot write {path}: the folder {path.parent} is read-only.")
    if target.exists() and not (target.is_file() or is_zarr_store(target)):
        raise ValueError(f"{path} exists and is neither a file nor a Zarr store. Choose another output.")
    if target.exists() and not overwrite:
        raise ValueError(f"{path} exists. Pass overwrite=True / --overwrite to replace it.")


@contextmanager
def atomic(path: PathLike, *, overwrite: bool = True, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a path to write to, and move it and its sidecars into place if the block succeeds.

    The path has the target's name, inside a hidden folder beside the target that ends in `.partial`. Only
    a killed process leaves that folder behind.
    """
    with ExitStack() as own:
        # Within `together`, the file is published when that block ends.
        stack = _waiting.get() or own
        yield stack.enter_context(_staged(Path(path), overwrite, list(inputs)))


def remove_leftovers(target: Path) -> None:
    """Delete the hidden folders in which a killed process was writing a target."""
    for folder in target.parent.glob(".*.partial"):
        if (folder / target.name).exists():
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def together() -> Iterator[None]:
    """Hold back the files written in the block until it ends, and keep none of them if it fails."""
    with ExitStack() as stack:
        token = _waiting.set(stack)
        stack.callback(_waiting.reset, token)
        yield


@contextmanager
def _staged(target: Path, overwrite: bool, inputs: list[PathLike]) -> Iterator[Path]:
    """Yield a path in a hidden folder beside the target, and publish that folder if the block succeeds."""
    check_target(target, overwrite, inputs)
    folder = target.parent / f".{secrets.token_hex(8)}.partial"
    try:
        # Not by `mkdtemp`: on Windows a file would take that folder's owner-only rights along.
        folder.mkdir()
        yield folder / target.name
        _publish(folder, target, overwrite, inputs)
    except OSError as error:
        if error.errno and (error.filename is None or folder.name in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(target)) from error
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _publish(folder: Path, target: Path, overwrite: bool, inputs: list[PathLike]) -> None:
    """Move the folder's files beside the target: all of them, or none."""
    # The main file moves last, so that it never appears without its sidecars.
    names = [*(each.name for each in folder.iterdir() if each.name != target.name), target.name]
    for name in names:
        check_target(target.parent / name, overwrite, inputs)
        if (folder / name).is_file():
            with (folder / name).open("r+b") as file:
                os.fsync(file.fileno())
    old = folder / f"{folder.name}.old"
    old.mkdir()
    # One rename replaces a file, but not a folder or a set of files: those step aside first.
    displaced = [target.name + suffix for suffix in _STALE_SIDECARS] if target.is_file() else []
    displaced += names[:-1]
    if target.is_dir() or (folder / target.name).is_dir():
        displaced.append(target.name)
    moves = [(target.parent / n, old / n) for n in dict.fromkeys(displaced) if (target.parent / n).exists()]
    moves += [(folder / name, target.parent / name) for name in names]
    done = []
    try:
        for source, destination in moves:
            done.append((source, destination))
            source.replace(destination)
    except BaseException:
        # Undo the moves, unless the interruption came after the last of them.
        if (folder / target.name).exists() or len(done) < len(moves):
            for source, destination in reversed(done):
                if destination.exists() and not source.exists():
                    destination.replace(source)
        raise
