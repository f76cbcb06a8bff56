"""Keep the values of identifier columns that the user did not name out of the slices of a report."""

import operator
from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.core.evaluation import Evaluation
from calipers.core.schema.base import Conditions
from calipers.data.binning import (
    EACH_VALUE,
    BinnedColumn,
    bin_column,
    compute_condition_mask,
    find_shortest_decimal,
    get_binning_values,
)
from calipers.data.identifiers import MAX_ROUND_DIGITS, count_significant_digits, is_identifier
from calipers.errors import InputError, quote_value
from calipers.partitioned.operations import get_row_offset, map_elementwise, map_reduce, take_rows


def _is_requested_column(evaluation: Evaluation, name: str) -> bool:
    """Return whether the column `name` is in the option `slices`, `protected` or `edges`."""
    groupings = evaluation.dataset.groupings
    return name in groupings.columns or name in groupings.edges


def _round_exact_edges(series: pl.Series, binned: BinnedColumn) -> BinnedColumn:
    """Lower each edge that is a row's exact value to a shorter decimal that separates the same rows."""
    edges = [condition["from"] for condition in binned.conditions[1 : binned.range_count]]
    if all(count_significant_digits(edge) <= MAX_ROUND_DIGITS for edge in edges):
        return binned
    values, rounded_edges = get_binning_values(series), []
    for edge in edges:
        previous = float(values[np.isfinite(values) & (values < edge)].max(initial=-np.inf))
        is_exact = np.isfinite(previous) and (values == edge).any()
        rounded_edges.append(find_shortest_decimal(previous + (edge - previous) / 10, edge) if is_exact else edge)
    return binned if rounded_edges == edges else bin_column(series, binned.range_count, rounded_edges)


def bin_search_column(evaluation: Evaluation, series: pl.Series, bin_count: int) -> BinnedColumn:
    """Return the bins of `series` for the slice search. No range edge reveals the value of a row."""
    binned = bin_column(series, bin_count, evaluation.dataset.groupings.edges.get(series.name))
    if not binned.range_count or _is_requested_column(evaluation, series.name):
        return binned
    if is_identifier(series):
        return bin_column(series, bin_count, [EACH_VALUE])
    return _round_exact_edges(series, binned) if series.dtype.is_numeric() else binned


def redact_conditions(evaluation: Evaluation, where: Conditions, columns: Sequence[BinnedColumn]) -> Conditions:
    """Return `where` with each identifier replaced by {"value_of_row": n}, the first input row that has it.

    `columns` are the binned search columns, on the rows of `evaluation`.
    """
    if evaluation.settings.examples > 0:
        return where
    dataset, redacted = evaluation.dataset, dict(where)
    for name, condition in where.items():
        if condition is None or isinstance(condition, dict) or _is_requested_column(evaluation, name):
            continue
        if is_identifier(dataset.get_column(name)):
            binned = next(column for column in columns if column.name == name)
            index = int((binned.codes == binned.conditions.index(condition)).argmax())
            redacted[name] = {
                "value_of_row": index if dataset.input_indices is None else int(dataset.input_indices[index])
            }
    return redacted


def match_condition(evaluation: Evaluation, name: str, condition: object) -> Array:
    """Return the mask of the rows whose column `name` meets `condition`, which may be redacted."""
    series, input_indices = evaluation.dataset.get_column(name), evaluation.dataset.input_indices
    if not isinstance(condition, Mapping) or "value_of_row" not in condition:
        return compute_condition_mask(series, condition)
    row = condition["value_of_row"]
    if not isinstance(row, Integral):
        indices = []
    elif input_indices is None:
        indices = [int(row)] if 0 <= int(row) < len(series) else []
    else:
        indices = map_reduce(
            lambda values, start: (start + np.flatnonzero(values == row)).tolist(),
            input_indices,
            get_row_offset(input_indices),
            merge=operator.add,
        )
    if not indices:
        raise InputError(
            f"value_of_row={quote_value(row)} for column {quote_value(name)} is not an evaluated row.",
            "Pass the slice's `where` unchanged.",
            code="unknown_row",
            option="where",
        )
    codes = bin_column(series, 1, [EACH_VALUE]).codes
    return map_elementwise(np.equal, codes, take_rows(codes, np.array(indices))[0])
