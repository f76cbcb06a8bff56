"""Choose the independent units of forecasts: series, or contiguous periods where series share shocks or are few.

Whole series allow for any autocorrelation. Periods allow for any correlation between series, and for autocorrelation
that is short beside them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from calipers.analysis.dependence.codes import intersect_codes
from calipers.analysis.dependence.design_effect import compute_neighbour_z, split_pair_products
from calipers.analysis.dependence.time_blocks import choose_time_blocks, merge_periods
from calipers.arrays import Array, divide_or_nan
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.results import Finding
from calipers.settings import NO_UNIT
from calipers.statistics.blocks import assign_random_blocks
from calipers.tasks.forecast.keys import rank_values
from calipers.tasks.forecast.losses import compute_metric_losses
from calipers.tasks.forecast.rows import ForecastRows

_MIN_SERIES_COUNT = 10  # to be the units
_MIN_TIME_COUNT = 3  # for shared shocks to be measurable
# These levels are lenient, since a missed shock costs more than a false one. A weak shock shows first in the errors.
_MAX_ERROR_SHOCK_P = 0.1
_MAX_LOSS_SHOCK_P = 0.05  # shared among the losses and their differences
_MAX_SERIES_EFFECT_P = 0.01
_MIN_AUTOCORRELATION_Z = 2.0
_MIN_PERIOD_COUNT = 6
_MAX_LEAKAGE = 1.1  # periods are lengthened while correlation across their boundaries hides more variance than this
_MAX_AUTOCORRELATION = 0.8
_MAX_TESTED_MODELS = 4
_MAX_TESTED_ROWS = 300_000  # in the test for shared shocks, of whole series


class Design(NamedTuple):
    unit: Array | None  # None if every row is independent
    description: str
    variance_inflation: float = 1.0
    is_by_time: bool = False


def _centre_by_group(values: Array, codes: Array) -> Array:
    return values - np.nan_to_num(divide_or_nan(np.bincount(codes, values), np.bincount(codes)))[codes]


def _list_signals(evaluations: Sequence[Evaluation[ForecastRows]], series: Array) -> list[Array]:
    """Return the errors and the losses, and the differences of losses that are tested, in each series' own scale."""
    *others, candidate = evaluations[-_MAX_TESTED_MODELS:]
    rows, metric = candidate.rows, candidate.primary_metric

    def standardize(values: Array, magnitudes: Array) -> Array:
        sizes = divide_or_nan(np.bincount(series, magnitudes), np.bincount(series))[series]
        return np.nan_to_num(divide_or_nan(values, sizes))

    losses = compute_metric_losses(rows, metric)
    rivals = [other.rows for other in others]
    if not others and np.isfinite(naive := rows.timeline.naive[rows.table_index]).any():
        rivals = [rows.replace(prediction=np.where(np.isnan(naive), rows.prediction[:, 0], naive)[:, None])]
    rival_losses = [compute_metric_losses(rival, metric) for rival in rivals]
    return [
        standardize(rows.error[:, 0], rows.loss),
        standardize(losses, losses),
        *(standardize(losses - other, losses + other) for other in rival_losses),
    ]


