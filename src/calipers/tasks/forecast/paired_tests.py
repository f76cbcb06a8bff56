"""The classical tests of two forecasters: Diebold-Mariano on one series, and the paired t test over series."""

import math

import numpy as np

from calipers.arrays import Array
from calipers.core.evaluator import MetricEvaluator
from calipers.core.metric import Metric
from calipers.inference.paired import PairedTestResult, run_t_test
from calipers.tasks.forecast.keys import rank_values
from calipers.tasks.forecast.losses import compute_metric_losses, compute_scaled_errors
from calipers.tasks.forecast.metrics import compute_symmetric_errors
from calipers.tasks.forecast.rows import ForecastRows
from calipers.tasks.forecast.windows import WindowStatistic

_MEAN_LOSS_METRICS = ("mae", "mse", "rmse", "wis", "mase", "smape")


def compute_harvey_standard_error(differences: Array, horizon: int) -> float:
    """Return the Diebold-Mariano standard error of the mean of `differences`, with Harvey's small-sample correction.

    It has the autocovariances up to the lag `horizon - 1`, unless they make the variance negative.
    """
    count, deviations = len(differences), differences - differences.mean()
    lagged_products = sum(deviations[lag:] @ deviations[:-lag] for lag in range(1, horizon))
    if horizon > 1 and (2 * horizon > count or deviations @ deviations + 2 * lagged_products <= 0):
        return compute_harvey_standard_error(differences, 1)
    correction = (count + 1 - 2 * horizon + horizon * (horizon - 1) / count) / count
    return math.sqrt((deviations @ deviations + 2 * lagged_products) / count**2 / correction)


def _compute_losses(rows: ForecastRows, metric: Metric) -> Array:
    if metric.name == "mase":
        return compute_scaled_errors(rows)
    return compute_symmetric_errors(rows) if metric.name == "smape" else compute_metric_losses(rows, metric)


def _run_diebold_mariano_test(
    a: MetricEvaluator[ForecastRows], b: MetricEvaluator[ForecastRows], metric: Metric
) -> PairedTestResult | None:
    value_a, value_b = (float(evaluator.compute_metric(metric)) for evaluator in (a, b))
    differences = (_compute_losses(b.rows, metric) - _compute_losses(a.rows, metric))[b.rows.step.argsort()]
    if metric.name == "rmse":  # the difference of two roots is that of the squares over their sum
        differences /= (value_a + value_b) or 1
    if not math.isclose(differences.mean(), value_b - value_a, abs_tol=1e-9 * (value_a + value_b)):
        return None  # windows of unequal length, or without a scale
    horizons = b.rows.horizon
    is_consecutive = np.ptp(b.rows.step) == (len(differences) - 1) * b.rows.timeline.spacings[b.rows.series[0]]
    horizon = max(1, int(horizons[0])) if is_consecutive and np.ptp(horizons) == 0 else 1
    standard_error = compute_harvey_standard_error(differences, horizon)
    return run_t_test(value_b - value_a, standard_error, len(differences) - 1, b.confidence, "Diebold-Mariano")


def _run_series_test(
    a: ForecastRows, b: ForecastRows, statistic: WindowStatistic, confidence: float
) -> PairedTestResult | None:
    (values_a, weights_a), (values_b, weights_b) = map(statistic.compute_window_values, (a, b))
    if not np.array_equal(weights_a, weights_b) or (count := int(np.count_nonzero(weights_b))) < 2:
        return None
    difference = (values_b - values_a)[weights_b > 0]
    standard_error = float(difference.std(ddof=1)) / math.sqrt(count)
    return run_t_test(float(difference.mean()), standard_error, count - 1, confidence, "paired t over series")


def run_paired_test(
    a: MetricEvaluator[ForecastRows], b: MetricEvaluator[ForecastRows], metric: Metric
) -> PairedTestResult | None:
    """Test `b` minus `a` classically if the units are independent times of one series, or series with one cutoff."""
    rows = b.rows
    if rows.weight is not None or b.variance_inflation != 1 or len(rows) < 2:
        return None
    if rows.unit is None:
        is_one_series = np.ptp(rows.series) == 0 and len(np.unique(rows.step)) == len(rows)
        return _run_diebold_mariano_test(a, b, metric) if is_one_series and metric.name in _MEAN_LOSS_METRICS else None
    if isinstance(metric.statistic, WindowStatistic) and np.array_equal(rows.unit, rank_values(rows.window)):
        return _run_series_test(a.rows, rows, metric.statistic, b.confidence)
    return None
