"""The baseline of regression: each metric's best constant."""

import math
from functools import partial

import numpy as np

from calipers.analysis.baseline import broadcast_to_rows, compare_with_rule
from calipers.core.capabilities import BaselineFunction
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.metric import Metric
from calipers.inference.tails import compute_heavy_tail_interval, estimate_paired_difference
from calipers.partitioned.coroutines import compute_once
from calipers.partitioned.operations import compute_mean, map_concurrently, take_column
from calipers.results import Estimate
from calipers.statistics.sorting import sort_weighted_values
from calipers.tasks.regression.quantiles.metrics import INPUT_KIND
from calipers.tasks.regression.rows import RegressionRows


def _create_constant_rows(rows: RegressionRows, quantile: float | None) -> RegressionRows:
    """Return `rows` with each target's `quantile` as the prediction, or with its mean if `quantile` is None."""

    def compute_constant(target: int) -> float:
        column = take_column(rows.truth, target)
        if quantile is None:
            return compute_mean(column, rows.weight)
        return float(sort_weighted_values(column, rows.weight).compute_quantile(quantile))

    constants = np.array(map_concurrently(compute_constant, range(len(rows.targets)), rows))
    truth_origin = rows.moment_origins[0]
    origins = np.array([truth_origin, constants, constants - truth_origin])
    quantiles = None
    if rows.quantile_levels:
        sorted_truth = sort_weighted_values(take_column(rows.truth, 0), rows.weight)
        quantiles = broadcast_to_rows(rows, sorted_truth.compute_quantile(np.array(rows.quantile_levels)))
    return rows.replace(prediction=broadcast_to_rows(rows, origins[1]), moment_origins=origins, quantiles=quantiles)


def _reads_quantiles(metric: Metric, rows: RegressionRows) -> bool:
    is_pinball = metric.name.startswith("pinball") and metric.constant in rows.quantile_levels
    return is_pinball or metric.input_kind == INPUT_KIND


def _describe_constant(metric: Metric, rows: RegressionRows) -> str:
    if _reads_quantiles(metric, rows):
        return "always predicting the truth's overall quantiles"
    quantile = metric.constant
    name = "mean" if quantile is None else "median" if quantile == 0.5 else f"{quantile:g} quantile"
    return f"always predicting the {name}"


def build_baseline(evaluation: Evaluation[RegressionRows]) -> BaselineFunction:
    """Return a function that compares the model with the constant prediction that is optimal for a metric."""
    evaluators: dict[float | None, MetricEvaluator[RegressionRows]] = {}

    def create_evaluator(quantile: float | None) -> MetricEvaluator[RegressionRows]:
        rows = _create_constant_rows(evaluation.rows, quantile)
        return evaluation.evaluator.make_paired_evaluator(rows, is_baseline=True)

    def compare_with_constant(metric: Metric) -> tuple[str, Estimate, Estimate]:
        # The rows of every constant have the truth's own quantiles, so one evaluator serves all of them.
        quantile = None if _reads_quantiles(metric, evaluation.rows) else metric.constant
        compute_once(evaluators, quantile, partial(create_evaluator, quantile))
        comparison = compare_with_rule(
            evaluation, _describe_constant(metric, evaluation.rows), evaluators[quantile], metric
        )
        if metric.interval is not compute_heavy_tail_interval or math.isnan(comparison.gain.low):
            return comparison
        constant, model = (each.compute_jackknife(metric) for each in (evaluators[quantile], evaluation.evaluator))
        assert constant is not None and model is not None
        paired_gain = estimate_paired_difference(constant, model, evaluation.settings.confidence)
        # One wild error makes the paired interval symmetric and huge, although the separate intervals are disjoint.
        is_less_decisive = paired_gain.low <= 0 <= paired_gain.high and comparison.gain.low * comparison.gain.high > 0
        return comparison if is_less_decisive else comparison._replace(gain=paired_gain)

    return compare_with_constant
