"""Select the rows that the model gets wrong, and build tables of rows."""

from collections.abc import Mapping
from functools import reduce

import numpy as np
import polars as pl

from calipers.analysis.losses import compute_row_confidence, get_row_losses
from calipers.analysis.redaction import match_condition
from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.task import get_task
from calipers.data.roles import resolve_column_name
from calipers.data.rows import Rows
from calipers.errors import InputError
from calipers.partitioned.operations import map_concurrently, persist_partitions


def build_row_table(
    evaluation: Evaluation, row_indices: Array, **extra_columns: Array | pl.Series | None
) -> pl.DataFrame:
    """Return the rows at `row_indices`: row number, truth, prediction, `extra_columns`, then the input's other columns.

    An extra column that is None is omitted. An input column whose name is already used gets the suffix "_input".
    """
    rows, dataset = evaluation.rows, evaluation.dataset
    input_indices = row_indices if dataset.input_indices is None else dataset.input_indices[row_indices]
    decoded_columns = get_task(rows.task).decode_rows(rows, row_indices)
    if (random_subsample := evaluation.random_subsample) is not None:
        assert evaluation.source_indices is not None and random_subsample.source_indices is not None
        extra_columns["sampled"] = np.isin(evaluation.source_indices[row_indices], random_subsample.source_indices)
    columns: dict[str, Array | pl.Series] = {"row": input_indices.astype(np.int64), **decoded_columns}
    columns |= {name: values for name, values in extra_columns.items() if values is not None}
    frame = dataset.table.get_rows(input_indices)
    for name in frame.columns:
        if name in decoded_columns and dataset.roles.get(name) == [name]:
            continue
        unique_name = name
        while unique_name in columns or (unique_name != name and unique_name in frame.columns):
            unique_name += "_input"
        columns[unique_name] = frame[name]
    return pl.DataFrame(columns)


def _intersect_masks(rows: Rows, *masks: Array) -> Array:
    return reduce(np.logical_and, masks, np.ones(len(rows), bool))


def compute_slice_mask(evaluation: Evaluation, conditions: Mapping[str, object]) -> Array:
    """Return the mask of the rows that meet all `conditions`, which have the form of a slice's `where`."""
    if not isinstance(conditions, Mapping):
        raise InputError(
            "A slice is a dict of conditions, such as {'region': 'rural', 'age': {'from': 65}}.", code="invalid_option"
        )
    rows, table = evaluation.rows, evaluation.dataset.table
    masks = map_concurrently(
        lambda name: match_condition(evaluation, resolve_column_name(table, name, "The slice"), conditions[name]),
        conditions,
        rows,
    )
    return persist_partitions(rows.map_rows(_intersect_masks, *masks))


def _compute_label_mask(rows: Rows, role: str, label: object) -> Array:
    """Return the mask of the `rows` that have `label` as their `role`: "truth" or "prediction"."""
    match_label = get_task(rows.task).match_label
    if match_label is None or (mask := match_label(rows, role, label)) is None:
        raise InputError(
            f"There are no classes to filter the errors by with {role}=.", code="unsupported_task", option=role
        )
    return mask


def has_continuous_errors(rows: Rows) -> bool:
    """Return whether nearly all `rows` have a positive loss, so that those with the highest count as the errors."""
    return get_row_losses(rows).is_graded


def compute_error_mask(rows: Rows) -> Array:
    """Return the mask of the wrong `rows`. For a continuous loss, that is the worst 10% (at least 50, at most half)."""
    losses = get_row_losses(rows).values
    if not has_continuous_errors(rows):
        return losses > 0
    error_count = max(len(losses) // 10, min(50, len(losses) // 2), 1)
    return (losses > 0) & (losses >= np.partition(losses, -error_count)[-error_count])


def build_worst_rows_table(evaluation: Evaluation, row_indices: Array, limit: int | None = None) -> pl.DataFrame:
    """Return up to `limit` of the rows at `row_indices`, by descending loss and then descending confidence."""
    losses, confidence = get_row_losses(evaluation.rows).values, compute_row_confidence(evaluation.rows)
    order = np.lexsort([-sort_key[row_indices] for sort_key in (confidence, losses) if sort_key is not None])
    row_indices = row_indices[order][:limit]
    return build_row_table(
        evaluation,
        row_indices,
        confidence=None if confidence is None else confidence[row_indices],
        loss=losses[row_indices],
    )


def build_errors_table(
    evaluation: Evaluation, where: Mapping[str, object] | None, truth: object, prediction: object
) -> pl.DataFrame:
    """Return the rows with a positive loss, worst first, filtered by each argument that is not None."""
    rows = evaluation.rows
    mask = get_row_losses(rows).values > 0
    if where is not None:
        mask &= compute_slice_mask(evaluation, where)
    if truth is not None:
        mask &= _compute_label_mask(rows, "truth", truth)
    if prediction is not None:
        mask &= _compute_label_mask(rows, "prediction", prediction)
    return build_worst_rows_table(evaluation, np.flatnonzero(mask))
