"""Interleave independent computations, so that their requests share passes.

Each computation is a coroutine: a thread that runs only while all the others are suspended, until it needs a pass. When
every one is waiting, one pass serves them all. The number of passes is therefore the length of the longest chain of
dependent requests, and does not grow with the number of sections, metrics, classes or columns.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, MutableMapping, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from typing import Any

from calipers.partitioned.graph import CLOSURE_MESSAGE, IS_IN_TASK
from calipers.partitioned.passes import Request, get_result, run_next_pass

MAX_COROUTINES = 64  # for one call of `run_coroutines`; it bounds the memory of a task's outputs


class _ThreadState(threading.local):
    coroutine: _Coroutine[Any] | None = None


_thread_state = _ThreadState()


@dataclass
class _SharedState:
    """The cache entries that the coroutines under one root are computing, by the cache's id and the key."""

    entries: dict[tuple[int, Hashable], Future[Any]] = field(default_factory=dict)
    has_new_entry: bool = False  # whether a waiting coroutine may be able to continue without a pass


class _Coroutine[R]:
    def __init__(self, function: Callable[[], R], shared: _SharedState) -> None:
        self.shared, self.future = shared, Future[R]()
        self.requests: Sequence[Request] = ()  # those that it waits for
        self._may_run, self._is_suspended = threading.Semaphore(0), threading.Semaphore(0)
        self._is_cancelled = False
        threading.Thread(target=self._run_function, args=[function], daemon=True, context=copy_context()).start()

    def _run_function(self, function: Callable[[], R]) -> None:
        _thread_state.coroutine = self
        try:
            self._wait_for_turn()
            self.future.set_result(function())
        except BaseException as error:  # raised again by `run_coroutines`
            self.future.set_exception(error)
        self._is_suspended.release()

    def _wait_for_turn(self) -> None:
        if self._is_cancelled or (self._may_run.acquire() and self._is_cancelled):
            raise GeneratorExit

    def suspend(self, requests: Sequence[Request]) -> None:
        """From the coroutine's thread: return control until the next `resume`."""
        self.requests = requests
        self._is_suspended.release()
        self._wait_for_turn()

    def resume(self) -> bool:
        """Run the coroutine until it is suspended, and return whether it is unfinished."""
        self._may_run.release()
        self._is_suspended.acquire()
        return not self.future.done()

    def cancel(self) -> None:
        self._is_cancelled = True
        self._may_run.release()


def run_coroutines[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return `[function(item) for item in items]`, interleaved. `function` must hold no lock during a pass."""
    parent = _thread_state.coroutine
    shared = _SharedState() if parent is None else parent.shared
    results: list[R] = []
    for batch in batched(items, MAX_COROUTINES, strict=False):
        unfinished = coroutines = [_Coroutine(partial(function, item), shared) for item in batch]
        try:
            while unfinished := [coroutine for coroutine in unfinished if coroutine.resume()]:
                requests = [request for coroutine in unfinished for request in coroutine.requests]
                if parent is not None:
                    parent.suspend(requests)
                elif shared.has_new_entry:
                    shared.has_new_entry = False
                else:
                    run_next_pass(requests)
        finally:
            for coroutine in unfinished:
                coroutine.cancel()
        results += [coroutine.future.result() for coroutine in coroutines]
    return results


def wait_for_result(request: Request) -> Any:
    """Return the result of `request`, from a pass of its own or from one that it shares with other coroutines."""
    if IS_IN_TASK.get():
        raise TypeError(CLOSURE_MESSAGE)
    while not request.is_done:
        if _thread_state.coroutine is None:
            run_next_pass([request])
        else:
            _thread_state.coroutine.suspend([request])
    return get_result(request)


def compute_once[T](cache: MutableMapping[Any, Any], key: Hashable, compute: Callable[[], T]) -> T:
    """Return `cache[key]`, calling `compute` on a miss. If another coroutine is computing it, wait for that one."""
    if key in cache:
        return cache[key]
    if (coroutine := _thread_state.coroutine) is None:
        cache[key] = compute()
        return cache[key]
    shared, entry_key = coroutine.shared, (id(cache), key)
    if (entry := shared.entries.get(entry_key)) is None:
        entry = shared.entries[entry_key] = Future()
        try:
            cache[key] = compute()
            entry.set_result(cache[key])
        except Exception as error:  # raised below, in every coroutine that waits for the entry
            entry.set_exception(error)
        del shared.entries[entry_key]
        shared.has_new_entry = True
    while not entry.done():
        coroutine.suspend([])
    return entry.result()
