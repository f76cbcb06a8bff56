"""Compute metrics on rows, with intervals. The evaluator is independent of any particular metric or task."""

import math
from collections.abc import Callable, Collection, Hashable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from calipers.arrays import Array, divide_or_nan, sample_indices
from calipers.core.metric import Metric
from calipers.data.rows import Rows
from calipers.errors import UndefinedMetricError
from calipers.inference.differences import Measurement, subtract_measurements
from calipers.inference.intervals import UNSTACKABLE_INTERVAL_METHODS, Bounds, JackknifeResult, stack_jackknife_results
from calipers.partitioned.coroutines import compute_once
from calipers.partitioned.operations import call_concurrently, map_concurrently, map_reduce
from calipers.results import Estimate
from calipers.statistics.base import AdditiveStatistic, BatchStatistic, Statistic
from calipers.statistics.blocks import Blocks, assign_random_blocks
from calipers.statistics.design_effect import compute_observation_weight, compute_observation_weights
from calipers.statistics.groups import Cells, GroupBatch

MAX_GATHERED_ROWS = 200_000  # of partitioned rows, for a statistic that needs them all in one array
_MIN_EFFECTIVE_UNITS = 1.5  # below this, one unit has nearly all the weight


def join_notes(*notes: str | None) -> str | None:
    return "; ".join(filter(None, notes)) or None


def _sum_block_weights(rows: Rows, cells: Cells) -> Array:
    def sum_weights(blocks: Blocks | None) -> Array:
        assert blocks is not None
        return blocks.sum_by_block(rows.weight)

    return cells.sum_by_cell(sum_weights)


