"""Infer whether the truth and the predictions are classes, label sets or quantities. Ambiguity is an error."""

from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, auto

import numpy as np
import polars as pl

from calipers.arrays import Array, sample_strided
from calipers.data.columns import Column
from calipers.data.labels import find_known_binary_pair
from calipers.data.names import tokenize_name
from calipers.data.roles.rules import RoleRules
from calipers.data.targets import align_label_columns
from calipers.errors import InputError, format_list


class ValueKind(Enum):
    CLASSES = auto()
    LABEL_SETS = auto()
    QUANTITIES = auto()


_MAX_DISCRETE_VALUE_COUNT = 20
_MAX_GRADE_COUNT = 7  # ordinal values; more than this could equally be counts
_COUNT_TOKENS = {"count", "counts", "qty", "quantity", "total"}
_SPREADSHEET_ERRORS = ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]


def has_integer_values(values: Array) -> bool:
    """Return whether all `values` are integers. A sample is tested first, for an early exit."""
    return values.dtype.kind != "f" or all(
        (subset == np.round(subset)).all() for subset in (sample_strided(values, 100), values)
    )


def is_indicator(values: Array) -> bool:
    if values.dtype.kind in "biu":
        return bool(values.min(initial=0) >= 0 and values.max(initial=0) <= 1)
    return bool(((values == 0) | (values == 1)).all())


def _reject_corrupt_numbers(column: Column) -> None:
    """Raise `InputError` for non-numeric cells in a `column` of measurements, which would otherwise become classes."""
    parsed = column.values.head(2000).unique().str.strip_chars().cast(float, strict=False)
    numbers = parsed.drop_nulls()
    is_measurement = len(numbers) > len(parsed) / 2 and (
        len(numbers) > _MAX_DISCRETE_VALUE_COUNT or (numbers % 1 != 0).any()
    )
    if is_measurement and not column.values.head(2000).str.contains(r"^0\d").any():  # a leading zero marks a code
        column.to_floats()
    if (is_formula_error := column.values.is_in(_SPREADSHEET_ERRORS).fill_null(False)).any():
        column.raise_input_error(
            is_formula_error.to_numpy(), "is a failed formula", "Correct it, or empty the cell and use --drop-missing."
        )


def _infer_integer_kind(truth: Array, prediction: Array, is_named_count: bool) -> ValueKind:
    """Return whether integer values are counts or class ids. A wrong count correlates with `truth`; an id does not."""
    truth, prediction = (sample_strided(values, 50_000).astype(np.float64) for values in (truth, prediction))
    distinct = np.union1d(truth, prediction)
    if len(distinct) <= 2:
        return ValueKind.CLASSES
    unseen_share = 1 - np.isin(prediction, truth).mean()
    is_wrong = truth != prediction
    has_variance = is_wrong.sum() > 2 and np.ptp(truth[is_wrong]) > 0 and np.ptp(prediction[is_wrong]) > 0
    correlation = np.corrcoef(truth[is_wrong], prediction[is_wrong])[0, 1] if has_variance else 0.0
    is_correlated, is_dense_range = correlation > 0.5, np.ptp(distinct) < 2 * len(distinct)
    if len(distinct) <= _MAX_DISCRETE_VALUE_COUNT and (unseen_share <= 0.5 or len(truth) >= 5 * len(distinct)):
        is_significant = is_correlated and correlation**2 * is_wrong.sum() > 9
        if not (is_named_count or (is_significant and len(distinct) > _MAX_GRADE_COUNT)):
            return ValueKind.CLASSES
    elif is_wrong.mean() > 0.5 and (is_correlated or (unseen_share > 0.5 and not is_dense_range)):
        return ValueKind.QUANTITIES
    elif not is_correlated and not is_named_count and (is_dense_range or is_wrong.mean() < 0.5):
        return ValueKind.CLASSES
    raise InputError(
        f"The truth and the prediction are whole numbers with {len(distinct):,} values, which could be "
        "quantities or class ids.",
        "Give --task regression or --task multiclass.",
        code="ambiguous_task",
        option="task",
    )


