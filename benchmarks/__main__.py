"""Run benchmarks, print a Markdown row for each, and save it for `python -m benchmarks.publish`."""

import argparse
import compileall
import os
import sys
import traceback
from importlib.util import find_spec

from benchmarks import harness, tables
from benchmarks.harness import run_in_subprocess
from benchmarks.publish import save_result
from benchmarks.registry import list_benchmarks


def parse_arguments():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="run those whose name contains one of these")
    parser.add_argument("--group", choices=harness.GROUPS, action="append", help="run only this group")
    parser.add_argument("--skip", action="append", default=[], metavar="NAME", help="omit those whose name contains it")
    parser.add_argument("--quick", action="store_true", help="repeat less, and omit those that take minutes")
    parser.add_argument("--max-size", type=int, help="the most rows in the table of three sizes")
    parser.add_argument("--no-peers", action="store_true", help="time only Calipers; nothing is saved")
    parser.add_argument("--max-rows", type=int, help="check that they run, on this many rows; nothing is saved")
    return parser.parse_args()


def is_selected(benchmark, arguments):
    return (
        (not arguments.names or any(substring in benchmark.name for substring in arguments.names))
        and not any(substring in benchmark.name for substring in arguments.skip)
        and benchmark.group in (arguments.group or harness.GROUPS)
        and not (arguments.quick and benchmark.is_slow)
        and benchmark.is_available()
    )


def measure_cells(benchmark, is_quick, has_peers):
    """Run `benchmark`, and return the cells of its row that follow the name."""
    if isinstance(benchmark, harness.LimitCheck):
        return tables.format_limit_cells(benchmark, run_in_subprocess(harness.measure_limit, benchmark))
    timings = run_in_subprocess(harness.time_implementation, benchmark, None, is_quick)
    peer_names = benchmark.peers if has_peers else ()
    peer_timings = {
        name: run_in_subprocess(harness.time_implementation, benchmark, name, is_quick) for name in peer_names
    }
    if benchmark.sizes:
        return tables.format_multi_size_cells(benchmark, harness.list_sizes(benchmark), timings, peer_timings)
    return tables.format_single_size_cells(benchmark, timings, peer_timings)


def main():
    arguments = parse_arguments()
    os.environ["DO_NOT_TRACK"] = "1"
    if arguments.max_rows:
        os.environ[harness.MAX_ROWS_VARIABLE] = str(arguments.max_rows)
    if arguments.max_size:
        os.environ[harness.MAX_SIZE_VARIABLE] = str(arguments.max_size)
    compileall.compile_dir(find_spec("calipers").submodule_search_locations[0], quiet=1)  # as an install does
    previous_heading, failed_names = None, []
    for benchmark in list_benchmarks():
        if not is_selected(benchmark, arguments):
            continue
        if (heading := tables.get_heading(benchmark)) != previous_heading:
            print(f"\n{tables.format_header(heading)}")
            previous_heading = heading
        try:
            cells = measure_cells(benchmark, arguments.quick, not arguments.no_peers)
        except Exception:  # a peer that crashes or disagrees must not cost the remaining results
            traceback.print_exc()
            failed_names.append(benchmark.name)
            continue
        print(tables.format_row([benchmark.name, *cells]), flush=True)
        if not arguments.max_rows and not arguments.no_peers:
            save_result(benchmark.name, cells)
    if failed_names:
        sys.exit(f"These benchmarks failed: {'; '.join(failed_names)}")


if __name__ == "__main__":
    main()
