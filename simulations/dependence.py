"""Measure the coverage under undeclared dependence. Run: python -m simulations.dependence [RUNS] [FILTER]"""

import sys
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from calipers.analysis.pipeline import create_evaluation
from calipers.core.catalog import get_metric
from calipers.core.evaluator import MetricEvaluator
from calipers.ingestion.prepare import prepare_dataset
from calipers.settings import Settings
from simulations.coverage import create_evaluator
from simulations.scenarios import (
    make_binary_sampler,
    make_clustering_sampler,
    make_multiclass_sampler,
    make_multilabel_sampler,
    make_regression_sampler,
)

METRIC_NAMES = {
    "binary": ("accuracy", "f1", "roc_auc", "log_loss"),
    "multiclass": ("accuracy", "f1_macro", "log_loss"),
    "multilabel": ("hamming_loss", "f1_macro"),
    "regression": ("mae", "rmse", "r2", "bias"),
    "clustering": ("ari",),
}


def make_dates(days):
    return np.datetime64("2020-01-01") + days.astype("timedelta64[D]")


def draw_decoy_columns(rng, size):
    """Return columns that are unrelated to the errors."""
    return {"region": rng.choice(list("abcdef"), size), "age": rng.integers(18, 90, size), "x": rng.normal(size=size)}


def draw_autoregression(rng, size, coefficient):
    """Return a stationary AR(1) series with variance 1."""
    values = rng.normal(size=size)
    for index in range(1, size):
        values[index] = coefficient * values[index - 1] + (1 - coefficient**2) ** 0.5 * values[index]
    return values


def convert_noise_to_roles(rng, task, noise):
    """Return the roles of a binary or regression model whose errors follow the standard normal `noise`."""
    signal = rng.normal(size=len(noise))
    if task == "regression":
        return {"truth": 2 * signal + noise, "prediction": 2 * signal}
    return {"truth": (1.5 * signal + noise > 0).astype(int), "score": 1 / (1 + np.exp(-2.55 * signal))}


def draw_units(draw_sample, rows_per_unit, rng, size):
    """Return the roles and the columns of shuffled rows whose units have a neutral name and attributes of their own."""
    units, order = np.arange(size) // rows_per_unit, rng.permutation(size)
    attributes = {name: values[units] for name, values in draw_decoy_columns(rng, units[-1] + 1).items()}
    roles = draw_sample(rng, size, rows_per_unit)
    roles = {role: values if role == "task" else values[order] for role, values in roles.items()}
    return roles, {name: values[order] for name, values in {"k": units, **attributes}.items()}


def draw_entity_effects(task, entity_count, correlation, rng, size):
    """Return rows of entities with log-normal sizes, which share the fraction `correlation` of the noise's variance."""
    shares = rng.lognormal(0, 0.8, entity_count)
    entities = rng.choice(entity_count, size, p=shares / shares.sum())
    noise = correlation**0.5 * rng.normal(size=entity_count)[entities] + (1 - correlation) ** 0.5 * rng.normal(
        size=size
    )
    columns = {"source": np.char.add("s", entities.astype(str)), **draw_decoy_columns(rng, size)}
    return convert_noise_to_roles(rng, task, noise), columns


def draw_time_series(task, coefficient, rows_per_day, rng, size):
    """Return shuffled rows with AR(1) noise by day. Where a day has several rows, they share 30% of the variance."""
    days = rng.permutation(size) // rows_per_day
    noise = draw_autoregression(rng, days.max() + 1, coefficient)[days]
    if rows_per_day > 1:
        noise = 0.3**0.5 * noise + 0.7**0.5 * rng.normal(size=size)
    return convert_noise_to_roles(rng, task, noise), {"date": make_dates(days), **draw_decoy_columns(rng, size)}


def draw_panel(task, rng, size):
    """Return a row for each day of 60 stores. The store and the AR(1) day each explain 10% of the noise's variance."""
    days, stores = np.divmod(np.arange(size), 60)
    shared = rng.normal(size=60)[stores] + draw_autoregression(rng, days[-1] + 1, 0.3)[days]
    noise = 0.1**0.5 * shared + 0.8**0.5 * rng.normal(size=size)
    return convert_noise_to_roles(rng, task, noise), {"date": make_dates(days), "store_id": stores}


