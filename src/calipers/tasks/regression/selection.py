"""The primary metric of the regression task."""

import numpy as np

from calipers.arrays import Array
from calipers.core.metric import Metric
from calipers.partitioned.operations import compute_mean, map_reduce, sample_rows
from calipers.settings import Settings
from calipers.tasks.regression.metrics import CATALOG, get_pinball_metric
from calipers.tasks.regression.rows import RegressionRows

_SAMPLE_ROW_COUNT = 20_000


def _sum_even_powers(values: Array, mean: Array) -> Array:
    squared_deviations = (values - mean) ** 2
    return np.array([squared_deviations.sum(), (squared_deviations**2).sum()])


def _select_metric_name(rows: RegressionRows) -> tuple[str, str]:
    """Return the name of the primary metric and the reason for it. A kurtosis over 9 marks extreme values."""
    if len(rows.targets) > 1:
        return "r2", "it has no units, so every target counts equally"
    second_moment, fourth_moment = map_reduce(_sum_even_powers, rows.truth, compute_mean(rows.truth)) / len(rows)
    if fourth_moment > 9 * second_moment**2:
        sample = sample_rows(rows.truth, _SAMPLE_ROW_COUNT)
        if 2 * np.unique_counts(sample).counts.max() >= len(sample):
            return "rmse", "one value is half or more of the truth, and MAE would favour always predicting it"
        return "mae", "the target has extreme values, which would dominate a squared error"
    return "rmse", "it is in the target's units, and the target has no extreme values to dominate it"


def select_primary_metric(rows: RegressionRows, settings: Settings) -> tuple[Metric, str]:
    if rows.point_source != "prediction":
        return CATALOG.get("wis"), "the model gives bounds or quantiles, and no separate point prediction"
    if settings.quantile:
        return get_pinball_metric(settings.quantile), "the model predicts this quantile"
    name, reason = _select_metric_name(rows)
    return CATALOG.get(name), reason
