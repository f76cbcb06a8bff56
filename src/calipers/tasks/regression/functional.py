"""The bare functions of regression, with scikit-learn's argument order."""

import math
from collections.abc import Callable

import numpy as np

from calipers.core.function_errors import restate_errors
from calipers.core.functional import NO_OPTIONS, compute_metric, encode_arguments, read_arguments, record_call
from calipers.core.metric import Metric
from calipers.settings import Settings
from calipers.tasks.regression.encoding import encode_numbers, encode_numbers_unchecked
from calipers.tasks.regression.metrics import get_pinball_metric
from calipers.tasks.regression.quantiles.functional import make_quantile_function
from calipers.tasks.regression.quantiles.metrics import INPUT_KIND


def make_function(metric: Metric) -> Callable[..., float]:
    """Return the bare function of `metric`."""
    if metric.input_kind == INPUT_KIND:
        return make_quantile_function(metric)

    @restate_errors
    def score_predictions(
        y_true: object, y_pred: object, sample_weight: object = None, *, ignore_label: object = None
    ) -> float:
        record_call()
        columns = read_arguments({"truth": y_true, "prediction": y_pred, "weight": sample_weight})
        if ignore_label is None and metric.statistic.propagates_nan:
            with np.errstate(all="ignore"):
                rows = encode_numbers_unchecked(columns)
                value = compute_metric(metric, rows) if rows else math.nan
            if not math.isnan(value):  # otherwise validate the input, which may be the cause
                return value
        settings = NO_OPTIONS if ignore_label is None else Settings(ignore_label=ignore_label)
        return compute_metric(metric, encode_arguments(encode_numbers, columns, settings))

    return score_predictions


def pinball(y_true: object, y_pred: object, sample_weight: object = None, *, quantile: float = 0.5) -> float:
    """Compute the pinball loss, which the given quantile of the truth minimises.

    Args:
        y_true: The true values, as a vector or as a matrix with a column for each target.
        y_pred: The predicted quantiles, with the shape of `y_true`.
        sample_weight: The weight of each row. By default rows have equal weight.
        quantile: The quantile that `y_pred` estimates, between 0 and 1 exclusive.

    Returns:
        The weighted mean loss, averaged over targets.

    Examples:
        >>> pinball([1.0, 2.0], [0.0, 2.0], quantile=0.75)
        0.375
    """
    return make_function(get_pinball_metric(quantile))(y_true, y_pred, sample_weight)


FUNCTIONS = {"pinball": pinball}
