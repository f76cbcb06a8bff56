"""Time Calipers against peer libraries. Each implementation runs in a separate process, on the same seeded input."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import KW_ONLY, dataclass
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

MILLION = 1_000_000
SIZES = (1000, 100_000, 10 * MILLION)
GROUPS = ("reports", "targets", "interfaces")
# Environment variables, so that subprocesses inherit `--max-rows` and `--max-size`.
MAX_ROWS_VARIABLE, MAX_SIZE_VARIABLE = "BENCHMARK_MAX_ROWS", "BENCHMARK_MAX_SIZE"


@dataclass(frozen=True)
class Benchmark:
    """A workload, with its implementation in Calipers and in each peer library.

    `make_input` takes a random generator and returns the input. `prepare_calipers` and each value of `peers` take that
    input and return the function to time, whose results must agree within `tolerance`. If `sizes` is not empty,
    `make_input` also takes a row count, and the benchmark runs once for each size.
    """

    name: str
    make_input: Callable
    prepare_calipers: Callable
    peers: dict[str, Callable]
    target_speedup: float | Callable | None = None  # relative to the fastest peer; may be a function of the size
    tolerance: float = 1e-9
    sizes: tuple[int, ...] = ()
    _: KW_ONLY
    max_time_ratio: float | None = None  # in place of `target_speedup`: the limit on our time over the peer's
    max_memory_mb: float | None = None
    group: str = "targets"
    is_slow: bool = False  # whether it takes minutes
    is_available: Callable[[], bool] = lambda: True


@dataclass(frozen=True)
class LimitCheck:
    """A target that is not a time. `measure` takes a random generator and returns a `LimitResult`."""

    name: str
    measure: Callable
    target: str
    group: str = "reports"
    is_slow: bool = False
    is_available: Callable[[], bool] = lambda: True


class LimitResult(NamedTuple):
    is_met: bool
    value: str = ""
    memory: str = ""
    reference: str = ""
    ratio: str = ""


class Timing(NamedTuple):
    seconds: float
    result: object
    peak_memory_mb: float


def limit_rows(size):
    """Return `size`, or the value of `--max-rows` if that is smaller."""
    return min(size, int(os.environ.get(MAX_ROWS_VARIABLE, size)))


def list_sizes(benchmark):
    """Return the row counts at which `benchmark` runs, each at most `--max-size`."""
    return sorted({limit_rows(min(size, int(os.environ.get(MAX_SIZE_VARIABLE, size)))) for size in benchmark.sizes})


def wrap_function(module, name, **keywords):
    """Return an implementation that calls the function `name` of `module` with the input and `keywords`."""

    def prepare(*data):
        function = getattr(import_module(module), name)
        return lambda: function(*data, **keywords)

    return prepare


def wrap_process(*arguments, parse_output=lambda output: None, python=sys.executable):
    """Return an implementation that runs `python` with `arguments` as a subprocess, in the input directory."""
    search_path = str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, search_path))}

    def prepare(directory):
        command, options = [python, *arguments], {"cwd": directory.name, "env": environment, "capture_output": True}
        return lambda: parse_output(subprocess.run(command, check=True, **options).stdout)

    return prepare


def _measure_best_time(run, budget_seconds, may_compile):
    """Call `run` repeatedly for `budget_seconds`, at least three times unless it is slow; return the best timing.

    The slowest call, which loads libraries, does not count against the budget. With `may_compile`, a first call of
    under 20 seconds is always repeated, since it may have filled Numba's cache.
    """
    durations, total_seconds, max_seconds = [], 0.0, 0.0
    timeout_seconds = 3 * budget_seconds + 2
    while (may_compile and len(durations) == 1 and total_seconds < 20) or (
        (len(durations) < 3 or total_seconds - max_seconds < budget_seconds) and total_seconds < timeout_seconds
    ):
        start_time = time.perf_counter()
        result = run()
        durations.append(time.perf_counter() - start_time)
        total_seconds, max_seconds = total_seconds + durations[-1], max(max_seconds, durations[-1])
    peak_memory_kb = max(
        resource.getrusage(scope).ru_maxrss for scope in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    return Timing(min(durations), result, peak_memory_kb / 1024)


def time_implementation(benchmark, peer_name, is_quick):
    """Return a `Timing` for each size of `benchmark`, of the peer `peer_name` or, if that is None, of Calipers."""
    prepare = benchmark.peers.get(peer_name) or benchmark.prepare_calipers
    size_arguments = list(zip(list_sizes(benchmark))) or [()]
    inputs = (benchmark.make_input(np.random.default_rng(0), *arguments) for arguments in size_arguments)
    budget_seconds = 0.5 if benchmark.sizes else 1 if is_quick else 3
    # `data` may own a temporary directory, so it must stay referenced during the measurement.
    return [_measure_best_time(prepare(*data), budget_seconds, peer_name is None) for data in inputs]


def measure_limit(check):
    return check.measure(np.random.default_rng(0))


def _apply_to_benchmark(function, name, *arguments):
    from benchmarks.registry import list_benchmarks

    (benchmark,) = (benchmark for benchmark in list_benchmarks() if benchmark.name == name)
    return function(benchmark, *arguments)


def run_in_subprocess(function, benchmark, *arguments):
    """Return `function(benchmark, *arguments)` from a new process.

    A benchmark holds closures, which cannot be pickled, so the subprocess looks it up by name.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_apply_to_benchmark, function, benchmark.name, *arguments).result()
