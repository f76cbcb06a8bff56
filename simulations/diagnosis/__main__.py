"""Print a table of the diagnosis's rates in each scenario, and over the whole set of scenarios."""

import argparse
from collections import defaultdict
from importlib import import_module

import numpy as np

from simulations.diagnosis import peers
from simulations.diagnosis.trials import run_trials

MEASURES = ("error", "column", "cause", "gain", "find_by_tree", "find_by_sliceline")
RUN_COUNTS = {"ideal": {500: 100, 5000: 60, 100_000: 10}, "faults": {500: 12, 5000: 25, 100_000: 2}}  # by row count
PEER_SIZE = 5000


def print_row(name, size, outcomes):
    cells = (
        f"{np.mean(values):.1%} of {len(values)}" if (values := outcomes.get(measure)) else "" for measure in MEASURES
    )
    print(f"| {name} | {size:,} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario_set", choices=["development", "holdout"])
    parser.add_argument("--sizes", type=int, nargs="+", choices=RUN_COUNTS["ideal"], default=list(RUN_COUNTS["ideal"]))
    parser.add_argument("--runs", type=int, help="for every scenario and size")
    parser.add_argument("--only", choices=RUN_COUNTS)
    parser.add_argument("--filter", default="", help="part of a scenario's name")
    parser.add_argument("--peers", action="store_true", help=f"also run a tree and sliceline, on {PEER_SIZE} rows")
    arguments = parser.parse_args()
    totals = defaultdict(lambda: defaultdict(list))
    print(f"| Scenario | Rows | {' | '.join(MEASURES)} |\n|{'---|' * (len(MEASURES) + 2)}")
    for scenario in import_module(f"simulations.diagnosis.{arguments.scenario_set}").SCENARIOS:
        kind = "ideal" if scenario.is_ideal else "faults"
        if arguments.only not in (None, kind) or arguments.filter not in scenario.name:
            continue
        for size in arguments.sizes:
            peer_functions = (
                (peers.find_by_tree, peers.find_by_sliceline) if arguments.peers and size == PEER_SIZE else ()
            )
            outcomes = run_trials(scenario, size, arguments.runs or RUN_COUNTS[kind][size], peer_functions)
            print_row(scenario.name, size, outcomes)
            for measure, values in outcomes.items():
                totals[kind, size][measure] += values
    for (kind, size), outcomes in totals.items():
        print_row(f"**All {kind}**", size, outcomes)


if __name__ == "__main__":
    main()
