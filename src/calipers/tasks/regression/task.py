"""The record of the regression task."""

import itertools
import math
import re
from contextlib import suppress

import numpy as np
import polars as pl

from calipers.arrays import Array, divide_or_nan
from calipers.core.capabilities import (
    MAX_PROFILE_COLUMNS,
    Baseline,
    ChecklistStatus,
    Corrections,
    Estimators,
    OutputProfile,
    RowLosses,
)
from calipers.core.metric import Metric
from calipers.core.section import FindingSpec, SectionSpec
from calipers.core.task import Task
from calipers.core.task_input import TaskInput
from calipers.data.labels import canonicalize_label
from calipers.data.roles.rules import RoleRules
from calipers.errors import InputError, quote_value
from calipers.partitioned.operations import compute_mean, map_elementwise
from calipers.settings import Settings
from calipers.tasks.regression import render
from calipers.tasks.regression.baseline import build_baseline
from calipers.tasks.regression.diagnosis import build_outputs
from calipers.tasks.regression.encoding import refuse_placeholder_values
from calipers.tasks.regression.metrics import CATALOG, compute_pinball_losses, get_pinball_metric
from calipers.tasks.regression.previous_value import PREVIOUS_VALUE_SECTION
from calipers.tasks.regression.quantiles.encoding import encode_with_quantiles
from calipers.tasks.regression.quantiles.metrics import (
    compute_wis_losses,
    list_interval_headlines,
    list_interval_metrics,
)
from calipers.tasks.regression.quantiles.section import INTERVALS_SECTION
from calipers.tasks.regression.residuals import compute_residuals_section
from calipers.tasks.regression.rows import RegressionRows
from calipers.tasks.regression.schema import RegressionReport
from calipers.tasks.regression.selection import select_primary_metric

_BOUND_WORDS = frozenset({"lo", "hi", "lwr", "upr", "ql", "quantile"})  # these mark another model's bounds


def _encode_rows(task_input: TaskInput) -> RegressionRows:
    task_input.drop_role("score")
    if task_input.settings.task is None:
        refuse_placeholder_values(task_input.columns["truth"])
    return encode_with_quantiles(task_input)


def _squeeze_targets(values: Array) -> Array:
    return values[:, 0] if values.shape[1] == 1 else values


def _decode_rows(rows: RegressionRows, indices: Array) -> dict[str, pl.Series]:
    return {
        role: pl.Series(_squeeze_targets(values[indices]))
        for role, values in (("truth", rows.truth), ("prediction", rows.prediction))
    }


def _compute_row_losses(rows: RegressionRows) -> RowLosses:
    """Return the absolute errors. With several targets, each is divided by its own MAE so that none dominates."""
    if len(rows.targets) == 1:
        return RowLosses(rows.loss, "MAE", "mae", is_proportion=False)
    absolute_errors = rows.absolute_error
    mean_errors = compute_mean(absolute_errors, rows.weight)
    scaled_errors = map_elementwise(
        lambda errors: np.nan_to_num(divide_or_nan(errors, mean_errors)).mean(1), absolute_errors
    )
    return RowLosses(scaled_errors, "relative error", "mae", is_proportion=False)


def _compute_primary_losses(rows: RegressionRows, metric: Metric, settings: Settings) -> RowLosses | None:
    """Return the losses of quantiles, or the squared errors if `metric` is a function of their mean."""
    if metric.name == "wis" and rows.quantile_levels:
        return RowLosses(rows.map_rows(compute_wis_losses), "WIS", "wis", is_proportion=False)
    if quantile := settings.quantile:
        losses = rows.map_rows(lambda rows: compute_pinball_losses(rows, quantile).mean(1))
        return RowLosses(losses, "pinball loss", get_pinball_metric(quantile).name, is_proportion=False)
    if metric.name in ("mse", "rmse", "r2") and len(rows.targets) == 1:
        return RowLosses(rows.map_rows(lambda rows: rows.error[:, 0] ** 2), "MSE", "mse", is_proportion=False)
    return None


