"""Read a column of times: dates, timestamps or numbers."""

import datetime
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.data.columns import Column, format_row_index, to_column_values
from calipers.data.parsing.cells import is_missing_token
from calipers.data.parsing.dates import DATE_ORDERS, parse_distinct_dates
from calipers.data.table import Table
from calipers.errors import InputError, quote_value

_OFFSET_PATTERN = r":[0-9]{2}(?:\.[0-9]+)? ?(?P<zone>Z|UTC|(?P<sign>[+-])(?P<hours>[0-9]{2}):?(?P<minutes>[0-9]{2})?)$"
_MAX_OFFSET_RANGE_MINUTES = 60  # the offsets of one zone differ by this much with daylight saving time
_COMPACT_DATE_RANGE = (1900_01_01, 2199_12_31)
_FORMAT_REMEDY = "Write every time as a date (2025-01-31), a timestamp (2025-01-31 14:30:00) or a number."


def _reject_rows(column: Column, is_invalid: pl.Series, problem: str, remedy: str, code: str, option: str) -> None:
    if is_invalid.any():
        column.raise_input_error(is_invalid.fill_null(False).to_numpy(), problem, remedy, code=code, option=option)


def _check_time_zones(column: Column, option: str) -> None:
    """Raise `InputError` unless the text times of `column` all have no offset, or the offsets of one zone."""
    parts = column.values.str.extract_groups(_OFFSET_PATTERN).struct.unnest()
    if parts["zone"].null_count() == len(parts):
        return
    hours, minutes = (pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hours", "minutes"))
    signed = (hours * 60 + minutes) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    offsets = parts.select(pl.when(pl.col("zone").is_not_null()).then(signed)).to_series()
    usual = offsets.mode().sort()[0]
    if usual is None:
        is_other, problem = offsets.is_not_null(), "mixes time zones: most times have no UTC offset, but there is one"
    else:
        is_other = ((offsets - usual).abs() > _MAX_OFFSET_RANGE_MINUTES).fill_null(True)
        zone = parts["zone"].filter(offsets == usual)[0]
        problem = f"mixes time zones: the most frequent UTC offset is {zone}, but it is absent or another"
    remedy = "Convert all the times to one zone, such as UTC."
    _reject_rows(column, is_other, problem, remedy, "mixed_time_zones", option)


def _parse_text_times(column: Column, option: str) -> pl.Series:
    """Return the text of `column`, which has no missing value, as numbers, dates or timestamps."""
    text = column.values
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.count() > len(text) / 2:
        _reject_rows(column, numbers.is_null(), "is not a number", _FORMAT_REMEDY, "invalid_time", option)
        integers = text.cast(pl.Int64, strict=False)
        return numbers if integers.has_nulls() else integers
    _check_time_zones(column, option)
    distinct = text.unique(maintain_order=True)
    expanded = distinct.str.replace(r"^([0-9]{4})[-/]([0-9]{1,2})$", "${1}-${2}-01")
    for quarter in range(4):
        expanded = expanded.str.replace(rf"^([0-9]{{4}})[- ]?Q{quarter + 1}$", f"${{1}}-{3 * quarter + 1}-01")
    first, second = sorted((parse_distinct_dates(expanded, order) for order in DATE_ORDERS), key=pl.Series.null_count)
    times = text.replace_strict(distinct, first, return_dtype=first.dtype)
    _reject_rows(column, times.is_null(), "is not a date or a time", _FORMAT_REMEDY, "invalid_time", option)
    if not second.has_nulls():
        is_ambiguous = text.is_in(distinct.filter(first != second).implode())
        problem = "can be read with the day first or the month first"
        _reject_rows(column, is_ambiguous, problem, "Write dates as 2025-01-31.", "ambiguous_date", option)
    return times


def _normalize_numbers(column: Column, numbers: pl.Series, option: str) -> pl.Series:
    """Return `numbers` as Int64 if they are whole, as dates if all are like 20250131, and otherwise as Float64."""
    if not numbers.dtype.is_integer():
        numbers = numbers.cast(pl.Float64)
        _reject_rows(column, ~numbers.is_finite(), "is not finite", _FORMAT_REMEDY, "invalid_time", option)
        if ((numbers % 1 != 0) | (numbers.abs() > 2**62)).any():
            return numbers
    if numbers.is_between(*_COMPACT_DATE_RANGE).all() and len(numbers):
        dates = numbers.cast(pl.Int64).cast(pl.String).str.to_date("%Y%m%d", strict=False)
        if not dates.has_nulls():
            return dates
    return numbers.cast(pl.Int64)


def parse_times(
    series: pl.Series, title: str, format_row_location: Callable[[int], str] = format_row_index, option: str = "time"
) -> pl.Series:
    """Return `series` as Date, as Datetime in microseconds without a zone, as Int64, or as Float64 if it has fractions.

    Times with a zone or an offset become UTC. Raises `InputError`, which names `title`, the first invalid row and
    `option`, for a missing time, one that cannot be parsed, an ambiguous order of day and month, and mixed zones.
    """
    if series.dtype in (pl.String, pl.Categorical, pl.Enum):
        series = series.cast(pl.String).str.strip_chars()
        series = series.set((series == "") | is_missing_token(series), None)
    elif series.dtype.is_float():
        series = series.fill_nan(None)
    column = Column(title, series, format_row_location=format_row_location)
    _reject_rows(
        column, series.is_null(), "is missing", "Fill in the times, or remove those rows.", "missing_time", option
    )
    if series.dtype == pl.String:
        series = _parse_text_times(column, option)
    if series.dtype.is_numeric():
        return _normalize_numbers(column, series, option)
    if isinstance(series.dtype, pl.Datetime):
        return series.dt.cast_time_unit("us").to_physical().cast(pl.Datetime("us"))
    if series.dtype != pl.Date:
        cause = f"The {title} holds {series.dtype}, not times."
        raise InputError(cause, _FORMAT_REMEDY, code="type_mismatch", option=option)
    return series


def read_time_column(table: Table, name: str, indices: Array | None = None, option: str = "time") -> pl.Series:
    """Return `parse_times` of the column `name` of the in-memory `table`, at the row `indices` or at all rows."""
    series, title = table.frame[name], f"column {quote_value(name)}"
    # A reader converts offsets to UTC, so only the file's text shows whether zones are mixed.
    raw = table.get_raw_column(name) if isinstance(series.dtype, pl.Datetime) else series
    if indices is not None:
        series, raw = series.gather(indices), raw.gather(indices)

    def format_row_location(row: int) -> str:
        return table.format_row_location(row if indices is None else int(indices[row]))

    times = parse_times(series, title, format_row_location, option)
    if raw.dtype == pl.String != series.dtype:
        _check_time_zones(Column(title, raw.str.strip_chars(), format_row_location=format_row_location), option)
    return times


def convert_time_values(values: Any, name: str = "time") -> pl.Series:
    """Return the times `values`, in any container, as an unparsed series called `name`."""
    if isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object):
        # Polars would drop the offsets of these, or fail on a mix of them.
        values = [
            value.isoformat() if isinstance(value, datetime.date) and value == value else value for value in values
        ]
    converted = to_column_values(values, name)
    if getattr(converted, "ndim", 1) != 1:
        cause = f"The {name} has several values in a row."
        raise InputError(cause, "Give one time for each row.", code="invalid_shape", option=name)
    return pl.Series(name, converted)
