"""The slices that a requirement covers, computed from the rows. The report lists only some of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from calipers.analysis.gates.coverage import Coverage, NamedEstimate
from calipers.analysis.gates.scopes import match_values, select_edges, select_indices
from calipers.analysis.slices.entries import MIN_TESTABLE_ROWS
from calipers.analysis.slices.groups import Groups, build_groups
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.group_evaluator import GroupEvaluator
from calipers.core.metric import Metric
from calipers.core.requirements import Requirement
from calipers.core.task import get_task
from calipers.data.binning import EACH_VALUE, bin_column
from calipers.data.groupings import Grouping
from calipers.data.labels import casefold_label
from calipers.errors import format_list, format_plural, quote_value
from calipers.formatting import format_condition_value, format_conditions
from calipers.partitioned.operations import map_partitions, sum_by_code
from calipers.results import Estimate
from calipers.statistics.groups import GroupAssignment

MAX_SLICES = 100_000
MAX_PARTITIONED_SLICES = 1_000  # a metric without a batch axis costs a pass over every partition for each


def format_slice_value(conditions: Mapping[str, object]) -> str:
    """Return the `conditions` of a slice as a requirement spells them after "="."""
    return ",".join(map(format_condition_value, conditions.values()))


def _list_values(groups: Groups) -> list[str]:
    return [format_slice_value(groups.get_conditions(group)) for group in range(len(groups.sizes))]


def _estimate_assignment(evaluation: Evaluation, metric: Metric, assignment: GroupAssignment) -> list[Estimate]:
    """Return `metric` in each group of `assignment`, with the interval that the report's slices have."""
    return [
        entry[metric.name] for entry in GroupEvaluator(evaluation.evaluator, [assignment]).estimate_metrics([metric])
    ]


def _estimate_groups(evaluation: Evaluation, metric: Metric, groups: Groups, indices: list[int]) -> list[NamedEstimate]:
    estimates = _estimate_assignment(evaluation, metric, groups.assignment.select_groups(np.array(indices)))
    return list(zip((format_conditions(groups.get_conditions(index)) for index in indices), estimates, strict=True))


def list_dropped_values(evaluation: Evaluation, grouping: Grouping) -> list[str]:
    """Describe the values of `grouping` that have `MIN_TESTABLE_ROWS` input rows, all dropped for missing values."""
    dataset = evaluation.dataset
    drops_missing = evaluation.settings.drop_missing or get_task(evaluation.rows.task).roles.allows_missing
    if dataset.input_indices is None or not drops_missing:
        return []
    omissions = []
    for column in build_groups(evaluation, grouping, select_edges(dataset, grouping)).columns:
        if column.range_count:
            continue
        kept_values = set(map(casefold_label, column.conditions))
        input_column = bin_column(dataset.table.get_column(column.name, None), 0, [EACH_VALUE])
        dropped_values = [
            value
            for value, row_count in zip(
                input_column.conditions,
                sum_by_code(input_column.codes, None, len(input_column.conditions)).tolist(),
                strict=True,
            )
            if row_count >= MIN_TESTABLE_ROWS and casefold_label(value) not in kept_values
        ]
        if dropped_values:
            omissions.append(
                f"{format_list(dropped_values, 3)} of {quote_value(column.name)}, where every row has a missing value"
            )
    return omissions


def _build_single_value_coverage(
    evaluation: Evaluation, requirement: Requirement, metric: Metric, grouping: Grouping
) -> Coverage:
    """Cover `requirement.scope_value`, which is one of the report's slices or a number inside one of its ranges."""
    assert requirement.scope_value is not None
    groups = build_groups(evaluation, grouping)
    if not match_values(requirement.scope_value, _list_values(groups)):
        edges = select_edges(evaluation.dataset, grouping)
        for name in grouping:
            if evaluation.dataset.get_column(name).dtype.is_numeric():
                edges[name] = [EACH_VALUE]
        groups = build_groups(evaluation, grouping, edges)
    return Coverage(_estimate_groups(evaluation, metric, groups, select_indices(requirement, _list_values(groups))))


def _exclude_unpooled_rows(codes: Array, pool_codes: Array, group_count: int) -> Array:
    """Return `codes` in the rows of the pool, and elsewhere `group_count`, which is in no group."""
    return np.where(pool_codes == 0, codes.astype(np.int64), group_count)


def _estimate_subpools(
    evaluation: Evaluation,
    metric: Metric,
    grouping: Grouping,
    edges: Mapping[str, Sequence[object]],
    pool: GroupAssignment,
) -> list[NamedEstimate]:
    """Pool small slices by range too, so that a bad tail of an ordered column is not diluted by the other tail."""
    ranges = build_groups(evaluation, grouping, {name: value for name, value in edges.items() if value != [EACH_VALUE]})
    if not any(column.range_count for column in ranges.columns):
        return []
    range_count = len(ranges.sizes)
    codes = map_partitions(_exclude_unpooled_rows, ranges.codes, pool.codes, range_count)
    subpools = replace(ranges, assignment=GroupAssignment.from_codes(codes, range_count))
    indices = np.flatnonzero(subpools.sizes >= MIN_TESTABLE_ROWS).tolist()
    estimates = _estimate_groups(evaluation, metric, subpools, indices) if indices else []
    return [(f"the small slices where {name}", estimate) for name, estimate in estimates]


def build_slice_coverage(
    evaluation: Evaluation, requirement: Requirement, metric: Metric, grouping: Grouping
) -> Coverage:
    """Return the slices of `grouping` that `requirement` covers.

    Each slice with `MIN_TESTABLE_ROWS` rows is a target, and the others are pooled. If all are small, all are targets.
    """
    if requirement.scope_value is not None:
        return _build_single_value_coverage(evaluation, requirement, metric, grouping)
    edges = select_edges(evaluation.dataset, grouping)
    groups = build_groups(evaluation, grouping, edges)
    is_small = groups.sizes < MIN_TESTABLE_ROWS
    indices = np.flatnonzero(~is_small | is_small.all())
    limit = MAX_PARTITIONED_SLICES if evaluation.rows.is_partitioned else MAX_SLICES
    omissions = list_dropped_values(evaluation, grouping)
    if len(indices) > limit:
        omissions.append(f"{format_plural(len(indices) - limit, 'slice')} over the limit of {limit:,}. Give --edges")
        indices = indices[np.argsort(-groups.sizes[indices], kind="stable")[:limit]]
    targets = _estimate_groups(evaluation, metric, groups, indices.tolist())
    if not is_small.any():
        return Coverage(targets, omissions=omissions)
    pooled_rows = groups.assignment.merge_groups(np.where(is_small, 0, 1), 1)
    (pool,) = _estimate_assignment(evaluation, metric, pooled_rows)
    slice_count, row_count = int(is_small.sum()), int(groups.sizes[is_small].sum())
    name = (
        f"the pool of {format_plural(slice_count, 'slice')} under {MIN_TESTABLE_ROWS} rows "
        f"({format_plural(row_count, 'row')})"
    )
    lacks_interval = pool.defined and math.isnan(pool.low)
    if row_count >= MIN_TESTABLE_ROWS and lacks_interval and not requirement.is_met_by(pool.value):
        omissions.append("the pool misses the bound and has no interval")
    subpools = _estimate_subpools(evaluation, metric, grouping, edges, pooled_rows)
    return Coverage(targets, [(name, pool)], subpools, omissions)
