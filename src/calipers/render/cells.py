"""Format numbers as table cells that sort by value. An undefined value (None or NaN) is a dash."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from calipers.core.document import Cell, Table
from calipers.formatting import (
    format_count,
    format_interval,
    format_number,
    format_p_value,
    format_percent,
    format_point_estimate,
)
from calipers.results import Estimate

MAX_MATRIX_COLUMNS = 12
UNDEFINED_CELL = Cell("–")


def create_count_cell(value: float) -> Cell:
    return Cell(format_count(value), sort_key=value)


def create_number_cell(value: float | None, decimal_places: int | None = None) -> Cell:
    """Return a cell that shows `value` to `decimal_places`, or by default to three significant digits."""
    if value is None or not math.isfinite(value):
        return UNDEFINED_CELL
    return Cell(format_number(value, decimal_places), sort_key=value)


def create_percent_cell(value: float | None) -> Cell:
    if value is None or not math.isfinite(value):
        return UNDEFINED_CELL
    return Cell(format_percent(value), sort_key=value)


def create_p_value_cell(p: float | None) -> Cell:
    if p is None or math.isnan(p):
        return UNDEFINED_CELL
    return Cell(format_p_value(p), sort_key=p)


def create_estimate_cell(estimate: Estimate | None, signed: bool = False, tone: str = "") -> Cell:
    """Return a cell that shows `estimate` with its interval. With `signed`, positive numbers get a plus sign."""
    if estimate is None or not math.isfinite(estimate.value):
        return UNDEFINED_CELL
    text, interval = format_point_estimate(estimate, signed), format_interval(estimate, signed)
    return Cell(text, interval, sort_key=estimate.value, tone=tone)


def create_point_cell(estimate: Estimate | None) -> Cell:
    """Return a cell that shows `estimate` without its interval."""
    return replace(create_estimate_cell(estimate), secondary_text="")


def build_matrix_table(
    corner_label: str,
    row_labels: Sequence[object],
    column_labels: Sequence[object],
    counts: Sequence[Sequence[float]],
) -> Table | None:
    """Return `counts` as a table, or None if it has more than MAX_MATRIX_COLUMNS columns."""
    if len(column_labels) > MAX_MATRIX_COLUMNS:
        return None
    rows = [[Cell(str(label)), *map(create_count_cell, row)] for label, row in zip(row_labels, counts, strict=True)]
    return Table([corner_label, *map(str, column_labels)], rows)
