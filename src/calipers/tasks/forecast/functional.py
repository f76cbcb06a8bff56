"""The bare functions of forecasts. They take one series, a matrix with a row for each series, or long columns."""

import math
from collections.abc import Callable
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from calipers.arrays import Array
from calipers.core.function_errors import restate_errors
from calipers.core.functional import compute_metric, record_call
from calipers.core.metric import Metric
from calipers.data.columns import Column, check_index_alignment, to_column
from calipers.errors import InputError
from calipers.tasks.forecast.observations import compute_scales
from calipers.tasks.forecast.windows import WindowStatistic
from calipers.tasks.regression.rows import RegressionRows

_UNUSED_ORIGINS = np.zeros((3, 1))  # no mean over windows has moments


def _read_matrix(values: object, title: str) -> tuple[Column, Array]:
    """Return the column of `values`, and those as a matrix with a row for each series. They are not validated."""
    column = to_column(values, title)
    numbers = column.to_floats(check=False)
    is_matrix = np.ndim(cast("ArrayLike", values)) == 2  # `column` has flattened a matrix of one step
    return column, numbers.reshape(len(numbers), -1) if is_matrix else numbers[None]


def _read_histories(history: object, series_count: int) -> tuple[Array, Array]:
    """Return the values of all series in `history`, one series after another, and the offset of each."""
    if isinstance(history, list | tuple) and len(history) and np.ndim(history[0]):
        parts = [to_column(part, "history").to_floats(check=False) for part in history]
        values, offsets = np.concatenate(parts), np.cumsum([0, *map(len, parts)])
    else:
        matrix = _read_matrix(history, "history")[1]
        values, offsets = matrix.ravel(), np.arange(len(matrix) + 1) * matrix.shape[1]
    if len(offsets) - 1 != series_count:
        cause = f"There are forecasts of {series_count:,} series, but the history has {len(offsets) - 1:,}."
        raise InputError(cause, "Give one history for each series.", code="missing_history", option="history")
    return values, offsets


def _compute_dense_scales(history: object, season: object, series_count: int) -> Array:
    seasons = np.asarray(season)
    if seasons.dtype.kind not in "iu" or seasons.shape not in ((), (series_count,)) or (seasons < 1).any():
        cause = "The season must be a whole number from 1 up, or one for each series."
        raise InputError(cause, code="invalid_option", option="season")
    values, offsets = _read_histories(history, series_count)
    scales = compute_scales(values, offsets[:-1], offsets[1:], np.full(series_count, seasons, np.int64))
    if np.isinf(scales).any():
        cause = f"The history is infinite or too large in the series at index {np.isinf(scales).any(1).argmax()}."
        raise InputError(cause, "Correct it.", code="invalid_value", option="history")
    return scales


def _score_dense(statistic: WindowStatistic, y_true: object, y_pred: object, history: object, season: object) -> float:
    check_index_alignment({"truth": y_true, "prediction": y_pred})
    (truth_column, truth), (prediction_column, prediction) = (
        _read_matrix(y_true, "truth"),
        _read_matrix(y_pred, "prediction"),
    )
    if truth.shape != prediction.shape:
        cause = f"The truth has {truth.shape} series and steps, and the prediction {prediction.shape}."
        raise InputError(cause, "Give one forecast for each true value.", code="invalid_shape")
    if not truth.size:
        raise InputError("The truth is empty. There is nothing to evaluate.", code="no_rows")
    if not math.isfinite(np.einsum("ij,ij->", truth, prediction)):  # one pass shows NaN or infinity in either
        for column in (truth_column, prediction_column):
            column.to_floats()  # raises the error that names the row
    scales = None if history is None else _compute_dense_scales(history, season, len(truth))
    rows = RegressionRows("forecast", truth.reshape(-1, 1), prediction.reshape(-1, 1), ("",), _UNUSED_ORIGINS)
    with np.errstate(all="ignore"):
        return float(statistic.compute_dense_value(rows, len(truth), scales).value)


def make_function(metric: Metric) -> Callable[..., float]:
    """Return the bare function of `metric`."""
    statistic = metric.statistic
    assert isinstance(statistic, WindowStatistic)

    @restate_errors
    def score_forecasts(
        y_true: object,
        y_pred: object,
        *,
        history: object = None,
        season: object = 1,
        series: object = None,
        time: object = None,
        cutoff: object = None,
    ) -> float:
        record_call()
        if statistic.scale_index is None:
            history = None
        elif history is None:
            cause = f"{metric.name} is scaled by the past values of each series."
            raise InputError(cause, "Give them with --history.", code="missing_option", option="history")
        if series is None and time is None and cutoff is None:
            return _score_dense(statistic, y_true, y_pred, history, season)
        from calipers.tasks.forecast.long_columns import encode_long_columns

        return compute_metric(metric, encode_long_columns(y_true, y_pred, series, time, cutoff, history, season))

    return score_forecasts
