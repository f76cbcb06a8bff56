"""The peak memory of a report above start-up, input included, relative to the input's size. It needs Linux."""

import ctypes
import gc
import re
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import MILLION, LimitCheck, LimitResult, limit_rows
from benchmarks.inputs import make_class_scores, make_label_lists, make_label_sets, make_regression, make_scores
from benchmarks.tables import format_ratio

MAX_INPUT_MULTIPLE, FREE_MEGABYTES = 3, 200


def read_memory_mb(field):
    return int(re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def reset_peak_memory():
    """Return freed memory to the system, and restart the peak from what is resident now."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")


def measure_report_memory(rng, make_input, size, output_role):
    import calipers
    from calipers.kernels import jit

    def evaluate(truth, output):
        calipers.evaluate(truth=truth, **{output_role: output})

    jit.record_steps(jit.INTERPRETER_STEP_LIMIT)  # so that start-up includes Numba
    evaluate(*make_input(rng, 200))
    data = make_input(rng, limit_rows(size))
    input_mb = (
        sum(values.nbytes if isinstance(values, np.ndarray) else values.estimated_size() for values in data) / 1e6
    )
    reset_peak_memory()
    start_up_mb = read_memory_mb("VmRSS") - input_mb
    evaluate(*data)
    peak_mb = read_memory_mb("VmHWM") - start_up_mb
    return LimitResult(
        peak_mb <= max(MAX_INPUT_MULTIPLE * input_mb, FREE_MEGABYTES),
        memory=f"{peak_mb:,.0f} MB",
        reference=f"the input, {input_mb:,.0f} MB",
        ratio=f"{format_ratio(peak_mb / input_mb)} its size",
    )


BENCHMARKS = [
    LimitCheck(
        f"Memory above start-up: {title}",
        partial(measure_report_memory, make_input=make_input, size=size, output_role=output_role),
        f"At most {MAX_INPUT_MULTIPLE}x, or {FREE_MEGABYTES} MB",
        is_available=lambda: sys.platform == "linux",
    )
    for title, make_input, size, output_role in (
        ("binary scores, 10M rows", make_scores, 10 * MILLION, "score"),
        ("regression, 10M rows", make_regression, 10 * MILLION, "prediction"),
        ("scores of 1,000 classes, 20,000 rows", partial(make_class_scores, class_count=1000), 20_000, "score"),
        ("5 labels a row, 10M rows", make_label_sets, 10 * MILLION, "prediction"),
        ("lists from 10,000 labels, 20,000 rows", make_label_lists, 20_000, "prediction"),
    )
]
