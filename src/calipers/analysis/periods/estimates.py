"""Metrics on ranges of time, with intervals that allow for the autocorrelation along the whole timeline.

A period is usually too short for blocks of its own. Its interval is therefore that of its rows without regard to time,
widened by how much more the metric varies between blocks of the whole timeline than such intervals explain.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calipers.analysis.dependence import get_inferred_unit
from calipers.analysis.folds import FOLD_VARIANCE_INFLATION
from calipers.analysis.losses import get_primary_losses
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.evaluator import MetricEvaluator
from calipers.core.group_evaluator import GroupEvaluator
from calipers.core.metric import Metric
from calipers.core.schema.base import Estimates
from calipers.inference.change_points import CellSeries, Change, NoiseModel, find_changes, fit_changes, fit_noise_model
from calipers.inference.differences import Measurement
from calipers.partitioned.operations import map_concurrently, map_elementwise, sum_by_code
from calipers.results import Estimate
from calipers.statistics.blocks import Blocks, assign_random_blocks
from calipers.statistics.groups import GroupAssignment
from calipers.statistics.resampled import RESAMPLED

_MIN_DESIGN_EFFECT = 1.5  # an estimate from a few dozen blocks is under this for most independent rows
_MIN_BLOCK_ROWS = 50
_NOISE_ALPHA = 0.02  # of the changes that are removed from a metric before its noise is measured


def widen_estimate(estimate: Estimate, factor: float, bounds: tuple[float, float]) -> Estimate:
    """Return `estimate` with its margins multiplied by `factor`, on the logit or log scale that `bounds` call for."""
    if factor <= 1 or math.isnan(estimate.low):
        return estimate
    (minimum, maximum), value, limits = bounds, estimate.value, np.array([estimate.low, estimate.high])
    with np.errstate(all="ignore"):
        lower = ((limits - minimum) / (value - minimum)) ** factor * (value - minimum)
        upper = ((maximum - limits) / (maximum - value)) ** factor * (maximum - value)
        if math.isfinite(minimum) and math.isfinite(maximum):
            widened = minimum + (maximum - minimum) * lower / (lower + upper)
        else:
            widened = minimum + lower if math.isfinite(minimum) else maximum - upper
    linear = np.clip(value + factor * (limits - value), minimum, maximum)
    low, high = np.where(np.isfinite(widened), widened, linear).tolist()
    method = f"{estimate.method}, widened for autocorrelation"
    return replace(estimate, low=min(low, estimate.low), high=max(high, estimate.high), method=method)


def _pool_variances(measurements: Sequence[Measurement], weights: Array) -> float:
    """Return the variance of a metric on all rows that follows from its `measurements` on parts with `weights`."""
    variances = np.array(
        [math.nan if entry.jackknife is None else entry.jackknife.entries[entry.entry][1] for entry in measurements]
    )
    is_known = np.isfinite(variances)
    shares = weights[is_known] / weights.sum()
    return float(shares**2 @ variances[is_known] / shares.sum()) if shares.any() else math.nan


@dataclass(frozen=True)
class TimeEvaluator:
    """The rows of `evaluation` in `cells`, which are consecutive ranges of time."""

    evaluation: Evaluation
    cells: GroupAssignment

    @cached_property
    def _has_time_units(self) -> bool:
        """Whether the units of the evaluation are blocks of time, because its errors are autocorrelated."""
        evaluation = self.evaluation
        is_entity = evaluation.settings.unit is not None or get_inferred_unit(evaluation.dataset) is not None
        return evaluation.rows.unit is not None and not is_entity

    @cached_property
    def _unordered_evaluator(self) -> MetricEvaluator:
        """An evaluator that keeps the units of entities, and ignores time."""
        evaluation, rows = self.evaluation, self.evaluation.rows
        inflation = 1 if evaluation.dataset.folds is None else FOLD_VARIANCE_INFLATION
        if self._has_time_units:
            rows = rows.replace(unit=None)
        blocks = assign_random_blocks(rows, evaluation.settings.seed)
        return MetricEvaluator(rows, blocks, evaluation.evaluator.confidence, variance_inflation=inflation)

    @cached_property
    def _cell_evaluator(self) -> MetricEvaluator:
        """An evaluator whose blocks are the cells."""
        evaluator = self._unordered_evaluator
        return MetricEvaluator(evaluator.rows, Blocks(self.cells.codes, self.cells.count), evaluator.confidence)

    @cached_property
    def cell_shares(self) -> Array:
        return self._cell_evaluator.block_weights / self._cell_evaluator.block_weights.sum()

    @cached_property
    def cell_blocks(self) -> Array:
        """The block of each cell, in a series of all cells."""
        return CellSeries(self.cell_shares, self.cell_shares).assign_blocks()

    @cached_property
    def _block_estimates(self) -> list[Estimates] | None:
        """The metrics in each block, or None if the blocks are too small for metrics of their own."""
        blocks = self.cells.merge_groups(self.cell_blocks, int(self.cell_blocks[-1]) + 1)
        if np.median(blocks.sizes) < _MIN_BLOCK_ROWS:
            return None
        return GroupEvaluator(self._unordered_evaluator, [blocks]).compute_point_estimates(self.evaluation.metrics)

    def _compute_influences(self, metric: Metric) -> Array | None:
        """Return each cell's contribution to `metric` on all rows, or None if the metric has no jackknife."""
        result = None if metric.statistic is RESAMPLED else self._cell_evaluator.compute_jackknife(metric)
        if result is None or not np.isfinite(result.jackknife_deltas).all() or not result.data_variance > 0:
            return None
        return result.jackknife_deltas * (self.cell_shares - 1)

    def compute_series(self, metric: Metric) -> CellSeries | None:
        """Return the series of `metric`: its own value in each block where it has one, and its influences within those.

        Influences alone can miss a change. Calibrated scores contribute about the same to the average precision of all
        rows at any share of positives, although their own average precision follows that share.
        """
        sums, shares, blocks = self._compute_influences(metric), self.cell_shares, self.cell_blocks
        values = np.array([estimates[metric.name].value for estimates in self._block_estimates or ()])
        if np.isfinite(values).sum() <= len(values) / 2:
            return None if sums is None else CellSeries(sums, shares)
        sums = np.zeros(len(shares)) if sums is None else sums
        offsets = values - np.nanmean(values) - np.bincount(blocks, sums) / np.bincount(blocks, shares)
        return CellSeries(sums + shares * np.nan_to_num(offsets)[blocks], shares)

    def compute_loss_series(self) -> CellSeries:
        """Return each cell's contribution to the mean of the loss that is closest to the primary metric."""
        losses, weight = get_primary_losses(self.evaluation).values, self.evaluation.rows.weight
        weighted = losses if weight is None else map_elementwise(np.multiply, losses, weight)
        sums = sum_by_code(self.cells.codes, weighted, self.cells.count)
        return CellSeries(sums / self._cell_evaluator.block_weights.sum(), self.cell_shares)

    def measure_groups(self, groups: GroupAssignment, metrics: Sequence[Metric]) -> dict[Metric, list[Measurement]]:
        """Return `metrics` in each of `groups`, with intervals that ignore time."""
        return GroupEvaluator(self._unordered_evaluator, [groups]).measure_metrics(metrics)

    def _fit_noise(
        self, metric: Metric, measurements: Sequence[Measurement], sizes: Array, changes: Sequence[Change] | None
    ) -> NoiseModel | None:
        """Return the noise of `metric` over time, in units of the variance of `measurements`, if it exceeds that."""
        if self.evaluation.settings.assumes_independent_rows or not (series := self.compute_series(metric)):
            return None
        explained, overall = _pool_variances(measurements, sizes), self.evaluation.evaluator.compute_jackknife(metric)
        # Across a large change, the series of a nonlinear metric is on the scale of all rows and not of the parts.
        reference = max(explained, float(overall.variance) if overall else 0)

        def fit_excess_noise(changes: Sequence[Change]) -> NoiseModel | None:
            if (noise := fit_noise_model(series, changes)) is None or not explained > 0:
                return None
            is_excessive = self._has_time_units or noise.compute_variance(0) >= _MIN_DESIGN_EFFECT * reference
            return noise._replace(variance=noise.variance / explained) if is_excessive else None

        if changes is not None:
            return fit_excess_noise(changes)
        # The searches run only if the series is noisy without them.
        is_noisy = fit_excess_noise([]) and fit_excess_noise(fit_changes(series))
        return fit_excess_noise(find_changes(series, _NOISE_ALPHA)) if is_noisy else None

    def has_only_sampling_noise(
        self, metric: Metric, measurements: Sequence[Measurement], sizes: Array, changes: Sequence[Change]
    ) -> bool:
        """Return whether `metric` is known to vary between its `changes` only as the sampling of rows explains."""
        is_measurable = self.compute_series(metric) is not None and _pool_variances(measurements, sizes) > 0
        return is_measurable and self._fit_noise(metric, measurements, sizes, changes) is None

    def widen_measurements(
        self, metric: Metric, measurements: Sequence[Measurement], sizes: Array, changes: Sequence[Change] | None = None
    ) -> list[Estimate]:
        """Return the estimates of `measurements`, which are on ranges of time with `sizes` rows, widened as needed.

        `changes` are those of `metric`, which do not count as noise. By default they are searched for.
        """
        estimates = [measurement.estimate for measurement in measurements]
        if (noise := self._fit_noise(metric, measurements, sizes, changes)) is None:
            return estimates
        t_ratio = noise.compute_t_ratio(self.evaluation.evaluator.confidence)
        return [
            widen_estimate(estimate, t_ratio * math.sqrt(noise.compute_variance(share)), metric.range)
            for estimate, share in zip(estimates, sizes / sizes.sum(), strict=True)
        ]

    def estimate_periods(self, periods: GroupAssignment, metrics: Sequence[Metric]) -> list[dict[str, Estimate]]:
        """Return the estimates of `metrics` in each of `periods`."""
        # Both are requested before the metrics run concurrently, so that each is computed once.
        measurements, _ = self.measure_groups(periods, metrics), self._block_estimates
        columns = map_concurrently(
            lambda metric: self.widen_measurements(metric, measurements[metric], periods.sizes),
            metrics,
            self.evaluation.rows,
        )
        return [dict(zip((metric.name for metric in metrics), row, strict=True)) for row in zip(*columns, strict=True)]
