"""The latest truth and forecasts of one series, for a plot."""

import numpy as np
import polars as pl

from calipers.arrays import Array
from calipers.tasks.forecast.keys import mark_changes
from calipers.tasks.forecast.rows import ForecastRows
from calipers.tasks.forecast.schema import SeriesPath
from calipers.tasks.regression.quantiles.metrics import get_bounds, select_main_levels
from calipers.tasks.regression.quantization import PLOT_CELL_COUNT, compute_step

_MAX_FORECAST_COUNT = 90
_MIN_CONTEXT_COUNT = 16  # the earlier observations that are shown, or as many as there are forecasts


def _read_context(rows: ForecastRows, series: int, first_step: int, count: int) -> tuple[pl.Series, Array]:
    """Return the times and the values of up to `count` observations in the history before `first_step`."""
    timeline = rows.timeline
    if timeline.past is None or timeline.history is None:
        return timeline.times.clear(), np.zeros(0)
    end = int(timeline.past.find_ends(np.array([series]), np.array([first_step - 1]))[0])
    indices = np.arange(max(end - count, timeline.past.offsets[series]), end)
    return timeline.history.times.gather(timeline.past.get_source_rows(indices)), timeline.past.values[indices]


def _serialize_times(times: pl.Series) -> list[str | float]:
    return [time.isoformat() for time in times] if times.dtype.is_temporal() else times.cast(pl.Float64).to_list()


def build_path(rows: ForecastRows, series: int, kind: str) -> SeriesPath:
    """Return the path of `series`, with the latest forecast of each time."""
    rows = rows.take(np.flatnonzero(rows.series == series))
    order = np.lexsort([rows.window, rows.horizon, rows.step])
    rows = rows.take(order[mark_changes(rows.step[order])][-_MAX_FORECAST_COUNT:])
    context_count = min(max(_MIN_CONTEXT_COUNT, len(rows)), _MAX_FORECAST_COUNT + _MIN_CONTEXT_COUNT - len(rows))
    context_times, context = _read_context(rows, series, int(rows.step[0]), context_count)
    level = next(iter(select_main_levels(rows.quantile_levels)), None)
    values = np.full((4, len(context) + len(rows)), np.nan)
    values[0, : len(context)] = context
    outputs = [rows.truth[:, 0], rows.prediction[:, 0], *(get_bounds(rows, level) if level else ())]
    values[: len(outputs), len(context) :] = outputs
    resolution = compute_step(float(np.nanmin(values)), float(np.nanmax(values)), PLOT_CELL_COUNT)
    truth, forecast, lower, upper = (
        [None if np.isnan(value) else float(f"{value:.15g}") for value in line]
        for line in np.round(values / resolution) * resolution
    )
    is_start = mark_changes(rows.window)
    return SeriesPath(
        name=rows.timeline.get_series_names(np.array([series]))[0],
        kind=kind,
        times=[*_serialize_times(context_times), *_serialize_times(rows.timeline.times.gather(rows.table_index))],
        truth=truth,
        forecast=forecast,
        lower=lower,
        upper=upper,
        level=level,
        # Where nearly every time has its own cutoff, the forecasts form one line.
        starts=(len(context) + np.flatnonzero(is_start)[: None if is_start.mean() <= 0.5 else 1]).tolist(),
    )
