"""The weight of one independent observation, which scales the prior."""

from functools import partial

import numpy as np

from calipers.arrays import Array, divide_or_nan, subtract_with_tolerance
from calipers.data.rows import Rows
from calipers.kernels.counting import compute_sparse_crosstab
from calipers.partitioned.operations import map_concurrently, sum_by_code
from calipers.statistics.base import sum_over_chunks, sum_terms
from calipers.statistics.blocks import count_units
from calipers.statistics.groups import Cells, GroupAssignment, GroupBatch


def _sum_moments(rows: Rows, cells: Cells) -> Array:
    """Return the sums of w, w*w, w*l, w*w*l and w*w*l*l for the weight w and, with units, the loss l."""
    weight, loss = rows.weights, None if rows.unit is None else rows.loss
    terms = [weight] if loss is None else [weight, loss, weight * loss, weight * loss**2]
    return sum_terms(rows, cells, *terms)


def _compute_deviations(rows: Rows, codes: Array | None, mean_losses: Array) -> Array:
    return rows.weights * (rows.loss - mean_losses.take(0 if codes is None else codes, mode="clip"))


def _sum_squared_unit_totals(rows: Rows, values: Array | None, assignment: GroupAssignment | None) -> Array:
    """Return, for each group, the sum over units of the squared total of `values` in the group's rows of the unit."""
    assert rows.unit is not None
    if assignment is None:
        return (sum_by_code(rows.unit, values) ** 2.0).sum(keepdims=True)
    shape = assignment.count + 1, count_units(rows)
    groups, _, totals = compute_sparse_crosstab(assignment.codes, rows.unit, shape, values)
    return np.bincount(groups, totals**2, shape[0])[:-1]


def _compute_group_weights(rows: Rows, assignment: GroupAssignment | None) -> Array:
    sums = sum_over_chunks(_sum_moments, rows, Cells(None, GroupBatch([assignment]) if assignment else None))
    weight, squared_weight, *loss_sums = sums.reshape(-1, sums.shape[-1]).T
    row_weight = divide_or_nan(squared_weight, weight)
    if rows.unit is None:
        return row_weight
    unit_weight = divide_or_nan(_sum_squared_unit_totals(rows, rows.weight, assignment), weight)
    if not loss_sums:
        return unit_weight
    mean_loss = divide_or_nan(loss_sums[0], weight)
    row_variance = subtract_with_tolerance(loss_sums[2] + mean_loss**2 * squared_weight, 2 * mean_loss * loss_sums[1])
    deviations = rows.map_rows(_compute_deviations, assignment and assignment.codes, mean_loss)
    design_effect = divide_or_nan(_sum_squared_unit_totals(rows, deviations, assignment), row_variance)
    # `fmin` gives the weight of a whole unit where the loss is constant.
    return np.maximum(np.fmin(row_weight * design_effect, unit_weight), row_weight)


def compute_observation_weight(rows: Rows) -> float:
    """Return the weight of one independent observation: that of a typical row times the design effect of units."""
    if rows.weight is None and rows.unit is None:
        return 1.0
    return rows.get_or_compute("observation_weight", lambda: float(_compute_group_weights(rows, None)[0]))


def compute_observation_weights(rows: Rows, groups: GroupBatch, complement_weight: float) -> Array:
    """Return `compute_observation_weight` of the rows of each of `groups`, and `complement_weight` for complements."""
    weights = np.full(groups.size, complement_weight)
    if rows.weight is not None or rows.unit is not None:
        group_weights = map_concurrently(partial(_compute_group_weights, rows), groups.assignments, rows)
        weights[: groups.group_count] = np.concatenate(group_weights)
    return weights
