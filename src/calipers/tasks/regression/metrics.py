"""Regression metrics. With several targets, each is the unweighted mean over targets."""

from collections.abc import Callable
from functools import cache, wraps

import numpy as np

from calipers.arrays import Array, divide_or_nan, subtract_with_tolerance
from calipers.core.metric import (
    AT_MOST_ONE_RANGE,
    LOSS_RANGE,
    SIGNED_RANGE,
    UNBOUNDED_RANGE,
    Formula,
    Metric,
    MetricCatalog,
    declare_metric,
    is_never_reported,
)
from calipers.errors import UndefinedMetricError, format_plural
from calipers.inference.tails import compute_heavy_tail_interval
from calipers.statistics.base import Means, Statistic, make_mean_statistic
from calipers.tasks.regression.order_statistics import (
    CONCORDANCE_MOMENTS,
    MAX_ABSOLUTE_ERROR,
    MEDIAN_ERROR,
    RANK_MOMENTS,
)
from calipers.tasks.regression.quantiles import metrics as quantile_metrics
from calipers.tasks.regression.rows import RegressionRows

CATALOG = MetricCatalog()
REGRESSION = frozenset({"regression"})
CONSTANT_TRUTH = "the truth is constant"
EITHER_CONSTANT = "the truth or the prediction is constant"


def register_regression_metric(title: str, statistic: Statistic, **traits: object) -> Callable[[Formula], Formula]:
    """Return a decorator that registers the mean over targets of a formula. It is a loss unless `traits` differ."""

    def register_formula(formula: Formula) -> Formula:
        averaged_formula = wraps(formula)(lambda statistic: formula(statistic).mean(-1))
        return CATALOG.add(title, REGRESSION, statistic, **{"direction": -1, "range": LOSS_RANGE, **traits})(
            averaged_formula
        )

    return register_formula


def _compute_squared_errors(rows: RegressionRows) -> Array:
    error = rows.error
    return np.square(error, out=error)


def _compute_moment_terms(values: Array, origin: Array) -> list[Array]:
    centred = values - origin
    return [centred, np.square(centred)]


def _compute_variance(mean: Array, mean_square: Array) -> Array:
    return np.maximum(subtract_with_tolerance(mean_square, mean**2), 0)


_SQUARED_ERROR: Statistic[RegressionRows, Means] = make_mean_statistic(lambda rows: [_compute_squared_errors(rows)])


@register_regression_metric("MAE", make_mean_statistic(lambda rows: [rows.absolute_error]), constant=0.5)
def mae(means: Means) -> Array:
    """The mean size of an error, in the target's units. It suits costs that grow in step with the error."""
    return means[0]


@register_regression_metric("MSE", _SQUARED_ERROR, interval=compute_heavy_tail_interval)
def mse(means: Means) -> Array:
    """The mean squared error. Large errors dominate it."""
    return means[0]


@register_regression_metric("RMSE", _SQUARED_ERROR, interval=compute_heavy_tail_interval)
def rmse(means: Means) -> Array:
    """The root of the mean squared error, in the target's units. It matters when large errors cost most."""
    return np.sqrt(means[0])


_FIT_TRAITS = {
    "direction": 1,
    "range": AT_MOST_ONE_RANGE,
    "undefined_reason": CONSTANT_TRUTH,
    "interval": compute_heavy_tail_interval,
}


@register_regression_metric(
    "R²",
    make_mean_statistic(
        lambda rows: [_compute_squared_errors(rows), *_compute_moment_terms(rows.truth, rows.moment_origins[0])]
    ),
    **_FIT_TRAITS,
    suspicious_value=0.9999,
)
def r2(means: Means) -> Array:
    """The share of the truth's variance that the model removes. Predicting the mean gives 0."""
    return 1 - divide_or_nan(means[0], _compute_variance(means[1], means[2]))


_ERROR_AND_TRUTH_MOMENTS: Statistic[RegressionRows, Means] = make_mean_statistic(
    lambda rows: [
        *_compute_moment_terms(rows.error, rows.moment_origins[2]),
        *_compute_moment_terms(rows.truth, rows.moment_origins[0]),
    ]
)


@register_regression_metric("Explained variance", _ERROR_AND_TRUTH_MOMENTS, **_FIT_TRAITS)
def explained_variance(means: Means) -> Array:
    """R² that forgives a constant offset. Where it is well above R², the model is biased."""
    return 1 - divide_or_nan(_compute_variance(means[0], means[1]), _compute_variance(means[2], means[3]))


def _compute_relative_error_terms(rows: RegressionRows) -> list[Array]:
    """Return the relative error (0 where the truth is 0), a mask of non-zero truths, and a term that counts zeros."""
    is_zero = rows.truth == 0
    return [rows.absolute_error / np.where(is_zero, np.inf, abs(rows.truth)), ~is_zero, is_zero / rows.weights[:, None]]


def _describe_zero_targets(means: Means) -> str | None:
    count = round(float((means[2] * means.weight).sum()))
    return f"leaves out {format_plural(count, 'zero target')}; WAPE counts every row" if count else None


@register_regression_metric(
    "MAPE",
    make_mean_statistic(_compute_relative_error_terms),
    constant=0.5,
    remark=_describe_zero_targets,
    undefined_reason="every target is zero",
)
def mape(means: Means) -> Array:
    """The mean error as a fraction of the truth. Small targets dominate it."""
    return divide_or_nan(means[0], means[1])


