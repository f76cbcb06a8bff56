"""The loss of each forecast, in the terms of a metric."""

import numpy as np

from calipers.arrays import Array, divide_or_nan
from calipers.core.capabilities import RowLosses
from calipers.core.metric import Metric
from calipers.settings import Settings
from calipers.tasks.forecast.metrics import compute_absolute_errors, compute_squared_errors, compute_symmetric_errors
from calipers.tasks.forecast.rows import ForecastRows
from calipers.tasks.regression.quantiles.metrics import compute_wis_losses
from calipers.tasks.regression.task import REGRESSION_TASK

_SQUARED_METRICS = ("mse", "rmse", "r2", "rmsse", "rmse_by_series")


def has_scales(rows: ForecastRows) -> bool:
    return rows.scales is not None and bool((rows.scales[:, 0] > 0)[rows.window].any())


def compute_scaled_errors(rows: ForecastRows) -> Array:
    """Return each absolute error over its window's scale, or 0 where that is undefined."""
    assert rows.scales is not None
    return np.nan_to_num(divide_or_nan(compute_absolute_errors(rows), rows.scales[rows.window, 0]))


def compute_row_losses(rows: ForecastRows) -> RowLosses:
    """Return the scaled errors if there is a history, so that the largest series do not have all the worst rows."""
    if has_scales(rows):
        return RowLosses(compute_scaled_errors(rows), "scaled error", "mase", is_proportion=False)
    return REGRESSION_TASK.compute_row_losses(rows)


def compute_primary_losses(rows: ForecastRows, metric: Metric, settings: Settings) -> RowLosses | None:
    if metric.name == "smape":
        return RowLosses(compute_symmetric_errors(rows), "sMAPE", "smape", is_proportion=False)
    if metric.name in ("mase", "rmsse"):
        return None
    return REGRESSION_TASK.compute_primary_losses(rows, metric, settings) or REGRESSION_TASK.compute_row_losses(rows)


def compute_metric_losses(rows: ForecastRows, metric: Metric) -> Array:
    """Return the per-row loss whose dependence within a series is that of `metric`."""
    if metric.name == "wis" and rows.quantile_levels:
        return compute_wis_losses(rows)
    return compute_squared_errors(rows) if metric.name in _SQUARED_METRICS else compute_absolute_errors(rows)