def draw_independent_rows(task, compute_defect, rng, size):
    """Return independent rows with entities, dates and decoys. `compute_defect` maps those columns to an offset."""
    customers = rng.integers(0, size // 20, size)
    columns = {
        **draw_decoy_columns(rng, size),
        "customer": customers,
        "plan": rng.choice(list("pqrs"), size // 20)[customers],
        "branch": rng.choice([f"b{index}" for index in range(60)], size),
        "days": rng.integers(0, 365, size),
    }
    roles = convert_noise_to_roles(rng, task, rng.normal(size=size) + compute_defect(columns))
    columns["date"] = make_dates(columns.pop("days"))
    return roles, columns


DEFECTS = {
    "no defect": lambda columns: 0,
    "a biased plan of customers": lambda columns: columns["plan"] == "p",
    "one biased branch of 60": lambda columns: 1.5 * (columns["branch"] == "b5"),
    "a bias that follows age": lambda columns: np.sin(columns["age"] / 12),
    "a step from a date": lambda columns: columns["days"] >= 250,
    "an outage of three weeks": lambda columns: 2.5 * ((columns["days"] >= 120) & (columns["days"] < 141)),
    "a gradual drift from a date": lambda columns: np.maximum(columns["days"] - 150, 0) / 150,
    "a step in one region": lambda columns: 2 * ((columns["days"] >= 200) & (columns["region"] == "a")),
}
SAMPLERS = {
    "binary": make_binary_sampler(),
    "multiclass": make_multiclass_sampler(),
    "multilabel": make_multilabel_sampler(),
    "regression": make_regression_sampler(),
    "clustering": make_clustering_sampler(),
}
TASKS = ("binary", "regression")
# By name: a function from `rng` and `size` to roles and columns, and the size.
DEPENDENT_SCENARIOS = {
    **{
        f"{task}, {unit_count} units of {rows_per_unit}": (
            partial(draw_units, SAMPLERS[task], rows_per_unit),
            unit_count * rows_per_unit,
        )
        for task in SAMPLERS
        for unit_count, rows_per_unit in ((500, 2), (200, 5), (50, 20), (60, 100))
        if task in TASKS or unit_count == 50
    },
    **{
        f"{task}, 100 unequal units, correlation {correlation}": (
            partial(draw_entity_effects, task, 100, correlation),
            2000,
        )
        for task in TASKS
        for correlation in (0.02, 0.2)
    },
    **{f"{task}, 60 stores by 100 days": (partial(draw_panel, task), 6000) for task in TASKS},
    # The hardest case: a design effect near the smallest that the test can detect.
    "regression, 50 unequal units, correlation 0.012": (partial(draw_entity_effects, "regression", 50, 0.012), 2000),
    **{
        f"{task}, AR(1) {coefficient}, {size // rows_per_day:,} days of {rows_per_day}": (
            partial(draw_time_series, task, coefficient, rows_per_day),
            size,
        )
        for task in TASKS
        for coefficient, rows_per_day, size in ((0.3, 1, 1000), (0.7, 1, 1000), (0.9, 1, 1000), (0.8, 10, 3650))
    },
}
INDEPENDENT_SCENARIOS = {
    f"{task}, {name}": (partial(draw_independent_rows, task, compute_defect), 5000)
    for task in TASKS
    for name, compute_defect in DEFECTS.items()
}


class Rates(NamedTuple):
    inferred: float  # the fraction of runs in which units were inferred
    coverage: dict[str, float]  # by metric
    independent_coverage: dict[str, float]  # with `unit="none"`


def draw_evaluation(draw_data, rng, size):
    roles, columns = draw_data(rng, size)
    settings = Settings(**roles)
    return create_evaluation(prepare_dataset(pl.DataFrame(columns), settings), settings)


def compute_inference_rate(name, run_count, size=None):
    """Return the fraction of runs of the independent scenario `name` in which units were inferred."""
    draw_data, default_size = INDEPENDENT_SCENARIOS[name]
    rng = np.random.default_rng([*name.encode()])
    evaluations = (draw_evaluation(draw_data, rng, size or default_size) for _ in range(run_count))
    return float(np.mean([evaluation.rows.unit is not None for evaluation in evaluations]))


def compute_rates(name, run_count, population_size=1_000_000):
    """Return how often the dependence of the scenario `name` is used, and the coverage of 95% intervals."""
    draw_data, size = DEPENDENT_SCENARIOS[name]
    rng, task = np.random.default_rng([*name.encode()]), name.partition(",")[0]
    if draw_data.func is draw_units:
        population = create_evaluator(SAMPLERS[task](rng, population_size))
    else:
        population = create_evaluator(convert_noise_to_roles(rng, task, rng.normal(size=population_size)))
    expected = {metric: float(population.compute_metric(metric)) for metric in map(get_metric, METRIC_NAMES[task])}
    is_inferred, is_covered = [], []
    for _ in range(run_count):
        evaluation = draw_evaluation(draw_data, rng, size)
        is_inferred.append(evaluation.rows.unit is not None)
        evaluators = evaluation.evaluator, MetricEvaluator.from_rows(evaluation.rows.drop_design())
        estimates = [evaluator.estimate_metrics(expected).values() for evaluator in evaluators]
        is_covered.append(
            [[e.low <= value <= e.high for e, value in zip(row, expected.values(), strict=True)] for row in estimates]
        )
    coverages = (dict(zip(METRIC_NAMES[task], row, strict=True)) for row in np.mean(is_covered, 0).tolist())
    return Rates(float(np.mean(is_inferred)), *coverages)


def format_lowest(coverage):
    name = min(coverage, key=coverage.get)
    return f"{coverage[name]:.1%} ({name})"


def main(run_count=400, name_filter=""):
    print("| Scenario | Used in | Lowest coverage | With `--unit none` |\n|---|---|---|---|")
    for name in DEPENDENT_SCENARIOS:
        if name_filter in f"dependent: {name}":
            rates = compute_rates(name, int(run_count))
            cells = (
                f"{rates.inferred:.1%} | {format_lowest(rates.coverage)} | {format_lowest(rates.independent_coverage)}"
            )
            print(f"| {name} | {cells} |", flush=True)
    print("\n| Independent rows | Dependence inferred in |\n|---|---|")
    for name in INDEPENDENT_SCENARIOS:
        if name_filter in f"false: {name}":
            print(f"| {name} | {compute_inference_rate(name, int(run_count)):.1%} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
