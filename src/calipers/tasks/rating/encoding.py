"""Encode ratings: the judge's column, and human ratings of some or all of the rows."""

from dataclasses import replace

import numpy as np

from calipers.data.columns import Column
from calipers.data.diagnostics import Diagnostics
from calipers.data.labels import casefold_label, factorize_columns, sort_labels
from calipers.data.rows import Label
from calipers.errors import InputError, format_list
from calipers.tasks.rating.rows import RatingRows

_VERDICT_VALUES: dict[Label, float] = {
    **dict.fromkeys(("win", "yes", "pass", "correct", "right", "good"), 1.0),
    **dict.fromkeys(("tie", "draw"), 0.5),
    **dict.fromkeys(("loss", "lose", "no", "fail", "incorrect", "wrong", "bad"), 0.0),
}


def to_numeric_ratings(columns: list[Column], diagnostics: Diagnostics) -> tuple[list[Column], list[Label]]:
    """Return `columns` as floats with NaN for no rating, and the nominal words, if those floats are their codes."""
    rated_indices = [
        np.arange(len(column)) if (is_missing := column.find_missing_mask()) is None else np.flatnonzero(~is_missing)
        for column in columns
    ]
    factorizations = [
        factorize_columns(column.take(indices))[0] if len(indices) else (indices, [])
        for column, indices in zip(columns, rated_indices, strict=True)
    ]
    labels = sort_labels(casefold_label(label) for _, column_labels in factorizations for label in column_labels)
    words = [label for label in labels if isinstance(label, str)]
    is_nominal = not set(words) <= _VERDICT_VALUES.keys()
    if is_nominal and len(labels) - len(words) > max(len(words), 3):  # mostly numbers: raise for the first word
        for column, indices in zip(columns, rated_indices, strict=True):
            column.take(indices).to_floats()
    if words and not is_nominal:
        diagnostics.add_assumption(
            f"Verdicts count as numbers: {', '.join(f'{word} is {_VERDICT_VALUES[word]:g}' for word in words)}."
        )
    value_by_label = {
        label: code if is_nominal else _VERDICT_VALUES.get(label, label) for code, label in enumerate(labels)
    }
    numeric_columns = []
    for column, indices, (codes, column_labels) in zip(columns, rated_indices, factorizations, strict=True):
        values = np.full(len(column), np.nan)
        values[indices] = np.array([value_by_label[casefold_label(label)] for label in column_labels], np.float64)[
            codes
        ]
        numeric_columns.append(replace(column, values=values))
        if np.isinf(values).any():
            numeric_columns[-1].raise_input_error(
                np.isinf(values), "is not a finite number", "Correct it, or empty the cell."
            )
    return numeric_columns, labels if is_nominal else []


def encode_ratings(rating: Column | None, raters: list[Column], diagnostics: Diagnostics) -> RatingRows:
    """Return the rows of the judge's `rating` and of `raters`, including those without a rating."""
    if rating is None and len(raters) < 2:
        cause = "Give the column of ratings as --rating, or two or more --rater columns to compare."
        raise InputError(cause, code="missing_role", option="rating")
    columns, nominal_labels = to_numeric_ratings(raters if rating is None else [*raters, rating], diagnostics)
    if raters:
        rater_ratings = np.array([column.values for column in columns[: len(raters)]]).T
    else:
        rater_ratings = np.full((len(columns[0]), 1), np.nan)
    names = tuple(column.names[0] if column.names else f"rater {number}" for number, column in enumerate(raters, 1))
    rows = RatingRows("rating", rater_ratings, raters=names, nominal_labels=tuple(nominal_labels))
    if rating is None:
        return rows
    if rows.is_nominal and not raters:
        examples = rating.values.drop_nulls().unique(maintain_order=True).head(5)
        raise InputError(
            f"The {rating.title} has {format_list(examples)}.",
            "Give numbers, or verdicts such as win, tie and loss.",
            code="invalid_value",
            option="rating",
        )
    return rows.replace(judge_ratings=columns[-1].values)
