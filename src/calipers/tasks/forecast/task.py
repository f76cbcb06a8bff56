"""The record of the forecast task. It is regression, with the input, baselines and units that time requires."""

from dataclasses import replace
from typing import cast

from calipers.core.capabilities import Baseline
from calipers.core.metric import Metric
from calipers.core.section import FindingSpec, SectionSpec
from calipers.core.task import Task
from calipers.errors import format_plural
from calipers.settings import Settings
from calipers.tasks.forecast import render
from calipers.tasks.forecast.baseline import build_baseline
from calipers.tasks.forecast.dependence import apply_dependence
from calipers.tasks.forecast.encoding import encode_forecasts, read_columns
from calipers.tasks.forecast.losses import compute_primary_losses, compute_row_losses, has_scales
from calipers.tasks.forecast.metrics import CATALOG
from calipers.tasks.forecast.paired_tests import run_paired_test
from calipers.tasks.forecast.pairing import pair_tables
from calipers.tasks.forecast.reshaping import FORECAST_ROLES, reshape_table
from calipers.tasks.forecast.rows import ForecastRows
from calipers.tasks.forecast.schema import ForecastReport
from calipers.tasks.forecast.section import compute_forecast_section
from calipers.tasks.regression.previous_value import PREVIOUS_VALUE_SECTION
from calipers.tasks.regression.task import REGRESSION_TASK


def _select_primary_metric(rows: ForecastRows, settings: Settings) -> tuple[Metric, str]:
    if has_scales(rows) and rows.point_source == "prediction" and not settings.quantile:
        return CATALOG.get("mase"), "it scales each series by its own history, so that large series do not dominate"
    metric, reason = REGRESSION_TASK.select_primary_metric(rows, settings)
    return CATALOG.get(metric.name), reason


def _describe_rows(rows: ForecastRows) -> str:
    horizons = rows.horizon
    reach = format_plural(int(horizons.max()), "step")
    return f", {reach} ahead" if horizons.min() == horizons.max() else f", {horizons.min()} to {reach} ahead"


_FORECAST_SECTION = SectionSpec(
    compute_forecast_section,
    [render.render_forecasts, render.render_horizons, render.render_worst_series],
    [
        FindingSpec("history_mismatch", "The history disagrees with the truth", 66),
        FindingSpec("unscaled_series", "Some series are left out of MASE and RMSSE", 72),
        FindingSpec("lagging_forecast", "The forecasts are one step late", 190, "error"),
        FindingSpec("naive_forecast", "The model is a naive forecast", 201),
        FindingSpec("no_naive_baseline", "The forecasts have no naive baseline", 202),
        FindingSpec("horizon_bias", "The bias changes with the horizon", 276),
        FindingSpec("few_periods", "There are few independent periods", 515),
    ],
)
FORECAST_TASK = replace(
    cast("Task[ForecastRows]", REGRESSION_TASK),
    name="forecast",
    roles=FORECAST_ROLES,
    pair_tables=pair_tables,
    reshape_table=reshape_table,
    read_columns=read_columns,
    encode_rows=encode_forecasts,
    describe_rows=_describe_rows,
    headline_metrics=("mase", "rmsse", "smape", "mae", "rmse", "wape", "bias"),
    select_primary_metric=_select_primary_metric,
    compute_row_losses=compute_row_losses,
    compute_primary_losses=compute_primary_losses,
    apply_dependence=apply_dependence,
    run_paired_test=run_paired_test,
    baseline=Baseline("naive forecast", build_baseline),
    report_type=ForecastReport,
    sections=[_FORECAST_SECTION, *(spec for spec in REGRESSION_TASK.sections if spec is not PREVIOUS_VALUE_SECTION)],
    estimators=None,
    select_leak_metric=None,  # the levels of the series alone make a pooled R² nearly 1
)
TASKS = (FORECAST_TASK,)
