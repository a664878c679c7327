"""Numba's decorator and its events, with the options that it does not document, and a cache of machine code.

The cache replaces Numba's own files. Numba looks only at the file that defines a kernel, though helpers from
other files are compiled into it. And it trusts what it reads, so one damaged file would stop every run.
"""

import contextlib
import gc
import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
from numba.core import caching, event, serialize
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


# Read now: after an upgrade under a running process, the files would no longer be the code that it compiles.
_PATHS = sorted(Path(__file__).parents[1].rglob("*.py"))
_SOURCES = _digest(b"".join(path.read_bytes() for path in _PATHS))
_TOOLS = f"{numba.__version__} {llvmlite.__version__}".encode()


class _Files:
    """A kernel's machine code: one file for each signature and processor, which later releases overwrite.

    A file starts with a checksum of the sources, the compiler and the rest of the file. So one that is stale,
    cut short or being written is simply not used, and there is no index to get out of step.
    """

    def __init__(self, folder: str, function: Callable[..., Any], own_source: object) -> None:
        module = function.__module__.rpartition(".")[2]
        self._stem = Path(folder, f"{module}.{function.__name__}.{sys.implementation.cache_tag}")
        self._stamp = _SOURCES + _TOOLS + repr(own_source).encode()

    def _path(self, key: tuple[Any, ...]) -> Path:
        signature, processor, *_ = key
        variant = _digest(repr((signature, processor)).encode()).hex()[:16]
        return Path(f"{self._stem}.{variant}.nbc")

    def load(self, key: tuple[Any, ...]) -> Any:
        """Return the code that is stored for one of Numba's keys, or None if there is none to trust."""
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, payload = content[: len(_SOURCES)], content[len(_SOURCES) :]
        if checksum != _digest(self._stamp + payload):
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
        """Return cached code, without Numba's imports for compiling: a fifth of a short command's time."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, code: Any) -> None:
        with contextlib.suppress(OSError):  # such as a full disk
            super().save_overload(signature, code)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Pause the garbage collector, which would take a twelfth of the compiler's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def cached(function: Function, **options: Any) -> Function:
    """Return a function that is compiled when it is first called, and whose code is then kept on disk."""
    compiled = numba.njit(function, **_OPTIONS, **options)
    # With no writable folder for the cache, compile in every process.
    with contextlib.suppress(RuntimeError):
        compiled._cache = _Cache(function)
    compiled.compile = _without_collection()(compiled.compile)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """Return a function that only compiled code can call, and that is compiled into its callers."""
    options = {"no_cpython_wrapper": True, "forceinline": True, "_nrt": False}
    return cast(Function, numba.njit(function, **_OPTIONS, **options))


class _Listener(event.Listener):  # type: ignore[misc]
    def __init__(self, call: Callable[[], object]) -> None:
        self.call = call

    def on_start(self, _: object) -> None:
        self.call()

    def on_end(self, _: object) -> None:
        pass


def on_compile(call: Callable[[], object]) -> AbstractContextManager[None]:
    """Return a context within which `call` is called as each compilation starts."""
    return cast(AbstractContextManager[None], event.install_listener("numba:compile", _Listener(call)))
