"""The bare functions of prediction intervals and quantiles."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from calipers.core.function_errors import restate_errors
from calipers.core.functional import compute_metric, encode_arguments, read_arguments, record_call
from calipers.core.metric import Metric
from calipers.data.columns import Column, check_lengths
from calipers.data.quantile_levels import get_bound_levels, parse_level
from calipers.errors import InputError, format_list
from calipers.formatting import format_percent
from calipers.settings import to_list
from calipers.tasks.regression.quantiles.metrics import WIS, WIS_PARTS, WIS_STATISTIC
from calipers.tasks.regression.rows import RegressionRows

_NO_ORIGINS = np.zeros((3, 1))


def _encode_rows(columns: Mapping[str, Column], levels: Sequence[float], check: bool = True) -> RegressionRows:
    """Return the rows of the truth and of `columns["quantiles"]`, or of both bounds, at `levels` in any order."""
    truth = columns["truth"].to_floats(check)
    if "quantiles" in columns:
        quantiles = columns["quantiles"].to_floats(check).reshape(len(truth), -1)
    else:
        quantiles = np.column_stack([columns[role].to_floats(check) for role in ("lower", "upper")])
    if truth.ndim != 1 or quantiles.shape[1] != len(levels):
        cause = f"The truth has shape {truth.shape} and the quantiles {quantiles.shape}, for {len(levels)} levels."
        raise InputError(cause, "Give one true value in each row, and a column for each level.", code="invalid_shape")
    if list(levels) != sorted(levels):
        quantiles = quantiles[:, np.argsort(levels)]
    truth = truth[:, None]  # also stands in for the point prediction, which no metric here reads
    return RegressionRows(
        "regression", truth, truth, (0,), _NO_ORIGINS, quantiles=quantiles, quantile_levels=tuple(sorted(levels))
    )


def _score_columns(metric: Metric, arguments: Mapping[str, object], levels: Sequence[float]) -> float:
    """Return `metric` of the roles in `arguments`, with a `RuntimeWarning` if quantiles are crossed."""
    record_call()
    columns = read_arguments(arguments)
    check_lengths(columns.values())
    with np.errstate(all="ignore"):
        # A finite score implies finite input, so the default case needs no pass to validate it.
        rows = None if "weight" in columns else _encode_rows(columns, levels, check=False)
        if rows is None or not math.isfinite(WIS_STATISTIC.compute_value(rows)[0]):
            rows = encode_arguments(lambda complete_columns: _encode_rows(complete_columns, levels), columns)
    if crossed_share := float(WIS_STATISTIC.compute_value(rows)[1]):
        message = f"Bounds or quantiles are crossed in {format_percent(crossed_share)} of rows, and scored as given."
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    return compute_metric(metric, rows)


def _validate_levels(levels: Sequence[float]) -> list[float]:
    items = to_list(levels)
    parsed = list(filter(None, map(parse_level, items)))
    if len(set(parsed)) < max(1, len(items)):
        cause = f"The levels must be distinct fractions, such as [0.1, 0.9], not {format_list(items) or 'none'}."
        raise InputError(cause, code="invalid_option")
    return parsed


def _flatten_arguments(y_true: object, y_quantiles: object, sample_weight: object) -> dict[str, object]:
    """Return the arguments by role. Of an array `y_quantiles`, all axes but the last become rows."""
    arguments = {"truth": y_true, "quantiles": y_quantiles, "weight": sample_weight}
    if len(shape := tuple(getattr(y_quantiles, "shape", ()))) <= 2:
        return arguments
    arrays = {role: np.asarray(values) for role, values in arguments.items() if values is not None}
    for role, values in arrays.items():
        if role != "quantiles" and values.shape != shape[:-1]:
            cause = f"The {role} has shape {values.shape}; quantiles of shape {shape} need {shape[:-1]}."
            raise InputError(cause, "Put the levels on the last axis of the quantiles.", code="invalid_shape")
    return {role: values.reshape(-1, *values.shape[len(shape) - 1 :]) for role, values in arrays.items()}


def make_quantile_function(metric: Metric) -> Callable[..., float]:
    """Return the bare function of `metric`, which takes quantiles with their `levels`, or the bounds of an interval."""

    def score_quantiles(
        y_true: object, y_quantiles: object, sample_weight: object = None, *, levels: Sequence[float]
    ) -> float:
        return _score_columns(metric, _flatten_arguments(y_true, y_quantiles, sample_weight), _validate_levels(levels))

    def score_bounds(y_true: object, lower: object, upper: object, sample_weight: object = None) -> float:
        arguments = {"truth": y_true, "lower": lower, "upper": upper, "weight": sample_weight}
        return _score_columns(metric, arguments, get_bound_levels(float(metric.name.rpartition("_")[2]) / 100))

    return restate_errors(score_quantiles) if metric in (WIS, *WIS_PARTS) else restate_errors(score_bounds)
