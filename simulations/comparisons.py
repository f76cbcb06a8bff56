"""Measure the false positive rate and the interval coverage of comparisons and cross-validation.

Run: python -m simulations.comparisons [RUNS] [FILTER]
"""

import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

import calipers
from calipers.analysis.comparison import create_paired_evaluations
from calipers.analysis.comparison.pairs import create_paired_test
from calipers.core.task import get_task
from calipers.ingestion.alignment import align_datasets
from calipers.settings import CompareSettings


def make_model_pair_sampler(task, improvement=0.0, has_units=False, has_weights=False):
    """Return a sampler of two models that share half their noise variance, and are equal if `improvement` is 0."""

    def draw_sample(rng, size):
        shape = (size, 4) if task in ("multiclass", "multilabel", "clustering") else (size,)
        truth = rng.integers(0, 2, shape) if task in ("binary", "multilabel") else rng.integers(0, 4, size)
        truth = rng.normal(10, 1, size) if task == "regression" else truth
        shared_noise, outputs = rng.normal(size=shape), {}
        for name, separation in (("a", 1.6), ("b", 1.6 + improvement)):
            model_noise = rng.normal(size=shape)
            if has_units:  # each model has independent unit effects
                model_noise = (0.7**0.5 * model_noise.T + 0.3**0.5 * np.repeat(rng.normal(size=size // 20), 20)).T
            noise = (shared_noise + model_noise) / 2**0.5
            if task == "regression":
                outputs[name] = truth + noise / separation
            elif task in ("binary", "multilabel"):
                outputs[name] = 1 / (1 + np.exp(-2.4 * (2 * truth - 1) * (separation / 2 + noise)))
            else:
                odds = np.exp(2.4 * (separation * np.eye(4)[truth] + noise * np.where(np.eye(4)[truth], 1, -1)))
                outputs[name] = odds.argmax(1) if task == "clustering" else odds / odds.sum(1, keepdims=True)
        design = {
            "unit": np.arange(size) // 20 if has_units else None,
            "weight": rng.lognormal(0, 0.83, size) if has_weights else None,
        }
        return create_paired_evaluations(align_datasets(outputs, CompareSettings(truth=truth, task=task, **design)))

    return draw_sample


def make_paired_scenario(task, size=1000, improvement=0.0, **design):
    """Return a scenario that yields a Boolean for each headline metric in each trial.

    If `improvement` is 0, it is whether p <= 0.05. Otherwise it is whether the interval covers the true difference.
    """
    draw_sample = make_model_pair_sampler(task, improvement, **design)

    def run_trials(rng, run_count):
        population = draw_sample(rng, 1_000_000 if improvement else 1000)
        metrics = [metric for metric in population["b"].metrics if metric.name in get_task(task).headline_metrics]
        expected = {
            metric: float(
                population["b"].evaluator.compute_metric(metric) - population["a"].evaluator.compute_metric(metric)
            )
            for metric in metrics
        }
        for _ in range(run_count):
            test_pair = create_paired_test(draw_sample(rng, size))
            results = {metric: test_pair("a", "b", metric) for metric in metrics}
            yield {
                metric.name: result.difference.low <= expected[metric] <= result.difference.high
                if improvement
                else (result.p_value or 1) <= 0.05
                for metric, result in results.items()
            }

    return run_trials


def _make_dataset(rng, size, is_regression=False):
    X = rng.normal(size=(size, 6))
    y = X.sum(1) / 2 + rng.normal(size=size)
    return X, y if is_regression else (y > 0).astype(int)


def make_cross_validation_scenario(model, metrics, size=100):
    """Return a scenario that yields whether the pooled interval covers the true score of `model` fitted on all rows."""
    is_regression = isinstance(model, Ridge)

    def run_trials(rng, run_count):
        X_new, y_new = _make_dataset(rng, 5000, is_regression)
        for seed in range(run_count):
            X, y = _make_dataset(rng, size, is_regression)
            estimates = calipers.cross_validate(model, X, y, metrics=metrics, search=False, seed=seed).metrics
            expected = calipers.evaluate_model(
                clone(model).fit(X, y), X_new, y_new, metrics=metrics, search=False
            ).metrics
            yield {name: estimates[name].low <= expected[name].value <= estimates[name].high for name in metrics}

    return run_trials


def make_equal_learner_scenario(model, size=200, **options):
    """Return a scenario that compares `model` on two equally informative halves of the features."""
    pipelines = {
        str(start): make_pipeline(
            FunctionTransformer(np.take, kw_args={"indices": [start, start + 1, start + 2], "axis": 1}), model
        )
        for start in (0, 3)
    }

    def run_trials(rng, run_count):
        for seed in range(run_count):
            report = calipers.cross_validate(
                pipelines,
                *_make_dataset(rng, size),
                metrics=["accuracy", "roc_auc"],
                search=False,
                seed=seed,
                **options,
            )
            yield {pair["metric"]: pair["better"] is not None for pair in report.to_dict()["comparisons"]}

    return run_trials


TASKS = ("binary", "multiclass", "multilabel", "regression", "clustering")
SCENARIOS = {
    **{f"claims: equal {task} models": make_paired_scenario(task) for task in TASKS},
    "claims: equal binary models, 100 rows": make_paired_scenario("binary", 100),
    "claims: equal binary models, 50 units of 20": make_paired_scenario("binary", has_units=True),
    "claims: equal regression models, 50 units of 20": make_paired_scenario("regression", has_units=True),
    "claims: equal linear learners, 5 folds": make_equal_learner_scenario(LogisticRegression()),
    "claims: equal trees, 5 folds": make_equal_learner_scenario(DecisionTreeClassifier(random_state=0)),
    **{f"covers: {task} difference": make_paired_scenario(task, improvement=0.2) for task in TASKS},
    "covers: binary difference, 50 units of 20": make_paired_scenario("binary", improvement=0.2, has_units=True),
    "covers: binary difference, weights": make_paired_scenario("binary", improvement=0.2, has_weights=True),
    "covers: cross-validated linear model, 100 rows": make_cross_validation_scenario(
        LogisticRegression(), ["accuracy", "f1", "roc_auc", "log_loss"]
    ),
    "covers: cross-validated tree, 100 rows": make_cross_validation_scenario(
        DecisionTreeClassifier(random_state=0), ["accuracy", "f1"]
    ),
    "covers: cross-validated neighbours, 100 rows": make_cross_validation_scenario(
        KNeighborsClassifier(), ["accuracy", "f1", "roc_auc"]
    ),
    "covers: cross-validated ridge, 100 rows": make_cross_validation_scenario(Ridge(), ["rmse", "mae", "r2"]),
}


def compute_rates(name, run_count):
    outcomes_by_metric = defaultdict(list)
    for outcome in SCENARIOS[name](np.random.default_rng(list(name.encode())), run_count):
        for metric, occurred in outcome.items():
            outcomes_by_metric[metric].append(occurred)
    return {metric: float(np.mean(values)) for metric, values in outcomes_by_metric.items()}


def main(run_count=1000, name_filter=""):
    """Print the rates of the scenarios that match `name_filter`. Those that fit models run `run_count` / 3 trials."""
    names = [name for name in SCENARIOS if name_filter in name]
    print("| Scenario | Median | Lowest | Highest |\n|---|---|---|---|")
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        run_counts = [int(run_count) // (3 if "fold" in name or "cross" in name else 1) for name in names]
        for name, result in zip(names, pool.map(compute_rates, names, run_counts), strict=True):
            extreme_cells = (
                f"{result[metric]:.1%} ({metric})"
                for metric in (min(result, key=result.get), max(result, key=result.get))
            )
            print(f"| {name} | {np.median(list(result.values())):.1%} | {' | '.join(extreme_cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
