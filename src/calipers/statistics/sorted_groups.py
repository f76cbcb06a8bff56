"""The sorted values of every group in a batch, and their quantiles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calipers.arrays import ROUNDING_TOLERANCE, Array
from calipers.kernels.threads import CHUNK_ROW_COUNT, parallel_map
from calipers.partitioned.operations import map_reduce
from calipers.statistics.groups import GroupAssignment, GroupBatch
from calipers.statistics.sorting import SortedValues, sample_ranks, sort_in_memory


@dataclass(frozen=True)
class SortedGroups:
    """Several runs of sorted values. If they are partitioned, all are split into ranges at the same values."""

    runs: Sequence[SortedValues]

    @property
    def is_partitioned(self) -> bool:
        return self.runs[0].is_partitioned

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    @property
    def total_weights(self) -> Array:
        return np.array([run.total_weight for run in self.runs], np.float64)

    def sample_order_statistics(self, count: int) -> Array:
        """Return `SortedValues.sample_order_statistics` of each run, padded with infinity to `count` values."""
        ranks = sample_ranks(np.array([run.row_count for run in self.runs]), count)
        return map_reduce(_select_at_ranks, self, ranks, merge=np.minimum)


def _select_at_ranks(groups: SortedGroups, ranks: Array) -> Array:
    return np.array(list(map(SortedValues.get_values_at_ranks, groups.runs, ranks, strict=True)))


def _select_at_weights(groups: SortedGroups, weights: Array) -> Array:
    return np.array(list(map(SortedValues.get_values_at_weights, groups.runs, weights, strict=True)))


def sort_by_group(values: Array, weight: Array | None, assignments: Sequence[GroupAssignment]) -> list[SortedValues]:
    """Return the sorted in-memory `values` of each group of `assignments`."""

    def sort_assignment(assignment: GroupAssignment) -> list[SortedValues]:
        return [
            sort_in_memory(values.take(indices), None if weight is None else weight.take(indices))
            for indices in assignment.split_row_indices()
        ]

    runs_by_assignment = parallel_map(sort_assignment, assignments, len(values) > CHUNK_ROW_COUNT)
    return [run for runs in runs_by_assignment for run in runs]


def _sum_skipped_weights(groups: SortedGroups, complement_weights: Array) -> Array:
    """Return the weight of each group's values below the one at which its complement reaches `complement_weights`."""
    *runs, all_rows = groups.runs
    skipped_weights = []
    for run, weights in zip(runs, complement_weights, strict=True):
        total, own = (
            values.get_cumulative_weight(values.score.searchsorted(run.score, "right")) for values in (all_rows, run)
        )
        skipped_weights.append(run.get_cumulative_weight(np.searchsorted(total - own, weights)) - run.weight_offset)
    return np.array(skipped_weights, np.float64)


def compute_quantiles(sorted_groups: SortedGroups, levels: Array, groups: GroupBatch | None) -> Array:
    """Return `SortedValues.compute_quantile` along the batch axis of `groups`, at `levels` of shape (batch, levels).

    `sorted_groups` has a run for each group. If there are complements, a last run has all the rows.
    """
    levels = np.clip(levels[..., None] + [-ROUNDING_TOLERANCE, ROUNDING_TOLERANCE], 1e-12, 1 - ROUNDING_TOLERANCE)
    runs, totals = sorted_groups.runs, sorted_groups.total_weights[:, None, None]
    if groups is None or not groups.has_complements:
        return map_reduce(_select_at_weights, sorted_groups, levels * totals, merge=np.minimum).mean(-1)
    count = groups.group_count
    complement_weights = levels[count:] * (totals[-1] - totals[:-1])
    complement_weights = complement_weights + map_reduce(_sum_skipped_weights, sorted_groups, complement_weights)
    weights = np.concatenate([levels[:count] * totals[:-1], complement_weights])
    selected_runs = SortedGroups([*runs[:-1], *[runs[-1]] * count])
    quantiles = map_reduce(_select_at_weights, selected_runs, weights, merge=np.minimum).mean(-1)
    quantiles[count:][[run.row_count == runs[-1].row_count for run in runs[:-1]]] = np.inf  # as for an empty run
    return quantiles
