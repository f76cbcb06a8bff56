"""Forecast metrics: means over series and cutoffs, followed by those of regression, which pool the rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from calipers.arrays import Array, divide_or_nan
from calipers.core.metric import LOSS_RANGE, Metric, MetricCatalog, declare_metric, is_never_reported
from calipers.tasks.forecast.windows import WindowMean, WindowStatistic
from calipers.tasks.regression import metrics as regression
from calipers.tasks.regression.rows import RegressionRows

CATALOG = MetricCatalog()
FORECAST = frozenset({"forecast"})


def compute_absolute_errors(rows: RegressionRows) -> Array:
    return rows.absolute_error[:, 0]


def compute_squared_errors(rows: RegressionRows) -> Array:
    error = rows.error[:, 0]
    return np.square(error, out=error)


def compute_symmetric_errors(rows: RegressionRows) -> Array:
    sizes = np.abs(rows.truth[:, 0])
    sizes += np.abs(rows.prediction[:, 0])
    errors = compute_absolute_errors(rows)
    errors *= 2
    return np.divide(errors, sizes, out=errors, where=sizes > 0)


def _compute_relative_errors(rows: RegressionRows) -> Array:
    return divide_or_nan(compute_absolute_errors(rows), abs(rows.truth[:, 0]))


def _describe_omitted_windows(mean: WindowMean) -> str | None:
    return f"leaves out {mean.omitted_count:,} series and cutoffs without a scale" if mean.omitted_count else None


def _register_window_metric(
    name: str, title: str, description: str, statistic: WindowStatistic, **traits: object
) -> None:
    traits = {"name": name, "description": description, "direction": -1, "range": LOSS_RANGE, **traits}
    CATALOG.register(declare_metric(lambda mean: mean.value, title, FORECAST, statistic, **traits))


_SCALED_TRAITS = {"remark": _describe_omitted_windows, "undefined_reason": "every history is constant or too short"}
_register_window_metric(
    "mase",
    "MASE",
    "The MAE over the mean seasonal change in the history up to the cutoff, averaged over series and cutoffs.",
    WindowStatistic(compute_absolute_errors, scale_index=0),
    **_SCALED_TRAITS,
)
_register_window_metric(
    "rmsse",
    "RMSSE",
    "MASE with squared errors and changes, and a root for each series and cutoff. It suits intermittent demand.",
    WindowStatistic(compute_squared_errors, scale_index=1, has_root=True),
    **_SCALED_TRAITS,
)
_register_window_metric(
    "smape",
    "sMAPE",
    "The error over the mean size of the truth and the forecast, from 0 to 2, averaged over series and cutoffs.",
    WindowStatistic(compute_symmetric_errors),
    range=(0.0, 2.0),
)
for _title, _statistic in (
    ("MAE", WindowStatistic(compute_absolute_errors)),
    ("RMSE", WindowStatistic(compute_squared_errors, has_root=True)),
    ("MAPE", WindowStatistic(_compute_relative_errors)),
):
    _register_window_metric(
        f"{_title.lower()}_by_series",
        f"{_title} by series",
        f"The mean of each series and cutoff's own {_title}, as forecasting competitions and libraries report it.",
        _statistic,
        is_default=is_never_reported,
        undefined_reason="every target is zero",
    )


@cache
def _adopt_metric(metric: Metric) -> Metric:
    """Return a metric of regression as one of forecasts, with the same statistic and formula."""
    return metric if metric.tasks >= FORECAST else replace(metric, tasks=FORECAST)


def _adopt_family(build: Callable[..., Metric | None]) -> Callable[..., Metric | None]:
    return lambda *parameters: (metric := build(*parameters)) and _adopt_metric(metric)


CATALOG.register(*map(_adopt_metric, regression.CATALOG.metrics.values()))
CATALOG.families |= {pattern: _adopt_family(build) for pattern, build in regression.CATALOG.families.items()}
