"""Assign the training rows and the test rows of each fold."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.data.binning import get_binning_values
from calipers.data.columns import to_column, to_column_values
from calipers.data.labels import factorize_columns
from calipers.data.parsing.dates import parse_text_dates
from calipers.errors import InputError, format_plural, quote_value
from calipers.models.containers import DataSplit, RowContainer, count_rows
from calipers.settings import CrossValidationSettings


class Split(NamedTuple):
    """The row indices of one fold."""

    train: Array
    test: Array


def _encode_role(values: object, role: str, row_count: int) -> Array:
    """Return an integer code for each of `values`, which must be `row_count` values with none missing."""
    column = to_column(values, role)
    if len(column) != row_count:
        raise InputError(
            f"There are {row_count:,} rows, but {len(column):,} values for the {role}.",
            code="invalid_shape",
            option=role,
        )
    if (missing_mask := column.find_missing_mask()) is not None:
        column.raise_input_error(missing_mask, "is missing", "Fill in the missing values, or remove those rows.")
    return factorize_columns(column)[0].codes


def _create_forward_splits(times: RowContainer, fold_count: int, row_count: int) -> list[Split]:
    """Return splits that train only on earlier `times`. Rows with equal times are on the same side."""
    from sklearn.model_selection import TimeSeriesSplit

    series = parse_text_dates(pl.Series("time", to_column_values(times, "time")))
    if not (series.dtype.is_numeric() or series.dtype.is_temporal()):
        raise InputError(
            f"The time must be numbers or dates, not {quote_value(series[0])}.",
            "Write dates as 2025-01-31.",
            code="type_mismatch",
            option="time",
        )
    time_codes = _encode_role(get_binning_values(series), "time", row_count)
    order = np.argsort(time_codes, kind="stable")
    offsets = np.searchsorted(time_codes[order], np.arange(int(time_codes.max()) + 2))
    bounds = ((offsets[test[0]], offsets[test[-1] + 1]) for _, test in TimeSeriesSplit(fold_count).split(offsets[:-1]))
    return [Split(order[:start], order[start:end]) for start, end in bounds]


def _create_shuffled_splits(
    settings: CrossValidationSettings, fold_count: int, row_count: int, classes: Array | None, units: Array | None
) -> list[Split]:
    """Return `settings.repeats` sets of folds, stratified by `classes` and grouped by `units` where given."""
    from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

    if classes is not None and np.bincount(classes).max() < fold_count:
        classes = None
    if classes is None:
        splitter_type = KFold if units is None else GroupKFold
    else:
        splitter_type = StratifiedKFold if units is None else StratifiedGroupKFold
    splitters = (
        splitter_type(fold_count, shuffle=True, random_state=settings.seed + repeat)
        for repeat in range(settings.repeats)
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # such folds are reported as undefined
        return [Split(*pair) for splitter in splitters for pair in splitter.split(np.empty(row_count), classes, units)]


def _describe_shuffled_splits(fold_count: int, repeat_count: int, is_stratified: bool, has_units: bool) -> str:
    description = f"{fold_count} shuffled, stratified folds" if is_stratified else f"{fold_count} shuffled folds"
    if has_units:
        description += " with no unit on both sides"
    if repeat_count > 1:
        description += f", repeated {repeat_count} times"
    return description


def _run_splitter(cv: Any, data: DataSplit) -> list[Split]:
    """Return the splits of `cv`: a scikit-learn splitter, or pairs of index arrays or masks."""
    keywords = {} if data.units is None else {"groups": data.units}
    pairs = cv.split(data.X, data.y, **keywords) if hasattr(cv, "get_n_splits") else cv
    indices = np.arange(count_rows(data.X))
    return [Split(indices[train], indices[test]) for train, test in pairs]


def _make_split_error(cause: str, remedy: str, option: str = "cv") -> InputError:
    return InputError(cause, remedy, code="invalid_split", option=option)


def _validate_splits(splits: list[Split], units: Array | None, require_disjoint_units: bool) -> None:
    """Raise `InputError` if a side of a split is empty, or both sides share a row or a unit."""
    if not splits:
        raise _make_split_error(
            "The splitter made no folds.", "Give a number of folds, or a splitter that is not an exhausted iterator."
        )
    remedy = "Use fewer folds or another splitter, such as GroupKFold for units."
    for index, (train, test) in enumerate(splits):
        if not len(train) or not len(test):
            raise _make_split_error(f"Fold {index} is empty on one side.", remedy)
        if units is not None and require_disjoint_units:
            is_shared = np.isin(units[test], units[train])
        else:
            is_shared = np.isin(test, train)
        if is_shared.any():
            raise _make_split_error(f"Fold {index} has a {'row' if units is None else 'unit'} on both sides.", remedy)


def create_splits(
    settings: CrossValidationSettings, data: DataSplit, times: RowContainer | None, is_stratified: bool
) -> tuple[list[Split], str]:
    """Return the splits that `settings.cv` specifies, and their description for the report."""
    row_count, cv = count_rows(data.X), settings.cv
    units = None if data.units is None else _encode_role(data.units, "unit", row_count)
    fold_count = int(cv) if isinstance(cv, int | np.integer) else None
    if fold_count is None and (times is not None or settings.repeats > 1):
        raise _make_split_error(
            "A splitter makes its own folds, so time and repeats do not apply.", "Give cv as a number."
        )
    if times is not None and settings.repeats > 1:
        raise _make_split_error(
            "Forward folds are deterministic, so they cannot be repeated.", "Leave out repeats.", option="repeats"
        )
    try:
        if fold_count is None:
            splits = _run_splitter(cv, data._replace(units=units))
            description = f"{format_plural(len(splits), 'fold')} from {type(cv).__name__}"
        elif times is not None:
            splits = _create_forward_splits(times, fold_count, row_count)
            description = f"{fold_count} forward folds, each trained only on earlier rows"
        else:
            classes = _encode_role(data.y, "truth", row_count) if is_stratified else None
            splits = _create_shuffled_splits(settings, fold_count, row_count, classes, units)
            description = _describe_shuffled_splits(fold_count, settings.repeats, is_stratified, units is not None)
    except InputError:
        raise
    except (ValueError, TypeError, IndexError) as error:
        raise _make_split_error(
            f"Cannot make folds with cv={quote_value(cv)}: {error}",
            "Give fewer folds, or unit= if the splitter needs groups.",
        ) from None
    _validate_splits(splits, units, require_disjoint_units=times is None)
    return splits, description
