"""Numba's decorator and its events, with the options that it does not document."""

import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from bayesmorph.kernels.codegen import cache

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


@contextmanager
def _without_collection() -> Iterator[None]:
    """The compiler makes millions of objects, and searching them for garbage took a twelfth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def cached(function: Function, **options: Any) -> Function:
    cache.enable(compiled := numba.njit(function, **_OPTIONS, **options))
    compiled.compile = _without_collection()(compiled.compile)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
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
    """Within this context, `call` is told of each compilation as it starts."""
    return cast(AbstractContextManager[None], event.install_listener("numba:compile", _Listener(call)))
