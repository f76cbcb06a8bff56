"""A slice's entry in the report: its metrics, and their differences from those of its complement."""

from collections.abc import Sequence

import numpy as np

from calipers.analysis.errors.rows import compute_slice_mask
from calipers.analysis.losses import get_row_losses
from calipers.arrays import divide_or_nan
from calipers.core.evaluation import Evaluation
from calipers.core.group_evaluator import GroupEvaluator
from calipers.core.metric import Metric
from calipers.core.schema.base import Conditions
from calipers.core.schema.slices import SliceResult
from calipers.core.task import get_task
from calipers.formatting import format_conditions
from calipers.partitioned.operations import call_concurrently, map_concurrently
from calipers.results import to_json_number
from calipers.statistics.base import sum_terms
from calipers.statistics.groups import Cells, GroupAssignment, GroupBatch

MIN_RELIABLE_ROWS = 50
MIN_TESTABLE_ROWS = 10


def select_slice_metrics(evaluation: Evaluation) -> list[Metric]:
    """Return the metrics of `evaluation`, plus the metric that is closest to the mean row loss."""
    loss_metric = get_task(evaluation.rows.task).get_metric(get_row_losses(evaluation.rows).metric_name)
    return list(dict.fromkeys([*evaluation.metrics, loss_metric]))


def describe_slices(
    evaluation: Evaluation, conditions: Sequence[Conditions], assignments: Sequence[GroupAssignment]
) -> list[SliceResult]:
    """Return an entry for each group of `assignments`, which `conditions` describe in order. None is marked as weak."""
    if not conditions:
        return []
    rows, evaluator = evaluation.rows, GroupEvaluator(evaluation.evaluator, assignments)
    cells = Cells(None, GroupBatch(assignments, True))
    sums, comparisons = call_concurrently(
        rows,
        lambda: sum_terms(rows.drop_payload(), cells, get_row_losses(rows).values),
        lambda: evaluator.compare_with_complements(select_slice_metrics(evaluation)),
    )
    weights, loss_sums = sums.reshape(2, -1, 2).transpose(2, 0, 1)  # each with the slices, then their complements
    losses, rest_losses = divide_or_nan(loss_sums, weights).tolist()
    error_shares = np.minimum(divide_or_nan(loss_sums[0], loss_sums.sum(0)), 1).tolist()
    return [
        SliceResult(
            where=where,
            name=format_conditions(where),
            rows=row_count,
            judged=row_count >= MIN_TESTABLE_ROWS,
            noisy=row_count < MIN_RELIABLE_ROWS,
            weak=False,
            kind=None,
            p=None,
            loss=loss,
            rest_loss=to_json_number(rest_loss),
            share_of_errors=to_json_number(error_share),
            outcome=None,
            metrics=estimates,
            difference=differences if row_count < len(rows) else {},
        )
        for where, row_count, loss, rest_loss, error_share, (estimates, differences) in zip(
            conditions, evaluator.row_counts, losses, rest_losses, error_shares, comparisons, strict=True
        )
    ]


def measure_slices(evaluation: Evaluation, conditions: Sequence[Conditions]) -> list[SliceResult]:
    """Return an entry for each of `conditions`, whose slices may overlap. No entry is marked as weak."""
    assignments = map_concurrently(
        lambda where: GroupAssignment.from_mask(compute_slice_mask(evaluation, where)), conditions, evaluation.rows
    )
    return describe_slices(evaluation, conditions, assignments)
