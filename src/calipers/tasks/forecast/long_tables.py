"""Convert a long table of quantiles, as forecast hubs publish, to one row for each forecast."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.data.columns import Column
from calipers.data.role_columns import build_role_column
from calipers.data.roles.rules import RoleRules
from calipers.data.table import Table
from calipers.errors import InputError, format_list, format_plural, quote_value
from calipers.settings import Settings
from calipers.tasks.forecast.keys import ROW_INDEX
from calipers.tasks.forecast.layout import Layout
from calipers.tasks.forecast.matching import find_named_column

_TYPE_NAMES = ("output_type", "type")


class WideTable(NamedTuple):
    table: Table
    quantile_names: list[str]
    has_observation_rows: bool  # whether the long table also had rows with a truth and no forecast


def _read_column(table: Table, name: str) -> Column:
    return build_role_column(table, [name], "prediction", Settings(), RoleRules())


def _find_missing(table: Table, name: str) -> Array:
    is_missing = _read_column(table, name).find_missing_mask()
    return np.zeros(table.height, bool) if is_missing is None else is_missing


def _select_quantile_rows(table: Table, level_name: str, value_name: str) -> tuple[Table, bool]:
    """Return the rows of `table` that hold a quantile, and whether any other holds only an observation."""
    is_observation = _find_missing(table, level_name) & _find_missing(table, value_name)
    is_kept, assumptions = ~is_observation, list(table.assumptions)
    if is_observation.any():
        row_count = format_plural(int(is_observation.sum()), "row")
        assumptions.append(f"{row_count} without a quantile level and a forecast served only as observations.")
    if type_name := find_named_column(table.frame.columns, _TYPE_NAMES):
        types = table.frame[type_name].cast(pl.String)
        is_other = is_kept & (types != "quantile").fill_null(False).to_numpy()
        if is_other.any() and (type_name != "type" or "quantile" in types):
            other_types = format_list(types.filter(is_other).unique().sort())
            assumptions.append(
                f"{format_plural(int(is_other.sum()), 'row')} of the output type {other_types} left out."
            )
            is_kept &= ~is_other
    if not is_kept.any():
        raise InputError("No row of the table holds a quantile.", code="no_rows", option="quantile_column")
    selected = table if is_kept.all() else table.take_rows(np.flatnonzero(is_kept))
    return replace(selected, assumptions=tuple(assumptions)), bool(is_observation.any())


def _read_levels(table: Table, name: str) -> Array:
    column, remedy = _read_column(table, name), "Give each row a level such as 0.025 or 0.5."
    if (is_missing := column.find_missing_mask()) is not None:
        column.raise_input_error(is_missing, "is missing", remedy, "missing_value", "quantile_column")
    levels = column.to_floats().round(6)  # single precision and arithmetic leave levels such as 0.15000001
    if (is_invalid := (levels <= 0) | (levels >= 1)).any():
        column.raise_input_error(is_invalid, "is not between 0 and 1", remedy, option="quantile_column")
    return levels


def _reject_rows(table: Table, is_invalid: Array, problem: str, remedy: str, code: str) -> None:
    if is_invalid.any():
        location = table.format_row_location(int(is_invalid.argmax()))
        cause = f"{problem} in {format_plural(int(is_invalid.sum()), 'row')}, first at {location}."
        raise InputError(cause, remedy, code=code, location=location, option="series")


def pivot_quantiles(table: Table, layout: Layout, value_name: str, truth_name: str | None) -> WideTable:
    """Return `table` with one row for each model and forecast, and a column such as q0.025 for each level.

    A forecast has the location and the other columns of its first row. A level that it lacks is a missing value.
    """
    assert layout.level
    table, has_observation_rows = _select_quantile_rows(table, layout.level, value_name)
    levels, level_codes = np.unique(_read_levels(table, layout.level), return_inverse=True)
    keys = [*layout.forecast_keys, *filter(None, [layout.model])]
    first_rows = table.frame.with_row_index(ROW_INDEX).select(pl.first(ROW_INDEX).over(keys))[ROW_INDEX].to_numpy()
    row_indices, forecast_codes = np.unique(first_rows, return_inverse=True)
    cells = pl.Series(forecast_codes * len(levels) + level_codes)
    remedy = f"Forecasts are told apart by {format_list(keys)}. Name every column of a series with --series."
    is_repeated = ~cells.is_first_distinct().to_numpy()
    _reject_rows(table, is_repeated, "A forecast repeats a quantile level", remedy, "repeated_forecast")
    if truth_name:
        differs = table.frame[truth_name].ne_missing(table.frame[truth_name].gather(first_rows)).to_numpy()
        problem = f"{quote_value(truth_name)} differs between the quantiles of one forecast"
        _reject_rows(table, differs, problem, remedy, "invalid_value")
    present = np.flatnonzero(~_find_missing(table, value_name))
    quantiles = np.full((len(levels), len(row_indices)), np.nan)
    quantiles[level_codes[present], forecast_codes[present]] = _read_column(table, value_name).take(present).to_floats()
    names = [f"q{np.format_float_positional(level)}" for level in levels]
    wide = table.take_rows(row_indices)
    frame = wide.frame.drop(layout.level, value_name).with_columns(map(pl.Series, names, quantiles, strict=True))
    assumption = (
        f"{format_plural(table.height, 'row')} were read as {format_plural(len(row_indices), 'forecast')} "
        f"with {format_plural(len(levels), 'quantile level')} in {quote_value(layout.level)}."
    )
    wide = replace(wide, frame=frame, assumptions=(*wide.assumptions, assumption))
    return WideTable(wide, names, has_observation_rows)
