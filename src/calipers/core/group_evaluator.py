"""Compute metrics on many groups of an evaluator's rows at once, and on the complement of each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from calipers.arrays import Array, sample_indices
from calipers.core.evaluator import MAX_GATHERED_ROWS, MetricEvaluator, join_notes
from calipers.core.metric import Metric
from calipers.core.schema.base import Estimates
from calipers.inference.differences import Measurement, subtract_measurements
from calipers.partitioned.coroutines import compute_once
from calipers.partitioned.operations import (
    call_concurrently,
    is_partitioned,
    map_concurrently,
    map_partitions,
    persist_partitions,
    take_rows,
)
from calipers.results import Estimate
from calipers.statistics.base import AdditiveStatistic, BatchStatistic
from calipers.statistics.blocks import MAX_BLOCKS, MIN_BLOCKS, count_units
from calipers.statistics.groups import GroupAssignment, GroupBatch

# Groups are computed in batches, so that memory does not grow with their number.
_MAX_BATCH_GROUPS = 256
_MAX_BATCH_CELLS = 1 << 19  # groups times blocks times `statistic_width`
# Complements share bins that follow all the rows. Beyond this proportion, a group's complement is a group of its own.
_MAX_GROUP_PROPORTION = 0.75
# A statistic without a batch axis reads each complement. Beyond this many rows in total, it reads a sample of each.
_MAX_COMPLEMENT_ROWS = 1_000_000
_MIN_COMPLEMENT_SAMPLE_SIZE = 2_000

_EMPTY_ESTIMATE = Estimate(np.nan, note=Metric.undefined_reason)

type _ComputeEntries[T] = Callable[[MetricEvaluator, Metric], list[T]]


def _is_batched(metric: Metric) -> bool:
    return isinstance(metric.statistic, AdditiveStatistic if metric.remark else BatchStatistic) and not metric.max_rows


def _split_into_batches(assignments: Sequence[GroupAssignment], max_groups: int) -> Iterator[list[GroupAssignment]]:
    """Yield the groups of `assignments` in order, at most `max_groups` at a time."""
    batch: list[GroupAssignment] = []
    for assignment in assignments:
        for start in range(0, assignment.count, max_groups):
            groups = np.arange(start, min(start + max_groups, assignment.count))
            if sum(part.count for part in batch) + len(groups) > max_groups:
                yield batch
                batch = []
            batch.append(assignment if len(groups) == assignment.count else assignment.select_groups(groups))
    if batch:
        yield batch


def _find_rows(codes: Array, compare: np.ufunc, group: int) -> Array:
    """Return the indices at which `compare(codes, group)` holds, within each partition."""
    return persist_partitions(map_partitions(lambda values: np.flatnonzero(compare(values, group)), codes))


class GroupEvaluator:
    """The groups of `assignments`, in order, within the rows of `evaluator`. Every result has an entry for each group.

    A group's estimate is that of an evaluator of its rows. Where blocks have several units, groups get `MIN_BLOCKS`.
    """

    def __init__(self, evaluator: MetricEvaluator, assignments: Sequence[GroupAssignment]) -> None:
        self._evaluator, self._assignments = evaluator, assignments
        self.row_counts = GroupBatch(assignments).row_counts

    @cached_property
    def _parent(self) -> MetricEvaluator:
        """An evaluator of all the rows, with the blocks of the groups."""
        parent = self._evaluator
        blocks = parent.blocks.merge_adjacent(
            parent.blocks.count // MIN_BLOCKS if count_units(parent.rows) > MAX_BLOCKS else 1
        )
        return MetricEvaluator(parent.rows, blocks, parent.confidence, parent.is_baseline, parent.variance_inflation)

    def _iterate_batch_evaluators(
        self, assignments: Sequence[GroupAssignment], has_complements: bool
    ) -> Iterator[MetricEvaluator]:
        parent = self._parent
        cells_per_group = parent.blocks.count * parent.rows.statistic_width * (1 + has_complements)
        for batch in _split_into_batches(
            assignments, min(_MAX_BATCH_GROUPS, max(1, _MAX_BATCH_CELLS // cells_per_group))
        ):
            # The copy of the rows has its own cache, which is freed with the batch.
            yield MetricEvaluator(
                parent.rows.replace(),
                parent.blocks,
                parent.confidence,
                parent.is_baseline,
                parent.variance_inflation,
                GroupBatch(batch, has_complements),
            )

    def _iterate_row_indices(self) -> Iterator[Array]:
        """Yield the indices of each group's rows."""
        for assignment in self._assignments:
            if is_partitioned(assignment.codes):
                yield from (_find_rows(assignment.codes, np.equal, group) for group in range(assignment.count))
            else:
                yield from assignment.split_row_indices()

    def _compute_entries[T](
        self, metrics: Sequence[Metric], compute: _ComputeEntries[T], wrap: Callable[[Estimate], T]
    ) -> dict[Metric, list[T]]:
        """Return `compute` of each of `metrics` for every group. `wrap` converts the estimate of an empty group."""
        entries: dict[Metric, list[T]] = {metric: [] for metric in metrics}
        batched, unbatched = ([metric for metric in entries if _is_batched(metric) == flag] for flag in (True, False))
        rows = self._evaluator.rows

        def compute_group(group: tuple[Array, int]) -> list[list[T]]:
            row_indices, row_count = group
            if not row_count:
                return [[wrap(_EMPTY_ESTIMATE)] for _ in unbatched]
            return map_concurrently(partial(compute, self._parent.take(row_indices)), unbatched, rows)

        def compute_batches() -> list[list[list[T]]]:
            evaluators = self._iterate_batch_evaluators(self._assignments, False) if batched else ()
            return [map_concurrently(partial(compute, evaluator), batched, rows) for evaluator in evaluators]

        groups = zip(self._iterate_row_indices(), self.row_counts, strict=True) if unbatched else ()
        results = call_concurrently(rows, compute_batches, partial(map_concurrently, compute_group, groups, rows))
        for selected_metrics, parts in zip((batched, unbatched), results, strict=True):
            for index, metric in enumerate(selected_metrics):
                entries[metric] = [entry for part in parts for entry in part[index]]
        return entries

    def _list_by_group(self, estimates: dict[Metric, list[Estimate]]) -> list[Estimates]:
        return [
            {metric.name: values[group] for metric, values in estimates.items()}
            for group in range(len(self.row_counts))
        ]

    def estimate_metrics(self, metrics: Sequence[Metric]) -> list[Estimates]:
        """Return each group's estimates of the scalar `metrics`."""
        return self._list_by_group(
            self._compute_entries(metrics, MetricEvaluator.estimate_vector, lambda estimate: estimate)
        )

    def compute_point_estimates(self, metrics: Sequence[Metric]) -> list[Estimates]:
        """Return `estimate_metrics` without computing intervals."""
        return self._list_by_group(
            self._compute_entries(metrics, MetricEvaluator.compute_point_estimates, lambda estimate: estimate)
        )

    def measure_metrics(self, metrics: Sequence[Metric]) -> dict[Metric, list[Measurement]]:
        """Return each metric's measurement in every group. `subtract_measurements` takes any two."""
        return self._compute_entries(metrics, MetricEvaluator.measure_metric, Measurement)

    def _iterate_groups(self) -> Iterator[tuple[GroupAssignment, int]]:
        return ((assignment, group) for assignment in self._assignments for group in range(assignment.count))

    def _measure_batches_with_complements(
        self, metrics: Sequence[Metric]
    ) -> dict[Metric, list[tuple[Measurement, Measurement]]]:
        row_count, group_count = len(self._parent.rows), len(self.row_counts)
        large_complements = {
            index: assignment.select_complement(group, row_count)
            for index, (assignment, group) in enumerate(self._iterate_groups())
            if _MAX_GROUP_PROPORTION * row_count < self.row_counts[index] < row_count
        }
        pairs: dict[Metric, list[tuple[Measurement, Measurement]]] = {metric: [] for metric in metrics}
        for evaluator in (
            self._iterate_batch_evaluators([*self._assignments, *large_complements.values()], True) if metrics else ()
        ):
            results = map_concurrently(evaluator.measure_metric, pairs, evaluator.rows)
            for metric_pairs, measurements in zip(pairs.values(), results, strict=True):
                metric_pairs += zip(measurements, measurements[len(measurements) // 2 :], strict=False)
        for metric_pairs in pairs.values():
            for index, (complement, _) in zip(large_complements, metric_pairs[group_count:], strict=True):
                metric_pairs[index] = metric_pairs[index][0], complement
            del metric_pairs[group_count:]
        return pairs

    def _subtract_complements(
        self, measurements: dict[Metric, list[Measurement]], max_size: int
    ) -> dict[Metric, list[Estimate]]:
        """Return `measurements` minus those of each complement, or of its part in a sample beyond `max_size` rows."""
        parent, row_count = self._parent, len(self._parent.rows)
        indices = sample_indices(row_count, min(max_size, MAX_GATHERED_ROWS), parent.blocks.seed)
        samples: dict[object, object] = {}

        def take_complement(assignment: GroupAssignment, group: int) -> MetricEvaluator | None:
            if 0 < row_count - assignment.sizes[group] <= max_size:
                return parent.take(_find_rows(assignment.codes, np.not_equal, group))
            sample, sampled_codes = call_concurrently(
                parent.rows,
                partial(compute_once, samples, "rows", partial(parent.take, indices)),
                partial(compute_once, samples, id(assignment), partial(take_rows, assignment.codes, indices)),
            )
            sampled_rows = _find_rows(sampled_codes, np.not_equal, group)
            return sample.take(sampled_rows) if len(sampled_rows) else None

        def subtract_complement(entry: tuple[int, tuple[GroupAssignment, int]]) -> list[Estimate]:
            index, complement = entry[0], take_complement(*entry[1])

            def subtract_metric(metric: Metric) -> Estimate:
                subtrahends = complement.measure_metric(metric) if complement else [Measurement(_EMPTY_ESTIMATE)]
                (difference,) = subtract_measurements([measurements[metric][index]], subtrahends)
                if complement is None or row_count - self.row_counts[index] <= max_size:
                    return difference
                note = f"against a random {len(complement.rows):,} of the other rows"
                return replace(difference, note=join_notes(note, difference.note))

            return map_concurrently(subtract_metric, measurements, parent.rows)

        by_group = map_concurrently(subtract_complement, enumerate(self._iterate_groups()), parent.rows)
        return {metric: [differences[index] for differences in by_group] for index, metric in enumerate(measurements)}

    def compare_with_complements(self, metrics: Sequence[Metric]) -> list[tuple[Estimates, Estimates]]:
        """Return each group's estimates of the scalar `metrics`, and their differences from those of its complement."""
        if not self.row_counts:
            return []
        measurements, batched_pairs = call_concurrently(
            self._evaluator.rows,
            partial(self.measure_metrics, [metric for metric in metrics if not _is_batched(metric)]),
            partial(self._measure_batches_with_complements, list(filter(_is_batched, metrics))),
        )
        differences: dict[Metric, list[Estimate]] = {}
        sample_size = max(_MIN_COMPLEMENT_SAMPLE_SIZE, _MAX_COMPLEMENT_ROWS // len(self.row_counts))
        # A metric that always uses a sample is too slow for a larger one of every complement.
        for size, is_sampled in ((sample_size, False), (_MIN_COMPLEMENT_SAMPLE_SIZE, True)):
            if selected := {
                metric: values for metric, values in measurements.items() if bool(metric.max_rows) == is_sampled
            }:
                differences |= self._subtract_complements(selected, size)
        for metric, pairs in batched_pairs.items():
            measurements[metric] = [group for group, _ in pairs]
            differences[metric] = subtract_measurements(measurements[metric], [complement for _, complement in pairs])
        estimates = {metric: [measurement.estimate for measurement in measurements[metric]] for metric in metrics}
        differences = {metric: differences[metric] for metric in metrics}
        return list(zip(self._list_by_group(estimates), self._list_by_group(differences), strict=True))
