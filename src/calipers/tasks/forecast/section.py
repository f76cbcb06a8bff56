"""The section on forecasts: the naive baselines, the results by horizon, and the worst series."""

import numpy as np

from calipers.analysis.dependence.time_blocks import merge_periods
from calipers.arrays import Array, divide_or_nan
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.group_evaluator import GroupEvaluator
from calipers.core.metric import Metric
from calipers.core.section import SectionResult
from calipers.formatting import format_code, format_inline_title, format_number, format_percent
from calipers.results import Estimate, Finding
from calipers.statistics.groups import GroupAssignment
from calipers.tasks.forecast.baseline import (
    NaiveForecast,
    get_point_metric,
    is_point_metric,
    list_naive_forecasts,
    select_baseline,
)
from calipers.tasks.forecast.checks import check_horizon_bias, check_lag
from calipers.tasks.forecast.keys import rank_values
from calipers.tasks.forecast.losses import compute_metric_losses, has_scales
from calipers.tasks.forecast.paths import build_path
from calipers.tasks.forecast.rows import ForecastRows
from calipers.tasks.forecast.schema import ForecastSummary, HorizonResult, NaiveResult, SeriesResult
from calipers.tasks.forecast.windows import WindowStatistic
from calipers.tasks.regression.quantiles.metrics import list_interval_headlines

_MAX_HORIZON_GROUPS = 30
_WORST_SERIES_COUNT = 10


def _select_metrics(evaluation: Evaluation[ForecastRows], *names: str) -> list[Metric]:
    """Return the primary metric and those of `names` that the report has."""
    reported = {metric.name: metric for metric in evaluation.metrics}
    return list(dict.fromkeys([evaluation.primary_metric, *(reported[name] for name in names if name in reported)]))


def _compare_naive_forecast(forecast: NaiveForecast, metrics: list[Metric]) -> NaiveResult:
    return NaiveResult(
        name=forecast.name,
        rule=forecast.description,
        rows=len(forecast.indices),
        metrics=forecast.evaluator.estimate_metrics(metrics),
        model=forecast.model_evaluator.estimate_metrics(metrics),
        delta={metric.name: forecast.estimate_gain(metric) for metric in metrics},
    )


def _group_rows(evaluator: MetricEvaluator[ForecastRows], codes: Array, count: int) -> GroupEvaluator:
    return GroupEvaluator(evaluator, [GroupAssignment.from_codes(codes, count)])


def _measure_baseline(
    baseline: NaiveForecast | None, codes: Array, count: int, metric: Metric
) -> list[Estimate | None]:
    """Return the `metric` of `baseline` in each of `count` groups. `codes` has the group of each model row."""
    if baseline is None:
        return [None] * count
    estimates = _group_rows(baseline.evaluator, codes[baseline.indices], count).compute_point_estimates([metric])
    return [entry[metric.name] if entry[metric.name].defined else None for entry in estimates]


def _measure_horizons(evaluation: Evaluation[ForecastRows], baseline: NaiveForecast | None) -> list[HorizonResult]:
    horizons = evaluation.rows.horizon
    codes = merge_periods(rank_values(horizons), _MAX_HORIZON_GROUPS)
    if (count := int(codes.max()) + 1) == 1:
        return []
    firsts, lasts = np.full(count, horizons.max()), np.full(count, horizons.min())
    np.minimum.at(firsts, codes, horizons)
    np.maximum.at(lasts, codes, horizons)
    groups = _group_rows(evaluation.evaluator, codes, count)
    metrics = _select_metrics(evaluation, "mae", "bias", *list_interval_headlines(evaluation.rows)[1:2])
    naive = _measure_baseline(baseline, codes, count, evaluation.primary_metric)
    return [
        HorizonResult(first=first, last=last, rows=row_count, metrics=estimates, naive=naive_estimate)
        for first, last, row_count, estimates, naive_estimate in zip(
            firsts.tolist(), lasts.tolist(), groups.row_counts, groups.estimate_metrics(metrics), naive, strict=True
        )
    ]


def _compute_series_losses(rows: ForecastRows, metric: Metric) -> Array:
    """Return a loss for each series that ranks them as `metric` does where it is a mean, and otherwise as MAE does."""
    series, count = rows.series, rows.timeline.series_count
    if isinstance(metric.statistic, WindowStatistic) and (metric.statistic.scale_index is None or has_scales(rows)):
        series, (losses, weights) = rows.timeline.windows.series, metric.statistic.compute_window_values(rows)
        series = series[: len(losses)]
    else:
        losses, weights = compute_metric_losses(rows, metric), rows.weights
    return divide_or_nan(np.bincount(series, losses * weights, count), np.bincount(series, weights, count))


