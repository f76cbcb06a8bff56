"""Measure the coverage of the 95% intervals of slices, and of their differences from the other rows.

Run: python -m simulations.slice_coverage [RUNS] [FILTER]
"""

import sys
from collections import defaultdict

import numpy as np

from calipers.core.catalog import list_metrics
from calipers.core.group_evaluator import GroupEvaluator
from calipers.statistics.groups import GroupAssignment
from simulations.coverage import SCENARIOS as SAMPLERS
from simulations.coverage import create_evaluator

SCORE_EDGES = (0.05, 0.1, 0.9, 0.95)


def assign_at_random(slice_count):
    """Return a function that deals the rows, or whole units, to `slice_count` slices of one distribution."""
    return lambda roles: (roles.get("unit", np.arange(len(roles["truth"]))) % slice_count, slice_count)


def assign_by_score(roles):
    """Return slices with narrow ranges of the score, which bins of all the rows would not resolve."""
    return np.searchsorted(SCORE_EDGES, roles["score"]), len(SCORE_EDGES) + 1


# The sampler of `simulations.coverage`, the row count and the assignment.
SCENARIOS = {
    "binary, 20 slices of 30": ("binary", 600, assign_at_random(20)),
    "binary, 10 slices of 1,000": ("binary", 10_000, assign_at_random(10)),
    "binary, 5% positives, 10 slices of 1,000": ("binary, 5% positives", 10_000, assign_at_random(10)),
    "binary, weights, 10 slices of 1,000": ("binary, weights", 10_000, assign_at_random(10)),
    "binary, 12 slices of 50 units of 20": ("binary, 50 units of 20", 12_000, assign_at_random(12)),
    "binary, 5 ranges of the score in 10,000 rows": ("binary", 10_000, assign_by_score),
    "multiclass, 5 slices of 1,000": ("multiclass", 5_000, assign_at_random(5)),
    "regression, 20 slices of 30": ("regression", 600, assign_at_random(20)),
    "regression, 10 slices of 1,000": ("regression", 10_000, assign_at_random(10)),
    "clustering, 10 slices of 1,000": ("clustering", 10_000, assign_at_random(10)),
}


def compute_true_values(population, codes, slice_count, metrics):
    """Return each slice's values of `metrics` in `population`, and their differences from those of the other rows."""
    true_values = []
    for code in range(slice_count):
        inside, outside = (population.take(np.flatnonzero(mask)) for mask in (codes == code, codes != code))
        values = {metric.name: float(inside.compute_metric(metric)) for metric in metrics}
        true_values.append((values, {m.name: values[m.name] - float(outside.compute_metric(m)) for m in metrics}))
    return true_values


def compute_coverage(name, run_count, population_size=2_000_000):
    """Return each metric's coverage, first of the slices' values and then of their differences."""
    sampler_name, size, assign_slices = SCENARIOS[name]
    draw_sample, rng = SAMPLERS[sampler_name][0], np.random.default_rng([size, *name.encode()])
    roles = draw_sample(rng, population_size)
    population, (codes, slice_count) = create_evaluator(roles), assign_slices(roles)
    metrics = [
        metric
        for metric in list_metrics(population.rows.task)
        if metric.is_default(population.rows) and not isinstance(metric.interval, str)
    ]
    if assign_slices is assign_by_score:
        true_values = compute_true_values(population, codes, slice_count, metrics)
    else:
        values = {metric.name: float(population.compute_metric(metric)) for metric in metrics}
        true_values = [(values, dict.fromkeys(values, 0.0))] * slice_count
    covered = defaultdict(list), defaultdict(list)
    for seed in range(run_count):
        roles = draw_sample(rng, size)
        slices = GroupEvaluator(create_evaluator(roles, seed), [GroupAssignment.from_codes(*assign_slices(roles))])
        for results, expected in zip(slices.compare_with_complements(metrics), true_values, strict=True):
            for outcomes, estimates, values in zip(covered, results, expected, strict=True):
                for metric_name, estimate in estimates.items():
                    if estimate.defined and not np.isnan(values[metric_name]):
                        outcomes[metric_name].append(estimate.low <= values[metric_name] <= estimate.high)
    return [{metric: float(np.mean(hits)) for metric, hits in outcomes.items()} for outcomes in covered]


def format_coverage(coverage):
    """Return the table cells of the median and the lowest of the metrics' `coverage`."""
    lowest = min(coverage, key=coverage.get)
    return f"{100 * np.median(list(coverage.values())):.1f} | {100 * coverage[lowest]:.1f} ({lowest})"


def main(run_count=200, name_filter=""):
    print("| Scenario | Values: median | Lowest | Differences: median | Lowest |\n|---|---|---|---|---|")
    for name in SCENARIOS:
        if name_filter in name:
            cells = map(format_coverage, compute_coverage(name, int(run_count)))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
