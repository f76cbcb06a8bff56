"""Pair the forecasts of several models by their series, cutoff and time."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

import polars as pl

from calipers.data.table import Table
from calipers.data.times import read_time_column
from calipers.errors import InputError, format_list, format_plural, quote_value
from calipers.settings import Settings
from calipers.tasks.forecast.calendar import to_physical_times
from calipers.tasks.forecast.keys import ROW_INDEX, read_series_keys
from calipers.tasks.forecast.layout import find_layout
from calipers.tasks.forecast.reshaping import reshape_forecasts


def _read_keys(table: Table, settings: Settings) -> pl.DataFrame:
    layout = find_layout(table, settings)
    times = [to_physical_times(read_time_column(table, name)) for name in layout.forecast_keys[len(layout.series) :]]
    keys = [
        *read_series_keys(table, layout.series).cast(pl.String),
        *(pl.Series(values, dtype=pl.Float64) for values in times),
    ]
    return pl.DataFrame([key.alias(str(index)) for index, key in enumerate(keys)])


def pair_tables(inputs: Mapping[str, tuple[Table, Settings]]) -> dict[str, tuple[Table, Settings]] | None:
    """Return the forecasts that all models of `inputs` made, in one order. None leaves them to be paired as usual."""
    if any(table.is_shared or not table.frame.width or settings.id is not None for table, settings in inputs.values()):
        return None
    reshaped = {name: reshape_forecasts(*model_input)[:2] for name, model_input in inputs.items()}
    keys = {name: _read_keys(*model_input) for name, model_input in reshaped.items()}
    key_names = next(iter(keys.values())).columns
    if any(frame.columns != key_names for frame in keys.values()):
        cause, remedy = "The models' tables have different key columns.", "Give each the same series, time and cutoff."
        raise InputError(cause, remedy, code="misaligned_rows", option="series")
    shared = reduce(lambda left, right: left.join(right, key_names, "semi"), keys.values()).unique().sort(key_names)
    if shared.is_empty():
        cause = f"No series, cutoff and time has a forecast from each of {format_list(inputs)}."
        raise InputError(cause, "Compare models that forecast the same targets.", code="no_rows")
    omissions = [
        f"{omitted_count:,} of {quote_value(name)}"
        for name, frame in keys.items()
        if (omitted_count := frame.n_unique() - shared.height)
    ]
    assumptions = [
        f"The models are compared on the {format_plural(shared.height, 'forecast')} that all of them made, "
        f"which leaves out {', '.join(omissions)}."
    ]
    paired = {}
    for name, (table, settings) in reshaped.items():
        # A repeated key is kept, and is reported with its row when the table is encoded.
        joined = shared.join(keys[name].with_row_index(ROW_INDEX), key_names, maintain_order="left_right")
        table = table.take_rows(joined[ROW_INDEX].to_numpy())
        paired[name] = replace(table, assumptions=(*table.assumptions, *(assumptions if omissions else ()))), settings
    return paired