def _describe_outputs(rows: RegressionRows) -> OutputProfile:
    relative_error = np.nan_to_num(divide_or_nan(rows.error, abs(rows.truth)))
    outputs, targets, errors, *derived_columns = (
        list(matrix.T[:MAX_PROFILE_COLUMNS])
        for matrix in (
            rows.prediction,
            rows.truth,
            rows.error,
            rows.absolute_error,
            relative_error,
            abs(relative_error),
        )
    )
    quantities = [*targets, *errors, *itertools.chain(*derived_columns)]
    codes, result_words = [error > 0 for error in errors], _BOUND_WORDS if rows.quantile_levels else frozenset()
    return OutputProfile(
        outputs=outputs, quantities=quantities, codes=codes, targets=targets, result_words=result_words
    )


def _parse_correction(rows: RegressionRows, text: str) -> str:
    """Return `text` in its stored form. Raises `InputError` unless it has one finite number for each target."""
    numbers = re.split(r"\s*;\s*|,\s+", text)
    with suppress(ValueError):
        if len(numbers) == len(rows.targets) and all(math.isfinite(float(number)) for number in numbers):
            return "; ".join(str(canonicalize_label(number)) for number in numbers)
    cause = f"The corrected value {quote_value(text)} is not a number for each target."
    raise InputError(cause, "Write it as 12.5, or 12.5; 3.", code="invalid_answer")


def _make_baselines() -> tuple[object, object]:
    from sklearn.dummy import DummyRegressor
    from sklearn.linear_model import Ridge

    return DummyRegressor(), Ridge()


REGRESSION_TASK = Task[RegressionRows](
    name="regression",
    roles=RoleRules(is_continuous=True),
    encode_rows=_encode_rows,
    decode_rows=_decode_rows,
    hash_truth=lambda rows: rows.truth,
    describe_outputs=_describe_outputs,
    headline_metrics=("rmse", "mae", "r2", "wape", "mape", "median_ae", "bias", "spearman"),
    list_data_metrics=list_interval_metrics,
    list_data_headlines=list_interval_headlines,
    select_primary_metric=select_primary_metric,
    compute_row_losses=_compute_row_losses,
    compute_primary_losses=_compute_primary_losses,
    baseline=Baseline("best constant", build_baseline),
    build_outputs=build_outputs,
    report_type=RegressionReport,
    sections=[
        PREVIOUS_VALUE_SECTION,
        INTERVALS_SECTION,
        SectionSpec(
            compute_residuals_section,
            [render.render_residuals],
            [
                FindingSpec("biased", "Predictions are too high or too low on average", 310, "error"),
                FindingSpec("miscalibrated", "The bias depends on the size of the prediction", 312, "error"),
                FindingSpec("quantile_coverage", "The quantile does not cover its share of rows", 314, "error"),
                FindingSpec("fallback_predictions", "Some predictions are a default value", 268, "error"),
                FindingSpec("biased_slice", "Predictions are systematically wrong in a slice", 272, "error"),
                FindingSpec("uneven_errors", "The error depends on the size of the prediction", 390, "info"),
            ],
        ),
    ],
    assess_confusions=lambda report: ChecklistStatus(True, "the residuals are here, by size of prediction"),
    corrections=Corrections(parse=_parse_correction, is_numeric=lambda rows: len(rows.targets) == 1),
    estimators=Estimators(kind="regressor", make_baselines=_make_baselines),
    list_fairness_metrics=lambda rows: ["bias", "mae"],
    select_leak_metric=lambda evaluation: CATALOG.get("r2"),
    get_metric_arguments=lambda rows, input_kind: (_squeeze_targets(rows.truth), _squeeze_targets(rows.prediction)),
)
TASKS = (REGRESSION_TASK,)
