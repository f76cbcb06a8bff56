"""Test whether the features and the truth are distributed differently in the training and the test rows."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
from msgspec.structs import replace

from calipers.core.evaluation import Evaluation
from calipers.core.schema.models import ColumnShift, TrainingShift
from calipers.data.binning import bin_column
from calipers.errors import format_plural
from calipers.formatting import format_code, format_code_list, format_percent
from calipers.inference.homogeneity import MIN_SHIFT_SIZE, HomogeneityResult, run_chi_square_test
from calipers.inference.paired import apply_holm_correction
from calipers.models.containers import DataSplit, RowContainer, count_rows, take_rows
from calipers.models.features import build_feature_table, concatenate_features
from calipers.results import Finding

_MAX_SAMPLE_ROWS = 50_000
_MAX_LISTED_FEATURES = 20
_BIN_COUNT = 5


def _sample_independent_rows(values: RowContainer, units: RowContainer | None, seed: int) -> pl.DataFrame:
    """Return up to `_MAX_SAMPLE_ROWS` random rows of `values`, with at most one from each of `units`."""
    indices = np.random.default_rng(seed).permutation(count_rows(values))
    if units is not None:
        indices = indices[pl.Series(np.asarray(units)[indices]).is_first_distinct().to_numpy()]
    return build_feature_table(take_rows(values, np.sort(indices[:_MAX_SAMPLE_ROWS]))).frame


def _run_column_tests(train: DataSplit, test: DataSplit, seed: int) -> dict[str, HomogeneityResult]:
    """Test each column that `train.X` and `test.X` share."""
    train_frame, test_frame = (_sample_independent_rows(split.X, split.units, seed) for split in (train, test))
    return {
        column.name: run_chi_square_test(bin_column(column, _BIN_COUNT).codes.astype(np.intp), train_frame.height)
        for column in concatenate_features(train_frame, test_frame)
        if not isinstance(column.dtype, pl.Struct | pl.Array)
    }


def _measure_column_shifts(evaluation: Evaluation, train: DataSplit, test: DataSplit) -> list[ColumnShift]:
    """Return each column's shift, significant ones first. P-values use independent rows; sizes ignore units."""
    alpha, seed = 1 - evaluation.evaluator.confidence, evaluation.settings.seed
    test_results = size_results = _run_column_tests(train, test, seed)
    if train.units is not None or test.units is not None:
        size_results = _run_column_tests(train._replace(units=None), test._replace(units=None), seed)
    p_values = apply_holm_correction([result.p_value for result in test_results.values()])
    shifts = []
    for name, p_value in zip(test_results, p_values, strict=True):
        size = size_results[name].distance
        is_shifted = bool((p_value or 0) <= alpha and size >= MIN_SHIFT_SIZE)
        shifts.append(ColumnShift(column=name, size=size, p=p_value, shifted=is_shifted))
    return sorted(shifts, key=lambda shift: (not shift.shifted, -shift.size))


def _check_label_shift(shifts: list[ColumnShift], truth_columns: Sequence[str]) -> list[Finding]:
    if not (shifts and shifts[0].shifted):
        return []
    message = (
        "The distribution of the truth differs between the training and the test rows, by a total variation distance "
        f"of {format_percent(shifts[0].size)}."
    )
    remedy = "If the test rows are the ones like production, reweight the training rows or recalibrate the model."
    return [Finding("label_shift", message, remedy, columns=list(truth_columns))]


def _check_feature_shift(shifts: list[ColumnShift]) -> list[Finding]:
    if not (names := [shift.column for shift in shifts if shift.shifted]):
        return []
    largest = format_code(names[0])
    message = (
        f"{len(names):,} of {format_plural(len(shifts), 'feature')} shifted between the training and the test rows: "
        f"{format_code_list(names)}. The total variation distance of {largest} is {format_percent(shifts[0].size)}."
    )
    remedy = f"Check that {largest} is computed as it was for training, and if it is, retrain on rows like these."
    return [Finding("feature_shift", message, remedy, columns=names)]


def measure_drift(
    evaluation: Evaluation, train: DataSplit, test: DataSplit, is_ignored: Callable[[str], bool] | None
) -> tuple[TrainingShift, list[Finding]]:
    """Return the shift from `train` to `test` in the truth and in the features.

    `is_ignored` returns whether the model ignores a column, whose shift is then left out. With None, `X` does not hold
    features, and only the truth is tested.
    """
    feature_shifts = []
    if is_ignored is not None:
        shifts = _measure_column_shifts(evaluation, train, test)
        ignored = [shift for shift in shifts[:_MAX_LISTED_FEATURES] if shift.shifted and is_ignored(shift.column)]
        feature_shifts = [shift for shift in shifts if shift not in ignored]
    label_shifts = []
    if train.y is not None and test.y is not None:
        target_shifts = _measure_column_shifts(evaluation, train._replace(X=train.y), test._replace(X=test.y))
        label_shifts = [replace(shift, column="truth") for shift in target_shifts[:1]]
    result = TrainingShift(
        labels=label_shifts, features=feature_shifts[:_MAX_LISTED_FEATURES], tested=len(feature_shifts)
    )
    label_findings = _check_label_shift(label_shifts, evaluation.dataset.roles.get("truth", ()))
    return result, [*label_findings, *_check_feature_shift(feature_shifts)]
