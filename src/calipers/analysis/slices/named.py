"""Measure the slices that the user named."""

from functools import partial

import numpy as np

from calipers.analysis.losses import get_primary_losses
from calipers.analysis.slices.entries import MIN_TESTABLE_ROWS, describe_slices
from calipers.analysis.slices.groups import Groups, build_groups
from calipers.arrays import Array, divide_or_nan
from calipers.core.evaluation import Evaluation
from calipers.core.schema.base import Conditions
from calipers.core.schema.slices import SliceResult
from calipers.data.groupings import Grouping
from calipers.inference.distributions import compute_normal_quantile
from calipers.kernels.threads import CHUNK_ROW_COUNT, map_in_parallel
from calipers.partitioned.operations import compute_mean, map_reduce
from calipers.statistics.groups import GroupAssignment

MAX_LISTED_SLICES = 100  # for each grouping; the remaining groups are pooled in one slice


def _sum_deviations(losses: Array, weights: Array, codes: Array, mean: float) -> tuple[Array, Array, float, float]:
    """Return each group's sums of weighted deviations and squared weights, the sum of squares, and the total weight."""
    deviations = losses - mean
    group_sums = np.bincount(codes, weights * deviations), np.bincount(codes, weights**2)
    return *group_sums, (weights * deviations**2).sum(), weights.sum()


def _select_listed_groups(evaluation: Evaluation, groups: Groups) -> Array:
    """Return up to `MAX_LISTED_SLICES` groups: those whose loss is clearly above the mean, and then the largest."""
    if len(groups.sizes) <= MAX_LISTED_SLICES:
        return np.arange(len(groups.sizes))
    losses, weight = get_primary_losses(evaluation).values, evaluation.rows.weight
    deviation_sums, squared_weights, squares, total_weight = map_reduce(
        _sum_deviations, losses, evaluation.rows.weights, groups.codes, compute_mean(losses, weight)
    )
    z_scores = np.nan_to_num(divide_or_nan(deviation_sums, np.sqrt(squared_weights * squares / total_weight)))
    is_outlier = (z_scores > compute_normal_quantile(1 - 0.1 / len(z_scores))) & (groups.sizes >= MIN_TESTABLE_ROWS)
    return np.sort(np.lexsort([-groups.sizes, -z_scores * is_outlier])[:MAX_LISTED_SLICES])


def _assign_slices(evaluation: Evaluation, grouping: Grouping) -> tuple[list[Conditions], GroupAssignment]:
    groups = build_groups(evaluation, grouping)
    listed_groups, assignment = _select_listed_groups(evaluation, groups), groups.assignment
    conditions = list(map(groups.get_conditions, listed_groups.tolist()))
    if unlisted_count := len(groups.sizes) - len(listed_groups):
        conditions.append({column.name: {"other": unlisted_count} for column in groups.columns})
        slice_codes = np.full(len(groups.sizes), len(listed_groups))
        slice_codes[listed_groups] = np.arange(len(listed_groups))
        assignment = assignment.merge_groups(slice_codes, len(listed_groups) + 1)
    return conditions, assignment


def measure_named_slices(evaluation: Evaluation) -> list[SliceResult]:
    """Return an entry for each slice of the option `slices`. No entry is marked as weak."""
    rows, groupings, assign_slices = (
        evaluation.rows,
        evaluation.dataset.groupings.slices,
        partial(_assign_slices, evaluation),
    )
    slices = map_in_parallel(assign_slices, groupings, rows, len(rows) > CHUNK_ROW_COUNT)
    conditions = [where for grouping_conditions, _ in slices for where in grouping_conditions]
    return describe_slices(evaluation, conditions, [assignment for _, assignment in slices])
