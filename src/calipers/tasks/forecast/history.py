"""Read the past values of the series, from the option `history`."""

import os
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.data.columns import Column, to_column
from calipers.data.names import is_time_name
from calipers.data.role_columns import build_role_column
from calipers.data.roles.rules import RoleRules
from calipers.data.roles.vocabulary import is_truth_like_name
from calipers.data.table import Table
from calipers.data.times import read_time_column
from calipers.errors import InputError, format_list, format_plural, quote_value
from calipers.io.partitioned.opening import load_table_in_memory
from calipers.settings import Settings
from calipers.tasks.forecast.calendar import Calendar, to_physical_times
from calipers.tasks.forecast.keys import encode_series, mark_changes, order_rows, read_series_keys, restore_order
from calipers.tasks.forecast.layout import Layout
from calipers.tasks.forecast.matching import SERIES_NAMES, TARGET_TIME_NAMES, find_named_column
from calipers.tasks.forecast.observations import Observations

_VALUE_NAMES = ("y", "observed", "observation", "oracle_value", "value", "target")


@dataclass(frozen=True)
class History:
    """Past values in the order of their table. A missing value is NaN."""

    table: Table
    keys: pl.DataFrame  # with the names of the forecasts' series columns
    times: pl.Series
    values: Array
    is_embedded: bool = False  # whether it comes from the table of forecasts, and can then omit series

    def to_observations(self, series_keys: pl.DataFrame, calendar: Calendar) -> Observations:
        """Return the values of the series in `series_keys`. Raises `InputError` for a repeated series and time."""
        series = encode_series(self.keys, series_keys)[0] if self.keys.width else np.zeros(len(self.values), np.int32)
        steps = calendar.convert(to_physical_times(self.times))
        order = order_rows(series, steps)
        series, steps = series[order], steps[order]
        is_new = mark_changes(series, steps)
        if not is_new.all() and (is_repeated := restore_order(~is_new & (series >= 0), order)).any():
            location = self.table.format_row_location(int(is_repeated.argmax()))
            raise InputError(
                f"The history repeats a series and time in {format_plural(int(is_repeated.sum()), 'row')}, "
                f"first at {location}.",
                "Give one value for each series and time, or name the columns that tell series apart with --series.",
                code="repeated_forecast",
                location=location,
                option="history",
            )
        known = slice(series.searchsorted(np.int32(0)), None)
        observations = Observations.from_sorted(
            series[known], steps[known], self.values[order][known], series_keys.height or 1
        )
        return replace(observations, source_rows=(range(len(series)) if isinstance(order, slice) else order)[known])


def read_optional_numbers(column: Column) -> Array:
    """Return the numbers in `column`, with NaN for the missing ones."""
    if (is_missing := column.find_missing_mask()) is None:
        return column.to_floats()
    values = np.full(len(column), np.nan)
    values[~is_missing] = column.take(np.flatnonzero(~is_missing)).to_floats()
    return values


def _select_column(table: Table, role: str, names: list[str | None], candidates: list[str]) -> str:
    """Return the column of `table` with the first of `names` that it has, or else the only one of `candidates`."""
    if name := find_named_column(table.frame.columns, list(filter(None, names))):
        return name
    if len(candidates) != 1:
        raise InputError(
            f"No column of the history is known to be its {role}. It has {format_list(table.frame.columns)}.",
            "Name its series, time and value columns as in the table of forecasts.",
            code="missing_role",
            option="history",
        )
    return candidates[0]


def read_history_table(table: Table, layout: Layout, truth_name: str | None) -> History:
    """Return the history in `table`, whose columns have the names in `layout` and `truth_name`, or usual ones."""
    aliases = SERIES_NAMES if len(layout.series) == 1 else ()
    key_names = [_select_column(table, f"series, {quote_value(name)}", [name, *aliases], []) for name in layout.series]
    others = [name for name in table.frame.columns if name not in key_names]
    times = [name for name in others if table.frame[name].dtype.is_temporal()] or list(filter(is_time_name, others))
    time_name = _select_column(table, "time", [layout.time, *TARGET_TIME_NAMES], times)
    numbers = [name for name in others if name != time_name and table.frame[name].dtype.is_numeric()]
    usual_names = [name for name in _VALUE_NAMES if find_named_column(numbers, [name])]
    value_name = _select_column(
        table, "value", [truth_name, *usual_names], list(filter(is_truth_like_name, numbers)) or numbers
    )
    keys = read_series_keys(table, key_names).rename(dict(zip(key_names, layout.series, strict=True)))
    values = read_optional_numbers(build_role_column(table, [value_name], "truth", Settings(), RoleRules()))
    return History(table, keys, read_time_column(table, time_name, option="history"), values)


def load_history(source: object, layout: Layout, truth_name: str | None, keep_na: bool = False) -> History:
    """Return the history in `source`: a path, a table or a `History`."""
    if isinstance(source, History):
        return source
    is_path = isinstance(source, str | os.PathLike)
    try:
        if not is_path and not isinstance(source, dict | Table) and not hasattr(source, "columns"):
            cause = f"It has {format_plural(len(to_column(source, 'history')), 'value')} and no times."
            raise InputError(cause, "Give a file or a table with a time column.", code="invalid_shape")
        table = source if isinstance(source, Table) else load_table_in_memory(source, Settings(keep_na=keep_na))
        return read_history_table(table, layout, truth_name)
    except InputError as error:
        if error.code == "missing_role":
            raise
        cause = f"In the history: {error.cause}"
        raise InputError(cause, error.remedy, code=error.code, location=error.location, option="history") from None


def embed_history(table: Table, layout: Layout, truth_name: str) -> History:
    """Return the distinct observations in a `table` of forecasts."""
    is_first = table.frame.select(pl.struct(*layout.series, layout.time).is_first_distinct()).to_series()
    return replace(
        read_history_table(table.take_rows(is_first.arg_true().to_numpy()), layout, truth_name), is_embedded=True
    )
