"""Normalize the output columns of a classifier to the form that encoding takes."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from calipers.arrays import Array
from calipers.data.columns import Column, to_column
from calipers.data.diagnostics import Diagnostics
from calipers.data.labels import normalize_spelling
from calipers.data.table import Table
from calipers.data.value_kinds import has_integer_values, is_indicator
from calipers.errors import InputError


def reassign_prediction_to_score(columns: dict[str, Column], diagnostics: Diagnostics) -> None:
    """Move `columns["prediction"]` to "score" if it holds probabilities and the truth holds classes."""
    prediction = columns.get("prediction")
    if prediction is None or "score" in columns or not prediction.is_numeric or has_integer_values(prediction.values):
        return
    if columns["truth"].is_numeric and not has_integer_values(columns["truth"].values):
        return
    if prediction.values.min() < -0.001 or prediction.values.max() > 1.001:
        raise InputError(
            f"The truth holds classes, but the {prediction.title} holds numbers that are neither classes nor "
            "probabilities.",
            "Give it as --score to rank by it, or give --task regression.",
            code="mismatched_roles",
            option="score",
        )
    columns["score"] = columns.pop("prediction")
    diagnostics.add_assumption(f"The {prediction.title} holds probabilities, so it is the score.")


def drop_single_logit_label(columns: dict[str, Column], diagnostics: Diagnostics) -> bool:
    """Remove the LABEL_0 that Hugging Face gives every row of a model with one output. Return whether it did."""
    prediction, score = columns.get("prediction"), columns.get("score")
    if prediction is None or prediction.is_numeric or prediction.is_nested:
        return False
    if score is None or score.is_matrix or score.is_nested:
        return False
    if not (prediction.values == "LABEL_0").all() or score.to_floats().min() >= 0.5:
        return False
    del columns["prediction"]
    diagnostics.add_assumption(
        f"The {prediction.title} is always LABEL_0, so the {score.title} is for the positive class."
    )
    return True


def _is_one_hot(column: Column) -> bool:
    return column.is_matrix and is_indicator(column.values) and bool((column.values.sum(1) == 1).all())


def decode_one_hot(columns: dict[str, Column], diagnostics: Diagnostics) -> None:
    """Replace a one-hot "truth" or "prediction" in `columns` by class indices."""
    for role in ("truth", "prediction"):
        if (column := columns.get(role)) is not None and _is_one_hot(column):
            columns[role] = replace(column, values=column.values.argmax(1), names=())
            diagnostics.add_assumption(f"The {role} is one-hot: each row's class is the position of its 1.")


def restore_code_spellings(
    columns: dict[str, Column], table: Table, roles: Mapping[str, list[str]], row_indices: Array | None
) -> None:
    """Reread a float prediction from `table` as text, if the truth has both words and codes such as "250.0".

    `row_indices` are the rows of `table` that `columns` hold, or None for all.
    """
    truth, prediction = columns.get("truth"), columns.get("prediction")
    if truth is None or truth.is_numeric or truth.is_nested:
        return
    if prediction is None or len(roles.get("prediction", ())) != 1:
        return
    if not prediction.is_numeric or prediction.values.dtype.kind != "f" or prediction.is_matrix:
        return
    true_labels = truth.values.unique().drop_nulls()
    numeric_labels = true_labels.filter(true_labels.str.strip_chars().cast(pl.Float64, strict=False).is_not_null())
    if any(isinstance(normalize_spelling(label), str) for label in numeric_labels):
        raw_column = to_column(table.get_raw_column(roles["prediction"][0]), prediction.title)
        if row_indices is not None:
            raw_column = raw_column.take(row_indices)
        columns["prediction"] = replace(prediction, values=raw_column.values)
