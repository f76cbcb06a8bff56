"""The list of all benchmarks."""

from importlib import import_module

from benchmarks.tables import TABLE_HEADERS, get_heading

_MODULE_NAMES = (
    *("report_targets", "memory", "targets", "slices", "suspects", "text", "bertscore", "forecasts", "intervals"),
    *("functions", "reports", "models", "commands", "large"),
)


def list_benchmarks():
    """Return all benchmarks, in the order of their tables."""
    benchmarks = (benchmark for name in _MODULE_NAMES for benchmark in import_module(f"benchmarks.{name}").BENCHMARKS)
    return sorted(benchmarks, key=lambda benchmark: list(TABLE_HEADERS).index(get_heading(benchmark)))
