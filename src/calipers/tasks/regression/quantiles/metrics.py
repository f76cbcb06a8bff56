"""The metrics of prediction intervals and quantiles."""

from functools import cache

import numpy as np

from calipers.arrays import Array
from calipers.core.metric import LOSS_RANGE, UNBOUNDED_RANGE, Metric, declare_metric, is_never_reported
from calipers.data.quantile_levels import (
    format_percentage,
    get_bound_levels,
    list_interval_levels,
    round_level,
    select_nearest_levels,
)
from calipers.errors import UndefinedMetricError
from calipers.kernels.jit import compile_kernel, record_steps
from calipers.statistics.base import Means, Statistic, make_mean_statistic
from calipers.tasks.regression.rows import RegressionRows

TASKS = frozenset({"regression", "forecast"})
INPUT_KIND = "quantiles"
_TRAITS = {"input_kind": INPUT_KIND, "is_default": is_never_reported}  # `list_interval_metrics` selects them
_MAX_REPORTED_PINBALL_COUNT = 9
_PERCENTAGE_PATTERN = r"([1-9]\d?(?:\.\d{0,5}[1-9])?)"


def get_quantile_matrix(rows: RegressionRows) -> Array:
    if rows.quantiles is None:
        raise UndefinedMetricError("there are no bounds or quantiles", option="quantiles")
    return rows.quantiles


def get_quantile(rows: RegressionRows, level: float) -> Array:
    """Return each row's predicted quantile at `level`. Raises `UndefinedMetricError` if the model has none."""
    quantiles = get_quantile_matrix(rows)
    if level not in rows.quantile_levels:
        raise UndefinedMetricError(f"the model does not give the {level:g} quantile")
    return quantiles[:, rows.quantile_levels.index(level)]


def get_bounds(rows: RegressionRows, interval_level: float) -> tuple[Array, Array]:
    lower_level, upper_level = get_bound_levels(interval_level)
    return get_quantile(rows, lower_level), get_quantile(rows, upper_level)


@compile_kernel
def _score_quantiles(truth: Array, quantiles: Array, levels: Array, losses: Array, is_crossed: Array) -> None:
    """Write twice each row's mean pinball loss to `losses`, and whether its quantiles decrease to `is_crossed`."""
    level_count = len(levels)
    for row in range(len(truth)):
        total, previous, has_decrease = 0.0, -np.inf, False
        for index in range(level_count):
            quantile = quantiles[row, index]
            residual = truth[row] - quantile
            total += residual * levels[index] - min(residual, 0.0)
            has_decrease |= quantile < previous
            previous = quantile
        losses[row] = total * (2 / level_count)
        is_crossed[row] = has_decrease


def compute_wis_terms(rows: RegressionRows) -> list[Array]:
    """Return the weighted interval score of each row, and a mask of the rows with crossed quantiles."""
    quantiles, terms = get_quantile_matrix(rows), [np.empty(len(rows)), np.empty(len(rows), bool)]
    record_steps(quantiles.size)
    _score_quantiles(np.ascontiguousarray(rows.truth[:, 0]), quantiles, np.array(rows.quantile_levels), *terms)
    return terms


def compute_wis_losses(rows: RegressionRows) -> Array:
    return compute_wis_terms(rows)[0]


def _compute_part_terms(rows: RegressionRows) -> list[Array]:
    """Return the dispersion, overprediction and underprediction of each row, which sum to its score."""
    quantiles, levels = get_quantile_matrix(rows), np.array(rows.quantile_levels)
    pair_count = len(list_interval_levels(rows.quantile_levels))
    if 2 * pair_count != (levels != 0.5).sum():
        raise UndefinedMetricError("the quantile levels are not symmetric around 0.5")
    excess, scale = quantiles - rows.truth, 2 / len(levels)
    lower_weights = (levels < 0.5) + (levels == 0.5) / 2
    widths = quantiles[:, ::-1][:, :pair_count] - quantiles[:, :pair_count]
    return [
        np.einsum("ik,k->i", values, scale * weights)
        for values, weights in (
            (widths, levels[:pair_count]),
            (np.maximum(excess, 0), lower_weights),
            (np.maximum(-excess, 0), 1 - lower_weights),
        )
    ]


WIS_STATISTIC: Statistic[RegressionRows, Means] = make_mean_statistic(compute_wis_terms)
_PARTS_STATISTIC: Statistic[RegressionRows, Means] = make_mean_statistic(_compute_part_terms)


def wis(means: Means) -> Array:
    """The weighted interval score: twice the mean pinball loss over the levels. It rewards sharp, calibrated bounds."""
    return means[0]