def _reject_mixed_targets(truth: Column, prediction: Column) -> None:
    """Raise `InputError` if some targets of the matrix `truth` are classes, which regression would average over."""
    predicted = align_label_columns(truth, prediction, prediction.values)
    names = truth.names or range(predicted.shape[1])
    pairs = (
        {"truth": Column("truth", true_values), "prediction": Column("prediction", predicted_values)}
        for true_values, predicted_values in zip(truth.values.T, predicted.T, strict=True)
    )
    if class_targets := [
        name for name, pair in zip(names, pairs, strict=True) if infer_value_kind(pair) == ValueKind.CLASSES
    ]:
        raise InputError(
            f"There are {len(names)} targets, but the values of {format_list(class_targets)} are classes, "
            "not quantities.",
            "Evaluate each target alone with --truth, or give --task regression if all are quantities. "
            "If a value marks the cells without a label, give it as --ignore-label.",
            code="mixed_targets",
            option="truth",
        )


def _do_rows_sum_to_one(matrix: Array) -> bool:
    return all(np.allclose(subset.sum(1), 1, atol=0.01) for subset in (sample_strided(matrix, 100), matrix))


def _infer_matrix_kind(columns: Mapping[str, Column]) -> ValueKind:
    """Return the kind of values in `columns`, whose truth is a matrix."""
    truth, prediction, score = (columns.get(role) for role in ("truth", "prediction", "score"))
    assert truth is not None
    if not is_indicator(truth.values):
        # Lists of class ids that happen to be equally long look like a matrix.
        has_other_shape = prediction is not None and prediction.values.shape != truth.values.shape
        if prediction is not None and not has_other_shape:
            _reject_mixed_targets(truth, prediction)
        if has_other_shape and has_integer_values(truth.values) and not truth.names:
            return ValueKind.LABEL_SETS
        return ValueKind.QUANTITIES
    output = prediction or score
    is_one_hot = all(
        column is not None and column.is_matrix and _do_rows_sum_to_one(column.values) for column in (truth, output)
    )
    if is_one_hot and truth.names and prediction is None:
        raise InputError(
            "Each row has exactly one of the truth's columns and its scores sum to 1, so they may be one-hot classes.",
            "Give the truth as one column of class names, or give --task multilabel.",
            code="ambiguous_task",
            option="task",
        )
    return ValueKind.CLASSES if is_one_hot and not truth.names and "observed" not in columns else ValueKind.LABEL_SETS


def convert_lists_to_matrix(column: Column, role: str, rules: RoleRules) -> Column:
    """Return `column` as a matrix if its lists are numeric vectors, and not sets of labels."""
    column = column.parse_lists()
    if not column.is_nested or column.values.list.len().n_unique() > 1 or not column.values.list.len()[0]:
        return column
    elements = column.values.explode()
    numbers = elements.cast(pl.String).cast(pl.Float64, strict=False) if not elements.dtype.is_nested() else None
    if role != "score" and (
        numbers is None or numbers.has_nulls() or (rules.is_label_set and not numbers.is_in([0.0, 1.0]).all())
    ):
        return column
    has_class_ids = role != "score" and numbers is not None and (numbers % 1 == 0).all() and (numbers > 1).any()
    if has_class_ids and not rules.is_continuous:
        return column
    values = column.to_floats().astype(column.float_type, copy=False)
    return replace(column, values=values[:, 0] if values.shape[1] == 1 else values, names=())


def infer_value_kind(columns: Mapping[str, Column]) -> ValueKind:
    truth, prediction = columns["truth"], columns.get("prediction")
    if truth.is_nested:
        return ValueKind.LABEL_SETS
    if truth.is_matrix:
        return _infer_matrix_kind(columns)
    for column in (truth, prediction):
        if column is not None and not column.is_numeric and not column.is_nested:
            _reject_corrupt_numbers(column)
    if not truth.is_numeric:
        return ValueKind.CLASSES
    if not has_integer_values(truth.values):
        return ValueKind.QUANTITIES
    if prediction is None or not prediction.is_numeric or prediction.is_matrix:
        return ValueKind.CLASSES
    if has_integer_values(prediction.values):
        if "score" in columns:
            return ValueKind.CLASSES
        is_named_count = any(not _COUNT_TOKENS.isdisjoint(tokenize_name(name)) for name in truth.names)
        return _infer_integer_kind(truth.values, prediction.values, is_named_count)
    distinct = np.unique(sample_strided(truth.values, 50_000)).tolist()
    return ValueKind.CLASSES if len(distinct) <= 2 and find_known_binary_pair(distinct) else ValueKind.QUANTITIES
