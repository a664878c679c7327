"""Outputs appear whole or not at all, and replace only what they may."""

# A batch comes here several times for each file, and `os.path` takes a fraction of the time of `pathlib`.
# ruff: noqa: PTH110, PTH112, PTH113, PTH118, PTH121, PTH208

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
    for source in inputs:
        if _would_change(path, source):
            raise ValueError(f"Writing {path} would change the input {source}. Choose another output.")
    if not path.parent.is_dir():
        raise ValueError(f"Cannot write {path}: there is no folder {path.parent}. Create it first.")
    if not os.access(path.parent, os.W_OK):
        raise ValueError(f"Cannot write {path}: the folder {path.parent} is read-only.")
    if not path.exists():
        return
    if not (path.is_file() or is_zarr_store(path)):
        raise ValueError(f"{path} exists and is neither a file nor a Zarr store. Choose another output.")
    if not overwrite:
        raise ValueError(f"{path} exists. Pass overwrite=True / --overwrite to replace it.")


def _would_change(target: Path, source: PathLike) -> bool:
    """Say whether a target is the source, holds it, or lies inside it if that is a Zarr store."""
    if os.path.isfile(source) and not os.path.isdir(target):
        return os.path.exists(target) and os.path.samefile(target, source)
    target, source = target.resolve(), Path(source).resolve()
    is_same = target.exists() and source.exists() and target.samefile(source)
    return is_same or target in source.parents or (source in target.parents and is_zarr_store(source))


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
    staged = folder / target.name
    sidecars = [name for name in os.listdir(folder) if name != target.name]
    # The main file moves last, so that it never appears without its sidecars.
    moves = [*((folder / name, target.parent / name) for name in sidecars), (staged, target)]
    for source, destination in moves:
        check_target(destination, overwrite, inputs)
        if source.is_file():
            with source.open("r+b", buffering=0) as file:
                os.fsync(file.fileno())
    # One rename replaces a file, but not a folder or a set of files: those step aside first.
    displaced = {*sidecars, *(target.name + suffix for suffix in _STALE_SIDECARS if os.path.isfile(target))}
    if target.is_dir() or staged.is_dir():
        displaced.add(target.name)
    in_the_way = [name for name in displaced if os.path.exists(os.path.join(target.parent, name))]
    moves[:0] = [(target.parent / name, folder / f"{at}.old") for at, name in enumerate(in_the_way)]
    done = []
    try:
        for source, destination in moves:
            done.append((source, destination))
            source.replace(destination)
    except BaseException:
        # Undo the moves, unless the interruption came after the last of them.
        if staged.exists() or len(done) < len(moves):
            for source, destination in reversed(done):
                if destination.exists() and not source.exists():
                    destination.replace(source)
        raise