def _measure_series(
    evaluation: Evaluation[ForecastRows], baseline: NaiveForecast | None, selected: Array
) -> list[SeriesResult]:
    """Return the point values of the `selected` series, in that order."""
    rows, count = evaluation.rows, len(selected)
    lookup = np.full(rows.timeline.series_count, count)
    lookup[selected] = np.arange(count)
    codes = lookup[rows.series]
    groups = _group_rows(evaluation.evaluator, codes, count)
    estimates = groups.compute_point_estimates(_select_metrics(evaluation, "mae", "bias"))
    naive = _measure_baseline(baseline, codes, count, evaluation.primary_metric)
    return [
        SeriesResult(name=name, rows=row_count, metrics=metrics, naive=naive_estimate)
        for name, row_count, metrics, naive_estimate in zip(
            rows.timeline.get_series_names(selected), groups.row_counts, estimates, naive, strict=True
        )
    ]


def _count_worse_series(baseline: NaiveForecast | None, metric: Metric) -> int | None:
    if baseline is None:
        return None
    rule, model = (_compute_series_losses(each.rows, metric) for each in (baseline.evaluator, baseline.model_evaluator))
    return int(np.count_nonzero(model > rule * (1 + 1e-9)))


def _describe_weaknesses(summary: ForecastSummary, metric: Metric) -> list[str]:
    title, clauses = format_inline_title(metric.title), []
    if summary.horizons:
        first, last = summary.horizons[0], summary.horizons[-1]
        first_value, last_value = (format_number(entry.metrics[metric.name].value) for entry in (first, last))
        clauses.append(f"{metric.title} is {first_value} at horizon {first.label} and {last_value} at {last.label}.")
    if summary.worst_series:
        worst = summary.worst_series[0]
        value = format_number(worst.metrics[metric.name].value)
        sentence = f"The worst series is {format_code(worst.name)}, where {title} is {value}"
        if summary.worse_than_naive:
            share = format_percent(summary.worse_than_naive / summary.series)
            sentence += f", and the baseline does better in {share} of the series"
        clauses.append(f"{sentence}.")
    return [" ".join(clauses)] if clauses else []


def _check_baseline(evaluation: Evaluation[ForecastRows], baseline: NaiveForecast | None) -> list[Finding]:
    if baseline is None:
        message = "No value before a cutoff is known, so the forecasts were not compared with repeating the last one."
        return [Finding("no_naive_baseline", message, "Give the past values of the series with --history.")]
    # The report's own check needs a difference that varies.
    if np.allclose(baseline.evaluator.rows.prediction, baseline.model_evaluator.rows.prediction, 1e-6, 0):
        message = f"The point forecasts are the same as {baseline.description}."
        return [Finding("naive_forecast", message, "If this is not meant to be a baseline, check how it was fitted.")]
    return []


def compute_forecast_section(evaluation: Evaluation[ForecastRows]) -> SectionResult:
    rows, metric = evaluation.rows, evaluation.primary_metric
    baseline, point_metric = select_baseline(evaluation, metric), get_point_metric(evaluation)
    series_losses = _compute_series_losses(rows, metric)
    present = np.flatnonzero(np.bincount(rows.series))
    ranking = present[np.argsort(-np.nan_to_num(series_losses[present], nan=-1), kind="stable")]
    plotted = {int(ranking[len(ranking) // 2]): "typical"} if len(ranking) > 2 else {}
    plotted = {int(ranking[0]): "worst" if len(ranking) > 1 else "only"} | plotted
    names = ("mase", "rmsse") if has_scales(rows) else ()
    point_metrics = [entry for entry in _select_metrics(evaluation, *names, "mae", "rmse") if is_point_metric(entry)]
    summary = ForecastSummary(
        series=len(present),
        windows=int(np.count_nonzero(np.bincount(rows.window))),
        metric=metric.name,
        baselines=[_compare_naive_forecast(entry, point_metrics) for entry in list_naive_forecasts(evaluation)],
        horizons=_measure_horizons(evaluation, baseline),
        worst_series=_measure_series(evaluation, baseline, ranking[:_WORST_SERIES_COUNT]) if len(ranking) > 1 else [],
        worse_than_naive=_count_worse_series(baseline, metric) if len(ranking) > 1 else None,
        paths=[build_path(rows, series, kind) for series, kind in reversed(plotted.items())],
    )
    findings = [
        *_check_baseline(evaluation, select_baseline(evaluation, point_metric)),
        *check_lag(evaluation),
        *check_horizon_bias(evaluation),
    ]
    return SectionResult(
        {"forecast": summary}, findings, weaknesses=_describe_weaknesses(summary, metric), check_count=2
    )
