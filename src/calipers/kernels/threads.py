"""A parallel map on a thread pool. Results keep the input order, so they do not depend on the thread count."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from calipers.partitioned.operations import is_partitioned, map_concurrently

# Rows in a chunk: a few float64 temporaries of this length fit in the CPU cache.
CHUNK_ROW_COUNT = 1 << 17
_CPU_COUNT = os.process_cpu_count() or 1
_thread_state = threading.local()
# Freeing one large block raises glibc's mmap threshold, so chunk-sized blocks are reused without new page faults.
np.empty(30 * CHUNK_ROW_COUNT)


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    # Keyed by `process_id`: a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(_CPU_COUNT, thread_name_prefix="calipers")


def make_chunk_slices(length: int, chunk_size: int = CHUNK_ROW_COUNT) -> list[slice]:
    return [slice(start, start + chunk_size) for start in range(0, length, chunk_size)]


def parallel_map[T, R](function: Callable[[T], R], items: Sequence[T], use_threads: bool = True) -> list[R]:
    """Return `[function(item) for item in items]`, computed on several threads. A nested call runs serially."""
    worker_count = min(_CPU_COUNT, len(items)) - 1  # in addition to the calling thread
    if not use_threads or worker_count < 1 or getattr(_thread_state, "is_mapping", False):
        return [function(item) for item in items]
    results: dict[int, R] = {}
    pending_indices = iter(range(len(items)))
    error_settings = np.geterr()

    def process_pending_items() -> None:
        _thread_state.is_mapping = True
        try:
            with np.errstate(**error_settings):
                for index in pending_indices:
                    results[index] = function(items[index])
        finally:
            _thread_state.is_mapping = False
            for _ in pending_indices:  # after an exception or Ctrl-C, the other threads must start no more items
                pass

    futures = [_get_thread_pool(os.getpid()).submit(process_pending_items) for _ in range(worker_count)]
    process_pending_items()
    for future in futures:
        future.result()
    return [results[index] for index in range(len(items))]


def map_in_parallel[T, R](function: Callable[[T], R], items: Sequence[T], data: object, use_threads: bool) -> list[R]:
    """Return `parallel_map` for a `function` that reads `data`. If that is partitioned, the calls share its passes."""
    if is_partitioned(data):
        return map_concurrently(function, items, data)
    return parallel_map(function, items, use_threads)