@register_regression_metric(
    "WAPE",
    make_mean_statistic(lambda rows: [rows.absolute_error, abs(rows.truth)]),
    constant=0.5,
    undefined_reason="every target is zero",
)
def wape(means: Means) -> Array:
    """The total error as a fraction of the total truth. It is a relative error that zeros do not break."""
    return divide_or_nan(means[0], means[1])


def _compute_squared_log_errors(rows: RegressionRows) -> list[Array]:
    if min(rows.truth.min(initial=0), rows.prediction.min(initial=0)) <= -1:
        raise UndefinedMetricError("a true or predicted value is -1 or less")
    return [np.square(np.log1p(rows.prediction) - np.log1p(rows.truth))]


@register_regression_metric(
    "RMSLE",
    make_mean_statistic(_compute_squared_log_errors),
    interval=compute_heavy_tail_interval,
    is_default=is_never_reported,
    has_baseline=False,
)
def rmsle(means: Means) -> Array:
    """The RMSE of log(1 + value). It weighs an error by its ratio to the truth, which suits counts and prices."""
    return np.sqrt(means[0])


@register_regression_metric("Median error", MEDIAN_ERROR, constant=0.5)
def median_ae(median: Array) -> Array:
    """The size of a typical error. Outliers do not move it."""
    return median


@CATALOG.add(
    "Largest error",
    REGRESSION,
    MAX_ABSOLUTE_ERROR,
    direction=-1,
    range=LOSS_RANGE,
    interval="the largest error seen says little of the largest to come",
)
def max_error(maximum: Array) -> Array:
    """The worst single error. It matters where one bad prediction is dangerous."""
    return maximum


@register_regression_metric("Bias", make_mean_statistic(lambda rows: [rows.error]), direction=0, range=UNBOUNDED_RANGE)
def bias(means: Means) -> Array:
    """The mean of prediction minus truth. Above 0, the model predicts too much."""
    return means[0]


@register_regression_metric("Residual spread", _ERROR_AND_TRUTH_MOMENTS, interval=compute_heavy_tail_interval)
def residual_sd(means: Means) -> Array:
    """The standard deviation of the errors: what would be left if the bias were removed."""
    return np.sqrt(_compute_variance(means[0], means[1]))


def _compute_covariance_terms(rows: RegressionRows) -> list[Array]:
    truth, prediction = (
        _compute_moment_terms(rows.truth, rows.moment_origins[0]),
        _compute_moment_terms(rows.prediction, rows.moment_origins[1]),
    )
    return [*truth, *prediction, truth[0] * prediction[0]]


_CORRELATION_TRAITS = {"direction": 1, "range": SIGNED_RANGE, "undefined_reason": EITHER_CONSTANT}


@register_regression_metric(
    "Pearson correlation",
    make_mean_statistic(_compute_covariance_terms),
    interval=compute_heavy_tail_interval,
    **_CORRELATION_TRAITS,
)
def pearson(means: Means) -> Array:
    """How closely predictions follow the truth along a line. It ignores offset and scale."""
    x, xx, y, yy, xy = means.terms
    return divide_or_nan(xy - x * y, np.sqrt(_compute_variance(x, xx)) * np.sqrt(_compute_variance(y, yy)))


@register_regression_metric("Spearman correlation", RANK_MOMENTS, **_CORRELATION_TRAITS)
def spearman(means: Means) -> Array:
    """How well predictions order the rows. It matters when only the ranking is used."""
    return divide_or_nan(means[0], np.sqrt(means[1] * means[2]))


@register_regression_metric("Kendall's tau", CONCORDANCE_MOMENTS, is_default=is_never_reported, **_CORRELATION_TRAITS)
def kendall(means: Means) -> Array:
    """Rightly ordered pairs less wrongly ordered ones, as a share that allows for ties (tau-b)."""
    return divide_or_nan(means[0], np.sqrt(means[1] * means[2]))


def compute_pinball_losses(rows: RegressionRows, quantile: float) -> Array:
    """Return the loss of each row and target. A model with several quantiles is judged by the one at `quantile`."""
    error = rows.error
    if quantile in rows.quantile_levels or (rows.quantile_levels and quantile != 0.5):
        error = quantile_metrics.get_quantile(rows, quantile)[:, None] - rows.truth
    return np.maximum((1 - quantile) * error, -quantile * error)


@cache
def _create_pinball_metric(digits: str) -> Metric:
    """Return the pinball loss at the quantile that `digits` spells, or at 0.5 if it is empty."""
    quantile = float(digits or 0.5)
    return declare_metric(
        lambda means: means[0].mean(-1),
        f"Pinball loss at {quantile:g}",
        quantile_metrics.TASKS,
        make_mean_statistic(lambda rows: [compute_pinball_losses(rows, quantile)]),
        name=f"pinball_{digits}" if digits else "pinball",
        description=f"The loss that the {quantile:g} quantile minimises. It judges a quantile forecast.",
        direction=-1,
        range=LOSS_RANGE,
        constant=quantile,
    )


def get_pinball_metric(quantile: float) -> Metric:
    return CATALOG.get(f"pinball_{np.format_float_positional(quantile)}")


CATALOG.families[r"pinball_(0\.\d+)"] = _create_pinball_metric
CATALOG.register(_create_pinball_metric(""), *quantile_metrics.METRICS)
CATALOG.families |= quantile_metrics.FAMILIES
