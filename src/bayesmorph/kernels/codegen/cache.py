"""Machine code on disk, in place of Numba's own files.

Numba looks only at the file that defines a kernel, though helpers from other files are compiled into it. And
it trusts what it reads, so one damaged file would stop every run until someone deleted it.
"""

import contextlib
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, serialize
from numba.core.runtime import rtsys


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


# Read now: after an upgrade under a running process, the files would no longer be the code that it compiles.
_SOURCES = _digest(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))
_TOOLS = f"{numba.__version__} {llvmlite.__version__}".encode()


class _Files:
    """One file for each signature and processor, which later releases overwrite. It starts with a seal.

    The seal is a hash of the sources, the compiler and the rest of the file. So a file that is stale, cut
    short or being written is simply not used, and there is no index to get out of step.
    """

    def __init__(self, folder: str, function: Callable[..., Any], own_source: object) -> None:
        module = function.__module__.rpartition(".")[2]
        self._stem = Path(folder, f"{module}.{function.__name__}.{sys.implementation.cache_tag}")
        self._stamp = _SOURCES + _TOOLS + repr(own_source).encode()

    def _path(self, key: tuple[Any, ...]) -> Path:
        signature, processor, *_ = key
        return Path(f"{self._stem}.{_digest(repr((signature, processor)).encode()).hex()[:16]}.nbc")

    def load(self, key: tuple[Any, ...]) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        seal, payload = content[: len(_SOURCES)], content[len(_SOURCES) :]
        if seal != _digest(self._stamp + payload):
            return None
        stored_key, code = pickle.loads(payload)
        return code if stored_key == key else None

    def save(self, key: tuple[Any, ...], code: Any) -> None:
        payload = serialize.dumps((key, code))
        self._path(key).write_bytes(_digest(self._stamp + payload) + payload)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(self.cache_path, function, self._impl.locator.get_source_stamp())

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all that it can compile, which takes a fifth of a short command."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, code: Any) -> None:
        with contextlib.suppress(OSError):  # such as a full disk
            super().save_overload(signature, code)


def enable(dispatcher: Any) -> None:
    # With no writable folder for the cache, compile in every process.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _Cache(dispatcher.py_func)
