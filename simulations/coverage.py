"""Measure the coverage of 95% confidence intervals. Run: python -m simulations.coverage [RUNS] [FILTER]"""

import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from calipers.core.catalog import get_metric, list_metrics
from calipers.core.evaluator import MetricEvaluator
from calipers.ingestion.prepare import prepare_dataset
from calipers.settings import Settings
from calipers.tasks.classification.decisions import apply_threshold
from calipers.tasks.classification.rows import ClassificationRows
from simulations.scenarios import (
    add_units,
    add_weights,
    make_binary_sampler,
    make_clustering_sampler,
    make_multiclass_sampler,
    make_multilabel_sampler,
    make_regression_sampler,
)

ALL_SIZES, LARGE_SIZES = (30, 1000), (1000,)
SCENARIOS = {
    "binary": (make_binary_sampler(), ALL_SIZES),
    "binary, AUC 0.95": (make_binary_sampler(auc=0.95), ALL_SIZES),
    "binary, accuracy 0.97": (make_binary_sampler(auc=0.996), ALL_SIZES),
    "binary, 5% positives": (make_binary_sampler(rate=0.05, auc=0.93), ALL_SIZES),
    "binary, weights": (add_weights(make_binary_sampler()), ALL_SIZES),
    "binary, 50 units of 20": (add_units(make_binary_sampler()), LARGE_SIZES),
    "multiclass": (make_multiclass_sampler(), ALL_SIZES),
    "multiclass, accuracy 0.97": (make_multiclass_sampler(separation=3.2), ALL_SIZES),
    "multiclass, weights": (add_weights(make_multiclass_sampler()), ALL_SIZES),
    "multiclass, 50 units of 20": (add_units(make_multiclass_sampler()), LARGE_SIZES),
    "multilabel": (make_multilabel_sampler(), ALL_SIZES),
    "multilabel, weights": (add_weights(make_multilabel_sampler()), ALL_SIZES),
    "multilabel, 50 units of 20": (add_units(make_multilabel_sampler()), LARGE_SIZES),
    "regression": (make_regression_sampler(), ALL_SIZES),
    "regression, Laplace errors": (make_regression_sampler("laplace"), ALL_SIZES),
    "regression, weights": (add_weights(make_regression_sampler()), ALL_SIZES),
    "regression, 50 units of 20": (add_units(make_regression_sampler()), LARGE_SIZES),
    "regression, very heavy tails": (make_regression_sampler("heavy"), ALL_SIZES),
    "regression, log-normal errors": (make_regression_sampler("lognormal"), ALL_SIZES),
    "clustering": (make_clustering_sampler(), ALL_SIZES),
    "clustering, nearly right": (make_clustering_sampler(retention_rate=0.955), ALL_SIZES),
    "clustering, random": (make_clustering_sampler(retention_rate=0), ALL_SIZES),
    "clustering, weights": (add_weights(make_clustering_sampler()), ALL_SIZES),
    "clustering, 50 units of 20": (add_units(make_clustering_sampler()), LARGE_SIZES),
}


def create_evaluator(roles, seed=0):
    rows = prepare_dataset(None, Settings(**roles)).rows
    if isinstance(rows, ClassificationRows) and rows.prediction is None:
        rows.prediction = apply_threshold(rows)
    return MetricEvaluator.from_rows(rows, seed=seed)


def compute_coverage(name, size, run_count, population_size=2_000_000):
    """Return, for each metric, the fraction of runs with a defined estimate whose interval covers the true value."""
    draw_sample = SCENARIOS[name][0]
    rng = np.random.default_rng([size, *name.encode()])
    population = create_evaluator(draw_sample(rng, population_size))
    metrics = [
        metric
        for metric in list_metrics(population.rows.task)
        if metric.is_default(population.rows) and not isinstance(metric.interval, str)
    ]
    if population.rows.task == "regression":
        metrics.append(get_metric("kendall"))
    expected = {metric: float(population.compute_metric(metric)) for metric in metrics}
    if name == "clustering, random":
        expected = {metric: value if metric.name == "rand" else 0.0 for metric, value in expected.items()}
    covered = defaultdict(list)
    for seed in range(run_count):
        evaluator = create_evaluator(draw_sample(rng, size), seed)
        for metric in metrics:
            estimate = evaluator.estimate_metric(metric)
            if estimate.defined:
                covered[metric.name].append(estimate.low <= expected[metric] <= estimate.high)
    return {metric: float(np.mean(outcomes)) for metric, outcomes in covered.items()}


def main(run_count=2000, name_filter=""):
    jobs = [
        (name, size) for name, (_, sizes) in SCENARIOS.items() for size in sizes if name_filter in f"{name} {size}."
    ]
    print("| Scenario | Rows | Median | Lowest | Highest | Outside the aim |\n|---|---|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        results = pool.map(compute_coverage, *zip(*jobs, strict=True), [int(run_count)] * len(jobs))
        for (name, size), result in zip(jobs, results, strict=True):
            min_coverage, max_coverage = (0.9, 1) if size < 1000 else (0.93, 1 if "clustering" in name else 0.97)
            percentages = 100 * np.array(list(result.values()))
            out_of_range = ", ".join(
                f"{metric} {100 * rate:.1f}"
                for metric, rate in result.items()
                if not min_coverage <= round(rate, 3) <= max_coverage
            )
            summary_cells = " | ".join(
                f"{percentage:.1f}" for percentage in (np.median(percentages), percentages.min(), percentages.max())
            )
            print(f"| {name} | {size:,} | {summary_cells} | {out_of_range} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