class MetricEvaluator[R: Rows = Any]:
    """Rows with their blocks. Each statistic and each metric is computed on first use and cached.

    `is_baseline` marks predictions that are a function of the truth, such as a baseline's, which need no prior.
    `variance_inflation` multiplies every variance, for dependence between rows that the blocks do not capture.
    With `groups`, which only a `BatchStatistic` supports, every value is a vector over their batch axis.
    """

    def __init__(
        self,
        rows: R,
        blocks: Blocks,
        confidence: float,
        is_baseline: bool = False,
        variance_inflation: float = 1.0,
        groups: GroupBatch | None = None,
    ) -> None:
        self.rows, self.confidence, self.groups = rows, confidence, groups
        self.is_baseline, self.variance_inflation = is_baseline, variance_inflation
        if is_baseline:
            self.blocks = replace(blocks, observation_weight=0.0)
        elif groups is None:
            self.blocks = replace(blocks, observation_weight=compute_observation_weight(rows))
        else:
            weights = compute_observation_weights(rows, groups, blocks.observation_weight)
            self.blocks = replace(blocks, observation_weight=weights)
        self._cache: dict[Hashable, Any] = {}

    @classmethod
    def from_rows(cls, rows: R, confidence: float = 0.95, seed: int = 0) -> MetricEvaluator[R]:
        """Return an evaluator of `rows` with random blocks."""
        return cls(rows, assign_random_blocks(rows, seed), confidence)

    def take(self, indices: Array | slice) -> MetricEvaluator[R]:
        """Return an evaluator of the rows at `indices`, which keep their blocks."""
        rows, blocks = call_concurrently(
            self.rows, partial(self.rows.take, indices), partial(self.blocks.take, indices)
        )
        return MetricEvaluator(rows, blocks, self.confidence, self.is_baseline, self.variance_inflation)

    def make_paired_evaluator[Other: Rows](self, rows: Other, is_baseline: bool = False) -> MetricEvaluator[Other]:
        """Return an evaluator with the same blocks for `rows`, which have other predictions for the same examples."""
        return MetricEvaluator(rows, self.blocks, self.confidence, is_baseline, self.variance_inflation)

    def _get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        if key in self._cache:
            return self._cache[key]
        with np.errstate(all="ignore"):  # a non-finite result is reported as undefined
            return compute_once(self._cache, key, compute)

    def compute_value[V](self, statistic: Statistic[R, V]) -> V:
        def compute() -> V:
            if self.groups is None:
                return statistic.compute_value(self.rows)
            assert isinstance(statistic, BatchStatistic)
            return statistic.compute_value(self.rows, self.groups)

        return self._get_or_compute((statistic, "value"), compute)

    def compute_replicates[V](self, statistic: Statistic[R, V]) -> V:
        def compute() -> V:
            if self.groups is None:
                return statistic.compute_replicates(self.rows, self.blocks)
            assert isinstance(statistic, BatchStatistic)
            return statistic.compute_replicates(self.rows, self.blocks, self.groups)

        return self._get_or_compute((statistic, "replicates"), compute)

    @cached_property
    def block_weights(self) -> Array:
        return self._get_or_compute(
            "block_weights",  # concurrent callers share one request
            lambda: map_reduce(_sum_block_weights, self.rows.drop_payload(), Cells(self.blocks, self.groups)),
        )

    @cached_property
    def effective_block_count(self) -> Any:
        """The effective number of blocks, which is less than their count where their weights differ."""
        return divide_or_nan(self.block_weights.sum(0) ** 2, (self.block_weights**2).sum(0))[()]

    @property
    def is_unweighted_iid(self) -> bool:
        """Whether the rows are independent and have equal weights."""
        return self.rows.weight is None and self.rows.unit is None

    def compute_metric(self, metric: Metric) -> Array:
        """Return the point value of `metric`. Raises `UndefinedMetricError` if its statistic does not exist."""

        def apply_formula() -> Array:
            value = np.asarray(metric.formula(self.compute_value(metric.statistic)), np.float64)
            return np.where(np.isfinite(value), value.clip(*metric.range), np.nan)

        return self._get_or_compute((metric, "value"), apply_formula)

    def compute_jackknife(self, metric: Metric) -> JackknifeResult | None:
        """Return the value of `metric` with its deltas, or None if it has no interval on these rows."""
        try:
            return self._get_or_compute((metric, "jackknife"), lambda: self._compute_uncached_jackknife(metric))
        except UndefinedMetricError:
            return None

    def _compute_uncached_jackknife(self, metric: Metric) -> JackknifeResult | None:
        if isinstance(metric.interval, str) or self._get_row_limit(metric):
            return None
        statistic = metric.statistic
        prepare = partial(statistic.prepare_replicates, self.rows, self.blocks, self.groups)
        call_concurrently(
            self.rows, lambda: self._get_or_compute((statistic, "prepared"), prepare), lambda: self.block_weights
        )
        if np.isnan(self.compute_metric(metric)).all():
            return None
        statistic_value, statistic_replicates = self.compute_value(statistic), self.compute_replicates(statistic)
        replicates = np.asarray(metric.formula(statistic_replicates))
        jackknife_deltas, prior_deltas = statistic.compute_deltas(replicates, self.blocks)
        if self.variance_inflation != 1:
            scale = math.sqrt(self.variance_inflation)
            jackknife_deltas, prior_deltas = jackknife_deltas * scale, prior_deltas * scale
        trial_count = None
        if metric.trials and self.is_unweighted_iid:
            trial_count = metric.trials(statistic_value) / self.variance_inflation
        return JackknifeResult(
            value=self.compute_metric(metric),
            range=metric.range,
            replicates=replicates,
            jackknife_deltas=jackknife_deltas,
            prior_deltas=prior_deltas,
            effective_block_count=self.effective_block_count,
            trial_count=trial_count,
            statistic=statistic_value,
            statistic_replicates=statistic_replicates,
            variance_inflation=self.variance_inflation,
        )

    def _get_row_limit(self, metric: Metric) -> int | None:
        """Return the size of the sample that `metric` is estimated on, or None if it uses all rows."""
        if metric.max_rows:
            return metric.max_rows
        return MAX_GATHERED_ROWS if metric.statistic.requires_all_rows and self.rows.is_partitioned else None

    def _list_undefined_estimates(self, error: UndefinedMetricError) -> list[Estimate]:
        return [Estimate(math.nan, note=str(error))] * (1 if self.groups is None else self.groups.size)

    def compute_point_estimate(self, metric: Metric) -> Estimate:
        """Return the estimate of a scalar `metric` without computing its interval."""
        return self.compute_point_estimates(metric)[0]

    def compute_point_estimates(self, metric: Metric) -> list[Estimate]:
        """Return `estimate_vector` without computing intervals."""
        if self._get_row_limit(metric):
            return self.estimate_vector(metric)
        try:
            values = self.compute_metric(metric).ravel().tolist()
        except UndefinedMetricError as error:
            return self._list_undefined_estimates(error)
        return [Estimate(value, note=metric.undefined_reason if math.isnan(value) else None) for value in values]

    def estimate_metric(self, metric: Metric) -> Estimate:
        """Return the value of a scalar `metric` with its interval."""
        return self.estimate_vector(metric)[0]

    def estimate_metrics(self, metrics: Collection[Metric]) -> dict[str, Estimate]:
        """Return the estimates of scalar `metrics`, by name."""
        if self.rows.is_partitioned:  # requests their statistics together
            map_concurrently(self.estimate_vector, metrics, self.rows)
        self._precompute_bounds([metric for metric in metrics if (metric, "estimates") not in self._cache])
        return {metric.name: self.estimate_metric(metric) for metric in metrics}

    def _precompute_bounds(self, metrics: Collection[Metric]) -> None:
        """Cache the intervals of `metrics` in vectorised batches, each of which costs as much as one value."""
        batches: dict[Hashable, dict[Metric, JackknifeResult]] = {}
        for metric in metrics:
            result = None if metric.interval in UNSTACKABLE_INTERVAL_METHODS else self.compute_jackknife(metric)
            if result is not None and result.value.ndim == 0:
                batches.setdefault((metric.interval, result.stacking_key), {})[metric] = result
        for batch in batches.values():
            compute_interval = next(iter(batch)).interval
            assert not isinstance(compute_interval, str)
            with np.errstate(all="ignore"):
                lows, highs, method = compute_interval(stack_jackknife_results(list(batch.values())), self.confidence)
            for metric, low, high in zip(batch, lows, highs, strict=True):
                self._cache[metric, "bounds"] = Bounds(low, high, method)

    def estimate_vector(self, metric: Metric) -> list[Estimate]:
        """Return one estimate for each entry of the value of `metric`."""
        return self._get_or_compute((metric, "estimates"), lambda: self._compute_uncached_estimates(metric))

    def _estimate_on_sample(self, metric: Metric, sample_size: int) -> list[Estimate]:
        evaluator = self._get_or_compute(
            (sample_size, "sample"), lambda: self.take(sample_indices(len(self.rows), sample_size, self.blocks.seed))
        )
        note = f"from a random {sample_size:,} rows" if sample_size < len(self.rows) else None
        estimates = evaluator.estimate_vector(metric)
        return [replace(estimate, note=join_notes(note, estimate.note)) for estimate in estimates]

    def _compute_uncached_estimates(self, metric: Metric) -> list[Estimate]:
        if (row_limit := self._get_row_limit(metric)) and (len(self.rows) > row_limit or self.rows.is_partitioned):
            return self._estimate_on_sample(metric, row_limit)
        result = self.compute_jackknife(metric)
        try:
            values = self.compute_metric(metric).ravel().tolist()
        except UndefinedMetricError as error:
            return self._list_undefined_estimates(error)
        remarks = self._compute_remarks(metric, len(values))
        lows, highs, method = self._compute_bounds(metric, result, len(values))
        estimates = []
        for index, (value, low, high, remark) in enumerate(zip(values, lows, highs, remarks, strict=True)):
            if math.isnan(value):
                estimates.append(Estimate(value, note=metric.undefined_reason))
            elif low < high < math.inf:
                estimates.append(Estimate(value, min(low, value), max(high, value), method, remark))
            else:
                reason = str(metric.interval) if result is None else self._explain_missing_interval(result, index)
                estimates.append(Estimate(value, note=join_notes(remark, f"no interval: {reason}")))
        return estimates

    def _compute_remarks(self, metric: Metric, value_count: int) -> list[str | None]:
        if metric.remark is None:
            return [None] * value_count
        if self.groups is None:
            return [metric.remark(self.compute_value(metric.statistic))] * value_count
        statistic, groups = metric.statistic, self.groups
        assert isinstance(statistic, AdditiveStatistic)
        values = self._get_or_compute((statistic, "groups"), lambda: statistic.compute_group_values(self.rows, groups))
        # The terms of a group without rows are NaN.
        remarks = [
            metric.remark(value) if size else None for value, size in zip(values, groups.row_counts, strict=True)
        ]
        return remarks + [None] * (value_count - len(values))

    def _find_single_units(self, result: JackknifeResult) -> Array:
        has_single_unit = self.effective_block_count < _MIN_EFFECTIVE_UNITS if result.trial_count is None else False
        return np.zeros(result.value.shape, bool) | has_single_unit

    def _compute_bounds(
        self, metric: Metric, result: JackknifeResult | None, value_count: int
    ) -> tuple[list[float], list[float], str | None]:
        """Return the lower bounds, the upper bounds and their method. A bound that does not exist is NaN."""
        if result is not None and not isinstance(metric.interval, str):
            is_missing = self._find_single_units(result) | (self.is_baseline and ~(result.data_variance > 0))
            if not is_missing.all():
                bounds = self._cache.get((metric, "bounds")) or metric.interval(result, self.confidence)
                method = f"{bounds.method}, widened" if self.variance_inflation > 1 else bounds.method
                return np.where(is_missing, np.nan, bounds.low).ravel().tolist(), bounds.high.ravel().tolist(), method
        return [math.nan] * value_count, [math.nan] * value_count, None

    def _explain_missing_interval(self, result: JackknifeResult, index: int) -> str:
        if self._find_single_units(result).flat[index]:
            return "there is only one independent unit"
        if self.is_baseline and not result.data_variance.flat[index] > 0:
            return "it is the same in every sample"
        if math.isfinite(result.variance.flat[index]):
            return "the rows show no variation to measure it by"
        return "it rests on a single unit"

    def measure_metric(self, metric: Metric) -> list[Measurement]:
        """Return `estimate_vector` with the jackknife result behind each estimate."""
        estimates, result = self.estimate_vector(metric), self.compute_jackknife(metric)
        if result and self.groups:  # the result outlives the batch, whose statistic is large
            result = replace(result, statistic=None, statistic_replicates=None)
        return [Measurement(estimate, result, index) for index, estimate in enumerate(estimates)]

    def estimate_gain(self, other: MetricEvaluator, metric: Metric) -> Estimate:
        """Return `metric` on these rows minus `metric` on those of `other`. Shared blocks give their correlation."""
        measurements = map_concurrently(lambda evaluator: evaluator.measure_metric(metric), [self, other], self.rows)
        return subtract_measurements(*measurements)[0]
