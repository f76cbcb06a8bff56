"""Encode the rows of forecasts, and report what was assumed about their times."""

from dataclasses import replace

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.core.task_input import TaskInput
from calipers.data.columns import Column, check_lengths
from calipers.data.diagnostics import Diagnostics
from calipers.data.missing import find_ignored
from calipers.errors import InputError, format_list, format_plural, quote_value
from calipers.formatting import format_code_list
from calipers.tasks.forecast.history import History, read_optional_numbers
from calipers.tasks.forecast.keys import encode_series, format_series_names
from calipers.tasks.forecast.layout import find_layout, list_grouping_columns
from calipers.tasks.forecast.matching import HORIZON_NAME, find_named_column
from calipers.tasks.forecast.rows import ForecastRows
from calipers.tasks.forecast.seasons import read_seasons
from calipers.tasks.forecast.timeline import Timeline
from calipers.tasks.regression.quantiles.encoding import encode_with_quantiles

_MISMATCH_TOLERANCE = 1e-5  # relative; it allows for single precision


def _assign_key_roles(task_input: TaskInput, timeline: Timeline) -> None:
    """Give a role to the columns that only locate a forecast, so that diagnosis does not take them for features."""
    columns, season = task_input.table.frame.columns, task_input.settings.season
    names = {
        "cutoff": timeline.layout.cutoff,
        "horizon": find_named_column(columns, [HORIZON_NAME]),
        "season": find_named_column(columns, [season]) if isinstance(season, str) else None,
        "step": None if timeline.has_shared_clock else timeline.layout.time,
    }
    task_input.roles.update({role: [name] for role, name in names.items() if name})


def read_columns(task_input: TaskInput) -> None:
    """Build the timeline of all the rows, and add the horizon to the table so that it can be sliced by."""
    table, settings, columns = task_input.table, task_input.settings, task_input.columns
    task_input.drop_role("score")
    check_lengths([*columns.values(), Column("table", np.empty(table.height, bool))])
    if columns["truth"].is_matrix or columns["truth"].is_nested:
        cause, remedy = "The truth of a forecast is one number in each row.", "Give a row for each series and time."
        raise InputError(cause, remedy, code="invalid_shape", option="truth")
    truth, layout = read_optional_numbers(columns["truth"]), find_layout(table, settings)
    if settings.ignore_label is not None:
        truth = np.where(find_ignored(columns["truth"], settings), np.nan, truth)
    assert settings.history is None or isinstance(settings.history, History)
    pooled_model = layout.model if layout.model in list_grouping_columns(settings) else None
    timeline = Timeline(table, layout, truth, settings.history, read_seasons(table, settings.season), pooled_model)
    task_input.payload = timeline
    if not timeline.is_rolling and not find_named_column(table.frame.columns, [HORIZON_NAME]):
        task_input.table = replace(table, frame=table.frame.with_columns(pl.Series(HORIZON_NAME, timeline.horizons)))
    _assign_key_roles(task_input, timeline)
    if timeline.scales is not None:  # as an input, it makes the data hash depend on the history
        columns["scale"] = Column("scale", np.nan_to_num(timeline.scales[:, 0])[timeline.windows.codes])


def _describe_layout(rows: ForecastRows) -> list[str]:
    timeline, layout = rows.timeline, rows.timeline.layout
    series = f"the series are told apart by {format_list(layout.series)}" if layout.series else "there is one series"
    sentences = [f"The time is {quote_value(layout.time)}, and {series}."]
    if timeline.is_rolling:
        sentences.append(
            "Each row is taken for a forecast one step ahead, made when the previous row's truth was known. "
            "If it was made earlier, give --cutoff."
        )
    elif not timeline.has_cutoffs:
        sentences.append(
            "All forecasts of a series are taken to be made before its first time. If they were not, give --cutoff."
        )
    elif layout.cutoff is None:
        sentences.append(f"Each cutoff is {quote_value(layout.horizon)} steps before the time.")
    if (early_count := int((rows.horizon < 1).sum())) and timeline.has_cutoffs:
        sentences.append(
            f"In {format_plural(early_count, 'row')} the time is not after the cutoff. "
            "The history of those forecasts ends before the first time of their series and cutoff."
        )
    if rows.scales is not None and timeline.seasons is None:
        sentences.append("MASE and RMSSE are scaled by changes over one step. For seasonal series, give --season.")
    return sentences


def _describe_unused_history(timeline: Timeline) -> list[str]:
    """Return a sentence on the rows of the history that belong to no forecast series, and one on missing values."""
    history, past, sentences = timeline.history, timeline.past, []
    if history is None or past is None:
        return []
    if unused_count := len(history.values) - len(past.values):
        is_unused = encode_series(history.keys, timeline.series_keys)[0] < 0
        names = format_series_names(history.keys.filter(is_unused).unique(maintain_order=True))
        sentences.append(
            f"The history has {format_plural(unused_count, 'row')} of series without a forecast, "
            f"which are not used: {format_list(names, 3)}."
        )
    if missing_count := int(np.isnan(past.values).sum()):
        sentences.append(f"The history has {format_plural(missing_count, 'missing value')}, which the scales skip.")
    return sentences


def _check_scales(rows: ForecastRows, diagnostics: Diagnostics) -> None:
    if rows.scales is None or (is_scaled := rows.scales[:, 0] > 0).all():
        return
    if len(series := np.unique(rows.series[~is_scaled[rows.window]])):
        names = format_code_list(rows.timeline.get_series_names(series), 5)
        subject = f"{len(series):,} series, {names}," if rows.timeline.layout.series else "the series"
        diagnostics.add_finding(
            "unscaled_series",
            f"MASE and RMSSE leave out {subject} wherever the history up to the cutoff is constant or has no full "
            "season. The other metrics include every row.",
            "Give a longer history, or judge such series by MAE.",
        )


def _check_history_values(rows: ForecastRows, indices: Array, diagnostics: Diagnostics) -> None:
    """Add a finding if the history has other values than the truth at the same series and times."""
    timeline, truth = rows.timeline, rows.truth[:, 0]
    if timeline.past is None or not timeline.has_overlapping_history:
        return
    past_values = timeline.past.find_latest(rows.series, rows.step, 0)[1]
    if (differs := abs(past_values - truth) > _MISMATCH_TOLERANCE * abs(truth)).any():
        location = timeline.table.format_row_location(int(indices[differs.argmax()]))
        diagnostics.add_finding(
            "history_mismatch",
            f"The history differs from the truth at the same series and time in "
            f"{format_plural(int(differs.sum()), 'row')}, first at {location}.",
            "Check that both have the same units and dates. The scales and the naive forecasts use the history.",
        )


def encode_forecasts(task_input: TaskInput) -> ForecastRows:
    timeline, indices = task_input.payload, task_input.input_indices
    assert isinstance(timeline, Timeline)
    if not task_input.settings.drop_missing:
        timeline.check_history(indices)
    indices = np.arange(timeline.table.height) if indices is None else indices
    fields = vars(encode_with_quantiles(task_input).replace(task="forecast"))
    rows = ForecastRows(
        **fields, window=timeline.windows.codes[indices], scales=timeline.scales, table_index=indices, timeline=timeline
    )
    if rows.prediction.shape[1] > 1:
        raise InputError("A forecast is one number in each row.", code="invalid_shape", option="prediction")
    task_input.diagnostics.assumptions.extend([*_describe_layout(rows), *_describe_unused_history(timeline)])
    _check_scales(rows, task_input.diagnostics)
    _check_history_values(rows, indices, task_input.diagnostics)
    return rows