def _has_shared_shocks(signals: Sequence[Array], series: Array, times: Array, horizons: Array) -> bool:
    """Return whether any of `signals` is correlated between different series at the same time."""
    is_tested = series % -(-len(series) // _MAX_TESTED_ROWS) == 0
    series, times, horizons = series[is_tested], times[is_tested], rank_values(horizons[is_tested])
    # Losses grow with the horizon, which is no shock. With one cutoff that leaves only the errors to show one.
    is_confounded = intersect_codes(times, horizons).max() < 2 * (horizons.max() + 1) > 2
    errors, *losses = (signal[is_tested] for signal in signals)
    residuals = [errors - errors.mean() if is_confounded else _centre_by_group(errors, horizons)]
    residuals += [_centre_by_group(signal, horizons) for signal in losses]
    error_p, *loss_ps = (split_pair_products(signal, times, series)[1].compute_p_value() for signal in residuals)
    return error_p <= _MAX_ERROR_SHOCK_P or min(loss_ps) * len(loss_ps) <= _MAX_LOSS_SHOCK_P


def _estimate_leakage(signal: Array, times: Array, period_count: int) -> float:
    """Return the factor by which `period_count` periods underestimate the variance, if `signal` is AR(1) in time."""
    time_count = int(times.max()) + 1
    correlation = compute_neighbour_z(signal, times) / np.sqrt(time_count)
    # The estimate is biased downward, and half a standard error more allows for its noise in a short series.
    correlation += (1 + 4 * correlation) / time_count + 0.5 / np.sqrt(time_count)
    correlation = float(np.clip(correlation, 0, _MAX_AUTOCORRELATION))

    def compute_sum_variance(length: float) -> float:
        boundary_term = 2 * correlation * (1 - correlation**length) / (1 - correlation) ** 2
        return length * (1 + correlation) / (1 - correlation) - boundary_term

    variance = compute_sum_variance(time_count)
    squared_deviations = period_count * compute_sum_variance(time_count / period_count) - variance / period_count
    return variance * ((period_count - 1) / period_count) ** 2 / squared_deviations


def _choose_periods(signals: Sequence[Array], times: Array) -> tuple[Array, float]:
    """Return each row's period, and the factor of the variance that correlation between periods adds."""
    period_count = min(int(choose_time_blocks(signal, times).max()) + 1 for signal in signals if signal.any())
    while True:
        leakage = max(_estimate_leakage(signal, times, period_count) for signal in signals)
        if leakage <= _MAX_LEAKAGE or period_count <= _MIN_PERIOD_COUNT:
            return merge_periods(times, period_count), max(1.0, leakage)
        period_count = max(_MIN_PERIOD_COUNT, period_count * 3 // 4)


def _compute_series_inflation(signal: Array, series: Array, periods: Array) -> float:
    """Return the variance clustered by both series and period, relative to that by period alone."""
    products = split_pair_products(signal, series, periods)[1]
    if products.compute_p_value() > _MAX_SERIES_EFFECT_P:
        return 1.0
    period_variance = max(float((np.bincount(periods, signal) ** 2).sum()), float(signal @ signal))
    return 1 + products.total / period_variance


def _design_by_time(signals: Sequence[Array], series: Array, times: Array, reason: str) -> Design:
    signals = [signal - signal.mean() for signal in signals]
    has_memory = times.max() >= _MIN_PERIOD_COUNT and any(
        compute_neighbour_z(signal, times) > _MIN_AUTOCORRELATION_Z for signal in signals
    )
    if not has_memory and times.max() + 1 == len(times):
        return Design(None, "The errors show no autocorrelation, so intervals and tests treat the times as independent")
    periods, inflation = times, 1.0
    if times.max() >= _MIN_PERIOD_COUNT and any(signal.any() for signal in signals):
        periods, inflation = _choose_periods(signals, times)
    if series.max() + 1 >= _MIN_SERIES_COUNT:
        inflation = max(inflation, *(_compute_series_inflation(signal, series, periods) for signal in signals))
    reason = reason or ("The errors are autocorrelated" if has_memory else "Forecasts of one time share its truth")
    description = f"{reason}, so intervals and tests treat {periods.max() + 1:,} consecutive periods as independent"
    if (inflation := round(inflation, 1)) > 1:
        description += f", and multiply the variance by {inflation:g} for the correlation between them"
    return Design(periods, description, inflation, is_by_time=True)


def infer_design(evaluations: Sequence[Evaluation[ForecastRows]]) -> Design:
    """Return the units that all of `evaluations`, which have the same rows, share."""
    rows = evaluations[-1].rows
    series, times = rank_values(rows.series), rank_values(rows.step)
    series_count, time_count = int(series.max()) + 1, int(times.max()) + 1
    signals = _list_signals(evaluations, series)
    if series_count == 1:
        return _design_by_time(signals, series, times, "")
    by_series = f"Intervals and tests treat each of the {series_count:,} series as independent"
    if series_count >= _MIN_SERIES_COUNT and not rows.timeline.has_shared_clock:
        return Design(series, f"{by_series}, and take their times for steps from each one's own start")
    if time_count < _MIN_TIME_COUNT:
        return Design(series, f"{by_series}: there are too few times to measure shocks that they share")
    if series_count < _MIN_SERIES_COUNT and time_count > series_count:
        return _design_by_time(signals, series, times, f"There are only {series_count} series")
    if _has_shared_shocks(signals, series, times, rows.horizon):
        return _design_by_time(signals, series, times, "The errors of different series move together")
    return Design(series, f"{by_series}, since their errors show no shared shocks")


def _check_period_count(design: Design) -> list[Finding]:
    if not design.is_by_time or design.unit is None or (count := int(design.unit.max()) + 1) > _MIN_PERIOD_COUNT:
        return []
    message = f"The forecasts span only {count} nearly independent periods, which makes every interval wide."
    return [Finding("few_periods", message, "Backtest over a longer time. More rows at the same times add little.")]


def apply_dependence(evaluations: Sequence[Evaluation[ForecastRows]]) -> list[Evaluation[ForecastRows]]:
    """Return `evaluations` with shared units and blocks. A declared unit, or "none", leaves them unchanged."""
    rows, settings = evaluations[-1].rows, evaluations[-1].settings
    if settings.unit is not None or settings.assumes_independent_rows:
        return list(evaluations)
    design = infer_design(evaluations)
    # Units in the order of time keep the blocks independent of the order of the rows.
    blocks = assign_random_blocks(
        rows.replace(unit=rank_values(rows.step) if design.unit is None else design.unit), settings.seed
    )
    note, findings = f"{design.description}.", _check_period_count(design)
    if design.unit is not None:
        note += f" To choose other units, give --unit, or --unit {NO_UNIT} for independent rows."

    def attach_units(evaluation: Evaluation[ForecastRows]) -> Evaluation[ForecastRows]:
        dataset, evaluator, unit_rows = (
            evaluation.dataset,
            evaluation.evaluator,
            evaluation.rows.replace(unit=design.unit),
        )
        recorded = dataset.diagnostics
        diagnostics = replace(
            recorded, assumptions=[*recorded.assumptions, note], findings=[*recorded.findings, *findings]
        )
        inflation = evaluator.variance_inflation * design.variance_inflation
        return replace(
            evaluation,
            dataset=replace(dataset, rows=unit_rows, diagnostics=diagnostics),
            evaluator=MetricEvaluator(unit_rows, blocks, evaluator.confidence, variance_inflation=inflation),
        )

    return list(map(attach_units, evaluations))
