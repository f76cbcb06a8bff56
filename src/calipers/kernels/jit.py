"""Interpret kernels while that is faster than importing Numba, and compile them from then on."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pickle import UnpicklingError
from typing import Any, Protocol

from calipers.kernels.numba_cache import skip_registries_on_cache_hit

# Loop steps that the interpreter runs in about a third of the time that Numba takes to load.
INTERPRETER_STEP_LIMIT = 150_000
# Numba raises these for a cache file that is unwritable, unreadable, empty or truncated. A compiled loop raises none.
_CACHE_ERRORS = (OSError, EOFError, UnpicklingError)

_total_step_count = 0


def record_steps(step_count: int) -> bool:
    """Add `step_count` to the process's total, and return whether that exceeds `INTERPRETER_STEP_LIMIT`."""
    global _total_step_count
    _total_step_count += step_count
    return _total_step_count > INTERPRETER_STEP_LIMIT


class _Dispatcher[R](Protocol):
    def __call__(self, *args: object) -> R: ...

    def recompile(self) -> None: ...


class _CompiledLoop[R]:
    """A Numba dispatcher that does not depend on a usable disk cache."""

    def __init__(self, loop: Callable[..., R]) -> None:
        self._loop = loop
        self._dispatcher = self._create_dispatcher(use_cache=True)

    def _create_dispatcher(self, use_cache: bool) -> _Dispatcher[R]:
        import numba

        try:
            dispatcher = numba.njit(nogil=True, cache=use_cache)(self._loop)
        except RuntimeError:  # no cache directory is writable
            return numba.njit(nogil=True)(self._loop)
        skip_registries_on_cache_hit(dispatcher)
        return dispatcher

    def __call__(self, *args: object) -> R:
        try:
            return self._dispatcher(*args)
        except _CACHE_ERRORS:
            # `recompile` empties the cache index. On the shared dispatcher it would free code that other threads run.
            with suppress(OSError):
                self._create_dispatcher(use_cache=True).recompile()
        try:
            return self._dispatcher(*args)  # on a full disk, the first call compiled the loop before it failed
        except _CACHE_ERRORS:
            self._dispatcher = self._create_dispatcher(use_cache=False)
        return self._dispatcher(*args)


_compile_loop = cache(_CompiledLoop)


def compile_kernel[**P, R](loop: Callable[P, R]) -> Callable[P, R]:
    """Decorate `loop`, whose step count is proportional to the length of its first argument.

    The interpreted and the compiled loop must give bit-identical results.
    """

    @wraps(loop)
    def run_kernel(*args: Any) -> object:
        implementation: Callable[..., object] = _compile_loop(loop) if record_steps(len(args[0])) else loop
        return implementation(*args)

    return run_kernel  # type: ignore[return-value]
