"""The latest rows, which have no truth yet: how their outputs and features differ from those of the evaluated rows."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import polars as pl

from calipers.analysis.dependence.sample import list_unassigned_columns
from calipers.arrays import Array, sample_indices
from calipers.core.evaluation import Evaluation
from calipers.core.schema.periods import UnlabeledRows, UnlabeledShift
from calipers.data.binning import bin_column
from calipers.data.columns import to_column
from calipers.data.names import is_id_name, is_time_name
from calipers.errors import format_plural
from calipers.formatting import format_code, format_code_list, format_distinct_numbers, format_percent
from calipers.inference.homogeneity import MIN_SHIFT_SIZE, run_chi_square_test
from calipers.inference.paired import apply_holm_correction
from calipers.partitioned.operations import get_row_offset, map_reduce, take_rows
from calipers.results import Finding, to_json_number

type _Role = Literal["output", "feature"]

_SAMPLE_SIZE = 20_000  # of each side
_BIN_COUNT = 5
_MAX_LISTED_SHIFTS = 20
_MAX_OUTPUT_COLUMNS = 20
_GOLDEN_FRACTION = (5**0.5 - 1) / 2  # its multiples modulo 1 are spread evenly, whatever the rows' pattern


def _sample_true_indices(mask: Array, offset: int, share: float) -> Array:
    indices = np.flatnonzero(mask) + offset
    return indices[indices * _GOLDEN_FRACTION % 1 < share]


def _is_ordinal_key(series: pl.Series) -> bool:
    """Return whether `series` counts the rows or follows their time, so that later rows always differ in it."""
    if series.dtype.is_temporal() or is_time_name(series.name) or is_id_name(series.name):
        return True
    return series.dtype.is_integer() and series.n_unique() == len(series)


def _iterate_columns(evaluation: Evaluation, time_column: str, indices: Array) -> Iterator[tuple[_Role, pl.Series]]:
    """Yield the outputs and then the features, at the `indices` of the input."""
    dataset, order = evaluation.dataset, np.unique(indices)
    table = dataset.table.load_subsample(order)
    for role in ("score", "prediction"):
        if names := dataset.roles.get(role):
            yield from (("output", table.get_column(name, indices)) for name in names[:_MAX_OUTPUT_COLUMNS])
        elif (values := getattr(evaluation.settings, role)) is not None:
            column = to_column(values, role)
            if column.is_matrix:
                for index, vector in enumerate(column.values[indices].T[:_MAX_OUTPUT_COLUMNS]):
                    yield "output", pl.Series(f"{role} {index}", vector)
            else:
                yield "output", pl.Series(role, column.values[indices])
    inputs = evaluation.model_inputs
    for name in list_unassigned_columns(dataset):
        if name in (time_column, *dataset.roles.get("id", ())) or (inputs and name not in inputs.columns):
            continue
        if not _is_ordinal_key(series := table.get_column(name, indices)):
            yield "feature", series


def _compute_mean(series: pl.Series) -> float | None:
    if not series.dtype.is_float():  # integers may be codes
        return None
    mean = series.fill_nan(None).mean()
    return to_json_number(mean) if isinstance(mean, float) else None


def measure_shifts(evaluation: Evaluation, time_column: str, is_recent: Array, row_count: int) -> list[UnlabeledShift]:
    """Return the shift of each column in the `row_count` input rows of `is_recent`: outputs first, then by size."""
    dataset = evaluation.dataset
    assert dataset.input_indices is not None
    labeled = take_rows(
        dataset.input_indices, sample_indices(len(dataset.rows), _SAMPLE_SIZE, evaluation.settings.seed)
    )
    recent = map_reduce(
        _sample_true_indices,
        is_recent,
        get_row_offset(is_recent),
        _SAMPLE_SIZE / row_count,
        merge=lambda *parts: np.concatenate(parts),
    )
    columns = [
        (role, series)
        for role, series in _iterate_columns(evaluation, time_column, np.concatenate([labeled, recent]))
        if not (series.dtype.is_nested() or series.dtype in (pl.Object, pl.Binary, pl.Null))
    ]
    results = [
        run_chi_square_test(bin_column(series, _BIN_COUNT).codes.astype(np.intp), len(labeled)) for _, series in columns
    ]
    alpha = 1 - evaluation.evaluator.confidence
    shifts = [
        UnlabeledShift(
            column=series.name,
            role=role,
            size=result.distance,
            p=p_value,
            shifted=bool((p_value or 0) <= alpha and result.distance >= MIN_SHIFT_SIZE),
            labeled_mean=_compute_mean(series[: len(labeled)]),
            unlabeled_mean=_compute_mean(series[len(labeled) :]) if len(recent) >= 10 else None,
        )
        for (role, series), result, p_value in zip(
            columns, results, apply_holm_correction([result.p_value for result in results]), strict=True
        )
    ]
    return sorted(shifts, key=lambda shift: (not shift.shifted, shift.role != "output", -shift.size))


def summarize_shifts(start: str | float, row_count: int, shifts: list[UnlabeledShift]) -> UnlabeledRows:
    return UnlabeledRows(start=start, rows=row_count, tested=len(shifts), shifts=shifts[:_MAX_LISTED_SHIFTS])


def build_unlabeled_finding(unlabeled: UnlabeledRows) -> Finding:
    """Return the finding on the `unlabeled` rows. It is a warning if they have shifted."""
    verb = "has" if unlabeled.rows == 1 else "have"
    subject = (
        f"{format_plural(unlabeled.rows, 'row')} from {unlabeled.start} on {verb} no truth yet, "
        "so no metric is estimated there."
    )
    if not (shifted := [shift for shift in unlabeled.shifts if shift.shifted]):
        message = (
            f"{subject} No shift was found in {format_plural(unlabeled.tested, 'column')} of outputs and features."
        )
        remedy = "Evaluate again once their truth is known: a model can get worse without any shift in its inputs."
        return Finding("unlabeled_rows", message, remedy)
    first, names = shifted[0], [shift.column for shift in shifted]
    if first.labeled_mean is None or first.unlabeled_mean is None:
        detail = f"the total variation distance of {format_code(first.column)} is {format_percent(first.size)}"
    else:
        before, after = format_distinct_numbers(first.labeled_mean, first.unlabeled_mean)
        detail = f"the mean of {format_code(first.column)} went from {before} to {after}"
    suspect = next((shift.column for shift in shifted if shift.role == "feature"), None)
    remedy = f"Check how {format_code(suspect)} is computed, and label" if suspect else "Label"
    return Finding(
        "unlabeled_shift",
        f"{subject} They differ from the earlier rows in {format_code_list(names)}: {detail}.",
        f"{remedy} a random sample of those rows: a shift alone does not show how well the model does.",
        columns=names,
    )
