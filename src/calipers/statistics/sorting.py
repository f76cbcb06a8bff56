"""Order statistics and rank sums of values that are in memory or partitioned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import numpy as np
from numpy.typing import ArrayLike

from calipers.arrays import ROUNDING_TOLERANCE, Array
from calipers.kernels.ordering import compute_dense_ranks, sort_with_indices
from calipers.partitioned.operations import (
    Partitioned,
    copy_sizes,
    get_row_offset,
    is_partitioned,
    map_elementwise,
    map_partitions,
    map_reduce,
    persist_partitions,
    sum_over_partitions,
)
from calipers.statistics.ranges import SortedRun, SortedRuns, return_runs, shuffle_runs, sum_lower_ranges


@dataclass
class SortedValues:
    """Weighted values in ascending order. Each partition holds one range of them, with the totals of lower ranges."""

    score: Array
    weight: Array | None
    total_weight: float  # of all the ranges
    row_count: int  # of all the ranges
    repeat_counts: Array | None = None  # the number of rows that each value represents
    weight_offset: float = 0  # the total weight of the lower ranges
    row_offset: int = 0  # the row count of the lower ranges

    @property
    def is_partitioned(self) -> bool:
        return isinstance(self.score, Partitioned)

    def __len__(self) -> int:
        return len(self.score)

    @cached_property
    def _cumulative_weights(self) -> Array:
        assert self.weight is not None
        return np.concatenate([[0.0], np.cumsum(self.weight)])

    @property
    def local_cumulative_weights(self) -> Array | None:
        """The weight before each value of this range and after the last, or None if all weights are 1."""
        return None if self.weight is None else self._cumulative_weights

    def get_cumulative_weight(self, indices: Array) -> Array:
        """Return the total weight of the values before each of `indices`, including lower partitions."""
        local_weight = indices if self.weight is None else self._cumulative_weights[indices]
        return local_weight + self.weight_offset if self.weight_offset else local_weight

    @sum_over_partitions
    def sum_weight_at_or_above(self, thresholds: Array) -> Array:
        """Return the total weight of the rows whose score is at least each of `thresholds`."""
        end_weight = self.get_cumulative_weight(np.array(len(self)))
        return end_weight - self.get_cumulative_weight(np.searchsorted(self.score, thresholds)) + 0.0

    def _select_values(self, find_indices: Callable[[SortedValues], Array]) -> Array:
        """Return the value at each index from `find_indices`, in the lowest range where that index is in bounds."""

        def select_in_range(values: SortedValues) -> Array:
            indices = np.maximum(find_indices(values), 0)
            if not len(values):
                return np.full(indices.shape, np.inf)
            return np.where(indices < len(values), values.score.take(indices, mode="clip"), np.inf)

        return map_reduce(select_in_range, self, merge=np.minimum)

    def get_values_at_ranks(self, ranks: Array) -> Array:
        def find_indices(values: SortedValues) -> Array:
            local_ranks = ranks - values.row_offset
            if values.repeat_counts is None:
                return local_ranks
            return np.searchsorted(values.repeat_counts.cumsum(), local_ranks, "right")

        return self._select_values(find_indices)

    def get_values_at_weights(self, weights: Array) -> Array:
        """Return the first value at which the cumulative weight reaches each of `weights`."""

        def find_indices(values: SortedValues) -> Array:
            local_weights = np.minimum(weights, values.total_weight * (1 - ROUNDING_TOLERANCE)) - values.weight_offset
            if values.weight is None:
                return np.ceil(local_weights).astype(np.intp) - 1
            return np.searchsorted(values._cumulative_weights[1:], local_weights)

        return self._select_values(find_indices)

    def compute_quantile(self, level: ArrayLike) -> Array:
        """Return the weighted quantile at each `level`. Exactly between two values, it is their mean."""
        levels = np.add.outer([-ROUNDING_TOLERANCE, ROUNDING_TOLERANCE], level)
        return self.get_values_at_weights(levels * self.total_weight).mean(0)

    def sample_order_statistics(self, max_count: int) -> Array:
        """Return at most `max_count` values, at evenly spaced ranks and at denser ranks in both tails."""
        return self.get_values_at_ranks(sample_ranks(np.array(self.row_count), max_count)[: self.row_count])


def sample_ranks(row_counts: Array, rank_count: int) -> Array:
    """Return `rank_count` ranks for each of `row_counts`, on a new last axis: evenly spaced, and denser in both tails.

    A row count of at most `rank_count` gets every rank, followed by ranks that are out of bounds.
    """
    sizes = row_counts[..., None]
    tail = (np.maximum(sizes, 1) / 8) ** (np.arange(rank_count // 4) / (rank_count // 4 - 1)) - 1
    even = np.arange(rank_count // 2) * (sizes - 1) / (rank_count // 2 - 1)
    ranks = np.concatenate([tail, even, sizes - 1 - tail], -1).astype(np.intp)
    return np.where(sizes <= rank_count, np.arange(rank_count), ranks)


def make_sorted_values(score: Array, weight: Array | None) -> SortedValues:
    """Wrap `score`, which must already be in ascending order."""
    return SortedValues(score, weight, len(score) if weight is None else float(weight.sum()), len(score))


def sort_in_memory(values: Array, weight: Array | None) -> SortedValues:
    if weight is None:
        return make_sorted_values(np.sort(values), None)  # far faster than an argsort
    values, order = sort_with_indices(values)
    return make_sorted_values(values, weight.take(order))


def _convert_to_runs(groups: Sequence[SortedValues]) -> SortedRuns:
    """Return a run for each of `groups`. With weights, its payloads are the weight and the row count of each key."""
    runs = []
    for group in groups:
        payloads = None if group.weight is None else np.array([group.weight, np.ones(len(group))])
        runs.append(SortedRun(group.score, payloads).merge_ties())
    return runs


def _sum_runs(runs: SortedRuns) -> Array:
    """Return the total weight and the row count of each of `runs`."""
    totals = [[len(keys)] * 2 if payloads is None else payloads.sum(1)[[0, -1]] for keys, payloads in runs]
    return np.array(totals, np.float64)


def _convert_from_run(runs: SortedRuns, offsets: Array, run_index: int) -> SortedValues:
    keys, payloads = runs[run_index]
    weight, repeat_counts = (None, None) if payloads is None else (payloads[0], payloads[-1])
    return SortedValues(keys, weight, 0, 0, repeat_counts, float(offsets[run_index, 0]), int(offsets[run_index, 1]))


def sort_across_partitions(
    sort_partition: Callable[..., Sequence[SortedValues]],
    get_values: Callable[..., Array],
    data: object,
    *arguments: object,
) -> Sequence[SortedValues]:
    """Return the sorted groups from `sort_partition(data, *arguments)`, whose values are among `get_values(data)`.

    If `data` is partitioned, each group is merged across partitions, and all are split into ranges at the same values.
    """
    if not is_partitioned(data):
        return sort_partition(data, *arguments)
    runs = map_partitions(_convert_to_runs, map_partitions(sort_partition, data, *arguments))
    ranges = shuffle_runs(runs, map_partitions(get_values, data))
    offsets, totals = sum_lower_ranges(_sum_runs, ranges)
    groups = []
    for run_index, (total_weight, row_count) in enumerate(totals):
        partitions = map_partitions(_convert_from_run, ranges, offsets, run_index)
        partitioned_fields = {
            name: map_partitions(attrgetter(name), partitions)
            for name in ("score", "weight", "repeat_counts", "weight_offset", "row_offset")
        }
        groups.append(SortedValues(total_weight=float(total_weight), row_count=int(row_count), **partitioned_fields))
    return groups


def sort_weighted_values(values: Array, weight: Array | None = None) -> SortedValues:
    return sort_across_partitions(lambda *arrays: [sort_in_memory(*arrays)], np.asarray, values, weight)[0]


def _compute_midrank_sums(sums: Array) -> Array:
    """Return, along the last axis of `sums`, the sum of all earlier entries plus half of the entry itself."""
    midrank_sums = sums.cumsum(-1)
    for row_sums, row_midrank_sums in zip(sums, midrank_sums, strict=True):  # a row at a time bounds the temporary
        row_midrank_sums -= row_sums / 2
    return midrank_sums


def _compute_range_midrank_sums(runs: SortedRuns, offsets: Array) -> SortedRuns:
    """Return the midrank sums of one range, keyed by the source indices in the first row of its payloads."""
    ((keys, payloads),) = runs
    assert payloads is not None
    ranks = np.cumsum(np.append(False, keys[1:] != keys[:-1]))[: len(keys)]
    sums = _compute_midrank_sums(_sum_by_rank(ranks, *payloads[1:])) + offsets[:, None]
    source_order = np.argsort(payloads[0])
    return [SortedRun(payloads[0][source_order], sums[:, ranks[source_order]])]


def _compute_partitioned_midrank_sums(distinct_values: object, sums: Array) -> Array:
    """Return `_compute_midrank_sums` over all partitions, for each partition's `distinct_values` and their `sums`.

    Values are shuffled into ranges with their source index, which then routes each result back to its partition.
    """
    assert isinstance(distinct_values, Partitioned)

    def attach_source_indices(keys: Array, sums: Array, start: int) -> SortedRuns:
        return [SortedRun(keys, np.vstack([np.arange(start, start + len(keys)), sums]))]

    source_runs = map_partitions(attach_source_indices, distinct_values, sums, get_row_offset(distinct_values))
    ranges = shuffle_runs(source_runs, distinct_values)
    offsets, _ = sum_lower_ranges(lambda runs: runs[0].payloads[1:].sum(1), ranges)  # type: ignore[index]
    range_sums = map_partitions(_compute_range_midrank_sums, ranges, offsets)
    return map_partitions(lambda runs: runs[0].payloads, return_runs(range_sums, distinct_values))


def _sum_by_rank(ranks: Array, *summands: Array) -> Array:
    sums = np.empty((len(summands), ranks.max(initial=-1) + 1))
    for row_sums, values in zip(sums, summands, strict=True):
        row_sums[:] = np.bincount(ranks, values)
    return sums


class RowRanks:
    """The rank of each row's value among all the rows."""

    def __init__(self, values: Array) -> None:
        ranked = persist_partitions(map_partitions(compute_dense_ranks, values))
        self._distinct_values = map_partitions(lambda pair: pair[0], ranked) if is_partitioned(values) else None
        self._dense_ranks = copy_sizes(map_partitions(lambda pair: pair[1], ranked), values)

    def sum_lower_ranked(self, *summands: Array) -> list[Array]:
        """Return, for each of `summands` and each row, its sum over lower-ranked rows plus half its sum over ties."""
        sums = map_partitions(_sum_by_rank, self._dense_ranks, *summands)
        if is_partitioned(sums):
            midrank_sums = _compute_partitioned_midrank_sums(self._distinct_values, sums)
        else:
            midrank_sums = _compute_midrank_sums(sums)
        return [
            map_elementwise(
                lambda ranks, table, index: table[index].take(ranks), self._dense_ranks, midrank_sums, index
            )
            for index in range(len(summands))
        ]
