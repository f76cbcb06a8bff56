"""The change points of the primary metric.

A change must pass two tests. The series of the metric must change by more than its autocorrelated noise explains, and
the metric's own intervals before and after must differ, which protects against skewed losses and rare classes. The
first test mistakes some large changes for autocorrelation. A change therefore also counts if it passes the second at a
much lower level, and leaves no more noise than the sampling of rows explains.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from calipers.analysis.periods.estimates import TimeEvaluator
from calipers.analysis.periods.grid import TimeGrid
from calipers.core.schema.periods import ChangePoint
from calipers.inference.change_points import MIN_BLOCK_COUNT, Change, find_changes, fit_changes
from calipers.inference.differences import estimate_difference, subtract_measurements
from calipers.inference.distributions import compute_normal_quantile, compute_normal_tail
from calipers.results import Estimate

MIN_TESTED_ROWS = 30
_MIN_SEGMENT_ROWS = 10
_ALPHA_FRACTION = 0.7  # the search for defects can also claim a drift
_NOISELESS_ALPHA_FRACTION = 0.01  # small, because weak dependence goes undetected
_MAX_SPLIT_COUNT = 40  # adjacent splits are so correlated that any number of them acts like this many


def _compute_p_value(difference: Estimate, confidence: float, cell_count: int) -> float:
    """Return the p-value that the interval of `difference` implies, corrected for the splits of `cell_count` cells."""
    margin = difference.value - difference.low if difference.value > 0 else difference.high - difference.value
    if not 0 < margin < math.inf:
        return 1.0
    z = abs(difference.value) / margin * compute_normal_quantile(confidence)
    return min(1.0, 2 * float(compute_normal_tail(z)) * min(cell_count - 1, _MAX_SPLIT_COUNT))


def has_estimable_noise(evaluator: TimeEvaluator) -> bool:
    """Return whether there are enough distinct times to measure how the metric varies over time."""
    return bool(evaluator.cell_blocks[-1] + 1 >= MIN_BLOCK_COUNT)


def _confirm_changes(
    evaluator: TimeEvaluator, grid: TimeGrid, changes: Sequence[Change], alpha: float
) -> list[ChangePoint]:
    """Return the `changes` across which the metric differs. The weakest is removed until all the others do."""
    if not changes:
        return []
    evaluation, cells = evaluator.evaluation, evaluator.cells
    metric, confidence = evaluation.primary_metric, evaluation.evaluator.confidence
    segment_codes = np.searchsorted([change.index for change in changes], np.arange(cells.count), "right")
    segments = cells.merge_groups(segment_codes, len(changes) + 1)
    measurements = evaluator.measure_groups(segments, [metric])[metric]
    differences = subtract_measurements(measurements[1:], measurements[:-1])
    row_p_values = np.array(
        [
            _compute_p_value(difference, confidence, cells.count) if min(sizes) >= _MIN_SEGMENT_ROWS else 1.0
            for difference, sizes in zip(differences, itertools.pairwise(segments.sizes), strict=True)
        ]
    )
    p_values = np.maximum(row_p_values, [change.p_value for change in changes])
    if evaluator.has_only_sampling_noise(metric, measurements, segments.sizes, changes):
        p_values = np.minimum(p_values, row_p_values / _NOISELESS_ALPHA_FRACTION)
    if p_values.max() > alpha:
        weakest = changes[np.lexsort([row_p_values, p_values])[-1]]
        return _confirm_changes(evaluator, grid, [change for change in changes if change is not weakest], alpha)
    estimates = evaluator.widen_measurements(metric, measurements, segments.sizes, changes)
    if estimates != [measurement.estimate for measurement in measurements]:
        differences = list(itertools.starmap(estimate_difference, itertools.pairwise(estimates)))
    return [
        ChangePoint(
            time=grid.format_start(change.index),
            metric=metric.name,
            difference=difference,
            p=float(p_value),
            before=before,
            after=after,
            gradual=change.is_gradual,
        )
        for change, difference, p_value, (before, after) in zip(
            changes, differences, p_values, itertools.pairwise(estimates), strict=True
        )
    ]


def find_change_points(evaluator: TimeEvaluator, grid: TimeGrid) -> list[ChangePoint] | None:
    """Return the changes of the primary metric among the cells of `grid`, or None if it cannot be tested."""
    evaluation = evaluator.evaluation
    overall = evaluation.evaluator.estimate_metric(evaluation.primary_metric)
    if evaluator.cells.count < 2 or len(evaluation.rows) < MIN_TESTED_ROWS or math.isnan(overall.low):
        return None
    alpha = _ALPHA_FRACTION * (1 - evaluation.evaluator.confidence)
    metric_series = evaluator.compute_series(evaluation.primary_metric)
    series = metric_series or evaluator.compute_loss_series()
    if evaluation.settings.assumes_independent_rows or not has_estimable_noise(evaluator):
        jackknife = evaluation.evaluator.compute_jackknife(evaluation.primary_metric) if metric_series else None
        candidates = find_changes(series, alpha, float(jackknife.variance) if jackknife else 0.0)
        return _confirm_changes(evaluator, grid, candidates, alpha)
    changes = _confirm_changes(evaluator, grid, find_changes(series, alpha), alpha)
    return changes or _confirm_changes(evaluator, grid, fit_changes(series), alpha)
