"""The baselines of forecasts: repeating the last value, and repeating the last season."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from calipers.arrays import Array
from calipers.core.capabilities import BaselineFunction
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.metric import Metric
from calipers.inference.paired import run_jackknife_test
from calipers.results import Estimate
from calipers.tasks.forecast.metrics import CATALOG
from calipers.tasks.forecast.paired_tests import run_paired_test
from calipers.tasks.forecast.rows import ForecastRows
from calipers.tasks.regression.quantiles.metrics import INPUT_KIND

_MIN_UNSTATED_SHARE = 0.99  # of all rows; a rule that covers fewer has their count in its description
_MIN_SEASONAL_SHARE = 0.8  # of the naive forecast's rows, for the seasonal one to be the report's baseline


class NaiveForecast(NamedTuple):
    """A rule's forecasts, and the model's, on the rows where the rule has a value to repeat."""

    name: str
    description: str
    evaluator: MetricEvaluator[ForecastRows]
    model_evaluator: MetricEvaluator[ForecastRows]
    indices: Array  # of those rows

    def estimate_gain(self, metric: Metric) -> Estimate:
        """Return the model's `metric` minus the rule's, by the test that compares two models."""
        rule, model = (evaluator.compute_jackknife(metric) for evaluator in (self.evaluator, self.model_evaluator))
        if rule is None or model is None or not np.isfinite([rule.value, model.value]).all():
            return self.model_evaluator.estimate_gain(self.evaluator, metric)
        classical = run_paired_test(self.evaluator, self.model_evaluator, metric)
        return (classical or run_jackknife_test(rule, model, self.evaluator.confidence)).difference


def _create_forecast(
    evaluation: Evaluation[ForecastRows], name: str, description: str, values: Array, deviations: Array | None = None
) -> NaiveForecast | None:
    """Return the rule with `values` for the table's rows. With `deviations` it has normal quantiles around them."""
    model = evaluation.evaluator
    indices = np.flatnonzero(np.isfinite(values if deviations is None else values + deviations)[model.rows.table_index])
    if not len(indices):
        return None
    if len(indices) < len(model.rows):
        if len(indices) < _MIN_UNSTATED_SHARE * len(model.rows):
            description += f" (on the {len(indices):,} rows that have one)"
        model = model.take(indices)
    rows = model.rows
    prediction, quantiles = values[rows.table_index, None], None
    if deviations is not None:
        quantiles = prediction + np.outer(
            deviations[rows.table_index], list(map(NormalDist().inv_cdf, rows.quantile_levels))
        )
    origins = rows.moment_origins[[0, 0, 2]] * [[1], [1], [0]]
    levels = () if quantiles is None else rows.quantile_levels
    rule_rows = rows.replace(prediction=prediction, moment_origins=origins, quantiles=quantiles, quantile_levels=levels)
    return NaiveForecast(name, description, model.make_paired_evaluator(rule_rows), model, indices)


def _describe_season(rows: ForecastRows) -> str:
    seasons = rows.timeline.baseline_seasons
    return f"repeating the value of {seasons[0]} steps before" if np.ptp(seasons) == 0 else "repeating the last season"


def list_naive_forecasts(evaluation: Evaluation[ForecastRows]) -> list[NaiveForecast]:
    """Return the naive and the seasonal naive forecast, each if any row has one."""
    rows, timeline = evaluation.rows, evaluation.rows.timeline

    def create_forecasts() -> list[NaiveForecast]:
        naive = _create_forecast(evaluation, "naive", "repeating the last value", timeline.naive)
        seasonal = _create_forecast(evaluation, "seasonal naive", _describe_season(rows), timeline.seasonal_naive)
        return list(filter(None, (naive, seasonal)))

    return rows.get_or_compute("naive_forecasts", create_forecasts)


def _create_random_walk(evaluation: Evaluation[ForecastRows]) -> NaiveForecast | None:
    timeline, description = evaluation.rows.timeline, "a random walk from the last value"
    return _create_forecast(evaluation, "random walk", description, timeline.naive, timeline.naive_deviations)


def is_point_metric(metric: Metric) -> bool:
    return metric.input_kind == "prediction" and bool(metric.direction) and not metric.name.startswith("pinball_")


def get_point_metric(evaluation: Evaluation[ForecastRows]) -> Metric:
    """Return the primary metric if it judges point forecasts in one direction, and otherwise MAE."""
    return evaluation.primary_metric if is_point_metric(evaluation.primary_metric) else CATALOG.get("mae")


def _select_strongest_forecast(evaluation: Evaluation[ForecastRows]) -> NaiveForecast | None:
    """Return the rule that the model gains least over, of those that cover enough rows."""
    forecasts, metric = list_naive_forecasts(evaluation), get_point_metric(evaluation)

    def compute_gain(forecast: NaiveForecast) -> float:
        rule, model = (
            each.compute_point_estimate(metric).value for each in (forecast.evaluator, forecast.model_evaluator)
        )
        return math.inf if math.isnan(model - rule) else metric.direction * (model - rule)

    candidates = [entry for entry in forecasts if len(entry.indices) >= _MIN_SEASONAL_SHARE * len(forecasts[0].indices)]
    return min(candidates, key=compute_gain, default=None)


def select_baseline(evaluation: Evaluation[ForecastRows], metric: Metric) -> NaiveForecast | None:
    """Return the baseline of `metric`: the stronger naive forecast or, for a metric of quantiles, a random walk."""
    rows = evaluation.rows
    if rows.quantile_levels and (metric.input_kind == INPUT_KIND or metric.name.startswith("pinball_")):
        return rows.get_or_compute("random_walk", lambda: _create_random_walk(evaluation))
    return rows.get_or_compute("strongest_forecast", lambda: _select_strongest_forecast(evaluation))


def build_baseline(evaluation: Evaluation[ForecastRows]) -> BaselineFunction:
    def compare_with_naive(metric: Metric) -> tuple[str, Estimate, Estimate] | None:
        if (forecast := select_baseline(evaluation, metric)) is None:
            return None
        return forecast.description, forecast.evaluator.estimate_metric(metric), forecast.estimate_gain(metric)

    return compare_with_naive
