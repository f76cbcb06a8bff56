"""Detect forecasts that are dated one step late, and a bias that changes with the horizon."""

import numpy as np

from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.formatting import format_estimate, format_inline_title, format_number
from calipers.inference.paired import run_jackknife_test
from calipers.results import Finding, Gain
from calipers.tasks.forecast.baseline import get_point_metric
from calipers.tasks.forecast.keys import order_rows
from calipers.tasks.forecast.metrics import CATALOG
from calipers.tasks.forecast.rows import ForecastRows

_MIN_PAIR_COUNT = 30
_MAX_P = 0.001
_MAX_HORIZON_P = 0.005
_MIN_BIAS_CHANGE = 0.2  # as a share of the MAE


def check_lag(evaluation: Evaluation[ForecastRows]) -> list[Finding]:
    """Return a finding if the forecasts of each cutoff would be better one step earlier.

    Only forecasts from one known cutoff are paired: a later cutoff has seen more, so its forecast is always closer.
    """
    rows, metric = evaluation.rows, get_point_metric(evaluation)
    if rows.timeline.is_rolling:
        return []
    indices = np.arange(len(rows))[order_rows(rows.window, rows.step)]
    is_pair = (np.diff(rows.window[indices]) == 0) & (np.diff(rows.horizon[indices]) == 1)
    if is_pair.sum() < _MIN_PAIR_COUNT:
        return []
    dated = evaluation.evaluator.take(indices[:-1][is_pair])
    shifted = dated.make_paired_evaluator(dated.rows.replace(prediction=rows.prediction[indices[1:][is_pair]]))
    if (
        not metric.direction
        * (shifted.compute_point_estimate(metric).value - dated.compute_point_estimate(metric).value)
        > 0
    ):
        return []
    before, after = dated.compute_jackknife(metric), shifted.compute_jackknife(metric)
    if before is None or after is None:
        return []
    lower, higher = (before, after)[:: metric.direction]
    test = run_jackknife_test(lower, higher, dated.confidence)
    gain = test.difference
    # A trend with a bias also gains from the shift, so the forecasts' changes must follow the truth's too.
    if test.p_value is None or test.p_value > _MAX_P or not _follows_truth(rows, indices, is_pair):
        return []
    message = (
        f"The forecasts fit the truth of one step earlier better than that of their own time: "
        f"{format_inline_title(metric.title)} is {format_number(float(after.value))} against "
        f"{format_number(float(before.value))}, a gain of {format_estimate(gain)}."
    )
    remedy = "Check for an off-by-one error where the forecasts get their times, or in the model's lagged features."
    correction = Gain(
        metric.name,
        gain.value,
        gain.low,
        gain.high,
        "dating each forecast one step earlier",
        gain.value / abs(float(before.value)),
    )
    return [Finding("lagging_forecast", message, remedy, cause="time_shift", gain=correction)]


def _follows_truth(rows: ForecastRows, indices: Array, is_pair: Array) -> bool:
    """Return whether the changes of the forecasts correlate more with the truth's previous changes than its current."""
    is_triple = is_pair[1:] & is_pair[:-1]
    truth_signs, forecast_signs = (np.sign(np.diff(values[indices, 0])) for values in (rows.truth, rows.prediction))
    return bool((forecast_signs[1:] * (truth_signs[:-1] - truth_signs[1:]))[is_triple].sum() > np.sqrt(is_triple.sum()))


def check_horizon_bias(evaluation: Evaluation[ForecastRows]) -> list[Finding]:
    """Return a finding if the bias differs between the shorter and the longer half of the horizons."""
    evaluator, horizons, bias = evaluation.evaluator, evaluation.rows.horizon, CATALOG.get("bias")
    middle = min(int(np.median(horizons)), int(horizons.max()) - 1)
    halves = [np.flatnonzero(horizons <= middle), np.flatnonzero(horizons > middle)]
    if min(map(len, halves)) < _MIN_PAIR_COUNT:
        return []
    near, far = (evaluator.take(indices).compute_jackknife(bias) for indices in halves)
    if near is None or far is None:
        return []
    test = run_jackknife_test(near, far, evaluator.confidence)
    is_large = abs(test.difference.value) > _MIN_BIAS_CHANGE * evaluator.compute_metric(CATALOG.get("mae"))
    if test.p_value is None or test.p_value > _MAX_HORIZON_P or not is_large:
        return []
    message = (
        f"The bias is {format_number(float(near.value), signed=True)} up to horizon {middle} and "
        f"{format_number(float(far.value), signed=True)} beyond it, a change of "
        f"{format_estimate(test.difference, signed=True)}."
    )
    remedy = "Check the model's trend, which may be too steep or too flat."
    return [Finding("horizon_bias", message, remedy, columns=["horizon"], cause="trend")]
