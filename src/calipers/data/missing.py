"""Missing and ignored values: select the rows to evaluate, and report the others."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from calipers.arrays import Array
from calipers.data.columns import Column, check_lengths
from calipers.data.diagnostics import Diagnostics
from calipers.data.labels import LabelMatcher, canonicalize_label, normalize_spelling
from calipers.errors import InputError, format_list, format_plural
from calipers.formatting import format_percent
from calipers.settings import Settings, to_list

ZERO_WEIGHT_MESSAGE = "of weight zero left out"


class RowCounts(NamedTuple):
    """The total row count, and the number of rows removed for each reason."""

    total: int
    training: int
    ignored: int
    zero_weight: int
    missing: int

    @property
    def kept_count(self) -> int:
        return self.total - sum(self[1:])


def find_ignored(truth: Column, settings: Settings) -> Array:
    """Return where `truth` has one of `settings.ignore_label`."""
    if truth.is_nested:
        cause = f"--ignore-label does not apply to the lists in the {truth.title}."
        raise InputError(cause, "Remove the label from the lists.", option="ignore_label")
    ignored = to_list(settings.ignore_label)
    if truth.is_numeric:
        return np.isin(
            truth.values, [label for label in map(canonicalize_label, ignored) if not isinstance(label, str)]
        )
    values = truth.values.unique().drop_nulls().to_list()
    labels = set(map(LabelMatcher(map(normalize_spelling, values)), ignored))
    matches = [value for value in values if normalize_spelling(value) in labels]
    return truth.values.is_in(matches).fill_null(False).to_numpy()


def _reject_missing_values(role: str, column: Column, is_missing: Array) -> None:
    remedy = "Fill those in, or drop them with --drop-missing."
    if role == "prediction" and is_missing.ndim == 1 and not column.is_nested:
        is_label = not column.is_numeric or not (column.values[~np.isnan(column.values)] % 1).any()
        if is_label:
            remedy += " To count them as wrong answers, give --missing-as-wrong."
    if column.has_na_tokens and role in ("truth", "prediction"):
        remedy += " If NA or the like is a label, give --keep-na."
    column.raise_input_error(is_missing, "is missing", remedy, code="missing_value", option="drop_missing")


def _find_zero_weights(weight: Column) -> Array | None:
    if weight.is_matrix or weight.is_nested:
        cause = f"The {weight.title} has several values in a row."
        raise InputError(cause, "Give one weight for each row.", code="invalid_shape", option="weight")
    if not weight.is_numeric or weight.values.min() > 0:
        return None
    if (weight.values < 0).any():
        weight.raise_input_error(weight.values < 0, "is negative", "Weights must be zero or more.")
    return weight.values == 0


def select_rows(columns: Mapping[str, Column], settings: Settings) -> tuple[Array | None, RowCounts]:
    """Return the indices of the rows to keep, or None for all, and the counts of the others.

    A row with a missing value is an error without `settings.drop_missing`, unless it is removed for another reason.
    """
    row_count = check_lengths(columns.values())
    is_removed: Array | None = None

    def remove_rows(mask: Array | None) -> int:
        nonlocal is_removed
        if mask is None:
            return 0
        previous_count = 0 if is_removed is None else np.count_nonzero(is_removed)
        is_removed = mask if is_removed is None else is_removed | mask
        return int(np.count_nonzero(is_removed) - previous_count)

    training_count = remove_rows(columns["is_training"].values if "is_training" in columns else None)
    ignored_count = 0
    if settings.ignore_label is not None and "truth" in columns:
        ignored_count = remove_rows(find_ignored(columns["truth"], settings).reshape(row_count, -1).any(1))
    zero_count = remove_rows(_find_zero_weights(columns["weight"]) if "weight" in columns else None)
    missing_count = 0
    for role, column in columns.items():
        if (is_missing := column.find_missing_mask()) is None:
            continue
        if is_removed is not None:
            is_missing = (is_missing.T & ~is_removed).T
        if is_missing.any() and not settings.drop_missing:
            _reject_missing_values(role, column, is_missing)
        missing_count += remove_rows(is_missing.reshape(row_count, -1).any(1))
    counts = RowCounts(row_count, training_count, ignored_count, zero_count, missing_count)
    return None if is_removed is None or counts.kept_count == row_count else np.flatnonzero(~is_removed), counts


def report_removed_rows(counts: RowCounts, settings: Settings, diagnostics: Diagnostics) -> None:
    """Add the `counts` of removed rows to `diagnostics`. Raise `InputError` if no row remains."""
    if not counts.kept_count:
        cause = "No row is left: each has weight zero, an ignored label or a missing value."
        raise InputError(cause, "Check the columns.", code="no_rows")
    if counts.ignored:
        labels = format_list(to_list(settings.ignore_label))
        diagnostics.add_assumption(f"{format_plural(counts.ignored, 'row')} with the truth {labels} left out.")
    if counts.zero_weight:
        diagnostics.add_assumption(f"{format_plural(counts.zero_weight, 'row')} {ZERO_WEIGHT_MESSAGE}.")
    if counts.missing:
        diagnostics.add_finding(
            "dropped_rows",
            f"Dropped {format_plural(counts.missing, 'row')} of {counts.total:,} "
            f"({format_percent(counts.missing / counts.total)}) for a missing value.",
            "Find out why they are missing: if the model failed on those rows, the metrics are optimistic.",
        )


def filter_complete_rows(
    columns: dict[str, Column], settings: Settings, diagnostics: Diagnostics
) -> tuple[dict[str, Column], Array | None]:
    """Return `columns` with only the rows to evaluate, and the indices of those rows unless they are all."""
    indices, counts = select_rows(columns, settings)
    if indices is None:
        return columns, None
    report_removed_rows(counts, settings, diagnostics)
    return {role: column.take(indices) for role, column in columns.items()}, indices
