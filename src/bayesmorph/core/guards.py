"""Limits on size, and the errors for missing libraries and damaged files."""

import importlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

MAX_WHOLE_BYTES = 4 * 2**30
MAX_VALUES = 500 * 10**9
DEFAULT_MEMORY = 512 * 2**20


class FileError(ValueError):
    """A fault whose message is already fit for the user."""


def require(module: str, extra: str) -> Any:
    """Import an optional library, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"This needs {module}: pip install 'bayesmorph[{extra}]'") from error


def is_utf8(path: Path | str) -> bool:
    """Return whether a file's name is valid UTF-8. Python keeps any other bytes as lone surrogates."""
    return not any("\ud800" <= letter <= "\udfff" for letter in str(path))


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turn whatever a library raises on a bad file into one line that names the file."""
    try:
        yield
    except (FileError, ImportError, PermissionError):
        raise
    except UnicodeEncodeError as error:
        raise FileError(f"Cannot read {path}: its library takes only names in UTF-8. Rename it.") from error
    except MemoryError as error:
        raise FileError(f"Cannot read {path}: there is not enough memory for it.") from error
    except Exception as error:
        reason = " ".join(str(error.__cause__ or error).split()) or type(error).__name__
        raise FileError(f"Cannot read {path}: it is truncated, damaged or unsupported ({reason}).") from error


@contextmanager
def encoding(path: Path, vague: type[Exception]) -> Iterator[None]:
    """Name the file and the likely cause, for a library whose `vague` error gives neither."""
    try:
        yield
    except vague as error:
        raise OSError(f"Cannot write {path}: is the disk full? ({error.__cause__ or error})") from error


def describe_shape(shape: Sequence[int]) -> str:
    return " × ".join(map(str, shape))


def byte_size(shape: Sequence[int], dtype: DTypeLike) -> int:
    return math.prod(map(int, shape)) * np.dtype(dtype).itemsize


def check_plausible(path: Path, shape: Sequence[int]) -> None:
    """Refuse a file whose header claims no values, or more than any real image has."""
    if not 0 < math.prod(map(int, shape)) <= MAX_VALUES:
        raise FileError(
            f"{path} claims {describe_shape(shape)} values; the limits are 1 and {MAX_VALUES:,}. "
            "Check that its header is sound."
        )


def check_whole(path: Path, shape: Sequence[int], dtype: DTypeLike) -> None:
    """Refuse, before allocating it, an array that is too large to hold."""
    check_plausible(path, shape)
    size = byte_size(shape, dtype)
    if size > MAX_WHOLE_BYTES:
        raise FileError(
            f"{path} needs {describe_shape(shape)} values ({size / 2**30:,.1f} GiB) at once, past the limit "
            f"of {MAX_WHOLE_BYTES / 2**30:g} GiB. Use a tiled TIFF, NetCDF, Zarr or .npy, with lazy=True."
        )
