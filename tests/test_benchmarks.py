"""The benchmark's verdicts and its update of the manual. Nothing here is timed."""

import pytest

from benchmarks.harness import Benchmark, Timing
from benchmarks.publish import update_tables
from benchmarks.registry import list_benchmarks
from benchmarks.tables import TABLE_HEADERS, format_header, format_multi_size_cells, format_single_size_cells


def make_benchmark(name="work", **options):
    return Benchmark(name, None, None, {}, **options)


def test_names_are_unique():
    names = [benchmark.name for benchmark in list_benchmarks()]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"target_speedup": 0.5}, ["0.50x", "0.5x"]),
        ({"target_speedup": 1}, ["0.50x", "1x **missed**"]),
        ({"max_time_ratio": 1.5}, ["2.0x its time", "At most 1.5x **missed**"]),
        ({"max_time_ratio": 2.5, "max_memory_mb": 50}, ["2.0x its time", "At most 2.5x, under 50 MB **missed**"]),
    ],
)
def test_a_target_is_judged_against_the_fastest_peer(options, expected):
    peers = {"slow": [Timing(9, 0.5, 1)], "fast": [Timing(1, 0.5, 1)]}
    cells = format_single_size_cells(make_benchmark(**options), [Timing(2, 0.5, 100)], peers)
    assert cells == ["2 s", "100 MB", "fast 1 s", *expected]


def test_a_peer_with_another_result_is_an_error():
    with pytest.raises(AssertionError, match="work: peer"):
        format_single_size_cells(make_benchmark(), [Timing(1, 0.5, 1)], {"peer": [Timing(1, 0.6, 1)]})


def test_a_target_can_depend_on_the_size():
    benchmark = make_benchmark(target_speedup=lambda size: 1 if size < 100_000 else 2)
    cells = format_multi_size_cells(benchmark, [1000, 10**6], [Timing(2, 0, 1)] * 2, {"peer": [Timing(3, 0, 1)] * 2})
    assert cells[:3] == ["2 s, 1.50x", "", "2 s, 1.50x **missed** 2x (1,000,000 rows)"]


def test_publishing_replaces_measured_rows_and_lists_the_others():
    def make_page(rows):
        tables = (f"{format_header(heading)}\n{rows * (heading == 'Targets')}" for heading in TABLE_HEADERS)
        sections = zip(TABLE_HEADERS, tables, strict=True)
        return "".join(f"## {heading}\n\nText.\n\n{table}\n| Miss |\n|---|\n\n" for heading, table in sections)

    benchmarks = [make_benchmark(name) for name in ("new", "kept", "replaced", "never run")]
    page = make_page("| kept | 1 |\n| removed | 2 |\n| replaced | 3 |\n")
    assert update_tables(page, benchmarks, {"new": ["4"], "replaced": ["5"]}) == (
        make_page("| new | 4 |\n| kept | 1 |\n| replaced | 5 |\n"),
        ["kept", "never run"],
    )
