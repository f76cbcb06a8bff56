"""Check results against peers and targets, and format them as the rows of Markdown tables."""

import numpy as np

from benchmarks.harness import SIZES

MISS_MARKER = " **missed**"
# The header of each table, by its heading in docs/speed.md.
TABLE_HEADERS = {
    "Reports": ["Work", "Calipers", "Peak memory", "Beside", "Ratio", "Target"],
    "Targets": ["Work", "Calipers", "Peak memory", "Fastest peer", "Ratio", "Target"],
    "Every interface, at three sizes": ["Work", "1,000 rows", "100,000 rows", "10M rows", "Peak memory", "Beside"],
}


def get_heading(benchmark):
    """Return the key of `TABLE_HEADERS` for the table that has `benchmark`."""
    return "Every interface, at three sizes" if getattr(benchmark, "sizes", ()) else benchmark.group.capitalize()


def format_row(cells):
    return f"| {' | '.join(cells)} |"


def format_header(heading):
    return f"{format_row(TABLE_HEADERS[heading])}\n{'|---' * len(TABLE_HEADERS[heading])}|"


def _format_duration(seconds):
    scale, unit = next(pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (0, "")) if seconds >= pair[0])
    return f"{float(f'{seconds / scale:.3g}'):g} {unit}"


def format_ratio(ratio):
    return f"{ratio:,.{2 if ratio < 2 else 1 if ratio < 20 else 0}f}x"


def _compare_with_peers(benchmark, timings, peer_timings, size_index):
    """Assert that the results at `size_index` agree. Return the fastest peer, and the speedup over it."""
    timing = timings[size_index]
    for name, peer_timing in peer_timings.items():
        if (expected := peer_timing[size_index].result) is not None:
            message = f"{benchmark.name}: {name}"
            np.testing.assert_allclose(timing.result, expected, 1e-12, benchmark.tolerance, err_msg=message)
    fastest_peer = min(peer_timings, key=lambda name: peer_timings[name][size_index].seconds)
    return fastest_peer, peer_timings[fastest_peer][size_index].seconds / timing.seconds


def format_single_size_cells(benchmark, timings, peer_timings):
    (timing,), peer_cell, ratio_cell = timings, "", ""
    is_met_by_target = {}
    if peer_timings:
        fastest_peer, speedup = _compare_with_peers(benchmark, timings, peer_timings, 0)
        peer_cell = f"{fastest_peer} {_format_duration(peer_timings[fastest_peer][0].seconds)}"
        ratio_cell = f"{format_ratio(1 / speedup)} its time" if benchmark.max_time_ratio else format_ratio(speedup)
        if benchmark.max_time_ratio:
            is_met_by_target[f"At most {benchmark.max_time_ratio:g}x"] = 1 / speedup <= benchmark.max_time_ratio
        if benchmark.target_speedup:
            is_met_by_target[f"{benchmark.target_speedup:g}x"] = speedup >= benchmark.target_speedup
    if benchmark.max_memory_mb:
        is_met_by_target[f"under {benchmark.max_memory_mb:,} MB"] = timing.peak_memory_mb < benchmark.max_memory_mb
    target_cell = ", ".join(target + ("" if is_met else MISS_MARKER) for target, is_met in is_met_by_target.items())
    return [_format_duration(timing.seconds), f"{timing.peak_memory_mb:,.0f} MB", peer_cell, ratio_cell, target_cell]


def format_multi_size_cells(benchmark, sizes, timings, peer_timings):
    cells = {}
    for index, size in enumerate(sizes):
        text = _format_duration(timings[index].seconds)
        if peer_timings:
            _, speedup = _compare_with_peers(benchmark, timings, peer_timings, index)
            target = benchmark.target_speedup(size) if callable(benchmark.target_speedup) else benchmark.target_speedup
            text += f", {format_ratio(speedup)}" + (f"{MISS_MARKER} {target:g}x" if target and speedup < target else "")
        column = SIZES[0] if size < 10_000 else SIZES[1] if size <= SIZES[1] else SIZES[2]
        cells[column] = text if size == column else f"{text} ({size:,} rows)"
    return [*(cells.get(size, "") for size in SIZES), f"{timings[-1].peak_memory_mb:,.0f} MB", ", ".join(peer_timings)]


def format_limit_cells(check, result):
    target_cell = check.target + ("" if result.is_met else MISS_MARKER)
    return [result.value, result.memory, result.reference, result.ratio, target_cell]
