"""Find the rows that determine how all rows are encoded: one of every label, and the extremes of every number.

Any property inferred from those rows, such as the classes or whether scores are probabilities, holds for all rows.
"""

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.data.columns import Column
from calipers.data.labels import MAX_CLASSES
from calipers.data.roles.rules import RoleRules
from calipers.data.score_readings import RANGE_TOLERANCE
from calipers.data.value_kinds import convert_lists_to_matrix


def _find_first_occurrences(values: Array | pl.Series) -> Array:
    """Return the index of the first occurrence of each of `values`, up to one more than `MAX_CLASSES`."""
    return pl.Series(values).arg_unique().head(MAX_CLASSES + 1).to_numpy()


def _find_extreme_indices(values: Array) -> list[int]:
    return [int(values.argmin()), int(values.argmax())]


def _select_numeric_rows(values: Array) -> list[int]:
    """Return the rows of `values` with extremes, and the first that is fractional, outside [0, 1] or not finite."""
    matrix = values.reshape(len(values), -1)
    if matrix.dtype.kind != "f":
        return [
            *_find_extreme_indices(matrix.min(1)),
            *_find_extreme_indices(matrix.max(1)),
            *_find_extreme_indices(matrix.sum(1)),
        ]
    special_masks = (
        matrix != np.round(matrix),
        (matrix < -RANGE_TOLERANCE) | (matrix > 1 + RANGE_TOLERANCE),
        ~np.isfinite(matrix),
    )
    summaries = [matrix[:, 0]] if matrix.shape[1] == 1 else [matrix.min(1), matrix.max(1), matrix.sum(1)]
    return [
        *(int(mask.any(1).argmax()) for mask in special_masks),
        *(index for summary in summaries for index in _find_extreme_indices(summary)),
    ]


def _select_label_rows(column: Column, rules: RoleRules) -> list[Array]:
    """Return arrays of row indices that together cover every label and extreme of `column`."""
    if column.is_nested:
        lengths = column.values.list.len().to_numpy()
        row_indices = np.repeat(np.arange(len(lengths)), lengths)
        return [
            np.array(_find_extreme_indices(lengths)),
            row_indices[_find_first_occurrences(column.values.filter(lengths > 0).explode())],
        ]
    if not column.is_numeric:
        return [_find_first_occurrences(column.values)]
    values = column.values.argmax(1) if column.is_matrix else column.values  # a matrix may be one-hot
    is_continuous = rules.is_continuous or len(np.unique(values[:2000][values[:2000] % 1 != 0])) > 1000
    return [
        np.array(_select_numeric_rows(column.values)),
        _find_first_occurrences(values[:0] if is_continuous else values),
    ]


def select_schema_rows(columns: dict[str, Column], rules: RoleRules) -> Array:
    """Return the indices of the rows that determine the encoding of `columns`, which have only kept rows."""
    index_arrays = [np.zeros(1, np.intp)]
    if rules.is_verbatim:
        references = columns["truth"]
        return (
            np.unique(_find_extreme_indices(references.values.list.len().to_numpy()))
            if references.is_nested
            else index_arrays[0]
        )
    index_arrays += [
        _find_first_occurrences(columns[role].values) for role in columns if not rules.requires_values(role)
    ]
    outputs = {
        role: convert_lists_to_matrix(columns[role], role, rules)
        for role in columns.keys() & {"truth", "prediction", "score"}
    }
    for role in outputs.keys() - {"score"}:
        index_arrays += _select_label_rows(outputs[role], rules)
    if "score" in outputs:
        score, predicted = outputs["score"].to_floats(), outputs.get("prediction")
        index_arrays.append(np.array(_select_numeric_rows(score)))
        if score.ndim == 1 and predicted is not None and not (predicted.is_matrix or predicted.is_nested):
            # A score differs from a confidence in that a threshold on it gives the predictions.
            is_first_label = np.asarray(predicted.values == predicted.values[0])
            sides = [np.flatnonzero(side) for side in (is_first_label, ~is_first_label)]
            index_arrays += [side[_find_extreme_indices(score[side])] for side in sides if len(side)]
    return np.unique(np.concatenate(index_arrays)).astype(np.intp)