def wis_dispersion(means: Means) -> Array:
    """The part of the weighted interval score that is due to the width of the intervals."""
    return means[0]


def wis_overprediction(means: Means) -> Array:
    """The part of the weighted interval score that is due to true values below the lower bounds or the median."""
    return means[1]


def wis_underprediction(means: Means) -> Array:
    """The part of the weighted interval score that is due to true values above the upper bounds or the median."""
    return means[2]


WIS = declare_metric(wis, "WIS", TASKS, WIS_STATISTIC, direction=-1, range=LOSS_RANGE, **_TRAITS)
# One part can improve while the score gets worse, so none has a direction. Crossed bounds have a negative width.
WIS_PARTS = [
    declare_metric(formula, title, TASKS, _PARTS_STATISTIC, direction=0, range=value_range, **_TRAITS)
    for formula, title, value_range in (
        (wis_dispersion, "WIS: dispersion", UNBOUNDED_RANGE),
        (wis_overprediction, "WIS: overprediction", LOSS_RANGE),
        (wis_underprediction, "WIS: underprediction", LOSS_RANGE),
    )
]


def _get_first_mean(means: Means) -> Array:
    return means[0]


def _declare_proportion(name: str, title: str, description: str, lower_level: float, upper_level: float) -> Metric:
    """Return the share of true values between two quantiles, both included. The level 0 is no lower bound."""

    def compute_terms(rows: RegressionRows) -> list[Array]:
        truth = rows.truth[:, 0]
        lower = get_quantile(rows, lower_level) if lower_level else -np.inf
        return [(lower <= truth) & (truth <= get_quantile(rows, upper_level))]

    statistic = make_mean_statistic(compute_terms, lambda rows: [[0.0], [1.0]])
    traits = {"name": name, "description": description, "trials": lambda means: means.weight, **_TRAITS}
    return declare_metric(_get_first_mean, title, TASKS, statistic, direction=0, **traits)


@cache
def get_coverage_metric(level: float) -> Metric:
    percentage = format_percentage(level)
    description = f"The share of true values within the {percentage}% interval, bounds included. Nominally {level:g}."
    title = f"Coverage at {percentage}%"
    return _declare_proportion(f"coverage_{percentage}", title, description, *get_bound_levels(level))


@cache
def get_share_below_metric(level: float) -> Metric:
    description = f"The share of true values at or under the {level:g} quantile."
    return _declare_proportion(f"share_below_{level:g}", f"Share below {level:g}", description, 0, level)


@cache
def get_width_metric(level: float) -> Metric:
    percentage = format_percentage(level)
    return declare_metric(
        _get_first_mean,
        f"Interval width at {percentage}%",
        TASKS,
        make_mean_statistic(lambda rows: [np.subtract(*get_bounds(rows, level)[::-1])]),
        name=f"interval_width_{percentage}",
        description=f"The mean width of the {percentage}% interval. Narrower is better only at equal coverage.",
        direction=0,
        range=UNBOUNDED_RANGE,
        **_TRAITS,
    )


METRICS = (WIS, *WIS_PARTS, get_coverage_metric(0.8), get_width_metric(0.8))
FAMILIES = {
    f"coverage_{_PERCENTAGE_PATTERN}": lambda digits: get_coverage_metric(round_level(float(digits) / 100)),
    f"interval_width_{_PERCENTAGE_PATTERN}": lambda digits: get_width_metric(round_level(float(digits) / 100)),
}


def list_interval_metrics(rows: RegressionRows) -> list[str]:
    """Return the names of the metrics that a report on `rows` has because of their quantiles."""
    if not (levels := rows.quantile_levels):
        return []
    interval_levels = list_interval_levels(levels)
    metrics = [WIS, *WIS_PARTS, *map(get_coverage_metric, interval_levels), *map(get_width_metric, interval_levels)]
    pinball_levels = levels if len(levels) <= _MAX_REPORTED_PINBALL_COUNT else ()
    return [*(metric.name for metric in metrics), *(f"pinball_{np.format_float_positional(q)}" for q in pinball_levels)]


def select_main_levels(quantile_levels: tuple[float, ...]) -> list[float]:
    """Return the levels of up to three intervals that represent a model, the most representative first."""
    return select_nearest_levels(list_interval_levels(quantile_levels), (0.89, 0.5, 0.96))


def list_interval_headlines(rows: RegressionRows) -> list[str]:
    """Return the names of those of `list_interval_metrics` that a summary and the slice tables show."""
    if not rows.quantile_levels:
        return []
    levels = select_main_levels(rows.quantile_levels)[:1]
    return [metric.name for metric in (WIS, *map(get_coverage_metric, levels), *map(get_width_metric, levels))]
